//! What it costs to hand out a step and to journal its result.

use std::time::Duration;

use serde_json::Value;

use super::Target::{AtLeast, AtMost};
use super::idle::IdleFleet;
use super::{Figure, floor, median_of, medians_of, print_row};
use crate::rig::{Process, Project, in_repository, whole_machine};

const TRIALS: usize = 5;

/// The times that `runs` of `steps` take, on a fleet and as bare cycles.
fn beside_the_floor(runs: usize, steps: usize) -> (Duration, Duration) {
    let idle = IdleFleet::start();
    let sample = idle.sample(steps);
    idle.add_runners(runs.div_ceil(10), 10);
    medians_of(
        TRIALS,
        || idle.time_runs(runs, steps, &sample),
        || idle.runtime.block_on(floor::cycles(&idle.fleet.nats_url, runs, steps)),
    )
}

#[test]
#[ignore = "a benchmark"]
fn one_run() {
    let _machine = whole_machine();
    let (ours, floor) = beside_the_floor(1, 500);
    print_row("Dispatch, one run", ours / 500, floor / 500, AtMost(3.0));
}

#[test]
#[ignore = "a benchmark"]
fn many_runs() {
    let _machine = whole_machine();
    let (ours, floor) = beside_the_floor(500, 20);
    let rate = |took| Figure::rate(500 * 20, took);
    print_row("Dispatch, 500 runs", rate(ours), rate(floor), AtLeast(0.4));
}

#[test]
#[ignore = "a benchmark"]
fn beside_temporal() {
    let _machine = whole_machine();
    let peer = Project::new();
    let mut script = peer.command("test-python");
    script.arg(in_repository("tests/rigs/temporal-loop")).args(["100", "10"]);
    let said = Process::start(&mut script).succeeds_in_the_end().stdout();
    let theirs: Value = serde_json::from_str(said.lines().last().unwrap()).unwrap();

    let idle = IdleFleet::start();
    let sample = idle.sample(10);
    idle.add_runners(10, 10);
    let ours = median_of(TRIALS, || idle.time_runs(100, 10, &sample));
    print_row(
        "Dispatch, 100 runs of 10 steps, beside Temporal's development server",
        Figure::rate(100 * 10, ours),
        Figure::PerSecond(theirs["steps_per_s"].as_f64().unwrap()),
        AtLeast(20.0),
    );
}

#[test]
#[ignore = "a benchmark"]
fn a_long_run() {
    let _machine = whole_machine();
    let idle = IdleFleet::start();
    let [long, short] = [10_000, 1_000].map(|steps| (steps, idle.sample(steps)));
    idle.add_runners(1, 1);
    let step_of = |(steps, sample): &(usize, _)| idle.time_runs(1, *steps, sample) / *steps as u32;
    let (long, short) = medians_of(3, || step_of(&long), || step_of(&short));
    print_row("A step in a run of 10,000, beside 1,000", long, short, AtMost(1.2));
}
