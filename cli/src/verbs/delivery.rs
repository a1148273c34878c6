//! From `--deliver` and `--target` to a plan's delivery.

use hexfleet_kernel::{Delivery, DeliveryMode, Remote};
use hexfleet_snapshot::Target;

use super::{Context, results};
use crate::args::{Deliver, StartArgs};
use crate::error::{Result, refuse};
use crate::{console, origin, plan};

/// What a run that is to deliver starts from.
#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    /// The checkout as it lies, with its uncommitted changes.
    Files,
    Commit(&'a str),
    /// The latest commit of the delivery's own target.
    Target,
    /// A runner's clone of this, which is also where the work goes.
    Clone(&'a Remote),
}

pub(super) async fn asked_for(
    context: &Context,
    args: &StartArgs,
    start: Start<'_>,
) -> Result<Option<Delivery>> {
    let mode = match args.deliver {
        None if args.target.is_some() => return refuse("--target needs --deliver"),
        None | Some(Deliver::None) => return Ok(None),
        Some(Deliver::Branch) => DeliveryMode::Branch,
        Some(Deliver::Pr) => DeliveryMode::Pr,
        Some(Deliver::Merge) => DeliveryMode::Merge,
    };
    let target = args.target.as_deref();
    let is_local = context.server.is_none();
    let base = match start {
        Start::Files => Some("HEAD"),
        Start::Commit(base) => Some(base),
        Start::Target => None,
        Start::Clone(cloned) => {
            let delivery = Delivery::new(
                mode,
                plan::remote(cloned.url(), target.or(Some(cloned.reference())))?,
            );
            origin::check_forge(&delivery, is_local)?;
            return Ok(Some(delivery));
        }
    };
    let checkout = results::checkout(context).await?;
    let (delivery, target) = origin::delivery_from(&checkout, mode, target, base, is_local).await?;
    if let Some(Target { commit: latest, .. }) = target
        && matches!(start, Start::Files)
        && (checkout.has_uncommitted().await?
            || !checkout.descends(&latest, &checkout.commit("HEAD").await?).await?)
    {
        console::warning(format!(
            "what this checkout has that the target lacks will be delivered too, committed or not; to leave it out, give `--worktree {latest:.12}`"
        ));
    }
    Ok(Some(delivery))
}
