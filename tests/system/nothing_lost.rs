//! `apply` is all or nothing, and a local run outlives what happens to its repository.

use crate::delivery::checked_by;
use crate::families::locally_and_on_a_fleet;
use crate::rig::*;

#[test]
fn an_apply_with_no_room_changes_nothing() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().sh("seq 20 > notes.txt; git commit -qam Lines");
    let script = "touch a; (yes row | head -n 500000; seq 20) > notes.txt; exit";
    project.json(&["run", "g", "--worktree", "-p", script]);
    let look = "git status --short; cksum notes.txt";
    let before = project.sh(&format!("echo mine >> notes.txt; {look}"));
    // A limit on a file's size stands in for a full disk.
    let said = project.sh("trap '' XFSZ; ulimit -f 1000; ! $HEXFLEET apply last 2>&1");
    assert_mentions(&said, &["no file was changed"]);
    assert_eq!(project.sh(look), before);
    assert_eq!(
        project.after_apply("last", "wc -l < notes.txt; tail -1 notes.txt"),
        "500021\nmine\n"
    );
}

#[test]
fn an_apply_that_is_killed_at_its_first_file_still_brings_the_last() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().json(&[
        "run",
        "g",
        "--worktree",
        "-p",
        "mkdir new; cd new; seq 1000 4999 | xargs touch; exit",
    ]);
    let (mut apply, start) = (project.hexfleet(&["apply", "last"]), std::time::Instant::now());
    while !project.root().join("new/1000").exists() {
        assert!(start.elapsed() < *PATIENCE, "it never began");
    }
    apply.kill();
    eventually("the staged files to go", || {
        (!project.root().join(".git/hexfleet/staging").exists()).then_some(())
    });
    assert_eq!(project.sh("ls new | wc -l"), "4000\n");
}

#[test]
fn a_run_keeps_its_objects_when_git_drops_the_history_that_it_began_from() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().sh("echo staged >> notes.txt; git add -A");
    let run = project
        .run("echo agent >> notes.txt; git commit -qam Agent; echo more >> notes.txt; exit", 0);
    let run = text(&run["run_id"]);
    project.sh(
        "git checkout -q --orphan anew; echo other > notes.txt; git commit -qam Anew; git branch -qD main
         git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    assert_mentions(
        text(&project.json(&["diff", run])["diff"]),
        &[" start\n staged\n+agent\n+more\n"],
    );
    project.json(&["export", run, "--output", "../run.hexrun"]);
    project.json(&["revise", run, "Again"]);
    assert_eq!(project.sh("git for-each-ref --format='%(refname)'"), "refs/heads/anew\n");
}

#[test]
fn a_paused_run_in_a_worktree_follows_its_project_to_a_new_name() {
    let _machine = shared_machine();
    let project = Project::new();
    project.graph(
        "a: {agent: {prompt: 'touch one; exit'}, on: {done: b}}
         b: {human: {prompt: 'Go?'}, on: {done: c}}
         c: {agent: {prompt: 'touch two; git add -A; git commit -qm Both; exit'}, on: {done: end}}",
    );
    let mut driver = project.hexfleet(&["run", "g", "--worktree"]);
    driver.wait_for("Go?");
    project.json(&["pause", "last"]);
    driver.exits(6);
    let said = project.sh(
        "cd; mv project renamed; cd renamed; $HEXFLEET respond last yes; $HEXFLEET resume last
         $HEXFLEET apply last; $HEXFLEET prune --all; ls one two; git worktree list | wc -l; mkdir ../project",
    );
    assert_mentions(&said, &["in .hex/worktrees/0", "Removed 1 run", "one\ntwo\n1\n"]);
}

#[test]
fn every_listed_run_has_a_diff_and_an_export() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/backlog/a.md", "---\ngraph: g\n---\n# A\ntouch a; exit");
        checked_by(project, "true").with_origin();
        project.json(&["drive", "--deliver", "merge"]);
        project.json(&["run", "g", "--deliver", "branch", "-p", "touch b; exit"]);
        let runs = each(&project.json(&["runs"])["runs"], "run_id");
        assert_eq!(runs.as_array().unwrap().len(), 5);
        for run in runs.as_array().unwrap() {
            project.json(&["diff", text(run)]);
            project.json(&["export", text(run), "--output", "../run.hexrun"]);
        }
    });
}

#[test]
fn what_an_agent_takes_from_the_shared_repository_is_put_back_or_named() {
    let _machine = shared_machine();
    let project = Project::new();
    checked_by(&project, "true").with_origin();
    let entry = project.sh("echo a week of work > notes.txt; git stash -q; git rev-parse stash");
    let pops =
        ["run", "g", "--worktree", "--deliver", "merge", "-p", "git stash; git stash pop; exit"];
    assert_mentions(&project.hexfleet(&pops).exits(1).stdout(), &["it took your stash entry"]);
    assert_eq!(project.sh("git rev-parse stash"), entry);

    project.write("mine", "uncommitted\n");
    let said = project
        .hexfleet(&["run", "g", "-p", "git stash -qu; git stash clear; exit"])
        .exits(0)
        .stderr();
    assert_mentions(
        &said,
        &[&format!("git stash store {}", entry.trim()), "your uncommitted work in", "mine"],
    );
    assert_eq!(project.sh("$HEXFLEET diff last | git apply -R; cat mine"), "uncommitted\n");
}

#[test]
fn an_apply_that_was_undone_is_not_taken_for_done() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().json(&["run", "g", "--worktree", "-p", "echo theirs > notes.txt; exit"]);
    project.after_apply("last", "echo mine > notes.txt");
    assert_eq!(
        project.hexfleet(&["apply", "last", "--json"]).exits(1).json()["conflicts"][0],
        "notes.txt"
    );
}
