//! Children end, and their fork is joined. The join goes by what their journals show, and never by
//! their agents' word.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::route::Next;
use crate::run::decide::{Decided, Decision};
use crate::run::fork::{Child, ChildWait, Fork};
use crate::run::policy::ownership::Ownership;
use crate::run::{Activity, AttemptKind, Conclusion};
use crate::{
    Change, Closeout, Conflict, Disposition, Event, Finding, Join, MemberState, NodeId, Omission,
    Part, Purpose, Rejection, Report, Round, Run, RunId, RunWork, Signal, Spawn, StructuredOutput,
    Unit, text,
};

impl Decision {
    pub(crate) fn end_child(&mut self, child: RunId, report: Arc<Report>) -> Decided {
        let is_it = |found: &&Child| found.run().is_some_and(|run| run.id == child);
        let (fork, spawn) = self.run.fork().ok_or(Rejection::NotWaiting)?;
        let unit = Arc::clone(&fork.children.iter().find(is_it).ok_or(Rejection::NotWaiting)?.unit);
        let refusal = refusal(spawn, &unit, &report);
        self.emit(Event::ChildEnded { unit: unit.id.clone(), report: Arc::clone(&report) })?;
        if let Some(why) = refusal.clone() {
            self.emit(Event::ChildRefused { unit: unit.id.clone(), why })?;
        }
        self.answer_for_child(&unit.id, &report, refusal)
    }

    pub(crate) fn note_wait(&mut self, child: RunId, wait: ChildWait) -> Decided {
        let (fork, _) = self.run.fork().ok_or(Rejection::NotWaiting)?;
        let is_news = |found: &&Child| {
            found.run().is_some_and(|run| run.id == child) && found.wait() != Some(&wait)
        };
        let unit = fork.children.iter().find(is_news).ok_or(Rejection::NotWaiting)?.unit.id.clone();
        self.emit(Event::ChildWaits {
            unit,
            needs_answer: wait.needs_answer,
            follows: wait.follows,
        })
    }

    pub(super) fn settle_conflict(&mut self, kind: AttemptKind, conflict: &Conflict) -> Decided {
        let unit = conflict.unit.clone();
        let paths = text::some_of(&conflict.paths);
        if kind == AttemptKind::Inherit {
            return self
                .fail(format!("it needs `{unit}`, whose work has a merge conflict in {paths}"));
        }
        let why = format!("its work has a merge conflict in {paths}");
        self.emit(Event::ChildRefused { unit, why })
    }
}

/// Why the join does not take the work of a child that has succeeded.
fn refusal(spawn: &Spawn, unit: &Unit, report: &Report) -> Option<String> {
    let owned = text::listed(unit.owns.iter().flatten());
    // A try that gives up is always the first to pass checks that passed before.
    let may_be_empty = report.was_already_done && spawn.join == Join::All;
    let must_deliver =
        !may_be_empty && (owned.is_some() || (unit.owns.is_none() && spawn.join == Join::First));
    if report.disposition != Disposition::Succeeded {
        None
    } else if let Some(strays) = text::listed(&report.strays) {
        let owned = owned.as_deref().unwrap_or("nothing");
        Some(format!("it changed {strays}, outside its files: it owns {owned}"))
    } else if let Some(invented) = text::listed(&report.invented) {
        Some(format!("it claims work that it did not do: {invented}"))
    } else if spawn.merge && must_deliver && report.part.is_none() {
        let place = owned.map(|owned| format!(" in {owned}")).unwrap_or_default();
        Some(format!("it claims to be done, but changed nothing{place}"))
    } else {
        None
    }
}

