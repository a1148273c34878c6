//! A local run's children. Each has a folder and a journal of its own, and shares its parent's store.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use hexfleet_kernel::{
    ChildAction, Files, Found, Input, Place, Rejection, Relative, Report, Run, RunId, RunLookup,
    RunSpec, Worktree,
};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::record::Record;
use hexfleet_snapshot::{Checkout, Tracking, remove_tree};
use parking_lot::Mutex;

use super::folder::{DriverLock, RunFolder};
use super::journal::Journal;
use super::{Local, user, workplace};
use crate::error::{Error, Result};

/// Keeps the journals that it has read, and takes in only what is new.
pub(super) struct Relatives {
    runs: PathBuf,
    read: Mutex<HashMap<RunId, Journal>>,
}

impl RunLookup for Relatives {
    type Held = Run;

    fn find(&self, run: &Relative) -> Found<Run> {
        let path = RunFolder(self.runs.join(run.alias.as_str())).journal();
        let read = match self.read.lock().entry(run.id) {
            Entry::Occupied(mut known) => {
                known.get_mut().refresh().map(|()| known.get().run().clone())
            }
            Entry::Vacant(_) if !path.exists() => return Found::Absent,
            Entry::Vacant(new) => {
                Journal::open(&path).map(|journal| new.insert(journal).run().clone())
            }
        };
        read.map_or_else(|error| Found::Unreadable(error.to_string()), Found::Run)
    }
}

impl Local {
    pub(super) fn relatives(&self) -> Relatives {
        Relatives { runs: self.runs.clone(), read: Mutex::default() }
    }

    pub(super) fn folder_of(&self, run: &Relative) -> RunFolder {
        RunFolder(self.runs.join(run.alias.as_str()))
    }

    /// Does what the run's family needs just now, and returns whether that was anything.
    pub(super) async fn tend(&self, journal: &mut Journal, lookup: &Relatives) -> Result<bool> {
        // One may have ended, or begun to, with no driver to see that through.
        for child in journal.run().open_children() {
            let folder = self.folder_of(child);
            if let Found::Run(run) = lookup.find(child)
                && (run.disposition().is_some() || run.is_confirming_push())
                && let Some(lock) = folder.lock_if_free().await?
            {
                self.see_to_end(&folder, &run, &lock).await?;
            }
        }
        let actions = journal.run().child_actions(lookup);
        let had_actions = !actions.is_empty();
        for action in actions {
            let done = match action {
                ChildAction::Create(spec) => {
                    match (spec.id, self.create_child(journal.run(), *spec).await) {
                        (child, Err(error)) => {
                            let report = Report::lost(format!("it could not be made: {error}"));
                            journal.decide(Input::child_ended(child, report), Actor::Driver.into())
                        }
                        (_, made) => made,
                    }
                }
                ChildAction::Tell(run, input) if run.id == journal.run().spec().id => {
                    journal.decide(input, Actor::Driver.into())
                }
                ChildAction::Tell(child, input) => {
                    Box::pin(self.tell(&self.folder_of(&child), input)).await
                }
            };
            match done {
                // Someone else has just acted on it.
                Err(Error::Rejected(
                    Rejection::NotWaiting | Rejection::NotPaused | Rejection::Finished(_),
                )) => {}
                done => done?,
            }
        }
        Ok(had_actions)
    }

    async fn tell(&self, child: &RunFolder, input: Input) -> Result<()> {
        let (lock, mut journal) = (child.lock_if_free().await?, Journal::open(&child.journal())?);
        if let Some(lock) = &lock {
            self.close_loose_ends(child, &mut journal, lock).await?;
        }
        journal.decide(input, Actor::Driver.into())?;
        match &lock {
            Some(lock) => self.settle(child, &mut journal, lock).await,
            None => Ok(()),
        }
    }

    pub(super) fn steer_descendants(&self, run: &Run, text: &str) -> Result<()> {
        for descendant in run.live_descendants(&self.relatives()) {
            let mut journal = Journal::open(&self.folder_of(&descendant).journal())?;
            match journal.decide(Input::Steer(text.to_owned()), user()) {
                Err(Error::Rejected(Rejection::Finished(_))) => {}
                steered => steered?,
            }
        }
        Ok(())
    }

    /// For a run with no driver: has its family follow it, and tidies up if it has ended.
    pub(super) async fn settle(
        &self,
        folder: &RunFolder,
        journal: &mut Journal,
        held: &DriverLock,
    ) -> Result<()> {
        while self.tend(journal, &self.relatives()).await? {}
        self.see_to_end(folder, journal.run(), held).await?;
        journal.refresh()
    }

    /// A delivery that is stopped with its push in doubt needs one more attempt, to look at origin.
    async fn see_to_end(&self, folder: &RunFolder, run: &Run, held: &DriverLock) -> Result<()> {
        if !run.is_confirming_push() {
            return self.wrap_up(folder, run).await;
        }
        let driver = self.take_over(folder.clone(), DriverLock(held.0.try_clone()?)).await?;
        driver.drive_as_child().await
    }

    /// A child of a run on copies has a copy too, as has one that delivers. Any other has a
    /// repository of its own, with its parent's files.
    async fn create_child(&self, parent: &Run, mut spec: RunSpec) -> Result<()> {
        let (above, folder) =
            (self.folder_of(&parent.as_relative()), RunFolder(self.runs.join(spec.alias.as_str())));
        // An earlier try may have been cut short.
        remove_tree(&folder.0).await?;
        folder.share_with(&above)?;
        if parent.spec().place != Place::Copy
            && let Some(source) =
                workplace::checkout_of(&self.project, &above, parent.spec()).await?
            && let Some(work) = parent.work()
        {
            if spec.plan.delivery_spec.is_some() {
                let [_, accepted] = source
                    .snapshot_tracked(&above.trees(), [work.start, work.end], &folder.blobs()?)
                    .await?;
                spec.files = Some(accepted);
            } else {
                give_own_repository(&source, &above, &folder, &mut spec, work.end).await?;
            }
        }
        Journal::begin(&folder.journal(), Record::create(spec, Actor::Driver.into())?).map(drop)
    }

    /// Removes what a run that has ended has no use for. A child's work stays on its branch.
    pub(super) async fn wrap_up(&self, folder: &RunFolder, run: &Run) -> Result<()> {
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

/// `source` is the parent's checkout, whose tracker has recorded `files` in the folder `above`.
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
    spec.files = Some(Files { git: first.git, ..files });
    spec.place = Place::Worktree { root: root.to_string_lossy().into_owned() };
    spec.worktree = Some(worktree);
    Ok(())
}

/// The repository at exactly `root`, and not some other around it.
pub(super) async fn open_repository(root: &Path) -> Option<Checkout> {
    Checkout::discover(root).await.ok()?.filter(|found| found.root() == root)
}
