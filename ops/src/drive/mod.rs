//! Driving a backlog. A drive is one run, which spawns a child for each story.

mod selection;

use std::num::NonZeroU32;
use std::path::Path;

use async_trait::async_trait;
use hexfleet_kernel::delivery::{Delivered, Delivery, Remote};
use hexfleet_kernel::plan::DrivenStory;
use hexfleet_kernel::{GitId, Plan, UnitId, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::launches::{
    Deliver, DriveLaunch, DriveRequest, Launch, LaunchId, Repository,
};
use hexfleet_protocol::view::RunView;
use hexfleet_snapshot::Checkout;

pub(crate) use self::selection::{Base, Selection};
use crate::backend::{ExecutorOptions, Placement, WorktreeRequest};
use crate::backlog::{self, Entry};
use crate::{
    Backend, Error, Fleet, Notices, ProjectFiles, Result, Started, baseline, delivery, resolve,
};

pub(crate) const WITHOUT_BASELINE: &str = "give --no-baseline";

#[derive(Debug, thiserror::Error)]
pub enum DriveError {
    #[error("`{0}` is done; to change its work, `hexfleet revise` its run")]
    Done(UnitId),
    #[error(
        "`{0}` is done, and its run has been pruned; to drive it anew all the same, give --again"
    )]
    DoneAndPruned(UnitId),
    #[error("{0}; correct its `needs`")]
    DeadEnd(String),
    #[error("`{story}` needs {needs}; drive that first, or give --all")]
    Unmet { story: UnitId, needs: String },
    #[error("`{story}` builds on {branch}: {cause}. If that has been merged, `git pull` first")]
    BranchGone { story: UnitId, branch: String, cause: Box<Error> },
    #[error(
        "`{story}` needs the work on {branches}, and no one branch has all of it; merge those first"
    )]
    SeveralBranches { story: UnitId, branches: String },
    #[error(
        "merging it would also merge {0}, which it builds on; merge that first, or give `--deliver pr`"
    )]
    WouldMergeNeed(String),
    #[error("the base has a newer {0} than this checkout; `git pull` first")]
    StaleStories(String),
    #[error("in the story `{story}`, {cause}")]
    StoryGraph { story: UnitId, cause: Box<Error> },
    #[error(
        "its clone came without the backlog; a folder of stories may have up to 1,000 files and no link out of the repository, and the runners must be up to date"
    )]
    NoBacklog,
}

/// Drives stories of the project's checkout, from the commit `base` or else from their target.
/// `attend` sees each baseline run to its end. The result is absent if no story is planned and ready.
pub async fn from_checkout(
    backend: &dyn Backend,
    mut request: DriveRequest,
    base: Option<&str>,
    executor: ExecutorOptions,
    attend: impl AsyncFn(Started) -> Result<RunView>,
) -> Result<Option<Started>> {
    let project = &backend.settings().await?;
    let notices = backend.notices();
    let checkout = project.checkout().await?;
    let backlog = backlog::read(backend).await?;
    if checkout.origin().await?.is_some() {
        request.options.deliver.get_or_insert(Deliver::Branch);
    }
    let start = base.map_or(delivery::Base::Target, delivery::Base::Commit);
    let delivery = delivery::for_checkout(backend, &request.options, start).await?;

    let mut commit = checkout.commit(base.unwrap_or("HEAD")).await?;
    if base.is_none()
        && let Some(latest) = delivery.as_ref().and_then(|delivery| delivery.published.clone())
    {
        if !checkout.descends(&latest, &commit).await? {
            notices.warn(
                "the stories start from origin, which lacks commits of this checkout; to have those too, give --base HEAD",
            );
        }
        commit = latest;
    }
    let origin = delivery.as_ref().map(|delivery| delivery.remote.clone());
    let mut base =
        Commit { keyring: project.keyring()?, checkout: &checkout, origin, commit, notices };
    let selection = Selection::choose(&backlog, &request, &mut base, notices).await?;
    if selection.stories.is_empty() {
        return Ok(None);
    }

    // A delivery has the checkout's version of its story, which must not undo another's edit.
    // Stories from issues come only beside those of `.hex/backlog`, so all have the same folder.
    let changed = checkout.changed_by(&base.commit, selection.stories[0].story.folder()).await?;
    let files = selection.stories.iter().filter_map(|entry| Some(entry.story.done_file()?.0));
    let stale = text::some_of(files.filter(|path| changed.contains(path)));
    if !stale.is_empty() {
        Err(DriveError::StaleStories(stale))?;
    }

    if backend.fleet().is_err() {
        request.max.get_or_insert(NonZeroU32::MIN);
    }
    let (new, baselines) = runs_for(project, &selection, &request, delivery)?;
    let stories = text::some_of(new.plan.stories.keys());
    notices.progress(format!("driving {stories}, from {:.12}", base.commit));
    let placement =
        Placement { executor, worktree: Some(WorktreeRequest::copy_of(&base.commit, Vec::new())) };
    for checks in baselines {
        let started = backend.create(checks, placement.clone()).await?;
        notices.progress(baseline::PROGRESS);
        let ended = attend(started).await?;
        baseline::judge(&ended, WITHOUT_BASELINE)?;
        backend.remove(&ended.run_id).await?;
    }
    backend.create(new, placement).await.map(Some)
}

