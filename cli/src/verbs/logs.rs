//! `logs`.

use std::pin::pin;

use hexfleet_agents::Narrator;
use hexfleet_kernel::AttemptId;
use hexfleet_kernel::config::WorkerKind;
use hexfleet_ops::backend::{Backend, Follower, first_view};
use hexfleet_protocol::output::{Chunk, Cursor, Origin, Stream};
use hexfleet_protocol::view::{AttemptView, RunView, StepView};
use serde_json::{Value, json};

use super::Context;
use super::watch::OUTPUT_EVERY;
use crate::args::LogsArgs;
use crate::console::{self, BOLD, DIM, Text};
use crate::error::{Result, refuse};
use crate::render::{ending_of, family, indented};

pub(super) async fn logs(context: &Context, args: LogsArgs) -> Result<()> {
    if args.follow && context.json {
        return refuse("--follow does not go with --json; for a stream of JSON, use `events`");
    }
    let backend = context.backend()?;
    let run = &args.run.name;
    let mut view =
        if args.follow { first_view(&*backend, run).await? } else { backend.view(run).await? };
    let nodes = || {
        view.history
            .iter()
            .map(|attempt| &attempt.node_id)
            .chain(view.children.iter().map(|child| &child.node))
    };
    if let Some(node) = args.node.as_ref().filter(|node| nodes().all(|ran| ran.as_str() != *node)) {
        console::warning(format!("no node called `{node}` has run so far"));
    }
    if context.json {
        return print_json(&*backend, &view, &args).await;
    }

    let mut printer =
        Printer { args: &args, follower: Follower::after(&*backend, &view), streaming: None };
    let mut follower = Follower::after(&*backend, &view);
    while printer.print(&view).await? && args.follow && !console::is_closed() {
        let mut next = pin!(follower.next());
        view = loop {
            match tokio::time::timeout(OUTPUT_EVERY, &mut next).await {
                Ok(view) => break view?,
                Err(_) => printer.stream(usize::MAX).await?,
            }
        };
    }
    print_children(view, &args);
    Ok(())
}

pub(super) fn print_children(mut view: RunView, args: &LogsArgs) {
    view.children.retain(|child| args.node.as_ref().is_none_or(|node| child.node.as_str() == node));
    if !view.children.is_empty() {
        console::line(Text::styled(BOLD, "== Its children, which have logs of their own"));
        family::family(&view.children);
    }
}

pub(super) fn print_heading(attempt: &AttemptView) {
    let worker = attempt.worker.as_ref().map(|worker| format!(" ({worker})")).unwrap_or_default();
    console::line(Text::styled(
        BOLD,
        format!("== {} {}{worker}", attempt.attempt_id, attempt.node_id),
    ));
}

pub(super) fn print_ending(attempt: &AttemptView) {
    let (style, ending) = ending_of(attempt);
    console::line(Text::styled(DIM, "=> ").and(style, ending));
    attempt.error.iter().chain(&attempt.notes).for_each(|remark| console::line(indented(remark)));
}

pub(super) fn chosen<'a>(
    view: &'a RunView,
    args: &'a LogsArgs,
) -> impl Iterator<Item = &'a AttemptView> {
    view.history
        .iter()
        .filter(|attempt| args.node.as_ref().is_none_or(|node| attempt.node_id.as_str() == node))
}

fn text_of(chunks: &[Chunk], from: &Origin, stream: Option<Stream>) -> String {
    let wanted = chunks
        .iter()
        .filter(|chunk| chunk.from == *from && stream.is_none_or(|stream| chunk.stream == stream));
    wanted.map(|chunk| chunk.text.as_str()).collect()
}

/// An attempt that has not reported has only the steps that its output names.
fn steps_of(attempt: &AttemptView, chunks: &[Chunk]) -> Vec<StepView> {
    let mut steps = attempt.steps.clone();
    for chunk in chunks {
        if let Origin::Step { label } = &chunk.from
            && steps.iter().all(|step| step.label != *label)
        {
            steps.push(StepView { label: label.clone(), exit: None, failed: false });
        }
    }
    steps
}

