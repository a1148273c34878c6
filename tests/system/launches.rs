//! Starting work with nothing but `curl` and a token.

use std::sync::mpsc;

use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::record::Record;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::*;

const CONFIG: &str = "{workers: {shell: {command: [sh], result: text}}, defaults: {role: shell}, backlog: {graph: own}}";
const GRAPH: &str = "{name: own, entry: a, accept: {require: [test.passed]}, nodes: {
    a: {agent: {prompt: '{{prompt}}'}, on: {done: test}},
    test: {command: {run: [test, '!', -e, red]}, on: {passed: end}}, end: {terminal: succeeded}}}";

/// Its origin has all the settings that a run needs.
fn repository() -> (Project, String) {
    let author = Project::new();
    author.write(".hex/config.yaml", CONFIG);
    author.write(".hex/graphs/own.yaml", GRAPH);
    author.write(".hex/backlog/a.md", "# A\ntouch a; exit");
    author.write(".hex/backlog/b.md", "---\nneeds: a\n---\n# B\ncp a b; exit");
    author.with_origin().at_origin("update-server-info");
    let url = author.home().join("team/app.git").display().to_string();
    (author, url)
}

/// Serves the origin of `author`. It reports each clone's first request, and holds it until told to go on.
fn slow_server(author: &Project) -> (Site, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((arrived, arrivals), (go_on, permits)) = (mpsc::channel(), mpsc::channel());
    let home = author.home().to_owned();
    let site = Site::start(move |asked| {
        let path = asked.line["GET /".len()..].split('?').next().unwrap();
        if path.ends_with("info/refs") {
            let _ = arrived.send(());
            let _ = permits.recv();
        }
        std::fs::read(home.join(path)).map_or((404, Vec::new()), |file| (200, file))
    });
    (site, arrivals, go_on)
}

/// Returns the status and the body. A `body` of null is left out.
fn curl(user: &Project, method: &str, url: &str, body: &Value) -> (String, Value) {
    // As Windows PowerShell saves it.
    user.write("../body.json", format!("\u{feff}{body:#}").replace('\n', "\r\n"));
    let data =
        if body.is_null() { "" } else { "-H 'Content-Type: application/json' -d @../body.json" };
    let said = user.sh(&format!(
        r#"curl -s -X {method} -H "Authorization: Bearer $HEXFLEET_TOKEN" {data} -w '\n%{{http_code}}' "{url}""#
    ));
    let (body, status) = said.rsplit_once('\n').unwrap();
    (status.to_owned(), serde_json::from_str(body).unwrap())
}

fn until_ended(user: &Project, server: &str, id: &str) -> Value {
    eventually("the launch to end", || {
        let (_, launch) = curl(user, "GET", &format!("{server}/v1/launches/{id}"), &Value::Null);
        Some(launch).filter(|launch| {
            !matches!(launch["state"].as_str(), Some("cloning" | "checking") | None)
        })
    })
}

fn launch(user: &Project, fleet: &Fleet, kind: &str, body: &Value) -> Value {
    let (status, accepted) =
        curl(user, "POST", &format!("{}/v1/launches{kind}", fleet.server), body);
    assert_eq!(status, "202", "{accepted}");
    until_ended(user, &fleet.server, text(&accepted["launch_id"]))
}

