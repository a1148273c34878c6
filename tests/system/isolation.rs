//! Services, closed networks, operators' limits and private registries.

use serde_json::json;

use crate::rig::*;

const POSTGRES: &str = "hexfleet-test-postgres:1";

#[test]
fn attempts_at_once_each_test_against_a_postgresql_of_their_own() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, mut runner) = (fleet.project(), fleet.runner("only", &["--slots", "3"]));
    let with_network = |network: &str| {
        let db = json!({ "image": POSTGRES, "env": { "POSTGRES_PASSWORD": "test" }, "ready": ["pg_isready"] });
        let web = json!({ "image": BUSYBOX, "command": ["httpd", "-f", "-p", "8080"], "ready": ["nc", "web", "8080"] });
        let sandbox =
            json!({ "image": POSTGRES, "network": network, "services": { "db": db, "web": web } });
        project.one_script().write(".hex/config.yaml", json!({ "sandbox": sandbox }).to_string());
    };
    let query = "PGPASSWORD=test psql -h db -U postgres -qtAc 'create table t as select 6 * 7; table t' && bash -c ': < /dev/tcp/web/8080'";
    let runs = ["open", "open", "none"].map(|network| {
        with_network(network);
        project.detach(query)
    });
    for run in &runs {
        let status = project.wait(run, 0);
        assert_eq!((text(&status["result"]), containers_of(&status).as_str()), ("42", ""));
    }

    with_network("open");
    let (run, _held) = (project.detach(&gate.in_bash()), gate.arrival());
    assert_eq!(containers_of(&project.status(&run)).lines().count(), 3);
    runner.kill();
    eventually("the services to end with their runner", || {
        containers_of(&project.status(&run)).is_empty().then_some(())
    });
}

#[test]
fn a_service_that_ends_is_named_with_its_last_words() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().write(
        ".hex/config.yaml",
        format!("sandbox: {{services: {{db: {{image: '{POSTGRES}'}}}}}}"),
    );
    assert_mentions(
        &project.refusal(&["run", "g", "-p", "true"]),
        &["`sandbox.services`", "cannot enforce"],
    );
    let ended = project
        .hexfleet(&["run", "g", "-p", "true", "--executor", "docker", "--image", BUSYBOX, "--json"])
        .exits(1)
        .json();
    assert_mentions(
        text(&ended["why"]),
        &["could not start: the service `db` ended", "POSTGRES_PASSWORD"],
    );
}

#[test]
fn only_listed_hosts_are_reached_and_each_denied_one_is_shown() {
    let _machine = shared_machine();
    let (fleet, listed, other) =
        (Fleet::start(), Site::saying(200, "listed\n"), Site::saying(200, "other\n"));
    let (project, _runner, [port, other_port]) =
        (fleet.project(), fleet.runner("only", &[]), [listed.port, other.port]);
    project
        .one_script()
        .write(".hex/config.yaml", format!("sandbox: {{network: ['localhost:{port}']}}"));
    let tunnel = |to: &str| {
        format!(
            "printf 'CONNECT {to} HTTP/1.1\\r\\n\\r\\nGET / HTTP/1.1\\r\\n\\r\\n' | nc 127.0.0.1 ${{https_proxy##*:}} | tail -1"
        )
    };
    let script = [
        format!("wget -qO- http://localhost:{port}/"),
        tunnel(&format!("localhost:{port}")),
        tunnel("denied.invalid:443"),
        format!("wget -qO- http://localhost:{other_port}/ || echo refused"),
        format!("wget -Y off -qO- http://127.0.0.1:{port}/ || ls /sys/class/net"),
    ];
    let status = project.run(&script.join("\n"), 0);
    assert_eq!(
        status["result"],
        "listed\nlisted\ndenied.invalid is not in `sandbox.network`\nrefused\nlo"
    );
    assert_eq!(
        column(&status, "notes"),
        json!([[format!("`sandbox.network` denied denied.invalid:443, localhost:{other_port}")]])
    );
    assert_eq!((other.asked().len(), containers_of(&status).as_str()), (0, ""));

    project.write(".hex/config.yaml", "sandbox: {network: none}");
    assert_eq!(project.run("ls /sys/class/net; echo $http_proxy", 0)["result"], "lo");
}

