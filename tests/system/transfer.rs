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
        found[0]["uuid"] = expected[0]["uuid"].clone();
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
