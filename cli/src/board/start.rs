//! `/start`: a run from a form. On a fleet a runner clones its repository, and here it works on the project.

use axum::http::StatusCode;
use axum::response::Redirect;
use hexfleet_kernel::{Delivery, DeliveryMode, Override, PlanError, Remote};
use hexfleet_protocol::api::NewRun;
use hexfleet_snapshot::Checkout;
use maud::html;
use serde::Deserialize;

use super::page::{Page, Section};
use super::problem::{Answer, Form, Problem};
use super::run::leave_going;
use super::session::{Source, Visitor};
use super::widgets::complaint;
use crate::args::{LocalArgs, StartArgs};
use crate::backend::{Backend, Launch, WorktreeRequest};
use crate::error::{Result, refuse};
use crate::project::Project;
use crate::{origin, plan};

pub(super) async fn show(visitor: Visitor) -> Answer {
    if !visitor.may_start() {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "a viewer cannot start runs; ask an admin for a member's token",
        ));
    }
    let project = match &visitor.source {
        Source::Local(local) => local.project(),
        Source::Fleet(fleet) => &fleet.project,
    };
    let body = html! {
        form.card.alone.wide method="post" action="/start" {
            h1 { "Start a run" }
            @if visitor.fleet().is_some() {
                div.pair {
                    label { "Repository" input name="repository" required autofocus placeholder="https://git.example.com/team/app.git"; }
                    label { "Branch, tag or commit" input name="reference" placeholder="its default branch"; }
                }
                p.hint { "A runner clones it, and its config and graphs come from there." }
            } @else {
                label { "Start from" input name="reference" value="HEAD"; }
                p.hint { "It works in a worktree of " code { (project.root.display()) } " at that commit. Leave this empty to work in the checkout itself." }
            }
            label { "What to do" textarea name="prompt" rows="7" {} }
            div.pair {
                label { "Graph" input name="graph" list="graphs" required value="critique-loop"; }
                label { "Bounds" input name="budget" placeholder="usd=5 elapsed=1h"; }
            }
            p.hint { "codex gives no prices, so bound it by " code { "tokens" } ", and not by " code { "usd" } "." }
            datalist #graphs { @for name in project.graphs().keys() { option value=(name) {} } }
            label {
                "Once it is accepted"
                select name="deliver" {
                    option value="" { "Keep the work with the run" }
                    option value="branch" { "Push a branch" }
                    option value="pr" { "Open a pull request" }
                    option value="merge" { "Merge it" }
                }
            }
            (complaint())
            button.primary { "Start" }
        }
    };
    Ok(Page { title: "Start a run", section: Section::Start, is_live: false }
        .around(&visitor, &body))
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Request {
    repository: String,
    reference: Option<String>,
    prompt: Option<String>,
    graph: String,
    budget: String,
    deliver: Option<DeliveryMode>,
}

pub(super) async fn start(visitor: Visitor, Form(request): Form<Request>) -> Answer<Redirect> {
    let budget = request
        .budget
        .split([' ', ','])
        .filter(|bound| !bound.is_empty())
        .map(str::parse::<Override>);
    let budget = budget
        .collect::<Result<_, _>>()
        .map_err(|why| Problem::refused(format!("in the bounds, {why}")))?;
    let (args, reference) =
        (StartArgs { budget, ..StartArgs::default() }, request.reference.as_deref().map(str::trim));
    let prepare = |project: &Project, delivery: Option<Delivery>| -> Result<NewRun> {
        // Only by name: a path would be one of the machine that serves the board.
        let mut new =
            plan::resolve_source(project, project.graph_called(request.graph.trim())?, &args)?;
        new.plan.prompt.clone_from(&request.prompt);
        delivery.map(|delivery| new.plan.deliver(delivery)).transpose()?;
        match new.plan.check() {
            Err(PlanError::MissingPrompt(_)) => {
                return refuse("this graph must be told what to do");
            }
            checked => checked?,
        }
        Ok(new)
    };
    let started = match &visitor.source {
        Source::Fleet(fleet) => {
            let remote = Remote::new(request.repository.trim(), reference)
                .map_err(|why| Problem::refused(why.to_string()))?;
            let delivery = request.deliver.map(|mode| Delivery::new(mode, remote.clone()));
            fleet.check_has_runners().await?;
            fleet.start_from_clone(remote, 0, |project| prepare(project, delivery.clone())).await?
        }
        Source::Local(local) => {
            let delivery = match request.deliver {
                Some(mode) => {
                    let checkout = Checkout::discover(&local.project().root).await?;
                    let checkout = checkout
                        .ok_or_else(|| Problem::refused("only a git repository can deliver"))?;
                    let start = reference.or(Some("HEAD"));
                    Some(origin::delivery_from(&checkout, mode, None, start, true).await?.0)
                }
                None => None,
            };
            let worktree = reference.map(|base| WorktreeRequest {
                base: base.to_owned(),
                ..WorktreeRequest::default()
            });
            local
                .create(Launch {
                    new: prepare(local.project(), delivery)?,
                    local: LocalArgs::default(),
                    worktree,
                })
                .await?
        }
    };
    leave_going(started)
}
