//! Requests of the HTTP API. `docs/api.md` lists its routes.

use std::collections::{BTreeMap, BTreeSet};

use hexfleet_kernel::{
    Alias, Files, GitId, Input, Place, Plan, Roles, RunId, RunSpec, RunnerName, Timestamp, Worktree,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Marks the answer of a coordinator that could not make sure that it has all of the journal.
pub const STALE_HEADER: &str = "hexfleet-stale";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removed {
    /// The space that was freed.
    pub bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("the name {0:?} needs at least one ASCII letter or digit")]
pub struct BadName(String);

impl NewRun {
    /// The run's id, unless that turns out to be taken.
    pub fn alias(&self, now: Timestamp) -> Result<Alias, BadName> {
        match &self.name {
            Some(name) => Alias::named(name, now).ok_or_else(|| BadName(name.clone())),
            None => Ok(Alias::generated(&self.plan.graph.name, self.id, now)),
        }
    }

    pub fn into_spec(self, alias: Alias, place: Place) -> RunSpec {
        let Self { id, origin, plan, mut files, prefix, base, name: _ } = self;
        // The branch is named for the run, so the snapshot could not name it.
        let worktree = base.map(|base| Worktree::new(&alias, base));
        if let Some((snapshot, worktree)) =
            files.as_mut().and_then(|files| files.snapshot.as_mut()).zip(worktree.as_ref())
        {
            snapshot.branch = Some(format!("refs/heads/{}", worktree.branch));
        }
        RunSpec { id, alias, origin, plan, place, files, prefix, worktree }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandRequest {
    /// A request that repeats an earlier id changes nothing.
    #[serde(default)]
    pub request: Option<Uuid>,
    #[serde(flatten)]
    pub command: Command,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Command {
    Steer { text: String },
    Respond { text: String },
    Pause,
    Interrupt,
    Resume { roles: Option<Roles> },
    Cancel,
}

impl From<Command> for Input {
    fn from(command: Command) -> Self {
        match command {
            Command::Steer { text } => Self::Steer(text),
            Command::Respond { text } => Self::Respond(text),
            Command::Pause => Self::Pause,
            Command::Interrupt => Self::Interrupt,
            Command::Resume { roles } => Self::Resume { roles },
            Command::Cancel => Self::Cancel,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StatusQuery {
    /// Holds the answer back, for a second at most, while the run's `seq` is still this.
    pub after: Option<u64>,
    /// How many attempts to leave out of `history`.
    pub skip: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageQuery {
    pub after: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunnerList {
    pub runners: Vec<RunnerView>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunnerView {
    pub name: RunnerName,
    pub version: String,
    pub executor: String,
    pub image: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub secrets: BTreeSet<String>,
    pub slots: usize,
    pub busy: usize,
    /// It takes no more work, since it was drained or is shutting down.
    pub draining: bool,
    /// Why it takes no work for now.
    #[serde(default)]
    pub trouble: Option<String>,
}

/// What becomes of a drained runner's attempts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drain {
    /// They are stopped, and others carry on from their work. Otherwise they finish.
    pub now: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sweep {
    /// Spares no recent upload. A run that is about to name one uploads it again.
    pub all: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventList {
    pub entries: Vec<crate::journal::Entry>,
}

/// The body of every answer that is not a success.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: String,
}
