//! A local run's children. Each has a folder and a journal of its own, and shares its parent's store.

use std::path::Path;

use hexfleet_engine::{self as engine, Journal};
use hexfleet_kernel::family::{ChildAction, Found, RunLookup};
use hexfleet_kernel::files::Files;
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{Loss, Place, RunSpec, Worktree};
use hexfleet_kernel::{Input, Run};
use hexfleet_ops::{Error, Result};
use hexfleet_snapshot::{Checkout, Tracking, remove_tree};

use crate::folder::{DriverLock, RunFolder};
use crate::journal::FileJournal;
use crate::{Local, driver, workplace};

/// Any of a family's runs may have lost its driver, so whoever acts on one stands in for that.
impl FileJournal {
    /// Does what the run's family needs just now, and returns whether that was anything.
    pub(crate) async fn tend(&self, parent: &RunFolder) -> Result<bool> {
        let record = self.read(parent)?.record;
        // A child may have ended, or begun to, with no driver to see that through.
        for child in record.run().open_children() {
            let folder = self.key_of(child);
            if let Found::Run(head) = self.find(child)
                && (head.as_ref().disposition().is_some() || head.as_ref().is_confirming_push())
                && let Some(lock) = folder.lock_if_free().await?
            {
                self.see_to_end(&folder, &lock).await?;
            }
        }
        let actions = record.run().family(self).child_actions();
        let had_actions = !actions.is_empty();
        for action in actions {
            if let ChildAction::Tell(run, _) = &action
                && run.id != record.run().spec().id
                && let child = self.key_of(run)
                && let Some(lock) = child.lock_if_free().await?
            {
                self.close_loose_ends(&child, &lock).await?;
                engine::carry_out(self, parent, action).await?;
                Box::pin(self.settle(&child, &lock)).await?;
            } else {
                engine::carry_out(self, parent, action).await?;
            }
        }
        Ok(had_actions)
    }

    /// Pauses a run whose driver has died, and all its family.
    pub(crate) async fn recover(&self, folder: &RunFolder, held: &DriverLock) -> Result<()> {
        self.close_loose_ends(folder, held).await?;
        if self.read(folder)?.as_ref().disposition().is_none() {
            self.feed(folder, Input::Pause).await?;
        }
        self.settle(folder, held).await
    }

    /// Closes what a dead driver left open, and records the files as it left them.
    pub(crate) async fn close_loose_ends(&self, folder: &RunFolder, _: &DriverLock) -> Result<()> {
        let mut record = self.read(folder)?.record;
        if let Some(open) = record.run().open_attempt() {
            let usage = folder.new_usage(open.id, &mut Default::default()).unwrap_or_default();
            let driver = hexfleet_protocol::journal::Actor::Driver.into();
            record = hexfleet_engine::lose(self, folder, open.id, Loss::DriverDied, usage, driver)
                .await?;
        }
        let (run, project) = (record.run(), &self.local.project);
        // A run whose files cannot be read can still be cancelled.
        if run.wants_scan()
            && let Ok(mut site) = workplace::reopen_in_place(project, folder, run.spec()).await
            && let Ok(scanned) =
                driver::scan(&mut site, folder, run, &self.local.project.notices).await
        {
            self.feed(folder, scanned).await?;
        }
        Ok(())
    }

    /// For a run with no driver: has its family follow it, and tidies up if it has ended.
    pub(crate) async fn settle(&self, folder: &RunFolder, held: &DriverLock) -> Result<()> {
        while self.tend(folder).await? {}
        self.see_to_end(folder, held).await
    }

    /// A delivery that is stopped with its push in doubt needs one more attempt, to look at origin.
    async fn see_to_end(&self, folder: &RunFolder, held: &DriverLock) -> Result<()> {
        let record = self.read(folder)?.record;
        if !record.run().is_confirming_push() {
            return self.local.wrap_up(folder, record.run()).await;
        }
        let driver = self.local.take_over(folder.clone(), DriverLock(held.0.try_clone()?)).await?;
        driver.drive_as_child().await
    }
}

