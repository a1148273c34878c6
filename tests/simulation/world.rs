//! The clock, the network, and the machines on it.
//!
//! The models are callbacks on an agenda. The coordinators are tasks, which reach the world through
//! [`with`]. Both run on the paused clock of one tokio runtime, which jumps to the next deadline.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use hexfleet_kernel::{BatchId, BlobId, Event, GitId, RunId, Timestamp};
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::to_json;
use hexfleet_protocol::view::{Driving, RunView};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::faults::Incident;
use super::nats::Nats;
use super::origin::Origin;
use super::promises::{Breach, Promise, Trail};
use super::replica::{self, Replica};
use super::runner::{self, Runner};
use super::{STORM, batch};
use crate::Shared;

pub(super) const REPLICAS: usize = 2;
pub(super) const RUNNERS: usize = 2;
/// A runner's network is fair: it does not lose so much in a row that a lease could lapse.
const FAIR_PAUSE: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    Nats,
    Replica(usize),
    Runner(usize),
    User,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Machine {
    /// Rises at each crash, which cancels all that the process had going.
    pub(super) life: u32,
    pub(super) is_down: bool,
    pub(super) cut_off_until: u64,
    pub(super) frozen_until: u64,
    spared_until: u64,
}

type Action = Box<dyn FnOnce(&mut World)>;
/// What to do with an answer, or with `None` if it does not come in time. It is taken when called.
type Then<T> = Rc<Cell<Option<Box<dyn FnOnce(&mut World, Option<T>)>>>>;

pub(super) struct World {
    pub(super) epoch: Instant,
    pub(super) now: Timestamp,
    pub(super) rng: Rng,
    /// No machine or message fails and nobody meddles, so the promises that a failover may bend are checked too.
    pub(super) is_calm: bool,
    agenda: BTreeMap<(Timestamp, u64), Action>,
    scheduled: u64,
    /// Wakes [`run_until`] when a coordinator has put something at the head of the agenda.
    has_new_head: Rc<Notify>,
    machines: BTreeMap<Node, Machine>,
    pub(super) nats: Nats,
    pub(super) replicas: [Replica; REPLICAS],
    pub(super) runners: [Runner; RUNNERS],
    pub(super) origin: Origin,
    /// The one blob that every snapshot names.
    pub(super) blob: BlobId,
    /// The lines of each tree.
    pub(super) trees: BTreeMap<GitId, Vec<String>>,
    /// All runs' entries in the order in which NATS stored them, and what they fold to.
    pub(super) entries: Vec<(RunId, Entry)>,
    pub(super) records: BTreeMap<RunId, Record>,
    /// What has been seen of each run from outside.
    pub(super) seen: BTreeMap<RunId, Trail>,
    pub(super) batch: Option<BatchId>,
    pub(super) open_requests: usize,
    pub(super) incidents: Vec<Incident>,
    pub(super) met: BTreeSet<&'static str>,
    /// The first promise that was seen to break while the world ran.
    pub(super) breach: Option<Breach>,
}

thread_local!(pub(super) static WORLD: RefCell<Option<World>> = const { RefCell::new(None) });

/// Acts on this thread's world, at the present time.
pub(super) fn with<T>(act: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| {
        let world = world.as_mut().expect("a simulation is running");
        world.now = Timestamp(0) + world.epoch.elapsed();
        act(world)
    })
}

/// Carries out the agenda, and lets the coordinators' tasks run in between.
pub(super) async fn run_until(end: Timestamp) {
    let (epoch, has_new_head) = with(|world| (world.epoch, Rc::clone(&world.has_new_head)));
    while let Some(next) = with(|world| world.catch_up(end)) {
        let _ = timeout_at(epoch + next.since(Timestamp(0)), has_new_head.notified()).await;
    }
}

/// Where to send the answer to a request.
pub(super) struct Reply<T> {
    to: Node,
    life: u32,
    then: Then<T>,
}

impl<T> Clone for Reply<T> {
    fn clone(&self) -> Self {
        Self { then: Rc::clone(&self.then), ..*self }
    }
}

impl<T> Reply<T> {
    pub(super) fn is_awaited(&self) -> bool {
        let then = self.then.take();
        let is_awaited = then.is_some();
        self.then.set(then);
        is_awaited
    }

    fn arrive(&self, world: &mut World, answer: Option<T>) {
        if let Some(then) = self.then.take()
            && world.machine(self.to).life == self.life
        {
            then(world, answer);
        }
    }
}

