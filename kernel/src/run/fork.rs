//! A visit to a `spawn` node: which children start when, and whose work the join takes.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::Run;
use super::prompt::guidance;
use crate::family::{MAX_DEPTH, MAX_DESCENDANTS, Order};
use crate::{
    Alias, Disposition, Each, Event, GitId, Join, Lineage, NodeId, NodeKind, Part, Place, Relative,
    Report, RunId, RunSpec, Spawn, StopReason, StructuredOutput, Template, Unit, UnitId, text,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Fork {
    pub(super) node: NodeId,
    pub(super) visit: u32,
    pub(super) children: Vec<Child>,
    /// Marks the fences in the units' prompts.
    pub(super) nonce: u32,
    /// The tree that it began from.
    pub(super) base: Option<GitId>,
    /// The position of the first child to pass.
    pub(super) first: Option<usize>,
    pub(super) stop: Option<StopReason>,
    pub(super) is_merged: bool,
    /// It is over, and left the files as it found them.
    pub(super) is_reusable: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Child {
    pub(super) unit: Arc<Unit>,
    pub(super) stage: Stage,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    /// `began` is its parent's `elapsed` at its start.
    Open {
        run: Relative,
        began: Duration,
        allowance: u32,
    },
    Ended {
        report: Arc<Report>,
        refusal: Option<String>,
        is_reused: bool,
    },
}

impl Child {
    pub(super) fn run(&self) -> Option<&Relative> {
        if let Stage::Open { run, .. } = &self.stage { Some(run) } else { None }
    }

    pub(super) fn report(&self) -> Option<&Arc<Report>> {
        if let Stage::Ended { report, .. } = &self.stage { Some(report) } else { None }
    }

    pub(super) fn has_passed(&self) -> bool {
        matches!(&self.stage, Stage::Ended { report, refusal: None, .. } if report.disposition == Disposition::Succeeded)
    }

    pub(super) fn is_reused(&self) -> bool {
        matches!(self.stage, Stage::Ended { is_reused: true, .. })
    }
}

impl Fork {
    pub(super) fn child(&self, unit: &UnitId) -> Option<&Child> {
        self.children.iter().find(|child| child.unit.id == *unit)
    }

    fn open(&self) -> impl Iterator<Item = &Relative> {
        self.children.iter().filter_map(Child::run)
    }

    /// Under `join: first`.
    fn winner(&self, spawn: &Spawn) -> Option<usize> {
        self.first.filter(|&first| spawn.join == Join::First && self.children[first].has_passed())
    }

    pub(super) fn has_passed(&self, spawn: &Spawn) -> bool {
        self.winner(spawn).is_some() || self.children.iter().all(Child::has_passed)
    }

    fn next_to_start(&self, spawn: &Spawn) -> Option<&Child> {
        let has_room = self.open().count() < spawn.max as usize && self.winner(spawn).is_none();
        let is_met = |need: &UnitId| self.child(need).is_some_and(Child::has_passed);
        let is_ready =
            |child: &&Child| child.stage == Stage::Waiting && child.unit.needs.iter().all(is_met);
        self.children.iter().filter(|_| has_room).find(is_ready)
    }

    /// The work of those children that `is_wanted` picks, in the order in which it is merged.
    fn parts(&self, is_wanted: impl Fn(&Order, usize) -> bool) -> Vec<Part> {
        let Ok(order) = Order::of(self.children.iter().map(|child| &*child.unit)) else {
            return Vec::new();
        };
        let wanted = order.sorted.iter().filter(|&&child| is_wanted(&order, child));
        wanted.filter_map(|&child| self.children[child].report()?.part.clone()).collect()
    }

    pub(super) fn parts_to_merge(&self, spawn: &Spawn) -> Vec<Part> {
        let winner = self.winner(spawn);
        self.parts(|_, child| spawn.merge && winner.is_none_or(|winner| child == winner))
    }

    fn descendants(&self) -> u32 {
        let of_child = |child: &Child| match &child.stage {
            Stage::Open { allowance, .. } => allowance.saturating_add(1),
            Stage::Ended { report, is_reused: false, .. } => report.descendants.saturating_add(1),
            Stage::Waiting | Stage::Ended { .. } => 0,
        };
        self.children.iter().map(of_child).fold(0, u32::saturating_add)
    }
}

impl Run {
    /// That of the current visit, with its node's settings.
    pub(super) fn fork(&self) -> Option<(&Fork, &Spawn)> {
        let NodeKind::Spawn(spawn) = &self.node().kind else { return None };
        self.forks.last().filter(|_| self.visit.is_forked).map(|fork| (&**fork, spawn))
    }

    /// Those that are journaled as started, and not yet as ended. They may not exist yet.
    pub fn open_children(&self) -> impl Iterator<Item = &Relative> {
        self.fork().into_iter().flat_map(|(fork, _)| fork.open())
    }

    pub(super) fn has_open_children(&self) -> bool {
        self.open_children().next().is_some()
    }

    /// Whether it is between a fork and its join, and so cannot leave its children behind.
    pub fn is_forked(&self) -> bool {
        self.fork().is_some() && self.disposition().is_none()
    }

    pub(crate) fn children_must_stop(&self) -> Option<StopReason> {
        let (fork, spawn) = self.fork()?;
        fork.winner(spawn).map(|_| StopReason::Cancel).or(fork.stop)
    }

    /// Those that have started, and all that its open children may yet start.
    pub(super) fn descendants(&self) -> u32 {
        self.forks.iter().map(|fork| fork.descendants()).fold(0, u32::saturating_add)
    }

    fn room_for_descendants(&self) -> u32 {
        let allowance = self
            .spec
            .lineage
            .as_ref()
            .map_or(MAX_DESCENDANTS, |lineage| lineage.allowance.min(MAX_DESCENDANTS));
        allowance.saturating_sub(self.descendants())
    }

    /// Whether all that is left of the visit is for a runner to merge.
    pub(super) fn wants_join(&self) -> bool {
        self.fork().is_some_and(|(fork, spawn)| {
            let has_work = || self.node().save.is_some() || !fork.parts_to_merge(spawn).is_empty();
            fork.open().next().is_none() && fork.has_passed(spawn) && !fork.is_merged && has_work()
        })
    }

    pub(super) fn next_move_at(&self, spawn: &Spawn, nonce: u32) -> Option<Event> {
        let Some((fork, _)) = self.fork() else {
            let spent = self.exhausted_budget().filter(|_| !self.is_delivering());
            return Some(spent.unwrap_or_else(|| match self.units_for(spawn, nonce) {
                Ok(units) => Event::Forked { units, nonce },
                Err(why) => self.refuse_plan(&why),
            }));
        };
        match fork.next_to_start(spawn) {
            Some(child) => Some(self.start(fork, spawn, &child.unit)),
            None if self.has_open_children() || self.wants_join() => None,
            None => Some(self.join(fork, spawn)),
        }
    }

    /// With their whole prompts, or else the reason why none may start.
    fn units_for(&self, spawn: &Spawn, nonce: u32) -> Result<Vec<Unit>, String> {
        let mut units = match &spawn.each {
            Each::List(listed) => {
                let expanded =
                    |unit: &Unit| self.expand(&Template::from(unit.prompt.clone()), nonce);
                listed.iter().map(|unit| Unit { prompt: expanded(unit), ..unit.clone() }).collect()
            }
            Each::Node(planner) => match self.products.get(planner).map(Arc::as_ref) {
                Some(StructuredOutput::Units(units)) => units.clone(),
                _ => return Err(format!("`{planner}` has given no units")),
            },
        };
        let shared = self.expand(&spawn.prompt, nonce);
        for unit in &mut units {
            unit.prompt = text::paragraphs([shared.clone(), std::mem::take(&mut unit.prompt)]);
        }
        self.check_units(spawn, &units).map(|()| units)
    }

    pub(super) fn check_units(&self, spawn: &Spawn, units: &[Unit]) -> Result<(), String> {
        spawn.check(units)?;
        let room = self.room_for_descendants();
        if self.spec.depth() >= MAX_DEPTH {
            return Err(format!("children may nest {MAX_DEPTH} deep, and these would be deeper"));
        } else if units.len() > room as usize {
            return Err(format!(
                "a family holds up to {MAX_DESCENDANTS} children, and this run has room for {room} more"
            ));
        } else if self.files.is_none() {
            return Err("children need a git repository; run `git init`".to_owned());
        }
        units.iter().try_for_each(|unit| {
            let checked = self
                .plan
                .for_unit(spawn, unit)
                .and_then(|plan| plan.check().map_err(|error| error.to_string()));
            checked.map_err(|why| format!("`{}` cannot start: {why}", unit.id))
        })
    }

    fn start(&self, fork: &Fork, spawn: &Spawn, unit: &Unit) -> Event {
        if let Some(report) = self.reusable(fork, spawn, unit) {
            return Event::ChildReused { unit: unit.id.clone(), report: Arc::clone(report) };
        }
        let id = RunId(Uuid::new_v5(
            &self.spec.id.0,
            format!("{}/{}/{}", fork.node, fork.visit, unit.id).as_bytes(),
        ));
        let waiting =
            fork.children.iter().filter(|child| child.stage == Stage::Waiting).count() as u32;
        Event::ChildStarted {
            unit: unit.id.clone(),
            run: Relative { id, alias: Alias::generated(unit.id.as_str(), id, self.created_at) },
            allowance: (self.room_for_descendants() / waiting).saturating_sub(1),
        }
    }

    /// What the same unit did at the visit before, if it passed and would start from the same files.
    fn reusable(&self, fork: &Fork, spawn: &Spawn, unit: &Unit) -> Option<&Arc<Report>> {
        let earlier = self.forks.iter().rev().skip(1).find(|earlier| earlier.node == fork.node)?;
        let before = earlier.child(&unit.id).filter(|child| child.has_passed())?;
        let prompt = before
            .unit
            .prompt
            .replace(&format!("{:08x}", earlier.nonce), &format!("{:08x}", fork.nonce));
        // Children that only judge may be judging a note or an artefact.
        let has_same_base = spawn.merge || earlier.base == fork.base;
        let is_same = Unit { prompt, ..Unit::clone(&before.unit) } == *unit
            && earlier.is_reusable
            && has_same_base
            && self.evidence.changed_since(&fork.node).next().is_none()
            && unit.needs.iter().all(|need| fork.child(need).is_some_and(Child::is_reused));
        before.report().filter(|_| is_same)
    }

    /// Its `elapsed` bound, had none of its ancestors' time been used when it began.
    pub(super) fn full_elapsed(&self) -> Option<Duration> {
        let uncut = self.spec.lineage.as_ref().and_then(|lineage| lineage.full_elapsed);
        uncut.or(self.plan.graph.budget.elapsed)
    }

    /// What an open child starts from. A local driver gives it a place of its own.
    pub(crate) fn child_spec(&self, id: RunId) -> Option<RunSpec> {
        let (fork, spawn) = self.fork()?;
        let position =
            fork.children.iter().position(|child| child.run().is_some_and(|run| run.id == id))?;
        let Child { unit, stage: Stage::Open { run, began, allowance } } = &fork.children[position]
        else {
            return None;
        };
        let mut plan = self.plan.for_unit(spawn, unit).ok()?;
        plan.prompt = plan
            .prompt
            .map(|prompt| text::paragraphs([prompt].into_iter().chain(guidance(&self.steers))));
        let own_bound = plan.graph.budget.elapsed.unwrap_or(Duration::MAX);
        let full_elapsed = self.full_elapsed().map(|full| full.min(own_bound));
        let left = self.plan.graph.budget.elapsed.map(|all| all.saturating_sub(*began));
        plan.graph.budget.elapsed = plan.graph.budget.elapsed.into_iter().chain(left).min();
        if let Some((rules, trust)) = plan.trust.as_mut().zip(self.trust.as_ref()) {
            rules.start = trust.score;
        }
        let order = Order::of(fork.children.iter().map(|child| &*child.unit)).ok()?;
        self.hand_delivery_to(
            &mut plan,
            (0..)
                .zip(&fork.children)
                .filter(|&(other, _)| order.needs(position, other))
                .map(|(_, need)| need),
        );
        let lineage = Lineage {
            parent: self.as_relative(),
            root: self.spec.root(),
            unit: unit.id.clone(),
            depth: self.spec.depth() + 1,
            allowance: *allowance,
            owns: unit.owns.clone(),
            uses_forge: self.uses_forge(),
            full_elapsed,
            inherits: fork.parts(|order, other| order.needs(position, other)),
        };
        Some(RunSpec {
            id,
            alias: run.alias.clone(),
            origin: unit.graph.as_ref().unwrap_or(&spawn.graph).clone(),
            plan,
            place: Place::Copy,
            files: self.files.clone(),
            prefix: self.spec.prefix.clone(),
            worktree: None,
            lineage: Some(Box::new(lineage)),
            metadata: self.spec.metadata.clone(),
        })
    }
}
