//! What the engine needs of the place that keeps runs: a folder of files, or a stream.

use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_kernel::family::{Relative, RunLookup};
use hexfleet_kernel::run::{Rejection, RunSpec};
use hexfleet_kernel::{Alias, Run, RunId};
use hexfleet_protocol::api::{NewRun, StoryTaken};
use hexfleet_protocol::journal::{Cause, Entry};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::RunRow;

use crate::Clock;

/// The journals of all runs. Methods that only read leave nothing behind in a crash.
#[async_trait]
pub trait Journal: RunLookup + Sync {
    /// How this back end names one run.
    type Key: Send + Sync;
    type Error: From<Rejection> + From<TransferError> + Display + Send;
    type StoryLock;

    fn refuse(refusal: Refusal) -> Self::Error;
    /// Whether the same call may succeed later.
    fn is_transient(error: &Self::Error) -> bool;
    fn clock(&self) -> &dyn Clock;
    fn key_of(&self, run: &Relative) -> Self::Key;

    /// The run as this process knows it. That may be out of date, until [`Self::catch_up`].
    async fn head(&self, run: &Self::Key) -> Result<Head, Self::Error>;
    /// Afterwards, reads show all that any process had stored before the call.
    async fn catch_up(&self) -> Result<(), Self::Error>;
    async fn entries(&self, run: &Self::Key) -> Result<Vec<Entry>, Self::Error>;
    /// The rows that may hold a story of `new`, without that of `new` itself.
    fn story_rows(&self, new: &NewRun) -> Result<Vec<RunRow>, Self::Error>;
    /// The run that an earlier import of `run` made, or `run` itself if it began here.
    fn copy_of(&self, run: &Relative) -> Result<Option<Self::Key>, Self::Error>;
    /// Fails for a run that only a newer hexfleet can read, since that run may be live.
    async fn outline(&self, run: &Self::Key) -> Result<Outline<Self::Key>, Self::Error>;

    /// Stores `entry` if the run's journal ends at the position `after`, which is 0 for a new run.
    /// Returns `None` if another entry came first, and [`Self::head`] then shows that one.
    ///
    /// On success the entry outlasts any crash. After a crash or an error it is stored whole or
    /// not at all, and it may still land later.
    async fn append(
        &self,
        run: &Self::Key,
        after: u64,
        entry: &Entry,
    ) -> Result<Option<Arc<Record>>, Self::Error>;

    /// Returns whether the alias is now the claimant's. A crash before the run's first entry
    /// leaves an alias that names nothing.
    async fn claim_alias(&self, alias: &Alias, claim: &Claim<'_>) -> Result<bool, Self::Error>;

    /// Keeps other new runs from the stories of `new`, until its first entry shows that it has
    /// them. If that entry never comes, as after a crash, the stories come free by themselves.
    async fn lock_stories(&self, new: &NewRun, by: &Cause) -> Result<Self::StoryLock, Self::Error>;

    /// Gives a child its name and its place to work, ahead of its first entry. It is called again
    /// after a crash, and must then replace or reuse what it had made.
    async fn prepare_child(
        &self,
        parent: &Self::Key,
        child: &mut RunSpec,
    ) -> Result<(), Self::Error>;

    /// Removes one run, and returns about how many bytes that freed. A crash leaves the run whole
    /// or gone, and never damaged.
    async fn erase(&self, run: &Self::Key, by: &Cause) -> Result<u64, Self::Error>;
}

/// A run, and the position at which its journal ends.
#[derive(Clone)]
pub struct Head {
    pub record: Arc<Record>,
    pub position: u64,
}

impl AsRef<Run> for Head {
    fn as_ref(&self) -> &Run {
        self.record.run()
    }
}

/// Who wants an alias.
pub struct Claim<'a> {
    pub run: RunId,
    pub cause: &'a Cause,
    /// An imported run may take the alias of a removed one. A new run may not.
    pub is_import: bool,
    /// The run's branch will be named for the alias, so that name must be free too.
    pub needs_branch: bool,
}

/// What a removal needs to know of a run. The relatives are those that are still kept.
pub struct Outline<Key> {
    /// A damaged run cannot.
    pub can_go_on: bool,
    pub parent: Option<String>,
    pub children: Vec<Key>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it can still go on; cancel it first")]
    Unfinished,
    #[error("it goes with its parent; remove {0}")]
    HasParent(String),
    #[error(transparent)]
    StoryTaken(StoryTaken),
    #[error("every name is taken")]
    NoAlias,
}
