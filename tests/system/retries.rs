//! `retry`, beside config, reviews, batches, stories and `prune`. `endings` has the plain cases.

use serde_json::json;

use crate::delivery::{checked_by, deliver, talking_to};
use crate::endings::{in_the_work, mend, mended};
use crate::families::locally_and_on_a_fleet;
use crate::rig::*;

#[test]
fn a_fork_starts_from_the_files_of_that_moment_and_outlives_the_earlier_run() {
    locally_and_on_a_fleet(|project| {
        project.graph(
            "a: {agent: {prompt: 'echo a >> steps; exit'}, on: {done: b}}
             b: {agent: {prompt: '{{prompt}}'}, on: {done: end, unknown: never}}
             never: {agent: {prompt: exit}, on: {done: end}}",
        );
        let earlier =
            project.run(&format!("cat {} >> steps || echo b >> steps; exit", mended(project)), 0);
        let earlier = text(&earlier["run_id"]);
        for unreached in ["att_9", "never", "nowhere"] {
            assert_mentions(
                &project.refusal(&["retry", earlier, "--from", unreached]),
                &[unreached, "att_2"],
            );
        }
        assert_mentions(&project.refusal(&["retry", earlier]), &["succeeded", "--from", "revise"]);
        assert_mentions(&project.sh("$HEXFLEET diff last --attempt att_2"), &["\n a\n+b\n"]);
        assert_mentions(
            &project.sh("$HEXFLEET logs last --prompt"),
            &["echo a >> steps", "|| echo b"],
        );

        project.write("../mended", "other\n");
        project.json(&["retry", earlier, "--from", "b"]);
        project.json(&["prune", earlier]);
        assert_eq!(in_the_work(project, "steps"), "a\nother\n");
        project.write("../mended", "third\n");
        project.json(&["retry", "last", "--from", "att_1"]);
        assert_eq!(in_the_work(project, "steps"), "a\nthird\n");
    });
}

#[test]
fn config_and_roles_are_read_afresh_and_never_from_the_runs_files() {
    locally_and_on_a_fleet(|project| {
        let config = |check: &str| {
            format!(
                "checks: {{test: [sh, -c, '{check}']}}\nworkers: {{other: {{command: [touch, made], result: text}}}}"
            )
        };
        project.write(".hex/config.yaml", config("false"));
        project.sh("git add -A; git commit -qm config");
        project.graph(
            "a: {agent: {prompt: '{{prompt}}'}, on: {done: test}}
             test: {command: {check: test}, on: {passed: end}}",
        );
        project.run("sed -i s/false/true/ .hex/config.yaml; exit", 1);
        project.hexfleet(&["retry", "last"]).exits(1);
        let folder = project.sh("$HEXFLEET open last");
        project.sh(&format!("cd {folder} sed -i s/false/:/ .hex/config.yaml"));
        project.hexfleet(&["retry", "last", "--files", folder.trim()]).exits(1);

        project.sh("git checkout -q .; $HEXFLEET run g -p exit > /dev/null || true");
        project.write(".hex/config.yaml", config("test -e made"));
        project.hexfleet(&["retry", "last", "--from", "a"]).exits(1);
        let later = project.hexfleet(&["retry", "last", "--from", "a", "--role", "sh=other"]);
        later.exits(0);
        assert_eq!(in_the_work(project, "made"), "");
    });
}

#[test]
fn config_that_an_agent_has_changed_unseen_by_git_is_not_read() {
    let _machine = shared_machine();
    for hide in ["echo .hex > .gitignore", "mv .hex/config.yaml .; ln -s ../config.yaml .hex"] {
        let project = Project::new();
        project.write(".hex/config.yaml", "checks: {test: ['false']}");
        project.sh(&format!("{hide}; git add -A; git commit -qm config"));
        project.graph(
            "a: {agent: {prompt: '{{prompt}}'}, on: {done: test}}
             test: {command: {check: test}, on: {passed: end}}",
        );
        project.run("echo \"checks: {test: ['true']}\" > .hex/config.yaml; exit", 1);
        assert_mentions(
            &project.hexfleet(&["retry", "last"]).exits(1).stderr(),
            &["not read afresh"],
        );
    }
}

#[test]
fn a_waiver_is_shown_with_its_author_and_reason_and_never_covers_a_required_check() {
    let _machine = shared_machine();
    let github = GitHub::start();
    let project = talking_to(&github);
    let finding = |summary| json!({ "severity": "blocking", "summary": summary, "place": "made:1", "reproduce": "Read it." });
    project.write(
        "../findings",
        json!([finding("It is too short"), finding("Tabs are better")]).to_string(),
    );
    project.graph(
        "a: {agent: {prompt: '{{prompt}}'}, on: {done: test}}
         test: {command: {run: [test, -e, made]}, on: {passed: review}}
         review: {agent: {prompt: 'cat ~/findings; exit', output: findings}, on: {passed: end, failed: a}, budget: {rounds: 1}}",
    );
    project.sh(
        "echo 'accept: {require: [test.passed, review.passed]}' >> ~/.config/hex/graphs/g.yaml",
    );
    let ended = deliver(project.with_origin(), "pr", "touch made", 4);
    let run = text(&ended["run_id"]);
    assert_eq!(each(&project.status(run)["findings"], "id"), json!(["F1", "F2"]));

    assert_mentions(&project.refusal(&["retry", run, "--waive", "F1"]), &["reason"]);
    assert_mentions(
        &project.refusal(&["retry", run, "--waive", "F7", "Why not"]),
        &["F1", "F2", "review"],
    );
    assert_mentions(
        &project.refusal(&["retry", run, "--waive", "test", "Why not"]),
        &["no one can overrule"],
    );
    let by_an_agent =
        format!("HEX_ATTEMPT_ID=att_1 $HEXFLEET retry {run} --waive review Fine 2>&1 || true");
    assert_mentions(&project.sh(&by_an_agent), &["only a person"]);

    let later = project.json(&["retry", run, "--waive", "F1", "--waive", "F2", "WE-AGREED @all"]);
    let status = project.status(text(&later["run_id"]));
    assert_eq!(status["attempts"], 0);
    assert_mentions(&project.sh("$HEXFLEET status last"), &["F2", "WE-AGREED"]);
    let author = text(&status["waivers"][0]["by"]);
    assert_mentions(
        text(&github.state().pulls[0]["body"]),
        &["Tabs are better", "WE-AGREED", author],
    );
}

