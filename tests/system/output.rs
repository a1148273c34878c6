//! A node's `output`, a person's outcomes, and handoffs.

use serde_json::json;

use crate::families::locally_and_on_a_fleet;
use crate::rig::*;

/// A project whose agents are the real CLIs, on this machine.
pub(crate) fn with_agents(model: &Model, config: &str) -> Project {
    let project =
        Model::KEYS.iter().fold(Project::new(), |project, (name, value)| project.with(name, value));
    project.write(".hex/config.yaml", model.config() + config);
    project
}

#[test]
fn malformed_output_goes_back_once_into_the_same_conversation() {
    let _machine = shared_machine();
    let model = Model::start(&json!([
        { "match": "want integer", "steps": [{ "text": "```json\n{\"n\": 2}\n```" }] },
        { "match": "COUNT-THEM", "steps": [{ "text": "FIRST-TRY\n```json\n{\"n\": \"two\"}\n```" }] },
    ]));
    let project = with_agents(&model, "");
    project.graph(
        "a: {agent: {role: claude, prompt: COUNT-THEM, output: {properties: {n: {type: integer}}}}, on: {done: b}, save: '.hex/{{hexfleet.run}}.md'}
         b: {agent: {prompt: \"cat <<'END'\\n{{a.output}} {{b.output}}\\nEND\"}, on: {done: end}}",
    );
    let status = project.run("", 0);
    assert_eq!(column(&status, "signal"), json!([null, "done", "done"]));
    assert_mentions(text(&status["result"]), &["\"n\": 2", "{{b.output}}"]);
    assert_mentions(&shown(&model.last_request("want integer"), "assistant"), &["FIRST-TRY"]);
    assert_eq!(
        project.sh(&format!("cat .hex/{}.md", text(&status["run_id"]))),
        "```json\n{\"n\": 2}\n```\n"
    );

    let status = project
        .graph("a: {agent: {prompt: 'echo {; exit', output: findings}, on: {passed: end}}")
        .run("", 1);
    assert_eq!(status["attempts"], 2);
    assert_mentions(text(&status["why"]), &["even when asked again", "does not parse"]);
}

#[test]
fn only_a_blocking_finding_sends_work_back() {
    locally_and_on_a_fleet(|project| {
        let finding = |severity: &str, summary: &str| json!({ "severity": severity, "summary": summary, "place": "notes.txt:1", "reproduce": "cat it" });
        project.write(
            "one",
            json!([finding("blocking", "IT-BREAKS"), finding("observation", "A-TRIFLE")])
                .to_string(),
        );
        project
            .write("two", json!({ "findings": [finding("observation", "A-TRIFLE")] }).to_string());
        project.write(".hex/config.yaml", "workers: {coder: {command: [sh, -c, 'cat >> told']}}");
        project.graph(
            "a: {agent: {role: coder, prompt: Work.}, on: {done: lint}}
             lint: {command: {run: [sh, -c, 'echo [info] linting; grep -q BREAKS told && cat two || cat one'], output: findings}, on: {passed: end, failed: a}}",
        );
        let status = project.run("", 0);
        assert_eq!(column(&status, "signal"), json!(["done", "failed", "done", "passed"]));
        assert_eq!(each(&status["findings"], "summary"), json!(["A-TRIFLE"]));
        let told = project.after_apply("last", "cat told");
        assert!(
            told.contains("blocking at notes.txt:1: IT-BREAKS (to reproduce: cat it)")
                && !told.contains("A-TRIFLE"),
            "{told}"
        );
    });
}

#[test]
fn a_person_picks_an_outcome_or_the_timeout_does() {
    locally_and_on_a_fleet(|project| {
        let graph = |timeout: &str| {
            project.graph(&format!(
                "a: {{human: {{prompt: 'Ship it?', outcomes: [ship, drop], timeout: {timeout}}}, on: {{ship: end, drop: no, timeout: no}}}}
                 no: {{terminal: failed}}"
            ))
        };
        let run = graph("3days").budget("elapsed: 1ms, attempt: 1ms").detach("");
        assert_eq!(project.status(&run)["outcomes"], json!(["ship", "drop"]));
        assert_mentions(
            &project.refusal(&["respond", &run, "Fine by me"]),
            &["--outcome", "ship, drop"],
        );
        project.json(&["respond", &run, "--outcome", "ship", "Fine by me"]);
        project.wait(&run, 0);

        assert_mentions(text(&graph("100ms").run("", 1)["why"]), &["`a` gave `timeout`"]);
        project.hexfleet(&["run", "g", "--answer", "a=ship"]).exits(0);
        assert_mentions(
            &project.refusal(&["run", "g", "--answer", "a=shop"]),
            &["did you mean `ship`?"],
        );
    });
}

#[test]
fn a_handoff_and_a_closeout_take_their_facts_from_the_journal() {
    let _machine = shared_machine();
    let project = Project::new();
    project.graph(
        r#"a: {agent: {prompt: "echo more >> notes.txt; echo '{\"summary\": \"Half.\", \"tests\": \"passed\", \"next_owner\": \"ops\"}'; exit", output: closeout}, on: {done: test}}
           test: {command: {run: [sh, -c, 'echo it is red; exit 1']}, on: {passed: end, failed: ask}}
           ask: {human: {prompt: 'What now?'}, on: {said: stop}}
           stop: {terminal: failed}"#,
    );
    let commission = project
        .sh("$HEXFLEET commission")
        .replace("## Out of scope\n", "## Out of scope\n- The old importer\n");
    let run =
        project.detach(&commission.replace("## Settled\n", "## Settled\n- We keep\n  the flag\n"));
    project.status_when(&run, |status| status["question"].is_string());
    project.json(&["respond", &run, "Leave it"]);

    let closeout = &project.wait(&run, 1)["closeout"];
    assert_eq!(closeout["tests"], json!([{ "node": "test", "passed": false, "fresh": true }]));
    assert_eq!(json!([closeout["files"], closeout["next_owner"]]), json!([["notes.txt"], "ops"]));
    assert_mentions(
        &project.sh("$HEXFLEET handoff last"),
        &[
            "## Mission\n\n> # Commission",
            "- It has modified notes.txt.",
            "## Locked decisions\n\n- We keep\n  the flag\n- Asked at `ask`, a person answered: Leave it\n",
            "## Open gates\n\n- The check `test` failed:",
            "> it is red",
            "## Out of scope\n\n- The old importer\n",
            "- [ ] Run `sh -c echo it is red; exit 1`.",
        ],
    );
}

#[test]
fn a_conversation_that_is_nearly_full_is_warned_and_then_begun_anew_from_a_handoff() {
    let _machine = shared_machine();
    for agent in ["claude", "codex"] {
        let model = Model::start(&json!([
            { "match": "ran out of room", "steps": [{ "text": "VERDICT: stop" }] },
            { "match": "its last turn", "steps": [{ "text": "NOTES-FOR-MY-SUCCESSOR\nVERDICT: again" }] },
            { "match": "KEEP-GOING", "steps": [{ "text": "FIRST-WORDS\nVERDICT: again" }] },
        ]));
        let project = with_agents(
            &model,
            &format!("roles: {{small: {{worker: {agent}, context_limit: 200}}}}"),
        );
        project.graph("a: {agent: {role: small, context: continue, prompt: KEEP-GOING, may_propose: [again, stop]}, on: {again: a, stop: end}}");
        let status = project.run("", 0);
        assert_eq!(json!([status["attempts"], status["context"]["limit"]]), json!([3, 200]));
        assert_mentions(
            &shown(&model.last_request("its last turn"), "assistant"),
            &["FIRST-WORDS"],
        );
        let afresh = model.last_request("ran out of room");
        assert_mentions(&shown(&afresh, "user"), &["# Handoff", "> NOTES-FOR-MY-SUCCESSOR"]);
        assert_eq!(shown(&afresh, "assistant"), "");
        assert_mentions(&project.sh("$HEXFLEET status --line"), &["end · succeeded · ▓▓▓▓░ "]);

        // Without a limit in config, the CLI's own counts.
        project.graph(&format!(
            "a: {{agent: {{role: {agent}, prompt: KEEP-GOING}}, on: {{done: end}}}}"
        ));
        assert!(project.run("", 0)["context"]["limit"].as_u64() > Some(100_000), "{agent}");
    }
}
