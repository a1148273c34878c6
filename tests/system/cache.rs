//! `sandbox.cache`, and `sandbox.keep` on copies.

use serde_json::{Value, json};

use crate::rig::*;

/// It notes each time that it has run, on top of whatever it started from.
const SETUP: &str = "mkdir -p deps; cat lock >> deps/installed; date +%N$RANDOM > deps/stamp; cp deps/stamp ~/stamp";
const SHOW: &str = "echo $(cat deps/installed deps/stamp)";

/// For each attempt, its builds and `setup`s.
pub(crate) fn preparations(status: &Value) -> Value {
    let told = |done: &Value| format!("{} {}", text(&done["kind"]), text(&done["result"]));
    let of_attempt = |all: &Value| Value::from_iter(all.as_array().unwrap().iter().map(told));
    column(status, "preparations").as_array().unwrap().iter().map(of_attempt).collect()
}

pub(crate) fn cached(project: &Project, setup: &str, more: &str) {
    let sandbox =
        format!("cache: true, setup: [sh, -ec, {}], setup_inputs: [lock], {more}", json!(setup));
    project.one_script().write(".hex/config.yaml", format!("sandbox: {{{sandbox}}}"));
    project.write(".gitignore", "deps/\n.env\n");
    project.write("lock", "v1\n");
}

/// Runs `g`. Returns its result, and what came of its first attempt's `setup`.
#[track_caller]
pub(crate) fn run(project: &Project, script: &str, flags: &[&str]) -> (String, String) {
    let ended =
        project.hexfleet(&[&["run", "g", "--json", "-p", script], flags].concat()).exits(0).json();
    let status = project.status(text(&ended["run_id"]));
    let setup = text(&preparations(&status)[0][0]).replace("setup ", "");
    (status["result"].as_str().unwrap_or_default().to_owned(), setup)
}

fn entries(project: &Project, runner: &str, count: usize) -> Value {
    project.runner_when(runner, |runner| runner["cache"].as_array().unwrap().len() == count)["cache"].clone()
}

/// With an overlay, and with copies.
pub(crate) fn on_each_executor(test: impl Fn(&Fleet, &Project, bool)) {
    let _machine = shared_machine();
    for executor in ["docker", "process"] {
        let fleet = Fleet::start();
        let _runner = fleet.runner("only", &["--executor", executor, "--slots", "4"]);
        test(&fleet, &fleet.project(), executor == "docker");
    }
}

#[test]
fn a_run_that_poisons_its_dependencies_affects_no_other() {
    on_each_executor(|fleet, project, is_confined| {
        cached(project, SETUP, "");
        let (first, setup) = run(
            project,
            &format!("{SHOW}; echo poison > deps/installed; rm deps/stamp; echo poison > ~/stamp"),
            &[],
        );
        assert!(first.starts_with("v1 ") && setup == "miss", "{first} {setup}");
        assert_eq!(
            run(project, &format!("{SHOW}; mv deps gone; rm -r gone; test ! -e deps"), &[]),
            (first.clone(), "hit".to_owned())
        );
        assert_eq!(run(project, SHOW, &[]).0, first);
        if is_confined {
            run(project, "cmp ~/stamp deps/stamp", &[]);
        }
        assert_eq!(project.status("last")["left_out"], json!([]));
        assert_mentions(
            &project.sh("$HEXFLEET status last"),
            &["att_1: setup came from the cache"],
        );
        assert_eq!(entries(project, "only", 1)[0]["owner"], "admin");
        assert_mentions(&project.sh("$HEXFLEET runners"), &["CACHE ENTRY"]);
        let metrics = get(&format!("{}/metrics", fleet.server)).unwrap().1;
        let hits = format!("hexfleet_cache_hits_total {}", 2 + u8::from(is_confined));
        assert_mentions(
            &metrics,
            &[
                &hits,
                "hexfleet_setup_seconds_count{result=\"miss\"} 1",
                "hexfleet_attempt_seconds_count{kind=\"agent\"}",
            ],
        );
    });
}

