//! Agents that hang, break off or run out of memory. Stand-ins replay what the real claude printed.

use serde_json::{Value, json};

use crate::rig::*;

fn run_claude(script: &str, bounds: &str, code: i32) -> (Value, String) {
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.stand_in("claude", &format!("echo $HEX_ATTEMPT_ID >> notes.txt; {script}"));
    project.write(".hex/config.yaml", "sandbox: {memory: 32m}");
    project.graph("a: {agent: {role: claude, prompt: TASK, may_propose: [pass]}, on: {pass: end, unknown: end}, budget: {visits: 1}}");
    let status = project.budget(bounds).run("", code);
    assert_eq!(containers_of(&status), "");
    (status, project.after_apply("last", "xargs < notes.txt"))
}

const HOG: &str = r"(x=$(head -c 99000000 /dev/zero | tr '\0' x))";

#[test]
fn silence_is_cut_short_and_the_repeat_keeps_the_work() {
    let _machine = shared_machine();
    // The second takes longer than the bound in all, but is never silent for that long.
    let script = "test $HEX_ATTEMPT_ID = att_1 && sleep 600
                  for n in $(seq 24); do echo working >&2; sleep 0.5; done; cat claude/success.jsonl";
    let (status, notes) = run_claude(script, "idle: 10s", 0);
    assert_eq!(column(&status, "state"), json!(["silent", "completed"]));
    assert_mentions(text(&status["history"][0]["error"]), &["`idle` bound"]);
    assert_eq!(notes, "start att_1 att_2\n");
}

#[test]
fn a_result_counts_though_its_process_never_exits() {
    let _machine = shared_machine();
    let script =
        "cat claude/success.jsonl; trap '' TERM; while :; do echo alive >&2; sleep 1; done";
    let (status, notes) = run_claude(script, "", 0);
    assert_eq!((column(&status, "signal"), notes.as_str()), (json!(["pass"]), "start att_1\n"));
    assert_eq!(
        column(&status, "notes"),
        json!([["claude did not exit after its result, and was stopped"]])
    );
}

#[test]
fn half_a_json_value_is_a_failure_even_with_exit_0() {
    let _machine = shared_machine();
    let (status, notes) = run_claude("head -c -20 claude/success.jsonl", "", 1);
    assert_eq!((column(&status, "signal"), notes.as_str()), (json!([null]), "start att_1\n"));
    assert_mentions(text(&status["why"]), &["in the middle of a JSON value"]);
}

#[test]
fn a_second_result_is_noted_and_paid_for() {
    let _machine = shared_machine();
    let (status, _) = run_claude("cat claude/background-task.jsonl", "", 0);
    assert_eq!(
        (column(&status, "signal"), column(&status, "usage/output_tokens")),
        (json!(["pass"]), json!([30]))
    );
    assert_mentions(text(&status["history"][0]["notes"][0]), &["gave 2 results"]);
}

#[test]
fn an_agent_whose_child_is_killed_for_memory_goes_on_with_a_note() {
    let _machine = shared_machine();
    let (status, _) = run_claude(&format!("{HOG}; cat claude/success.jsonl"), "", 0);
    assert_eq!(column(&status, "signal"), json!(["pass"]));
    assert_mentions(text(&status["history"][0]["notes"][0]), &["memory limit of 32m"]);
}

#[test]
fn a_check_that_loses_a_child_to_the_memory_limit_never_passes() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.write(".hex/config.yaml", "sandbox: {memory: 32m}");
    project.graph(
        "a: {command: {run: [sh, check]}, on: {passed: end, failed: b}}
         b: {agent: {prompt: \"cat <<'END'\"}, on: {done: end}}",
    );

    project.write("check", format!("{HOG}; true"));
    assert_mentions(text(&project.run("", 1)["why"]), &["memory limit of 32m"]);
    project.write("check", HOG);
    assert_mentions(
        text(&project.run("", 0)["result"]),
        &["The check `a` failed", "memory limit of 32m"],
    );
}
