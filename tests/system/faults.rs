//! Processes that die, freeze or are told to stop while an attempt is in flight.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::*;

const LEASE: (&str, Duration) = ("4s", Duration::from_secs(4));

/// `b` shows the files that it starts from, edits them, and waits at the gate.
fn start_gated_run(project: &Project, gate: &Gate) -> String {
    project.graph(
        "a: {agent: {prompt: 'echo a >> notes.txt'}, on: {done: b}}
         b: {agent: {prompt: '{{prompt}}'}, on: {done: end}, budget: {visits: 1}}",
    );
    project.detach(&format!(
        "cat notes.txt; echo $HEX_ATTEMPT_ID >> notes.txt; {}; echo through",
        gate.in_busybox()
    ))
}

fn applied_notes(project: &Project, run: &str) -> String {
    project.after_apply(run, "cat notes.txt")
}

#[track_caller]
fn assert_repeated_from_the_files_before(status: &Value, project: &Project, run: &str) {
    assert_eq!(column(status, "state"), json!(["completed", "lost", "completed"]));
    assert_eq!(column(status, "runner"), json!(["first", "first", "second"]));
    assert_eq!(column(status, "visit"), json!([1, 1, 1]));
    assert_eq!(status["result"], "start\na\nthrough");
    assert_eq!(applied_notes(project, run), "start\na\natt_3\n");
}

#[test]
fn a_killed_runners_attempt_is_repeated_elsewhere() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::with_lease(LEASE.0), Gate::new());
    let (project, mut first) = (fleet.project(), fleet.runner("first", &[]));
    let run = start_gated_run(&project, &gate);

    let _held = gate.arrival();
    first.kill();
    eventually("its container to end by itself", || {
        containers_of(&project.status(&run)).is_empty().then_some(())
    });
    let _second = fleet.runner("second", &[]);
    drop(gate.arrival());

    assert_repeated_from_the_files_before(&project.wait(&run, 0), &project, &run);
}

#[test]
fn a_late_report_changes_nothing() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::with_lease(LEASE.0), Gate::new());
    let (project, mut first) = (fleet.project(), fleet.runner("first", &[]));
    let run = start_gated_run(&project, &gate);

    let held = gate.arrival();
    first.signal(Signal::STOP);
    drop(held);
    let _second = fleet.runner("second", &[]);
    let repeat = gate.arrival();

    let before = project.hexfleet(&["events", &run]).exits(0).stdout();
    first.signal(Signal::CONT);
    first.wait_for("att_2: already closed");
    assert_eq!(project.hexfleet(&["events", &run]).exits(0).stdout(), before);

    drop(repeat);
    assert_repeated_from_the_files_before(&project.wait(&run, 0), &project, &run);
}

/// The attempt is still at the gate when the outage ends, or has finished during it.
fn outage_costs_no_work(kill: fn(&mut Fleet), restart: fn(&mut Fleet)) {
    let _machine = shared_machine();
    let (mut fleet, gates) = (Fleet::with_lease(LEASE.0), [Gate::new(), Gate::new()]);
    let (projects, _runner) = ([fleet.project(), fleet.project()], fleet.runner("first", &[]));
    let runs = [0, 1].map(|n| start_gated_run(&projects[n], &gates[n]));
    let [during, after] = gates.each_ref().map(Gate::arrival);
    let mut follower = projects[0].hexfleet(&["logs", &runs[0], "--follow"]);
    follower.wait_for("att_2");

    kill(&mut fleet);
    let down = Instant::now();
    drop(during);
    eventually("two leases to pass", || (down.elapsed() > 2 * LEASE.1).then_some(()));
    restart(&mut fleet);

    assert_mentions(&follower.exits(0).stdout(), &["through"]);
    let up = Instant::now();
    eventually("another lease to pass", || (up.elapsed() > LEASE.1).then_some(()));
    drop(after);
    for (project, run) in projects.iter().zip(&runs) {
        assert_eq!(column(&project.wait(run, 0), "state"), json!(["completed", "completed"]));
        assert_eq!(applied_notes(project, run), "start\na\natt_2\n");
    }
}

#[test]
fn an_attempt_outlives_the_coordinator() {
    outage_costs_no_work(|fleet| fleet.coordinator.kill(), Fleet::restart_coordinator);
}

#[test]
fn an_attempt_outlives_nats() {
    outage_costs_no_work(|fleet| fleet.nats.kill(), Fleet::restart_nats);
}

