//! `init`, `doctor`, `skill`, `prune`, `stats` and `feedback`.

use serde_json::{Value, json};

use crate::rig::*;

/// `KIND NAME` of each finding that is not ok, with a `?` if it is only a warning.
fn not_ok(report: &Value) -> Vec<String> {
    let findings = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["ok"] == false && finding["kind"] != "skill");
    findings
        .map(|f| {
            format!(
                "{} {}{}",
                text(&f["kind"]),
                text(&f["name"]),
                if f["required"] == true { "" } else { "?" }
            )
        })
        .collect()
}

#[test]
fn init_suggests_a_test_command_and_overwrites_nothing() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write("package.json", r#"{"scripts": {"test": "vitest"}}"#);
    project.sh("touch pnpm-lock.yaml; printf 'target\\r\\n/.hex/runs' > .gitignore; echo rules > AGENTS.md; printf mine > CLAUDE.md");

    let first = project.json(&["init"]);
    assert_eq!(
        first["created"],
        json!([
            ".hex/",
            ".hex/graphs/",
            ".hex/config.yaml",
            ".gitignore:.hex/worktrees/",
            ".gitignore:node_modules/",
            ".gitignore:.pnpm-store/"
        ])
    );
    assert_eq!(first["existed"], json!([".gitignore:.hex/runs/", "~/.config/hex/config.yaml"]));
    assert_mentions(&first["suggestions"].to_string(), &["--import-agents"]);
    assert_mentions(&project.sh("$HEXFLEET graph tdd"), &["green: $ pnpm run test"]);

    assert_eq!(
        project.json(&["init", "--import-agents"])["created"],
        json!(["CLAUDE.md:@AGENTS.md"])
    );
    assert_eq!(project.json(&["init", "--import-agents"])["created"], json!([]));
    assert_eq!(
        project.sh("cat .gitignore CLAUDE.md"),
        "target\r\n/.hex/runs\r\n.hex/worktrees/\r\nnode_modules/\r\n.pnpm-store/\r\nmine\n@AGENTS.md\n"
    );
}

#[test]
fn doctor_and_run_ask_the_real_clis_about_logins_and_models() {
    let _machine = shared_machine();
    let (project, model) = (Project::new(), Model::start(&json!([])));
    project.write(
        "../.codex/config.toml",
        format!(
            "openai_base_url = '{}/v1'\nfeatures.plugins = false\nanalytics.enabled = false",
            model.url
        ),
    );
    let config = |model: &str, check: &str| {
        project.write(
            ".hex/config.yaml",
            format!("roles: {{ reviewer: {{ model: {model} }} }}\nchecks: {{ test: [{check}] }}"),
        );
    };
    project.write("AGENTS.md", "rules");

    config("gpt-5.55", "./absent");
    let report = project.hexfleet(&["doctor", "--json"]).exits(1).json();
    assert_eq!(
        not_ok(&report),
        [
            "worker opencode?",
            "worker pi?",
            "check test",
            "auth claude",
            "auth codex",
            "model reviewer",
            "instructions AGENTS.md?"
        ]
    );
    assert_mentions(
        &project.hexfleet(&["run", "review", "-p", "x"]).exits(2).stderr(),
        &["did you mean `gpt-5.5`?"],
    );

    config("gpt-5.5", "true");
    let logged_in =
        Model::KEYS.iter().fold(project, |project, (name, value)| project.with(name, value));
    assert_eq!(
        not_ok(&logged_in.json(&["doctor"])),
        ["worker opencode?", "worker pi?", "instructions AGENTS.md?"]
    );
}

#[test]
fn doctor_tries_a_fleet_and_the_real_image() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let problems = |project: &Project, args: &[&str], code| {
        let report = project.hexfleet(&[&["doctor", "--json"], args].concat()).exits(code).json();
        not_ok(&report).into_iter().filter(|finding| !finding.ends_with('?')).collect::<Vec<_>>()
    };
    assert_eq!(
        problems(
            &fleet.project().with("HEXFLEET_SERVER", &format!("http://{}", closed_port())),
            &[],
            1
        ),
        ["server coordinator"]
    );
    assert_eq!(
        problems(&fleet.project().with("HEXFLEET_TOKEN", "wrong"), &[], 1),
        ["token HEXFLEET_TOKEN"]
    );
    assert_eq!(problems(&fleet.project(), &[], 1), ["runner any"]);

    let _runner = fleet.runner("only", &[]);
    assert_eq!(problems(fleet.project().once_runners_number(1), &[], 0), [""; 0]);
    for project in [fleet.project(), Project::new()] {
        let config = format!(
            "sandbox: {{ image: '{AGENT_IMAGE}' }}\nchecks: {{ lint: [git], test: [pytest] }}\n"
        );
        project.write(
            ".hex/config.yaml",
            format!("{config}roles: {{ planner: {{ sandbox: {{ image: '{BUSYBOX}' }} }} }}"),
        );
        assert_eq!(
            problems(&project, &["--sandbox"], 1),
            ["sandbox check test", "sandbox role planner"]
        );

        project.write(
            ".hex/config.yaml",
            format!("sandbox: {{ image: '{AGENT_IMAGE}', setup: ['false'] }}"),
        );
        assert_eq!(problems(&project, &["--sandbox"], 1), ["sandbox start"]);
        assert_eq!(project.json(&["runs"])["runs"], json!([]));
    }
}

