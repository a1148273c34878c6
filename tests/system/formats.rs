//! What earlier releases stored, in `tests/formats`.

use serde_json::json;

use crate::rig::*;

const RUN: &str = "2026-12-25-paused";

fn opens_whole_and_goes_on(project: &Project) {
    let status = project.status(RUN);
    assert_eq!(
        json!([status["status"], status["question"], status["pending_steer"]]),
        json!(["paused", "Ship it?", ["hint"]])
    );
    assert_eq!(column(&status, "signal"), json!(["done", "failed", "done", "passed"]));
    assert_eq!(project.json(&["logs", RUN])["attempts"][1]["steps"][0]["stdout"], "start\nround\n");
    assert_mentions(text(&project.json(&["diff", RUN])["diff"]), &[" start\n+round\n+round\n"]);

    project.hexfleet(&["respond", RUN, "yes"]).exits(0);
    assert_eq!(project.json(&["resume", RUN])["result"], "2");
}

#[test]
fn a_local_run_of_format_1() {
    let _machine = shared_machine();
    let project = Project::new();
    let stored = in_repository("tests/formats/1/local").join(RUN);
    // A first run makes the project's folder.
    project.one_script().sh(&format!(
        "$HEXFLEET run g -p true; cp -r '{}' ~/.local/state/hexfleet/projects/*/",
        stored.display()
    ));
    opens_whole_and_goes_on(&project);
}

fn fleet_with(messages: &str) -> Fleet {
    let mut fleet = Fleet::start();
    fleet.coordinator.kill();
    let mut messages: Vec<_> = fs_err::read_dir(in_repository(messages))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    messages.sort();
    for path in messages {
        let (_, subject) = path.file_name().unwrap().to_str().unwrap().split_once('-').unwrap();
        fleet.store(subject, fs_err::read(&path).unwrap());
    }
    fleet.restart_coordinator();
    fleet
}

#[test]
fn a_fleet_run_of_format_1() {
    let _machine = shared_machine();
    let fleet = fleet_with("tests/formats/1/fleet");
    let _runner = fleet.runner("only", &[]);
    opens_whole_and_goes_on(&fleet.project());
}

#[test]
fn an_import_a_limit_a_drain_and_a_removal_of_format_1() {
    let _machine = shared_machine();
    let fleet = fleet_with("tests/formats/1/fleet-upkeep");
    let (project, _runners) =
        (fleet.project(), ["retired", "new"].map(|name| fleet.runner(name, &[])));
    assert_eq!(project.runner_when("retired", |_| true)["draining"], true);
    assert_eq!(project.json(&["runs"])["runs"].as_array().unwrap().len(), 2);
    assert_eq!(column(&project.status("limited"), "state"), json!(["limited", "completed"]));
    opens_whole_and_goes_on(&project);
}

#[test]
fn an_export_of_format_1() {
    let _machine = shared_machine();
    let (project, file) = (Project::new(), in_repository("tests/formats/1/paused.hexrun"));
    project
        .hexfleet(&["import", file.to_str().unwrap(), "--executor", "docker", "--image", BUSYBOX])
        .exits(0);
    opens_whole_and_goes_on(&project);
}

#[test]
fn a_login_tokens_a_secret_a_share_a_batch_and_pruned_spend_of_format_1() {
    let _machine = shared_machine();
    let fleet = fleet_with("tests/formats/1/fleet-team");
    let (alice, _runner) = (Project::new(), fleet.runner("only", &[]));
    let logins = fs_err::read_to_string(in_repository("tests/formats/1/logins.json")).unwrap();
    alice.write(
        "../.config/hex/logins.json",
        logins.replace("http://127.0.0.1:17999", &fleet.server),
    );

    assert_eq!(
        each(&fleet.project().json(&["token", "list"])["tokens"], "state"),
        json!(["active", "revoked"])
    );
    assert_eq!(each(&alice.json(&["pool"])["people"], "weight"), json!([2]));
    assert_eq!(alice.wait_batch("night", 4)["counts"]["succeeded"], 2);
    alice.json(&["batch", "resume", "night", "--batch-budget", "usd=none"]);
    assert_eq!(alice.status("last")["result"], "dummy-value".len().to_string());
    assert_eq!(alice.json(&["usage"])["by_person"]["alice"]["cost_micro_usd"], 1_200_000);
}

#[test]
fn access_rules_and_the_audit_log_cover_what_format_1_stored() {
    let _machine = shared_machine();
    let fleet = fleet_with("tests/formats/1/fleet-team");
    let (admin, carol) = (fleet.project(), fleet.person("carol", "member"));
    let run = "2026-12-26-g-909e7679";
    let sight = || {
        let (runs, usage) = (carol.json(&["runs", "--everyone"]), carol.json(&["usage"]));
        json!([each(&runs["runs"], "run_id"), usage["total"]["cost_micro_usd"]])
    };
    // The spend is that of two pruned runs.
    assert_eq!(sight(), json!([[run], 800_000]));

    admin.json(&["access", "set", "*"]);
    assert_eq!(sight(), json!([[], null]));
    assert_mentions(&carol.refusal(&["export", run]), &["no run is called"]);
    admin.json(&["access", "set", "*", "--read", "carol"]);
    assert_eq!(sight(), json!([[run], 800_000]));
    admin.json(&["pause", run]);
    carol.json(&["export", run]);

    let starts = crate::people::audited(&fleet, &["--action", "start", "--run", "night"]);
    assert_eq!(each(&starts, "person"), json!(["alice", "alice"]));
    assert_eq!(starts[1]["run_id"], run);
}
