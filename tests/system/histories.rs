//! The seeded histories of `tests/histories`, locally and on a fleet that they start themselves.

use crate::rig::*;

fn histories_pass(which: &[&str]) {
    let _machine = whole_machine();
    let project = Project::new();
    let jobs = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8).to_string();
    let mut command = project.command(in_repository("tests/histories/run"));
    command.args(["--bin", HEXFLEET, "--jobs", jobs.as_str()]).args(which);
    let report = Process::start(&mut command).succeeds_in_the_end().stdout();
    println!("{report}");
    assert_mentions(&report, &[" passed, 0 failed"]);
}

#[test]
fn every_known_situation() {
    histories_pass(&["--quick"]);
}

#[test]
#[ignore = "plays 500 histories; `make chaos` runs it"]
fn many_histories() {
    histories_pass(&["--count", "500"]);
}
