//! The team's config: the layer of settings that a fleet keeps for everyone.

use std::collections::BTreeMap;

use hexfleet_kernel::{BlobId, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::blobs::Hasher;

/// One version's content. It is stored as a blob, so it is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TeamFiles {
    /// The text of a `config.yaml`.
    pub config: Option<String>,
    /// The text of each graph, by its name.
    pub graphs: BTreeMap<String, String>,
    /// A stored blob: a tar of the files that each attempt finds in its HOME.
    pub harness: Option<BlobId>,
}

impl TeamFiles {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The id of the blob that holds them.
    pub fn digest(&self) -> BlobId {
        Hasher::of(&crate::to_json(self))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TeamVersion {
    /// Counts from 1.
    pub version: u32,
    pub at_ms: Timestamp,
    /// The admin who pushed it. Absent if a coordinator loaded it from its `--team-config`.
    pub pushed_by: Option<String>,
    /// It is the same for two versions that have the same files.
    pub digest: BlobId,
    /// How it differs from the version before it, for people to read.
    pub changes: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TeamQuery {
    /// By default it is the latest.
    pub version: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TeamConfig {
    /// Absent if the fleet has never had a team's config.
    pub version: Option<u32>,
    pub files: TeamFiles,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TeamPush {
    /// The version that is in force now.
    #[serde(flatten)]
    pub current: TeamVersion,
    /// It is false if that version had the same files already.
    pub is_new: bool,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TeamHistory {
    /// Latest first.
    pub versions: Vec<TeamVersion>,
}
