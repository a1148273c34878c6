//! Access rules, as people meet them: clones, submodules, deliveries, uploads, the board and leave for admins.

use hexfleet_protocol::api::launches::{Launch, LaunchId};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::journal::FORMAT;
use hexfleet_protocol::transfer::Manifest;
use serde_json::json;

use super::{audited, check_out, repository};
use crate::rig::*;

#[test]
fn a_submodule_is_under_its_own_rule_in_a_clone_and_in_a_checkout() {
    let _machine = shared_machine();
    let (fleet, author) = (Fleet::start(), Project::new());
    let (_runner, admin) = (fleet.quick_runner("only", "2"), fleet.project());
    let [alice, bob] = ["alice", "bob"].map(|name| fleet.person(name, "member"));
    let [app, vault] = ["app", "vault"].map(|name| repository(&author, name));
    author.sh(&format!("cd ~/app; git -c protocol.file.allow=always submodule -q add {vault} lib; git commit -qm lib; git push -q {app} main"));
    let run = ["run", "g", "-p", "cat lib/plans", "--repo", &app];
    let before_the_rule = alice.json(&run);

    admin.json(&["access", "set", &vault, "--run", "alice"]);
    assert_mentions(&bob.refusal(&run), &["an access rule keeps", "team/vault"]);
    assert_mentions(
        text(&audited(&fleet, &["--action", "refusal", "--person", "bob"])[0]["detail"]),
        &["team/vault"],
    );
    check_out(&alice, &app);
    alice.sh("git -c protocol.file.allow=always submodule -q update --init");
    for ran in [before_the_rule, alice.json(&run), alice.json(&run[..4])] {
        assert_eq!(ran["result"], "the plans of vault");
        assert_mentions(&bob.refusal(&["status", text(&ran["run_id"])]), &["no run is called"]);
    }
    assert_eq!(bob.json(&["runs", "--everyone"])["runs"], json!([]));

    admin.json(&["access", "remove", &vault]);
    assert_eq!(bob.json(&run)["result"], "the plans of vault");
    assert_mentions(&admin.refusal(&["access", "remove", &vault]), &["no rule has the pattern"]);
}

#[test]
fn a_rule_that_is_set_during_a_run_stops_its_delivery_and_a_retry_delivers_once_it_allows_that() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (_runner, admin, alice) =
        (fleet.quick_runner("only", "2"), fleet.project(), fleet.person("alice", "member"));
    let start = [
        "run",
        "g",
        "--deliver",
        "branch",
        "--detach",
        "-p",
        &format!("{}; echo more >> notes.txt", gate.in_bash()),
    ];
    let run = text(&alice.with_origin().json(&start)["run_id"]).to_owned();
    let held = gate.arrival();
    admin.json(&["access", "set", "*/team/app", "--read", "alice"]);
    drop(held);

    assert_mentions(&alice.wait(&run, 1).to_string(), &["an access rule keeps", "team/app"]);
    assert_eq!(alice.at_origin("branch --list 'hex/*'"), "");
    for refused in [&start[..], &["retry", &run]] {
        assert_mentions(&alice.refusal(refused), &["an access rule keeps alice", "--run"]);
    }
    admin.json(&["access", "set", "*/team/app", "--run", "alice"]);
    let delivered = alice.json(&["retry", &run]);
    let branch = delivered["delivered"]["branch"].clone();
    assert_eq!(alice.at_origin(&format!("show {}:notes.txt", text(&branch))), "start\nmore\n");
    let deliveries = audited(&fleet, &["--action", "delivery", "--repository", "*/app"]);
    assert_eq!(each(&deliveries, "person"), json!(["alice"]));
    assert_eq!(
        audited(&fleet, &["--action", "delivery", "--run", text(&delivered["run_id"])]),
        deliveries
    );
    // The runner's refusal, the start's and the retry's.
    assert_eq!(
        each(&audited(&fleet, &["--action", "refusal", "--repository", "*/app"]), "person"),
        json!(["alice", "alice", "alice"])
    );
    assert_mentions(text(&deliveries[0]["detail"]), &[text(&branch)]);
}

