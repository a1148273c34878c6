//! Two coordinators on three JetStream nodes.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::*;

#[test]
fn a_run_outlives_the_leader_and_then_the_journals_node() {
    let _machine = whole_machine();
    let (host, gate) = (Project::new(), Gate::new());
    let [clients, routes] = [(); 2].map(|()| [(); 3].map(|()| closed_port()));
    let urls = |addresses: &[String]| {
        addresses.iter().map(|address| format!("nats://{address}")).collect::<Vec<_>>().join(",")
    };
    let mut nodes = [0, 1, 2].map(|n| {
        let (name, port) = (format!("n{n}"), clients[n].rsplit(':').next().unwrap());
        let mut node = host.command("nats-server");
        node.args([
            "-a",
            "127.0.0.1",
            "-p",
            port,
            "-js",
            "-sd",
            &format!("../{name}"),
            "--name",
            &name,
            "--cluster_name",
            "test",
        ]);
        Process::start(node.args(["--cluster", &urls(&routes[n..=n]), "--routes", &urls(&routes)]))
    });
    nodes.iter_mut().for_each(|node| drop(node.wait_for("metadata leader")));

    let host = host.with("HEXFLEET_NATS", &urls(&clients)).with("HEXFLEET_ADMIN_TOKEN", TOKEN);
    let coordinator =
        || host.hexfleet(&["coordinator", "--listen", "127.0.0.1:0", "--replicas", "3"]);
    let mut leader = coordinator();
    leader.wait_for("this coordinator leads");
    let mut standby = coordinator();
    let server = standby.wait_for("listening on ");
    let _runner = Fleet::ready(host.command(HEXFLEET).args([
        "runner",
        "--server",
        &server,
        "--executor",
        "process",
    ]));

    let project = Project::new().with("HEXFLEET_SERVER", &server).with("HEXFLEET_TOKEN", TOKEN);
    project.graph("a: {agent: {prompt: '{{prompt}}'}, on: {done: b}}\nb: {agent: {prompt: '{{prompt}}'}, on: {done: end}}");
    let run = project.detach(&format!("echo $HEX_NODE_ID >> notes.txt; {}", gate.in_bash()));

    let held = gate.arrival();
    leader.kill();
    let lost = Instant::now();
    drop(held);
    let held = gate.arrival();
    println!("dispatch was back after {:?}", lost.elapsed());
    assert!(lost.elapsed() < Duration::from_secs(10));

    let leads_journal =
        |node: &Process| node.stderr().contains("new stream leader for '$G > HEXFLEET_JOURNAL'");
    nodes.iter_mut().find(|node| leads_journal(node)).unwrap().kill();
    drop(held);
    assert_eq!(column(&project.wait(&run, 0), "state"), json!(["completed", "completed"]));
    assert_eq!(project.sh("$HEXFLEET apply last > /dev/null; cat notes.txt"), "start\na\nb\n");
}