#[test]
fn a_changed_lock_file_is_noticed_and_an_agents_own_makes_no_entry() {
    on_each_executor(|_, project, _| {
        cached(project, SETUP, "");
        run(project, "true", &[]);
        project.write("lock", "v2\n");
        let (second, setup) = run(project, SHOW, &[]);
        assert!(second.starts_with("v1 v2 ") && setup == "updated", "{second} {setup}");

        project.graph(
            "a: {agent: {prompt: 'echo v3 > lock; echo poison >> deps/installed'}, on: {done: b}}
             b: {agent: {prompt: 'touch deps/kept'}, on: {done: c}}
             c: {agent: {prompt: 'cat deps/installed deps/kept'}, on: {done: end}}",
        );
        let status = project.run("", 0);
        assert_eq!(
            (&status["result"], preparations(&status)),
            (&json!("v1\nv2\nv3"), json!([["setup hit"], ["setup updated"], []]))
        );
        project.one_script().write("lock", "v3\n");
        assert_eq!(run(project, "true", &[]).1, "updated");

        let (renewed, setup) = run(project, SHOW, &["--no-cache"]);
        assert!(renewed.starts_with("v3 ") && setup == "miss", "{renewed} {setup}");
        assert_eq!(run(project, SHOW, &[]), (renewed, "hit".to_owned()));
        entries(project, "only", 3);
    });
}

#[test]
fn a_build_tool_never_takes_an_entrys_files_for_newer_than_an_agents_edit() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let project = fleet.project();
    let make = "test deps/built -nt notes.txt || cp notes.txt deps/built";
    cached(&project, &format!("mkdir -p deps; {make}; sleep 1; touch deps/built"), "");
    let _runners = ["a", "b"].map(|name| fleet.runner(name, &["--label", &format!("is={name}")]));
    project.graph(&format!(
        "a: {{agent: {{prompt: 'echo edited > notes.txt; touch dirty'}}, on: {{done: b}}, sandbox: {{labels: {{is: a}}}}}}
         b: {{agent: {{prompt: '{make}; cat deps/built'}}, on: {{done: end}}, sandbox: {{labels: {{is: b}}}}}}"
    ));
    assert_eq!(project.run("", 0)["result"], "edited");
    // The second runner first met the run after the edit, and made its entry on the first files.
    project.graph(
        "a: {agent: {prompt: 'cat deps/built'}, on: {done: end}, sandbox: {labels: {is: b}}}",
    );
    assert_eq!(run(&project, "", &[]), ("start".to_owned(), "hit".to_owned()));
}

#[test]
fn runs_that_arrive_together_wait_for_one_setup_and_so_do_their_deliveries() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "4"));
    cached(&project, &format!("{}; {SETUP}; echo >> ~/setups", gate.in_bash()), "");
    project.graph(
        "a: {agent: {prompt: '{{prompt}}'}, on: {done: b}}
         b: {command: {run: [test, -s, deps/stamp]}, on: {passed: end}}",
    );
    project.with_origin().sh("echo 'accept: {require: [b.passed]}' >> ~/.config/hex/graphs/g.yaml");
    let start = |n| {
        text(
            &project.json(&[
                "run",
                "g",
                "--detach",
                "--deliver",
                "branch",
                "-p",
                &format!("touch {n}"),
            ])["run_id"],
        )
        .to_owned()
    };
    let first = start(0);
    let held = gate.arrival();
    let others = [1, 2].map(start);
    for run in &others {
        eventually("a run to wait", || {
            project
                .sh(&format!("$HEXFLEET logs {run} --full 2>&1"))
                .contains("waiting for another run's `setup`")
                .then_some(())
        });
    }
    drop(held);
    for run in others.iter().chain([&first]) {
        assert!(project.wait(run, 0)["delivered"].is_object());
    }
    assert_eq!(fs_err::read_to_string(fleet.dir().join("setups")).unwrap(), "\n");
}

#[test]
fn an_entry_is_shared_only_if_a_runner_fetched_the_default_branch() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let _runner = fleet.quick_runner("only", "2");
    let [ann, ben] = ["ann", "ben"].map(|name| fleet.person(name, "member"));
    cached(&ann, SETUP, "");
    ann.with_origin().sh(
        "git checkout -qb topic; echo topic > lock; git commit -qam topic; git push -q origin topic; git checkout -q main",
    );
    let url = ann.home().join("team/app.git").display().to_string();
    let at = |who: &Project, reference: &str| {
        let (shown, setup) =
            run(who, "echo $(cat deps/installed)", &["--repo", &url, "--ref", reference]);
        format!("{setup}: {shown}")
    };

    assert_eq!(run(&ann, "true", &[]).1, "miss");
    assert_eq!(at(&ann, "topic"), "updated: v1 topic");
    // What Ann has made is neither found by Ben, nor the start of a shared entry.
    assert_eq!(at(&ben, "topic"), "miss: topic");
    assert_eq!(at(&ann, "main"), "miss: v1");
    assert_eq!(at(&ben, "main"), "hit: v1");
    let mut owners = Vec::from_iter(
        each(&entries(&ann, "only", 4), "owner").as_array().unwrap().iter().map(Value::to_string),
    );
    owners.sort();
    assert_eq!(owners, ["\"ann\"", "\"ann\"", "\"ben\"", "null"]);

    // A client cannot claim that its files were fetched.
    let events = ben.sh("$HEXFLEET events last --json");
    let mut new = events.lines().next().unwrap().parse::<Value>().unwrap()["events"][0].clone();
    assert_eq!(new["fetched"]["url"], url);
    new["id"] = uuid::Uuid::new_v4().to_string().into();
    let request = http()
        .post(format!("{}/v1/runs", fleet.server))
        .bearer_auth(fleet.token("dan", "member"))
        .json(&new);
    let created: Value = block_on(async { request.send().await.unwrap().json().await.unwrap() });
    assert_eq!(preparations(&ann.wait(text(&created["run_id"]), 0)), json!([["setup miss"]]));

    let upload = json!({ "graph": "g", "tasks": [{ "prompt": "true" }], "uploaded": [new], "no_baseline": true });
    let request = http()
        .post(format!("{}/v1/launches/batch", fleet.server))
        .bearer_auth(fleet.token("eve", "member"));
    let launched =
        block_on(async { request.json(&upload).send().await.unwrap().text().await.unwrap() });
    assert!(launched.contains("launch"), "{launched}");
    assert_eq!(entries(&ann, "only", 6)[0]["owner"], "eve");
}

