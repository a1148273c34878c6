//! What an attempt's pod is given, and what becomes of it. `make test-kube` runs these.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::cache::preparations;
use crate::rig::*;

fn one_runner(namespace: &str) -> Release {
    let runner = json!({ "replicas": 1, "scheduleTimeout": "5s", "secrets": { "CODEX_API_KEY": { "name": "keys" } } });
    Release::install(
        namespace,
        &json!({ "coordinator": { "replicas": 1 }, "runnerDefaults": runner }),
    )
}

fn sandbox(project: &Project, keys: &str) {
    project.one_script().write(".hex/config.yaml", format!("sandbox: {{{keys}}}"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_has_its_services_and_limits_and_shows_no_secret() {
    let _machine = whole_machine();
    let (release, gate) = (one_runner("given"), Gate::at(NODE));
    let project = release.project();
    let web = "{image: hexfleet-test-busybox:1, command: [httpd, -f, -p, '8080', -h, /etc], ready: [wget, -qO-, 'http://localhost:8080/hostname']}";
    sandbox(
        &project,
        &format!("cpus: 0.5, memory: 200m, secrets: [CODEX_API_KEY], services: {{web: {web}}}"),
    );
    let run = project.detach(&format!(
        "{}; id -u; echo $CODEX_API_KEY; wget -qO- http://web:8080/hostname | cut -c1-16; ls /var/run/secrets || echo no token",
        gate.in_busybox()
    ));
    let held = gate.arrival();
    let pod = release.pod_of(&project.status(&run));
    assert!(!pod.to_string().contains("dummy-"));
    let wanted = json!({ "cpu": "500m", "memory": "209715200" });
    assert_eq!(
        pod["spec"]["containers"][0]["resources"],
        json!({ "requests": wanted, "limits": wanted })
    );
    drop(held);
    assert_eq!(
        project.wait(&run, 0)["result"],
        "65532\n[secret CODEX_API_KEY]\nhexfleet-attempt\nno token"
    );
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_cannot_work_names_the_cause() {
    let _machine = whole_machine();
    let (release, gate) = (one_runner("causes"), Gate::at(NODE));
    let project = release.project();
    let broken = "{image: hexfleet-test-busybox:1, command: [sh, -c, 'echo no disk; exit 3'], ready: ['false']}";
    for (keys, script, causes) in [
        ("memory: 900g", "true", &["no node takes its pod", "Insufficient memory"][..]),
        ("image: 'localhost:1/absent:1'", "true", &["cannot get the image localhost:1/absent:1"]),
        ("memory: 32m", "head -c 200m /dev/zero | tail", &["memory limit of 32m"]),
        (&format!("services: {{db: {broken}}}"), "true", &["the service `db` ended", "no disk"]),
        ("network: none", "true", &["no NetworkPolicy cuts the pod off"]),
    ] {
        sandbox(&project, keys);
        assert_mentions(text(&project.run(script, 1)["why"]), causes);
    }

    assert_mentions(&project.sh("for run in $($HEXFLEET runs | grep -o '^20[^ ]*'); do $HEXFLEET logs --full $run; done"), &["waiting: no node takes"]);

    sandbox(&project, "");
    let run = project.detach(&gate.in_busybox());
    let _first = gate.arrival();
    let name = release.pod_of(&project.status(&run))["metadata"]["name"].clone();
    let eviction =
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } });
    let evict = format!(
        "create --raw /api/v1/namespaces/causes/pods/{}/eviction -f - 2>&1 <<END || true\n{eviction}\nEND",
        text(&name)
    );
    assert_mentions(&release.kubectl(&evict), &["disruption budget"]);
    release.kubectl("delete poddisruptionbudget hexfleet-attempts");
    release.kubectl(&evict);
    drop(gate.arrival());
    assert_mentions(&project.wait(&run, 0)["history"][0].to_string(), &["was evicted"]);
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_ends_by_itself_when_its_runner_freezes() {
    let _machine = whole_machine();
    let (release, gate) = (one_runner("frozen"), Gate::at(NODE));
    let project = release.project();
    let run = project.one_script().detach(&gate.in_busybox());
    let _first = gate.arrival();

    let uid = release.pods("runner")[0]["metadata"]["uid"].clone();
    let found = project.sh(&format!(
        "grep -l {} $(pgrep -xf 'hexfleet runner' | sed 's|.*|/proc/&/cgroup|') | cut -d/ -f3",
        text(&uid)
    ));
    let runner = Pid::from_raw(found.trim().parse().unwrap()).unwrap();
    kill_process(runner, Signal::STOP).unwrap();
    let has_ended = |pod: &Value| ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]));
    eventually("the pod to end", || release.pods("attempt").iter().all(has_ended).then_some(()));

    // Its successor deletes what it finds.
    kill_process(runner, Signal::KILL).unwrap();
    drop(gate.arrival());
    project.wait(&run, 0);
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn a_closed_pod_reaches_only_its_listed_hosts() {
    let _machine = whole_machine();
    let release = one_runner("closed");
    let (project, model) = (release.project(), Model::at(NODE, &json!([])));
    sandbox(&project, &format!("image: '{BASE_IMAGE}', network: ['{NODE}']"));
    let run = project.detach(&format!(
        "for url in {} http://elsewhere.invalid; do git ls-remote $url 2>&1 | grep -o 'not found\\|403'; done",
        model.url
    ));
    // This cluster enforces no policy, so a route cuts the pod off from all but other pods.
    let address = release.pod_of(&project.status(&run))["status"]["podIP"].clone();
    project.sh(&format!("PATH=$PATH:/usr/sbin; ip route add blackhole {}", text(&address)));
    let status = project.wait(&run, 0);
    assert_eq!(status["result"], "not found\n403");
    assert_mentions(&column(&status, "notes").to_string(), &["denied elsewhere.invalid"]);
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn a_later_pod_finds_the_build_of_an_earlier_one() {
    let _machine = whole_machine();
    let release = one_runner("warm");
    let project = release.project();
    project.write(".gitignore", "out\n");
    project.write(
        "build",
        "mkdir -p out; for n in $(seq 10); do
           [ out/$n -nt build ] || { seq $n 2000000 | bzip2 > out/$n; echo $n >> built; }
         done",
    );
    project.graph(
        "a: {command: {run: [sh, build]}, on: {passed: b}}
         b: {command: {run: [sh, build]}, on: {passed: end}}",
    );
    let status = project.run("", 0);
    let time = |attempt: usize, field: &str| status["history"][attempt][field].as_u64().unwrap();
    let [cold, warm] = [0, 1].map(|n| time(n, "ended_at_ms") - time(n, "started_at_ms"));
    println!("a cold attempt took {cold} ms, and a warm one {warm} ms");
    assert_eq!(project.after_apply("last", "wc -l < built"), "10\n");
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_takes_a_dev_container_with_an_image_and_starts_warm() {
    let _machine = whole_machine();
    let runner = json!({ "replicas": 1, "agentsImage": AGENT_IMAGE });
    let release = Release::install(
        "warm",
        &json!({ "coordinator": { "replicas": 1 }, "runnerDefaults": runner }),
    );
    let project = release.project();
    sandbox(&project, "devcontainer: true, cache: true");
    let define = |definition: Value| project.write(".devcontainer.json", definition.to_string());
    let install = "mkdir deps; date +%s > deps/stamp; cp deps/stamp ~";
    define(
        json!({ "image": BUSYBOX, "remoteEnv": { "PATH": "${containerEnv:PATH}:/more" }, "postCreateCommand": install }),
    );
    project.write(".gitignore", "deps/");
    let script = "cmp deps/stamp ~/stamp; echo $(whoami) $USER $(git log --format=%s) $(echo $PATH | grep -o bin:/more); echo poison > deps/stamp";
    for setup in ["setup miss", "setup hit"] {
        let status = project.run(&format!("set -e; {script}"), 0);
        assert_eq!(
            (&status["result"], preparations(&status)),
            (&json!("hexfleet hexfleet first bin:/more"), json!([[setup]]))
        );
    }
    define(json!({ "image": BASE_IMAGE }));
    assert_mentions(
        text(&project.run("claude --version; codex --version", 0)["result"]),
        &["Claude Code", "codex"],
    );

    define(json!({ "build": { "dockerfile": "Dockerfile" } }));
    assert_mentions(
        text(&project.run("", 1)["why"]),
        &["pods cannot", "build the image elsewhere"],
    );
    sandbox(&project, "dockerfile: Dockerfile");
    assert_mentions(
        &project.refusal(&["run", "g", "-p", ""]),
        &["in a pod", "build the image elsewhere"],
    );
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn an_acp_agents_conversation_goes_on_in_a_later_pod() {
    let _machine = whole_machine();
    let secrets = json!({ "MOCK_KEY": { "name": "keys", "key": "CODEX_API_KEY" } });
    let runner = json!({ "replicas": 1, "image": ACP_IMAGE, "secrets": secrets });
    let release = Release::install(
        "acp",
        &json!({ "coordinator": { "replicas": 1 }, "runnerDefaults": runner }),
    );
    let visit = |said: &str| json!([{ "shell": "hostname >> pods" }, { "text": said }]);
    let model = Model::at(
        NODE,
        &json!([
            { "match": "I was here", "steps": visit("VERDICT: stop") },
            { "match": "THE-TASK", "steps": visit("I was here.\nVERDICT: again") },
        ]),
    );
    let project = release.project();
    model.serve_all_agents(&project, "");
    project.graph(
        "a: {agent: {role: vibe, prompt: '{{prompt}} {{a.result}}', context: continue, may_propose: [again, stop]}, on: {again: a, stop: end}}",
    );
    let status = project.run("THE-TASK", 0);

    assert_eq!(column(&status, "notes"), json!([[], []]));
    assert_eq!(column(&status, "usage/tokens"), json!([300, 300]));
    assert_mentions(&shown(&model.last_request("I was here"), "assistant"), &["I was here."]);
    assert_eq!(project.after_apply("last", "sort -u pods | wc -l"), "2\n");
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn claude_reaches_its_model_from_a_pod_with_no_network_and_no_key() {
    let _machine = whole_machine();
    let search =
        "grep -lsa 'dummy-anthropic-ke[y]' /proc/[0-9]*/environ | wc -l | sed 's/^/keys: /'";
    let model = Model::at(
        NODE,
        &json!([{ "match": "THE-TASK", "steps": [{ "shell": search }, { "text": "Done." }] }]),
    );
    let providers = json!({ "anthropic": { "name": "keys", "url": model.url } });
    let runner = json!({ "replicas": 1, "image": AGENT_IMAGE, "providers": providers });
    let release = Release::install(
        "gateway",
        &json!({ "coordinator": { "replicas": 1 }, "runnerDefaults": runner }),
    );
    let project = release.project();
    project
        .one_agent("claude", "")
        .budget("tokens: 9000")
        .write(".hex/config.yaml", "sandbox: {network: none}");
    let run = project.detach("THE-TASK");
    // This cluster enforces no policy, so a route cuts the pod off.
    let address = release.pod_of(&project.status(&run))["status"]["podIP"].clone();
    project.sh(&format!("PATH=$PATH:/usr/sbin; ip route add blackhole {}", text(&address)));
    assert_eq!(project.wait(&run, 0)["usage"]["total"]["tokens"], 340);
    let request = model.last_request("THE-TASK");
    assert_eq!(
        (shown(&request, "tool_result").trim(), text(&request["key_ends"])),
        ("keys: 0", "hropic-key")
    );
    release.has_no_attempts_left();
}
