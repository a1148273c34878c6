//! The typed transcript: what the real agents leave in it, and how it is read.

use serde_json::{Value, json};

use crate::rig::*;

/// Every step of the first attempt of `run`, through the API.
fn paged(project: &Project, run: &str, limit: usize) -> Vec<Value> {
    let (mut steps, mut after) = (Vec::new(), String::new());
    loop {
        let url = format!(
            "$HEXFLEET_SERVER/v1/runs/{run}/attempts/att_1/transcript?limit={limit}{after}"
        );
        let page: Value = serde_json::from_str(
            &project.sh(&format!(r#"curl -sf -H "Authorization: Bearer $HEXFLEET_TOKEN" "{url}""#)),
        )
        .unwrap();
        let new = page["steps"].as_array().unwrap();
        assert!(new.len() <= limit);
        steps.extend(new.iter().cloned());
        let Some(next) = page["next"].as_str() else { return steps };
        after = format!("&after={next}");
    }
}

#[test]
fn each_agents_calls_have_their_output_and_time_and_its_edits_a_diff() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.acp_runner("only", &[]));
    let patch = json!("*** Begin Patch\n*** Add File: new.txt\n+fresh\n*** End Patch");
    let edits = [
        json!({ "tool": "Write", "input": { "file_path": "/workspace/new.txt", "content": "fresh\n" } }),
        json!({ "tool": "exec", "input": format!("text(await tools.apply_patch({patch}))") }),
        json!({ "tool": "write_file", "input": { "path": "/workspace/new.txt", "content": "fresh\n" } }),
    ];
    for ((agent, per_reply), edit) in Model::AGENTS.into_iter().zip(edits) {
        let command = r"sleep 1; printf '\033]0;title\007%s is out\n' dummy-notes-$((1230 + 4))";
        let model = Model::start(
            &json!([{ "match": "THE-TASK", "steps": [{ "shell": command }, edit, { "text": "Done." }] }]),
        );
        model.serve_all_agents(&project, "");
        let run = text(&project.one_agent(agent, "").run("THE-TASK", 0)["run_id"]).to_owned();

        let steps = paged(&project, &run, 2);
        assert_eq!(
            json!(steps),
            project.json(&["logs", &run, "--transcript"])["attempts"][0]["transcript"]
        );
        let of_type = |kind: &'static str| steps.iter().filter(move |step| step["type"] == kind);
        let [call, result, edit, message] = ["tool_call", "tool_result", "edit", "message"]
            .map(|kind| of_type(kind).next().unwrap());
        assert_mentions(text(&call["input"]["command"]), &["sleep 1"]);
        assert_mentions(text(&result["output"]), &["[secret NOTES_TOKEN] is out"]);
        assert!(
            result["id"] == call["id"]
                && result["failed"] == false
                && result["duration_ms"].as_u64() >= Some(500),
            "{result}"
        );
        assert_eq!(
            (text(&edit["path"]), text(&edit["diff"])),
            ("new.txt", "@@ -0,0 +1 @@\n+fresh\n"),
            "{agent}"
        );
        assert_eq!(message["text"], "Done.");
        assert_eq!(of_type("usage").next_back().unwrap()["usage"][0]["output_tokens"], 30);

        let shown = project.hexfleet(&["logs", &run, "--transcript"]).exits(0).stdout();
        assert_mentions(
            &shown,
            &[
                "done in ",
                "is out",
                "edited new.txt",
                "+fresh",
                &format!("used {} tokens", 3 * per_reply),
            ],
        );
        assert!(!shown.contains(['\x1b', '\x07']), "{shown:?}");
    }
}

#[test]
fn a_transcript_is_followed_while_its_agent_works() {
    let _machine = shared_machine();
    let gate = Gate::new();
    let model = Model::start(
        &json!([{ "match": "THE-TASK", "steps": [{ "shell": gate.in_bash() }, { "text": "Last words." }] }]),
    );
    let project = Project::new().with(Model::KEYS[0].0, Model::KEYS[0].1);
    project.write(".hex/config.yaml", model.config());
    let run = project.one_agent("claude", "").detach("THE-TASK");
    let held = gate.arrival();
    let mut following = project.hexfleet(&["logs", &run, "--transcript", "--follow"]);
    following.wait_for("$ bash -c");
    drop(held);
    let shown = following.exits(0).stdout();
    assert_eq!(
        ["== att_1", "$ bash -c", "Last words."].map(|part| shown.matches(part).count()),
        [1, 1, 1],
        "{shown}"
    );
}

#[test]
fn an_attempt_that_has_only_raw_output_gets_a_transcript() {
    let _machine = shared_machine();
    let (fleet, local) = (Fleet::start(), Project::new());
    let recording = in_repository("tests/transcripts/claude/success.jsonl");
    local.write("../bin/claude", format!("#!/bin/sh\ncat {}", recording.display()));
    local
        .one_agent("claude", "")
        .sh("chmod +x ../bin/claude; PATH=~/bin:$PATH $HEXFLEET run g -p x");
    // An earlier release stored the same chunks, without the steps among them.
    let run = text(&local.status("last")["run_id"]).to_owned();
    local.sh(r#"find ~/.local/state -name 'att_1*' -type f -exec sed -i '/"step":{/d' {} +; $HEXFLEET export last --output ../old.hexrun"#);
    let remote = fleet.project();
    remote.sh(&format!("$HEXFLEET import {}/old.hexrun", local.home().display()));

    let steps = paged(&remote, &run, 1);
    assert_eq!(
        json!(steps),
        local.json(&["logs", &run, "--transcript"])["attempts"][0]["transcript"]
    );
    let kinds = steps
        .iter()
        .filter(|step| step["type"] != "usage")
        .map(|step| (text(&step["type"]), step["at_ms"].is_null()));
    assert_eq!(
        Vec::from_iter(kinds),
        [("tool_call", true), ("tool_result", true), ("message", true)]
    );
}
