//! One attempt: what it printed, a stretch at a time, and what it was told.

use axum::extract::Path;
use axum::response::{IntoResponse, Redirect, Response};
use hexfleet_agents::Narrator;
use hexfleet_kernel::AttemptId;
use hexfleet_kernel::attempt::Work;
use hexfleet_ops::backend::Backend;
use hexfleet_protocol::output::{Chunk, Cursor, Origin};
use hexfleet_protocol::view::AttemptView;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{Shown, tabs, timeline};
use crate::board::problem::{Answer, Fields, Problem};
use crate::board::session::Visitor;
use crate::board::widgets::{Tone, badge, empty, pager, sentence, verbatim, with_query};
use crate::board::{State, markdown};
use crate::console::printable;
use crate::render::spend;
use crate::replay;

const STRETCH_BYTES: usize = 128 * 1024;
/// A stretch runs on to the end of its line, so that no event of an agent CLI is torn, but only so far.
const MAX_STRETCH_BYTES: usize = 4 * STRETCH_BYTES;

pub(super) fn find<'a>(shown: &'a Shown, name: &str) -> Answer<&'a AttemptView> {
    let found = shown.view.history.iter().find(|attempt| attempt.attempt_id.to_string() == name);
    found
        .ok_or_else(|| Problem::not_found(format!("{} has no attempt {name:?}", shown.view.run_id)))
}

/// `tab` is the rest of this page's URL.
pub(super) fn heading(shown: &Shown, attempt: &AttemptView, tab: &str) -> Markup {
    let url = |id: AttemptId, rest: &str| shown.url(&format!("/attempts/{id}{rest}"));
    let (id @ AttemptId(number), is_agent) = (attempt.attempt_id, attempt.worker.is_some());
    let names = if is_agent { ["Transcript", "Prompt"] } else { ["Output", "Command"] };
    html! {
        div #attempt.region.heading {
            h2 { (timeline::ending(attempt)) " Attempt " (number) ", at " code { (attempt.node_id) } }
            p.facts {
                @if let Some(worker) = &attempt.worker { span { (worker) } }
                span { "on " (attempt.runner) } span { (timeline::took(attempt)) }
                @if let Some(spent) = attempt.usage.as_ref().and_then(spend) { span { (spent) } }
                @if number > 1 { span { a href=(url(AttemptId(number - 1), tab)) { "previous" } } }
                @if number < shown.view.attempts { span { a href=(url(AttemptId(number + 1), tab)) { "next" } } }
            }
            @if let Some(error) = &attempt.error { p.notice.bad { (sentence(error)) } }
            @for line in crate::render::preparations(attempt) { p.quiet { (sentence(&line)) } }
            @for note in &attempt.notes { p.notice.idle { (sentence(note)) } }
        }
        (tabs("Attempt", &[(names[0], url(id, "")), (names[1], url(id, "/prompt")), ("Its changes", url(id, "/changes"))], &url(id, tab)))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::board) struct Place {
    position: Option<u64>,
    chunk: Option<u64>,
    /// An agent CLI's stream as it is.
    raw: Option<bool>,
    /// Leads to the last stretch, and stays with it as the output grows.
    end: Option<bool>,
}

impl Place {
    fn at(self, Cursor { position, chunk }: Cursor) -> Self {
        Self { position: Some(position), chunk: Some(chunk), end: None, ..self }
    }
}

/// Also returns where the next stretch begins, if there is more.
async fn stretch(
    backend: &dyn Backend,
    run: &str,
    attempt: AttemptId,
    mut from: Cursor,
) -> Answer<(Vec<Chunk>, Option<Cursor>)> {
    let (mut chunks, mut bytes) = (Vec::<Chunk>::new(), 0);
    loop {
        let page = backend.output(run, attempt, from).await?;
        if page.chunks.is_empty() {
            return Ok((chunks, None));
        }
        for chunk in page.chunks {
            let ends_line =
                chunks.last().is_some_and(|last| last.step.is_some() || last.text.ends_with('\n'));
            if bytes >= if ends_line { STRETCH_BYTES } else { MAX_STRETCH_BYTES } {
                return Ok((chunks, Some(Cursor { chunk: chunk.n, ..from })));
            }
            bytes += chunk
                .step
                .as_ref()
                .map_or(chunk.text.len(), |step| hexfleet_protocol::to_json(step).len());
            chunks.push(chunk);
        }
        from = page.next;
    }
}

