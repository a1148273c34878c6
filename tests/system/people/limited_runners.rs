//! Runners whose credential an admin has limited.

use hexfleet_kernel::attempt::Outcome;
use hexfleet_protocol::blobs::Parcel;
use hexfleet_protocol::dispatch::Topic;
use serde_json::json;

use super::{check_out, repository};
use crate::rig::*;

#[test]
fn a_limited_runner_gets_only_its_own_kind_of_work_whatever_it_claims() {
    let _machine = shared_machine();
    let (fleet, author) = (Fleet::as_shipped(|config| config), Project::new());
    let admin = fleet.project();
    let [models, app] = ["models", "app"].map(|name| repository(&author, name));
    admin.json(&["credential", "gpu", "--label", "gpu=yes", "--repo", "*/team/models"]);
    let mut runner = fleet.runner_command("greedy");
    runner.args(["--executor", "process", "--label", "gpu=yes,trusted=yes"]);
    let _runner = Fleet::ready(runner.env("HEXFLEET_NATS", fleet.credential(&["gpu"])));

    let start = |url: &str, labels: &str| {
        check_out(&admin, url);
        admin.graph(&format!("a: {{command: {{run: ['true']}}, sandbox: {{labels: {{{labels}}}}}, on: {{passed: end}}}}")).detach("")
    };
    // The runs that it may not have come first, and hold up no other.
    let others = [
        (start(&app, "gpu: 'yes'"), "has a credential that does not cover"),
        (start(&models, ""), "only for the labels gpu=yes"),
        (start(&models, "gpu: 'yes', trusted: 'yes'"), "only for the labels gpu=yes"),
    ];
    admin.wait(&start(&models, "gpu: 'yes'"), 0);
    for (run, why) in &others {
        let status = admin.status(run);
        assert_eq!(status["attempts"], 0);
        assert_mentions(text(&status["waiting_for"]), &["greedy", why]);
    }
    assert_mentions(
        &admin.hexfleet(&["runners"]).exits(0).stdout(),
        &["only work that asks for gpu=yes on */team/models"],
    );

    admin.json(&["runners", "limit", "gpu", "--lift"]);
    others.iter().for_each(|(run, _)| drop(admin.wait(run, 0)));
}

#[test]
fn a_report_cannot_name_another_runs_blob_for_the_next_attempt_to_read() {
    let _machine = shared_machine();
    let (fleet, author) = (Fleet::as_shipped(|config| config), Project::new());
    let (admin, url) = (fleet.project(), fleet.credential(&["rogue"]));
    admin.json(&["runners", "limit", "rogue", "--repo", "*/team/app"]);
    let [other, _] = ["vault", "app"].map(|name| {
        check_out(&admin, &repository(&author, name));
        admin.one_script().detach("true")
    });
    block_on(async {
        let rogue = Impostor::connect(&url, "rogue").await;
        let id = rogue.take_work().await.id;
        let files = client(&fleet.server).files(&other).await.unwrap().start;
        let outcome = Parcel::Inline(Outcome { files, ..Outcome::default() });
        let report = json!({ "protocol": 1, "id": id, "runner": "rogue", "outcome": outcome });
        let receipt = rogue.ask(Topic::Report.subject("rogue"), &report).await.unwrap();
        assert_mentions(text(&receipt["incomplete"]), &["not in the store"]);
    });
}
