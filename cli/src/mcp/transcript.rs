//! The tool `transcript`.

use std::num::NonZeroU32;

use hexfleet_agents::{Pager, describe_call};
use hexfleet_kernel::AttemptId;
use hexfleet_protocol::output::Cursor;
use hexfleet_protocol::transcript::{Bookmark, Step, StepKind, TranscriptQuery};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::answers::{LONG, PAGE, SHORT, clipped};
use super::status::bad_after;
use super::{Answer, Call};
use crate::error::{Result, refuse};
use crate::render;

const STEPS_PER_PAGE: NonZeroU32 =
    NonZeroU32::new((PAGE / SHORT) as u32).expect("a page holds some steps");

/// Show what an attempt's agent did, step by step and a page at a time. For a check, it shows the end of the output.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Transcript {
    run: String,
    /// Such as att_2, as `status` lists them. By default it is the latest of an agent.
    #[schemars(with = "Option<String>")]
    attempt: Option<AttemptId>,
    /// The `next` of the answer before. While the attempt works, there always is one.
    after: Option<String>,
}

pub(super) async fn transcript(
    call: &Call<'_>,
    Transcript { run, attempt, after }: Transcript,
) -> Answer {
    // The bookmark names its attempt, since another may have become the latest between two pages.
    let (wanted, after) = match after {
        Some(after) => read_bookmark(&after)
            .map(|(attempt, at)| (Some(attempt), Some(at)))
            .ok_or_else(bad_after)?,
        None => (attempt, None),
    };
    let view = call.backend.view(&run).await?;
    let (run, history) = (&view.run_id, &view.history);
    let found = match wanted {
        Some(wanted) => history.iter().find(|attempt| attempt.attempt_id == wanted),
        None => history.iter().rfind(|attempt| attempt.worker_kind.is_some()).or(history.last()),
    };
    let Some(attempt) = found else {
        let why = format!(
            "{run} has no such attempt; `status` lists those that it has, and its children"
        );
        return Ok(refuse(why)?);
    };
    let id = attempt.attempt_id;
    let mut answer = json!({
        "run_id": run,
        "attempt": id,
        "node": attempt.node_id,
        "ending": clipped(render::ending_of(attempt).1, SHORT),
    });
    let Some(kind) = attempt.worker_kind.filter(|kind| kind.is_agent()) else {
        answer["output"] = json!(end_of_output(call, run, id).await?);
        return Ok(answer);
    };
    let mut pager = Pager::new(kind, TranscriptQuery { after, limit: Some(STEPS_PER_PAGE) });
    while let Some(from) = pager.wants() {
        pager.take(call.backend.output(run, id, from).await?);
    }
    let page = pager.finish(attempt.ended_at_ms.is_some());
    answer["steps"] = page.steps.into_iter().filter_map(in_words).collect();
    answer["next"] = json!(page.next.map(|next| format!("{id}:{next}")));
    Ok(answer)
}

fn read_bookmark(after: &str) -> Option<(AttemptId, Bookmark)> {
    let (attempt, at) = after.split_once(':')?;
    Some((attempt.to_owned().try_into().ok()?, at.to_owned().try_into().ok()?))
}

async fn end_of_output(call: &Call<'_>, run: &str, attempt: AttemptId) -> Result<String> {
    let (mut tail, mut from, mut is_cut) = (String::new(), Cursor::default(), false);
    loop {
        let page = call.backend.output(run, attempt, from).await?;
        if page.chunks.is_empty() {
            let mark = if is_cut { "[… `hexfleet logs --full` has the start …]\n" } else { "" };
            return Ok(format!("{mark}{}", clipped(tail, LONG)));
        }
        tail.extend(page.chunks.into_iter().map(|chunk| chunk.text));
        let start = tail.ceil_char_boundary(tail.len().saturating_sub(LONG));
        is_cut |= start > 0;
        tail.drain(..start);
        from = page.next;
    }
}

/// Absent for a step that tells nothing of the work.
fn in_words(Step { subagent, kind, .. }: Step) -> Option<String> {
    let words = match kind {
        StepKind::Message { text } => format!("says: {text}"),
        StepKind::Reasoning { text } => format!("thinks: {text}"),
        StepKind::ToolCall { tool, input, .. } => match describe_call(&tool, &input) {
            bare if bare == tool => format!("calls: {tool} {input}"),
            described => format!("calls: {described}"),
        },
        StepKind::ToolResult { failed: false, output, .. } => format!("gets: {output}"),
        StepKind::ToolResult { failed: true, output, .. } => format!("fails: {output}"),
        StepKind::Edit { path, diff, .. } => format!("edits: {path}\n{diff}"),
        StepKind::Subagent { task, .. } => format!("delegates: {task}"),
        StepKind::Denial { tool, reason } => format!("is denied: {tool}, since {reason}"),
        StepKind::Steer { text } => format!("is steered: {text}"),
        StepKind::Notice { text } => format!("notice: {text}"),
        StepKind::Start | StepKind::Usage { .. } | StepKind::Unknown => return None,
    };
    let who = if subagent.is_some() { "(subagent) " } else { "" };
    Some(clipped(format!("{who}{words}"), SHORT))
}
