//! What the attempt in flight is doing, while `run` waits.
//!
//! On a terminal it is a few lines that are redrawn in place. Elsewhere an agent CLI's actions are
//! plain lines, and a command's output is left to `logs`.

use std::collections::VecDeque;
use std::time::Duration;

use hexfleet_agents::Narrator;
use hexfleet_kernel::RunnerName;
use hexfleet_kernel::config::WorkerKind;
use hexfleet_protocol::output::{Chunk, Cursor};
use hexfleet_protocol::view::{AttemptView, RunView};

use super::{duration, spend};
use crate::console::{self, BOLD, DIM, Text};

const LINES: usize = 5;
const LINE_CHARS: usize = 200;

pub(crate) struct Live {
    pub(crate) attempt: AttemptView,
    pub(crate) cursor: Cursor,
    narrator: Narrator,
    latest: VecDeque<Text>,
    /// The start of a line whose end has not come.
    unfinished: String,
}

impl Live {
    pub(crate) fn new(attempt: &AttemptView) -> Self {
        Self {
            attempt: attempt.clone(),
            cursor: Cursor::default(),
            narrator: Narrator::new(attempt.worker_kind),
            latest: VecDeque::new(),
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
        let line = Text::styled(DIM, format!("  | {line}"));
        if !console::can_redraw() {
            return console::progress(line);
        }
        self.latest.push_back(line);
        self.latest.drain(..self.latest.len().saturating_sub(LINES));
    }

    /// `since` is how long ago `view` was fetched. The coordinator's clock may differ from ours.
    pub(crate) fn draw(&self, view: &RunView, since: Duration) {
        let AttemptView { node_id, visit, runner, .. } = &self.attempt;
        let mut facts = format!(" · visit {visit}");
        if *runner != RunnerName::local() {
            facts += &format!(" · on {runner}");
        }
        if let Some(open) = &view.in_flight {
            facts += &format!(" · {}", duration(Duration::from_millis(open.elapsed_ms) + since));
        }
        if let Some(spent) = spend(&view.usage.total) {
            facts += &format!(" · {spent} so far");
        }
        let heading = Text::styled(BOLD, format!("▸ {node_id}").replace('\n', " ")).plain(facts);
        console::redraw([heading].into_iter().chain(self.latest.iter().cloned()));
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        console::redraw([]);
    }
}
