//! A batch: its line in the overview, its page, and what can be done to it.

use std::num::NonZeroU32;

use axum::extract::Path;
use axum::response::Redirect;
use hexfleet_client::Client;
use hexfleet_kernel::text;
use hexfleet_protocol::api::Slice;
use hexfleet_protocol::api::batches::{
    BatchCommand, BatchRequest, BatchState, BatchView, TaskState, TaskView,
};
use hexfleet_protocol::view::Standing;
use maud::{Markup, html};
use serde::Deserialize;

use super::address::link;
use super::page::{Page, Section};
use super::problem::{Answer, Fields, Form, Problem};
use super::session::Visitor;
use super::widgets::{
    Tone, badge, cell, complaint, delivered, pager, progress, run_badge, run_link, sentence, table,
    when,
};
use crate::render::batch::{merge_of, state, tally};
use crate::render::{plural, spent_cells};

const TASKS_SHOWN: Option<NonZeroU32> = NonZeroU32::new(100);

fn fleet(visitor: &Visitor) -> Answer<&Client> {
    visitor.fleet().ok_or_else(|| Problem::not_found("batches run only on a fleet"))
}

fn standing(batch: &BatchView) -> Markup {
    let is_cancelled = batch.state == BatchState::Cancelled;
    badge(if is_cancelled { Tone::Idle } else { Standing::of_batch(batch).into() }, state(batch))
}

fn meter(batch: &BatchView) -> Markup {
    let (counts, words) = (batch.counts, tally(&batch.counts));
    let parts = [
        (Tone::Good, counts.succeeded),
        (Tone::Bad, counts.failed),
        (Tone::Idle, counts.cancelled),
        (Tone::Attention, counts.need_a_person),
        (Tone::Busy, counts.running),
    ];
    html! {
        div.meter { (progress(&parts, counts.total, &words)) span.quiet { (words) } }
        @if let Some(why) = &batch.why { p.detail { (sentence(why)) } }
        @if let Some(what) = &batch.waiting_for { p.detail { "It waits for " (sentence(what)) } }
    }
}

pub(super) fn entry(batch: &BatchView) -> Markup {
    let [_, cost] = spent_cells(&batch.spent);
    html! {
        li.entry {
            (standing(batch))
            div.what {
                a.title href=(link(&format!("/batches/{}", batch.batch_id))) { "A batch of " (plural(batch.counts.total, "task")) }
                (meter(batch))
                p.facts { span { (batch.batch_id) } span { (batch.owner) } }
            }
            div.figures { @if !cost.is_empty() { span { (cost) } } (when(batch.created_at_ms)) }
        }
    }
}

pub(super) async fn show(
    visitor: Visitor,
    Path(name): Path<String>,
    Fields(slice): Fields<Slice>,
) -> Answer {
    let client = fleet(&visitor)?;
    let batch = client.batch(&name).await?;
    let page = client.tasks(&batch.batch_id, Slice { limit: TASKS_SHOWN, ..slice }).await?;
    let [tokens, cost] = spent_cells(&batch.spent);
    let body = html! {
        header #heading.region.heading {
            h1 { (standing(&batch)) " A batch of " (plural(batch.counts.total, "task")) }
            p.facts {
                span { (batch.batch_id) } span { (batch.owner) } span { "started " (when(batch.created_at_ms)) }
                @if !tokens.is_empty() { span { (tokens) " tokens, " (cost) } }
            }
            (meter(&batch))
        }
        div #actions.region { @if visitor.may_control(&batch.owner) { (actions(&batch)) } }
        section #tasks.region {
            h2 { "Tasks" }
            div.card { (table(["Row", "State", "Run", "Name", "Delivered", "Why", "Cost"], page.tasks.iter().map(task))) }
            (pager(&[("First", (slice.after > 0).then(|| "?".to_owned())), ("Next", page.next.map(|next| format!("?after={next}")))]))
        }
    };
    Ok(Page { title: &batch.batch_id, section: Section::Runs, is_live: true }
        .around(&visitor, &body))
}

fn task(task: &TaskView) -> [Markup; 7] {
    let state = match task.state {
        TaskState::Waiting if task.delivered.is_some() => badge(Tone::Idle, "following"),
        TaskState::Waiting => badge(Tone::Idle, "waiting"),
        TaskState::NeedsAPerson => badge(Tone::Attention, "needs you"),
        TaskState::Running | TaskState::Finished => run_badge(task.disposition, "running", false),
    };
    let [_, cost] = spent_cells(&task.spent);
    [
        cell(task.row),
        state,
        task.run_id.as_ref().map(run_link).unwrap_or_default(),
        task.name.as_ref().map(cell).unwrap_or_default(),
        task.delivered.as_ref().map_or_else(|| cell(merge_of(task)), delivered),
        sentence(&text::gist(
            task.explanation.as_deref().or(task.why.as_deref()).unwrap_or_default(),
        )),
        cell(cost),
    ]
}

fn actions(batch: &BatchView) -> Markup {
    let is_over = matches!(batch.state, BatchState::Finished | BatchState::Cancelled);
    html! {
        form.actions method="post" action=(link(&format!("/batches/{}/act", batch.batch_id))) {
            @if batch.state == BatchState::Running { button name="verb" value="pause" { "Pause" } }
            @if batch.state == BatchState::Paused { button.primary name="verb" value="resume" { "Resume" } }
            @if batch.counts.failed > 0 || batch.state == BatchState::Cancelled { button name="verb" value="retry" { "Retry what did not succeed" } }
            @if !is_over { button.danger name="verb" value="cancel" data-confirm="Cancel every run of this batch?" { "Cancel" } }
            @if batch.state == BatchState::OutOfBudget { span.hint { "To go on: " code { "hexfleet batch resume " (batch.batch_id) " --batch-budget usd=AMOUNT" } } }
            (complaint())
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub(super) enum Action {
    Pause,
    Resume,
    Retry,
    Cancel,
}

pub(super) async fn act(
    visitor: Visitor,
    Path(name): Path<String>,
    Form(action): Form<Action>,
) -> Answer<Redirect> {
    let command = match action {
        Action::Pause => BatchCommand::Pause,
        Action::Resume => BatchCommand::Resume,
        Action::Retry => BatchCommand::Retry { work: None, continues: false },
        Action::Cancel => BatchCommand::Cancel,
    };
    let request =
        BatchRequest { request: None, command, max: None, max_open: None, budget: Vec::new() };
    let batch = fleet(&visitor)?.command_batch(&name, &request).await?;
    Ok(Redirect::to(&link(&format!("/batches/{}", batch.batch_id))))
}
