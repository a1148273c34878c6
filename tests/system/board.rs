//! Watching and acting on the board, in Chromium.

use serde_json::json;

use crate::rig::*;

const ENTER: &str = "\u{e007}";
const TAB: &str = "\u{e004}";
pub(crate) const ASKS: &str = "a: {agent: {prompt: '{{prompt}}'}, on: {done: ask}}
    ask: {human: {prompt: 'Is **this** right? {{a.result}}', outcomes: [ship, redo]}, on: {ship: end, redo: a}}";

pub(crate) fn asking(project: &Project, prompt: &str) -> String {
    let run = project.graph(ASKS).detach(prompt);
    project.status_when(&run, |status| status["question"].is_string());
    run
}

#[test]
fn a_run_is_watched_to_its_end_through_a_restart_without_a_reload() {
    let _machine = shared_machine();
    let (mut fleet, gate) = (Fleet::start(), Gate::new());
    let (project, browser) = (fleet.project(), Browser::signed_in(&fleet.server, TOKEN));
    browser.sees("No runs yet").sees("hexfleet run");

    let script = format!("echo early; {}; echo work >> notes.txt; echo late", gate.in_bash());
    let run = project.one_script().detach(&script);
    browser.sees_in("#shelves", "Queued for a").press(&script).sees_in("#standing", "runner");
    browser.eval("window.neverReloaded = true");

    let _runner = fleet.quick_runner("forge", "1");
    let held = gate.arrival();
    browser.sees_in("#timeline", "forge").press("Steer").fill("steer-text", "half a thought");
    assert_eq!(browser.all(".node.current .name"), json!(["a"]));

    fleet.coordinator.kill();
    browser.sees_in("#offline", "out of date");
    fleet.restart_coordinator();
    eventually("the banner to go", || (browser.all("#offline") == json!([""])).then_some(()));
    assert_eq!(browser.eval("document.getElementById('steer-text').value"), "half a thought");

    drop(held);
    browser.sees_in("h1", "succeeded");
    assert_eq!(browser.all(".node.current .name"), json!(["end"]));
    assert_eq!(browser.all(".edge.taken"), json!(["done"]));
    assert_eq!(browser.eval("window.neverReloaded"), true);

    browser.press("1. a").sees("early\nlate").press("Prompt").sees_in(".verbatim", &script);
    browser.press("Its changes").sees("notes.txt");
    assert_eq!(browser.all(".added td:last-child"), json!(["work"]));
    browser.press("Changes").sees(&format!("hexfleet apply {run}"));
    assert_eq!(browser.complaints(), [json!(null); 0]);
}

#[test]
fn a_member_answers_steers_pauses_and_cancels_and_a_viewer_only_looks() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let _runner = fleet.quick_runner("only", "2");
    let [member, viewer] =
        [("ada", "member"), ("vic", "viewer")].map(|(name, role)| fleet.token(name, role));
    let project = fleet.project().with("HEXFLEET_TOKEN", &member);
    let [first, second] =
        ["echo first; exit", "echo second; exit"].map(|prompt| asking(&project, prompt));
    let page = |run: &str| format!("{}/runs/{run}", fleet.server);

    let browser = Browser::signed_in(&fleet.server, &viewer);
    browser
        .sees_in(".shelf", "Needs you 2")
        .open(&page(&first))
        .sees("Only ada or an admin can answer");
    assert_eq!(
        browser.all("button, summary, nav[aria-label=Views] a"),
        json!(["Overview", "Pool", "Sign out"])
    );
    let forged = "fetch(location + '/act', { method: 'POST', body: 'verb=cancel' }).then(answer => answer.text())";
    assert_mentions(text(&browser.eval(forged)), &["That did not work", "viewer"]);
    assert_eq!(project.status(&first)["status"], "running");
    browser.press("Sign out").sees("Token").sign_in(&fleet.server, &member);

    // By keyboard alone, from the search to the answer.
    browser.keys(&format!("/first{ENTER}")).sees_in(".shelf", "Needs you 1").open(&page(&first));
    assert_eq!(browser.all(".question strong"), json!(["this"]));
    while browser.eval("document.activeElement.id.startsWith('answer-')") != true {
        browser.keys(TAB);
    }
    browser.keys(&format!("Looks good{TAB}{ENTER}")).sees_in("h1", "succeeded");
    let events = project.sh(&format!("$HEXFLEET events {first} | grep -a 'Looks good'"));
    assert_mentions(&events, &["ship", "ada"]);

    browser.open(&page(&second)).press("Steer").fill("steer-text", "Mind\nthe gap").press("Send");
    browser.sees("Its next agent will be told").press("Pause").sees_in("h1", "paused");
    assert_eq!(project.status(&second)["pending_steer"], json!(["Mind\nthe gap"]));
    browser
        .press("Resume")
        .sees_in("h1", "asks")
        .press("Cancel")
        .confirm()
        .sees_in("h1", "cancelled");
    assert_eq!(project.status(&second)["disposition"], "cancelled");

    project.one_script().detach_batch(&["true", "false"], &[]);
    browser.press("Overview").press("A batch of 2 tasks").sees_in("#tasks", "failed");
    browser.press("Retry what did not succeed");
    eventually("a third run of the batch", || {
        (project.json(&["runs"])["runs"].as_array()?.len() == 5).then_some(())
    });
}