#[test]
fn a_report_outlives_its_runner() {
    let _machine = shared_machine();
    let (mut fleet, gate) = (Fleet::start(), Gate::new());
    let (project, mut runner) = (fleet.project(), fleet.runner("only", &[]));
    let run = project
        .one_script()
        .detach(&format!("{}; echo through | tee notes.txt", gate.in_busybox()));
    let report = fleet
        .dir()
        .join(format!("only/attempts/{}.att_1/report.json", text(&project.status(&run)["uuid"])));

    let held = gate.arrival();
    fleet.coordinator.kill();
    drop(held);
    eventually("the report to be parked", || {
        serde_json::from_slice::<Value>(&fs_err::read(&report).ok()?).ok()
    });
    runner.kill();
    fleet.restart_coordinator();
    let _restarted = fleet.runner("only", &[]);

    assert_eq!(column(&project.wait(&run, 0), "result"), json!(["through"]));
    assert_eq!(project.json(&["logs", &run])["attempts"][0]["stdout"], "through\n");
    assert_eq!(applied_notes(&project, &run), "through\n");
}

#[test]
fn a_runner_that_is_told_to_stop_hands_its_work_on() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, first) = (fleet.project(), fleet.runner("first", &[]));
    let run = start_gated_run(&project, &gate);

    let _held = gate.arrival();
    first.signal(Signal::TERM);
    first.exits(0);
    let _second = fleet.runner("second", &[]);
    drop(gate.arrival());

    assert_eq!(
        column(&project.wait(&run, 0), "state"),
        json!(["completed", "handed_back", "completed"])
    );
    assert_eq!(applied_notes(&project, &run), "start\na\natt_2\natt_3\n");
}

#[test]
fn a_second_coordinator_serves_at_once_and_leads_when_the_first_dies() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    fleet.coordinator.wait_for("this coordinator leads");
    let (mut replica, server) = fleet.replica();
    let project = fleet.project().with("HEXFLEET_SERVER", &server);
    let _runner = Fleet::ready(fleet.runner_command("only").env("HEXFLEET_SERVER", &server));

    assert_eq!(project.one_script().run("echo one", 0)["result"], "one");
    assert!(!replica.stderr().contains("leads"));
    fleet.coordinator.kill();
    assert_eq!(project.run("echo two", 0)["result"], "two");
    replica.wait_for("this coordinator leads");
}

#[test]
fn cancel_stops_an_attempt_and_keeps_its_work() {
    let _machine = shared_machine();
    cancel_within(*PATIENCE);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_cancel_stops_an_attempt_within_two_seconds() {
    let _machine = whole_machine();
    cancel_within(Duration::from_secs(2));
}

fn cancel_within(bound: Duration) {
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    for stubborn in ["", "trap '' TERM;"] {
        let run = project
            .one_script()
            .detach(&format!("{stubborn} echo half > work.txt; {}", gate.in_busybox()));
        let _held = gate.arrival();

        let asked = Instant::now();
        project.hexfleet(&["cancel", &run]).exits(0);
        project.hexfleet(&["wait", &run]).exits(5);
        let took = asked.elapsed();
        println!("cancelled in {took:?} ({stubborn:?})");
        assert!(took < bound);

        assert_eq!(containers_of(&project.status(&run)), "");
        assert_eq!(
            project.sh(&format!("$HEXFLEET fetch {run} > /dev/null; git show hex/{run}:work.txt")),
            "half\n"
        );
    }
}

#[test]
fn ctrl_c_stops_the_attempt_and_pauses_but_a_closed_terminal_does_not() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    let script = format!("echo $HEX_ATTEMPT_ID >> notes.txt; {}", gate.in_busybox());

    let mut watching = project.one_script().hexfleet(&["run", "g", "-p", &script]);
    let (run, _held) = (watching.wait_for("run "), gate.arrival());
    watching.signal(Signal::INT);
    assert_mentions(&watching.exits(6).stdout(), &["paused", "hexfleet resume"]);

    let resumed = project.hexfleet(&["resume", &run]);
    let held = gate.arrival();
    resumed.signal(Signal::HUP);
    drop((resumed, held));
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(["stopped", "completed"]));
    assert_eq!(applied_notes(&project, &run), "start\natt_1\natt_2\n");
}

#[test]
fn a_container_that_is_stopped_from_outside_gives_no_result() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    let check = format!("trap 'exit 0' TERM; {}; exit 1", gate.in_busybox());
    let run = project
        .graph(&format!("a: {{command: {{run: [sh, -c, \"{check}\"]}}, on: {{passed: end}}}}"))
        .detach("");

    let _held = gate.arrival();
    docker(&["stop", &containers_of(&project.status(&run))]);
    drop(gate.arrival());
    let status = project.wait(&run, 1);
    assert_eq!(
        (column(&status, "state"), column(&status, "signal")),
        (json!(["lost", "completed"]), json!([null, "failed"]))
    );
}
