//! A whole fleet in one thread, on a virtual clock. A seed decides all that happens.
//!
//! The kernel, the index of runs, the scheduler and a runner's holdings are the real ones. NATS,
//! the agents and the async code between those parts are models. This is a module of the
//! coordinator's tests, since those parts are private.
//!
//! `HEXFLEET_SEEDS=5000..9000 cargo test -p hexfleet-coordinator simulation` picks the seeds.

mod family;
mod faults;
mod journal;
#[path = "../promises.rs"]
mod promises;
mod replica;
mod runner;
mod user;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use hexfleet_kernel::{Event, Timestamp};
use hexfleet_protocol::to_json;

use promises::{Breach, Promise};
use world::World;

const SEEDS: Range<u64> = 0..2000;
/// Users and faults are busy for this long.
const STORM: Duration = Duration::from_secs(30);
/// Then everything must settle within this.
const CALM: Duration = Duration::from_secs(5 * 60);

/// A safeguard to leave out, to show that the checks notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Safeguard {
    CompareAndSet,
    ClosedAttempts,
    ResendingReports,
    ResendingAssignments,
    IgnoringRepeatedAssignments,
}

fn simulate(seed: u64, without: Option<Safeguard>) -> World {
    let mut world = World::new(seed, without);
    user::plan(&mut world);
    faults::plan(&mut world);
    world.run_until(Timestamp(0) + STORM);
    while !world.is_settled() && world.now < Timestamp(0) + STORM + CALM {
        world.run_until(world.now + Duration::from_secs(1));
    }
    world
}

fn judge(world: &World) -> Result<(), Breach> {
    promises::check(&world.trails(), &world.running())?;
    family::check(world)?;
    faults::check_losses_had_a_cause(world)
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("HEXFLEET_SEEDS") else { return SEEDS };
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("HEXFLEET_SEEDS must look like 0..2000")
}

/// Counts what a seed has met, so that a world which grows too kind is noticed.
fn survive(seed: u64, met: &mut BTreeMap<&'static str, usize>) {
    let world = simulate(seed, None);
    if let Err((promise, how)) = judge(&world) {
        let (next, story) = (seed + 1, world.story());
        panic!(
            "{story}\n{promise:?} is broken: {how}\nTo repeat this: HEXFLEET_SEEDS={seed}..{next}"
        );
    }
    world.met.iter().for_each(|what| *met.entry(what).or_default() += 1);
}

#[test]
fn every_seed_keeps_every_promise() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut met = BTreeMap::<_, usize>::new();
    std::thread::scope(|scope| {
        let share = |thread| {
            let mut met = BTreeMap::new();
            seeds().skip(thread).step_by(threads).for_each(|seed| survive(seed, &mut met));
            met
        };
        let shares: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        for (what, seeds) in shares.into_iter().flat_map(|share| share.join().unwrap()) {
            *met.entry(what).or_default() += seeds;
        }
    });
    println!("of the seeds {:?}, so many met each trouble: {met:#?}", seeds());

    let troubles = [
        "a lost message",
        "a late message",
        "a repeated message",
        "an uncertain append",
        "an append that lost a race",
        "a report for a closed attempt",
        "a report that outlived its runner",
        "a lapsed lease",
        "two leaders",
        "a child that was made twice",
        "a merge",
    ];
    for trouble in troubles.into_iter().filter(|_| seeds() == SEEDS) {
        assert!(met.get(trouble) >= Some(&20), "too few seeds met {trouble}");
    }
}

#[test]
fn a_seed_repeats_exactly() {
    let journal = |seed| {
        let events = |trail: promises::Trail| {
            trail.journal.into_iter().map(|entry| (entry.at, entry.events))
        };
        let all: Vec<(Timestamp, Vec<Event>)> =
            simulate(seed, None).trails().into_iter().flat_map(events).collect();
        to_json(&all)
    };
    assert!((0..10).all(|seed| journal(seed) == journal(seed)));
    assert_eq!((0..10).map(journal).collect::<BTreeSet<_>>().len(), 10);
}

#[test]
fn the_removal_of_each_safeguard_is_caught() {
    for (safeguard, expected) in [
        (Safeguard::CompareAndSet, Promise::NothingAcknowledgedIsLost),
        (Safeguard::ClosedAttempts, Promise::OneResultPerAttempt),
        (Safeguard::ResendingReports, Promise::EveryRunEndsOrSaysWhy),
        (Safeguard::ResendingAssignments, Promise::NothingAcknowledgedIsLost),
        (Safeguard::IgnoringRepeatedAssignments, Promise::OneResultPerAttempt),
    ] {
        let breach = |seed| Some((seed, judge(&simulate(seed, Some(safeguard))).err()?));
        let caught = SEEDS.filter_map(breach).find(|(_, (promise, _))| *promise == expected);
        let (seed, (_, how)) = caught.unwrap_or_else(|| panic!("no seed needs {safeguard:?}"));
        println!("without {safeguard:?}, seed {seed} breaks {expected:?}: {how}");
    }
}
