//! From a trigger and one of its events to the launch that a person could have asked for.

use hexfleet_kernel::RunId;
use hexfleet_kernel::delivery::{Forges, Remote};
use hexfleet_protocol::api::batches::Rollout;
use hexfleet_protocol::api::launches::{
    BatchLaunch, Deliver, DriveLaunch, DriveRequest, FollowUpLaunch, Launch, LaunchId, OwnFiles,
    Repository, ReviseRequest, RunLaunch, StartOptions, StartRequest, TaskRow,
};
use hexfleet_protocol::api::triggers::TriggerSpec;
use uuid::Uuid;

use super::{Item, Occasion, PullHead, prompt};

/// A trigger, as far as the launch `id` depends on it.
pub struct Order<'a> {
    pub name: &'a str,
    pub spec: &'a TriggerSpec,
    pub own: OwnFiles,
    pub forges: Forges,
    /// Whoever writes an event cannot foresee it.
    pub id: LaunchId,
}

impl<'a> Order<'a> {
    pub(super) fn sample(spec: &'a TriggerSpec) -> Self {
        Self {
            name: "sample",
            spec,
            own: OwnFiles::default(),
            forges: Forges::new(),
            id: LaunchId(Uuid::nil()),
        }
    }

    /// With its warnings. `earlier` is the latest run of the pull request, for a follow-up.
    pub fn launch(self, occasion: &Occasion, earlier: Option<RunId>) -> (Launch, Vec<String>) {
        let Self { spec, id, .. } = self;
        let nonce = id.derive("fence").as_fields().0;
        if let Occasion::FollowUp { .. } = occasion {
            let note = prompt::of(None, occasion, nonce).text;
            let revise = ReviseRequest {
                note,
                from: None,
                budget: spec.budget.clone(),
                questions: spec.questions,
            };
            let run = earlier.map(|run| run.to_string()).unwrap_or_default();
            let launch = FollowUpLaunch { run, revise, review: None, forges: Some(self.forges) };
            return (Launch::FollowUp(launch), Vec::new());
        }

        let mut prompt = prompt::of(spec.prompt.as_deref(), occasion, nonce);
        let (reference, options) = start_of(spec, occasion, &mut prompt.warnings);
        // Runs of one name would each try all the earlier ones' ids before their own.
        let name = Some(match occasion.item() {
            Some(item) => format!("{}-{}", self.name, item.number()),
            None => format!("{}-{:08x}", self.name, id.0.as_fields().0),
        });
        let issue = occasion.item().filter(|item| matches!(item, Item::Issue(_))).map(Item::number);
        let graph = spec.graph.clone().unwrap_or_else(|| "review".to_owned());
        let launch = match spec.repo.clone().map(|repo| Repository { repo, reference }) {
            Some(from) if spec.drive => {
                let story = issue.map(|number| number.to_string());
                let drive = DriveRequest {
                    all: story.is_none(),
                    story,
                    max: spec.max,
                    options,
                    ..DriveRequest::default()
                };
                Launch::Drive(DriveLaunch { from, drive, own: self.own })
            }
            Some(from) => {
                let start = StartRequest {
                    graph,
                    prompt: prompt.text,
                    name,
                    title: prompt.title,
                    closes: issue,
                    options,
                };
                Launch::Run(RunLaunch { from, start, own: self.own })
            }
            None => {
                // A task's first line is its commit's title, where an event's text must not stand.
                let heading = prompt.title.map(|_| format!("Work for the trigger {}", self.name));
                let told =
                    hexfleet_kernel::text::paragraphs(heading.into_iter().chain(prompt.text));
                let task = |(row, url): (u32, &String)| TaskRow {
                    row,
                    prompt: told.clone(),
                    name: Remote::name_of(url).rsplit('/').next().map(str::to_owned),
                    repo: Some(url.clone()),
                    ..TaskRow::default()
                };
                Launch::Batch(BatchLaunch {
                    tasks: (1..).zip(&spec.repos).map(task).collect(),
                    graph: Some(graph),
                    reference: spec.reference.clone(),
                    name,
                    file: Some("`repos`".to_owned()),
                    max: spec.max,
                    rollout: Rollout { canary: spec.canary, max_open: spec.max_open },
                    // Nobody is there to take a broken repository off the list.
                    leave_out_broken: true,
                    batch_budget: spec.batch_budget.clone(),
                    options,
                    own: self.own,
                    ..BatchLaunch::default()
                })
            }
        };
        (launch, prompt.warnings)
    }

