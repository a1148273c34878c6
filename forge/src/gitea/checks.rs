//! CI's results on a commit. Gitea has only commit statuses, which its Actions set too.

use hexfleet_kernel::GitId;
use serde::Deserialize;
use url::Url;

use super::Client;
use crate::common::{one_per_name, unless_withheld};
use crate::{Check, CheckState, Result};

/// Actions end a status's name with the event, which differs between a pull request and its target.
const EVENTS: [&str; 3] = [" (push)", " (pull_request)", " (pull_request_target)"];
const RUNS: &str = "/actions/runs/";

/// It has only the latest status of each context.
#[derive(Clone, Deserialize)]
struct Statuses {
    /// Null if there are none, and never left out.
    #[serde(deserialize_with = "Option::deserialize")]
    statuses: Option<Vec<Status>>,
}

#[derive(Clone, Deserialize)]
struct Status {
    context: String,
    status: String,
    target_url: Option<String>,
    description: Option<String>,
}

#[derive(Clone, Deserialize)]
struct Runs {
    workflow_runs: Option<Vec<Linked>>,
}

#[derive(Clone, Deserialize)]
struct Jobs {
    jobs: Option<Vec<Linked>>,
}

/// A run or a job of Actions.
#[derive(Clone, Deserialize)]
struct Linked {
    id: u64,
    #[serde(default)]
    html_url: String,
    #[serde(default)]
    head_sha: String,
}

pub(super) async fn on(client: &Client, commit: &GitId) -> Result<Vec<Check>> {
    let route = format!("commits/{commit}/status");
    let statuses = client.api.list_in(&route, |page: Statuses| page.statuses.unwrap_or_default());
    let mut checks = worst_per_name(statuses.await?);
    for check in &mut checks {
        if check.state == CheckState::Failed {
            check.job = unless_withheld(job_at(client, commit, &check.url).await)?.flatten();
        }
        // Actions give a path, and no URL.
        if check.url.starts_with('/')
            && let Ok(url) = Url::parse(client.api.url()).and_then(|api| api.join(&check.url))
        {
            check.url = url.into();
        }
    }
    Ok(checks)
}

/// A job that ran for both a push and a pull request has passed only if both have.
fn worst_per_name(statuses: Vec<Status>) -> Vec<Check> {
    let ranked = |check: Check| match check.state {
        CheckState::Passed => (0, check),
        CheckState::Stopped => (1, check),
        CheckState::Pending => (2, check),
        CheckState::Failed => (3, check),
    };
    one_per_name(statuses.into_iter().map(Check::from).map(ranked))
}

/// The id of the job whose page is at `url`, which the route for logs wants.
async fn job_at(client: &Client, commit: &GitId, url: &str) -> Result<Option<u64>> {
    let Some((number, _)) = place_in(url).and_then(|place| place.split_once("/jobs/")) else {
        return Ok(None);
    };
    // In Gitea 1.25 the URL counts runs within the repository, and only its owners may list them
    // with their ids. Anyone else can only try whether that number is the id too.
    let route = format!("actions/runs?head_sha={commit}");
    let runs = client.api.list_in(&route, |page: Runs| page.workflow_runs.unwrap_or_default());
    let runs = unless_withheld(runs.await)?.unwrap_or_default();
    let listed = runs.iter().find(|run| place_in(&run.html_url) == Some(number));
    let Some(run) = listed.map(|run| run.id).or(number.parse().ok()) else { return Ok(None) };

    let route = format!("actions/runs/{run}/jobs");
    let jobs = client.api.list_in(&route, |page: Jobs| page.jobs.unwrap_or_default()).await?;
    let is_it =
        |job: &&Linked| job.head_sha == commit.as_str() && place_in(&job.html_url) == place_in(url);
    Ok(jobs.iter().find(is_it).map(|job| job.id))
}

/// Such as `7/jobs/0`. What stands before that changes when the repository is renamed.
fn place_in(url: &str) -> Option<&str> {
    url.rsplit_once(RUNS).map(|(_, place)| place)
}

impl From<Status> for Check {
    fn from(status: Status) -> Self {
        let summary = status.description.unwrap_or_default();
        let state = match status.status.as_str() {
            "success" | "skipped" | "warning" => CheckState::Passed,
            // No state stands for that, so Actions tell it in words.
            "failure" | "error" if summary == "Has been cancelled" => CheckState::Stopped,
            "failure" | "error" => CheckState::Failed,
            _ => CheckState::Pending,
        };
        let name = EVENTS.iter().find_map(|event| status.context.strip_suffix(event));
        let name = name.unwrap_or(&status.context).to_owned();
        Self { name, state, url: status.target_url.unwrap_or_default(), summary, job: None }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_has_one_name_whatever_started_it() {
        let statuses = json!([
            { "context": "CI / test (pull_request)", "status": "failure" },
            { "context": "CI / test (push)", "status": "success" },
            { "context": "lint (fast)", "status": "failure", "description": "Has been cancelled" },
        ]);
        let checks = worst_per_name(serde_json::from_value(statuses).unwrap());
        assert_eq!(
            checks.iter().map(|check| (check.name.as_str(), check.state)).collect::<Vec<_>>(),
            [("CI / test", CheckState::Failed), ("lint (fast)", CheckState::Stopped)]
        );
    }

    #[test]
    fn an_answer_without_statuses_is_not_an_empty_list() {
        assert!(serde_json::from_value::<Statuses>(json!({ "statuses": null })).is_ok());
        assert!(serde_json::from_value::<Statuses>(json!({})).is_err());
    }
}
