//! `--deliver`, against real bare repositories and a scripted GitHub.

use std::sync::mpsc;

use serde_json::{Value, json};

use crate::families::locally_and_on_a_fleet;
use crate::rig::*;

/// `g` runs its prompt as a script, and then requires `check`.
pub(crate) fn checked_by<'a>(project: &'a Project, check: &str) -> &'a Project {
    project.graph(&format!(
        "a: {{agent: {{prompt: '{{{{prompt}}}}'}}, on: {{done: test}}}}
         test: {{command: {{run: [sh, -c, '{check}']}}, on: {{passed: end}}}}"
    ));
    project.sh("echo 'accept: {require: [test.passed]}' >> ~/.config/hex/graphs/g.yaml");
    project
}

#[track_caller]
pub(crate) fn deliver(project: &Project, how: &str, script: &str, code: i32) -> Value {
    project
        .hexfleet(&["run", "g", "--json", "--deliver", how, "-p", &format!("{script}; exit")])
        .exits(code)
        .json()
}

pub(crate) fn talking_to(github: &GitHub) -> Project {
    Project::new().with("GITHUB_API_URL", &github.url()).with("GITHUB_TOKEN", GitHub::TOKEN)
}

#[test]
fn only_work_that_passes_on_a_clean_copy_of_its_commit_is_pushed() {
    locally_and_on_a_fleet(|project| {
        project.write(".gitignore", "ignored\n");
        checked_by(project, "touch artefact; grep -q new notes.txt ignored").with_origin();
        deliver(project, "branch", "true", 1);
        // A fleet's check may meet the ignored file or not. The clean copy never does.
        deliver(project, "branch", "echo new > ignored", 1);
        assert_eq!(project.at_origin("branch"), "* main\n");

        project.sh("rm -f artefact ignored");
        let ended = deliver(project, "branch", "echo new > notes.txt", 0);
        let branch = format!("hex/{}", text(&ended["run_id"]));
        assert_eq!(ended["delivered"]["branch"], branch);
        assert_eq!(project.at_origin(&format!("diff --name-only main {branch}")), "notes.txt\n");
        assert_eq!(
            project.at_origin(&format!("rev-parse {branch}")).trim(),
            ended["delivered"]["tip"]
        );
    });
}

#[test]
fn two_that_pass_alone_and_break_together_do_not_both_merge() {
    locally_and_on_a_fleet(|project| {
        checked_by(project, "! ls left right").with_origin();
        let start = |file| {
            project
                .hexfleet(&[
                    "run",
                    "g",
                    "--json",
                    "--deliver",
                    "merge",
                    "--worktree",
                    "--name",
                    file,
                    "--detach",
                    "-p",
                    &format!("touch {file}; exit"),
                ])
                .exits(0)
                .json()
        };
        let runs = ["left", "right", "other"].map(start);
        let mut ends = runs.map(|run| {
            project.status_when(text(&run["run_id"]), |status| status["disposition"].is_string())
        });
        assert_eq!(ends[2]["delivered"]["merged"], true, "{}", ends[2]);
        ends[..2].sort_by_key(|end| end["disposition"].to_string());
        assert_eq!(ends[1]["delivered"]["merged"], true);
        assert_mentions(
            text(&ends[0]["why"]),
            &["not delivered", "`test` fails", "merged with main"],
        );
        assert_eq!(
            project.at_origin("ls-tree --name-only main | grep -cx 'left\\|right\\|other'"),
            "2\n"
        );
    });
}

#[test]
fn a_target_that_moves_during_the_checks_is_merged_and_checked_again() {
    let _machine = shared_machine();
    let project = Project::new();
    let push_once = "if [ -e ~/checked ] && mkdir ~/once; then cd ~/team/app.git; git update-ref refs/heads/main $(git commit-tree -p main -m Theirs main:); fi; touch ~/checked";
    checked_by(&project, push_once).with_origin();
    deliver(&project, "merge", "touch new", 0);
    assert_eq!(
        project.status(text(&project.status("last")["children"][0]["run_id"]))["visits"]["test"],
        2
    );
    assert_mentions(&project.at_origin("log --format=%s main"), &["Theirs", "touch new"]);
}

