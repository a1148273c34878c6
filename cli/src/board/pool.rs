//! `/pool`: the runners, the queue, each person's share, and where time and money went.

use std::num::NonZeroU32;
use std::time::Duration;

use hexfleet_kernel::Timestamp;
use hexfleet_kernel::spend::Usd;
use hexfleet_protocol::api::Slice;
use hexfleet_protocol::api::pool::{QueueView, QueuedRun, RunnerView, ShareView};
use hexfleet_protocol::now;
use hexfleet_protocol::usage::{Spent, UsageQuery};
use maud::{Markup, html};

use super::chart;
use super::page::{Page, Section};
use super::problem::{Answer, Fields};
use super::session::Visitor;
use super::widgets::{Tone, badge, cell, empty, pager, progress, run_link, sentence, since, table};
use crate::render::{count, duration, plural, spent_cells};

const DAYS: u64 = 14;
const DAY_MS: u64 = 24 * 60 * 60 * 1000;
const QUEUE_SHOWN: Option<NonZeroU32> = NonZeroU32::new(25);

pub(super) async fn show(visitor: Visitor, Fields(slice): Fields<Slice>) -> Answer {
    let (title, capacity) = match visitor.fleet() {
        Some(client) => {
            let (runners, queue) = tokio::try_join!(
                client.runners(),
                client.queue(Slice { limit: QUEUE_SHOWN, ..slice })
            )?;
            ("Pool", capacity(&runners.runners, &queue, slice))
        }
        None => ("Usage", html! { header.heading { h1 { "Usage" } } }),
    };
    let body = html! { (capacity) section #usage.region { (usage(&visitor).await?) } };
    Ok(Page { title, section: Section::Pool, is_live: visitor.fleet().is_some() }
        .around(&visitor, &body))
}

fn capacity(
    runners: &[RunnerView],
    QueueView { pool, queue, next }: &QueueView,
    slice: Slice,
) -> Markup {
    let waiting: usize = pool.people.iter().map(|share| share.waiting).sum();
    html! {
        header #heading.region.heading {
            h1 { "Pool" }
            p.facts { span { (pool.busy) " of " (plural(pool.slots, "slot")) " in use" } span { (plural(waiting, "run")) " waiting" } }
            @if let Some(by) = &pool.paused_by {
                p.notice.attention { (by) " has paused the pool, so no attempt starts. An admin goes on with " code { "hexfleet pool resume" } "." }
            }
        }
        section #runners.region {
            h2 { "Runners" }
            @if runners.is_empty() {
                (empty("No runner is connected. On a machine with Docker, start one with:", "hexfleet runner --nats URL --server URL --image IMAGE"))
            } @else {
                div.card { (table(["Runner", "State", "Slots", "Used by", "Executor", "Labels"], runners.iter().map(runner))) }
            }
        }
        section #queue.region {
            h2 { "Queue" }
            @if queue.is_empty() { (empty("No run waits for a slot.", "")) }
            @else { div.card { (table(["Run", "Person", "Node", "Waiting", "For"], queue.iter().map(queued))) } }
            (pager(&[("First", (slice.after > 0).then(|| "?".to_owned())), ("Next", next.map(|next| format!("?after={next}")))]))
        }
        @let people = pool.people.iter().map(|person| share(person, pool.slots));
        section #shares.region {
            h2 { "Shares" }
            @if pool.people.is_empty() { (empty("Only the admin has a token. To give someone their own:", "hexfleet token create NAME --role member")) }
            @else { div.card { (table(["Person", "Slots", "Waiting", "Weight", "Cost today", "Daily budget"], people)) } }
        }
    }
}

fn slots(busy: usize, total: usize) -> Markup {
    let words = format!("{busy} of {total}");
    html! { div.meter { (progress(&[(Tone::Busy, busy)], total, &words)) span { (words) } } }
}

fn runner(runner: &RunnerView) -> [Markup; 6] {
    let state = match &runner.trouble {
        Some(trouble) => html! { (badge(Tone::Bad, "in trouble")) " " (sentence(trouble)) },
        None if runner.draining => badge(Tone::Attention, "draining"),
        None if runner.busy > 0 => badge(Tone::Busy, "working"),
        None => badge(Tone::Idle, "idle"),
    };
    let used_by: Vec<_> =
        runner.used_by.iter().map(|(person, slots)| format!("{person} ({slots})")).collect();
    let labels: Vec<_> =
        runner.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    [
        cell(&runner.name),
        state,
        slots(runner.busy, runner.slots),
        cell(used_by.join(", ")),
        cell(&runner.executor),
        cell(labels.join(", ")),
    ]
}

fn queued(run: &QueuedRun) -> [Markup; 5] {
    [
        run_link(&run.run_id),
        cell(&run.owner),
        cell(&run.node),
        since(run.since_ms),
        sentence(&run.waiting_for),
    ]
}

fn share(share: &ShareView, all_slots: usize) -> [Markup; 6] {
    let [_, cost] = spent_cells(&share.today);
    [
        cell(&share.name),
        slots(share.running, all_slots),
        cell(share.waiting),
        cell(share.weight),
        cell(cost),
        cell(share.daily_budget),
    ]
}

async fn usage(visitor: &Visitor) -> Answer {
    let days: Vec<_> =
        (0..DAYS).rev().map(|ago| Timestamp(now().0.saturating_sub(ago * DAY_MS)).day()).collect();
    let report = visitor
        .backend()
        .usage(&UsageQuery { since: days.first().cloned(), ..UsageQuery::default() })
        .await?;
    let each_day = |measure: fn(&Spent) -> u64| {
        days.iter().map(|day| (day, report.by_day.get(day).map_or(0, measure))).collect::<Vec<_>>()
    };
    let row = |name: &str, spent: &Spent| {
        let [tokens, cost] = spent_cells(spent);
        [
            cell(name),
            cell(count(spent.attempts)),
            cell(duration(Duration::from_millis(spent.slot_ms))),
            cell(tokens),
            cell(cost),
        ]
    };
    let headings = |first| [first, "Attempts", "Slot time", "Tokens", "Cost"];
    Ok(html! {
        h2 { "The last " (DAYS) " days" }
        div.charts {
            (chart::by_day("Cost, where it is priced", &each_day(|spent| spent.cost_micro_usd.unwrap_or(0)), |cost| Usd(cost).to_string()))
            (chart::by_day("Tokens", &each_day(|spent| spent.tokens), count))
            (chart::by_day("Mean wait for a slot", &each_day(|spent| spent.waited_ms / spent.attempts.max(1)), |ms| duration(Duration::from_millis(ms))))
        }
        @if !report.by_person.is_empty() {
            div.card { (table(headings("Person"), report.by_person.iter().map(|(name, spent)| row(name.as_str(), spent)))) }
        }
        @if !report.by_repository.is_empty() {
            div.card { (table(headings("Repository"), report.by_repository.iter().map(|(name, spent)| row(name, spent)))) }
        }
    })
}
