//! The gate at the end of a fork. It goes by what children's journals show, and never by their word.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::decide::Decision;
use super::fork::{Child, Fork, Stage};
use super::{Rejection, Run, RunWork};
use crate::text::{self, MESSAGE_LIMIT};
use crate::{
    Breach, Change, Closeout, Conflict, Disposition, Event, Finding, Join, LeftOut, Member,
    MemberState, Omission, Part, Relative, Report, RunId, Signal, Spawn, Totals, Unit,
};

/// Of a spawn's result, however many children share it.
const RESULT_LIMIT: usize = 8 * MESSAGE_LIMIT;

impl Decision {
    pub(super) fn hear_of(&mut self, child: RunId, report: Arc<Report>) -> Result<(), Rejection> {
        let is_it = |found: &&Child| found.run().is_some_and(|run| run.id == child);
        let (fork, spawn) = self.run.fork().ok_or(Rejection::NotWaiting)?;
        let unit = Arc::clone(&fork.children.iter().find(is_it).ok_or(Rejection::NotWaiting)?.unit);
        let refusal =
            refusal(spawn, &unit, &report).filter(|_| report.disposition == Disposition::Succeeded);

        // A parent answers for its children. One that delivered nothing may not have paid for it yet.
        let mut deductions = report.deductions.clone();
        // Stories have nothing to do with each other.
        deductions.retain(|_| self.run.plan.stories.is_empty());
        if let Some((rules, why)) = self.run.plan.trust.zip(refusal.clone())
            && report.part.is_none()
            && deductions.is_empty()
        {
            deductions.push(rules.deduction(Breach::MissedDelivery, why));
        }
        self.emit(Event::ChildEnded { unit: unit.id.clone(), report })?;
        refusal
            .into_iter()
            .try_for_each(|why| self.emit(Event::ChildRefused { unit: unit.id.clone(), why }))?;
        deductions.into_iter().try_for_each(|mut deduction| {
            deduction.evidence = format!("in the unit `{}`, {}", unit.id, deduction.evidence);
            self.emit(Event::TrustDeducted(deduction))
        })
    }

    /// `is_joining` unless the merge was that of the run's own needs.
    pub(super) fn settle_conflict(
        &mut self,
        Conflict { unit, paths }: Conflict,
        is_joining: bool,
    ) -> Result<(), Rejection> {
        let paths = text::some_of(paths);
        if is_joining {
            self.emit(Event::ChildRefused {
                unit,
                why: format!("its work has a merge conflict in {paths}"),
            })
        } else {
            self.finish(
                Disposition::Failed,
                format!("it needs `{unit}`, whose work has a merge conflict in {paths}"),
            )
        }
    }
}

fn refusal(spawn: &Spawn, unit: &Unit, report: &Report) -> Option<String> {
    let owned = text::some_of(unit.owns.iter().flatten());
    if !report.strays.is_empty() {
        let owned = if owned.is_empty() { "nothing" } else { &owned };
        Some(format!(
            "it changed {}, outside its files: it owns {owned}",
            text::some_of(&report.strays)
        ))
    } else if !report.invented.is_empty() {
        Some(format!("it claims work that it did not do: {}", text::some_of(&report.invented)))
    } else {
        // A try that gives up is always the first to pass checks that passed before.
        let must_deliver = !owned.is_empty() || (unit.owns.is_none() && spawn.join == Join::First);
        let place = if owned.is_empty() { String::new() } else { format!(" in {owned}") };
        (spawn.merge && must_deliver && report.part.is_none())
            .then(|| format!("it claims to be done, but changed nothing{place}"))
    }
}

