//! Batches, for people: a progress bar, a table of tasks, and a list.

use hexfleet_kernel::delivery::ChecksState;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::text;
use hexfleet_protocol::api::batches::{
    BatchPage, BatchState, BatchView, Counts, TaskState, TaskView,
};

use super::{ago, cell, count, hint, spent_cells, table};
use crate::console::{self, BAD, BOLD, DIM, GOOD, NOTABLE, Text};

const BAR_WIDTH: usize = 30;
/// A closing table leaves the rest to `batch status`.
const CLOSING_ROWS: usize = 50;
const WHY_CHARS: usize = 120;
const SEEN_BEFORE_TOLD: usize = 4;

pub(crate) fn state(view: &BatchView) -> &'static str {
    match view.state {
        BatchState::Running if view.is_at_rest() => "waiting for answers",
        BatchState::Running => "running",
        BatchState::Paused => "paused",
        BatchState::OutOfBudget => "out of budget",
        BatchState::Cancelled => "cancelled",
        BatchState::Finished => "finished",
    }
}

pub(crate) fn tally(counts: &Counts) -> String {
    let kinds = [(counts.merged, "merged"), (counts.unchanged, "unchanged")];
    let kinds = kinds
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!("{number} {what}"));
    // A batch of reviews changes nothing either, and that is not worth a word.
    let succeeded = match text::listed(kinds).filter(|_| counts.merged + counts.open > 0) {
        Some(kinds) => format!("succeeded ({kinds})"),
        None => "succeeded".to_owned(),
    };
    let parts = [
        (counts.succeeded, &*succeeded),
        (counts.failed, "failed"),
        (counts.cancelled, "cancelled"),
        (counts.running, "running"),
        (counts.need_a_person, "waiting for a person"),
        (counts.following, "following a pull request"),
        (counts.waiting.saturating_sub(counts.following), "waiting"),
    ];
    let told = parts.iter().filter(|(number, _)| *number > 0);
    Vec::from_iter(told.map(|(number, what)| format!("{} {what}", count(*number as u64))))
        .join(", ")
}

fn figures(view: &BatchView) -> String {
    match spent_cells(&view.spent) {
        [tokens, _] if tokens.is_empty() => tally(&view.counts),
        [tokens, cost] => format!("{}; {tokens} tokens, {cost}", tally(&view.counts)),
    }
}

/// A batch's progress. On a terminal it is redrawn in place. Elsewhere it is a line for each tenth of the way.
#[derive(Default)]
pub(crate) struct Bar {
    told: Option<(usize, usize)>,
    /// What the batch was last seen waiting for, and how often in a row.
    wait: (Option<String>, usize),
}

impl Bar {
    pub(crate) fn show(&mut self, view: &BatchView) {
        self.tell_of_wait(view);
        let counts = &view.counts;
        let width = |number: usize| (number * BAR_WIDTH).checked_div(counts.total).unwrap_or(0);
        let (good, ended) = (width(counts.succeeded), width(counts.ended()));
        let bar = Text::from("[")
            .and(GOOD, "#".repeat(good))
            .and(BAD, "x".repeat(ended - good))
            .and(DIM, ".".repeat(BAR_WIDTH - ended));
        let bar = bar.plain(format!("] {}/{}  {}", counts.ended(), counts.total, figures(view)));
        let stage = Some((ended * 10 / BAR_WIDTH, counts.need_a_person));
        if console::can_redraw() {
            console::redraw([bar]);
        } else if std::mem::replace(&mut self.told, stage) != stage {
            console::progress(bar);
        }
    }

    /// Between two attempts every batch waits for an instant, so a wait is told only if it lasts.
    fn tell_of_wait(&mut self, view: &BatchView) {
        let seen = if self.wait.0 == view.waiting_for { self.wait.1 + 1 } else { 1 };
        self.wait = (view.waiting_for.clone(), seen);
        if let (Some(what), SEEN_BEFORE_TOLD) = &self.wait {
            console::progress(Text::styled(NOTABLE, "waiting").plain(format!(" for {what}")));
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        console::redraw([]);
    }
}

/// Says on stderr which commits the tasks that start again start from.
pub(crate) fn bases(view: &BatchView) {
    for base in &view.bases {
        let whence = match &base.reference {
            Some(reference) => format!("{reference} of {}", cell(&base.repository)),
            None => format!("the checkout of {} as it was sent", cell(&base.repository)),
        };
        console::progress(format!(
            "starting again from the commit {:.12}, which is {whence}",
            base.commit
        ));
    }
}

pub(crate) fn status(view: &BatchView, tasks: &[TaskView]) {
    task_table(&Vec::from_iter(tasks));
    summary(view);
}

/// Like [`status`], but of a large batch it shows only the first tasks that someone must look at.
pub(crate) fn closing(view: &BatchView, tasks: &[TaskView]) {
    let needs_a_look = |task: &&TaskView| {
        task.disposition
            .is_some_and(|ended| !matches!(ended, Disposition::Succeeded | Disposition::Cancelled))
    };
    let shown = tasks.iter().filter(|task| tasks.len() <= CLOSING_ROWS || needs_a_look(task));
    let shown: Vec<_> = shown.take(CLOSING_ROWS).collect();
    task_table(&shown);
    summary(view);
    if shown.len() < tasks.len() {
        hint(format!("batch status {}", view.batch_id), "every task");
    }
}

pub(super) fn state_of(task: &TaskView) -> &'static str {
    match (task.disposition, task.state) {
        (Some(ended), _) => ended.name(),
        (None, TaskState::Running) => "running",
        (None, TaskState::NeedsAPerson) => "needs a person",
        (None, TaskState::Waiting) if task.delivered.is_some() => "following",
        (None, TaskState::Waiting | TaskState::Finished) => "waiting",
    }
}

