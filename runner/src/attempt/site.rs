//! Where an attempt works: in the user's checkout, or on a copy restored from a snapshot.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use hexfleet_kernel::{
    Account, Change, Conflict, End, Files, Intent, LeftOut, Omission, Outcome, Output, Part, Work,
    text,
};
use hexfleet_protocol::blobs::{BlobError, Blobs};
use hexfleet_snapshot::{Error, Rules, Tracker, Workspace};

use super::{Early, trouble};
use crate::secrets::Secrets;

pub struct Site {
    kind: Kind,
    /// The `setup`s whose results are here. Each pairs a command with its inputs. None ever runs in
    /// the user's own checkout.
    set_up: Option<BTreeSet<(String, String)>>,
}

enum Kind {
    InPlace {
        root: PathBuf,
        /// Absent outside a git repository.
        tracker: Option<Box<Tracker>>,
        /// It is a worktree or a child's repository, where nobody but the run works.
        is_own: bool,
        harness_store: Option<Blobs>,
    },
    Copy {
        workspace: Box<Workspace>,
        blobs: Blobs,
    },
}

impl Site {
    /// `root` is that of the repository, if there is one.
    pub fn in_place(root: PathBuf, tracker: Option<Tracker>) -> Self {
        Self {
            kind: Kind::InPlace {
                root,
                tracker: tracker.map(Box::new),
                is_own: false,
                harness_store: None,
            },
            set_up: None,
        }
    }

    pub fn copy(workspace: Workspace, blobs: Blobs) -> Self {
        Self {
            kind: Kind::Copy { workspace: Box::new(workspace), blobs },
            set_up: Some(BTreeSet::new()),
        }
    }

    /// For a folder that is the run's own, and not the user's checkout.
    pub fn owned_by_run(mut self) -> Self {
        if let Kind::InPlace { is_own, .. } = &mut self.kind {
            *is_own = true;
        }
        self
    }

