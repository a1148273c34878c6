//! The team's config: `team`, the layer that it makes, and `--team-config`.

use serde_json::{Value, json};

use crate::people::audited;
use crate::rig::*;

/// Its one check prints what config calls `who`, and the harness's note.
const GRAPH: &str = "{name: nightly, description: Of the team, entry: a, nodes: {
    a: {command: {check: who}, on: {passed: end}}, end: {terminal: succeeded}}}";

fn saying(word: &str, code: i32) -> String {
    format!("checks: {{who: [sh, -c, 'echo said {word} $(cat ~/note); exit {code}']}}\n")
}

/// Fills `~/team-files`.
fn with_team_files(admin: &Project, config: &str) {
    admin.write("../team-files/config.yaml", config);
    admin.write("../team-files/graphs/nightly.yaml", GRAPH);
    admin.write("../team-files/harness/note", "noted");
}

fn push(admin: &Project) -> Value {
    admin.json(&["team", "push", "../team-files"])
}

/// The rest of the line in which the check of the last run has `said` something.
#[track_caller]
fn said(project: &Project) -> String {
    let logs = project.hexfleet(&["logs", "last", "--full"]).exits(0).stdout();
    let line = logs.lines().rfind(|line| line.contains("said ") && !line.contains("echo"));
    line.unwrap_or_else(|| panic!("{logs}")).split_once("said ").unwrap().1.to_owned()
}

fn versions(project: &Project) -> Value {
    each(&project.json(&["team", "history"])["versions"], "pushed_by")
}

#[test]
fn the_layer_reaches_every_start_on_the_fleet_and_no_local_run() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (admin, _runner) = (fleet.project(), fleet.quick_runner("only", "2"));
    let ann = fleet.person("ann", "member");
    // Under any rule, a person may name only the blobs that they have a right to.
    admin.json(&["access", "set", "git.example.com/*"]);
    with_team_files(&admin, &saying("team", 0));
    push(&admin);
    admin.json(&["prune", "--all"]);

    let listed = ann.json(&["list"]);
    let nightly =
        listed["graphs"].as_array().unwrap().iter().find(|graph| graph["name"] == "nightly");
    assert_eq!(nightly.unwrap()["layer"], "team");
    ann.json(&["validate", "nightly"]);
    let cookie = format!(
        "hexfleet-{}={}",
        fleet.server.rsplit(':').next().unwrap(),
        fleet.token("ben", "member")
    );
    let form = http().get(format!("{}/start", fleet.server)).header("cookie", cookie);
    let form = block_on(async { form.send().await.unwrap().text().await.unwrap() });
    assert_mentions(&form, &[r#"<option value="nightly">"#]);
    let doctor = ann.hexfleet(&["doctor"]).exits(0).stdout();
    assert!(
        doctor.lines().any(|line| line.contains("team") && line.ends_with("version 1")),
        "{doctor}"
    );
    assert_mentions(
        &ann.hexfleet(&["graph", "nightly"]).exits(0).stdout(),
        &["team@1:graphs/nightly.yaml"],
    );
    assert_mentions(
        &ann.refusal(&["run", "nightly", "--local"]),
        &["no graph is called `nightly`"],
    );

    let url = ann.with_origin().home().join("team/app.git").display().to_string();
    for flags in [&[][..], &["--repo", &url]] {
        ann.json(&[&["run", "nightly"], flags].concat());
        assert_eq!(said(&ann), "team noted");
    }
    ann.write("../tasks.txt", "one\n");
    ann.json(&["batch", "nightly", "--tasks", "../tasks.txt"]);
    let story = "{name: story, entry: a, nodes: {a: {agent: {role: teams, prompt: 'touch made; exit'}, on: {done: end}}, end: {terminal: succeeded}}}";
    admin.write("../team-files/graphs/story.yaml", story);
    with_team_files(&admin, &(saying("team", 0) + "workers: {teams: {command: [sh]}}"));
    push(&admin);
    ann.write(".hex/backlog/a.md", "# A\n");
    ann.sh("git add -A; git commit -qm story");
    ann.json(&["drive", "--deliver", "none"]);

    admin.sh("rm ../team-files/graphs/story.yaml");

    // A retry reads the team's config afresh, and a person's own lies on top of it.
    for flags in [&[][..], &["--repo", &url]] {
        with_team_files(&admin, &saying("red", 1));
        push(&admin);
        ann.hexfleet(&[&["run", "nightly"], flags].concat()).exits(1);
        with_team_files(&admin, &saying("green", 0));
        push(&admin);
        ann.json(&["retry", "last"]);
        assert_eq!(said(&ann), "green noted");
    }
    ann.write("../.config/hex/config.yaml", saying("own", 0) + "harness: ''");
    ann.json(&["run", "nightly", "--repo", &url]);
    assert_eq!(said(&ann), "own");
}

#[test]
fn versions_are_kept_audited_and_pulled_and_only_an_admin_makes_one() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (admin, ann) = (fleet.project(), fleet.person("ann", "member"));
    assert_mentions(&ann.refusal(&["team", "pull"]), &["no team's config yet"]);
    with_team_files(&ann, "");
    assert_mentions(&ann.refusal(&["team", "push", "../team-files"]), &["only an admin"]);

    with_team_files(&admin, &saying("one", 0));
    assert_eq!([&push(&admin)["is_new"], &push(&admin)["is_new"]], [true, false]);
    with_team_files(&admin, "chekcs: {}");
    assert_mentions(
        &admin.refusal(&["team", "push", "../team-files"]),
        &["../team-files/config.yaml:1", "`checks`"],
    );
    // The coordinator checks for itself, whatever a client has done.
    let request =
        http().put(format!("{}/v1/team", fleet.server)).bearer_auth(fleet.token("root", "admin"));
    let request = request.json(&json!({ "config": "forges: {git.example.com: {kind: gitea}}" }));
    assert_eq!(block_on(async { request.send().await.unwrap().status() }), 400);

    with_team_files(&admin, &saying("two", 0));
    admin.sh("rm -r ../team-files/harness");
    assert_eq!(push(&admin)["changes"], "changed config.yaml; removed harness/");
    assert_eq!(versions(&ann), json!(["admin", "admin"]));
    assert_mentions(
        &audited(&fleet, &["--action", "pool"]).to_string(),
        &["pushed version 2 of the team's config"],
    );

    admin.json(&["prune", "--all"]);
    ann.json(&["team", "pull", "--version", "1"]);
    assert_eq!(
        ann.sh("cat team/harness/note team/config.yaml"),
        format!("noted{}", saying("one", 0))
    );
    assert_eq!(ann.json(&["team", "pull"])["removed"], json!(["harness/note"]));
    ann.write("team/config.yaml", "# mine");
    assert_mentions(&ann.refusal(&["team", "pull"]), &["config.yaml", "--force"]);
    assert_mentions(&ann.refusal(&["team", "pull", "--version", "9"]), &["no version 9"]);
}