#[test]
fn a_renamed_repositorys_old_url_does_not_get_past_its_rule() {
    let _machine = shared_machine();
    let (gitea, author) = (Hosting::gitea(), Project::new());
    let hosted = gitea.repository("old", &author.root());
    hosted.rename("team/vault");
    let fleet = crate::following::fleet_at(&gitea);
    let _runner = fleet.quick_runner("only", "1");
    let (bob, url) = (fleet.person("bob", "member"), hosted.url());
    assert_eq!(bob.json(&["run", "g", "-p", "cat notes.txt", "--repo", &url])["result"], "start");

    fleet.project().json(&["access", "set", &url.replace("/old", "/vault")]);
    assert_mentions(
        &bob.refusal(&["run", "g", "-p", "x", "--repo", &url]),
        &["redirect", "access rules"],
    );
    let shouted = url.replace("/team/old.git", "/TEAM//Vault");
    assert_mentions(
        &bob.refusal(&["run", "g", "-p", "x", "--repo", &shouted]),
        &["an access rule keeps bob"],
    );
}

#[test]
fn one_persons_unpushed_commits_never_travel_in_anothers_run() {
    let _machine = shared_machine();
    let (fleet, author) = (Fleet::start(), Project::new());
    let (_runner, url) = (fleet.quick_runner("only", "1"), repository(&author, "app"));
    let [alice, bob] = ["alice", "bob"].map(|name| fleet.person(name, "member"));
    [&alice, &bob].into_iter().for_each(|person| check_out(person, &url));
    let hers = alice.sh("echo draft > idea; git add idea; git commit -qm idea; git rev-parse HEAD");
    alice.run("true", 0);

    let look = format!("git cat-file -e {} && echo has it || echo lacks it", hers.trim());
    assert_eq!(bob.run(&look, 0)["result"], "lacks it");
    // He has once fetched it from her, and no ref of his leads to it.
    bob.sh(&format!(
        "git fetch -q {} main; git commit -qm his --allow-empty",
        alice.root().display()
    ));
    assert_eq!(bob.run(&look, 0)["result"], "lacks it");
}

#[test]
fn whoever_has_the_files_can_run_on_them_and_still_sees_nobody_elses_run() {
    let _machine = shared_machine();
    let (mut fleet, author) = (Fleet::start(), Project::new());
    let (_runner, url) = (fleet.quick_runner("only", "1"), repository(&author, "vault"));
    let [alice, bob] = ["alice", "bob"].map(|name| fleet.person(name, "member"));
    [&alice, &bob].into_iter().for_each(|person| check_out(person, &url));
    fleet.project().json(&["access", "set", "*vault*", "--run", "alice"]);
    let hers = text(&alice.run("echo hers > made", 0)["run_id"]).to_owned();
    let his = text(&bob.run("echo his > made", 0)["run_id"]).to_owned();

    fleet.coordinator.kill();
    fleet.restart_coordinator();
    assert_eq!(bob.after_apply(&his, "cat made"), "his\n");
    assert_mentions(text(&alice.json(&["diff", &his])["diff"]), &["+his"]);
    for verb in ["diff", "export", "logs", "retry", "open", "fetch", "handoff"] {
        assert_mentions(&bob.refusal(&[verb, &hers]), &["no run is called"]);
    }
    let viewer = fleet.token("vi", "viewer");
    alice.json(&["prune", &hers]);
    let usage = fleet.project().with("HEXFLEET_TOKEN", &viewer).json(&["usage"]);
    assert_eq!((&usage["total"]["attempts"], &usage["by_repository"]), (&json!(0), &json!({})));

    let browser = Browser::signed_in(&fleet.server, &viewer);
    browser.sees("No runs yet");
    browser.open(&format!("{}/runs/{his}/changes", fleet.server)).sees("no run is called");
}

