//! Linked worktrees of the user's checkout, for runs that get a branch of their own.

use std::path::Path;

use hexfleet_kernel::{GitId, Timestamp, Worktree};

use crate::git::fields;
use crate::merge::{commit, committing};
use crate::{Checkout, Result, remove_tree};

impl Checkout {
    /// Where this checkout's own files of git are, which `git clean` leaves alone.
    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    pub async fn add_worktree(
        &self,
        path: &Path,
        Worktree { branch, base }: &Worktree,
    ) -> Result<()> {
        // Forced, since git may still list one whose folder was deleted.
        let add = self.git.call(&["worktree", "add", "--force", "--quiet", "-b", branch]);
        add.arg(path).arg(base.as_str()).run().await.map(drop)
    }

    /// Whether it is on `branch`, and not in the middle of a rebase or the like.
    pub async fn rests_on(&self, branch: &str) -> Result<bool> {
        let operations = ["rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG"];
        let head = self.git.call(&["symbolic-ref", "-q", "HEAD"]).optional().await?;
        Ok(head == Some(format!("refs/heads/{branch}"))
            && !operations.iter().any(|name| self.git_dir.join(name).exists()))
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
        let was_dirty = self.is_dirty().await?;
        self.git
            .call(&["checkout", "--quiet", "--force", "-b", branch, base.as_str()])
            .run()
            .await?;
        self.git.call(&["clean", "--quiet", "--force", "--force", "-d"]).run().await?;
        if !self.is_dirty().await? {
            return Ok(was_dirty);
        }
        // What is left is in submodules, which a new worktree has empty. `deinit` would also change
        // the config that all worktrees share.
        let paths =
            self.git.call(&["submodule", "foreach", "--quiet", r#"printf '%s\0' "$sm_path""#]);
        for path in fields(&paths.run().await?) {
            remove_tree(&self.root.join(path)).await?;
            fs_err::create_dir(self.root.join(path))?;
        }
        remove_tree(&self.git_dir.join("modules")).await?;
        Ok(true)
    }

    async fn is_dirty(&self) -> Result<bool> {
        let status =
            ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"];
        Ok(!self.git.call(&status).run().await?.is_empty())
    }

    /// Points `branch` at this worktree's HEAD, with one more commit for whatever is uncommitted. No hook runs.
    pub async fn commit_all(&self, branch: &str, message: &str, at: Timestamp) -> Result<()> {
        let config = self.config().await?;
        let git = committing(&self.git, &config["user.name"], &config["user.email"], at)
            .config("core.hooksPath", "/dev/null");
        git.call(&["add", "--all"]).run().await?;
        let (tree, mut tip) = (git.call(&["write-tree"]).id().await?, self.commit("HEAD").await?);
        if tree != git.call(&["rev-parse", "HEAD^{tree}"]).id().await? {
            tip = commit(&git, &tree, Some(&tip), message).await?;
        }
        git.call(&["update-ref", &format!("refs/heads/{branch}"), tip.as_str()])
            .run()
            .await
            .map(drop)
    }

    /// Refuses a name that is taken.
    pub async fn add_branch(&self, name: &str, at: &GitId) -> Result<()> {
        self.git.call(&["branch", "--", name, at.as_str()]).run().await.map(drop)
    }

    /// Its branch stays.
    pub async fn remove_worktree(&self, path: &Path) -> Result<()> {
        self.git.call(&["worktree", "remove", "--force"]).arg(path).run().await.map(drop)
    }

    /// Only if it still is where it was cut.
    pub async fn remove_unused_branch(&self, Worktree { branch, base }: &Worktree) -> Result<()> {
        self.git
            .call(&["update-ref", "-d", &format!("refs/heads/{branch}"), base.as_str()])
            .run()
            .await
            .map(drop)
    }
}
