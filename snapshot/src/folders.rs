//! Folders that an attempt has had. Nothing here follows a symbolic link.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use walkdir::WalkDir;

/// The user that attempts run as, where that is not the runner's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub async fn give(self, root: &Path) -> io::Result<()> {
        in_background(root, move |root| {
            for entry in WalkDir::new(root).follow_root_links(false) {
                let entry = entry?;
                if entry.metadata()?.uid() != self.uid {
                    fs_err::os::unix::fs::lchown(entry.path(), Some(self.uid), Some(self.gid))?;
                }
            }
            Ok(())
        })
        .await
    }
}

/// Removes whatever is at `path`, even with read-only folders in it, as Go's module cache has.
pub async fn remove_tree(path: &Path) -> io::Result<()> {
    in_background(path, |path| match fs_err::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => fs_err::remove_dir_all(path)
            .or_else(|_| unlock(path).and_then(|()| fs_err::remove_dir_all(path))),
        _ => fs_err::remove_file(path),
    })
    .await
}

/// Gives the owner back the right to read everything, and to change every folder.
pub(crate) async fn restore_rights(root: &Path) -> io::Result<()> {
    in_background(root, unlock).await
}

// WalkDir opens a folder before it yields it, which is too early here.
fn unlock(root: &Path) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let found = fs_err::symlink_metadata(&path)?;
        let needed = if found.is_dir() { 0o700 } else { 0o400 };
        if !found.is_symlink() && found.mode() & needed != needed {
            fs_err::set_permissions(&path, Permissions::from_mode(found.mode() | needed))?;
        }
        if found.is_dir() {
            for entry in fs_err::read_dir(&path)? {
                pending.push(entry?.path());
            }
        }
    }
    Ok(())
}

/// Keeps a long walk from holding up the heartbeats that share its thread.
pub(crate) async fn in_background<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || work(&path)).await?
}

/// The content of a file that need not exist.
pub(crate) fn read_optional(path: &Path) -> io::Result<Option<String>> {
    match fs_err::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
