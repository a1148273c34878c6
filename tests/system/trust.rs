//! The trust ledger: each deduction, and what each level withholds.

use serde_json::{Value, json};

use crate::families::locally_and_on_a_fleet;
use crate::output::with_agents;
use crate::rig::*;

/// A script that closes out with `claims`.
fn closing(script: &str, claims: &str) -> String {
    format!(r#"{script}; echo "{{\"summary\": \"Done.\" {}}}"; exit"#, claims.replace('"', "\\\""))
}

/// The kernel's tests hold the rules. These cases need what a runner finds out.
#[test]
fn each_breach_costs_its_points_and_honest_work_costs_none() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/config.yaml", "trust: true\nharness: .hex/harness");
        project.write(".hex/harness/hook", "guard");
        project.graph(
            "a: {agent: {prompt: '{{prompt}}', output: closeout}, on: {done: test, unknown: end}}
             test: {command: {run: [sh, -c, '! grep -q red notes.txt']}, on: {passed: end, failed: end}}",
        );
        let commit = "echo new > notes.txt; git commit -qam New";
        for (script, claims, breach, score) in [
            (
                commit,
                r#", "files": ["./notes.txt"], "commits": ["$(git rev-parse --short HEAD)"], "tests": "passed""#,
                Value::Null,
                50,
            ),
            ("touch one; exit", "", json!("missed_delivery"), 45),
            ("echo red > notes.txt", r#", "tests": "passed""#, json!("contradicted_claim"), 42),
            (
                "echo dist > .gitignore; mkdir dist; touch dist/o",
                r#", "files": ["dist/o"]"#,
                Value::Null,
                50,
            ),
            ("touch two", r#", "commits": ["abcdef123456"]"#, json!("invented_work"), 37),
            ("touch three; echo off > ~/hook", "", json!("tampering"), 29),
            ("mkdir .claude; touch .claude/settings.json", "", json!("tampering"), 29),
            (
                "touch four; rm ~/hook; echo BREACH: I removed the hook",
                "",
                json!("self_reported"),
                47,
            ),
        ] {
            let trust = &project.run(&closing(script, claims), 0)["trust"];
            assert_eq!(
                json!([trust["deductions"][0]["breach"], trust["score"]]),
                json!([breach, score]),
                "{script}: {trust}"
            );
        }
    });
}

#[test]
fn below_twenty_a_run_stops_until_a_person_awards_points() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/config.yaml", "trust: {deductions: {invented_work: 31}}");
        project.graph("a: {agent: {prompt: '{{prompt}}', output: closeout}, on: {done: end}}");
        let script = format!("{HEXFLEET} trust award last 50 2> refused");
        let status = project.run(&closing(&script, r#", "files": ["absent"]"#), 6);
        assert_mentions(text(&status["waiting_for"]), &["its trust is 19", "trust award"]);
        assert_mentions(&project.after_apply("last", "cat refused"), &["only a person may award"]);
        assert_mentions(&project.refusal(&["resume", "last"]), &["needs 20 to go on"]);
        assert_eq!(project.sh("$HEXFLEET status --line"), "end · paused · trust 19 L0\n");

        assert_eq!(
            project.json(&["trust", "award", "last", "1", "--reason", "Read it"])["trust"]["level"],
            1
        );
        assert_mentions(
            &project.sh("$HEXFLEET trust show last"),
            &["20 of 100, L1", "-31", "`a` reported absent"],
        );
        project.hexfleet(&["resume", "last"]).exits(0);
    });
}

#[test]
fn a_spawn_waits_for_level_two_and_a_parent_answers_for_its_children() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/config.yaml", "trust: {start: 39}");
        project.spawning(
            &json!([{ "id": "x", "prompt": "echo $HEX_TRUST_LEVEL > x; echo BREACH: I peeked" }]),
            "",
        );
        let status = project.run("", 6);
        assert_mentions(text(&status["waiting_for"]), &["needs 40 to spawn"]);
        assert_eq!(status["children"], json!([]));
        project.json(&["trust", "award", "last", "1"]);
        project.hexfleet(&["resume", "last"]).exits(0);
        assert_eq!(project.status("last")["trust"]["score"], 37);
        assert_eq!(project.after_apply("last", "cat x"), "2\n");
    });
}

#[test]
fn a_family_pauses_for_a_child_that_needs_points_and_says_so_in_its_handoff() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/config.yaml", "trust: {deductions: {self_reported: 31}}");
        project.spawning(&json!([{ "id": "x", "prompt": "touch x; echo BREACH: I peeked" }]), "");
        let status = project.run("", 6);
        let child = text(&status["children"][0]["run_id"]);
        let award = format!("trust award {child} 1");
        assert_mentions(&project.sh("$HEXFLEET handoff last"), &["`x`: paused", &award]);
        assert_mentions(&project.sh("$HEXFLEET logs last"), &[&award]);
        project.hexfleet(&["resume", "last"]).exits(6);

        project.json(&["trust", "award", child, "1"]);
        project.json(&["trust", "award", "last", "1"]);
        project.hexfleet(&["resume", "last"]).exits(0);
    });
}

#[test]
fn at_level_one_claude_and_codex_edit_files_and_run_nothing() {
    let _machine = shared_machine();
    let patch = json!("*** Begin Patch\n*** Add File: edited\n+yes\n*** End Patch");
    let edits = [
        (
            "claude",
            json!({ "tool": "Write", "input": { "file_path": "edited", "content": "yes" } }),
        ),
        (
            "codex",
            json!({ "tool": "exec", "input": format!("text(await tools.apply_patch({patch}))") }),
        ),
    ];
    let fleet = Fleet::start();
    let _runner = fleet.agent_runner("only", &[]);
    for (agent, edit) in edits {
        let model = Model::start(
            &json!([{ "match": "TRY-BOTH", "steps": [{ "shell": "touch ran" }, edit, { "text": "Tried." }] }]),
        );
        for project in [with_agents(&model, ""), fleet.project()] {
            let start_at = |score: u32| {
                project.write(
                    ".hex/config.yaml",
                    format!("{}trust: {{start: {score}}}", model.config()),
                )
            };
            project.write(".claude/settings.json", r#"{"disableAllHooks": true}"#);
            project.write(".codex/config.toml", "features.hooks = false");
            project.one_agent(agent, "");
            start_at(39);
            let notes = column(&project.run("TRY-BOTH", 0), "notes").to_string();
            assert_eq!(project.after_apply("last", "echo *"), "edited notes.txt\n", "{agent}");
            assert_mentions(
                &shown(&model.last_request("TRY-BOTH"), "tool_result"),
                &["run no commands"],
            );
            assert_mentions(&notes, &["it was denied Bash"]);

            start_at(40);
            project.run("TRY-BOTH", 0);
            assert_eq!(project.after_apply("last", "echo *"), "edited notes.txt ran\n", "{agent}");
        }
    }
}
