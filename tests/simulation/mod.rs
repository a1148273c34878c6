//! A whole fleet in one thread, on a virtual clock. A seed decides all that happens.
//!
//! Each coordinator runs the product's own tasks: the engine, the dispatcher, intake, the batch
//! keeper, the follower and the election. A runner has the product's holdings. NATS, the agents,
//! origin and the users are models. This is a module of the coordinator's tests, since those tasks
//! are private.
//!
//! `HEXFLEET_SEEDS=5000..9000 cargo test -p hexfleet-coordinator simulation` picks the seeds.

mod batch;
mod family;
mod faults;
mod nats;
mod origin;
#[path = "../promises.rs"]
mod promises;
mod replica;
mod runner;
mod triggers;
mod user;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use hexfleet_engine::Safeguard;
use hexfleet_kernel::Timestamp;
use hexfleet_protocol::to_json;
use tokio::task::LocalSet;

use promises::{Breach, Promise, require};
use world::{WORLD, World};

const SEEDS: Range<u64> = 0..80;
/// Users and faults are busy for this long.
const STORM: Duration = Duration::from_secs(30);
/// Then everything must settle within this.
const SETTLING: Duration = Duration::from_secs(10 * 60);
/// One seed in so many has a calm world.
const CALM_EVERY: u64 = 5;

/// What came of one seed.
struct Played {
    verdict: Result<(), Breach>,
    met: BTreeSet<&'static str>,
    /// Every run's entries, with their ids and times.
    journal: Vec<u8>,
    story: String,
}

fn play(seed: u64, without: Option<Safeguard>) -> Played {
    Safeguard::switch_off(without);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        WORLD.set(Some(World::new(seed, seed.is_multiple_of(CALM_EVERY))));
        world::with(user::plan);
        world::with(faults::plan);
        let is_over = |world: &mut World| {
            world.look_around();
            world.breach.is_some() || (world.now > Timestamp(0) + STORM && world.is_settled())
        };
        let mut now = Timestamp(0);
        while !world::with(is_over) && now < Timestamp(0) + STORM + SETTLING {
            now = now + Duration::from_secs(1);
            world::run_until(now).await;
        }
        let world = WORLD.take().unwrap();
        let verdict = judge(&world);
        let story = if verdict.is_ok() { String::new() } else { world.story() };
        Played { verdict, journal: to_json(&world.entries), met: world.met, story }
    })
}

fn judge(world: &World) -> Result<(), Breach> {
    world.breach.clone().map_or(Ok(()), Err)?;
    promises::check(&world.trails(), &world.running())?;
    check_nothing_is_doubled(world)?;
    family::check(world)?;
    family::check_budgets(world)?;
    batch::check(world)?;
    origin::check(world)?;
    faults::check_losses_had_a_cause(world)
}

/// No two runs have one alias, and no request that was sent once is journaled twice.
fn check_nothing_is_doubled(world: &World) -> Result<(), Breach> {
    let aliases = world.records.values().map(|record| record.run().spec().alias.to_string());
    let requests =
        world.entries.iter().map(|(run, entry)| format!("{} to {run}", entry.cause.actor));
    let mut seen = BTreeSet::new();
    for what in aliases.chain(requests.filter(|request| request.starts_with(user::ONE_SHOT))) {
        require(seen.insert(what.clone()), Promise::NothingAcknowledgedIsLost, || {
            format!("{what} is stored twice")
        })?;
    }
    Ok(())
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("HEXFLEET_SEEDS") else { return SEEDS };
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("HEXFLEET_SEEDS must look like 0..2000")
}

/// Counts what a seed has met, so that a world which grows too kind is noticed.
fn survive(seed: u64, met: &mut BTreeMap<&'static str, usize>) {
    let Played { verdict, met: troubles, story, .. } = play(seed, None);
    if let Err((promise, how)) = verdict {
        let next = seed + 1;
        panic!(
            "{story}\n{promise:?} is broken: {how}\nTo repeat this: HEXFLEET_SEEDS={seed}..{next}"
        );
    }
    troubles.iter().for_each(|what| *met.entry(what).or_default() += 1);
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
        "a run that was made twice",
        "a read that denied a stored entry",
        "a merge",
        "a batch",
        "a command to a batch",
        "a wait for a turn to merge",
        "a push race",
        "a push whose answer was lost",
        "a look for a push in doubt",
    ];
    // A few seeds, as when a failure is repeated, cannot meet them all.
    if seeds().count() >= SEEDS.count() {
        for trouble in troubles {
            assert!(
                met.get(trouble) >= Some(&(seeds().count() / 40)),
                "too few seeds met {trouble}"
            );
        }
    }
}

#[test]
fn a_seed_repeats_exactly() {
    let journals = || (0..6).map(|seed| play(seed, None).journal).collect::<Vec<_>>();
    // Another thread has other hash keys, and another state of tokio's own generator.
    let (first, second) = (journals(), std::thread::spawn(journals).join().unwrap());
    assert!(first == second);
    assert_eq!(BTreeSet::from_iter(&first).len(), first.len());
}

#[test]
fn the_removal_of_each_safeguard_is_caught() {
    // The search begins at a seed that is known to need the safeguard, and goes on if that no longer does.
    for (safeguard, expected, from) in [
        (Safeguard::CompareAndSet, Promise::NothingAcknowledgedIsLost, 1),
        (Safeguard::RecognisingOwnEntries, Promise::NothingAcknowledgedIsLost, 13),
        (Safeguard::IgnoringRepeatedRequests, Promise::NothingAcknowledgedIsLost, 38),
        (Safeguard::FamilyBudget, Promise::NoBoundIsExceeded, 20),
        (Safeguard::RefusingClosedAttempts, Promise::OneResultPerAttempt, 22),
        (Safeguard::ForgivingOutages, Promise::NothingAcknowledgedIsLost, 39),
        (Safeguard::TurnsToMerge, Promise::MergesTakeTurns, 30),
        (Safeguard::ResendingAssignments, Promise::NothingAcknowledgedIsLost, 9),
        (Safeguard::IgnoringRepeatedAssignments, Promise::OneResultPerAttempt, 2),
        (Safeguard::ResendingReports, Promise::EveryRunEndsOrSaysWhy, 3),
    ] {
        let breach = |seed| Some((seed, play(seed, Some(safeguard)).verdict.err()?));
        let caught =
            (from..from + 1000).filter_map(breach).find(|(_, (promise, _))| *promise == expected);
        let (seed, (_, how)) = caught.unwrap_or_else(|| panic!("no seed needs {safeguard:?}"));
        assert_eq!(play(seed, None).verdict, Ok(()), "seed {seed} fails with {safeguard:?} too");
        println!("without {safeguard:?}, seed {seed} breaks {expected:?}: {how}");
    }
}
