//! A runner's credential and an attempt's token, used for what is not theirs.

use std::time::Duration;

use futures_util::StreamExt;
use hexfleet_kernel::attempt::{Intent, Outcome};
use hexfleet_protocol::api::{Command, CommandRequest};
use hexfleet_protocol::blobs::{BlobStore, Blobs, Parcel};
use hexfleet_protocol::dispatch::{Assignment, Orders, Topic};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::rig::*;

fn report(id: &Value, runner: &str) -> Value {
    json!({ "protocol": 1, "id": id, "runner": runner, "outcome": Parcel::Inline(Outcome::default()) })
}

#[test]
fn a_runners_credential_is_good_for_its_own_work_and_nothing_else() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::as_shipped(|config| config), Gate::new());
    let [honest, rogue] = ["honest", "rogue"].map(|name| fleet.credential(&[name]));
    let _runner = Fleet::ready(fleet.runner_command("honest").env("HEXFLEET_NATS", honest));
    let project = fleet.project();
    let run = project.one_script().detach(&format!("{}; echo honest", gate.in_busybox()));
    let held = gate.arrival();
    let journal = || project.hexfleet(&["events", &run]).exits(0).stdout();
    let (before, uuid) = (journal(), project.status(&run)["uuid"].clone());
    let assigned: Value = serde_json::from_str(before.lines().last().unwrap()).unwrap();
    let (id, subject) = (
        json!({ "run": uuid, "attempt": "att_1" }),
        format!("hexfleet.journal.run.{}", text(&uuid)),
    );

    block_on(async {
        let rogue = Impostor::connect(&rogue, "rogue").await;
        let mut overheard = Vec::new();
        for subject in [">", "hexfleet.inbox.honest.>", "hexfleet.runner.>", "_INBOX.>"] {
            overheard.push(rogue.nats.subscribe(subject).await.unwrap());
        }
        let forged = report(&id, "honest");
        let closed_to_it = [
            subject.clone(),
            "$JS.API.STREAM.PURGE.HEXFLEET_JOURNAL".to_owned(),
            "$JS.API.STREAM.MSG.GET.KV_hexfleet_keys".to_owned(),
            "$KV.hexfleet_leader.leader".to_owned(),
            Topic::Report.subject("honest"),
        ];
        let answers = futures_util::future::join_all(
            closed_to_it.map(|subject| rogue.ask_within(SILENCE, subject, &forged)),
        )
        .await;
        assert_eq!(answers, [None, None, None, None, None]);

        // On its own subjects it is heard, and may still not speak for another.
        let own = Topic::Report.subject("rogue");
        rogue
            .nats
            .publish_with_reply(own.clone(), subject, forged.to_string().into())
            .await
            .unwrap();
        assert_eq!(rogue.ask(own, &forged).await, Some(json!("closed")));
        let chunks = json!([{ "n": 0, "from": "agent", "stream": "stdout", "text": "forged" }]);
        let output = json!({ "id": id, "runner": "honest", "chunks": chunks });
        assert_eq!(rogue.ask(Topic::Output.subject("rogue"), &output).await, Some(json!("closed")));
        let incarnation = &assigned["events"][0]["assignee"]["incarnation"];
        assert!(rogue.poll(SILENCE, "honest", incarnation).await.is_none());
        assert_eq!(
            json!(rogue.poll(*PATIENCE, "honest", &json!(Uuid::new_v4())).await),
            json!(Orders::default())
        );

        let mut overheard = futures_util::stream::select_all(overheard);
        assert!(futures_util::FutureExt::now_or_never(overheard.next()).flatten().is_none());
    });
    assert_eq!(journal(), before);
    drop(held);
    project.wait(&run, 0);
    assert_eq!(project.json(&["logs", &run])["attempts"][0]["stdout"], "honest\n");

    fleet.credential(&["rogue", "--revoke"]);
    let revoked = Process::start(fleet.runner_command("rogue").env("HEXFLEET_NATS", rogue));
    assert_mentions(&revoked.exits(2).stderr(), &["refused the credentials"]);
}

#[test]
fn an_attempts_token_opens_only_its_own_blobs_and_only_while_it_is_open() {
    let _machine = shared_machine();
    let fleet = Fleet::as_shipped(|config| config);
    let (project, url) = (fleet.project(), fleet.credential(&["rogue"]));
    project.write("private", "another run's file");
    let other = project.graph("a: {human: {prompt: 'Go on?'}, on: {yes: end}}").detach("");
    project.sh("rm private");
    let run = project.one_script().detach("true");

    block_on(async {
        let (rogue, admin) = (Impostor::connect(&url, "rogue").await, client(&fleet.server));
        let Assignment { id, token, intent, .. } = rogue.take_work().await;
        let (attempt, intent) = (
            admin.with_token(&token).unwrap(),
            serde_json::from_str::<Intent>(intent.unwrap().get()).unwrap(),
        );
        let files = admin.files(&other).await.unwrap().start.unwrap();
        let foreign = files.blobs().find(|id| intent.blobs().all(|own| own != *id)).unwrap();
        let own = intent.blobs().next().unwrap();

        assert!(attempt.open(own).await.is_ok());
        assert!(attempt.open(foreign).await.is_err() && !attempt.contains(foreign).await.unwrap());
        let cancel = CommandRequest { request: None, command: Command::Cancel };
        let refusals = [
            attempt.events(&run).await.err(),
            attempt.files(&other).await.err(),
            attempt.command(&other, &cancel).await.err(),
            attempt.runners().await.err(),
            attempt.sweep(Default::default()).await.err(),
        ];
        refusals.into_iter().for_each(|refusal| {
            assert_mentions(&refusal.unwrap().to_string(), &["good only for its intent"])
        });

        assert_eq!(
            rogue.ask(Topic::Report.subject("rogue"), &report(&json!(id), "rogue")).await,
            Some(json!("stored"))
        );
        assert!(attempt.open(own).await.is_err());
        assert!(Blobs::new(attempt, Duration::ZERO).put_json(&"late").await.is_err());
    });
}

#[test]
fn the_list_of_users_is_private_and_no_mistake_harms_it() {
    let _machine = shared_machine();
    let project = Project::new();
    let made =
        project.hexfleet(&["credential", "build-1", "--nats", "one,two:5222"]).exits(0).stdout();
    assert!(
        made.starts_with("HEXFLEET_NATS=nats://build-1:")
            && made.ends_with("@one:4222,nats://two:5222\n")
    );
    let before = project.sh("test $(stat -c %a users.conf) = 600; cat users.conf");
    for (args, remedy) in [
        (&["build-1"][..], "--revoke it first"),
        (&["build-1", "--revoke"], "make another credential first"),
        (&["build-2", "--revoke"], "check the name"),
        (&["a.>"], "letters, digits"),
        (&["build-2", "--users", "notes.txt"], "a file that only this verb writes"),
    ] {
        assert_mentions(
            &project.hexfleet(&[&["credential"], args].concat()).exits(2).stderr(),
            &[remedy],
        );
    }
    assert_eq!(project.sh("cat notes.txt users.conf"), format!("start\n{before}"));
}
