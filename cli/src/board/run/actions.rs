//! What a person can do to a run: the forms, and what they lead to.

use axum::extract::Path;
use axum::response::Redirect;
use hexfleet_kernel::Signal;
use hexfleet_ops::retry::{self, RetryOrder};
use hexfleet_ops::revise::{self, ReviseOrder};
use hexfleet_ops::{Started, control};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::api::launches::ReviseRequest;
use hexfleet_protocol::api::retries::RetryRequest;
use hexfleet_protocol::view::RunView;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Shown, leave_going};
use crate::board::address::link;
use crate::board::problem::{Answer, Form, Problem};
use crate::board::session::Visitor;
use crate::board::start::check_has_runners;
use crate::board::widgets::{complaint, run_link};

fn target(view: &RunView) -> String {
    link(&format!("/runs/{}/act", view.run_id))
}

/// Tells one question from the next.
fn occasion(view: &RunView) -> String {
    let visit = format!("{}-{}", view.current, view.visits.get(&view.current).unwrap_or(&0));
    // An agent may ask several times in one visit.
    match view.history.last().filter(|last| last.has_asked) {
        Some(last) => format!("{visit}-{}", last.attempt_id),
        None => visit,
    }
}

pub(super) fn question(visitor: &Visitor, view: &RunView) -> Markup {
    let Some(question) = &view.question else { return html! {} };
    // The script carries text and focus over by id, and neither may pass to the next question.
    let id = |part: &str| format!("{part}-{}", occasion(view));
    html! {
        section.card.padded.question {
            h2 { @if view.asked_by.is_some() { "A child asks" } @else if view.last_look { "A last look" } @else { code { (view.current) } " asks" } }
            (super::question::render(question))
            @if let Some(child) = &view.asked_by {
                p { "Answer it at " (run_link(child)) "." }
            } @else if visitor.may_control(&view.metadata.owner()) {
                form method="post" action=(target(view)) {
                    input type="hidden" name="verb" value="respond";
                    input type="hidden" name="occasion" value=(occasion(view));
                    label { @if view.outcomes.is_empty() { "Your answer" } @else { "Anything to add" } textarea id=(id("answer")) name="text" rows="3" {} }
                    div.actions {
                        @for (n, outcome) in view.outcomes.iter().enumerate() { button.primary[n == 0] id=(id(&n.to_string())) name="outcome" value=(outcome) { (outcome) } }
                        @if view.outcomes.is_empty() { button.primary id=(id("send")) { "Answer" } }
                    }
                    (complaint())
                }
            } @else {
                p.quiet { "Only " (view.metadata.owner()) " or an admin can answer." }
            }
        }
    }
}

pub(super) fn controls(visitor: &Visitor, shown: &Shown) -> Markup {
    let (view, owner) = (&shown.view, shown.view.metadata.owner());
    let with_text = |verb: &str, name: &str, asks: &str| {
        html! {
            details.action id=(verb) {
                summary.button { (name) }
                form.card.padded method="post" action=(target(view)) {
                    label { (asks) textarea id=(format!("{verb}-text")) name="text" rows="3" required[verb != "retry"] {} }
                    @if verb != "steer" && !visitor.owns(&owner) { p.hint { (whose_it_will_be(visitor, view)) } }
                    (complaint())
                    button.primary name="verb" value=(verb) { "Send" }
                }
            }
        }
    };
    html! {
        @if view.disposition.is_none() && visitor.may_control(&owner) {
            div.controls {
                form.actions method="post" action=(target(view)) {
                    @if !view.is_live() { button.primary name="verb" value="resume" { "Resume" } }
                    @else if view.deferral.is_some() { button name="verb" value="resume" { "Try now" } }
                    @if view.is_live() && view.queued.is_empty() { button name="verb" value="pause" { "Pause" } }
                    button.danger name="verb" value="cancel" data-confirm="Cancel this run? Its work so far is kept." { "Cancel" }
                    (complaint())
                }
                (with_text("steer", "Steer", "What should its next agent know?"))
            }
        } @else if visitor.may_start() && revise::check_revisable(shown.run()).is_ok() {
            div.controls {
                @if !view.next.is_empty() && view.retried_as.is_empty() {
                    (with_text("retry", "Retry", "A new run goes on from where this stopped. Add an answer or guidance, if you have any."))
                }
                (with_text("revise", "Revise", "What should change? A new run takes it from here."))
                @if visitor.fleet().is_some() && visitor.owns(&owner) {
                    form.actions method="post" action=(target(view)) {
                        @if view.delegated { button name="verb" value="undelegate" { "Take back the admins' leave" } }
                        @else { button name="verb" value="delegate" data-confirm="Let admins retry or revise this run in your name, with your secrets and budget?" { "Give admins leave" } }
                        (complaint())
                    }
                }
            }
        }
    }
}

