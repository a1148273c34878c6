//! Requests and answers of the HTTP API. A coordinator describes its routes at `/v1/openapi.json`.

pub mod access;
pub mod audit;
pub mod batches;
pub mod channels;
pub mod issues;
pub mod launches;
pub mod people;
pub mod pool;
mod priority;
pub mod retries;
pub mod sign_in;
pub mod team;
pub mod triggers;

use std::num::NonZeroU32;
use std::sync::Arc;

use hexfleet_kernel::BlobId;
use hexfleet_kernel::config::Roles;
use hexfleet_kernel::delivery::Story;
use hexfleet_kernel::files::Files;
use hexfleet_kernel::run::Checkpoint;
use hexfleet_kernel::run::Relation;
use hexfleet_kernel::run::{Place, RunMetadata, RunSpec, Worktree};
use hexfleet_kernel::{Alias, GitId, Input, Plan, RunId, Signal, Timestamp, UnitId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::blobs::{BlobError, Blobs, Content};

/// Marks the answer of a coordinator that could not make sure that it has all of the journal.
pub const STALE_HEADER: &str = "hexfleet-stale";
/// Holds [`crate::dispatch::PROTOCOL`], in requests and answers alike.
pub const PROTOCOL_HEADER: &str = "hexfleet-protocol";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewRun {
    /// Chosen by the client, so that a retry starts no second run.
    pub id: RunId,
    pub name: Option<String>,
    pub origin: String,
    pub plan: Plan,
    pub files: Option<Files>,
    pub prefix: String,
    /// The commit to cut a branch for the run from.
    #[serde(default)]
    pub base: Option<GitId>,
    /// A coordinator fills in `owner` and `batch` itself.
    #[serde(flatten)]
    pub metadata: RunMetadata,
    /// What it takes over from an earlier run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Arc<Checkpoint>>,
    /// The blobs that its plan names. They are stored before it is sent.
    #[serde(skip)]
    pub attachments: Vec<Arc<[u8]>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// The space that was freed.
    pub bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("the name {0:?} needs at least one ASCII letter or digit")]
pub struct BadName(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "the story `{story}` is being driven by {run}, or that has just done it; see `hexfleet backlog`. `hexfleet drive --all` takes the stories that are left"
)]
pub struct StoryTaken {
    pub story: UnitId,
    pub run: String,
}

impl NewRun {
    /// For each run that a client has put together. Only the fleet's own runners can vouch for
    /// what they have fetched, and that decides who shares an entry of the cache.
    pub fn drop_claims(&mut self) {
        self.metadata.fetched = None;
    }

    /// It has no files yet.
    pub fn new(origin: String, plan: Plan) -> Self {
        let (id, prefix, metadata) = (RunId(Uuid::new_v4()), String::new(), RunMetadata::default());
        Self {
            id,
            name: None,
            origin,
            plan,
            files: None,
            prefix,
            base: None,
            metadata,
            attachments: Vec::new(),
            checkpoint: None,
        }
    }

    pub async fn store_attachments(&self, blobs: &Blobs) -> Result<(), BlobError> {
        for bytes in &self.attachments {
            blobs.put(Content::Bytes(Arc::clone(bytes))).await?;
        }
        Ok(())
    }

    pub fn blobs(&self) -> Vec<&BlobId> {
        let kept = self.checkpoint.iter().flat_map(|checkpoint| checkpoint.blobs());
        self.plan.blobs(self.files.as_ref()).chain(kept).collect()
    }

