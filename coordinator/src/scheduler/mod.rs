//! Matches waiting runs to runners, and keeps attempts' leases. It is pure, like the kernel.
//!
//! Feed it with the `handle_*` methods. Then carry out [`Scheduler::poll_actions`], and answer each
//! runner's poll with [`Scheduler::poll_orders`].

mod demand;
mod explain;
mod fairness;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::{
    Assignee, BatchId, Credential, Incarnation, Input, Loss, OpenAttempt, Person, Run, RunId,
    StopReason, Timestamp,
};
use hexfleet_protocol::dispatch::{AttemptRef, POLL_HOLD, PROTOCOL, Poll, Stage};

pub(crate) use self::demand::Demand;
pub(crate) use self::fairness::{BatchGate, Gates};
use self::fairness::{Claim, Queues, Tally};
use crate::pool::Settings;

/// A runner that has been silent for this long gets no new work.
const PRESENCE: Duration = POLL_HOLD.saturating_mul(2).saturating_add(Duration::from_millis(500));
/// A runner that has not reported this long after an order to stop no longer renews its lease.
const STOP_BOUND: Duration = Duration::from_secs(120);
/// With inline intents, this many fit in one NATS message.
const MAX_STARTS: usize = 32;

pub(crate) struct Scheduler {
    lease: Duration,
    /// Stands still while the coordinator cannot hear runners.
    clock: Duration,
    runners: BTreeMap<Incarnation, Seen>,
    /// Every unfinished run.
    runs: BTreeMap<RunId, Tracked>,
    /// Those of them that have a holder. With a long queue, they are few.
    placed: BTreeSet<RunId>,
    /// Nothing could be assigned, and nothing has changed since.
    is_settled: bool,
    settings: Arc<Settings>,
    gates: Gates,
    /// How many slots have been given out, and which of those each person got last.
    turns: u64,
    served: BTreeMap<Person, u64>,
}

struct Seen {
    poll: Poll,
    credential: Credential,
    at: Duration,
}

#[derive(Default)]
struct Tracked {
    need: Need,
    /// Absent if its journal cannot be read.
    claim: Option<Claim>,
    deadline: Option<Timestamp>,
    /// The runner whose slot it takes: the one that was picked, or that says it holds its attempt.
    holder: Option<Incarnation>,
    /// An action for it is being journaled.
    acting: bool,
}

impl Tracked {
    /// Counted from the journal, since a poll may be older than the latest assignment or report.
    fn occupies(&self) -> bool {
        match self.need {
            Need::Lease(_) => true,
            Need::Runner(_) => self.acting && self.holder.is_some(),
            Need::Nothing | Need::Unknown => false,
        }
    }
}

#[derive(Default)]
enum Need {
    #[default]
    Nothing,
    Runner(Box<Demand>),
    Lease(Lease),
    /// Its journal cannot be read here. A newer replica may read it, so its runner is left alone.
    Unknown,
}

struct Lease {
    attempt: OpenAttempt,
    /// When the order to stop was given.
    stop: Option<Duration>,
    renewed: Duration,
    sent: bool,
}

impl Lease {
    /// Finished work may wait for as long as the store keeps it waiting, unless it is not wanted.
    fn is_renewable(&self, stage: &Stage, clock: Duration) -> bool {
        let has_obeyed = matches!(stage, Stage::Reporting { .. })
            && self.attempt.stop != Some(StopReason::Cancel);
        has_obeyed || self.stop.is_none_or(|ordered| clock - ordered < STOP_BOUND)
    }
}

/// Orders for one runner, without their intents.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Due {
    pub(crate) start: Vec<AttemptRef>,
    pub(crate) stop: Vec<AttemptRef>,
    pub(crate) discard: Vec<AttemptRef>,
    pub(crate) forget: Vec<RunId>,
}

