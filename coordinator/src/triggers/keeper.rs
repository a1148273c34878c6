//! Has the leader act for each trigger. A new leader starts over, and every step is safe to repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use hexfleet_kernel::{Timestamp, TriggerName};
use hexfleet_protocol::api::triggers::EventState;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::forge_events::{self, Polled};
use super::{Slot, Trigger, TriggerError, conversation};
use crate::Shared;
use crate::runs::RunError;
use crate::store::{StoreError, Subscription};

/// Where any replica tells the leader that a repository's forge has called. It is not stored.
const RINGS: &str = "hexfleet.rings";
const TURN: Duration = Duration::from_millis(250);
/// Between two polls of one host that no webhook has asked for. The polls of pull requests share its rate limit.
const HOST_PAUSE: Duration = Duration::from_millis(500);
/// Between two polls of one trigger, however many webhooks come.
const RING_PAUSE: Duration = Duration::from_secs(1);
/// After a step that failed for another reason than an outage.
const FAULT_PAUSE: Duration = Duration::from_secs(30);
/// A host that hangs holds up no other.
const AT_ONCE_FOR_A_HOST: usize = 4;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Advance(TriggerName),
    Poll(TriggerName),
    /// With the id of an event.
    Converse(TriggerName, Uuid),
}

/// What is kept of one trigger between its polls.
#[derive(Default)]
struct Watch {
    host: String,
    polled_at: Option<Timestamp>,
    /// How many webhooks had come when its last poll began.
    rings: u64,
    last: Polled,
}

#[derive(Default)]
struct Lead {
    jobs: JoinSet<(Job, Polled)>,
    busy: BTreeSet<Job>,
    watches: BTreeMap<TriggerName, Watch>,
    hosts_polled_at: BTreeMap<String, Timestamp>,
}

pub(crate) struct Keeper {
    shared: Arc<Shared>,
    rings: Subscription,
}

impl Shared {
    /// Brings forward the next polls of every trigger and comment on `repository`. If this word is lost, they are only later.
    pub(crate) async fn ring(&self, repository: String) {
        self.store.broker.send(RINGS.to_owned(), repository.into()).await;
    }
}

impl Keeper {
    pub(crate) async fn subscribe(shared: Arc<Shared>) -> Result<Self, StoreError> {
        let rings = shared.store.broker.subscribe(RINGS.to_owned(), None).await?;
        Ok(Self { shared, rings })
    }

    pub(crate) async fn run(mut self) {
        let mut lead = Lead::default();
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep(TURN) => {}
                Some(ring) = self.rings.next() => {
                    let mut rung = BTreeSet::from([ring.payload]);
                    while let Some(Some(ring)) = self.rings.next().now_or_never() {
                        rung.insert(ring.payload);
                    }
                    self.count_rings(|repository| rung.contains(repository.as_bytes()));
                }
            }
            if self.shared.leadership.is_held() {
                lead.take_turn(&self.shared);
            } else {
                lead = Lead::default();
            }
        }
    }

    fn count_rings(&self, is_rung: impl Fn(&str) -> bool) {
        for slot in self.shared.triggers.slots.lock().values() {
            let repository =
                slot.state.as_ref().and_then(|trigger| trigger.definition.repository());
            if repository.is_some_and(|repository| is_rung(&repository)) {
                slot.local.rings.fetch_add(1, SeqCst);
            }
        }
    }
}

impl Lead {
    fn take_turn(&mut self, shared: &Arc<Shared>) {
        while let Some(done) = self.jobs.try_join_next() {
            let (job, polled) = done.expect("a trigger's job does not panic");
            if let Job::Poll(name) = &job {
                self.watches.entry(name.clone()).or_default().last = polled;
            }
            self.busy.remove(&job);
        }
        let now = shared.store.clock.now();
        let (mut due, mut polls) = (Vec::new(), Vec::new());
        for (name, slot) in shared.triggers.slots.lock().iter_mut() {
            if slot.has_work(now) {
                due.push(Job::Advance(name.clone()));
            }
            let Some(trigger) = &slot.state else { continue };
            let commented = trigger.open.iter().filter(|firing| firing.item.is_some());
            due.extend(commented.map(|firing| Job::Converse(name.clone(), firing.id().0)));
            let rings = slot.local.rings.load(SeqCst);
            polls.extend(self.poll_if_due(name, trigger, rings, now));
        }
        due.into_iter().for_each(|job| self.start(shared, job));
        self.start_polls(shared, polls, now);
    }

