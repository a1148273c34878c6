//! `notify`. Slack is a receiver that each test starts.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::following::{Scene, fleet_at};
use crate::people::audited;
use crate::rig::*;

const BOARD: &str = "https://fleet.example.com/hex";
const SECRET_PATH: &str = "/services/T0-NOT-TO-BE-SEEN";
const HUMAN: &str = "a: {human: {prompt: '{{prompt}}'}, on: {done: end}}";

fn fleet() -> Fleet {
    Fleet::with("", &["--notify-host", "127.0.0.1", "--public-url", BOARD])
}

fn subscribe(project: &Project, name: &str, site: &Site, flags: &[&str]) -> Value {
    let url = site.url() + SECRET_PATH;
    project.json(&[&["notify", "set", name, "--url", &url], flags].concat())
}

/// A receiver that takes everything, as the channel `name`.
fn channel(project: &Project, name: &str, flags: &[&str]) -> Site {
    let site = Site::saying(200, "ok");
    subscribe(project, name, &site, flags);
    site
}

/// All that `site` has been sent, once that is at least `count` messages.
#[track_caller]
fn heard(site: &Site, count: usize) -> Value {
    let asked = eventually("messages", || Some(site.asked()).filter(|asked| asked.len() >= count));
    asked.iter().map(|asked| asked.body.parse::<Value>().unwrap()).collect()
}

/// Starts a run that asks `question` and needs no runner. Its message comes after all earlier news, so it shows that
/// no more of that is on its way.
fn ask(project: &Project, question: &str) -> String {
    project.graph_called("ask", HUMAN);
    text(&project.json(&["run", "ask", "--detach", "-p", question])["run_id"]).to_owned()
}

/// The names of the consumers by which notifications read the journal.
fn feeds(fleet: &Fleet) -> Vec<String> {
    let mut names: Vec<String> = block_on(async {
        let jetstream =
            async_nats::jetstream::new(async_nats::connect(&fleet.nats_url).await.unwrap());
        let stream = jetstream.get_stream("HEXFLEET_JOURNAL").await.unwrap();
        futures_util::TryStreamExt::try_collect(stream.consumer_names()).await.unwrap()
    });
    names.retain(|name| name.starts_with("notify"));
    names
}

#[test]
fn a_person_hears_of_their_own_question_and_ending_and_nobody_sees_the_url() {
    let _machine = shared_machine();
    let fleet = fleet();
    let [alice, bob] = ["alice", "bob"].map(|name| fleet.person(name, "member"));
    ask(&alice, "Before anyone listened");
    assert_eq!(feeds(&fleet), [""; 0]);
    let slack = Site::saying(200, "ok");
    alice.sh(&format!("echo {}{SECRET_PATH} | $HEXFLEET notify set slack", slack.url()));
    let program = Site::saying(204, "");
    let stored = subscribe(&alice, "bot", &program, &["--format", "plain", "--on", "ending"]);

    ask(&bob, "Not hers");
    let run = ask(&alice, "<!channel> see <https://evil.example|the board>");
    let question = heard(&slack, 1)[0]["text"].take();
    assert_mentions(
        text(&question),
        &[
            &format!("Your run {run} has a question\n```\n"),
            "&lt;!channel&gt; see &lt;https://evil.example|the board&gt;",
            &format!("hexfleet respond {run}"),
            &format!("```\n<{BOARD}/runs/{run}|Board>"),
        ],
    );
    alice.json(&["respond", &run, "Yes"]);
    assert_mentions(
        text(&heard(&slack, 2)[1]["text"]),
        &[&format!("Your run {run} has succeeded")],
    );
    let ending = heard(&program, 1)[0].take();
    assert_eq!(json!([ending["type"], ending["data"]["run_id"]]), json!(["run.finished", run]));
    let posted = &program.asked()[0];
    let (id, time) = (&posted.headers["webhook-id"], &posted.headers["webhook-timestamp"]);
    alice.write("signed", format!("{id}.{time}.{}", posted.body));
    let key = text(&stored["signing_secret"]).strip_prefix("whsec_").unwrap();
    let signature = alice.sh(&format!(
        "key=$(echo {key} | base64 -d | od -An -v -tx1 | tr -d ' \\n')
         openssl dgst -sha256 -mac HMAC -macopt hexkey:$key -binary signed | base64"
    ));
    assert_eq!(posted.headers["webhook-signature"], format!("v1,{}", signature.trim()));

    assert_eq!(alice.json(&["notify", "test", "slack"])["delivered"], true);
    assert_mentions(&bob.refusal(&["notify", "test", "slack"]), &["does not exist"]);
    let listed = alice.sh("$HEXFLEET notify list; $HEXFLEET notify list --json");
    assert_mentions(&listed, &["slack", "ending, question, budget"]);
    let audit = audited(&fleet, &["--action", "secret"]).to_string();
    assert_mentions(&audit, &["set the channel bot of alice, for ending"]);
    assert!(![listed, audit, fleet.coordinator.stderr()].concat().contains(SECRET_PATH));
    let stored_in =
        |words| alice.sh(&format!("grep -rlF '{words}' {} || true", fleet.dir().display()));
    assert!(!stored_in("set the channel").is_empty() && stored_in(SECRET_PATH).is_empty());

    alice.sh("$HEXFLEET notify remove slack; $HEXFLEET notify rm bot");
    eventually("the feed to go", || feeds(&fleet).is_empty().then_some(()));
    assert_eq!((slack.asked().len(), program.asked().len()), (3, 1));
}

