//! Runners that are drained, shut down, restarted, or in trouble.

use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::*;

fn start_gated_run(project: &Project, gate: &Gate) -> String {
    project
        .one_script()
        .detach(&format!("echo $HEX_ATTEMPT_ID >> notes.txt; {}", gate.in_busybox()))
}

/// What `runners` says of `name`, once that is in trouble. A run that waits must say the same.
#[track_caller]
fn trouble_of(project: &Project, name: &str, run: &str) -> String {
    let trouble =
        text(&project.runner_when(name, |runner| runner["trouble"].is_string())["trouble"])
            .to_owned();
    assert_mentions(
        &project.hexfleet(&["runners"]).exits(0).stdout(),
        &["in trouble", "takes no work: "],
    );
    project.status_when(run, |status| status["waiting_for"].to_string().contains("takes no work"));
    trouble
}

#[test]
fn a_drained_runner_finishes_and_takes_no_more_even_after_restarts() {
    let _machine = shared_machine();
    let (mut fleet, gate) = (Fleet::start(), Gate::new());
    let (project, mut runner) = (fleet.project(), fleet.runner("only", &[]));
    let (first, held) = (start_gated_run(&project, &gate), gate.arrival());

    assert_mentions(
        &project.hexfleet(&["runners", "drain", "onyl"]).exits(2).stderr(),
        &["these are: only"],
    );
    let draining = project.hexfleet(&["runners", "drain", "only", "--wait"]);
    project.runner_when("only", |runner| runner["draining"] == true);
    let second = project.detach("true");
    assert_eq!(draining.stdout(), "");
    drop(held);
    assert_mentions(&draining.exits(0).stdout(), &["holds 0 attempts"]);
    assert_eq!(column(&project.wait(&first, 0), "state"), json!(["completed"]));

    runner.kill();
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    let _restarted = fleet.runner("only", &[]);
    let waiting = project.status_when(&second, |status| {
        status["waiting_for"].to_string().contains("only is draining")
    });
    assert_eq!(waiting["attempts"], 0);
    project.hexfleet(&["runners", "undrain", "only"]).exits(0);
    project.wait(&second, 0);
}

#[test]
fn a_drain_waits_for_the_attempts_of_a_runner_that_has_fallen_silent() {
    let _machine = shared_machine();
    // A silent runner is listed only until its lease lapses, and two verbs must find it by then.
    let (fleet, gate) = (Fleet::with_lease("20s"), Gate::new());
    let (project, mut runner) = (fleet.project(), fleet.runner("only", &[]));
    let (run, _held) = (project.one_script().detach(&gate.in_busybox()), gate.arrival());
    runner.kill();
    project.runner_when("only", |runner| runner["trouble"].to_string().contains("silent for"));
    project.hexfleet(&["runners", "drain", "only", "--wait"]).exits(0);
    project.status_when(&run, |status| status["history"][0]["state"] == "lost");
}

#[test]
fn a_drain_can_hand_work_on_at_once() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _first) = (fleet.project(), fleet.runner("first", &[]));
    let (run, _held) = (start_gated_run(&project, &gate), gate.arrival());
    let _second = fleet.runner("second", &[]);

    project.hexfleet(&["runners", "drain", "first", "--now", "--wait"]).exits(0);
    drop(gate.arrival());
    let status = project.wait(&run, 0);
    assert_eq!(column(&status, "state"), json!(["handed_back", "completed"]));
    assert_eq!(column(&status, "runner"), json!(["first", "second"]));
    assert_eq!(project.after_apply(&run, "cat notes.txt"), "start\natt_1\natt_2\n");
}

#[test]
fn with_a_grace_period_sigterm_lets_attempts_finish() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, runner) = (fleet.project(), fleet.runner("only", &["--grace", "10m"]));
    let (run, held) = (start_gated_run(&project, &gate), gate.arrival());

    runner.signal(Signal::TERM);
    project.runner_when("only", |runner| runner["draining"] == true);
    let later = project.detach("true");
    drop(held);
    runner.exits(0);
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(["completed"]));
    assert_eq!(project.status(&later)["attempts"], 0);
}

#[test]
fn a_restarted_runner_removes_its_own_containers_and_no_others() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::with_lease("4s"), Gate::new());
    let (project, mut first) = (fleet.project(), fleet.runner("first", &["--slots", "1"]));
    let (run, _held) = (start_gated_run(&project, &gate), gate.arrival());
    let _second = fleet.runner("second", &["--slots", "1"]);
    let (other, held) = (start_gated_run(&project, &gate), gate.arrival());

    // A container that is frozen cannot end by itself.
    let leftover = containers_of(&project.status(&run));
    docker(&["pause", &leftover]);
    first.kill();
    let _restarted = fleet.runner("first", &[]);
    assert!(!docker(&["ps", "--all", "--quiet"]).contains(&leftover));

    drop(held);
    drop(gate.arrival());
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(["lost", "completed"]));
    assert_eq!(column(&project.wait(&other, 0), "state"), json!(["completed"]));
}