#[test]
fn with_leave_an_admins_retry_is_the_owners_in_the_cli_and_on_the_board() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, alice, token) = (
        fleet.quick_runner("only", "1"),
        fleet.person("alice", "member"),
        fleet.token("boss", "admin"),
    );
    let boss = fleet.project().with("HEXFLEET_TOKEN", &token);
    for (person, word) in [(&alice, "hers-1"), (&boss, "his-longer")] {
        person.sh(&format!("echo {word} | $HEXFLEET secret set WORD"));
    }
    alice.graph("a: {agent: {prompt: 'echo ${#WORD} letters; exit 1'}, sandbox: {secrets: [WORD]}, on: {done: end}}");
    let run = text(&alice.run("", 1)["run_id"]).to_owned();
    let retry = |run: &str| {
        let new =
            text(&boss.hexfleet(&["retry", run, "--json"]).exits(1).json()["run_id"]).to_owned();
        (
            boss.status(&new)["owner"].clone(),
            boss.json(&["logs", &new])["attempts"][0]["stdout"].clone(),
            new,
        )
    };
    let (owner, said, _) = retry(&run);
    assert_eq!(json!([owner, said]), json!(["boss", "10 letters\n"]));

    assert_mentions(&boss.refusal(&["delegate", &run]), &["only its owner"]);
    alice.json(&["delegate", &run]);
    let (owner, said, again) = retry(&run);
    assert_eq!(json!([owner, said]), json!(["alice", "6 letters\n"]));
    let start = &audited(&fleet, &["--action", "start", "--run", &again])[0];
    assert_eq!(json!([start["actor"], start["person"]]), json!(["boss", "alice"]));
    let revised = boss.json(&["revise", &run, "more", "--detach"]);
    assert_eq!(boss.wait(text(&revised["run_id"]), 1)["owner"], "alice");

    let browser = Browser::signed_in(&fleet.server, &token);
    browser
        .open(&format!("{}/runs/{again}", fleet.server))
        .press("Retry")
        .sees("alice has given leave")
        .press("Send");
    let retried = boss.status_when(&again, |status| status["retried_as"][0].is_string());
    assert_eq!(boss.wait(text(&retried["retried_as"][0]), 1)["owner"], "alice");
    alice.json(&["delegate", &run, "--revoke"]);
    browser
        .open(&format!("{}/runs/{run}", fleet.server))
        .press("Revise")
        .sees("The new run is yours");
    assert_eq!(retry(&run).0, "boss");

    // A leave ends with its giver's tokens.
    alice.json(&["delegate", &run]);
    boss.json(&["token", "revoke", "alice"]);
    assert_eq!(retry(&run).0, "boss");
}

#[test]
fn an_import_that_is_called_after_a_hidden_run_is_retried_as_itself() {
    let _machine = shared_machine();
    let (fleet, author) = (Fleet::start(), Project::new());
    let (_runner, [alice, bob]) = (
        fleet.quick_runner("only", "1"),
        ["alice", "bob"].map(|name| fleet.person(name, "member")),
    );
    fleet.project().json(&["access", "set", "*/vault", "--run", "alice"]);
    check_out(&alice, &repository(&author, "vault"));
    check_out(&bob, &repository(&author, "plaza"));
    let [hers, his] = [&alice, &bob].map(|person| {
        person.graph("a: {command: {run: [cat, plans]}, on: {passed: end}}").run("", 0)
    });
    let api = client(&fleet.server).with_token(&bob.sh("printf %s $HEXFLEET_TOKEN")).unwrap();
    let journal = json!(block_on(api.events(text(&his["run_id"]))).unwrap());

    for alias in ["last", text(&hers["uuid"])] {
        let (mut journal, id) = (journal.clone(), uuid::Uuid::new_v4().to_string());
        journal[0]["events"][0]["alias"] = json!(alias);
        journal[0]["events"][0]["id"] = json!(id);
        let journal = block_on(Blobs::new(api.clone(), *PATIENCE).put_json(&journal)).unwrap();
        block_on(api.import(&Manifest { format: FORMAT, journal, output: Default::default() }))
            .unwrap();
        alice.run("", 0);
        let retry = serde_json::from_value(json!({ "run": id, "from": "a" })).unwrap();
        let launch = LaunchId(uuid::Uuid::new_v4());
        block_on(api.launch(launch, &Launch::Retry(retry))).unwrap();
        let run = eventually("the retry", || block_on(api.launch_status(launch)).unwrap().run_id);
        bob.wait(&run, 0);
        let logs = bob.json(&["logs", &run]).to_string();
        assert!(logs.contains("the plans of plaza") && !logs.contains("vault"), "{logs}");
    }
}
