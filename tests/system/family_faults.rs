//! A family whose coordinator or driver is killed.

use serde_json::{Value, json};

use crate::rig::*;

const UNITS: usize = 40;

fn count(project: &Project, run: &str, event: &str) -> usize {
    project.sh(&format!("$HEXFLEET events {run}")).matches(&format!(r#""type":"{event}""#)).count()
}

#[test]
fn a_family_goes_on_after_its_coordinator_is_killed() {
    let _machine = shared_machine();
    let (mut fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "2"));
    let units = json!([
        { "id": "first", "prompt": format!("echo first >> made; {}", gate.in_bash()) },
        { "id": "then", "prompt": "echo then >> made", "needs": ["first"] },
    ]);
    let run = project.spawning(&units, "").detach("");
    let held = gate.arrival();
    fleet.coordinator.kill();
    drop(held);
    fleet.restart_coordinator();

    project.wait(&run, 0);
    assert_eq!([count(&project, &run, "child_started"), count(&project, &run, "joined")], [2, 1]);
    assert_eq!(project.after_apply(&run, "cat made"), "first\nthen\n");
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_killing_the_coordinator_in_a_fork_and_in_a_join_starts_no_child_twice() {
    let _machine = whole_machine();
    let mut fleet = Fleet::start();
    let (project, starts) = (fleet.project(), fleet.dir().join("starts"));
    let unit = |n| json!({ "id": format!("u{n}"), "prompt": format!("echo {n} | tee u{n} >> {}", starts.display()) });
    project.spawning(&(0..UNITS).map(unit).collect::<Value>(), &format!("max: {UNITS}"));
    let is_about = |event: &Value, kind: &str| event.to_string().contains(kind);

    // The first child's journal is the sign that the fork is under way.
    let (run, mut created) = (project.detach(""), 0);
    fleet.live_events("0", |event| {
        created += usize::from(is_about(event, "run_created"));
        created == 2
    });
    fleet.coordinator.kill();
    let stored = fleet.messages_in("HEXFLEET_JOURNAL") as usize;
    assert!(stored < 2 * (1 + UNITS), "the fork was over, with {stored} entries");
    fleet.restart_coordinator();

    // Its runner stops as it gets the merge, so the join is surely open.
    let runner = fleet.quick_runner("only", "4");
    fleet.live_events("0", |event| event["run_id"] == run && is_about(event, "attempt_assigned"));
    runner.signal(rustix::process::Signal::STOP);
    assert_eq!(count(&project, &run, "joined"), 0);
    fleet.coordinator.kill();
    runner.signal(rustix::process::Signal::CONT);
    fleet.restart_coordinator();

    project.wait(&run, 0);
    assert_eq!(project.json(&["runs"])["runs"].as_array().unwrap().len(), 1 + UNITS);
    assert_eq!(
        [count(&project, &run, "child_started"), count(&project, &run, "joined")],
        [UNITS, 1]
    );
    let each_once: String = (0..UNITS).map(|n| format!("{n}\n")).collect();
    assert_eq!(project.sh(&format!("sort -n {}", starts.display())), each_once);
    assert_eq!(project.after_apply(&run, "cat u* | sort -n"), each_once);
}

#[test]
fn a_local_family_whose_driver_was_killed_is_resumed_or_cancelled_as_one() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    project.spawning(&json!([
        { "id": "done", "prompt": "echo once >> done" },
        { "id": "cut", "prompt": format!("echo try >> cut; {}", gate.in_bash()), "needs": ["done"] },
    ]), "");
    let crash = || {
        let (mut driver, _held) = (project.hexfleet(&["run", "g"]), gate.arrival());
        driver.kill();
        assert_eq!(project.status("last")["status"], "crashed");
    };

    crash();
    assert_mentions(&project.refusal(&["export", "last"]), &["children that it cannot leave"]);
    assert_eq!(project.json(&["cancel", "last"])["cancelled"], true);
    assert_eq!(of_children(&project.status("last"), "state"), json!(["passed", "cancelled"]));

    crash();
    let resumed = project.hexfleet(&["resume", "last"]);
    drop(gate.arrival());
    resumed.exits(0);
    assert_eq!(project.sh("cat done cut; git worktree list | wc -l"), "once\ntry\ntry\n1\n");
}
