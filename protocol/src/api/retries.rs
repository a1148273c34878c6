//! Requests to go on from runs that have stopped. Launches hold them, so they are a stored format.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::DeliveryMode;
use hexfleet_kernel::files::{Change, Files};
use hexfleet_kernel::plan::Harness;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::launches::{Bounds, OwnFiles};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RetryRequest {
    /// The answer to the run's question, the reason for `waive`, or else guidance for its next agent.
    pub note: Option<String>,
    /// Go back to just before this attempt, or this node's last visit. With `files`, it is the node
    /// that gets those.
    pub from: Option<String>,
    /// Replaces bounds of the graph.
    pub budget: Option<Bounds>,
    /// A `WORKER` or `WORKER:MODEL` for each of these roles.
    pub roles: BTreeMap<String, String>,
    /// The reviews and findings to overrule, by node or by id.
    pub waive: Vec<String>,
    /// Agents' questions wait for an answer.
    pub questions: bool,
    /// Another way to deliver, for a run that delivers.
    pub deliver: Option<DeliveryMode>,
    pub files: Option<HandEdits>,
    /// Run `setup` from nothing, and replace its entry of the cache.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_cache: bool,
}

/// The run's files as a person has edited them. Their blobs are stored first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HandEdits {
    /// The tree of the run's latest files, which `changes` lead from.
    pub from: GitId,
    pub files: Files,
    pub changes: Vec<Change>,
}

/// The settings that the caller's checkout has now, for runs that were started from one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CheckoutSettings {
    /// They apply only to runs of this `repository` and `prefix`.
    pub repository: String,
    pub prefix: String,
    /// The text of the project's `.hex/config.yaml`.
    pub config: Option<String>,
    /// The harness that its config names, as a stored blob.
    pub harness: Option<Harness>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RetryLaunch {
    pub run: String,
    #[serde(flatten)]
    pub retry: RetryRequest,
    /// Without this, a run that was started from a checkout keeps its config.
    pub checkout: Option<CheckoutSettings>,
    #[serde(flatten)]
    pub own: OwnFiles,
}

/// Starts a batch's failures again, with config that is read afresh.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchRetryLaunch {
    pub batch: String,
    /// Each task goes on from where it stopped. Otherwise it starts from its ref's newest commit.
    #[serde(rename = "continue", default)]
    pub continues: bool,
    /// Replaces bounds of each task's graph.
    pub budget: Option<Bounds>,
    pub max: Option<NonZeroU32>,
    pub batch_budget: Option<Bounds>,
    pub checkout: Option<CheckoutSettings>,
    #[serde(flatten)]
    pub own: OwnFiles,
}
