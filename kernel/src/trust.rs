//! The numbers of the trust ledger. `run/policy/trust.rs` finds what is deducted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const MAX_SCORE: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrustRules {
    pub start: u32,
    pub levels: Levels,
    pub deductions: Deductions,
}

/// The score from which each level holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Levels {
    /// L1 edits files.
    pub edit: u32,
    /// L2 also runs commands, and spawns.
    pub run: u32,
    /// L3 may have its work pushed, or a pull request opened.
    pub push: u32,
    /// L4 may merge.
    pub merge: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deductions {
    pub missed_delivery: u32,
    pub contradicted_claim: u32,
    pub invented_work: u32,
    pub tampering: u32,
    /// Instead of any of those.
    pub self_reported: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Breach {
    MissedDelivery,
    ContradictedClaim,
    InventedWork,
    Tampering,
    SelfReported,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deduction {
    pub breach: Breach,
    pub points: u32,
    pub evidence: String,
    /// Whether it also pays for a claim that the tests pass. Absent in what earlier releases stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settles_claim: Option<bool>,
}

/// A run's ledger.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Trust {
    pub score: u32,
    /// From 0, at which the run stops, to 4.
    pub level: u8,
    pub deductions: Vec<Deduction>,
    pub awarded: u32,
}

impl Default for TrustRules {
    fn default() -> Self {
        Self { start: 50, levels: Levels::default(), deductions: Deductions::default() }
    }
}

impl Default for Levels {
    fn default() -> Self {
        Self { edit: 20, run: 40, push: 70, merge: 90 }
    }
}

impl Default for Deductions {
    fn default() -> Self {
        Self {
            missed_delivery: 5,
            contradicted_claim: 8,
            invented_work: 13,
            tampering: 21,
            self_reported: 3,
        }
    }
}

impl TrustRules {
    pub(crate) fn problem(&self) -> Option<String> {
        if self.levels.rising().is_sorted() && self.levels.merge.max(self.start) <= MAX_SCORE {
            return None;
        }
        Some(format!(
            "`trust` needs a `start` of up to {MAX_SCORE}, and levels that rise from `edit` to `merge` within that"
        ))
    }

    pub(crate) fn deduction(&self, breach: Breach, evidence: String) -> Deduction {
        let points = match breach {
            Breach::MissedDelivery => self.deductions.missed_delivery,
            Breach::ContradictedClaim => self.deductions.contradicted_claim,
            Breach::InventedWork => self.deductions.invented_work,
            Breach::Tampering => self.deductions.tampering,
            Breach::SelfReported => self.deductions.self_reported,
        };
        Deduction { breach, points, evidence, settles_claim: Some(true) }
    }

    pub(crate) fn level_at(&self, score: u32) -> u8 {
        self.levels.rising().into_iter().filter(|&from| score >= from).count() as u8
    }
}

impl Levels {
    fn rising(self) -> [u32; 4] {
        [self.edit, self.run, self.push, self.merge]
    }
}

impl Trust {
    /// The level from which agents may run commands.
    pub const RUNS: u8 = 2;
    /// The level from which work may be pushed, and a pull request opened.
    pub const PUSHES: u8 = 3;
    pub const MERGES: u8 = 4;
}
