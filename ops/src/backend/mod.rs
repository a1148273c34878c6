//! Where runs live: on this machine or on a fleet. Each operation is written once, against [`Backend`].

mod fleet;
mod follow;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use hexfleet_kernel::config::Roles;
use hexfleet_kernel::files::Files;
use hexfleet_kernel::{Alias, AttemptId, GitId, Run};
use hexfleet_protocol::api::launches::Bounds;
use hexfleet_protocol::api::pool::Sweep;
use hexfleet_protocol::api::{Command, NewRun, PageQuery, StatusQuery};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::output::{Chunk, Cursor, Page};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::{History, Manifest};
use hexfleet_protocol::usage::{UsageQuery, UsageReport};
use hexfleet_protocol::view::{Overview, OverviewQuery, RunFiles, RunPage, RunView};
use hexfleet_snapshot::{Checkout, Results};

pub use self::fleet::Fleet;
pub use self::follow::{Follower, Outage, first_view};
use crate::{Error, Notices, Project, Result};

/// How a run takes its first files from the project's checkout, and what executes it.
#[derive(Clone, Default)]
pub struct Placement {
    pub executor: ExecutorOptions,
    /// If it is absent, the run starts from the checkout as it lies.
    pub worktree: Option<WorktreeRequest>,
}

/// For a local run. On a fleet, the runners choose these.
#[derive(Clone, Default, PartialEq)]
pub struct ExecutorOptions {
    pub executor: Option<ExecutorKind>,
    pub image: Option<String>,
    pub network: Option<String>,
    pub agents_image: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExecutorKind {
    Docker,
    Process,
}

#[derive(Clone, Default)]
pub struct WorktreeRequest {
    pub base: String,
    pub init: Option<String>,
    /// Even a local run is to work on a copy, and have no branch.
    pub is_copy: bool,
    /// A copy starts with this applied to `base`.
    pub patch: Vec<u8>,
}

impl WorktreeRequest {
    pub fn copy_of(base: &GitId, patch: Vec<u8>) -> Self {
        Self { base: base.to_string(), init: None, is_copy: true, patch }
    }

    /// A copy has no slot to initialise. Its counterpart is `setup`, on each cold workspace.
    pub async fn for_copy(&self, checkout: &Checkout, new: &mut NewRun) -> Result<()> {
        new.base = Some(checkout.commit(&self.base).await?);
        if let Some(init) = &self.init {
            new.plan.sandbox.setup = Some(init.split_whitespace().map(str::to_owned).collect());
        }
        Ok(())
    }
}

/// Gives `new` its first files, for a run that works on copies, unless it has them already.
pub async fn take_snapshot(
    checkout: &Checkout,
    new: &mut NewRun,
    worktree: Option<&WorktreeRequest>,
    known: &[Files],
    blobs: &Blobs,
    notices: &Notices,
) -> Result<()> {
    if new.files.is_some() {
        return Ok(());
    }
    match worktree {
        Some(worktree) => worktree.for_copy(checkout, new).await?,
        None => note_uncommitted(checkout, new).await?,
    }
    let keep = if new.base.is_some() { new.plan.kept_by_user() } else { new.plan.kept_paths() };
    let mut taken = checkout.snapshot(new.base.as_ref(), &keep, known, blobs).await?;
    taken.warnings.iter().for_each(|warning| notices.warn(warning));
    if let Some(copy) = worktree.filter(|worktree| worktree.is_copy)
        && let Some(base) = new.base.take()
        && !copy.patch.is_empty()
    {
        checkout.patch(&mut taken.files, &base, &copy.patch, blobs).await?;
    }
    new.files = Some(taken.files);
    Ok(())
}

/// For a run that begins with the user's own files. One that continues another keeps that one's list.
pub async fn note_uncommitted(checkout: &Checkout, new: &mut NewRun) -> Result<()> {
    /// A prompt names only the first few, and counts the rest.
    const MAX_PATHS: usize = 1000;
    if new.checkpoint.is_none() && new.plan.shows_uncommitted() {
        new.plan.uncommitted = checkout.uncommitted().await?;
        new.plan.uncommitted.truncate(MAX_PATHS);
    }
    Ok(())
}

pub async fn copy_blobs(history: &History, from: &Blobs, to: &Blobs) -> Result<()> {
    for id in history.blobs() {
        from.copy_to(to, id).await?;
    }
    Ok(())
}

/// Two sets of files that a run has had. By default, its first and its latest.
#[derive(Default)]
pub struct Span {
    pub from: Option<Files>,
    pub to: Option<Files>,
}

impl Span {
    pub fn within(self, RunFiles { start, latest, .. }: RunFiles) -> Option<(Files, Files)> {
        self.from.or(start).zip(self.to.or(latest))
    }
}

/// A run's first and latest files with their snapshots, and the blobs that have those.
pub struct Snapshots {
    pub start: Files,
    pub latest: Files,
    /// The ignored paths in the project that count among them.
    pub keep: Vec<String>,
    pub blobs: Blobs,
}

/// Whether a person is at the terminal to answer a run's questions. They may leave at any time.
#[derive(Clone, Default)]
pub struct Attendance(Arc<AtomicBool>);

impl Attendance {
    pub fn new(is_attended: bool) -> Self {
        Self(Arc::new(is_attended.into()))
    }

