//! The coordinator's end of a launch: from the request to the work that it starts.
//!
//! [`resolve`] keeps no state. All that it makes has an id that follows from the launch's, so a new
//! leader simply calls it again, and finds the clones and the checks where the last one left them.

mod clone;
mod request;
mod retry;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use async_trait::async_trait;
use hexfleet_kernel::Person;
use hexfleet_kernel::attempt::Outcome;
use hexfleet_kernel::delivery::{Remote, StoryState};
use hexfleet_kernel::plan::{MAX_PROMPT_BYTES, PlanError};
use hexfleet_kernel::spend::{Cap, CapSetting, Override};
use hexfleet_kernel::{BatchId, Run, RunId};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::{BatchCommand, BatchRequest, MAX_TASKS, NewBatch, Workload};
use hexfleet_protocol::api::launches::{
    BatchLaunch, Bounds, Deliver, DriveLaunch, FollowUpLaunch, Launch, LaunchId, OwnFiles,
    Repository, RunLaunch, StartOptions,
};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::view::{RunRow, RunView};
use serde::{Deserialize, Serialize};

use crate::backlog::{Backlog, Entry};
use crate::batch::{Grouped, Source};
use crate::drive::{self, DriveError, Selection};
use crate::resolve::{self, StartError};
use crate::retry::Journals;
use crate::revise::{self, FollowUp};
use crate::{Error, Notices, ProjectFiles, Result, baseline, delivery, project, refuse};

/// What a launch needs of its coordinator. An outage is [`Error::Blob`], after which the launch is
/// resolved again.
#[async_trait]
pub trait Host: Journals {
    /// Whoever has asked for the launch.
    fn owner(&self) -> Person;

    fn blobs(&self) -> Blobs;

    /// Starts each of `runs` that does not exist yet, and waits until all have ended. The inner
    /// error says why one could not start.
    async fn run_to_end(&self, runs: Vec<NewRun>) -> Result<Vec<Result<Ended>>>;

    /// The readable id and the tasks of one of the owner's batches.
    async fn work_of_batch(&self, name: &str) -> Result<(String, Workload)>;

    /// The runs that have driven stories of `repository`.
    fn story_runs(&self, repository: &str) -> Vec<RunRow>;

    /// Those of the owner's secrets that are tokens of forges.
    async fn forge_tokens(&self) -> Result<BTreeMap<String, String>>;
}

pub struct Ended {
    pub view: RunView,
    /// That of its last attempt.
    pub outcome: Outcome,
}

/// What a launch starts. It is journaled, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Run(Box<NewRun>),
    Batch(Box<NewBatch>),
    Retry { batch: String, request: BatchRequest },
    Nothing,
}

/// Refuses what is wrong whatever the repositories hold.
pub fn check(launch: &Launch) -> Result<()> {
    let check_budget = |budget: &Option<Bounds>| -> Result<()> {
        budget.as_ref().map(Bounds::parse::<Override>).transpose().map_err(StartError::Budget)?;
        Ok(())
    };
    let check_options = |options: &StartOptions| -> Result<()> {
        check_budget(&options.budget)?;
        delivery::mode(options).map(drop)
    };
    match launch {
        Launch::Run(RunLaunch { from, start, .. }) => {
            if start.prompt.as_ref().is_some_and(|prompt| prompt.len() > MAX_PROMPT_BYTES) {
                Err(PlanError::PromptTooLarge)?;
            }
            check_options(&start.options)?;
            delivery::for_clone(&remote_of(from)?, &start.options).map(drop)
        }
        Launch::Drive(DriveLaunch { drive, .. }) if drive.all && drive.story.is_some() => {
            refuse("give `story` or `all`, and not both")
        }
        Launch::Drive(DriveLaunch { from, drive, .. }) => {
            remote_of(from)?;
            check_options(&StartOptions { target: None, ..drive.options.clone() })
        }
        Launch::Batch(batch) if !(1..=MAX_TASKS).contains(&batch.tasks.len()) => {
            refuse(format!("a batch has 1 to {MAX_TASKS} tasks"))
        }
        Launch::Batch(batch) => {
            Grouped::new(batch).problems.check()?;
            caps_of(batch)?;
            check_options(&batch.options)
        }
        Launch::FollowUp(follow_up) => check_budget(&follow_up.revise.budget),
        Launch::Retry(launch) => check_budget(&launch.retry.budget),
        Launch::BatchRetry(launch) => check_budget(&launch.budget),
    }
}

fn caps_of(batch: &BatchLaunch) -> Result<Vec<CapSetting>> {
    let caps = batch.batch_budget.as_ref().map_or(Ok(Vec::new()), Bounds::parse);
    caps.or_else(|why| refuse(format!("in `batch_budget`, {why}")))
}

