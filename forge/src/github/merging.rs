//! Merging: at once, by auto-merge, or through a merge queue.

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Client;
use super::replies::RepositoryReply;
use crate::common::{SETTLING, foregone, settled};
use crate::{Error, Merging, Pull, Result};

const AUTO_MERGE: &str = "mutation($input: EnablePullRequestAutoMergeInput!) { enablePullRequestAutoMerge(input: $input) { clientMutationId } }";
const ENQUEUE: &str = "mutation($input: EnqueuePullRequestInput!) { enqueuePullRequest(input: $input) { clientMutationId } }";
const QUEUE: &str = "query($id: ID!) { node(id: $id) { ... on PullRequest { isMergeQueueEnabled isInMergeQueue } } }";

pub(super) async fn now(client: &Client, number: u64, tip: &GitId) -> Result<Merging> {
    let mut pauses = SETTLING.into_iter();
    loop {
        match (try_once(client, number, tip).await?, pauses.next()) {
            // Another merge has just moved the target, so its rules are looked at anew too.
            (Merging::Refused(said), Some(pause)) if said.contains("Base branch was modified") => {
                tokio::time::sleep(pause).await;
            }
            (outcome, _) => return Ok(outcome),
        }
    }
}

async fn try_once(client: &Client, number: u64, tip: &GitId) -> Result<Merging> {
    let pull = settled(client, number, tip).await?;
    if let Some(outcome) = foregone(&pull, tip) {
        return Ok(outcome);
    }
    // GitHub would let an admin's request through, so it is not sent.
    if pull.mergeability == Mergeability::Blocked {
        let why = "a rule of its target, such as a required check or review, is not met";
        return Ok(if pull.auto_merge { Merging::Scheduled } else { Merging::Refused(why.into()) });
    }

    // An admin's request would get past a merge queue, too.
    let queue = match client.graphql(QUEUE, json!({ "id": pull.global_id })).await {
        // A server that lacks GraphQL or these fields has no queues. No other refusal shows that.
        Err(Error::Refused { status: 404, .. }) => Value::Null,
        Err(Error::Refused { said, .. }) if said.contains("doesn't exist on type") => Value::Null,
        queue => queue?,
    };
    if queue["node"]["isInMergeQueue"] == true {
        Ok(Merging::Scheduled)
    } else if queue["node"]["isMergeQueueEnabled"] == true {
        schedule(client, ENQUEUE, pinned(&pull, tip)).await
    } else {
        directly(client, number, tip).await
    }
}

pub(super) async fn when_ready(client: &Client, pull: &Pull, tip: &GitId) -> Result<Merging> {
    if pull.state == PullState::Merged {
        return Ok(Merging::Merged);
    } else if pull.state == PullState::Open && pull.auto_merge {
        return Ok(Merging::Scheduled);
    }
    let mut refusals = Vec::new();
    for method in methods(client).await? {
        let mut input = pinned(pull, tip);
        input["mergeMethod"] = json!(method.to_uppercase());
        match schedule(client, AUTO_MERGE, input).await? {
            Merging::Refused(said) => refusals.push(said),
            scheduled => return Ok(scheduled),
        }
    }
    // Auto-merge is off by default, and is only for a pull request that still waits for something.
    match (now(client, pull.number, tip).await?, refusals.first()) {
        (Merging::Refused(why), Some(said)) => {
            Ok(Merging::Refused(format!("{why}, and GitHub refuses auto-merge: {said}")))
        }
        (outcome, _) => Ok(outcome),
    }
}

async fn directly(client: &Client, number: u64, tip: &GitId) -> Result<Merging> {
    #[derive(Deserialize)]
    struct Merge {
        merged: bool,
    }
    let route = format!("pulls/{number}/merge");
    let mut why = None;
    for method in methods(client).await? {
        let fields = json!({ "sha": tip, "merge_method": method });
        match client.api.write(Method::PUT, &route, &fields).await {
            Ok(Merge { merged: true }) => return Ok(Merging::Merged),
            Ok(Merge { merged: false }) => return Ok(Merging::Refused("it did not merge".into())),
            // A branch's rules may forbid a method that the repository allows. Only a try tells.
            Err(Error::Refused { status: 405, said, .. }) if is_about_the_method(&said) => {
                why = why.or(Some(said));
            }
            Err(Error::Refused { status: 403..=405 | 409 | 422, said, .. }) => {
                return Ok(Merging::Refused(said));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Merging::Refused(why.unwrap_or_else(|| "the repository allows no way to merge".into())))
}

fn is_about_the_method(said: &str) -> bool {
    let said = said.to_lowercase();
    ["merge commit", "squash", "rebase", "merge method"].iter().any(|word| said.contains(word))
}

/// The ways to merge that the repository allows, in order of preference.
async fn methods(client: &Client) -> Result<Vec<&'static str>> {
    let settings: RepositoryReply = client.api.get("").await?;
    let mut methods = Vec::new();
    for (method, is_allowed) in [
        ("merge", settings.allow_merge_commit),
        ("squash", settings.allow_squash_merge),
        ("rebase", settings.allow_rebase_merge),
    ] {
        if is_allowed != Some(false) {
            methods.push(method);
        }
    }
    Ok(methods)
}

fn pinned(pull: &Pull, tip: &GitId) -> Value {
    json!({ "pullRequestId": pull.global_id, "expectedHeadOid": tip })
}

async fn schedule(client: &Client, mutation: &str, input: Value) -> Result<Merging> {
    match client.graphql(mutation, json!({ "input": input })).await {
        Ok(Value::Object(data)) if data.values().any(Value::is_null) => {
            Ok(Merging::Refused("it did not schedule the merge".to_owned()))
        }
        Ok(_) => Ok(Merging::Scheduled),
        Err(Error::Refused { status, said, .. }) if status != 401 => Ok(Merging::Refused(said)),
        Err(error) => Err(error),
    }
}
