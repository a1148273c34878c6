//! The pull request or the branch that a run was started on, and whether it comes from outside.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::{Files, GitId};

/// How a cloned commit differs from the branch that it is meant for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// That branch's name.
    pub target: String,
    pub head: GitId,
    /// Where the two histories part. If they share no commit, it is the target's tip.
    pub merge_base: GitId,
    /// From `merge_base` to `head`, cut down to what a prompt can hold.
    pub diff: String,
}

/// Changes that somebody has made before the run, and that its first files hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Contribution {
    pub comparison: Comparison,
    /// The target's own files, if no branch or tag has the head commit. Its author then need have no
    /// right to the repository, so images are built from these, and the run gets no secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_files: Option<Files>,
}

impl Plan {
    /// Whether the run works on a commit that nobody who may push has put on a branch.
    pub fn is_outside(&self) -> bool {
        self.target_files().is_some()
    }

    /// Present only for a commit from outside.
    pub fn target_files(&self) -> Option<&Files> {
        self.contribution.as_ref()?.target_files.as_ref()
    }
}
