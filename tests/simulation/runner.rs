//! A runner: the real holdings, around agents that take a while and add a line to the files.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hexfleet_kernel::{
    Change, End, FileVersion, Files, GitId, Incarnation, Input, Limit, Outcome, RunnerName,
    Timestamp,
};
use hexfleet_protocol::dispatch::{
    Assignment, AttemptRef, Offer, Orders, POLL_HOLD, Poll, Receipt,
};
use hexfleet_protocol::journal::Actor;
use hexfleet_runner::holdings::{Holdings, RunnerAction};

use super::replica::{self, Decided};
use super::world::{Node, REPLICAS, World};
use super::{Safeguard, faults};

const POLL_BOUND: Duration = POLL_HOLD.saturating_mul(2);
const STORE_BOUND: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Runner {
    holdings: Holdings,
    /// With the tree that each began from, and when.
    working: BTreeMap<AttemptRef, (GitId, Timestamp)>,
    /// On disk, so it outlasts a crash.
    outbox: BTreeMap<AttemptRef, Outcome>,
    pub(super) is_shutting_down: bool,
}

impl Runner {
    pub(super) fn running(&self) -> Vec<String> {
        let held = self.holdings.held().into_iter().map(|held| held.id);
        held.chain(self.working.keys().chain(self.outbox.keys()).copied())
            .map(|id| id.to_string())
            .collect()
    }
}

pub(super) fn name(n: usize) -> RunnerName {
    format!("runner-{n}").parse().unwrap()
}

pub(super) fn boot(world: &mut World, n: usize) {
    let outbox = std::mem::take(&mut world.runners[n]).outbox;
    for (id, outcome) in outbox {
        world.met.insert("a report that outlived its runner");
        park(world, n, id, outcome);
    }
    let offer = Offer {
        protocol: hexfleet_protocol::dispatch::PROTOCOL,
        limits: Default::default(),
        name: name(n),
        incarnation: Incarnation(world.uuid()),
        version: String::new(),
        slots: 2,
        executor: String::new(),
        confined: false,
        image: None,
        labels: BTreeMap::new(),
        secrets: BTreeSet::new(),
    };
    poll(world, n, offer);
}

fn poll(world: &mut World, n: usize, offer: Offer) {
    let (node, runner) = (Node::Runner(n), &world.runners[n]);
    let (held, draining) = (runner.holdings.held(), runner.is_shutting_down);
    let request =
        Poll { offer: offer.clone(), held, warm: BTreeSet::new(), draining, trouble: None };
    let reply = world.expect(node, POLL_BOUND, move |world, orders: Option<Orders>| {
        orders.iter().for_each(|orders| obey(world, n, orders));
        if draining {
            let working: Vec<_> = world.runners[n].working.keys().copied().collect();
            working.into_iter().for_each(|id| finish(world, n, id, End::Stopped));
            if world.runners[n].holdings.held().is_empty() {
                return faults::restart(world, node, RETRY_PAUSE);
            }
        }
        let pause = if orders.is_some() { Duration::ZERO } else { RETRY_PAUSE };
        world.on(node, pause, move |world| poll(world, n, offer));
    });
    for to in 0..REPLICAS {
        let (request, reply) = (request.clone(), reply.clone());
        world.send(node, Node::Replica(to), move |world| {
            replica::hear_poll(
                world,
                to,
                request.clone(),
                name(n).as_str().parse().unwrap(),
                reply.clone(),
            );
        });
    }
}

fn obey(world: &mut World, n: usize, orders: &Orders) {
    let mut actions = world.runners[n].holdings.handle_orders(orders);
    if world.lacks(Safeguard::IgnoringRepeatedAssignments) {
        actions.retain(|action| !matches!(action, RunnerAction::Start(_)));
        actions.extend(orders.start.iter().cloned().map(RunnerAction::Start));
    }
    for action in actions {
        match action {
            RunnerAction::Start(assignment) => start(world, n, assignment),
            RunnerAction::Stop(id) => finish(world, n, id, End::Stopped),
            RunnerAction::Discard(id) => {
                finish(world, n, id, End::Abandoned { reason: "it was closed".to_owned() })
            }
        }
    }
}

