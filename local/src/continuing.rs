//! Hands an earlier run's files to a new one, which from then on needs nothing in the earlier folder.

use std::io;
use std::path::Path;
use std::sync::Arc;

use hexfleet_engine as engine;
use hexfleet_kernel::files::{Change, Files};
use hexfleet_kernel::run::{Checkpoint, Place, Progress, Rejection, Relation, RunWork};
use hexfleet_kernel::{Alias, Run};
use hexfleet_ops::project::append_line;
use hexfleet_ops::{Result, Started};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::blobs::Blobs;
use hexfleet_snapshot::{Checkout, Error::NoSnapshot, remove_tree};

use crate::folder::RunFolder;
use crate::workplace::{self, Workplace};
use crate::{Local, remove_on_error, started, user};

impl Local {
    /// Gives `folder` all the blobs that `new` names. Files that lay in place get snapshots first.
    pub(crate) async fn hand_files_on(
        &self,
        earlier: &Run,
        new: &mut NewRun,
        folder: &RunFolder,
    ) -> Result<()> {
        if earlier.spec().place != Place::Copy {
            let work = earlier.work().ok_or(NoSnapshot)?;
            let carried =
                new.plan.carried.as_mut().and_then(|carried| Arc::make_mut(carried).start.as_mut());
            let mut own: Vec<_> = new.files.iter_mut().chain(carried).collect();
            match new.checkpoint.as_mut().map(Arc::make_mut) {
                Some(checkpoint) => {
                    self.snapshot_checkpoint(earlier, &work, checkpoint, &mut own, &folder.blobs()?)
                        .await?
                }
                None => self.give_snapshots(earlier, &work.end, own, &folder.blobs()?).await?,
            }
        }
        self.copy_blobs(new, &earlier.spec().alias, folder).await
    }

    /// A blob never changes, so a link serves as a copy. A child that was retried alone has its own.
    async fn copy_blobs(&self, new: &NewRun, earlier: &Alias, to: &RunFolder) -> Result<()> {
        let target = to.blobs()?;
        new.store_attachments(&target).await?;
        let family = new.checkpoint.iter().flat_map(|checkpoint| checkpoint.family());
        let folders: Vec<_> = family.map(|one| self.folder_of(&one.earlier.alias)).collect();
        let usual = self.folder_of(earlier);
        for id in new.blobs() {
            let from = folders.iter().find(|folder| folder.blob(id).exists()).unwrap_or(&usual);
            if std::fs::hard_link(from.blob(id), to.blob(id)).is_err() {
                from.blobs()?.copy_to(&target, id).await?;
            }
        }
        Ok(())
    }

    /// For a run that brings files of its own.
    pub(crate) async fn hand_conversations_on(
        &self,
        new: &NewRun,
        folder: &RunFolder,
    ) -> Result<()> {
        match &new.checkpoint {
            Some(checkpoint) => self.copy_blobs(new, &checkpoint.earlier.alias, folder).await,
            None => Ok(()),
        }
    }

    /// `others` are further files whose trees the earlier run has recorded.
    async fn snapshot_checkpoint(
        &self,
        earlier: &Run,
        work: &RunWork,
        checkpoint: &mut Checkpoint,
        others: &mut [&mut Files],
        into: &Blobs,
    ) -> Result<()> {
        let end = checkpoint.progress.as_ref().map(|progress| &progress.end);
        let end = end.filter(|end| end.snapshot.is_none()).unwrap_or(&work.end).clone();
        let mut all = checkpoint.files_mut();
        all.extend(others.iter_mut().map(|files| &mut **files));
        self.give_snapshots(earlier, &end, all, into).await?;
        // A family's trees are all in its root's store.
        for child in checkpoint.children_mut() {
            Box::pin(self.snapshot_checkpoint(earlier, work, child, &mut [], into)).await?;
        }
        Ok(())
    }

    /// Gives each of `all` that has no snapshot one in which git stands as it did with `end`.
    pub(crate) async fn give_snapshots(
        &self,
        run: &Run,
        end: &Files,
        mut all: Vec<&mut Files>,
        into: &Blobs,
    ) -> Result<()> {
        all.retain(|files| files.snapshot.is_none());
        if all.is_empty() {
            return Ok(());
        }
        let folder = self.folder_of(&run.spec().alias);
        // Its worktree may have gone to another run since, and any checkout has the same settings.
        let checkout = match workplace::checkout_of(&self.project, &folder, run.spec()).await {
            Ok(Some(own)) => Some(own),
            _ => Checkout::discover(&self.project.root).await?,
        };
        let start = run.work().ok_or(NoSnapshot)?.start;
        let trees: Vec<_> = all.iter().map(|files| &files.tree).collect();
        let snapshot = checkout
            .ok_or(NoSnapshot)?
            .snapshot_tracked(&folder.trees(), &start.tree, end, &trees, into)
            .await?;
        all.into_iter().for_each(|files| files.snapshot = Some(snapshot.clone()));
        Ok(())
    }