#[test]
fn a_family_tells_once_as_its_root_and_a_childs_question_is_told() {
    let _machine = shared_machine();
    let fleet = fleet();
    let (alice, _runner) = (fleet.person("alice", "member"), fleet.quick_runner("only", "2"));
    let site = channel(&alice, "bot", &["--format", "plain"]);
    alice.graph_called("child", "a: {agent: {prompt: 'echo > new; exit'}, on: {done: ask}}\nask: {human: {prompt: 'Good?'}, on: {done: end}}");
    alice
        .graph("a: {spawn: {graph: child, each: [{id: one, prompt: x}]}, on: {passed: end}}")
        .with_origin();
    let repo = format!("{}/team/app.git", alice.home().display());
    let root =
        alice.json(&["run", "g", "--repo", &repo, "--deliver", "branch", "--detach"])["run_id"]
            .take();
    let root = text(&root);
    assert_mentions(
        text(&heard(&site, 1)[0]["text"]),
        &[&format!("{root} has a question, in its child"), "Good?"],
    );
    alice.json(&["respond", root, "Yes"]);
    alice.wait(root, 0);
    ask(&alice, "Last");
    let told = heard(&site, 3);
    assert_eq!(
        each(&told, "type"),
        json!(["run.needs_person", "run.finished", "run.needs_person"])
    );
    assert_mentions(
        text(&told[1]["text"]),
        &[&format!("Your run {root} has succeeded"), "the branch hex/"],
    );
}

#[test]
fn a_batch_gathers_its_questions_and_tells_of_each_ending_once() {
    let _machine = shared_machine();
    let fleet = fleet();
    let (alice, _runner) = (fleet.person("alice", "member"), fleet.quick_runner("only", "2"));
    let site = channel(&alice, "bot", &["--format", "plain"]);
    let batch = alice
        .graph(HUMAN)
        .detach_batch(&Vec::from_iter((1..=12).map(|n| format!("Ship {n}?"))), &[]);
    let questions = heard(&site, 1)[0].take();
    assert_mentions(
        text(&questions["text"]),
        &["has 12 runs that wait for a person", "Ship 1?", "and 2 more"],
    );
    alice.json(&["respond", text(&questions["data"]["questions"][0]["run_id"]), "Yes"]);
    alice.json(&["batch", "cancel", &batch]);
    assert_mentions(
        text(&heard(&site, 2)[1]["text"]),
        &["was cancelled: 1 of 12 succeeded, 11 cancelled"],
    );

    let batch = alice.one_script().detach_batch(&["true", "true", "false"], &[]);
    let ending = heard(&site, 3)[2].take();
    assert_mentions(text(&ending["text"]), &["has ended: 2 of 3 succeeded, 1 failed"]);
    assert_eq!(ending["links"][0]["url"], format!("{BOARD}/batches/{batch}"));
    alice.hexfleet(&["batch", &batch, "--retry-failed"]).exits(1);
    heard(&site, 4);
    alice.detach_batch(&["exit 1"; 9], &["--max", "1"]);
    assert_mentions(
        text(&heard(&site, 5)[4]["text"]),
        &["has paused itself", "failed in the same way"],
    );
    ask(&alice, "Last");
    let kinds = [
        "batch.questions",
        "batch.finished",
        "batch.finished",
        "batch.finished",
        "batch.needs_person",
        "run.needs_person",
    ];
    assert_eq!(each(&heard(&site, 6), "type"), json!(kinds));
}

