//! A run's attempts, in order, each with its wait and its work on one scale of time.

use hexfleet_kernel::{RunnerName, Timestamp};
use hexfleet_protocol::view::AttemptView;
use maud::{Markup, html};

use super::Shown;
use crate::board::widgets::{Tone, badge, cell, empty, since, table};
use crate::console::{BAD, GOOD, PLAIN};
use crate::render::{cost, duration, ending_of, time_taken};

/// The latest. The others still have their URLs.
const SHOWN: usize = 200;
const SCALE: u64 = 100;

pub(super) fn attempts(shown: &Shown) -> Markup {
    let (all, view) = (&shown.view.history, &shown.view);
    let latest = &all[all.len().saturating_sub(SHOWN)..];
    let start = latest.first().map_or(view.created_at_ms, queued_at);
    let end = latest.last().and_then(|last| last.ended_at_ms).unwrap_or(view.updated_at_ms);
    let row = |attempt: &AttemptView| {
        [
            html! { a href=(shown.url(&format!("/attempts/{}", attempt.attempt_id))) { (attempt.attempt_id.0) ". " (attempt.node_id) } },
            ending(attempt),
            bar(attempt, start, end),
            cell(duration(attempt.started_at_ms.since(queued_at(attempt)))),
            took(attempt),
            cell(attempt.usage.as_ref().and_then(cost).unwrap_or_default()),
            if attempt.runner == RunnerName::local() {
                html! {}
            } else {
                cell(&attempt.runner)
            },
        ]
    };
    html! {
        @if !all.is_empty() {
            h2 { "Attempts " span.quiet { @if latest.len() < all.len() { "the last " (SHOWN) " of " } (all.len()) } }
            div.card { (table(["Attempt", "Result", "Timeline", "Waited", "Took", "Cost", "Runner"], latest.iter().map(row))) }
        } @else if view.children.is_empty() {
            h2 { "Attempts" } (empty("None has started.", ""))
        }
    }
}

fn queued_at(attempt: &AttemptView) -> Timestamp {
    attempt.queued_at_ms.unwrap_or(attempt.started_at_ms)
}

fn tone(attempt: &AttemptView) -> Tone {
    match ending_of(attempt).0 {
        GOOD => Tone::Good,
        BAD => Tone::Bad,
        PLAIN => Tone::Busy,
        _ => Tone::Idle,
    }
}

pub(super) fn ending(attempt: &AttemptView) -> Markup {
    badge(tone(attempt), ending_of(attempt).1)
}

pub(super) fn took(attempt: &AttemptView) -> Markup {
    if attempt.ended_at_ms.is_some() {
        cell(time_taken(attempt))
    } else {
        since(attempt.started_at_ms)
    }
}

fn bar(attempt: &AttemptView, start: Timestamp, end: Timestamp) -> Markup {
    // An attempt that has just begun must have room.
    let at = |time: Timestamp| {
        (time.since(start).as_millis() * u128::from(SCALE - 2)
            / end.since(start).as_millis().max(1))
        .min(SCALE.into())
    };
    let (queued, began, ended) =
        (at(queued_at(attempt)), at(attempt.started_at_ms), at(attempt.ended_at_ms.unwrap_or(end)));
    html! {
        svg.progress viewBox=(format!("0 0 {SCALE} 1")) preserveAspectRatio="none" aria-hidden="true" {
            rect.idle x=(queued) width=(began.saturating_sub(queued)) height="1" {}
            rect.(tone(attempt)) x=(began) width=(ended.saturating_sub(began).max(2)) height="1" {}
        }
    }
}