#[test]
fn a_protected_target_gets_a_pull_request_and_no_attempt_gets_the_token() {
    let _machine = shared_machine();
    let github = GitHub::start();
    let fleet = Fleet::with_env("", &[("GITHUB_API_URL", &github.url())]);
    let (_runner, remote) = (fleet.quick_runner("only", "2"), fleet.project());
    remote.sh(&format!("echo {} | $HEXFLEET secret set GITHUB_TOKEN", GitHub::TOKEN));
    for project in [talking_to(&github), remote] {
        let script = "env | grep -c forge-token > seen; echo '@everyone ```'";
        checked_by(&project, "! env | grep forge-token").with_origin();
        (github.state().is_protected, github.state().is_limited) = (true, true);
        let delivered = &deliver(&project, "merge", script, 0)["delivered"];
        assert_eq!(
            json!([delivered["merged"], delivered["pull_request"]["auto_merge"]]),
            json!([false, true])
        );
        assert_eq!(project.at_origin(&format!("show {}:seen", text(&delivered["branch"]))), "0\n");
        assert_eq!(project.at_origin("rev-parse main"), project.sh("git rev-parse main"));

        let pull = github.state().pulls.last().unwrap().clone();
        assert_eq!(
            json!([pull["base"], pull["auto_merge"]["expectedHeadOid"]]),
            json!(["main", delivered["tip"]])
        );
        assert_mentions(
            text(&pull["body"]),
            &["````text\n@everyone ```\n````", "`test.passed`, and again", "## Spend"],
        );
    }
}

#[test]
fn a_crash_after_each_write_gives_one_branch_one_pull_request_and_one_comment() {
    let _machine = shared_machine();
    let github = GitHub::start();
    let project = talking_to(&github);
    project.write(".hex/config.yaml", "backlog: {label: hexfleet, graph: g}");
    checked_by(&project, "echo IT-IS-RED; test -e good").with_origin();
    let issue = |number: u8, body| json!({ "number": number, "title": "A story", "state": "open", "body": body });
    github.state().issues = vec![
        issue(1, "touch good; exit"),
        json!({ "number": 2, "pull_request": {} }),
        issue(3, "touch bad; exit"),
    ];

    for (story, code) in [("1", 0), ("#3", 1)] {
        let ((written, hears), (dead, waits)) = (mpsc::channel(), mpsc::channel::<()>());
        github.state().after_write = Some(Box::new(move || _ = (written.send(()), waits.recv())));
        let mut driver = project.hexfleet(&["drive", story, "--deliver", "pr", "--no-baseline"]);
        hears.recv().unwrap();
        driver.kill();
        drop(dead);
        project.hexfleet(&["resume", "last"]).exits(code);
    }
    assert_eq!(project.at_origin("branch | wc -l"), "2\n");
    let Hub { pulls, comments, .. } = std::mem::take(&mut *github.state());
    assert_eq!((pulls.len(), comments.len()), (1, 1));
    assert_mentions(text(&pulls[0]["body"]), &["Closes #1"]);
    assert_mentions(text(&comments[0]["body"]), &["blocked", "IT-IS-RED", "hexfleet revise"]);
}

#[test]
fn revise_follows_up_on_the_same_branch_from_reviews_and_ci() {
    let _machine = shared_machine();
    let github = GitHub::start();
    let project = talking_to(&github);
    project.write(".hex/config.yaml", "workers: {sh: {command: [sh, -c, 'cat >> told']}}");
    checked_by(&project, "true").with_origin();
    let first = deliver(&project, "pr", "FIRST", 0);
    assert_mentions(&project.refusal(&["revise", "last"]), &["add a note"]);

    let says = |body, association| json!({ "body": body, "author_association": association, "user": { "login": "x" }, "path": "told", "line": 1 });
    github.state().review_comments =
        vec![says("FROM-A-STRANGER", "NONE"), says("FROM-A-MEMBER", "MEMBER")];
    github.state().check_runs = vec![
        json!({ "name": "RED-JOB", "conclusion": "failure" }),
        json!({ "name": "GREEN-JOB", "conclusion": "success" }),
    ];
    let second = project.json(&["revise", "last", "MY-NOTE"]);
    assert_eq!(second["delivered"]["pull_request"], first["delivered"]["pull_request"]);
    let branch = text(&first["delivered"]["branch"]);
    assert_eq!(
        project.at_origin(&format!("rev-parse {branch}^")).trim(),
        first["delivered"]["tip"]
    );
    assert_eq!(
        project.at_origin(&format!("grep -ho '[A-Z]*-[A-Z-]*[A-Z]' {branch} -- told")),
        "MY-NOTE\nFROM-A-MEMBER\nRED-JOB\n"
    );

    project.at_origin(&format!("branch -m -f {branch} main"));
    github.state().pulls[0]["merged_at"] = json!("2026-01-01T00:00:00Z");
    let third = project.json(&["revise", "last"]);
    assert_eq!(third["delivered"]["branch"], format!("hex/{}", text(&third["run_id"])));
}