    fn poll_if_due(
        &self,
        name: &TriggerName,
        trigger: &Trigger,
        rings: u64,
        now: Timestamp,
    ) -> Option<DuePoll> {
        let rules = &trigger.definition.rules;
        if !rules.when.is_at_forge() || !trigger.is_active() {
            return None;
        }
        let watch = self.watches.get(name);
        let polled_at = watch.and_then(|watch| watch.polled_at);
        let is_rung = rings > watch.map_or(0, |watch| watch.rings)
            && polled_at.is_none_or(|at| now.since(at) >= RING_PAUSE);
        let is_resting = watch.is_some_and(|watch| watch.last.rests_until > Some(now));
        if is_resting || !(is_rung || polled_at.is_none_or(|at| now.since(at) >= rules.poll)) {
            return None;
        }
        let repository = trigger.definition.repository()?;
        let host = repository.split('/').next()?.to_owned();
        let due_at = polled_at.map(|at| at + rules.poll);
        Some(DuePoll { is_routine: !is_rung, due_at, name: name.clone(), host, rings })
    }

    fn start_polls(&mut self, shared: &Arc<Shared>, mut polls: Vec<DuePoll>, now: Timestamp) {
        polls.sort_unstable();
        let mut busy_at = BTreeMap::<String, usize>::new();
        for job in &self.busy {
            if let Job::Poll(name) = job {
                *busy_at.entry(self.watches[name].host.clone()).or_default() += 1;
            }
        }
        for DuePoll { is_routine, name, host, rings, .. } in polls {
            let is_too_soon =
                self.hosts_polled_at.get(&host).is_some_and(|at| now.since(*at) < HOST_PAUSE);
            let job = Job::Poll(name.clone());
            if (is_routine && is_too_soon)
                || busy_at.get(&host) >= Some(&AT_ONCE_FOR_A_HOST)
                || self.busy.contains(&job)
            {
                continue;
            }
            *busy_at.entry(host.clone()).or_default() += 1;
            if is_routine {
                self.hosts_polled_at.insert(host.clone(), now);
            }
            let watch = self.watches.entry(name).or_default();
            (watch.host, watch.polled_at, watch.rings) = (host, Some(now), rings);
            self.start(shared, job);
        }
    }

    fn start(&mut self, shared: &Arc<Shared>, job: Job) {
        if !self.busy.insert(job.clone()) {
            return;
        }
        let shared = Arc::clone(shared);
        let (Job::Advance(name) | Job::Poll(name) | Job::Converse(name, _)) = &job;
        let mut polled = self.watches.get(name).map(|watch| watch.last).unwrap_or_default();
        self.jobs.spawn(async move {
            match &job {
                Job::Advance(name) => match shared.advance(name).await {
                    Ok(()) => {}
                    Err(TriggerError::Run(error)) if error.is_transient() => {
                        tracing::debug!("the trigger {name}: {error}")
                    }
                    Err(TriggerError::Run(RunError::Lookup(error))) => {
                        tracing::debug!("the trigger {name}: {error}")
                    }
                    Err(error) => {
                        tracing::error!("the trigger {name} is held up: {error}");
                        tokio::time::sleep(FAULT_PAUSE).await;
                    }
                },
                Job::Poll(name) => polled = forge_events::poll(&shared, name, polled).await,
                Job::Converse(name, id) => conversation::keep_up(&shared, name, *id).await,
            }
            (job, polled)
        });
    }
}

/// They sort so that those which a webhook has asked for come first, and then the longest overdue.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DuePoll {
    is_routine: bool,
    due_at: Option<Timestamp>,
    name: TriggerName,
    host: String,
    rings: u64,
}

impl Slot {
    fn has_work(&mut self, now: Timestamp) -> bool {
        let Some(trigger) = &self.state else { return false };
        let next_time = *self.next_time.get_or_insert_with(|| trigger.next_time());
        next_time.is_some_and(|due| due <= now)
            || trigger.open.iter().any(|firing| firing.state() == EventState::Started)
            || trigger.next_to_start(now).is_some()
            || self.wants_snapshot()
    }
}
