//! What an attempt in a container can and cannot do, and what it is given.

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn a_container_has_no_privileges_and_the_limits_that_were_asked_for() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let project = fleet.project();
    let _runner = Fleet::ready(
        fleet.runner_command("only").args(["--secret", "OFFERED"]).env("OFFERED", "offered-value"),
    );
    project.write(
        ".hex/config.yaml",
        "sandbox: {cpus: 0.5, memory: 64m, env: {VERSION: 3.10}, secrets: [OFFERED]}",
    );
    let script = format!(
        "test $(id -u) != 0 || echo root; grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status; \
         env | grep HEXFLEET_ | cut -d= -f1; cat /proc/1/comm; touch /workspace/x $HOME/x /tmp/x; echo $VERSION $PWD; {}",
        gate.in_busybox()
    );
    let run = project.one_script().detach(&script);

    let held = gate.arrival();
    let inspected = docker(&["inspect", &containers_of(&project.status(&run))]);
    assert!(!inspected.contains("offered-value"));
    let container = &serde_json::from_str::<Value>(&inspected).unwrap()[0];
    let limits = ["Init", "NanoCpus", "Memory", "PidsLimit", "Privileged"]
        .map(|key| &container["HostConfig"][key]);
    assert_eq!(json!(limits), json!([false, 500_000_000, 64 << 20, 4096, false]));
    let writable = |is_writable: bool| {
        let mounts = container["Mounts"].as_array().unwrap().iter();
        let mounts = mounts.filter(|mount| mount["RW"] == is_writable);
        let mut places = Vec::from_iter(mounts.map(|mount| text(&mount["Destination"])));
        // It is there only if this Docker has the usual image with the agents.
        places.retain(|place| is_writable || *place != "/hexfleet/agents");
        places.sort_unstable();
        places
    };
    assert_eq!(writable(true), ["/hexfleet/home", "/workspace"]);
    assert_eq!(
        writable(false),
        ["/etc/group", "/etc/passwd", "/etc/profile.d/zz-hexfleet.sh", "/hexfleet/shim"]
    );

    drop(held);
    let none = "0".repeat(16);
    assert_eq!(
        project.wait(&run, 0)["result"],
        format!(
            "CapEff:\t{none}\nCapBnd:\t{none}\nNoNewPrivs:\t1\nHEXFLEET_ATTEMPT_OF\nshim\n3.10 /workspace"
        )
    );
}

#[test]
fn a_secret_goes_only_where_it_is_named_and_is_never_stored() {
    let _machine = shared_machine();
    for executor in ["docker", "process"] {
        let fleet = Fleet::start();
        let project = fleet.project();
        let mut runner = fleet.runner_command("only");
        runner.args([
            "--executor",
            executor,
            "--secret",
            "NPM_TOKEN",
            "--secret",
            "ANTHROPIC_API_KEY",
        ]);
        let _runner =
            Fleet::ready(runner.envs(Model::KEYS).env("NPM_TOKEN", "npm-\"secret\"-value"));
        project.graph(
            r#"a: {command: {run: [sh, -c, 'echo "[$NPM_TOKEN$ANTHROPIC_API_KEY$HEXFLEET_NATS]"']}, on: {passed: b}}
               b: {command: {run: [sh, -c, 'echo "$NPM_TOKEN" >&2; false']}, on: {failed: c}, sandbox: {secrets: [NPM_TOKEN]}}
               c: {agent: {prompt: '{{prompt}}'}, on: {done: end}, sandbox: {secrets: [NPM_TOKEN]}}"#,
        );
        let status = project.run(
            r#"echo "got $NPM_TOKEN"; echo fine > other; echo "token=$NPM_TOKEN" > .npmrc; exit"#,
            1,
        );

        let attempts = &project.json(&["logs", "last"])["attempts"];
        let printed = [
            &attempts[0]["steps"][0]["stdout"],
            &attempts[1]["steps"][0]["stderr"],
            &attempts[2]["result"],
        ];
        assert_eq!(
            printed,
            ["[]\n", "[secret NPM_TOKEN]\n", "got [secret NPM_TOKEN]"],
            "{executor}"
        );
        assert_mentions(text(&status["why"]), &["NPM_TOKEN", ".npmrc"]);
        assert_eq!(project.sh("$HEXFLEET diff last"), "");
        let search = |word| {
            project.sh(&format!("grep -rlaF -e {word} {}/jetstream || true", fleet.dir().display()))
        };
        assert!(!search("NPM_TOKEN").is_empty() && search("npm-").is_empty());
    }
}

#[test]
fn a_missing_image_is_pulled_and_a_wrong_one_is_named() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    let (_registry, address) = registry(&project);

    let image = format!("{address}/tools");
    project
        .sh(&format!("docker tag {BUSYBOX} {image}; docker push -q {image}; docker rmi {image}"));
    project.write(".hex/config.yaml", format!("sandbox: {{image: '{image}'}}"));
    assert_eq!(project.one_script().run("echo pulled", 0)["result"], "pulled");
    docker(&["rmi", &image]);

    project.write(".hex/config.yaml", format!("sandbox: {{image: '{image}:typo'}}"));
    let status = project.run("", 1);
    assert_eq!(column(&status, "state"), json!(["could_not_start"]));
    assert_mentions(text(&status["why"]), &["tools:typo", "correct its name"]);
}

#[test]
fn a_program_that_is_missing_is_not_a_failed_check() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.graph("a: {command: {run: [sh, -c, 'exit 127']}, on: {failed: b}}\nb: {command: {run: [pytest]}, on: {failed: end}}");
    let status = project.run("", 1);
    assert_eq!(column(&status, "state"), json!(["completed", "could_not_start"]));
    assert_mentions(text(&status["why"]), &["`pytest`", "Install it"]);
}

#[test]
fn a_read_only_nodes_edits_are_undone() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.graph(
        "a: {agent: {prompt: 'echo edit > notes.txt', read_only: true}, on: {done: b}}
         b: {agent: {prompt: 'cat notes.txt'}, on: {done: end}}",
    );
    let status = project.run("", 0);
    assert_eq!(
        column(&status, "notes"),
        json!([["it is read-only, so its edits were undone: notes.txt"], []])
    );
    assert_eq!((&status["result"], &status["has_changes"]), (&json!("start"), &json!(false)));
}

#[test]
fn the_memory_limit_is_named_and_not_retried() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.write(".hex/config.yaml", "sandbox: {memory: 20m}");
    // One large write passes the limit. With small ones, the kernel may page the writer's own code in and out for ever, and kill nothing.
    for script in
        ["dd if=/dev/zero of=/tmp/x bs=8M count=12", "x=$(head -c 99000000 /dev/zero | tr '\\0' x)"]
    {
        let status = project.one_script().run(script, 1);
        assert_eq!(status["attempts"], 1);
        assert_mentions(text(&status["why"]), &["memory limit of 20m", "sandbox.memory"]);
    }
}
