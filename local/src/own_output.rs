//! The files that this command's own output goes to, as with `> run.log` or `| tee run.log`.
//!
//! They grow while a run goes on. Taken for edits, they would make every check stale.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// What the processes of our pipeline have open for writing. Attempts are in other process groups.
pub(crate) fn files() -> Vec<PathBuf> {
    let list = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let Some(ours) = group_of("/proc/self".as_ref()) else { return Vec::new() };
    let pipeline = list("/proc".into())
        .map(|process| process.path())
        .filter(|process| group_of(process) == Some(ours));
    let descriptors = pipeline.flat_map(|process| list(process.join("fd")));
    // The link's own mode says how its file was opened.
    let written = descriptors
        .filter(|link| link.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0));
    written.filter_map(|link| std::fs::read_link(link.path()).ok()).collect()
}

fn group_of(process: &Path) -> Option<u32> {
    // "PID (NAME) STATE PARENT GROUP ...", where the name may hold anything.
    let stat = std::fs::read(process.join("stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(2)?.parse().ok()
}
