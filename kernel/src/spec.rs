//! What a run starts from. It is the first fact of a journal, so its JSON is a stored format.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Alias, Checkpoint, Files, GitId, Glob, Lineage, Plan, RunId, RunMetadata};

/// What a run starts from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunSpec {
    pub id: RunId,
    pub alias: Alias,
    /// Where the graph came from.
    pub origin: String,
    pub plan: Plan,
    pub place: Place,
    /// Absent outside a git repository.
    pub files: Option<Files>,
    /// The project's folder in the repository: empty, or ending in `/`.
    pub prefix: String,
    /// Present if the run began from a commit, and not from the user's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Worktree>,
    /// Present in a child.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Box<Lineage>>,
    #[serde(flatten)]
    pub metadata: RunMetadata,
    /// What it takes over from an earlier run. That is journaled as an event of its own.
    #[serde(skip)]
    pub checkpoint: Option<Arc<Checkpoint>>,
}

impl RunSpec {
    /// A run on a copy, with no files, owner or parent.
    pub fn new(id: RunId, alias: Alias, plan: Plan) -> Self {
        Self {
            id,
            alias,
            origin: plan.graph.name.clone(),
            plan,
            place: Place::Copy,
            files: None,
            prefix: String::new(),
            worktree: None,
            lineage: None,
            metadata: RunMetadata::default(),
            checkpoint: None,
        }
    }

    pub fn parent(&self) -> Option<RunId> {
        self.lineage.as_ref().map(|lineage| lineage.parent.id)
    }

    /// The first run of its family, which may be itself.
    pub fn root(&self) -> RunId {
        self.lineage.as_ref().map_or(self.id, |lineage| lineage.root)
    }

    /// Whether `path`, from the repository's root, is a file of the project that one of `globs` names.
    pub(crate) fn matches(&self, globs: &[Glob], path: &str) -> bool {
        let inside = path.strip_prefix(&self.prefix);
        inside.is_some_and(|inside| globs.iter().any(|glob| glob.matches(inside)))
    }

    pub(crate) fn depth(&self) -> u32 {
        self.lineage.as_ref().map_or(0, |lineage| lineage.depth)
    }
}

/// The branch that a run has to itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Worktree {
    pub branch: String,
    pub base: GitId,
}

impl Worktree {
    pub fn new(run: &Alias, base: GitId) -> Self {
        Self { branch: format!("hex/{run}"), base }
    }
}

/// Where attempts do their work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Place {
    /// In the user's checkout, which the user may edit meanwhile.
    Checkout,
    /// In a git worktree of that checkout, or for a child in a repository of its own.
    Worktree { root: String },
    /// On copies, which only attempts change.
    Copy,
}