fn start(world: &mut World, n: usize, Assignment { id, intent, .. }: Assignment) {
    let files: Files = serde_json::from_value(intent.unwrap()).unwrap();
    world.runners[n].working.insert(id, (files.tree, world.now));
    world.seen.entry(id.run).or_default().executions.push(id.attempt);
    let (end, takes) = match world.rng.u8(..16) {
        0 => (End::Limited { limit: Limit::Rate, resets_at: None, reason: String::new() }, 1..1000),
        1 => (End::Abandoned { reason: "its sandbox broke".to_owned() }, 1..1000),
        2 | 3 => (End::Silent, 1..1000),
        4..7 => (End::Completed, 5000..15_000),
        _ => (End::Completed, 1..2000),
    };
    let takes = world.millis(takes);
    world.on(Node::Runner(n), takes, move |world| finish(world, n, id, end));
}

/// Does nothing if the attempt has ended already.
fn finish(world: &mut World, n: usize, id: AttemptRef, end: End) {
    let Some((tree, started)) = world.runners[n].working.remove(&id) else { return };
    let mut outcome = Outcome { ran: world.now.since(started), ..Outcome::ended(end) };
    if !matches!(outcome.end, End::Abandoned { .. }) {
        let lines = [world.trees[&tree].clone(), vec![id.attempt.to_string()]].concat();
        outcome.files = Some(store_files(world, lines));
        outcome.changes = {
            let version =
                |tree: &GitId| Some(FileVersion { mode: String::new(), id: tree.clone() });
            vec![Change {
                path: "lines".to_owned(),
                old: version(&tree),
                new: outcome.files.as_ref().and_then(|files| version(&files.tree)),
            }]
        };
        outcome.message = Some(id.attempt.to_string());
        outcome.verdict = Some(if world.rng.u8(..3) == 0 { "stop" } else { "again" }.to_owned());
    }
    park(world, n, id, outcome);
}

pub(super) fn store_files(world: &mut World, lines: Vec<String>) -> Files {
    let tree: GitId = format!("{:040x}", world.trees.len()).parse().unwrap();
    world.trees.insert(tree.clone(), lines);
    Files::of_tree(tree)
}

fn park(world: &mut World, n: usize, id: AttemptRef, outcome: Outcome) {
    world.runners[n].holdings.handle_report(id);
    world.runners[n].outbox.insert(id, outcome.clone());
    deliver(world, n, id, outcome);
}

fn deliver(world: &mut World, n: usize, id: AttemptRef, outcome: Outcome) {
    let (node, sent) = (Node::Runner(n), Box::new(outcome.clone()));
    let reply = world.expect(node, STORE_BOUND, move |world, receipt: Option<Receipt>| {
        if !world.runners[n].holdings.handle_receipt(id, receipt.as_ref()) {
            world.runners[n].outbox.remove(&id);
        } else if !world.lacks(Safeguard::ResendingReports) {
            world.on(node, RETRY_PAUSE, move |world| deliver(world, n, id, outcome));
        }
    });
    let to = world.rng.usize(..REPLICAS);
    world.send(node, Node::Replica(to), move |world| {
        let open = world.replicas[to]
            .current(id.run)
            .and_then(|record| record.run().open_attempt().cloned());
        let (attempt, runner) = match open.filter(|_| world.lacks(Safeguard::ClosedAttempts)) {
            Some(open) => (open.id, open.runner),
            None => (id.attempt, name(n)),
        };
        let (input, reply) =
            (Input::Report { attempt, runner, outcome: sent.clone() }, reply.clone());
        let answer = move |world: &mut World, decided| {
            world
                .met
                .extend((decided == Decided::Refused).then_some("a report for a closed attempt"));
            let receipt = match decided {
                Decided::Stored => Receipt::Stored,
                Decided::Refused => Receipt::Closed,
                Decided::Uncertain => Receipt::TryAgain(String::new()),
            };
            world.answer(Node::Replica(to), reply, receipt);
        };
        replica::decide(
            world,
            to,
            (id.run, input, Actor::Runner(name(n)).into()),
            Box::new(answer),
        );
    });
}
