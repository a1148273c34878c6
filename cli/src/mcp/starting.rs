//! The tools that start a run: `start`, `retry` and `revise`. A local run gets a process that outlives the server.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use hexfleet_kernel::delivery::DeliveryMode;
use hexfleet_kernel::{NodeId, Signal};
use hexfleet_ops::backend::{Placement, WorktreeRequest};
use hexfleet_ops::retry::RetryOrder;
use hexfleet_ops::revise::ReviseOrder;
use hexfleet_ops::{Started, deputy, start};
use hexfleet_protocol::api::launches::{
    Bounds, Deliver, LaunchId, Repository, ReviseRequest, StartOptions, StartRequest,
};
use hexfleet_protocol::api::retries::RetryRequest;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::waiting::launching;
use super::{Answer, Call, ToolError, answers};
use crate::error::Result;

/// A clone may wait for a runner for any length of time, and a client gives up on a call after a minute or so.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(10);

/// Start a run, and return its id at once. It works apart from the checkout, from its last commit, so several can go on
/// side by side. Its agents see none of this conversation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    /// A name that `list` shows with `graphs`, such as critique-loop, implement-until-green, tdd or review.
    graph: String,
    /// The whole task: the goal, the files, the constraints, and how to tell that it is done.
    prompt: Option<String>,
    /// A few words for the run's id.
    name: Option<String>,
    /// On a fleet: a git URL to clone, in place of the checkout.
    repo: Option<String>,
    /// The branch, tag or commit to start from.
    #[serde(rename = "ref")]
    reference: Option<String>,
    /// Start from the checkout's files as they lie. A local run then works in the checkout itself.
    #[serde(default)]
    uncommitted: bool,
    /// Push accepted work to origin. Give it only if the user has asked for that.
    deliver: Option<Deliver>,
    /// The branch that a pull request or a merge goes to.
    target: Option<String>,
    /// Stay open, and repair the pull request until it is merged or closed. That may take days.
    #[serde(default)]
    follow: bool,
    /// Wait for the user's last look at accepted work.
    #[serde(default)]
    approve: bool,
    /// Bounds, such as {"usd": 5, "elapsed": "1h"}.
    budget: Option<BTreeMap<String, Value>>,
    /// The outcome that each of these human nodes takes without asking.
    answers: Option<BTreeMap<NodeId, Signal>>,
}

/// Go on from a run that has failed, timed out, run out of budget or been cancelled. It starts a new run with all that
/// the earlier one had, at the step where that stopped, so no work is paid for twice.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Retry {
    run: String,
    /// The answer to the question that it stopped at, or guidance for its next agent.
    note: Option<String>,
    /// Bounds, such as {"usd": 10}.
    budget: Option<BTreeMap<String, Value>>,
    /// Deliver in another way than the run was to.
    deliver: Option<DeliveryMode>,
    /// Go back to just before this attempt, or this node's last visit.
    from: Option<String>,
    /// The reviews or findings to overrule, with `note` as the reason.
    waive: Option<Vec<String>>,
    /// A WORKER or WORKER:MODEL for each of these roles.
    roles: Option<BTreeMap<String, String>>,
}

/// Follow up a run that has ended, in the conversation of the agent that wrote its work. The agent also gets the pull
/// request's review comments and failed checks, and the change is pushed to the same branch. With `branch`, it first
/// finds the run that owns that.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Revise {
    run: Option<String>,
    /// In place of `run`.
    branch: Option<String>,
    /// What to change.
    note: Option<String>,
    /// Bounds, such as {"usd": 5}.
    budget: Option<BTreeMap<String, Value>>,
    /// The node to start at, in place of the one that wrote the work.
    from: Option<NodeId>,
}

