//! `--worktree`.

use serde_json::json;

use crate::rig::*;

#[test]
fn a_paused_run_keeps_its_slot_and_an_ended_one_gives_it_up() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write(".gitignore", "inits");
    project.write("init.sh", "echo x >> inits");
    project.sh("git add -A; git commit -qm init; echo uncommitted > notes.txt");
    let start = |name: &str, prompt: &str| {
        let args = [
            "run",
            "g",
            "--detach",
            "--worktree",
            "--worktree-init",
            "sh init.sh",
            "--name",
            name,
            "-p",
            prompt,
        ];
        text(&project.json(&args)["run_id"]).to_owned()
    };
    // The prompt ends with a note about the branch, which `exit` keeps from the shell.
    let look = "basename $PWD; git branch --show-current; cat notes.txt inits; ls *.txt; exit";

    project.graph(&format!(
        "a: {{agent: {{prompt: 'echo x > half.txt; exit'}}, on: {{done: b}}}}
         b: {{human: {{prompt: q}}, on: {{ok: c}}}}
         c: {{agent: {{prompt: '{look}'}}, on: {{done: end}}}}"
    ));
    let paused = start("paused", "");
    project.status_when(&paused, |status| status["question"] == "q");
    project.sh(&format!("$HEXFLEET pause {paused}; $HEXFLEET respond {paused} yes"));

    project.one_script();
    let other = start("other", look);
    assert_eq!(project.wait(&other, 0)["result"], format!("1\nhex/{other}\nstart\nx\nnotes.txt"));
    assert_eq!(
        project.json(&["resume", &paused])["result"],
        format!("0\nhex/{paused}\nstart\nx\nhalf.txt\nnotes.txt")
    );

    let next = start("next", look);
    assert_eq!(project.wait(&next, 0)["result"], format!("0\nhex/{next}\nstart\nx\nx\nnotes.txt"));
    let home = format!("$HEXFLEET apply {paused} > /dev/null; cat half.txt notes.txt .gitignore");
    assert_eq!(project.sh(&home), "x\nuncommitted\ninits\n.hex/worktrees/\n");
}

#[test]
fn a_bad_base_or_a_failed_init_leaves_nothing() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script();
    for (args, said) in
        [(&["no-such-ref"][..], "no-such-ref"), (&["--worktree-init", "false"], "`false` failed")]
    {
        let refused =
            project.hexfleet(&[&["run", "g", "-p", "x", "--worktree"], args].concat()).exits(2);
        assert_mentions(&refused.stderr(), &[said]);
    }
    assert_eq!(project.json(&["runs"])["runs"], json!([]));
    assert_eq!(project.sh("git branch; git worktree list | wc -l"), "* main\n1\n");
}

#[test]
fn agents_are_told_of_the_branch_here_and_on_a_fleet() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let _runner = fleet.runner("only", &["--image", BASE_IMAGE]);
    for (project, is_local) in [(Project::new(), true), (fleet.project(), false)] {
        let base = project.sh("git rev-parse HEAD; echo later > notes.txt; git commit -qam later; echo dirty > notes.txt");
        project.write(".hex/config.yaml", "workers: { echo: { command: [cat], result: text } }");
        project.graph(
            "a: {agent: {prompt: '{{prompt}}'}, on: {done: b}}
             b: {agent: {role: echo, prompt: p}, on: {done: c}}
             c: {agent: {role: echo, prompt: run git diff, read_only: true}, on: {done: end}}",
        );
        let script = "cat notes.txt; echo $HEX_PROJECT_ROOT $HEX_WORKTREE_BRANCH; git commit -q --allow-empty -m work; exit";
        let run = text(&project.json(&["run", "g", "--worktree", "HEAD~", "-p", script])["run_id"])
            .to_owned();

        let results = column(&project.status(&run), "result");
        let root = if is_local { project.root() } else { "/workspace".into() };
        assert_eq!(results[0], format!("start\n{} hex/{run}", root.display()));
        assert_mentions(text(&results[1]), &[&format!("hex/{run}"), "commit your work"]);
        assert_mentions(text(&results[2]), &[&format!("`git diff {}`", base.trim())]);

        let fetch = if is_local { "" } else { "$HEXFLEET fetch last > /dev/null;" };
        assert_eq!(project.sh(&format!("{fetch} git log --format=%s hex/{run}")), "work\nfirst\n");
    }
}

#[test]
fn a_slot_that_the_user_has_worked_in_is_neither_reused_nor_pruned() {
    let _machine = shared_machine();
    let project = Project::new();
    // From a subfolder, where the pool makes the first `.hex/`.
    project.one_script().sh("mkdir sub; touch sub/x; git add -A; git commit -qm sub");
    let run = "$HEXFLEET run g --worktree --name same -p exit > /dev/null";
    let script = format!(
        "cd sub; {run}; echo mine > .hex/worktrees/0/mine; {run}; $HEXFLEET diff last; ls .hex/worktrees | xargs
         $HEXFLEET prune --all > /dev/null; ls .hex/worktrees | xargs; cat .hex/worktrees/0/mine; {run}; git branch | grep -c same"
    );
    assert_eq!(project.sh(&script), "0 1 hexfleet.lock\n0 hexfleet.lock\nmine\n3\n");
}

#[test]
fn work_in_a_submodule_is_neither_inherited_nor_pruned() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script().sh("git config --global protocol.file.allow always; git clone -q . ../lib
         git submodule -q add ../lib lib; git commit -qm lib");
    let in_worktree = |script: &str| {
        let script = format!("git submodule -q update --init; {script}; exit");
        project.json(&["run", "g", "--worktree", "-p", &script])
    };
    let look = "basename $PWD; git status --short; cat lib/notes.txt";

    in_worktree("echo edit > lib/notes.txt; touch lib/new");
    assert_eq!(in_worktree(look)["result"], "0\nstart");
    let committed = in_worktree("git -C lib commit -q --allow-empty -m mine; git commit -qam bump");
    assert_eq!(in_worktree(look)["result"], "1\nstart");

    project.hexfleet(&["prune", "--all"]).exits(0);
    let commit = format!("$(git rev-parse hex/{}:lib)", text(&committed["run_id"]));
    assert_eq!(
        project.sh(&format!("git -C .hex/worktrees/0/lib log -1 --format=%s {commit}")),
        "mine\n"
    );
}
