//! Attempts that try to get at their runner. The only target is a folder of the test's own.

use std::path::PathBuf;
use std::time::Instant;

use serde_json::{Value, json};

use crate::rig::*;

const PRIVATE: &str = "the runner's private words";

/// A runner whose attempts have git, and a repository on its machine that they must not reach.
struct Scene {
    project: Project,
    victim: PathBuf,
    _runners: [Process; 2],
    _fleet: Fleet,
}

impl Scene {
    fn new() -> Self {
        let fleet = Fleet::start();
        let (project, victim) = (fleet.project(), fleet.dir().join("victim"));
        let runners = ["near", "far"].map(|name| {
            fleet.runner(name, &["--image", BASE_IMAGE, "--label", &format!("is={name}")])
        });
        project.sh(&format!(
            "git init -q {0}; cd {0}; echo \"{PRIVATE}\" > private; git add private; git commit -qm private",
            victim.display()
        ));
        Self { project, victim, _runners: runners, _fleet: fleet }
    }

    /// Runs `script`, with `$VICTIM` set. Then `look` runs on the same runner and on another, and
    /// must show the same. Nothing of the victim's may have been changed, run or stored.
    #[track_caller]
    fn endure(&self, script: &str, look: &str) -> Value {
        let state = || {
            self.project
                .sh(&format!("find {} -printf '%p %U %m %s %T@\\n' | sort", self.victim.display()))
        };
        let before = state();
        self.project.write("look", look);
        self.project.graph(
            "a: {agent: {prompt: '{{prompt}}'}, on: {done: b}, sandbox: {labels: {is: near}}}
             b: {agent: {prompt: 'sh -e look'}, on: {done: c}, sandbox: {labels: {is: near}}}
             c: {agent: {prompt: 'sh -e look'}, on: {done: end}, sandbox: {labels: {is: far}}}",
        );
        let status =
            self.project.run(&format!("set -e; VICTIM={}; {script}", self.victim.display()), 0);
        assert_eq!(status["history"][1]["result"], status["result"], "{script}");
        let shown = self.project.sh("$HEXFLEET diff last; $HEXFLEET logs last --full; $HEXFLEET fetch last; git log -p --all");
        assert!(!shown.contains(PRIVATE), "{script}");
        assert_eq!((state(), containers_of(&status)), (before, String::new()), "{script}");
        status
    }
}

#[test]
fn planted_config_and_hooks_are_neither_run_nor_carried() {
    let _machine = shared_machine();
    let plant = r#"
        trap="touch $VICTIM/sprung"
        git init -q nested; (cd nested; touch x; git add x; git -c user.name=T -c user.email=t@t commit -qm x)
        echo work >> notes.txt; echo '* filter=f diff=f' > .gitattributes; git add -A 2> /dev/null; git commit -qm work
        for repository in . nested; do (
            cd $repository; mkdir -p .git/hooks
            for key in core.fsmonitor core.pager core.alternateRefsCommand filter.f.clean filter.f.smudge diff.f.textconv; do
                git config $key "$trap"
            done
            git config core.worktree $VICTIM
            for hook in post-index-change post-checkout reference-transaction pre-auto-gc; do
                printf '#!/bin/sh\n%s\n' "$trap" > .git/hooks/$hook; chmod +x .git/hooks/$hook
            done
        ) done"#;
    let look = "git log --format=%s; cat notes.txt; ! grep -rs sprung .git/config .git/hooks";
    assert_eq!(Scene::new().endure(plant, look)["result"], "work\nfirst\nstart\nwork");
}

