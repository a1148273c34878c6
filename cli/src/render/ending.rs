//! What `run` and `resume` print last: what happened, why, and what to type next.

use hexfleet_kernel::delivery::Delivered;
use hexfleet_kernel::family::{Member, MemberState};
use hexfleet_kernel::files::LeftOut;
use hexfleet_kernel::output::Readable;
use hexfleet_kernel::run::{Disposition, Passage, Place};
use hexfleet_protocol::view::RunView;
use serde_json::json;

use super::{disposition_style, duration, hint, plural, spend};
use crate::console::{self, DIM, Text};
use crate::verbs::diffstat::Diffstat;

fn state(view: &RunView) -> &'static str {
    view.disposition.map_or(if view.needs_answer { "asking" } else { "paused" }, Disposition::name)
}

pub(crate) fn json(view: &RunView, origin: &str, diffstat: &Diffstat) {
    // A follow-up may leave out every agent that reports tokens, and programs count on its usage.
    let has_usage = view.usage.total.tokens > 0 || origin.starts_with("revise:");
    console::json(&json!({
        "run_id": view.run_id,
        "origin": origin,
        "disposition": state(view),
        "paused": view.disposition.is_none(),
        "why": view.why, "explanation": view.explanation, "already_done": view.already_done,
        "result": view.result,
        "failed_steps": view.failed_steps,
        "delivered": view.delivered,
        "unchanged": view.unchanged,
        "left_out": view.left_out,
        "stories": view.stories,
        "question": view.question, "question_text": view.question_text,
        "asked_by": view.asked_by,
        "retry_of": view.retry_of,
        "next": view.next,
        "diffstat": diffstat.json(),
        "usage": has_usage.then_some(view.usage.total),
    }));
}

pub(crate) fn text(view: &RunView, diffstat: &Diffstat) {
    let is_drive = view.graph == "drive" && !view.stories.is_empty();
    if is_drive {
        console::line("");
        super::stories::driven(&view.stories);
        console::line("");
    } else if let Some(result) = &view.result {
        // The question itself comes last.
        let is_asking = view.needs_answer && !view.last_look;
        let before = result.lines().take_while(|line| !(is_asking && line.contains("QUESTION")));
        let shown = Readable::of(&Passage::unfenced(&Vec::from_iter(before).join("\n"))).to_text();
        if !shown.is_empty() && view.asked_by.is_none() {
            console::line(format!("\n{shown}\n"));
        }
    }
    let took = duration(view.updated_at_ms.since(view.created_at_ms));
    let mut figures = vec![plural(view.attempts as usize, "attempt"), took];
    figures.extend(spend(&view.usage.total));
    let headline = Text::styled(disposition_style(view.disposition), state(view))
        .plain(format!(" {}", view.run_id));
    console::line(headline.and(DIM, format!(" ({})", figures.join(", "))));
    whereabouts(view).into_iter().for_each(console::line);
    if !is_drive && let Some(why) = view.why_in_words() {
        console::line(format!("why: {why}"));
    }
    if view.disposition != Some(Disposition::Succeeded) {
        view.findings
            .iter()
            .filter(|found| found.is_blocking())
            .for_each(|found| console::line(format!("finding: {found}")));
    }
    view.waivers.iter().for_each(|waiver| console::line(format!("waived: {waiver}")));
    diffstat.lines().for_each(console::line);
    if let (Some(_), Some(what)) = (&view.trust, &view.waiting_for) {
        console::line(format!("waiting for {what}"));
    }
    if let (Place::Worktree { root }, Some(branch)) = (&view.place, &view.branch) {
        console::line(format!(
            "branch {branch}, in {}",
            hexfleet_ops::project::shown(root.as_ref())
        ));
    }
    all_ways_on(view);
}

/// The run's own ways on, and then the verbs that show its work and bring it home.
pub(crate) fn all_ways_on(view: &RunView) {
    ways_on(view);
    for (verb, purpose) in next_steps(view) {
        hint(format!("{verb} {}", view.run_id), purpose);
    }
}

/// Prints the questions that the run waits at, or else how to go on from where it stopped.
pub(crate) fn ways_on(view: &RunView) {
    let ask = |run: &dyn std::fmt::Display, question: &str| {
        console::line(format!("\n{}\n", super::question(question)));
        hint(format!("respond {run} \"ANSWER\""), "answer, and carry on");
    };
    if let (true, None, Some(question)) = (view.needs_answer, &view.asked_by, &view.question) {
        ask(&view.run_id, question);
    }
    for (_, child) in Member::flatten(&view.children) {
        if let (true, MemberState::Asking, Some(run), Some(question)) =
            (view.needs_answer, child.state, &child.run_id, &child.detail)
        {
            ask(run, &format!("`{}` asks:\n{question}", child.unit));
            hint(format!("diff {run}"), "what that child has changed");
        }
    }
    view.next.iter().for_each(super::hint_at);
}

/// Where the run's work has gone, and what has not gone with it.
pub(crate) fn whereabouts(view: &RunView) -> Vec<String> {
    let mut lines =
        Vec::from_iter(view.delivered.iter().map(|delivered| format!("delivered: {delivered}")));
    lines.extend(view.delivered.iter().flat_map(Delivered::notes).cloned());
    if view.unchanged {
        lines.push("unchanged: it changed nothing, so there is nothing to deliver".to_owned());
    }
    lines.extend(LeftOut::describe(&view.left_out));
    lines.extend(view.unused_steers.iter().map(|steer| {
        format!("too late: no agent that could edit got the steer {steer:?}; `hexfleet revise {} \"NOTE\"` acts on it", view.run_id)
    }));
    lines
}

fn next_steps(view: &RunView) -> impl Iterator<Item = (&'static str, &'static str)> {
    let succeeded = view.disposition == Some(Disposition::Succeeded);
    let failed = view.disposition.is_some() && !succeeded;
    let elsewhere = view.has_changes
        && !view.unchanged
        && view.delivered.is_none()
        && view.place != Place::Checkout;
    let steps = [
        (view.disposition.is_none() && !view.needs_answer, "resume", "carry on"),
        ((failed || view.last_look) && view.has_changes, "open", "take its work over by hand"),
        (failed && view.attempts > 0, "logs", "what each attempt said"),
        (view.has_changes, "diff", "what it changed"),
        (elsewhere && succeeded, "apply", "bring that into this checkout"),
        (elsewhere && view.place == Place::Copy, "fetch", "make a branch of it"),
    ];
    steps.into_iter().filter(|(applies, ..)| *applies).map(|(_, verb, purpose)| (verb, purpose))
}