/// Has the fleet clone a repository and read its backlog, and waits for that.
pub async fn from_repository(
    fleet: &Fleet,
    id: LaunchId,
    mut from: Repository,
    drive: DriveRequest,
) -> Result<Option<Started>> {
    from.repo = delivery::absolute(&from.repo);
    let own = fleet.own_files(&[]).await?;
    let launched = fleet.launch(id, Launch::Drive(DriveLaunch { from, drive, own })).await?;
    if launched.run_id.is_none() {
        return Ok(None);
    }
    fleet.started_by(launched).await.map(Some)
}

/// The drive of `selection`, and the baseline runs that must pass before it. None has files yet.
pub(crate) fn runs_for(
    files: &dyn ProjectFiles,
    selection: &Selection,
    request: &DriveRequest,
    mut delivery: Option<Delivery>,
) -> Result<(NewRun, Vec<NewRun>)> {
    if let Some(need) = selection.builds_on
        && request.options.deliver == Some(Deliver::Merge)
    {
        Err(DriveError::WouldMergeNeed(need.branch.clone()))?;
    }
    let config = files.config()?;
    let graph = config.backlog.graph.clone().unwrap_or_else(|| "story".to_owned());
    let mut stories = Vec::new();
    for entry in &selection.stories {
        if let Some(Err(error)) = entry.graph.as_ref().map(|name| files.graph(name)) {
            Err(DriveError::StoryGraph { story: entry.story.id.clone(), cause: Box::new(error) })?;
        }
        stories.push(DrivenStory {
            story: entry.story.clone(),
            needs: selection.backlog.unmet(entry).cloned().collect(),
            graph: entry.graph.as_ref().unwrap_or(&graph).clone(),
        });
    }
    let max = request.max.map_or(stories.len() as u32, NonZeroU32::get);
    let plan = Plan::driving(stories, max, &config, |name| files.spawned(Path::new(""), name))?;
    let new = NewRun::new("drive".to_owned(), plan);
    let mut new = resolve::with_options(files, &config, new, &request.options)?;
    // A need's branch is an agent's work.
    new.plan.cache.is_read_only |= selection.builds_on.is_some();

    let baselines = if request.no_baseline { Vec::new() } else { baseline::runs_for(&new) };
    if let Some(delivery) = &mut delivery {
        delivery.builds_on.extend(selection.builds_on.cloned());
        delivery.documents.clone_from(&config.backlog.documents);
    }
    resolve::complete(&mut new, delivery, files.notices())?;
    Ok((new, baselines))
}

/// A commit of the user's checkout.
struct Commit<'a> {
    checkout: &'a Checkout,
    /// Where the drive delivers to, if it does.
    origin: Option<Remote>,
    commit: GitId,
    keyring: hexfleet_forge::Keyring,
    notices: &'a Notices,
}

#[async_trait]
impl Base for Commit<'_> {
    async fn has(&self, _need: &Entry, delivered: &Delivered) -> Result<bool> {
        Ok(self.checkout.descends(&self.commit, &delivered.commit).await?)
    }

    async fn move_to(&mut self, branch: &str) -> Result<bool> {
        if self.origin.is_none() {
            let found = delivery::destination(self.checkout, None, self.notices).await?;
            self.origin = found.map(|(remote, _)| remote);
        }
        let Some(origin) = &self.origin else { return Ok(false) };
        let logins = delivery::git_route(&self.keyring, origin).await.logins;
        self.commit = self.checkout.fetch_branch(origin, branch, logins.as_deref()).await?;
        Ok(true)
    }
}
