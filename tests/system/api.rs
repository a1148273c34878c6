//! The HTTP API and the journal, used as a program would use them.

use std::time::Duration;

use futures_util::future::join_all;
use hexfleet_client::Client;
use hexfleet_kernel::{Event, RunId};
use hexfleet_protocol::api::{Command, CommandRequest, NewRun};
use hexfleet_protocol::blobs::{BlobStore, Blobs, Content, Hasher};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::rig::*;

/// A request for another run like `run`.
async fn copy_of(client: &Client, run: &str) -> NewRun {
    let Event::RunCreated(spec) = &client.events(run).await.unwrap()[0].events[0] else {
        panic!("no creation")
    };
    let (plan, files) = (spec.plan.clone(), spec.files.clone());
    NewRun {
        checkpoint: None,
        id: RunId(Uuid::new_v4()),
        name: Some("twin".to_owned()),
        origin: String::new(),
        plan,
        files,
        prefix: String::new(),
        base: None,
        metadata: Default::default(),
        attachments: Vec::new(),
    }
}

#[test]
fn runs_come_two_hundred_at_a_time_and_no_name_is_given_twice() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, (_replica, other_server)) = (fleet.project(), fleet.replica());
    let first = project.one_script().detach("true");
    block_on(async {
        let clients = [client(&fleet.server), client(&other_server)];
        let template = copy_of(&clients[0], &first).await;
        for _ in 0..51 {
            let racing: Vec<_> =
                (0..4).map(|_| NewRun { id: RunId(Uuid::new_v4()), ..template.clone() }).collect();
            for created in join_all(
                racing.iter().zip(clients.iter().cycle()).map(|(new, client)| client.create(new)),
            )
            .await
            {
                created.unwrap();
            }
        }
        clients[0].ready().await.unwrap();
    });

    let page = project.json(&["runs"]);
    let rest = project.json(&["runs", "--after", text(&page["next"])]);
    let ids = |page: &Value| {
        page["runs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| text(&row["run_id"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!((ids(&page).len(), ids(&rest).len(), &rest["next"]), (200, 5, &json!(null)));
    assert_eq!(
        ids(&page).into_iter().chain(ids(&rest)).collect::<std::collections::BTreeSet<_>>().len(),
        205
    );
}

#[test]
fn racing_and_repeated_requests_each_take_effect_once() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, (_replica, other_server)) = (fleet.project(), fleet.replica());
    let first = project.one_script().detach("true");
    let run = block_on(async {
        let clients = [client(&fleet.server), client(&other_server)];
        let new = copy_of(&clients[0], &first).await;
        let created = join_all(clients.iter().map(|client| client.create(&new))).await;
        let run = created[0].as_ref().unwrap().run_id.clone();
        assert!(run.ends_with("-twin") && created[1].as_ref().unwrap().run_id == run);

        let steer = |n| CommandRequest {
            request: Some(Uuid::new_v4()),
            command: Command::Steer { text: format!("{n}"), now: false },
        };
        let steers: Vec<_> = (0..8).map(steer).collect();
        let sent = steers
            .iter()
            .flat_map(|steer| clients.iter().map(|client| client.command(&run, steer)));
        assert!(join_all(sent).await.iter().all(Result::is_ok));
        run
    });

    let mut steers: Vec<String> =
        serde_json::from_value(project.status(&run)["pending_steer"].clone()).unwrap();
    steers.sort();
    assert_eq!(steers.concat(), "01234567");
}

#[test]
fn only_health_and_metrics_need_no_token() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let run = fleet.project().one_script().detach("true");
    let get = |path: &str| get(&format!("{}{path}", fleet.server)).unwrap();

    let blob = format!("blobs/{}", Hasher::of(b""));
    let of_run =
        ["", "/files", "/events", "/attempts/att_1/output"].map(|rest| format!("runs/{run}{rest}"));
    for path in of_run.iter().map(String::as_str).chain(["runs", "runners", "intent", &blob]) {
        assert_eq!(get(&format!("/v1/{path}")).0, 401, "{path}");
    }
    assert_eq!((get("/healthz").0, get("/readyz").0), (200, 200));
    assert_mentions(
        &get("/metrics").1,
        &["hexfleet_runs{state=\"live\"} 1\n", "hexfleet_runners 0\n"],
    );
}

#[test]
fn a_blob_is_stored_only_under_its_own_hash() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    block_on(async {
        let (client, id) = (client(&fleet.server), Hasher::of(b"[1]"));
        assert!(client.store(&id, &Content::Bytes(b"[2]"[..].into())).await.is_err());
        assert!(!client.contains(&id).await.unwrap());

        let blobs = Blobs::new(client, Duration::ZERO);
        assert_eq!(blobs.put_json(&[1]).await.unwrap(), id);
        assert_eq!(blobs.get_json::<Value>(&id).await.unwrap(), json!([1]));
    });
}

#[test]
fn a_run_of_a_newer_format_is_set_aside_and_the_others_carry_on() {
    assert_set_aside(&json!({ "format": 99 }), "format 99");
}

#[test]
fn so_is_a_run_with_an_event_that_is_unknown() {
    let events = json!({ "inline": [{ "type": "from_the_future" }] });
    let entry = json!({ "format": 1, "seq": 2, "id": Uuid::new_v4(), "at_ms": 1, "actor": "driver", "events": events });
    assert_set_aside(&entry, "from_the_future");
}

fn assert_set_aside(entry: &Value, reason: &str) {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let project = fleet.project();
    let [damaged, sound] = ["true", "echo sound"].map(|script| project.one_script().detach(script));
    let subject = format!("hexfleet.journal.run.{}", text(&project.status(&damaged)["uuid"]));

    fleet.coordinator.kill();
    fleet.store(&subject, entry.to_string().into());
    fleet.restart_coordinator();
    let _runner = fleet.runner("only", &[]);

    assert_eq!(project.wait(&sound, 0)["result"], "sound");
    let row = &project.json(&["runs"])["runs"][1];
    assert_eq!((text(&row["run_id"]), text(&row["state"])), (damaged.as_str(), "error"));
    assert_mentions(
        &project.hexfleet(&["wait", &damaged]).exits(1).stderr(),
        &[reason, "newer hexfleet"],
    );
    assert_eq!(project.json(&["prune", "--all"])["kept"], json!([damaged]));
    assert!(block_on(client(&fleet.server).remove("last")).is_err());
}
