//! What parents and children know of each other. The rules of a fork are in `run/`.

mod actions;
mod budget;
mod unit;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::actions::{ChildAction, Family, Found, RunLookup};
pub(crate) use self::unit::Order;
pub use self::unit::{Each, Join, Spawn, Unit};
use crate::ids::millis;
use crate::{
    Alias, BlobId, Change, Closeout, Deduction, Delivered, Disposition, Files, Finding, Glob,
    LeftOut, NodeId, RunId, Totals, UnitId,
};

/// How many generations a run may have below it.
pub(crate) const MAX_DEPTH: u32 = 4;
/// How many runs all of those may hold.
pub(crate) const MAX_DESCENDANTS: u32 = 1000;

/// A run, by both its names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Relative {
    pub id: RunId,
    pub alias: Alias,
}

/// A child's place in its family.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lineage {
    pub parent: Relative,
    /// The run that a person started.
    pub root: RunId,
    pub unit: UnitId,
    /// 1 for a child of the root.
    pub depth: u32,
    /// How many descendants it may have.
    pub allowance: u32,
    pub owns: Option<Vec<Glob>>,
    /// The work of its needs, which it merges before anything else.
    pub inherits: Vec<Part>,
    /// Its needs have been followed to their merge, and repairs and people may have changed them. So it
    /// fetches the target for its first files, and inherits nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_from_target: bool,
    /// Some ancestor delivers, or speaks to a forge.
    #[serde(default)]
    pub uses_forge: bool,
    /// Its `elapsed` bound, had none of its ancestors' time been used. Absent if they have no bound.
    #[serde(
        default,
        rename = "full_elapsed_ms",
        with = "millis::optional",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<u64>")]
    pub full_elapsed: Option<Duration>,
    /// All that the owner had said to its ancestors when it began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guidance: Vec<String>,
}

/// One child's work, ready to be merged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub unit: UnitId,
    pub start: Files,
    pub end: Files,
    /// Turn `end` into what counts, without the child's notes and its checks' artefacts.
    pub corrections: Vec<Change>,
}

impl Part {
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &BlobId> {
        self.start.blobs().chain(self.end.blobs())
    }
}

/// A part that does not merge with the files and the parts before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Conflict {
    pub unit: UnitId,
    pub paths: Vec<String>,
}

/// How a child ended, by its journal. Only `findings` and parts of `closeout` are an agent's word.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// Absent if it never came to be, or cannot be read.
    pub run: Option<Alias>,
    pub disposition: Disposition,
    pub why: Option<String>,
    pub closeout: Closeout,
    pub findings: Vec<Finding>,
    /// Absent if it changed nothing that counts.
    pub part: Option<Part>,
    /// The paths that it changed and does not own.
    pub strays: Vec<String>,
    /// The files and commits that its closeout names, and that are not its work.
    pub invented: Vec<String>,
    /// By model, with its descendants'.
    pub spend: BTreeMap<String, Totals>,
    #[serde(rename = "elapsed_ms", with = "millis")]
    #[schemars(with = "u64")]
    pub elapsed: Duration,
    pub deductions: Vec<Deduction>,
    pub descendants: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered: Option<Delivered>,
    /// The last that sent its work back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback: Option<String>,
    /// What it made that `part`, or its delivery, does not hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// It was to deliver, and found nothing to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unchanged: bool,
    /// It began a push, and could not find out whether that landed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_push_in_doubt: bool,
    /// What its agents have said that they assumed, if its family's work needs approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assumptions: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<crate::Obstacle>,
    /// How it ended, in a person's terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
    /// It has succeeded because its task needed no work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_already_done: bool,
    /// What the owner has said to it, and to its descendants.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guidance: Vec<String>,
    /// The documents that were delivered with its story, by their paths in the project.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub documents: BTreeMap<String, String>,
    /// Present if it was to repair a pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<crate::RepairReport>,
    pub children: Vec<Member>,
}

impl Report {
    pub(crate) fn blobs(&self) -> Vec<&BlobId> {
        let kept = self.repair.iter().flat_map(|repair| &repair.checkpoint);
        self.part.iter().flat_map(Part::blobs).chain(kept.flat_map(|kept| kept.blobs())).collect()
    }

    /// For a child that has no journal to tell from.
    pub fn lost(why: String) -> Self {
        Self {
            run: None,
            disposition: Disposition::Failed,
            why: Some(why),
            closeout: Closeout::default(),
            findings: Vec::new(),
            part: None,
            strays: Vec::new(),
            invented: Vec::new(),
            spend: BTreeMap::new(),
            elapsed: Duration::ZERO,
            deductions: Vec::new(),
            descendants: 0,
            delivered: None,
            feedback: None,
            left_out: Vec::new(),
            is_unchanged: false,
            is_push_in_doubt: false,
            assumptions: Vec::new(),
            obstacle: None,
            explanation: None,
            was_already_done: false,
            guidance: Vec::new(),
            documents: BTreeMap::new(),
            repair: None,
            children: Vec::new(),
        }
    }
}

/// A row of a family's table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub unit: UnitId,
    /// The `spawn` node that it came from, and at which visit.
    pub node: NodeId,
    pub visit: u32,
    pub run_id: Option<Alias>,
    pub branch: Option<String>,
    pub state: MemberState,
    /// What it is at, what it waits for, or why it did not pass.
    pub detail: Option<String>,
    /// How it ended, in a person's terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
    /// With its descendants'.
    pub spend: Totals,
    pub has_changes: bool,
    pub children: Vec<Member>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MemberState {
    /// For its needs, or for its turn.
    Waiting,
    Running,
    /// `detail` is its question.
    Asking,
    Paused,
    Passed,
    /// It passed at an earlier visit.
    Reused,
    /// It succeeded, and the join does not take its work.
    Refused,
    Failed,
    Cancelled,
    /// It never started.
    Skipped,
}

impl MemberState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Asking => "asking",
            Self::Paused => "paused",
            Self::Passed => "passed",
            Self::Reused => "reused",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
        }
    }
}

impl Member {
    /// All of `members` and their descendants, each with its depth from 0, parents first.
    pub fn flatten(members: &[Self]) -> Vec<(usize, &Self)> {
        let mut all = Vec::new();
        for member in members {
            all.push((0, member));
            let below = Self::flatten(&member.children);
            all.extend(below.into_iter().map(|(depth, child)| (depth + 1, child)));
        }
        all
    }
}
