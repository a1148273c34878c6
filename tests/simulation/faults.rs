//! What befalls the machines.

use std::time::Duration;

use hexfleet_kernel::{Event, Timestamp};
use hexfleet_protocol::view::AttemptView;

use super::promises::{Breach, Promise, require};
use super::replica::Replica;
use super::world::{Node, REPLICAS, RUNNERS, World};
use super::{STORM, runner};

/// How long a runner that is gone may still seem to be there, as its last polls arrive late.
const AFTERGLOW: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    Crash,
    Partition,
    Freeze,
    /// Of a runner.
    Shutdown,
    /// Of a replica, which makes it a second leader.
    Delusion,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Incident {
    fault: Fault,
    node: Node,
    from: Timestamp,
    pub(super) until: Timestamp,
}

pub(super) fn plan(world: &mut World) {
    if world.is_calm {
        return;
    }
    for _ in 0..world.rng.u8(..9) {
        let (node, own) = match world.rng.u8(..7) {
            0 => (Node::Nats, Fault::Crash),
            1..4 => (Node::Replica(world.rng.usize(..REPLICAS)), Fault::Delusion),
            _ => (Node::Runner(world.rng.usize(..RUNNERS)), Fault::Shutdown),
        };
        let fault = world.rng.choice([Fault::Crash, Fault::Partition, Fault::Freeze, own]).unwrap();
        let (start, lasts) = (STORM.mul_f64(world.rng.f64()), world.millis(100..16_000));
        world.after(start, move |world| strike(world, fault, node, lasts));
    }
}

/// For a moment that is too short for a fault at a random time to hit.
pub(super) fn maybe_crash_now(world: &mut World, node: Node) {
    if !world.is_calm && world.now < Timestamp(0) + STORM && world.rng.u8(..100) == 0 {
        let lasts = world.millis(100..16_000);
        world.after(Duration::ZERO, move |world| strike(world, Fault::Crash, node, lasts));
    }
}

fn strike(world: &mut World, fault: Fault, node: Node, lasts: Duration) {
    let until = world.now + lasts;
    world.incidents.push(Incident { fault, node, from: world.now, until });
    match (fault, node) {
        (Fault::Partition, _) => world.machine(node).cut_off_until = until.0,
        (Fault::Freeze, _) => world.machine(node).frozen_until = until.0,
        (Fault::Shutdown, Node::Runner(n)) => world.runners[n].is_shutting_down = true,
        (Fault::Delusion, Node::Replica(n)) => world.replicas[n].deluded_until = Some(until),
        _ => restart(world, node, lasts),
    }
}

pub(super) fn restart(world: &mut World, node: Node, after: Duration) {
    let (from, machine) = (world.now, world.machine(node));
    if !std::mem::replace(&mut machine.is_down, true) {
        machine.life += 1;
        machine.frozen_until = 0;
        if let Node::Replica(n) = node {
            world.replicas[n] = Replica::default();
        }
        world.incidents.push(Incident { fault: Fault::Crash, node, from, until: from + after });
        world.after(after, move |world| world.boot(node));
    }
}

/// Trouble with NATS or a coordinator must cost no agent's work. Only a simulation knows enough to
/// check that.
pub(super) fn check_losses_had_a_cause(world: &World) -> Result<(), Breach> {
    let excuses = |incident: &Incident, attempt: &AttemptView| {
        let is_relevant = match incident.node {
            Node::Runner(n) => runner::name(n) == attempt.runner,
            _ => incident.fault == Fault::Delusion,
        };
        is_relevant
            && Some(incident.from) <= attempt.ended_at_ms
            && attempt.started_at_ms <= incident.until + AFTERGLOW
    };
    for (&run, record) in &world.records {
        let entries = world.history(run);
        let has_lapsed = |view: &&AttemptView| {
            let mut events = entries.iter().flat_map(|entry| &entry.events);
            events.any(|event| matches!(event, Event::AttemptLost { attempt, .. } if *attempt == view.attempt_id))
        };
        for attempt in record.history().filter(has_lapsed) {
            let is_excused = world.incidents.iter().any(|incident| excuses(incident, attempt));
            require(is_excused, Promise::NothingAcknowledgedIsLost, || {
                format!(
                    "{} was lost, though {} was in good health",
                    attempt.attempt_id, attempt.runner
                )
            })?;
        }
    }
    Ok(())
}
