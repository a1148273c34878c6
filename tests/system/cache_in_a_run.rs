//! What becomes of an entry of the cache as a run's nodes, agents and delivery change things around it.

use serde_json::json;

use crate::cache::{cached, on_each_executor, preparations, run};
use crate::rig::*;

/// Agents in a row, each with a script and the keys of its own sandbox.
fn in_a_row(project: &Project, nodes: &[(&str, &str)]) {
    let name = |position| match position {
        0 => "a".to_owned(),
        _ if position == nodes.len() => "end".to_owned(),
        _ => format!("n{position}"),
    };
    let node = |(position, (script, sandbox)): (usize, &(&str, &str))| {
        let (own, next) = (name(position), name(position + 1));
        format!(
            "{own}: {{agent: {{prompt: '{script}'}}, sandbox: {{{sandbox}}}, on: {{done: {next}}}}}\n"
        )
    };
    project.graph(&String::from_iter(nodes.iter().enumerate().map(node)));
}

#[test]
fn each_node_has_the_dependencies_of_its_own_setup() {
    on_each_executor(|_, project, _| {
        cached(project, "mkdir -p deps; cp lock deps/$KIND", "env: {KIND: dev}");
        let see = "echo $(ls deps; cat deps/*) >> seen";
        in_a_row(
            project,
            &[
                (see, ""),
                (see, "env: {KIND: prod}"),
                (&format!("{see}; echo v2 > lock"), ""),
                (&format!("{see}; echo v1 > lock"), "cache: false"),
                (&format!("{see}; rm -r deps"), ""),
                (&format!("{see}; cat seen"), ""),
            ],
        );
        assert_eq!(project.run("", 0)["result"], "dev v1\nprod v1\ndev v1\ndev v2\ndev v1\ndev v1");
    });
}

#[test]
fn an_entry_shares_its_folders_with_the_runs_own_files() {
    on_each_executor(|_, project, is_confined| {
        let image = if is_confined { format!("image: '{AGENT_IMAGE}'") } else { String::new() };
        cached(
            project,
            "mkdir -p deps web/deps; tee deps/v web/deps/v < lock",
            &format!("keep: [deps/notes], {image}"),
        );
        project.write("web/page", "");
        in_a_row(
            project,
            &[
                ("touch deps/notes; rm -r web; git checkout web; echo v2 > lock", ""),
                ("git add -f web/deps/v; git commit -qm vendor", ""),
                ("cat deps/notes deps/v web/deps/v", ""),
            ],
        );
        assert_eq!(project.run("", 0)["result"], "v2\nv2");
        assert_mentions(&project.sh("$HEXFLEET diff last"), &["+++ b/web/deps/v"]);
    });
}

#[test]
fn kept_files_and_unnamed_manifests_are_part_of_the_key() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    let setup = "mkdir -p deps; cat .env api/Gemfile.lock lists/prod.in > deps/v";
    let sandbox = json!({ "cache": true, "setup": ["sh", "-c", setup], "keep": [".env"] });
    project.one_script().write(".hex/config.yaml", json!({ "sandbox": sandbox }).to_string());
    project.write(".gitignore", "deps/\n.env\n");
    project.write("requirements.txt", "-r lists/prod.in");
    let with = |env: &str, lock: &str, included: &str| {
        project.write("lists/prod.in", included);
        project.write(".env", env);
        project.write("api/Gemfile.lock", lock);
        let (installed, setup) = run(&project, "cat deps/v", &[]);
        format!("{setup}: {installed}")
    };
    assert_eq!(
        [with("a", "1", "x"), with("b", "1", "x"), with("b", "2", "x"), with("b", "2", "y")],
        ["miss: a1x", "updated: b1x", "updated: b2x", "updated: b2y"]
    );
    assert_eq!(with("a", "1", "x"), "hit: a1x");
}

#[test]
fn an_input_counts_with_all_that_its_links_lead_to() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    let setup = "mkdir -p deps; cat lock via/b vendor/sub/c > deps/v";
    let inputs = ["lock", "via/b", "vendor"];
    let sandbox = json!({ "cache": true, "setup": ["sh", "-c", setup], "setup_inputs": inputs });
    project.one_script().write(".hex/config.yaml", json!({ "sandbox": sandbox }).to_string());
    project.write(".gitignore", "deps/\n");
    project.sh("mkdir real vendor other; printf 1 | tee real/a real/b real/c
        ln -s real/a lock; ln -s real via; ln -s ../other vendor/sub; ln -s ../real/c other/c
        ln -s . other/circle; ln -s nowhere vendor/dangling; ln -s ../../out vendor/outside");
    let after_edit_of = |file: &str| {
        project.write(file, "2");
        let (installed, setup) = run(&project, "cat deps/v", &[]);
        format!("{setup}: {installed}")
    };
    assert_eq!(
        ["notes.txt", "real/a", "real/b", "real/c", "real/other"].map(after_edit_of),
        ["miss: 111", "updated: 211", "updated: 221", "updated: 222", "hit: 222"]
    );
    in_a_row(&project, &[("printf 3 > lock", ""), ("cat deps/v", "")]);
    assert_eq!(project.run("", 0)["result"], "322");
}

