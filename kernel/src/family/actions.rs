//! The rules that span a family's journals. A driver looks relatives up, and does what these say.
//!
//! Each follows from the journals as they are, so a driver that crashes simply asks again.

use super::{Member, MemberState, Relative, Report};
use crate::run::Wording;
use crate::{Input, Run, RunId, RunSpec, StopReason, text};

/// A driver's way to other runs.
pub trait RunLookup {
    type Held: AsRef<Run>;

    fn find(&self, run: &Relative) -> Found<Self::Held>;
}

pub enum Found<T> {
    Run(T),
    /// The run has no journal yet.
    Absent,
    Unreadable(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChildAction {
    /// If the child cannot be created, tell the parent with [`Report::lost`].
    Create(Box<RunSpec>),
    Tell(Relative, Input),
}

/// A run, with the way to its relatives.
pub struct Family<'a, L> {
    pub(super) run: &'a Run,
    pub(super) lookup: &'a L,
}

impl Run {
    pub fn as_relative(&self) -> Relative {
        Relative { id: self.spec().id, alias: self.spec().alias.clone() }
    }

    pub fn family<'a, L: RunLookup>(&'a self, lookup: &'a L) -> Family<'a, L> {
        Family { run: self, lookup }
    }
}

impl<L: RunLookup> Family<'_, L> {
    /// What it takes to bring the run and its open children into line.
    pub fn child_actions(&self) -> Vec<ChildAction> {
        let tell = |input| ChildAction::Tell(self.run.as_relative(), input);
        let mut actions = Vec::new();
        let mut are_all_paused = self.run.has_open_children();
        for child in self.run.open_children() {
            let ended = |report| tell(Input::child_ended(child.id, report));
            actions.extend(match self.find_child(child) {
                // Even a child that is no longer wanted is created, since a deposed leader may be about to.
                Found::Absent => Some(match self.run.child_spec(child.id) {
                    Some(spec) => ChildAction::Create(Box::new(spec)),
                    None => ended(Report::lost("its role is no longer defined".to_owned())),
                }),
                Found::Unreadable(why) => {
                    Some(ended(Report::lost(format!("its journal cannot be read: {why}"))))
                }
                Found::Run(found) => {
                    let run = found.as_ref();
                    are_all_paused &= run.is_paused();
                    let order = || Some(ChildAction::Tell(run.as_relative(), self.order_for(run)?));
                    let news = || {
                        let wait = run.wait();
                        let is_news = self.run.known_wait(child.id) != Some(&wait);
                        is_news.then(|| tell(Input::ChildWaits { child: child.id, wait }))
                    };
                    run.report().map(ended).or_else(order).or_else(news)
                }
            });
        }
        if actions.is_empty() && are_all_paused {
            actions.extend(self.once_children_are_paused().map(tell));
        }
        actions
    }

    fn once_children_are_paused(&self) -> Option<Input> {
        if self.run.is_pausing() {
            Some(Input::ChildrenPaused)
        } else if self.run.is_paused() || !self.lacks_trust() {
            None
        } else if self.run.spec().lineage.is_some() {
            // Unless the pause climbs to the root, nobody learns that the family waits for them.
            Some(Input::Hold { interrupt: false })
        } else {
            Some(Input::Pause)
        }
    }

    fn order_for(&self, child: &Run) -> Option<Input> {
        let stop = self.run.children_must_stop();
        if child.is_confirming_push() {
            // The child is ending already, and another order would cut its look at origin short.
            None
        } else if stop == Some(StopReason::Cancel) {
            if child.is_cancelling() { None } else { Some(Input::Cancel) }
        } else if self.run.is_pausing() || self.run.is_paused() {
            let is_told = child.is_paused() || (child.is_pausing() && child.stop_order() >= stop);
            if is_told { None } else { Some(Input::Hold { interrupt: stop.is_some() }) }
        } else if child.is_paused() && child.is_held() && !child.family(self.lookup).lacks_trust() {
            Some(Input::Resume {
                roles: Some(self.run.plan().roles.clone()),
                budget: self.run.budget_for(child),
            })
        } else {
            None
        }
    }

