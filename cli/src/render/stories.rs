//! Stories, for people: where each stands, and how to go on with one that is blocked.

use hexfleet_kernel::delivery::{PullRequest, StoryRow, StoryState};
use hexfleet_kernel::text;
use hexfleet_ops::backlog::Backlog;

use super::{cell, hint, indented, table};
use crate::console::{self, BAD, Text};

fn cells(row: &StoryRow) -> [String; 4] {
    let delivered = row.delivered.as_ref().map(|delivered| match delivered.open_pull() {
        Some(PullRequest { url, auto_merge: false, not_merged: None, .. }) => {
            format!("{url}, not merged yet")
        }
        _ => delivered.to_string(),
    });
    [row.id.to_string(), row.state.name().to_owned(), cell(&row.run_id), cell(&delivered)]
}

pub(crate) fn backlog(backlog: &Backlog) {
    let rows = backlog.entries.iter().map(|entry| {
        let [id, state, run, delivered] = cells(&entry.progress);
        let named = |need| match backlog.get(need) {
            Some(_) => format!("{need}"),
            None => format!("{need} (no such story)"),
        };
        let title = entry.story.title.chars().take(50).collect();
        [id, state, title, text::some_of(backlog.unmet(entry).map(named)), run, delivered]
    });
    table(["STORY", "STATE", "TITLE", "WAITS FOR", "RUN", "DELIVERED"], rows);
    backlog.entries.iter().for_each(|entry| explain_if_blocked(&entry.progress));
}

pub(super) fn driven(rows: &[StoryRow]) {
    table(["STORY", "STATE", "RUN", "DELIVERED"], rows.iter().map(cells));
    rows.iter().for_each(explain_if_blocked);
}

fn explain_if_blocked(row: &StoryRow) {
    if row.state != StoryState::Blocked {
        return;
    }
    let why = format!(": {}", cell(&row.explanation.as_ref().or(row.why.as_ref())));
    console::line(Text::styled(BAD, format!("\n{}", row.id)).plain(why));
    // The first line of the feedback says who gave it. The explanation may quote all the rest.
    let is_told = |feedback: &&String| {
        let said = hexfleet_kernel::output::verdict::without(
            feedback.split_once('\n').map_or("", |(_, said)| said),
        );
        row.explanation.as_ref().is_some_and(|told| told.contains(&said))
    };
    row.feedback
        .iter()
        .filter(|feedback| !is_told(feedback))
        .for_each(|feedback| console::line(indented(feedback)));
    if let Some(run) = &row.run_id {
        hint(
            format!("retry {run} \"NOTE\""),
            "answer or advise it, and go on from where it stopped",
        );
    }
    hint(format!("drive {}", row.id), "edit the story, and start anew");
    if let Some(run) = &row.run_id {
        hint(format!("revise {run} \"WHAT TO CHANGE\""), "keep the work so far");
        hint(format!("logs {run}"), "the whole trail");
    }
}
