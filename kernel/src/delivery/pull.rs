//! What a forge says of a pull request, in the same words for every forge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullState {
    Open,
    Merged,
    Closed,
}

/// Whether the forge would merge a pull request now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mergeability {
    /// The target's rules are met, or the forge itself refuses a merge that would break them.
    Ready,
    /// A rule of the target is not met, or it is a draft.
    Blocked,
    /// The target's rules want the branch to have the target's latest commit.
    Behind,
    Conflicts,
    /// The forge has yet to work that out.
    Unknown,
}

impl PullState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Merged => "merged",
            Self::Closed => "closed",
        }
    }
}