#[test]
fn a_launch_outlives_the_leader_that_took_it_and_starts_one_run() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let (author, _) = repository();
    let (site, arrivals, go_on) = slow_server(&author);
    let (_standby, other) = fleet.replica();
    let both = format!("{},{other}", fleet.server);
    let _runner = Fleet::ready(
        fleet.runner_command("only").env("HEXFLEET_SERVER", &both).args(["--executor", "process"]),
    );
    let alice = fleet.person("alice", "member").with("HEXFLEET_SERVER", &other);

    let repo = format!("{}/team/app.git", site.url());
    let body = json!({ "id": "nightly-1", "repo": repo, "graph": "own", "prompt": "echo done > made; exit" });
    let (status, accepted) = curl(&alice, "POST", &format!("{}/v1/launches", fleet.server), &body);
    assert_eq!((status.as_str(), &accepted["state"]), ("202", &json!("cloning")));
    arrivals.recv_timeout(*PATIENCE).unwrap();
    fleet.coordinator.kill();
    drop(go_on);

    let repeat = || curl(&alice, "POST", &format!("{other}/v1/launches"), &body).1;
    assert_eq!(repeat()["launch_id"], accepted["launch_id"]);
    let ended = until_ended(&alice, &other, "nightly-1");
    assert_eq!(ended["state"], "started", "{ended}");
    let run = alice.wait(text(&ended["run_id"]), 0);
    assert_eq!(run["owner"], "alice");
    let known_beforehand = LaunchId(text(&accepted["launch_id"]).parse().unwrap());
    assert_ne!(text(&run["uuid"]), known_beforehand.derive("run").to_string());

    // A replica that starts now finds only what is kept of the launch.
    fleet.restart_coordinator();
    assert_eq!(until_ended(&alice, &fleet.server, text(&accepted["launch_id"])), ended);
    assert_eq!(repeat(), ended);
    assert_eq!(each(&alice.json(&["runs"])["runs"], "run_id"), json!([ended["run_id"]]));
    assert_eq!(arrivals.try_iter().count(), 0, "it was cloned once");
}

#[test]
fn a_wrong_launch_says_what_the_cli_says() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, (author, url)) = (fleet.quick_runner("only", "2"), repository());
    let user = fleet.project();
    for (graph, reference) in [("owm", "main"), ("own", "nowhere"), ("own", "main")] {
        let failed =
            launch(&user, &fleet, "", &json!({ "repo": url, "graph": graph, "ref": reference }));
        assert_eq!(failed["state"], "failed");
        let refusal = user.refusal(&["run", graph, "--repo", &url, "--ref", reference]);
        assert_mentions(&refusal, &[text(&failed["error"])]);
        if reference == "main" {
            assert_mentions(&author.refusal(&["run", graph]), &[text(&failed["error"])]);
        }
    }
    let route = format!("{}/v1/launches", fleet.server);
    for (body, said) in
        [(json!({ "repo": url }), "`graph`"), (json!({ "repo": "x", "graph": "g" }), "URL")]
    {
        let (status, refusal) = curl(&user, "POST", &route, &body);
        assert_eq!(status, "400");
        assert_mentions(text(&refusal["error"]), &[said]);
    }
    let viewer = fleet.person("vera", "viewer");
    assert_eq!(curl(&viewer, "POST", &route, &json!({ "repo": url, "graph": "own" })).0, "403");
    assert_eq!(user.json(&["runs"])["runs"], json!([]));
}

#[test]
fn an_interrupted_command_withdraws_its_launch_and_only_its_owner_can() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, (author, _)) = (fleet.quick_runner("only", "2"), repository());
    let (site, arrivals, go_on) = slow_server(&author);
    let repo = format!("{}/team/app.git", site.url());
    let [alice, bob] = ["alice", "bob"].map(|name| fleet.person(name, "member"));

    let command = alice.hexfleet(&["run", "own", "-p", "exit", "--repo", &repo]);
    arrivals.recv_timeout(*PATIENCE).unwrap();
    command.signal(Signal::INT);
    assert_mentions(&command.exits(130).stderr(), &["withdrawn"]);
    eventually("git and its helpers to end", || processes_with(&repo).is_empty().then_some(()));

    let route = format!("{}/v1/launches", fleet.server);
    let mut body = json!({ "id": "same", "repo": repo, "graph": "own", "prompt": "exit" });
    let [of_alice, of_bob] =
        [&alice, &bob].map(|user| curl(user, "POST", &route, &body).1["launch_id"].clone());
    assert_ne!(of_alice, of_bob);
    body["id"] = of_alice.clone();
    assert_eq!(curl(&bob, "POST", &route, &body).0, "409");
    let alices = format!("{route}/{}", text(&of_alice));
    assert_eq!(curl(&bob, "DELETE", &alices, &Value::Null).0, "403");
    assert_eq!(curl(&alice, "DELETE", &alices, &Value::Null).1["state"], "cancelled");

    drop(go_on);
    let started = until_ended(&bob, &fleet.server, "same");
    bob.wait(text(&started["run_id"]), 0);
    assert_eq!(
        each(&bob.json(&["runs", "--everyone"])["runs"], "run_id"),
        json!([started["run_id"]])
    );
}

