//! From `--deliver` and `--target` to a plan's delivery.

use hexfleet_kernel::{Delivery, DeliveryMode, Remote};
use hexfleet_protocol::github::{GitHub, GitHubError};
use hexfleet_snapshot::Checkout;

use super::{Context, plan, results};
use crate::args::{Deliver, StartArgs};
use crate::console;
use crate::error::{Result, refuse};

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
    let remote = match cloned {
        Some(cloned) => plan::remote(cloned.url(), target.or(Some(cloned.reference())))?,
        None => {
            let checkout = results::checkout(context).await?;
            let Some(origin) = origin(&checkout, target).await? else {
                return refuse(
                    "--deliver pushes to origin, and this repository has none; `git remote add origin URL`",
                );
            };
            // A target that is missing should show now, and not after the work.
            let latest = checkout.fetch_branch(&origin, origin.reference()).await?;
            if is_as_it_lies
                && (checkout.has_uncommitted().await?
                    || !checkout.descends(&latest, &checkout.commit("HEAD").await?).await?)
            {
                console::warning(format!(
                    "what this checkout has that the target lacks will be delivered too, committed or not; to leave it out, give `--worktree {latest:.12}`"
                ));
            }
            origin
        }
    };
    // On a fleet the token is the runner's to find.
    match github(&remote) {
        Err(GitHubError::Elsewhere(_)) if mode == DeliveryMode::Merge => {}
        Err(error) if mode != DeliveryMode::Branch && context.server.is_none() => {
            return Err(error.into());
        }
        _ => {}
    }
    Ok(Some(Delivery::new(mode, remote)))
}

/// Its ref is `target`, or else its default branch.
pub(super) async fn origin(checkout: &Checkout, target: Option<&str>) -> Result<Option<Remote>> {
    checkout.origin().await?.map(|url| plan::remote(&url, target)).transpose()
}

/// With this user's own token.
pub(super) fn github(remote: &Remote) -> Result<GitHub, GitHubError> {
    GitHub::of(remote, |name| std::env::var(name).ok().filter(|token| !token.is_empty()))
}