impl Local {
    /// A child of a run on copies has a copy too, as has one that delivers or repairs. Any other has a
    /// repository of its own, with its parent's files.
    pub(crate) async fn make_child_folder(&self, parent: &Run, spec: &mut RunSpec) -> Result<()> {
        let (above, folder) = (self.folder_of(&parent.spec().alias), self.folder_of(&spec.alias));
        // An earlier try may have been cut short.
        remove_tree(&folder.0).await?;
        folder.share_with(&above)?;
        self.note_retry(spec.checkpoint.as_deref(), &folder);
        if parent.spec().place != Place::Copy
            && let Some(source) =
                workplace::checkout_of(&self.project, &above, parent.spec()).await?
            && let Some(work) = parent.work()
        {
            if matches!(spec.plan.purpose(), Purpose::Delivery | Purpose::Repair) {
                let snapshot = source
                    .snapshot_tracked(
                        &above.trees(),
                        &work.start.tree,
                        &work.end,
                        &[],
                        &folder.blobs()?,
                    )
                    .await?;
                // That snapshot holds the tree that the run began with too.
                let first =
                    spec.plan.first_files.take().filter(|first| first.tree == work.start.tree);
                spec.plan.first_files =
                    first.map(|first| Files { snapshot: Some(snapshot.clone()), ..first });
                spec.files = Some(Files { snapshot: Some(snapshot), ..work.end });
            } else {
                let kept =
                    spec.checkpoint.as_ref().and_then(|checkpoint| checkpoint.progress.as_ref());
                let files = kept.map_or(work.end, |progress| progress.end.clone());
                give_own_repository(&source, &above, &folder, spec, files).await?;
            }
        }
        Ok(())
    }

    /// Removes what a run that has ended has no use for. A child's work stays on its branch.
    pub(crate) async fn wrap_up(&self, folder: &RunFolder, run: &Run) -> Result<()> {
        let spec = run.spec();
        if run.disposition().is_none() {
            return Ok(());
        }
        if let (Place::Worktree { root }, Some(worktree), Some(_)) =
            (&spec.place, &spec.worktree, &spec.lineage)
            && let Some(own) = open_repository(Path::new(root)).await
            && let Some(main) = Checkout::discover(&self.project.root).await?
        {
            let Worktree { branch, .. } = worktree;
            let message = format!(
                "Work of {}\n\nWith any uncommitted files that it started from.",
                spec.alias
            );
            if own.shares_repository_with(&main) {
                // An earlier release gave its children linked worktrees.
                if run.has_changes() {
                    own.commit_all(branch, &message, run.updated_at()).await?;
                }
                main.remove_worktree(own.root()).await?;
                let _ = main.remove_unused_branch(worktree).await;
            } else if main.commit(&format!("refs/heads/{branch}")).await.is_err() {
                if let Some(files) = run.files() {
                    main.take_set_aside_from(&own, files, branch).await?;
                }
                if run.has_changes() {
                    own.commit_all(branch, &message, run.updated_at()).await?;
                    main.take_branch_from(&own, branch).await?;
                }
            }
        }
        remove_tree(&folder.git_login()).await?;
        Ok(remove_tree(&folder.working()).await?)
    }
}

/// `source` is the parent's checkout, whose store in the folder `above` has `files`.
async fn give_own_repository(
    source: &Checkout,
    above: &RunFolder,
    folder: &RunFolder,
    spec: &mut RunSpec,
    mut files: Files,
) -> Result<()> {
    let keep = spec.plan.kept_paths();
    let tracking = || Tracking { prefix: &spec.prefix, keep: &keep, ..Tracking::default() };
    // An earlier release recorded no state of git with its files.
    if files.git.is_none() {
        files.git = source.tracker(&above.trees(), tracking()).await?.observe(None).await?.0.git;
    }
    let root = fs_err::canonicalize(&folder.0)?.join("working/tree");
    let base = files.head().ok_or(hexfleet_snapshot::Error::NoRecord)?;
    let worktree = Worktree::new(&spec.alias, base.clone());
    source.make_private_copy(&root, &folder.trees(), &files, &worktree.branch).await?;
    let own = open_repository(&root)
        .await
        .ok_or_else(|| Error::Refused(format!("git finds no repository at {}", root.display())))?;
    let (first, _) = own.tracker(&folder.trees(), tracking()).await?.observe(None).await?;
    let files = Files { git: first.git, ..files };
    let kept = spec
        .checkpoint
        .as_mut()
        .and_then(|checkpoint| std::sync::Arc::make_mut(checkpoint).progress.as_mut());
    kept.into_iter().for_each(|progress| progress.end = files.clone());
    spec.files = Some(files);
    spec.place = Place::Worktree { root: root.to_string_lossy().into_owned() };
    spec.worktree = Some(worktree);
    Ok(())
}

/// The repository at exactly `root`, and not some other around it.
pub(crate) async fn open_repository(root: &Path) -> Option<Checkout> {
    Checkout::discover(root).await.ok()?.filter(|found| found.root() == root)
}
