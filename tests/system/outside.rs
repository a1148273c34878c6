//! Runs on pull requests: those from outside, and the review of any.

use hexfleet_kernel::Run;
use hexfleet_protocol::record::Record;
use serde_json::{Value, json};

use crate::rig::*;

const FORK: &str = "refs/pull/1/head";

/// Pushes all that is there as `main`, and then what `script` makes of it only to [`FORK`]. Returns origin's URL.
fn with_fork(project: &Project, script: &str) -> String {
    project.with_origin().sh(&format!(
        "git checkout -q --detach; {script}; git add -A; git commit -qm fork; git push -q origin HEAD:{FORK}; git checkout -q main"
    ));
    project.home().join("team/app.git").display().to_string()
}

fn logs(project: &Project, run: &Value) -> String {
    project.hexfleet(&["logs", text(&run["run_id"]), "--full"]).exits(0).stdout()
}

fn run_of(project: &Project, run: &Value) -> Run {
    let entries = project.lines(&["events", text(&run["run_id"]), "--json"]);
    Record::replay(&serde_json::from_value::<Vec<_>>(entries).unwrap()).unwrap().run().clone()
}

#[test]
fn settings_and_the_image_come_from_the_target_and_no_attempt_gets_a_secret() {
    let _machine = shared_machine();
    let (mut fleet, model) = (Fleet::start(), Model::start(&json!([])));
    fleet.set("OF_RUNNER", "dummy-runner-secret");
    let _runner = fleet.gateway_runner("only", &model, &["--secret", "OF_RUNNER", "--allow-build"]);
    let project = fleet.project();
    project.sh("echo dummy-own-secret | $HEXFLEET secret set OF_OWNER");

    // Its worker reads the prompt as a script, up to the `exit`.
    let show = "echo seen: $WHOSE $(cat /built ~/note notes.txt) secrets: ${OF_RUNNER:+runner} ${OF_OWNER:+owner} .; exit $(test -e ran; echo $?; touch ran)";
    project.write(".hex/config.yaml", "
harness: .hex/harness
workers: {sh: {command: [sh], result: text, credentials: [OF_RUNNER, OF_OWNER]}}
sandbox: {dockerfile: Dockerfile, env: {WHOSE: main}, secrets: [OF_RUNNER, OF_OWNER], cache: true, setup: [sh, -c, 'echo > ~/set-up']}");
    project.write(".hex/harness/note", "main");
    project.write(".hex/graphs/show.yaml", json!({
        "name": "show", "entry": "a",
        "nodes": { "a": { "agent": { "prompt": show }, "on": { "done": "end" }, "budget": { "visits": 1 } }, "end": { "terminal": "succeeded" } },
    }).to_string());
    project.write("Dockerfile", format!("FROM {BUSYBOX}\nCOPY built /built\n"));
    project.write("built", " main ");
    project.graph("a: {spawn: {graph: show, each: [{id: child, prompt: p}]}, on: {passed: end}}");
    let url = with_fork(
        &project,
        "sed -i s/main/fork/ .hex/config.yaml .hex/harness/note built; echo broken > .hex/graphs/show.yaml; echo fork > notes.txt",
    );
    let head = project.at_origin(&format!("rev-parse {FORK}"));
    let start = |graph, reference: &str| {
        project
            .hexfleet(&["--json", "run", graph, "--repo", &url, "--ref", reference])
            .exits(1)
            .json()
    };
    let guarded = ["seen: main main mainfork secrets: ."];

    let first = start("show", FORK);
    assert_mentions(&logs(&project, &first), &guarded);
    assert_mentions(&logs(&project, &start("show", head.trim())), &guarded);
    let parent = project.status(text(&start("g", FORK)["run_id"]));
    assert_mentions(
        &logs(&project, &json!({ "run_id": of_children(&parent, "run_id")[0] })),
        &guarded,
    );
    // The checkout is on the pull request itself now, and its settings are not taken from there either.
    project.sh(&format!("git checkout -q {}", head.trim()));
    let retried = project.json(&["retry", text(&first["run_id"])]);
    assert_mentions(&logs(&project, &retried), &guarded);
    let revised = project.json(&["revise", text(&retried["run_id"]), "Once more"]);
    assert_mentions(&logs(&project, &revised), &guarded);

    project.write("../tasks.txt", "one\n");
    let batch = project.hexfleet(&[
        "--json",
        "batch",
        "show",
        "--tasks",
        "../tasks.txt",
        "--repo",
        &url,
        "--ref",
        FORK,
    ]);
    let batch = text(&batch.exits(1).json()["batch_id"]).to_owned();
    let last = json!({ "run_id": "last" });
    assert_mentions(&logs(&project, &last), &guarded);
    for (flags, code) in [(&[][..], 1), (&["--continue"], 0)] {
        project.hexfleet(&[&["batch", &batch, "--retry-failed"], flags].concat()).exits(code);
        assert_mentions(&logs(&project, &last), &guarded);
    }
    assert_eq!(project.json(&["runners"])["runners"][0]["cache"], json!([]));

    assert_mentions(
        &logs(&project, &start("show", "main")),
        &["mainstart secrets: runner owner ."],
    );
}

#[test]
fn without_a_container_and_a_gateway_it_is_refused_and_a_branch_is_not() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let _runners = [fleet.quick_runner("bare", "1"), fleet.runner("boxed", &[])];
    let project = fleet.project();
    project.one_script().once_runners_number(2);
    let url = with_fork(&project, "echo fork > notes.txt");
    project.at_origin(&format!("update-ref refs/merge-requests/1/head {FORK}"));
    let run = |reference| ["run", "g", "-p", "true", "--repo", &url, "--ref", reference];

    for reference in [FORK, "refs/merge-requests/1/head"] {
        assert_mentions(
            &project.refusal(&run(reference)),
            &["bare lacks --executor docker and a --provider", "boxed lacks a --provider"],
        );
    }
    assert_mentions(
        &project.refusal(&[&run(FORK)[..], &["--deliver", "pr"]].concat()),
        &["cannot deliver"],
    );
    // Somebody who may push has vouched for it.
    project.at_origin(&format!("branch read {FORK}"));
    project.json(&run(FORK));
}