fn remote_of(from: &Repository) -> Result<Remote> {
    delivery::to_clone(&from.repo, from.reference.as_deref())
}

/// `id` must be one that nobody else could foresee, or they could make its clone before it does.
/// All that the work's plans name is stored by the time that it is returned.
pub async fn resolve(
    host: &dyn Host,
    id: LaunchId,
    launch: &Launch,
    notices: &Notices,
) -> Result<Work> {
    let no_files = OwnFiles::default();
    let mut own = match launch {
        Launch::Run(RunLaunch { own, .. })
        | Launch::Batch(BatchLaunch { own, .. })
        | Launch::Drive(DriveLaunch { own, .. }) => own,
        Launch::Retry(launch) => &launch.own,
        Launch::BatchRetry(launch) => &launch.own,
        Launch::FollowUp(_) => &no_files,
    }
    .clone();
    if let Some(sent) = &own.harness {
        own.harness = Some(project::checked_harness(sent, &host.blobs(), notices).await?);
    }
    let resolver = |priority| Resolver { host, id, own, priority, notices: notices.clone() };
    match launch {
        Launch::Run(run) => resolver(run.start.options.priority).run(run).await,
        Launch::Batch(batch) => resolver(batch.options.priority).batch(batch).await,
        Launch::Drive(drive) => resolver(drive.drive.options.priority).drive(drive).await,
        Launch::Retry(launch) => {
            let earlier = host.run_called(&launch.run).await?;
            resolver(earlier.spec().metadata.priority).retry(&earlier, launch).await
        }
        Launch::BatchRetry(launch) => resolver(0).retry_batch(launch).await,
        Launch::FollowUp(follow_up) => {
            let earlier = host.run_called(&follow_up.run).await?;
            resolver(earlier.spec().metadata.priority).follow_up(&earlier, follow_up).await
        }
    }
}

struct Resolver<'a> {
    host: &'a dyn Host,
    id: LaunchId,
    own: OwnFiles,
    priority: i32,
    notices: Notices,
}

