//! A line on stderr for each thing that happens while `run` waits.

use std::collections::HashSet;

use hexfleet_kernel::{RunnerName, Signal};
use hexfleet_protocol::view::{AttemptView, RunView};

use super::{ending_of, indented, plural, spend, time_taken};
use crate::console::{self, BOLD, DIM, NOTABLE, Text};

#[derive(Default)]
pub(crate) struct Progress {
    /// The wait that was last seen.
    wait: Option<Wait>,
    /// The keys of the lines about children that have been shown. Absent until the first look,
    /// which shows none, since they tell of what happened before it.
    told: Option<HashSet<String>>,
}

struct Wait {
    what: String,
    /// Tells one question from the next.
    occasion: Option<(u32, String)>,
    /// How far the run's journal had got.
    seq: u64,
    is_told: bool,
}

impl Progress {
    /// Tells what the run's children have done, and what the run waits for.
    pub(crate) fn waiting(&mut self, view: &RunView, is_attended: bool) {
        let news = super::family::news(&view.children, "");
        if let Some(told) = self.told.replace(news.iter().map(|(key, _)| key.clone()).collect()) {
            for (_, line) in news.into_iter().filter(|(key, _)| !told.contains(key)) {
                console::progress(line);
            }
        }
        let before = self.wait.take();
        let (Some(what), true) = (&view.waiting_for, view.is_live()) else { return };
        let occasion = view.question.clone().map(|question| (view.attempts, question));
        let before = before.filter(|wait| wait.what == *what && wait.occasion == occasion);
        // Every attempt waits for a runner for an instant, so such a wait is told only if it lasts.
        let is_news = match &before {
            Some(wait) => !wait.is_told && wait.seq == view.seq,
            None => view.question.is_some() || view.deferral.is_some() || view.following.is_some(),
        };
        if is_news {
            console::progress(waiting_text(view, what, is_attended));
        }
        let is_told = is_news || before.is_some_and(|wait| wait.is_told);
        self.wait = Some(Wait { what: what.clone(), occasion, seq: view.seq, is_told });
    }
}

fn label(attempt: &AttemptView) -> Text {
    Text::styled(DIM, format!("{} ", attempt.attempt_id)).and(BOLD, &attempt.node_id).plain(": ")
}

pub(crate) fn started(attempt: &AttemptView) {
    let mut text = match attempt {
        AttemptView { is_merge: true, .. } => "merging",
        AttemptView { is_trial: true, .. } => "trying checks on a throwaway copy",
        _ => "started",
    }
    .to_owned();
    if let (Some(worker), Some(kind)) = (&attempt.worker, attempt.worker_kind) {
        text += &format!(" {worker}");
        if *worker != kind.name() {
            text += &format!(" ({kind})");
        }
    }
    if attempt.runner != RunnerName::local() {
        text += &format!(" on {}", attempt.runner);
    }
    if attempt.visit > 1 {
        text += &format!(", visit {}", attempt.visit);
    }
    console::progress(label(attempt).plain(text));
}

pub(crate) fn ended(attempt: &AttemptView) {
    let (style, ending) = ending_of(attempt);
    let mut figures = vec![time_taken(attempt)];
    figures.extend(attempt.usage.as_ref().and_then(spend));
    if attempt.files_changed > 0 {
        figures.push(format!("{} changed", plural(attempt.files_changed, "file")));
    }
    let figures = format!(" ({})", figures.join(", "));
    console::progress(label(attempt).and(style, ending).and(DIM, figures));
    super::preparations(attempt).for_each(|line| console::progress(indented(&line)));
    for remark in attempt.error.iter().chain(&attempt.notes) {
        console::progress(indented(remark));
    }
}

fn waiting_text(view: &RunView, what: &str, is_attended: bool) -> Text {
    let text = Text::styled(NOTABLE, "waiting").plain(format!(" for {what}"));
    let Some(question) = &view.question else { return text };
    if is_attended && (view.outcomes.is_empty() || view.last_look) {
        return text.plain(format!(":\n{}", super::question(question)));
    }
    let mut command =
        format!("hexfleet respond {}", view.asked_by.as_ref().unwrap_or(&view.run_id));
    if !view.outcomes.is_empty() {
        let outcomes: Vec<_> = view.outcomes.iter().map(Signal::as_str).collect();
        command += &format!(" --outcome {}", outcomes.join("|"));
    }
    text.plain(format!(":\n{}\nTo answer: {command} TEXT", super::question(question)))
}
