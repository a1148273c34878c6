//! Where runs live: on this machine or on a fleet. Each verb is written once, against [`Backend`].

mod cloned;
mod fleet;
mod local;

use async_trait::async_trait;
use hexfleet_kernel::{Alias, AttemptId, Files, GitId, Roles, Run};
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

use crate::args::LocalArgs;
use crate::error::{Error, Result};
pub(crate) use cloned::Cloned;
pub(crate) use fleet::{Fleet, retry_read, retry_write};
pub(crate) use local::{Driver, Local};

/// A run that is about to start.
pub(crate) struct Launch {
    /// It has no files yet.
    pub(crate) new: NewRun,
    pub(crate) local: LocalArgs,
    pub(crate) worktree: Option<WorktreeRequest>,
}

#[derive(Clone, Default)]
pub(crate) struct WorktreeRequest {
    pub(crate) base: String,
    pub(crate) init: Option<String>,
    /// Even a local run is to work on a copy, and have no branch.
    pub(crate) is_copy: bool,
    /// A copy starts with this applied to `base`.
    pub(crate) patch: Vec<u8>,
}

impl WorktreeRequest {
    pub(crate) fn copy_of(base: &GitId, patch: Vec<u8>) -> Self {
        Self { base: base.to_string(), init: None, is_copy: true, patch }
    }

    /// A copy has no slot to initialise. Its counterpart is `setup`, on each cold workspace.
    async fn for_copy(&self, checkout: &Checkout, new: &mut NewRun) -> Result<()> {
        new.base = Some(checkout.commit(&self.base).await?);
        if let Some(init) = &self.init {
            new.plan.sandbox.setup = Some(init.split_whitespace().map(str::to_owned).collect());
        }
        Ok(())
    }
}

/// Gives `new` its first files, for a run that works on copies, unless it has them already.
async fn take_snapshot(
    checkout: &Checkout,
    new: &mut NewRun,
    worktree: Option<&WorktreeRequest>,
    known: &[Files],
    blobs: &Blobs,
) -> Result<()> {
    if new.files.is_some() {
        return Ok(());
    }
    if let Some(worktree) = worktree {
        worktree.for_copy(checkout, new).await?;
    }
    let mut taken =
        checkout.snapshot(new.base.as_ref(), &new.plan.kept_paths(), known, blobs).await?;
    taken.warnings.iter().for_each(crate::console::warning);
    if let Some(copy) = worktree.filter(|worktree| worktree.is_copy)
        && let Some(base) = new.base.take()
        && !copy.patch.is_empty()
    {
        checkout.patch(&mut taken.files, &base, &copy.patch, blobs).await?;
    }
    new.files = Some(taken.files);
    Ok(())
}

async fn copy_blobs(history: &History, from: &Blobs, to: &Blobs) -> Result<()> {
    for id in history.blobs() {
        from.copy_to(to, id).await?;
    }
    Ok(())
}

/// Two sets of files that a run has had. By default, its first and its latest.
#[derive(Default)]
pub(crate) struct Span {
    pub(crate) from: Option<Files>,
    pub(crate) to: Option<Files>,
}

impl Span {
    fn within(self, RunFiles { start, latest }: RunFiles) -> Option<(Files, Files)> {
        self.from.or(start).zip(self.to.or(latest))
    }
}

pub(crate) struct Started {
    pub(crate) view: RunView,
    /// A local run moves only while this runs.
    pub(crate) driver: Option<Driver>,
}

/// `run` is any name that a user may give. [`RunView::run_id`] is one that will keep its meaning.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// After an error there is no run.
    async fn create(&self, launch: Launch) -> Result<Started>;
    /// Starts a run on a copy. The files of `new`, and any that it carries, are those of `earlier`.
    async fn continue_from(&self, earlier: &Run, new: NewRun, local: LocalArgs) -> Result<Started>;

    /// The executor that `run` was given on this machine.
    fn options_of(&self, _run: &Alias) -> Result<LocalArgs> {
        Ok(LocalArgs::default())
    }

    /// With no `roles`, the run keeps its own.
    async fn resume(&self, run: &str, roles: Option<Roles>) -> Result<Started>;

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
        options: &LocalArgs,
    ) -> Result<RunView>;

    async fn runs(&self, query: &PageQuery) -> Result<RunPage>;

    async fn overview(&self, query: &OverviewQuery) -> Result<Overview>;

    async fn usage(&self, query: &UsageQuery) -> Result<UsageReport>;

    async fn status(&self, run: &str, query: StatusQuery) -> Result<RunView>;

    async fn events(&self, run: &str) -> Result<Vec<Entry>>;

    async fn output(&self, run: &str, attempt: AttemptId, from: Cursor) -> Result<Page>;

    async fn results(&self, run: &str, span: Span, checkout: Option<&Checkout>) -> Result<Results>;
}

impl dyn Backend {
    pub(crate) async fn view(&self, run: &str) -> Result<RunView> {
        self.status(run, StatusQuery::default()).await
    }

    pub(crate) async fn record(&self, run: &str) -> Result<Record> {
        Record::replay(&self.events(run).await?).map_err(|error| Error::Refused(error.to_string()))
    }

    /// All that is stored after `cursor`, which moves on only if all of it could be read.
    pub(crate) async fn new_output(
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
