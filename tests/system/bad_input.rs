//! Each mistake gets its cause and its remedy, and leaves no run behind.

use serde_json::json;

use crate::rig::*;

#[track_caller]
fn assert_refused(process: Process, parts: &[&str]) {
    assert_mentions(&process.exits(2).stderr(), parts);
}

#[test]
fn a_wrong_graph_config_or_name_makes_no_run() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    for project in [fleet.project(), Project::new()] {
        let run = |args: &[&str]| project.hexfleet(&[&["run"], args].concat());
        assert_refused(run(&["critique-lop"]), &["critique-lop", "did you mean `critique-loop`?"]);
        assert_refused(
            run(&["implement-until-green", "-p", "x"]),
            &["check `test`", ".hex/config.yaml"],
        );

        project.graph("a: {agent: {prompt: p}, on: {done: edn}}");
        assert_refused(run(&["g"]), &["g.yaml:5:", "on: {done: edn}", "did you mean `end`?"]);
        project.one_script();
        assert_refused(run(&["g"]), &["{{prompt}}", "-p TEXT"]);
        assert_refused(run(&["g", "-p", "x", "--name", "…"]), &["letter or digit"]);

        project.write(".hex/config.yaml", "sandbox:\n  memory: lots\n");
        assert_refused(run(&["g", "-p", "x"]), &[".hex/config.yaml:2:", "lots", "4g"]);
        assert_eq!(project.json(&["runs"]), json!({ "runs": [], "next": null }));
    }
}

#[test]
fn a_wrong_token_or_address_makes_no_run() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let model = Model::start(&json!([]));
    let nowhere = format!("http://{}", closed_port());
    for (name, value, parts) in [
        ("HEXFLEET_TOKEN", "wrong", ["refused the token", "HEXFLEET_TOKEN"]),
        ("HEXFLEET_TOKEN", "", ["needs a token", "HEXFLEET_TOKEN"]),
        ("HEXFLEET_SERVER", &nowhere, ["Connection refused", "HEXFLEET_SERVER"]),
        ("HEXFLEET_SERVER", "localhost:7420", ["must look like http://", "HEXFLEET_SERVER"]),
        (
            "HEXFLEET_SERVER",
            &model.url,
            ["not answer as a hexfleet coordinator", "HEXFLEET_SERVER"],
        ),
    ] {
        assert_refused(
            fleet.project().with(name, value).one_script().hexfleet(&["run", "g", "-p", "x"]),
            &parts,
        );
    }

    let project = fleet.project();
    fleet.nats.kill();
    fleet.coordinator.wait_for("lost NATS");
    assert_refused(project.one_script().hexfleet(&["run", "g", "-p", "x"]), &["cannot use NATS"]);
    project.sh("rm -rf .git");
    assert_refused(project.hexfleet(&["run", "g", "-p", "x"]), &["git repository", "git init"]);
    assert_eq!(project.json(&["runs"])["runs"], json!([]));
}

#[test]
fn a_server_that_cannot_start_says_what_it_lacks() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let nowhere = closed_port();
    let no_docker = format!("unix://{}/docker.sock", fleet.dir().display());
    for (name, value, parts) in [
        ("DOCKER_HOST", no_docker, ["cannot use Docker", "--executor process"]),
        (
            "HEXFLEET_NATS",
            format!("nats://me:hunter2@{nowhere}"),
            [&format!("NATS at nats://{nowhere}"), "correct --nats"],
        ),
        (
            "HEXFLEET_SERVER",
            format!("http://{nowhere}"),
            ["cannot reach the coordinator", "--server"],
        ),
        ("HEXFLEET_IMAGE", format!("{nowhere}/typo"), ["/typo", "correct its name"]),
        ("HEXFLEET_NETWORK", "no-such-network".to_owned(), ["no-such-network", "--network"]),
        ("HEXFLEET_SECRET", "UNSET".to_owned(), ["UNSET", "export it"]),
        ("HEXFLEET_SECRET", "KEY=hunter2".to_owned(), ["name alone", "--secret KEY"]),
    ] {
        let said = Process::start(fleet.runner_command("r").env(name, value)).exits(2).stderr();
        assert_mentions(&said, &parts);
        assert!(!said.contains("hunter2"), "{said}");
    }
    let _first = fleet.runner("r", &[]);
    assert_refused(Process::start(&mut fleet.runner_command("r")), &["another hexfleet", "--dir"]);

    let project = Project::new();
    assert_refused(
        project.hexfleet(&["up", "--nats-server", "absent"]),
        &["cannot find absent", "install nats-server"],
    );
    assert_refused(
        project.hexfleet(&["coordinator", "--nats", &nowhere]),
        &["HEXFLEET_ADMIN_TOKEN"],
    );

    let project = project.with("HEXFLEET_ADMIN_TOKEN", TOKEN);
    let coordinator = |nats: &str, listen: &str| {
        project.hexfleet(&["coordinator", "--nats", nats, "--listen", listen])
    };
    let mut plain =
        Process::start(project.command("nats-server").args(["-a", "127.0.0.1", "-p", "-1"]));
    assert_refused(
        coordinator(&plain.wait_for("client connections on "), "127.0.0.1:0"),
        &["JetStream", "-js"],
    );
    assert_refused(
        coordinator(&nowhere, "127.0.0.1:0"),
        &["cannot reach NATS", "Start nats-server"],
    );
    assert_refused(
        coordinator(&fleet.nats_url, fleet.server.trim_start_matches("http://")),
        &["in use", "--listen"],
    );
}

#[test]
fn a_run_that_no_runner_can_take_says_so_until_one_can() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let project = fleet.project();
    project.write(".hex/config.yaml", "sandbox: { labels: { arch: arm64 } }");
    let mut running = project.one_script().hexfleet(&["run", "g", "-p", "echo taken"]);
    running.wait_for("waiting for a runner: none is connected");

    let _unfit = fleet.runner("x86", &[]);
    project.status_when("last", |status| {
        status["waiting_for"] == "a runner that can take `a`: x86 lacks --label arch=arm64"
    });
    assert_mentions(&project.sh("$HEXFLEET status last"), &["x86 lacks --label arch=arm64"]);

    let _fit = fleet.runner("arm", &["--label", "arch=arm64"]);
    assert_mentions(&running.exits(0).stdout(), &["taken", "succeeded"]);
}