#[test]
fn drives_batches_and_follow_ups_need_no_checkout() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, (author, url)) = (fleet.quick_runner("only", "2"), repository());
    let user = fleet.project();
    user.sh("rm -rf .git");

    let first = launch(&user, &fleet, "/drive", &json!({ "repo": url }));
    user.wait(text(&first["run_id"]), 0);
    let story = &user.json(&["drive", "--repo", &url])["stories"][0];
    let branch = text(&story["delivered"]["branch"]);
    assert_eq!(author.at_origin(&format!("log --format=%s {branch}")), "B\nA\nfiles\nfirst\n");
    assert_eq!(user.json(&["drive", "--repo", &url]), json!({ "run_id": null, "stories": [] }));

    let follow_up = json!({ "id": "again", "run": story["run_id"], "note": "Again" });
    let revised = launch(&user, &fleet, "/follow-up", &follow_up);
    assert_eq!(user.status(text(&revised["run_id"]))["ref"], branch);

    let tasks = json!([{ "prompt": "exit" }, { "prompt": "test -e b; exit", "ref": branch }]);
    let batch = json!({ "repo": url, "graph": "own", "tasks": tasks, "baseline": true });
    let started = launch(&user, &fleet, "/batch", &batch);
    assert_eq!(user.wait_batch(text(&started["batch_id"]), 0)["counts"]["succeeded"], 2);

    author.sh("touch red; git add red; git commit -qm red; git push -q origin main");
    let red = launch(&user, &fleet, "/batch", &batch);
    assert_mentions(text(&red["error"]), &["`test` does not pass on the untouched base"]);
    eventually("only the red baseline to be kept", || {
        let graphs = each(&user.json(&["runs"])["runs"], "graph");
        (graphs.as_array()?.iter().filter(|graph| *graph == "baseline").count() == 1).then_some(())
    });

    // A repeat is answered from the journal, and needs none of the runs that it names.
    user.status_when(text(&revised["run_id"]), |run| !run["disposition"].is_null());
    user.json(&["prune", "--all"]);
    assert_eq!(launch(&user, &fleet, "/follow-up", &follow_up), revised);
    assert_eq!(user.json(&["runs"])["runs"], json!([]));
}

#[test]
fn a_batch_that_its_client_has_prepared_needs_no_launch() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, user) = (fleet.quick_runner("only", "2"), fleet.person("alice", "member"));
    let earlier = user.run("true", 0);
    let record = block_on(client(&fleet.server).events(text(&earlier["run_id"]))).unwrap();
    let record = Record::replay(&record).unwrap();
    let spec = record.run().spec();
    let template =
        NewRun { files: spec.files.clone(), ..NewRun::new("g".to_owned(), spec.plan.clone()) };
    let tasks = json!([{ "template": 0, "row": 1, "prompt": "test -e notes.txt; exit" }]);
    let batch = json!({ "id": earlier["uuid"], "name": "prepared", "templates": [template], "tasks": tasks });
    let (status, view) = curl(&user, "POST", &format!("{}/v1/batches", fleet.server), &batch);
    assert_eq!(status, "200", "{view}");
    assert_eq!(user.wait_batch(text(&view["batch_id"]), 0)["counts"]["succeeded"], 1);
}

