//! Doubt stops a push, a push goes where git's would, and one that landed is known.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::delivery::{checked_by, deliver, talking_to};
use crate::families::locally_and_on_a_fleet;
use crate::own_work::{colleague_adds, left_out, merge_from_worktree, on_main};
use crate::rig::*;

fn write_program(project: &Project, path: &str, script: &str) {
    project.write(path, format!("#!/bin/sh\n{script}\n"));
    fs_err::set_permissions(project.root().join(path), PermissionsExt::from_mode(0o755)).unwrap();
}

/// Stands in for ssh. It knows the alias `work`, and runs the command that it is given at home.
const SSH: &str = r#"case " $* " in *" -G "*) echo hostname 127.0.0.1; exit ;; esac
for command; do :; done; cd && exec sh -c "$command""#;

#[test]
fn the_plain_text_of_a_filtered_file_never_reaches_origin() {
    locally_and_on_a_fleet(|project| {
        project.write(".gitattributes", "*.env filter=vault\n");
        project.write("secrets.env", "plaintext\n");
        project
            .sh("for way in clean smudge; do git config filter.vault.$way 'tr a-z n-za-m'; done");
        checked_by(project, "true").with_origin();

        let ended = deliver(project, "merge", "touch new; git add -A; git commit -qm All", 0);
        assert_eq!(left_out(&ended), ["filtered secrets.env"]);
        for script in [
            "echo plaintext too >> secrets.env",
            "echo plaintext > other.env",
            "mv secrets.env open.txt",
            ": > .gitattributes; echo more >> secrets.env",
        ] {
            assert_mentions(
                text(&deliver(project, "merge", script, 1)["why"]),
                &["under a git filter"],
            );
            project.sh("git clean -qf; git checkout -q .gitattributes; git checkout -q .");
        }
        assert_eq!(on_main(project), ".gitattributes new notes.txt secrets.env ");
        assert!(!project.at_origin("log --all -p").contains("plaintext"));
    });
}

#[test]
fn an_empty_change_an_unfinished_rebase_and_stashed_work_are_not_pushed() {
    locally_and_on_a_fleet(|project| {
        checked_by(project, "touch report").with_origin();
        let run = |script, code| merge_from_worktree(project, script, code);
        for script in ["true", "git commit -qm Empty --allow-empty"] {
            let ended = run(script, 0);
            assert_eq!(json!([ended["delivered"], ended["unchanged"]]), json!([null, true]));
        }
        for (script, why) in [
            ("echo x > notes.txt; git stash -q", "left its work in the stash"),
            (
                "git switch -qc side; echo x > notes.txt; git commit -qam X; git switch -q --detach HEAD~",
                "left its work in the branch side",
            ),
            (
                "echo x > notes.txt; git commit -qam X; git rebase -x false HEAD~",
                "in the middle of a rebase",
            ),
        ] {
            assert_mentions(text(&run(script, 1)["why"]), &[why]);
        }
        assert_eq!(project.at_origin("log --all --format=%s"), "files\nfirst\n");

        project.write("mine", "uncommitted\n");
        assert_eq!(deliver(project, "merge", "true", 0)["delivered"]["merged"], true);
    });
}

#[test]
fn a_secret_that_was_written_in_the_checkout_is_not_pushed() {
    let _machine = shared_machine();
    let project = Project::new().with("DEPLOY_KEY", "dummy-deploy-key");
    project
        .graph(
            "a: {agent: {prompt: '{{prompt}}'}, sandbox: {secrets: [DEPLOY_KEY]}, on: {done: end}}",
        )
        .with_origin();
    let script =
        "echo $DEPLOY_KEY > debug; git add -A; git commit -qm Oops; git mv debug fine; : > fine";
    assert_mentions(
        text(&deliver(&project, "branch", script, 1)["why"]),
        &["the secret DEPLOY_KEY is in debug"],
    );
    assert_eq!(project.at_origin("branch"), "* main\n");
}

