//! Going on with the conversations of the real claude and codex.

use serde_json::{Value, json};

use crate::presets::block;
use crate::rig::*;

const AGENTS: [&str; 2] = ["claude", "codex"];

fn says(phrase: &str, text: &str) -> Value {
    json!({ "match": phrase, "steps": [{ "text": text }] })
}

fn with_keys(project: Project) -> Project {
    Model::KEYS.iter().fold(project, |project, (name, key)| project.with(name, key))
}

#[test]
fn a_sprint_whose_verifier_crashed_makes_only_the_remaining_calls() {
    let _machine = shared_machine();
    let answers = |phrase: &str, json: Value| json!({ "match": phrase, "steps": [block(&json)] });
    let mut verifier = answers("Verify that a sprint", json!({ "findings": [] }));
    verifier["error"] = json!({ "status": 400, "times": 1 });
    let closeout = block(&json!({ "summary": "Built.", "files": ["made"] }));
    let model = Model::start(&json!([
        { "match": "Your unit:", "steps": [{ "shell": "touch made" }, closeout] },
        answers("Check the plan in", json!({ "findings": [] })),
        verifier,
        says("about to be planned", "The code is small."),
        says("Write the retrospective", "Lessons"),
        answers("Plan a sprint", json!({ "units": [{ "id": "only", "prompt": "Build it", "owns": ["made"] }] })),
    ]));
    let project = with_keys(Project::new());
    project.write(".hex/config.yaml", model.config() + "checks: {test: [test, -e, made]}");
    let sprint = ["run", "sprint", "-p", "Make it", "--answer", "approve=approved", "--json"];
    let earlier = project.hexfleet(&sprint).exits(1).json();
    let before = model.calls();
    assert_eq!(before.last().unwrap(), "Verify that a sprint");

    let later = project.json(&["retry", "last"]);
    assert_eq!(model.calls()[before.len()..], ["Verify that a sprint", "Write the retrospective"]);
    assert_eq!(
        column(&project.status(text(&later["run_id"])), "node_id"),
        json!(["verify", "retro"])
    );
    assert_eq!(project.sh(&format!("ls .hex/sprints/{} | wc -l", text(&earlier["run_id"]))), "7\n");
}

#[test]
fn a_fork_from_the_second_visit_has_only_the_first_visits_turns_on_another_runner() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let model = Model::start(&json!([
        says("ANOTHER-WAY", "FORKED\nVERDICT: stop"),
        says("SECOND-REPLY", "THIRD-REPLY\nVERDICT: stop"),
        says("FIRST-REPLY", "SECOND-REPLY\nVERDICT: again"),
        says("THE-TASK", "FIRST-REPLY\nVERDICT: again"),
    ]));
    let project = fleet.project();
    project.write(".hex/config.yaml", model.config());
    let first = fleet.agent_runner("first", &[]);
    let runs = AGENTS.map(|agent| {
        project.graph(&format!(
            "a: {{agent: {{role: {agent}, context: continue, prompt: 'THE-TASK {{{{a.result}}}}', may_propose: [again, stop]}}, on: {{again: a, stop: end}}}}"
        ));
        let status = project.run("", 0);
        assert_eq!(status["visits"]["a"], 3);
        text(&status["run_id"]).to_owned()
    });
    first.signal(rustix::process::Signal::TERM);
    first.exits(0);
    fs_err::remove_dir_all(fleet.dir().join("first")).unwrap();

    let _second = fleet.agent_runner("second", &[]);
    for run in runs {
        project.json(&["retry", &run, "--from", "att_2", "ANOTHER-WAY"]);
        let fork = project.status("last");
        assert_eq!(
            json!([column(&fork, "runner"), column(&fork, "notes")]),
            json!([["second"], [[]]])
        );
        let request = model.last_request("ANOTHER-WAY");
        assert_eq!(shown(&request, "assistant"), "FIRST-REPLY\nVERDICT: again");
        assert!(!shown(&request, "user").contains("SECOND-REPLY"));
    }
}

