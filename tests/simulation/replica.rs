//! A coordinator: the real index and scheduler, driven as `dispatcher`, `intake` and `runs` do.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::{Credential, Incarnation, Input, RunId, Timestamp, Work};
use hexfleet_protocol::dispatch::{Assignment, AttemptRef, Orders, POLL_HOLD, Poll};
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use hexfleet_protocol::record::Record;

use super::Safeguard;
use super::journal::{self, Appended, Journal};
use super::world::{Node, REPLICAS, Reply, World};
use crate::dispatcher::{OUTAGE, TICK};
use crate::runs::index::{Index, Live};
use crate::scheduler::{Due, Scheduler};

pub(super) const LEASE: Duration = Duration::from_secs(10);
const LEADS_FOR: Duration = Duration::from_secs(4);

pub(super) struct Replica {
    pub(super) index: Index,
    pub(super) scheduler: Scheduler,
    followed: usize,
    leads_until: Timestamp,
    /// It takes itself for the leader, as if its clock had stood still.
    pub(super) deluded_until: Timestamp,
    was_leader: bool,
    last_echo: Timestamp,
    parked: BTreeMap<Incarnation, (Reply<Orders>, Timestamp)>,
    ordered: Vec<AttemptRef>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decided {
    /// Now, or by an earlier copy of the request.
    Stored,
    Refused,
    Uncertain,
}

type Done = Box<dyn FnOnce(&mut World, Decided)>;

impl Default for Replica {
    fn default() -> Self {
        Self {
            index: Index::default(),
            scheduler: Scheduler::new(LEASE),
            followed: 0,
            leads_until: Timestamp(0),
            deluded_until: Timestamp(0),
            was_leader: false,
            last_echo: Timestamp(0),
            parked: BTreeMap::new(),
            ordered: Vec::new(),
        }
    }
}

impl Replica {
    fn live(&self, run: RunId) -> Option<Live> {
        self.index.live(run).map(|live| live.borrow().clone())
    }

    pub(super) fn current(&self, run: RunId) -> Option<Arc<Record>> {
        self.live(run).map(|live| live.record)
    }

    fn leads(&self, now: Timestamp) -> bool {
        now < self.leads_until.max(self.deluded_until)
    }

    fn absorb(&mut self, run: RunId, position: u64, entry: &Entry) {
        self.index.absorb(run, position, entry);
        let record = self.current(run);
        self.scheduler.handle_run(run, record.as_deref().map(Record::run));
    }

