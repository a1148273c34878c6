//! The one answer to where a run began and what it has done. `diff`, `apply`, a review, a join, a
//! follow-up and a delivery all ask [`Run::work`], and none of them looks at today's HEAD.

use std::collections::BTreeSet;

use super::Run;
use super::evidence::Author;
use super::shipping::DELIVER;
use crate::{Carried, Change, Disposition, Files, GitId, LeftOut, Omission, Plan, text};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunWork {
    /// The commit that the run began at. Absent before a repository's first commit, and for a run
    /// in the checkout that an earlier release began.
    pub base: Option<GitId>,
    /// The files that it began with, the user's uncommitted edits among them. For a follow-up,
    /// they are those that the earlier run began with.
    pub start: Files,
    pub end: Files,
    /// The differences between those two that are work.
    pub changes: Vec<Change>,
    /// The other differences, which are files that commands left lying about.
    pub artefacts: Vec<Change>,
    /// The work of its needs, which `start` has already.
    pub inherited: Vec<Change>,
}

impl RunWork {
    /// Whether `end` was recorded with its history, so that another run can start from just that.
    pub fn can_be_continued(&self) -> bool {
        let has_history = match &self.end.snapshot {
            Some(snapshot) => snapshot.head.is_some() || self.base.is_none(),
            None => self.end.git.is_some(),
        };
        has_history && (self.base.is_some() || self.start.git.is_some())
    }

    /// For a follow-up that starts from `end`, which lies on the commit `base`.
    pub fn carried(self, base: GitId) -> Carried {
        let Self { start, changes, artefacts, inherited, .. } = self;
        Carried { base, start: Some(start), work: changes, artefacts, inherited }
    }
}

impl Run {
    /// Absent outside a git repository.
    pub fn work(&self) -> Option<RunWork> {
        let (first, end) = self.spec.files.clone().zip(self.files.clone())?;
        let (base, start) = match self.plan.carried.as_deref() {
            Some(Carried { base, start: Some(start), .. }) => (Some(base.clone()), start.clone()),
            // An earlier release recorded only the commit, which git reads as that commit's tree.
            Some(Carried { base, start: None, .. }) => {
                (Some(base.clone()), Files { tree: base.clone(), ..first })
            }
            None => {
                let cut_from = self.spec.worktree.as_ref().map(|worktree| &worktree.base);
                (cut_from.or(first.head()).cloned(), first)
            }
        };
        let (artefacts, changes) =
            self.evidence.net_changes().partition(|change| self.evidence.is_artefact(&change.path));
        Some(RunWork { base, start, end, changes, artefacts, inherited: self.inherited.clone() })
    }

    pub(super) fn take_over_carried(&mut self) {
        if let Some(carried) = self.plan.carried.clone() {
            self.evidence.note_changes(&carried.artefacts, Author::Command);
            self.evidence.note_changes(&carried.work, Author::AgentOrUser);
            self.inherited.clone_from(&carried.inherited);
            self.violated.extend(self.protected_among(&carried.work));
        }
    }

    /// Its plan for another run, with all the time that it would have had on its own.
    pub fn plan_afresh(&self) -> Plan {
        let mut plan = Plan { carried: None, ..self.plan().clone() };
        if let Some(full) = self.full_elapsed() {
            plan.graph.budget.elapsed = Some(full);
        }
        plan
    }

    /// Whether it has succeeded with no work to show for it.
    pub fn is_unchanged(&self) -> bool {
        if self.disposition() != Some(Disposition::Succeeded) || !self.plan.stories.is_empty() {
            return false;
        }
        if self.plan.delivery.is_some() || self.plan.delivery_spec.is_some() {
            return self.found_nothing_to_deliver();
        }
        self.work().is_some_and(|work| self.joinable(&work).next().is_none())
    }

    /// The changes that a join takes. In a graph of commands alone, what they make is the work.
    pub(super) fn joinable<'a>(&self, work: &'a RunWork) -> impl Iterator<Item = &'a Change> {
        let has_agents = self.plan.graph.agents().next().is_some();
        let made = if has_agents { &[][..] } else { &work.artefacts };
        work.changes.iter().chain(made)
    }

    /// The artefacts that a delivery's commit does not hold. Notes in `.hex/` go along.
    pub(super) fn undelivered_artefacts(&self, work: &RunWork) -> Vec<String> {
        let paths = work.artefacts.iter().map(|change| change.path.clone());
        paths.filter(|path| !self.evidence.is_note(path)).collect()
    }

    /// The stash and the branches where this run has left commits that its files do not include.
    fn set_aside(&self) -> Vec<String> {
        let before = self.spec.files.as_ref().map_or(&[][..], Files::set_aside);
        let now = self.files.as_ref().map_or(&[][..], Files::set_aside);
        let whose = if self.spec.lineage.is_some() {
            format!(" of {}", self.spec.alias)
        } else {
            String::new()
        };
        let place = |name: &String| match name.strip_prefix("refs/heads/") {
            Some(branch) => format!("the branch {branch}{whose}"),
            None => format!("the stash{whose}"),
        };
        now.iter().filter(|name| !before.contains(name)).map(place).collect()
    }

    /// Why a run that has no work to hand on fails, if it does.
    pub(super) fn objection_to_no_work(&self) -> Option<String> {
        // A follow-up on a story's delivered branch may well find that nothing is left to do.
        let owes_a_story = self.plan.story.is_some()
            && (self.spec.lineage.is_some() || self.plan.carried.is_some());
        let places = text::some_of(self.set_aside());
        if !places.is_empty() {
            Some(format!("it changed nothing in its files, and left its work in {places}"))
        } else if owes_a_story {
            self.objection_to_ignored_work().or_else(|| Some("it changed nothing".to_owned()))
        } else {
            None
        }
    }

    /// For a run with no other work. Its checks may have passed only because of these files.
    pub(super) fn objection_to_ignored_work(&self) -> Option<String> {
        let left_out = self.left_out();
        let ignored = left_out.iter().filter(|left| left.reason == Omission::Ignored);
        match text::some_of(ignored.map(|left| &left.name)).as_str() {
            "" => None,
            ignored => Some(format!("it changed nothing but {ignored}, which git ignores")),
        }
    }

    /// All that it and its children have made that does not move on with its work.
    pub fn left_out(&self) -> Vec<LeftOut> {
        let mut all: BTreeSet<_> = self.left_out.clone();
        for fork in &self.forks {
            // The work of any other child is not joined at all, and the join says why.
            let is_reported = fork.node.as_str() == DELIVER || !self.plan.stories.is_empty();
            let passed_on = fork.children.iter().filter(|child| is_reported || child.has_passed());
            let reports = passed_on.filter_map(|child| child.report());
            all.extend(reports.flat_map(|report| report.left_out.iter().cloned()));
        }
        // An ignored file may have been added to the index since.
        all.retain(|left| {
            left.reason != Omission::Ignored
                || self.is_delivering()
                || !self.evidence.differs(&left.name)
        });
        all.extend(self.set_aside().into_iter().map(|place| Omission::SetAside.of(place)));
        let unfinished = self.files.as_ref().and_then(Files::unfinished);
        if unfinished != self.spec.files.as_ref().and_then(Files::unfinished) {
            all.extend(
                unfinished
                    .map(|operation| Omission::Unfinished.of(format!("the rest of {operation}"))),
            );
        }
        if self.is_delivering()
            && let Some(work) = self.work()
        {
            let artefacts = self.undelivered_artefacts(&work);
            all.extend(artefacts.into_iter().map(|path| Omission::Artefact.of(path)));
        }
        all.into_iter().collect()
    }
}
