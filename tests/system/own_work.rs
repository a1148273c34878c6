//! Only a run's own work moves, and every edit is judged.

use serde_json::{Value, json};

use crate::delivery::{checked_by, deliver};
use crate::families::locally_and_on_a_fleet;
use crate::rig::*;

/// Pushes a new file to origin's main, from a clone of its own.
pub(crate) fn colleague_adds(project: &Project, file: &str) -> String {
    // An agent on a fleet has another HOME.
    let home = project.home().display();
    format!(
        "(export HOME={home}; rm -rf ~/theirs; git clone -q ~/team/app.git ~/theirs; cd ~/theirs; echo theirs > {file}; git add -A; git commit -qm Theirs; git push -q)"
    )
}

#[track_caller]
pub(crate) fn merge_from_worktree(project: &Project, script: &str, code: i32) -> Value {
    let prompt = format!("{script}; exit 0");
    project
        .hexfleet(&["run", "g", "--json", "--worktree", "--deliver", "merge", "-p", &prompt])
        .exits(code)
        .json()
}

pub(crate) fn on_main(project: &Project) -> String {
    project.at_origin("ls-tree -r --name-only main | tr '\\n' ' '")
}

pub(crate) fn left_out(ended: &Value) -> Vec<String> {
    let all = ended["left_out"].as_array().unwrap().iter();
    all.map(|left| format!("{} {}", text(&left["reason"]), text(&left["name"]))).collect()
}

#[test]
fn a_follow_up_keeps_its_base_and_its_project_when_the_checkout_has_moved_on() {
    locally_and_on_a_fleet(|project| {
        project.write("web/.hex/config.yaml", "workers: {sh: {command: [sh, -c, 'grep -q Again && echo right > page || touch draft']}}");
        checked_by(project, "test -e page").with_origin();
        project.write("web/mine", "uncommitted\n");
        project.sh("cd web; ! $HEXFLEET run g -p Try --name first --deliver merge");
        project.sh(&format!(
            "{}; git pull -q origin main; echo later > web/later",
            colleague_adds(project, "theirs")
        ));

        let revised = project.json(&["revise", "first", "Again"]);
        assert_eq!(
            on_main(project),
            "notes.txt theirs web/.hex/config.yaml web/draft web/mine web/page "
        );
        let files = &project.json(&["diff", text(&revised["run_id"])])["files"];
        assert_eq!(each(files, "path"), json!(["web/draft", "web/page"]));
    });
}

#[test]
fn a_run_that_moves_head_delivers_neither_a_revert_nor_another_branch() {
    let _machine = shared_machine();
    let project = Project::new();
    checked_by(&project, "true").with_origin();
    project.sh("git switch -qc experiment; touch risky; git add -A; git commit -qm Risky; git switch -q main");
    let run = |script: &str, code| merge_from_worktree(&project, script, code);
    let soft = format!(
        "touch new; {}; git fetch -q; git reset -q --soft origin/main",
        colleague_adds(&project, "one")
    );
    assert_mentions(text(&run(&soft, 1)["why"]), &["would undo what the target has in one"]);
    assert_mentions(
        text(&run("git switch -q experiment; touch new", 1)["why"]),
        &["is no work of this run"],
    );
    project.hexfleet(&["revise", "last", "Go on"]).exits(1);
    assert_mentions(
        text(&run("git reset -q --hard experiment", 1)["why"]),
        &["is no work of this run"],
    );
    assert_eq!(on_main(&project), "notes.txt one ");

    run("git pull -q origin main; echo more >> one", 0);
    run("git switch -qc feature; touch two; git add two; git commit -q --amend -m Amended", 0);
    assert_eq!(on_main(&project), "notes.txt one two ");
    assert_eq!(project.at_origin("show main:one"), "theirs\nmore\n");
    assert_eq!(project.at_origin("log --format=%s main | grep -c Amended || true"), "0\n");

    // Both have changed the first line, which must not hide that the last is undone.
    run("seq 30 > lines; git pull -q origin main", 0);
    project.sh("git pull -q origin main");
    let theirs = colleague_adds(&project, "x; sed -i '1s/$/a/; 30s/$/a/' lines");
    let soft = format!(
        "sed -i '1s/$/b/' lines; {theirs}; git fetch -q; git reset -q --soft origin/main; git checkout -q HEAD x"
    );
    assert_mentions(text(&run(&soft, 1)["why"]), &["would undo what the target has in lines"]);
}

