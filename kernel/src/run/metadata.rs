//! Whose a run is, and where it belongs. No route or bound depends on this.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BatchId, Fetched, Person};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Filing")]
pub struct RunMetadata {
    /// Absent in a local run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Person>,
    /// Among its owner's runs, the highest goes first.
    pub priority: i32,
    /// What `usage` calls its repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The others that it touches, such as submodules. Access rules cover them all.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub other_repositories: BTreeSet<String>,
    /// Present if it began from a clone of this ref, whose config it then keeps.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<BatchPosition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fetched: Option<Fetched>,
}

/// A run's place in its batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Seat")]
pub struct BatchPosition {
    pub id: BatchId,
    /// Counts from 0.
    pub task: usize,
}

impl RunMetadata {
    /// On a fleet, a run that names no owner is the admin's.
    pub fn owner(&self) -> Person {
        self.owner.clone().unwrap_or_else(Person::admin)
    }
}