impl Scheduler {
    pub(crate) fn new(lease: Duration) -> Self {
        Self {
            lease,
            clock: Duration::ZERO,
            runners: BTreeMap::new(),
            runs: BTreeMap::new(),
            placed: BTreeSet::new(),
            is_settled: false,
            settings: Arc::default(),
            gates: Gates::default(),
            turns: 0,
            served: BTreeMap::new(),
        }
    }

    /// `run` is absent once it has finished.
    pub(crate) fn handle_run(&mut self, id: RunId, run: Option<&Run>) {
        self.is_settled = false;
        self.placed.remove(&id);
        let Some(run) = run else { return drop(self.runs.remove(&id)) };
        let tracked = self.runs.entry(id).or_default();
        (tracked.deadline, tracked.claim) = (run.deadline(), Some(Claim::of(run)));

        tracked.need = match (std::mem::take(&mut tracked.need), run.open_attempt()) {
            (Need::Lease(lease), Some(open)) if lease.attempt.id == open.id => Need::Lease(Lease {
                attempt: open.clone(),
                stop: lease.stop.or(open.stop.map(|_| self.clock)),
                ..lease
            }),
            (_, Some(open)) => {
                tracked.holder = open.assignee.as_ref().map(|assignee| assignee.incarnation);
                Need::Lease(Lease {
                    attempt: open.clone(),
                    stop: open.stop.map(|_| self.clock),
                    renewed: self.clock,
                    sent: false,
                })
            }
            (before, None) => {
                tracked.holder = tracked.holder.filter(|_| matches!(before, Need::Runner(_)));
                Demand::of(run).map(Box::new).map_or(Need::Nothing, Need::Runner)
            }
        };
        self.placed.extend(tracked.holder.map(|_| id));
    }

    pub(crate) fn handle_set_aside(&mut self, id: RunId) {
        self.is_settled = false;
        self.placed.remove(&id);
        self.runs.insert(id, Tracked { need: Need::Unknown, ..Tracked::default() });
    }

    pub(crate) fn handle_settings(&mut self, settings: Arc<Settings>) {
        self.is_settled &= Arc::ptr_eq(&self.settings, &settings);
        self.settings = settings;
    }

    /// The people and batches whose gates matter now.
    pub(crate) fn claimants(&self) -> (BTreeSet<Person>, BTreeSet<BatchId>) {
        let people: BTreeSet<_> = self.claims().map(|(_, claim)| &claim.owner).collect();
        (
            people.into_iter().cloned().collect(),
            self.claims().filter_map(|(_, claim)| Some(claim.seat?.id)).collect(),
        )
    }

    pub(crate) fn handle_gates(&mut self, gates: Gates) {
        self.is_settled &= self.gates == gates;
        self.gates = gates;
    }

    /// Returns whether to answer it. One runner may not poll in another's place.
    pub(crate) fn handle_poll(&mut self, poll: Poll, credential: Credential) -> bool {
        let incarnation = poll.offer.incarnation;
        let is_foreign =
            |seen: &Seen| seen.credential != credential || seen.poll.offer.name != poll.offer.name;
        if self.runners.get(&incarnation).is_some_and(is_foreign) {
            return false;
        }
        for held in &poll.held {
            if let Some(Tracked { need: Need::Lease(lease), holder, .. }) =
                self.runs.get_mut(&held.id.run)
                && lease.attempt.id == held.id.attempt
                && lease.attempt.belongs_to(&poll.offer.name, &credential)
                && lease.is_renewable(&held.stage, self.clock)
            {
                (lease.renewed, lease.sent, *holder) = (self.clock, true, Some(incarnation));
                self.placed.insert(held.id.run);
            }
        }
        let is_as_before = self.heard().any(|earlier| *earlier == poll);
        self.is_settled &= is_as_before;
        self.runners.insert(incarnation, Seen { poll, credential, at: self.clock });
        true
    }

    /// The coordinator has been able to hear runners for `span` longer.
    pub(crate) fn handle_time(&mut self, span: Duration) {
        let before = self.heard().count();
        self.clock += span;
        self.is_settled &= self.heard().count() == before;
        self.runners.retain(|_, seen| self.clock - seen.at <= self.lease);
    }

