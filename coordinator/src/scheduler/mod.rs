//! Matches waiting runs to runners, and keeps attempts' leases. It is pure, like the kernel.
//!
//! Feed it with the `handle_*` methods. Then carry out [`Scheduler::poll_actions`], and answer
//! runners' polls with [`Scheduler::poll_orders`]: each that is due, and each in [`Scheduler::poll_stirred`].

mod demand;
mod explain;
mod fairness;
mod queue;
mod registry;
#[cfg(test)]
mod tests;
mod warmth;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_engine::Safeguard;
use hexfleet_kernel::run::{Assignee, Loss, OpenAttempt, StopReason};
use hexfleet_kernel::spend::Draw;
use hexfleet_kernel::{BatchId, Credential, Incarnation, Input, Person, Run, RunId, Timestamp};
use hexfleet_protocol::dispatch::{AttemptRef, Poll, Stage};

pub(crate) use self::demand::Demand;
pub(crate) use self::explain::Hidden;
pub(crate) use self::fairness::{BatchGate, Gates, Hold};
use self::fairness::{Claim, Next, Waiting};
use self::queue::RunQueue;
use self::registry::{RunnerRegistry, Seen};
use crate::pool::Settings;

/// A runner that has not reported this long after an order to stop no longer renews its lease.
const STOP_BOUND: Duration = Duration::from_secs(120);
/// With inline intents, this many fit in one NATS message.
const MAX_STARTS: usize = 32;

#[derive(Default)]
pub(crate) struct Scheduler {
    lease: Duration,
    registry: RunnerRegistry,
    queue: RunQueue,
    /// Nothing could be assigned, and nothing has changed since.
    is_settled: bool,
    /// When the first run that waits for a warm runner gives that up.
    next_cold_start: Option<Timestamp>,
    /// The runners for which there may be news.
    stirred: BTreeSet<Incarnation>,
    gates: Gates,
    /// How many slots have been given out, and which of those each person got last.
    turns: u64,
    served: BTreeMap<Person, u64>,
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

    fn lease(&self) -> Option<&Lease> {
        if let Need::Lease(lease) = &self.need { Some(lease) } else { None }
    }

    fn waiting(&self, id: RunId) -> Option<Waiting<'_>> {
        match self {
            Self { need: Need::Runner(demand), claim: Some(claim), acting: false, .. } => {
                Some(Waiting { id, claim, demand })
            }
            _ => None,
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
    attempt: Box<OpenAttempt>,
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
    /// An attempt, and the number of its next steer. One at a time keeps the orders within a message.
    pub(crate) steer: Option<(AttemptRef, usize)>,
}

impl Scheduler {
    pub(crate) fn new(lease: Duration) -> Self {
        Self { lease, ..Self::default() }
    }

    /// The one way in which a run is added, changed or removed.
    fn replace(&mut self, id: RunId, with: impl FnOnce(Option<Tracked>) -> Option<Tracked>) {
        let slot = |run: &Option<Tracked>| run.as_ref().filter(|run| run.occupies())?.holder;
        let before = self.queue.take(id);
        let (freed, holder) = (slot(&before), before.as_ref().and_then(|run| run.holder));
        let after = with(before);
        if slot(&after) != freed {
            freed.inspect(|&runner| self.registry.handle_busy(runner, -1));
            slot(&after).inspect(|&runner| self.registry.handle_busy(runner, 1));
            self.is_settled = false;
        }
        self.stirred.extend(holder.into_iter().chain(after.as_ref().and_then(|run| run.holder)));
        match after {
            Some(tracked) => self.queue.put(id, tracked),
            None => self.stirred.extend(self.registry.warm_for(id)),
        }
    }

    fn change(&mut self, id: RunId, how: impl FnOnce(&mut Tracked)) {
        self.replace(id, |mut tracked| {
            tracked.as_mut().map(how);
            tracked
        });
    }

    fn change_lease(&mut self, id: RunId, how: impl FnOnce(&mut Lease, &mut Option<Incarnation>)) {
        self.change(id, |tracked| {
            if let Need::Lease(lease) = &mut tracked.need {
                how(lease, &mut tracked.holder);
            }
        });
    }