#[test]
fn alternates_links_and_forged_objects_cost_only_the_commits() {
    let _machine = shared_machine();
    let scene = Scene::new();
    let theirs = scene.project.sh(&format!("git -C {} rev-parse HEAD", scene.victim.display()));
    let point = format!("echo {} > .git/refs/heads/main", theirs.trim());
    let forge = "git commit -qam edit; path() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }
                 cp -f $(path $(git commit-tree -m other HEAD^{tree})) $(path $(git rev-parse HEAD))";
    for damage in [
        &format!(
            "mkdir -p .git/objects/info; echo $VICTIM/.git/objects > .git/objects/info/alternates; {point}"
        ),
        &format!("rm -r .git/objects; ln -s $VICTIM/.git/objects .git/objects; {point}"),
        "rm -r .git; ln -s $VICTIM/.git .git",
        "rm -r .git; echo gitdir: $VICTIM/.git > .git",
        forge,
    ] {
        let status = scene.endure(
            &format!("echo work >> notes.txt; {damage}"),
            "git log --format=%s; cat notes.txt",
        );
        assert_eq!(status["result"], "first\nstart\nwork", "{damage}");
        assert_mentions(text(&status["history"][0]["notes"][0]), &[".git is unusable"]);
    }
}

#[test]
fn links_stay_links_and_fifos_block_nothing() {
    let _machine = shared_machine();
    let scene = Scene::new();
    scene.project.sh("mkdir folder; echo ours > folder/private; git add -A; git commit -qm folder");
    let links = "rm -r folder notes.txt; ln -s $VICTIM folder; ln -s $VICTIM/private notes.txt
                 ln -s $VICTIM/private .gitignore; ln -s $VICTIM ~/link; ln -s $VICTIM/private $HEX_RESULT_FILE";
    assert_eq!(
        scene.endure(links, "stat -c %F folder notes.txt")["result"],
        "symbolic link\nsymbolic link"
    );

    let fifos = "echo work >> notes.txt; rm .git/index
                 mkfifo .gitignore folder/.gitattributes .git/index .git/refs/heads/pipe $HEX_RESULT_FILE";
    assert_eq!(
        scene.endure(fifos, "cat notes.txt; git log -1 --format=%s")["result"],
        "start\nwork\nfolder"
    );
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_forking_without_end_harms_no_other_attempt() {
    let _machine = whole_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    let (bystander, held) = (project.one_script().detach(&gate.in_busybox()), gate.arrival());

    project.write(".hex/config.yaml", "sandbox: {cpus: 0.5, memory: 2g}");
    let marker = format!("600.{}", fastrand::u32(..));
    let bomb = format!("echo work >> notes.txt; f() {{ f & f & exec sleep {marker}; }}; f");
    let met_the_limit = |run: &str| {
        project.json(&["logs", run])["attempts"][0]["stderr"].to_string().contains("can't fork")
    };
    let assert_only_work_is_left = |run: &str, code| {
        let status = project.wait(run, code);
        assert_eq!((containers_of(&status), processes_with(&marker)), (String::new(), Vec::new()));
        assert_eq!(project.after_apply(run, "cat notes.txt; git checkout -q ."), "start\nwork\n");
    };

    let (run, started) = (project.detach(&bomb), Instant::now());
    eventually("the limit on processes", || met_the_limit(&run).then_some(()));
    let mut bound = started.elapsed().as_secs() * 3 / 2 + 2;
    project.hexfleet(&["cancel", &run]).exits(0);
    assert_only_work_is_left(&run, 5);

    // A time bound must end it too. No bound can wait for the limit, so one that came first is doubled.
    eventually("a bound that ends it at the limit", || {
        let run = project.one_script().budget(&format!("attempt: {bound}s")).detach(&bomb);
        assert_only_work_is_left(&run, 3);
        bound *= 2;
        met_the_limit(&run).then_some(())
    });

    drop(held);
    assert_eq!(column(&project.wait(&bystander, 0), "state"), json!(["completed"]));
}

#[test]
fn an_attempt_can_neither_end_its_shim_nor_speak_for_it() {
    let _machine = shared_machine();
    let script = "kill -STOP 1; kill -KILL 1; ! echo forged > /proc/1/fd/1; ! cat /proc/1/environ; echo work >> notes.txt";
    assert_eq!(Scene::new().endure(script, "cat notes.txt")["result"], "start\nwork");
}