    pub fn is_attended(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn leave(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

pub struct Started {
    pub view: RunView,
    /// A local run moves only while this is driven.
    pub driver: Option<Box<dyn Driver>>,
    pub warnings: Vec<String>,
}

impl Started {
    pub fn new(view: RunView, driver: Option<Box<dyn Driver>>, notices: &Notices) -> Self {
        Self { view, driver, warnings: notices.warnings() }
    }
}

#[async_trait]
pub trait Driver: Send + Sync {
    /// Returns once the run has ended or paused, or needs an answer that nobody is there to give.
    async fn drive(self: Box<Self>, attendance: Attendance) -> Result<()>;
    /// Hands the run to a process that outlives this one.
    fn detach(self: Box<Self>) -> Result<()>;
}

/// `run` is any name that a user may give. [`RunView::run_id`] is one that will keep its meaning.
#[async_trait]
pub trait Backend: Send + Sync {
    fn notices(&self) -> &Notices;

    /// The project on this machine. A coordinator's own board has none.
    fn project(&self) -> Result<&Project>;

    /// The same with all the layers that its runs here are resolved from. A fleet is asked for the team's.
    async fn settings(&self) -> Result<Project> {
        self.project().cloned()
    }

    /// The same runs, from another project of this machine.
    fn in_project(&self, project: Project) -> Result<Box<dyn Backend>>;

    /// For what only a fleet can do.
    fn fleet(&self) -> Result<&Fleet> {
        Err(Error::NoFleet)
    }

    /// Whether `run` is known to come from the project's repository, whatever that is called now.
    fn was_started_here(&self, _run: &Run) -> bool {
        false
    }

    /// `new` has no files yet. After an error there is no run.
    async fn create(&self, new: NewRun, placement: Placement) -> Result<Started>;
    /// Starts a run on a copy. The files of `new`, and any that it carries, are those of `earlier`.
    async fn continue_from(
        &self,
        earlier: &Run,
        new: NewRun,
        local: ExecutorOptions,
    ) -> Result<Started>;

    /// Starts `new` in the checkout that `earlier` worked in. Absent if it has to work on a copy.
    /// With `is_handed_back`, the user has said to take the checkout as it is.
    async fn continue_in_place(
        &self,
        _earlier: &Run,
        _new: &NewRun,
        _is_handed_back: bool,
    ) -> Result<Option<Started>> {
        Ok(None)
    }

    async fn snapshots(&self, run: &str) -> Result<Snapshots>;

    /// A driver for the family of `run`, if that has had its answer and nothing drives it.
    async fn pick_up(&self, _run: &str) -> Result<Option<Box<dyn Driver>>> {
        Ok(None)
    }

    /// The executor that `run` was given on this machine.
    fn options_of(&self, _run: &Alias) -> Result<ExecutorOptions> {
        Ok(ExecutorOptions::default())
    }

    /// With no `roles`, the run keeps its own.
    async fn resume(
        &self,
        run: &str,
        roles: Option<Roles>,
        budget: Option<Bounds>,
    ) -> Result<Started>;

    /// A steer also reaches the run's live descendants.
    async fn command(&self, run: &str, command: Command) -> Result<RunView>;

    /// Takes only a whole id, since once a run is gone its id may be a part of another's. Refuses a
    /// run that could still go on, and returns the bytes that were freed.
    async fn remove(&self, run: &str) -> Result<u64>;

    /// Removes the blobs that no run names, and returns the bytes that were freed.
    async fn sweep(&self, sweep: Sweep) -> Result<u64>;

    /// The journal of a run that is at rest, as one that works on copies. Its blobs go `into` there.
    async fn export(&self, run: &str, into: &Blobs) -> Result<History>;

    /// After an error there is no new run. Importing the same twice changes nothing.
    async fn import(
        &self,
        manifest: &Manifest,
        from: &Blobs,
        options: &ExecutorOptions,
    ) -> Result<RunView>;

    async fn runs(&self, query: &PageQuery) -> Result<RunPage>;

    async fn overview(&self, query: &OverviewQuery) -> Result<Overview>;

    /// Asks the forge how the open pull requests of `run`, or of all runs, have ended. A coordinator
    /// does that by itself. A failure is only warned of.
    async fn learn_outcomes(&self, _run: Option<&str>) {}

    async fn usage(&self, query: &UsageQuery) -> Result<UsageReport>;

    async fn status(&self, run: &str, query: StatusQuery) -> Result<RunView>;

    async fn events(&self, run: &str) -> Result<Vec<Entry>>;

    async fn output(&self, run: &str, attempt: AttemptId, from: Cursor) -> Result<Page>;

    async fn results(&self, run: &str, span: Span, checkout: Option<&Checkout>) -> Result<Results>;
}

impl dyn Backend {
    /// The same runs, from the project that `run` was started in. It is absent if this folder is in
    /// another repository than that, or in none.
    pub async fn in_project_of(&self, run: &Run) -> Result<Option<Box<dyn Backend>>> {
        // A fleet has the runs of every repository, and an import may be of any.
        let repository =
            run.spec().metadata.repository.as_ref().filter(|_| !self.was_started_here(run));
        self.in_project_at(repository, &run.spec().prefix).await
    }

    /// The same for the project in the folder `prefix`, of `repository` or else of this one.
    pub async fn in_project_at(
        &self,
        repository: Option<&String>,
        prefix: &str,
    ) -> Result<Option<Box<dyn Backend>>> {
        let Ok(project) = self.project() else { return Ok(None) };
        if let Some(repository) = repository {
            let Ok(checkout) = project.checkout().await else { return Ok(None) };
            if checkout.name().await? != *repository {
                return Ok(None);
            }
        }
        project.beside(prefix).map(|own| self.in_project(own)).transpose()
    }

    pub async fn view(&self, run: &str) -> Result<RunView> {
        self.status(run, StatusQuery::default()).await
    }

    /// The view without its history.
    pub async fn summary(&self, run: &str) -> Result<RunView> {
        self.status(run, StatusQuery { after: None, skip: u32::MAX as usize }).await
    }

    pub async fn record(&self, run: &str) -> Result<Record> {
        Record::replay(&self.events(run).await?).map_err(|error| Error::Refused(error.to_string()))
    }

    /// All that is stored after `cursor`, which moves on only if all of it could be read.
    pub async fn new_output(
        &self,
        run: &str,
        attempt: AttemptId,
        cursor: &mut Cursor,
    ) -> Result<Vec<Chunk>> {
        let (mut chunks, mut next) = (Vec::new(), *cursor);
        loop {
            let page = self.output(run, attempt, next).await?;
            next = page.next;
            if page.chunks.is_empty() {
                *cursor = next;
                return Ok(chunks);
            }
            chunks.extend(page.chunks);
        }
    }
}
