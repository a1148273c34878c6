//! Linked worktrees of the user's checkout, for runs that get a branch of their own.

use std::path::Path;

use hexfleet_kernel::Worktree;

use crate::{Checkout, Result};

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

    /// Moves this worktree to a new branch, and discards all but its ignored files. Returns whether
    /// there was anything to discard.
    pub async fn reuse_as(&self, Worktree { branch, base }: &Worktree) -> Result<bool> {
        let status =
            self.git.call(&["status", "--porcelain", "--untracked-files=normal"]).run().await?;
        self.git
            .call(&["checkout", "--quiet", "--force", "-b", branch, base.as_str()])
            .run()
            .await?;
        self.git.call(&["clean", "--quiet", "--force", "--force", "-d"]).run().await?;
        Ok(!status.is_empty())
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