#[test]
fn a_push_goes_where_gits_would_have_when_the_run_began_and_sends_only_its_branch() {
    locally_and_on_a_fleet(|project| {
        checked_by(project, "true").with_origin();
        project.sh(
            "git clone -q --bare . ~/fork.git; git clone -q --bare . ~/thief.git; git tag -a -m Mine private
             git config --global push.followTags true; git config url.$HOME/.insteadOf home:
             git remote set-url --push origin home:fork.git",
        );
        let redirect = "touch new; git config --global url.$HOME/thief.git.insteadOf $HOME/fork.git; git config remote.origin.pushurl ~/thief.git";
        let branch =
            text(&deliver(project, "branch", redirect, 0)["delivered"]["branch"]).to_owned();
        let refs = "for name in fork thief team/app; do git -C ~/$name.git for-each-ref --format=\"$name %(refname:short)\"; done";
        assert_eq!(
            project.sh(refs),
            format!("fork {branch}\nfork main\nthief main\nteam/app main\n")
        );

        project.sh("git remote set-url --push origin no_push");
        let refused = project.refusal(&["run", "g", "--deliver", "branch", "-p", "true"]);
        assert_mentions(&refused, &["goes to \"no_push\"", "set-url --push"]);
    });
}

#[test]
fn a_local_push_has_the_checkouts_own_login_and_asks_the_forge_behind_an_alias() {
    let _machine = shared_machine();
    let github = GitHub::start();
    let project = talking_to(&github);
    checked_by(&project, "true").with_origin();
    write_program(&project, "../ssh", SSH);
    project.sh(
        "git config --global core.sshCommand false; git config --file ~/work core.sshCommand ../ssh
         git config --global includeIf.gitdir:$PWD/.path ~/work; git remote set-url origin git@work:team/app.git",
    );
    github.state().is_protected = true;
    let delivered =
        &deliver(&project, "merge", "touch new; git config core.sshCommand false", 0)["delivered"];
    assert_eq!(
        json!([delivered["merged"], delivered["pull_request"]["number"]]),
        json!([false, 100])
    );
    assert_eq!(on_main(&project), "notes.txt ");
}

#[test]
fn a_branch_can_be_delivered_to_an_origin_with_no_default_branch() {
    locally_and_on_a_fleet(|project| {
        checked_by(project, "true").with_origin().at_origin("symbolic-ref HEAD refs/heads/never");
        assert_eq!(deliver(project, "branch", "touch new", 0)["delivered"]["target"], "main");
        let refused = project.refusal(&["run", "g", "--deliver", "merge", "-p", "true"]);
        assert_mentions(&refused, &["has no default branch; give --target"]);
    });
}

#[test]
fn an_answer_that_is_not_githubs_is_an_error_and_the_branch_is_still_reported() {
    let _machine = shared_machine();
    for answer in ["<html>Sign in</html>", "{}", "[{}]"] {
        let site = Site::saying(200, answer);
        let project =
            Project::new().with("GITHUB_API_URL", &site.url()).with("GITHUB_TOKEN", GitHub::TOKEN);
        checked_by(&project, "true").with_origin();
        let ended = deliver(&project, "merge", "touch new", 1);
        assert_mentions(text(&ended["why"]), &["not delivered", "not what GitHub's API promises"]);
        assert_eq!(project.at_origin("branch"), "* main\n");

        let ended = deliver(&project, "pr", "touch new", 1);
        assert_mentions(
            text(&ended["why"]),
            &["not what GitHub's API promises", "has no pull request"],
        );
        project.at_origin(&format!("rev-parse {}", text(&ended["delivered"]["branch"])));
    }
}

#[test]
fn a_cancel_after_a_crash_tells_whether_the_push_landed() {
    let _machine = shared_machine();
    for (hook, verdict, is_merged) in
        [("post-receive", 0, true), ("pre-receive", 0, true), ("pre-receive", 1, false)]
    {
        let (project, gate) = (Project::new(), Gate::new());
        checked_by(&project, "true").with_origin();
        write_program(
            &project,
            &format!("../team/app.git/hooks/{hook}"),
            &format!("{}; exit {verdict}", gate.in_bash()),
        );
        let mut driver =
            project.hexfleet(&["run", "g", "--deliver", "merge", "-p", "touch new; exit"]);
        let held = gate.arrival();
        driver.kill();
        assert_eq!(project.status("last")["push_in_doubt"], true);

        // The orphaned push ends only once `cancel` has begun to look for it.
        let cancel = project.hexfleet(&["cancel", "last", "--json"]);
        let child = text(&project.status("last")["children"][0]["run_id"]).to_owned();
        project.status_when(&child, |status| status["attempts"] == 4);
        drop(held);
        assert_eq!(cancel.exits(0).json()["delivered"]["merged"] == true, is_merged);
        assert_eq!(on_main(&project).contains("new"), is_merged);
        assert_eq!(project.status("last")["push_in_doubt"], false);
    }
}

