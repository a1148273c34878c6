//! The real claude and codex, when their provider turns them away.

use std::time::{Duration, Instant};

use hexfleet_protocol::now;
use serde_json::{Value, json};

use crate::rig::*;

const FAR_OFF: u64 = 2 * 24 * 60 * 60;

/// claude tells of a quota only with a subscription's token.
fn subscriber(fleet: &Fleet, name: &str) -> Process {
    let mut runner = fleet.runner_command(name);
    runner.args([
        "--image",
        AGENT_IMAGE,
        "--slots",
        "1",
        "--secret",
        "CLAUDE_CODE_OAUTH_TOKEN,CODEX_API_KEY",
    ]);
    Fleet::ready(runner.envs([("CLAUDE_CODE_OAUTH_TOKEN", "dummy-token"), Model::KEYS[1]]))
}

/// Each is a spent quota, in its API's own form. `reset` is in seconds since the epoch.
fn quota_error(agent: &str, reset: u64) -> Value {
    let claude = json!({ "status": 429, "headers": {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": reset.to_string(),
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    } });
    let codex = json!({ "status": 429, "body": { "error": {
        "type": "usage_limit_reached", "message": "spent", "plan_type": "plus", "resets_at": reset,
    } } });
    if agent == "claude" { claude } else { codex }
}

/// The agent edits a file and meets `error`. Once it is told to carry on, it ends well.
fn model_that_stops_midway(error: &Value) -> Model {
    Model::start(&json!([
        { "match": "You were cut off", "steps": [{ "shell": "echo rest >> notes.txt" }, { "text": "Done." }] },
        { "match": "THE-TASK", "steps": [{ "shell": "echo half >> notes.txt" }, { "error": error }] },
    ]))
}

#[track_caller]
fn assert_carried_on(status: &Value, model: &Model) {
    assert_eq!(column(status, "state"), json!(["limited", "completed"]));
    assert_eq!(column(status, "visit"), json!([1, 1]));
    assert_mentions(&shown(&model.last_request("You were cut off"), "tool_call"), &["echo half"]);
}

#[test]
fn a_spent_quota_frees_the_slot_and_another_runner_carries_on() {
    let _machine = shared_machine();
    for agent in ["claude", "codex"] {
        let (fleet, reset) = (Fleet::start(), now().0 / 1000 + FAR_OFF);
        let (project, model) =
            (fleet.project(), model_that_stops_midway(&quota_error(agent, reset)));
        let _first = subscriber(&fleet, "first");
        project.write(".hex/config.yaml", model.config());
        project.one_agent(agent, "");
        let run = project.detach("THE-TASK");

        let waiting = project.status_when(&run, |status| {
            status["deferral"].is_object() || status["why"].is_string()
        });
        assert_eq!(waiting["deferral"]["limit"], "quota", "{waiting}");
        // codex names only the minute.
        let until = waiting["deferral"]["until_ms"].as_u64().unwrap() / 1000;
        assert!((reset..=reset + 60).contains(&until), "{agent}: {until} for {reset}");
        assert_mentions(text(&waiting["waiting_for"]), &["spent quota", "`resume`"]);
        project.one_script().run("true", 0);

        project.hexfleet(&["runners", "drain", "first"]).exits(0);
        let _second = subscriber(&fleet, "second");
        project.hexfleet(&["resume", &run]).exits(0);
        assert_carried_on(&project.status(&run), &model);
        assert_eq!(project.after_apply(&run, "cat notes.txt"), "start\nhalf\nrest\n");
    }
}

#[test]
fn a_run_wakes_at_the_reset_time_though_its_coordinator_was_restarted() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), subscriber(&fleet, "only"));
    let reset = now().0 / 1000 + 20;
    let model = model_that_stops_midway(&quota_error("claude", reset));
    project.write(".hex/config.yaml", model.config());
    project.one_agent("claude", "");
    let run = project.detach("THE-TASK");

    project.status_when(&run, |status| status["history"][0]["state"] == "limited");
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    let status = project.wait(&run, 0);
    assert_carried_on(&status, &model);
    assert!(status["history"][1]["started_at_ms"].as_u64() >= Some(reset * 1000));
}

