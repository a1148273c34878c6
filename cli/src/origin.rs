//! The remote that work is delivered to, and its forge.

use hexfleet_kernel::{Delivery, DeliveryMode, GitId, Remote};
use hexfleet_protocol::github::{GitHub, GitHubError};
use hexfleet_snapshot::Checkout;

use crate::error::{Result, refuse};
use crate::plan;

/// Its ref is `target`, or else its default branch.
pub(crate) async fn of(checkout: &Checkout, target: Option<&str>) -> Result<Option<Remote>> {
    checkout.origin().await?.map(|url| plan::remote(&url, target)).transpose()
}

/// With the target's latest commit, since one that is missing should show now, and not after the work.
pub(crate) async fn required(checkout: &Checkout, target: Option<&str>) -> Result<(Remote, GitId)> {
    let Some(origin) = of(checkout, target).await? else {
        return refuse(
            "--deliver pushes to origin, and this repository has none; `git remote add origin URL`",
        );
    };
    let latest = checkout.fetch_branch(&origin, origin.reference()).await?;
    Ok((origin, latest))
}

/// A local run must have the token that it will need. On a fleet, that is the runner's to find.
pub(crate) fn delivery(mode: DeliveryMode, remote: Remote, is_local: bool) -> Result<Delivery> {
    match github(&remote) {
        Err(GitHubError::Elsewhere(_)) if mode == DeliveryMode::Merge => {}
        Err(error) if mode != DeliveryMode::Branch && is_local => return Err(error.into()),
        _ => {}
    }
    Ok(Delivery::new(mode, remote))
}

/// With this user's own token.
pub(crate) fn github(remote: &Remote) -> Result<GitHub, GitHubError> {
    GitHub::of(remote, |name| std::env::var(name).ok().filter(|token| !token.is_empty()))
}