async fn print_json(
    backend: &(dyn Backend + 'static),
    view: &RunView,
    args: &LogsArgs,
) -> Result<()> {
    let mut attempts = Vec::new();
    for attempt in chosen(view, args) {
        let chunks =
            backend.new_output(&view.run_id, attempt.attempt_id, &mut Cursor::default()).await?;
        let with_output = |mut object: Value, from: &Origin| {
            object["stdout"] = text_of(&chunks, from, Some(Stream::Stdout)).into();
            object["stderr"] = text_of(&chunks, from, Some(Stream::Stderr)).into();
            object
        };
        let steps = steps_of(attempt, &chunks)
            .into_iter()
            .map(|step| with_output(json!(step), &Origin::Step { label: step.label }));
        let mut object = with_output(json!(attempt), &Origin::Agent);
        object["steps"] = steps.collect();
        object["setup"] = text_of(&chunks, &Origin::Setup, None).into();
        attempts.push(object);
    }
    console::json(&json!({ "run_id": view.run_id, "attempts": attempts }));
    Ok(())
}

struct Printer<'a> {
    args: &'a LogsArgs,
    follower: Follower<'a>,
    streaming: Option<Streaming>,
}

struct Streaming {
    attempt: AttemptId,
    cursor: Cursor,
    narrator: Narrator,
    /// Whether what has been printed ends a line.
    at_line_start: bool,
}

impl Printer<'_> {
    /// Returns whether the run is live.
    async fn print(&mut self, view: &RunView) -> Result<bool> {
        for attempt in chosen(view, self.args) {
            let is_streaming = self
                .streaming
                .as_ref()
                .is_some_and(|streaming| streaming.attempt == attempt.attempt_id);
            if !is_streaming {
                print_heading(attempt);
            }
            match (is_streaming, attempt.ended_at_ms) {
                (true, _) => self.stream(usize::MAX).await?,
                (false, Some(_)) => self.print_ended(attempt).await?,
                (false, None) => {
                    let narrator =
                        Narrator::new(if self.args.full { None } else { attempt.worker_kind });
                    self.streaming = Some(Streaming {
                        attempt: attempt.attempt_id,
                        cursor: Cursor::default(),
                        narrator,
                        at_line_start: true,
                    });
                    self.stream(if self.args.full { usize::MAX } else { self.args.tail }).await?;
                }
            }
            if attempt.ended_at_ms.is_some() {
                self.print_ending(attempt);
            }
        }
        Ok(view.is_live())
    }

    async fn stream(&mut self, lines: usize) -> Result<()> {
        let Some(streaming) = &mut self.streaming else { return Ok(()) };
        let chunks = self.follower.new_output(streaming.attempt, &mut streaming.cursor).await?;
        let told: String = chunks.into_iter().map(|chunk| streaming.narrator.tell(chunk)).collect();
        let shown = last_lines(&told, lines);
        if !shown.is_empty() {
            streaming.at_line_start = shown.ends_with('\n');
            console::print(shown);
        }
        Ok(())
    }

    async fn print_ended(&mut self, attempt: &AttemptView) -> Result<()> {
        let full = self.args.full;
        let needs_output =
            full || attempt.steps.iter().any(|step| step.exit.as_deref() != Some("0"));
        let chunks = if needs_output {
            self.follower.new_output(attempt.attempt_id, &mut Cursor::default()).await?
        } else {
            Vec::new()
        };
        let section = |title: &str, text: &str| {
            if !text.trim().is_empty() {
                console::line(Text::styled(DIM, format!("-- {title}\n")).plain(text.trim_end()));
            }
        };
        if full {
            section("setup", &text_of(&chunks, &Origin::Setup, None));
            section("stdout", &text_of(&chunks, &Origin::Agent, Some(Stream::Stdout)));
            section("stderr", &text_of(&chunks, &Origin::Agent, Some(Stream::Stderr)));
            section("message", attempt.result.as_deref().unwrap_or_default());
        } else if let Some(result) = &attempt.result {
            console::line(result);
        }
        for step in steps_of(attempt, &chunks) {
            let exit =
                step.exit.as_ref().map_or("cut off".to_owned(), |exit| format!("exit {exit}"));
            console::line(Text::styled(DIM, format!("-- {}: {exit}", step.label)));
            let output = text_of(&chunks, &Origin::Step { label: step.label }, None);
            let lines = if full {
                usize::MAX
            } else if step.exit.as_deref() == Some("0") {
                0
            } else {
                self.args.tail
            };
            last_lines(&output, lines).lines().for_each(console::line);
        }
        Ok(())
    }

    fn print_ending(&mut self, attempt: &AttemptView) {
        if let Some(streamed) = self.streaming.take() {
            if !streamed.at_line_start {
                console::line("");
            }
            // A command worker's message may be in a file, and so not in what was streamed.
            let unsaid = attempt.worker_kind == Some(WorkerKind::Command)
                && streamed.cursor == Cursor::default();
            if unsaid && let Some(result) = &attempt.result {
                console::line(result);
            }
        }
        print_ending(attempt);
    }
}

fn last_lines(text: &str, count: usize) -> &str {
    let kept: usize = text.split_inclusive('\n').rev().take(count).map(str::len).sum();
    &text[text.len() - kept..]
}
