//! Turns runs, attempts and figures into text for people.

pub(crate) mod batch;
pub(crate) mod csv;
pub(crate) mod ending;
pub(crate) mod family;
pub(crate) mod graph;
pub(crate) mod live;
pub(crate) mod progress;
pub(crate) mod status;
pub(crate) mod stories;
pub(crate) mod transcript;
pub(crate) mod triggers;

use hexfleet_protocol::view::remedy::WayOn;
use std::fmt::Display;
use std::time::Duration;

use anstyle::Style;
use comfy_table::presets::NOTHING;
use comfy_table::{ColumnConstraint, Table};
use hexfleet_kernel::run::{Disposition, Passage, Trust};
use hexfleet_kernel::spend::{Totals, Usd};
pub(crate) use hexfleet_kernel::text::count;
use hexfleet_kernel::{Signal, Timestamp};
use hexfleet_protocol::usage::Spent;
use hexfleet_protocol::view::{AttemptState, AttemptView};

use crate::console::{self, BAD, DIM, GOOD, NOTABLE, PLAIN, Text, printable};

pub(crate) fn duration(span: Duration) -> String {
    match span.as_secs() {
        0..10 => format!("{:.1}s", span.as_secs_f64()),
        secs @ 10..60 => format!("{secs}s"),
        secs @ 60..3600 => format!("{}m {}s", secs / 60, secs % 60),
        secs @ 3600..86_400 => format!("{}h {}m", secs / 3600, secs % 3600 / 60),
        secs => format!("{}d {}h", secs / 86_400, secs % 86_400 / 3600),
    }
}

