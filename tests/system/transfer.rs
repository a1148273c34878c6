//! `export` and `import`.

use serde_json::{Value, json};

use crate::rig::*;

fn exported(project: &Project, run: &str) -> String {
    let path = project.home().join("run.hexrun").to_str().unwrap().to_owned();
    project.hexfleet(&["export", run, "--output", &path]).exits(0);
    path
}

/// All that users can see of a run.
fn everything(project: &Project, run: &str) -> [Value; 3] {
    ["status", "logs", "diff"].map(|verb| project.json(&[verb, run]))
}

#[test]
fn a_finished_run_moves_whole_between_fleets_and_laptops() {
    let _machine = shared_machine();
    let (fleet, other) = (Fleet::start(), Fleet::start());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    let script = format!(
        "seq 50000; echo work >> notes.txt; seq 9 > new; echo warning >&2 # {}",
        "x".repeat(20_000)
    );
    let run = text(&project.one_script().run(&script, 0)["run_id"]).to_owned();
    let (expected, mut file) = (everything(&project, &run), exported(&project, &run));
    project.hexfleet(&["prune", "--all"]).exits(0);

    let (elsewhere, laptop) = (other.project(), Project::new());
    for destination in [&elsewhere, &laptop, &project] {
        for _twice in 0..2 {
            assert_eq!(destination.json(&["import", &file])["run_id"], run);
        }
        destination.hexfleet(&["prune"]).exits(0);
        let mut found = everything(destination, &run);
        // A run that was pruned comes back with a new UUID, and so a new trace.
        for id in ["uuid", "trace_id"] {
            found[0][id] = expected[0][id].clone();
        }
        assert!(found == expected, "{}", found[0]);
        assert_eq!(destination.json(&["runs"])["runs"].as_array().unwrap().len(), 1);
        file = exported(destination, &run);
    }
    assert_eq!(project.after_apply(&run, "cat notes.txt"), "start\nwork\n");
}

#[test]
fn a_paused_local_run_goes_on_on_a_fleet_with_its_files_and_conversation() {
    let _machine = shared_machine();
    let model = Model::start(&json!([
        { "match": "THE-ANSWER", "steps": [{ "shell": "cat notes.txt" }, { "text": "VERDICT: stop" }] },
        { "match": "THE-TASK", "steps": [{ "shell": "echo agent >> notes.txt" }, { "text": "Remember me.\nVERDICT: ask" }] },
    ]));
    let project = Project::new().with(Model::KEYS[0].0, Model::KEYS[0].1);
    project.write(".hex/config.yaml", model.config());
    project.graph(
        "a: {agent: {role: claude, context: continue, prompt: 'THE-TASK {{b.result}}', may_propose: [ask, stop]}, on: {ask: b, stop: end}}
         b: {human: {prompt: 'Go on?'}, on: {yes: a}}",
    );
    let run = project.detach("");
    project.status_when(&run, |status| status["question"].is_string());
    assert_mentions(&project.hexfleet(&["export", &run]).exits(2).stderr(), &["`pause` it first"]);
    project.sh(&format!("$HEXFLEET pause {run}; echo user >> notes.txt"));
    let file = exported(&project, &run);

    let fleet = Fleet::start();
    let (colleague, _runner) = (fleet.project(), fleet.agent_runner("only", &[]));
    assert_eq!(colleague.json(&["import", &file])["status"], "paused");
    colleague.sh(&format!("$HEXFLEET respond {run} THE-ANSWER; $HEXFLEET resume {run}"));
    let request = model.last_request("THE-ANSWER");
    assert_mentions(&shown(&request, "assistant"), &["Remember me."]);
    assert_mentions(&shown(&request, "tool_result"), &["start\nagent\nuser"]);
}

