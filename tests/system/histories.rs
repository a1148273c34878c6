//! The seeded histories of `tests/histories`, locally and on a fleet that they start themselves.

use crate::rig::*;

fn histories_pass(which: &[&str], jobs: usize) {
    let project = Project::new();
    let mut command = project.command(in_repository("tests/histories/run"));
    command.args(["--bin", HEXFLEET, "--jobs", &jobs.to_string()]).args(which);
    let report = Process::start(&mut command).succeeds_in_the_end().stdout();
    println!("{report}");
    assert_mentions(&report, &[" passed, 0 failed"]);
}

fn all_processors() -> usize {
    std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8)
}

#[test]
fn the_histories_that_meet_the_most_situations() {
    let _machine = shared_machine();
    histories_pass(&["--quick", "--count", "3"], 1);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_every_known_situation() {
    let _machine = whole_machine();
    histories_pass(&["--quick"], all_processors());
}

#[test]
#[ignore = "plays 500 histories; `make chaos` runs it"]
fn many_histories() {
    let _machine = whole_machine();
    histories_pass(&["--count", "500"], all_processors());
}