impl World {
    pub(super) fn new(seed: u64, is_calm: bool) -> Self {
        let mut nats = Nats::default();
        let mut world = Self {
            epoch: Instant::now(),
            now: Timestamp(0),
            rng: Rng::with_seed(seed),
            is_calm,
            agenda: BTreeMap::new(),
            scheduled: 0,
            has_new_head: Rc::default(),
            machines: BTreeMap::new(),
            blob: nats.upload(b"a repository"),
            nats,
            replicas: Default::default(),
            runners: Default::default(),
            origin: Origin::default(),
            trees: BTreeMap::new(),
            entries: Vec::new(),
            records: BTreeMap::new(),
            seen: BTreeMap::new(),
            batch: None,
            open_requests: 0,
            incidents: Vec::new(),
            met: BTreeSet::new(),
            breach: None,
        };
        for node in (0..REPLICAS).map(Node::Replica).chain((0..RUNNERS).map(Node::Runner)) {
            world.boot(node);
        }
        world
    }

    pub(super) fn boot(&mut self, node: Node) {
        self.machine(node).is_down = false;
        match node {
            Node::Replica(n) => replica::boot(self, n),
            Node::Runner(n) => runner::boot(self, n),
            Node::Nats | Node::User => {}
        }
    }

    pub(super) fn is_stormy(&self) -> bool {
        !self.is_calm && self.now <= Timestamp(0) + STORM
    }

    pub(super) fn report(&mut self, checked: Result<(), Breach>) {
        self.breach = self.breach.take().or(checked.err());
    }

    /// NATS has stored this entry.
    pub(super) fn note_entry(&mut self, run: RunId, entry: Entry) {
        let folded = match self.records.remove(&run) {
            Some(mut record) => record.apply(&entry).map(|()| record),
            None => Record::first(&entry),
        };
        match folded {
            Ok(record) => _ = self.records.insert(run, record),
            Err(error) => self.report(Err((Promise::NothingAcknowledgedIsLost, error.to_string()))),
        }
        if entry.events.iter().any(|event| matches!(event, Event::AttemptLost { .. })) {
            self.met.insert("a lapsed lease");
        }
        self.seen.entry(run).or_default();
        self.entries.push((run, entry));
    }

    pub(super) fn history(&self, run: RunId) -> Vec<Entry> {
        self.entries.iter().filter(|(of, _)| *of == run).map(|(_, entry)| entry.clone()).collect()
    }

    pub(super) fn is_open(&self, id: AttemptRef) -> bool {
        let open = self.records.get(&id.run).and_then(|record| record.run().open_attempt());
        open.is_some_and(|open| open.id == id.attempt)
    }

    /// The replica that the checks ask, once the faults are over.
    pub(super) fn shared(&self) -> &Shared {
        self.replicas[0].shared.as_ref().expect("every replica starts again")
    }

    fn serving(&self) -> impl Iterator<Item = &Arc<Shared>> {
        self.replicas.iter().filter_map(|replica| replica.shared.as_ref())
    }

    /// Notes the troubles that show only inside a coordinator.
    pub(super) fn look_around(&mut self) {
        if self.serving().filter(|shared| shared.leadership.is_held()).count() > 1 {
            self.met.insert("two leaders");
        }
        let runs = self.records.values().map(Record::run);
        let mut waiting =
            runs.filter(|run| run.merges_into().is_some() && run.wants_runner().is_some());
        let awaits_turn = |run| {
            let mut reasons = self.serving().filter_map(|shared| replica::held_up(shared, run));
            reasons.any(|why| why.contains("its turn to merge"))
        };
        if waiting.any(awaits_turn) {
            self.met.insert("a wait for a turn to merge");
        }
    }

    pub(super) fn machine(&mut self, node: Node) -> &mut Machine {
        self.machines.entry(node).or_default()
    }

    pub(super) fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    pub(super) fn uuid(&mut self) -> Uuid {
        Uuid::from_u128(self.rng.u128(..))
    }

    /// Does all that is due, and returns when to look again. `None` once it is `end`.
    fn catch_up(&mut self, end: Timestamp) -> Option<Timestamp> {
        while let Some(next) = self.agenda.first_entry()
            && next.key().0 <= self.now
        {
            next.remove()(self);
        }
        let next = self.agenda.first_key_value().map_or(end, |((at, _), _)| end.min(*at));
        if self.now < end { Some(next) } else { None }
    }