pub(super) fn pull_of(task: &TaskView) -> String {
    cell(&task.delivered.as_ref().and_then(|delivered| Some(&delivered.pull_request.as_ref()?.url)))
}

pub(super) fn checks_of(task: &TaskView) -> &'static str {
    task.checks.map_or("", ChecksState::name)
}

pub(crate) fn merge_of(task: &TaskView) -> &'static str {
    match task.delivered.as_ref().and_then(|delivered| delivered.state) {
        Some(state) => state.name(),
        None if task.unchanged => "unchanged",
        None => "",
    }
}

/// Tasks of one repository that deliver nothing get no columns for those.
fn task_table(tasks: &[&TaskView]) {
    let Some(first) = tasks.first() else { return };
    let row = |task: &&TaskView| {
        let [tokens, cost] = spent_cells(&task.spent);
        let not_merged = task
            .delivered
            .as_ref()
            .and_then(|delivered| delivered.open_pull()?.not_merged.as_deref());
        let told =
            task.explanation.as_deref().or(task.why.as_deref()).or(not_merged).unwrap_or_default();
        let told = text::gist_of_all([told]);
        let why = match told.char_indices().nth(WHY_CHARS) {
            Some((end, _)) => format!("{}…", &told[..end]),
            None => told,
        };
        [
            task.row.to_string(),
            cell(&task.name),
            cell(&task.run_id),
            state_of(task).into(),
            tokens,
            cost,
            why,
        ]
    };
    if tasks.iter().all(|task| task.delivered.is_none() && task.repository == first.repository) {
        table(["ROW", "NAME", "RUN", "STATE", "TOKENS", "COST", "WHY"], tasks.iter().map(row));
    } else {
        let wide_row = |task: &&TaskView| {
            let [row, _name, run, state, _tokens, cost, why] = row(task);
            [
                row,
                cell(&task.repository),
                run,
                state,
                pull_of(task),
                checks_of(task).into(),
                merge_of(task).into(),
                cost,
                why,
            ]
        };
        table(
            ["ROW", "REPOSITORY", "RUN", "STATE", "PULL REQUEST", "CHECKS", "MERGE", "COST", "WHY"],
            tasks.iter().map(wide_row),
        );
    }
    console::line("");
}

fn summary(view: &BatchView) {
    let (id, counts) = (&view.batch_id, &view.counts);
    let style = match view.state {
        BatchState::Finished if counts.succeeded == counts.total => GOOD,
        BatchState::Finished | BatchState::OutOfBudget => BAD,
        BatchState::Running => BOLD,
        BatchState::Paused | BatchState::Cancelled => NOTABLE,
    };
    let headline = Text::styled(style, state(view)).plain(format!(" {id}"));
    console::line(headline.and(DIM, format!(" ({})", figures(view))));
    if let Some(why) = &view.why {
        console::line(format!("why: {why}"));
    }
    if let Some(what) = &view.waiting_for {
        console::line(format!("waiting for {what}"));
    }
    if counts.need_a_person > 0 {
        console::line(
            "A run that needs a person takes `hexfleet respond RUN TEXT`, or `hexfleet resume RUN`.",
        );
    }
    match view.state {
        BatchState::Paused => {
            hint(format!("batch resume {id}"), "carry on");
            hint(
                format!("batch cancel {id}"),
                "give up. The same command with --retry-failed then reads files and config afresh",
            );
        }
        BatchState::OutOfBudget => {
            hint(format!("batch resume {id} --batch-budget KEY=VALUE"), "raise it, and carry on")
        }
        BatchState::Running | BatchState::Cancelled | BatchState::Finished => {
            if counts.left_out > 0 {
                console::line(
                    "To run what was left out, put that right, and start a batch of only those rows.",
                );
            }
            if counts.failed > counts.left_out {
                hint(
                    format!("batch {id} --retry-failed --continue"),
                    "go on from where each failure stopped",
                );
                hint(format!("batch {id} --retry-failed"), "start the failures again");
            }
        }
    }
}

pub(crate) fn list(page: &BatchPage) {
    if page.batches.is_empty() {
        return console::line(
            "No batches yet. Start one with `hexfleet batch GRAPH --tasks FILE`.",
        );
    }
    let row = |view: &BatchView| {
        let [_, cost] = spent_cells(&view.spent);
        let (id, owner) = (view.batch_id.clone(), view.owner.to_string());
        [id, owner, state(view).to_owned(), tally(&view.counts), cost, ago(view.created_at_ms)]
    };
    table(["BATCH", "OWNER", "STATE", "TASKS", "COST", "STARTED"], page.batches.iter().map(row));
    if let Some(next) = &page.next {
        console::line(format!("For more, add --after {next}"));
    }
}