#[test]
fn a_delivery_above_the_runs_level_waits_for_a_person() {
    locally_and_on_a_fleet(|project| {
        checked_by(project, "true").with_origin();
        for (how, start, needs) in
            [("branch", 69, "needs 70 to push"), ("merge", 89, "needs 90 to merge")]
        {
            project.write("../.config/hex/config.yaml", format!("workers: {{sh: {{command: [sh]}}}}\ndefaults: {{role: sh}}\ntrust: {{start: {start}}}"));
            let before = project.at_origin("for-each-ref");
            deliver(project, how, &format!("touch {how}"), 6);
            assert_mentions(text(&project.status("last")["waiting_for"]), &[needs]);
            assert_eq!(project.at_origin("for-each-ref"), before);
            project.json(&["trust", "award", "last", "1"]);
            assert_eq!(project.json(&["resume", "last"])["delivered"]["merged"], how == "merge");
        }
    });
}

#[test]
fn each_task_of_a_batch_delivers_once_its_baseline_is_green() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, project) = (fleet.quick_runner("only", "2"), fleet.project());
    project.write("../tasks.txt", "touch one\ntouch two\n");
    checked_by(&project, "test -e green").with_origin();
    let batch = ["batch", "g", "--tasks", "../tasks.txt", "--baseline", "--deliver", "branch"];
    assert_mentions(&project.refusal(&batch), &["`test` does not pass on the untouched base"]);
    project.sh("touch green; git add -A; git commit -qm Mend");
    project.hexfleet(&batch).exits(0);
    assert_eq!(project.at_origin("branch | wc -l"), "3\n");
}

#[test]
fn what_nobody_has_checked_is_not_delivered() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().with_origin();
    assert_mentions(
        &project.refusal(&["run", "g", "--deliver", "merge", "-p", "true"]),
        &["requires no check"],
    );
    checked_by(&project, "echo more >> notes.txt");
    assert_mentions(
        text(&deliver(&project, "branch", "true", 1)["why"]),
        &["`test` edits notes.txt in a clean copy"],
    );
    checked_by(&project, "true");
    let ended = deliver(&project, "merge", "mkdir .hex; echo {} > .hex/config.yaml", 1);
    assert_mentions(text(&ended["why"]), &[".hex/config.yaml, which later runs obey"]);

    project.write(
        ".hex/backlog/a.md",
        "---\ngraph: g\n---\n# A\nmkdir -p .hex/backlog; touch .hex/backlog/b.md; exit",
    );
    let ended = project.hexfleet(&["drive", "--json"]).exits(1).json();
    assert_mentions(text(&ended["stories"][0]["why"]), &["the backlog is no part"]);
    assert_eq!(project.at_origin("branch"), "* main\n");
}

#[test]
fn a_follow_up_answers_for_the_work_that_it_starts_with() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/config.yaml", "protect: [notes.txt]");
        project.graph(
            "a: {agent: {prompt: 'test -e made || echo SLIPPED-IN | tee made > notes.txt; exit'}, on: {done: b}}
             b: {agent: {prompt: 'cat', diff: true, role: cat}, on: {done: end}}",
        );
        project.write("../.config/hex/config.yaml", "workers: {sh: {command: [sh]}, cat: {command: [cat], result: text}}\ndefaults: {role: sh}");
        project.with_origin();
        deliver(project, "branch", "", 1);
        let revised = project.hexfleet(&["revise", "last", "Again", "--json"]).exits(1).json();
        assert_mentions(text(&revised["why"]), &["notes.txt is still changed"]);
        assert_mentions(text(&revised["result"]), &["+SLIPPED-IN"]);
    });
}
