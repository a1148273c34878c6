//! A batch's tasks as CSV, for a spreadsheet.

use hexfleet_protocol::api::batches::{BatchView, TaskView};

use super::batch::{checks_of, merge_of, pull_of, state_of};
use super::cell;
use crate::console;

const HEADINGS: [&str; 11] = [
    "row",
    "name",
    "repository",
    "run",
    "state",
    "pull_request",
    "checks",
    "merge",
    "tokens",
    "cost_usd",
    "why",
];

pub(crate) fn tasks(_batch: &BatchView, tasks: &[TaskView]) {
    console::raw(&written(tasks).expect("writing to memory does not fail"));
}

fn written(tasks: &[TaskView]) -> csv::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(HEADINGS)?;
    for task in tasks {
        let cost = task.spent.cost_micro_usd.map(|cost| format!("{:.6}", cost as f64 / 1e6));
        let cells = [
            task.row.to_string(),
            cell(&task.name),
            cell(&task.repository),
            cell(&task.run_id),
            state_of(task).to_owned(),
            pull_of(task),
            checks_of(task).to_owned(),
            merge_of(task).to_owned(),
            task.spent.tokens.to_string(),
            cost.unwrap_or_default(),
            cell(&task.explanation.as_ref().or(task.why.as_ref())),
        ];
        writer.write_record(cells.map(|cell| as_text(&cell)))?;
    }
    writer.into_inner().map_err(|error| error.into_error().into())
}

/// A spreadsheet runs a cell that starts like a formula, and one that splits at semicolons begins a
/// new cell after each. A cell is one line, with nothing in it that a terminal would obey.
fn as_text(cell: &str) -> String {
    let line = console::printable(&Vec::from_iter(cell.split_whitespace()).join(" "));
    let guard = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    Vec::from_iter(line.split(';').map(guard)).join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula() {
        for (cell, text) in [
            ("=1+1", "'=1+1"),
            ("\t\r@SUM(A1)", "'@SUM(A1)"),
            ("-2", "'-2"),
            ("ok;+cmd\n=x", "ok;'+cmd =x"),
            ("a = b", "a = b"),
        ] {
            assert_eq!(as_text(cell), text);
        }
    }
}