#[test]
fn the_skill_follows_the_binary_unless_it_was_edited() {
    let _machine = shared_machine();
    let project = Project::new();
    let install = |args: &[&str]| {
        let report = project.json(&[&["skill", "install"], args].concat());
        report["skills"]
            .as_array()
            .unwrap()
            .iter()
            .map(|skill| text(&skill["status"]).to_owned())
            .collect::<Vec<_>>()
    };
    let age = "sed -i 's/^<!-- hexfleet [^ ]*/<!-- hexfleet 0.0.1/' ~/.*/skills/hex/SKILL.md";
    assert_eq!(install(&[]), ["installed", "installed"]);
    project.sh(&format!("{age}; sed -i 's/^## Start/## My start/' ~/.claude/skills/hex/SKILL.md"));
    assert_eq!(install(&[]), ["skipped", "updated"]);

    project.one_script().sh(&format!("{age}; $HEXFLEET run g -p true"));
    assert_eq!(install(&[]), ["skipped", "up_to_date"]);
    assert_eq!(install(&["--force"]), ["installed", "up_to_date"]);
    assert_eq!(project.sh("cd ~/.claude/skills/hex; grep -l 'My start' *"), "SKILL.md.1.bak\n");
}

#[test]
fn every_command_in_the_skill_is_one_that_exists() {
    let _machine = shared_machine();
    let (project, skill) =
        (Project::new(), fs_err::read_to_string(in_repository("presets/SKILL.md")).unwrap());
    let commands: Vec<_> = skill
        .lines()
        .filter_map(|line| line.strip_prefix("hexfleet ")?.split('#').next())
        .collect();
    assert!(commands.len() > 5);
    for command in commands {
        project.sh(&format!("$HEXFLEET {command} --help"));
    }
}

#[test]
fn prune_removes_only_what_has_ended_here_and_on_a_fleet() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let _runner = fleet.runner("only", &[]);
    let projects = [Project::new(), fleet.project()];
    let paused = projects.each_ref().map(|project| {
        let paused = project.graph("a: {human: {prompt: q}, on: {ok: end}}").detach("");
        project.hexfleet(&["pause", &paused]).exits(0);
        let ended = project.one_script().run("echo ENDED-RUN", 0)["run_id"].clone();
        assert_eq!(project.json(&["prune"])["removed"], json!([]));

        let pruned = project.json(&["prune", "--older-than", "0s"]);
        assert_eq!((&pruned["removed"], &pruned["kept"]), (&json!([ended]), &json!([paused])));
        assert!(pruned["bytes"].as_u64() > Some(1000));
        project.hexfleet(&["status", text(&ended)]).exits(2);
        paused
    });

    fleet.coordinator.kill();
    fleet.restart_coordinator();
    for (project, paused) in projects.iter().zip(paused) {
        assert_eq!(
            project.json(&["prune", "--all"]),
            json!({ "removed": [], "kept": [paused], "bytes": 0 })
        );
        project.sh(&format!("$HEXFLEET respond {paused} yes; $HEXFLEET resume {paused}"));
    }
}

#[test]
fn stats_add_to_hexs_own_and_feedback_knows_its_attempt() {
    let _machine = shared_machine();
    let project = Project::new();
    let of_hex = r#"{"kind":"run","graph":"g","origin":"built-in:g","disposition":"failed","isolation":"worktree","repo":"/x","visits":{"a":2}}"#;
    project.write("../.hex/stats.jsonl", format!("{of_hex}\nnot json\n"));
    let run =
        project.one_script().run("$HEXFLEET feedback '-too slow' --kind idea", 0)["run_id"].clone();

    let stats = project.json(&["stats"]);
    assert_eq!(stats["graphs"], json!({ "g": { "runs": 2, "custom": 1 } }));
    assert_eq!(stats["dispositions"], json!({ "failed": 1, "succeeded": 1 }));
    assert_eq!(stats["verbs"], json!({ "run": 1, "status": 1, "feedback": 1 }));
    assert_eq!(
        json!([stats["nodes"], stats["worktree_runs"], stats["shared_runs"]]),
        json!([{ "a": 3, "end": 1 }, 1, 1])
    );

    let note: Value = serde_json::from_str(&project.sh("cat ~/.hex/feedback.jsonl")).unwrap();
    assert_eq!(
        json!([note["message"], note["kind"], note["run_id"], note["node"]]),
        json!(["-too slow", "idea", run, "a"])
    );
}
