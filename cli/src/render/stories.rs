//! Stories, for people: where each stands, and how to go on with one that is blocked.

use hexfleet_kernel::{StoryRow, StoryState, text};

use super::{indented, table};
use crate::backlog::Backlog;
use crate::console::{self, BAD, DIM, Text};

fn cells(row: &StoryRow) -> [String; 4] {
    let delivered = row.delivered.as_ref().map(ToString::to_string).unwrap_or_default();
    [
        row.id.to_string(),
        row.state.name().to_owned(),
        row.run_id.as_ref().map(ToString::to_string).unwrap_or_default(),
        delivered,
    ]
}

pub(crate) fn backlog(backlog: &Backlog) {
    let rows = backlog.0.iter().map(|entry| {
        let [id, state, run, delivered] = cells(&entry.standing);
        let named = |need| {
            if backlog.get(need).is_some() {
                format!("{need}")
            } else {
                format!("{need} (no such story)")
            }
        };
        [
            id,
            state,
            entry.story.title.chars().take(50).collect(),
            text::some_of(backlog.unmet(entry).map(named)),
            run,
            delivered,
        ]
    });
    table(["STORY", "STATE", "TITLE", "WAITS FOR", "RUN", "DELIVERED"], rows);
    backlog.0.iter().for_each(|entry| way_on(&entry.standing));
}

pub(super) fn driven(rows: &[StoryRow]) {
    table(["STORY", "STATE", "RUN", "DELIVERED"], rows.iter().map(cells));
    rows.iter().for_each(way_on);
}

fn way_on(row: &StoryRow) {
    if row.state != StoryState::Blocked {
        return;
    }
    console::line(
        Text::styled(BAD, format!("\n{}", row.id))
            .plain(format!(": {}", row.why.as_deref().unwrap_or_default())),
    );
    row.feedback.iter().for_each(|feedback| console::line(indented(feedback)));
    console::line(
        Text::from(format!("  hexfleet drive {}", row.id))
            .and(DIM, "  # edit the story, and start anew"),
    );
    if let Some(run) = &row.run_id {
        console::line(
            Text::from(format!("  hexfleet revise {run} \"WHAT TO CHANGE\""))
                .and(DIM, "  # keep the work so far"),
        );
        console::line(Text::from(format!("  hexfleet logs {run}")).and(DIM, "  # the whole trail"));
    }
}
