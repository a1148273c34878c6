//! From `deliver` and `target` to a plan's delivery: the remote that work goes to, and its forge.

use std::path::Path;

use hexfleet_client::retry_read;
use hexfleet_forge::{GitRoute, Holder, Issue, Keyring};
use hexfleet_kernel::delivery::{Delivery, DeliveryMode, Remote, RemoteError};
use hexfleet_kernel::plan::PlanError;
use hexfleet_kernel::{GitId, Plan, text};
use hexfleet_protocol::api::issues::IssueQuery;
use hexfleet_protocol::api::launches::{Deliver, StartOptions};
use hexfleet_snapshot::{
    Checkout, FrozenLogin, Logins, PushUrl, private_folder, try_push, without_login,
};

use crate::{Backend, Notices, ProjectFiles, Result};

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("--target needs --deliver, or --repo with a --ref to compare with it")]
    TargetAlone,
    #[error("its work could not be delivered, so none was begun: {0}")]
    NoAccess(String),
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
    let mode = options.deliver.and_then(Deliver::mode);
    if options.follow && !matches!(mode, Some(DeliveryMode::Pr | DeliveryMode::Merge)) {
        Err(PlanError::NothingToFollow)?;
    }
    Ok(mode)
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
    let remote = Remote::new(cloned.url(), Some(target))?;
    Ok(Some(Delivery { follows: options.follow, ..Delivery::new(mode, remote) }))
}

/// A delivery to origin. It fetches the target, so that one that is missing shows before the work.
pub(crate) async fn for_checkout(
    backend: &dyn Backend,
    options: &StartOptions,
    base: Base<'_>,
) -> Result<Option<Delivery>> {
    if options.deliver.is_none() && options.target.is_some() {
        Err(DeliveryError::TargetAlone)?;
    }
    let Some(mode) = mode(options)? else { return Ok(None) };
    let project = &backend.settings().await?;
    let checkout = project.checkout().await?;
    let (remote, known_as) = destination(&checkout, options.target.as_deref(), backend.notices())
        .await?
        .ok_or(DeliveryError::NoOrigin)?;
    let style = project.config()?.delivery;
    let mut delivery =
        Delivery { known_as, style, follows: options.follow, ..Delivery::new(mode, remote) };
    let keyring = project.keyring()?;
    let route = git_route(&keyring, &delivery.remote).await;
    // On a fleet, the runner that will deliver does this, before the run's first attempt.
    if backend.fleet().is_err() {
        for doubt in check_access(&checkout, &keyring, &delivery, &route).await? {
            backend.notices().warn(doubt);
        }
    }
    let latest = match checkout.fetch_target(&delivery.remote, mode, route.logins.as_deref()).await
    {
        Ok(target) => target.map(|target| target.commit),
        // The fleet may have a login that this machine lacks.
        Err(error @ hexfleet_snapshot::Error::Git { .. })
            if backend.fleet().is_ok() && !delivery.remote.is_local() =>
        {
            let error = text::gist_of_all([error.to_string().as_str()]);
            backend.notices().warn(format!(
                "origin cannot be read from here, so it is left to the fleet: {error}"
            ));
            checkout
                .commit(&format!("refs/remotes/origin/{}", delivery.remote.reference()))
                .await
                .ok()
        }
        Err(error) => return Err(error.into()),
    };
    if let Some(latest) = latest {
        delivery.published = published(&checkout, base, latest, backend.notices()).await?;
    }
    Ok(Some(delivery))
}

/// With the logins that a local run's delivery will have. Returns the doubts that remain.
async fn check_access(
    checkout: &Checkout,
    keyring: &Keyring,
    delivery: &Delivery,
    route: &GitRoute,
) -> Result<Vec<String>> {
    let scratch = private_folder()?;
    let frozen =
        FrozenLogin { config: scratch.path().join("config"), folder: checkout.root().to_owned() };
    checkout.freeze_login(&frozen.config).await?;
    let logins =
        Logins { stored: route.logins.as_deref(), frozen: Some(&frozen), ..Logins::default() };
    let pushing = try_push(&delivery.remote, &logins, scratch.path()).await?;
    Ok(keyring
        .check_access(delivery, &delivery.urls(), route, &pushing)
        .await
        .map_err(DeliveryError::NoAccess)?)
}

/// For git in the user's checkout. If no login can be made, git is left to its own, and says why those fail.
pub(crate) async fn git_route(keyring: &Keyring, remote: &Remote) -> GitRoute {
    let route = keyring.git_route(std::slice::from_ref(remote), false).await;
    route.unwrap_or_else(|_| GitRoute::plain(remote.clone(), None))
}

/// Has `plan` deliver. No attempt of it may then be given the forge's token.
pub(crate) fn add_to(plan: &mut Plan, delivery: Delivery) -> Result<()> {
    let guarded = Keyring::of(Holder::new(plan.forges.clone(), |_| None)).guarded_for(&delivery);
    Ok(plan.deliver(delivery, &guarded)?)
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

/// The issues that have `label` in the repository that origin is fetched from, with the URL that its
/// forge knows that by. A fleet is asked for them if this machine has no login.
pub(crate) async fn issues_of_origin(
    backend: &dyn Backend,
    checkout: &Checkout,
    label: &str,
) -> Result<(Remote, Vec<Issue>)> {
    let (project, keyring) = (backend.project()?, backend.project()?.keyring()?);
    let url = checkout.origin().await?.ok_or(DeliveryError::NoOriginForIssues)?;
    let mut remote = Remote::new(&absolute(&without_login(&url)), None)?;
    if keyring.kind_at(std::slice::from_ref(&remote)).is_none() {
        remote = checkout.behind_ssh_alias(&remote).await?.unwrap_or(remote);
    }
    let issues = match (keyring.connect(std::slice::from_ref(&remote)), backend.fleet()) {
        (Err(error), Ok(fleet)) if error.is_about_logins() => {
            let query = IssueQuery {
                repo: remote.url().to_owned(),
                label: label.to_owned(),
                forges: project.own_forges()?,
            };
            retry_read(|| fleet.client.issues(&query)).await?.issues
        }
        (forge, _) => forge?.issues(label).await?,
    };
    Ok((remote, issues))
}

/// `url`, or its whole path if it is a folder of this machine. That serves on a fleet whose runners
/// have it at the same path.
pub(crate) fn absolute(url: &str) -> String {
    Path::new(url).canonicalize().map_or(url.to_owned(), |path| path.to_string_lossy().into_owned())
}
