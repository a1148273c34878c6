//! Whose turn it is, and what holds a run back though a slot is free.
//!
//! The next slot goes to whoever holds fewest for their weight, and among equals to whoever has
//! waited longest for one. Priority orders only one person's own runs, so it cannot be gamed.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use hexfleet_kernel::{Alias, BatchId, Person, Remote, Run, RunId, Seat, Timestamp};

use super::demand::Demand;
use super::{Need, Scheduler, Tracked};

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
    pub(super) seat: Option<Seat>,
    created_at: Timestamp,
    /// It has had an attempt, and waits for no person.
    is_under_way: bool,
    /// The repository that it is about to merge into. Its target may go by two names, as `HEAD` does.
    merge: Option<String>,
    /// It delivers work that is paid for.
    delivers: bool,
}

impl Claim {
    pub(super) fn of(run: &Run) -> Self {
        let filing = &run.spec().filing;
        let is_active = run.open_attempt().is_some()
            || run.wants_runner().is_some()
            || run.deferral().is_some();
        Self {
            alias: run.spec().alias.clone(),
            owner: filing.owner(),
            priority: filing.priority,
            seat: filing.batch,
            created_at: run.created_at(),
            is_under_way: run.attempts() > 0 && is_active,
            merge: run
                .merges_into()
                .filter(|_| is_active)
                .map(|remote| Remote::name_of(remote.url())),
            delivers: run.plan().shipment.is_some(),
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

/// Who holds what, counted once for many questions.
pub(super) struct Tally<'a> {
    scheduler: &'a Scheduler,
    /// The slots that each person holds, and when they last got one.
    shares: BTreeMap<&'a Person, (u64, u64)>,
    /// Each batch's attempts in flight, and its runs under way.
    batches: BTreeMap<BatchId, (u32, u32)>,
    turns: u64,
    /// Whose turn it is to merge, in each repository. One that cannot go on holds nobody up.
    merging: BTreeMap<&'a String, &'a Claim>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(scheduler: &'a Scheduler) -> Self {
        let shares = scheduler.served.iter().map(|(person, &turn)| (person, (0, turn))).collect();
        let mut tally = Self {
            scheduler,
            shares,
            batches: BTreeMap::new(),
            turns: scheduler.turns,
            merging: BTreeMap::new(),
        };
        for (tracked, claim) in scheduler.claims() {
            let occupies = tracked.occupies();
            let batch = claim.seat.and_then(|seat| scheduler.gates.batches.get(&seat.id));
            let goes_on = claim.is_under_way && batch.is_none_or(|batch| batch.closed.is_none());
            if let Some(repository) = claim.merge.as_ref().filter(|_| occupies || goes_on) {
                let first = tally.merging.entry(repository).or_insert(claim);
                *first = std::cmp::min_by_key(*first, claim, |claim| {
                    (claim.created_at, claim.alias.clone())
                });
            }
            if occupies {
                tally.shares.entry(&claim.owner).or_default().0 += 1;
            }
            if let Some(seat) = claim.seat.filter(|_| occupies || claim.is_under_way) {
                let (in_flight, under_way) = tally.batches.entry(seat.id).or_default();
                (*in_flight, *under_way) = (*in_flight + u32::from(occupies), *under_way + 1);
            }
        }
        tally
    }

    pub(super) fn hold_on(&self, Waiting { claim, demand, .. }: Waiting<'a>) -> Option<Hold<'a>> {
        let Scheduler { settings, gates, .. } = self.scheduler;
        if let Some(by) = &settings.paused_by {
            return Some(Hold::Pool { by });
        }
        if let Some(spent) = gates.people.get(&claim.owner).filter(|_| demand.is_agent) {
            return Some(Hold::Day { person: &claim.owner, spent });
        }
        if let Some(first) = claim
            .merge
            .as_ref()
            .and_then(|target| self.merging.get(target))
            .filter(|first| first.alias != claim.alias)
        {
            return Some(Hold::Merge(&first.alias));
        }
        let batch = claim.seat?.id;
        let (in_flight, under_way) = self.batches.get(&batch).copied().unwrap_or_default();
        let taken = if claim.is_under_way { in_flight } else { under_way };
        Some(match gates.batches.get(&batch) {
            None => Hold::UnknownBatch,
            Some(BatchGate { alias, closed: Some(why), .. }) => Hold::BatchClosed(alias, why),
            Some(BatchGate { alias, spent: Some(spent), .. })
                if demand.is_agent || !(claim.is_under_way || claim.delivers) =>
            {
                Hold::BatchSpent(alias, spent)
            }
            Some(BatchGate { alias, max, .. }) => {
                Hold::BatchFull(alias, max.filter(|max| taken >= max.get())?)
            }
        })
    }

    pub(super) fn give_slot(&mut self, claim: &'a Claim) {
        self.turns += 1;
        if let Some(repository) = &claim.merge {
            self.merging.entry(repository).or_insert(claim);
        }
        let (held, turn) = self.shares.entry(&claim.owner).or_default();
        (*held, *turn) = (*held + 1, self.turns);
        if let Some(seat) = claim.seat {
            let (in_flight, under_way) = self.batches.entry(seat.id).or_default();
            (*in_flight, *under_way) =
                (*in_flight + 1, *under_way + u32::from(!claim.is_under_way));
        }
    }

    /// Less if `a` is to be served before `b`.
    fn compare(&self, a: &Person, b: &Person) -> Ordering {
        let [(held_a, turn_a), (held_b, turn_b)] =
            [a, b].map(|person| self.shares.get(person).copied().unwrap_or_default());
        let [weight_a, weight_b] =
            [a, b].map(|person| u64::from(self.scheduler.settings.weight_of(person).get()));
        (held_a * weight_b, turn_a).cmp(&(held_b * weight_a, turn_b))
    }
}

/// Each person's waiting runs, with the first to go at the end.
pub(super) struct Queues<'a>(BTreeMap<&'a Person, Vec<Waiting<'a>>>);

impl<'a> Queues<'a> {
    pub(super) fn new(scheduler: &'a Scheduler) -> Self {
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for (&id, tracked) in &scheduler.runs {
            if let Tracked {
                need: Need::Runner(demand), claim: Some(claim), acting: false, ..
            } = tracked
            {
                queues.entry(&claim.owner).or_default().push(Waiting { id, claim, demand });
            }
        }
        // A single run goes before its owner's batches. The oldest go first, so begun runs finish.
        let order = |waiting: &Waiting| {
            let Claim { priority, seat, created_at, .. } = *waiting.claim;
            let batch = seat.map(|seat| {
                (scheduler.gates.batches.get(&seat.id).map(|gate| gate.created_at), seat.task)
            });
            Reverse((Reverse(priority), batch, created_at))
        };
        queues.values_mut().for_each(|queue| queue.sort_by_cached_key(order));
        Self(queues)
    }

    pub(super) fn next(&mut self, tally: &Tally) -> Option<Waiting<'a>> {
        let age = |queue: &[Waiting]| queue.last().map(|first| first.claim.created_at);
        let waiting = self.0.iter_mut().filter(|(_, queue)| !queue.is_empty());
        waiting
            .min_by(|(a, of_a), (b, of_b)| tally.compare(a, b).then(age(of_a).cmp(&age(of_b))))?
            .1
            .pop()
    }
}
