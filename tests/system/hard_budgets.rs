//! Behind a gateway, what a model serves is over a budget by at most one reply for each attempt.

use serde_json::{Value, json};

use crate::rig::*;

const REPLY: u64 = 170;
/// The same as [`Model::ASK`], for a runner without containers.
const ASK: &str = r#"ask() { curl -fsS -o /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" -d '{"model": "claude-sonnet-5", "max_tokens": 99, "messages": [{"role": "user", "content": "ASK"}]}' $ANTHROPIC_BASE_URL/v1/messages; }"#;

/// It has an agent work for ever, unless that is told to carry on.
fn model() -> Model {
    Model::start(&json!([
        { "match": "You were cut off", "steps": [{ "shell": "cat rounds" }, { "text": "Carried on." }] },
        { "match": "THE-TASK", "steps": [{ "shell": "echo round >> rounds" }] },
        { "match": "ASK", "steps": [{ "text": "An answer.", "delay": 0.02 }] },
    ]))
}

fn bare_runner(fleet: &Fleet, name: &str, model: &Model, slots: &str) -> Process {
    fleet.gateway_runner(name, model, &["--executor", "process", "--slots", slots])
}

/// Asks in three loops at once, and ignores every refusal. A repeat's prompt has more after it.
fn endless() -> String {
    format!("{ASK}; for n in 1 2 3; do while :; do ask; done & done; wait; exit")
}

/// Each reply is counted in a file, so a repeat goes on from there.
fn asking(times: u32) -> String {
    format!(
        "{ASK}; touch asked; while [ $(wc -l < asked) -lt {times} ]; do ask && echo >> asked; done; exit"
    )
}

fn tokens(status: &Value) -> u64 {
    status["usage"]["total"]["tokens"].as_u64().unwrap()
}

/// Twenty runs of `prompt` share a batch's budget on `runners`, of which the first is killed on the way.
fn twenty_share_a_budget(
    project: &Project,
    model: &Model,
    mut runners: [Process; 3],
    prompt: &str,
) {
    const BUDGET: u64 = 300 * REPLY;
    project.once_runners_number(3);
    let batch =
        project.detach_batch(&[prompt; 20], &["--batch-budget", &format!("tokens={BUDGET}")]);
    eventually("a third of the budget", || (model.served() >= 100).then_some(()));
    runners[0].kill();

    let spent = project.wait_batch(&batch, 4)["spent"].clone();
    let [charged, attempts] = ["tokens", "attempts"].map(|field| spent[field].as_u64().unwrap());
    let served = model.served() * REPLY;
    println!("{served} tokens served and {charged} charged in {attempts} attempts, of {BUDGET}");
    // Only the killed runner's attempts are repeated, and their allowances are not handed out again.
    assert!((20..=27).contains(&attempts), "{spent}");
    assert!(project.json(&["usage"])["by_model"]["(unreported)"]["tokens"].as_u64() > Some(0));
    assert!(served <= BUDGET + attempts * REPLY && charged >= BUDGET, "{served} served: {spent}");
    // Only the killed runner's allowances may have gone unused.
    assert!(served >= BUDGET * 3 / 4, "{served} served: {spent}");
    let queue = project.json(&["queue"]);
    assert_eq!((&queue["busy"], queue["queue"].as_array().unwrap().len()), (&json!(0), 20));
}

#[test]
fn twenty_endless_workers_on_three_runners_share_a_batchs_budget_though_a_runner_is_killed() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::with_lease("8s"), model());
    let runners = ["one", "two", "three"].map(|name| bare_runner(&fleet, name, &model, "7"));
    twenty_share_a_budget(fleet.project().one_script(), &model, runners, &endless());
}

#[test]
#[ignore = "twenty real agents need the whole machine"]
fn long_twenty_endless_claudes_on_three_runners_share_a_batchs_budget_though_a_runner_is_killed() {
    let _machine = whole_machine();
    let fleet = Fleet::with_lease("15s");
    let model = Model::start(&json!([{ "match": "THE-TASK", "steps": [{ "shell": "true" }] }]));
    let flags = ["--image", AGENT_IMAGE, "--slots", "7"];
    let runners = ["one", "two", "three"].map(|name| fleet.gateway_runner(name, &model, &flags));
    twenty_share_a_budget(fleet.project().one_agent("claude", ""), &model, runners, "THE-TASK");
}

