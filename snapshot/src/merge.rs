//! Three-way merges of trees, for `apply` and for a join. They need no working tree.

use std::path::Path;

use hexfleet_kernel::family::{Conflict, Part};
use hexfleet_kernel::files::Change;
use hexfleet_kernel::{GitId, Timestamp};

use crate::git::{Git, failure, parse_id, text_fields};
use crate::scan::Forced;
use crate::store::Store;
use crate::{Error, Result};

impl Store {
    /// `onto` with the work of each of `parts`, or else the first that does not fit.
    pub(crate) async fn merge_parts(
        &self,
        onto: &GitId,
        parts: &[Part],
    ) -> Result<Result<GitId, Conflict>> {
        let mut merged = onto.clone();
        for Part { unit, start, end, corrections } in parts {
            let corrected = self.amend(&end.tree, corrections).await?;
            merged = match self.merge(&start.tree, &merged, &corrected).await {
                Err(Error::Conflicts(paths)) => {
                    return Ok(Err(Conflict { unit: unit.clone(), paths }));
                }
                other => other?,
            };
        }
        Ok(Ok(merged))
    }

    /// Whether `tree` has all the work of `parts`, of which a later one may rewrite an earlier one's.
    pub(crate) async fn holds(&self, tree: &GitId, parts: &[Part]) -> Result<bool> {
        let Some(base) = parts.first().map(|part| &part.start.tree) else { return Ok(true) };
        let Ok(all) = self.merge_parts(base, parts).await? else { return Ok(false) };
        match self.merge(base, tree, &all).await {
            Err(Error::Conflicts(_)) => Ok(false),
            merged => Ok(merged? == *tree),
        }
    }

    pub(crate) async fn merge(&self, base: &GitId, ours: &GitId, theirs: &GitId) -> Result<GitId> {
        if ours == base {
            return Ok(theirs.clone());
        }
        merge_trees(&self.git, base, ours, theirs).await?.clean().map_err(Error::Conflicts)
    }
}

/// The result of a merge. Where it has conflicts, its tree has their markers.
pub(crate) struct Merged {
    pub(crate) tree: GitId,
    pub(crate) conflicts: Vec<String>,
    is_clean: bool,
}

impl Merged {
    /// The tree, or else the paths in conflict.
    pub(crate) fn clean(self) -> Result<GitId, Vec<String>> {
        if self.is_clean { Ok(self.tree) } else { Err(self.conflicts) }
    }
}

/// Each of the three trees may also be a commit, which then stands for its tree.
pub(crate) async fn merge_trees(
    git: &Git,
    base: &GitId,
    ours: &GitId,
    theirs: &GitId,
) -> Result<Merged> {
    let git = committing(git, "hexfleet", "hexfleet@localhost", Timestamp(0));
    let base = commit(&git, base, None, "base").await?;
    let ours = commit(&git, ours, Some(&base), "yours").await?;
    let theirs = commit(&git, theirs, Some(&base), "the run's").await?;
    merge_commits(&git, &ours, &theirs).await
}

pub(crate) async fn merge_commits(git: &Git, ours: &GitId, theirs: &GitId) -> Result<Merged> {
    let merge = git.call(&["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"]);
    let output = merge.args([ours.as_str(), theirs.as_str()]).output().await?;
    let fields = text_fields(&output.stdout);
    let (Some(code @ (0 | 1)), Some((tree, conflicts))) =
        (output.status.code(), fields.split_first())
    else {
        return Err(failure("merge-tree", &output));
    };
    // Where a file meets a folder, git names the file after the side that it came from.
    let suffixes = [ours, theirs].map(|side| format!("~{side}"));
    let plain = |path: &String| {
        suffixes.iter().find_map(|suffix| path.strip_suffix(suffix)).unwrap_or(path).to_owned()
    };
    Ok(Merged {
        tree: parse_id(tree)?,
        conflicts: conflicts.iter().map(plain).collect(),
        is_clean: code == 0,
    })
}

/// The user's files that stand where the run adds one. If they were left ignored, git would
/// overwrite them without a word.
pub(crate) fn in_the_way(changes: &[Change], root: &Path) -> Forced {
    let mut forced = Forced::default();
    for added in changes.iter().filter(|change| change.old.is_none()) {
        let path = Path::new(&added.path);
        forced.files.extend(path.ancestors().map(Path::to_owned));
        if root.join(path).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            forced.kept.push(path.to_owned());
        }
    }
    forced
}

/// Sets the author, the committer and the time, so that a second fetch gives the same commit.
pub(crate) fn committing(git: &Git, name: &str, email: &str, at: Timestamp) -> Git {
    let date = format!("@{} +0000", at.0 / 1000);
    (git.clone().env("GIT_AUTHOR_NAME", name).env("GIT_COMMITTER_NAME", name))
        .env("GIT_AUTHOR_EMAIL", email)
        .env("GIT_COMMITTER_EMAIL", email)
        .env("GIT_AUTHOR_DATE", &date)
        .env("GIT_COMMITTER_DATE", &date)
}

pub(crate) async fn commit(
    git: &Git,
    tree: &GitId,
    parent: Option<&GitId>,
    message: &str,
) -> Result<GitId> {
    let parent = parent.into_iter().flat_map(|parent| ["-p", parent.as_str()]);
    git.call(&["commit-tree", "--no-gpg-sign", "-m", message, &format!("{tree}^{{tree}}")])
        .args(parent)
        .id()
        .await
}
