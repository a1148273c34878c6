//! JetStream: one stream with compare-and-set on each subject, and the leader's lease.

use std::rc::Rc;
use std::time::Duration;

use hexfleet_kernel::{RunId, Timestamp};
use hexfleet_protocol::journal::Entry;

use super::world::{Node, REPLICAS, World};
use super::{Safeguard, replica};

const REQUEST_BOUND: Duration = Duration::from_secs(3);
const TERM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Journal {
    /// A message's position is its index and one.
    pub(super) messages: Vec<(RunId, Rc<Entry>)>,
    leader: Option<(usize, Timestamp)>,
}

#[derive(Clone, Copy)]
pub(super) enum Appended {
    Won(u64),
    Lost,
}

impl Journal {
    pub(super) fn history(&self, run: RunId) -> Vec<Entry> {
        self.of(run).map(|(_, entry)| entry.clone()).collect()
    }

    pub(super) fn of(&self, run: RunId) -> impl Iterator<Item = (u64, &Entry)> {
        let own = (1..).zip(&self.messages).filter(move |(_, (of, _))| *of == run);
        own.map(|(position, (_, entry))| (position, &**entry))
    }

    /// Returns whether `replica` has the lease.
    pub(super) fn claim(&mut self, replica: usize, now: Timestamp) -> bool {
        let is_free = self.leader.is_none_or(|(holder, until)| holder == replica || until <= now);
        if is_free {
            self.leader = Some((replica, now + TERM));
        }
        is_free
    }
}

/// `then` gets `None` if no answer came. The entry may then be stored, or may land later.
pub(super) fn append(
    world: &mut World,
    from: Node,
    (run, after, entry): (RunId, u64, Rc<Entry>),
    then: impl FnOnce(&mut World, Option<Appended>) + 'static,
) {
    let reply = world.expect(from, REQUEST_BOUND, then);
    world.send(from, Node::Nats, move |world| {
        let stored = world
            .journal
            .of(run)
            .find(|(_, stored)| stored.id == entry.id)
            .map(|(position, _)| position);
        let last = world.journal.of(run).last().map_or(0, |(position, _)| position);
        let appended = match stored {
            Some(position) => Appended::Won(position),
            None if last != after && !world.lacks(Safeguard::CompareAndSet) => Appended::Lost,
            None => {
                world.journal.messages.push((run, Rc::clone(&entry)));
                world.seen.entry(run).or_default();
                let position = world.journal.messages.len();
                for n in 0..REPLICAS {
                    world.send(Node::Nats, Node::Replica(n), move |world| {
                        replica::follow(world, n, position)
                    });
                }
                Appended::Won(position as u64)
            }
        };
        world.answer(Node::Nats, reply.clone(), appended);
    });
}
