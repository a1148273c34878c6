//! CI's results on a commit. GitHub has two kinds: check runs, and the older commit statuses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hexfleet_kernel::{GitId, Timestamp, text};
use hexfleet_protocol::now;
use serde::Deserialize;

use super::Client;
use crate::common::{lenient, one_per_name};
use crate::http::Reply;
use crate::{Check, CheckState, Error, Result};

const MAX_SUMMARY_BYTES: usize = 4096;
/// A refusal counts against the rate limit, as a 304 does not, so no poll should get one each time.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
enum Source {
    CheckRuns,
    Actions,
    Statuses,
}

/// Until when each [`Source`] is taken to be closed to this login.
#[derive(Default)]
pub(super) struct Withheld([Option<Timestamp>; 3]);

pub(super) async fn on(client: &Client, commit: &GitId) -> Result<Vec<Check>> {
    let route = format!("commits/{commit}/check-runs?filter=latest");
    let runs = match read(client, Source::CheckRuns, &route, |page: Runs| page.check_runs).await? {
        Some(runs) => runs,
        None => jobs_of_actions(client, commit).await?,
    };
    let mut checks = without_superseded(client, commit, runs).await?;

    let route = format!("commits/{commit}/status");
    let statuses = read(client, Source::Statuses, &route, |page: Statuses| page.statuses).await?;
    checks.extend(statuses.into_iter().flatten().map(Check::from));
    Ok(checks)
}

/// A workflow that has run twice on a commit leaves two check runs of one name, and only the later
/// counts. But two workflows may have jobs of one name too, and then both count.
async fn without_superseded(client: &Client, commit: &GitId, runs: Vec<Run>) -> Result<Vec<Check>> {
    let names: BTreeSet<_> = runs.iter().map(|run| &run.check.name).collect();
    let workflows =
        if names.len() < runs.len() { workflows_on(client, commit).await? } else { Vec::new() };
    let mut by_source = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        let is_its = |workflow: &&Workflow| {
            workflow.check_suite_id.is_some() && workflow.check_suite_id == run.suite
        };
        let workflow = workflows.iter().find(is_its).map(|it| (it.workflow_id, it.event.clone()));
        by_source.entry(workflow.ok_or(run.suite)).or_default().push((run.id, run.check));
    }
    Ok(by_source.into_values().flat_map(one_per_name).collect())
}

async fn workflows_on(client: &Client, commit: &GitId) -> Result<Vec<Workflow>> {
    let route = format!("actions/runs?head_sha={commit}");
    let runs = read(client, Source::Actions, &route, |page: Workflows| page.workflow_runs).await?;
    Ok(runs.unwrap_or_default())
}

/// No fine-grained token may read check runs, but one may read the jobs that Actions makes them for.
async fn jobs_of_actions(client: &Client, commit: &GitId) -> Result<Vec<Run>> {
    let mut jobs = Vec::new();
    for workflow in workflows_on(client, commit).await? {
        let route = format!("actions/runs/{}/jobs?filter=latest", workflow.id);
        for mut job in client.api.list_in(&route, |page: Jobs| page.jobs).await? {
            (job.check.job, job.suite) = (job.id, workflow.check_suite_id);
            jobs.push(job);
        }
    }
    Ok(jobs)
}

/// `None` if the login may not read `source`.
async fn read<P: Reply, T: Send>(
    client: &Client,
    source: Source,
    route: &str,
    items_of: fn(P) -> Vec<T>,
) -> Result<Option<Vec<T>>> {
    if client.withheld.lock().0[source as usize].is_some_and(|until| until > now()) {
        return Ok(None);
    }
    match (client.api.list_in(route, items_of).await, source) {
        (Ok(items), _) => return Ok(Some(items)),
        (Err(Error::Refused { status: 403, .. }), Source::CheckRuns) => {}
        (Err(Error::Refused { status: 403, .. }), Source::Actions) => {
            tracing::warn!("CI's jobs are not seen: the login needs `Checks` or `Actions: read`");
        }
        (Err(Error::Refused { status: 403, .. }), Source::Statuses) => {
            tracing::warn!("commit statuses are not seen: the login needs `Commit statuses: read`");
        }
        (Err(Error::Refused { status: 404, .. }), Source::Actions | Source::Statuses) => {
            return Ok(None);
        }
        (Err(error), _) => return Err(error),
    }
    client.withheld.lock().0[source as usize] = Some(now() + ASK_AGAIN_AFTER);
    Ok(None)
}

