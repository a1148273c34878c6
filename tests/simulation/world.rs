//! The clock, the network, and the machines on it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use hexfleet_kernel::{GitId, RunId, Timestamp};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::to_json;
use hexfleet_protocol::view::{Driving, RunView};
use uuid::Uuid;

use super::faults::Incident;
use super::journal::Journal;
use super::promises::Trail;
use super::replica::{self, Replica};
use super::runner::{self, Runner};
use super::{STORM, Safeguard};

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
/// What to do with an answer, or with `None` if it does not come in time.
pub(super) type Then<T> = Rc<dyn Fn(&mut World, Option<T>)>;

pub(super) struct World {
    pub(super) now: Timestamp,
    pub(super) rng: Rng,
    without: Option<Safeguard>,
    agenda: BTreeMap<(Timestamp, u64), Action>,
    scheduled: u64,
    machines: BTreeMap<Node, Machine>,
    pub(super) journal: Journal,
    pub(super) replicas: [Replica; REPLICAS],
    pub(super) runners: [Runner; RUNNERS],
    /// The lines of each tree.
    pub(super) trees: BTreeMap<GitId, Vec<String>>,
    /// What has been seen of each run from outside.
    pub(super) seen: BTreeMap<RunId, Trail>,
    pub(super) open_requests: usize,
    pub(super) incidents: Vec<Incident>,
    pub(super) met: BTreeSet<&'static str>,
}

/// Where to send the answer to a request.
pub(super) struct Reply<T> {
    to: Node,
    then: Then<T>,
}

impl<T> Clone for Reply<T> {
    fn clone(&self) -> Self {
        Self { to: self.to, then: Rc::clone(&self.then) }
    }
}

impl World {
    pub(super) fn new(seed: u64, without: Option<Safeguard>) -> Self {
        let mut world = Self {
            now: Timestamp(0),
            rng: Rng::with_seed(seed),
            without,
            agenda: BTreeMap::new(),
            scheduled: 0,
            machines: BTreeMap::new(),
            journal: Journal::default(),
            replicas: Default::default(),
            runners: Default::default(),
            trees: BTreeMap::new(),
            seen: BTreeMap::new(),
            open_requests: 0,
            incidents: Vec::new(),
            met: BTreeSet::new(),
        };
        (0..REPLICAS)
            .map(Node::Replica)
            .chain((0..RUNNERS).map(Node::Runner))
            .for_each(|node| world.boot(node));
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

    pub(super) fn lacks(&self, safeguard: Safeguard) -> bool {
        self.without == Some(safeguard)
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

    pub(super) fn run_until(&mut self, end: Timestamp) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            next.remove()(self);
        }
        self.now = end;
    }

    pub(super) fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), Box::new(action));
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
        let (soon, late) = (self.millis(1..30), self.millis(500..5000));
        let runner = [from, to].into_iter().find(|node| matches!(node, Node::Runner(_)));
        let is_spared = self.now > Timestamp(0) + STORM
            || runner.is_some_and(|runner| self.machine(runner).spared_until > self.now.0);
        let (trouble, delays) = match self.rng.u8(..24) {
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
        let (then, life) = (Cell::new(Some(then)), self.machine(to).life);
        let then: Then<T> = Rc::new(move |world, answer| {
            if let Some(then) = then.take().filter(|_| world.machine(to).life == life) {
                then(world, answer);
            }
        });
        let give_up = Rc::clone(&then);
        self.on(to, bound, move |world| give_up(world, None));
        Reply { to, then }
    }

    pub(super) fn answer<T: Clone + 'static>(
        &mut self,
        from: Node,
        Reply { to, then }: Reply<T>,
        answer: T,
    ) {
        self.send(from, to, move |world| then(world, Some(answer.clone())));
    }

    pub(super) fn running(&self) -> Vec<String> {
        self.runners.iter().flat_map(Runner::running).collect()
    }

    /// Whether nothing more would happen without a user.
    pub(super) fn is_settled(&self) -> bool {
        let mut incidents = self.incidents.iter();
        incidents.all(|incident| incident.until + Duration::from_secs(6) < self.now)
            && self.open_requests == 0
            && self.running().is_empty()
            && self.seen.keys().all(|&run| {
                self.replicas.iter().all(|replica| replica.is_at_rest(run, &self.journal))
            })
    }

    pub(super) fn trails(&self) -> Vec<Trail> {
        let trail = |(&run, seen): (&RunId, &Trail)| {
            let mut trail = Trail { journal: self.journal.history(run), ..seen.clone() };
            if let Ok(record) = Record::replay(&trail.journal) {
                let driving =
                    Driving::Driven { held_up: self.replicas[0].scheduler.held_up(record.run()) };
                trail.waiting_for = RunView::new(&record, &driving, 0, self.now)
                    .with_family(record.run(), &self.replicas[0].index)
                    .waiting_for;
                // A child's files begin with its parent's lines.
                let lines = |record: &Record| {
                    record
                        .run()
                        .files()
                        .map(|files| self.trees[&files.tree].clone())
                        .unwrap_or_default()
                };
                trail.lines = lines(&record)
                    .split_off(lines(&Record::first(&trail.journal[0]).unwrap()).len());
            }
            trail
        };
        self.seen.iter().map(trail).collect()
    }

    /// The faults and the journal, for whoever looks into a failure.
    pub(super) fn story(&self) -> String {
        let faults = self.incidents.iter().map(|incident| format!("{incident:?}\n"));
        let entries = self.seen.keys().flat_map(|&run| self.journal.history(run)).map(|entry| {
            let events = String::from_utf8_lossy(&to_json(&entry.events)).into_owned();
            format!("{:>6} ms  #{} {events:.200}\n", entry.at.0, entry.seq)
        });
        faults.chain(entries).collect()
    }
}