    /// As [`Run::needs_answer`], by the children's own journals, which the run may lag behind.
    pub fn needs_answer(&self) -> bool {
        let is_waiting = |child: &Relative| match self.find_child(child) {
            Found::Run(child) => self.of(&child).needs_answer(),
            Found::Absent | Found::Unreadable(_) => false,
        };
        self.run.needs_answer() && self.run.open_children().all(is_waiting)
    }

    /// Whether the run, or an open descendant, cannot go on without an award.
    fn lacks_trust(&self) -> bool {
        self.run.shortfall().is_some() || self.children().any(|child| self.of(&child).lacks_trust())
    }

    /// The descendants that exist and have not ended, parents first. A child that is yet to be made
    /// is not among them, and gets its guidance from its parent's journal.
    pub fn live_descendants(&self) -> Vec<Relative> {
        let mut live = Vec::new();
        for child in self.children().filter(|child| child.as_ref().disposition().is_none()) {
            live.push(child.as_ref().as_relative());
            live.extend(self.of(&child).live_descendants());
        }
        live
    }

    /// Whether the run or any descendant has begun a push whose fate is not known yet.
    pub fn has_push_in_doubt(&self) -> bool {
        self.run.is_push_in_doubt()
            || self.children().any(|child| self.of(&child).has_push_in_doubt())
    }

    /// Every unit of every fork so far, as it is now.
    pub fn members(&self, wording: Wording) -> Vec<Member> {
        let as_now = |(member, open): (Member, Option<&Relative>)| {
            let Some(Found::Run(child)) = open.map(|child| self.find_child(child)) else {
                return member;
            };
            self.of(&child).as_member(member, wording)
        };
        self.run.recorded_members().map(as_now).collect()
    }

    fn as_member(&self, recorded: Member, wording: Wording) -> Member {
        let run = self.run;
        let doubt = run.doubt_about_push();
        let (state, detail) = if run.is_paused() {
            let shortfall = run.shortfall().map(|shortfall| shortfall.explain(wording));
            (MemberState::Paused, shortfall.or(doubt.map(str::to_owned)))
        } else if let Some(question) = run.question() {
            let choices = text::listed(run.outcomes()).map(|all| format!("Its outcomes: {all}"));
            (MemberState::Asking, Some(text::paragraphs([question, choices.unwrap_or_default()])))
        } else if let Some(what) = run.awaited_at_forge() {
            (MemberState::Running, Some(format!("waiting for {what}")))
        } else {
            let doubt = doubt.map(|doubt| format!(": {doubt}")).unwrap_or_default();
            (MemberState::Running, Some(format!("at `{}`{doubt}", run.current())))
        };
        Member {
            run_id: Some(run.spec().alias.clone()),
            branch: run.spec().worktree.as_ref().map(|worktree| worktree.branch.clone()),
            state,
            detail,
            spend: self.spend(),
            has_changes: run.has_changes(),
            children: self.members(wording),
            ..recorded
        }
    }

    pub(super) fn of<'b>(&'b self, relative: &'b L::Held) -> Family<'b, L> {
        relative.as_ref().family(self.lookup)
    }

    /// The open children that have a journal.
    pub(super) fn children(&self) -> impl Iterator<Item = L::Held> {
        self.run.open_children().filter_map(|child| match self.find_child(child) {
            Found::Run(run) => Some(run),
            Found::Absent | Found::Unreadable(_) => None,
        })
    }

    /// A child's id can be foreseen, so another run may have taken it. An imported run could even name itself.
    fn find_child(&self, child: &Relative) -> Found<L::Held> {
        let own = self.run.spec();
        let is_ours = |spec: &RunSpec| {
            (spec.id, spec.parent(), &spec.metadata.owner)
                == (child.id, Some(own.id), &own.metadata.owner)
                && spec.depth() > own.depth()
        };
        match self.lookup.find(child) {
            Found::Run(run) if !is_ours(run.as_ref().spec()) => {
                Found::Unreadable("it is another run's".to_owned())
            }
            found => found,
        }
    }
}

impl Input {
    pub fn child_ended(child: RunId, report: Report) -> Self {
        Self::ChildEnded { child, report: report.into() }
    }
}
