//! Whose turn it is, and what holds a run back though a slot is free.
//!
//! The next slot goes to whoever holds fewest for their weight, and among equals to whoever has
//! waited longest for one. Priority orders only one person's own runs, so it cannot be gamed.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use hexfleet_engine::Safeguard;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::run::{BatchPosition, PREPARE_BOUND};
use hexfleet_kernel::{Alias, BatchId, Incarnation, Person, Run, RunId, Timestamp};

use super::demand::Demand;
use super::registry::Pick;
use super::{Need, Scheduler};

/// How far to look past the runs of a lane that wait for a warm runner.
const LOOK_AHEAD: usize = 16;

pub(super) enum Next {
    /// With the run's owner and its runner.
    Start(RunId, Person, Incarnation),
    /// All that could start wait for a warm runner, and the first of them does until then.
    WaitUntil(Timestamp),
    Nothing,
}

/// A run that could start now.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    run: Waiting<'a>,
    runner: Incarnation,
    /// Until when it would rather wait for a warm runner.
    waits_until: Option<Timestamp>,
}

/// What is known only outside the scheduler.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Gates {
    /// Those who have used up today's budget, with the figures.
    pub(crate) people: BTreeMap<Person, String>,
    pub(crate) batches: BTreeMap<BatchId, BatchGate>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BatchGate {
    pub(crate) alias: Alias,
    pub(crate) created_at: Timestamp,
    pub(crate) max: Option<NonZeroU32>,
    /// Why none of its attempts may start.
    pub(crate) closed: Option<String>,
    /// With the figures, once its budget is used up.
    pub(crate) spent: Option<String>,
}

/// A run's claim on the pool.
pub(super) struct Claim {
    pub(super) alias: Alias,
    pub(super) owner: Person,
    pub(super) priority: i32,
    pub(super) position: Option<BatchPosition>,
    pub(super) created_at: Timestamp,
    /// It has had an attempt, and waits for no person.
    pub(super) is_under_way: bool,
    /// The repository that it is about to merge into. Its target may go by two names, as `HEAD` does.
    pub(super) merge: Option<String>,
    /// It delivers work that is paid for.
    delivers: bool,
    /// It cannot end until a runner has looked whether its push landed.
    is_confirming: bool,
}

impl Claim {
    pub(super) fn of(run: &Run) -> Self {
        let metadata = &run.spec().metadata;
        let is_active = run.open_attempt().is_some()
            || run.wants_runner().is_some()
            || run.deferral().is_some();
        let merges_into =
            if is_active && !run.is_confirming_push() { run.merges_into() } else { None };
        Self {
            alias: run.spec().alias.clone(),
            owner: metadata.owner(),
            priority: metadata.priority,
            position: metadata.batch,
            created_at: run.created_at(),
            is_under_way: run.attempts() > 0 && is_active,
            merge: merges_into.map(|remote| Remote::name_of(remote.url())),
            delivers: run.plan().delivery_spec.is_some(),
            is_confirming: run.is_confirming_push(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Waiting<'a> {
    pub(super) id: RunId,
    pub(super) claim: &'a Claim,
    pub(super) demand: &'a Demand,
}

pub(crate) enum Hold<'a> {
    Pool {
        by: &'a str,
    },
    Day {
        person: &'a Person,
        spent: &'a str,
    },
    /// After this run, unless an access rule may hide it.
    Merge(Option<&'a Alias>),
    UnknownBatch,
    BatchClosed(&'a Alias, &'a str),
    BatchSpent(&'a Alias, &'a str),
    BatchFull(&'a Alias, NonZeroU32),
}

impl fmt::Display for Hold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool { by } => write!(f, "`pool resume`, since {by} paused the pool"),
            Self::Day { person, spent } => {
                write!(f, "midnight UTC, or a higher daily budget for {person}: {spent}")
            }
            Self::Merge(Some(other)) => write!(f, "its turn to merge, after {other}"),
            Self::Merge(None) => write!(f, "its turn to merge, after another run"),
            Self::UnknownBatch => write!(f, "a coordinator that can read its batch"),
            Self::BatchClosed(batch, why) => write!(f, "`batch resume {batch}`, since {why}"),
            Self::BatchSpent(batch, spent) => {
                write!(f, "`batch resume {batch}` with a higher --batch-budget: {spent}")
            }
            Self::BatchFull(batch, max) => write!(f, "its turn in {batch}, which has --max {max}"),
        }
    }
}

/// A person, the slots that they hold, and when they last got one.
#[derive(Clone, Copy)]
struct Turn<'a> {
    person: &'a Person,
    held: usize,
    served: u64,
}

