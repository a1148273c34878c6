//! Records what an attempt has done to a checkout or a worktree, which the user shares with it.

use std::path::Path;

use hexfleet_kernel::attempt::{End, Intent, Outcome, Work};
use hexfleet_kernel::files::{Files, Scan};
use hexfleet_kernel::text;
use hexfleet_snapshot::{Error, Tracker};

use super::Early;
use super::site::unsaved;

/// How to undo a read-only node's edits, where the folder is the run's own.
pub struct Undoing<'a> {
    /// The project's folder in the repository. Edits in its `.hex/` stay.
    pub prefix: &'a str,
    /// Where to keep what is undone, if that may be a person's.
    pub patch: Option<&'a Path>,
}

pub(super) struct Recorded {
    pub(super) scan: Scan,
    has_undone: bool,
    /// Why the attempt cannot count, if it has taken something of the user's.
    objection: Option<String>,
}

/// Fills in `outcome`, and returns whether any edit was undone.
pub(super) async fn capture(
    tracker: &mut Tracker,
    intent: &Intent,
    outcome: &mut Outcome,
) -> Result<bool, Early> {
    let Some(earlier) = &intent.files else { return Ok(false) };
    let read_only = intent.agent().is_some_and(|agent| agent.read_only);
    let undoing =
        if read_only { Some(Undoing { prefix: &intent.prefix, patch: None }) } else { None };
    let Recorded { scan, has_undone, objection } =
        record(tracker, earlier, undoing).await.map_err(unsaved)?;
    let Scan { files, changes, notes, .. } = scan;
    outcome.notes.extend(notes);

    // These edits may be the user's own, so they are only noted.
    let is_check = matches!(&intent.work, Work::Command(command) if !command.edits);
    let notes_folder = format!("{}.hex/", intent.prefix);
    let doubtful = changes.iter().filter(|change| read_only || (is_check && change.old.is_some()));
    let paths = text::some_of(
        doubtful.map(|change| &change.path).filter(|path| !path.starts_with(&notes_folder)),
    );
    if !paths.is_empty() {
        let but = if read_only { "it is read-only, but " } else { "" };
        outcome.notes.push(format!("{but}files changed while it ran: {paths}"));
    }
    if is_check && !tracker.is_own() {
        outcome.by_hand = tracker.added_by_hand(&files, &changes).await.map_err(unsaved)?;
    }
    outcome.files = Some(files);
    outcome.changes = changes;
    match objection {
        Some(reason) => Err(End::Failed { reason }),
        None => Ok(has_undone),
    }
}

pub(super) async fn record(
    tracker: &mut Tracker,
    earlier: &Files,
    undoing: Option<Undoing<'_>>,
) -> Result<Recorded, Error> {
    let (files, changes) = tracker.observe(Some(earlier)).await?;
    let losses = tracker.losses(&changes).await?;
    let objection = losses.taken_stash.map(|entry| {
        format!(
            "it took your stash entry {entry:.12} into its files. The entry is back in your stash"
        )
    });
    let mut scan = Scan { notes: losses.notes, ..Scan::new(files, changes) };
    let undoing = if tracker.is_own() { undoing } else { None };
    let Some(Undoing { prefix, patch }) = undoing else {
        scan.notes.extend(objection.clone());
        return Ok(Recorded { scan, has_undone: false, objection });
    };

    let notes_folder = format!("{prefix}.hex/");
    let (kept, edits): (Vec<_>, Vec<_>) =
        scan.changes.iter().cloned().partition(|change| change.path.starts_with(&notes_folder));
    let has_undone = !edits.is_empty();
    if has_undone {
        let paths = text::some_of(edits.iter().map(|change| &change.path));
        scan.notes.push(format!("it is read-only, so its edits were undone: {paths}"));
        if let Some(patch) = patch {
            fs_err::write(patch, tracker.patch(earlier, &scan.files).await?)?;
            scan.notes.push(format!(
                "if any of those were yours, `git apply {}` brings them back",
                patch.display()
            ));
        }
    }
    if has_undone || scan.files.git != earlier.git {
        tracker.undo(earlier, &kept).await?;
        let (files, changes) = tracker.observe(Some(earlier)).await?;
        scan = Scan { files, changes, ..scan };
    }
    Ok(Recorded { scan, has_undone, objection: None })
}