#[test]
fn files_are_loaded_once_for_each_change_and_a_restart_undoes_no_push() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let admin = fleet.project();
    with_team_files(&admin, &saying("files", 0));
    admin.sh("cp -r ../team-files ../mounted");
    fleet.set("HEXFLEET_TEAM_CONFIG", admin.home().join("mounted").to_str().unwrap());
    let restart = |fleet: &mut Fleet| {
        fleet.coordinator.kill();
        fleet.restart_coordinator();
        versions(&admin)
    };
    std::thread::scope(|scope| drop([(); 2].map(|()| scope.spawn(|| drop(fleet.replica())))));
    assert_eq!(restart(&mut fleet), json!([null]));

    with_team_files(&admin, &saying("pushed", 0));
    push(&admin);
    assert_eq!(restart(&mut fleet), json!(["admin", null]));
    assert_mentions(&fleet.coordinator.stderr(), &["version 2 stays"]);

    // Files that catch up with a push are no new version, and count as loaded all the same.
    admin.write("../mounted/config.yaml", saying("pushed", 0));
    assert_eq!(restart(&mut fleet), json!(["admin", null]));
    with_team_files(&admin, &saying("again", 0));
    push(&admin);
    assert_eq!(restart(&mut fleet), json!(["admin", "admin", null]));

    admin.write("../mounted/config.yaml", saying("changed", 0));
    assert_eq!(restart(&mut fleet), json!([null, "admin", "admin", null]));
}

#[test]
fn a_launch_keeps_the_version_that_it_was_asked_for_under_through_a_new_leader() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let admin = fleet.project();
    with_team_files(&admin, &saying("first", 0));
    push(&admin);
    let url = admin.with_origin().home().join("team/app.git").display().to_string();
    let mut waiting = admin.hexfleet(&["run", "nightly", "--repo", &url]);
    waiting.wait_for("cloning waits for");

    with_team_files(&admin, &saying("second", 0));
    push(&admin);
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    let _runner = fleet.quick_runner("only", "1");
    waiting.exits(0);
    assert_eq!(said(&admin), "first noted");
}

#[test]
fn a_fleet_that_lacks_the_route_or_is_out_of_reach_leaves_the_other_layers() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    // Below a path that it does not serve, a coordinator answers as an older one does to this route.
    let older = fleet.project().with("HEXFLEET_SERVER", &format!("{}/older", fleet.server));
    assert_eq!(older.hexfleet(&["validate", "review"]).exits(0).stderr(), "");
    assert_mentions(&older.refusal(&["team", "history"]), &["too old"]);

    let away = fleet.project().with("HEXFLEET_SERVER", &format!("http://{}", closed_port()));
    assert_mentions(
        &away.hexfleet(&["list"]).exits(0).stderr(),
        &["the team's config and graphs are left out"],
    );
}
