//! Whether accepted work may go on, to origin or to a parent. A person's edits meet these gates too.

use crate::config::WorkerKind;
use crate::{Change, Omission, Purpose, Run, RunWork, Via, text};

/// Relative to the project. An agent CLI, or the next run, takes its rules and hooks from these.
fn guarded<'a>() -> impl Iterator<Item = &'a str> {
    let of_agents = WorkerKind::AGENT_CLIS.iter().flat_map(|kind| kind.profile().rule_paths);
    of_agents.copied().chain([".hex/config.yaml", ".hex/graphs/"])
}

/// Whether a project in any folder of the repository takes its rules from `path`.
pub(super) fn guards_some_project(path: &str) -> bool {
    let mut insides = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
    insides.any(|inside| guarded().any(|guarded| is_or_is_in(inside, guarded)))
}

fn is_or_is_in(path: &str, guarded: &str) -> bool {
    path == guarded || (guarded.ends_with('/') && path.starts_with(guarded))
}

impl Run {
    /// Whether this run's project takes its rules or its harness from `path`.
    pub(crate) fn is_guarded(&self, path: &str) -> bool {
        let harness = self.plan.harness.as_ref().and_then(|harness| harness.folder.as_deref());
        let inside = path.strip_prefix(&self.spec.prefix).unwrap_or_default();
        guarded().chain(harness).any(|guarded| is_or_is_in(inside, guarded))
    }

    /// Whether `path` is the project's config, or a file of its harness.
    pub fn is_setting(&self, path: &str) -> bool {
        let harness = self.plan.harness.as_ref().and_then(|harness| harness.folder.as_deref());
        let inside = path.strip_prefix(&self.spec.prefix).unwrap_or_default();
        inside == ".hex"
            || [".hex/config.yaml"]
                .into_iter()
                .chain(harness)
                .any(|setting| is_or_is_in(inside, setting))
    }

    /// Why work that has its evidence may still not go on.
    pub(super) fn objection_to_handing_on(&self) -> Option<String> {
        let delivers = self.plan.delivery.is_some() && self.purpose != Purpose::Drive;
        let is_handed_on = match self.purpose {
            Purpose::Story | Purpose::Repair => true,
            // Its parent has met these gates, with the same files.
            Purpose::Delivery => false,
            Purpose::Work | Purpose::Drive | Purpose::Clone | Purpose::Baseline => {
                delivers || self.spec.lineage.is_some()
            }
        };
        if !is_handed_on {
            return None;
        }
        let work = self.work()?;
        // A child may have been cut from a parent that was in the middle of a merge.
        if let Some(operation) = work.end.unfinished()
            && (delivers || work.start.unfinished() != Some(operation))
        {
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
        if let Some(protected) = text::listed(self.protected_among(&work.changes)) {
            return Some(format!("{protected} changed during the run, which `protect` forbids"));
        }
        if let Some(undone) = undone_inheritance(&work) {
            return Some(format!("it undid the work that it builds on, in {undone}"));
        }
        let is_substance =
            |change: &Change| !self.evidence.is_note(&change.path) || self.is_guarded(&change.path);
        let has_work = if delivers && self.purpose != Purpose::Story {
            work.changes.iter().any(is_substance)
        } else {
            self.joinable(&work).any(is_substance)
        };
        if has_work { None } else { self.objection_to_no_work() }
    }

    /// Why a run that has no work to hand on fails, if it does.
    pub(super) fn objection_to_no_work(&self) -> Option<String> {
        let is_first_try =
            self.checkpoint.as_ref().is_some_and(|checkpoint| !checkpoint.may_redo_story());
        // A follow-up on a story's delivered branch may well find that nothing is left to do.
        let owes_a_story = self.purpose == Purpose::Story
            && (self.spec.lineage.is_some() || self.plan.carried.is_some() || is_first_try);
        if let Some(places) = text::listed(self.set_aside()) {
            Some(format!("it changed nothing in its files, and left its work in {places}"))
        } else if self.has_undone_its_script() {
            Some(format!(
                "`{}` made a change, and an agent has undone all of it",
                self.plan.graph.entry
            ))
        } else if owes_a_story && self.already_done().is_none() {
            self.objection_to_ignored_work().or_else(|| Some("it changed nothing".to_owned()))
        } else {
            None
        }
    }

    /// That passes any check that the script's change had broken, and would look like no need for it.
    fn has_undone_its_script(&self) -> bool {
        let authorship = &self.files.authorship;
        authorship.is_scripted
            && !authorship.editors.is_empty()
            && self.purpose != Purpose::Repair
            && self.checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.via != Via::FollowUp)
    }

