//! A run's files at one moment, described without git.

mod glob;
mod left_out;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::glob::Glob;
pub use self::left_out::{LeftOut, Omission};
use crate::{BlobId, GitId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Files {
    /// The working tree, with its untracked, unignored files.
    pub tree: GitId,
    /// Absent when the files never leave the user's checkout.
    pub snapshot: Option<Snapshot>,
    /// Absent if it could not be read, and in what earlier releases stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<Box<GitState>>,
}

/// Where git stood when the files were recorded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GitState {
    /// Absent before the first commit.
    pub head: Option<GitId>,
    /// The ref that HEAD names. Absent when detached.
    pub branch: Option<String>,
    /// An operation that was begun and not ended, such as "a rebase".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
    /// The refs, of the stash and of branches, that have gained commits during the run which HEAD lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<String>,
    /// The newest commit among HEAD's first parents that existed before the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rests_on: Option<GitId>,
    /// HEAD when the run began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began_at: Option<GitId>,
    /// `began_at` lacks `rests_on`, as after a switch to an older branch.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_strayed: bool,
    /// For files with no snapshot: the git blob, in the run's folder, that describes the index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<GitId>,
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
    /// Files of which only the tree is known.
    pub fn of_tree(tree: GitId) -> Self {
        Self { tree, snapshot: None, git: None }
    }

    /// The commit that they lay on when they were recorded.
    pub fn head(&self) -> Option<&GitId> {
        match &self.git {
            Some(git) => git.head.as_ref(),
            None => self.snapshot.as_ref()?.head.as_ref(),
        }
    }

    /// The commit from before the run that HEAD has moved onto, if the run did not begin with that.
    pub(crate) fn strayed_to(&self) -> Option<&GitId> {
        self.git.as_ref().filter(|git| git.has_strayed)?.rests_on.as_ref()
    }

    pub(crate) fn unfinished(&self) -> Option<&String> {
        self.git.as_ref()?.unfinished.as_ref()
    }

    pub fn set_aside(&self) -> &[String] {
        self.git.as_ref().map_or(&[], |git| &git.set_aside)
    }
    pub fn blobs(&self) -> impl Iterator<Item = &BlobId> {
        self.snapshot.iter().flat_map(|s| s.packs.iter().chain([&s.repository]))
    }
}

/// What a look at a checkout or a worktree has found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scan {
    pub files: Files,
    pub changes: Vec<Change>,
    /// The added files that a person seems to have made: git tracks them, or they are another's new name.
    pub by_hand: Vec<String>,
    /// What the user should know, but which decides nothing.
    pub notes: Vec<String>,
}

impl Scan {
    pub fn new(files: Files, changes: Vec<Change>) -> Self {
        Self { files, changes, by_hand: Vec::new(), notes: Vec::new() }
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
    /// The files that the earlier run began with. Absent in what earlier releases stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Files>,
    pub work: Vec<Change>,
    /// What checks have left lying about.
    pub artefacts: Vec<Change>,
    /// The work of the earlier run's needs, which it began with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<Change>,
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