    /// A launch that fails wherever the trigger's own would, and runs no check.
    pub fn dry_run(self, occasion: &Occasion) -> Launch {
        let mut launch = self.launch(occasion, None).0;
        match &mut launch {
            Launch::Drive(DriveLaunch { drive, .. }) => {
                (drive.story, drive.all, drive.no_baseline) = (None, true, true);
            }
            Launch::Batch(batch) => batch.leave_out_broken = false,
            _ => {}
        }
        launch
    }
}

/// The ref that the run starts from, and its options.
fn start_of(
    spec: &TriggerSpec,
    occasion: &Occasion,
    warnings: &mut Vec<String>,
) -> (Option<String>, StartOptions) {
    let mut options = StartOptions {
        budget: spec.budget.clone(),
        answers: spec.answers.clone(),
        deliver: spec.deliver,
        follow: spec.follow,
        target: spec.target.clone(),
        priority: spec.priority.unwrap_or_default(),
        questions: spec.questions,
        approve: spec.approve,
        ..StartOptions::default()
    };
    let reference = match occasion {
        Occasion::RedCommit { branch, .. } => Some(branch.clone()),
        Occasion::Pull { head: PullHead { base, reference, is_from_outside }, .. } => {
            let delivers = options.deliver.and_then(Deliver::mode).is_some();
            if delivers && !is_from_outside {
                // Its work goes to the pull request's own branch, and never past that to the target.
                options.target = None;
            } else {
                warnings
                    .extend(delivers.then(|| {
                        "nothing is delivered for a pull request from outside".to_owned()
                    }));
                (options.deliver, options.follow) = (None, false);
                options.target = Some(base.clone()).filter(|base| base != reference);
            }
            Some(reference.clone())
        }
        _ => spec.reference.clone(),
    };
    (reference, options)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::{Request, Topic, spec_of};
    use super::*;

    fn launched(spec: &str, occasion: &Occasion) -> Value {
        Order::sample(&spec_of(spec)).launch(occasion, None).0.on_the_wire().1
    }

    fn topic() -> Topic {
        Topic { number: 7, title: "Add export".to_owned(), ..Topic::default() }
    }

    #[test]
    fn an_issues_run_has_its_title_and_closes_it_and_a_drive_takes_its_story() {
        let labelled = Occasion::Issue { topic: topic(), request: None };
        let run = launched("{on: {label: go}, repo: /r, graph: g, deliver: pr}", &labelled);
        assert_eq!(
            json!([run["name"], run["title"], run["closes"]]),
            json!(["sample-7", "Add export", 7])
        );
        let drive = launched("{on: {label: go}, repo: /r, drive: true}", &labelled);
        assert_eq!(json!([drive["story"], drive["all"]]), json!(["7", false]));
    }

    #[test]
    fn work_on_a_pull_request_goes_to_its_own_branch_and_from_a_fork_nowhere() {
        let spec = "{on: {comment: /go}, repo: /r, graph: g, deliver: merge, target: release, follow: true}";
        let on = |reference: &str, is_from_outside| {
            let head = PullHead {
                base: "main".to_owned(),
                reference: reference.to_owned(),
                is_from_outside,
            };
            let run = launched(
                spec,
                &Occasion::Pull { topic: topic(), head, request: Some(Request::default()) },
            );
            json!([run["ref"], run["deliver"], run["target"], run["closes"]])
        };
        assert_eq!(on("feature", false), json!(["feature", "merge", null, null]));
        assert_eq!(on("refs/pull/7/head", true), json!(["refs/pull/7/head", null, "main", null]));
    }
}
