//! What the real agents spend is counted as it happens, however their attempts end.

use serde_json::{Value, json};

use crate::rig::*;

fn tokens(status: &Value) -> u64 {
    status["usage"]["total"]["tokens"].as_u64().unwrap()
}

/// Three replies, and then `last`.
fn model_that_ends_with(last: &Value) -> Model {
    let work = json!({ "shell": "echo x >> rounds" });
    Model::start(&json!([
        { "match": "You were cut off", "steps": [{ "text": "Carried on." }] },
        { "match": "THE-TASK", "steps": [work, work, work, last] },
    ]))
}

/// An agent may count a reply only once its tool has run.
#[track_caller]
fn assert_counted(status: &Value, model: &Model, per_reply: u64, case: &str) {
    let (counted, served) = (tokens(status), model.served() * per_reply);
    assert!(
        served >= 3 * per_reply && (served - per_reply..=served).contains(&counted),
        "{case}: {counted} of {served}: {status}"
    );
}

fn every_ending_is_counted((agent, per_reply): (&str, u64)) {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::with_lease("5s"), Gate::new());
    let (project, mut runner) = (fleet.project(), fleet.acp_runner("only", &[]));
    let start = |last: Value, bounds: &str| {
        let model = model_that_ends_with(&last);
        model.serve_all_agents(&project, "");
        (project.one_agent(agent, "").budget(bounds).detach("THE-TASK"), model)
    };

    let (run, model) = start(json!({ "text": "Done." }), "");
    assert_eq!(tokens(&project.wait(&run, 0)), model.served() * per_reply);

    let (run, model) = start(json!({ "error": { "status": 400 } }), "");
    assert_counted(&project.wait(&run, 1), &model, per_reply, "a failure");

    // What was counted before the wait must not be counted again when the conversation goes on.
    let (run, model) = start(json!({ "error": { "status": 429 } }), "");
    let limited = project.wait(&run, 0);
    assert_eq!(column(&limited, "state"), json!(["limited", "completed"]));
    assert_eq!(tokens(&limited), model.served() * per_reply);

    let (run, model) = start(json!({ "shell": gate.in_bash() }), "");
    let held = gate.arrival();
    project.status_when(&run, |status| tokens(status) >= 3 * per_reply);
    project.hexfleet(&["cancel", &run]).exits(0);
    assert_counted(&project.wait(&run, 5), &model, per_reply, "a cancel");
    drop(held);

    let (run, model) = start(json!({ "text": "Too late.", "delay": 600 }), "attempt: 25s");
    assert_counted(&project.wait(&run, 3), &model, per_reply, "a time-out");

    let (run, model) = start(json!({ "shell": gate.in_bash() }), "");
    let _held = gate.arrival();
    eventually("the fourth call to be stored", || {
        (project.steps(&run, "tool_call").len() == 4).then_some(())
    });
    runner.kill();
    let lost = project.status_when(&run, |status| status["history"][0]["state"] == "lost");
    assert_counted(&lost, &model, per_reply, "a lost runner");
}

#[test]
fn claudes_tokens_are_counted_however_its_attempt_ends() {
    every_ending_is_counted(Model::AGENTS[0]);
}

#[test]
fn codexs_tokens_are_counted_however_its_attempt_ends() {
    every_ending_is_counted(Model::AGENTS[1]);
}

#[test]
fn an_acp_agents_tokens_are_counted_however_its_attempt_ends() {
    every_ending_is_counted(Model::AGENTS[2]);
}

fn endless_model() -> Model {
    Model::start(&json!([
        { "match": "You were cut off", "steps": [{ "text": "Finished." }] },
        { "match": "THE-TASK", "steps": [{ "shell": "echo x >> rounds" }] },
    ]))
}

#[test]
fn a_dollar_budget_stops_an_endless_agent_and_a_retry_carries_its_work_on() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.acp_runner("only", &[]));
    // Each is used up by the third reply.
    for (agent, usd) in [("claude", "0.002"), ("codex", "0.0009"), ("vibe", "0.0015")] {
        let model = endless_model();
        model.serve_all_agents(&project, "prices: built-in");
        let stopped =
            project.one_agent(agent, "").budget(&format!("usd: {usd}")).run("THE-TASK", 4);
        assert!((3..=5).contains(&model.served()), "{agent} had {} replies", model.served());
        assert_eq!(column(&stopped, "state"), json!(["stopped"]));
        assert_mentions(text(&stopped["why"]), &["was spent, and `usd` is"]);

        // An earlier release's CLI reads the journal for `diff` and `apply`, and refuses what it does not know.
        let has_news = |protocol: u32| {
            let headers = format!(
                r#"-H "Authorization: Bearer $HEXFLEET_TOKEN" -H "hexfleet-protocol: {protocol}""#
            );
            let journal =
                project.sh(&format!("curl -sf {headers} $HEXFLEET_SERVER/v1/runs/last/events"));
            ["attempt_spent", "over_budget", "run_finished"].map(|word| journal.contains(word))
        };
        assert_eq!([3, 9].map(has_news), [[false, false, true], [true; 3]]);

        project.hexfleet(&["retry", "last", "--budget", "usd=1"]).exits(0);
        assert_mentions(
            &shown(&model.last_request("You were cut off"), "tool_call"),
            &["echo x >> rounds"],
        );
        assert_mentions(&project.sh("$HEXFLEET diff last"), &["+x\n+x"]);
    }
}