#[test]
fn a_setup_with_a_secret_keeps_no_home_and_no_file_that_holds_the_value() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    fleet.set("NPM_TOKEN", "npm-of-the-team");
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--secret", "NPM_TOKEN"]));
    cached(&project, &format!("{SETUP}; echo $NPM_TOKEN > ~/.npmrc"), "secrets: [NPM_TOKEN]");
    for setup in ["miss", "hit"] {
        assert_eq!(
            run(&project, "ls -A ~ | grep -c npmrc || true", &[]),
            ("0".to_owned(), setup.to_owned())
        );
    }
    cached(
        &project,
        &format!("{SETUP}; echo url=$NPM_TOKEN > deps/origin"),
        "secrets: [NPM_TOKEN]",
    );
    assert_eq!(run(&project, "cat deps/origin", &[]).0, "url=[secret NPM_TOKEN]");
    assert_mentions(
        &column(&project.status("last"), "notes").to_string(),
        &["not cached, since the secret NPM_TOKEN is in deps/origin"],
    );
    assert_eq!(
        project
            .sh(&format!("grep -rl npm-of-the-team {}/only/cache || true", fleet.dir().display())),
        ""
    );
}

#[test]
fn a_failed_setup_leaves_no_entry_and_a_damaged_one_is_made_again() {
    on_each_executor(|fleet, project, _| {
        cached(project, "mkdir deps; seq 1 3000; echo no such package; exit 3", "");
        let failed = project.run("touch agent-ran", 1);
        assert_mentions(
            text(&failed["why"]),
            &["`setup` exited with code 3", "3000\nno such package", "The command was: mkdir deps"],
        );
        assert_eq!(
            (preparations(&failed), &failed["has_changes"]),
            (json!([["setup failed"]]), &json!(false))
        );
        assert!(!fleet.dir().join("only/cache/entries").exists());

        // This cannot run on top of what it has left.
        cached(project, &format!("mkdir deps; {SETUP}"), "");
        run(project, "true", &[]);
        project.sh(&format!(
            "cd {}/only/cache/entries/*; : > files/deps/installed",
            fleet.dir().display()
        ));
        assert_eq!(run(project, "cat deps/installed", &[]), ("v1".to_owned(), "miss".to_owned()));
        project.write("lock", "v2\n");
        assert_eq!(run(project, "cat deps/installed", &[]), ("v2".to_owned(), "miss".to_owned()));
    });
}

#[test]
fn what_setup_changes_outside_ignored_files_is_there_on_a_hit_too() {
    on_each_executor(|_, project, _| {
        cached(project, &format!("{SETUP}; echo generated > version.txt"), "");
        for _ in 0..2 {
            assert_eq!(run(project, "cat version.txt", &[]).0, "generated");
        }
        let status = project.status("last");
        assert_eq!(preparations(&status), json!([["setup hit", "setup ran"]]));
        assert_mentions(
            &column(&status, "notes").to_string(),
            &["commit them as it leaves them: version.txt"],
        );
    });
}

#[test]
fn entries_count_toward_max_disk_and_the_least_recently_used_goes() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--max-disk", "50m"]));
    cached(
        &project,
        "mkdir -p deps; head -c 15000000 /dev/urandom > deps/$(cat lock); ls deps/* | grep -v $(cat lock) | xargs rm -f",
        "",
    );
    let with = |lock: &str| {
        project.write("lock", lock);
        run(&project, "true", &[]).1
    };
    assert_eq!([with("aa"), with("bb"), with("aa")], ["miss", "updated", "hit"]);
    let [newest, oldest] = [0, 1].map(|place| entries(&project, "only", 2)[place]["key"].clone());
    project.sh(&format!("head -c 25000000 /dev/urandom > {}/only/ballast", fleet.dir().display()));
    assert_eq!(entries(&project, "only", 1)[0]["key"], newest, "{oldest} was to go");
    assert_eq!(with("aa"), "hit");
}

