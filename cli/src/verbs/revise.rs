//! `revise`: a run's own plan again, from its work, with what has been said of that since.

use hexfleet_kernel::{GitId, Plan, Run, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::github::GitHubError;
use hexfleet_protocol::record::Record;
use hexfleet_snapshot::{Checkout, DiffStyle};

use super::{Context, delivery, plan, results, run};
use crate::args::ReviseArgs;
use crate::backend::{Backend, Launch, WorktreeRequest};
use crate::error::{Error, Exit, Result, refuse};

pub(super) async fn revise(context: &Context, args: ReviseArgs) -> Result<Exit> {
    let (backend, checkout) = (context.backend()?, results::checkout(context).await?);
    let id = backend.view(&args.run.name).await?.run_id;
    let record = Record::replay(&backend.events(&id).await?)
        .map_err(|error| Error::Refused(error.to_string()))?;
    let prepared = follow_up(&*backend, &checkout, record.run(), args.note).await;
    let (plan, copy) = prepared.map_err(|error| error.doing("revise", &id))?;
    let new = plan::with_harness(&context.project, NewRun::new(format!("revise:{id}"), plan))?;
    run::launch(context, Launch { new, local: args.local, worktree: Some(copy) }, args.watching)
        .await
}

async fn follow_up(
    backend: &dyn Backend,
    checkout: &Checkout,
    run: &Run,
    note: Option<String>,
) -> Result<(Plan, WorktreeRequest)> {
    let (mut plan, mut asks) =
        (run.plan().clone(), Vec::from_iter(note.filter(|note| !note.trim().is_empty())));
    if run.disposition().is_none() {
        return refuse("it has not ended; to guide it, use `steer`");
    } else if !plan.stories.is_empty() || plan.shipment.is_some() {
        return refuse(
            "it did no work of its own; name a story's run, as `hexfleet backlog` shows it",
        );
    }
    plan.carried = None;
    let copy = match plan.delivery.as_deref_mut().zip(run.delivered()) {
        Some((delivery, delivered)) => {
            let mut has_merged = delivered.merged;
            match delivery::github(&delivery.remote) {
                Ok(github) => {
                    asks.extend(
                        github.feedback(delivered.pull_request.as_ref(), &delivered.tip).await?,
                    );
                    if let Some(pull) = &delivered.pull_request {
                        has_merged |= github.has_merged(pull).await?;
                    }
                }
                Err(GitHubError::NoToken) if asks.is_empty() => {
                    return Err(GitHubError::NoToken.into());
                }
                Err(_) => {}
            }
            // What has merged is followed up from its target, on a new branch.
            (delivery.branch, delivery.builds_on) =
                ((!has_merged).then(|| delivered.branch.clone()), Vec::new());
            let from = delivery.branch.as_ref().unwrap_or(&delivered.target);
            WorktreeRequest::copy_of(
                &checkout.fetch_branch(&delivery.remote, from).await?,
                Vec::new(),
            )
        }
        None => {
            let (base, work) = (
                base_of(run, checkout).await?,
                backend.results(run.spec().alias.as_str(), None, Some(checkout)).await?,
            );
            plan.carried = Some(run.carry(base.clone()).into());
            WorktreeRequest::copy_of(&base, work.diff_from(&base, DiffStyle::Binary).await?)
        }
    };
    if asks.is_empty() {
        return refuse(
            "there is no review comment and no failed CI check to go by; add a note that says what to change",
        );
    }
    let trail = Some(run.trail()).filter(|trail| !trail.is_empty() && run.delivered().is_none());
    let added = [
        format!(
            "## Follow-up to {}\n\nIts work is in the files already. Change it as is asked here:",
            run.spec().alias
        ),
        text::paragraphs(asks),
        trail
            .map(|trail| format!("What sent that run's work back:\n\n{trail}"))
            .unwrap_or_default(),
    ];
    plan.prompt = Some(text::paragraphs(plan.prompt.into_iter().chain(added)));
    Ok((plan, copy))
}

/// The commit that `run` began at. One that worked in the checkout has no record of that.
pub(super) async fn base_of(run: &Run, checkout: &Checkout) -> Result<GitId> {
    let spec = run.spec();
    let head = spec.files.as_ref().and_then(|files| files.snapshot.as_ref()?.head.as_ref());
    let known = head.or(spec.worktree.as_ref().map(|worktree| &worktree.base));
    Ok(checkout.commit(known.map_or("HEAD", GitId::as_str)).await?)
}