#[test]
fn attempts_go_through_the_teams_own_proxy() {
    let _machine = shared_machine();
    let (fleet, proxy) = (Fleet::start(), Site::saying(200, "proxied"));
    let (project, _runner) = (
        fleet.project(),
        fleet.runner(
            "only",
            &["--proxy", &format!("http://me:dummy-password@127.0.0.1:{}", proxy.port)],
        ),
    );
    for network in ["open", "['*.example.invalid']"] {
        project.one_script().write(".hex/config.yaml", format!("sandbox: {{network: {network}}}"));
        let said =
            project.run("wget -qO- http://www.example.invalid/a; echo $http_proxy", 0)["result"]
                .to_string();
        assert!(said.starts_with("\"proxied") && !said.contains("dummy-password"), "{said}");
    }
    let asked: Vec<_> = proxy
        .asked()
        .into_iter()
        .map(|asked| format!("{} {}", asked.line, asked.headers["proxy-authorization"]))
        .collect();
    assert_eq!(asked, ["GET http://www.example.invalid/a Basic bWU6ZHVtbXktcGFzc3dvcmQ="; 2]);
}

#[test]
fn what_no_runner_can_enforce_or_allows_is_refused_at_once() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _open) = (fleet.project(), fleet.quick_runner("open", "1"));
    let refusal = |sandbox: &str| {
        project.one_script().write(".hex/config.yaml", format!("sandbox: {sandbox}"));
        project.refusal(&["run", "g", "-p", "true"])
    };
    project.once_runners_number(1);
    assert_mentions(
        &refusal("{network: none}"),
        &["open cannot enforce `sandbox.network` with the process executor"],
    );

    let _capped = fleet.runner(
        "capped",
        &["--max-memory", "64m", "--max-cpus", "0.5", "--allow-image", "hexfleet-test-b*"],
    );
    project.once_runners_number(2);
    assert_mentions(
        &refusal("{network: none, memory: 1g}"),
        &["capped allows `sandbox.memory` up to 64.0 MiB"],
    );
    assert_mentions(&refusal("{network: none, cpus: 1}"), &["up to 0.5"]);
    assert_mentions(
        &refusal(&format!("{{services: {{db: {{image: '{POSTGRES}'}}}}}}")),
        &["does not allow the image", POSTGRES],
    );

    project.write(".hex/config.yaml", format!("sandbox: {{image: '{BASE_IMAGE}'}}"));
    let (run, held) = (project.detach(&gate.in_bash()), gate.arrival());
    let limits = docker(&[
        "inspect",
        "--format",
        "{{.HostConfig.Memory}} {{.HostConfig.NanoCpus}}",
        &containers_of(&project.status(&run)),
    ]);
    assert_eq!(limits, "67108864 500000000");
    drop(held);
    project.wait(&run, 0);
}

#[test]
fn a_private_image_is_pulled_with_the_runners_docker_login() {
    let _machine = shared_machine();
    let (fleet, address) = (Fleet::start(), closed_port());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    // The password is dummy-password.
    project.write("../users", "me:$2b$04$DJuBUmcaUUy2/MwZ84xGce110gp1Q5P2jTsSnQ9J0yPaJqaH2hRwa\n");
    let auth = "auth: {htpasswd: {realm: test, path: ../users}}";
    project.write(
        "../registry.yml",
        format!("version: 0.1\nstorage: {{inmemory: {{}}}}\nhttp: {{addr: '{address}'}}\n{auth}"),
    );
    let mut registry =
        Process::start(project.command("docker-registry").args(["serve", "../registry.yml"]));
    registry.wait_for("listening on");
    let image = format!("{address}/private:1");
    project.sh(&format!("echo dummy-password | docker login -u me --password-stdin {address}; docker tag {BUSYBOX} {image}; docker push -q {image}; docker rmi {image}"));

    project.one_script().write(".hex/config.yaml", format!("sandbox: {{image: '{image}'}}"));
    assert_mentions(text(&project.run("true", 1)["why"]), &["docker login"]);
    project.sh(&format!("cp -r ~/.docker {}", fleet.dir().display()));
    assert_eq!(project.run("echo pulled", 0)["result"], "pulled");
    docker(&["rmi", &image]);
}
