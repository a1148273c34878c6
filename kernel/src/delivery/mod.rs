//! Where work comes from and goes to: repositories, stories, and what a delivery pushes.

mod delivered;
mod forges;
mod pull;
mod remote;
pub(crate) mod repair;
mod story;
mod style;

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::delivered::{Delivered, PullRequest};
pub use self::forges::{ForgeKind, ForgeSetting, Forges, NamedForge, Permission};
pub use self::pull::{
    ChangeRequest, ChecksState, FailedCheck, Mergeability, PullState, PullStatus, ReviewReply,
    ReviewThread,
};
pub use self::remote::{Remote, RemoteError};
pub use self::repair::{CaughtUp, Repair, RepairReport};
pub use self::story::{Home, Story, StoryRow, StoryState};
pub use self::style::DeliveryStyle;
pub(crate) use self::style::Names;
use crate::{Alias, GitId, Glob, NodeId, Requirement, Round, Timestamp, Totals};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryMode {
    Branch,
    Pr,
    Merge,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub mode: DeliveryMode,
    /// Where the push goes. Its ref is the target.
    pub remote: Remote,
    /// Other URLs of the same repository, by which its forge can be recognised: the one that
    /// `insteadOf` rewrote, and the one behind an ssh alias.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_as: Vec<Remote>,
    /// The newest commit under the run's base that the target had when the run began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<GitId>,
    /// `hex/RUN` by default.
    pub branch: Option<String>,
    /// The deliveries whose work the run began with.
    #[serde(default)]
    pub builds_on: Vec<Delivered>,
    /// Files that only the commit has, by their paths in the project.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// The folder of the project into which a story's documents are delivered with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub documents: Option<String>,
    /// The run stays open until its pull request is merged or closed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows: bool,
    #[serde(default, skip_serializing_if = "DeliveryStyle::is_default")]
    pub style: DeliveryStyle,
    /// The pull request that a repair pushes to. It opens no other, and merges nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repairs: Option<PullRequest>,
}

/// All that the child which delivers has to know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Shipment")]
pub struct DeliverySpec {
    pub delivery: Delivery,
    pub branch: String,
    pub title: String,
    pub commit_message: String,
    /// The pull request's Markdown, as earlier releases stored it. Beside a `summary` it is only the
    /// commit's message, for an older coordinator that leads during an upgrade.
    pub body: String,
    /// What the pull request is to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<WorkSummary>,
    /// The artefacts, by their paths in the repository.
    pub left_out: Vec<String>,
    /// A fixed time makes a repeat give the same commit.
    pub at: Timestamp,
    /// The commit that the run began at. Absent in what earlier releases stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<GitId>,
    /// The paths that the run's own work has changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// An older commit that the run has moved onto. Unless the target has it, it is someone else's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strayed_to: Option<GitId>,
    /// The graph's `protect`, for changes that only git's index has, and the files do not show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<Glob>,
    /// The names of the secrets that the run's attempts were given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// What a repair began from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caught_up: Option<CaughtUp>,
}

/// The facts about accepted work that its pull request gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkSummary {
    pub run: Alias,
    /// The number of the issue that the work was for.
    pub closes: Option<u64>,
    /// The results of the nodes in the graph's `pull_request`.
    pub results: Vec<(NodeId, String)>,
    /// The closeout's summary or the last message, if there are no `results`.
    pub summary: Option<String>,
    pub evidence: Vec<Proof>,
    /// The last messages of the required reviewers.
    pub reviews: String,
    pub rounds: Vec<Round>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waivers: Vec<crate::Waiver>,
    /// The findings whose checks confirmed them, and pass now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counterexamples: Vec<crate::Finding>,
    /// With that of the runs which it retries.
    pub spend: Totals,
    pub attempts: u32,
}

/// A requirement of acceptance that the work has met.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub requirement: Requirement,
    /// The delivery runs this check again, on a clean copy of its commit.
    pub is_rechecked: bool,
}

/// What a runner does at a forge. Each is safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ForgeTask {
    /// Finds out whether the delivery's logins will do. It changes nothing.
    /// `secrets` are the names of those that the run's attempts get.
    CheckAccess { delivery: Box<Delivery>, secrets: Vec<String> },
    /// Makes a repair's first files: its branch as origin has it, with the target merged in if asked.
    /// A delivery that has no branch yet gets its target's files.
    CatchUp { delivery: Box<Delivery>, merges_target: bool },
    /// Makes the commit. The run's files become exactly those of that.
    Commit(Arc<DeliverySpec>),
    /// Pushes the commit, unless the target is no longer the one that was merged.
    Publish(Arc<DeliverySpec>, Delivered),
    /// Only looks how far a `Publish` got that gave no answer, or failed.
    Confirm(Arc<DeliverySpec>, Delivered),
    /// Tells a story's issue why it is blocked, and what sent its work back.
    ReportBlocked { remote: Remote, issue: u64, why: String, feedback: String },
    /// The same before protocol 5. `marker` tells the comment from the issue's others.
    Comment { remote: Remote, issue: u64, marker: String, body: String },
}

impl Delivery {
    pub fn new(mode: DeliveryMode, remote: Remote) -> Self {
        Self {
            mode,
            remote,
            known_as: Vec::new(),
            published: None,
            branch: None,
            builds_on: Vec::new(),
            files: BTreeMap::new(),
            documents: None,
            follows: false,
            style: DeliveryStyle::default(),
            repairs: None,
        }
    }

    /// Whether the commit is pushed straight to the target, where no rule forbids that.
    pub fn pushes_to_target(&self) -> bool {
        self.mode == DeliveryMode::Merge && !self.follows && self.repairs.is_none()
    }

    /// Every URL by which the repository is known, that of the push first.
    pub fn urls(&self) -> Vec<Remote> {
        [&self.remote].into_iter().chain(&self.known_as).cloned().collect()
    }
}

impl ForgeTask {
    pub fn remote(&self) -> &Remote {
        match self {
            Self::Commit(spec) | Self::Publish(spec, _) | Self::Confirm(spec, _) => {
                &spec.delivery.remote
            }
            Self::CheckAccess { delivery, .. } | Self::CatchUp { delivery, .. } => &delivery.remote,
            Self::ReportBlocked { remote, .. } | Self::Comment { remote, .. } => remote,
        }
    }
}