    /// After an outage or an election, silence so far says nothing about any runner.
    pub(crate) fn handle_new_term(&mut self) {
        for tracked in self.runs.values_mut() {
            if let Need::Lease(lease) = &mut tracked.need {
                lease.renewed = self.clock;
            }
        }
    }

    /// The run's action has been journaled, or has failed.
    pub(crate) fn handle_acted(&mut self, id: RunId) {
        self.is_settled = false;
        self.runs.entry(id).and_modify(|tracked| tracked.acting = false);
    }

    /// Inputs for the kernel. A run gets no other until [`Self::handle_acted`].
    pub(crate) fn poll_actions(&mut self, now: Timestamp) -> Vec<(RunId, Input)> {
        let mut actions = if self.is_settled { Vec::new() } else { self.assignments() };
        self.is_settled = actions.is_empty();
        for (&id, tracked) in self.runs.iter_mut().filter(|(_, tracked)| !tracked.acting) {
            let input = match &tracked.need {
                Need::Lease(lease) if self.clock - lease.renewed > self.lease => {
                    Input::Lost { attempt: lease.attempt.id, cause: Loss::LeaseLapsed }
                }
                _ if tracked.deadline.is_some_and(|deadline| deadline <= now) => Input::Tick,
                _ => continue,
            };
            tracked.acting = true;
            actions.push((id, input));
        }
        actions
    }

    /// Each goes to a free runner that is warm, or else confined, or else least busy. A run that
    /// cannot start is passed over, so no slot stays idle for fairness.
    fn assignments(&mut self) -> Vec<(RunId, Input)> {
        let mut free: BTreeMap<_, _> =
            self.present().map(|poll| (poll.offer.incarnation, self.free_slots(poll))).collect();
        if free.values().all(|&slots| slots == 0) {
            return Vec::new();
        }
        let (mut tally, mut queues, mut picks) = (Tally::new(self), Queues::new(self), Vec::new());
        while free.values().any(|&slots| slots > 0)
            && let Some(waiting) = queues.next(&tally)
        {
            if tally.hold_on(waiting).is_some() {
                continue;
            }
            let available =
                self.suitable(waiting.demand).filter(|poll| free[&poll.offer.incarnation] > 0);
            let preference = |poll: &&Poll| {
                let busy = poll.offer.slots - free[&poll.offer.incarnation];
                (
                    poll.warm.contains(&waiting.id),
                    poll.offer.confined,
                    Reverse(busy),
                    self.runners[&poll.offer.incarnation].at,
                )
            };
            if let Some(Poll { offer, .. }) = available.max_by_key(preference) {
                free.entry(offer.incarnation).and_modify(|slots| *slots -= 1);
                tally.give_slot(waiting.claim);
                picks.push((waiting.id, waiting.claim.owner.clone(), offer.incarnation));
            }
        }
        picks.into_iter().map(|(id, owner, runner)| (id, self.reserve(id, owner, runner))).collect()
    }

    fn reserve(&mut self, id: RunId, owner: Person, incarnation: Incarnation) -> Input {
        self.placed.insert(id);
        self.turns += 1;
        self.served.insert(owner, self.turns);
        self.runs
            .entry(id)
            .and_modify(|tracked| (tracked.holder, tracked.acting) = (Some(incarnation), true));
        let Seen { poll, credential, .. } = &self.runners[&incarnation];
        let assignee = Some(Assignee { credential: credential.clone(), incarnation });
        Input::Assign { runner: poll.offer.name.clone(), assignee }
    }

