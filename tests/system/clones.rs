//! Getting a run's files to the fleet: `--repo`, uploads that build on earlier ones, and moved runs.

use serde_json::json;

use crate::rig::*;

#[test]
fn a_runner_clones_a_private_repository_and_its_config_comes_from_the_ref() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, author) = (fleet.runner("only", &["--image", BASE_IMAGE]), Project::new());
    author.write(".hex/graphs/own.yaml", "{name: own, entry: a, nodes: {a: {command: {check: which}, on: {passed: end}}, end: {terminal: succeeded}}}");
    author.sh(
        "for branch in main next; do git checkout -qB $branch
           echo \"checks: {which: [sh, -c, 'echo $branch > out; git log --oneline | wc -l >> out']}\" > .hex/config.yaml
           git add -A; git commit -qm $branch
         done; git checkout -q main; git clone -q --bare . ~/app.git; git -C ~/app.git update-server-info",
    );
    let home = author.home().to_owned();
    let site =
        Site::start(move |asked| match asked.headers.get("authorization").map(String::as_str) {
            // alice:dummy-password
            Some("Basic YWxpY2U6ZHVtbXktcGFzc3dvcmQ=") => {
                let path = asked.line["GET /".len()..].split('?').next().unwrap();
                std::fs::read(home.join(path)).map_or((404, Vec::new()), |file| (200, file))
            }
            _ => (401, Vec::new()),
        });
    let (url, [alice, bob]) = (
        format!("{}/app.git", site.url()),
        ["alice", "bob"].map(|name| fleet.person(name, "member")),
    );
    alice.sh(&format!("rm -rf .git; echo http://alice:dummy-password@127.0.0.1:{} | $HEXFLEET secret set GIT_CREDENTIALS", site.port));

    alice.json(&["run", "own", "--repo", &url, "--ref", "next"]);
    assert_mentions(text(&alice.json(&["diff", "last"])["diff"]), &["+next\n+3\n"]);
    alice.write(
        "tasks.csv",
        format!("prompt,name,repo,ref\nx,default,{url},\nx,again,{url},\nx,other,{url},next\n"),
    );
    alice.json(&["batch", "own", "--tasks", "tasks.csv"]);
    assert_mentions(text(&alice.json(&["diff", "default"])["diff"]), &["+main\n+2\n"]);
    assert_eq!(alice.json(&["runs"])["runs"].as_array().unwrap().len(), 4);
    assert_eq!(site.asked().iter().filter(|asked| asked.line.ends_with("/HEAD")).count(), 3);

    assert_mentions(
        &alice.refusal(&["run", "own", "--repo", &url, "--ref", "nowhere"]),
        &["no branch, tag or commit \"nowhere\""],
    );
    assert_mentions(
        &bob.refusal(&["run", "own", "--repo", &url]),
        &["cannot clone", "GIT_CREDENTIALS"],
    );
    let on_disk = author.root().display().to_string();
    assert_mentions(
        &bob.refusal(&["run", "own", "--repo", &on_disk]),
        &["only has no --allow-repo"],
    );
    fleet.project().json(&["run", "own", "--repo", &on_disk]);
}

#[test]
fn a_submodule_is_cloned_only_if_it_is_allowed_too() {
    let _machine = shared_machine();
    let (fleet, library) = (Fleet::start(), Project::new());
    let project = fleet.project();
    let [app, lib] = [&project, &library].map(|project| project.root().display().to_string());
    project.one_script().sh(&format!(
        "git -c protocol.file.allow=always submodule -q add {lib} lib; git commit -qm lib"
    ));
    let run = ["run", "g", "-p", "cat lib/notes.txt", "--repo", &app];

    let strict = fleet.runner("strict", &["--allow-repo", &app]);
    assert_mentions(&project.refusal(&run), &[&lib, "--allow-repo"]);
    drop(strict);
    let _runner =
        fleet.runner("wide", &["--allow-repo", &format!("{app},{}/*", library.home().display())]);
    project.json(&["runners", "drain", "strict"]);
    assert_eq!(project.json(&run)["result"], "start");
}

