//! Work on a copy, in a worktree or in a child cannot reach the user's checkout by accident.

use serde_json::json;

use crate::delivery::checked_by;
use crate::rig::*;

/// With a virtualenv at `~/PLACE` that is active, and has an editable install of the checkout.
fn with_virtualenv(project: Project, place: &str) -> Project {
    let folder = project.home().join(place).display().to_string();
    project.write(".gitignore", ".venv\n.hex/worktrees/\n");
    project.sh(&format!(
        "mkdir -p {folder}/bin {folder}/lib/python3/site-packages; touch {folder}/pyvenv.cfg
         echo $PWD > {folder}/lib/python3/site-packages/app.pth; ln -s /bin/true {folder}/bin/tester"
    ));
    let path = format!("{folder}/bin:{}:/usr/local/bin:/usr/bin:/bin", programs().display());
    project.with("VIRTUAL_ENV", &folder).with("PATH", &path)
}

#[test]
fn only_a_run_in_the_checkout_gets_its_virtualenv_and_others_are_told_what_to_do() {
    let _machine = shared_machine();
    for place in ["project/.venv", "environments/app"] {
        let project = with_virtualenv(Project::new(), place);
        project.write(".hex/backlog/a.md", "---\ngraph: g\n---\n# A\ntouch a; exit");
        checked_by(&project, "tester && test $VIRTUAL_ENV").with_origin();
        project.run("exit", 0);
        let in_worktree =
            project.hexfleet(&["run", "g", "--worktree", "-p", "exit"]).exits(1).stderr();
        for said in [in_worktree, project.refusal(&["drive"])] {
            assert_mentions(&said, &["VIRTUAL_ENV", "`sandbox.setup`"]);
        }
    }
}

#[test]
fn a_runner_that_was_started_from_the_checkout_does_not_pass_its_virtualenv_on() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let project = with_virtualenv(fleet.project(), "environments/app");
    project.one_script().with_origin();
    let mut runner = fleet.runner_command("only");
    let environment = project.home().join("environments/app");
    let _runner = Fleet::ready(
        runner
            .args(["--executor", "process"])
            .env("VIRTUAL_ENV", &environment)
            .env("GIT_DIR", "/nowhere"),
    );
    assert_eq!(project.run("echo \"[$VIRTUAL_ENV$GIT_DIR]\"; exit", 0)["result"], "[]");
    let other = fleet.project();
    assert_eq!(
        text(&other.one_script().run("echo $VIRTUAL_ENV; exit", 0)["result"]),
        environment.to_str().unwrap()
    );
}

#[test]
fn a_run_that_a_git_hook_starts_commits_to_its_own_branch() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().sh(
        "GIT_DIR=$PWD/.git GIT_INDEX_FILE=$PWD/.git/index $HEXFLEET run g --name hooked --worktree -p 'git commit -qm Agent --allow-empty; exit'",
    );
    assert_eq!(project.sh("git for-each-ref --format='%(subject)'"), "Agent\nfirst\n");
}

#[test]
fn children_share_no_stash_refs_or_config_and_their_branches_still_appear() {
    let _machine = shared_machine();
    let project = Project::new();
    project.sh("echo a week of work > notes.txt; git stash -q");
    let shared = "git stash list; git for-each-ref | grep -v /hex/; cat .git/config";
    let before = project.sh(shared);
    let rampage = "git stash pop; git stash clear; git branch side; git branch -D main; git tag t; git config user.name X";
    let units = ["one", "two"].map(|id| json!({ "id": id, "owns": [id], "prompt": format!("{rampage}; git gc -q --prune=now; touch {id} .git/index.lock") }));
    let status = project.spawning(&json!(units), "").run("", 0);
    assert_eq!(project.sh(shared), before);
    let branch = text(&status["children"][1]["branch"]);
    assert_eq!(
        project.sh(&format!("ls; git diff --name-only main {branch}; git fsck --no-dangling")),
        "notes.txt\none\ntwo\ntwo\n"
    );
}

#[test]
fn a_worktree_warns_of_the_packages_above_it_and_outlives_a_stale_lock() {
    let _machine = shared_machine();
    let project = Project::new();
    project.sh("mkdir node_modules; echo node_modules > .git/info/exclude");
    project.graph(
        "a: {agent: {prompt: 'touch $(git rev-parse --git-dir)/index.lock; exit'}, on: {done: b}}
         b: {command: {run: [sh, -c, 'git commit -qm B --allow-empty && touch $(git rev-parse --git-dir)/index.lock']}, on: {passed: end}}",
    );
    let said = project.hexfleet(&["run", "g", "--worktree"]).exits(0).stderr();
    assert_mentions(&said, &["warning", "node_modules", "--worktree-init"]);
    let again = project.hexfleet(&["run", "g", "--worktree", "--worktree-init", "true"]).exits(0);
    assert_mentions(&again.stdout(), &[".hex/worktrees/0"]);
}

#[test]
fn each_process_leads_a_session_of_its_own() {
    let _machine = shared_machine();
    let project = Project::new();
    // The sixth field is the session.
    let status =
        project.one_script().run("test $(cut -d' ' -f6 /proc/$$/stat) = $$ && echo leads; exit", 0);
    assert_eq!(status["result"], "leads");
}
