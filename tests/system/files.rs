//! A run's files: out of the checkout, between runners, and home again.

use std::collections::BTreeSet;

use serde_json::json;

use crate::rig::*;

/// Every file's content, `.git` included, and whether it is executable.
const FINGERPRINT: &str = "find . -type f -exec cksum {} + | sort; find . -perm -u+x | sort";

#[test]
fn a_run_sees_staged_unstaged_and_untracked_changes_and_leaves_them_alone() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--image", BASE_IMAGE]));
    project.sh("echo staged >> notes.txt; git add notes.txt; echo unstaged >> notes.txt; echo untracked > new.txt");
    let look = "git status --short --branch; git diff --cached; git diff; git log --format=%H; cat new.txt";
    let (seen_at_home, before) = (project.sh(look), project.sh(FINGERPRINT));

    let status = project
        .one_script()
        .run(&format!("{look}; echo agent >> new.txt; git commit -qam 'by the agent'"), 0);
    assert_eq!(status["result"], seen_at_home.trim());
    assert_mentions(&seen_at_home, &["MM notes.txt", "?? new.txt", "+staged", "+unstaged"]);

    assert_mentions(&project.sh("$HEXFLEET diff last"), &[" untracked\n+agent\n"]);
    assert_eq!(project.sh(FINGERPRINT), before);
    assert_eq!(
        project.json(&["apply", "last"])["files"],
        json!([{ "path": "new.txt", "change": "modified" }])
    );
    assert_eq!(project.sh(look), seen_at_home + "agent\n");
}

#[test]
fn apply_merges_with_later_edits_or_changes_nothing() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.sh("seq 20 > list");
    project
        .one_script()
        .run("sed -i 's/^1$/run/' list; echo run > notes.txt; echo run > new.txt", 0);

    project.sh("sed -i 's/^20$/user/' list; echo user > notes.txt");
    let before = project.sh(FINGERPRINT);
    let refused = project.hexfleet(&["apply", "last", "--json"]).exits(1);
    assert_eq!(refused.json()["conflicts"], json!(["notes.txt"]));
    assert_mentions(&refused.stderr(), &["nothing was changed", "notes.txt", "hexfleet fetch"]);
    assert_eq!(project.sh(FINGERPRINT), before);

    let merged = project.sh("git checkout -q notes.txt; $HEXFLEET apply last > /dev/null; head -1 list; tail -1 list; cat *.txt");
    assert_eq!(merged, "run\nuser\nrun\nrun\n");
}