#[test]
fn a_clone_has_the_branch_and_the_settings_that_a_checkout_would_have() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, (author, url)) = (fleet.quick_runner("only", "2"), repository());
    let user = fleet.project();
    author.sh("mkdir ci; git mv .hex ci/hex; ln -s ci/hex .hex; git add -A; git commit -qm linked
               git push -q origin HEAD:refs/heads/rel
               touch red; git add red; git commit -qm red; git push -q origin HEAD:refs/tags/rel
               git rm -q ci/hex/config.yaml; ln -s ~/.gitconfig ci/hex/config.yaml; git add -A
               git commit -qm outside; git push -q origin HEAD:refs/heads/outside
               git reset -q --hard HEAD~; for n in $(seq 1000); do : > ci/hex/graphs/$n.yaml; done
               git add -A; git commit -qm crowded; git push -q origin HEAD:refs/heads/crowded");
    for reference in ["rel", "refs/heads/rel"] {
        let run = ["run", "own", "--repo", &url, "--ref", reference, "--deliver", "merge"];
        user.json(&[&run[..], &["-p", "date +%N >> dates; exit"]].concat());
    }
    assert_eq!(author.at_origin("show refs/heads/rel:dates | wc -l"), "2\n");
    let refusal = |flags: &[&str]| {
        user.refusal(&[&["run", "own", "-p", "x", "--repo", &url], flags].concat())
    };
    assert_mentions(
        &refusal(&["--ref", "outside"]),
        &[".hex/config.yaml is a link that leads out"],
    );
    assert_mentions(&refusal(&["--ref", "crowded"]), &[".hex/graphs has more than 1000 files"]);
    assert_mentions(&refusal(&["--ref", "refs/tags/rel", "--deliver", "branch"]), &["--target"]);
}

#[test]
fn a_red_baseline_keeps_its_logs_once_its_launch_is_tidied() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, (author, url)) = (fleet.quick_runner("only", "2"), repository());
    let red = GRAPH.replace("[test, '!', -e, red]", "[sh, -c, 'echo broken here; exit 1']");
    author.write(".hex/graphs/own.yaml", red);
    author.sh("git commit -qam red; git push -q origin main");
    let user = fleet.project();
    let failed = launch(&user, &fleet, "/drive", &json!({ "repo": url }));
    assert_eq!(failed["cause"], "baseline", "{failed}");
    let run = text(&failed["error"]).split("`hexfleet logs ").nth(1).unwrap().split('`').next();

    // Tidying up leaves a launch's last two entries: its end, and the one that says that it is tidy.
    let subject = format!("hexfleet.journal.launch.{}", text(&failed["launch_id"]));
    eventually("the launch to be tidied", || (fleet.messages_on(&subject) == 2).then_some(()));
    assert_mentions(&user.hexfleet(&["logs", run.unwrap()]).exits(0).stdout(), &["broken here"]);
}

#[test]
fn a_run_is_retried_with_its_refs_config_of_today_and_its_last_look_is_answered() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (author, url) = repository();
    let (user, _runner) = (fleet.project(), fleet.quick_runner("only", "2"));
    let request = json!({ "repo": url, "graph": "own", "approve": true, "prompt": "echo $WORD >> made; test -n \"$WORD\"; exit" });
    let earlier = launch(&user, &fleet, "", &request)["run_id"].clone();
    user.wait(text(&earlier), 1);

    author.write(".hex/config.yaml", CONFIG.replacen('{', "{sandbox: {env: {WORD: afresh}}, ", 1));
    author.sh("git commit -qam Config; git push -q origin main");
    let refused = launch(&user, &fleet, "/retry", &json!({ "run": earlier, "from": "att_7" }));
    assert_mentions(text(&refused["error"]), &["att_7", "att_1"]);
    let later = launch(&user, &fleet, "/retry", &json!({ "run": earlier }))["run_id"].clone();
    assert_eq!(user.wait(text(&later), 6)["retry_of"], earlier);

    let run = format!("{}/v1/runs/{}", fleet.server, text(&later));
    curl(
        &user,
        "POST",
        &format!("{run}/commands"),
        &json!({ "verb": "respond", "text": "approved" }),
    );
    user.wait(text(&later), 0);
    assert_mentions(&user.sh("$HEXFLEET diff last"), &["+\n+afresh\n"]);
    let (_, attempt) = curl(&user, "GET", &format!("{run}/attempts/att_1"), &Value::Null);
    assert_mentions(text(&attempt["prompt"]), &["echo $WORD"]);
}
