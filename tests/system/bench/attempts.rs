//! All that goes on around a check that does nothing.

use std::process::Command;
use std::time::Duration;

use super::Target::AtMost;
use super::{checks_in_a_row, flushing_fleet, medians_of, print_row, time_of};
use crate::rig::{BUSYBOX, HEXFLEET, Project, column, whole_machine};

#[test]
#[ignore = "a benchmark"]
fn a_local_step() {
    const STEPS: u32 = 200;
    let _machine = whole_machine();
    let step_of = |program| {
        let project = Project::new();
        checks_in_a_row(&project, STEPS as usize, "['true']");
        time_of(project.command(program).args(["run", "g"])) / STEPS
    };
    let (ours, theirs) = medians_of(5, || step_of(HEXFLEET), || step_of("hex"));
    print_row("A local step, beside hex 0.1.2", ours, theirs, AtMost(0.5));
}

#[test]
#[ignore = "a benchmark"]
fn a_warm_docker_attempt() {
    const STEPS: u32 = 10;
    let _machine = whole_machine();
    let fleet = flushing_fleet();
    let (_runner, project) = (fleet.runner("docker", &[]), fleet.project());
    checks_in_a_row(&project, 1 + STEPS as usize, "['true']");

    // The first attempt is the cold one.
    let attempt = || {
        let ends = column(&project.run("", 0), "ended_at_ms");
        let end = |n: u32| Duration::from_millis(ends[n as usize].as_u64().unwrap());
        (end(STEPS) - end(0)) / STEPS
    };
    let mut docker = Command::new("docker");
    docker.args(["run", "--rm", "--network", "host", BUSYBOX, "true"]);
    let bare = || (0..STEPS).map(|_| time_of(&mut docker)).sum::<Duration>() / STEPS;
    let (ours, bare) = medians_of(5, attempt, bare);
    print_row("A warm Docker attempt, beside `docker run --rm`", ours, bare, AtMost(1.1));
}
