//! The user's checkout is scanned between attempts, for edits that no attempt has reported.

use crate::run::decide::{Decided, Decision};
use crate::run::policy::evidence::Author;
use crate::run::{Activity, Phase};
use crate::{Change, Event, Files, Outcome, Place, Rejection, Run, Scan};

impl Decision {
    pub(crate) fn scan(&mut self, scan: Scan) -> Decided {
        if !self.run.wants_scan() {
            return Err(Rejection::NotWaiting);
        }
        let Scan { files, changes, by_hand, notes } = scan;
        if !self.run.has_unseen_edits() || self.run.activity == Activity::Inheriting {
            return self.emit(Event::FilesObserved { files, changes });
        }
        // These count as the edits of the attempt that was lost, so they meet the same gates.
        self.emit(Event::FilesRecovered { files, changes: changes.clone(), notes })?;
        self.credit_command(&changes, &by_hand)?;
        if let Some(kind) = self.run.attempt_kind() {
            self.judge_conduct(&Outcome::default().result(kind), &changes, None)?;
        }
        let protected = self.run.protected_among(&changes);
        if protected.is_empty() { Ok(()) } else { self.answer_violation(protected) }
    }
}

impl Run {
    /// Whether the run waits for [`crate::Input::Observed`].
    pub fn wants_scan(&self) -> bool {
        // A lost attempt's edits are looked for even in a pause, before the user's join them.
        let may_scan = matches!(self.phase, Phase::Ready { .. })
            && (self.pause.is_off() || self.has_unseen_edits());
        self.files.may_be_stale
            && self.spec.place != Place::Copy
            && self.files().is_some()
            && may_scan
            // The work is at origin by then, and the checkout is the user's again.
            && self.following.is_none()
            && !self.has_open_children()
    }

    /// Whether the next scan will find the edits of an attempt that was lost.
    pub fn has_unseen_edits(&self) -> bool {
        self.files.has_unseen_edits
    }

    pub(crate) fn record_scan(&mut self, files: &Files, changes: &[Change]) {
        // While a child inherits, what differs is from a merge of its needs that was cut short.
        if self.activity != Activity::Inheriting {
            self.evidence.record_changes(changes, Author::AgentOrUser);
        }
        self.files.record_scan(files);
    }

    pub(crate) fn record_recovery(&mut self, files: &Files, changes: &[Change]) {
        self.record_changes_by_attempt(changes);
        self.files.record_scan(files);
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn the_users_checkout_is_scanned_once_more_at_acceptance() {
        let mut driver = Driver::at(Place::Checkout, FIX_UNTIL_GREEN, REQUIRED);
        assert!(driver.report(exited(0, ""), &[]).run.wants_scan());
        let changes = driver.edit(&[("src", Some(1))]);
        driver.feed(Input::Observed(Scan::new(some_files(), changes).into()));
        assert_eq!(driver.ending(), "failed: a.passed is stale: src changed after `a` ran");
    }
}