/// For a retry or a follow-up of someone else's run.
fn whose_it_will_be(visitor: &Visitor, view: &RunView) -> String {
    let owner = view.metadata.owner();
    if view.delegated && visitor.is_admin() {
        format!("{owner} has given leave, so the new run is theirs, with their secrets and budget.")
    } else {
        format!(
            "The new run is yours. The graph and the files of {owner} will run with your secrets and budget."
        )
    }
}

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub(in crate::board) enum Action {
    Respond {
        occasion: String,
        #[serde(default)]
        text: String,
        outcome: Option<Signal>,
    },
    Steer {
        text: String,
    },
    Revise {
        text: String,
    },
    Retry {
        #[serde(default)]
        text: String,
    },
    Pause,
    Resume,
    Cancel,
    Delegate,
    Undelegate,
}

pub(in crate::board) async fn act(
    visitor: Visitor,
    Path(name): Path<String>,
    Form(action): Form<Action>,
) -> Answer<Redirect> {
    let backend = visitor.backend();
    let view = backend.view(&name).await?;
    let run = &view.run_id;
    let command = match action {
        Action::Respond { occasion: asked, .. } if asked != occasion(&view) => {
            return Err(Problem::refused(
                "that question is no longer open, so the answer was not given",
            ));
        }
        Action::Respond { text, outcome, .. } => Command::Respond { text, outcome },
        Action::Steer { text } => Command::Steer { text, now: false },
        Action::Pause => Command::Pause,
        Action::Cancel => Command::Cancel,
        Action::Delegate | Action::Undelegate => {
            let is_given = matches!(action, Action::Delegate);
            backend.fleet()?.client.delegate(run, is_given).await?;
            return Ok(Redirect::to(&link(&format!("/runs/{run}"))));
        }
        Action::Resume => return leave_going(backend.resume(run, None, None).await?),
        Action::Retry { text } => return leave_going(retry(&visitor, &view, text).await?),
        Action::Revise { text } => return leave_going(revise(&visitor, &view, text).await?),
    };
    control::command(backend, run, command).await?;
    Ok(Redirect::to(&link(&format!("/runs/{run}"))))
}

async fn revise(visitor: &Visitor, earlier: &RunView, note: String) -> Answer<Started> {
    if let Some(fleet) = visitor.fleet()
        && earlier.delivered.is_some()
    {
        check_has_runners(fleet).await?;
    }
    let run = earlier.run_id.clone();
    let request = ReviseRequest { note: Some(note), ..ReviseRequest::default() };
    let order = ReviseOrder { run, request, executor: Default::default() };
    Ok(revise::revise(visitor.backend(), LaunchId(uuid::Uuid::new_v4()), order).await?)
}

async fn retry(visitor: &Visitor, earlier: &RunView, note: String) -> Answer<Started> {
    if let Some(fleet) = visitor.fleet()
        && earlier.metadata.reference.is_some()
    {
        check_has_runners(fleet).await?;
    }
    let request = RetryRequest { note: Some(note), ..RetryRequest::default() };
    let order = RetryOrder {
        run: earlier.run_id.clone(),
        request,
        files: None,
        executor: Default::default(),
    };
    Ok(retry::retry(visitor.backend(), LaunchId(uuid::Uuid::new_v4()), order).await?)
}