    /// Starts `new` in the user's checkout, if `earlier` worked there and its work is still there.
    /// With `is_handed_back`, the user has said to take the checkout as it is.
    pub(crate) async fn start_in_place(
        &self,
        earlier: &Run,
        new: &NewRun,
        is_handed_back: bool,
    ) -> Result<Option<Started>> {
        let Some(checkpoint) =
            new.checkpoint.as_deref().filter(|_| earlier.spec().place == Place::Checkout)
        else {
            return Ok(None);
        };
        // The checkout's store lacks the files of a child that has gone on alone, on a copy.
        let mut children =
            checkpoint.family().into_iter().skip(1).filter_map(|child| child.progress.as_ref());
        if children.any(|progress| progress.end.snapshot.is_some()) {
            return Ok(None);
        }
        if let Some(Progress { end, .. }) = &checkpoint.progress {
            let has_same_files =
                end.snapshot.is_none() && earlier.files().is_some_and(|last| last.tree == end.tree);
            if !is_handed_back && (checkpoint.relation != Relation::Retry || !has_same_files) {
                return Ok(None);
            }
        }
        let (alias, folder) = self.claim(new, false).await?;
        let made = self.try_in_place(earlier, new, is_handed_back, alias, &folder).await;
        if let Ok(None) = made {
            remove_tree(&folder.0).await?;
        }
        remove_on_error(&folder, made).await
    }

    async fn try_in_place(
        &self,
        earlier: &Run,
        new: &NewRun,
        is_handed_back: bool,
        alias: Alias,
        folder: &RunFolder,
    ) -> Result<Option<Started>> {
        let lock = folder.lock().await?.ok_or(Rejection::NotPaused)?;
        let from = self.folder_of(&earlier.spec().alias);
        if from.trees().exists() {
            copy_store(&from.trees(), &folder.trees())?;
        }
        self.copy_blobs(new, &earlier.spec().alias, folder).await?;
        let spec = new.clone().into_spec(alias, Place::Checkout);
        let mut workplace = Workplace::reopen(&self.project, folder, &spec, &spec.plan).await?;
        if let Some(checkpoint) = &new.checkpoint
            && let Some(progress) = &checkpoint.progress
            && let Some((now, changes)) = workplace.site.observe(Some(&progress.end)).await?
        {
            if is_handed_back {
                let mut edited = Checkpoint::clone(checkpoint);
                edited.add_edits(now, changes);
                edited.check_edits(&new.plan, &new.prefix)?;
            } else if let Some(why) = objection_to_checkout(progress, &now, &changes, new) {
                let run = &earlier.spec().alias;
                self.project.notices.warn(format!(
                    "{why}, so this works on a copy of the run's files; `hexfleet retry {run} --files .` takes the checkout as it is"
                ));
                return Ok(None);
            }
        }
        if spec.plan.delivery.is_some() {
            self.project.checkout().await?.freeze_login(&folder.git_login()).await?;
        }
        self.warn_of_neighbours(folder)?;
        let journal = self.journal();
        let _claimed = engine::claim_stories(&journal, new, &user()).await?;
        engine::create(&journal, spec, user()).await?;
        self.note_retry(new.checkpoint.as_deref(), folder);
        started(journal, folder.clone(), workplace, lock).map(Some)
    }

    /// Lets the earlier run name its retry in `folder`, without a change to its journal. The retry
    /// exists by now, so a failure here is let pass.
    pub(crate) fn note_retry(&self, checkpoint: Option<&Checkpoint>, folder: &RunFolder) {
        if let Some(checkpoint) =
            checkpoint.filter(|checkpoint| checkpoint.relation != Relation::FollowUp)
        {
            let _ =
                append_line(&self.folder_of(&checkpoint.earlier.alias).retries(), &folder.name());
        }
    }

    /// The runs that retry the one in `folder`, and are still kept.
    pub(crate) fn retries_of(&self, folder: &RunFolder) -> Vec<String> {
        let listed = std::fs::read_to_string(folder.retries()).unwrap_or_default();
        let mut runs: Vec<_> =
            listed.lines().filter(|run| self.exactly(run).is_some()).map(str::to_owned).collect();
        runs.dedup();
        runs
    }
}

/// Why the checkout, which has the files `now`, is no place to go on from `progress`. `changes` lead
/// from the run's files to those.
fn objection_to_checkout(
    progress: &Progress,
    now: &Files,
    changes: &[Change],
    new: &NewRun,
) -> Option<&'static str> {
    let is_undone = |own: &Change| {
        changes.iter().any(|change| change.path == own.path && change.new == own.old)
    };
    let states = progress.end.git.as_ref().zip(now.git.as_ref());
    if states.is_some_and(|(then, now)| then.branch != now.branch) {
        Some("this checkout is on another branch now")
    } else if !progress.work.is_empty() && progress.work.iter().all(is_undone) {
        Some("this checkout no longer has the run's work")
    } else if new.plan.delivery.is_some()
        && (!changes.is_empty() || states.is_some_and(|(then, now)| then.head != now.head))
    {
        // Whatever the user has done since would be delivered too.
        Some("this checkout has changed since the run stopped")
    } else {
        None
    }
}

/// Copies a tracker's git folder. Its objects are linked, and its index keeps the time by which git
/// tells whether a file may have changed unseen.
fn copy_store(from: &Path, to: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry?;
        let name = entry.path().strip_prefix(from).map_err(io::Error::other)?;
        let is_object = name.starts_with("objects") && !name.starts_with("objects/info");
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(to.join(name))?;
        } else if !is_object || std::fs::hard_link(entry.path(), to.join(name)).is_err() {
            fs_err::copy(entry.path(), to.join(name))?;
            std::fs::File::open(to.join(name))?.set_modified(entry.metadata()?.modified()?)?;
        }
    }
    Ok(())
}
