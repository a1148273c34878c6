//! Spans, as a real OTLP receiver decodes them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::*;

fn paths(tree: &[(String, Value)]) -> Vec<&str> {
    tree.iter().map(|(path, _)| path.as_str()).collect()
}

fn span<'a>(tree: &'a [(String, Value)], ending: &str) -> &'a Value {
    &tree.iter().find(|(path, _)| path.ends_with(ending)).unwrap().1
}

#[test]
fn a_run_is_one_tree_though_its_coordinator_was_killed() {
    let _machine = shared_machine();
    let (collector, gate) = (Collector::start(), Gate::new());
    let mut fleet = Fleet::with_env("", &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http)]);
    let model = Model::start(&json!([{ "match": "private-prompt", "steps": [
        { "shell": format!("echo private-output; {}", gate.in_bash()) },
        { "text": "private-answer" },
    ] }]));
    let (project, _runner) = (fleet.person("alice", "member"), fleet.agent_runner("only", &[]));
    project.write(".hex/config.yaml", model.config());
    project.graph(
        "a: {command: {run: [sh, -c, 'echo $TRACEPARENT']}, on: {passed: b}}
         b: {agent: {role: claude, prompt: '{{prompt}}'}, on: {done: end}}",
    );
    let (run, held) = (project.detach("private-prompt"), gate.arrival());
    fleet.coordinator.kill();
    drop(held);
    fleet.restart_coordinator();

    let status = project.wait(&run, 0);
    let tree = collector.tree(&status, 12);
    assert_eq!(
        paths(&tree),
        [
            "run g",
            "run g > invoke_agent claude",
            "run g > invoke_agent claude > execute",
            "run g > invoke_agent claude > execute > execute_tool Bash",
            "run g > invoke_agent claude > queue",
            "run g > invoke_agent claude > restore",
            "run g > invoke_agent claude > snapshot",
            "run g > task a",
            "run g > task a > execute",
            "run g > task a > queue",
            "run g > task a > restore",
            "run g > task a > snapshot",
        ]
    );
    let (root, agent) = (&span(&tree, "run g")["attributes"], &span(&tree, "claude")["attributes"]);
    assert_eq!(
        [&root["cicd.pipeline.run.id"], &root["cicd.pipeline.result"], &root["user.name"]],
        [&run, "success", "alice"]
    );
    assert_eq!([&agent["gen_ai.provider.name"], &agent["cicd.worker.name"]], ["anthropic", "only"]);
    // Two replies, each with 100 fresh tokens and 60 of the cache.
    assert_eq!(
        [&agent["gen_ai.usage.input_tokens"], &agent["gen_ai.usage.output_tokens"]],
        [320, 20]
    );
    let traceparent = format!(
        "00-{}-{}-01\n",
        text(&status["trace_id"]),
        text(&span(&tree, "a > execute")["id"])
    );
    assert_eq!(project.json(&["logs", &run])["attempts"][0]["steps"][0]["stdout"], traceparent);
    assert_mentions(
        &project.hexfleet(&["status", &run]).exits(0).stdout(),
        &[text(&status["trace_id"])],
    );
    assert!(!collector.received().contains("private-"));
}

#[test]
fn the_tool_calls_of_a_runner_that_was_killed_still_hang_in_the_tree() {
    let _machine = shared_machine();
    let (collector, gate) = (Collector::start(), Gate::new());
    let fleet = Fleet::with_env(
        "",
        &[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http),
            ("OTEL_BSP_SCHEDULE_DELAY", "100"),
            ("HEXFLEET_LEASE", "3s"),
        ],
    );
    let (project, mut runner) = (fleet.project(), fleet.runner("only", &[]));
    project.stand_in(
        "codex",
        &format!("grep -v turn.completed codex/success.jsonl; {}", gate.in_busybox()),
    );
    let run = project.graph("a: {agent: {role: codex, prompt: x}, on: {done: end}}").detach("");
    let _held = gate.arrival();
    collector.tree(&project.status(&run), 2);
    runner.kill();
    project.json(&["cancel", &run]);

    let tree = collector.tree(&project.wait(&run, 5), 6);
    assert_eq!(
        paths(&tree)[3],
        "run g > invoke_agent codex > execute > execute_tool command_execution"
    );
    assert_eq!(span(&tree, "codex")["attributes"]["cicd.pipeline.task.run.result"], "error");
}

#[test]
fn the_journals_spans_wait_for_a_collector_that_is_away() {
    let _machine = shared_machine();
    let address = closed_port();
    // So each span is sent before any flush asks for it.
    let mut fleet = Fleet::with_env(
        "",
        &[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{address}")),
            ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1"),
        ],
    );
    let project = fleet.project();
    let run = project.one_script().detach("true");
    project.json(&["cancel", &run]);
    fleet.coordinator.wait_for("the trace collector takes no spans");
    let collector = Collector::on_port(address.rsplit(':').next().unwrap());
    assert_eq!(paths(&collector.tree(&project.status(&run), 1)), ["run g"]);
}

#[test]
fn a_local_run_exports_over_grpc_and_heeds_the_sampler() {
    let _machine = shared_machine();
    let collector = Collector::start();
    let project = Project::new()
        .with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.grpc)
        .with("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        .with("OTEL_SERVICE_NAME", "laptop");
    let tree = collector.tree(&project.one_script().run("echo private >&2; exit 1", 1), 6);
    let attempt = "run g > invoke_agent sh";
    assert_eq!(
        paths(&tree)[2..],
        ["execute", "queue", "restore", "snapshot"].map(|phase| format!("{attempt} > {phase}"))
    );
    assert_eq!(
        [&tree[0].1["resource"]["service.name"], &tree[0].1["status"]],
        ["laptop", "failed"]
    );

    let (before, project) =
        (collector.received(), project.with("OTEL_TRACES_SAMPLER", "parentbased_always_off"));
    assert!(text(&project.run("echo $TRACEPARENT", 0)["result"]).ends_with("-00"));
    assert_eq!(collector.received(), before);
}

#[test]
fn a_collector_that_never_answers_holds_no_run_up() {
    let _machine = shared_machine();
    run_beside_a_silent_collector(*PATIENCE);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_a_collector_that_never_answers_costs_under_five_seconds() {
    let _machine = whole_machine();
    run_beside_a_silent_collector(Duration::from_secs(5));
}

fn run_beside_a_silent_collector(bound: Duration) {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{}", silent.local_addr().unwrap())),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
    ];
    let fleet = Fleet::with_env("", &variables);
    let _runner = fleet.quick_runner("only", "1");
    let local =
        variables.iter().fold(Project::new(), |project, (name, value)| project.with(name, value));
    for project in [fleet.project(), local] {
        let start = Instant::now();
        project.one_script().run("true", 0);
        assert!(start.elapsed() < bound, "{:?}", start.elapsed());
    }
}

#[test]
fn a_build_and_a_setup_have_spans_of_their_own() {
    let _machine = shared_machine();
    let (collector, images) = (Collector::start(), Images::new());
    let project = Project::new().with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http);
    project.write("Dockerfile", images.based_on(BUSYBOX));
    project.write(
        ".hex/config.yaml",
        "sandbox: {dockerfile: Dockerfile, cache: true, setup: ['true']}",
    );
    project.one_script().json(&["run", "g", "--executor", "docker", "-p", "true"]);
    let tree = collector.tree(&project.status("last"), 8);
    let results =
        ["> build", "> setup"].map(|name| &span(&tree, name)["attributes"]["hexfleet.result"]);
    assert_eq!(results, ["miss", "miss"]);
}