#[test]
fn a_real_agent_waits_for_its_days_budget_and_goes_on_with_its_files_and_conversation() {
    let _machine = shared_machine();
    for (agent, per_reply) in &Model::AGENTS[..2] {
        let (fleet, model) = (Fleet::start(), model());
        let (project, _runner) =
            (fleet.project(), fleet.gateway_runner("only", &model, &["--image", AGENT_IMAGE]));
        project.json(&["pool", "set", "--daily-budget", "tokens=400"]);
        let run = project.one_agent(agent, "").detach("THE-TASK");
        let waits = |status: &Value| {
            status["waiting_for"].as_str().is_some_and(|what| what.contains("midnight"))
        };
        let waiting = project.status_when(&run, waits);
        assert_eq!((model.served(), tokens(&waiting)), (3, 3 * per_reply), "{agent}");
        assert_eq!(
            (column(&waiting, "state"), &project.json(&["pool"])["busy"]),
            (json!(["stopped"]), &json!(0))
        );

        project.json(&["pool", "set", "--daily-budget", "tokens=9k"]);
        assert_eq!(tokens(&project.wait(&run, 0)), 5 * per_reply, "{agent}");
        let last = model.last_request("You were cut off");
        assert_eq!(shown(&last, "tool_call").matches("echo round").count(), 3, "{last}");
        assert_mentions(
            &shown(&last, "tool_result").replace("\\n", "\n"),
            &["round\nround\nround"],
        );

        let before = model.served();
        // A reply of claude's default model costs 708 millionths of a dollar, and one of codex's 304.
        let bound = if *agent == "claude" { "usd: 0.002" } else { "usd: 0.0009" };
        let ended = project.budget(bound).run("THE-TASK", 4);
        assert_eq!((model.served() - before, tokens(&ended)), (3, 3 * per_reply), "{agent}");
    }
}

#[test]
fn a_runs_and_a_familys_budget_end_them_in_every_unit() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), model());
    let _runners = ["one", "two"].map(|name| bare_runner(&fleet, name, &model, "2"));
    let project = fleet.project();
    let served_until = |bound: &str, prompt: &str| {
        let before = model.served();
        let ended = project
            .hexfleet(&["run", "g", "--json", "--budget", bound, "-p", prompt])
            .exits(4)
            .json();
        let served = model.served() - before;
        assert_eq!(tokens(&project.status(text(&ended["run_id"]))), served * REPLY, "{bound}");
        served
    };
    project.one_script();
    // A reply has 10 tokens of output, and costs 358 millionths of a dollar.
    for bound in ["tokens=1700", "output_tokens=100", "usd=0.0035"] {
        assert_eq!(served_until(bound, &endless()), 10, "{bound}");
    }
    project.write("check.sh", endless());
    project.graph("a: {command: {run: [sh, check.sh]}, sandbox: {secrets: [ANTHROPIC_API_KEY]}, on: {passed: end}}");
    assert_eq!(served_until("tokens=1700", ""), 10);

    project.spawning(
        &(0..4).map(|n| json!({ "id": format!("u{n}"), "prompt": endless() })).collect(),
        "",
    );
    assert!((40..=44).contains(&served_until("tokens=6800", "")));
}

#[test]
fn a_batch_whose_budget_holds_back_a_tasks_children_comes_to_rest() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), model());
    let (project, _runner) = (fleet.project(), bare_runner(&fleet, "only", &model, "2"));
    let unit = |id| json!({ "id": id, "prompt": format!("mkdir -p {id}; cd {id}; {}", asking(4)) });
    project.spawning(&json!([unit("one"), unit("two")]), "");
    let batch = project.detach_batch(&["go"], &["--batch-budget", "tokens=500"]);
    assert_eq!(project.wait_batch(&batch, 4)["counts"]["waiting"], 1);
    project.json(&["batch", "resume", &batch, "--batch-budget", "tokens=9000"]);
    project.wait_batch(&batch, 0);
    let starts = crate::people::audited(&fleet, &["--run", &batch, "--action", "start"]);
    assert_eq!(starts.as_array().unwrap().len(), 2, "the batch's and its task's");
}

