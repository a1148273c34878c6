//! The state of one visit to a `spawn` node: its children, and how far each has got.

use std::sync::Arc;
use std::time::Duration;

use super::Run;
use crate::family::Order;
use crate::text::{self, MESSAGE_LIMIT};
use crate::{
    Delivered, Disposition, Event, GitId, Join, LeftOut, Member, MemberState, NodeId, NodeKind,
    Part, Relative, Report, Spawn, StopReason, Totals, Unit, UnitId,
};

/// The most bytes in a spawn's result, however many children share it.
const RESULT_LIMIT: usize = 8 * MESSAGE_LIMIT;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Fork {
    pub(super) node: NodeId,
    pub(super) visit: u32,
    pub(super) children: Vec<Child>,
    /// Marks the fences in the units' prompts.
    pub(super) nonce: u32,
    /// The tree that the children began from.
    pub(super) base: Option<GitId>,
    /// The position of the first child to pass.
    pub(super) first: Option<usize>,
    pub(super) stop: Option<StopReason>,
    pub(super) is_merged: bool,
    /// The fork is over, and left the files as it found them.
    pub(super) is_reusable: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Child {
    pub(super) unit: Arc<Unit>,
    pub(super) stage: Stage,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    /// `began` is the parent's `elapsed` at the child's start.
    Open {
        run: Relative,
        began: Duration,
        allowance: u32,
        wait: ChildWait,
    },
    Ended {
        report: Arc<Report>,
        refusal: Option<String>,
        is_reused: bool,
    },
}

/// What an open child waits for. While it waits for either, it does not count against its spawn's `max`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChildWait {
    pub(crate) needs_answer: bool,
    /// The pull request that it follows.
    pub(crate) follows: Option<Arc<Delivered>>,
}

impl Child {
    pub(super) fn run(&self) -> Option<&Relative> {
        if let Stage::Open { run, .. } = &self.stage { Some(run) } else { None }
    }

    pub(super) fn report(&self) -> Option<&Arc<Report>> {
        if let Stage::Ended { report, .. } = &self.stage { Some(report) } else { None }
    }

    pub(super) fn has_passed(&self) -> bool {
        let Stage::Ended { report, refusal: None, .. } = &self.stage else { return false };
        report.disposition == Disposition::Succeeded
    }

    pub(super) fn wait(&self) -> Option<&ChildWait> {
        if let Stage::Open { wait, .. } = &self.stage { Some(wait) } else { None }
    }

    pub(super) fn is_reused(&self) -> bool {
        matches!(self.stage, Stage::Ended { is_reused: true, .. })
    }
}