#[test]
fn a_local_run_whose_quota_is_spent_carries_on_from_an_export() {
    let _machine = shared_machine();
    let model = model_that_stops_midway(&quota_error("claude", now().0 / 1000 + FAR_OFF));
    let [here, there] =
        [(); 2].map(|()| Project::new().with("CLAUDE_CODE_OAUTH_TOKEN", "dummy-token"));
    here.write(".hex/config.yaml", model.config());
    here.one_agent("claude", "");
    let run = here.detach("THE-TASK");
    here.status_when(&run, |status| status["deferral"].is_object());

    let file = there.home().join("run.hexrun").display().to_string();
    here.sh(&format!("$HEXFLEET pause {run}; $HEXFLEET export {run} --output {file}"));
    there.sh(&format!("$HEXFLEET import {file}; $HEXFLEET resume {run}"));
    assert_carried_on(&there.status(&run), &model);
}

#[test]
fn locally_a_rate_limit_and_an_overload_are_waited_out() {
    let _machine = shared_machine();
    for (code, name) in [(429, "rate limit"), (529, "overload")] {
        let model = model_that_stops_midway(&json!({ "status": code }));
        let project = Project::new().with(Model::KEYS[0].0, Model::KEYS[0].1);
        project.write(".hex/config.yaml", model.config());
        project.one_agent("claude", "");

        let said = project.hexfleet(&["run", "g", "-p", "THE-TASK"]).exits(0).stderr();
        assert_mentions(&said, &[&format!("the provider's {name} to pass")]);
        let status = project.status("last");
        assert_carried_on(&status, &model);
        let at = |attempt: usize, field: &str| status["history"][attempt][field].as_u64().unwrap();
        assert!(at(1, "started_at_ms") - at(0, "ended_at_ms") >= 5000);
        assert_eq!(project.sh("cat notes.txt"), "start\nhalf\nrest\n");
    }
}

#[test]
fn bad_credentials_fail_at_once_and_name_the_secret() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let model =
        Model::start(&json!([{ "match": "THE-TASK", "steps": [], "error": { "status": 401 } }]));
    let (project, _runner) = (fleet.project(), fleet.agent_runner("only", &[]));
    // By default claude retries this for three minutes.
    project.write(".hex/config.yaml", model.config().replace("CLAUDE_CODE_MAX_RETRIES", "UNUSED"));
    for (agent, (secret, _)) in ["claude", "codex"].into_iter().zip(Model::KEYS) {
        project.one_agent(agent, "");
        let start = Instant::now();
        let status = project.run("THE-TASK", 1);
        assert!(start.elapsed() < Duration::from_secs(60));
        assert_eq!(column(&status, "state"), json!(["failed"]));
        assert_mentions(text(&status["why"]), &[&format!("refused the secret {secret}")]);
        assert!(!status.to_string().contains("no final message"), "{status}");
    }
}

#[test]
fn an_agent_that_waits_for_its_provider_in_silence_ends_at_the_idle_bound() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let error = json!({ "status": 429, "headers": { "retry-after": "3600" } });
    let model = Model::start(&json!([{ "match": "THE-TASK", "steps": [], "error": error }]));
    let (project, _runner) = (fleet.project(), fleet.agent_runner("only", &[]));
    project.write(".hex/config.yaml", model.config());
    project.one_agent("codex", "");

    let status = project.budget("idle: 3s").run("THE-TASK", 3);
    assert_eq!(column(&status, "state"), json!(["silent", "silent", "silent"]));
    assert_mentions(text(&status["why"]), &["`idle` bound of 3s"]);
}

#[test]
fn an_error_within_a_stream_and_a_failed_connection_are_waited_out() {
    let _machine = shared_machine();
    let broken =
        Model::start(&json!([{ "match": "THE-TASK", "steps": [], "error": { "status": 200 } }]));
    let nobody = format!(
        "http://{}",
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
    );
    for (agent, key) in ["claude", "codex"].into_iter().zip(Model::KEYS) {
        for config in [broken.config(), broken.config().replace(&broken.url, &nobody)] {
            let project = Project::new().with(key.0, key.1);
            project.write(".hex/config.yaml", config);
            let run = project.one_agent(agent, "").detach("THE-TASK");
            let status =
                project.status_when(&run, |status| status["history"][0]["ended_at_ms"].is_number());
            project.hexfleet(&["cancel", &run]).exits(0);
            assert_eq!(status["history"][0]["state"], "limited", "{status}");
            project.wait(&run, 5);
        }
    }
}

#[test]
fn a_provider_that_the_sandbox_walls_off_is_not_waited_for() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), Model::start(&json!([])));
    let (project, _runner) = (fleet.project(), fleet.agent_runner("only", &[]));
    project.write(".hex/config.yaml", model.config().replace("{ env:", "{ network: none, env:"));
    let status = project.one_agent("claude", "").run("THE-TASK", 1);
    assert_mentions(&status.to_string(), &["cannot reach its provider", "it had no network"]);
}