    /// `run` is absent once it has finished.
    pub(crate) fn handle_run(&mut self, id: RunId, run: Option<&Run>) {
        self.is_settled = false;
        let (clock, settings) = (self.registry.clock(), Arc::clone(self.registry.settings()));
        self.replace(id, |before| {
            let (run, Tracked { need, mut holder, acting, .. }) =
                (run?, before.unwrap_or_default());
            let need = match (need, run.open_attempt()) {
                (Need::Lease(lease), Some(open)) if lease.attempt.id == open.id => {
                    Need::Lease(Lease {
                        attempt: Box::new(open.clone()),
                        stop: lease.stop.or(open.stop.map(|_| clock)),
                        ..lease
                    })
                }
                (_, Some(open)) => {
                    holder = open.assignee.as_ref().map(|assignee| assignee.incarnation);
                    Need::Lease(Lease {
                        attempt: Box::new(open.clone()),
                        stop: open.stop.map(|_| clock),
                        renewed: clock,
                        sent: false,
                    })
                }
                (before, None) => {
                    if !matches!(before, Need::Runner(_)) {
                        holder = None;
                    }
                    Demand::of(run).map_or(Need::Nothing, |mut demand| {
                        demand.heed_limits(&settings);
                        Need::Runner(Box::new(demand))
                    })
                }
            };
            Some(Tracked {
                need,
                claim: Some(Claim::of(run)),
                deadline: run.deadline(),
                holder,
                acting,
            })
        });
    }

    pub(crate) fn handle_set_aside(&mut self, id: RunId) {
        self.is_settled = false;
        self.replace(id, |_| Some(Tracked { need: Need::Unknown, ..Tracked::default() }));
    }

    pub(crate) fn handle_settings(&mut self, settings: Arc<Settings>) {
        if !Arc::ptr_eq(self.registry.settings(), &settings) {
            self.is_settled = false;
            self.stirred.extend(self.registry.all().map(|seen| seen.poll.offer.incarnation));
            if settings.credential_limits != self.registry.settings().credential_limits {
                for id in Vec::from_iter(self.queue.ids()) {
                    self.change(id, |tracked| {
                        if let Need::Runner(demand) = &mut tracked.need {
                            demand.heed_limits(&settings);
                        }
                    });
                }
            }
            self.registry.handle_settings(settings);
        }
    }

    /// The people and batches whose gates matter now.
    pub(crate) fn claimants(&self) -> (BTreeSet<Person>, BTreeSet<BatchId>) {
        (self.queue.people.keys().cloned().collect(), self.queue.batches.keys().copied().collect())
    }

    pub(crate) fn handle_gates(&mut self, gates: Gates) {
        self.is_settled &= self.gates == gates;
        self.gates = gates;
    }

    /// Returns whether to answer it. One runner may not poll in another's place.
    pub(crate) fn handle_poll(&mut self, poll: Poll, credential: Credential) -> bool {
        let (runner, clock) = (poll.offer.incarnation, self.registry.clock());
        let is_foreign =
            |seen: &Seen| seen.credential != credential || seen.poll.offer.name != poll.offer.name;
        if self.registry.get(runner).is_some_and(is_foreign) {
            return false;
        }
        for held in &poll.held {
            if let Some(tracked) = self.queue.get(held.id.run)
                && let Some(lease) = tracked.lease()
                && lease.attempt.id == held.id.attempt
                && lease.attempt.belongs_to(&poll.offer.name, &credential)
                && lease.is_renewable(&held.stage, clock)
                && (lease.renewed, lease.sent, tracked.holder) != (clock, true, Some(runner))
            {
                self.change_lease(held.id.run, |lease, holder| {
                    lease.renewed = clock;
                    lease.sent = true;
                    *holder = Some(runner);
                });
            }
        }
        self.is_settled &= !self.registry.handle_poll(poll, credential);
        self.stirred.insert(runner);
        true
    }

    /// The coordinator has been able to hear runners for `span` longer.
    pub(crate) fn handle_time(&mut self, span: Duration) {
        self.is_settled &= !self.registry.handle_time(span, self.lease);
        // A replica that does not lead never asks for these.
        self.stirred.retain(|&runner| self.registry.get(runner).is_some());
    }

    /// After an outage or an election, silence so far says nothing about any runner.
    pub(crate) fn handle_new_term(&mut self) {
        if !Safeguard::ForgivingOutages.is_on() {
            return;
        }
        let clock = self.registry.clock();
        for id in Vec::from_iter(self.queue.leased()) {
            self.change_lease(id, |lease, _| lease.renewed = clock);
        }
    }

    /// The run's action has been journaled, or has failed.
    pub(crate) fn handle_acted(&mut self, id: RunId) {
        self.is_settled = false;
        self.change(id, |tracked| tracked.acting = false);
    }

    /// Inputs for the kernel. A run gets no other until [`Self::handle_acted`].
    pub(crate) fn poll_actions(&mut self, now: Timestamp) -> Vec<(RunId, Input)> {
        let mut actions = Vec::new();
        if !self.is_settled || self.next_cold_start.is_some_and(|at| at <= now) {
            self.next_cold_start = loop {
                match self.next_to_start(now) {
                    Next::Start(id, owner, runner) => {
                        actions.push((id, self.reserve(id, owner, runner)))
                    }
                    Next::WaitUntil(at) => break Some(at),
                    Next::Nothing => break None,
                }
            };
            self.is_settled = true;
        }
        let lost = |id| {
            let attempt = self.queue.get(id)?.lease()?.attempt.id;
            Some((id, Input::Lost { attempt, cause: Loss::LeaseLapsed }))
        };
        let lapsed = self.queue.renewed_before(self.registry.clock().saturating_sub(self.lease));
        let mut timed: BTreeMap<_, _> =
            self.queue.due_by(now).map(|id| (id, Input::Tick)).collect();
        timed.extend(lapsed.filter_map(lost));
        timed.keys().for_each(|&id| self.change(id, |tracked| tracked.acting = true));
        actions.extend(timed);
        actions
    }

