//! Attempts that print far more than is kept.

use std::process::Stdio;

use rustix::process::Signal;

use crate::rig::*;

const MEMORY_BOUND: u64 = 200_000_000;

#[test]
fn a_flood_keeps_its_head_and_tail() {
    let _machine = shared_machine();
    flood(12_000_000, &[many_lines()]);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_a_gigabyte_costs_little_memory() {
    let _machine = whole_machine();
    // One line, which opens a JSON value and never closes it.
    let one_line = ("one line", "{ ".repeat(500_000));
    flood(1_000_000_000, &[one_line, many_lines()]);
}

fn many_lines() -> (&'static str, String) {
    ("many lines", format!("{}\n", "x".repeat(99)).repeat(10_000))
}

/// For each shape of output, has an agent repeat its block until it has printed `bytes`.
fn flood(bytes: usize, shapes: &[(&str, String)]) {
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, runner) = (fleet.project(), fleet.runner("only", &[]));
    project.graph("a: {agent: {role: claude, prompt: TASK, may_propose: [pass]}, on: {pass: end}}");

    for (shape, block) in shapes {
        project.write("block", block);
        let flood = format!("for n in $(seq {}); do cat block; done", bytes / block.len());
        let script = format!(
            "echo FIRST; {}; {flood}; echo; echo LAST; cat claude/success.jsonl",
            gate.in_busybox()
        );
        let run = project.stand_in("claude", &script).detach("");
        let held = gate.arrival();

        // Nobody reads what one follower prints, and another is frozen.
        let follow = ["logs", &run, "--follow", "--full"];
        let mut blocked =
            project.command(HEXFLEET).args(follow).stdout(Stdio::piped()).spawn().unwrap();
        let mut frozen = project.hexfleet(&follow);
        frozen.wait_for("FIRST");
        frozen.signal(Signal::STOP);
        drop(held);
        assert_eq!(project.wait(&run, 0)["history"][0]["signal"], "pass");
        blocked.kill().and_then(|()| blocked.wait()).unwrap();

        let stored = project.json(&["logs", &run]);
        let stored = text(&stored["attempts"][0]["stdout"]);
        let (head, rest) = stored.split_once("\n[… ").unwrap();
        let (cut, tail) = rest.split_once(" bytes of output cut …]\n").unwrap();
        let ending = format!("\nLAST\n{}", project.sh("cat claude/success.jsonl"));
        assert!(head.starts_with("FIRST\n") && tail.ends_with(&ending) && stored.len() < 10 << 20);
        assert_eq!(
            head.len() + cut.parse::<usize>().unwrap() + tail.len(),
            "FIRST\n".len() + bytes + ending.len()
        );

        frozen.signal(Signal::CONT);
        assert!(frozen.exits(0).stdout().contains(stored), "the follower missed some");
        let peaks = [&runner, &fleet.coordinator].map(Process::peak_memory);
        println!(
            "{shape}: the runner and the coordinator peaked at {:?} MB",
            peaks.map(|peak| peak / 1_000_000)
        );
        assert!(peaks.iter().all(|&peak| peak < MEMORY_BOUND));
    }
}