impl Run {
    /// What this run's parent is to know. Absent until the run has ended.
    pub(crate) fn report(&self) -> Option<Report> {
        let disposition = self.disposition()?;
        let lineage = self.spec.lineage.as_ref()?;
        let work = self.work();

        let (mut files, mut strays, mut corrections) = (Vec::new(), Vec::new(), Vec::new());
        let mut left_out = BTreeSet::from_iter(self.left_out());
        for Change { path, old, new } in self.evidence.net_changes() {
            let omission = match self.ownership_of(&path) {
                Ownership::Joined => {
                    files.push(path);
                    continue;
                }
                Ownership::Stray => {
                    strays.push(path);
                    continue;
                }
                Ownership::Artefact => Omission::Artefact,
                Ownership::Note => Omission::Note,
            };
            // A delivery's own checks run on a copy of the commit, which is thrown away.
            if self.purpose != Purpose::Delivery {
                left_out.insert(omission.of(&path));
            }
            corrections.push(Change { path, old: new, new: old });
        }
        let part = match work {
            // A repair's work goes to its branch, and never into its parent's files.
            Some(RunWork { start, end, .. })
                if !files.is_empty() && self.purpose != Purpose::Repair =>
            {
                Some(Part { unit: lineage.unit.clone(), start, end, corrections })
            }
            _ => None,
        };
        files.extend(strays.iter().cloned());
        Some(Report {
            run: Some(self.spec.alias.clone()),
            disposition,
            why: self.why().map(str::to_owned),
            closeout: Closeout { files, ..self.sum_up() },
            findings: self.findings().to_vec(),
            part,
            strays,
            invented: self.outputs.invented.clone(),
            spend: self.spend().by_model.clone(),
            elapsed: self.elapsed(),
            deductions: self.trust().map(|trust| trust.deductions.clone()).unwrap_or_default(),
            descendants: self.descendants(),
            delivered: self.delivered().cloned(),
            feedback: self.last_feedback(),
            left_out: left_out.into_iter().collect(),
            is_unchanged: self.found_nothing_to_deliver(),
            is_push_in_doubt: self.is_push_in_doubt(),
            assumptions: self.approval.assumptions.clone(),
            obstacle: self.obstacle(),
            explanation: self.explanation(),
            was_already_done: self.already_done().is_some(),
            guidance: self
                .guidance
                .said
                .iter()
                .map(ToString::to_string)
                .filter(|said| !lineage.guidance.contains(said))
                .collect(),
            documents: if self.delivered().is_some() {
                self.story_documents()
            } else {
                Default::default()
            },
            repair: self.repair_report(),
            children: self.recorded_members().map(|(member, _)| member).collect(),
        })
    }

    /// Whether all that is left of the visit is for a runner to merge.
    pub(super) fn wants_join(&self) -> bool {
        let Some((fork, spawn)) = self.fork() else { return false };
        let is_due = !self.has_open_children() && fork.has_passed(spawn) && !fork.is_merged;
        is_due && (self.node().save.is_some() || !fork.parts_to_merge(spawn).is_empty())
    }

    pub(super) fn refuse_units(&self, why: &str) -> Event {
        let result = format!("The plan was refused, and no child was started: {why}");
        self.joined(Signal::FAILED.into(), result, Vec::new())
    }

    pub(super) fn join(&self, fork: &Fork, spawn: &Spawn) -> Next {
        let has_passed = fork.has_passed(spawn);
        // Children that a bound has stopped would only meet it again if they were sent back.
        if !has_passed && self.activity != Activity::Delivering {
            let spent = self.spent_out(&self.spend().total);
            let spent = spent.map(|why| Conclusion::new(Disposition::BudgetExhausted, why));
            if let Some(conclusion) = spent.or_else(|| self.exhausted_budget()) {
                return Next::Finish(conclusion);
            }
        }
        let pooled = fork.children.iter().flat_map(|child| {
            let found = child.report().into_iter().flat_map(|report| &report.findings);
            found.map(|finding| Finding { unit: Some(child.unit.id.clone()), ..finding.clone() })
        });
        Next::Emit(self.joined(Signal::of_gate(has_passed), fork.describe(spawn), pooled.collect()))
    }

    fn joined(&self, signal: Signal, result: String, mut findings: Vec<Finding>) -> Event {
        self.identify(&mut findings);
        let round = if self.is_review(&findings) { Some(self.next_round(&findings)) } else { None };
        Event::Joined { signal, result, findings, round }
    }

