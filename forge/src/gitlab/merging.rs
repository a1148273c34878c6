//! Merging: at once, by auto-merge, or on a merge train.

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Client;
use super::replies::MergeRequest;
use crate::common::{foregone, settled};
use crate::{Error, Merging, Pull, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum When {
    Now,
    Ready,
}

pub(super) async fn merge(
    client: &Client,
    number: u64,
    tip: &GitId,
    when: When,
) -> Result<Merging> {
    let pull = settled(client, number, tip).await?;
    if let Some(outcome) = foregone(&pull, tip) {
        return Ok(outcome);
    } else if pull.auto_merge {
        return Ok(Merging::Scheduled);
    }
    let must_wait = pull.mergeability == Mergeability::Blocked;
    if must_wait && when == When::Now {
        return Ok(Merging::Refused(unmet_rule(client, number).await?));
    }
    match request(client, number, tip, must_wait).await {
        // The token has just read the merge request, so this is about its role.
        Err(Error::Refused { status: 401 | 403, .. }) => {
            Ok(Merging::Refused("the login's role may not merge into its target".to_owned()))
        }
        Err(Error::Refused { said, .. }) if must_wait => {
            let why = unmet_rule(client, number).await?;
            Ok(Merging::Refused(format!("{why}, and GitLab refuses auto-merge: {said}")))
        }
        Err(Error::Refused { said, .. }) => Ok(Merging::Refused(said)),
        outcome => outcome,
    }
}

async fn request(client: &Client, number: u64, tip: &GitId, must_wait: bool) -> Result<Merging> {
    let project = client.project().await?;
    let mut fields = json!({ "sha": tip });
    if matches!(project.squash_option.as_deref(), Some("always" | "default_on")) {
        fields["squash"] = json!(true);
    }
    // Versions before 17.11 know auto-merge by the second name that it is given on each route.
    if must_wait {
        fields["auto_merge"] = json!(true);
    }

    // The plain route would get past the train.
    if project.merge_trains_enabled == Some(true) {
        fields["when_pipeline_succeeds"] = json!(must_wait);
        let route = format!("merge_trains/merge_requests/{number}");
        client.write::<IgnoredAny>(Method::POST, &route, &fields).await?;
        return Ok(Merging::Scheduled);
    }
    fields["merge_when_pipeline_succeeds"] = json!(must_wait);
    let route = format!("merge_requests/{number}/merge");
    let pull = Pull::from(client.write::<MergeRequest>(Method::PUT, &route, &fields).await?);
    Ok(if pull.state == PullState::Merged {
        Merging::Merged
    } else if pull.auto_merge {
        Merging::Scheduled
    } else {
        Merging::Refused("it did not merge".to_owned())
    })
}

async fn unmet_rule(client: &Client, number: u64) -> Result<String> {
    let status = client.merge_request(number).await?.detailed_merge_status;
    Ok(format!("a rule of its target is not met ({})", status.as_deref().unwrap_or("not named")))
}
