//! `capsule`, and its `replay` and `diff`.

use serde_json::{Value, json};

use crate::families::locally_and_on_a_fleet;
use crate::output::with_agents;
use crate::rig::*;

#[test]
fn a_replay_starts_from_the_attempts_own_files() {
    locally_and_on_a_fleet(|project| {
        project.graph(
            r#"a: {agent: {prompt: 'printf "caf\351" > notes.txt; exit'}, on: {done: b}}
               b: {agent: {prompt: 'cksum notes.txt; echo later > notes.txt; exit', diff: true}, on: {done: c}}
               c: {command: {run: [cat, /proc/sys/kernel/random/uuid]}, on: {passed: end}}"#,
        );
        project.run("", 0);
        project.sh("for n in 1 2 3; do $HEXFLEET capsule last $n -o ../$n.json; done");
        assert_mentions(&project.refusal(&["capsule", "last", "att_4"]), &["no att_4"]);
        assert_mentions(&project.refusal(&["capsule", "replay", "notes.txt"]), &["notes.txt"]);

        let differs = |args: &[&str], code| {
            project.hexfleet(&[&["--json", "capsule"], args].concat()).exits(code).json()["differs"]
                .clone()
        };
        assert_eq!(differs(&["replay", "../2.json", "-o", "../again.json"], 0), json!([]));
        assert_eq!(
            differs(&["replay", "../3.json", "-o", "../again.json"], 1),
            json!(["output_hash"])
        );
        assert_eq!(
            differs(&["diff", "../1.json", "../2.json"], 1),
            json!(["diff", "prompt", "output_hash"])
        );
    });
}

#[test]
fn a_capsule_names_the_real_cli_its_model_and_its_provider() {
    let _machine = shared_machine();
    let model = Model::start(&json!([{ "match": "SAY-IT", "steps": [{ "text": "Said." }] }]));
    for cli in ["claude", "codex"] {
        let project = with_agents(&model, "");
        project
            .graph(&format!("a: {{agent: {{role: {cli}, prompt: SAY-IT}}, on: {{done: end}}}}"))
            .run("", 0);
        let capsule: Value = serde_json::from_str(
            &project.sh("$HEXFLEET capsule last 1 -o ../c.json > /dev/null; cat ../c.json"),
        )
        .unwrap();
        assert_eq!(
            json!([capsule["cli"], capsule["invocation"][0][0], capsule["prompt"]]),
            json!([cli, cli, "SAY-IT"])
        );
        assert_mentions(&project.sh(&format!("{cli} --version")), &[text(&capsule["cli_version"])]);
        assert!(
            text(&capsule["provider"]).starts_with(&model.url) && capsule["model"].is_string(),
            "{capsule}"
        );
        project.hexfleet(&["capsule", "replay", "../c.json"]).exits(0);
    }
}