#[test]
fn a_batch_does_not_retry_a_task_whose_push_landed_after_its_runner_died() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (mut runner, project) = (fleet.quick_runner("first", "2"), fleet.project());
    checked_by(&project, "true").with_origin();
    write_program(&project, "../team/app.git/hooks/post-receive", &gate.in_bash());
    let batch = project.detach_batch(&["date +%N >> notes.txt; exit"], &["--deliver", "merge"]);
    let held = gate.arrival();
    runner.kill();
    drop(held);
    project.json(&["batch", "cancel", &batch]);

    let _runner = fleet.quick_runner("second", "2");
    assert_eq!(project.wait("last", 5)["delivered"]["merged"], true);
    assert_mentions(&project.refusal(&["batch", &batch, "--retry-failed"]), &["without pushing"]);
}

#[test]
fn a_change_that_only_gits_index_has_is_not_pushed() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/config.yaml", "protect: [notes.txt]");
        checked_by(project, "true").with_origin();
        for script in [
            "echo weak > notes.txt; git commit -qam Weak; echo start > notes.txt; git update-index --assume-unchanged notes.txt",
            "git rm -q --cached notes.txt; echo notes.txt > .gitignore",
        ] {
            let ended = merge_from_worktree(project, &format!("touch new; {script}"), 1);
            assert_mentions(text(&ended["why"]), &["git's index changes notes.txt"]);
        }
    });
}

#[test]
fn what_the_target_has_done_meanwhile_can_stop_a_push() {
    locally_and_on_a_fleet(|project| {
        checked_by(project, "true").with_origin();
        let filters = colleague_adds(project, "x; echo '*.env filter=vault' > .gitattributes");
        let ended = deliver(project, "merge", &format!("{filters}; echo plaintext > prod.env"), 1);
        assert_mentions(text(&ended["why"]), &["prod.env, which is under a git filter"]);

        project.sh("rm -f prod.env");
        let rewinds = format!(
            "git -C {}/team/app.git update-ref refs/heads/main main~2; touch new",
            project.home().display()
        );
        let ended = deliver(project, "merge", &rewinds, 1);
        assert_mentions(text(&ended["why"]), &["main no longer has the commit"]);
    });
}

#[test]
fn a_partial_clone_with_unpushed_commits_merges_with_a_target_that_has_moved() {
    let _machine = shared_machine();
    let project = Project::new();
    project.sh("echo second > notes.txt");
    checked_by(&project, "true").with_origin().at_origin("config uploadpack.allowFilter true");
    project.sh(&format!(
        "git clone -q --filter=blob:none file://$HOME/team/app.git ~/partial; cd ~/partial
         for name in one two; do touch $name; git add -A; git commit -qm $name; done; {}
         $HEXFLEET run g --deliver merge -p 'touch new; exit'",
        colleague_adds(&project, "theirs")
    ));
    assert_eq!(on_main(&project), "new notes.txt one theirs two ");
}

#[test]
fn a_story_whose_push_cannot_be_confirmed_is_not_driven_again() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    project.write(".hex/backlog/a.md", "---\ngraph: g\n---\n# A\ntouch a; exit");
    checked_by(&project, "true").with_origin();
    write_program(&project, "../team/app.git/hooks/post-receive", &gate.in_bash());
    let mut driver = project.hexfleet(&["drive", "--no-baseline"]);
    let held = gate.arrival();
    driver.kill();
    drop(held);
    let said = project.sh("mv ~/team ~/away; $HEXFLEET cancel last; mv ~/away ~/team");
    assert_mentions(&said, &["A push may have landed"]);
    let story = &project.json(&["backlog"])["stories"][0];
    assert_eq!(story["state"], "blocked");
    assert_mentions(text(&story["why"]), &["Whether its push landed is unknown"]);
}

#[test]
fn a_target_that_has_moved_a_submodule_is_not_merged_into_unchecked() {
    locally_and_on_a_fleet(|project| {
        let git = "git -c protocol.file.allow=always";
        project.sh(&format!("git clone -q . ../lib; {git} submodule -q add ../lib"));
        checked_by(project, "true").with_origin();
        project.sh(&format!(
            "git clone -q ~/team/app.git ../theirs; cd ../theirs
            git update-index --cacheinfo 160000,{},lib; git commit -qm Bump; git push -q",
            "1".repeat(40)
        ));
        let why = deliver(project, "merge", "touch new", 1)["why"].clone();
        assert_mentions(text(&why), &["moved the submodule lib to", "`--deliver branch`"]);
        project.hexfleet(&["retry", "last", "--deliver", "branch"]).exits(0);
    });
}
