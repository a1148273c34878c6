//! Two coordinators on three JetStream nodes, and how soon work goes on when one process fails.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::json;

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
fn work_goes_on_whichever_process_fails_and_a_follower_misses_nothing() {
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

    cluster.await_health();
    let runner = project.status(&run)["in_flight"]["runner"].clone();
    let node = Node(text(&runner)["runner-".len()..].parse().unwrap());
    let took = time_to_go_on(&cluster, &gate, &mut held, node, Fault::Kill);
    println!("Kill of a runner: {took:.1?}");
    assert!(took < LEASE.1 + Duration::from_secs(5));
    drop(held);

    let mut states = vec!["completed"; 8];
    states[6] = "lost";
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(states));
    let accepted = [1, 2, 3, 4, 5, 6, 8].map(|n| format!("att_{n}"));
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
