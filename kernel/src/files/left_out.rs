//! What a run made that does not move on with its work, and why.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub reason: Omission,
    /// A path from the repository's root, or else words for a stash, a branch or an operation.
    pub name: String,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    /// An agent wrote it, and git ignores it.
    Ignored,
    /// A command added it, and no rule makes it work.
    Artefact,
    /// It is a child's note, outside the files that the child owns.
    Note,
    /// Committing it would take a content filter, which hexfleet does not run.
    Filtered,
    /// The index marks it `skip-worktree` or `assume-unchanged`.
    Unwatched,
    /// It is a stash or a branch, with commits that the run's files do not include.
    SetAside,
    /// It was there before the run, and was no part of the repository.
    Private,
    /// It is an operation of git's that was begun and not ended.
    Unfinished,
}

impl Omission {
    pub fn of(self, name: impl Into<String>) -> LeftOut {
        LeftOut { reason: self, name: name.into() }
    }

    fn explanation(self) -> &'static str {
        match self {
            Self::Ignored => "ignored by git",
            Self::Artefact => "added by a command; `edits: true` on its node makes that work",
            Self::Note => "a child's notes, outside its files",
            Self::Filtered => "under a git filter, so any uncommitted edit stays behind",
            Self::Unwatched => "marked skip-worktree or assume-unchanged",
            Self::SetAside => {
                "commits that the run's files do not include; `fetch` brings those of a copy"
            }
            Self::Private => "there before the run, and no part of the repository",
            Self::Unfinished => "git was left in the middle of it",
        }
    }
}

impl LeftOut {
    /// One line for each reason.
    pub fn describe(all: &[Self]) -> Vec<String> {
        let mut by_reason = BTreeMap::<Omission, Vec<&str>>::new();
        for Self { reason, name } in all {
            by_reason.entry(*reason).or_default().push(name);
        }
        let line = |(reason, names): (Omission, Vec<&str>)| {
            format!("left out: {} ({})", text::some_of(names), reason.explanation())
        };
        by_reason.into_iter().map(line).collect()
    }
}
