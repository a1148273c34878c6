//! `/metrics`, and the dashboard and alert rules that read it.

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn the_dashboard_and_the_alerts_use_metrics_that_count_what_happens() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::with_lease("3s"), Gate::new());
    let (project, mut runner) = (fleet.project(), fleet.runner("only", &[]));
    project
        .stand_in("claude", "cat claude/success.jsonl")
        .graph("a: {agent: {role: claude, prompt: x}, on: {done: end}}");
    let spent = project.run("", 0)["usage"]["total"].clone();
    let (run, _held) = (project.one_script().detach(&gate.in_busybox()), gate.arrival());
    runner.kill();
    project.status_when(&run, |status| status["history"][0]["state"] == "lost");

    let metrics = get(&format!("{}/metrics", fleet.server)).unwrap().1;
    assert_mentions(
        &metrics,
        &[
            "hexfleet_runs_waiting 1\n",
            "hexfleet_queue_wait_seconds_count 2\n",
            "hexfleet_leases_lost_total 1\n",
            "hexfleet_attempts_total{state=\"completed\"} 1\n",
            "hexfleet_runs_finished_total{disposition=\"succeeded\"} 1\n",
            &format!("hexfleet_tokens_total{{kind=\"output\"}} {}\n", spent["output_tokens"]),
            &format!(
                "hexfleet_spend_usd_total {}\n",
                spent["cost_micro_usd"].as_f64().unwrap() / 1e6
            ),
        ],
    );

    let [alerts, dashboard] = ["prometheus-alerts.yml", "grafana-dashboard.json"]
        .map(|name| fs_err::read_to_string(in_repository("deploy").join(name)).unwrap());
    let words = [&alerts, &dashboard]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    for name in words.filter(|word| word.starts_with("hexfleet_")) {
        assert!(
            metrics.lines().any(|line| line.split([' ', '{']).next() == Some(name)),
            "{name} is not a metric"
        );
    }

    let dashboard: Value = dashboard.replace("$__rate_interval", "5m").parse().unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: Vec<_> = targets
        .enumerate()
        .map(|(n, target)| json!({ "record": format!("panel:{n}"), "expr": target["expr"] }))
        .collect();
    project.write(
        "panels.yml",
        json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string(),
    );
    project.write("alerts.yml", alerts);
    let series = [
        ("leader", "1x30"),
        ("runners", "0x30"),
        ("runs_waiting", "2x30"),
        ("leases_lost_total", "0+1x30"),
        ("spend_usd_total", "0+1x30"),
    ];
    let firing = ["HexfleetLeasesLost", "HexfleetNoRunners"]
        .map(|name| json!({ "labels": format!("{{alertname='{name}'}}"), "value": 1 }));
    let case = json!({
        "interval": "1m",
        "input_series": series.map(|(name, values)| json!({ "series": format!("hexfleet_{name}"), "values": values })),
        "promql_expr_test": [{ "expr": "sum by (alertname) (ALERTS{alertstate='firing'})", "eval_time": "20m", "exp_samples": firing }],
    });
    project.write("test.yml", json!({ "rule_files": ["alerts.yml"], "tests": [case] }).to_string());
    project.sh("promtool check rules alerts.yml panels.yml; promtool test rules test.yml");
}
