//! What a runner did to ready an attempt's sandbox, and how long that took.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Preparation {
    pub kind: PreparationKind,
    pub result: PreparationResult,
    #[serde(rename = "took_ms", with = "millis")]
    #[schemars(with = "u64")]
    pub took: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PreparationKind {
    /// Of the image, from a Dockerfile or a dev container.
    Build,
    /// `setup`, with a dev container's create commands.
    Setup,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PreparationResult {
    /// The runner had the image or the entry, so nothing ran.
    Hit,
    /// It ran from nothing, since the cache had no entry for it.
    Miss,
    /// It ran on top of an earlier entry.
    Updated,
    /// It ran, and no cache was asked.
    Ran,
    Failed,
}

impl fmt::Display for PreparationResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hit => "came from the cache",
            Self::Miss => "missed the cache, and ran",
            Self::Updated => "updated an earlier entry of the cache",
            Self::Ran => "ran",
            Self::Failed => "failed",
        })
    }
}

impl fmt::Display for PreparationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Build => "build",
            Self::Setup => "setup",
        })
    }
}
