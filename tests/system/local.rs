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

#[test]
fn a_crashed_run_can_be_followed_to_its_end_and_cancelled_with_its_work() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    let mut driver = project.one_script().hexfleet(&[
        "run",
        "g",
        "-p",
        &format!("echo half | tee work; {}", gate.in_bash()),
    ]);
    let (_held, mut follower) = (gate.arrival(), project.hexfleet(&["logs", "last", "--follow"]));
    follower.wait_for("half");
    driver.kill();
    follower.exits(0);
    assert_eq!(project.json(&["runs"])["runs"][0]["status"], "crashed");

    assert_eq!(project.json(&["cancel", "last"])["cancelled"], true);
    assert_eq!(project.sh("rm work; $HEXFLEET apply last > /dev/null; cat work"), "half\n");
}

#[test]
fn a_pause_loses_neither_a_steer_nor_the_memory_of_a_failure() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    let worker =
        json!({ "command": ["sh", "-c", format!("{}; cat", gate.in_bash())], "result": "text" });
    project.write(".hex/config.yaml", format!("workers: {{ slow: {worker} }}"));
    project.graph(
        "a: {command: {run: ['false']}, on: {passed: end, failed: b}}
         b: {human: {prompt: q}, on: {ok: c}}
         c: {agent: {role: slow, prompt: p}, on: {done: a}}",
    );
    let mut driver = project.hexfleet(&["run", "g"]);
    driver.wait_for("To answer");
    project.sh("$HEXFLEET steer last HINT; $HEXFLEET respond last yes");
    let _held = gate.arrival();
    driver.signal(rustix::process::Signal::INT);
    driver.exits(6);

    project.hexfleet(&["logs", "last", "--follow"]).exits(0);
    assert_eq!(project.json(&["runs"])["runs"][0]["status"], "paused");
    let resumed = project.hexfleet(&["resume", "last", "--json"]);
    drop(gate.arrival());
    let ending = resumed.exits(1).json();
    assert_mentions(text(&ending["result"]), &["HINT"]);
    assert_mentions(text(&ending["why"]), &["stalled"]);

    let late = project.json(&["cancel", "last"]);
    assert_eq!(
        json!([late["cancelled"], late["requested"], late["disposition"]]),
        json!([false, false, "failed"])
    );
}

#[test]
fn in_the_users_checkout_doubtful_edits_are_noted_and_left() {
    let _machine = shared_machine();
    let project = Project::new();
    project.graph(
        "a: {agent: {prompt: 'echo a >> notes.txt', read_only: true}, on: {done: b}}
         b: {command: {run: [sh, -c, 'echo b >> notes.txt; touch artefact']}, on: {passed: end}}",
    );
    let notes = [
        ["it is read-only, but files changed while it ran: notes.txt"],
        ["files changed while it ran: notes.txt"],
    ];
    assert_eq!(column(&project.run("", 0), "notes"), json!(notes));
    assert_eq!(project.sh("cat notes.txt"), "start\na\nb\n");
}

#[test]
fn a_prompt_that_is_too_long_for_an_argument_points_to_stdin() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write(
        ".hex/config.yaml",
        "workers: { sh: { command: [echo, '{prompt}'], result: text } }",
    );
    assert_eq!(project.one_script().run("- {result}", 0)["result"], "- {result}");
    project.write("../long", "x".repeat(400_000));
    assert_mentions(
        text(&project.hexfleet(&["run", "g", "-f", "../long", "--json"]).exits(1).json()["why"]),
        &["stdin"],
    );
}

#[test]
fn projects_in_one_repository_list_their_own_runs() {
    let _machine = shared_machine();
    let project = Project::new();
    let run = "$HEXFLEET run g -p 'mkdir .hex' > /dev/null; $HEXFLEET runs | grep -c succeeded";
    let script =
        format!("mkdir a b; (cd a; {run}); (cd b; {run}); $HEXFLEET runs | grep -c succeeded");
    assert_eq!(project.one_script().sh(&script), "1\n1\n2\n");
}

#[test]
fn a_log_of_the_run_itself_is_not_an_edit() {
    let _machine = shared_machine();
    let project = Project::new();
    project.graph(
        "a: {command: {run: ['true']}, on: {passed: b}}
         b: {agent: {prompt: 'until grep -qs att_2 *.log; do :; done'}, on: {done: end}}",
    );
    let graph = "$HEXFLEET graph g --format source; echo 'accept: {require: [a.passed]}'";
    for redirection in ["> 'my [1].log' 2>&1", "2>&1 | tee piped.log"] {
        project.sh(&format!("rm -f *.log; ({graph}) | $HEXFLEET run - {redirection}"));
        let status = project.status("last");
        assert_eq!(
            (&status["disposition"], &status["has_changes"]),
            (&json!("succeeded"), &json!(false))
        );
    }
}

#[test]
fn parallel_steps_finish_even_if_one_cannot_start() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    let steps = json!([["absent-program"], ["sh", "-c", format!("{}; exit 3", gate.in_bash())]]);
    let run = project
        .graph(&format!("a: {{command: {{run: {steps}, mode: parallel}}, on: {{passed: end}}}}"))
        .detach("");
    drop(gate.arrival());
    let status = project.wait(&run, 1);
    assert_eq!(
        (column(&status, "state"), &status["failed_steps"]),
        (json!(["could_not_start"]), &json!(["2-sh"]))
    );
}