#[test]
fn a_new_commit_costs_only_its_own_upload_even_from_anothers_checkout() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, [alice, bob]) = (
        fleet.runner("only", &["--image", BASE_IMAGE]),
        ["alice", "bob"].map(|name| fleet.person(name, "member")),
    );
    alice.sh("head -c 4000000 /dev/urandom > large; git add -A; git commit -qm large; git remote add origin host:app");
    bob.sh(&format!(
        "rm -rf .git ./*; git clone -q {} .; git remote set-url origin https://host/app.git",
        alice.root().display()
    ));
    let stored = || {
        alice
            .sh(&format!("du -sb {}/jetstream | cut -f1", fleet.dir().display()))
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    alice.run("true", 0);

    let before = stored();
    for (project, commits) in [(&alice, "3"), (&bob, "3"), (&alice, "4")] {
        project.sh("echo $HOME >> notes.txt; git commit -qam more; echo unsaved > draft");
        let status =
            project.run("git fsck --no-dangling && test -f draft && git rev-list --count HEAD", 0);
        assert_eq!(status["result"], commits);
    }
    assert!(before > 4_000_000 && stored() - before < 200_000, "{before} became {}", stored());
}

#[test]
fn a_paused_local_run_moves_to_the_fleet_with_its_files_and_conversation() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let model = Model::start(&json!([
        { "match": "operator's answer", "steps": [{ "shell": "cat made" }, { "text": "VERDICT: finish" }] },
        { "match": "Remember:", "steps": [{ "shell": "echo at home > made" }, { "text": "The word is quince.\nVERDICT: ask" }] },
    ]));
    let project =
        Model::KEYS.iter().fold(Project::new(), |project, (name, value)| project.with(name, value));
    let project = project.with("HEXFLEET_TOKEN", &fleet.token("alice", "member"));
    project.write(".hex/config.yaml", model.config());
    project.graph(
        "a: {agent: {role: claude, prompt: 'Remember: {{b.result}}', context: continue, may_propose: [ask, finish]}, on: {ask: b, finish: end}}
         b: {human: {prompt: 'And?'}, on: {done: a}}",
    );
    let run = project.detach("");
    project.status_when(&run, |status| status["question"] == "And?");
    assert_mentions(
        &project.refusal(&["resume", &run, "--server", &fleet.server]),
        &["`pause` it first"],
    );
    project.json(&["pause", &run]);
    project.json(&["respond", &run, "second"]);
    project.hexfleet(&["wait", &run]).exits(6);

    let _runner = fleet.agent_runner("only", &[]);
    project.json(&["resume", &run, "--server", &fleet.server]);
    let there = fleet.project().status(&run);
    assert_eq!(
        (column(&there, "runner"), &there["owner"]),
        (json!(["local", "only"]), &json!("alice"))
    );
    let request = model.last_request("operator's answer");
    assert_mentions(
        &(shown(&request, "assistant") + &shown(&request, "tool_result")),
        &["quince", "at home"],
    );
    assert_mentions(text(&project.status(&run)["why"]), &["moved to the fleet", &fleet.server]);
}

#[test]
fn a_move_that_was_cut_short_leaves_one_live_copy() {
    let _machine = shared_machine();
    let (fleet, project) = (Fleet::start(), Project::new().with("HEXFLEET_TOKEN", TOKEN));
    let run = project.graph("a: {human: {prompt: 'Go?'}, on: {done: end}}").detach("");
    project.sh(&format!("$HEXFLEET pause {run}; $HEXFLEET respond {run} yes"));
    eventually("its driver to leave", || {
        project
            .command(HEXFLEET)
            .args(["export", &run, "-o", "../run"])
            .output()
            .ok()
            .filter(|ended| ended.status.success())
    });
    project.json(&["import", "../run", "--server", &fleet.server]);
    project.json(&["resume", &run, "--server", &fleet.server]);
    assert_mentions(text(&project.status(&run)["why"]), &["moved to the fleet"]);
}
