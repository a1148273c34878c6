//! From `deliver` and `target` to a plan's delivery: the remote that work goes to, and its forge.

use std::path::Path;

use hexfleet_forge::{self as forge, Forge};
use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{Delivery, DeliveryMode, Remote, RemoteError};
use hexfleet_protocol::api::launches::{Deliver, StartOptions};
use hexfleet_snapshot::{Checkout, PushUrl};

use crate::{Backend, Notices, Result};

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("--target needs --deliver")]
    TargetAlone,
    #[error(
        "--deliver pushes to origin, and this repository has none; `git remote add origin URL`"
    )]
    NoOrigin,
    #[error(
        "`backlog.label` names issues of origin, and this repository has none; `git remote add origin URL`"
    )]
    NoOriginForIssues,
    #[error(
        "`git push origin` goes to {0:?}, which is no repository; to deliver from here, correct that with `git remote set-url --push origin URL`"
    )]
    PushIsOff(String),
    #[error("{url} has no branch {branch:?} to deliver to; name one with --target")]
    NoTarget { url: String, branch: String },
}

/// What a run starts from in the checkout.
#[derive(Clone, Copy)]
pub(crate) enum Base<'a> {
    /// The files as they lie, with their uncommitted changes.
    Files,
    Commit(&'a str),
    /// The latest commit of the delivery's own target.
    Target,
}

pub(crate) fn mode(options: &StartOptions) -> Result<Option<DeliveryMode>> {
    if options.deliver.is_none() && options.target.is_some() {
        Err(DeliveryError::TargetAlone)?;
    }
    Ok(options.deliver.and_then(Deliver::mode))
}

/// A repository that a runner is to clone. A URL's query is where some servers take a token.
pub(crate) fn to_clone(url: &str, reference: Option<&str>) -> Result<Remote> {
    if url.starts_with("http") && url.contains('?') {
        Err(RemoteError::Login)?;
    }
    Ok(Remote::new(url, reference)?)
}

/// The work of a clone goes back to where it came from. The runner finds the token that it needs.
pub(crate) fn for_clone(cloned: &Remote, options: &StartOptions) -> Result<Option<Delivery>> {
    let Some(mode) = mode(options)? else { return Ok(None) };
    let target = options.target.as_deref().unwrap_or(cloned.reference());
    let target = target.strip_prefix("refs/heads/").unwrap_or(target);
    Ok(Some(Delivery::new(mode, Remote::new(cloned.url(), Some(target))?)))
}

/// A delivery to origin. It fetches the target, so that one that is missing shows before the work.
pub(crate) async fn for_checkout(
    backend: &dyn Backend,
    options: &StartOptions,
    base: Base<'_>,
) -> Result<Option<Delivery>> {
    let Some(mode) = mode(options)? else { return Ok(None) };
    let checkout = backend.project()?.checkout().await?;
    let (remote, known_as) = destination(&checkout, options.target.as_deref(), backend.notices())
        .await?
        .ok_or(DeliveryError::NoOrigin)?;
    let published = match checkout.fetch_target(&remote, mode).await? {
        Some(target) => published(&checkout, base, target.commit, backend.notices()).await?,
        None => None,
    };
    let delivery = Delivery { known_as, published, ..Delivery::new(mode, remote) };
    // A local run must have the token that it will need. On a fleet, that is the runner's to find.
    if mode != DeliveryMode::Branch && backend.fleet().is_err() {
        match forge::connect(delivery.urls(), own_token) {
            Err(forge::Error::UnknownHost(_)) if mode == DeliveryMode::Merge => {}
            connected => drop(connected?),
        }
    }
    Ok(Some(delivery))
}

/// The newest commit under `base` that the target has. `latest` is the target's own.
async fn published(
    checkout: &Checkout,
    base: Base<'_>,
    latest: GitId,
    notices: &Notices,
) -> Result<Option<GitId>> {
    let start = match base {
        Base::Target => return Ok(Some(latest)),
        Base::Commit(name) => checkout.commit(name).await?,
        Base::Files => {
            let head = checkout.commit("HEAD").await?;
            if checkout.has_uncommitted().await? || !checkout.descends(&latest, &head).await? {
                notices.warn(format!(
                    "what this checkout has that the target lacks will be delivered too, committed or not; to leave it out, give `--worktree {latest:.12}`"
                ));
            }
            head
        }
    };
    Ok(checkout.merge_base(&start, &latest).await?)
}

/// Where `git push origin` goes from `checkout`, with the other URLs that this is known by. The ref
/// of each is `target`, or else the default branch.
pub(crate) async fn destination(
    checkout: &Checkout,
    target: Option<&str>,
    notices: &Notices,
) -> Result<Option<(Remote, Vec<Remote>)>> {
    let Some(PushUrl { url, written, others, .. }) = checkout.push_url().await? else {
        return Ok(None);
    };
    if !url.contains([':', '/']) {
        return Err(DeliveryError::PushIsOff(url))?;
    }
    let remote = Remote::new(&absolute(&url), target)?;
    for other in others {
        notices.warn(format!("origin also pushes to {other}, but work is delivered only to {url}"));
    }
    let mut known_as = Vec::from_iter(checkout.behind_ssh_alias(&remote).await?);
    known_as.extend(Remote::new(&written, target).ok().filter(|written| *written != remote));
    Ok(Some((remote, known_as)))
}

/// The repository that origin is fetched from, by the URL that its forge knows it by.
pub(crate) async fn forge_with_issues(checkout: &Checkout) -> Result<(Remote, Box<dyn Forge>)> {
    let url = checkout.origin().await?.ok_or(DeliveryError::NoOriginForIssues)?;
    let mut remote = Remote::new(&absolute(&url), None)?;
    if forge::locate(&remote).is_none() {
        remote = checkout.behind_ssh_alias(&remote).await?.unwrap_or(remote);
    }
    let forge = forge::connect([&remote], own_token)?;
    Ok((remote, forge))
}

/// `url`, or its whole path if it is a folder of this machine. That serves on a fleet whose runners
/// have it at the same path.
pub(crate) fn absolute(url: &str) -> String {
    Path::new(url).canonicalize().map_or(url.to_owned(), |path| path.to_string_lossy().into_owned())
}

pub(crate) fn own_token(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|token| !token.is_empty())
}
