//! From `--deliver` and `--target` to a plan's delivery.

use hexfleet_kernel::{Delivery, DeliveryMode, Remote};
use hexfleet_snapshot::Target;

use super::{Context, results};
use crate::args::{Deliver, StartArgs};
use crate::error::{Result, refuse};
use crate::{console, origin, plan};

/// To `cloned`, or else to the checkout's origin. `is_as_it_lies` if uncommitted changes go along.
pub(super) async fn asked_for(
    context: &Context,
    args: &StartArgs,
    cloned: Option<&Remote>,
    is_as_it_lies: bool,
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
    if let Some(cloned) = cloned {
        let delivery =
            Delivery::new(mode, plan::remote(cloned.url(), target.or(Some(cloned.reference())))?);
        origin::check_forge(&delivery, is_local)?;
        return Ok(Some(delivery));
    }
    let checkout = results::checkout(context).await?;
    let (delivery, target) = origin::delivery_from(&checkout, mode, target, is_local).await?;
    if let Some(Target { commit: latest, .. }) = target.filter(|_| is_as_it_lies)
        && (checkout.has_uncommitted().await?
            || !checkout.descends(&latest, &checkout.commit("HEAD").await?).await?)
    {
        console::warning(format!(
            "what this checkout has that the target lacks will be delivered too, committed or not; to leave it out, give `--worktree {latest:.12}`"
        ));
    }
    Ok(Some(delivery))
}
