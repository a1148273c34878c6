//! Notices stash entries and uncommitted edits of the user's that an attempt has thrown away. A run
//! in the checkout or in a worktree shares the user's repository, so nothing can prevent that.

use hexfleet_kernel::files::Change;
use hexfleet_kernel::{GitId, text};

use crate::Result;
use crate::tracker::Tracker;

#[derive(Default)]
pub struct Losses {
    /// Each says what is gone, and how to get it back.
    pub notes: Vec<String>,
    /// An entry of the user's stash that the attempt took into its worktree. It has been put back.
    pub taken_stash: Option<GitId>,
}

impl Tracker {
    /// Call this after the scan that found `changes`.
    pub async fn losses(&mut self, changes: &[Change]) -> Result<Losses> {
        let mut losses = Losses::default();
        if !std::mem::take(&mut self.has_used_git) {
            return Ok(losses);
        }
        self.find_lost_stash(changes, &mut losses).await?;
        if !self.is_own {
            let paths = text::some_of(self.discarded_edits(changes).await?);
            if !paths.is_empty() {
                losses.notes.push(format!(
                    "your uncommitted work in {paths} is gone from the files; `hexfleet diff` has it as removed lines, which `git apply -R` brings back"
                ));
            }
        }
        Ok(losses)
    }

    async fn find_lost_stash(&mut self, changes: &[Change], losses: &mut Losses) -> Result<()> {
        if self.beginning.stash.is_empty() {
            return Ok(());
        }
        let now = self.checkout.stash_entries().await?;
        let is_gone = |(entry, _): &mut (GitId, String)| now.iter().all(|(kept, _)| kept != entry);
        let gone: Vec<_> = self.beginning.stash.extract_if(.., is_gone).collect();
        for (entry, message) in gone.into_iter().rev() {
            // The user may have popped it, in their own checkout. Then its edits are not here.
            if self.is_own && self.has_edits_of(&entry, changes).await? {
                let store = ["stash", "store", "--quiet", "--message", &message, entry.as_str()];
                self.checkout.git.call(&store).run().await?;
                self.beginning.stash.insert(0, (entry.clone(), message));
                losses.taken_stash = Some(entry);
            } else {
                losses.notes.push(format!(
                    "the stash entry {message:?} has gone; unless you took it yourself, `git stash store {entry}` brings it back"
                ));
            }
        }
        Ok(())
    }

    async fn has_edits_of(&self, entry: &GitId, changes: &[Change]) -> Result<bool> {
        let store = &self.scanner.store;
        let under = store.git.call(&["rev-parse", &format!("{entry}^")]).id().await?;
        let stashed = store.changes(&under, entry).await?;
        Ok(stashed
            .iter()
            .any(|edit| changes.iter().any(|made| made.path == edit.path && made.new == edit.new)))
    }

    /// The paths that were uncommitted when the run began, and that `changes` make as HEAD had them.
    async fn discarded_edits(&self, changes: &[Change]) -> Result<Vec<String>> {
        let Some((head, first)) = self.beginning.head.as_ref().zip(self.beginning.tree.as_ref())
        else {
            return Ok(Vec::new());
        };
        let mut dirty = self.scanner.store.changes(head, first).await?;
        dirty.retain(|edit| {
            edit.new.is_some()
                && changes.iter().any(|made| made.path == edit.path && made.new == edit.old)
        });
        Ok(dirty.into_iter().map(|edit| edit.path).collect())
    }
}