#[test]
fn a_merge_that_waits_for_its_owners_budget_holds_up_nobody_elses() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), model());
    let (admin, _runner) = (fleet.project(), bare_runner(&fleet, "only", &model, "2"));
    let bob = fleet.person("bob", "member");
    admin.json(&["pool", "set", "bob", "--daily-budget", "tokens=680"]);
    bob.write("check.sh", format!("{ASK}; ask && ask && ask"));
    bob.write(".hex/config.yaml", "sandbox: {secrets: [ANTHROPIC_API_KEY]}");
    bob.write(".hex/graphs/checked.yaml", "name: checked\nentry: a\nnodes:\n  a: {agent: {prompt: '{{prompt}}'}, on: {done: b}}\n  b: {command: {run: [sh, check.sh]}, on: {passed: end}}\n  end: {terminal: succeeded}\naccept: {require: [b.passed]}\n");
    let his = bob.with_origin().json(&[
        "run",
        "checked",
        "--deliver",
        "merge",
        "--detach",
        "-p",
        "echo his > his",
    ]);
    eventually("his delivery's check to wait", || {
        Some(()).filter(|()| admin.json(&["queue"]).to_string().contains("midnight"))
    });

    bob.sh(&format!(
        "HEXFLEET_TOKEN={TOKEN} $HEXFLEET run checked --deliver merge -p 'echo hers > hers'"
    ));
    assert_eq!(bob.at_origin("show main:hers"), "hers\n");
    admin.json(&["pool", "set", "bob", "--daily-budget", "tokens=9000"]);
    bob.wait(text(&his["run_id"]), 0);
}

#[test]
fn an_idle_attempt_gives_its_allowance_to_one_that_waits() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), model());
    let (project, _runner) = (fleet.project(), bare_runner(&fleet, "only", &model, "2"));
    project.json(&["pool", "set", "--daily-budget", "tokens=500k"]);
    let idle = project.one_script().detach(&format!("{ASK}; ask; sleep 600"));
    project.status_when(&idle, |status| tokens(status) == REPLY);
    // The first attempt now holds more than the whole budget.
    project.json(&["pool", "set", "--daily-budget", "tokens=1700"]);
    assert_eq!(column(&project.run(&asking(9), 0), "state"), json!(["completed"]));
    project.hexfleet(&["cancel", &idle]).exits(0);
    project.wait(&idle, 5);
}

#[test]
fn without_a_coordinator_only_attempts_under_a_budget_wait_and_the_next_one_knows_their_allowances()
{
    let _machine = shared_machine();
    let (mut fleet, free_model, model) = (Fleet::start(), model(), model());
    let _runners = [("free", &free_model), ("bound", &model)].map(|(name, model)| {
        fleet.gateway_runner(
            name,
            model,
            &["--executor", "process", "--label", &format!("kind={name}")],
        )
    });
    let project = fleet.project();
    let start = |kind: &str, bound: &str| {
        project.write(".hex/config.yaml", format!("sandbox: {{labels: {{kind: {kind}}}}}"));
        let arguments = ["run", "g", "--detach", "--budget", bound, "-p", &endless()];
        text(&project.one_script().json(&arguments)["run_id"]).to_owned()
    };
    let (free, bound) = (start("free", "tokens=none"), start("bound", "tokens=34000"));
    eventually("both to work", || (model.served() > 0 && free_model.served() > 0).then_some(()));
    fleet.coordinator.kill();
    let (before, free_before) = (model.served(), free_model.served());
    eventually("the free one to work on", || {
        (free_model.served() > free_before + 100).then_some(())
    });
    // An allowance is four replies, and the caps of two more in flight.
    assert!(model.served() <= before + 8 && before < 190, "{before}, {}", model.served());

    fleet.restart_coordinator();
    project.hexfleet(&["cancel", &free]).exits(0);
    let ended = project.wait(&bound, 4);
    assert_eq!(
        (model.served(), tokens(&ended), column(&ended, "state")),
        (200, 34_000, json!(["stopped"]))
    );
    project.wait(&free, 5);
}
