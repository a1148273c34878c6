//! `diff`, `apply` and `fetch`.

use std::io::IsTerminal;

use hexfleet_kernel::AttemptId;
use hexfleet_kernel::files::{Change, LeftOut, Omission};
use hexfleet_kernel::run::Superseded;
use hexfleet_kernel::run::{Disposition, Place};
use hexfleet_ops::backend::{Backend, Follower, Span};
use hexfleet_protocol::view::AttemptDetail;
use hexfleet_protocol::view::RunView;
use hexfleet_snapshot::DiffStyle;
use serde_json::{Value, json};
use tokio::process::Command;

use super::Context;
use crate::args::PUT_IN_PLACE_ARGUMENT;
use crate::console::{self, BAD, BOLD, DIM, GOOD, PLAIN, Text};
use crate::error::{Error, Result, refuse};
use crate::render::plural;

/// A cancelled attempt's work arrives a moment after `cancel` returns.
async fn settled(backend: &(dyn Backend + 'static), run: &str) -> Result<RunView> {
    let mut view = backend.view(run).await?;
    let mut follower = Follower::after(backend, &view);
    while view.is_live() && view.queued.iter().any(|verb| verb == "cancel") {
        view = follower.next().await?;
    }
    if view.is_crashed() && view.place != Place::Copy {
        let id = &view.run_id;
        console::warning(format!(
            "the edits of its last attempt are not recorded yet; `hexfleet pause {id}` records them"
        ));
    }
    Ok(view)
}

/// The files before and after one attempt of the run.
async fn span_of(backend: &dyn Backend, view: &RunView, attempt: AttemptId) -> Result<Span> {
    let entries = backend.events(&view.run_id).await?;
    match AttemptDetail::all_in(&entries, |id| id == attempt).map_err(Error::other)?.pop() {
        Some(AttemptDetail { before: Some(_), after: None, .. }) => refuse(format!(
            "{attempt} is still at work, or was lost with its edits; `status` lists the others"
        )),
        Some(AttemptDetail { before, after, .. }) => Ok(Span { from: before, to: after }),
        None if view.attempts == 0 => refuse("it has made no attempt"),
        None => {
            refuse(format!("it has no {attempt}; its attempts are att_1 to att_{}", view.attempts))
        }
    }
}

pub(super) async fn diff(
    context: &Context,
    run: &str,
    stat: bool,
    attempt: Option<AttemptId>,
) -> Result<()> {
    let backend = context.backend()?;
    let view = settled(&*backend, run).await?;
    warn_of_repairs(&view);
    let id = view.run_id.clone();
    let span = match attempt {
        Some(attempt) => {
            span_of(&*backend, &view, attempt).await.map_err(|error| error.doing("diff", &id))?
        }
        None => Span::default(),
    };
    let results = backend
        .results(&id, span, context.project.checkout().await.ok().as_ref())
        .await
        .map_err(|e| e.doing("diff", &id))?;

    let for_people = std::io::stdout().is_terminal();
    let style = match (stat, for_people || context.json) {
        (true, _) => DiffStyle::Stat,
        (false, true) => DiffStyle::Text,
        (false, false) => DiffStyle::Binary,
    };
    let diff = results.diff(style).await?;
    if context.json {
        console::json(
            &json!({ "run_id": id, "files": files(&results.changes().await?), "diff": String::from_utf8_lossy(&diff) }),
        );
    } else if for_people {
        String::from_utf8_lossy(&diff).lines().for_each(|line| console::line(coloured(line)));
    } else {
        console::raw(&diff);
    }
    Ok(())
}

/// A repair's work goes to the branch at origin, and never into the run's own files.
fn warn_of_repairs(view: &RunView) {
    let is_repaired = view.following.as_ref().is_some_and(|following| following.repairs > 0);
    if let Some(delivered) = view.delivered.as_ref().filter(|_| is_repaired) {
        let branch = if delivered.merged { &delivered.target } else { &delivered.branch };
        console::warning(format!(
            "this is the run's work before its repairs; `git fetch origin {branch}` gets that with them"
        ));
    }
}

fn coloured(line: &str) -> Text {
    let styles =
        [("diff ", BOLD), ("+++", BOLD), ("---", BOLD), ("@@", DIM), ("+", GOOD), ("-", BAD)];
    Text::styled(
        styles.iter().find(|(start, _)| line.starts_with(start)).map_or(PLAIN, |(_, style)| *style),
        line,
    )
}

pub(super) async fn apply(context: &Context, run: &str) -> Result<()> {
    let backend = context.backend()?;
    let view = settled(&*backend, run).await?;
    warn_of_repairs(&view);
    let id = &view.run_id;
    let applied = async {
        if view.is_live()
            && let Some(delivered) = view.delivered.as_ref().filter(|_| view.following.is_some())
        {
            return refuse(format!(
                "it still follows its pull request. `git fetch origin {}` gets its work, or `pause` it first",
                delivered.branch
            ));
        }
        if view.is_live() {
            return refuse(
                "it is still running. `wait` for it or `pause` it, or `fetch` what it has so far",
            );
        }
        let checkout = context.project.checkout().await?;
        let mut results = backend.results(id, Span::default(), Some(&checkout)).await?;
        let record = backend.record(id).await?;
        let superseded = record.run().superseded();
        let was_there =
            |earlier: &Superseded| earlier.worked_in_checkout || checkout.has_applied(earlier.run);
        if let Some(first) = record.run().taken_over() {
            // An earlier release did not record where a follow-up's earlier run had worked.
            let is_known =
                superseded.last().is_none_or(|last| last.files.is_none() && was_there(last));
            results = results.taking_over(first, is_known);
        }
        let last: Vec<_> = superseded
            .iter()
            .filter(|one| was_there(one))
            .filter_map(|one| one.files.clone())
            .collect();
        if !last.is_empty() && view.place == Place::Copy {
            results = results.superseding(&last, &backend.snapshots(id).await?.blobs).await?;
        }
        let mut finisher = Command::new(std::env::current_exe()?);
        finisher.arg(PUT_IN_PLACE_ARGUMENT);
        Ok(results.apply(&checkout, view.uuid, Some(finisher)).await?)
    };
    let changes = match applied.await {
        Err(Error::Files(hexfleet_snapshot::Error::Conflicts(conflicts))) if context.json => {
            console::json(
                &json!({ "run_id": id, "applied": false, "files": [], "conflicts": conflicts }),
            );
            Err(hexfleet_snapshot::Error::Conflicts(conflicts).into())
        }
        other => other,
    }
    .map_err(|error| error.doing("apply", id))?;

    // The others are in the run's files, and were left out only of its delivery.
    let mut left_out = view.left_out.clone();
    left_out.retain(|left| {
        matches!(left.reason, Omission::Ignored | Omission::SetAside | Omission::Unfinished)
            && changes.iter().all(|change| change.path != left.name)
    });
    LeftOut::describe(&left_out).into_iter().for_each(console::warning);
    if view.disposition != Some(Disposition::Succeeded) && !changes.is_empty() {
        console::warning(format!(
            "this work was not accepted: the run's state is {}",
            view.disposition.map_or(&*view.status, |ended| ended.name())
        ));
    }
    if context.json {
        console::json(
            &json!({ "run_id": id, "applied": true, "files": files(&changes), "conflicts": [], "left_out": left_out }),
        );
    } else if changes.is_empty() && !view.has_changes {
        console::line(format!("Nothing to apply: {id} kept no changes."));
    } else if changes.is_empty() {
        console::line(format!("Nothing to apply: this checkout has all the work of {id}."));
    } else {
        changes
            .iter()
            .for_each(|change| console::line(format!("{:9}{}", change.kind(), change.path)));
        console::line(format!(
            "Applied {id} to {}. Nothing was staged or committed.",
            plural(changes.len(), "file")
        ));
    }
    Ok(())
}

pub(super) async fn fetch(context: &Context, run: &str, branch: Option<String>) -> Result<()> {
    let backend = context.backend()?;
    let view = settled(&*backend, run).await?;
    warn_of_repairs(&view);
    let (id, branch) = (&view.run_id, branch.unwrap_or_else(|| format!("hex/{}", view.run_id)));
    let fetched = async {
        match (&view.place, &view.branch) {
            (Place::Copy, _) => {}
            // A local child's work is committed on its branch when it ends.
            (_, Some(own)) if view.parent.is_some() && view.disposition.is_some() => {
                if !view.has_changes {
                    return refuse(format!(
                        "it changed nothing. Any stash or branch that it left is here as a branch that starts with {own}-"
                    ));
                }
                let checkout = context.project.checkout().await?;
                let tip = checkout.commit(&format!("refs/heads/{own}")).await?;
                if branch != *own {
                    checkout.add_branch(&branch, &tip).await?;
                }
                return Ok(tip);
            }
            (_, Some(branch)) => {
                return refuse(format!(
                    "its commits are on {branch} already, and `apply` also brings what it left uncommitted"
                ));
            }
            (_, None) => {
                return refuse(
                    "it worked in this checkout, so commit its work with git; `apply` restores any that is gone",
                );
            }
        }
        let checkout = context.project.checkout().await?;
        let results = backend.results(id, Span::default(), Some(&checkout)).await?;
        let tip = results.fetch(&checkout, &branch, id, view.updated_at_ms).await?;
        for other in results.fetch_set_aside(&checkout, &branch).await? {
            console::progress(format!("the branch {other} has commits that it set aside"));
        }
        Ok(tip)
    };
    let commit = fetched.await.map_err(|error| error.doing("fetch", id))?;

    if context.json {
        console::json(&json!({ "run_id": id, "branch": branch, "commit": commit }));
    } else {
        console::line(format!("The branch {branch} has the work of {id}, at {:.12}.", commit));
    }
    Ok(())
}

fn files(changes: &[Change]) -> Vec<Value> {
    changes.iter().map(|change| json!({ "path": change.path, "change": change.kind() })).collect()
}
