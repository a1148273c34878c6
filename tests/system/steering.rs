//! `steer --now`, with the real agents and with a command.

use serde_json::json;

use crate::rig::*;

#[test]
fn a_steer_reaches_each_agent_within_its_attempt() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _runner) = (fleet.project(), fleet.acp_runner("only", &[]));
    for (agent, _) in Model::AGENTS {
        let model = Model::start(&json!([
            { "match": "TURN-LEFT", "steps": [{ "text": "I have turned left." }] },
            { "match": "THE-TASK", "steps": [{ "shell": gate.in_bash() }, { "shell": "sleep 1" }] },
        ]));
        model.serve_all_agents(&project, "");
        let run = project.one_agent(agent, "").detach("THE-TASK");
        let held = gate.arrival();
        let said = project.hexfleet(&["steer", &run, "--now", "TURN-LEFT"]).exits(0).stdout();
        assert_mentions(&said, &["within its turn"]);
        drop(held);

        let status = project.wait(&run, 0);
        assert_eq!(
            (&status["result"], &status["attempts"]),
            (&json!("I have turned left."), &json!(1)),
            "{agent}"
        );
        assert_eq!(
            (&status["pending_steer"], column(&status, "notes")),
            (&json!([]), json!([[]])),
            "{agent}"
        );
        assert_eq!(project.steps(&run, "steer")[0]["text"], "TURN-LEFT");
        assert_eq!(project.steps(&run, "start").len(), 1, "{agent}");
        assert_mentions(&shown(&model.last_request("TURN-LEFT"), "user"), &["THE-TASK"]);
    }
}

#[test]
fn a_steer_during_the_last_reply_still_gets_an_answer() {
    let _machine = shared_machine();
    for (agent, key) in ["claude", "codex"].into_iter().zip(Model::KEYS) {
        let model = Model::start(&json!([
            { "match": "TURN-LEFT", "steps": [{ "text": "I have turned left." }] },
            { "match": "THE-TASK", "steps": [{ "text": "VERDICT: overtaken", "delay": 5 }] },
        ]));
        let project = Project::new().with(key.0, key.1);
        project.write(".hex/config.yaml", model.config());
        let run = project.one_agent(agent, "").detach("THE-TASK");
        eventually("the first request", || (model.served() > 0).then_some(()));
        project.hexfleet(&["steer", &run, "--now", "TURN-LEFT"]).exits(0);
        let status = project.wait(&run, 0);
        assert_eq!(
            (&status["result"], column(&status, "notes")),
            (&json!("I have turned left."), json!([[]])),
            "{agent}"
        );
    }
}

#[test]
fn a_worker_that_takes_no_steer_is_stopped_and_given_its_prompt_with_that() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    // The child that ignores the stop must not take the second process with it.
    let script = format!(
        "if grep TURN-LEFT; then sleep 2; else (trap '' TERM; exec sleep 600 >/dev/null 2>&1) & {}; fi",
        gate.in_bash()
    );
    project.write(
        ".hex/config.yaml",
        json!({ "workers": { "w": { "command": ["sh", "-c", script], "result": "text" } } })
            .to_string(),
    );
    let run = project.one_agent("w", "").detach("THE-TASK");
    let _held = gate.arrival();
    project.hexfleet(&["steer", &run, "--now", "TURN-LEFT"]).exits(0);
    let status = project.wait(&run, 0);
    assert_eq!(
        (&status["result"], &status["attempts"], &status["pending_steer"]),
        (&json!("TURN-LEFT"), &json!(1), &json!([]))
    );
}