#[test]
fn a_restarted_runner_ends_processes_that_lost_their_shim() {
    let _machine = shared_machine();
    let (fleet, marker) = (Fleet::start(), format!("600.{}", fastrand::u32(..)));
    let (project, mut runner) = (fleet.project(), fleet.runner("only", &["--executor", "process"]));
    let run = project.one_script().detach(&format!("setsid sleep {marker} & kill -KILL $PPID"));
    project.status_when(&run, |status| status["history"][0]["state"] == "lost");
    project.hexfleet(&["cancel", &run]).exits(0);
    project.wait(&run, 5);
    runner.kill();
    assert!(!processes_with(&marker).is_empty());

    let _restarted = fleet.runner("only", &["--executor", "process"]);
    eventually("the leftovers to end", || processes_with(&marker).is_empty().then_some(()));
}

#[test]
fn past_its_cap_a_runner_drops_warm_workspaces_and_then_the_attempt_that_fills_it() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--max-disk", "40m"]));
    let workspace =
        |status: &Value| fleet.dir().join("only/workspaces").join(text(&status["uuid"]));
    project.write(".gitignore", "cache\n");
    project.graph(
        "a: {agent: {prompt: '{{prompt}}'}, on: {done: b}}
         b: {human: {prompt: 'Go on?'}, on: {yes: c}}
         c: {agent: {prompt: 'ls cache; cat notes.txt'}, on: {done: end}}",
    );
    let [older, newer] = [(); 2].map(|()| {
        let run = project.detach("echo work >> notes.txt; head -c 25000000 /dev/zero > cache");
        project.status_when(&run, |status| status["question"].is_string())
    });
    eventually("the older workspace to go", || (!workspace(&older).exists()).then_some(()));
    let results = [newer, older].map(|status| {
        project.hexfleet(&["respond", text(&status["run_id"]), "yes"]).exits(0);
        project.wait(text(&status["run_id"]), 0)["result"].clone()
    });
    assert_eq!(results, ["cache\nstart\nwork", "start\nwork"]);

    let fill = format!(
        "test $HEX_ATTEMPT_ID = att_2 && exit; head -c 60000000 /dev/zero > cache; {}",
        gate.in_busybox()
    );
    let status = project.one_script().run(&fill, 0);
    assert_eq!(column(&status, "state"), json!(["lost", "completed"]));
    assert_mentions(
        text(&status["history"][0]["error"]),
        &["of its runner's disk", "--max-disk is 40.0 MiB"],
    );
}

#[test]
fn a_runner_that_is_short_of_disk_takes_no_work() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--min-free", "900t"]));
    let run = project.one_script().detach("true");
    assert_mentions(&trouble_of(&project, "only", &run), &["short of disk", "--min-free"]);
    assert_eq!(project.status(&run)["attempts"], 0);
}

#[test]
fn a_runner_that_has_lost_docker_takes_no_work_until_it_is_back() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, socket) = (fleet.project(), fleet.dir().join("docker.sock"));
    symlink(docker_socket(), &socket).unwrap();
    let _runner = Fleet::ready(
        fleet.runner_command("only").env("DOCKER_HOST", format!("unix://{}", socket.display())),
    );

    fs_err::remove_file(&socket).unwrap();
    project.runner_when("only", |runner| runner["trouble"].is_string());
    let run = project.one_script().detach("true");
    assert_mentions(&trouble_of(&project, "only", &run), &["cannot use Docker"]);
    symlink(docker_socket(), &socket).unwrap();
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(["completed"]));
}

#[test]
fn a_runner_that_keeps_failing_to_start_attempts_rests() {
    let _machine = shared_machine();
    let (fleet, other) = (Fleet::start(), Fleet::start());
    let _confused =
        Fleet::ready(fleet.runner_command("confused").env("HEXFLEET_SERVER", &other.server));
    let project = fleet.project();
    let run = project.one_script().detach("true");
    assert_mentions(
        &trouble_of(&project, "confused", &run),
        &["3 attempts in a row could not start", "--server and --nats"],
    );

    let _sound = fleet.runner("sound", &[]);
    assert_eq!(
        column(&project.wait(&run, 0), "runner"),
        json!(["confused", "confused", "confused", "sound"])
    );
}

#[test]
fn a_runner_that_hears_nats_but_cannot_reach_its_coordinator_takes_no_work() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, (mut replica, server)) = (fleet.project(), fleet.replica());
    let _runner = Fleet::ready(fleet.runner_command("only").env("HEXFLEET_SERVER", &server));
    replica.kill();
    project.runner_when("only", |runner| runner["trouble"].is_string());
    let run = project.one_script().detach("true");
    assert_mentions(&trouble_of(&project, "only", &run), &["cannot reach the coordinator"]);
}