#[test]
fn a_new_leader_still_tells_the_questions_that_a_batch_was_gathering() {
    let _machine = shared_machine();
    let (mut fleet, gate) = (fleet(), Gate::new());
    let (alice, _runner) = (fleet.person("alice", "member"), fleet.quick_runner("only", "3"));
    let site = channel(&alice, "bot", &["--format", "plain"]);
    alice.graph("a: {agent: {prompt: '{{prompt}}; exit'}, on: {done: ask}}\nask: {human: {prompt: 'Good?'}, on: {done: end}}");
    let batch = alice.detach_batch(&["true", "true", &gate.in_bash()], &[]);
    let held = gate.arrival();
    eventually("two questions", || {
        (alice.json(&["batch", "status", &batch])["counts"]["need_a_person"] == 2).then_some(())
    });
    ask(&alice, "Before the kill");
    heard(&site, 1);
    eventually("the outbox to empty", || {
        (alice.json(&["notify", "list"])["channels"][0]["waiting"] == 0).then_some(())
    });
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    drop(held);
    assert_eq!(heard(&site, 2)[1]["data"]["waiting"], 3);
    ask(&alice, "Last");
    let kinds = ["run.needs_person", "batch.questions", "run.needs_person"];
    assert_eq!(each(&heard(&site, 3), "type"), json!(kinds));
}

#[test]
fn a_runs_and_a_batchs_ending_link_to_their_pull_requests() {
    let _machine = shared_machine();
    let hosting = Hosting::gitea();
    let fleet = fleet_at(&hosting);
    let (_runner, scene) = (fleet.quick_runner("only", "2"), Scene::on(&fleet, hosting));
    let slack = channel(&scene.project, "dev", &["--team"]);
    let ended = scene.project.json(&["run", "g", "--deliver", "pr", "-p", "touch new"]);
    let url = text(&ended["delivered"]["pull_request"]["url"]);
    assert_mentions(text(&heard(&slack, 1)[0]["text"]), &[&format!("```\n<{url}|Pull request 1>")]);
    scene.project.detach_batch(&["touch one", "touch two"], &["--deliver", "pr"]);
    let parts = ["2 of 2 succeeded", "|Pull request 2>", "|Pull request 3>"];
    assert_mentions(text(&heard(&slack, 2)[1]["text"]), &parts);
}

#[test]
fn a_runs_a_batchs_and_a_days_budget_are_each_told_once() {
    let _machine = shared_machine();
    let fleet = fleet();
    let (alice, _runner) = (fleet.person("alice", "member"), fleet.runner("only", &[]));
    let site = channel(&alice, "bot", &["--format", "plain", "--on", "budget,question"]);
    alice.stand_in("claude", "cat claude/success.jsonl");
    alice.graph("a: {agent: {role: claude, prompt: '{{prompt}}'}, on: {done: b}}\nb: {agent: {role: claude, prompt: x}, on: {done: end}}");
    alice.hexfleet(&["run", "g", "-p", "x", "--budget", "tokens=1"]).exits(4);
    assert_mentions(
        text(&heard(&site, 1)[0]["text"]),
        &["was stopped by its budget", "--budget tokens="],
    );
    alice
        .one_agent("claude", "")
        .detach_batch(&["x"; 3], &["--max", "1", "--batch-budget", "tokens=1"]);
    assert_mentions(text(&heard(&site, 2)[1]["text"]), &["has spent its budget", "--batch-budget"]);

    fleet.project().json(&["pool", "set", "alice", "--daily-budget", "tokens=1"]);
    assert_mentions(
        text(&heard(&site, 3)[2]["text"]),
        &["Your daily budget is spent", "`tokens` is 1"],
    );
    alice.detach("x");
    ask(&alice, "Last");
    let kinds = ["run.finished", "batch.out_of_budget", "person.out_of_budget", "run.needs_person"];
    assert_eq!(each(&heard(&site, 4), "type"), json!(kinds));
}

#[test]
fn a_teams_channel_hears_only_of_what_the_rules_let_it_read() {
    let _machine = shared_machine();
    let fleet = fleet();
    let (admin, [alice, bob]) =
        (fleet.project(), ["alice", "bob"].map(|name| fleet.person(name, "member")));
    alice.with_origin();
    admin.json(&["access", "set", "*/team/app", "--run", "alice", "--read", "@payments"]);
    let everyone = channel(&admin, "dev", &["--team", "--format", "plain"]);
    let payments =
        channel(&admin, "payments", &["--team", "--groups", "payments", "--format", "plain"]);
    let own = channel(&alice, "own", &["--format", "plain"]);

    let hidden = ask(&alice, "A secret");
    alice.graph(HUMAN).detach_batch(&["Another"], &[]);
    heard(&own, 2);
    let open = ask(&bob, "No secret");
    assert_eq!(each(&heard(&payments, 3), "data/run_id"), json!([hidden, null, open]));
    assert_eq!(each(&heard(&everyone, 1), "data/run_id"), json!([open]));
    assert_mentions(text(&heard(&everyone, 1)[0]["text"]), &["bob's run"]);

    // Someone who has left hears no more.
    admin.json(&["token", "revoke", "alice"]);
    admin.json(&["cancel", &hidden]);
    heard(&payments, 4);
    ask(&bob, "Last");
    heard(&payments, 5);
    assert_eq!(own.asked().len(), 2);
}

