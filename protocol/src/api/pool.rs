//! The fleet as a whole: its runners, its queue, and each person's share of it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use hexfleet_kernel::spend::{Cap, CapSetting};
use hexfleet_kernel::{Credential, NodeId, Person, RunnerName, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::{CredentialLimit, Limits};
use crate::models::AllowedModels;
use crate::usage::Spent;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunnerList {
    pub runners: Vec<RunnerView>,
    /// Whether `pool pause` holds all new attempts back.
    #[serde(default)]
    pub paused: bool,
    /// The credentials that an admin has limited.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub credential_limits: BTreeMap<Credential, CredentialLimit>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunnerView {
    pub name: RunnerName,
    pub version: String,
    pub executor: String,
    pub image: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub secrets: BTreeSet<String>,
    /// Those for which it has a gateway. Attempts get a stand-in for each of their keys in `secrets`.
    #[serde(default)]
    pub providers: BTreeSet<String>,
    pub slots: usize,
    pub busy: usize,
    /// How many of those slots each person has.
    #[serde(default)]
    pub used_by: BTreeMap<Person, usize>,
    #[serde(flatten)]
    pub limits: Limits,
    /// It takes no more work, since it was drained or is shutting down.
    pub draining: bool,
    /// Why it takes no work for now.
    #[serde(default)]
    pub trouble: Option<String>,
    /// The entries of its cache, with the one that was used last first. It lists up to 50.
    #[serde(default)]
    pub cache: Vec<CacheEntryView>,
}

/// What one `setup` has left, as a runner keeps it for `sandbox.cache`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CacheEntryView {
    /// The start of its key.
    pub key: String,
    pub repository: String,
    /// Absent if the entry is shared.
    pub owner: Option<Person>,
    pub image: Option<String>,
    pub bytes: u64,
    /// How long its `setup` takes from nothing.
    pub cold_start_ms: u64,
    pub last_used_ms: Timestamp,
}

/// What becomes of a drained runner's attempts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Drain {
    /// They are stopped, and others carry on from their work. Otherwise they finish.
    pub now: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sweep {
    /// Spares no recent upload. A run that is about to name one uploads it again.
    pub all: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PoolView {
    /// Who has stopped new attempts, if anyone has.
    pub paused_by: Option<String>,
    pub slots: usize,
    pub busy: usize,
    /// For those who have none of their own.
    pub daily_budget: Cap,
    pub people: Vec<ShareView>,
    #[serde(default)]
    pub models: AllowedModels,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShareView {
    pub name: Person,
    pub weight: NonZeroU16,
    /// The slots that they hold.
    pub running: usize,
    pub waiting: usize,
    pub daily_budget: Cap,
    /// Since midnight, UTC.
    pub today: Spent,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum PoolCommand {
    Pause,
    Resume,
    /// What is left out stays as it is.
    Set {
        /// Absent for the budget of all who have none of their own.
        person: Option<Person>,
        /// First forgets the person's own weight and budget.
        #[serde(default)]
        reset: bool,
        weight: Option<NonZeroU16>,
        #[serde(default)]
        daily_budget: Vec<CapSetting>,
    },
    /// Allows only the models that match one of `patterns`. `*` alone lifts the limit.
    LimitModels {
        patterns: Vec<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueView {
    #[serde(flatten)]
    pub pool: PoolView,
    /// In the order in which fair share would serve them, if no attempt ended meanwhile.
    pub queue: Vec<QueuedRun>,
    pub next: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueuedRun {
    pub run_id: String,
    pub owner: Person,
    pub priority: i32,
    pub node: NodeId,
    pub since_ms: Timestamp,
    pub waiting_for: String,
}

/// Entries of the pool's own journal: tokens, secrets' names, shares, pauses and drains.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PoolLog {
    pub entries: Vec<serde_json::Value>,
    pub next: Option<u32>,
}