#[test]
fn an_estimate_is_shown_apart_and_binds_only_with_prices() {
    let _machine = shared_machine();
    let model = model_that_ends_with(&json!({ "text": "Done." }));
    let project = Project::new().with(Model::KEYS[1].0, Model::KEYS[1].1);
    project.write(".hex/config.yaml", model.config());
    project.one_agent("codex", "").budget("usd: 0.0001");

    let said = project.hexfleet(&["run", "g", "-p", "THE-TASK"]).exits(0).stderr();
    assert_mentions(&said, &["`prices: built-in`"]);
    let total = &project.status("last")["usage"]["total"];
    assert_eq!(
        (&total["cost_micro_usd"], &total["estimated_cost_micro_usd"]),
        (&json!(0), &json!(4 * 304))
    );
    assert_mentions(&project.sh("$HEXFLEET status last; $HEXFLEET usage"), &["$0.0012 estimated"]);

    project
        .write(".hex/config.yaml", model.config() + "prices: {gpt-6.1-sol: {input: 1, output: 1}}");
    assert_mentions(text(&project.run("THE-TASK", 4)["why"]), &["and `usd` is $0.0001"]);
}

#[test]
fn subagents_are_counted_and_shown() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.agent_runner("only", &[]));
    let of_claude = json!([{ "tool": "Agent", "input": { "description": "side", "prompt": "SIDE-JOB" } }, { "text": "Done." }]);
    let of_codex = json!([
        { "tool": "spawn_agent", "namespace": "collaboration", "input": { "task_name": "side", "message": "SIDE-JOB", "fork_turns": "none" } },
        { "tool": "wait_agent", "namespace": "collaboration", "input": { "timeout_ms": 60000 } },
        { "text": "Done." },
    ]);
    for ((agent, per_reply), steps) in Model::AGENTS.into_iter().zip([of_claude, of_codex]) {
        let model = Model::start(&json!([
            { "match": "SIDE-JOB", "steps": [{ "shell": "echo from the side" }, { "text": "The side job is done." }] },
            { "match": "THE-TASK", "steps": steps },
        ]));
        project.write(".hex/config.yaml", model.config());
        let status = project.one_agent(agent, "").run("THE-TASK", 0);
        assert_eq!(
            (tokens(&status), &status["result"]),
            (model.served() * per_reply, &json!("Done.")),
            "{agent}"
        );

        let subagent = &project.steps("last", "subagent")[0]["id"];
        let is_its = |step: &Value| {
            step["subagent"] == *subagent && text(&step["output"]).contains("from the side")
        };
        assert!(project.steps("last", "tool_result").iter().any(is_its), "{agent}");
    }
}

#[test]
fn a_local_drivers_death_loses_no_spend() {
    let _machine = shared_machine();
    let gate = Gate::new();
    let model = model_that_ends_with(&json!({ "shell": gate.in_bash() }));
    let project = Project::new().with(Model::KEYS[0].0, Model::KEYS[0].1);
    project.write(".hex/config.yaml", model.config());
    let mut running = project.one_agent("claude", "").hexfleet(&["run", "g", "-p", "THE-TASK"]);
    let _held = gate.arrival();
    running.kill();
    project.status_when("last", |status| status["status"] == "crashed");
    project.hexfleet(&["cancel", "last"]).exits(0);
    assert_counted(&project.status("last"), &model, 170, "a dead driver");
}

#[test]
fn children_that_work_side_by_side_stop_at_their_familys_budget() {
    let _machine = shared_machine();
    let model =
        Model::start(&json!([{ "match": "THE-TASK", "steps": [{ "shell": "true", "delay": 1 }] }]));
    let project = Project::new().with(Model::KEYS[0].0, Model::KEYS[0].1);
    project.write(".hex/config.yaml", model.config() + "defaults: {role: claude}");
    let units = json!([{ "id": "x", "prompt": "THE-TASK" }, { "id": "y", "prompt": "THE-TASK" }]);
    let status = project.spawning(&units, "max: 2").budget("tokens: 1700").run("", 4);
    // Each began with the whole budget of ten replies.
    assert!((10..=14).contains(&model.served()), "{} replies: {status}", model.served());
}