    /// For a run with no other work. Its checks may have passed only because of these files.
    pub(super) fn objection_to_ignored_work(&self) -> Option<String> {
        let ignored = self.left_out().into_iter().filter(|left| left.reason == Omission::Ignored);
        let ignored = text::listed(ignored.map(|left| left.name))?;
        Some(format!("it changed nothing but {ignored}, which git ignores"))
    }
}

/// The work of a child's needs lies in its files uncommitted, where an agent that tidies up with
/// `git stash` or `git checkout .` takes it away. This lists the paths that have lost it.
fn undone_inheritance(work: &RunWork) -> Option<String> {
    let is_undone = |given: &&Change| {
        work.changes.iter().any(|own| own.path == given.path && own.new == given.old)
    };
    text::listed(work.inherited.iter().filter(is_undone).map(|change| &change.path))
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn work_that_is_half_done_or_set_aside_is_not_delivered() {
        let rebasing = GitState { unfinished: Some("a rebase".to_owned()), ..GitState::default() };
        let stashed = GitState { set_aside: vec!["refs/stash".to_owned()], ..GitState::default() };
        for (git, edits, why) in [
            (rebasing, &[("src", Some(1))][..], Some("its files are in the middle of a rebase")),
            (
                stashed.clone(),
                &[],
                Some("it changed nothing in its files, and left its work in the stash"),
            ),
            (stashed, &[("src", Some(1))], None),
        ] {
            let mut driver =
                Driver::of(delivering(CHECKED, TESTED, DeliveryMode::Branch), Place::Copy);
            driver.report_git(git, edits).report(exited(0, ""), &[("report", Some(1))]);
            let why = why.map(|why| format!("it passed, but was not delivered: {why}"));
            assert_eq!(driver.run.why(), why.as_deref());
            if why.is_none() {
                let named = [Omission::Artefact.of("report"), Omission::SetAside.of("the stash")];
                assert_eq!(driver.run.left_out(), named);
            }
        }
    }

    #[test]
    fn a_child_hands_on_no_unfinished_rebase_and_its_parent_names_what_stays_behind() {
        let spawn = "a: {spawn: {graph: child, each: [{id: u, prompt: Go., owns: [src]}]}, on: {passed: end}}";
        let mut parent = Driver::new(spawn, "");
        let rebasing = GitState { unfinished: Some("a rebase".to_owned()), ..GitState::default() };
        assert_eq!(
            parent.child().report_git(rebasing, &[("src", Some(1))]).ending(),
            "failed: its files are in the middle of a rebase"
        );

        let mut child = parent.child();
        let outcome = Outcome { left_out: vec![Omission::Ignored.of("lib/x")], ..said("Done.") };
        child.report(outcome, &[("src", Some(1)), (".hex/note", Some(1))]);
        let named = [Omission::Ignored.of("lib/x"), Omission::Note.of(".hex/note")];
        assert_eq!(parent.hear_of(&child).run.left_out(), named);
    }

    #[test]
    fn a_child_that_tidies_away_the_work_of_its_needs_fails_and_so_does_its_follow_up() {
        let units = "[{id: x, prompt: Go.}, {id: y, prompt: Go., needs: [x]}]";
        let mut parent = Driver::new(
            &format!("a: {{spawn: {{graph: child, each: {units}}}, on: {{passed: end}}}}"),
            "",
        );
        let needed = [("src", Some(1)), ("new", Some(1))];
        let mut first = parent.child();
        let mut second = parent.hear_of(first.report(said("Done."), &needed)).child();
        second.report(Outcome::default(), &needed);
        assert_eq!(second.clone().report(said("Done."), &[("src", Some(2))]).ending(), "succeeded");

        second.report(said("Done."), &[("src", Some(0)), ("new", None), ("own", Some(1))]);
        let why = "it undid the work that it builds on, in src, new";
        assert_eq!(second.run.why(), Some(why));
        let plan = Plan {
            carried: Some(second.run.work().unwrap().carried(version(0).id).into()),
            ..delivering("a: {agent: {prompt: Again.}, on: {done: end}}", "", DeliveryMode::Branch)
        };
        assert!(Driver::of(plan, Place::Copy).report(said("Done."), &[]).ending().ends_with(why));
    }

    #[test]
    fn a_run_whose_only_work_git_ignores_is_not_called_unchanged() {
        let plan =
            delivering("a: {agent: {prompt: Work.}, on: {done: end}}", "", DeliveryMode::Branch);
        let mut parent = Driver::of(plan, Place::Copy);
        let wrote = Outcome { left_out: vec![Omission::Ignored.of("lib/x")], ..said("Done.") };
        let mut child = parent.report(wrote, &[]).child();
        parent.hear_of(child.report(Outcome { is_unchanged: true, ..Outcome::default() }, &[]));
        assert_eq!(
            parent.ending(),
            "failed: it passed, but was not delivered: it changed nothing but lib/x, which git ignores"
        );
    }
}