#[test]
fn a_drive_starts_from_its_target_and_leaves_fetch_head_alone() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write(".hex/backlog/a.md", "---\ngraph: g\n---\n# A\ntouch a; exit");
    checked_by(&project, "true").with_origin();
    project.sh(&format!("{}; echo editors > .git/FETCH_HEAD", colleague_adds(&project, "theirs")));
    project.json(&["drive", "--deliver", "merge"]);
    assert_eq!(on_main(&project), ".hex/backlog/a.md a notes.txt theirs ");
    assert_eq!(
        project.sh("cat .git/FETCH_HEAD; git for-each-ref --format='%(refname)'"),
        "editors\nrefs/heads/main\n"
    );
}

#[test]
fn a_codemods_files_are_delivered_and_all_that_stays_behind_is_named() {
    locally_and_on_a_fleet(|project| {
        project.write(".gitignore", "lib/\n__pycache__\n");
        project.write("lib/old", "");
        project.graph(
            "a: {command: {run: [git, mv, notes.txt, moved.txt]}, on: {passed: b}}
             b: {command: {run: [touch, generated], edits: true}, on: {passed: c}}
             c: {command: {run: [touch, report, ignored-by-nobody]}, on: {passed: d}}
             d: {agent: {prompt: 'mkdir -p lib __pycache__; touch lib/util __pycache__/x; exit'}, on: {done: end}}",
        );
        project.with_origin();
        let ended = project.json(&["run", "g", "--worktree", "--deliver", "branch"]);
        let files =
            project.at_origin(&format!("ls-tree --name-only {}", text(&ended["delivered"]["tip"])));
        assert_eq!(files, ".gitignore\ngenerated\nmoved.txt\n");
        assert_eq!(
            left_out(&ended),
            ["ignored lib/util", "artefact ignored-by-nobody", "artefact report"]
        );
        assert_mentions(
            &project.hexfleet(&["apply", "last"]).exits(0).stderr(),
            &["left out: lib/util"],
        );
    });
}

#[test]
fn a_story_is_done_only_in_its_own_project() {
    locally_and_on_a_fleet(|project| {
        project.one_script();
        for folder in [".", "api", "web"] {
            project.write(
                &format!("{folder}/.hex/backlog/log.md"),
                "---\ngraph: g\n---\n# Log\ntouch log; exit",
            );
        }
        project.sh("git add -A; git commit -qm Stories; cd api; $HEXFLEET drive");
        let states = "for folder in . api web; do (cd $folder; $HEXFLEET backlog | grep -wo 'planned\\|done' | head -1); done";
        assert_eq!(project.sh(states), "planned\ndone\nplanned\n");
        project.sh("cd web; $HEXFLEET drive log");
    });
}

#[test]
fn resume_takes_its_roles_from_the_runs_own_project() {
    locally_and_on_a_fleet(|project| {
        let config = |word| {
            format!("workers: {{sh: {{command: [echo, {word}]}}, spare: {{command: [sh]}}}}")
        };
        project.write(".hex/config.yaml", config("ROOT"));
        project.write("web/.hex/config.yaml", config("EARLIER"));
        project.graph_called("child", "a: {agent: {prompt: x}, on: {done: end}}");
        project.graph(
            "a: {human: {prompt: 'Go?'}, on: {done: b}}
             b: {spawn: {graph: child, merge: false}, on: {passed: end}}",
        );
        let run =
            project.sh("git add -A; git commit -qm Web; cd web; $HEXFLEET run g --detach -p x");
        let run = run.trim();
        project.json(&["pause", run]);
        project.status_when(run, |status| status["status"] == "paused");
        project.json(&["respond", run, "yes"]);
        // It has lost a role, too, that the run does not use.
        project.write(
            "web/.hex/config.yaml",
            "workers: {sh: {command: [echo, AFRESH], result: text}}",
        );
        assert_mentions(text(&project.json(&["resume", run])["result"]), &["AFRESH"]);
    });
}

