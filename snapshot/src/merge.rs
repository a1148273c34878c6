//! Three-way merges of trees, for `apply` and for a join. They need no working tree.

use std::fs::Permissions;
use std::path::{Path, PathBuf};

use hexfleet_kernel::{Change, Conflict, GitId, Part, Timestamp};

use crate::git::{Git, failure, parse_id, text_fields};
use crate::scan::{Forced, Scanner};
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
            merged = match self
                .merge(&start.tree, &merged, &self.amend(&end.tree, corrections).await?)
                .await
            {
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
        let git = committing(&self.git, "hexfleet", "hexfleet@localhost", Timestamp(0));
        let base = commit(&git, base, None, "base").await?;
        let yours = commit(&git, ours, Some(&base), "yours").await?;
        let theirs = commit(&git, theirs, Some(&base), "the run's").await?;

        let merge = git.call(&["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"]);
        let output = merge.args([yours.as_str(), theirs.as_str()]).output().await?;
        match (output.status.code(), text_fields(&output.stdout).split_first()) {
            (Some(0), Some((tree, _))) => parse_id(tree),
            (Some(1), Some((_, conflicts))) => {
                // Where a file meets a folder, git names the file after the side that it came from.
                let suffixes = [yours, theirs].map(|side| format!("~{side}"));
                let plain = |path: &String| {
                    suffixes
                        .iter()
                        .find_map(|suffix| path.strip_suffix(suffix))
                        .unwrap_or(path)
                        .to_owned()
                };
                Err(Error::Conflicts(conflicts.iter().map(plain).collect()))
            }
            _ => Err(failure("merge-tree", &output)),
        }
    }
}

impl Scanner {
    /// Turns the user's files, which were just scanned as `from`, into `to`.
    pub(crate) async fn move_between(&mut self, from: &GitId, to: &GitId) -> Result<Vec<Change>> {
        let changes = self.store.changes(from, to).await?;
        let rights = rights_to_keep(&changes, &self.root);
        self.tree = None;
        // This checks every file before it writes any.
        self.git.call(&["read-tree", "-u", "-m", from.as_str(), to.as_str()]).run().await?;
        rights.into_iter().try_for_each(|(path, rights)| fs_err::set_permissions(path, rights))?;
        Ok(changes)
    }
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

/// git replaces a file that it changes, and would make a private one readable by all.
fn rights_to_keep(changes: &[Change], root: &Path) -> Vec<(PathBuf, Permissions)> {
    let same_mode = |change: &&Change| {
        change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| old.mode == new.mode)
    };
    let rights = changes.iter().filter(same_mode).filter_map(|change| {
        let path = root.join(&change.path);
        let found = path.symlink_metadata().ok().filter(|found| found.is_file())?;
        Some((path, found.permissions()))
    });
    rights.collect()
}

/// A fixed time makes a second fetch give the same commit.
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
    git.call(&["commit-tree", "-m", message, tree.as_str()]).args(parent).id().await
}