pub(crate) fn plural(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// An estimate is marked as one, and tokens with neither a cost nor an estimate are never shown as zero.
pub(crate) fn price(
    cost: Option<u64>,
    estimate: Option<u64>,
    has_unpriced: bool,
) -> Option<String> {
    let parts = [
        cost.map(|cost| Usd(cost).to_string()),
        estimate.map(|estimate| format!("{} estimated", Usd(estimate))),
        has_unpriced.then(|| "unpriced".to_owned()),
    ];
    parts.into_iter().flatten().reduce(|so_far, next| format!("{so_far} + {next}"))
}

pub(crate) fn cost(totals: &Totals) -> Option<String> {
    let priced = Some(totals.cost_micro_usd).filter(|&cost| cost > 0);
    let estimate =
        (totals.estimated_reports > 0).then_some(totals.estimated.estimated_cost_micro_usd);
    price(priced, estimate, totals.has_unknown_cost() && totals.tokens > 0)
}

/// The cells for tokens and for cost. Both are empty if no agent has reported.
pub(crate) fn spent_cells(spent: &Spent) -> [String; 2] {
    let tokens = if spent.tokens > 0 { count(spent.tokens) } else { String::new() };
    let estimate = (spent.estimated_tokens > 0).then_some(spent.estimated.estimated_cost_micro_usd);
    [
        tokens,
        cell(&price(
            spent.cost_micro_usd,
            estimate,
            spent.unpriced_tokens > spent.estimated_tokens,
        )),
    ]
}

pub(crate) fn ago(at: Timestamp) -> String {
    format!("{} ago", duration(hexfleet_protocol::now().since(at)))
}

pub(crate) fn spend(totals: &Totals) -> Option<String> {
    let tokens = (totals.tokens > 0).then(|| format!("{} tokens", count(totals.tokens)));
    tokens.into_iter().chain(cost(totals)).reduce(|tokens, cost| format!("{tokens}, {cost}"))
}

pub(crate) fn trust(Trust { score, level, .. }: &Trust) -> String {
    let may = [
        "it stops for a person",
        "it may edit files",
        "it may run commands and spawn",
        "its work may be pushed",
        "it may merge",
    ];
    format!("{score} of 100, L{level}: {}", may.get(usize::from(*level)).unwrap_or(&""))
}

pub(crate) fn disposition_style(disposition: Option<Disposition>) -> Style {
    match disposition {
        Some(Disposition::Succeeded) => GOOD,
        Some(Disposition::Cancelled) | None => NOTABLE,
        Some(Disposition::Failed | Disposition::TimedOut | Disposition::BudgetExhausted) => BAD,
    }
}

/// How an attempt ended, in a word or two.
pub(crate) fn ending_of(attempt: &AttemptView) -> (Style, &str) {
    match (attempt.state, attempt.signal.as_ref().map(Signal::as_str)) {
        (_, Some(Signal::FAILED)) => (BAD, Signal::FAILED),
        (_, Some(signal)) => (GOOD, signal),
        (AttemptState::Running, _) => (PLAIN, "running"),
        (AttemptState::Completed, _) if attempt.is_trial => (PLAIN, "tried"),
        (AttemptState::Completed, _) if attempt.is_blocked => (BAD, "blocked"),
        (AttemptState::Completed, _) if attempt.steps.iter().any(|step| step.failed) => {
            (BAD, Signal::FAILED)
        }
        (AttemptState::Completed, _) if attempt.has_asked => (NOTABLE, "asked"),
        (AttemptState::Completed, _) if attempt.is_merge => (GOOD, "merged"),
        (AttemptState::Completed, _) => (NOTABLE, "ended"),
        (AttemptState::Failed, _) => (BAD, "error"),
        (AttemptState::CouldNotStart, _) => (BAD, "could not start"),
        (AttemptState::TimedOut, _) => (BAD, "timed out"),
        (AttemptState::Silent, _) => (NOTABLE, "silent"),
        (AttemptState::Limited, _) => (NOTABLE, "limited"),
        (AttemptState::Stopped, _) => (NOTABLE, "stopped"),
        (AttemptState::HandedBack, _) => (NOTABLE, "handed back"),
        (AttemptState::Lost, _) => (NOTABLE, "lost"),
    }
}

/// A line for each build and `setup` that came before the attempt.
pub(crate) fn preparations(attempt: &AttemptView) -> impl Iterator<Item = String> {
    attempt
        .preparations
        .iter()
        .map(|done| format!("{} {} ({})", done.kind, done.result, duration(done.took)))
}

pub(crate) fn time_taken(attempt: &AttemptView) -> String {
    let end = attempt.ended_at_ms.unwrap_or_else(hexfleet_protocol::now);
    duration(end.since(attempt.started_at_ms))
}

/// A table's cell, which is empty for `None`.
pub(crate) fn cell(value: &Option<impl Display>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

/// Prints `rows` in aligned columns, leaving out any column that is empty throughout.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let lines = lay_out(&headings, rows.into_iter().map(Vec::from).collect());
    for (number, line) in lines.lines().enumerate() {
        console::line(Text::styled(if number == 0 { DIM } else { PLAIN }, line));
    }
}

fn lay_out(headings: &[&str], rows: Vec<Vec<String>>) -> String {
    // Control characters go first, or they would count towards a cell's width.
    let one_line = |cell: &String| printable(cell).replace(['\n', '\t'], " ");
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(one_line).collect()).collect();
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(headings).add_rows(&rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
        if rows.iter().all(|row| row[column.index].is_empty()) {
            column.set_constraint(ColumnConstraint::Hidden);
        }
    }
    table.trim_fmt()
}

/// Prints a command to type next, and what it is for.
fn hint(arguments: impl Display, purpose: &str) {
    console::line(Text::from(format!("  hexfleet {arguments}")).and(DIM, format!("  # {purpose}")));
}

/// Prints a command that the API has named.
fn hint_at(way: &WayOn) {
    hint(way.command.trim_start_matches("hexfleet "), &way.purpose);
}

/// A run's question for the terminal, without the fences that are meant for models.
pub(crate) fn question(asked: &str) -> String {
    indented(&Passage::for_people(asked))
}

pub(crate) fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let names = ["登录页", "🚀", "e\u{301}", "\x1b[31ma\nb"];
        let rows = names.map(|name| [name, "", "done"].map(str::to_owned).to_vec());
        let lines = [
            "NAME    STATE",
            "登录页  done",
            "🚀      done",
            "e\u{301}       done",
            "a b     done",
        ];
        assert_eq!(lay_out(&["NAME", "EMPTY", "STATE"], rows.into()), lines.join("\n"));
    }
}