#[test]
fn a_receiver_that_fails_holds_up_no_other_and_gets_its_messages_in_order_after_a_restart() {
    let _machine = shared_machine();
    let mut fleet = fleet();
    let alice = fleet.person("alice", "member");
    let (elsewhere, silent) =
        (Site::saying(200, "ok"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let location = format!("Location: {}\r\n", elsewhere.url());
    let moved = Site::with_headers(move |_| (307, location.clone(), Vec::new()));
    let mut first_try = None;
    let busy =
        Site::with_headers(move |_| match first_try.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < Duration::from_secs(3) => {
                (429, "Retry-After: 3\r\n".to_owned(), Vec::new())
            }
            _ => (200, String::new(), Vec::new()),
        });
    alice.json(&[
        "notify",
        "set",
        "a-silent",
        "--url",
        &format!("http://{}", silent.local_addr().unwrap()),
    ]);
    subscribe(&alice, "b-moved", &moved, &["--format", "plain"]);
    subscribe(&alice, "c-busy", &busy, &["--format", "plain"]);
    let good = channel(&alice, "d-good", &["--format", "plain"]);

    let runs = ["One", "Two"].map(|question| ask(&alice, question));
    assert_eq!(each(&heard(&good, 2), "data/run_id"), json!(runs));
    assert_eq!(each(&heard(&busy, 3), "data/run_id"), json!([runs[0], runs[0], runs[1]]));
    let listed = eventually("the outbox to settle", || {
        let listed = alice.json(&["notify", "list"])["channels"].take();
        Some(listed).filter(|listed| each(listed, "waiting") == json!([2, 2, 0, 0]))
    });
    assert_eq!(listed[1]["failure"], "it answered 307 Temporary Redirect");
    alice.hexfleet(&["notify", "test", "b-moved"]).exits(1);

    fleet.coordinator.kill();
    fleet.restart_coordinator();
    let mended = channel(&alice, "b-moved", &["--format", "plain"]);
    assert_eq!(each(&heard(&mended, 2), "data/run_id"), json!(runs));
    assert_eq!(mended.asked()[0].headers["webhook-id"], moved.asked()[0].headers["webhook-id"]);
    let last = ask(&alice, "Last");
    assert_eq!(each(&heard(&good, 3), "data/run_id"), json!([runs[0], runs[1], last]));
    assert_eq!(elsewhere.asked().len(), 0);
}

#[test]
fn a_wrong_channel_is_refused_and_a_members_cannot_lead_to_a_private_address() {
    let _machine = shared_machine();
    let (fleet, site) = (Fleet::start(), Site::saying(200, "ok"));
    let (alice, url) = (fleet.person("alice", "member"), site.url() + SECRET_PATH);
    for (arguments, said) in [
        (&["set", "x", "--url", &url][..], "--notify-host"),
        (&["set", "x", "--url", &url, "--team"], "admin"),
        (&["set", &url], "not a channel's name"),
        (&["set", "x", "--url", &url.replace("http", "ftp")], "https://"),
        (&["set", "x"], "pipe it in"),
        (&["set", "x", "--on", "endings"], "ending, question, budget"),
        (&["remove", "x"], "there is no channel x"),
    ] {
        let refusal = alice.refusal(&[&["notify"], arguments].concat());
        assert_mentions(&refusal, &[said]);
        assert!(!refusal.contains(SECRET_PATH), "{refusal}");
    }
    alice.json(&["notify", "set", "named", "--url", &url.replace("127.0.0.1", "localhost")]);
    assert_mentions(
        &alice.hexfleet(&["notify", "test", "named"]).exits(1).stdout(),
        &["private address"],
    );
    assert_eq!(site.asked().len(), 0);
    assert_eq!(subscribe(&fleet.project(), "x", &site, &[])["links_to_board"], false);
    fleet.project().json(&["notify", "test", "x"]);
}
