//! What `sandbox.cache` saves, on real projects with the sandbox that `init` gives them.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Figure, Target, median, print_row, time_of};
use crate::cache::preparations;
use crate::rig::*;

const PYTHON: &str = "hexfleet-test-python:1";
const POSTGRES: &str = "services: {db: {image: 'hexfleet-test-postgres:1', env: {POSTGRES_PASSWORD: test}, ready: [pg_isready]}}
  env: {PGHOST: db, PGUSER: postgres, PGPASSWORD: test}";

/// Its name, the image that stands in for `init`'s, more of its sandbox, and the tests that pass here.
const PROJECTS: [(&str, &str, &str, &str); 3] = [
    ("flask", PYTHON, "", ".venv/bin/pytest -q tests/test_json.py tests/test_blueprints.py"),
    ("hexyl", "hexfleet-test-rust:1", "", "cargo test -q --offline"),
    // Without a database its tests are skipped, and none has passed.
    (
        "pgspecial",
        PYTHON,
        POSTGRES,
        ".venv/bin/pytest -q tests/test_specials.py -k slash_dn | grep passed | grep -v failed",
    ),
];

fn unpacked(fleet: &Fleet, name: &str, image: &str, more: &str) -> Project {
    let project = fleet.project();
    project.sh(&format!(
        "tar -xzf {}/projects/{name}-*.tar.gz --strip-components 1; $HEXFLEET init",
        programs().display()
    ));
    project.sh(&format!("sed -i 's/^  image: .*/  image: {image}/' .hex/config.yaml"));
    let config = fs_err::read_to_string(project.root().join(".hex/config.yaml")).unwrap();
    project.write(".hex/config.yaml", format!("{config}  {more}\n"));
    project.with_origin();
    project
}

#[test]
#[ignore = "`make bench` runs it"]
fn a_second_run_starts_warm() {
    let _machine = whole_machine();
    for (name, image, more, tests) in PROJECTS {
        let (fleet, gate) = (Fleet::start(), Gate::new());
        let (project, _runner) = (unpacked(&fleet, name, image, more), fleet.runner("only", &[]));
        let check = json!(["sh", "-ec", format!("{}; {tests}", gate.in_bash())]);
        project
            .once_runners_number(1)
            .graph(&format!("a: {{command: {{run: {check}}}, on: {{passed: end}}}}"));
        let until_the_check = || {
            let (start, running) = (Instant::now(), project.hexfleet(&["run", "g"]));
            drop(gate.arrival_in_the_end());
            let took = start.elapsed();
            running.succeeds_in_the_end();
            took
        };
        let first = until_the_check();
        let second = median(Vec::from_iter((0..3).map(|_| until_the_check())));
        let most = (3.0 / first.as_secs_f64()).max(0.1);
        print_row(
            &format!("From `run` to the first check, {name}"),
            second,
            first,
            Target::AtMost((most * 100.0).floor() / 100.0),
        );
    }
}

#[test]
#[ignore = "`make bench` runs it"]
fn a_batch_sets_up_once_on_each_runner() {
    let _machine = whole_machine();
    let (fleet, (name, image, more, tests)) = (Fleet::start(), PROJECTS[0]);
    let project = unpacked(&fleet, name, image, more);
    let _runners = ["a", "b"].map(|name| fleet.runner(name, &[]));
    project.once_runners_number(2).graph(&format!(
        "a: {{agent: {{prompt: '{{{{prompt}}}}'}}, on: {{done: b}}}}\nb: {{command: {{run: [sh, -c, '{tests}']}}, on: {{passed: end}}}}"
    ));
    project.sh("echo 'accept: {require: [b.passed]}' >> ~/.config/hex/graphs/g.yaml");
    let tasks = Vec::from_iter((0..20).map(|n| format!("echo {n} > task-{n}.txt; exit")));
    let batch = project.detach_batch(&tasks, &["--deliver", "branch"]);
    project.hexfleet(&["batch", "wait", &batch]).succeeds_in_the_end();
    assert_eq!(project.at_origin("branch | wc -l"), "21\n");

    let metrics = get(&format!("{}/metrics", fleet.server)).unwrap().1;
    let counts = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("hexfleet_setup_seconds_count")?.split_once(' '));
    let (hits, setups): (Vec<_>, Vec<_>) = counts.partition(|(result, _)| result.contains("hit"));
    let [hits, setups] = [hits, setups]
        .map(|counts| counts.iter().map(|(_, count)| count.parse::<u32>().unwrap()).sum::<u32>());
    let verdict = if setups <= 2 { "met" } else { "MISSED" };
    println!(
        "\n| A batch of 20 with delivery, on two runners | {setups} `setup`s | {hits} hits | | at most 2: {verdict} |"
    );
}

/// With `TMPDIR` on XFS or Btrfs, the process executor's copy is made of reflinks.
#[test]
#[ignore = "`make bench` runs it"]
fn a_large_entry_is_restored() {
    let _machine = whole_machine();
    let fill = "import os\nfor n in range(50000):\n  os.makedirs(f'deps/{n // 2500}/{n // 25}', exist_ok=True)\n  open(f'deps/{n // 2500}/{n // 25}/{n}', 'wb').write(os.urandom(20000))";
    for (executor, way) in [("process", "copied"), ("docker", "as an overlay")] {
        let fleet = Fleet::start();
        let (project, runner) =
            (fleet.project(), fleet.runner("only", &["--executor", executor, "--image", PYTHON]));
        project.write(
            ".hex/config.yaml",
            json!({ "sandbox": { "cache": true, "setup": ["python3", "-c", fill] } }).to_string(),
        );
        project.write(".gitignore", "deps/");
        project.graph("a: {command: {run: [test, -s, deps/19/1999/49999]}, on: {passed: end}}");
        project.hexfleet(&["run", "g"]).succeeds_in_the_end();

        let entry = folders_in(&fleet.dir().join("only/cache/entries")).remove(0);
        let settle = || {
            eventually("the workspace to go", || {
                folders_in(&fleet.dir().join("only/workspaces")).is_empty().then_some(())
            });
            time_of(&mut Command::new("sync"));
        };
        let (mut ours, mut plain) = (Vec::new(), Vec::new());
        for trial in 0..3 {
            settle();
            let status = project.run("", 0);
            assert_eq!(preparations(&status), json!([["setup hit"]]));
            let took: &Value = &status["history"][0]["preparations"][0]["took_ms"];
            ours.push(Duration::from_millis(took.as_u64().unwrap()));
            settle();
            plain.push(time_of(
                Command::new("cp")
                    .arg("-a")
                    .arg(&entry)
                    .arg(fleet.dir().join(format!("copy-{trial}"))),
            ));
        }
        print_row(
            &format!("Restoring 1 GB in 50,000 files, {way}"),
            median(ours),
            median(plain),
            Target::AtMost(1.0),
        );
        print_row(
            "The runner's memory meanwhile",
            Figure::Bytes(runner.peak_memory()),
            Figure::Bytes(200_000_000),
            Target::AtMost(1.0),
        );
    }
}
