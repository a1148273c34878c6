//! The files in a graph's `protect`, which no attempt may change.

use std::collections::BTreeSet;

use crate::run::decide::{Decided, Decision};
use crate::{Change, Event, Run, Signal, text};

/// The protected files that attempts have changed. A person's edits are not among them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Protection(BTreeSet<String>);

impl Protection {
    pub(crate) fn record(&mut self, paths: &[String]) {
        self.0.extend(paths.iter().cloned());
    }

    pub(crate) fn paths(&self) -> Vec<String> {
        self.0.iter().cloned().collect()
    }
}

impl Decision {
    /// Takes the node's edge `protected`, or else fails the run.
    pub(crate) fn answer_violation(&mut self, paths: Vec<String>) -> Decided {
        let changed = text::some_of(&paths);
        self.emit(Event::ProtectedChanged { paths })?;
        if self.run.node().on.contains_key(Signal::PROTECTED) && !self.run.is_ending() {
            return self.signal(Signal::PROTECTED);
        }
        self.fail(format!("`{}` changed {changed}, which `protect` forbids", self.run.current()))
    }
}

impl Run {
    pub(crate) fn record_violation(&mut self, paths: &[String]) {
        self.protection.record(paths);
        self.visit.violated_in = Some(crate::AttemptId(self.attempts()));
    }

    /// To put a file back is no change, and nor is what a check leaves lying about.
    pub(crate) fn protected_among(&self, changes: &[Change]) -> Vec<String> {
        let is_protected = |path: &&String| {
            self.spec.matches(&self.plan.graph.protect, path)
                && self.evidence.differs(path)
                && !self.evidence.is_artefact(path)
        };
        changes.iter().map(|change| &change.path).filter(is_protected).cloned().collect()
    }

    /// Lists the protected files that attempts have changed, and not put back.
    pub(crate) fn still_violated(&self) -> Option<String> {
        text::listed(self.protection.0.iter().filter(|path| self.evidence.differs(path)))
    }

    /// The protected files that are still changed, from the project's folder.
    pub(crate) fn to_put_back(&self) -> Vec<String> {
        let changed = self.protection.0.iter().filter(|path| self.evidence.differs(path));
        changed.filter_map(|path| path.strip_prefix(&self.spec.prefix)).map(str::to_owned).collect()
    }

    /// What an agent is told of the protected files.
    pub(crate) fn protection_note(&self) -> Option<String> {
        let protected = text::listed(&self.plan.graph.protect)?;
        let mut note = format!(
            "These files are protected, and the run fails if you add, change or delete any: {protected}."
        );
        if let Some(paths) = self.still_violated() {
            note += &format!(" {paths} has been changed, so put that back exactly as it was.");
        }
        Some(note)
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_protected_file_that_is_found_changed_after_a_crash_counts_even_in_a_pause() {
        for pauses in [false, true] {
            let mut driver = Driver::at(Place::Checkout, CHECKED, "protect: [src]");
            let attempt = driver.assign().attempt;
            if pauses {
                driver.feed(Input::Interrupt);
            }
            driver.feed(Input::Lost { attempt, cause: Loss::DriverDied }).scan(&[("src", Some(1))]);
            assert_eq!(driver.ending(), "failed: `a` changed src, which `protect` forbids");
        }
    }

    #[test]
    fn a_persons_edit_of_a_protected_file_stops_only_a_delivery() {
        let rest = format!("protect: [src], {TESTED}");
        for (mut driver, ending) in [
            (Driver::at(Place::Checkout, CHECKED, &rest), "succeeded"),
            (
                Driver::of(delivering(CHECKED, &rest, DeliveryMode::Merge), Place::Checkout),
                "failed: it passed, but was not delivered: src changed during the run, which `protect` forbids",
            ),
        ] {
            driver
                .feed(Input::Pause)
                .feed(Input::Resume { roles: None, budget: Vec::new() })
                .scan(&[("src", Some(1))]);
            assert!(!driver.prompt().contains("put that back"));
            driver.report(said("Done."), &[]).report(exited(0, ""), &[]).scan(&[]);
            assert_eq!(driver.ending(), ending);
        }
    }

    #[test]
    fn adding_changing_or_deleting_a_protected_file_fails_the_run() {
        for edit in [("tests/new", Some(1)), ("src", Some(1)), ("src", None)] {
            let mut driver = Driver::new(ONE_AGENT, "protect: [src, 'tests/**']");
            let why = format!("failed: `a` changed {}, which `protect` forbids", edit.0);
            assert_eq!(driver.report(said("Done."), &[edit]).ending(), why);
        }
    }

    #[test]
    fn what_a_check_leaves_in_a_protected_folder_is_no_violation() {
        let mut driver = Driver::new(FIX_UNTIL_GREEN, "protect: ['tests/**']");
        assert_eq!(driver.report(exited(0, ""), &[("tests/cache", Some(1))]).ending(), "succeeded");
    }

    #[test]
    fn the_edge_protected_gives_a_chance_to_put_the_file_back() {
        let nodes = "a: {agent: {prompt: p}, on: {done: end, protected: b}}, b: {agent: {prompt: p}, on: {done: end}}";
        let mut driver = Driver::new(nodes, "protect: [src]");
        assert!(
            driver
                .report(said("Done."), &[("src", Some(1))])
                .prompt()
                .contains("src has been changed")
        );
        assert_eq!(driver.clone().report(said("Done."), &[("src", Some(0))]).ending(), "succeeded");
        assert_eq!(
            driver.report(said("Done."), &[]).ending(),
            "failed: src is still changed, which `protect` forbids"
        );
    }
}
