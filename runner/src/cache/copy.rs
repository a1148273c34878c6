//! Copies an entry's files into a folder. The standard library makes reflinks where the file system can.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use aho_corasick::AhoCorasick;
use hexfleet_snapshot::Owner;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use walkdir::{DirEntry, WalkDir};

/// Threads get files in runs, since those of one folder would wait for each other.
const BATCH: usize = 128;
const MAX_THREADS: usize = 8;

/// A folder that has another path now.
pub(super) struct Move {
    pub(super) from: OsString,
    pub(super) to: OsString,
}

/// A virtualenv, for one, names its own folder in its scripts, and the project's in its editable installs.
#[derive(Default)]
pub(super) struct Moves {
    pub(super) paths: Vec<Move>,
    /// The text files that have any of the old paths in them.
    pub(super) mentions: HashSet<PathBuf>,
}

/// What of a folder is copied.
pub(super) enum Part {
    All,
    /// The files at and under these paths.
    Only(Vec<PathBuf>),
}

impl Part {
    /// Whether `path` belongs to it, or is a folder on the way there.
    fn needs(&self, path: &Path) -> bool {
        match self {
            Self::All => true,
            Self::Only(tops) => {
                tops.iter().any(|top| path.starts_with(top) || top.starts_with(path))
            }
        }
    }
}

struct Copying<'a> {
    from: &'a Path,
    part: &'a Part,
    to: &'a Path,
    owner: Option<Owner>,
    moves: &'a Moves,
    old_paths: AhoCorasick,
}

/// Whatever `to` has already stays as it is. No link is followed on either side.
pub(super) fn copy_under(
    from: &Path,
    part: &Part,
    to: &Path,
    owner: Option<Owner>,
    moves: &Moves,
) -> io::Result<()> {
    let old_paths = AhoCorasick::new(moves.paths.iter().map(|moved| moved.from.as_encoded_bytes()));
    let copying =
        Copying { from, part, to, owner, moves, old_paths: old_paths.map_err(io::Error::other)? };
    let (batches, queue) = mpsc::channel();
    let queue = Mutex::new(queue);
    let copy_batches = || {
        let batches = std::iter::from_fn(|| queue.lock().recv().ok());
        batches.flatten().try_for_each(|path: PathBuf| {
            copying.file(&path).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot restore {}: {error}", path.display()))
            })
        })
    };
    let folders = std::thread::scope(|scope| {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let threads = Vec::from_iter((0..count).map(|_| scope.spawn(copy_batches)));
        let folders = copying.make_folders(batches);
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("copying does not panic"))
            .and(folders)
    })?;
    folders.iter().try_for_each(|(path, found)| set_time(path, found))
}

impl Copying<'_> {
    /// Sends on the paths of the files, each once its folder exists. Returns the folders that it has made.
    fn make_folders(
        &self,
        batches: mpsc::Sender<Vec<PathBuf>>,
    ) -> io::Result<Vec<(PathBuf, Metadata)>> {
        let (mut made, mut batch) = (Vec::new(), Vec::new());
        let is_needed = |entry: &DirEntry| {
            entry.path().strip_prefix(self.from).is_ok_and(|path| self.part.needs(path))
        };
        let mut entries = WalkDir::new(self.from).min_depth(1).into_iter().filter_entry(is_needed);
        while let Some(entry) = entries.next().transpose()? {
            let path = entry.path().strip_prefix(self.from).map_err(io::Error::other)?;
            if !entry.file_type().is_dir() {
                batch.push(path.to_owned());
                if batch.len() == BATCH {
                    let _ = batches.send(std::mem::take(&mut batch));
                }
                continue;
            }
            let to = self.to.join(path);
            match to.symlink_metadata() {
                Ok(there) if there.is_dir() => {}
                Ok(_) => entries.skip_current_dir(),
                Err(_) => {
                    let found = entry.metadata()?;
                    fs_err::create_dir(&to)?;
                    fs_err::set_permissions(&to, found.permissions())?;
                    self.give(&to)?;
                    made.push((to, found));
                }
            }
        }
        let _ = batches.send(batch);
        Ok(made)
    }

    fn file(&self, path: &Path) -> io::Result<()> {
        let (from, to) = (self.from.join(path), self.to.join(path));
        let found = from.symlink_metadata()?;
        // macOS clones a file only by its path.
        if cfg!(target_os = "linux") && found.is_file() && !self.moves.mentions.contains(path) {
            return self.copy_open_file(&from, &to, &found);
        }
        if to.symlink_metadata().is_ok() {
            return Ok(());
        }
        if found.is_symlink() {
            symlink(
                OsString::from_vec(self.moved(fs::read_link(from)?.as_os_str().as_encoded_bytes())),
                &to,
            )?;
        } else if self.moves.mentions.contains(path) {
            fs::write(&to, self.moved(&fs::read(from)?))?;
            fs::set_permissions(&to, found.permissions())?;
            // With its old time and size, Python would go on using the bytecode that has the old path.
            if path.extension().is_some_and(|extension| extension == "py") {
                return self.give(&to);
            }
        } else if found.is_file() {
            fs::copy(from, &to)?;
        } else {
            return Ok(());
        }
        self.give(&to)?;
        set_time(&to, &found)
    }

    /// This takes a fifth less time than `fs::copy` and more calls with the file's path.
    fn copy_open_file(&self, from: &Path, to: &Path, found: &Metadata) -> io::Result<()> {
        let mut copy =
            match File::options().write(true).create_new(true).mode(found.mode()).open(to) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
                made => made?,
            };
        io::copy(&mut File::open(from)?, &mut copy)?;
        if copy.metadata()?.mode() != found.mode() {
            copy.set_permissions(found.permissions())?;
        }
        if let Some(Owner { uid, gid }) = self.owner {
            fchown(&copy, Some(uid), Some(gid))?;
        }
        copy.set_modified(found.modified()?)
    }

    fn moved(&self, text: &[u8]) -> Vec<u8> {
        let new_paths =
            Vec::from_iter(self.moves.paths.iter().map(|moved| moved.to.as_encoded_bytes()));
        self.old_paths.replace_all_bytes(text, &new_paths)
    }

    fn give(&self, path: &Path) -> io::Result<()> {
        self.owner.map_or(Ok(()), |Owner { uid, gid }| lchown(path, Some(uid), Some(gid)))
    }
}

/// Build tools decide by these times what is up to date.
fn set_time(path: &Path, like: &Metadata) -> io::Result<()> {
    let time = Timespec { tv_sec: like.mtime(), tv_nsec: like.mtime_nsec() as _ };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
