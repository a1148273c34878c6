//! Forks and joins. Each test runs locally, where children have repositories of their own, and on a fleet.

use serde_json::json;

use crate::rig::*;

pub(crate) fn locally_and_on_a_fleet(test: impl Fn(&Project)) {
    let _machine = shared_machine();
    let local = Project::new();
    test(&local);
    // No child's is left. Those of `--worktree` are a pool, and stay.
    assert_eq!(local.sh("git worktree list | grep -vc /.hex/worktrees/"), "1\n");

    let fleet = Fleet::start();
    let _runners = ["one", "two"].map(|name| fleet.quick_runner(name, "2"));
    test(&fleet.project());
}

#[test]
fn a_wave_runs_side_by_side_and_the_next_starts_from_its_work() {
    locally_and_on_a_fleet(|project| {
        let gate = Gate::new();
        project.write("uncommitted", "mine\n");
        let run = project
            .spawning(&json!([
                { "id": "both", "prompt": "cat left/l right uncommitted > both", "owns": ["both"], "needs": ["left", "right"] },
                { "id": "left", "prompt": format!("{}; mkdir left .hex; echo l > left/l; touch .hex/note", gate.in_bash()), "owns": ["left"] },
                { "id": "right", "prompt": format!("{}; echo r > right; git add right; git commit -qm Right", gate.in_bash()), "owns": ["right"] },
            ]), "")
            .detach("");
        let held = [gate.arrival(), gate.arrival()];
        let status = project.status(&run);
        assert_eq!(of_children(&status, "state"), json!(["waiting", "running", "running"]));
        assert_eq!(
            json!([status["in_flight"], status["waiting_for"]]),
            json!([null, "its children"])
        );
        assert_eq!(project.sh("$HEXFLEET status --line"), "a · 0/3 units\n");
        drop(held);

        let status = project.wait("last", 0);
        assert_eq!(of_children(&status, "state"), json!(["passed", "passed", "passed"]));
        assert_mentions(text(&status["result"]), &["## left: passed", "files: left/l\n"]);
        assert_mentions(
            &project.sh("$HEXFLEET status last"),
            &["UNIT ", " BRANCH OR RUN ", " NEXT\nboth ", " diff 20"],
        );
        assert_eq!(
            project.after_apply(&run, "cat both; ls -A | xargs"),
            "l\nr\nmine\n.git both left notes.txt right uncommitted\n"
        );

        let right = text(&status["children"][2]["run_id"]);
        let log = project.sh(&format!("$HEXFLEET fetch {right} --branch r > /dev/null; git show r:right; git log --format=%s r | tail -2"));
        assert_eq!(log, "r\nRight\nfirst\n");
        assert_mentions(&project.refusal(&["prune", right]), &["goes with its parent"]);
        project.json(&["prune", "--all"]);
        assert_eq!(project.json(&["runs"])["runs"], json!([]));
    });
}

#[test]
fn children_of_a_local_run_in_docker_get_copies() {
    let _machine = shared_machine();
    let project = Project::new();
    project.spawning(&json!([{ "id": "x", "prompt": "pwd > x" }, { "id": "y", "prompt": "cp x y", "needs": ["x"] }]), "");
    project.hexfleet(&["run", "g", "--executor", "docker", "--image", BUSYBOX]).exits(0);
    assert_eq!(project.after_apply("last", "cat x y"), "/workspace\n/workspace\n");
}