    /// What to tell `runner`. Unless its poll `is_due`, only news is worth an answer.
    pub(crate) fn poll_orders(&mut self, runner: Incarnation, is_due: bool) -> Option<Due> {
        let Seen { poll, credential, .. } = self.runners.get(&runner)?;
        let hands_back = self.settings.drained.get(&poll.offer.name).is_some_and(|drain| drain.now);
        let mut due = Due::default();
        let mut is_news = poll.draining && poll.held.is_empty() && self.busy(runner) == 0;

        for &run in &self.placed {
            let tracked = self.runs.get_mut(&run).filter(|tracked| tracked.holder == Some(runner));
            let Some(Tracked { need: Need::Lease(lease), .. }) = tracked else { continue };
            // An incarnation that was forgotten may have been taken up by another credential.
            if !lease.attempt.belongs_to(&poll.offer.name, credential) {
                continue;
            }
            let id = AttemptRef { run, attempt: lease.attempt.id };
            let held = poll.held.iter().find(|held| held.id == id);
            let may_start =
                lease.attempt.assignee.as_ref().is_some_and(|to| to.incarnation == runner);
            if may_start && held.is_none() && due.start.len() < MAX_STARTS {
                is_news |= !std::mem::replace(&mut lease.sent, true);
                due.start.push(id);
            }
            if lease.stop.is_some() || hands_back {
                is_news |= held.is_some_and(|held| held.stage == Stage::Working);
                due.stop.push(id);
            }
        }
        for held in &poll.held {
            let need = self.runs.get(&held.id.run).map(|tracked| &tracked.need);
            let is_open =
                matches!(need, Some(Need::Lease(lease)) if lease.attempt.id == held.id.attempt);
            if !is_open && !matches!(need, Some(Need::Unknown)) {
                is_news |= held.stage == Stage::Working;
                due.discard.push(held.id);
            }
        }
        due.forget = poll.warm.iter().filter(|run| !self.runs.contains_key(run)).copied().collect();
        (is_due || is_news || !due.forget.is_empty()).then_some(due)
    }

    fn heard(&self) -> impl Iterator<Item = &Poll> + Clone {
        self.runners.values().filter(|seen| self.clock - seen.at <= PRESENCE).map(|seen| &seen.poll)
    }

    fn present(&self) -> impl Iterator<Item = &Poll> + Clone {
        self.heard().filter(|poll| !self.is_draining(poll) && trouble_of(poll).is_none())
    }

    fn is_draining(&self, poll: &Poll) -> bool {
        poll.draining || self.settings.drained.contains_key(&poll.offer.name)
    }

    fn suitable<'a>(&'a self, demand: &'a Demand) -> impl Iterator<Item = &'a Poll> {
        let able =
            self.present().filter(|poll| demand.obstacle(&poll.offer, &self.settings).is_none());
        let best = able.clone().map(|poll| demand.rank(&poll.offer, &self.settings)).max();
        able.filter(move |poll| Some(demand.rank(&poll.offer, &self.settings)) == best)
    }

    fn claims(&self) -> impl Iterator<Item = (&Tracked, &Claim)> {
        self.runs.values().filter_map(|tracked| Some((tracked, tracked.claim.as_ref()?)))
    }

    fn tenants(&self, runner: Incarnation) -> impl Iterator<Item = &Claim> {
        let placed = self.placed.iter().filter_map(|run| self.runs.get(run));
        placed
            .filter(move |tracked| tracked.holder == Some(runner) && tracked.occupies())
            .flat_map(|tracked| &tracked.claim)
    }

    fn busy(&self, runner: Incarnation) -> usize {
        self.tenants(runner).count()
    }

    fn free_slots(&self, poll: &Poll) -> usize {
        poll.offer.slots.saturating_sub(self.busy(poll.offer.incarnation))
    }
}

/// Why a runner takes no work for now.
fn trouble_of(Poll { offer, trouble, .. }: &Poll) -> Option<String> {
    let too_new = || {
        format!(
            "it is version {}, and newer than this coordinator; upgrade coordinators first",
            offer.version
        )
    };
    (offer.protocol > PROTOCOL).then(too_new).or_else(|| trouble.clone())
}
