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
use hexfleet_kernel::run::BatchPosition;
use hexfleet_kernel::{Alias, BatchId, Incarnation, Person, Run, RunId, Timestamp};

use super::Scheduler;
use super::demand::Demand;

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

pub(super) enum Hold<'a> {
    Pool { by: &'a str },
    Day { person: &'a Person, spent: &'a str },
    Merge(&'a Alias),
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
            Self::Merge(other) => write!(f, "its turn to merge, after {other}"),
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
    /// With its owner and its runner. A run that cannot start is passed over, so no slot stays idle for fairness.
    pub(super) fn next_to_start(&self) -> Option<(RunId, Person, Incarnation)> {
        if !self.registry.has_free_slot() {
            return None;
        }
        let firsts = self.queue.people.iter().filter_map(|(person, share)| {
            let ready = self.queue.heads(share).filter(|&head| self.hold_on(head).is_none());
            let placed =
                ready.filter_map(|head| Some((head, self.registry.pick(head.id, head.demand)?)));
            let (first, runner) = placed.min_by_key(|(head, _)| self.precedence(head.claim))?;
            Some((self.turn_of(person), first, runner))
        });
        let (Turn { person, .. }, first, runner) =
            firsts.min_by(|a, b| self.compare((a.0, a.1), (b.0, b.1)))?;
        Some((first.id, person.clone(), runner))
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
            return Some(Hold::Merge(&first.alias));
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
            let is_open = self.gate_of(claim).is_none_or(|batch| batch.closed.is_none());
            if tracked.occupies() || is_open { Some(claim) } else { None }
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