#[test]
fn runs_side_by_side_keep_their_own_files_and_leave_nothing() {
    let _machine = shared_machine();
    fill_three_runners(2);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_thirty_runs_over_three_runners_keep_their_own_files_and_leave_nothing() {
    let _machine = whole_machine();
    let volumes = docker(&["volume", "ls", "--quiet"]);
    fill_three_runners(10);
    assert_eq!(docker(&["volume", "ls", "--quiet"]), volumes);
}

fn fill_three_runners(slots: usize) {
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let _runners =
        ["one", "two", "three"].map(|name| fleet.runner(name, &["--slots", &slots.to_string()]));
    let project = fleet.project();
    let marker = format!("sleep 9{}", std::process::id());
    project.graph(
        r#"a: {agent: {prompt: '{{prompt}}'}, on: {done: b}}
           b: {command: {run: [sh, -c, 'cat own-* > copy']}, on: {passed: end}}"#,
    );

    let start =
        |n| project.detach(&format!("echo {n} > own-{n}; setsid {marker} & {}", gate.in_busybox()));
    let runs: Vec<_> = (0..3 * slots).map(start).collect();
    // None goes on until all are in flight.
    let held: Vec<_> = runs.iter().map(|_| gate.arrival()).collect();
    assert!(!processes_with(&marker).is_empty());
    drop(held);

    let mut runners = BTreeSet::new();
    for (n, run) in runs.iter().enumerate() {
        let status = project.wait(run, 0);
        assert_eq!(column(&status, "state"), json!(["completed", "completed"]));
        runners.insert(status["history"][0]["runner"].to_string());
        let look = format!(
            "$HEXFLEET fetch {run} > /dev/null; git ls-tree --name-only hex/{run}; git show hex/{run}:copy"
        );
        assert_eq!(project.sh(&look), format!("copy\nnotes.txt\nown-{n}\n{n}\n"));
        assert_eq!(containers_of(&status), "");
    }
    assert_eq!(runners.len(), 3);
    assert_eq!(processes_with(&marker), [""; 0]);
    for folder in ["one", "two", "three"]
        .iter()
        .flat_map(|name| ["workspaces", "attempts"].map(|kind| fleet.dir().join(name).join(kind)))
    {
        eventually("a runner to clean up", || {
            fs_err::read_dir(&folder).unwrap().next().is_none().then_some(())
        });
    }
}

#[test]
fn setup_runs_when_cold_or_outdated_and_only_kept_ignored_files_travel() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let _runners = ["x", "y"].map(|name| fleet.runner(name, &["--label", &format!("on={name}")]));
    let project = fleet.project();
    project.write(".gitignore", "setups\nbuilt\ncache/\n");
    project.write(
        ".hex/config.yaml",
        "sandbox: {setup: [sh, -c, 'cat notes.txt >> setups'], setup_inputs: [notes.txt], keep: [cache], labels: {on: x}}",
    );
    project.graph(
        "a: {agent: {prompt: 'cat setups; touch built; mkdir cache; echo kept > cache/x'}, on: {done: b}}
         b: {agent: {prompt: 'cat setups; ls built; echo edited > notes.txt'}, on: {done: c}}
         c: {agent: {prompt: 'cat setups'}, on: {done: d}}
         d: {agent: {prompt: 'cat setups cache/x; test ! -e built'}, on: {done: end}, sandbox: {labels: {on: y}}}",
    );
    let status = project.run("", 0);
    assert_eq!(column(&status, "runner"), json!(["x", "x", "x", "y"]));
    assert_eq!(
        column(&status, "result"),
        json!(["start", "start\nbuilt", "start\nedited", "edited\nkept"])
    );

    project.write(
        ".hex/config.yaml",
        "sandbox: {setup: [sh, -c, 'echo made > generated'], labels: {on: x}}",
    );
    project.graph(
        "a: {agent: {prompt: 'cat generated', read_only: true}, on: {done: b}}
         b: {agent: {prompt: 'cat generated'}, on: {done: end}}",
    );
    assert_eq!(column(&project.run("", 0), "result"), json!(["made", "made"]));

    project.write(
        ".hex/config.yaml",
        "sandbox: {setup: [sh, -c, 'touch half; echo no lock file >&2; exit 3']}",
    );
    let status = project.run("", 1);
    assert_eq!(
        status["why"],
        "`a` failed: `setup` exited with code 3: no lock file\nThe command was: touch half; echo no lock file >&2; exit 3"
    );
    assert_eq!(status["has_changes"], false);
}

#[test]
fn a_project_may_be_a_folder_of_its_repository() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.one_script().sh("mkdir -p app/.hex app/src");
    let script = r#"cd app/src; $HEXFLEET run g -p 'echo $HEX_PROJECT_ROOT > here; cat ../notes.txt >> here' > /dev/null
                    $HEXFLEET apply last > /dev/null; cat ../here"#;
    assert_eq!(project.sh(script), "/workspace/app\nstart\n");
}

#[test]
fn large_prompts_files_and_lists_of_changes_travel_as_blobs() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.write(
        "../prompt",
        format!(
            "# {}\ncp big copy; mkdir many; cd many; seq 3000 | xargs touch",
            "é".repeat(1_000_000)
        ),
    );
    project.one_script().sh("head -c 3000000 /dev/urandom > big; $HEXFLEET run g -f ../prompt");

    fleet.coordinator.kill();
    fleet.restart_coordinator();
    assert_eq!(column(&project.status("last"), "files_changed"), json!([3001]));
    project.sh("$HEXFLEET apply last; cmp big copy");
}