#[test]
fn the_join_refuses_a_stray_a_false_claim_and_a_failure_and_then_reuses_what_passed() {
    locally_and_on_a_fleet(|project| {
        let said =
            |files: &str| format!(r#"echo '{{"summary": "All done.", "files": [{files}]}}'; exit"#);
        let unit = |id: &str, script: &str, files: &str| json!({ "id": id, "prompt": format!("{script}; {}", said(files)), "owns": [format!("{id}.*")] });
        let mut after_stray = unit("after", "touch after.a", "");
        after_stray["needs"] = json!(["stray"]);
        let good = unit("good", "touch good.a", r#""good.a""#);
        let first = json!([
            good,
            unit("stray", "touch stray.a; echo more >> notes.txt", ""),
            unit("liar", "touch liar.a", r#""liar.a", "liar.tests""#),
            unit("idle", "true", ""),
            unit("broken", "touch broken.a; exit 3", ""),
            after_stray,
        ]);
        project.write("first.json", first.to_string());
        project.write(
            "second.json",
            json!({ "units": [good, unit("stray", "touch stray.a", "")] }).to_string(),
        );
        let planner = "mkdir -p .hex; [ -e .hex/seen ] && { cat > .hex/told; cat second.json; } || { touch .hex/seen; cat first.json; }";
        project.write(".hex/config.yaml", json!({ "workers": { "scripted": { "command": ["sh", "-c", planner], "result": "text" } } }).to_string());
        project.graph_called(
            "child",
            "a: {agent: {prompt: '{{prompt}}', output: closeout}, on: {done: end}}",
        );
        project.graph(
            "a: {agent: {role: scripted, prompt: Plan., output: units}, on: {done: build}}
             build: {spawn: {graph: child, each: a}, on: {passed: end, failed: a}}",
        );

        let status = project.run("", 0);
        assert_eq!(
            of_children(&status, "state"),
            json!([
                "passed", "refused", "refused", "refused", "failed", "skipped", "reused", "passed"
            ])
        );
        assert_eq!(status["children"][0]["run_id"], status["children"][6]["run_id"]);
        assert_mentions(
            &project.after_apply("last", "cat .hex/told"),
            &[
                "it changed notes.txt, outside its files: it owns stray.*",
                "it claims work that it did not do: liar.tests",
                "it claims to be done, but changed nothing in idle.*",
                "exited with code 3",
                "files: good.a\nAll done.",
            ],
        );
        assert_eq!(project.sh("echo *.a; cat notes.txt"), "good.a stray.a\nstart\n");
    });
}

#[test]
fn a_merge_conflict_fails_the_join_and_merges_nothing() {
    locally_and_on_a_fleet(|project| {
        project.spawning(&json!([{ "id": "x", "prompt": "echo x > notes.txt; touch x" }, { "id": "y", "prompt": "echo y > notes.txt" }]), "");
        let status = project.run("", 1);
        assert_mentions(text(&status["why"]), &["`y`: its work has a merge conflict in notes.txt"]);
        assert_eq!(
            json!([status["has_changes"], of_children(&status, "state")]),
            json!([false, ["passed", "refused"]])
        );
    });
}

#[test]
fn the_first_to_pass_wins_and_the_rest_are_cancelled() {
    locally_and_on_a_fleet(|project| {
        let (slow, quick) = (Gate::new(), Gate::new());
        let run = project
            .spawning(&json!([
                { "id": "slow", "prompt": format!("echo slow > notes.txt; {}", slow.in_bash()) },
                { "id": "wrong", "prompt": "exit 1" },
                { "id": "quick", "prompt": format!("{}; echo quick > notes.txt", quick.in_bash()) },
                { "id": "late", "prompt": "true" },
            ]), "join: first, max: 2")
            .detach("");
        let _never_let_go = slow.arrival();
        drop(quick.arrival());
        assert_eq!(
            of_children(&project.wait(&run, 0), "state"),
            json!(["cancelled", "failed", "passed", "skipped"])
        );
        assert_eq!(project.after_apply(&run, "cat notes.txt"), "quick\n");
    });
}

#[test]
fn pause_resume_answers_and_cancel_reach_grandchildren() {
    locally_and_on_a_fleet(|project| {
        let gate = Gate::new();
        let waits =
            format!("{{agent: {{prompt: \"{}; exit\"}}, on: {{done: NEXT}}}}", gate.in_bash());
        project.graph_called(
            "leaf",
            &format!(
                "a: {}
             ask: {{human: {{prompt: 'Go on?', outcomes: [go, stop]}}, on: {{go: last, stop: end}}}}
             last: {}",
                waits.replace("NEXT", "ask"),
                waits.replace("NEXT", "end"),
            ),
        );
        project.graph_called("middle", "a: {spawn: {graph: leaf}, on: {passed: end}}");
        let run = project.graph("a: {spawn: {graph: middle}, on: {passed: end}}").detach("");
        let leaf =
            |status: &serde_json::Value| status["children"][0]["children"][0]["state"].clone();

        let held = gate.arrival();
        project.json(&["pause", &run]);
        let status = project.status(&run);
        let grandchild = text(&status["children"][0]["children"][0]["run_id"]);
        project.status_when(grandchild, |status| status["queued"] == json!(["pause"]));
        drop(held);
        assert_eq!(
            leaf(&project.status_when(&run, |status| status["status"] == "paused")),
            "paused"
        );

        eventually("the run to resume", || {
            project
                .sh(&format!("$HEXFLEET resume {run} --detach || true"))
                .contains(&run)
                .then_some(())
        });
        let status = project.status_when(&run, |status| leaf(status) == "asking");
        assert_mentions(text(&status["question"]), &["Go on?", "go, stop"]);
        project.json(&["respond", &run, "--outcome", "go"]);

        let _held = gate.arrival();
        project.json(&["cancel", &run]);
        assert_eq!(leaf(&project.wait(&run, 5)), "cancelled");
        assert_eq!(
            each(&project.json(&["runs"])["runs"], "disposition"),
            json!(["cancelled", "cancelled", "cancelled"])
        );
        assert_eq!(processes_with(&gate.in_bash()["bash -c '".len()..].replace('\'', "")), [""; 0]);
        eventually("worktrees to go", || {
            (project.sh("git worktree list | wc -l") == "1\n").then_some(())
        });
    });
}

#[test]
fn a_cap_on_spend_stops_a_childs_next_agent_for_what_a_sibling_has_spent() {
    locally_and_on_a_fleet(|project| {
        let gate = Gate::new();
        let claude = format!(
            "#!/bin/sh\ncat '{}'",
            in_repository("tests/transcripts/claude/success.jsonl").display()
        );
        project.write("../bin/claude", claude);
        project.write(
            ".hex/config.yaml",
            format!("sandbox: {{env: {{PATH: '{}/bin:/usr/bin:/bin'}}}}", project.home().display()),
        );
        project.sh("chmod +x ../bin/claude");
        let wait =
            format!("{{command: {{run: [sh, -c, \"{}\"]}}, on: {{passed: NEXT}}}}", gate.in_bash());
        let spend = "{agent: {role: claude, prompt: Work.}, on: {done: NEXT}}";
        project.graph_called(
            "early",
            &format!("a: {}\nb: {}", spend.replace("NEXT", "b"), wait.replace("NEXT", "end")),
        );
        project.graph_called(
            "late",
            &format!("a: {}\nb: {}", wait.replace("NEXT", "b"), spend.replace("NEXT", "end")),
        );
        project.graph("a: {spawn: {graph: early, each: [{id: early}, {id: late, graph: late}]}, on: {passed: end}}");

        let run = project.budget("tokens: 300").detach("");
        let held = [gate.arrival(), gate.arrival()];
        assert_eq!(project.status(&run)["usage"]["total"]["tokens"], 340);
        drop(held);
        let status = project.wait(&run, 4);
        assert_eq!(
            json!([status["usage"]["total"]["tokens"], of_children(&status, "state")]),
            json!([340, ["passed", "failed"]])
        );
        assert_mentions(
            text(&status["children"][1]["detail"]),
            &["in the family of", "`tokens` is 300"],
        );
    });
}

#[test]
fn a_graph_that_spawns_itself_stops_at_the_bound_on_depth() {
    locally_and_on_a_fleet(|project| {
        let status = project.graph("a: {spawn: {graph: g}, on: {passed: end}}").run("", 1);
        assert_mentions(text(&status["why"]), &["children may nest 4 deep"]);
        assert_eq!(project.json(&["runs"])["runs"].as_array().unwrap().len(), 5);
    });
}

#[test]
fn a_family_is_one_trace_and_a_waiting_parent_holds_no_slot() {
    let _machine = shared_machine();
    let collector = Collector::start();
    let fleet = Fleet::with_env("", &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http)]);
    let (project, _one_slot) = (fleet.project(), fleet.quick_runner("only", "1"));
    let status = project.spawning(&json!([{ "id": "x", "prompt": "touch x" }]), "").run("", 0);
    let tree = collector.tree(&status, 10);
    let paths: Vec<_> = tree.iter().map(|(path, _)| path.as_str()).collect();
    assert!(paths.iter().all(|path| path.starts_with("run g")), "{paths:?}");
    assert!(paths.contains(&"run g > run child > invoke_agent sh > execute"), "{paths:?}");
}