#[test]
fn a_fleet_run_keeps_its_roles_when_it_is_resumed_from_another_repository() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, other) = (fleet.project(), fleet.project());
    project.write(".hex/config.yaml", "workers: {sh: {command: [echo, OWN], result: text}}");
    other.write(".hex/config.yaml", "workers: {sh: {command: [echo, OTHER], result: text}}");
    let run = project.one_script().with_origin().detach("x");
    project.json(&["pause", &run]);
    let _runner = fleet.quick_runner("only", "1");
    assert_eq!(other.json(&["resume", &run])["result"], "OWN");
}

#[test]
fn edits_that_are_found_after_a_crash_meet_the_same_gates() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    project.write(".hex/config.yaml", "protect: [notes.txt]");
    let once =
        |script: &str| format!("if mkdir ~/once; then {script}; {}; fi; exit 0", gate.in_bash());
    let crash_in = |node: Value, code| {
        project.graph(&format!(
            "a: {{agent: {{prompt: 'touch work; exit'}}, on: {{done: b}}}}\nb: {node}"
        ));
        if node.get("command").is_some() {
            project.sh("echo 'accept: {require: [b.passed]}' >> ~/.config/hex/graphs/g.yaml");
        }
        let mut driver = project.hexfleet(&["run", "g", "--worktree", "--deliver", "branch"]);
        let _held = gate.arrival();
        driver.kill();
        let ended = project.hexfleet(&["resume", "last", "--json"]).exits(code).json();
        project.sh("rmdir ~/once");
        ended
    };
    let agent = |script, read_only| json!({ "agent": { "prompt": once(script), "read_only": read_only }, "on": { "done": "end" } });
    let delivered = |ended: &Value| {
        project.at_origin(&format!("diff --name-only main {}", text(&ended["delivered"]["tip"])))
    };
    project.write("free", "not protected\n");
    project.with_origin();

    let ended = crash_in(agent("echo weak > notes.txt", false), 1);
    assert_eq!(ended["why"], "`b` changed notes.txt, which `protect` forbids");
    assert_eq!(
        delivered(&crash_in(agent("touch stray; git add -A; git commit -qm Stray", true), 0)),
        "work\n"
    );
    assert_eq!(
        project.sh("git apply --numstat ~/.local/state/hexfleet/projects/*/*/att_2-undone.patch"),
        "0\t0\tstray\n"
    );
    let ended = crash_in(
        json!({ "command": { "run": ["sh", "-c", once("touch report")] }, "on": { "passed": "end" } }),
        0,
    );
    assert_eq!(
        (delivered(&ended), left_out(&ended)),
        ("work\n".to_owned(), vec!["artefact report".to_owned()])
    );
    // A person's rename is found there too, and must not lose its second half.
    let ended = crash_in(
        json!({ "command": { "run": ["sh", "-c", once("touch report; git add work; mv free moved")] }, "on": { "passed": "end" } }),
        0,
    );
    assert_eq!(delivered(&ended), "moved\nwork\n");
}

#[test]
fn a_readers_edits_and_commits_in_a_worktree_are_undone_and_its_notes_stay() {
    let _machine = shared_machine();
    let project = Project::new();
    project.graph(
        "a: {agent: {read_only: true, prompt: 'mkdir .hex; touch .hex/note stray; git rm -q notes.txt; git commit -qm No; exit'}, on: {done: b}}
         b: {agent: {prompt: 'git status --short; git log --format=%s; exit'}, on: {done: end}}",
    );
    assert_eq!(project.json(&["run", "g", "--worktree"])["result"], "?? .hex/\nfirst");
}

