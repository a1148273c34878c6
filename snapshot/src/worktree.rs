//! Linked worktrees of the user's checkout, for runs that get a branch of their own.

use std::path::{Path, PathBuf};

use hexfleet_kernel::run::Worktree;
use hexfleet_kernel::{GitId, Timestamp};
use walkdir::WalkDir;

use crate::folders::read_optional;
use crate::merge::{commit, committing};
use crate::scan::RESET_ROUNDS;
use crate::state::{MARKER_FOLDERS, State};
use crate::{Checkout, Error, Result, remove_tree};

impl Checkout {
    /// This checkout's git folder, which `git clean` leaves alone.
    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    /// After an error there is no new branch.
    pub async fn add_worktree(&self, path: &Path, worktree: &Worktree) -> Result<()> {
        let Worktree { branch, base } = worktree;
        let was_there = self.commit(&format!("refs/heads/{branch}")).await.is_ok();
        // Forced, since git may still list one whose folder was deleted.
        let add = self.git.call(&["worktree", "add", "--force", "--quiet", "-b", branch]);
        let Err(error) = add.arg(path).arg(base.as_str()).run().await else { return Ok(()) };
        if !was_there {
            let _ = self.remove_unused_branch(worktree).await;
        }
        if matches!(&error, Error::Git { said, .. } if said.contains("filter")) {
            return Err(Error::FilterInWorktree(Box::new(error)));
        }
        Err(error)
    }

    /// Its root, and that of the repository's main worktree if that is another.
    pub fn roots(&self) -> Vec<PathBuf> {
        let mut roots = vec![self.root.clone(), self.main_root().to_owned()];
        roots.dedup();
        roots
    }

    /// Whether it is a worktree of the same repository as `other`.
    pub fn shares_repository_with(&self, other: &Self) -> bool {
        self.common_dir == other.common_dir
    }

    /// Links the worktree at `path` to this repository again, after both have moved.
    pub async fn repair_worktree(&self, path: &Path) -> Result<()> {
        self.git.call(&["worktree", "repair"]).arg(path).run().await.map(drop)
    }

    /// Removes the lock files that a killed git has left. Only for a folder that is a run's own,
    /// while none of its attempts runs.
    pub(crate) fn clear_stale_locks(&self) -> Result<()> {
        let own = WalkDir::new(&self.git_dir).into_iter().filter_entry(|entry| {
            !["objects", "hexfleet"].iter().any(|name| entry.file_name() == *name)
        });
        let mut locks: Vec<_> = own.flatten().map(walkdir::DirEntry::into_path).collect();
        locks.retain(|path| path.extension().is_some_and(|end| end == "lock") && path.is_file());
        // A worktree's branch is among the refs that all worktrees share.
        let head = read_optional(&self.git_dir.join("HEAD"))?.unwrap_or_default();
        if let Some(run) = head.trim_end().strip_prefix("ref: refs/heads/hex/") {
            locks.push(self.common_dir.join(format!("refs/heads/hex/{run}.lock")));
        }
        for lock in locks {
            let _ = std::fs::remove_file(lock);
        }
        Ok(())
    }

    /// Puts HEAD and the index back as `state` has them, and leaves the files alone.
    pub(crate) async fn return_to(&self, state: &State) -> Result<()> {
        let Some(head) = &state.head else { return Ok(()) };
        self.clear_stale_locks()?;
        let git = self.git.clone().without_hooks();
        match &state.branch {
            Some(branch) => {
                git.call(&["update-ref", branch, head.as_str()]).run().await?;
                git.call(&["symbolic-ref", "HEAD", branch]).run().await?
            }
            None => git.call(&["update-ref", "--no-deref", "HEAD", head.as_str()]).run().await?,
        };
        if state.unfinished().is_none() {
            // The staged tree is only among the run's own objects, so what was staged is staged no more.
            git.call(&["reset", "--quiet"]).run().await?;
            for operation in MARKER_FOLDERS {
                remove_tree(&self.git_dir.join(operation)).await?;
            }
        }
        Ok(())
    }

    /// Whether it is on `branch`, and not in the middle of a rebase or the like.
    pub async fn rests_on(&self, branch: &str) -> Result<bool> {
        let mut operations = MARKER_FOLDERS.into_iter().chain(["BISECT_LOG"]);
        Ok(self.git.branch().await? == Some(format!("refs/heads/{branch}"))
            && !operations.any(|name| self.git_dir.join(name).exists()))
    }