/// The CLIs keep their conversations in one home here, where a fork could spoil the original's.
#[test]
fn a_local_fork_leaves_the_earlier_conversation_for_its_follow_up() {
    let _machine = shared_machine();
    let model = Model::start(&json!([
        says("FOLLOW-UP", "FOLLOWED\nVERDICT: stop"),
        says("ANOTHER-WAY", "FORKED\nVERDICT: stop"),
        { "match": "FIRST-REPLY", "steps": [{ "shell": "date +%N > made" }, { "text": "SECOND-REPLY\nVERDICT: stop" }] },
        says("THE-TASK", "FIRST-REPLY\nVERDICT: again"),
        says("RESEARCH-IT", "Found."),
    ]));
    let project = with_keys(Project::new());
    project.write(".hex/config.yaml", model.config());
    for agent in AGENTS {
        project.graph(&format!(
            "a: {{agent: {{role: {agent}, read_only: true, prompt: RESEARCH-IT}}, on: {{done: code}}}}
             code: {{agent: {{role: {agent}, context: continue, prompt: 'THE-TASK {{{{code.result}}}}', may_propose: [again, stop]}}, on: {{again: code, stop: end}}}}"
        ));
        let earlier = project.run("", 0);
        let earlier = text(&earlier["run_id"]);
        project.json(&["retry", earlier, "--from", "code", "ANOTHER-WAY"]);
        assert_eq!(
            shown(&model.last_request("ANOTHER-WAY"), "assistant"),
            "FIRST-REPLY\nVERDICT: again"
        );

        project.json(&["revise", earlier, "FOLLOW-UP"]);
        assert_eq!(column(&project.status("last"), "node_id"), json!(["code"]));
        assert_eq!(
            shown(&model.last_request("FOLLOW-UP"), "assistant"),
            "FIRST-REPLY\nVERDICT: again\nSECOND-REPLY\nVERDICT: stop"
        );
    }
}

#[test]
fn a_question_survives_a_coordinators_kill_and_is_answered_a_day_later() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let model = Model::start(&json!([
        says("PORT-8443", "It listens."),
        says("THE-TASK", "QUESTION: Which port?")
    ]));
    let project = fleet.project();
    project.write(".hex/config.yaml", model.config());
    let first = fleet.agent_runner("first", &["--slots", "1"]);
    // With one slot, the second run starts only if the first holds none.
    let runs = AGENTS.map(|agent| {
        project.graph(&format!(
            "a: {{agent: {{role: {agent}, may_ask: true, prompt: THE-TASK}}, on: {{done: end}}}}"
        ));
        let asking = project.budget("elapsed: 1h").hexfleet(&["run", "g", "--questions", "--json"]);
        text(&asking.exits(6).json()["run_id"]).to_owned()
    });
    drop(first);
    fleet.coordinator.kill();

    fleet.move_clocks("+1d");
    fleet.restart_coordinator();
    let _second = fleet.agent_runner("second", &[]);
    for run in runs {
        assert_eq!(project.status(&run)["question"], "Which port?");
        project.json(&["respond", &run, "PORT-8443"]);
        let status = project.wait(&run, 0);
        let started = column(&status, "started_at_ms");
        assert!(started[1].as_u64().unwrap() - started[0].as_u64().unwrap() > 24 * 60 * 60 * 1000);
        assert_eq!(shown(&model.last_request("PORT-8443"), "assistant"), "QUESTION: Which port?");
    }
}

#[test]
fn a_person_carries_an_agents_conversation_on_in_a_terminal() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let model = Model::start(&json!([
        says("BY-HAND", "STILL-WITH-YOU"),
        says("THE-TASK", "FROM-THE-CONTAINER")
    ]));
    let _runner = fleet.agent_runner("only", &[]);
    for agent in AGENTS {
        let project = model.used_by(with_keys(fleet.project()).with("TERM", "xterm"), "opened");
        project.write(".hex/config.yaml", model.config());
        project.graph(&format!(
            "a: {{agent: {{role: {agent}, prompt: THE-TASK}}, on: {{done: test}}}}
             test: {{command: {{run: [test, -e, mended]}}, on: {{passed: end}}}}"
        ));
        project.run("", 1);

        let mut terminal =
            Terminal::start(&project, &["open", "last", "--into", "../opened", "--agent"]);
        terminal.once_it_shows("FROM-THE-CONTAINER").press("BY-HAND");
        terminal.once_it_shows("BY-HAND").submit_until("STILL-WITH-YOU");
        let request = model.request_after_typing("BY-HAND");
        assert_eq!(shown(&request, "assistant"), "FROM-THE-CONTAINER");
        assert!(
            agent != "codex" || text(&request["path"]).starts_with("/own/"),
            "{}",
            request["path"]
        );
        terminal.press("/exit");
        terminal.submit_until("To hand your edits back");
        terminal.exits(0);
    }
}
