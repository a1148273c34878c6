//! The rules that span a family's journals. A driver looks relatives up, and does what these say.
//!
//! Each follows from the journals as they are, so a driver that crashes simply asks again.

use super::{Member, MemberState, Relative, Report};
use crate::{Input, Run, RunId, RunSpec, StopReason, Totals, text};

/// A driver's way to other runs.
pub trait RunLookup {
    type Held: AsRef<Run>;

    fn find(&self, run: &Relative) -> Found<Self::Held>;
}

pub enum Found<T> {
    Run(T),
    /// It has no journal yet.
    Absent,
    Unreadable(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChildAction {
    /// If that cannot be done, tell the parent with [`Report::lost`].
    Create(Box<RunSpec>),
    Tell(Relative, Input),
}

impl Run {
    pub fn as_relative(&self) -> Relative {
        Relative { id: self.spec().id, alias: self.spec().alias.clone() }
    }

    /// What it takes to bring this run and its open children into line.
    pub fn child_actions(&self, lookup: &impl RunLookup) -> Vec<ChildAction> {
        let (mut actions, mut all_rest) = (Vec::new(), true);
        for child in self.open_children() {
            let ended = |report| {
                ChildAction::Tell(self.as_relative(), Input::child_ended(child.id, report))
            };
            actions.extend(match self.find_child(child, lookup) {
                // Even one that is no longer wanted, since a deposed leader may be about to.
                Found::Absent => Some(self.child_spec(child.id).map_or_else(
                    || ended(Report::lost("its role is no longer defined".to_owned())),
                    |spec| ChildAction::Create(Box::new(spec)),
                )),
                Found::Unreadable(why) => {
                    Some(ended(Report::lost(format!("its journal cannot be read: {why}"))))
                }
                Found::Run(found) => {
                    let run = found.as_ref();
                    all_rest &= run.is_paused();
                    let order =
                        || Some(ChildAction::Tell(run.as_relative(), self.order_for(run, lookup)?));
                    run.report().map(ended).or_else(order)
                }
            });
        }
        if actions.is_empty() && all_rest && self.open_children().next().is_some() {
            actions.extend(
                self.once_children_rest(lookup)
                    .map(|input| ChildAction::Tell(self.as_relative(), input)),
            );
        }
        actions
    }

    fn once_children_rest(&self, lookup: &impl RunLookup) -> Option<Input> {
        if self.is_pausing() {
            return Some(Input::ChildrenPaused);
        }
        // Whoever waits for this run would otherwise never learn that it waits for them.
        let pause = if self.spec().lineage.is_some() {
            Input::Hold { interrupt: false }
        } else {
            Input::Pause
        };
        (!self.is_paused() && self.lacks_trust(lookup)).then_some(pause)
    }

    /// Whether it, or an open descendant, cannot go on without an award.
    fn lacks_trust(&self, lookup: &impl RunLookup) -> bool {
        let does = |child| matches!(self.find_child(child, lookup), Found::Run(run) if run.as_ref().lacks_trust(lookup));
        self.withheld().is_some() || self.open_children().any(does)
    }

    /// A child's id can be foreseen, so another run may have taken it. An imported run could even name itself.
    fn find_child<K: RunLookup>(&self, child: &Relative, lookup: &K) -> Found<K::Held> {
        let is_ours = |spec: &RunSpec| {
            (spec.id, spec.parent(), &spec.metadata.owner)
                == (child.id, Some(self.spec().id), &self.spec().metadata.owner)
                && spec.depth() > self.spec().depth()
        };
        match lookup.find(child) {
            Found::Run(run) if !is_ours(run.as_ref().spec()) => {
                Found::Unreadable("it is another run's".to_owned())
            }
            found => found,
        }
    }

    fn order_for(&self, child: &Self, lookup: &impl RunLookup) -> Option<Input> {
        let stop = self.children_must_stop();
        if child.is_confirming_push() {
            // It is ending already, and another order would cut its last look at origin short.
            None
        } else if stop == Some(StopReason::Cancel) {
            (!child.is_cancelling()).then_some(Input::Cancel)
        } else if self.is_pausing() || self.is_paused() {
            let is_told = child.is_paused() || (child.is_pausing() && child.stop_order() >= stop);
            (!is_told).then_some(Input::Hold { interrupt: stop.is_some() })
        } else {
            let may_go_on = child.is_paused() && child.is_held() && !child.lacks_trust(lookup);
            may_go_on.then(|| Input::Resume { roles: Some(self.plan().roles.clone()) })
        }
    }

    /// `input`, unless that would start an agent after an ancestor's cap on spend is reached.
    pub fn within_family_budget(&self, input: Input, lookup: &impl RunLookup) -> Input {
        let may_spend = matches!(input, Input::Assign { .. }) && self.is_at_agent();
        may_spend
            .then(|| self.ancestor_spent_out(lookup))
            .flatten()
            .map_or(input, Input::FamilySpent)
    }

    fn ancestor_spent_out(&self, lookup: &impl RunLookup) -> Option<String> {
        let lineage = self.spec().lineage.as_ref()?;
        let Found::Run(parent) = lookup.find(&lineage.parent) else { return None };
        // An imported run could name any other.
        let parent =
            Some(parent.as_ref()).filter(|parent| parent.spec().depth() < lineage.depth)?;
        match parent
            .has_spend_cap()
            .then(|| parent.spent_out(&parent.family_spend(lookup)))
            .flatten()
        {
            Some(why) => Some(format!("in the family of {}, {why}", parent.spec().alias)),
            None => parent.ancestor_spent_out(lookup),
        }
    }

    /// Its own, and that of all its descendants so far.
    pub fn family_spend(&self, lookup: &impl RunLookup) -> Totals {
        self.open_children().fold(self.spend().total, |sum, child| {
            match self.find_child(child, lookup) {
                Found::Run(run) => sum.plus(&run.as_ref().family_spend(lookup)),
                Found::Absent | Found::Unreadable(_) => sum,
            }
        })
    }

    /// Those that exist and have not ended, parents first. A child that is yet to be made is not
    /// among them, and gets its guidance from its parent's journal.
    pub fn live_descendants(&self, lookup: &impl RunLookup) -> Vec<Relative> {
        let mut live = Vec::new();
        for child in self.open_children() {
            if let Found::Run(run) = self.find_child(child, lookup)
                && run.as_ref().disposition().is_none()
            {
                live.push(child.clone());
                live.extend(run.as_ref().live_descendants(lookup));
            }
        }
        live
    }

    /// Whether it or any descendant has begun a push whose fate is not known yet.
    pub fn has_push_in_doubt(&self, lookup: &impl RunLookup) -> bool {
        let has_one = |child| match self.find_child(child, lookup) {
            Found::Run(run) => run.as_ref().has_push_in_doubt(lookup),
            Found::Absent | Found::Unreadable(_) => false,
        };
        self.is_push_in_doubt() || self.open_children().any(has_one)
    }

    /// Every unit of every fork so far, as it is now.
    pub fn members(&self, lookup: &impl RunLookup) -> Vec<Member> {
        let as_now = |(member, open): (Member, Option<&Relative>)| match open
            .map(|child| self.find_child(child, lookup))
        {
            Some(Found::Run(run)) => run.as_ref().as_member(member, lookup),
            _ => member,
        };
        self.recorded_members().map(as_now).collect()
    }

    fn as_member(&self, recorded: Member, lookup: &impl RunLookup) -> Member {
        let (state, detail) = match self.question() {
            _ if self.is_paused() => {
                (MemberState::Paused, self.withheld().or_else(|| self.doubt_about_push()))
            }
            Some(question) => {
                let choices =
                    Some(text::some_of(self.outcomes())).filter(|choices| !choices.is_empty());
                (
                    MemberState::Asking,
                    Some(text::paragraphs(
                        [question]
                            .into_iter()
                            .chain(choices.map(|choices| format!("Its outcomes: {choices}"))),
                    )),
                )
            }
            None => {
                let doubt = self.doubt_about_push().map(|doubt| format!(": {doubt}"));
                (
                    MemberState::Running,
                    Some(format!("at `{}`{}", self.current(), doubt.unwrap_or_default())),
                )
            }
        };
        Member {
            run_id: Some(self.spec().alias.clone()),
            branch: self.spec().worktree.as_ref().map(|worktree| worktree.branch.clone()),
            state,
            detail,
            spend: self.family_spend(lookup),
            has_changes: self.has_changes(),
            children: self.members(lookup),
            ..recorded
        }
    }
}

impl Input {
    pub fn child_ended(child: RunId, report: Report) -> Self {
        Self::ChildEnded { child, report: report.into() }
    }
}