impl Fork {
    pub(super) fn child(&self, unit: &UnitId) -> Option<&Child> {
        self.children.iter().find(|child| child.unit.id == *unit)
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &Relative> {
        self.children.iter().filter_map(Child::run)
    }

    /// How many children count against the spawn's `max`.
    pub(super) fn busy(&self) -> usize {
        self.waits().filter(|wait| !wait.needs_answer && wait.follows.is_none()).count()
    }

    pub(super) fn waits(&self) -> impl Iterator<Item = &ChildWait> {
        self.children.iter().filter_map(Child::wait)
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(|child| child.stage == Stage::Waiting)
    }

    /// The needs of `child` that have not passed.
    pub(super) fn unmet<'a>(&self, child: &'a Child) -> Vec<&'a UnitId> {
        let is_unmet = |need: &&UnitId| !self.child(need).is_some_and(Child::has_passed);
        child.unit.needs.iter().filter(is_unmet).collect()
    }

    /// The position of the child that has won under `join: first`.
    pub(super) fn winner(&self, spawn: &Spawn) -> Option<usize> {
        match spawn.join {
            Join::First => self.first,
            Join::All => None,
        }
    }

    pub(super) fn has_passed(&self, spawn: &Spawn) -> bool {
        self.winner(spawn).is_some() || self.children.iter().all(Child::has_passed)
    }

    pub(super) fn order(&self) -> Option<Order> {
        Order::of(self.children.iter().map(|child| &*child.unit)).ok()
    }

    /// The work of the children whose positions `is_wanted` picks, each after that of its needs.
    pub(super) fn parts(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<Part> {
        let sorted = self.order().map(|order| order.sorted).unwrap_or_default();
        let wanted = sorted.into_iter().filter(|&child| is_wanted(child));
        wanted.filter_map(|child| self.children[child].report()?.part.clone()).collect()
    }

    /// Whether the child at `position` starts from work that no one of its needs has had whole.
    pub(super) fn joins_several(&self, position: usize) -> bool {
        let Some(order) = self.order() else { return false };
        let needs: Vec<_> =
            (0..self.children.len()).filter(|&other| order.needs(position, other)).collect();
        needs.iter().filter(|&&need| needs.iter().all(|&other| !order.needs(other, need))).count()
            > 1
    }

    pub(super) fn parts_to_merge(&self, spawn: &Spawn) -> Vec<Part> {
        let winner = self.winner(spawn);
        self.parts(|child| spawn.merge && winner.is_none_or(|winner| child == winner))
    }

    /// The row for `child`. Once the fork `is_over`, a child that still waits was skipped.
    pub(super) fn member(&self, child: &Child, is_over: bool) -> Member {
        let unmet = text::listed(self.unmet(child)).map(|unmet| format!("it needs {unmet}"));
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
                Disposition::Failed | Disposition::TimedOut | Disposition::BudgetExhausted => {
                    (MemberState::Failed, report.why.clone())
                }
            },
        };
        let report = child.report();
        // A reused child's spend and descendants count at the visit in which it ran.
        let own = if child.is_reused() { None } else { report };
        let spend = own.iter().flat_map(|report| report.spend.values());
        Member {
            unit: child.unit.id.clone(),
            node: self.node.clone(),
            visit: self.visit,
            run_id: report.and_then(|report| report.run.clone()),
            branch: report.and_then(|report| report.closeout.branch.clone()),
            explanation: report
                .filter(|_| state != MemberState::Refused)
                .and_then(|report| report.explanation.clone()),
            state,
            detail,
            spend: spend.fold(Totals::default(), Totals::plus),
            has_changes: report.is_some_and(|report| !report.closeout.files.is_empty()),
            children: own.map(|report| report.children.clone()).unwrap_or_default(),
        }
    }

    /// The spawn's result: every child's outcome and closeout.
    pub(super) fn describe(&self, spawn: &Spawn) -> String {
        let describe = |child: &Child| {
            let Member { unit, state, run_id, detail, .. } = self.member(child, true);
            let run = run_id.map(|run| format!(" (run {run})")).unwrap_or_default();
            let label = if child.has_passed() { "delivered" } else { "why" };
            let mut text = format!("## {unit}: {}{run}\n", state.name());
            text.extend(detail.map(|detail| format!("{label}: {detail}\n")));
            if let Some(report) = child.report() {
                // The parent gives pooled findings ids of its own.
                let without_id =
                    |found: &crate::Finding| crate::Finding { id: None, ..found.clone() };
                text.extend(
                    report.findings.iter().map(|found| format!("- {}\n", without_id(found))),
                );
                text.extend(
                    LeftOut::describe(&report.left_out).into_iter().map(|line| line + "\n"),
                );
                text += &report.closeout.to_string();
            }
            text::head_and_tail(&text, RESULT_LIMIT / self.children.len())
        };
        let mut parts: Vec<_> = self.children.iter().map(describe).collect();
        if spawn.merge && !self.has_passed(spawn) && self.children.iter().any(Child::has_passed) {
            let note = "Nothing was merged. A unit that passed is not run again if it stays exactly as it is.";
            parts.push(note.to_owned());
        }
        text::paragraphs(parts)
    }

    /// Returns the stage that `unit` had before.
    fn advance(&mut self, unit: &UnitId, stage: Stage) -> Option<Stage> {
        let child = self.children.iter_mut().find(|child| child.unit.id == *unit)?;
        let before = std::mem::replace(&mut child.stage, stage);
        if !self.first.is_some_and(|first| self.children[first].has_passed()) {
            self.first = self.children.iter().position(Child::has_passed);
        }
        Some(before)
    }
}

