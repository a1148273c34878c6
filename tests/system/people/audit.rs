//! The audit log.

use serde_json::{Value, json};

use super::{audited, call};
use crate::board::asking;
use crate::rig::*;

fn summary(records: &Value) -> Vec<String> {
    let line = |record: &Value| {
        format!("{} {}", record["actor"].as_str().unwrap_or("?"), text(&record["action"]))
    };
    records.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn the_log_has_who_did_what_once_each_after_a_kill_and_a_prune() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let (_runner, admin) = (fleet.quick_runner("only", "1"), fleet.project());
    let [alice, bob] = ["alice", "bob"].map(|name| fleet.person(name, "member"));
    alice.sh("echo dummy-value | $HEXFLEET secret set WORD");
    admin.json(&["pool", "set", "alice", "--daily-budget", "usd=5"]);
    admin.json(&["access", "set", "*/elsewhere", "--read", "bob"]);
    let run = asking(&alice, "true");
    bob.refusal(&["cancel", &run]);
    fleet.project().with("HEXFLEET_TOKEN", "hexfleet_guess").refusal(&["runs"]);
    admin.json(&["respond", &run, "--outcome", "ship", "It looks \u{1b}[31mright"]);
    // Its records are not stored yet, and the next coordinator works them out again.
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    let (_replica, other) = fleet.replica();
    alice.wait(&run, 0);
    bob.json(&["export", &run]);
    alice.json(&["prune", &run, "--server", &other]);
    fleet.coordinator.kill();
    fleet.restart_coordinator();

    let all = audited(&fleet, &[]);
    let expected = [
        "admin token",
        "admin token",
        "alice secret",
        "admin budget",
        "admin access",
        "alice start",
        "bob refusal",
        "? refusal",
        "admin answer",
        "bob export",
        "bob download",
        "alice removal",
    ];
    assert_eq!(summary(&all), expected);
    assert!(
        !all.to_string().contains("dummy-value") && !all.to_string().contains("hexfleet_guess")
    );
    let answer = &audited(&fleet, &["--run", &run, "--action", "answer"])[0];
    assert_eq!(json!([answer["person"], answer["run_id"]]), json!(["alice", run]));
    assert_eq!(summary(&audited(&fleet, &["--run", &run, "--action", "refusal"])), ["bob refusal"]);
    assert_mentions(text(&answer["detail"]), &["ship", "It looks"]);
    assert!(!admin.hexfleet(&["audit"]).exits(0).stdout().contains('\u{1b}'));

    assert_eq!(
        summary(&audited(&fleet, &["--person", "bob", "--since", "1h"])),
        ["admin token", "bob refusal", "bob export", "bob download"]
    );
    assert_eq!(audited(&fleet, &["--until", "1h"]), json!([]));
    assert_eq!(audited(&fleet, &["--since", "2999-01-01"]), json!([]));
    assert_mentions(&alice.refusal(&["audit"]), &["needs the role admin"]);
    assert_mentions(&admin.refusal(&["audit", "--action", "signin"]), &["sign_in"]);
}

#[test]
fn a_run_that_retention_removes_at_once_leaves_its_records() {
    let _machine = shared_machine();
    let fleet = Fleet::with("", &["--retention", "1ms"]);
    let admin = fleet.project();
    let run = admin.one_script().detach("true");
    admin.hexfleet(&["steer", &run, "left"]).exits(0);
    call(&fleet, TOKEN, "POST", &format!("/v1/runs/{run}/commands"), &json!({ "verb": "cancel" }));
    eventually("its removal", || (admin.json(&["runs"])["runs"] == json!([])).then_some(()));
    assert_eq!(
        summary(&audited(&fleet, &["--run", &run])),
        ["admin start", "admin control", "admin control", "hexfleet removal"]
    );
}