pub(in crate::board) async fn output(
    board: State,
    visitor: Visitor,
    Path((run, attempt)): Path<(String, String)>,
    Fields(place): Fields<Place>,
) -> Answer<Response> {
    let shown = Shown::load(&visitor, &run).await?;
    let attempt = find(&shown, &attempt)?;
    let link =
        |place: Place| with_query(&shown.url(&format!("/attempts/{}", attempt.attempt_id)), &place);
    let read = |from| stretch(visitor.backend(), &shown.view.run_id, attempt.attempt_id, from);
    let from = Cursor { position: place.position.unwrap_or(0), chunk: place.chunk.unwrap_or(0) };
    let ((chunks, next), is_first) = (read(from).await?, from == Cursor::default());
    if place.end.is_some()
        && let Some(mut last) = next
    {
        while let (_, Some(next)) = read(last).await? {
            last = next;
        }
        return Ok(Redirect::to(&link(Place { end: place.end, ..place.at(last) })).into_response());
    }
    let (start, is_running) =
        (Place { raw: place.raw, ..Place::default() }, attempt.ended_at_ms.is_none());
    let is_narrated = Narrator::narrates(attempt.worker_kind);
    let other_form = if place.raw.is_some() { ("Readable", None) } else { ("Raw", Some(true)) };
    let body = html! {
        (heading(&shown, attempt, ""))
        div #output.region {
            @if let Some(message) = attempt.result.as_ref().filter(|_| is_first) {
                h3 { "Its last message" } div.card.padded { (markdown::render(message)) }
            }
            @if chunks.is_empty() { (empty(if is_running { "It has printed nothing yet." } else { "It printed nothing." }, "")) }
            (transcript(attempt, chunks, place.raw.is_some()))
            (pager(&[
                ("Start", (!is_first).then(|| link(start))),
                ("Next", next.map(|next| link(place.at(next)))),
                ("End", next.map(|next| link(Place { end: Some(true), ..place.at(next) }))),
                (other_form.0, is_narrated.then(|| link(Place { raw: other_form.1, ..place }))),
            ]))
        }
    };
    Ok(shown.page(&board, &visitor, "/attempts", is_running, &body).into_response())
}

/// A block for each process, since those of a parallel node print in turns.
fn transcript(attempt: &AttemptView, chunks: Vec<Chunk>, is_raw: bool) -> Markup {
    let mut narrator = Narrator::within(if is_raw { None } else { attempt.worker_kind }, &chunks);
    let mut blocks = Vec::<(Origin, String)>::new();
    for chunk in chunks {
        match blocks.iter_mut().find(|(from, _)| *from == chunk.from) {
            Some((_, text)) => *text += &narrator.tell(chunk),
            None => blocks.push((chunk.from.clone(), narrator.tell(chunk))),
        }
    }
    html! {
        @for (from, text) in blocks {
            h3 {
                @match &from {
                    Origin::Setup => "Setup",
                    Origin::Agent => "What it did",
                    Origin::Step { label } => {
                        code { (label) } " "
                        @if let Some(step) = attempt.steps.iter().find(|step| step.label == *label) {
                            (badge(if step.failed { Tone::Bad } else { Tone::Good }, &step.exit.as_ref().map_or("cut off".to_owned(), |exit| format!("exit {exit}"))))
                        }
                    }
                }
            }
            pre.verbatim.log tabindex="0" { (printable(&text).trim_end()) }
        }
    }
}

pub(in crate::board) async fn prompt(
    board: State,
    visitor: Visitor,
    Path((run, attempt)): Path<(String, String)>,
) -> Answer {
    let shown = Shown::load(&visitor, &run).await?;
    let attempt = find(&shown, &attempt)?;
    let work =
        replay::attempt(&shown.entries, attempt.attempt_id).map(|attempt| attempt.intent.work);
    let body = html! {
        (heading(&shown, attempt, "/prompt"))
        @match &work {
            Some(Work::Agent(agent)) => {
                (verbatim(&agent.prompt))
                @if agent.diff_from.is_some() { p.hint { "The run's diff so far was added to this." } }
            }
            Some(Work::Command(command)) => @for step in &command.steps { h3 { code { (step.label) } } (verbatim(&step.argv.join(" "))) },
            Some(Work::Trial(trial)) => {
                p.hint { "These ran on a throwaway copy of the files." }
                @for step in trial.steps() { h3 { code { (step.label) } } (verbatim(&step.command_line())) }
            }
            _ => (empty("The runner did this itself, with git.", "")),
        }
    };
    Ok(shown.page(&board, &visitor, "/attempts", false, &body))
}
