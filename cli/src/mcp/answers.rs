//! What the tools' answers have in common. An agent pays for each token of them, so every text and list has a bound.

use std::fmt::Display;

use hexfleet_kernel::family::{Member, MemberState};
use hexfleet_kernel::text;
use hexfleet_protocol::view::RunView;
use serde_json::{Value, json};

use crate::{console, render};

/// The most bytes of a text among many, and of one that an answer is about.
pub(super) const SHORT: usize = 600;
pub(super) const LONG: usize = 6000;
/// The most bytes in a page of a diff or a transcript.
pub(super) const PAGE: usize = 16_000;
pub(super) const MAX_LISTED: usize = 10;

/// A long text loses its middle, and says so there.
pub(super) fn clipped(said: impl Display, limit: usize) -> String {
    text::head_and_tail(console::printable(&said.to_string()).trim(), limit)
}

pub(super) fn clipped_all(all: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    all.into_iter().take(MAX_LISTED).map(|one| clipped(one, SHORT)).collect()
}

/// Leaves out each field that is null or an empty list. An answer's own `runs` stays, since none is an answer too.
pub(super) fn without_blanks(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Object(fields) => {
            let is_blank = |name: &str, value: &Value| {
                value.is_null() || (name != "runs" && value.as_array().is_some_and(Vec::is_empty))
            };
            let kept = fields.into_iter().filter(|(name, value)| !is_blank(name, value));
            kept.map(|(name, value)| (name, without_blanks(value))).collect()
        }
        other => other,
    }
}

/// Whether the run, or a child that it waits for, goes on only once a person has acted.
pub(super) fn needs_person(view: &RunView) -> bool {
    let is_paused = |(_, member): &(_, &Member)| member.state == MemberState::Paused;
    let has_paused_child =
        view.queued.is_empty() && Member::flatten(&view.children).iter().any(is_paused);
    view.disposition.is_none() && (!view.is_live() || view.question.is_some() || has_paused_child)
}

pub(super) fn state_of(view: &RunView) -> &str {
    match view.disposition {
        Some(disposition) => disposition.name(),
        None if view.is_live() && view.question.is_some() => "asking",
        None => &view.status,
    }
}

/// Where a run stands, in a few fields.
pub(super) fn brief(view: &RunView) -> Value {
    let question = view.question_text.as_ref().or(view.question.as_ref());
    let delivered = view.delivered.as_ref();
    let is_open = view.disposition.is_none();
    json!({
        "run_id": view.run_id,
        "state": state_of(view),
        "at": is_open.then_some(&view.current),
        "waiting_for": view.waiting_for.as_ref().map(|what| clipped(what, SHORT)),
        "question": question.map(|question| clipped(question, SHORT)),
        "outcomes": question.map(|_| &view.outcomes),
        "asked_by": view.asked_by,
        "explanation": view.why_in_words().map(|why| clipped(why, SHORT)),
        "result": view.last_words().filter(|_| !is_open).map(|result| clipped(result, SHORT)),
        "has_changes": view.has_changes,
        "branch": delivered.map(|delivered| &delivered.branch).or(view.branch.as_ref()),
        "pull_request": delivered.and_then(|delivered| Some(&delivered.pull_request.as_ref()?.url)),
        "spent": render::spend(&view.usage.total),
    })
}