impl Run {
    /// What its parent is to know. Absent until it has ended.
    pub(crate) fn report(&self) -> Option<Report> {
        let (disposition, lineage) = (self.disposition()?, self.spec.lineage.as_ref()?);
        let work = self.work();
        let joinable: BTreeSet<_> =
            work.iter().flat_map(|work| self.joinable(work)).map(|change| &change.path).collect();
        let (mut files, mut strays, mut corrections) = (Vec::new(), Vec::new(), Vec::new());
        let mut left_out = self.left_out();
        for Change { path, old, new } in self.evidence.net_changes() {
            let inside = path.strip_prefix(&self.spec.prefix);
            let is_owned = lineage
                .owns
                .as_ref()
                .map(|owns| inside.is_some_and(|path| owns.iter().any(|glob| glob.matches(path))));
            let is_artefact = !joinable.contains(&path) && !self.evidence.is_note(&path);
            match is_owned {
                Some(true) => files.push(path),
                None if !is_artefact => files.push(path),
                Some(false)
                    if !is_artefact
                        && (!self.evidence.is_note(&path) || self.is_guarded(&path)) =>
                {
                    strays.push(path)
                }
                _ => {
                    // A delivery's own checks run on a copy of the commit, which is thrown away.
                    if self.plan.delivery_spec.is_none() {
                        let reason = if is_artefact { Omission::Artefact } else { Omission::Note };
                        left_out.push(reason.of(&path));
                    }
                    corrections.push(Change { path, old: new, new: old });
                }
            }
        }
        left_out.sort();
        left_out.dedup();
        let handed_on = work.filter(|_| !files.is_empty());
        files.extend(strays.iter().cloned());
        Some(Report {
            run: Some(self.spec.alias.clone()),
            disposition,
            why: self.why().map(str::to_owned),
            closeout: Closeout { files, ..self.closeout() },
            findings: self.findings().to_vec(),
            part: handed_on.map(|RunWork { start, end, .. }| Part {
                unit: lineage.unit.clone(),
                start,
                end,
                corrections,
            }),
            strays,
            invented: self.invented.clone(),
            spend: self.spend.by_model.clone(),
            elapsed: self.elapsed,
            deductions: self.trust.iter().flat_map(|trust| trust.deductions.clone()).collect(),
            descendants: self.descendants(),
            delivered: self.delivered().cloned(),
            feedback: self.last_feedback(),
            left_out,
            is_unchanged: self.found_nothing_to_deliver(),
            is_push_in_doubt: self.is_push_in_doubt(),
            children: self.recorded_members().map(|(member, _)| member).collect(),
        })
    }

    pub(super) fn refuse_plan(&self, why: &str) -> Event {
        let result = format!("The plan was refused, and no child was started: {why}");
        Event::Joined { signal: Signal::FAILED.into(), result, findings: Vec::new() }
    }

    pub(super) fn join(&self, fork: &Fork, spawn: &Spawn) -> Event {
        let has_passed = fork.has_passed(spawn);
        let spent = self.spent_out(&self.spend.total).map(|why| Event::RunFinished {
            disposition: Disposition::BudgetExhausted,
            why: Some(why),
        });
        if let Some(ending) = spent
            .or_else(|| self.exhausted_budget())
            .filter(|_| !has_passed && !self.is_delivering())
        {
            return ending;
        }
        let pooled = fork.children.iter().flat_map(|child| {
            let found = child.report().into_iter().flat_map(|report| &report.findings);
            found.map(|finding| Finding { unit: Some(child.unit.id.clone()), ..finding.clone() })
        });
        let signal = if has_passed { Signal::PASSED } else { Signal::FAILED }.into();
        Event::Joined {
            signal,
            result: self.describe_fork(fork, spawn),
            findings: pooled.collect(),
        }
    }

