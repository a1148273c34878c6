//! Two coordinators on three JetStream nodes, and how soon work goes on when one process fails.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use hexfleet_protocol::blobs::{BlobStore, Hasher};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::rig::*;

const LEASE: (&str, Duration) = ("15s", Duration::from_secs(15));

/// Lets the attempt that is `held` end just after a fault. Returns how long the next took to start.
fn time_to_go_on(
    cluster: &Cluster,
    gate: &Gate,
    held: &mut TcpStream,
    node: Node,
    fault: Fault,
) -> Duration {
    cluster.strike(node, fault);
    let struck = Instant::now();
    held.shutdown(std::net::Shutdown::Both).unwrap();
    *held = gate.arrival();
    let took = struck.elapsed();
    cluster.heal(node, fault);
    took
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_work_goes_on_whichever_process_fails_and_a_follower_misses_nothing() {
    let _machine = whole_machine();
    let (cluster, gate) = (Cluster::start(LEASE.0), Gate::new());
    let project = cluster.project();
    project.graph("a: {agent: {prompt: '{{prompt}}', may_propose: [again, stop]}, on: {again: a, stop: end}, budget: {visits: 7}}");
    let run = project.detach(&format!(
        "echo $HEX_ATTEMPT_ID >> notes.txt; {}; echo through $HEX_ATTEMPT_ID
         test $(wc -l < notes.txt) = 8 && echo VERDICT: stop || echo VERDICT: again; exit",
        gate.in_busybox()
    ));
    let (mut held, follower) = (gate.arrival(), project.hexfleet(&["logs", &run, "--follow"]));

    // First, since a NATS node that rejoins holds an election, which starts every lease afresh.
    let runner = project.status(&run)["in_flight"]["runner"].clone();
    let node = Node(text(&runner)["runner-".len()..].parse().unwrap());
    let took = time_to_go_on(&cluster, &gate, &mut held, node, Fault::Kill);
    println!("Kill of a runner: {took:.1?}");
    assert!(took < LEASE.1 + Duration::from_secs(5));

    for fault in [Fault::Kill, Fault::Pause, Fault::Partition, Fault::Restart] {
        let took = time_to_go_on(&cluster, &gate, &mut held, cluster.await_health(), fault);
        println!("{fault:?} of the leading coordinator: {took:.1?}");
        assert!(took < Duration::from_secs(10));
    }
    for fault in [Fault::Kill, Fault::Partition] {
        cluster.await_health();
        let took = time_to_go_on(&cluster, &gate, &mut held, cluster.journal_leader(), fault);
        println!("{fault:?} of the journal's NATS node: {took:.1?}");
        assert!(took < Duration::from_secs(30));
    }

    drop(held);

    let mut states = vec!["completed"; 8];
    states[0] = "lost";
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(states));
    let accepted = [2, 3, 4, 5, 6, 7, 8].map(|n| format!("att_{n}"));
    let followed = follower.exits(0).stdout();
    assert_eq!(
        followed.lines().filter_map(|line| line.strip_prefix("through ")).collect::<Vec<_>>(),
        accepted
    );
    assert_eq!(
        project.after_apply(&run, "xargs < notes.txt"),
        format!("start {}\n", accepted.join(" "))
    );
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_a_cluster_heeds_a_revocation_recovers_when_full_and_says_when_it_has_no_quorum() {
    let _machine = whole_machine();
    let cluster =
        Cluster::with(LEASE.0, |config| config.replace("max_file: 20GB", "max_file: 30MB"));
    let (project, revoked) = (cluster.project(), Node(Cluster::RUNNERS.start));
    assert!(!cluster.log(Node(Cluster::COORDINATORS.start)).contains("no limit on storage"));
    cluster.revoke(revoked);
    project.once_runners_number(2);
    eventually("the runner to say why", || {
        cluster.log(revoked).contains("may have been revoked").then_some(())
    });

    // A cluster counts its use a moment late, so either this result is held back or all after it is.
    let fill = "head -c 6000000 /dev/urandom > random";
    project.one_script().run(fill, 0);
    let run = project.detach(fill);
    let is_refused =
        || project.sh("$HEXFLEET run g --detach -p true 2>&1 || true").contains("store is full");
    let waits_for = |status: &Value, cause: &str| status["waiting_for"].to_string().contains(cause);
    let when_full = project.status_when(&run, |status| {
        waits_for(status, "store is full") || (status["disposition"].is_string() && is_refused())
    });
    project.hexfleet(&["prune", "--older-than", "0s"]).exits(0);
    if when_full["disposition"].is_null() {
        assert_eq!(column(&project.wait(&run, 0), "state"), json!(["completed"]));
    }
    eventually("room", || (!is_refused()).then_some(()));

    let gate = Gate::new();
    let (run, held) = (project.detach(&gate.in_busybox()), gate.arrival());
    let most = || Cluster::NATS.skip(1).map(Node);
    most().for_each(|node| cluster.strike(node, Fault::Kill));
    project.status_when(&run, |status| waits_for(status, "takes no writes"));
    drop(held);
    most().for_each(|node| cluster.heal(node, Fault::Kill));
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(["completed"]));
}

