//! The remote that work is delivered to, and its forge.

use hexfleet_forge::github::{GitHub, GitHubError};
use hexfleet_kernel::{Delivery, DeliveryMode, Remote};
use hexfleet_snapshot::{Checkout, PushUrl, Target};

use crate::error::{Result, refuse};
use crate::{console, plan};

/// Where `git push origin` goes from `checkout`, with the other URLs that this is known by. The ref
/// of each is `target`, or else the default branch.
pub(crate) async fn destination(
    checkout: &Checkout,
    target: Option<&str>,
) -> Result<Option<(Remote, Vec<Remote>)>> {
    let Some(PushUrl { url, written, others, .. }) = checkout.push_url().await? else {
        return Ok(None);
    };
    if !url.contains([':', '/']) {
        return refuse(format!(
            "`git push origin` goes to {url:?}, which is no repository; to deliver from here, correct that with `git remote set-url --push origin URL`"
        ));
    }
    let remote = plan::remote(&url, target)?;
    for other in others {
        console::warning(format!(
            "origin also pushes to {other}, but work is delivered only to {url}"
        ));
    }
    let mut known_as = Vec::from_iter(checkout.behind_ssh_alias(&remote).await?);
    known_as.extend(Remote::new(&written, target).ok().filter(|written| *written != remote));
    Ok(Some((remote, known_as)))
}

/// A delivery to origin, with its target as that is now. A target that is missing should show at
/// once, and not after the work. `start` names the run's base, unless that is the target itself.
pub(crate) async fn delivery_from(
    checkout: &Checkout,
    mode: DeliveryMode,
    target: Option<&str>,
    start: Option<&str>,
    is_local: bool,
) -> Result<(Delivery, Option<Target>)> {
    let Some((remote, known_as)) = destination(checkout, target).await? else {
        return refuse(
            "--deliver pushes to origin, and this repository has none; `git remote add origin URL`",
        );
    };
    let target = checkout.fetch_target(&remote, mode).await?;
    let mut published = target.as_ref().map(|target| target.commit.clone());
    if let Some((start, latest)) = start.zip(published.clone()) {
        published = checkout.merge_base(&checkout.commit(start).await?, &latest).await?;
    }
    let delivery = Delivery { known_as, published, ..Delivery::new(mode, remote) };
    check_forge(&delivery, is_local)?;
    Ok((delivery, target))
}

/// A local run must have the token that it will need. On a fleet, that is the runner's to find.
pub(crate) fn check_forge(delivery: &Delivery, is_local: bool) -> Result<()> {
    match github(delivery) {
        Err(GitHubError::Elsewhere(_)) if delivery.mode == DeliveryMode::Merge => Ok(()),
        Err(error) if delivery.mode != DeliveryMode::Branch && is_local => Err(error.into()),
        _ => Ok(()),
    }
}

/// With this user's own token.
pub(crate) fn github(delivery: &Delivery) -> Result<GitHub, GitHubError> {
    GitHub::of(delivery.urls(), own_token)
}

/// The repository that origin is fetched from, by the URL that its forge knows it by.
pub(crate) async fn with_issues(checkout: &Checkout) -> Result<(Remote, GitHub)> {
    let Some(url) = checkout.origin().await? else {
        return refuse(
            "`backlog.label` names issues of origin, and this repository has none; `git remote add origin URL`",
        );
    };
    let mut remote = plan::remote(&url, None)?;
    if matches!(GitHub::of([&remote], own_token), Err(GitHubError::Elsewhere(_))) {
        remote = checkout.behind_ssh_alias(&remote).await?.unwrap_or(remote);
    }
    let github = GitHub::of([&remote], own_token)?;
    Ok((remote, github))
}

fn own_token(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|token| !token.is_empty())
}
