//! The binary alone.

use serde_json::json;

use crate::rig::*;

#[test]
fn a_killed_driver_takes_its_processes_with_it_and_the_run_resumes() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    let marker = format!("sleep 8{}", std::process::id());
    project.write(
        "../work.sh",
        format!("echo $HEX_ATTEMPT_ID >> notes.txt; (setsid {marker} &); {}", gate.in_bash()),
    );
    let mut driver = project.one_script().hexfleet(&["run", "g", "-p", "sh ../work.sh"]);

    let _held = gate.arrival();
    eventually("the daemon to start", || processes_with(&marker).pop());
    assert_mentions(&project.hexfleet(&["resume", "last"]).exits(2).stderr(), &["still live"]);
    driver.kill();
    eventually("the daemon to end", || processes_with(&marker).is_empty().then_some(()));
    assert_eq!(project.status("last")["status"], "crashed");

    // As if the power had failed in mid-write.
    project.sh(
        r#"printf '{"format":1,"se' | tee -a ~/.local/state/hexfleet/projects/*/*/journal.jsonl"#,
    );
    let resumed = project.hexfleet(&["resume", "last"]);
    drop(gate.arrival());
    resumed.exits(0);
    assert_eq!(column(&project.status("last"), "state"), json!(["lost", "completed"]));
    assert_eq!(project.sh("cat notes.txt"), "start\natt_1\natt_2\n");
    assert_eq!(processes_with(&marker), [""; 0]);
}

#[test]
fn a_detached_run_can_be_followed_answered_and_diffed() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    project.graph("a: {agent: {prompt: '{{prompt}}'}, on: {done: b}}\nb: {human: {prompt: 'Ship it?'}, on: {ok: end}}");
    let run = project
        .detach(&format!("printf '\\033[2Jearly\\n'; {}; echo late | tee new.txt", gate.in_bash()));

    let (held, mut follower) = (gate.arrival(), project.hexfleet(&["logs", &run, "--follow"]));
    follower.wait_for("early");
    drop(held);
    project.status_when(&run, |status| status["question"] == "Ship it?");
    project.hexfleet(&["respond", &run, "yes"]).exits(0);

    assert_eq!(follower.exits(0).stdout(), "== att_1 a (sh)\nearly\nlate\n=> done\n");
    assert_mentions(
        &project.sh("$HEXFLEET wait last; git clean -qfdx; $HEXFLEET diff last"),
        &["succeeded", "+late"],
    );
}

#[test]
fn outside_a_repository_a_run_works_and_says_what_it_lacks() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().sh("rm -rf .git");
    assert_mentions(
        &project.hexfleet(&["run", "g", "-p", "echo x > new.txt"]).exits(0).stderr(),
        &["no snapshots"],
    );
    assert_eq!(project.sh("cat new.txt"), "x\n");
    assert_mentions(
        &project.hexfleet(&["diff", "last"]).exits(2).stderr(),
        &["outside a git repository"],
    );
}

#[test]
fn with_docker_a_local_run_works_on_a_copy() {
    let _machine = shared_machine();
    let project = Project::new();
    let run = ["run", "g", "--executor", "docker", "-p", "pwd > where"];
    assert_mentions(
        &project.one_script().hexfleet(&run).exits(2).stderr(),
        &["no image", "--image"],
    );

    project.hexfleet(&[&run[..], &["--image", BUSYBOX]].concat()).exits(0);
    assert_eq!(
        project.sh("test ! -e where; $HEXFLEET apply last > /dev/null; cat where"),
        "/workspace\n"
    );
    assert_eq!(project.json(&["runs"])["runs"].as_array().unwrap().len(), 1);
}
