//! A line on stderr for each thing that happens while `run` waits.

use std::collections::HashSet;

use hexfleet_kernel::{RunnerName, Signal};
use hexfleet_protocol::view::{AttemptView, RunView};

use super::{ending_of, indented, plural, spend, time_taken};
use crate::console::{self, BOLD, DIM, NOTABLE, Text};

#[derive(Default)]
pub(crate) struct Progress {
    /// The wait that was last seen, and whether it has been told.
    wait: Option<(u64, String, bool)>,
    /// What has been told of children. Absent until the first look, whose news is old.
    told: Option<HashSet<String>>,
}

impl Progress {
    pub(crate) fn started(&self, attempt: &AttemptView) {
        console::progress(start(attempt));
    }

    pub(crate) fn ended(&self, attempt: &AttemptView) {
        console::progress(end(attempt));
    }

    pub(crate) fn waiting(&mut self, view: &RunView) {
        let news = super::family::news(&view.children, "");
        if let Some(told) = self.told.replace(news.iter().map(|(key, _)| key.clone()).collect()) {
            news.into_iter()
                .filter(|(key, _)| !told.contains(key))
                .for_each(|(_, line)| console::progress(line));
        }
        let waiting = view.waiting_for.as_ref().filter(|_| view.is_live());
        let before = self.wait.take().filter(|(_, what, _)| Some(what) == waiting);
        let Some(what) = waiting else { return };
        // Every attempt waits for a runner for an instant, so such a wait is told only if it lasts.
        let is_news = match &before {
            Some((seq, _, told)) => !told && *seq == view.seq,
            None => view.question.is_some() || view.deferral.is_some(),
        };
        if is_news {
            console::progress(waiting_text(view, what));
        }
        self.wait =
            Some((view.seq, what.clone(), is_news || before.is_some_and(|(.., told)| told)));
    }
}

fn label(attempt: &AttemptView) -> Text {
    Text::styled(DIM, format!("{} ", attempt.attempt_id)).and(BOLD, &attempt.node_id).plain(": ")
}

fn start(attempt: &AttemptView) -> Text {
    let mut text = label(attempt).plain(if attempt.is_merge { "merging" } else { "started" });
    if let (Some(worker), Some(kind)) = (&attempt.worker, attempt.worker_kind) {
        text = text.plain(if *worker == kind.name() {
            format!(" {kind}")
        } else {
            format!(" {worker} ({kind})")
        });
    }
    if attempt.runner != RunnerName::local() {
        text = text.plain(format!(" on {}", attempt.runner));
    }
    if attempt.visit > 1 { text.plain(format!(", visit {}", attempt.visit)) } else { text }
}

fn end(attempt: &AttemptView) -> Text {
    let (style, ending) = ending_of(attempt);
    let changed = (attempt.files_changed > 0)
        .then(|| format!("{} changed", plural(attempt.files_changed, "file")));
    let figures: Vec<_> =
        [Some(time_taken(attempt)), attempt.usage.as_ref().and_then(spend), changed]
            .into_iter()
            .flatten()
            .collect();
    let text = label(attempt).and(style, ending).and(DIM, format!(" ({})", figures.join(", ")));
    attempt
        .error
        .iter()
        .chain(&attempt.notes)
        .fold(text, |text, remark| text.plain(format!("\n{}", indented(remark))))
}

fn waiting_text(view: &RunView, what: &str) -> Text {
    let text = Text::styled(NOTABLE, "waiting").plain(format!(" for {what}"));
    match &view.question {
        Some(question) => text.plain(format!(
            ":\n{}\nTo answer: hexfleet respond {}{} TEXT",
            indented(question),
            view.run_id,
            if view.outcomes.is_empty() {
                String::new()
            } else {
                format!(
                    " --outcome {}",
                    view.outcomes.iter().map(Signal::as_str).collect::<Vec<_>>().join("|")
                )
            }
        )),
        None => text,
    }
}
