//! The one answer to where a run began and what it has done. A diff, a review, a join, a follow-up
//! and a delivery all ask [`Run::work`], and none of them looks at today's HEAD.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EditedSetting;
use super::policy::evidence::Author;
use super::{Activity, Run};
use crate::{AttemptKind, NodeId, NodeKind};
use crate::{
    Carried, Change, Disposition, Files, GitId, LeftOut, Omission, Outcome, Plan, Purpose,
};

/// What a run knows of its files.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct FileState {
    /// Absent outside a git repository.
    pub(super) latest: Option<Files>,
    /// For each command whose tests another keeps, the files at its latest signal.
    pub(super) seen_by: BTreeMap<NodeId, Files>,
    /// The user may have edited the checkout since `latest` was taken.
    pub(super) may_be_stale: bool,
    /// An attempt was lost, and no scan has looked for its edits since.
    pub(super) has_unseen_edits: bool,
    /// What the merge of the run's needs has changed.
    pub(super) inherited: Vec<Change>,
    /// What attempts have reported that they made, and that the files do not hold.
    pub(super) left_out: BTreeSet<LeftOut>,
    pub(super) authorship: Authorship,
}

/// Who has changed the files. Checkpoints hold it, so it is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Authorship {
    /// The agents and spawns that have changed more than notes. The last to do so comes last.
    pub(crate) editors: Vec<NodeId>,
    /// The files of the project's config and harness that attempts, or edits that were handed
    /// back, have changed.
    pub(crate) settings: BTreeMap<String, EditedSetting>,
    /// The graph began with a command that edits, and that has changed something.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_scripted: bool,
}