    pub(super) fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        let place = (self.now + delay, self.scheduled);
        if self.agenda.first_key_value().is_none_or(|(head, _)| place < *head) {
            self.has_new_head.notify_one();
        }
        self.agenda.insert(place, Box::new(action));
    }

    /// Has the process on `node` do something later, if it still lives, and once it is not frozen.
    pub(super) fn on(
        &mut self,
        node: Node,
        delay: Duration,
        action: impl FnOnce(&mut Self) + 'static,
    ) {
        let life = self.machine(node).life;
        self.after(delay, move |world| match world.machines[&node] {
            machine if machine.life != life || machine.is_down => {}
            Machine { frozen_until, .. } if frozen_until > world.now.0 => {
                world.on(node, Timestamp(frozen_until).since(world.now), action);
            }
            _ => action(world),
        });
    }

    pub(super) fn reaches_nats(&mut self, node: Node) -> bool {
        [node, Node::Nats].into_iter().all(|node| {
            let Machine { is_down, cut_off_until, frozen_until, .. } = *self.machine(node);
            !is_down && cut_off_until.max(frozen_until) <= self.now.0
        })
    }

    /// It may arrive late, twice or never.
    pub(super) fn send(&mut self, from: Node, to: Node, arrive: impl Fn(&mut Self) + 'static) {
        if !self.reaches_nats(from) || self.machine(to).cut_off_until > self.now.0 {
            return;
        }
        let (soon, late) = (10 * self.millis(1..4), self.millis(500..5000));
        let runner = [from, to].into_iter().find(|node| matches!(node, Node::Runner(_)));
        let is_spared = !self.is_stormy()
            || runner.is_some_and(|runner| self.machine(runner).spared_until > self.now.0);
        // One step of a coordinator takes many messages, and it must still get some work done.
        let odds = if to == Node::Nats || from == Node::Nats { 64 } else { 24 };
        let (trouble, delays) = match self.rng.u8(..odds) {
            0 if !is_spared => ("a lost message", vec![]),
            1 if !is_spared => ("a late message", vec![late]),
            2 if !is_spared => {
                ("a repeated message", vec![soon, if self.rng.bool() { late } else { soon }])
            }
            _ => return self.on(to, soon, move |world| arrive(world)),
        };
        self.met.insert(trouble);
        if let Some(runner) = runner {
            self.machine(runner).spared_until = (self.now + FAIR_PAUSE).0;
        }
        let arrive = Rc::new(arrive);
        for delay in delays {
            let arrive = Rc::clone(&arrive);
            self.on(to, delay, move |world| arrive(world));
        }
    }

    /// `then` is called once: with the first answer, or at the `bound`.
    pub(super) fn expect<T: 'static>(
        &mut self,
        to: Node,
        bound: Duration,
        then: impl FnOnce(&mut Self, Option<T>) + 'static,
    ) -> Reply<T> {
        let then: Then<T> = Rc::new(Cell::new(Some(Box::new(then))));
        let reply = Reply { to, life: self.machine(to).life, then };
        let overdue = reply.clone();
        self.on(to, bound, move |world| overdue.arrive(world, None));
        reply
    }

    pub(super) fn answer<T: Clone + 'static>(&mut self, from: Node, reply: Reply<T>, answer: T) {
        self.send(from, reply.to, move |world| reply.arrive(world, Some(answer.clone())));
    }

    pub(super) fn running(&self) -> Vec<String> {
        self.runners.iter().flat_map(Runner::running).collect()
    }

    /// Whether nothing more would happen without a user.
    pub(super) fn is_settled(&self) -> bool {
        let is_at_rest = |shared: &&Arc<Shared>| {
            shared.store.followed() == self.nats.journal_end()
                && self.seen.keys().all(|&run| replica::is_at_rest(shared, run))
                && self.batch.is_none_or(|id| batch::is_at_rest(shared, id))
        };
        self.incidents.iter().all(|incident| incident.until + Duration::from_secs(6) < self.now)
            && self.open_requests == 0
            && self.running().is_empty()
            && self.serving().filter(is_at_rest).count() == REPLICAS
    }

    pub(super) fn trails(&self) -> Vec<Trail> {
        let trail = |(&run, seen): (&RunId, &Trail)| {
            let mut trail = Trail { journal: self.history(run), ..seen.clone() };
            if let Some(record) = self.records.get(&run) {
                let driving =
                    Driving::Driven { held_up: replica::held_up(self.shared(), record.run()) };
                let view = RunView::new(record, &driving, 0, self.now);
                trail.waiting_for = view.with_family(record.run(), &self.shared().runs).waiting_for;
                // A child's files begin with its parent's lines.
                let lines = |record: &Record| {
                    record
                        .run()
                        .files()
                        .map(|files| self.trees[&files.tree].clone())
                        .unwrap_or_default()
                };
                trail.lines = lines(record)
                    .split_off(lines(&Record::first(&trail.journal[0]).unwrap()).len());
            }
            trail
        };
        self.seen.iter().map(trail).collect()
    }

    /// The faults and the journal, for whoever looks into a failure.
    pub(super) fn story(&self) -> String {
        let faults = self.incidents.iter().map(|incident| format!("{incident:?}\n"));
        let entries = self.entries.iter().map(|(run, entry)| {
            let events = String::from_utf8_lossy(&to_json(&entry.events)).into_owned();
            format!("{:>6} ms  {:.8} #{} {events:.300}\n", entry.at.0, run.to_string(), entry.seq)
        });
        faults.chain(entries).collect()
    }
}