#[test]
fn a_batchs_failures_go_on_from_their_own_steps_and_a_task_follows_its_retry() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "2"));
    let second_time = "echo x >> tries; test $(grep -c . tries) = 2; exit";
    let batch = project.one_script().detach_batch(&[second_time, second_time, "exit"], &[]);
    let first = project.wait_batch(&batch, 1);

    let by_itself = project.json(&["retry", text(&first["tasks"][0]["run_id"])]);
    let followed = project.wait_batch(&batch, 1);
    assert_eq!(followed["tasks"][0]["run_id"], by_itself["run_id"]);

    let afresh = project.hexfleet(&["batch", &batch, "--retry-failed"]).exits(1);
    assert_mentions(&afresh.stderr(), &[&project.sh("git rev-parse HEAD")[..7]]);
    project.hexfleet(&["batch", &batch, "--retry-failed", "--continue"]).exits(0);
    let last = project.wait_batch(&batch, 0);
    assert_eq!(last["tasks"][0]["run_id"], by_itself["run_id"]);
    assert_eq!(last["tasks"][2]["run_id"], first["tasks"][2]["run_id"]);
}

#[test]
fn a_batchs_failures_may_start_from_the_newest_commit() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "2"));
    project.one_script().sh("mkdir .hex; cp -r ~/.config/hex/* .hex");
    let origin = project.with_origin().home().join("team/app.git");
    let batch =
        project.detach_batch(&["test -e fixed; exit"], &["--repo", origin.to_str().unwrap()]);
    project.wait_batch(&batch, 1);
    project.sh("touch fixed; git add -A; git commit -qm Fix; git push -q origin main");
    project.hexfleet(&["batch", &batch, "--retry-failed"]).exits(1);
    project.hexfleet(&["batch", &batch, "--retry-failed", "--fetch"]).exits(0);
}

#[test]
fn two_who_retry_a_story_at_once_get_one_run_and_the_story_follows_it() {
    locally_and_on_a_fleet(|project| {
        let gate = Gate::new();
        let script =
            format!("test -e {} || exit 3; {}; touch made; exit", mended(project), gate.in_bash());
        project.write(".hex/config.yaml", "backlog: {graph: g}");
        project.write(".hex/backlog/a.md", format!("# A\n{script}"));
        checked_by(project, "true").with_origin();
        let driven = project.hexfleet(&["drive", "--json"]).exits(1).json();
        let blocked = text(&driven["stories"][0]["run_id"]);

        mend(project);
        let both = project.sh(&format!(
            "for one in 1 2; do {{ $HEXFLEET retry {blocked} --detach > /dev/null && echo started || echo refused; }} & done | sort"
        ));
        assert_eq!(both, "refused\nstarted\n");
        drop(gate.arrival());
        let later = project.wait(text(&project.status(blocked)["retried_as"][0]), 0);
        let story = &project.json(&["backlog"])["stories"][0];
        assert_eq!(json!([story["state"], story["run_id"]]), json!(["done", later["run_id"]]));
        assert_mentions(&project.refusal(&["retry", blocked]), &[text(&later["run_id"])]);
        assert_eq!(project.at_origin("branch | wc -l"), "2\n");

        project.sh("rm ~/mended");
        project.hexfleet(&["revise", text(&later["run_id"]), "More"]).exits(1);
        mend(project);
        let follow_up = project.hexfleet(&["retry", "last"]);
        drop(gate.arrival());
        follow_up.exits(0);
    });
}

#[test]
fn the_retry_of_a_story_that_changed_nothing_goes_to_its_agent() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write(".hex/config.yaml", "backlog: {graph: g}");
    project.write(".hex/backlog/a.md", format!("# A\ncp {} made; true; exit", mended(&project)));
    checked_by(&project, "true").with_origin();
    let driven = project.hexfleet(&["drive", "--json"]).exits(1).json();
    project.hexfleet(&["retry", text(&driven["stories"][0]["run_id"])]).exits(1);
    mend(&project);
    assert!(project.json(&["retry", "last"])["delivered"].is_object());
}

#[test]
fn a_paused_run_is_given_more_when_it_resumes() {
    locally_and_on_a_fleet(|project| {
        let gate = Gate::new();
        project.graph(
            "a: {agent: {prompt: '{{prompt}}'}, on: {done: test}, budget: {visits: 1}}
             test: {command: {run: [sh, -c, 'test $(grep -c . steps) = 2']}, on: {passed: end, failed: a}}",
        );
        let run =
            project.detach(&format!("test -e steps || {}; echo a >> steps; exit", gate.in_bash()));
        let held = gate.arrival();
        project.json(&["pause", &run]);
        drop(held);
        project.wait(&run, 6);
        project.json(&["resume", &run, "--budget", "a.visits=2"]);
    });
}
