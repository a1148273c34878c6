//! `open`, and `retry --files`.

use serde_json::json;

use crate::delivery::{checked_by, deliver};
use crate::endings::in_the_work;
use crate::families::locally_and_on_a_fleet;
use crate::rig::*;

#[test]
fn a_persons_edits_pass_the_same_gates_and_are_delivered_with_the_agents() {
    locally_and_on_a_fleet(|project| {
        project.write(".hex/config.yaml", "protect: [notes.txt]");
        checked_by(project, "grep -qx right answer").with_origin();
        let ended = deliver(project, "branch", "echo wrong > answer; echo once >> agents", 1);
        let run = text(&ended["run_id"]);
        project.json(&["open", run, "--into", "../opened"]);

        project.sh("git init -q ~/other; git -C ~/other commit -qm Other --allow-empty");
        assert_mentions(
            &project.refusal(&["retry", run, "--files", "../other"]),
            &["repository", "open"],
        );
        project.write("../opened/answer", "still wrong\n");
        project.hexfleet(&["retry", run, "--files", "../opened"]).exits(1);
        project.write("../opened/answer", "right\n");
        project.write("../opened/notes.txt", "weakened\n");
        assert_mentions(
            &project.refusal(&["retry", run, "--files", "../opened"]),
            &["notes.txt", "protect"],
        );
        assert_eq!(project.at_origin("branch"), "* main\n");

        project.sh(&format!(
            "cd ~/opened; git checkout -q notes.txt; $HEXFLEET retry {run} --files ."
        ));
        let later = project.status("last");
        assert_eq!(later["history"][0]["node_id"], "test");
        let branch = text(&later["delivered"]["branch"]);
        assert_eq!(
            project.at_origin(&format!("show {branch}:answer {branch}:agents")),
            "right\nonce\n"
        );
    });
}

#[test]
fn a_folder_is_handed_back_twice_while_the_run_moves_on_and_apply_gives_what_was_checked() {
    locally_and_on_a_fleet(|project| {
        checked_by(project, "test -e second").run("echo x >> tries; touch scrap; exit 3", 1);
        project.json(&["open", "last", "--into", "../opened"]);
        project.hexfleet(&["retry", "last"]).exits(1);
        project.sh("$HEXFLEET apply last; cd ~/opened; touch first; rm scrap");
        let forgetful = project.sh("cd ~/opened; $HEXFLEET retry last 2>&1 || true");
        assert_mentions(&forgetful, &["edits of first, scrap", "--files ."]);

        project.hexfleet(&["retry", "last", "--files", "../opened"]).exits(1);
        project.sh("cd ~/opened; git gc -q --prune=now; touch second; $HEXFLEET retry last --files .; $HEXFLEET apply last");
        assert_eq!(project.sh("ls; cat tries"), "first\nnotes.txt\nsecond\ntries\nx\nx\n");
    });
}

#[test]
fn work_that_was_never_applied_conflicts_with_the_users_own_edit() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    project.one_script().run(
        "grep -q theirs notes.txt || { echo theirs > notes.txt; exit 3; }; touch made; exit",
        1,
    );
    project.json(&["retry", "last"]);
    project.write("notes.txt", "mine\n");
    assert_mentions(
        &project.hexfleet(&["apply", "last"]).exits(1).stderr(),
        &["conflict", "notes.txt"],
    );
}

#[test]
fn a_refused_unit_is_put_right_by_hand() {
    let _machine = shared_machine();
    let project = Project::new();
    let units = json!([{ "id": "stray", "prompt": "touch own other", "owns": ["own"] }]);
    let parent = project.spawning(&units, "").run("", 1);
    let child = text(&parent["children"][0]["run_id"]);
    project.sh(&format!(
        "cd \"$($HEXFLEET open {child})\"; rm other; $HEXFLEET retry {child} --files ."
    ));
    project.json(&["retry", text(&parent["run_id"])]);
    assert_eq!(project.after_apply("last", "ls"), "notes.txt\nown\n");
}

