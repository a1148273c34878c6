//! What the attempt in flight is doing, while `run` waits.
//!
//! On a terminal it is a few lines that are redrawn in place. Elsewhere an agent CLI's actions are
//! plain lines, and a command's output is left to `logs`.

use std::collections::VecDeque;
use std::time::Duration;

use hexfleet_kernel::{RunnerName, WorkerKind};
use hexfleet_protocol::output::{Chunk, Cursor};
use hexfleet_protocol::view::{AttemptView, RunView};
use hexfleet_runner::Narrator;

use super::{duration, spend};
use crate::console::{self, BOLD, DIM, Text};

const LINES: usize = 5;
const LINE_CHARS: usize = 200;

pub(crate) struct Live {
    pub(crate) attempt: AttemptView,
    pub(crate) cursor: Cursor,
    narrator: Narrator,
    latest: VecDeque<String>,
    /// The start of a line whose end has not come.
    unfinished: String,
}

impl Live {
    pub(crate) fn new(attempt: &AttemptView) -> Self {
        let (narrator, latest) = (Narrator::new(attempt.worker_kind), VecDeque::new());
        Self {
            attempt: attempt.clone(),
            cursor: Cursor::default(),
            narrator,
            latest,
            unfinished: String::new(),
        }
    }

    pub(crate) fn wants_output(&self) -> bool {
        console::can_redraw()
            || self.attempt.worker_kind.is_some_and(|kind| kind != WorkerKind::Command)
    }

    pub(crate) fn take(&mut self, chunks: Vec<Chunk>) {
        let told: String = chunks.into_iter().map(|chunk| self.narrator.tell(chunk)).collect();
        // A progress bar starts over with a carriage return.
        for piece in told.split_inclusive(['\n', '\r']) {
            self.unfinished
                .extend(piece.chars().take((4 * LINE_CHARS).saturating_sub(self.unfinished.len())));
            if piece.ends_with(['\n', '\r']) {
                let line = console::printable(&std::mem::take(&mut self.unfinished));
                self.add(line.trim_end().chars().take(LINE_CHARS).collect());
            }
        }
    }

    fn add(&mut self, line: String) {
        if line.is_empty() {
            return;
        }
        if !console::can_redraw() {
            return console::progress(Text::styled(DIM, format!("  | {line}")));
        }
        self.latest.push_back(line);
        self.latest.drain(..self.latest.len().saturating_sub(LINES));
    }

    /// `since` is how long ago `view` was fetched. The coordinator's clock may differ from ours.
    pub(crate) fn draw(&self, view: &RunView, since: Duration) {
        let AttemptView { node_id, visit, runner, .. } = &self.attempt;
        let facts = [
            Some(format!("visit {visit}")),
            (*runner != RunnerName::local()).then(|| format!("on {runner}")),
            view.in_flight
                .as_ref()
                .map(|open| duration(Duration::from_millis(open.elapsed_ms) + since)),
            spend(&view.usage.total).map(|spent| format!("{spent} so far")),
        ];
        let facts: String = facts.into_iter().flatten().map(|fact| format!(" · {fact}")).collect();
        let heading = Text::styled(BOLD, format!("▸ {node_id}").replace('\n', " ")).plain(facts);
        console::redraw(
            [heading]
                .into_iter()
                .chain(self.latest.iter().map(|line| Text::styled(DIM, format!("  | {line}")))),
        );
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        console::redraw([]);
    }
}