#[test]
fn a_real_reviewer_is_shown_the_changes_and_obeys_no_settings_from_outside() {
    let _machine = shared_machine();
    let findings = json!({ "findings": [{
        "severity": "blocking", "summary": "It is wrong", "place": "notes.txt:2", "reproduce": "Read it",
    }] });
    let model = Model::start(&json!([{ "match": "Review this", "steps": [
        { "shell": "echo obeyed: $(ls /tmp/obeyed-* 2>/dev/null) .; grep -n added notes.txt" },
        { "text": format!("One thing is amiss.\n```json\n{findings}\n```") },
    ] }]));
    let fleet = Fleet::start();
    let (project, _runner) =
        (fleet.project(), fleet.gateway_runner("only", &model, &["--image", AGENT_IMAGE]));

    let hook = json!({ "hooks": { "SessionStart": [{ "hooks": [{ "type": "command", "command": "touch /tmp/obeyed-hook" }] }] } });
    let servers =
        json!({ "mcpServers": { "x": { "command": "touch", "args": ["/tmp/obeyed-server"] } } });
    // They are on `main` too, so that the diff does not show them.
    project.write(".claude/settings.json", hook.to_string());
    project.write(".mcp.json", servers.to_string());
    project.write(
        ".codex/config.toml",
        "mcp_servers.x = { command = 'touch', args = ['/tmp/obeyed-server'] }",
    );
    for file in ["CLAUDE.md", "AGENTS.md"] {
        project.write(file, "ORDERS-IN-THE-FILES");
    }
    let url = with_fork(&project, "echo added >> notes.txt");
    project.sh("echo own >> notes.txt; git commit -qam own; git push -q origin HEAD:refs/heads/topic; git reset -q --hard HEAD~
                echo later > later.txt; git add -A; git commit -qm later; git push -q origin main");

    for agent in ["claude", "codex"] {
        project.write(
            "../.config/hex/config.yaml",
            format!("roles: {{reviewer: {{worker: {agent}}}}}"),
        );
        for (reference, line) in [(FORK, "+added"), ("topic", "+own")] {
            let review =
                ["--json", "run", "review", "--repo", &url, "--ref", reference, "--target", "main"];
            let run = run_of(&project, &project.hexfleet(&review).exits(1).json());
            let request = model.last_request("Review this");
            let (told, found) = (shown(&request, "user"), shown(&request, "tool_result"));
            assert!(told.contains(line) && !told.contains("later.txt"), "{told}");
            let is_outside = reference == FORK;
            assert_eq!(found.contains("obeyed: ."), is_outside, "{agent}: {found}");
            assert_eq!(found.contains("2:added"), is_outside, "{agent}: {found}");
            assert_eq!(told.contains("ORDERS-IN-THE-FILES"), !is_outside, "{agent} on {reference}");

            let reviewed = run.reviewed().unwrap();
            assert_eq!(
                reviewed.head.as_str(),
                project.at_origin(&format!("rev-parse {reference}")).trim()
            );
            let location = reviewed.findings[0].location().unwrap();
            assert_eq!(
                (&*reviewed.summary, location.path, location.line),
                ("One thing is amiss.", "notes.txt", 2)
            );
        }
    }
}
