//! Starting a retry.

use std::time::SystemTime;

use super::Target::AtMost;
use super::{flushing_fleet, medians_of, print_row, time_of};
use crate::rig::{HEXFLEET, Project, whole_machine};

/// Each is timed until its first step begins.
fn retries_beside_runs(project: &Project, place: &str) {
    let (mark, mended) = (project.home().join("started"), project.home().join("mended"));
    let step = format!("touch {}; test ! -e {}", mark.display(), mended.display());
    project.graph(&format!(
        "a: {{command: {{run: [sh, -c, '{step}']}}, on: {{passed: a, failed: end}}}}"
    ));
    let earlier_runs = [10, 10_000].map(|steps| {
        let (name, bound) = (format!("of-{steps}-steps"), format!("visits={steps}"));
        let run = project
            .command(HEXFLEET)
            .args(["run", "g", "--name", &name, "--budget", &bound])
            .output();
        assert_eq!(run.unwrap().status.code(), Some(4));
        (name, steps)
    });
    project.write("../mended", "");

    let time_to_step = |args: &[&str]| {
        let start = SystemTime::now();
        time_of(project.command(HEXFLEET).args(args));
        mark.metadata().unwrap().modified().unwrap().duration_since(start).unwrap()
    };
    for (name, steps) in earlier_runs {
        let earlier = project.status(&name);
        let earlier = earlier["run_id"].as_str().unwrap();
        let (retry, run) =
            medians_of(15, || time_to_step(&["retry", earlier]), || time_to_step(&["run", "g"]));
        let work = format!("Starting a retry {place} after {steps} steps, beside a run");
        print_row(&work, retry, run, AtMost(1.0));
    }
}

#[test]
#[ignore = "a benchmark"]
fn on_a_fleet() {
    let _machine = whole_machine();
    let fleet = flushing_fleet();
    let _runner = fleet.quick_runner("quick", "1");
    retries_beside_runs(&fleet.project(), "on a fleet");
}

#[test]
#[ignore = "a benchmark"]
fn locally() {
    let _machine = whole_machine();
    retries_beside_runs(&Project::new(), "locally");
}