#[test]
fn a_unit_that_a_person_has_finished_is_joined_by_its_parents_retry() {
    locally_and_on_a_fleet(|project| {
        let units = json!([
                    { "id": "easy", "prompt": "echo easy >> easy" },
                    { "id": "hard", "prompt": "echo half >> hard; exit 3", "needs": ["easy"] },
                    { "id": "last", "prompt": "cat easy hard > last", "needs": ["hard"] },
        ]);
        let parent = project.spawning(&units, "").run("", 1);
        let hard = text(&parent["children"][1]["run_id"]);
        project.sh(&format!(
            "cd \"$($HEXFLEET open {hard})\"; echo whole >> hard; $HEXFLEET retry {hard} --files ."
        ));
        project.json(&["retry", text(&parent["run_id"])]);
        assert_eq!(project.after_apply("last", "cat last"), "easy\nhalf\nwhole\n");
    });
}

#[test]
fn commits_on_the_fetched_branch_reach_a_retry_and_a_follow_up() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    let commit_on = |branch: &str, file: &str| {
        project.sh(&format!(
            "$HEXFLEET fetch last --branch {branch}; git switch -q {branch}
             echo mine > {file}; git add {file}; git commit -qm Mine; git switch -q main"
        ))
    };
    checked_by(&project, "test -e mended").run("echo theirs >> made; exit", 1);
    commit_on("mending", "mended");
    project.hexfleet(&["retry", "last", "--from", "test"]).exits(1);
    project.hexfleet(&["revise", "last", "More"]).exits(1);
    let later = project.json(&["retry", "last", "--files", "mending"]);
    assert_eq!(in_the_work(&project, "made"), "theirs\ntheirs\n");

    commit_on(&format!("hex/{}", text(&later["run_id"])), "afterthought");
    project.json(&["revise", "last", "exit"]);
    assert_eq!(in_the_work(&project, "afterthought"), "mine\n");
}

#[test]
fn a_commit_of_a_file_that_git_converts_reaches_a_retry_as_a_checkout_has_it() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    project.sh("echo 'table eol=crlf' > .gitattributes; printf 'a\\r\\n' > table; git add -A; git commit -qm Table");
    checked_by(&project, "grep -q mine table").run("echo theirs >> table; exit", 1);
    project.sh("$HEXFLEET fetch last --branch mending; git switch -q mending; sed -i s/theirs/mine/ table; git commit -qam Mine");
    project.json(&["retry", "last", "--files", "mending"]);
    assert_eq!(in_the_work(&project, "table"), "a\r\nmine\r\n");
}

#[test]
fn an_opened_folder_has_nothing_of_the_runs_that_would_run_by_itself() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    project.write(".claude/settings.json", "{}\n");
    project.sh("ln -s servers.json opencode.json; git add -A; git commit -qm Settings");
    let script = "echo hooked | tee .claude/settings.json .mcp.json made > .git/hooks/post-checkout
                  git config core.fsmonitor hooked; echo hooked > servers.json
                  mkdir -p docs/objects docs/refs; touch docs/objects/x docs/refs/x; cp .git/HEAD .git/config docs; exit 3";
    checked_by(&project, "true").run(&format!("mkdir -p .git/hooks; {script}"), 1);

    let opened = project.json(&["open", "last", "--into", "../opened"]);
    assert_eq!(
        opened["held_back"],
        json!([".claude/settings.json", ".mcp.json", "docs/HEAD", "docs/config", "servers.json"])
    );
    let hooked = "cd ~/opened; grep -rl hooked . --exclude-dir=objects ";
    assert_eq!(project.sh(hooked), "./made\n");

    project.json(&["retry", "last", "--files", "../opened"]);
    assert_mentions(&project.sh("$HEXFLEET diff last"), &[".claude/settings.json", ".mcp.json"]);
}

#[test]
fn a_shell_is_in_the_runs_image_with_its_setup_done() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    project.write(".gitignore", "installed\n");
    project.write(".hex/config.yaml", "sandbox: {setup: [sh, -c, 'echo SET-UP > installed']}");
    checked_by(&project, "grep -q SET-UP mended").run("touch made; exit", 1);

    let mut terminal =
        Terminal::start(&project, &["open", "last", "--into", "../opened", "--shell"]);
    terminal
        .once_it_shows("/workspace")
        .press("test -t 0 && busybox cp installed mended; touch .git/planted; exit\r");
    assert_mentions(&terminal.exits(0), &["Read-only file system", "--files"]);
    project.json(&["retry", "last", "--files", "../opened"]);
    assert_mentions(
        &project.refusal(&["open", "last", "--agent"]),
        &["no conversation", "--shell"],
    );
}
