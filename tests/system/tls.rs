//! Reaching a fleet: TLS with a private authority, proxies, and versions that do not fit.

use hexfleet_protocol::dispatch::{Topic, inbox_prefix};
use serde_json::json;
use uuid::Uuid;

use crate::rig::*;

#[test]
fn http_and_nats_use_a_private_authority() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().sh(
        "cd; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         $new -subj /CN=authority -keyout ca.key -out ca.pem
         $new -subj /CN=fleet -CA ca.pem -CAkey ca.key -keyout fleet.key -out fleet.pem \\
           -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let [ca, cert, key] = ["ca.pem", "fleet.pem", "fleet.key"]
        .map(|name| project.home().join(name).display().to_string());
    let nats = format!("tls {{ cert_file: {cert:?}, key_file: {key:?} }}");
    let fleet = Fleet::with_env(
        &nats,
        &[("HEXFLEET_CA", &ca), ("HEXFLEET_TLS_CERT", &cert), ("HEXFLEET_TLS_KEY", &key)],
    );
    assert!(fleet.server.starts_with("https://"));

    let trusting_nobody = Process::start(fleet.runner_command("only").env_remove("HEXFLEET_CA"));
    assert_mentions(&trusting_nobody.exits(2).stderr(), &["NATS at", "not trusted", "--ca"]);
    assert_mentions(&fleet.project().refusal(&["runs"]), &["not trusted", "--ca"]);
    assert_mentions(
        &fleet.project().refusal(&["runs", "--ca", "notes.txt"]),
        &["holds no certificate"],
    );

    // The authority does not make TLS a must where the address does not.
    Fleet::with_env("", &[("HEXFLEET_CA", &ca)]).quick_runner("plain", "1");
    let _runner = Fleet::ready(
        fleet.runner_command("only").env("HEXFLEET_NATS", fleet.nats_url.replace("nats:", "tls:")),
    );
    project.sh(&format!("echo {TOKEN} | $HEXFLEET login {} --ca ../ca.pem", fleet.server));
    assert_eq!(column(&project.run("echo safe > out", 0), "runner"), json!(["only"]));
}

#[test]
fn the_cli_goes_through_a_proxy_and_names_an_older_coordinator() {
    let _machine = shared_machine();
    let old = Site::start(|asked| {
        if asked.line.ends_with("/healthz") {
            (200, br#"{"hexfleet": "0.0.1"}"#.into())
        } else {
            (404, br#"{"error": "no such route"}"#.into())
        }
    });
    let project = Project::new()
        .with("HTTP_PROXY", &old.url())
        .with("HEXFLEET_TOKEN", TOKEN)
        .with("HEXFLEET_SERVER", "http://fleet.invalid/under");
    for verb in [&["run", "g", "-p", "true"][..], &["queue"]] {
        assert_mentions(
            &project.one_script().refusal(verb),
            &["older than this hexfleet", "upgrade coordinators first"],
        );
    }
    assert_eq!(old.asked()[0].line, "GET http://fleet.invalid/under/v1/team");

    let fleet = Fleet::start();
    let runner = Process::start(fleet.runner_command("only").env("HEXFLEET_SERVER", old.url()));
    assert_mentions(&runner.exits(2).stderr(), &["older than this hexfleet"]);
}

#[test]
fn a_coordinator_names_clients_and_runners_that_do_not_fit() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let project = fleet.project();
    let newer = http().get(format!("{}/v1/runs", fleet.server)).header("hexfleet-protocol", 99);
    let newer = block_on(async { newer.send().await });
    assert_eq!(newer.unwrap().status(), 426);

    project.one_script().write(".hex/config.yaml", "sandbox: {network: none}");
    let run = project.detach("true");
    let polls = [("old", json!(1)), ("new", json!(99))].map(|(name, protocol)| {
        let offer = json!({
            "name": name, "incarnation": Uuid::new_v4(), "version": "x", "protocol": protocol, "slots": 1,
            "executor": "docker", "confined": true, "image": BUSYBOX, "labels": {}, "secrets": [],
        });
        json!({ "offer": offer, "held": [], "warm": [], "draining": false }).to_string()
    });
    project.status_when(&run, |status| {
        block_on(async {
            let nats = async_nats::connect(&fleet.nats_url).await.unwrap();
            for poll in &polls {
                nats.publish_with_reply(
                    Topic::Poll.subject("x"),
                    inbox_prefix("x") + ".1",
                    poll.clone().into(),
                )
                .await
                .unwrap();
            }
            nats.flush().await.unwrap();
        });
        let parts = ["old is version x, which is too old for this", "newer than this coordinator"];
        parts.iter().all(|part| text(&status["waiting_for"]).contains(part))
    });
}
