//! Where an attempt works: in the user's checkout, or on a copy restored from a snapshot.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hexfleet_kernel::{Change, End, Files, Intent, Outcome, text};
use hexfleet_protocol::blobs::{BlobError, Blobs};
use hexfleet_snapshot::{Error, Rules, Tracker, Workspace};

use super::{Early, trouble};
use crate::secrets::Secrets;

pub struct Site(Kind);

enum Kind {
    InPlace {
        root: PathBuf,
        /// Absent outside a git repository.
        tracker: Option<Box<Tracker>>,
    },
    Copy {
        workspace: Box<Workspace>,
        blobs: Blobs,
        /// The `setup`s whose results are in the workspace. Each pairs a command with its inputs.
        set_up: BTreeSet<(String, String)>,
    },
}

impl Site {
    /// `root` is that of the repository, if there is one.
    pub fn in_place(root: PathBuf, tracker: Option<Tracker>) -> Self {
        Self(Kind::InPlace { root, tracker: tracker.map(Box::new) })
    }

    pub fn copy(workspace: Workspace, blobs: Blobs) -> Self {
        Self(Kind::Copy { workspace: Box::new(workspace), blobs, set_up: BTreeSet::new() })
    }

    /// Scans the user's checkout between attempts. A copy has nothing to observe.
    pub async fn observe(
        &mut self,
        earlier: Option<&Files>,
    ) -> Result<Option<(Files, Vec<Change>)>, Error> {
        match &mut self.0 {
            Kind::InPlace { tracker: Some(tracker), .. } => {
                tracker.observe(earlier).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// On a fleet, each attempt reaches the blobs with a token of its own.
    pub(crate) fn use_blobs(&mut self, of_attempt: Blobs) {
        if let Kind::Copy { blobs, .. } = &mut self.0 {
            *blobs = of_attempt;
        }
    }

    pub(super) fn blobs(&self) -> Option<&Blobs> {
        match &self.0 {
            Kind::InPlace { .. } => None,
            Kind::Copy { blobs, .. } => Some(blobs),
        }
    }

    pub(super) fn root(&self) -> PathBuf {
        match &self.0 {
            Kind::InPlace { root, .. } => root.clone(),
            Kind::Copy { workspace, .. } => workspace.root(),
        }
    }

    /// Puts the intent's files in place. Returns its `setup` if that has to run, which it never
    /// does in the user's own checkout.
    pub(super) async fn restore(&mut self, intent: &Intent) -> Result<Option<Setup>, Early> {
        let Kind::Copy { workspace, blobs, set_up } = &mut self.0 else { return Ok(None) };
        let failed =
            |error| End::Abandoned { reason: format!("the files could not be restored: {error}") };
        let files = intent.files.as_ref().ok_or(Error::NoSnapshot).map_err(failed)?;
        if !workspace.restore(files, &intent.prefix, blobs).await.map_err(failed)? {
            set_up.clear();
        }

        let sandbox = &intent.sandbox;
        let Some(argv) = sandbox.setup() else { return Ok(None) };
        let inputs =
            workspace.versions_of(&intent.prefix, sandbox.setup_inputs()).await.map_err(failed)?;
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
        let Kind::Copy { workspace, blobs, set_up } = &mut self.0 else {
            return self.capture_in_place(intent, read_only, outcome).await;
        };
        let rules = Rules {
            prefix: &intent.prefix,
            keep: intent.sandbox.keep(),
            read_only,
            secrets: secrets.guarded(),
        };
        let captured = workspace.capture(&rules, blobs).await.map_err(unsaved)?;
        (outcome.files, outcome.changes) = (Some(captured.files), captured.changes);
        outcome.notes.extend(captured.notes);
        set_up.extend(ran.filter(|_| !captured.has_undone).map(|setup| setup.0));
        Ok(())
    }

    async fn capture_in_place(
        &mut self,
        intent: &Intent,
        read_only: bool,
        outcome: &mut Outcome,
    ) -> Result<(), Early> {
        let Some((files, changes)) = self.observe(intent.files.as_ref()).await.map_err(unsaved)?
        else {
            return Ok(());
        };
        // These edits may be the user's own, so they are only noted.
        let (notes_folder, is_check) =
            (format!("{}.hex/", intent.prefix), intent.agent().is_none());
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
        Ok(())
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
