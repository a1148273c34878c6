//! `/start`: a run from a form. On a fleet a runner clones its repository, and here it works on the project.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::response::Redirect;
use hexfleet_client::Client;
use hexfleet_kernel::spend::Override;
use hexfleet_ops::backend::{Placement, WorktreeRequest};
use hexfleet_ops::project::{self, ProjectFiles, SettingsError};
use hexfleet_ops::{start, team};
use hexfleet_protocol::api::launches::{
    Bounds, Deliver, LaunchFailure, LaunchId, Repository, StartOptions, StartRequest,
};
use maud::html;
use serde::Deserialize;
use uuid::Uuid;

use super::address::link;
use super::page::{Page, Section};
use super::problem::{Answer, Form, Problem};
use super::run::leave_going;
use super::session::Visitor;
use super::widgets::complaint;

pub(super) async fn show(visitor: Visitor) -> Answer {
    if !visitor.may_start() {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "a viewer cannot start runs; ask an admin for a member's token",
        ));
    }
    let project = visitor.backend().project().ok();
    let graphs = project.map_or_else(project::built_in_graphs, ProjectFiles::graphs);
    let mut graphs = BTreeSet::from_iter(graphs.into_keys());
    if let Some(fleet) = visitor.fleet() {
        graphs.extend(team::layer_of(fleet).await?.files.graphs.into_keys());
    }
    let body = html! {
        form.card.alone.wide method="post" action=(link("/start")) {
            h1 { "Start a run" }
            @if visitor.fleet().is_some() {
                div.pair {
                    label { "Repository" input name="repository" required autofocus placeholder="https://git.example.com/team/app.git"; }
                    label { "Branch, tag or commit" input name="reference" placeholder="its default branch"; }
                }
                p.hint { "A runner clones it, and its config and graphs come from there, on top of the team's." }
            } @else if let Some(project) = project {
                label { "Start from" input name="reference" value="HEAD"; }
                p.hint { "It works in a worktree of " code { (project.root.display()) } " at that commit. Leave this empty to work in the checkout itself." }
            }
            label { "What to do" textarea name="prompt" rows="7" {} }
            div.pair {
                label { "Graph" input name="graph" list="graphs" required value="critique-loop"; }
                label { "Bounds" input name="budget" placeholder="usd=5 elapsed=1h"; }
            }
            p.hint { "codex gives no prices, so bound it by " code { "tokens" } ", and not by " code { "usd" } "." }
            datalist #graphs { @for name in &graphs { option value=(name) {} } }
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
    deliver: Option<Deliver>,
}

pub(super) async fn start(visitor: Visitor, Form(request): Form<Request>) -> Answer<Redirect> {
    let budget = Bounds::One(request.budget);
    budget.parse::<Override>().map_err(|why| Problem::refused(format!("in the bounds, {why}")))?;
    let graph = request.graph.trim().to_owned();
    // A path would be one of the machine that serves the board.
    if project::is_path(&graph) {
        let help = "choose one by its name".to_owned();
        Err(SettingsError::UnknownGraph { name: graph.clone(), help })?;
    }
    let options =
        StartOptions { budget: Some(budget), deliver: request.deliver, ..Default::default() };
    let start = StartRequest { graph, prompt: request.prompt, options, ..StartRequest::default() };
    let reference = request.reference.map(|reference| reference.trim().to_owned());
    let started = match visitor.backend().fleet() {
        Ok(fleet) => {
            check_has_runners(&fleet.client).await?;
            let from = Repository { repo: request.repository.trim().to_owned(), reference };
            start::from_repository(fleet, LaunchId(Uuid::new_v4()), from, start).await
        }
        Err(_) => {
            let worktree = reference.map(|base| WorktreeRequest { base, ..Default::default() });
            let placement = Placement { worktree, ..Placement::default() };
            start::from_checkout(visitor.backend(), &start, placement).await
        }
    };
    match started {
        Err(error) if error.launch_failure() == Some(LaunchFailure::MissingPrompt) => {
            Err(Problem::refused("this graph must be told what to do"))
        }
        started => leave_going(started?),
    }
}

/// A form cannot say that its clone is waiting, so it refuses one that would wait for long.
pub(super) async fn check_has_runners(fleet: &Client) -> Answer<()> {
    let list = fleet.runners().await?;
    if list.paused {
        Err(Problem::refused(
            "the pool is paused, so no runner can clone it; an admin goes on with `hexfleet pool resume`",
        ))
    } else if list.runners.iter().all(|runner| runner.draining) {
        Err(Problem::refused(
            "no runner is connected to clone it; start one with `hexfleet runner`",
        ))
    } else {
        Ok(())
    }
}