#[test]
fn an_entry_that_overfills_the_disk_counts_against_the_attempt_that_holds_it() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, mut runner) = (fleet.project(), fleet.runner("only", &["--max-disk", "15m"]));
    cached(&project, "mkdir -p deps; head -c 20971520 /dev/urandom > deps/big", "");
    project.hexfleet(&["run", "g", "--detach", "-p", "sleep 600"]).exits(0);
    runner.wait_for("it took 20.");
    project.hexfleet(&["cancel", "last"]).exits(0);
}

#[test]
fn a_local_drive_installs_once_and_each_copy_tests_itself_with_the_users_kept_files() {
    let _machine = shared_machine();
    let project = Project::new();
    // An editable install, as pip makes one: a script and a `.pth` with absolute paths.
    let setup = "echo >> ~/setups; python3 -m venv --without-pip deps; echo $PWD/src > $(echo deps/lib/*/site-packages)/app.pth
        printf '#!%s\\nimport app, sys; print(app.__file__, sys.prefix); sys.exit(app.BROKEN)' $PWD/deps/bin/python > deps/bin/check; chmod +x deps/bin/check";
    cached(&project, setup, "keep: [.env]");
    project.write(".gitignore", "deps/\n.env\n__pycache__/\n");
    project.write("src/app.py", "BROKEN = 0\n");
    project.write(".env", "mine\n");
    let check = r#"test \"$(deps/bin/check)\" = \"$PWD/src/app.py $PWD/deps\" && deps/bin/check && grep -q mine .env"#;
    project.graph(&format!(
        "a: {{agent: {{prompt: '{{{{prompt}}}}'}}, on: {{done: b}}}}
         b: {{command: {{run: [sh, -c, \"{check}\"]}}, on: {{passed: end}}}}"
    ));
    project.sh("echo 'accept: {require: [b.passed]}' >> ~/.config/hex/graphs/g.yaml");
    for (name, script) in [
        ("a", "touch a"),
        ("b", "echo agents > .env.new; touch b"),
        ("c", "echo BROKEN = 1 > src/app.py"),
    ] {
        project.write(
            &format!(".hex/backlog/{name}.md"),
            format!("---\ngraph: g\n---\n{script}\nexit\n"),
        );
    }
    project.with_origin();

    let ended = project.hexfleet(&["drive", "--all", "--json"]).exits(1).json();
    assert_eq!(each(&ended["stories"], "state"), json!(["done", "done", "blocked"]), "{ended}");
    let branch = text(&ended["stories"][0]["delivered"]["branch"]);
    assert!(!project.at_origin(&format!("ls-tree -r --name-only {branch}")).contains(".env"));
    assert_eq!(project.sh("cat ~/setups"), "\n");

    project.sh("$HEXFLEET prune --all --yes 2> /dev/null || $HEXFLEET prune --all");
    assert_eq!(project.sh("find ~/.local/state -name app.pth"), "");
}

#[test]
fn kept_files_reach_a_worktree_and_a_delivery_gets_them_as_the_user_had_them() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write(".hex/config.yaml", "sandbox: {keep: [.env]}");
    project.write(".gitignore", ".env\n");
    project.one_script().with_origin();
    for content in ["first", "second"] {
        project.write(".env", content);
        assert_eq!(
            project.json(&["run", "g", "--worktree", "-p", "cat .env; echo agents > .env; exit"])["result"],
            content
        );
    }

    let delivers = |check: &str, code: i32| {
        project.write(".env", "users\n");
        project.graph(&format!("a: {{agent: {{prompt: 'echo agents >> .env; date +%N > work; exit'}}, on: {{done: b}}}}\nb: {{command: {{run: [grep, {check}, .env]}}, on: {{passed: end}}}}"));
        project.sh("echo 'accept: {require: [b.passed]}' >> ~/.config/hex/graphs/g.yaml");
        project
            .hexfleet(&["run", "g", "--worktree", "--deliver", "branch", "--json"])
            .exits(code)
            .json()
    };
    let branch = delivers("users", 0)["delivered"]["branch"].clone();
    assert_eq!(project.at_origin(&format!("diff --name-only main {}", text(&branch))), "work\n");
    assert_mentions(text(&delivers("agents", 1)["why"]), &["fails on a clean copy"]);
}