/// A run that has added the line A, and adds B once it is resumed.
fn paused_halfway(project: &Project, flags: &[&str]) -> String {
    project.graph(
        "a: {agent: {prompt: 'echo A >> notes.txt; exit'}, on: {done: b}}
         b: {human: {prompt: 'Go on?'}, on: {yes: c}}
         c: {agent: {prompt: 'echo B >> notes.txt; pwd; exit'}, on: {done: end}}",
    );
    let run =
        text(&project.json(&[&["run", "g", "--detach"], flags].concat())["run_id"]).to_owned();
    project.status_when(&run, |status| status["question"].is_string());
    project.sh(&format!("$HEXFLEET pause {run}; $HEXFLEET respond {run} yes"));
    run
}

#[test]
fn a_run_that_left_its_checkout_comes_home_to_it() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let _runner = fleet.runner("only", &[]);
    for flags in [&[][..], &["--worktree"]] {
        let project = Project::new().with("HEXFLEET_TOKEN", TOKEN);
        let run = paused_halfway(&project, flags);
        let file = exported(&project, &run);
        let project = project.with("HEXFLEET_SERVER", &fleet.server);
        project
            .sh(&format!("$HEXFLEET import {file}; $HEXFLEET resume last; $HEXFLEET apply last"));
        assert_eq!(project.sh("cat notes.txt"), "start\nA\nB\n");
        if !flags.is_empty() {
            let refused = project.hexfleet(&["fetch", "last"]).exits(2).stderr();
            assert_mentions(&refused, &["is checked out in", "--branch"]);
        }
        project.hexfleet(&["prune", "last"]).exits(0);
    }
}

#[test]
fn an_import_is_confined_as_asked_or_refused() {
    let _machine = shared_machine();
    let (origin, other, no_git) = (Project::new(), Project::new(), Project::new());
    let run = paused_halfway(&origin, &[]);
    let file = exported(&origin, &run);
    let in_docker = ["import", &file, "--executor", "docker", "--image", BUSYBOX];

    assert_mentions(&other.hexfleet(&in_docker[..4]).exits(2).stderr(), &["give --image"]);
    other.hexfleet(&in_docker[..2]).exits(0);
    other.hexfleet(&in_docker).exits(0);
    assert_eq!(other.json(&["resume", &run])["result"], "/workspace");

    let finished = exported(&other, &run);
    let remedy = format!("hexfleet prune {run}");
    assert_mentions(&origin.hexfleet(&["import", &finished]).exits(2).stderr(), &[&remedy]);
    assert_mentions(&origin.hexfleet(&["prune", &run]).exits(2).stderr(), &["`cancel` it first"]);
    origin.one_script().run("true", 0);
    origin
        .sh(&format!("$HEXFLEET cancel {run}; $HEXFLEET prune {run}; $HEXFLEET import {finished}"));
    assert_eq!(origin.json(&["runs"])["runs"].as_array().unwrap().len(), 2);

    no_git.sh("rm -rf .git");
    let refused = no_git.hexfleet(&["export", &paused_halfway(&no_git, &[])]).exits(2).stderr();
    assert_mentions(&refused, &["its files cannot travel"]);
}

#[test]
fn a_damaged_file_is_refused_and_leaves_no_run() {
    let _machine = shared_machine();
    let (fleet, laptop) = (Fleet::start(), Project::new());
    laptop.one_script().run("seq 50000 | tee notes.txt", 0);
    let whole = fs_err::read(exported(&laptop, "last")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.windows(5).position(|bytes| bytes == b"40000").unwrap()] = b'5';

    for destination in [fleet.project(), Project::new()] {
        for damaged in [&whole[..whole.len() / 2], &whole[..1024], &flipped, b"", b"not an export"]
        {
            destination.write("../damaged", damaged);
            let said = destination.hexfleet(&["import", "../damaged"]).exits(2).stderr();
            assert_mentions(&said, &["cannot import ../damaged", "export the run again"]);
        }
        assert_eq!(destination.json(&["runs"])["runs"], json!([]));
    }
}
