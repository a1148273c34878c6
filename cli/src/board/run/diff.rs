//! The difference between two versions of a file, as a table.

use std::time::Duration;

use hexfleet_kernel::files::Change;
use hexfleet_kernel::text;
use maud::{Markup, html};
use similar::{ChangeTag, TextDiff};

use crate::board::widgets::{Tone, badge};

const CONTEXT_LINES: usize = 3;
const LONGEST_LINE: usize = 2000;
/// After this the diff is still right, but longer than it need be.
const PATIENCE: Duration = Duration::from_millis(200);

/// A side is absent if it is too large. `more` leads to what is left out.
pub(super) fn file(
    change: &Change,
    sides: &[Option<Vec<u8>>; 2],
    most_lines: usize,
    more: &Markup,
) -> Markup {
    let tone = match (&change.old, &change.new) {
        (None, _) => Tone::Good,
        (_, None) => Tone::Bad,
        _ => Tone::Idle,
    };
    let modes =
        change.old.as_ref().zip(change.new.as_ref()).filter(|(old, new)| old.mode != new.mode);
    html! {
        details.card.file open {
            summary { (badge(tone, change.kind())) " " code { (change.path) } @if let Some((old, new)) = modes { " " span.quiet { (old.mode) " → " (new.mode) } } }
            @match sides {
                [Some(old), Some(new)] if old.contains(&0) || new.contains(&0) => p.omitted { "It is binary." },
                [Some(old), Some(new)] => (lines(&String::from_utf8_lossy(old), &String::from_utf8_lossy(new), most_lines, more)),
                _ => p.omitted { "It is too large to show here, or a submodule. " (more) },
            }
        }
    }
}

fn lines(old: &str, new: &str, most: usize, more: &Markup) -> Markup {
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(old, new);
    let hunks = diff.grouped_ops(CONTEXT_LINES);
    // Each line, with whether it begins a hunk.
    let mut all = hunks.iter().flat_map(|hunk| {
        hunk.iter().flat_map(|op| diff.iter_changes(op)).enumerate().map(|(n, line)| (n == 0, line))
    });
    let shown: Vec<_> = all.by_ref().take(most).collect();
    let number =
        |index: Option<usize>| html! { td.number { @if let Some(index) = index { (index + 1) } } };
    html! {
        table.diff {
            @for (begins_hunk, line) in shown {
                @let (class, sign) = match line.tag() {
                    ChangeTag::Insert => ("added", "+"),
                    ChangeTag::Delete => ("removed", "−"),
                    ChangeTag::Equal => ("same", ""),
                };
                tr.(class).hunk[begins_hunk] {
                    (number(line.old_index())) (number(line.new_index())) td.sign { (sign) }
                    td { (text::head_and_tail(line.value().trim_end_matches(['\r', '\n']), LONGEST_LINE)) }
                }
            }
        }
        @let rest = all.count();
        @if rest > 0 { p.omitted { (text::count(rest as u64)) " more lines. " (more) } }
    }
}