    /// Every child's outcome and closeout.
    pub(super) fn describe_fork(&self, fork: &Fork, spawn: &Spawn) -> String {
        let describe = |child: &Child| {
            let Member { unit, state, run_id, detail, .. } = fork.member(child, true);
            let run = run_id.map(|run| format!(" (run {run})")).unwrap_or_default();
            let mut text = format!("## {unit}: {}{run}\n", state.name());
            text.extend(detail.map(|detail| {
                format!("{}: {detail}\n", if child.has_passed() { "delivered" } else { "why" })
            }));
            if let Some(report) = child.report() {
                text.extend(report.findings.iter().map(|finding| format!("- {finding}\n")));
                text.extend(
                    LeftOut::describe(&report.left_out).into_iter().map(|line| line + "\n"),
                );
                text += &report.closeout.to_string();
            }
            text::head_and_tail(&text, RESULT_LIMIT / fork.children.len())
        };
        let is_held_back =
            spawn.merge && !fork.has_passed(spawn) && fork.children.iter().any(Child::has_passed);
        let note =
            "Nothing was merged. A unit that passed is not run again if it stays exactly as it is.";
        text::paragraphs(
            fork.children.iter().map(describe).chain(is_held_back.then(|| note.to_owned())),
        )
    }

    /// Why the latest join failed, in a line.
    pub(super) fn join_failure(&self, node: &crate::NodeId) -> Option<String> {
        let Some(fork) =
            self.forks.last().filter(|fork| fork.node == *node && fork.visit == self.visits(node))
        else {
            return self.results.get(node).cloned();
        };
        let members = fork.children.iter().map(|child| fork.member(child, true));
        let mut failed = members.filter(|member| {
            matches!(
                member.state,
                MemberState::Failed | MemberState::Refused | MemberState::Cancelled
            )
        });
        let first = failed.next()?;
        let more = Some(failed.count())
            .filter(|&more| more > 0)
            .map(|more| format!(" (and {more} more did not pass)"));
        Some(format!(
            "`{}`: {}{}",
            first.unit,
            first.detail.unwrap_or_default(),
            more.unwrap_or_default()
        ))
    }

    /// As far as this run's own journal knows. Each open child comes with its names.
    pub(crate) fn recorded_members(&self) -> impl Iterator<Item = (Member, Option<&Relative>)> {
        self.forks.iter().enumerate().flat_map(move |(n, fork)| {
            let is_over = n + 1 < self.forks.len() || !self.is_forked();
            fork.children.iter().map(move |child| (fork.member(child, is_over), child.run()))
        })
    }
}

impl Fork {
    fn member(&self, child: &Child, is_over: bool) -> Member {
        let unmet =
            child.unit.needs.iter().filter(|need| !self.child(need).is_some_and(Child::has_passed));
        let unmet = Some(text::some_of(unmet))
            .filter(|unmet| !unmet.is_empty())
            .map(|unmet| format!("it needs {unmet}"));
        let (state, detail) = match &child.stage {
            Stage::Waiting if is_over => (MemberState::Skipped, unmet),
            Stage::Waiting => (MemberState::Waiting, unmet),
            Stage::Open { .. } => (MemberState::Running, None),
            Stage::Ended { refusal: why @ Some(_), .. } => (MemberState::Refused, why.clone()),
            Stage::Ended { is_reused: true, .. } => (MemberState::Reused, None),
            Stage::Ended { report, .. } => match report.disposition {
                Disposition::Succeeded => {
                    (MemberState::Passed, report.delivered.as_ref().map(ToString::to_string))
                }
                Disposition::Cancelled => (MemberState::Cancelled, report.why.clone()),
                _ => (MemberState::Failed, report.why.clone()),
            },
        };
        let (report, own) = (child.report(), child.report().filter(|_| !child.is_reused()));
        Member {
            unit: child.unit.id.clone(),
            node: self.node.clone(),
            visit: self.visit,
            run_id: report.and_then(|report| report.run.clone()),
            branch: report.and_then(|report| report.closeout.branch.clone()),
            state,
            detail,
            spend: own
                .iter()
                .flat_map(|report| report.spend.values())
                .fold(Totals::default(), Totals::plus),
            has_changes: report.is_some_and(|report| !report.closeout.files.is_empty()),
            children: own.map(|report| report.children.clone()).unwrap_or_default(),
        }
    }
}
