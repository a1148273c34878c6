//! The gates that an edit meets, however it entered the run: in an attempt's report, in a scan
//! after a crash, in a merge, or from a person's hands.

use super::decide::Decision;
use super::{Rejection, Run};
use crate::{Change, Disposition, Event, NodeKind, Outcome, RunWork, Scan, Signal, text};

impl Decision {
    /// Takes in a scan between attempts. After a loss, what it finds counts as that attempt's work.
    pub(super) fn take_scan(&mut self, scan: Scan) -> Result<(), Rejection> {
        let Scan { files, changes, by_hand, notes } = scan;
        if !self.run.has_unseen_edits || self.run.must_inherit {
            return self.emit(Event::FilesObserved { files, changes });
        }
        self.emit(Event::FilesRecovered { files, changes: changes.clone(), notes })?;
        self.credit_command(&changes, &by_hand)?;
        let protected = self.run.protected_among(&changes);
        if !self.run.is_at_task() {
            self.judge_conduct(&Outcome { changes, ..Outcome::default() }, None)?;
        }
        if protected.is_empty() { Ok(()) } else { self.answer_violation(protected) }
    }

    /// Makes work of the files that the current node has added, if it is a command that edits.
    /// Those `by_hand` are work in any case. Call this once `changes` are journaled.
    pub(super) fn credit_command(
        &mut self,
        changes: &[Change],
        by_hand: &[String],
    ) -> Result<(), Rejection> {
        let run = &self.run;
        let NodeKind::Command(command) = &run.node().kind else { return Ok(()) };
        let (added, others): (Vec<_>, Vec<_>) =
            changes.iter().partition(|change| run.evidence.is_artefact(&change.path));
        let edits_tracked_files = others.iter().any(|change| !run.evidence.is_note(&change.path));
        let is_codemod = edits_tracked_files && !run.plan.graph.is_required_check(run.current());
        let paths: Vec<_> = added
            .into_iter()
            .filter(|change| change.new.is_some())
            .filter(|change| command.edits || is_codemod || by_hand.contains(&change.path))
            .map(|change| change.path.clone())
            .collect();
        if paths.is_empty() {
            return Ok(());
        }
        self.emit(Event::CommandEdited { paths })
    }

    pub(super) fn answer_violation(&mut self, paths: Vec<String>) -> Result<(), Rejection> {
        let why = format!(
            "`{}` changed {}, which `protect` forbids",
            self.run.current(),
            text::some_of(&paths)
        );
        self.emit(Event::ProtectedChanged { paths })?;
        if self.run.node().on.contains_key(Signal::PROTECTED) {
            self.emit(Event::Signalled { signal: Signal::PROTECTED.into() })
        } else {
            self.finish(Disposition::Failed, why)
        }
    }
}

impl Run {
    /// Whether the scan that it wants will find the edits of an attempt that was lost.
    pub fn has_unseen_edits(&self) -> bool {
        self.has_unseen_edits
    }

    /// Whether it is at an agent that is read-only.
    pub fn is_at_reader(&self) -> bool {
        self.is_at_agent() && !self.may_edit()
    }

    /// To put a file back is no change, and nor is what a check leaves lying about.
    pub(super) fn protected_among(&self, changes: &[Change]) -> Vec<String> {
        let is_protected = |path: &&String| {
            let inside = path.strip_prefix(&self.spec.prefix);
            self.plan.graph.protect.iter().any(|glob| inside.is_some_and(|path| glob.matches(path)))
                && self.evidence.differs(path)
                && !self.evidence.is_artefact(path)
        };
        changes.iter().map(|change| &change.path).filter(is_protected).cloned().collect()
    }

    /// The protected files that attempts have changed, and not put back.
    pub(super) fn still_violated(&self) -> Option<String> {
        Some(text::some_of(self.violated.iter().filter(|path| self.evidence.differs(path))))
            .filter(|paths| !paths.is_empty())
    }

    /// Why work that has its evidence may still not go on, to origin or to a parent.
    pub(super) fn objection_to_handing_on(&self) -> Option<String> {
        let delivers = self.plan.delivery.is_some() && self.plan.stories.is_empty();
        let is_handed_on = delivers || self.spec.lineage.is_some() || self.plan.story.is_some();
        let work = self.work().filter(|_| is_handed_on && self.plan.delivery_spec.is_none())?;
        // A child may have been cut from a parent that was in the middle of a merge.
        let began_so = !delivers && work.start.unfinished() == work.end.unfinished();
        if let Some(operation) = work.end.unfinished().filter(|_| !began_so) {
            return Some(format!("its files are in the middle of {operation}"));
        }
        // For a delivery, its commit decides this, since the target may have that history too.
        if let Some(commit) = work.end.strayed_to()
            && !delivers
            && work.start.strayed_to() != Some(commit)
        {
            return Some(format!(
                "it moved onto the commit {commit:.12}, which is no work of this run"
            ));
        }
        // These are edits from between attempts. No agent is told to undo them, since they may be
        // the user's own, but they go no further than the checkout.
        let protected = text::some_of(self.protected_among(&work.changes));
        if !protected.is_empty() {
            return Some(format!("{protected} changed during the run, which `protect` forbids"));
        }
        if let Some(undone) = Some(undone_inheritance(&work)).filter(|paths| !paths.is_empty()) {
            return Some(format!("it undid the work that it builds on, in {undone}"));
        }
        let is_substance =
            |change: &Change| !self.evidence.is_note(&change.path) || self.is_guarded(&change.path);
        let has_work = if delivers && self.plan.story.is_none() {
            work.changes.iter().any(is_substance)
        } else {
            self.joinable(&work).any(is_substance)
        };
        if has_work { None } else { self.objection_to_no_work() }
    }
}

/// The work of a child's needs lies in its files uncommitted, where an agent that tidies up with
/// `git stash` or `git checkout .` takes it away. These are the paths that are as if it never was.
fn undone_inheritance(work: &RunWork) -> String {
    let is_undone = |given: &&Change| {
        work.changes.iter().any(|own| own.path == given.path && own.new == given.old)
    };
    text::some_of(work.inherited.iter().filter(is_undone).map(|change| &change.path))
}