impl Run {
    /// The fork of the current visit, with its node's settings.
    pub(super) fn fork(&self) -> Option<(&Fork, &Spawn)> {
        let NodeKind::Spawn(spawn) = &self.node().kind else { return None };
        if self.visit.is_forked { Some((self.forks.last()?, spawn)) } else { None }
    }

    pub(super) fn fork_mut(&mut self) -> Option<&mut Fork> {
        if self.visit.is_forked { self.forks.last_mut().map(Arc::make_mut) } else { None }
    }

    /// The children that are journaled as started, and not yet as ended. They may not exist yet.
    pub fn open_children(&self) -> impl Iterator<Item = &Relative> {
        self.fork().into_iter().flat_map(|(fork, _)| fork.open())
    }

    /// What this run's own journal says that its open `child` waits for.
    pub(crate) fn known_wait(&self, child: crate::RunId) -> Option<&ChildWait> {
        let mut children = self.fork()?.0.children.iter();
        children.find(|one| one.run().is_some_and(|run| run.id == child))?.wait()
    }

    /// What its parent is to know of that.
    pub(crate) fn wait(&self) -> ChildWait {
        let follows =
            self.following.as_ref().map(|following| Arc::new(following.delivered.clone()));
        ChildWait { needs_answer: self.needs_answer(), follows }
    }

    pub(crate) fn has_open_children(&self) -> bool {
        self.open_children().next().is_some()
    }

    /// Whether the run is between a fork and its join, and so cannot leave its children behind.
    pub fn is_forked(&self) -> bool {
        self.fork().is_some() && self.disposition().is_none()
    }

    /// Every child, as far as this run's own journal knows. Each open one comes with its names.
    pub(crate) fn recorded_members(&self) -> impl Iterator<Item = (Member, Option<&Relative>)> {
        self.forks.iter().enumerate().flat_map(move |(n, fork)| {
            let is_over = n + 1 < self.forks.len() || !self.is_forked();
            fork.children.iter().map(move |child| (fork.member(child, is_over), child.run()))
        })
    }

    /// `None` if `event` is no event of a fork, or cannot happen now.
    pub(super) fn record_fork_event(&mut self, event: &Event) -> Option<()> {
        let NodeKind::Spawn(_) = self.node().kind else { return None };
        let ended = |report: &Arc<Report>, refusal, is_reused| Stage::Ended {
            report: Arc::clone(report),
            refusal,
            is_reused,
        };
        match event {
            Event::Forked { units, nonce } if !self.visit.is_forked => {
                self.record_fork(units, *nonce)
            }
            Event::ChildStarted { unit, run, allowance } => {
                let open = Stage::Open {
                    run: run.clone(),
                    began: self.elapsed(),
                    allowance: *allowance,
                    wait: ChildWait::default(),
                };
                let Stage::Waiting = self.fork_mut()?.advance(unit, open)? else { return None };
            }
            Event::ChildReused { unit, report } => {
                self.fork_mut()?.advance(unit, ended(report, None, true))?;
            }
            Event::ChildEnded { unit, report } => {
                let before = self.fork_mut()?.advance(unit, ended(report, None, false))?;
                let Stage::Open { began, .. } = before else { return None };
                self.record_child_end(began, report);
            }
            Event::ChildRefused { unit, why } => {
                let child = self.fork()?.0.child(unit)?;
                let refused = ended(child.report()?, Some(why.clone()), child.is_reused());
                self.fork_mut()?.advance(unit, refused)?;
            }
            Event::ChildWaits { unit, needs_answer, follows } => {
                let child =
                    self.fork_mut()?.children.iter_mut().find(|child| child.unit.id == *unit)?;
                let Stage::Open { wait, .. } = &mut child.stage else { return None };
                *wait = ChildWait { needs_answer: *needs_answer, follows: follows.clone() };
            }
            Event::Recalled { reason } => self.fork_mut()?.stop = Some(*reason),
            Event::Joined { signal, result, findings, round } => {
                self.record_join(signal, result, findings, round.as_ref());
            }
            _ => return None,
        }
        Some(())
    }
}
