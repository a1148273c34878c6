//! What a forge says of a pull request, in the same words for every forge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GitId;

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

/// What one look at a followed pull request has shown. It is journaled whenever it differs from the
/// last, so it holds only what a rule or a prompt needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PullStatus {
    pub state: PullState,
    pub url: String,
    pub head: GitId,
    /// The branch that it merges into.
    pub target: String,
    pub is_branch_gone: bool,
    pub is_draft: bool,
    pub mergeability: Mergeability,
    pub checks: ChecksState,
    /// The checks that are red on `head`, and not on the target.
    pub failed: Vec<FailedCheck>,
    /// The names of those that are red on the target too.
    pub failed_on_target: Vec<String>,
    /// The names of those that were cancelled, or wait for a person.
    pub stopped: Vec<String>,
    /// The standing requests of people who may write.
    pub requests: Vec<ChangeRequest>,
    /// Why the forge did not merge it, when it was last asked to.
    pub refusal: Option<String>,
    /// A person has written on it, other than to approve. This is looked for once it has ended.
    pub is_discussed: bool,
}

/// How far the checks of a pull request's newest commit have got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChecksState {
    /// Neither it nor the target has any.
    None,
    /// It has none yet, and the target has some.
    Expected,
    /// One is running, was cancelled, or waits for a person.
    Pending,
    Passed,
    /// One is red, and is not red on the target.
    Failed,
    /// All have ended, and those that are red are red on the target too.
    FailedOnTarget,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedCheck {
    pub name: String,
    pub url: String,
    /// What the check says of itself, and the end of its job's log.
    pub log: String,
}

/// A submitted review that asks for changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeRequest {
    pub id: String,
    pub author: String,
    pub body: String,
    pub threads: Vec<ReviewThread>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewThread {
    pub id: String,
    /// Such as `src/app.py:12`.
    pub place: Option<String>,
    /// What people who may write have said in it.
    pub text: String,
}

/// What a run has to say to one point of a review.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewReply {
    pub review: String,
    /// Absent for the review's own text, which gets a plain comment.
    pub thread: Option<String>,
    /// The commit that the repair has pushed, if it changed anything.
    pub commit: Option<GitId>,
    /// The agent's words.
    pub text: String,
}

impl ChecksState {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Expected | Self::Pending => "pending",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::FailedOnTarget => "failed on the target too",
        }
    }
}

impl PullStatus {
    /// An open pull request with no checks and no reviews.
    pub fn new(url: String, head: GitId, target: String) -> Self {
        Self {
            state: PullState::Open,
            url,
            head,
            target,
            is_branch_gone: false,
            is_draft: false,
            mergeability: Mergeability::Unknown,
            checks: ChecksState::None,
            failed: Vec::new(),
            failed_on_target: Vec::new(),
            stopped: Vec::new(),
            requests: Vec::new(),
            refusal: None,
            is_discussed: false,
        }
    }

    /// Whether nothing is left to follow.
    pub fn has_ended(&self) -> bool {
        self.state != PullState::Open || self.is_branch_gone
    }
}
