//! File operations for folders that an attempt has had. Nothing here follows a symbolic link.

use std::collections::HashSet;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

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
                    set_owner(entry.path(), Some(self))?;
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

/// Like [`remove_tree`], but what another user owns is moved aside, so that `path` is free again.
pub async fn discard_tree(path: &Path) -> io::Result<()> {
    let Err(error) = remove_tree(path).await else { return Ok(()) };
    let aside = path.with_file_name(format!(".undeletable-{}", hexfleet_protocol::nonce()));
    fs_err::rename(path, &aside)?;
    tracing::warn!("{error}; remove {} by hand", aside.display());
    Ok(())
}

/// The space that is taken at and under `root`, as far as can be seen. It may be in use meanwhile.
pub async fn disk_use(root: &Path) -> io::Result<u64> {
    disk_use_without(root, PathBuf::new()).await
}

/// The same, leaving out the folder `known`.
pub async fn disk_use_without(root: &Path, known: PathBuf) -> io::Result<u64> {
    in_background(root, move |root| {
        let entries = WalkDir::new(root).follow_root_links(false).into_iter();
        let entries = entries.filter_entry(|entry| entry.path() != known).flatten();
        let found = entries.filter_map(|entry| entry.metadata().ok());
        let mut linked = HashSet::new();
        let distinct = found.filter(|found| found.nlink() == 1 || linked.insert(found.ino()));
        Ok(distinct.map(|found| found.blocks() * 512).sum())
    })
    .await
}

/// Returns whether there were any FIFOs. git would wait for ever on one named `.gitignore`.
pub(crate) async fn remove_fifos(root: &Path) -> io::Result<bool> {
    in_background(root, |root| {
        let fifos =
            WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_fifo());
        Ok(fifos.filter(|fifo| fs_err::remove_file(fifo.path()).is_ok()).count() > 0)
    })
    .await
}

/// `path` under `root`, if there are only folders on the way to it: no link, and no `..`.
pub fn real_folder(root: &Path, path: &Path) -> Option<PathBuf> {
    path.components().try_fold(root.to_owned(), |folder, part| {
        let Component::Normal(name) = part else { return None };
        Some(folder.join(name))
            .filter(|next| next.symlink_metadata().is_ok_and(|found| found.is_dir()))
    })
}

/// Makes the folders on the way to `path` under `root`. Fails if a file or a link is in the way.
pub fn make_folder(root: &Path, path: &Path, owner: Option<Owner>) -> io::Result<PathBuf> {
    let mut folder = root.to_owned();
    for part in path.components() {
        if !matches!(part, Component::Normal(_)) {
            return Err(io::Error::other(format!("{} leads out of the workspace", path.display())));
        }
        folder.push(part);
        if !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            fs_err::create_dir(&folder)?;
            set_owner(&folder, owner)?;
        }
    }
    Ok(folder)
}

/// Writes the file `path` under `root`, and follows no link on the way.
pub fn write_inside(root: &Path, path: &Path, text: &str, owner: Option<Owner>) -> io::Result<()> {
    let file = make_folder(root, path.parent().unwrap_or(path), owner)?
        .join(path.file_name().unwrap_or_default());
    let _ = fs_err::remove_file(&file);
    io::Write::write_all(&mut fs_err::File::create_new(&file)?, text.as_bytes())?;
    set_owner(&file, owner)
}

/// Gives `root`, the upper folder of an overlay, those of `paths` that only a folder `under` it has.
/// A file that was removed has left a mark in its place or in that of its folder, and stays removed.
pub(crate) fn copy_up(
    under: &[PathBuf],
    paths: &[PathBuf],
    root: &Path,
    owner: Option<Owner>,
) -> io::Result<()> {
    for (layer, path) in under.iter().flat_map(|layer| paths.iter().map(move |path| (layer, path)))
    {
        let (folder, from, to) = (path.parent().unwrap_or(path), layer.join(path), root.join(path));
        let is_only_below = to.symlink_metadata().is_err()
            && real_folder(layer, folder).is_some()
            && from.symlink_metadata().is_ok_and(|found| found.is_file() || found.is_symlink());
        if !is_only_below || make_folder(root, folder, owner).is_err() {
            continue;
        }
        if from.is_symlink() {
            fs_err::os::unix::fs::symlink(fs_err::read_link(from)?, &to)?;
        } else {
            fs_err::copy(from, &to)?;
        }
        set_owner(&to, owner)?;
    }
    Ok(())
}

pub(crate) fn set_owner(path: &Path, owner: Option<Owner>) -> io::Result<()> {
    fs_err::os::unix::fs::lchown(path, owner.map(|owner| owner.uid), owner.map(|owner| owner.gid))
}

/// Gives the owner back the right to read everything, and to change every folder.
pub async fn restore_rights(root: &Path) -> io::Result<()> {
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
pub async fn in_background<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || work(&path)).await?
}

/// Waits until nobody else holds a lock on the file `path`, and takes one.
pub(crate) async fn lock(path: &Path) -> io::Result<std::fs::File> {
    in_background(path, |path| {
        fs_err::create_dir_all(path.parent().unwrap_or(path))?;
        let file =
            fs_err::OpenOptions::new().read(true).append(true).create(true).open(path)?.into_file();
        file.lock()?;
        Ok(file)
    })
    .await
}

/// Writes a file in a folder of our own, and makes the folders on the way to it.
pub(crate) fn write_file(path: &Path, text: &str) -> io::Result<()> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    fs_err::write(path, text)
}

/// The content of a file that need not exist.
pub(crate) fn read_optional(path: &Path) -> io::Result<Option<String>> {
    match fs_err::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
