//! The `harness:` folder, with the real claude and codex.

use serde_json::json;

use crate::output::with_agents;
use crate::rig::*;

const CONFIG: &str = "harness: .hex/harness\ntrust: true\n";

fn furnish(project: &Project) {
    let hook = json!({ "hooks": { "PostToolUse": [{ "hooks": [{ "type": "command", "command": "~/hook" }] }] } });
    project.write(".hex/harness/.claude/settings.json", hook.to_string());
    project.write(".hex/harness/hook", "#!/bin/sh\necho ran > hooked\n");
    project.write(".hex/harness/.claude/CLAUDE.md", "RULES-FOR-CLAUDE\n");
    project.write(
        ".hex/harness/.claude/skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidies.\n---\nA-SKILL-OF-OURS\n",
    );
    project.write(".hex/harness/.codex/AGENTS.md", "RULES-FOR-CODEX\n");
    project.write(".hex/harness/.codex/config.toml", "model_verbosity = \"low\"\n");
    project.write(".hex/harness/.codex/auth.json", "{}");
    project.write(".gitignore", ".hex/harness\n");
    project.graph(
        "a: {agent: {role: claude, prompt: ASK-CLAUDE}, on: {done: b}}
         b: {agent: {role: codex, prompt: ASK-CODEX}, on: {done: c}}
         c: {command: {run: [sh, -c, 'test -x ~/hook && test ! -e ~/.codex/auth.json']}, on: {passed: end}}",
    );
}

fn model() -> Model {
    Model::start(&json!([
        { "match": "ASK-CLAUDE", "steps": [{ "tool": "Skill", "input": { "skill": "tidy" } }, { "text": "Done." }] },
        { "match": "ASK-CODEX", "steps": [{ "text": "Done." }] },
    ]))
}

fn was_heeded(project: &Project, model: &Model, run: &str) {
    assert_eq!(project.wait(run, 0)["trust"]["deductions"], json!([]));
    assert_mentions(
        &model.last_request("ASK-CLAUDE").to_string(),
        &["RULES-FOR-CLAUDE", "A-SKILL-OF-OURS"],
    );
    assert_mentions(&shown(&model.last_request("ASK-CODEX"), "user"), &["RULES-FOR-CODEX"]);
    assert_eq!(project.after_apply(run, "cat hooked"), "ran\n");
}

#[test]
fn it_is_frozen_with_the_run_and_reaches_any_runner() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), model());
    let project = fleet.project();
    project.write(".hex/config.yaml", model.config() + CONFIG);
    furnish(&project);
    let started = project.hexfleet(&["run", "g", "--detach"]).exits(0);
    assert_mentions(&started.stderr(), &["left out of the harness: .hex/harness/.codex/auth.json"]);
    project.sh("rm -r .hex/harness");
    let _runner = fleet.agent_runner("only", &[]);
    was_heeded(&project, &model, "last");
}

#[test]
fn locally_it_lies_over_the_users_home_and_changes_nothing_there() {
    let _machine = shared_machine();
    let model = model();
    let project = with_agents(&model, CONFIG);
    furnish(&project);
    project.write("../.claude/CLAUDE.md", "MY-OWN\n");
    was_heeded(&project, &model, &project.detach(""));
    assert_eq!(
        project.sh(
            "cat ~/.claude/CLAUDE.md; ls ~/hook ~/.claude/projects/*/*.jsonl 2>/dev/null | wc -l"
        ),
        "MY-OWN\n1\n"
    );
}

#[test]
fn a_key_in_it_is_refused() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().write(".hex/config.yaml", CONFIG);
    assert_mentions(
        &project.refusal(&["run", "g", "-p", "true"]),
        &[".hex/harness, which is no folder"],
    );
    for content in [
        r#"{"env": {"ANTHROPIC_API_KEY": "short"}}"#.to_owned(),
        format!("use sk-ant-{}", "x".repeat(40)),
    ] {
        project.write(".hex/harness/.claude/settings.json", content);
        assert_mentions(
            &project.refusal(&["run", "g", "-p", "true"]),
            &["settings.json in the harness holds a key"],
        );
    }
}
