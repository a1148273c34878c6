//! Which folder in the user's state directory holds a project's runs.
//!
//! The folder is named for the project's path. So that it follows a rename, the repository notes
//! the folder's name in its git folder, and the folder notes where it last saw the repository.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hexfleet_protocol::blobs::Hasher;

/// In the git folder.
const NAME_NOTE: &str = "hexfleet/runs-folder";
/// In the folder of runs.
const PATH_NOTE: &str = "project-path";

/// `projects` holds the folders of all projects. The one that is returned need not exist yet.
pub(crate) fn find(projects: &Path, identity: &Path) -> PathBuf {
    if let Some(name) = noted_name(identity) {
        let runs = projects.join(&name);
        // A copy of a repository has the same note as the original, which keeps the runs.
        let is_copy = |last: PathBuf| last != identity && noted_name(&last) == Some(name);
        if runs.is_dir() && !noted_path(&runs).is_some_and(is_copy) {
            return runs;
        }
    }
    let digest = Hasher::of(identity.as_os_str().as_bytes());
    let name: String =
        identity.file_name().unwrap_or_default().to_string_lossy().chars().take(40).collect();
    let mut runs = projects.join(format!("{name}-{}", &digest.as_str()[..12]));
    // A project that once had this path may have taken the folder with it.
    while noted_path(&runs).is_some_and(|last| last != identity) {
        runs.as_mut_os_string().push("+");
    }
    runs
}

/// For a command that only looks at runs. A new clone at a project's old path sees that project's
/// runs, but does not take them over, since the project may turn up under another name.
pub(crate) fn follow(runs: &Path, identity: &Path) -> io::Result<()> {
    if noted_name(identity).is_none() && noted_path(runs).is_some() {
        return Ok(());
    }
    remember(runs, identity)
}

/// Writes both notes, unless they are there.
pub(crate) fn remember(runs: &Path, identity: &Path) -> io::Result<()> {
    let Some(git_dir) = git_dir(identity) else { return Ok(()) };
    if !runs.is_dir() {
        return Ok(());
    }
    if noted_path(runs).as_deref() != Some(identity) {
        replace(&runs.join(PATH_NOTE), identity.as_os_str().as_bytes())?;
    }
    let name = runs.file_name().unwrap_or_default().to_string_lossy();
    if noted_name(identity).as_deref() != Some(&name) {
        replace(&git_dir.join(NAME_NOTE), name.as_bytes())?;
    }
    Ok(())
}

/// Another command may read the note at any moment.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs_err::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs_err::write(file.path(), content)?;
    Ok(file.persist(path).map(drop)?)
}

fn noted_name(identity: &Path) -> Option<String> {
    let name = std::fs::read_to_string(git_dir(identity)?.join(NAME_NOTE)).ok()?;
    Some(Path::new(&name).file_name()?.to_str()?.to_owned())
}

fn noted_path(runs: &Path) -> Option<PathBuf> {
    Some(std::ffi::OsStr::from_bytes(&std::fs::read(runs.join(PATH_NOTE)).ok()?).into())
}

/// In a linked worktree or a submodule, `.git` is a file that names it.
fn git_dir(identity: &Path) -> Option<PathBuf> {
    let dot_git = identity.join(".git");
    if dot_git.is_dir() {
        return Some(dot_git);
    }
    let pointer = std::fs::read_to_string(dot_git).ok()?;
    Some(identity.join(pointer.strip_prefix("gitdir: ")?.trim_end())).filter(|named| named.is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_follow_a_rename_and_stay_with_the_original_of_a_copy() {
        let top = tempfile::tempdir().unwrap();
        let [projects, before, after, copy] =
            ["state", "before", "after", "copy"].map(|name| top.path().join(name));
        let start = |identity: &Path| {
            fs_err::create_dir_all(identity.join(".git/hexfleet")).unwrap();
            let runs = find(&projects, identity);
            fs_err::create_dir_all(&runs).unwrap();
            remember(&runs, identity).unwrap();
            runs
        };
        let runs = start(&before);
        fs_err::rename(&before, &after).unwrap();
        fs_err::create_dir_all(before.join(".git")).unwrap();
        follow(&find(&projects, &before), &before).unwrap();
        assert_eq!(start(&after), runs);

        fs_err::create_dir_all(copy.join(".git/hexfleet")).unwrap();
        fs_err::copy(after.join(".git").join(NAME_NOTE), copy.join(".git").join(NAME_NOTE))
            .unwrap();
        assert_ne!(start(&copy), runs);
        assert_ne!(start(&before), runs, "a new project at the old path");
        assert_eq!(start(&after), runs);
    }
}
