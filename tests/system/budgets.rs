//! Caps on spend, and `usage`. The agents replay what the real CLIs printed.

use serde_json::json;

use crate::rig::*;

/// Each attempt of `claude` costs 40 cents and 1,000 tokens. codex gives no price.
fn with_agents(project: &Project) {
    let result = json!({ "type": "result", "result": "ok", "modelUsage": { "opus": { "inputTokens": 900, "outputTokens": 100, "costUSD": 0.4 } } });
    project
        .stand_in("claude", &format!("echo '{result}'"))
        .stand_in("codex", "cat codex/success.jsonl");
    project.graph("a: {agent: {role: claude, prompt: x}, on: {done: b}}\nb: {command: {run: ['true']}, on: {passed: end}}");
}

#[test]
fn a_runs_bounds_come_from_config_and_flags() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    with_agents(&project);
    project.graph(
        "a: {agent: {role: claude, prompt: x, may_propose: [ok]}, on: {ok: end, unknown: a}}",
    );
    project.write(".hex/config.yaml", "graphs: {g: {budget: {usd: 0.5}}}");
    let ending = |flags: &[&str]| {
        project.hexfleet(&[&["run", "g", "--json"], flags].concat()).exits(4).json()["why"].clone()
    };
    assert_eq!(ending(&[]), "$0.80 was spent, and `usd` is $0.50");
    assert_eq!(ending(&["--budget", "tokens=1k"]), "1000 tokens were used, and `tokens` is 1000");
    assert_eq!(
        ending(&["--budget", "usd=none", "--budget", "a.visits=1"]),
        "`a` has used all 1 of its visits"
    );
    assert_mentions(&project.refusal(&["run", "g", "--budget", "b.visits=1"]), &["names no node"]);
}

#[test]
fn a_batch_stops_at_its_budget_even_after_a_prune_and_a_restart() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--slots", "1"]));
    with_agents(&project);
    let batch = project.detach_batch(&["x"; 3], &["--batch-budget", "usd=0.8"]);
    // The second run's check costs nothing, so it is not held back.
    assert_eq!(project.wait_batch(&batch, 4)["counts"]["succeeded"], 2);

    project.json(&["prune", "--all"]);
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    assert_eq!(project.wait_batch(&batch, 4)["why"], "$0.80 was spent, and `usd` is $0.80");
    eventually("the entry for the webhook", || {
        (project.json(&["batch", "status", &batch])["actions"][1]["action"] == "spent its budget")
            .then_some(())
    });
    assert_mentions(&project.refusal(&["batch", "resume", &batch]), &["--batch-budget"]);
    let ended = project.json(&["batch", "resume", &batch, "--batch-budget", "usd=2"]);
    assert_eq!(
        (&ended["counts"]["succeeded"], &ended["spent"]["cost_micro_usd"]),
        (&json!(3), &json!(1_200_000))
    );
}

#[test]
fn a_persons_day_has_a_budget_and_usage_tells_where_it_went() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let (admin, _runner) = (fleet.project(), fleet.runner("only", &[]));
    let [alice, bob] = ["alice", "bob"].map(|name| fleet.person(name, "member"));
    [&alice, &bob].into_iter().for_each(with_agents);
    alice.sh("git remote add origin https://me:password@git.example.invalid/team/app.git");
    bob.graph("a: {agent: {role: codex, prompt: x}, on: {done: end}}");
    admin.json(&["pool", "set", "--daily-budget", "usd=0.4"]);

    alice.run("", 0);
    alice.json(&["prune", "--all"]);
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    let held = alice.detach("");
    let unpriced = bob.hexfleet(&["run", "g", "--budget", "usd=1"]).exits(0);
    assert_mentions(
        &(unpriced.stderr() + &unpriced.stdout()),
        &["codex gives no prices", "tokens, unpriced)"],
    );
    assert_mentions(
        text(&alice.status(&held)["waiting_for"]),
        &["midnight UTC", "alice: $0.40 was spent"],
    );
    admin.json(&["pool", "set", "alice", "--daily-budget", "usd=none"]);
    alice.wait(&held, 0);
    assert_eq!(
        admin.json(&["pool", "set", "alice", "--reset"])["people"][0]["daily_budget"]["micro_usd"],
        400_000
    );

    let usage = bob.json(&["usage", "--since", "1day"]);
    let cost = |by: &str, name: &str| usage[by][name]["cost_micro_usd"].clone();
    assert_eq!(
        [
            cost("by_person", "alice"),
            cost("by_repository", "git.example.invalid/team/app"),
            cost("by_model", "opus")
        ],
        [800_000; 3]
    );
    let his = &usage["by_person"]["bob"];
    assert!(
        his["cost_micro_usd"].is_null()
            && his["unpriced_tokens"] == his["tokens"]
            && his["tokens"].as_u64() > Some(0)
    );
    assert_mentions(
        &bob.hexfleet(&["usage"]).exits(0).stdout(),
        &["DAY (UTC)", "$0.80 + unpriced"],
    );
    assert_eq!(bob.json(&["usage", "--until", "2020-01-01"])["total"]["attempts"], 0);
}