#[test]
fn a_run_is_started_on_a_repository_and_revised() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    project
        .graph("a: {agent: {prompt: 'echo more >> notes.txt; exit; {{prompt}}'}, on: {done: end}}");
    project.sh("mkdir -p .hex/graphs; cp ~/.config/hex/config.yaml .hex; cp ~/.config/hex/graphs/g.yaml .hex/graphs");
    let origin = project.with_origin().home().join("team/app.git");

    let browser = Browser::signed_in(&fleet.server, TOKEN);
    browser.press("Start a run").fill("repository", &format!("file://{}", origin.display()));
    browser
        .fill("prompt", "Add a line")
        .fill("graph", "nonesuch")
        .press("Start")
        .sees_in(".problem", "nonesuch");
    browser
        .fill("graph", "g")
        .keys(&format!("{TAB}{TAB}Push"))
        .press("Start")
        .sees_in("h1", "succeeded Add a line");
    let branch = text(&project.status("last")["delivered"]["branch"]).to_owned();
    browser
        .sees_in("#standing", &branch)
        .press("Revise")
        .fill("revise-text", "And another")
        .press("Send");
    eventually("the revision", || {
        (project.at_origin(&format!("show {branch}:notes.txt")) == "start\nmore\nmore\n")
            .then_some(())
    });
}

#[test]
fn a_failed_run_is_retried_and_its_last_look_is_approved() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    let second_time = "echo x >> tries; test $(grep -c . tries) = 2; exit";
    project.one_script().hexfleet(&["run", "g", "--approve", "-p", second_time]).exits(1);

    let browser = Browser::signed_in(&fleet.server, TOKEN);
    browser.press(second_time).press("Retry").press("Send").sees("Take a last look");
    browser.press("approved").sees_in("h1", "succeeded");
    assert!(project.status("last")["retry_of"].is_string());
}

#[test]
fn local_runs_have_the_same_board_behind_a_link_that_works_once() {
    let _machine = shared_machine();
    let project = Project::new();
    let run = asking(&project, "echo hello; exit");
    let mut board = project.hexfleet(&["board", "--port", "0"]);
    let link = board.wait_for("signs in once:\n  ");
    let port = url::Url::parse(&link).unwrap().port().unwrap();
    assert_eq!(get(&format!("http://127.0.0.1:{port}")).unwrap().0, 401);

    let browser = Browser::start();
    browser.open(&link).sees_in(".shelf", "Needs you 1").press("echo hello; exit").press("ship");
    browser.sees_in("h1", "succeeded");
    assert_eq!(project.status(&run)["disposition"], "succeeded");

    project.one_script();
    browser
        .press("Start a run")
        .fill("graph", "g")
        .fill("prompt", "echo new > made; exit")
        .press("Start");
    browser.sees_in("h1", "succeeded").press("Changes").sees("made");
    assert_eq!(project.sh("ls"), "notes.txt\n");
    browser.press("Overview").sees_in(".shelf", "Done 2");
    project.json(&["prune", "--all"]);
    browser.sees("No runs yet").press("Sign out").sees("Token").open(&link).sees("board-token");
}
