//! A local run's children. Each has a folder and a journal of its own, and shares its parent's objects.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use hexfleet_kernel::{
    Duty, Found, Input, Kin, Place, Rejection, Relative, Report, Run, RunId, RunSpec, Worktree,
};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::record::Record;
use hexfleet_snapshot::{Checkout, Results, remove_tree};
use parking_lot::Mutex;

use super::folder::RunFolder;
use super::journal::Journal;
use super::{Local, slots, workplace};
use crate::error::{Error, Result};

/// git trips over a worktree that is half made or half removed.
static WORKTREES: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Keeps the journals that it has read, and takes in only what is new.
pub(super) struct Relatives {
    runs: PathBuf,
    read: Mutex<HashMap<RunId, Journal>>,
}

impl Kin for Relatives {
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
    pub(super) async fn tend(&self, journal: &mut Journal, kin: &Relatives) -> Result<bool> {
        // One may have ended with no driver to tidy up after it.
        for child in journal.run().open_children() {
            if let Found::Run(run) = kin.find(child)
                && run.disposition().is_some()
                && let Some(_lock) = self.folder_of(child).lock_if_free().await?
            {
                self.wrap_up(&self.folder_of(child), &run).await?;
            }
        }
        let duties = journal.run().duties(kin);
        let had_duties = !duties.is_empty();
        for duty in duties {
            let done = match duty {
                Duty::Create(spec) => {
                    match (spec.id, self.create_child(journal.run(), *spec).await) {
                        (child, Err(error)) => {
                            let report = Report::lost(format!("it could not be made: {error}"));
                            journal.decide(Input::child_ended(child, report), Actor::Driver.into())
                        }
                        (_, made) => made,
                    }
                }
                Duty::Tell(run, input) if run.id == journal.run().spec().id => {
                    journal.decide(input, Actor::Driver.into())
                }
                Duty::Tell(child, input) => {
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
        Ok(had_duties)
    }

    async fn tell(&self, child: &RunFolder, input: Input) -> Result<()> {
        let (lock, mut journal) = (child.lock_if_free().await?, Journal::open(&child.journal())?);
        if let Some(lock) = &lock {
            self.close_loose_ends(child, &mut journal, lock).await?;
        }
        journal.decide(input, Actor::Driver.into())?;
        if lock.is_some() { self.settle(child, &mut journal).await } else { Ok(()) }
    }

    /// For a run with no driver: has its family follow it, and tidies up if it has ended.
    pub(super) async fn settle(&self, folder: &RunFolder, journal: &mut Journal) -> Result<()> {
        while self.tend(journal, &self.relatives()).await? {}
        self.wrap_up(folder, journal.run()).await
    }

    /// A child of a run on copies has a copy too, as has one that delivers. Any other has a worktree, with its parent's files.
    async fn create_child(&self, parent: &Run, mut spec: RunSpec) -> Result<()> {
        let (above, folder) =
            (self.folder_of(&parent.as_relative()), RunFolder(self.runs.join(spec.alias.as_str())));
        // An earlier try may have been cut short.
        remove_tree(&folder.0).await?;
        folder.share_with(&above)?;
        let main = match parent.spec().place {
            Place::Copy => None,
            _ => workplace::checkout_of(&self.project, &above, parent.spec()).await?,
        };
        if let Some((main, files)) =
            main.as_ref().zip(spec.files.clone()).filter(|_| spec.plan.shipment.is_some())
        {
            // The history is the checkout's, and the tree is the one that was accepted.
            let (blobs, accepted) =
                (folder.blobs()?, Results::tracked_in(&above.trees(), files.clone(), files)?);
            let taken = main.snapshot(None, &[], &[], &blobs).await?;
            let [files, _] = accepted.portable(Some(taken.files), &blobs).await?;
            spec.files = Some(files);
        } else if let Some(main) = main {
            let (worktree, root) = (
                Worktree::new(&spec.alias, main.commit("HEAD").await?),
                fs_err::canonicalize(&folder.0)?.join("working/tree"),
            );
            {
                let _alone = WORKTREES.lock().await;
                let _ = main.remove_unused_branch(&worktree).await;
                main.add_worktree(&root, &worktree).await?;
            }
            let own = slots::open(&root).await.ok_or_else(|| {
                Error::Refused(format!("git made no worktree at {}", root.display()))
            })?;
            let files = spec.files.as_ref().ok_or(hexfleet_snapshot::Error::NoSnapshot)?;
            own.tracker(&folder.trees(), &spec.prefix, &spec.plan.kept_paths(), &[])
                .await?
                .reset_to(files)
                .await?;
            (spec.place, spec.worktree) =
                (Place::Worktree { root: root.to_string_lossy().into_owned() }, Some(worktree));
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
            && let Some((own, main)) = slots::open(Path::new(root))
                .await
                .zip(Checkout::discover(&self.project.root).await?)
        {
            if run.has_changes() {
                own.commit_all(
                    &worktree.branch,
                    &format!(
                        "Work of {}\n\nWith any uncommitted files that it started from.",
                        spec.alias
                    ),
                    run.updated_at(),
                )
                .await?;
            }
            let _alone = WORKTREES.lock().await;
            main.remove_worktree(own.root()).await?;
            let _ = main.remove_unused_branch(worktree).await;
        }
        Ok(remove_tree(&folder.working()).await?)
    }
}
