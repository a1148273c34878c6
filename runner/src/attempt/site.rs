//! Where an attempt works: in the user's checkout, or on a copy restored from a snapshot.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use hexfleet_kernel::attempt::{End, Intent, Outcome, Preparation, PreparationResult};
use hexfleet_kernel::family::{Conflict, Part};
use hexfleet_kernel::files::{Change, Files, LeftOut, Omission, Scan};
use hexfleet_kernel::output::{Account, Output};
use hexfleet_protocol::blobs::{BlobError, Blobs};
use hexfleet_snapshot::{Error, Rules, Throwaway, Tracker, Tree, Workspace};

use super::in_place::{self, Recorded, Undoing};
use super::setup::{Setup, Setups};
use super::{Early, trouble};

use crate::cache::Entry;
use crate::environment::inputs;
use crate::secrets::Secrets;

pub struct Site {
    kind: Kind,
    /// For what the run keeps beside its files.
    dir: PathBuf,
    /// No `setup` ever runs in the user's own checkout, or in a worktree.
    is_set_up_by_runner: bool,
    pub(super) setups: Setups,
    /// The size of the cache's entries that it holds. A runner reads this while an attempt has the site.
    pub(crate) cached_bytes: Arc<AtomicU64>,
    /// The notes that would be the same for each attempt, and have been given.
    told: BTreeSet<String>,
}

enum Kind {
    InPlace {
        root: PathBuf,
        /// Absent outside a git repository.
        tracker: Option<Box<Tracker>>,

        store: Option<Blobs>,
    },
    Copy {
        workspace: Box<Workspace>,
        blobs: Blobs,
    },
}

impl Site {
    /// `root` is the repository's root, if there is one. `dir` is a folder of the run's own.
    pub fn in_place(root: PathBuf, tracker: Option<Tracker>, dir: PathBuf) -> Self {
        Self::of(Kind::InPlace { root, tracker: tracker.map(Box::new), store: None }, dir)
    }

    pub fn copy(workspace: Workspace, blobs: Blobs) -> Self {
        let dir = workspace.dir().to_owned();
        Self::of(Kind::Copy { workspace: Box::new(workspace), blobs }, dir).with_setup()
    }

    fn of(kind: Kind, dir: PathBuf) -> Self {
        Self {
            kind,
            dir,
            is_set_up_by_runner: false,
            setups: Setups::default(),
            cached_bytes: Arc::default(),
            told: BTreeSet::new(),
        }
    }

    /// For a child's repository, which nobody else has prepared.
    pub fn with_setup(self) -> Self {
        Self { is_set_up_by_runner: true, ..self }
    }

    pub(super) fn is_set_up_by_runner(&self) -> bool {
        self.is_set_up_by_runner
    }

    /// How long its builds and `setup`s took, or would without the cache.
    pub(crate) fn cold_start(&self) -> Duration {
        self.setups.cold_start
    }

    /// Where entries are made, and where those stay that are the run's own.
    pub(super) fn entries_folder(&self) -> PathBuf {
        self.dir.join("entries")
    }

    pub(super) fn note_entry(&mut self, setup: &Setup, entry: Arc<Entry>) {
        self.setups.note_entry(setup, entry);
        let cached = self.setups.entries().filter(|entry| entry.manifest.scope.is_some());
        self.cached_bytes.store(cached.map(|entry| entry.manifest.bytes).sum(), Ordering::Relaxed);
    }

    pub(super) fn tell_once(
        &mut self,
        notes: impl IntoIterator<Item = String>,
        outcome: &mut Outcome,
    ) {
        outcome.notes.extend(notes.into_iter().filter(|note| self.told.insert(note.clone())));
    }