    /// Whether a submodule has commits that came from no remote. Each worktree has its own clone of
    /// a submodule, so those exist nowhere else.
    pub async fn has_own_submodule_commits(&self) -> Result<bool> {
        let list = "git rev-list -1 --branches --reflog HEAD --not --remotes --tags";
        let each = self.git.call(&["submodule", "foreach", "--quiet", "--recursive", list]);
        Ok(!each.run().await?.is_empty())
    }

    /// Moves this worktree to a new branch, and discards all but its ignored files. Returns whether
    /// there was anything to discard.
    pub async fn reuse_as(&self, Worktree { branch, base }: &Worktree) -> Result<bool> {
        self.clear_stale_locks()?;
        let was_dirty = self.forget_index_flags().await? || self.is_dirty().await?;
        let switch = ["checkout", "--quiet", "--force", "-b", branch, base.as_str()];
        self.git.call(&switch).run().await?;
        // An untracked `.gitignore` shelters files from the round that removes it.
        for _ in 0..RESET_ROUNDS {
            self.git.call(&["clean", "--quiet", "--force", "--force", "-d"]).run().await?;
            if !self.is_dirty().await? {
                return Ok(was_dirty);
            }
        }
        // What is left is in submodules, which a new worktree has empty. `deinit` would also change
        // the config that all worktrees share.
        for path in self.git.submodule_paths().await? {
            remove_tree(&self.root.join(&path)).await?;
            fs_err::create_dir(self.root.join(path))?;
        }
        remove_tree(&self.git_dir.join("modules")).await?;
        Ok(true)
    }

    /// An edit under `assume-unchanged` or `skip-worktree` would outlast a forced checkout, or fail
    /// it. Returns whether there was any such file, in which case the index is gone.
    async fn forget_index_flags(&self) -> Result<bool> {
        let listed = self.git.call(&["ls-files", "-z", "-v"]).text_list().await?;
        let mut entries = listed.iter().filter_map(|entry| entry.split_once(' '));
        // A sparse checkout flags the files that it leaves out.
        let has_flags = entries.any(|(tag, path)| {
            matches!(tag, "h" | "s") || (tag == "S" && self.root.join(path).exists())
        });
        if has_flags {
            fs_err::remove_file(self.git_dir.join("index"))?;
        }
        Ok(has_flags)
    }

    async fn is_dirty(&self) -> Result<bool> {
        let status =
            ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"];
        Ok(!self.git.call(&status).run().await?.is_empty())
    }

    /// Points `branch` at this worktree's HEAD, with one more commit for whatever is uncommitted. No hook runs.
    pub async fn commit_all(&self, branch: &str, message: &str, at: Timestamp) -> Result<()> {
        self.clear_stale_locks()?;
        let config = self.config().await?;
        let git =
            committing(&self.git, &config["user.name"], &config["user.email"], at).without_hooks();
        git.call(&["add", "--all", "--sparse"]).run().await?;
        let (tree, mut tip) = (git.call(&["write-tree"]).id().await?, self.commit("HEAD").await?);
        if tree != git.call(&["rev-parse", "HEAD^{tree}"]).id().await? {
            tip = commit(&git, &tree, Some(&tip), message).await?;
        }
        let name = format!("refs/heads/{branch}");
        git.call(&["update-ref", &name, tip.as_str()]).run().await.map(drop)
    }

    /// Refuses a name that is taken.
    pub async fn add_branch(&self, name: &str, at: &GitId) -> Result<()> {
        self.git.call(&["branch", "--", name, at.as_str()]).run().await.map(drop)
    }

    /// The worktree's branch stays.
    pub async fn remove_worktree(&self, path: &Path) -> Result<()> {
        self.git.call(&["worktree", "remove", "--force"]).arg(path).run().await.map(drop)
    }

    /// Removes the branch, but only if it has not moved from its base.
    pub async fn remove_unused_branch(&self, Worktree { branch, base }: &Worktree) -> Result<()> {
        let name = format!("refs/heads/{branch}");
        self.git.call(&["update-ref", "-d", &name, base.as_str()]).run().await.map(drop)
    }
}