#[test]
fn an_agent_hears_of_the_dependency_that_it_got_wrong_and_may_mend_it() {
    on_each_executor(|_, project, _| {
        cached(
            project,
            "grep v lock || { echo no such version; exit 1; }; mkdir -p deps; cp lock deps",
            "",
        );
        project.graph(
            "a: {agent: {prompt: 'echo typo > lock'}, on: {done: check}}
             check: {command: {run: [grep, v2, deps/lock]}, on: {passed: end, failed: mend}}
             mend: {agent: {prompt: 'echo v2 > lock; exit'}, on: {done: check}}",
        );
        let status = project.run("", 0);
        assert_eq!(
            preparations(&status),
            json!([["setup miss"], ["setup failed"], ["setup failed"], ["setup updated"]])
        );
        assert_mentions(
            &project.sh("$HEXFLEET events last --json"),
            &["This did not run, since the run has changed its dependencies", "no such version"],
        );
    });
}

#[test]
fn a_copy_of_the_projects_code_is_installed_again_after_each_edit() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    let install = r#"mkdir -p deps/core-1.dist-info; touch deps/pyvenv.cfg; cp notes.txt deps
        echo '{"dir_info": {}}' > deps/core-1.dist-info/direct_url.json"#;
    cached(&project, install, "");
    in_a_row(&project, &[("echo edited > notes.txt", ""), ("cat deps/notes.txt", "")]);
    let status = project.run("", 0);
    assert_eq!(status["result"], "edited");
    assert_mentions(&column(&status, "notes").to_string(), &["`editable = true`: core-1"]);
}

#[test]
fn a_delivery_does_not_find_a_dependency_that_the_run_has_dropped() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    let install =
        "test -e .env; mkdir -p ~/.local ~/.npm; touch ~/.local/$(cat lock) ~/.npm/$(cat lock)";
    cached(&project, install, "keep: [.env]");
    project.write(".env", "");
    // The check fails only where the package is not installed, and its download has been kept.
    project.graph(
        "a: {agent: {prompt: 'echo v2 > lock; exit'}, on: {done: b}}
         b: {command: {run: [sh, -c, 'test -e ~/.local/v1 || test ! -e ~/.npm/v1']}, on: {passed: end}}",
    );
    project.with_origin().sh("echo 'accept: {require: [b.passed]}' >> ~/.config/hex/graphs/g.yaml");
    let ended = project.hexfleet(&["run", "g", "--deliver", "branch", "--json"]).exits(1).json();
    assert_mentions(text(&ended["why"]), &["fails on a clean copy"]);
}

#[test]
fn a_delivery_does_not_find_a_dependency_that_was_dropped_before_the_run() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    cached(&project, "mkdir -p deps; touch deps/$(cat lock)", "");
    run(project.with_origin(), "true", &[]);
    project.write("lock", "v2");
    assert_eq!(run(&project, "echo $(ls deps)", &[]), ("v1 v2".to_owned(), "updated".to_owned()));

    project.graph(
        "a: {agent: {prompt: 'touch work; exit'}, on: {done: b}}
         b: {command: {run: [test, -e, deps/v1]}, on: {passed: end}}",
    );
    project.sh("echo 'accept: {require: [b.passed]}' >> ~/.config/hex/graphs/g.yaml");
    let ended = project.hexfleet(&["run", "g", "--deliver", "branch", "--json"]).exits(1).json();
    assert_mentions(text(&ended["why"]), &["fails on a clean copy"]);
    project.one_script();
    assert_eq!(run(&project, "echo $(ls deps)", &[]), ("v2".to_owned(), "hit".to_owned()));
}

#[test]
fn the_script_of_setup_is_an_input_and_a_mistyped_input_is_named() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    cached(&project, "sh install.sh", "");
    let with = |version: &str| {
        project
            .write("install.sh", format!("mkdir -p deps; echo {version} > deps/v; cat notes.txt"));
        run(&project, "cat deps/v", &[]).0
    };
    assert_eq!([with("1"), with("2")], ["1", "2"]);
    project.write("notes.txt", "It is named, but is neither a script nor a stated input.");
    assert_eq!(run(&project, "true", &[]).1, "hit");
    assert_eq!(column(&project.status("last"), "notes"), json!([[]]));
    project.sh("mv lock lokc");
    assert_mentions(
        &column(&project.run("true", 0), "notes").to_string(),
        &["does not ignore them: lock"],
    );
}

#[test]
fn without_a_container_an_install_outside_the_project_runs_for_each_workspace() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    let installed = fleet.dir().join("installed");
    cached(&project, &format!("cp lock {}", installed.display()), "");
    let with = |lock: &str| {
        project.write("lock", lock);
        run(&project, &format!("cat {}", installed.display()), &[]).0
    };
    assert_eq!([with("a"), with("b"), with("a")], ["a", "b", "a"]);
}