#[test]
fn the_baseline_and_the_deliverys_checks_have_the_harness() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/harness/rules", "");
        project.write(".hex/config.yaml", "harness: .hex/harness");
        project.write(".hex/backlog/a.md", "---\ngraph: g\n---\n# A\ntouch a; exit");
        checked_by(project, "test -e ~/rules").with_origin();
        project.json(&["drive", "--deliver", "merge"]);
        assert_eq!(deliver(project, "branch", "touch b", 0)["unchanged"], false);
    });
}

#[test]
fn a_steer_through_the_api_reaches_a_child_that_is_under_way() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (_runner, project) = (fleet.quick_runner("only", "2"), fleet.project());
    let run = project.spawning(&json!([{ "id": "u", "prompt": gate.in_bash() }]), "").detach("");
    let _held = gate.arrival();
    project.sh(&format!(
        r#"curl -fsS -H "authorization: Bearer $HEXFLEET_TOKEN" -H content-type:application/json -d '{{"verb": "steer", "text": "HINT"}}' $HEXFLEET_SERVER/v1/runs/{run}/commands"#
    ));
    let child = &project.status(&run)["children"][0]["run_id"];
    assert_eq!(project.status(text(child))["pending_steer"], json!(["HINT"]));
}

#[test]
fn what_was_no_part_of_the_repository_stays_out_even_when_an_agent_uncovers_it() {
    locally_and_on_a_fleet(|project| {
        project.write(".gitignore", ".env\ndata/\n");
        project.write(".hex/config.yaml", "sandbox: {keep: [.env, data/old]}");
        checked_by(project, "true").with_origin();
        project.sh(
            "echo PASSWORD > .env; mkdir data; echo PASSWORD > data/old; git clone -q . scratch",
        );
        let ended = deliver(
            project,
            "merge",
            ": > .gitignore; touch data/new; git add -A .env data; git commit -qm All",
            0,
        );
        assert_eq!(left_out(&ended), ["private .env", "private data/old", "private scratch/"]);
        assert_eq!(on_main(project), ".gitignore .hex/config.yaml data/new notes.txt ");
        assert!(!project.at_origin("log --all -p").contains("PASSWORD"));
    });
}

#[test]
fn a_worktree_delivers_nothing_of_its_initialisation_or_of_the_run_that_had_it_before() {
    let _machine = shared_machine();
    let project = Project::new();
    checked_by(&project, "true").with_origin();
    let litter = "echo left > .gitignore; touch left; echo x > notes.txt; git update-index --assume-unchanged notes.txt; exit";
    project.json(&["run", "g", "--worktree", "-p", litter]);
    let init = [
        "--worktree-init",
        "ln -s /somewhere link",
        "-p",
        "ls > seen; cat notes.txt >> seen; exit",
    ];
    let ended =
        project.json(&[&["run", "g", "--worktree", "--deliver", "merge"], &init[..]].concat());
    assert_eq!(left_out(&ended), ["private link"]);
    assert_eq!(project.at_origin("show main:seen"), "link\nnotes.txt\nseen\nstart\n");
}

#[test]
fn a_follow_up_that_takes_the_change_back_is_pushed_to_its_branch() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write(".hex/config.yaml", "workers: {sh: {command: [sh, -c, 'rm bad || touch bad']}}");
    checked_by(&project, "true").with_origin();
    let branch = text(&deliver(&project, "branch", "", 0)["delivered"]["branch"]).to_owned();
    project.json(&["revise", "last", "Take it out"]);
    assert_eq!(project.at_origin(&format!("diff --name-only main {branch}")), "");
}

#[test]
fn a_child_that_only_stashes_its_work_fails_and_the_stash_can_be_had() {
    locally_and_on_a_fleet(|project| {
        let status = project
            .spawning(&json!([{ "id": "u", "prompt": "echo work > notes.txt; git stash -q" }]), "")
            .run("", 1);
        let child = text(&status["children"][0]["run_id"]);
        assert_mentions(text(&status["why"]), &[&format!("left its work in the stash of {child}")]);
        // A local child's is there already, and `fetch` says so.
        assert_eq!(
            project.sh(&format!(
                "$HEXFLEET fetch {child} >&2 || true; git show hex/{child}-stash:notes.txt"
            )),
            "work\n"
        );
    });
}
