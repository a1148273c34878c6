//! CI's results on a commit. One route gives both the jobs of its pipelines and outside statuses.

use hexfleet_kernel::GitId;
use serde::Deserialize;

use super::Client;
use super::replies::{Commit, MergeRequest, Pipeline};
use crate::common::{one_per_name, unless_withheld};
use crate::{Check, CheckState, Result};

#[derive(Clone, Deserialize)]
struct Status {
    id: u64,
    name: String,
    status: String,
    allow_failure: Option<bool>,
    /// Null for a job of GitLab's own.
    target_url: Option<String>,
    description: Option<String>,
}

pub(super) async fn on(client: &Client, commit: &GitId) -> Result<Vec<Check>> {
    let mut statuses = statuses_on(client, commit).await?;
    let pipeline = pipeline_for(client, commit).await?;
    if let Some(pipeline) = pipeline.as_ref().filter(|pipeline| pipeline.sha != *commit) {
        statuses.extend(statuses_on(client, &pipeline.sha).await?);
    }
    let mut checks = one_per_name(statuses.into_iter().map(|status| (status.id, status.into())));

    // A job's page takes another request to name, and only one that needs attention is shown.
    let is_shown = |check: &Check| matches!(check.state, CheckState::Failed | CheckState::Stopped);
    if checks.iter().any(|check| check.job.is_some() && is_shown(check)) {
        let project = client.project().await?.web_url;
        for check in checks.iter_mut().filter(|check| check.url.is_empty()) {
            check.url = check.job.map(|job| format!("{project}/-/jobs/{job}")).unwrap_or_default();
        }
    }

    // A pipeline can fail with no job that has, as when its file is not valid.
    if let Some(pipeline) = pipeline.filter(|pipeline| pipeline.status == "failed")
        && !checks.iter().any(|check| is_shown(check) || check.state == CheckState::Pending)
    {
        checks.push(Check {
            name: "pipeline".to_owned(),
            state: CheckState::Failed,
            url: pipeline.web_url.unwrap_or_default(),
            summary: pipeline.yaml_errors.unwrap_or_default(),
            job: None,
        });
    }
    Ok(checks)
}

async fn statuses_on(client: &Client, commit: &GitId) -> Result<Vec<Status>> {
    client.api.list(&format!("repository/commits/{commit}/statuses")).await
}

/// The pipeline of the open merge request whose head is `commit`. A merged results pipeline runs
/// on a merge commit of GitLab's making, so nothing else leads to it.
async fn pipeline_for(client: &Client, commit: &GitId) -> Result<Option<Pipeline>> {
    let route = format!("repository/commits/{commit}/merge_requests");
    let requests: Vec<MergeRequest> = client.api.list(&route).await?;
    let is_its = |it: &&MergeRequest| it.state == "opened" && it.sha.as_ref() == Some(commit);
    let Some(request) = requests.iter().find(is_its) else { return Ok(None) };
    let Some(pipeline) = client.merge_request(request.iid).await?.head_pipeline else {
        return Ok(None);
    };
    if pipeline.sha == *commit {
        return Ok(Some(pipeline));
    }
    // For a while after a push, the head pipeline is still that of the commit before.
    let tested = client.api.get::<Commit>(&format!("repository/commits/{}", pipeline.sha)).await;
    let is_current = unless_withheld(tested)?.is_some_and(|it| it.parent_ids.contains(commit));
    Ok(is_current.then_some(pipeline))
}

impl From<Status> for Check {
    fn from(status: Status) -> Self {
        let state = match status.status.as_str() {
            "success" | "skipped" => CheckState::Passed,
            "failed" | "canceled" | "manual" if status.allow_failure == Some(true) => {
                CheckState::Passed
            }
            "failed" => CheckState::Failed,
            "canceled" | "manual" => CheckState::Stopped,
            _ => CheckState::Pending,
        };
        Self {
            name: status.name,
            state,
            job: status.target_url.is_none().then_some(status.id),
            url: status.target_url.unwrap_or_default(),
            summary: status.description.unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_that_may_fail_holds_nothing_up_once_it_has_ended() {
        for (status, allow_failure, expected) in [
            ("failed", false, CheckState::Failed),
            ("failed", true, CheckState::Passed),
            ("manual", false, CheckState::Stopped),
            ("manual", true, CheckState::Passed),
            ("running", true, CheckState::Pending),
        ] {
            let job =
                json!({ "id": 1, "name": "a", "status": status, "allow_failure": allow_failure });
            let check = Check::from(serde_json::from_value::<Status>(job).unwrap());
            assert_eq!(check.state, expected, "{status}");
        }
    }
}
