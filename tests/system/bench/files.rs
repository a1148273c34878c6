//! Moving a large repository.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use hexfleet_protocol::blobs::{Blobs, FolderStore};
use hexfleet_snapshot::{Checkout, PackCache, Rules, Workspace};
use tokio::runtime::Runtime;

use super::Target::AtMost;
use super::{checks_in_a_row, flushing_fleet, median, medians_of, print_row, time_of, timed};
use crate::rig::{HEXFLEET, Project, TOKEN, eventually, processes_with, whole_machine};

const FILES: usize = 50_000;
const COMMITS: usize = 200;
const EDITED: &str = "d0/d0/f0.txt";
const RULES: Rules<'static> =
    Rules { prefix: "", keep: &[], read_only: false, secrets: &[], under: &[] };

/// Its files have 2 kB each, and lie in 2,500 folders.
fn large_project() -> Project {
    let (project, mut random) = (Project::new(), fastrand::Rng::with_seed(1));
    let mut script = Vec::new();
    for commit in 0..COMMITS {
        let from = if commit == 0 { "from refs/heads/main^0\n" } else { "" };
        let header = "commit refs/heads/main\ncommitter T <t@example.invalid> 1 +0000\ndata 0";
        write!(script, "{header}\n{from}").unwrap();
        for n in 0..if commit == 0 { FILES } else { 10 } {
            let n = if commit == 0 { n } else { random.usize(..FILES) };
            let text: String = (0..120).map(|_| format!("{:016x}\n", random.u64(..))).collect();
            let path = format!("d{}/d{}/f{n}.txt", n / 1000, n / 20 % 50);
            writeln!(script, "M 644 inline {path}\ndata {}\n{text}", text.len()).unwrap();
        }
    }
    let mut import = project.command("git");
    let mut import = import.args(["fast-import", "--quiet"]).stdin(Stdio::piped()).spawn().unwrap();
    import.stdin.take().unwrap().write_all(&script).unwrap();
    assert!(import.wait().unwrap().success());
    project.sh("git reset -q --hard");
    let_stat_data_settle();
    project.sh("git status");
    project
}

/// git reads again any file that was written in the same second as its index.
fn let_stat_data_settle() {
    let second = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let written = second();
    eventually("the next second", || (second() > written).then_some(()));
}

fn edit(root: &Path) {
    fs_err::write(root.join(EDITED), fastrand::u64(..).to_string()).unwrap();
}

/// Otherwise one trial would pay for writing out the files of the one before it.
fn flush_disk() {
    rustix::fs::sync();
}

#[test]
#[ignore = "a benchmark"]
fn snapshots() {
    let _machine = whole_machine();
    let (project, runtime) = (large_project(), Runtime::new().unwrap());
    let folder = || tempfile::tempdir_in(project.home()).unwrap().keep();
    let blobs = Blobs::new(FolderStore(folder()), Duration::ZERO);
    let checkout = runtime.block_on(Checkout::discover(&project.root())).unwrap().unwrap();
    let mut files = runtime.block_on(checkout.snapshot(None, &[], &[], &blobs)).unwrap().files;

    let mut restored = None;
    let restore = || {
        let cache = PackCache::open(&folder()).unwrap();
        let workspace = restored.insert(Workspace::new(folder(), cache, None));
        flush_disk();
        timed(|| runtime.block_on(workspace.restore(&files, "", &blobs)).unwrap())
    };
    let clone = || {
        flush_disk();
        time_of(project.command("git").args(["clone", "--no-local", "."]).arg(folder()))
    };
    let (ours, clone) = medians_of(3, restore, clone);
    print_row("Cold restore, beside `git clone --no-local`", ours, clone, AtMost(1.2));

    let mut workspace = restored.unwrap();
    flush_disk();
    let_stat_data_settle();
    for (work, script, most) in [
        ("Snapshot after one edit, beside `git status`", "", 2.0),
        ("The same after an agent's commit", "git commit -qam work", 4.0),
    ] {
        let capture = || {
            runtime.block_on(workspace.restore(&files, "", &blobs)).unwrap();
            edit(&workspace.root());
            project.sh(&format!("cd '{}'; {script}", workspace.root().display()));
            timed(|| {
                let captured = runtime.block_on(workspace.capture(&RULES, &blobs)).unwrap();
                assert_eq!(captured.changes.len(), 1);
                files = captured.files;
            })
        };
        let status = || {
            edit(&project.root());
            time_of(project.command("git").arg("status"))
        };
        let (ours, status) = medians_of(7, capture, status);
        print_row(work, ours, status, AtMost(most));
    }
}

#[test]
#[ignore = "a benchmark"]
fn a_base_that_the_fleet_has_seen() {
    let _machine = whole_machine();
    let project = large_project();
    let mark = project.home().join("started");
    checks_in_a_row(&project, 1, &format!("[touch, '{}']", mark.display()));

    let trial = |_| {
        let fleet = flushing_fleet();
        let _runner = fleet.quick_runner("quick", "1");
        let mut run = project.command(HEXFLEET);
        run.args(["run", "g", "--server", &fleet.server]).env("HEXFLEET_TOKEN", TOKEN);
        let mut time_to_check = || {
            edit(&project.root());
            // A runner checks a spare out once it has restored a run.
            eventually("the runner to rest", || {
                processes_with("read-tree").is_empty().then_some(())
            });
            flush_disk();
            let start = SystemTime::now();
            time_of(&mut run);
            mark.metadata().unwrap().modified().unwrap().duration_since(start).unwrap()
        };
        let unseen = time_to_check();
        (time_to_check(), unseen)
    };
    let (seen, unseen) = (0..3).map(trial).unzip();
    let work = "From `run` to the first check, with the base seen, beside unseen";
    print_row(work, median(seen), median(unseen), AtMost(0.25));
}
