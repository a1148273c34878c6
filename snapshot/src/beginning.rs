//! What a checkout held when a run began in it. A tracker keeps this in its store, so that what was
//! the user's can later be told from what the run has made.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hexfleet_kernel::GitId;
use hexfleet_protocol::to_json;
use serde::{Deserialize, Serialize};

use crate::folders::read_optional;
use crate::git::{parse_id, text_fields};
use crate::git_state::STASH;
use crate::store::Store;
use crate::{Checkout, Result};

pub(crate) const BEGINNING: &str = "info/beginning.json";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Beginning {
    pub(crate) head: Option<GitId>,
    pub(crate) branch: Option<String>,
    /// The commits at every branch, tag and stash entry.
    pub(crate) tips: BTreeSet<GitId>,
    /// Each entry of the stash, with its message.
    pub(crate) stash: Vec<(GitId, String)>,
    /// The run's first files. Absent until they have been scanned.
    pub(crate) tree: Option<GitId>,
    /// The ignored paths. A folder that is ignored as a whole ends in `/`.
    pub(crate) ignored: Vec<String>,
    /// The repositories inside the checkout, each ending in `/`.
    pub(crate) nested: Vec<String>,
    /// The untracked files of a folder that is the run's own, which its initialisation has made.
    pub(crate) installed: Vec<String>,
}

impl Beginning {
    /// Reads every field but `tree` and `nested`, which the first scan fills in.
    pub(crate) async fn read(checkout: &Checkout, is_own: bool) -> Result<Self> {
        let git = &checkout.git;
        let untracked = async |how: &[&str]| {
            let list = git.call(&["ls-files", "-z", "--others", "--exclude-standard"]).args(how);
            list.output().await.map(|listed| text_fields(&listed.stdout))
        };
        let (tips, head, branch, stash, ignored) = tokio::try_join!(
            git.call(&["rev-parse", "--branches", "--remotes", "--tags"]).optional(),
            git.head(),
            git.branch(),
            checkout.stash_entries(),
            untracked(&["--ignored", "--directory"]),
        )?;
        let mut tips: BTreeSet<_> =
            tips.iter().flat_map(|tips| tips.lines()).map(parse_id).collect::<Result<_>>()?;
        tips.extend(stash.iter().map(|(entry, _)| entry).chain(&head).cloned());
        let installed = if is_own { untracked(&[]).await? } else { Vec::new() };
        Ok(Self { head, branch, tips, stash, ignored, installed, ..Self::default() })
    }
}

impl Checkout {
    pub(crate) async fn stash_entries(&self) -> Result<Vec<(GitId, String)>> {
        let list = ["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", STASH, "--"];
        let listed = self.git.call(&list).optional().await?.unwrap_or_default();
        let entries = listed.lines().filter_map(|line| line.split_once(' '));
        entries.map(|(id, message)| Ok((parse_id(id)?, message.to_owned()))).collect()
    }
}

impl Store {
    /// Absent for a run that an earlier release began, and that has not been resumed since.
    pub(crate) fn beginning(&self) -> Result<Option<Beginning>> {
        Ok(read_optional(&self.dir.join(BEGINNING))?
            .and_then(|json| serde_json::from_str(&json).ok()))
    }

    pub(crate) fn keep_beginning(&self, beginning: &Beginning) -> Result<()> {
        Ok(fs_err::write(self.dir.join(BEGINNING), to_json(beginning))?)
    }

    /// What was no part of the repository at the beginning, and that a commit of `tree` must not
    /// add. An agent that rewrites `.gitignore` would otherwise publish the user's `.env`.
    pub(crate) async fn private_paths(&self, tree: &GitId, root: &Path) -> Result<Vec<String>> {
        let Some(Beginning { tree: Some(first), ignored, nested, installed, .. }) =
            self.beginning()?
        else {
            return Ok(Vec::new());
        };
        let (folders, mut private): (Vec<_>, Vec<_>) =
            ignored.into_iter().partition(|path| path.ends_with('/'));
        private.extend(nested);
        let changes = self.changes(&first, tree).await?;
        private.extend(
            installed.into_iter().filter(|path| changes.iter().all(|change| change.path != *path)),
        );

        // The run may have put work of its own into an ignored folder, and stopped ignoring that.
        let changed_at =
            |path: &Path| path.symlink_metadata().map(|found| (found.ctime(), found.ctime_nsec()));
        let began_at = changed_at(&self.dir.join(BEGINNING))?;
        let list = self.git.call(&["ls-tree", "-r", "-z", "--name-only", tree.as_str()]);
        let is_older = |path: &String| {
            folders.iter().any(|folder| path.starts_with(folder))
                && changed_at(&root.join(path)).is_ok_and(|at| at < began_at)
        };
        private.extend(list.text_list().await?.into_iter().filter(is_older));
        Ok(private)
    }
}