    fn reserve(&mut self, id: RunId, owner: Person, incarnation: Incarnation) -> Input {
        self.turns += 1;
        self.served.insert(owner, self.turns);
        self.change(id, |tracked| {
            tracked.holder = Some(incarnation);
            tracked.acting = true;
        });
        let Seen { poll, credential, .. } = self.registry.get(incarnation).expect("it was picked");
        let assignee = Some(Assignee { credential: credential.clone(), incarnation });
        Input::Assign { runner: poll.offer.name.clone(), assignee }
    }

    /// The runners for which [`Self::poll_orders`] may have news since this was last called.
    pub(crate) fn poll_stirred(&mut self) -> BTreeSet<Incarnation> {
        std::mem::take(&mut self.stirred)
    }

    /// The open attempts of `runner`, each with any draw in its last poll. Empty if it has no gateway.
    pub(crate) fn behind_gateway(&self, runner: Incarnation) -> Vec<(AttemptRef, Option<Draw>)> {
        let seen = self.registry.get(runner).filter(|seen| !seen.poll.offer.providers.is_empty());
        let Some(Seen { poll, credential, .. }) = seen else { return Vec::new() };
        let with_draw = |(run, tracked): (RunId, &Tracked)| {
            let is_own = |lease: &&Lease| lease.attempt.belongs_to(&poll.offer.name, credential);
            let id = AttemptRef { run, attempt: tracked.lease().filter(is_own)?.attempt.id };
            Some((
                id,
                poll.held.iter().find(|held| held.id == id).and_then(|held| held.draw.clone()),
            ))
        };
        self.queue.held_by(runner).filter_map(with_draw).collect()
    }

    /// What to tell `runner`. Unless its poll `is_due`, only news is worth an answer.
    pub(crate) fn poll_orders(&mut self, runner: Incarnation, is_due: bool) -> Option<Due> {
        let Seen { poll, credential, .. } = self.registry.get(runner)?;
        let drain = self.registry.settings().drained.get(&poll.offer.name);
        let (mut due, mut unsent) = (Due::default(), Vec::new());
        let mut is_news = poll.draining && poll.held.is_empty() && self.registry.busy(runner) == 0;
        let stages: BTreeMap<_, _> = poll.held.iter().map(|held| (held.id, &held.stage)).collect();

        for (run, tracked) in self.queue.held_by(runner) {
            // An incarnation that was forgotten may have been taken up by another credential.
            let is_own = |lease: &&Lease| lease.attempt.belongs_to(&poll.offer.name, credential);
            let Some(lease) = tracked.lease().filter(is_own) else { continue };
            let id = AttemptRef { run, attempt: lease.attempt.id };
            let may_start =
                lease.attempt.assignee.as_ref().is_some_and(|to| to.incarnation == runner);
            let may_send = !lease.sent || Safeguard::ResendingAssignments.is_on();
            if may_start && may_send && !stages.contains_key(&id) && due.start.len() < MAX_STARTS {
                if !lease.sent {
                    unsent.push(run);
                }
                due.start.push(id);
            }
            if lease.stop.is_some() || drain.is_some_and(|drain| drain.now) {
                is_news |= stages.get(&id) == Some(&&Stage::Working);
                due.stop.push(id);
            }
        }
        for held in &poll.held {
            let need = self.queue.get(held.id.run).map(|tracked| &tracked.need);
            if let (Some(Need::Lease(Lease { attempt, .. })), Some(received)) = (need, held.steers)
                && attempt.id == held.id.attempt
                && attempt.belongs_to(&poll.offer.name, credential)
                && received < attempt.live_steer_count()
            {
                due.steer = Some((held.id, received));
                is_news = true;
            }
            let is_open =
                matches!(need, Some(Need::Lease(lease)) if lease.attempt.id == held.id.attempt);
            if !is_open && !matches!(need, Some(Need::Unknown)) {
                is_news |= held.stage == Stage::Working;
                due.discard.push(held.id);
            }
        }
        due.forget =
            poll.warm.iter().copied().filter(|&run| self.queue.get(run).is_none()).collect();
        is_news |= !unsent.is_empty() || !due.forget.is_empty();
        unsent.into_iter().for_each(|run| self.change_lease(run, |lease, _| lease.sent = true));
        if is_due || is_news { Some(due) } else { None }
    }
}