#[derive(Clone, Deserialize)]
struct Runs {
    check_runs: Vec<Run>,
}

#[derive(Clone, Deserialize)]
struct Workflows {
    workflow_runs: Vec<Workflow>,
}

#[derive(Clone, Deserialize)]
struct Workflow {
    id: u64,
    workflow_id: Option<u64>,
    event: Option<String>,
    check_suite_id: Option<u64>,
}

#[derive(Clone, Deserialize)]
struct Jobs {
    jobs: Vec<Run>,
}

/// A check run, or a job of Actions. It is cut down as it is read, since it is remembered.
#[derive(Clone, Deserialize)]
#[serde(from = "RunReply")]
struct Run {
    id: Option<u64>,
    suite: Option<u64>,
    check: Check,
}

#[derive(Deserialize)]
struct RunReply {
    id: Option<u64>,
    name: String,
    html_url: Option<String>,
    conclusion: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    output: Output,
    #[serde(default, deserialize_with = "lenient")]
    app: App,
    #[serde(default, deserialize_with = "lenient")]
    check_suite: Suite,
}

#[derive(Default, Deserialize)]
struct Suite {
    id: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

#[derive(Default, Deserialize)]
struct App {
    slug: String,
}

impl From<RunReply> for Run {
    fn from(run: RunReply) -> Self {
        let state = match run.conclusion.as_deref() {
            None => CheckState::Pending,
            Some("success" | "neutral" | "skipped") => CheckState::Passed,
            Some("failure" | "timed_out" | "startup_failure") => CheckState::Failed,
            Some(_) => CheckState::Stopped,
        };
        let Output { title, summary, text } = run.output;
        let summary = match state {
            CheckState::Failed => text::paragraphs([title, summary, text].into_iter().flatten()),
            _ => title.unwrap_or_default(),
        };
        let check = Check {
            name: run.name,
            state,
            url: run.html_url.unwrap_or_default(),
            summary: text::head_and_tail(&summary, MAX_SUMMARY_BYTES),
            // A job of Actions has the id of its check run.
            job: run.id.filter(|_| run.app.slug == "github-actions"),
        };
        Self { id: run.id, suite: run.check_suite.id, check }
    }
}

/// It has only the latest status of each context.
#[derive(Clone, Deserialize)]
struct Statuses {
    statuses: Vec<Status>,
}

#[derive(Clone, Deserialize)]
struct Status {
    context: String,
    state: String,
    target_url: Option<String>,
    description: Option<String>,
}

impl From<Status> for Check {
    fn from(status: Status) -> Self {
        let state = match status.state.as_str() {
            "success" => CheckState::Passed,
            "failure" | "error" => CheckState::Failed,
            _ => CheckState::Pending,
        };
        Self {
            name: status.context,
            state,
            url: status.target_url.unwrap_or_default(),
            summary: status.description.unwrap_or_default(),
            job: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_latest_run_of_a_name_counts_and_only_actions_have_logs() {
        let runs = json!([
            { "id": 9, "name": "a", "conclusion": "cancelled", "app": { "slug": "github-actions" } },
            { "id": 2, "name": "a", "conclusion": "failure" },
            { "id": 3, "name": "b", "conclusion": "timed_out", "app": { "slug": "other" } },
            { "name": "c", "conclusion": null, "app": null },
        ]);
        let runs: Vec<Run> = serde_json::from_value(runs).unwrap();
        let checks = one_per_name(runs.into_iter().map(|run| (run.id, run.check)));
        assert_eq!(
            checks.iter().map(|check| (check.state, check.job)).collect::<Vec<_>>(),
            [
                (CheckState::Stopped, Some(9)),
                (CheckState::Failed, None),
                (CheckState::Pending, None)
            ]
        );
    }
}