    /// For a child's repository, which nobody else has prepared.
    pub fn with_setup(self) -> Self {
        Self { set_up: Some(BTreeSet::new()), ..self }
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

    /// The same after a read-only node has had the files. Where the folder is the run's own, its
    /// edits outside the project's `.hex/` are undone first. Also returns the paths of those.
    pub async fn observe_after_reader(
        &mut self,
        earlier: &Files,
        prefix: &str,
    ) -> Result<Option<(Files, Vec<Change>, Vec<String>)>, Error> {
        let Some((files, changes)) = self.observe(Some(earlier)).await? else { return Ok(None) };
        let Kind::InPlace { tracker: Some(tracker), is_own: true, .. } = &mut self.kind else {
            return Ok(Some((files, changes, Vec::new())));
        };
        let notes_folder = format!("{prefix}.hex/");
        let (notes, edits): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| change.path.starts_with(&notes_folder));
        if edits.is_empty() && files.git == earlier.git {
            return Ok(Some((files, notes, Vec::new())));
        }
        tracker.undo(earlier, &notes).await?;
        let (files, changes) = tracker.observe(Some(earlier)).await?;
        Ok(Some((files, changes, edits.into_iter().map(|change| change.path).collect())))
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

    /// On a fleet, each attempt reaches the blobs with a token of its own. In place, only a harness needs any.
    pub fn use_blobs(&mut self, of_attempt: Blobs) {
        match &mut self.kind {
            Kind::Copy { blobs, .. } => *blobs = of_attempt,
            Kind::InPlace { harness_store, .. } => *harness_store = Some(of_attempt),
        }
    }

    pub(super) fn harness_store(&self) -> Option<&Blobs> {
        if let Kind::InPlace { harness_store, .. } = &self.kind {
            harness_store.as_ref()
        } else {
            self.blobs()
        }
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

    /// Puts the intent's files in place. Returns its `setup` if that has to run.
    pub(super) async fn restore(&mut self, intent: &Intent) -> Result<Option<Setup>, Early> {
        if let Kind::InPlace { tracker: Some(tracker), is_own: true, .. } = &self.kind {
            tracker.checkout().clear_stale_locks().map_err(unsaved)?;
        }
        let (Some(set_up), sandbox) = (&mut self.set_up, &intent.sandbox) else { return Ok(None) };
        let mut inputs = String::new();
        if let Kind::Copy { workspace, blobs } = &mut self.kind {
            let failed = |error| End::Abandoned {
                reason: format!("the files could not be restored: {error}"),
            };
            let files = intent.files.as_ref().ok_or(Error::NoSnapshot).map_err(failed)?;
            if !workspace.restore(files, &intent.prefix, blobs).await.map_err(failed)? {
                set_up.clear();
            }
            inputs = workspace
                .versions_of(&intent.prefix, sandbox.setup_inputs())
                .await
                .map_err(failed)?;
        }
        let Some(argv) = sandbox.setup() else { return Ok(None) };
        let setup = (format!("{:?}", (argv, &sandbox.image)), inputs);
        if set_up.contains(&setup) {
            return Ok(None);
        }
        // Running it undoes what it made of other inputs, even if it then fails.
        set_up.retain(|(command, _)| *command != setup.0);
        Ok(Some(Setup(setup)))
    }

    /// `ran` counts as done from here on, unless some of what it made may be undone.
    pub(super) async fn capture(
        &mut self,
        intent: &Intent,
        ran: Option<Setup>,
        secrets: &Secrets,
        outcome: &mut Outcome,
    ) -> Result<(), Early> {
        let read_only = intent.agent().is_some_and(|agent| agent.read_only);
        let has_undone;
        if let Kind::Copy { workspace, blobs } = &mut self.kind {
            let rules = Rules {
                prefix: &intent.prefix,
                keep: intent.sandbox.keep(),
                read_only,
                secrets: secrets.guarded(),
            };
            let captured = workspace.capture(&rules, blobs).await.map_err(unsaved)?;
            (outcome.files, outcome.changes, has_undone) =
                (Some(captured.files), captured.changes, captured.has_undone);
            outcome.notes.extend(captured.notes);
        } else {
            has_undone = self.capture_in_place(intent, read_only, outcome).await?;
        }
        if let Some((set_up, Setup(ran))) = self.set_up.as_mut().zip(ran).filter(|_| !has_undone) {
            set_up.insert(ran);
        }
        self.check_claims(intent, outcome).await.map_err(unsaved)
    }

    async fn check_claims(&self, intent: &Intent, outcome: &mut Outcome) -> Result<(), Error> {
        let json = outcome
            .output
            .as_deref()
            .filter(|_| intent.agent().is_some_and(|agent| agent.output == Some(Output::Closeout)));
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
        (outcome.unknown_commits, outcome.ignored) = match &self.kind {
            Kind::Copy { workspace, .. } => (
                workspace.unknown_commits(&commits).await?,
                workspace.absent_from(tree, present).await?,
            ),
            Kind::InPlace { tracker: Some(tracker), .. } => (
                tracker.unknown_commits(&commits).await?,
                tracker.absent_from(tree, present).await?,
            ),
            Kind::InPlace { .. } => return Ok(()),
        };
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

    /// Returns whether it has undone any edit.
    async fn capture_in_place(
        &mut self,
        intent: &Intent,
        read_only: bool,
        outcome: &mut Outcome,
    ) -> Result<bool, Early> {
        let observed = match &intent.files {
            Some(earlier) if read_only => self.observe_after_reader(earlier, &intent.prefix).await,
            earlier => self
                .observe(earlier.as_ref())
                .await
                .map(|found| found.map(|(files, changes)| (files, changes, Vec::new()))),
        };
        let Some((files, changes, undone)) = observed.map_err(unsaved)? else { return Ok(false) };
        if !undone.is_empty() {
            outcome.notes.push(format!(
                "it is read-only, so its edits were undone: {}",
                text::some_of(&undone)
            ));
        }
        // These edits may be the user's own, so they are only noted.
        let (notes_folder, is_check) = (
            format!("{}.hex/", intent.prefix),
            matches!(&intent.work, Work::Command(command) if !command.edits),
        );
        let doubtful =
            changes.iter().filter(|change| read_only || (is_check && change.old.is_some()));
        let paths = text::some_of(
            doubtful.map(|change| &change.path).filter(|path| !path.starts_with(&notes_folder)),
        );
        if !paths.is_empty() {
            let but = if read_only { "it is read-only, but " } else { "" };
            outcome.notes.push(format!("{but}files changed while it ran: {paths}"));
        }
        (outcome.files, outcome.changes) = (Some(files), changes);
        Ok(!undone.is_empty())
    }
}

/// A `setup` that is due.
pub(super) struct Setup((String, String));

fn unsaved(error: Error) -> End {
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
