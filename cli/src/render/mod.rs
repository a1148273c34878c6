//! Runs, attempts and figures in words.

pub(crate) mod batch;
pub(crate) mod ending;
pub(crate) mod family;
pub(crate) mod graph;
pub(crate) mod live;
pub(crate) mod progress;
pub(crate) mod status;
pub(crate) mod stories;

use std::time::Duration;

use anstyle::Style;
pub(crate) use hexfleet_kernel::text::count;
use hexfleet_kernel::{Disposition, Signal, Timestamp, Totals, Trust, Usd};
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

/// Prices are never estimated, so what has none is said to be unpriced, and never shown as zero.
fn price(micro_usd: Option<u64>, has_unpriced: bool) -> Option<String> {
    let parts = micro_usd
        .map(|cost| Usd(cost).to_string())
        .into_iter()
        .chain(has_unpriced.then(|| "unpriced".to_owned()));
    parts.reduce(|priced, rest| format!("{priced} + {rest}"))
}

pub(crate) fn cost(totals: &Totals) -> Option<String> {
    price(
        Some(totals.cost_micro_usd).filter(|&cost| cost > 0),
        totals.cost_is_partial && totals.tokens > 0,
    )
}

/// Its tokens and its cost. Both are empty if no agent has reported.
pub(crate) fn spent_cells(spent: &Spent) -> [String; 2] {
    let tokens = (spent.tokens > 0).then(|| count(spent.tokens));
    [tokens, price(spent.cost_micro_usd, spent.unpriced_tokens > 0)].map(Option::unwrap_or_default)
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
        Some(_) => BAD,
    }
}

/// How an attempt ended, in a word or two.
pub(crate) fn ending_of(attempt: &AttemptView) -> (Style, &str) {
    match (attempt.state, attempt.signal.as_ref().map(Signal::as_str)) {
        (_, Some(Signal::FAILED)) => (BAD, Signal::FAILED),
        (_, Some(signal)) => (GOOD, signal),
        (AttemptState::Running, _) => (PLAIN, "running"),
        (AttemptState::Completed, _) if attempt.steps.iter().any(|step| step.failed) => {
            (BAD, Signal::FAILED)
        }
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

pub(crate) fn time_taken(attempt: &AttemptView) -> String {
    duration(
        attempt.ended_at_ms.unwrap_or_else(hexfleet_protocol::now).since(attempt.started_at_ms),
    )
}

/// Prints `rows` in aligned columns, leaving out any column that is empty throughout.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let one_line = |cell: String| printable(&cell).replace(['\n', '\t'], " ");
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(one_line)).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        let widest =
            rows.iter().map(|row| row[column].chars().count()).max().filter(|&width| width > 0);
        widest.map(|width| width.max(headings[column].len()))
    });
    let lay_out = |row: [&str; N]| {
        let cells = row
            .into_iter()
            .zip(widths)
            .filter_map(|(cell, width)| width.map(|width| format!("{cell:width$}")));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    console::line(Text::styled(DIM, lay_out(headings)));
    rows.iter().for_each(|row| console::line(lay_out(row.each_ref().map(String::as_str))));
}

pub(crate) fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}
