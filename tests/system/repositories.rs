//! Awkward repositories, from the user's checkout through two runners and home again.
//!
//! `snapshot/src/tests` has many more, without containers.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use crate::rig::*;

const LOOK: &str =
    "git status --short; git diff; git log --format='%H %s'; git submodule status | cut -c1-48";

/// `script` makes the repository awkward. On one runner, `look` must show what it shows at home, and
/// `work` is done. On another, it must show what it showed after that.
#[track_caller]
fn travel(script: &str, look: &str, work: &str) -> (Project, Fleet) {
    let fleet = Fleet::start();
    let _runners = ["one", "two"]
        .map(|name| fleet.runner(name, &["--image", BASE_IMAGE, "--label", &format!("is={name}")]));
    let (project, look) = (fleet.project(), format!("{LOOK}; {look}"));
    project.sh(&format!("git config --global protocol.file.allow always; {script}"));
    let node = |script: &str, next: &str, runner: &str| {
        let prompt = serde_json::json!(format!("set -e; {script}"));
        format!(
            "{{agent: {{prompt: {prompt}}}, on: {{done: {next}}}, sandbox: {{labels: {{is: {runner}}}}}}}"
        )
    };
    let (a, b, c) = (
        node(&look, "b", "one"),
        node(&format!("{work}; {look}"), "c", "one"),
        node(&look, "end", "two"),
    );
    let results = column(&project.graph(&format!("a: {a}\nb: {b}\nc: {c}")).run("", 0), "result");
    assert_eq!(results[0], project.sh(&look).trim());
    assert_eq!(results[1], results[2]);
    assert_ne!(results[0], results[1]);
    (project, fleet)
}

#[test]
fn a_shallow_clone() {
    let _machine = shared_machine();
    let shallow = "git commit -q --allow-empty -m second; cd ..; mv project origin; git clone -q --depth 1 file://$PWD/origin project";
    let (project, _fleet) = travel(
        shallow,
        "git rev-parse --is-shallow-repository",
        "echo work >> notes.txt; git commit -qam work",
    );
    assert_eq!(
        project.sh("$HEXFLEET fetch last --branch b > /dev/null; git log --format=%s b"),
        "work\nsecond\n"
    );
}

#[test]
fn a_linked_worktree() {
    let _machine = shared_machine();
    let linked = "cd ..; mv project main; git -C main worktree add -q -b side ../project; cd project; echo staged > new; git add new";
    let (project, _fleet) = travel(linked, "git branch --show-current", "echo work >> notes.txt");
    assert_eq!(
        project.after_apply("last", "git status --short; git -C ../main status --short"),
        "A  new\n M notes.txt\n"
    );
}

#[test]
fn a_submodule() {
    let _machine = shared_machine();
    let submodule = "git clone -q . ../lib; git submodule -q add ../lib; git commit -qm lib; echo mine >> lib/notes.txt";
    let look = "git -C lib status --short; git -C lib log --format='%H %s'";
    let (project, _fleet) = travel(
        submodule,
        look,
        "echo work >> lib/notes.txt; git -C lib commit -qam work; touch lib/new",
    );
    assert_eq!(project.after_apply("last", "cat lib/notes.txt lib/new"), "start\nmine\nwork\n");
}

#[test]
fn lfs_files_with_the_real_git_lfs_at_home_and_none_in_the_image() {
    let _machine = shared_machine();
    let lfs = "git lfs install > /dev/null; git lfs track '*.bin' > /dev/null; seq 1000 | tee kept.bin edited.bin > changed.bin
               git add -A; git commit -qm data; echo mine >> edited.bin";
    let work = "rm kept.bin; git checkout -q kept.bin; echo work >> changed.bin; seq 5 > new.bin; git add new.bin changed.bin; git commit -qm work";
    let (project, _fleet) = travel(lfs, "cksum *.bin", work);

    assert_eq!(
        project.after_apply("last", "tail -qn1 changed.bin edited.bin kept.bin new.bin"),
        "work\nmine\n1000\n5\n"
    );
    let branch = "git reset -q --hard; git clean -qf; $HEXFLEET fetch last --branch b > /dev/null; git checkout -q b
                  git lfs fsck > /dev/null; git status --short; git lfs ls-files --name-only | xargs; tail -qn1 *.bin";
    assert_eq!(
        project.sh(branch),
        "changed.bin edited.bin kept.bin new.bin\nwork\nmine\n1000\n5\n"
    );
}

#[test]
fn what_is_excluded_in_any_way_is_never_uploaded() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let project = fleet.project();
    project.write("../.config/git/ignore", "by-user\n");
    project.sh("echo by-folder > .gitignore; echo by-repository > .git/info/exclude");
    project.sh("for name in by-user by-folder by-repository sent; do head -c 300000 /dev/urandom > $name; done");
    project.one_script().detach("true");
    let stored = project.sh(&format!(
        "cat {}/jetstream/*/streams/HEXFLEET_BLOBS/msgs/*.blk | wc -c",
        fleet.dir().display()
    ));
    assert!((300_000..400_000).contains(&stored.trim().parse::<u32>().unwrap()), "{stored}");
}

#[test]
fn too_much_is_refused_at_once_with_the_largest_files() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let project = fleet.project();
    project.sh("truncate -s 2G dump.sql; truncate -s 300M video.mp4");
    let said = project.one_script().hexfleet(&["run", "g", "-p", "true"]).exits(2).stderr();
    assert_mentions(
        &said,
        &["limit is 2.0 GiB", "dump.sql (2.0 GiB), video.mp4 (300.0 MiB)", ".gitignore"],
    );
    assert_eq!(fleet.messages_in("HEXFLEET_BLOBS"), 0);
}

#[test]
fn what_cannot_be_read_is_refused_and_not_left_out() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    for unreadable in ["folder", "folder/file"] {
        let project = fleet.project();
        project
            .one_script()
            .sh(&format!("cp $HEXFLEET ..; mkdir folder; touch folder/file; chmod 0 {unreadable}"));
        let mut command = project.command(project.home().join("hexfleet"));
        // Root can read anything.
        if project.home().metadata().unwrap().uid() == 0 {
            project.sh("chown -R 65532 ~");
            command.uid(65532);
        }
        let said = Process::start(command.args(["run", "g", "-p", "true"])).exits(2).stderr();
        assert_mentions(&said, &[unreadable, "make that readable, or list it in .gitignore"]);
        project.sh("chmod 700 folder");
    }
}
