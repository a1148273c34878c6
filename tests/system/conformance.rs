//! The corpus in `tests/conformance`, locally and on a fleet.

use crate::rig::*;

pub(crate) fn corpus_passes(project: &Project, flags: &[&str]) {
    for cases in ["cases", "corrected"] {
        let mut command = project.command(in_repository("tests/conformance/run"));
        command
            .args(flags)
            .args(["--bin", HEXFLEET, "-j", "6", "--cases"])
            .arg(in_repository("tests/conformance").join(cases));
        let report = Process::start(&mut command).succeeds_in_the_end().stdout();
        println!("{cases}: {report}");
        assert_mentions(&report, &[" passed, 0 failed"]);
    }
}

fn passes_on_a_fleet(executor: &str) {
    let _machine = whole_machine();
    let fleet = Fleet::start();
    let _runners =
        ["one", "two"].map(|name| fleet.runner(name, &["--executor", executor, "--slots", "4"]));
    corpus_passes(&fleet.project(), &[]);
}

#[test]
fn locally() {
    let _machine = whole_machine();
    corpus_passes(&Project::new(), &[]);
}

#[test]
fn on_a_fleet_of_processes() {
    passes_on_a_fleet("process");
}

#[test]
fn on_a_fleet_of_containers() {
    passes_on_a_fleet("docker");
}
