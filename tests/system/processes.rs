//! The ways in which a fleet is started: `up`, and a runner that is itself a container.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;

#[test]
fn up_keeps_its_runs_and_token_and_leaves_nothing_running() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    let dir = project.home().join("a fleet's folder");
    let up = || {
        let args = [
            "up",
            "--dir",
            dir.to_str().unwrap(),
            "--runners",
            "2",
            "--image",
            BUSYBOX,
            "--network",
            "host",
        ];
        let mut up = project.hexfleet(&args);
        let source = format!(". {}", up.wait_for("\n  . "));
        (up, source)
    };
    let nothing_is_left = || processes_with(dir.to_str().unwrap()).is_empty();

    let (first, source) = up();
    let token = project.sh(&format!("{source}; echo $HEXFLEET_TOKEN"));
    assert_eq!(dir.join("env").metadata().unwrap().mode() & 0o777, 0o600);
    let script = format!("echo $HEX_ATTEMPT_ID >> notes.txt; {}", gate.in_busybox());
    project.one_script().sh(&format!("{source}; $HEXFLEET run g --detach -p '{script}'"));
    let _held = gate.arrival();
    first.signal(Signal::INT);
    first.exits(0);
    assert!(nothing_is_left() && !dir.join("env").exists());

    let (mut second, source) = up();
    drop(gate.arrival());
    let finish = "$HEXFLEET wait last > /dev/null; $HEXFLEET apply last > /dev/null; cat notes.txt; echo $HEXFLEET_TOKEN";
    assert_eq!(project.sh(&format!("{source}; {finish}")), format!("start\natt_1\natt_2\n{token}"));
    second.kill();
    eventually("nats-server to follow", || nothing_is_left().then_some(()));
}

/// Removes a container, with its volume, and the image of the same name.
struct Built(String);

impl Drop for Built {
    fn drop(&mut self) {
        let script = "docker rm --force --volumes $0; docker rmi $0";
        std::process::Command::new("sh").args(["-c", script, &self.0]).output().unwrap();
    }
}

#[test]
fn a_runner_in_the_hexfleet_image_starts_siblings() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, built) =
        (fleet.project(), Built(format!("hexfleet-test-{}", uuid::Uuid::new_v4())));
    let (name, dockerfile) = (&built.0, in_repository("deploy/hexfleet.Dockerfile"));
    project.sh(&format!(
        "mkdir ../context; cp $HEXFLEET ../context; \
         docker build -q --force-rm --build-arg BASE={BASE_IMAGE} -t {name} -f '{}' ../context",
        dockerfile.display()
    ));

    let socket = docker_socket();
    let group = fs_err::metadata(&socket).unwrap().gid().to_string();
    let mut command = project.command("docker");
    command.args(["run", "--name", name, "--network", "host", "--group-add", &group]);
    command.args(["--volume", &format!("{socket}:/var/run/docker.sock"), name]);
    let mut runner = Fleet::ready(command.args([
        "runner",
        "--nats",
        &fleet.nats_url,
        "--server",
        &fleet.server,
        "--image",
        BUSYBOX,
        "--network",
        "host",
    ]));

    // The runner is not root here, so it must cope with what it cannot read or remove at first.
    project.graph(
        "a: {agent: {prompt: 'cat notes.txt; id -u; mkdir -p d ~/e/f; echo x > d/x; chmod 0 d/x d ~/e'}, on: {done: b}}
         b: {agent: {prompt: 'cat d/x; test ! -e /var/run/docker.sock; chmod 500 d'}, on: {done: end}}",
    );
    assert_eq!(column(&project.run("", 0), "result"), json!(["start\n10001", "x"]));
    // Nor can it remove what root has left, as through a service that an attempt had called.
    let gate = Gate::new();
    let gated =
        project.one_script().detach(&format!("echo work >> notes.txt; {}", gate.in_busybox()));
    let (held, uuid) = (gate.arrival(), project.status(&gated)["uuid"].clone());
    let plant = format!(
        "cd /var/lib/hexfleet/workspaces/{}/work; mkdir roots; echo x > roots/x",
        text(&uuid)
    );
    docker(&["exec", "--user", "0", name, "sh", "-ec", &plant]);
    drop(held);
    project.wait(&gated, 0);
    assert_eq!(project.after_apply(&gated, "cat notes.txt roots/x"), "start\nwork\nx\n");
    runner.wait_for("by hand");
    docker(&[
        "exec",
        "--user",
        "0",
        name,
        "sh",
        "-ec",
        "rm -r /var/lib/hexfleet/workspaces/.undeletable-*",
    ]);

    let left = || {
        docker(&[
            "exec",
            name,
            "find",
            "/var/lib/hexfleet/workspaces",
            "/var/lib/hexfleet/attempts",
            "-mindepth",
            "1",
            "-maxdepth",
            "1",
        ])
    };
    eventually("the runner to clean up", || left().is_empty().then_some(()));
}
