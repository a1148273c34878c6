//! The corpus in `tests/conformance`, locally and on a fleet.

use crate::rig::*;

pub(crate) fn corpus_passes(project: &Project, flags: &[&str]) {
    for cases in ["cases", "corrected"] {
        let mut command = project.command(in_repository("tests/conformance/run"));
        command
            .args(flags)
            .args(["--bin", HEXFLEET, "--cases"])
            .arg(in_repository("tests/conformance").join(cases));
        let report = Process::start(&mut command).succeeds_in_the_end().stdout();
        println!("{cases}: {report}");
        assert_mentions(&report, &[" passed, 0 failed"]);
    }
}

fn passes_on_a_fleet(executor: &str, flags: &[&str]) {
    let fleet = Fleet::start();
    let _runners =
        ["one", "two"].map(|name| fleet.runner(name, &["--executor", executor, "--slots", "4"]));
    corpus_passes(&fleet.project(), flags);
}

#[test]
fn locally() {
    let _machine = shared_machine();
    corpus_passes(&Project::new(), &["-j", "3"]);
}

#[test]
fn a_sample_on_a_fleet_of_containers() {
    let _machine = shared_machine();
    passes_on_a_fleet("docker", &["-j", "2", "--every", "10"]);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_on_a_fleet_of_processes() {
    let _machine = whole_machine();
    passes_on_a_fleet("process", &["-j", "6"]);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_on_a_fleet_of_containers() {
    let _machine = whole_machine();
    passes_on_a_fleet("docker", &["-j", "6"]);
}
