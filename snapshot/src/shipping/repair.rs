//! The git side of a repair: its first files, and where its commit goes in the branch's history.

use hexfleet_kernel::delivery::{CaughtUp, Delivery, DeliverySpec};
use hexfleet_kernel::files::Files;
use hexfleet_kernel::{GitId, Timestamp, text};
use hexfleet_protocol::blobs::Blobs;

use super::DeliveryRepo;
use super::commit::{Committer, History};
use crate::git::text_fields;
use crate::merge::{committing, merge_commits};
use crate::origin::{fetch_branch, fetch_target};
use crate::{Error, Result};

impl DeliveryRepo {
    /// The files of the delivery's branch as origin has it now, with the target merged in if asked.
    ///
    /// That merge lies in a commit of its own, markers and all, so that the repair's work is only
    /// what its agent does. The commit is never pushed.
    pub async fn catch_up(
        &self,
        delivery: &Delivery,
        merges_target: bool,
        known: &Files,
        blobs: &Blobs,
    ) -> Result<(CaughtUp, Files)> {
        let (name, branch) = match &delivery.branch {
            Some(name) => (name.clone(), fetch_branch(&self.online, &self.remote, name).await?),
            None => {
                let target = fetch_target(&self.online, &self.remote, delivery.mode).await?;
                let target =
                    target.ok_or_else(|| Error::NoDefaultBranch(self.remote.url().to_owned()))?;
                (target.branch, target.commit)
            }
        };
        let mut found = CaughtUp { branch: branch.clone(), target: None, conflicts: Vec::new() };
        let mut start = branch.clone();
        if merges_target {
            let target = fetch_branch(&self.online, &self.remote, self.remote.reference()).await?;
            if !self.checkout.descends(&branch, &target).await? {
                let git =
                    committing(&self.checkout.git, "hexfleet", "hexfleet@localhost", Timestamp(0));
                let merged = merge_commits(&git, &branch, &target).await?;
                let message = format!("Merge {} into {name}", self.remote.reference());
                start = Committer::unsigned(git)
                    .commit(&merged.tree, &[branch, target.clone()], &message)
                    .await?;
                found.target = Some(target);
                found.conflicts = merged.conflicts;
                found.conflicts.dedup();
            }
        }
        let taken =
            self.checkout.snapshot(Some(&start), &[], std::slice::from_ref(known), blobs).await?;
        Ok((found, taken.files))
    }

    /// A check may well pass on a file that still has git's markers, as on a document.
    pub(super) async fn check_resolved(&self, found: &CaughtUp, tree: &GitId) -> Result<()> {
        let Some(target) = found.target.as_ref().filter(|_| !found.conflicts.is_empty()) else {
            return Ok(());
        };
        let markers = [format!("<<<<<<< {}", found.branch), format!(">>>>>>> {target}")];
        let search = self.checkout.git.call(&[
            "grep",
            "-z",
            "-l",
            "-F",
            "-e",
            &markers[0],
            "-e",
            &markers[1],
            tree.as_str(),
        ]);
        let answer = search.output().await?;
        match answer.status.code() {
            Some(1) => Ok(()),
            Some(0) => {
                let paths = text_fields(&answer.stdout);
                let paths =
                    text::some_of(paths.iter().filter_map(|path| Some(path.split_once(':')?.1)));
                Err(Error::Undeliverable(format!("{paths} still has the markers of a conflict")))
            }
            _ => Err(crate::git::failure("grep", &answer)),
        }
    }

    /// The commit to push for a repair: `commit`, merged with whatever people have pushed meanwhile.
    pub(super) async fn on_latest_branch(
        &self,
        spec: &DeliverySpec,
        found: &CaughtUp,
        commit: &GitId,
        committer: &Committer,
    ) -> Result<GitId> {
        let latest = fetch_branch(&self.online, &self.remote, &spec.branch).await?;
        if self.checkout.descends(commit, &latest).await?
            && self.checkout.descends(&latest, &found.branch).await?
        {
            return Ok(commit.clone());
        } else if !self.checkout.descends(&latest, &found.branch).await? {
            return Err(Error::Undeliverable(format!(
                "someone has rewritten {}, and a push would bring back what they took out",
                spec.branch
            )));
        }
        let tree =
            merge_commits(&committer.git, &latest, commit).await?.clean().map_err(|paths| {
                Error::Undeliverable(format!(
                    "it conflicts with what people have pushed meanwhile, in {}",
                    text::some_of(paths)
                ))
            })?;
        committer.commit(&tree, &[latest, commit.clone()], &format!("Merge {}", spec.branch)).await
    }

    /// An agent that resets to an older commit takes away what people have added since.
    pub(super) async fn check_branch_kept(&self, history: &History, tree: &GitId) -> Result<()> {
        let fork = self.checkout.merge_base(&history.head, &history.base).await?;
        let Some(fork) = fork.filter(|fork| *fork != history.base) else { return Ok(()) };
        match text::listed(self.undone_in(tree, &fork, &history.base).await?) {
            Some(paths) => Err(Error::Undeliverable(format!(
                "its HEAD was moved back, and its files would undo what the branch has in {paths}"
            ))),
            None => Ok(()),
        }
    }

    /// To take all the work back turns any check green, and would merge as a success.
    pub(super) async fn check_work_left(&self, tip: &GitId, target: &GitId) -> Result<()> {
        let merged = merge_commits(&self.checkout.git, target, tip).await?;
        if merged.conflicts.is_empty() && self.paths_between(target, &merged.tree).await?.is_empty()
        {
            return Err(Error::Undeliverable(
                "it would leave the pull request with no change to its target".to_owned(),
            ));
        }
        Ok(())
    }

    /// Whether the run's own commits lie on top of all that the branch had.
    pub(super) async fn has_kept_branch(&self, history: &History) -> Result<bool> {
        self.checkout.descends(&history.head, &history.base).await
    }
}