impl Waiting<'_> {
    /// Whether whatever keeps one from starting keeps the other too. Both are one person's.
    pub(super) fn is_like(self, other: Self) -> bool {
        let holds = |claim: &Claim| {
            (
                claim.position.map(|position| position.id),
                claim.is_under_way,
                claim.delivers,
                claim.is_confirming,
            )
        };
        self.claim.merge.is_none()
            && other.claim.merge.is_none()
            && holds(self.claim) == holds(other.claim)
            && self.demand.is_like(other.demand)
    }
}

impl Scheduler {
    /// A run that cannot start is passed over, so no slot stays idle for fairness. Warmth never
    /// changes whose turn it is: a run waits for a warm runner only while nobody else wants the slot.
    pub(super) fn next_to_start(&self, now: Timestamp) -> Next {
        if !self.registry.has_free_slot() {
            return Next::Nothing;
        }
        let mut firsts = Vec::new();
        for (person, share) in &self.queue.people {
            let candidates = self.queue.lanes(share).filter_map(|lane| self.first_in(lane, now));
            let first =
                candidates.min_by_key(|one| (one.waits_until, self.precedence(one.run.claim)));
            firsts.extend(first.map(|first| (self.turn_of(person), first)));
        }
        // `None` is the least, so there is a time only if every run has one.
        if let Some(Some(at)) = firsts.iter().map(|(_, first)| first.waits_until).min() {
            return Next::WaitUntil(at);
        }
        match firsts.into_iter().min_by(|a, b| self.compare((a.0, a.1.run), (b.0, b.1.run))) {
            Some((turn, first)) => Next::Start(first.run.id, turn.person.clone(), first.runner),
            None => Next::Nothing,
        }
    }

