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
        cached(project, "rm -rf deps; mkdir deps; cp lock deps/$KIND", "env: {KIND: dev}");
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
    let setup = "mkdir -p deps; cat .env api/Gemfile.lock > deps/v";
    let sandbox = json!({ "cache": true, "setup": ["sh", "-c", setup], "keep": [".env"] });
    project.one_script().write(".hex/config.yaml", json!({ "sandbox": sandbox }).to_string());
    project.write(".gitignore", "deps/\n.env\n");
    let with = |env: &str, lock: &str| {
        project.write(".env", env);
        project.write("api/Gemfile.lock", lock);
        let (installed, setup) = run(&project, "cat deps/v", &[]);
        format!("{setup}: {installed}")
    };
    assert_eq!(
        [with("a", "1"), with("b", "1"), with("b", "2"), with("a", "1")],
        ["miss: a1", "updated: b1", "updated: b2", "hit: a1"]
    );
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
