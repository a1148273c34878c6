//! A coordinator's first start on a fresh NATS, and its advice for each thing that can stand in the way.

use async_nats::jetstream::stream::Config;

use crate::rig::*;

/// The node hears Raft's messages and sends none, like one that lost the race at NATS 2.10's start.
const MUTE: &str = r#"permissions { export { deny: "$NRG.>" } }"#;

#[test]
fn a_fresh_cluster_comes_up_node_by_node_and_each_wait_has_its_advice() {
    let _machine = shared_machine();
    let nodes = Nodes::new();
    let mut first = nodes.start(1, "", "1");
    let mut coordinator = nodes.coordinator(&mut first);
    coordinator.wait_for("its cluster has no leader. Start a majority of its nodes");

    let _second = nodes.start(2, "", "1");
    coordinator.wait_for("its cluster has fewer that take part. Start any that is down");

    let mut third = nodes.start(3, MUTE, "1");
    coordinator.wait_for(r#"have not joined its cluster: "n3". If that lasts, restart them"#);

    third.kill();
    let _third = nodes.start(3, "", "1");
    coordinator.wait_for("listening on ");
    assert!(!coordinator.stderr().contains("-js"));
}

#[test]
fn a_node_that_may_start_mute_is_warned_of() {
    let _machine = shared_machine();
    let nodes = Nodes::new();
    let mut first = nodes.start(1, "", "1");
    if !first.wait_for("Version:").trim().starts_with("2.10.") {
        return;
    }
    // The third may truly start mute on two threads, so it gets them only once the streams are made.
    let (_second, mut third) = (nodes.start(2, "", "1"), nodes.start(3, "", "1"));
    nodes.coordinator(&mut first).wait_for("listening on ");
    third.kill();
    let mut third = nodes.start(3, "", "2");

    // A coordinator asks only once, and another node may have no route to the third yet.
    let mut coordinator = nodes.coordinator(&mut third);
    let warning = coordinator.wait_for(r#"the NATS node "n3" is version 2.10 on several threads"#);
    assert_mentions(&warning, &["2.11 or later", "GOMAXPROCS=1"]);
    assert_eq!(coordinator.stderr().matches("on several threads").count(), 1);
}

/// What a coordinator with `flags` says as it gives up on a lone NATS with `config`.
fn refusal(config: &str, flags: &[&str], prepare: impl FnOnce(&str)) -> String {
    let host = Project::new().with("HEXFLEET_ADMIN_TOKEN", TOKEN);
    host.write("nats.conf", format!("jetstream {{ store_dir: \".\" }}\n{config}"));
    let args = ["-a", "127.0.0.1", "-p", "-1", "--config", "nats.conf"];
    let mut nats = Process::start(host.command("nats-server").args(args));
    let address = nats.wait_for("Listening for client connections on ");
    prepare(&address);
    let url = format!("nats://me:pw@{address}");
    host.refusal(&[&["coordinator", "--nats", &url, "--listen", "127.0.0.1:0"], flags].concat())
}

#[test]
fn each_refusal_by_a_lone_nats_has_its_own_remedy() {
    let _machine = shared_machine();
    let account = |settings: &str, rights: &str| {
        format!("accounts {{ a {{ {settings}\nusers: [{{ user: me, password: pw{rights} }}] }} }}")
    };
    let take_subjects = |address: &str| {
        block_on(async {
            let jetstream = async_nats::jetstream::new(async_nats::connect(address).await.unwrap());
            let subjects = vec!["hexfleet.>".to_owned()];
            let other = Config { name: "OTHER".to_owned(), subjects, ..Config::default() };
            jetstream.create_stream(other).await.unwrap();
        });
    };
    let on = |config: &str| refusal(config, &[], |_| ());
    for (said, parts) in [
        (on("max_payload: 512KB"), ["max_payload is under 1 MB", "Raise that"]),
        (on(&account("", "")), ["not enabled for this user's account", "Give the account"]),
        (
            on(&account("jetstream: { max_streams: 1 }", "")),
            ["maximum number of streams", "Raise NATS's limits"],
        ),
        (
            on(&account("jetstream: enabled", ", permissions: { publish: nothing }")),
            ["does not answer", "hexfleet credential NAME --coordinator"],
        ),
        (
            refusal("", &["--replicas", "3"], |_| ()),
            ["--replicas 3 needs a cluster", "nats-cluster.conf"],
        ),
        (refusal("", &[], take_subjects), ["another stream", "an account of its own"]),
    ] {
        assert_mentions(&said, &parts);
        assert!(!said.contains("-js"), "{said}");
    }
}