    /// Those that no other run may have in hand. A drive's retry has no claim on those that are done.
    pub fn stories(&self) -> Vec<&Story> {
        let is_kept = |story: &Story| {
            self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.keeps(&story.id))
        };
        let driven = self.plan.stories.values().filter(move |story| !is_kept(story));
        driven.chain(&self.plan.story).map(Arc::as_ref).collect()
    }

    /// Whether it may have a story that is done, as a follow-up or a fork may.
    pub fn may_redo_story(&self) -> bool {
        self.plan.story.is_some()
            && self.checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.may_redo_story())
    }

    /// The run's id, unless that turns out to be taken.
    pub fn alias(&self, now: Timestamp) -> Result<Alias, BadName> {
        match &self.name {
            Some(name) => Alias::named(name, now).ok_or_else(|| BadName(name.clone())),
            None => {
                let is_retry = self
                    .checkpoint
                    .as_ref()
                    .is_some_and(|checkpoint| checkpoint.relation != Relation::FollowUp);
                let story = self.plan.story.as_ref().filter(|_| is_retry);
                Ok(Alias::generated(
                    story.map_or(&self.plan.graph.name, |story| story.id.as_str()),
                    self.id,
                    now,
                ))
            }
        }
    }

    pub fn into_spec(self, alias: Alias, place: Place) -> RunSpec {
        let Self { id, origin, plan, mut files, prefix, base, metadata, mut checkpoint, .. } = self;
        // The branch is named for the run, so the snapshot could not name it.
        let worktree = base.map(|base| Worktree::new(&alias, base));
        if let Some(branch) =
            worktree.as_ref().map(|worktree| format!("refs/heads/{}", worktree.branch))
        {
            let snapshots = files.iter_mut().filter_map(|files| files.snapshot.as_mut());
            snapshots.for_each(|snapshot| snapshot.branch = Some(branch.clone()));
            checkpoint
                .iter_mut()
                .for_each(|checkpoint| Arc::make_mut(checkpoint).rename_branch(&branch));
        }
        // Its children inherit these, and their plans may not name them.
        let metadata = metadata.completed_by(&plan);
        RunSpec {
            id,
            alias,
            origin,
            plan,
            place,
            files,
            prefix,
            worktree,
            lineage: None,
            metadata,
            checkpoint,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CommandRequest {
    /// A request that repeats an earlier id changes nothing.
    #[serde(default)]
    pub request: Option<Uuid>,
    #[serde(flatten)]
    pub command: Command,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Command {
    Steer {
        text: String,
        /// Reach the agent that is at work, and not only the next.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        now: bool,
    },
    Respond {
        #[serde(default)]
        text: String,
        /// One of the run's `outcomes`, if it has any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        outcome: Option<Signal>,
    },
    /// Adds to its trust.
    Award {
        points: u32,
        #[serde(default)]
        reason: Option<String>,
    },
    Pause,
    Interrupt,
    Resume {
        roles: Option<Roles>,
        /// Replaces bounds of the graph.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        budget: Option<launches::Bounds>,
    },
    Cancel,
}

impl From<Command> for Input {
    fn from(command: Command) -> Self {
        match command {
            Command::Steer { text, now: false } => Self::Steer(text),
            Command::Steer { text, now: true } => Self::SteerNow(text),
            Command::Respond { text, outcome: None } => Self::Respond(text),
            Command::Respond { text, outcome: Some(outcome) } => Self::Choose { outcome, text },
            Command::Award { points, reason } => Self::Award { points, reason },
            Command::Pause => Self::Pause,
            Command::Interrupt => Self::Interrupt,
            Command::Resume { roles, budget } => Self::Resume {
                roles,
                budget: budget.map(|bounds| bounds.settings()).unwrap_or_default(),
            },
            Command::Cancel => Self::Cancel,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StatusQuery {
    /// Holds the answer back, for a second at most, while the run's `seq` is still this.
    pub after: Option<u64>,
    /// How many attempts to leave out of `history`.
    pub skip: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PageQuery {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// Not only the caller's own. A viewer always gets everyone's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub everyone: bool,
    /// Of runs, only those that have driven stories.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stories: bool,
}

/// For a list that keeps its order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Slice {
    /// How many to leave out: the `next` of the page before.
    pub after: u32,
    /// The most to give.
    pub limit: Option<NonZeroU32>,
}

impl Slice {
    /// The page, and the `after` of the next one if there is one.
    pub fn of<T>(
        self,
        all: impl IntoIterator<Item = T>,
        default_limit: usize,
    ) -> (Vec<T>, Option<u32>) {
        let mut rest = all.into_iter().skip(self.after as usize);
        let limit = self.limit.map_or(default_limit, |limit| limit.get() as usize);
        let page: Vec<_> = rest.by_ref().take(limit).collect();
        let next = rest.next().map(|_| self.after + page.len() as u32);
        (page, next)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotQuery {
    /// As in a run's `repository`.
    pub repository: String,
}

/// What recent runs of one repository began from, latest first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotList {
    /// The caller's own, and those that runners have cloned.
    pub snapshots: Vec<Files>,
    /// From other people's checkouts. These may hold unpushed commits, which must not be built on.
    #[serde(default)]
    pub others: Vec<Files>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    /// The coordinator's version.
    pub hexfleet: String,
    #[serde(default = "crate::dispatch::first_protocol")]
    pub protocol: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EventList {
    pub entries: Vec<crate::journal::Entry>,
    /// Give this as `after` for the next page. Absent on the last.
    #[serde(default)]
    pub next: Option<u32>,
}

/// The body of every answer that is not a success.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: String,
}