#[test]
fn a_cluster_warns_of_an_account_with_no_limit_and_outlives_its_leaders() {
    let _machine = shared_machine();
    let cluster = Cluster::with(LEASE.0, |config| config.replace("{ max_file: 20GB }", "enabled"));
    let log = || cluster.log(Node(Cluster::COORDINATORS.start));
    eventually("the warning", || log().contains("no limit on storage").then_some(()));

    let (project, gate) = (cluster.project(), Gate::new());
    let run = project.one_script().detach(&format!("{}; echo made > made", gate.in_busybox()));
    let held = gate.arrival();
    let leaders = [cluster.await_health(), cluster.journal_leader()];
    leaders.into_iter().for_each(|leader| cluster.strike(leader, Fault::Kill));
    drop(held);
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(["completed"]));
    assert_eq!(project.after_apply(&run, "cat made"), "made\n");
}

#[test]
fn a_coordinator_that_may_be_behind_is_believed_only_if_no_other_answers() {
    let _machine = shared_machine();
    let (mut cut_off, sound) = (Fleet::start(), Fleet::start());
    let [old, new] = [&cut_off, &sound].map(|fleet| fleet.project().one_script().detach("true"));
    cut_off.nats.kill();
    cut_off.coordinator.wait_for("lost NATS");

    let both = format!("{},{}", cut_off.server, sound.server);
    for (server, run) in [(&cut_off.server, old), (&both, new)] {
        let project = sound.project().with("HEXFLEET_SERVER", server);
        assert_eq!(project.json(&["runs"])["runs"][0]["run_id"], run);
        assert_eq!(project.status("last")["run_id"], run);
    }
    cut_off.project().hexfleet(&["diff", "last"]).exits(2);
}

/// A message that is stored late, or taken away, stands in for one that a deposed leader denies.
#[test]
fn a_denial_by_nats_is_taken_for_neither_damage_nor_a_journals_end() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, id) = (fleet.project(), Hasher::of(b"piece"));
    let [run, waiting] = [(); 2].map(|()| project.one_script().detach("true"));
    project.hexfleet(&["cancel", &run]).exits(0);
    let journal = format!("hexfleet.journal.run.{}", text(&project.status(&run)["uuid"]));
    fleet.store(&format!("hexfleet.blob.{id}.count"), b"1".into());
    // The audit log then has nothing more to append.
    project.lines(&["audit"]);

    block_on(async {
        let (api, nats) =
            (client(&fleet.server), async_nats::connect(&fleet.nats_url).await.unwrap());
        let reads = nats.subscribe("$JS.API.STREAM.MSG.GET.HEXFLEET_BLOBS").await.unwrap();
        let jetstream = async_nats::jetstream::new(nats.clone());
        let stream = jetstream.get_stream("HEXFLEET_JOURNAL").await.unwrap();
        let store_late = async {
            // The count, the piece, and the piece again.
            reads.skip(2).next().await;
            jetstream.publish(format!("hexfleet.blob.{id}.0"), "piece".into()).await.unwrap();
        };
        let read = async {
            let mut content = String::new();
            api.open(&id).await.unwrap().read_to_string(&mut content).await.unwrap();
            assert_eq!(content, "piece");
        };
        tokio::join!(store_late, read);

        let last = stream.get_last_raw_message_by_subject(&journal).await.unwrap();
        stream.delete_message(last.sequence).await.unwrap();
        assert!(api.events(&run).await.unwrap_err().is_transient());

        let end = stream.get_info().await.unwrap().state.last_sequence;
        nats.publish("hexfleet.appends", (end + 1).to_string().into()).await.unwrap();
        stream.get_info().await.unwrap();
        assert!(api.files(&waiting).await.unwrap_err().to_string().contains("behind the journal"));
    });
}

#[test]
fn a_nats_that_is_too_old_is_refused() {
    let _machine = shared_machine();
    let host = Project::new().with("HEXFLEET_ADMIN_TOKEN", TOKEN);
    let mut nats = Process::start(host.command("old-nats-server").args([
        "-a",
        "127.0.0.1",
        "-p",
        "-1",
        "-js",
        "-sd",
        "..",
    ]));
    let address = nats.wait_for("Listening for client connections on ");
    let refused = host.hexfleet(&["coordinator", "--nats", &address, "--listen", "127.0.0.1:0"]);
    assert_mentions(&refused.exits(2).stderr(), &["version 2.9.", "upgrade it to 2.10.27"]);
}

#[test]
fn a_nats_that_may_not_flush_is_warned_of() {
    let _machine = shared_machine();
    let sound = Fleet::as_shipped(|config| config);
    let mut careless =
        Fleet::as_shipped(|config| config.replace("sync_interval: always", "sync_interval: 2m"));
    assert_mentions(
        &careless.coordinator.wait_for("does not flush every write"),
        &["sync_interval: always"],
    );
    Fleet::start().coordinator.wait_for("does not say whether it flushes");
    assert!(!sound.coordinator.stderr().contains("WARN"));
}
