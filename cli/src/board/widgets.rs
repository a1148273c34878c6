//! The small pieces that pages share.

use hexfleet_kernel::delivery::{Delivered, PullState};
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::{Timestamp, text};
use hexfleet_protocol::view::Standing;
use maud::{Markup, Render, html};
use serde::Serialize;

use super::address::link;
use super::markdown::is_web;
use crate::console::printable;

/// Of one prompt or message. A longer one would make the page slow.
pub(super) const LONGEST_TEXT: usize = 256 * 1024;

/// What a colour means. Each also has a mark of its own, for those who cannot tell colours apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Attention,
    Busy,
    Bad,
    Good,
    Idle,
}

impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        *class += match self {
            Self::Attention => "attention",
            Self::Busy => "busy",
            Self::Bad => "bad",
            Self::Good => "good",
            Self::Idle => "idle",
        };
    }
}

impl From<Standing> for Tone {
    fn from(standing: Standing) -> Self {
        match standing {
            Standing::NeedsYou => Self::Attention,
            Standing::Running => Self::Busy,
            Standing::Blocked => Self::Bad,
            Standing::Done => Self::Good,
        }
    }
}

pub(super) fn badge(tone: impl Into<Tone>, words: &str) -> Markup {
    html! { span.badge.(tone.into()) { (words) } }
}

/// `status` is as in a run's row or view.
pub(super) fn run_badge(disposition: Option<Disposition>, status: &str, is_asking: bool) -> Markup {
    match disposition {
        Some(Disposition::Cancelled) => badge(Tone::Idle, "cancelled"),
        Some(Disposition::BudgetExhausted) => badge(Tone::Bad, "out of budget"),
        Some(ended) => badge(Standing::after(ended), &ended.name().replace('_', " ")),
        None if status != "running" => badge(Tone::Attention, status),
        None if is_asking => badge(Tone::Attention, "asks"),
        None => badge(Tone::Busy, status),
    }
}

/// The script words it as "5 min ago", so that the page itself stays the same.
pub(super) fn when(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (at) } }
}

/// Likewise, as the time that has passed.
pub(super) fn since(at: Timestamp) -> Markup {
    html! { time data-since datetime=(at) { "since " (at) } }
}

pub(super) fn run_link(run: impl std::fmt::Display) -> Markup {
    html! { a href=(link(&format!("/runs/{run}"))) { (run.to_string()) } }
}

pub(super) fn with_query(path: &str, query: &impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).unwrap_or_default();
    format!("{path}?{query}").trim_end_matches('?').to_owned()
}

/// One of hexfleet's own sentences, with its `names` set as code.
pub(super) fn sentence(words: &str) -> Markup {
    html! { @for (n, part) in printable(words).split('`').enumerate() { @if n % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub(super) fn verbatim(words: &str) -> Markup {
    html! { pre.verbatim tabindex="0" { (printable(&text::head_and_tail(words, LONGEST_TEXT)).trim_end()) } }
}

pub(super) fn delivered(delivered: &Delivered) -> Markup {
    let Some(pull) = delivered.pull_request.as_ref().filter(|pull| is_web(&pull.url)) else {
        return cell(delivered);
    };
    html! {
        a href=(pull.url) { "pull request #" (pull.number) }
        @match (delivered.state, &pull.not_merged) {
            (Some(PullState::Merged), _) => { ", merged into " (delivered.target) }
            (Some(PullState::Closed), _) => ", closed without being merged",
            (_, Some(why)) => { ", which is not merged: " (why) }
            _ => @if pull.auto_merge { ", with auto-merge" }
        }
    }
}

/// A bar, of which `parts` fill their shares of `total`.
pub(super) fn progress(parts: &[(Tone, usize)], total: usize, label: &str) -> Markup {
    let starts =
        parts.iter().scan(0, |next, (_, count)| Some(std::mem::replace(next, *next + count)));
    html! {
        svg.progress viewBox=(format!("0 0 {} 1", total.max(1))) preserveAspectRatio="none" role="img" aria-label=(label) {
            @for ((tone, count), x) in parts.iter().zip(starts) { rect.(tone) x=(x) width=(count) height="1" {} }
        }
    }
}

/// On a narrow screen each row becomes a block, whose cells carry their headings.
pub(super) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    let used: Vec<_> =
        (0..N).filter(|&column| rows.iter().any(|row| !row[column].0.is_empty())).collect();
    html! {
        table.listing {
            thead { tr { @for &column in &used { th scope="col" { (headings[column]) } } } }
            tbody { @for row in &rows { tr { @for &column in &used { td data-label=(headings[column]) { (row[column]) } } } } }
        }
    }
}

pub(super) fn cell(words: impl ToString) -> Markup {
    html! { (words.to_string()) }
}

/// Says what is not there, and what to type for it.
pub(super) fn empty(words: &str, command: &str) -> Markup {
    html! { div.empty { p { (words) } @if !command.is_empty() { pre.verbatim { (command) } } } }
}

pub(super) fn pager(links: &[(&str, Option<String>)]) -> Markup {
    html! {
        @if links.iter().any(|(_, to)| to.is_some()) {
            nav.pager aria-label="Pages" { @for (words, to) in links { @if let Some(to) = to { a.button href=(to) { (words) } } } }
        }
    }
}

/// Where the script puts the reason if its form is refused.
pub(super) fn complaint() -> Markup {
    html! { p.problem role="alert" {} }
}
