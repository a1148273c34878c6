//! The tool `status`.

use hexfleet_kernel::family::Member;
use hexfleet_protocol::view::{AttemptView, RunView};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::answers::{LONG, MAX_LISTED, SHORT, brief, clipped, clipped_all};
use super::{Answer, Call, ToolError};
use crate::render;

const MAX_CHILDREN: usize = 20;

/// Show one run: its state, question, result, findings, latest attempts and children, and how to go on.
/// With `branch`, it finds the run that owns that branch.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Status {
    /// A run's id, or any part of it that no other has.
    run: Option<String>,
    /// In place of `run`.
    branch: Option<String>,
    /// For more children: the `next` of the answer before.
    after: Option<String>,
}

pub(super) async fn status(call: &Call<'_>, Status { run, branch, after }: Status) -> Answer {
    let skipped = offset(after.as_deref())?;
    let run = call.run_named(run, branch).await?;
    call.backend.learn_outcomes(Some(&run)).await;
    let view = call.backend.view(&run).await?;

    let mut answer = brief(&view);
    let question = view.question_text.as_ref().or(view.question.as_ref());
    let latest = &view.history[view.history.len().saturating_sub(MAX_LISTED)..];
    let children = Member::flatten(&view.children);
    let shown = children.iter().skip(skipped).take(MAX_CHILDREN).map(|(_, member)| child(member));
    let end = skipped.saturating_add(MAX_CHILDREN);
    let more = json!({
        "graph": view.graph,
        "owner": view.metadata.owner,
        "question": question.map(|question| clipped(question, LONG)),
        "result": view.last_words().map(|result| clipped(result, LONG)),
        "delivered": view.delivered.as_ref().map(|delivered| clipped(delivered, SHORT)),
        "failed_steps": clipped_all(&view.failed_steps),
        "findings": clipped_all(&view.findings),
        "attempts": Vec::from_iter(latest.iter().map(attempt)),
        "parent": view.parent,
        "children": Vec::from_iter(shown),
        "next": (end < children.len()).then(|| end.to_string()),
        "retry_of": view.retry_of,
        "retried_as": clipped_all(view.retried_as.iter().rev()),
        "ways_on": ways_on(&view, call.server.may_approve),
    });
    for (name, value) in more.as_object().into_iter().flatten() {
        answer[name] = value.clone();
    }
    Ok(answer)
}

/// Reads an `after` that counts items or bytes.
pub(super) fn offset(after: Option<&str>) -> Result<usize, ToolError> {
    after.map_or(Ok(0), str::parse).map_err(|_| bad_after())
}

pub(super) fn bad_after() -> ToolError {
    ToolError::Arguments("`after` must be the `next` of an earlier answer of this tool".to_owned())
}

fn attempt(attempt: &AttemptView) -> String {
    let (_, ending) = render::ending_of(attempt);
    clipped(format!("{} {}: {ending}", attempt.attempt_id, attempt.node_id), SHORT)
}

fn child(member: &Member) -> Value {
    let detail = member.explanation.as_ref().or(member.detail.as_ref());
    json!({
        "unit": member.unit,
        "run_id": member.run_id,
        "state": member.state,
        "detail": detail.map(|detail| clipped(detail, SHORT / 3)),
    })
}

/// As commands, whose verbs and flags the tools share. The agent is not led to a waiver that it may not give.
fn ways_on(view: &RunView, may_approve: bool) -> Vec<String> {
    let ways = view.next.iter().filter(|way| may_approve || !way.command.contains(" --waive "));
    clipped_all(ways.map(|way| format!("{} ({})", way.command, way.purpose)))
}
