//! Git packs, which carry a snapshot's objects. None is thin, so each can be indexed alone.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hexfleet_kernel::{BlobId, GitId, Timestamp};
use hexfleet_protocol::blobs::{Blobs, Content};
use tempfile::TempDir;

use crate::Result;
use crate::store::Store;

const PACK: &str = "objects.pack";
const UNUSED_FOR: Duration = Duration::from_secs(24 * 60 * 60);

/// The objects that some roots reach, less those that the receiver has.
pub(crate) struct Range(String);

impl Range {
    /// Naming a commit in `had` leaves out its history but not its files, so `head`'s tree is named too.
    pub(crate) fn new(
        wanted: &BTreeSet<GitId>,
        had: &BTreeSet<GitId>,
        head: Option<&GitId>,
    ) -> Self {
        let wanted = wanted.difference(had).map(|id| format!("{id}\n"));
        let had = had.iter().map(|id| format!("^{id}\n"));
        Self(wanted.chain(had).chain(head.map(|head| format!("^{head}^{{tree}}\n"))).collect())
    }

    /// Each object's id, then a space and its path if it has one. Fails if any is missing.
    pub(crate) async fn list(&self, store: &Store) -> Result<String> {
        store.git.call(&["rev-list", "--objects", "--stdin"]).input(self.0.clone()).text().await
    }

    /// `None` if the range is empty.
    pub(crate) async fn pack(&self, store: &Store) -> Result<Option<Pack>> {
        let pack = Pack::empty(&store.dir)?;
        // One thread gives the same bytes each time, so a history that is stored is not sent again.
        let args =
            ["pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset", "--threads=1"];
        store.git.call(&args).input(self.0.clone()).write_to(&pack.path())?.run().await?;

        let mut header = [0; 12];
        fs_err::File::open(pack.path())?.read_exact(&mut header)?;
        let object_count = &header[8..];
        Ok((object_count != [0; 4]).then_some(pack))
    }
}

/// A pack in a temporary folder of its own.
pub(crate) struct Pack(TempDir);

impl Pack {
    fn empty(inside: &Path) -> io::Result<Self> {
        tempfile::tempdir_in(inside).map(Self)
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join(PACK)
    }

    pub(crate) async fn upload(&self, blobs: &Blobs) -> Result<BlobId> {
        Ok(blobs.put(Content::File(&self.path())).await?)
    }

    /// Indexing hashes every object, so one that was forged does not get its false id.
    pub(crate) async fn index(&self, store: &Store) -> Result<()> {
        store.git.call(&["index-pack"]).arg(self.path()).run().await.map(drop)
    }

    /// Adds an indexed pack to `store`, under a name that no blob has.
    pub(crate) fn add_to(&self, store: &Store) -> Result<()> {
        let unique = self.0.path().file_name().unwrap_or_default().to_string_lossy();
        Ok(transfer(self.0.path(), &store.dir, &format!("new{unique}"), link)?)
    }
}

/// Indexed packs that a runner's workspaces share. An attempt only ever gets copies.
#[derive(Clone)]
pub struct PackCache(PathBuf);

impl PackCache {
    /// `dir` must be on the same file system as the workspaces.
    pub fn open(dir: &Path) -> io::Result<Self> {
        fs_err::create_dir_all(dir)?;
        std::path::absolute(dir).map(Self)
    }

    /// Removes the packs that no workspace has used for a day.
    pub fn sweep(&self, now: Timestamp) -> io::Result<()> {
        for entry in fs_err::read_dir(&self.0)? {
            let folder = entry?.path();
            // Dropping a link sets the file's ctime.
            let found = folder.join(PACK).metadata().or_else(|_| folder.metadata())?;
            let idle = now.since(Timestamp(found.ctime().unsigned_abs() * 1000));
            if (found.nlink() == 1 || found.is_dir()) && idle > UNUSED_FOR {
                fs_err::remove_dir_all(folder)?;
            }
        }
        Ok(())
    }

    pub(crate) async fn add_to(&self, store: &Store, id: &BlobId, blobs: &Blobs) -> Result<()> {
        let folder = self.0.join(id.as_str());
        if !folder.exists() {
            let pack = Pack::empty(&self.0)?;
            blobs.get_file(id, &pack.path()).await?;
            pack.index(store).await?;
            self.keep(&pack, id)?;
        }
        Ok(transfer(&folder, &store.dir, id.as_str(), link)?)
    }

    /// Takes over an indexed pack.
    pub(crate) fn keep(&self, pack: &Pack, id: &BlobId) -> io::Result<()> {
        let folder = self.0.join(id.as_str());
        // Another workspace may have fetched the same pack meanwhile.
        fs_err::rename(pack.0.path(), &folder)
            .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })
    }

    /// A link would let the attempt damage the cache.
    pub(crate) fn copy_to(&self, git_dir: &Path, id: &BlobId) -> io::Result<()> {
        let copy = |from: &Path, to: &Path| fs_err::copy(from, to).map(drop);
        transfer(&self.0.join(id.as_str()), git_dir, id.as_str(), copy)
    }
}

fn link(from: &Path, to: &Path) -> io::Result<()> {
    fs_err::hard_link(from, to)
}

fn transfer(
    folder: &Path,
    git_dir: &Path,
    name: &str,
    by: fn(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    // The index goes last, because git finds a pack by it.
    for extension in ["pack", "idx"] {
        let to = git_dir.join(format!("objects/pack/pack-{name}.{extension}"));
        if !to.exists() {
            by(&folder.join(PACK).with_extension(extension), &to)?;
        }
    }
    Ok(())
}
