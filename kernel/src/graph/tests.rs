use crate::{Config, NodeKind, Plan, Source};

const CONFIG: &str = "
workers: { w: { command: [cat], result: text }, mute: { command: [cat] } }
checks: { unit tests: [make, 3.10] }
defaults: { role: w }";

fn resolve(graph: &str) -> Result<Plan, String> {
    let config = Config::merge([&Source::new("config", CONFIG)]).unwrap();
    Plan::resolve(&Source::new("g.yaml", graph), &config).map_err(|error| error.to_string())
}

/// A graph that enters at `a`, with a success terminal `end`.
fn graph(a: &str, rest: &str) -> String {
    format!("name: g\nentry: a\nnodes:\n  a: {a}\n  end: {{terminal: succeeded}}\n{rest}")
}

const PLAIN: &str = "{agent: {prompt: p}, on: {done: end}}";

#[test]
fn each_rule_has_its_code() {
    let cases = [
        ("E-edge-to", "{command: {run: [x]}, on: {passed: end, failed: gone}}", ""),
        ("E-unreachable", PLAIN, "  b: {terminal: failed}"),
        ("E-no-terminal", "{agent: {prompt: p}, on: {done: a}}", ""),
        ("E-no-happy-path", "{agent: {prompt: p}, on: {done: b}}", "  b: {terminal: failed}"),
        ("E-bad-signal-name", "{agent: {prompt: p, may_propose: [Ok]}, on: {Ok: end}}", ""),
        ("E-done-reserved", "{agent: {prompt: p, may_propose: [done]}, on: {done: end}}", ""),
        (
            "E-unknown-reserved",
            "{agent: {prompt: p, may_propose: [unknown]}, on: {unknown: end}}",
            "",
        ),
        ("E-proposal-no-edge", "{agent: {prompt: p, may_propose: [x, y]}, on: {x: end}}", ""),
        ("E-edge-not-proposable", "{agent: {prompt: p}, on: {done: end, x: end}}", ""),
        (
            "E-mixed-done-and-proposals",
            "{agent: {prompt: p, may_propose: [x]}, on: {x: end, done: end}}",
            "",
        ),
        ("E-agent-no-edge", "{agent: {prompt: p}, on: {unknown: end}}", ""),
        ("E-gate-signal", "{command: {run: [x]}, on: {done: end}}", ""),
        ("E-command-empty", "{command: {run: []}, on: {passed: end}}", ""),
        ("E-human-no-edge", "{human: {prompt: q}}", ""),
        ("E-human-multi-edge", "{human: {prompt: q}, on: {x: end, y: end}}", ""),
        ("E-terminal-edge", "{terminal: failed, on: {x: end}}", ""),
        ("E-result-ref", "{agent: {prompt: '{{end.result}}'}, on: {done: end}}", ""),
        ("E-result-ref", "{human: {prompt: '{{prompt'}, on: {done: end}}", ""),
        ("E-pull-request-node", PLAIN, "pull_request: [b]"),
        ("E-accept-node", PLAIN, "accept: {require: [b.done]}"),
        ("E-accept-unsatisfiable", PLAIN, "accept: {require: [a.passed]}"),
        ("E-accept-unmet-node", PLAIN, "accept: {on_unmet: b}"),
        ("E-accept-unmet-terminal", PLAIN, "accept: {on_unmet: end}"),
        ("E-budget-zero", "{agent: {prompt: p}, on: {done: end}, budget: {visits: 0}}", ""),
        ("E-budget-zero", PLAIN, "defaults: {budget: {output_tokens: 0}}"),
    ];
    for (code, a, rest) in cases {
        let error = resolve(&graph(a, rest)).expect_err(code);
        assert!(error.contains(&format!("[{code}]")), "{code}: {error}");
    }
    assert!(resolve("{name: g, entry: a, nodes: {}}").unwrap_err().contains("[E-empty]"));
    assert!(
        resolve("{name: g, entry: a, nodes: {b: {terminal: succeeded}}}")
            .unwrap_err()
            .contains("[E-entry]")
    );
}

#[test]
fn mistakes_are_listed_together_with_their_place_and_a_remedy() {
    let a =
        "\n    agent: {role: mute, prompt: p, may_propose: [ok]}\n    on: {ok: edn, unknown: end}";
    insta::assert_snapshot!(resolve(&graph(a, "")).unwrap_err(), @r"
    g.yaml:6:10: node `a` has an edge to `edn`, which is no node [E-edge-to]
        6 |     on: {ok: edn, unknown: end}
          |          ^
      help: did you mean `end`?
    g.yaml:5:13: node `a` uses `mute`, whose worker has no message to read a verdict from
        5 |     agent: {role: mute, prompt: p, may_propose: [ok]}
          |             ^
      help: add `result: text` to the worker
    ");
}

#[test]
fn a_node_may_be_reached_by_on_unmet_alone() {
    resolve(&graph(PLAIN, &format!("  b: {PLAIN}\naccept: {{require: [b.done], on_unmet: b}}")))
        .unwrap();
}

#[test]
fn words_are_kept_as_written() {
    let steps = |command: &str| {
        let text =
            format!("# é\n{}", graph(&format!("{{command: {command}, on: {{passed: end}}}}"), ""));
        let NodeKind::Command(command) = resolve(&text).unwrap().graph.nodes["a"].kind.clone()
        else {
            panic!()
        };
        command
            .steps
            .into_iter()
            .map(|step| format!("{}: {}", step.label, step.argv.join("|")))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        steps("{run: [./x, 3.10, 0x1F, -5, 1e3, True, no, ~, null, 007, .inf]}"),
        ["1---x: ./x|3.10|0x1F|-5|1e3|True|no|~|null|007|.inf"]
    );
    assert_eq!(steps("{run: [&v [true, 1.50], *v]}"), ["1-true: true|1.50", "2-true: true|1.50"]);
    assert_eq!(steps("{run: [x, 99999999999999999999999]}"), ["1-x: x|99999999999999999999999"]);
    assert_eq!(steps("{run: [é, -, a-, '-]', 1.0, -], mode: }"), ["1--: é|-|a-|-]|1.0|-"]);
    assert_eq!(steps("{check: unit tests}"), ["1-unit-tests: make|3.10"]);
}

#[test]
fn files_past_the_limits_are_refused() {
    let deep =
        graph(&format!("{{command: {{run: {}x{}}}}}", "[".repeat(5000), "]".repeat(5000)), "");
    let large = format!("#{}\n{}", "x".repeat(1 << 20), graph(PLAIN, ""));
    let bomb = (1..40).fold("&n0 [x, x]".to_owned(), |so_far, n| {
        format!("{so_far}, &n{n} [*n{0}, *n{0}]", n - 1)
    });
    for text in [deep, large, graph(&format!("{{command: {{run: [{bomb}]}}}}"), "")] {
        let error = resolve(&text).unwrap_err();
        assert!(error.starts_with("g.yaml") && error.len() < 1000, "{error}");
    }
}
