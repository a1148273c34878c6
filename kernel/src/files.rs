//! A run's files at one moment, described without git.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlobId, GitId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Files {
    /// The working tree, with its untracked, unignored files.
    pub tree: GitId,
    /// Absent when the files never leave the user's checkout.
    pub snapshot: Option<Snapshot>,
}

/// What it takes to rebuild a checkout elsewhere.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    /// The staged tree.
    pub index: GitId,
    /// Absent before the first commit.
    pub head: Option<GitId>,
    /// The ref that HEAD names, such as `refs/heads/main`. Absent when detached.
    pub branch: Option<String>,
    /// Git packs, oldest first, that together hold every object.
    pub packs: Vec<BlobId>,
    /// Other refs, and the settings that git needs to read the files the same way.
    pub repository: BlobId,
}

impl Files {
    pub fn blobs(&self) -> impl Iterator<Item = &BlobId> {
        self.snapshot.iter().flat_map(|s| s.packs.iter().chain([&s.repository]))
    }
}

/// One path that differs between two trees.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// From the repository's root. One that is not UTF-8, or starts with `"`, is quoted and escaped.
    pub path: String,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
}

/// An earlier run's work that a run starts with, and answers for as for its own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Carried {
    /// The commit that it lies on.
    pub base: GitId,
    pub work: Vec<Change>,
    /// What checks have left lying about.
    pub artefacts: Vec<Change>,
}

impl Change {
    pub fn kind(&self) -> &'static str {
        match (&self.old, &self.new) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileVersion {
    /// In git's octal, such as `100644`.
    pub mode: String,
    pub id: GitId,
}