impl Resolver<'_> {
    async fn run(&self, RunLaunch { from, start, .. }: &RunLaunch) -> Result<Work> {
        let cloned = self.clone_repository(remote_of(from)?).await?;
        let delivery = cloned.delivery(&start.options)?;
        let mut new = resolve::run(&cloned.project, start, delivery)?;
        cloned.give_files_to(&mut new);
        self.work_of(new).await
    }

    async fn drive(&self, DriveLaunch { from, drive, .. }: &DriveLaunch) -> Result<Work> {
        let mut request = drive.clone();
        request.options.deliver.get_or_insert(Deliver::Branch);
        let reference = from.reference.as_deref().or(request.options.target.as_deref());
        let cloned = self.clone_repository(Remote::new(&from.repo, reference)?).await?;
        if !cloned.project.files.contains_key(hexfleet_snapshot::BACKLOG_MARK) {
            Err(DriveError::NoBacklog)?;
        }
        let mut backlog = Backlog::of_files(&cloned.project)?;
        if let Some(label) = cloned.project.config()?.backlog.label {
            let origin = Remote::new(&from.repo, None)?;
            let tokens = self.host.forge_tokens().await?;
            let forge = hexfleet_forge::connect([&origin], |name| tokens.get(name).cloned())?;
            backlog.add_issues(&*forge, &origin, &label, &self.notices).await?;
        }
        backlog.follow_runs(self.host.story_runs(&Remote::name_of(&from.repo)), "");

        // Config and stories stay those of the ref, even if the files come from a need's branch.
        let mut base = cloned.clone();
        let selection = Selection::choose(&backlog, &request, &mut base, &self.notices).await?;
        if selection.stories.is_empty() {
            // Without a checkout, `backlog` cannot say this.
            if backlog.entries.is_empty() {
                self.notices.warn(format!(
                    "{} has no stories in .hex/backlog or backlog/tasks",
                    cloned.project.label
                ));
            }
            for Entry { progress, .. } in &backlog.entries {
                if progress.state == StoryState::Blocked {
                    let run = progress
                        .run_id
                        .as_ref()
                        .map(|run| format!(" in {run}"))
                        .unwrap_or_default();
                    let why = progress.why.as_deref().unwrap_or("its run failed");
                    self.notices.warn(format!("`{}` is blocked{run}: {why}", progress.id));
                }
            }
            return Ok(Work::Nothing);
        }
        let delivery = cloned.delivery(&request.options)?;
        let (mut new, mut baselines) =
            drive::runs_for(&cloned.project, &selection, &request, delivery)?;
        baselines.iter_mut().chain([&mut new]).for_each(|run| base.give_files_to(run));
        self.pass_baselines(baselines, drive::WITHOUT_BASELINE).await?;
        self.work_of(new).await
    }

    async fn batch(&self, batch: &BatchLaunch) -> Result<Work> {
        let grouped = Grouped::new(batch);
        let digest = Some(grouped.digest());
        let Grouped { tasks, groups, mut problems } = grouped;
        let mut templates = BTreeMap::new();
        let mut by_remote = BTreeMap::<_, Vec<_>>::new();
        let mut uploaded = batch.uploaded.iter();
        for (place, group) in groups.iter().enumerate() {
            match &group.source {
                Source::Remote(remote) => by_remote.entry(remote).or_default().push((place, group)),
                Source::Checkout(_) => match uploaded.next() {
                    Some(new) => templates.entry(place).or_insert(new.clone()).drop_claims(),
                    None => problems
                        .add(group.row, "it has no `repo`; give it one, or give one for all"),
                },
            }
        }
        problems.check()?;
        if uploaded.next().is_some() {
            return refuse("`uploaded` has more runs than the tasks without a `repo` need");
        }

        let clones = by_remote.keys().map(|remote| self.clone_run(remote)).collect();
        for (ended, (remote, groups)) in
            self.host.run_to_end(clones).await?.into_iter().zip(by_remote)
        {
            let cloned = match async { self.open_clone(remote.clone(), &ended?).await }.await {
                Ok(cloned) => cloned,
                Err(outage @ Error::Blob(_)) => return Err(outage),
                Err(error) => {
                    problems.add(groups[0].1.row, error);
                    continue;
                }
            };
            for (place, group) in groups {
                let template = || -> Result<NewRun> {
                    let graph = cloned.project.graph(&group.graph)?.source()?;
                    let mut new = resolve::template(&cloned.project, &graph, &batch.options)?;
                    if let Some(delivery) = cloned.delivery(&batch.options)? {
                        new.plan.deliver(delivery, hexfleet_forge::logins())?;
                    }
                    Ok(new)
                };
                match template() {
                    Ok(mut new) => {
                        cloned.give_files_to(&mut new);
                        new.store_attachments(&self.host.blobs()).await?;
                        templates.insert(place, NewRun { attachments: Vec::new(), ..new });
                    }
                    Err(error) => problems.add(group.row, error),
                }
            }
        }
        problems.check()?;

        let work = Workload { templates: templates.into_values().collect(), tasks };
        let caps = caps_of(batch)?;
        let budget = Cap::default().with(&caps);
        work.plans().for_each(|plan| resolve::warn_of_unpriced(plan, budget, &self.notices));
        if batch.baseline {
            let baselines = work.templates.iter().flat_map(baseline::runs_for).collect();
            self.pass_baselines(baselines, "leave --baseline out").await?;
        }
        let id = self.id.derive("batch");
        let max = batch.max;
        if let Some(earlier) = batch.retry.clone() {
            let command =
                BatchCommand::Retry { work: Some(Box::new(work)), continues: batch.continues };
            let request = BatchRequest { request: Some(id), command, max, budget: caps };
            return Ok(Work::Retry { batch: earlier, request });
        }
        let name = batch.name.clone().unwrap_or("batch".to_owned());
        Ok(Work::Batch(Box::new(NewBatch { id: BatchId(id), name, work, max, budget, digest })))
    }

    /// It starts from a clone of the earlier run's branch, or else from the files that the fleet has.
    async fn follow_up(&self, earlier: &Run, request: &FollowUpLaunch) -> Result<Work> {
        revise::check_revisable(earlier)?;
        let has_note = request.revise.note.as_ref().is_some_and(|note| !note.trim().is_empty());
        let review = match request.review.clone() {
            Some(review) => review,
            None => {
                let tokens = self.host.forge_tokens().await?;
                revise::review_of(earlier, has_note, |name| tokens.get(name).cloned()).await?
            }
        };
        let follow_up = FollowUp::new(earlier, &request.revise, review)?;
        let Some(branch) = follow_up.branch.clone() else {
            return self.work_of(follow_up.continuing(None)?).await;
        };
        let mut new = follow_up.as_run(None);
        self.clone_repository(branch).await?.give_files_to(&mut new);
        self.work_of(new).await
    }

    async fn pass_baselines(&self, mut runs: Vec<NewRun>, way_out: &'static str) -> Result<()> {
        for (place, run) in runs.iter_mut().enumerate() {
            run.id = RunId(self.id.derive(&format!("baseline {place}")));
            run.store_attachments(&self.host.blobs()).await?;
        }
        for ended in self.host.run_to_end(runs).await? {
            baseline::judge(&ended?.view, way_out)?;
        }
        Ok(())
    }

    async fn work_of(&self, new: NewRun) -> Result<Work> {
        new.store_attachments(&self.host.blobs()).await?;
        Ok(Work::Run(Box::new(NewRun { id: RunId(self.id.derive("run")), ..new })))
    }
}