    pub(super) fn is_at_rest(&self, run: RunId, journal: &Journal) -> bool {
        let needs_a_user = |record: Arc<Record>| {
            let run = record.run();
            let is_unplaceable =
                self.scheduler.held_up(run).is_some_and(|why| why.contains("lacks"));
            let waits_for_children = run.open_children().next().is_some();
            (run.is_paused() || run.question().is_some() || is_unplaceable || waits_for_children)
                && run.child_actions(&self.index).is_empty()
        };
        self.followed == journal.messages.len() && self.current(run).is_none_or(needs_a_user)
    }
}

pub(super) fn boot(world: &mut World, n: usize) {
    world.replicas[n] = Replica::default();
    tick(world, n);
}

fn tick(world: &mut World, n: usize) {
    let (node, now) = (Node::Replica(n), world.now);
    if world.reaches_nats(node) {
        let has_lease = world.journal.claim(n, now);
        // A new leader catches up. Otherwise it takes a while to notice a lost delivery.
        if (has_lease && !world.replicas[n].leads(now)) || world.rng.u8(..8) == 0 {
            catch_up(world, n);
        }
        let replica = &mut world.replicas[n];
        replica.leads_until = if has_lease { now + LEADS_FOR } else { Timestamp(0) };
        match now.since(std::mem::replace(&mut replica.last_echo, now)) {
            gap if gap < OUTAGE => replica.scheduler.handle_time(gap),
            _ => replica.scheduler.handle_new_term(),
        }
    }
    dispatch(world, n);
    world.on(node, TICK, move |world| tick(world, n));
}

pub(super) fn follow(world: &mut World, n: usize, through: usize) {
    take_in(world, n, through);
    dispatch(world, n);
}

fn take_in(world: &mut World, n: usize, through: usize) {
    let replica = &mut world.replicas[n];
    while replica.followed < through {
        let (run, entry) = &world.journal.messages[replica.followed];
        replica.followed += 1;
        replica.absorb(*run, replica.followed as u64, entry);
    }
}

/// Returns whether it could.
fn catch_up(world: &mut World, n: usize) -> bool {
    world.reaches_nats(Node::Replica(n)) && {
        take_in(world, n, world.journal.messages.len());
        true
    }
}

pub(super) fn hear_poll(
    world: &mut World,
    n: usize,
    poll: Poll,
    sender: Credential,
    reply: Reply<Orders>,
) {
    let (replica, runner) = (&mut world.replicas[n], poll.offer.incarnation);
    if replica.scheduler.handle_poll(poll, sender) {
        replica.parked.insert(runner, (reply, world.now));
    }
    dispatch(world, n);
}

fn dispatch(world: &mut World, n: usize) {
    let now = world.now;
    if (0..REPLICAS).all(|n| world.replicas[n].leads(now) && world.reaches_nats(Node::Replica(n))) {
        world.met.insert("two leaders");
    }
    let replica = &mut world.replicas[n];
    let leads = replica.leads(now);
    if leads != std::mem::replace(&mut replica.was_leader, leads) {
        replica.scheduler.handle_new_term();
    }
    if !leads {
        return replica.parked.retain(|_, (_, since)| now.since(*since) < POLL_HOLD);
    }
    for (run, input) in replica.scheduler.poll_actions(now) {
        world.met.extend(matches!(input, Input::Lost { .. }).then_some("a lapsed lease"));
        let acted = move |world: &mut World, _| world.replicas[n].scheduler.handle_acted(run);
        decide(world, n, (run, input, Actor::Driver.into()), Box::new(acted));
    }
    super::family::tend(world, n);
    answer_polls(world, n);
}

fn answer_polls(world: &mut World, n: usize) {
    let sends_once = world.lacks(Safeguard::ResendingAssignments);
    let stirred = world.replicas[n].scheduler.poll_stirred();
    for (runner, (reply, since)) in std::mem::take(&mut world.replicas[n].parked) {
        let (is_due, replica) =
            (world.now.since(since) + TICK >= POLL_HOLD, &mut world.replicas[n]);
        let Some(Due { mut start, stop, discard, forget }) = (is_due || stirred.contains(&runner))
            .then(|| replica.scheduler.poll_orders(runner, is_due))
            .flatten()
        else {
            replica.parked.extend((!is_due).then_some((runner, (reply, since))));
            continue;
        };
        if sends_once {
            start.retain(|id| !replica.ordered.contains(id));
            replica.ordered.extend(&start);
        }
        let world_met = &mut world.met;
        let assignment = |id: AttemptRef| {
            let intent = replica
                .current(id.run)?
                .run()
                .intent()
                .filter(|intent| intent.attempt == id.attempt)?;
            world_met.extend(matches!(intent.work, Work::Merge(_)).then_some("a merge"));
            // Of an intent, a model of an agent needs only the files.
            Some(Assignment {
                id,
                token: String::new(),
                has_secrets: false,
                intent: Some(serde_json::json!(intent.files)),
            })
        };
        let start = start.into_iter().filter_map(assignment).collect();
        world.answer(Node::Replica(n), reply, Orders { start, stop, discard, forget });
    }
}

/// Journals what the input leads to, and decides again whenever another entry comes first.
pub(super) fn decide(
    world: &mut World,
    n: usize,
    (run, input, cause): (RunId, Input, Cause),
    done: Done,
) {
    let nonce = world.rng.u32(..);
    let try_once = |world: &World| {
        let Live { record, position } = world.replicas[n].live(run)?;
        Some((position, record.decide_at(world.now, nonce, input.clone(), cause.clone()).ok()?))
    };
    // Only an append is checked against the stream. Any other answer must be made sure of.
    let decision = match try_once(world) {
        decision @ Some((_, Some(_))) => decision,
        _ if catch_up(world, n) => try_once(world),
        _ => return done(world, Decided::Uncertain),
    };
    match decision {
        None => done(world, Decided::Refused),
        Some((_, None)) => done(world, Decided::Stored),
        Some((after, Some(entry))) => {
            append(world, n, (run, after, Rc::new(entry)), move |world, decided| match decided {
                Decided::Refused => decide(world, n, (run, input, cause), done),
                _ => done(world, decided),
            })
        }
    }
}

/// `Refused` if another entry came first. That one has been taken in by then.
pub(super) fn append(
    world: &mut World,
    n: usize,
    (run, after, entry): (RunId, u64, Rc<Entry>),
    done: impl FnOnce(&mut World, Decided) + 'static,
) {
    journal::append(
        world,
        Node::Replica(n),
        (run, after, Rc::clone(&entry)),
        move |world, appended| {
            let decided = match appended {
                Some(Appended::Won(position)) => {
                    world.replicas[n].absorb(run, position, &entry);
                    world.seen.entry(run).or_default().acknowledged.insert(entry.id);
                    Decided::Stored
                }
                Some(Appended::Lost) if catch_up(world, n) => {
                    world.met.insert("an append that lost a race");
                    Decided::Refused
                }
                _ => {
                    world.met.insert("an uncertain append");
                    Decided::Uncertain
                }
            };
            done(world, decided);
            dispatch(world, n);
        },
    );
}