    /// A spawn is a review from the first visit at which its children find something.
    fn is_review(&self, findings: &[Finding]) -> bool {
        !findings.is_empty() || self.outputs.products.contains_key(self.current())
    }

    /// Why the latest join of `node` failed, in a line.
    pub(crate) fn join_failure(&self, node: &NodeId) -> Option<String> {
        let latest =
            self.forks.last().filter(|fork| fork.node == *node && fork.visit == self.visits(node));
        let Some(fork) = latest else { return self.outputs.results.get(node).cloned() };
        let members = fork.children.iter().map(|child| fork.member(child, true));
        let mut failed = members.filter(|member| {
            matches!(
                member.state,
                MemberState::Failed | MemberState::Refused | MemberState::Cancelled
            )
        });
        let first = failed.next()?;
        let more = match failed.count() {
            0 => String::new(),
            more => format!(" (and {more} more did not pass)"),
        };
        Some(format!("`{}`: {}{more}", first.unit, first.detail.unwrap_or_default()))
    }

    /// `began` is this run's `elapsed` at the child's start.
    pub(crate) fn record_child_end(&mut self, began: Duration, report: &Report) {
        self.meter.record_child(&self.visit.node, began, report);
        self.approval.record_assumptions(&report.assumptions);
        // A drive's stories have nothing to do with each other.
        if self.purpose != Purpose::Drive {
            self.guidance.record_from_family(&report.guidance);
        }
        // The user may have edited the checkout while the children ran.
        let is_waiting = self.fork().is_some_and(|(fork, _)| fork.waiting().next().is_some());
        self.files.may_be_stale |= !self.has_open_children() && !is_waiting;
    }

    pub(super) fn record_merge(&mut self, is_done: bool) {
        if let Some(fork) = self.fork_mut() {
            fork.is_merged = is_done;
        }
        if is_done && self.activity == Activity::Inheriting {
            self.activity = Activity::Node;
        }
    }

    pub(crate) fn record_join(
        &mut self,
        signal: &Signal,
        result: &str,
        findings: &[Finding],
        round: Option<&Round>,
    ) {
        let node = self.current().clone();
        let tree = self.files().map(|files| files.tree.clone());
        if let Some(fork) = self.fork_mut() {
            fork.is_reusable = fork.base == tree;
        } else if !self.evidence.is_fresh(&node) {
            // The signal below makes the evidence forget what has changed since the last fork.
            let forks = self.forks.iter_mut().chain(&mut self.earlier_forks);
            for fork in forks.filter(|fork| fork.node == node) {
                Arc::make_mut(fork).is_reusable = false;
            }
        }
        if self.is_review(findings) {
            self.record_product(
                &Arc::new(StructuredOutput::Findings(findings.to_vec())),
                &[],
                round,
            );
        }
        let has_edited =
            !self.has_reached_delivery() && self.fork().is_some_and(|(_, spawn)| spawn.merge);
        if self.purpose == Purpose::Repair && has_edited {
            let children = self.forks.last().into_iter().flat_map(|fork| &fork.children);
            let words = children.filter_map(|child| child.report()?.closeout.summary.as_deref());
            self.repairers_words.extend(words.map(Into::into));
        }
        self.outputs.results.insert(node, result.to_owned());
        self.record_signal(signal);
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_try_that_changes_nothing_does_not_win() {
        let mut driver = Driver::new(
            "a: {spawn: {graph: child, join: first, each: [{id: x}, {id: y}]}, on: {passed: end}}",
            "",
        );
        assert_eq!(driver.end_child(Disposition::Succeeded, SECOND).open(), ["y"]);
        assert_eq!(driver.run.children_must_stop(), None);
    }

    #[test]
    fn a_planner_that_reads_a_spawns_output_is_still_told_why_it_failed() {
        let mut driver = Driver::new(&PLANNED.replace("Plan.", "'{{b.output}}'"), "");
        let prompt =
            driver.report(planned(&json!([])), &[]).report(planned(&json!([])), &[]).prompt();
        assert!(prompt.contains("The plan was refused"), "{prompt}");
    }
}
