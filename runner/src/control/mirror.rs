//! Keeps a folder the same on two machines: all of it one way, and only the changes back.
//!
//! A tar would do but for its times, which are whole seconds. A build tool would then miss an edit
//! that was made in the second of its last build.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{Metadata, Permissions};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

const MAX_ITEM_BYTES: u64 = 64 * 1024;
/// Bounds what is received, since a huge sparse file costs its maker nothing.
const MAX_BYTES: u64 = 50 << 30;

/// A line of JSON. A file's content follows it, and a folder comes before all that is in it.
#[derive(Serialize, Deserialize)]
enum Item {
    Removed(OsString),
    Folder { path: OsString, mode: u32 },
    File { path: OsString, mode: u32, modified: SystemTime, len: u64 },
    Link { path: OsString, target: OsString },
    End,
}

/// Changes whenever a file does. No process can set a ctime.
#[derive(PartialEq, Eq)]
struct Stamp(u64, u64, i64, i64);

/// What a folder held at one time.
#[derive(Default)]
pub(crate) struct Listing(BTreeMap<PathBuf, Stamp>);

impl Listing {
    pub(crate) fn of(root: &Path) -> io::Result<Self> {
        let stamp = |(path, found): (PathBuf, Metadata)| (path, Stamp::of(&found));
        Ok(Self(walk(root)?.into_iter().map(stamp).collect()))
    }
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self(found.ino(), found.size(), found.ctime(), found.ctime_nsec())
    }
}

/// Folders, files and links. It gives the owner back the rights that it needs to read them.
fn walk(root: &Path) -> io::Result<BTreeMap<PathBuf, Metadata>> {
    let (mut all, mut pending) = (BTreeMap::new(), vec![PathBuf::new()]);
    while let Some(path) = pending.pop() {
        let whole = root.join(&path);
        let found = fs_err::symlink_metadata(&whole)?;
        let needed = if found.is_dir() { 0o700 } else { 0o400 };
        if !found.is_symlink() && found.mode() & needed != needed {
            fs_err::set_permissions(&whole, Permissions::from_mode(found.mode() | needed))?;
        }
        if found.is_dir() {
            for entry in fs_err::read_dir(&whole)? {
                pending.push(path.join(entry?.file_name()));
            }
        }
        if !path.as_os_str().is_empty() && (found.is_dir() || found.is_file() || found.is_symlink())
        {
            all.insert(path, found);
        }
    }
    Ok(all)
}

/// Sends how `root` differs from `before`. Nothing may be writing to it.
pub(crate) fn send(root: &Path, before: &Listing, to: &mut impl Write) -> io::Result<()> {
    fn write(to: &mut impl Write, item: &Item) -> io::Result<()> {
        serde_json::to_writer(&mut *to, item)?;
        to.write_all(b"\n")
    }
    let now = walk(root)?;
    for gone in before.0.keys().rev().filter(|path| !now.contains_key(*path)) {
        write(to, &Item::Removed(gone.into()))?;
    }
    for (path, found) in
        now.iter().filter(|(path, found)| before.0.get(*path) != Some(&Stamp::of(found)))
    {
        let (whole, path, mode) = (root.join(path), path.into(), found.mode());
        if found.is_dir() {
            write(to, &Item::Folder { path, mode })?;
        } else if found.is_symlink() {
            write(to, &Item::Link { path, target: fs_err::read_link(whole)?.into() })?;
        } else {
            let modified = found.modified()?.max(SystemTime::UNIX_EPOCH);
            write(to, &Item::File { path, mode, modified, len: found.len() })?;
            copy_exactly(&mut fs_err::File::open(whole)?, to, found.len())?;
        }
    }
    write(to, &Item::End)?;
    to.flush()
}

/// The sender is not trusted: nothing outside `root` is touched, and no link is followed.
pub(crate) fn receive(root: &Path, from: &mut impl BufRead) -> io::Result<()> {
    let mut room = MAX_BYTES;
    loop {
        let mut line = Vec::new();
        from.take(MAX_ITEM_BYTES).read_until(b'\n', &mut line)?;
        match serde_json::from_slice(&line)? {
            Item::End => return Ok(()),
            Item::Removed(path) => clear(&inside(root, path)?)?,
            Item::Link { path, target } => {
                let path = inside(root, path)?;
                clear(&path).and_then(|()| symlink(target, path))?;
            }
            Item::Folder { path, mode } => {
                let path = inside(root, path)?;
                if !is_folder(&path) {
                    clear(&path).and_then(|()| fs_err::create_dir(&path))?;
                }
                fs_err::set_permissions(path, Permissions::from_mode(mode & 0o777 | 0o700))?;
            }
            Item::File { path, mode, modified, len } => {
                let too_much =
                    || io::Error::other(format!("its files come to over {} GiB", MAX_BYTES >> 30));
                room = room.checked_sub(len).ok_or_else(too_much)?;
                let path = inside(root, path)?;
                let mut file = clear(&path).and_then(|()| fs_err::File::create_new(&path))?;
                copy_exactly(from, &mut file, len)?;
                file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o400))?;
                file.file().set_modified(modified)?;
            }
        }
    }
}

fn copy_exactly(from: &mut impl Read, to: &mut impl Write, len: u64) -> io::Result<()> {
    if io::copy(&mut from.take(len), to)? == len {
        Ok(())
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// `path` under `root`, if there are only real folders on the way to it.
fn inside(root: &Path, path: OsString) -> io::Result<PathBuf> {
    let path = PathBuf::from(path);
    let is_plain = path.file_name().is_some()
        && path.components().all(|part| matches!(part, Component::Normal(_)));
    if is_plain && path.ancestors().skip(1).all(|folder| is_folder(&root.join(folder))) {
        Ok(root.join(path))
    } else {
        Err(io::Error::other(format!("{} leads out of its folder", path.display())))
    }
}

fn clear(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn sh(folder: &Path, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn pass(from: &Path, before: &Listing, to: &Path) -> usize {
        let mut sent = Vec::new();
        send(from, before, &mut sent).unwrap();
        receive(to, &mut sent.as_slice()).unwrap();
        sent.len()
    }

    #[test]
    fn only_changes_come_back_and_then_both_are_the_same() {
        let [home, away] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        sh(
            home.path(),
            "mkdir -p a/b gone/deep; seq 99999 > large; touch a/b/c gone/deep/x edited file tool; ln -s a link",
        );
        pass(home.path(), &Listing::default(), away.path());
        let before = Listing::of(away.path()).unwrap();
        sh(
            away.path(),
            r"rm -r gone a file link; ln -s / a; mkdir file link; echo 1 > edited; chmod +x tool; touch $(printf 'link/\377')",
        );

        assert!(pass(away.path(), &before, home.path()) < 2000);
        let look =
            r"find . -mindepth 1 -type f -printf '%p %m %s %T@\n' -o -printf '%p %y %l\n' | sort";
        assert_eq!(sh(home.path(), look), sh(away.path(), look));
    }

    #[test]
    fn no_item_reaches_outside() {
        let [root, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs_err::write(outside.path().join("kept"), "").unwrap();
        symlink(outside.path(), root.path().join("link")).unwrap();
        for path in ["link/kept".into(), outside.path().join("kept"), "../x".into(), PathBuf::new()]
        {
            let item = serde_json::to_vec(&Item::Removed(path.into())).unwrap();
            assert!(
                receive(root.path(), &mut item.as_slice())
                    .unwrap_err()
                    .to_string()
                    .contains("leads out")
            );
        }
        assert!(outside.path().join("kept").exists());
    }
}