    /// Each attempt looks for the image, and only the first to find it is a hit worth counting.
    pub(super) fn note_build(&mut self, build: Option<Preparation>, outcome: &mut Outcome) {
        let Some(build) = build else { return };
        self.setups.cold_start = self.setups.cold_start.max(build.took);
        if !std::mem::replace(&mut self.setups.has_image, true)
            || build.result != PreparationResult::Hit
        {
            outcome.preparations.push(build);
        }
    }

    /// Scans the user's checkout between attempts. A copy has nothing to observe.
    pub async fn observe(
        &mut self,
        earlier: Option<&Files>,
    ) -> Result<Option<(Files, Vec<Change>)>, Error> {
        match &mut self.kind {
            Kind::InPlace { tracker: Some(tracker), .. } => {
                tracker.observe(earlier).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The scan after an attempt that was lost. If that was a read-only one in the run's own folder,
    /// its edits are undone. The user may have worked there since, so they go to the file `patch`.
    pub async fn recover(
        &mut self,
        earlier: &Files,
        undoing: Option<Undoing<'_>>,
    ) -> Result<Option<Scan>, Error> {
        let Kind::InPlace { tracker: Some(tracker), .. } = &mut self.kind else { return Ok(None) };
        let Recorded { mut scan, .. } = in_place::record(tracker, earlier, undoing).await?;
        scan.by_hand = tracker.added_by_hand(&scan.files, &scan.changes).await?;
        Ok(Some(scan))
    }

    /// The project's config as a retry would read it, if the files lie in place.
    pub(super) fn config(&self, intent: &Intent) -> Option<Vec<u8>> {
        let Kind::InPlace { root, .. } = &self.kind else { return None };
        let file = root.join(&intent.prefix).join(".hex/config.yaml");
        if file.is_file() { std::fs::read(file).ok() } else { None }
    }

    /// The new files that git ignores. They are only named, so a failure to list them is let pass.
    pub(super) async fn ignored_since(&self, since: SystemTime) -> Vec<LeftOut> {
        let paths = match &self.kind {
            Kind::Copy { workspace, .. } => workspace.ignored_since(since).await,
            Kind::InPlace { tracker: Some(tracker), .. } => tracker.ignored_since(since).await,
            Kind::InPlace { tracker: None, .. } => return Vec::new(),
        };
        let paths = paths.inspect_err(|error| tracing::warn!("cannot list ignored files: {error}"));
        paths.into_iter().flatten().map(|path| Omission::Ignored.of(path)).collect()
    }

    /// On a fleet, each attempt reaches the blobs with a token of its own. In place, only a harness and conversations need any.
    pub fn use_blobs(&mut self, of_attempt: Blobs) {
        match &mut self.kind {
            Kind::Copy { blobs, .. } => *blobs = of_attempt,
            Kind::InPlace { store, .. } => *store = Some(of_attempt),
        }
    }

    pub(super) fn store(&self) -> Option<&Blobs> {
        if let Kind::InPlace { store, .. } = &self.kind { store.as_ref() } else { self.blobs() }
    }

    /// Present if the run's files travel.
    pub(super) fn blobs(&self) -> Option<&Blobs> {
        match &self.kind {
            Kind::InPlace { .. } => None,
            Kind::Copy { blobs, .. } => Some(blobs),
        }
    }

    pub(super) fn root(&self) -> PathBuf {
        match &self.kind {
            Kind::InPlace { root, .. } => root.clone(),
            Kind::Copy { workspace, .. } => workspace.root(),
        }
    }

    /// Puts the intent's files in place.
    pub(super) async fn restore(&mut self, intent: &Intent) -> Result<(), Early> {
        let (workspace, blobs) = match &mut self.kind {
            Kind::Copy { workspace, blobs } => (workspace, blobs),
            Kind::InPlace { tracker: Some(tracker), .. } => {
                return tracker.clear_stale_locks().map_err(unsaved);
            }
            Kind::InPlace { tracker: None, .. } => return Ok(()),
        };
        let files = intent.files.as_ref().ok_or(Error::NoSnapshot).map_err(not_restored)?;
        // Taken, so that a restore that is cut short leaves none.
        let setups = std::mem::take(&mut self.setups);
        if workspace.restore(files, &intent.prefix, blobs).boxed().await.map_err(not_restored)? {
            self.setups = setups;
        }
        Ok(())
    }

    /// Gives a delivery's commit, in the working tree `root`, the kept files. Returns their paths.
    /// Call this after [`Self::restore`].
    pub(super) async fn lay_kept_files(
        &self,
        intent: &Intent,
        root: &Path,
    ) -> Result<Vec<PathBuf>, Early> {
        let kept = inputs::kept_paths(intent);
        if let Kind::Copy { workspace, .. } = &self.kind
            && intent.is_on_commit
            && let Some(first) = intent.first_files.as_ref().filter(|_| !kept.is_empty())
            && let Some(first) = self.tree_if_there(first).await?
        {
            return first.lay_ignored(&kept, root, workspace.owner()).await.map_err(not_restored);
        }
        Ok(Vec::new())
    }

    /// The intent's files, or its first files. Call this after [`Self::restore`].
    pub(super) async fn tree(&self, files: &Files) -> Result<Tree, Early> {
        match &self.kind {
            Kind::Copy { workspace, blobs } => {
                workspace.tree(files, blobs).await.map_err(not_restored)
            }
            Kind::InPlace { tracker: Some(tracker), .. } => Ok(tracker.tree(files)),
            Kind::InPlace { tracker: None, .. } => Err(not_restored(Error::NoSnapshot)),
        }
    }

    /// A local child that goes on alone may have left its family's first files behind.
    pub(super) async fn tree_if_there(&self, files: &Files) -> Result<Option<Tree>, Early> {
        let tree = self.tree(files).await?;
        Ok(tree.exists().await.map_err(not_restored)?.then_some(tree))
    }

    /// As [`Workspace::renew_times`].
    pub(super) async fn renew_times(&mut self, since: SystemTime) -> Result<(), Early> {
        match &mut self.kind {
            Kind::Copy { workspace, .. } => {
                workspace.renew_times(since).await.map_err(not_restored)
            }
            Kind::InPlace { tracker: Some(tracker), .. } => {
                tracker.renew_times(since).await.map_err(not_restored)
            }
            Kind::InPlace { tracker: None, .. } => Ok(()),
        }
    }

    /// `ran` counts as done from here on, unless some of what it made may be undone.
    pub(super) async fn capture(
        &mut self,
        intent: &Intent,
        ran: Option<Setup>,
        under: &[PathBuf],
        secrets: &Secrets,
        outcome: &mut Outcome,
    ) -> Result<(), Early> {
        let read_only = intent.agent().is_some_and(|agent| agent.read_only);
        let mut has_undone = false;
        if let Kind::Copy { workspace, blobs } = &mut self.kind {
            let rules = Rules {
                prefix: &intent.prefix,
                keep: if intent.is_on_commit { &[] } else { intent.sandbox.keep() },
                read_only,
                secrets: secrets.guarded(),
                under,
            };
            let captured = workspace.capture(&rules, blobs).await.map_err(unsaved)?;
            outcome.files = Some(captured.files);
            outcome.changes = captured.changes;
            has_undone = captured.has_undone;
            outcome.notes.extend(captured.notes);
        } else if let Kind::InPlace { tracker: Some(tracker), .. } = &mut self.kind {
            has_undone = in_place::capture(tracker, intent, outcome).await?;
        }
        if !has_undone && let Some(ran) = ran {
            self.setups.finish(ran);
        }
        self.check_claims(intent, outcome).await.map_err(unsaved)
    }

    async fn check_claims(&self, intent: &Intent, outcome: &mut Outcome) -> Result<(), Error> {
        if intent.agent().is_none_or(|agent| agent.output != Some(Output::Closeout)) {
            return Ok(());
        }
        let json = outcome.output.as_deref();
        let account = json.and_then(|json| serde_json::from_str::<Account>(json).ok());
        let Some((Account { commits, files, .. }, Files { tree, .. })) =
            account.zip(outcome.files.as_ref().or(intent.files.as_ref()))
        else {
            return Ok(());
        };
        let root = self.root();
        let paths = files.iter().filter(|path| !path.contains("..")).map(|path| {
            format!("{}{}", intent.prefix, path.trim_start_matches("./").trim_matches('/'))
        });
        let present = paths.filter(|path| root.join(path).exists()).collect();
        match &self.kind {
            Kind::Copy { workspace, .. } => {
                outcome.unknown_commits = workspace.unknown_commits(&commits).await?;
                outcome.ignored = workspace.absent_from(tree, present).await?;
            }
            Kind::InPlace { tracker: Some(tracker), .. } => {
                outcome.unknown_commits = tracker.unknown_commits(&commits).await?;
                outcome.ignored = tracker.absent_from(tree, present).await?;
            }
            Kind::InPlace { tracker: None, .. } => {}
        }
        Ok(())
    }

    /// What the run has changed so far, if its agent is to be shown that.
    pub(super) async fn diff(&self, intent: &Intent) -> Result<Option<String>, Early> {
        let Some((from, to)) =
            intent.agent().and_then(|agent| agent.diff_from.as_ref()).zip(intent.files.as_ref())
        else {
            return Ok(None);
        };
        let diff = match &self.kind {
            Kind::Copy { workspace, blobs } => workspace.diff(from, blobs).await,
            Kind::InPlace { tracker: Some(tracker), .. } => tracker.diff(from, to).await,
            Kind::InPlace { tracker: None, .. } => return Ok(None),
        };
        let diff = diff.map_err(|error| End::Abandoned {
            reason: format!("its diff could not be made: {error}"),
        })?;
        Ok(Some(String::from_utf8_lossy(&diff).into_owned()))
    }

    /// A second copy, in `dir`, of the intent's files or its first files.
    pub(super) async fn throwaway(
        &self,
        intent: &Intent,
        files: &Files,
        dir: &Path,
    ) -> Result<Throwaway, Error> {
        match &self.kind {
            Kind::Copy { workspace, blobs } => {
                workspace.throwaway(dir, files, &intent.earlier_files(), blobs).boxed().await
            }
            Kind::InPlace { tracker: Some(tracker), .. } => {
                tracker.throwaway(dir, files).boxed().await
            }
            Kind::InPlace { tracker: None, .. } => Err(Error::NoSnapshot),
        }
    }

    /// Restores the intent's files, and merges `parts` into them.
    pub(super) async fn merge(
        &mut self,
        intent: &Intent,
        parts: &[Part],
    ) -> Result<Option<Conflict>, Early> {
        self.restore(intent).await?;
        let merged = match &mut self.kind {
            Kind::Copy { workspace, blobs } => workspace.merge(parts, blobs).await,
            Kind::InPlace { tracker: Some(tracker), .. } => tracker.merge(parts).await,
            Kind::InPlace { tracker: None, .. } => Err(Error::NoSnapshot),
        };
        merged.map_err(|error| End::Abandoned {
            reason: format!("the work could not be merged: {error}"),
        })
    }
}

fn not_restored(error: Error) -> End {
    End::Abandoned { reason: format!("the files could not be restored: {error}") }
}

pub(super) fn unsaved(error: Error) -> End {
    match error {
        Error::Leak { .. } => {
            End::Failed { reason: format!("{error}; none of the attempt's edits were kept") }
        }
        Error::Io(error) | Error::Blob(BlobError::Io(error)) => trouble(error),
        Error::Git { ref said, .. } if said.contains("No space left") => {
            End::Abandoned { reason: error.to_string() }
        }
        other => End::Failed { reason: format!("its files could not be recorded: {other}") },
    }
}
