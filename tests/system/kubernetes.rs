//! The chart on a real cluster. `make test-kube` runs these.

use serde_json::json;

use crate::rig::*;

#[test]
#[ignore = "needs a cluster"]
fn the_defaults_install_under_the_restricted_level_and_pass_their_test() {
    let _machine = whole_machine();
    let release = Release::install("defaults", &json!({}));
    assert_mentions(&release.helm("test hexfleet --logs"), &["its change came back"]);
    let rights = "auth can-i --as system:serviceaccount:defaults:hexfleet-runner";
    assert_eq!(release.kubectl(&format!("{rights} create pods")), "yes\n");
    assert_eq!(release.kubectl(&format!("{rights} list pods --all-namespaces || true")), "no\n");
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn claude_and_codex_critique_in_pods_and_a_conversation_goes_on_in_a_later_one() {
    let _machine = whole_machine();
    let model = Model::at(
        NODE,
        &json!([
            { "match": "Now it adds", "steps": [{ "shell": "sh test.sh" }, { "text": "VERDICT: approved" }] },
            { "match": "Only right for two and two", "steps": [
                { "shell": "sed -i 's/\\*/+/' add.sh; hostname >> pods" },
                { "text": "Now it adds.\nVERDICT: ready_for_review" },
            ] },
            { "match": "Review the work", "steps": [
                { "shell": "git diff" },
                { "text": "Only right for two and two.\nVERDICT: changes_requested" },
            ] },
            { "match": "Your task:", "steps": [
                { "shell": "sed -i 's/ - / * /' add.sh; hostname >> pods" },
                { "text": "It multiplies now.\nVERDICT: ready_for_review" },
            ] },
        ]),
    );
    let secrets =
        json!({ "ANTHROPIC_API_KEY": { "name": "keys" }, "CODEX_API_KEY": { "name": "keys" } });
    let release = Release::install(
        "agents",
        &json!({ "runnerDefaults": { "image": AGENT_IMAGE, "secrets": secrets } }),
    );
    let project = release.project();
    project.write("add.sh", "echo $(($1 - $2))\n");
    project.write(
        "test.sh",
        "test $(sh add.sh 2 2) = 4 && test $(sh add.sh 2 3) = 5 && echo passes\n",
    );
    project.write(".hex/config.yaml", model.config());
    project.sh("git add -A; git commit -qm 'Add numbers'");

    project.hexfleet(&["run", "critique-loop", "-p", "Make test.sh pass"]).exits(0);
    assert_eq!(
        column(&project.status("last"), "signal"),
        json!(["ready_for_review", "changes_requested", "ready_for_review", "approved"])
    );
    assert_mentions(
        &shown(&model.last_request("Review the work"), "tool_result"),
        &["+echo $(($1 * $2))"],
    );
    assert_mentions(
        &shown(&model.last_request("Only right for two and two"), "assistant"),
        &["It multiplies now."],
    );
    assert_eq!(
        project.after_apply("last", "sh test.sh; sort -u pods | grep -c hexfleet-attempt-"),
        "passes\n2\n"
    );
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn twenty_runs_outlive_lost_pods_and_an_upgrade() {
    let _machine = whole_machine();
    let values =
        json!({ "nats": { "replicas": 3 }, "runnerDefaults": { "slots": 3, "grace": "5s" } });
    let release = Release::install("storm", &values);
    let (project, gate, token) = (release.project(), Gate::at(NODE), release.token());
    project.graph(&format!(
        "a: {{agent: {{prompt: 'echo {{{{prompt}}}} >> steps; exit'}}, on: {{done: b}}}}
         b: {{agent: {{prompt: '{} || true; echo second >> steps; exit'}}, on: {{done: c}}}}
         c: {{agent: {{prompt: 'echo third >> steps; exit'}}, on: {{done: end}}}}",
        gate.in_busybox()
    ));
    let runs: Vec<_> = (0..20).map(|n| project.detach(&format!("run-{n}"))).collect();
    // No run gets past the gate until it closes, so each fault meets all twenty.
    let mut held: Vec<_> = (0..6).map(|_| gate.arrival()).collect();

    let leads = |pod: &serde_json::Value| {
        let metrics = get(&format!("http://{}:7420/metrics", text(&pod["status"]["podIP"])));
        metrics.is_some_and(|(_, metrics)| metrics.contains("\nhexfleet_leader 1"))
    };
    let at_once = "--force --grace-period 0";
    release.delete(
        &eventually("a leader", || release.pods("coordinator").into_iter().find(leads)),
        at_once,
    );
    release.delete(&release.pods("attempt")[0], "");
    held.push(gate.arrival());
    release.delete(&release.pods("runner")[0], at_once);
    release.delete(&release.pods("nats")[0], at_once);
    held.extend((0..3).map(|_| gate.arrival()));

    let before = each(&json!(release.pods("runner")), "metadata/name");
    release.helm("upgrade hexfleet $CHART --reuse-values --set patience=6m --wait");
    held.push(gate.arrival());
    assert_eq!(release.token(), token);
    drop((gate, held));

    for (n, run) in runs.iter().enumerate() {
        let status = project.wait(run, 0);
        let last = &status["history"].as_array().unwrap().last().unwrap()["runner"];
        assert!(!before.as_array().unwrap().contains(last), "{last} outlived the upgrade");
        assert_eq!(
            project.after_apply(run, "cat steps; rm steps"),
            format!("run-{n}\nsecond\nthird\n")
        );
    }
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn the_conformance_cases_pass_in_pods() {
    let _machine = whole_machine();
    let release = Release::install("conformance", &json!({ "runnerDefaults": { "slots": 4 } }));
    // A case may need ten pods in a row, at some seconds each.
    crate::conformance::corpus_passes(&release.project(), &["-j", "6", "--timeout", "120"]);
    release.has_no_attempts_left();
}

#[test]
#[ignore = "needs a cluster"]
fn a_docker_pool_works_beside_one_of_pods() {
    let _machine = whole_machine();
    let dir = tempfile::tempdir().unwrap();
    let pool = json!({ "executor": "docker", "replicas": 1, "labels": { "in": "docker" }, "docker": { "dir": dir.path() } });
    let release =
        Release::install_at("privileged", "pools", &json!({ "runners": { "boxes": pool } }));
    let project = release.project();
    project.graph(
        "a: {agent: {prompt: '{{prompt}}'}, on: {done: end}, sandbox: {labels: {in: docker}}}",
    );
    let status = project.run("ls /.dockerenv > seen", 0);
    assert_eq!(column(&status, "runner"), json!(["hexfleet-runner-boxes-0"]));
    assert_eq!(project.after_apply("last", "cat seen"), "/.dockerenv\n");
}
