//! Has the children of a run that is retried go on too, each from its own step.

use hexfleet_kernel::Run;
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{Aim, Checkpoint, Disposition};

use super::Journals;
use crate::{Error, Notices, Result};

/// Imported runs could name each other as their retries, in a circle.
const MAX_RETRIES_FOLLOWED: usize = 100;

/// Gives `parent` the checkpoint of each child that stopped short, and so on down the family.
pub(super) async fn continue_children(
    journals: &dyn Journals,
    parent: &mut Checkpoint,
    notices: &Notices,
) -> Result<()> {
    let stopped = parent.stopped_children();
    for name in parent.ended_children() {
        let has_stopped = stopped.contains(&name);
        if !has_stopped
            && !journals.retries_of(name.as_str()).await.is_ok_and(|all| !all.is_empty())
        {
            continue;
        }
        let child = match journals.run_called(name.as_str()).await {
            Err(error) if error.is_transient() || matches!(error, Error::Blob(_)) => {
                return Err(error);
            }
            found => found.ok(),
        };
        // An imported run could name any other as its child, even one of its own ancestors.
        let is_ours = |child: &Run| {
            child.spec().alias == name && child.spec().parent() == Some(parent.earlier.id)
        };
        match child.filter(is_ours) {
            Some(child) if child.is_worth_continuing() => {
                let finished = finished_alone(journals, &child).await?;
                match &finished {
                    Some(retry) => notices.warn(format!(
                        "it takes the work of {} for the child {name}",
                        retry.spec().alias
                    )),
                    None if has_stopped => {}
                    None => continue,
                }
                let mut checkpoint = finished.unwrap_or(child).checkpoint(&Aim::Stop, &[])?;
                Box::pin(continue_children(journals, &mut checkpoint, notices)).await?;
                parent.continue_child(&name, checkpoint);
            }
            _ if !has_stopped => {}
            Some(child) if child.plan().purpose() == Purpose::Delivery || child.attempts() == 0 => {
            }
            Some(_) | None => notices
                .warn(format!("too little is kept of the child {name}, so its unit starts again")),
        }
    }
    Ok(())
}

/// The latest retry by which the owner of `child` has brought its work to success. One with a waiver
/// does not count, since the parent's pull request would not show that.
async fn finished_alone(journals: &dyn Journals, child: &Run) -> Result<Option<Run>> {
    if child.plan().purpose() != Purpose::Work || child.plan().delivery.is_some() {
        return Ok(None);
    }
    let mut pending = journals.retries_of(child.spec().alias.as_str()).await?;
    let mut finished = Vec::new();
    for _ in 0..MAX_RETRIES_FOLLOWED {
        let Some(name) = pending.pop() else { break };
        let retry = journals.run_called(&name).await?;
        if retry.spec().metadata.owner != child.spec().metadata.owner
            || retry.plan().waivers != child.plan().waivers
        {
            continue;
        }
        pending.extend(journals.retries_of(&name).await?);
        if retry.disposition() == Some(Disposition::Succeeded) && retry.is_worth_continuing() {
            finished.push(retry);
        }
    }
    Ok(finished.into_iter().max_by_key(Run::created_at))
}
