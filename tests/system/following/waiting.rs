//! What becomes of a run while that only waits for its forge.

use std::time::Instant;

use super::*;

impl Scene {
    /// Starts a run that follows its pull request for at most `time`, and returns its id.
    fn follow_for(&self, time: &str) -> String {
        let run = ["run", "g", "--detach", "--deliver", "pr", "--follow", "-p", "touch new"];
        let run = self.project.json(&[&run[..], &["--budget", &format!("follow={time}")]].concat());
        text(&run["run_id"]).to_owned()
    }
}

#[track_caller]
fn once_shelved(server: &str, count: usize) {
    eventually("the run to leave memory", || {
        let (_, metrics) = get(&format!("{server}/metrics"))?;
        metrics.contains(&format!("\nhexfleet_runs_shelved {count}\n")).then_some(())
    });
}

#[test]
fn a_shelved_run_heeds_every_command_at_any_replica() {
    let _machine = shared_machine();
    let hosting = Hosting::github();
    let fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let project = &scene.project;
    let run = scene.follow("pr", "touch new");
    scene.head_after(&run, 0);
    let (_replica, other) = fleet.replica();
    let once_both_shelve =
        |count| [&fleet.server, &other].into_iter().for_each(|server| once_shelved(server, count));
    let at_other = |args: &[&str]| project.json(&[args, &["--server", &other]].concat());

    once_both_shelve(1);
    assert_eq!(at_other(&["prune", "--all"])["removed"], json!([]));
    assert_mentions(&project.refusal(&["apply", &run]), &["follows its pull request", "git fetch"]);
    at_other(&["pause", &run]);
    project.status_when(&run, |status| status["status"] == "paused");
    once_both_shelve(0);
    project.json(&["resume", &run, "--detach"]);

    once_both_shelve(1);
    at_other(&["steer", &run, "\nSCRIPT: touch steered"]);
    scene.head_after(&run, 1);
    assert_eq!(scene.at(&scene.hosted.pulls()[0].branch, "ls"), "new\nnotes.txt\nsteered\n");
    let fetched = project.hexfleet(&["fetch", &run]).exits(0).stderr();
    assert_mentions(&fetched, &["before its repairs"]);

    once_both_shelve(1);
    at_other(&["cancel", &run]);
    assert_eq!(project.wait(&run, 5)["delivered"]["state"], "open");
    once_both_shelve(0);
    let retry = ["retry", &run, "--from", "test", "--detach"];
    assert_mentions(&project.hexfleet(&retry).exits(0).stderr(), &["before its repairs"]);
}

#[test]
fn a_shelved_run_times_out_after_a_restart_though_nobody_looks_at_it() {
    let _machine = shared_machine();
    let hosting = Hosting::github();
    let mut fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let project = &scene.project;
    let run = scene.follow_for("20s");
    once_shelved(&fleet.server, 1);
    fleet.coordinator.kill();
    fleet.restart_coordinator();

    let is_timed_out = |row: &Value| row["run_id"] == run && row["disposition"] == "timed_out";
    eventually("its time to run out", || {
        project.json(&["runs"])["runs"].as_array()?.iter().any(is_timed_out).then_some(())
    });
    assert_eq!(scene.hosted.pulls()[0].state, "open");
}

#[test]
fn a_batch_that_has_spent_its_budget_holds_a_repair_until_it_gets_more() {
    let _machine = shared_machine();
    let hosting = Hosting::github();
    let fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let Scene { project, hosted, .. } = &scene;
    let result = json!({ "type": "result", "result": "Done.", "modelUsage": { "opus": { "inputTokens": 900, "outputTokens": 100, "costUSD": 0.4 } } });
    project.write("../bin/claude", format!("#!/bin/sh\necho more >> notes.txt; echo '{result}'"));
    project.sh("chmod +x ../bin/claude");
    let path = format!("{}/bin:/usr/bin:/bin", project.home().display());
    let config =
        json!({ "defaults": { "role": "claude" }, "sandbox": { "env": { "PATH": path } } });
    project.write("../.config/hex/config.yaml", config.to_string());

    let flags = ["--deliver", "pr", "--follow", "--batch-budget", "usd=0.4"];
    let batch = project.detach_batch(&["x"], &flags);
    let first = eventually("the pull request", || hosted.pulls().pop());
    hosted.set_status(&first.head, "ci", Ci::Failure, "");
    let run = project.json(&["batch", "status", &batch])["tasks"][0]["run_id"].clone();
    project.status_when(text(&run), |status| status["following"]["repairing"].is_string());
    assert_eq!(project.wait_batch(&batch, 4)["why"], "$0.40 was spent, and `usd` is $0.40");
    assert_eq!(hosted.pulls()[0].head, first.head);

    project.json(&["batch", "resume", &batch, "--batch-budget", "usd=2", "--detach"]);
    scene.head_after(text(&run), 1);
    hosted.merge(first.number);
    assert_eq!(project.wait_batch(&batch, 0)["spent"]["cost_micro_usd"], 800_000);
}