    /// The lane's first run that does not wait for a warm runner, or else the one that waits least.
    fn first_in<'a>(
        &'a self,
        lane: impl Iterator<Item = Waiting<'a>>,
        now: Timestamp,
    ) -> Option<Candidate<'a>> {
        let mut waiting = Vec::new();
        for run in lane.take(LOOK_AHEAD) {
            if self.hold_on(run).is_some() {
                return None;
            }
            let Pick { runner, warm_but_busy } = self.registry.pick(run.id, run.demand)?;
            let until = warm_but_busy
                .map(|(cold_start, _)| run.demand.since + cold_start.min(PREPARE_BOUND));
            let candidate =
                Candidate { run, runner, waits_until: until.filter(|until| *until > now) };
            if candidate.waits_until.is_none() {
                return Some(candidate);
            }
            waiting.push(candidate);
        }
        waiting.into_iter().min_by_key(|candidate| candidate.waits_until)
    }

    /// In the order of service, if every run got a slot and none gave one back.
    pub(super) fn in_order(&self) -> impl Iterator<Item = Waiting<'_>> {
        let queues = self.queue.people.iter().map(|(person, share)| {
            let mut queue: Vec<_> = self.queue.all_waiting(share).collect();
            queue.sort_by_cached_key(|waiting| Reverse(self.precedence(waiting.claim)));
            (self.turn_of(person), queue)
        });
        let mut queues: Vec<_> = queues.collect();
        (self.turns + 1..).map_while(move |served| {
            let firsts = queues
                .iter()
                .enumerate()
                .filter_map(|(n, (turn, queue))| Some((n, (*turn, *queue.last()?))));
            let (next, _) = firsts.min_by(|a, b| self.compare(a.1, b.1))?;
            let (turn, queue) = &mut queues[next];
            turn.held += 1;
            turn.served = served;
            queue.pop()
        })
    }

    pub(super) fn hold_on<'a>(
        &'a self,
        Waiting { claim, demand, .. }: Waiting<'a>,
    ) -> Option<Hold<'a>> {
        if let Some(by) = &self.registry.settings().paused_by {
            return Some(Hold::Pool { by });
        }
        if demand.is_agent
            && let Some(spent) = self.gates.people.get(&claim.owner)
        {
            return Some(Hold::Day { person: &claim.owner, spent });
        }
        let first_to_merge = claim.merge.as_ref().and_then(|target| self.first_to_merge(target));
        if let Some(first) = first_to_merge
            && first.alias != claim.alias
            && Safeguard::TurnsToMerge.is_on()
        {
            let has_no_rules = self.registry.settings().rules.is_empty();
            return Some(Hold::Merge(has_no_rules.then_some(&first.alias)));
        }
        // A cancelled batch would otherwise wait for ever for this run to end.
        if claim.is_confirming {
            return None;
        }
        let batch = claim.position?.id;
        let load = self.queue.batches.get(&batch).copied().unwrap_or_default();
        let taken = if claim.is_under_way { load.in_flight } else { load.under_way };
        Some(match self.gates.batches.get(&batch) {
            None => Hold::UnknownBatch,
            Some(BatchGate { alias, closed: Some(why), .. }) => Hold::BatchClosed(alias, why),
            Some(BatchGate { alias, spent: Some(spent), .. })
                if demand.is_agent || !(claim.is_under_way || claim.delivers) =>
            {
                Hold::BatchSpent(alias, spent)
            }
            Some(BatchGate { alias, max, .. }) => {
                Hold::BatchFull(alias, max.filter(|max| taken >= max.get() as usize)?)
            }
        })
    }

    /// One that cannot go on holds nobody up.
    fn first_to_merge(&self, repository: &str) -> Option<&Claim> {
        self.queue.merging_into(repository).find_map(|tracked| {
            let claim = tracked.claim.as_ref()?;
            let gate = self.gate_of(claim);
            let is_closed = gate.is_some_and(|batch| batch.closed.is_some());
            let is_spent = self.gates.people.contains_key(&claim.owner)
                || gate.is_some_and(|batch| batch.spent.is_some());
            let would_spend = matches!(&tracked.need, Need::Runner(demand) if demand.is_agent);
            let is_held = is_closed || (is_spent && would_spend);
            if tracked.occupies() || !is_held { Some(claim) } else { None }
        })
    }

    fn gate_of(&self, claim: &Claim) -> Option<&BatchGate> {
        self.gates.batches.get(&claim.position?.id)
    }

    /// Among one person's runs. A single run goes before batches. The oldest go first, so begun runs finish.
    fn precedence(&self, claim: &Claim) -> impl Ord + use<> {
        let batch = claim
            .position
            .map(|position| (self.gate_of(claim).map(|gate| gate.created_at), position.task));
        (Reverse(claim.priority), batch, claim.created_at)
    }

    fn turn_of<'a>(&self, person: &'a Person) -> Turn<'a> {
        let served = self.served.get(person).copied().unwrap_or(0);
        Turn { person, held: self.queue.people[person].running, served }
    }

    /// Less if `a` is to be served before `b`. Each is a person's turn, with their first run.
    fn compare(&self, a: (Turn, Waiting), b: (Turn, Waiting)) -> Ordering {
        let standing = |(turn, first): (Turn, Waiting), (other, _): (Turn, Waiting)| {
            let weight = u64::from(self.registry.settings().weight_of(other.person).get());
            (turn.held as u64 * weight, turn.served, first.claim.created_at)
        };
        standing(a, b).cmp(&standing(b, a))
    }
}