pub(super) async fn start(call: &Call<'_>, arguments: Start) -> Answer {
    let Start { graph, prompt, name, repo, reference, uncommitted, .. } = arguments;
    let options = StartOptions {
        budget: arguments.budget.map(Bounds::ByKey),
        answers: arguments.answers.unwrap_or_default(),
        deliver: arguments.deliver,
        follow: arguments.follow,
        target: arguments.target,
        approve: arguments.approve,
        questions: true,
        ..StartOptions::default()
    };
    let mut request = StartRequest { graph, prompt, name, options, ..StartRequest::default() };
    if request.graph == "-" {
        return Err(ToolError::Arguments(
            "stdin holds no graph here, so give a graph's name".to_owned(),
        ));
    } else if uncommitted && (repo.is_some() || reference.is_some()) {
        return Err(ToolError::Arguments(
            "`uncommitted` goes with neither `repo` nor `ref`".to_owned(),
        ));
    }
    let backend = call.backend;
    if !call.server.may_approve {
        deputy::limit_start(&mut request, backend.notices())?;
    }
    let id = LaunchId(Uuid::new_v4());
    if let Some(repo) = repo {
        let from = Repository { repo, reference };
        return hand_over(call, id, start::from_repository(backend.fleet()?, id, from, request))
            .await;
    }
    let worktree = if uncommitted { None } else { Some(worktree_at(call, reference).await?) };
    let placement = Placement { executor: call.server.executor.clone(), worktree };
    hand_over(call, id, start::from_checkout(backend, &request, placement)).await
}

async fn worktree_at(
    call: &Call<'_>,
    reference: Option<String>,
) -> std::result::Result<WorktreeRequest, ToolError> {
    let checkout = match call.backend.project()?.checkout().await {
        Err(crate::error::Error::NoCheckout) => {
            let why = "the server's folder is in no git repository, so give `repo` on a fleet, or `uncommitted` to work in the folder itself";
            return Err(ToolError::Arguments(why.to_owned()));
        }
        checkout => checkout?,
    };
    if reference.is_none() && checkout.has_uncommitted().await.unwrap_or(false) {
        call.backend
            .notices()
            .warn("it starts without the checkout's uncommitted changes; `uncommitted` takes them");
    }
    Ok(WorktreeRequest {
        base: reference.unwrap_or("HEAD".to_owned()),
        ..WorktreeRequest::default()
    })
}

pub(super) async fn retry(call: &Call<'_>, arguments: Retry) -> Answer {
    let mut request = RetryRequest {
        note: arguments.note,
        from: arguments.from,
        budget: arguments.budget.map(Bounds::ByKey),
        roles: arguments.roles.unwrap_or_default(),
        waive: arguments.waive.unwrap_or_default(),
        deliver: arguments.deliver,
        questions: true,
        ..RetryRequest::default()
    };
    // Named first, so that the run which is judged is the one that is retried.
    let run = call.backend.summary(&arguments.run).await?.run_id;
    if !call.server.may_approve {
        deputy::limit_retry(call.backend.record(&run).await?.run().plan(), &mut request)?;
    }
    let (id, executor) = (LaunchId(Uuid::new_v4()), call.server.executor.clone());
    let order = RetryOrder { run, request, files: None, executor };
    hand_over(call, id, hexfleet_ops::retry::retry(call.backend, id, order)).await
}

pub(super) async fn revise(call: &Call<'_>, arguments: Revise) -> Answer {
    let Revise { run, branch, note, budget, from } = arguments;
    let mut request =
        ReviseRequest { note, from, budget: budget.map(Bounds::ByKey), questions: true };
    let run = call.backend.summary(&call.run_named(run, branch).await?).await?.run_id;
    if !call.server.may_approve {
        deputy::limit_follow_up(call.backend.record(&run).await?.run(), &mut request)?;
    }
    let (id, executor) = (LaunchId(Uuid::new_v4()), call.server.executor.clone());
    let order = ReviseOrder { run: run.clone(), request, executor };
    let mut answer =
        hand_over(call, id, hexfleet_ops::revise::revise(call.backend, id, order)).await?;
    answer["follows_up"] = json!(run);
    Ok(answer)
}

/// Carries `operation` on until its work needs this process no more. On a fleet it may launch that as `id`.
async fn hand_over(
    call: &Call<'_>,
    id: LaunchId,
    operation: impl Future<Output = Result<Started>>,
) -> Answer {
    let mut operation = pin!(operation);
    let started = loop {
        if let Ok(started) = tokio::time::timeout(LAUNCH_PATIENCE, &mut operation).await {
            break started?;
        }
        if let Ok(fleet) = call.backend.fleet()
            && let Ok(launch) = fleet.client.launch_status(id).await
            && launch.run_id.is_none()
            && launch.error.is_none()
        {
            return Ok(launching(&launch));
        }
    };
    started.driver.map(|driver| driver.detach()).transpose()?;
    let view = &started.view;
    Ok(
        json!({ "run_id": view.run_id, "state": answers::state_of(view), "retry_of": view.retry_of }),
    )
}