/// The pull request is closed and reopened during a pause, and merged once its run has ended.
fn a_reopened_pull_request_is_open_again(scene: &Scene) {
    let Scene { project, hosted, .. } = scene;
    let run = scene.follow("pr", "touch new");
    let head = scene.head_after(&run, 0);
    let once_it_is = |state: &str| {
        project.status_when(&run, |status| status["delivered"]["state"] == state);
    };
    project.json(&["pause", &run]);
    project.status_when(&run, |status| status["status"] == "paused");
    hosted.close(1);
    once_it_is("closed");

    hosted.reopen(1);
    hosted.set_status(&head, "ci", Ci::Success, "");
    project.json(&["resume", &run, "--detach"]);
    project.status_when(&run, |status| status["following"]["checks"] == "passed");
    project.json(&["cancel", &run]);
    assert_eq!(project.wait(&run, 5)["delivered"]["state"], "open");
    hosted.merge(1);
    once_it_is("merged");
}

#[test]
fn a_reopened_pull_request_is_open_again_on_a_fleet() {
    let _machine = shared_machine();
    let hosting = Hosting::gitea();
    let fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "2");
    a_reopened_pull_request_is_open_again(&Scene::on(&fleet, hosting));
}

#[test]
fn a_reopened_pull_request_is_open_again_locally() {
    let _machine = shared_machine();
    a_reopened_pull_request_is_open_again(&Scene::local(Hosting::github()));
}

#[test]
fn a_merge_that_a_paused_pool_holds_says_so() {
    let _machine = shared_machine();
    let (fleet, hosting) = (Fleet::start(), Hosting::github());
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let Scene { project, hosting, hosted } = &scene;
    with_agent(project, &own_forges(hosting));
    project.sh(&format!("echo {} | $HEXFLEET secret set GITHUB_TOKEN", hosting.token("bot")));
    hosted.protect(&["ci"]);
    project.write("../tasks.txt", "touch new");
    let batch =
        "batch g --tasks ../tasks.txt --deliver merge --follow --max-open 1 --detach --json";
    let started = project.hexfleet(&Vec::from_iter(batch.split(' '))).exits(0);
    assert!(!started.stderr().contains("will not learn"), "{}", started.stderr());

    let pull = eventually("the pull request", || hosted.pulls().pop());
    let batch = started.json()["batch_id"].clone();
    let run = project.json(&["batch", "status", text(&batch)])["tasks"][0]["run_id"].clone();
    project.json(&["pool", "pause"]);
    hosted.set_status(&pull.head, "ci", Ci::Success, "");
    project.status_when(text(&run), |status| {
        status["waiting_for"].as_str().is_some_and(|what| what.starts_with("`pool resume`"))
    });
    assert_eq!(hosted.pulls()[0].state, "open");
    project.json(&["pool", "resume"]);
    assert_eq!(project.wait(text(&run), 0)["delivered"]["state"], "merged");
}

#[test]
fn a_merge_while_no_coordinator_runs_counts_though_the_time_has_run_out_since() {
    let _machine = shared_machine();
    let hosting = Hosting::gitea();
    let mut fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let run = scene.follow_for("20s");
    once_shelved(&fleet.server, 1);
    let began_before = Instant::now();
    fleet.coordinator.kill();
    scene.hosted.merge(1);
    eventually("its time to run out", || (began_before.elapsed().as_secs() > 20).then_some(()));
    fleet.restart_coordinator();
    assert_eq!(scene.project.wait(&run, 0)["delivered"]["state"], "merged");
}

#[test]
fn a_local_run_times_out_and_its_retries_see_a_closing_and_a_reopening() {
    let _machine = shared_machine();
    let scene = Scene::local(Hosting::github());
    let Scene { project, hosted, .. } = &scene;
    let retry = |run: &str| {
        let retry = project.json(&["retry", run, "--budget", "follow=1h", "--detach"]);
        text(&retry["run_id"]).to_owned()
    };
    let run = scene.follow_for("1s");
    assert_mentions(text(&project.wait(&run, 3)["why"]), &["stays open"]);

    hosted.close(1);
    let run = retry(&run);
    assert_eq!(project.wait(&run, 1)["delivered"]["state"], "closed");
    hosted.reopen(1);
    let run = retry(&run);
    scene.head_after(&run, 0);
    hosted.merge(1);
    assert_eq!(project.wait(&run, 0)["delivered"]["state"], "merged");
    assert_eq!(hosted.pulls().len(), 1);
}
