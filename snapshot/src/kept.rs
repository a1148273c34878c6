//! Brings the ignored files that `sandbox.keep` names to runs that start from a commit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use hexfleet_kernel::GitId;

use crate::folders::make_folder;
use crate::scan::Forced;
use crate::store::Store;
use crate::{Checkout, Result, limits};

impl Checkout {
    /// The ignored files at and under `keep`, which is relative to the project.
    pub(crate) async fn kept_files(&self, keep: &[String]) -> Result<Vec<PathBuf>> {
        if keep.is_empty() {
            return Ok(Vec::new());
        }
        let list = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--"];
        let kept = Forced::keeping(self.prefix(), keep).kept;
        let mut paths = self.git.call(&list).args(kept).path_list().await?;
        // git lists a nested repository as one folder.
        paths.retain(|path| {
            self.root.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir())
        });
        Ok(paths)
    }

    /// Returns `tree` with this checkout's kept files, and the paths of those that it lacked.
    pub(crate) async fn add_kept_files(
        &self,
        store: &Store,
        tree: GitId,
        keep: &[String],
    ) -> Result<(GitId, Vec<String>)> {
        let kept = self.kept_files(keep).await?;
        let kept = kept.iter().filter_map(|path| Some(path.to_str()?.to_owned()));
        let added = store.absent_from(&tree, kept.collect()).await?;
        if added.is_empty() {
            return Ok((tree, added));
        }
        limits::check_files(&self.root, Vec::from_iter(added.iter().map(PathBuf::from)).iter())?;
        let folder = tempfile::tempdir()?;
        let git = store.git.in_work_tree(&self.root).with_index(&folder.path().join("index"));
        git.read_tree(&tree).await?;
        git.call(&["update-index", "--add", "-z", "--stdin"]).paths(&added).run().await?;
        Ok((git.call(&["write-tree"]).id().await?, added))
    }

    /// Copies this checkout's kept files into its `worktree`, over those of that one's last run.
    pub async fn copy_kept_files(&self, keep: &[String], worktree: &Self) -> Result<()> {
        let stale = BTreeSet::from_iter(worktree.kept_files(keep).await?);
        for path in self.kept_files(keep).await? {
            let (from, folder) = (self.root.join(&path), path.parent().unwrap_or(Path::new("")));
            make_folder(&worktree.root, folder, None)?;
            let to = worktree.root.join(&path);
            if stale.contains(&path) {
                fs_err::remove_file(&to)?;
            }
            if to.symlink_metadata().is_ok() {
                // The worktree's commit tracks it.
            } else if from.is_symlink() {
                fs_err::os::unix::fs::symlink(fs_err::read_link(from)?, to)?;
            } else {
                fs_err::copy(from, &to)?;
                backdate(&to)?;
            }
        }
        Ok(())
    }
}

/// A kept file may have been built from other sources, so a build tool must not take it to be up
/// to date. It gets a date in 2001, since a zip file can hold none before 1980.
pub(crate) fn backdate(path: &Path) -> std::io::Result<()> {
    if !path.symlink_metadata()?.is_file() {
        return Ok(());
    }
    fs_err::File::open(path)?.file().set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000))
}
