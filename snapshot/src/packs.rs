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
/// A pack that is still being fetched has no name yet, and no workspace links to it.
const FETCH_BOUND: Duration = Duration::from_secs(24 * 60 * 60);

/// The objects that some roots reach, less those that the receiver has.
pub(crate) struct Range(String);

impl Range {
    /// Naming a commit in `had` leaves out its history but not its files, so the trees of `heads` are named too.
    pub(crate) fn new<'a>(
        wanted: &BTreeSet<GitId>,
        had: &BTreeSet<GitId>,
        heads: impl IntoIterator<Item = &'a GitId>,
    ) -> Self {
        let wanted = wanted.difference(had).map(|id| format!("{id}\n"));
        let had = had.iter().map(|id| format!("^{id}\n"));
        let trees = heads.into_iter().map(|head| format!("^{head}^{{tree}}\n"));
        Self(wanted.chain(had).chain(trees).collect())
    }

    /// Each object's id, then a space and its path if it has one. Fails if any is missing.
    pub(crate) async fn list(&self, store: &Store) -> Result<String> {
        store.git.call(&["rev-list", "--objects", "--stdin"]).input(self.0.clone()).text().await
    }

    pub(crate) async fn count_commits(&self, store: &Store) -> Result<usize> {
        let count = store.git.call(&["rev-list", "--count", "--stdin"]).input(self.0.clone());
        Ok(count.text().await?.parse().unwrap_or(usize::MAX))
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

    /// Packs the range and stores the pack. `None` if the range is empty.
    pub(crate) async fn upload(&self, store: &Store, blobs: &Blobs) -> Result<Option<BlobId>> {
        let Some(pack) = self.pack(store).await? else { return Ok(None) };
        pack.upload(blobs).await.map(Some)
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
        Ok(transfer(self.0.path(), &store.dir, &format!("new{unique}"))?)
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

    /// Removes the packs that no workspace has used for `unused_for`.
    pub fn sweep(&self, unused_for: Duration) -> io::Result<()> {
        for entry in fs_err::read_dir(&self.0)? {
            let entry = entry?;
            let is_fetched =
                entry.file_name().to_str().is_some_and(|name| name.parse::<BlobId>().is_ok());
            let life = if is_fetched { unused_for } else { FETCH_BOUND };
            let folder = entry.path();
            let Ok(found) = folder.join(PACK).metadata().or_else(|_| folder.metadata()) else {
                continue;
            };
            // Dropping a link sets the file's ctime.
            let idle =
                hexfleet_protocol::now().since(Timestamp(found.ctime().unsigned_abs() * 1000));
            if (found.nlink() == 1 || found.is_dir()) && idle >= life {
                // Renamed first, so that nobody finds half of it.
                fs_err::rename(folder, tempfile::tempdir_in(&self.0)?.path())?;
            }
        }
        Ok(())
    }

    pub(crate) async fn add_to(&self, store: &Store, id: &BlobId, blobs: &Blobs) -> Result<()> {
        if transfer(&self.0.join(id.as_str()), &store.dir, id.as_str()).is_err() {
            let pack = Pack::empty(&self.0)?;
            blobs.get_file(id, &pack.path()).await?;
            pack.index(store).await?;
            // Linked first, so that no sweep takes it for unused.
            transfer(pack.0.path(), &store.dir, id.as_str())?;
            self.keep(&pack, id)?;
        }
        Ok(())
    }

    /// Takes over an indexed pack.
    pub(crate) fn keep(&self, pack: &Pack, id: &BlobId) -> io::Result<()> {
        let folder = self.0.join(id.as_str());
        // Another workspace may have fetched the same pack meanwhile.
        fs_err::rename(pack.0.path(), &folder)
            .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })
    }
}

/// How a git folder gets another's packs.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    Copy,
    Link,
}

/// Gives `git_dir` the packs `ids` of the git folder `from`.
pub(crate) fn share(from: &Path, git_dir: &Path, ids: &[BlobId], by: Transfer) -> io::Result<()> {
    for id in ids {
        for extension in ["pack", "idx"] {
            let name = format!("objects/pack/pack-{id}.{extension}");
            match by {
                Transfer::Copy => _ = fs_err::copy(from.join(&name), git_dir.join(&name))?,
                Transfer::Link => fs_err::hard_link(from.join(&name), git_dir.join(&name))?,
            }
        }
    }
    Ok(())
}

fn transfer(folder: &Path, git_dir: &Path, name: &str) -> io::Result<()> {
    // The index goes last, because git finds a pack by it.
    for extension in ["pack", "idx"] {
        let to = git_dir.join(format!("objects/pack/pack-{name}.{extension}"));
        if !to.exists() {
            fs_err::hard_link(folder.join(PACK).with_extension(extension), &to)?;
        }
    }
    Ok(())
}
