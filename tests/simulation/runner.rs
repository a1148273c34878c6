//! A runner: the real holdings, around agents that take a while and add a line to the files.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use hexfleet_kernel::attempt::{End, Exit, Intent, Limit, Outcome, StepResult, Work};
use hexfleet_kernel::delivery::ForgeTask;
use hexfleet_kernel::files::{Change, FileVersion, Files, Snapshot};
use hexfleet_kernel::spend::{Tokens, Usage};
use hexfleet_kernel::{GitId, Incarnation, RunnerName, Timestamp};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::blobs::Parcel;
use hexfleet_protocol::dispatch::{
    Assignment, AttemptRef, Offer, Orders, POLL_HOLD, PROTOCOL, Poll, Receipt, Report, Topic,
};
use hexfleet_protocol::to_json;
use hexfleet_runner::holdings::{Holdings, RunnerAction};
use serde::de::DeserializeOwned;

use super::promises::{Promise, require};
use super::world::{Node, World};
use super::{faults, nats, origin, user};

const POLL_BOUND: Duration = POLL_HOLD.saturating_mul(2);
const STORE_BOUND: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// What an agent spends in one attempt.
pub(super) const TOKENS: u64 = 100;

#[derive(Default)]
pub(super) struct Runner {
    holdings: Holdings,
    /// With the time at which each began.
    working: BTreeMap<AttemptRef, (Intent, Timestamp)>,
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
        knows_outside: true,
        forges: Default::default(),
        providers: Default::default(),
        protocol: PROTOCOL,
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

/// `then` gets the coordinator's answer, or `None` if that does not come in time.
fn ask<T: DeserializeOwned>(
    world: &mut World,
    n: usize,
    topic: Topic,
    payload: Vec<u8>,
    then: impl FnOnce(&mut World, Option<T>) + 'static,
) {
    let (node, credential) = (Node::Runner(n), name(n).to_string());
    let bound = if topic == Topic::Poll { POLL_BOUND } else { STORE_BOUND };
    let reply = world.expect(node, bound, move |world, answer: Option<Bytes>| {
        then(world, answer.map(|json| serde_json::from_slice(&json).unwrap()));
    });
    nats::request(world, node, &credential, &topic.subject(&credential), payload, reply);
}

fn poll(world: &mut World, n: usize, offer: Offer) {
    let (node, runner) = (Node::Runner(n), &world.runners[n]);
    let (held, draining) = (runner.holdings.held(), runner.is_shutting_down);
    let request = Poll {
        offer: offer.clone(),
        held,
        warm: BTreeSet::new(),
        draining,
        trouble: None,
        warmth: Default::default(),
    };
    ask(world, n, Topic::Poll, to_json(&request), move |world, orders: Option<Orders>| {
        orders.iter().for_each(|orders| obey(world, n, orders));
        if draining {
            let working: Vec<_> = world.runners[n].working.keys().copied().collect();
            working.into_iter().for_each(|id| stop(world, n, id, End::Stopped));
            if world.runners[n].holdings.held().is_empty() {
                return faults::restart(world, node, RETRY_PAUSE);
            }
        }
        let pause = if orders.is_some() { Duration::ZERO } else { RETRY_PAUSE };
        world.on(node, pause, move |world| poll(world, n, offer));
    });
}

fn obey(world: &mut World, n: usize, orders: &Orders) {
    for action in world.runners[n].holdings.handle_orders(orders) {
        match action {
            RunnerAction::Start(assignment) => start(world, n, assignment),
            RunnerAction::Stop(id) => stop(world, n, id, End::Stopped),
            RunnerAction::Discard(id) => {
                stop(world, n, id, End::Abandoned { reason: "it was closed".to_owned() })
            }
        }
    }
}

fn is_push(intent: &Intent) -> bool {
    matches!(&intent.work, Work::Forge(task) if matches!(**task, ForgeTask::Publish(..)))
}

/// A push that has begun is seen through.
fn stop(world: &mut World, n: usize, id: AttemptRef, end: End) {
    if !world.runners[n].working.get(&id).is_some_and(|(intent, _)| is_push(intent)) {
        finish(world, n, id, end);
    }
}

fn start(world: &mut World, n: usize, Assignment { id, intent, .. }: Assignment) {
    let intent: Intent =
        serde_json::from_str(intent.expect("intents here are small").get()).unwrap();
    let trail = world.seen.entry(id.run).or_default();
    trail.executions.push(id.attempt);
    if matches!(intent.work, Work::Command(_) | Work::Forge(_)) {
        trail.without_edits.push(id.attempt);
    }
    let is_agent = intent.agent().is_some();
    let broken = End::Abandoned { reason: "its sandbox broke".to_owned() };
    let (mut end, takes) = match world.rng.u8(..16) {
        0 => (End::Limited { limit: Limit::Rate, resets_at: None, reason: String::new() }, 1..1000),
        1 => (broken.clone(), 1..1000),
        2 | 3 if is_agent => (End::Silent, 1..1000),
        4..7 if is_agent => (End::Completed, 5000..15_000),
        _ => (End::Completed, 1..2000),
    };
    // A push is over too soon for chance alone to cancel it and lose its answer.
    if is_push(&intent) && !world.is_calm && world.rng.u8(..3) == 0 {
        end = broken;
        if world.rng.bool() {
            user::give(world, intent.root(), Command::Cancel);
        }
    }
    world.runners[n].working.insert(id, (intent, world.now));
    let takes = world.millis(takes);
    world.on(Node::Runner(n), takes, move |world| finish(world, n, id, end));
}

/// Does nothing if the attempt has ended already.
fn finish(world: &mut World, n: usize, id: AttemptRef, end: End) {
    let Some((intent, started)) = world.runners[n].working.remove(&id) else { return };
    let mut outcome = Outcome { ran: world.now.since(started), ..Outcome::ended(end) };
    let is_abandoned = matches!(outcome.end, End::Abandoned { .. });
    if !is_abandoned {
        outcome.message = Some(id.attempt.to_string());
    }
    match &intent.work {
        Work::Forge(task) if outcome.end == End::Completed => {
            origin::perform(world, id, task, &mut outcome);
            if matches!(**task, ForgeTask::Commit(_)) {
                outcome.files.clone_from(&intent.files);
            }
        }
        Work::Forge(task) if is_push(&intent) && world.rng.bool() => {
            world.met.insert("a push whose answer was lost");
            origin::perform(world, id, task, &mut Outcome::default());
        }
        Work::Command(_) if outcome.end == End::Completed => {
            let (label, digest) = ("t".to_owned(), world.blob.clone());
            outcome.steps = vec![StepResult {
                label,
                exit: Some(Exit::Code(0)),
                excerpt: String::new(),
                digest,
                stable_digest: None,
            }];
        }
        Work::Agent(_) | Work::Merge(_) if !is_abandoned => edit(world, &intent, &mut outcome),
        Work::Clone(_) if outcome.end == End::Completed => {
            outcome.files = Some(store_files(world, Vec::new()))
        }
        Work::Agent(_)
        | Work::Merge(_)
        | Work::Command(_)
        | Work::Forge(_)
        | Work::Clone(_)
        | Work::Trial(_) => {}
    }
    park(world, n, id, outcome);
}

fn edit(world: &mut World, intent: &Intent, outcome: &mut Outcome) {
    let before = &intent.files.as_ref().unwrap().tree;
    let lines = [world.trees[before].clone(), vec![intent.attempt.to_string()]].concat();
    let files = store_files(world, lines);
    let version = |tree: &GitId| Some(FileVersion { mode: String::new(), id: tree.clone() });
    outcome.changes =
        vec![Change { path: "lines".to_owned(), old: version(before), new: version(&files.tree) }];
    outcome.files = Some(files);
    outcome.verdict = Some(if world.rng.u8(..3) == 0 { "stop" } else { "again" }.to_owned());
    if intent.agent().is_some() {
        let tokens = Tokens { input_tokens: TOKENS, ..Tokens::default() };
        outcome.usage = vec![Usage::new("m", tokens, None)];
    } else {
        world.met.insert("a merge");
    }
}

pub(super) fn store_files(world: &mut World, lines: Vec<String>) -> Files {
    let tree: GitId = format!("{:040x}", world.trees.len()).parse().unwrap();
    world.trees.insert(tree.clone(), lines);
    let snapshot = Snapshot {
        index: tree.clone(),
        head: "b".repeat(40).parse().ok(),
        branch: None,
        packs: Vec::new(),
        repository: world.blob.clone(),
    };
    Files { snapshot: Some(snapshot), ..Files::of_tree(tree) }
}

fn park(world: &mut World, n: usize, id: AttemptRef, outcome: Outcome) {
    world.runners[n].holdings.handle_report(id);
    world.runners[n].outbox.insert(id, outcome.clone());
    super::faults::maybe_crash_now(world, Node::Runner(n));
    deliver(
        world,
        n,
        Report { protocol: PROTOCOL, id, runner: name(n), outcome: Parcel::Inline(outcome) },
    );
}

fn deliver(world: &mut World, n: usize, report: Report) {
    ask(world, n, Topic::Report, to_json(&report), move |world, receipt: Option<Receipt>| {
        let id = report.id;
        if receipt == Some(Receipt::Closed) {
            world.met.insert("a report for a closed attempt");
        }
        if receipt.as_ref().is_some_and(Receipt::is_final) {
            world.runners[n].outbox.remove(&id);
            world.report(require(!world.is_open(id), Promise::NothingAcknowledgedIsLost, || {
                format!("the report of {id} got {receipt:?}, and its attempt is still open")
            }));
        }
        if world.runners[n].holdings.handle_receipt(id, receipt.as_ref()) {
            world.on(Node::Runner(n), RETRY_PAUSE, move |world| deliver(world, n, report));
        }
    });
}