impl FileState {
    pub(super) fn record_scan(&mut self, files: &Files) {
        self.latest = Some(files.clone());
        self.may_be_stale = false;
        self.has_unseen_edits = false;
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunWork {
    /// The commit that the run began at. Absent before a repository's first commit, and for a run
    /// in the checkout that an earlier release began.
    pub base: Option<GitId>,
    /// The files that the run began with, the user's uncommitted edits among them. For a follow-up,
    /// they are those that the earlier run began with.
    pub start: Files,
    pub end: Files,
    /// The differences between `start` and `end` that are work.
    pub changes: Vec<Change>,
    /// The other differences, which are files that commands left lying about.
    pub artefacts: Vec<Change>,
    /// The work of the run's needs, which `start` has already.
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
    /// The latest record of the run's files. Absent outside a git repository.
    pub fn files(&self) -> Option<&Files> {
        self.files.latest.as_ref()
    }

    pub fn has_changes(&self) -> bool {
        self.files()
            .zip(self.spec.files.as_ref())
            .is_some_and(|(now, start)| now.tree != start.tree)
    }

    /// Absent outside a git repository.
    pub fn work(&self) -> Option<RunWork> {
        let (first, end) = self.spec.files.clone().zip(self.files().cloned())?;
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
        Some(RunWork {
            base,
            start,
            end,
            changes,
            artefacts,
            inherited: self.files.inherited.clone(),
        })
    }

    /// The plan for another run, with all the time that this one would have had on its own.
    pub fn plan_afresh(&self) -> Plan {
        let mut plan = self.plan().clone();
        plan.graph.budget.elapsed = self.full_elapsed();
        plan
    }

    /// Whether the run has succeeded with no work to show for it.
    pub fn is_unchanged(&self) -> bool {
        if self.disposition() != Some(Disposition::Succeeded) || self.purpose == Purpose::Drive {
            false
        } else if self.plan.delivery.is_some() || self.purpose == Purpose::Delivery {
            self.found_nothing_to_deliver()
        } else {
            self.work().is_some_and(|work| self.joinable(&work).next().is_none())
        }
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
    pub(super) fn set_aside(&self) -> Vec<String> {
        let before = self.spec.files.as_ref().map_or(&[][..], Files::set_aside);
        let now = self.files().map_or(&[][..], Files::set_aside);
        let whose =
            if self.spec.lineage.is_some() { &format!(" of {}", self.spec.alias) } else { "" };
        let place = |name: &String| match name.strip_prefix("refs/heads/") {
            Some(branch) => format!("the branch {branch}{whose}"),
            None => format!("the stash{whose}"),
        };
        now.iter().filter(|name| !before.contains(name)).map(place).collect()
    }

    /// All that the run and its children have made that does not move on with its work.
    pub fn left_out(&self) -> Vec<LeftOut> {
        let mut all = self.files.left_out.clone();
        for fork in &self.forks {
            // The work of any other child is not joined at all, and the join says why.
            let is_reported =
                self.plan.graph.is_after_acceptance(&fork.node) || self.purpose == Purpose::Drive;
            let passed_on = fork.children.iter().filter(|child| is_reported || child.has_passed());
            let reports = passed_on.filter_map(|child| child.report());
            all.extend(reports.flat_map(|report| report.left_out.iter().cloned()));
        }
        if self.has_reached_delivery() {
            let artefacts =
                self.work().into_iter().flat_map(|work| self.undelivered_artefacts(&work));
            all.extend(artefacts.map(|path| Omission::Artefact.of(path)));
        } else {
            // An ignored file may have been added to the index since.
            all.retain(|left| {
                left.reason != Omission::Ignored || !self.evidence.differs(&left.name)
            });
        }
        all.extend(self.set_aside().into_iter().map(|place| Omission::SetAside.of(place)));
        if let Some(operation) = self.files().and_then(Files::unfinished)
            && self.spec.files.as_ref().and_then(Files::unfinished) != Some(operation)
        {
            all.insert(Omission::Unfinished.of(format!("the rest of {operation}")));
        }
        all.into_iter().collect()
    }

    /// A follow-up answers for the work that it starts with as for its own.
    pub(super) fn record_carried_work(&mut self) {
        let Some(carried) = self.plan.carried.clone() else { return };
        self.evidence.record_changes(&carried.artefacts, Author::Command);
        self.evidence.record_changes(&carried.work, Author::AgentOrUser);
        self.files.inherited.clone_from(&carried.inherited);
        self.protection.record(&self.protected_among(&carried.work));
    }

    /// Records what an attempt of any kind has done to the files.
    pub(super) fn record_edits(&mut self, outcome: &Outcome) {
        self.files.left_out.extend(outcome.left_out.iter().cloned());
        self.record_untracked_settings(outcome);
        let Some(files) = &outcome.files else { return };
        self.files.latest = Some(files.clone());
        if matches!(self.activity, Activity::Inheriting | Activity::CatchingUp) {
            // What a child inherits or fetches is where its own work starts.
            Arc::make_mut(&mut self.spec).files = Some(files.clone());
            self.files.inherited.extend(outcome.changes.iter().cloned());
        } else {
            let is_artefact = |change: &Change| {
                change.old.is_none() && outcome.made_by_check.contains(&change.path)
            };
            let (artefacts, edits): (Vec<_>, Vec<_>) =
                outcome.changes.iter().cloned().partition(is_artefact);
            self.evidence.record_changes(&artefacts, Author::Command);
            self.record_edited_settings(&artefacts);
            self.record_changes_by_attempt(&edits);
        }
    }

    pub(super) fn record_changes_by_attempt(&mut self, changes: &[Change]) {
        self.evidence.record_changes(changes, Author::at(self.node()));
        self.record_edited_settings(changes);
        let is_script = matches!(&self.node().kind, NodeKind::Command(command) if command.edits)
            && self.visit.node == self.plan.graph.entry
            && self.files.authorship.editors.is_empty();
        self.files.authorship.is_scripted |= is_script && !changes.is_empty();
        let writes = matches!(self.attempt_kind(), Some(AttemptKind::Agent | AttemptKind::Join));
        if writes && changes.iter().any(|change| !self.evidence.is_note(&change.path)) {
            let editors = &mut self.files.authorship.editors;
            editors.retain(|node| *node != self.visit.node);
            editors.push(self.visit.node.clone());
            // A person has overruled the review of the work that they saw, and this is other work.
            self.skips.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_follow_up_of_a_child_gets_all_of_its_time_again() {
        let nodes = "a: {agent: {prompt: Wait.}, on: {done: b}},
            b: {spawn: {graph: child, each: [{id: u, prompt: Go.}]}, on: {passed: end}}";
        let mut parent = Driver::new(nodes, "defaults: {budget: {elapsed: 10s}}");
        let child = parent.report(Outcome { ran: 7 * SECOND, ..said("Done.") }, &[]).child().run;
        assert_eq!(child.plan().graph.budget.elapsed, Some(3 * SECOND));
        assert_eq!(child.plan_afresh().graph.budget.elapsed, Some(10 * SECOND));
    }
}
