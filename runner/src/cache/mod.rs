//! Keeps what `setup` has left, for `sandbox.cache`.
//!
//! Each entry is a folder that never changes. Several processes may share one cache, as local runs
//! do, so all locks are on files: whoever uses an entry holds a shared lock on its folder, and only
//! one who gets an exclusive lock removes it.

mod copy;
mod entry;
mod key;
mod lay;
mod search;
mod shortfall;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hexfleet_kernel::BlobId;
use hexfleet_kernel::sandbox::{CacheScope, Network};
use hexfleet_protocol::dispatch::CachedSetup;
use hexfleet_snapshot::discard_tree;
use parking_lot::Mutex;
use uuid::Uuid;

pub(crate) use self::entry::{Draft, Entry, Manifest};
pub(crate) use self::key::Key;
pub(crate) use self::shortfall::Shortfall;

const TURN_POLL: Duration = Duration::from_millis(50);
/// While there is room, an entry stays for this long after its last use.
const LIFE: Duration = Duration::from_secs(14 * 24 * 60 * 60);
/// Each poll has the list, so it is kept short.
const MAX_LISTED: usize = 50;

/// Clones share one cache.
#[derive(Clone)]
pub struct Cache {
    dir: PathBuf,
    max_bytes: u64,
    /// As the folder was when this process last looked. The entry that was used last comes first.
    known: Arc<Mutex<Vec<Listed>>>,
}

#[derive(Clone)]
struct Listed {
    dir: PathBuf,
    manifest: Manifest,
    last_used: SystemTime,
}

/// Nobody else makes the same thing for as long as this is held.
pub(crate) struct Turn {
    path: PathBuf,
    _lock: File,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Which entries a run may use.
pub(crate) struct Wanted<'a> {
    pub(crate) key: &'a Key,
    /// Best first.
    pub(crate) scopes: Vec<&'a CacheScope>,
    pub(crate) renewal: Option<hexfleet_kernel::RunId>,
    pub(crate) network: &'a Network,
    /// A delivery's checks must not find a package that the commit has dropped.
    pub(crate) takes_updated: bool,
}

impl Cache {
    /// `dir` is made when it is first needed. It must be on the file system of the workspaces.
    pub fn new(dir: PathBuf, max_bytes: u64) -> Self {
        Self { dir, max_bytes, known: Arc::default() }
    }

    pub(crate) fn entries_folder(&self) -> PathBuf {
        self.dir.join("entries")
    }

    /// Waits until nobody else makes `name`, and calls `on_wait` once if it has to.
    pub(crate) async fn turn(&self, name: &BlobId, on_wait: impl FnOnce()) -> io::Result<Turn> {
        let (path, mut on_wait) = (self.dir.join("turns").join(name.as_str()), Some(on_wait));
        loop {
            fs_err::create_dir_all(self.dir.join("turns"))?;
            let lock = fs_err::File::create(&path)?.into_file();
            match lock.try_lock() {
                // The last holder may have removed the file since it was opened.
                Ok(()) if std::os::unix::fs::MetadataExt::nlink(&lock.metadata()?) > 0 => {
                    return Ok(Turn { path, _lock: lock });
                }
                Ok(()) | Err(TryLockError::WouldBlock) => {
                    on_wait.take().into_iter().for_each(|tell| tell())
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
            tokio::time::sleep(TURN_POLL).await;
        }
    }

    /// The entry with exactly the wanted key.
    pub(crate) async fn find(&self, wanted: &Wanted<'_>) -> io::Result<Option<Entry>> {
        let is_it = |manifest: &Manifest| {
            manifest.key == *wanted.key && (wanted.takes_updated || !manifest.is_updated)
        };
        self.best(wanted, is_it).await
    }

    /// The entry that is the best start for the wanted one.
    pub(crate) async fn nearest(&self, wanted: &Wanted<'_>) -> io::Result<Option<Entry>> {
        self.best(wanted, |Manifest { key, scope, .. }| match scope {
            // Anyone can have a shared entry made by a `setup` of their own choice.
            Some(CacheScope::Shared { .. }) => key.recipe == wanted.key.recipe,
            Some(CacheScope::Own { .. }) | None => key.ground == wanted.key.ground,
        })
        .await
    }

    /// An entry that turns out to be damaged is thrown away, and the next best is tried.
    async fn best(
        &self,
        wanted: &Wanted<'_>,
        will_do: impl Fn(&Manifest) -> bool,
    ) -> io::Result<Option<Entry>> {
        let preference = |manifest: &Manifest| {
            wanted.scopes.iter().position(|&scope| Some(scope) == manifest.scope.as_ref())
        };
        let mut found = self.look();
        found.retain(|Listed { manifest, .. }| {
            preference(manifest).is_some()
                && will_do(manifest)
                && manifest.serves(wanted.network)
                && wanted.renewal.is_none_or(|id| manifest.renewal == Some(id))
        });
        found.sort_by_key(|Listed { manifest, .. }| {
            (
                Reverse(manifest.key.likeness(wanted.key)),
                preference(manifest),
                Reverse(manifest.made_at),
            )
        });
        for Listed { dir, .. } in found {
            match Entry::open(&dir).await {
                Ok(entry) => {
                    self.look();
                    return Ok(Some(entry));
                }
                Err(why) => {
                    tracing::warn!("an entry of the cache is damaged, and is thrown away: {why}");
                    self.remove(&dir).await?;
                }
            }
        }
        Ok(None)
    }

    /// Moves `entry` into the cache, in place of any that it can stand in for.
    pub(crate) async fn add(&self, entry: Entry) -> io::Result<Entry> {
        let is_replaced = |old: &Listed| {
            (&old.manifest.key, &old.manifest.scope) == (&entry.manifest.key, &entry.manifest.scope)
                && entry.manifest.serves(&old.manifest.network)
        };
        let replaced = Vec::from_iter(self.look().into_iter().filter(is_replaced));
        fs_err::create_dir_all(self.entries_folder())?;
        let entry = entry.move_to(self.entries_folder().join(Uuid::new_v4().to_string()))?;
        for Listed { dir, .. } in replaced {
            self.remove(&dir).await?;
        }
        self.sweep().await?;
        Ok(entry)
    }

    /// Removes what is old, what is left of damaged entries, and what goes beyond the cache's bound.
    /// Returns the bytes that were freed.
    pub async fn sweep(&self) -> io::Result<u64> {
        let listed = self.look();
        for found in std::fs::read_dir(self.entries_folder()).into_iter().flatten().flatten() {
            if Manifest::read(&found.path()).is_err() {
                self.remove(&found.path()).await?;
            }
        }
        let (mut kept, mut freed) = (0, 0);
        for Listed { dir, manifest, last_used } in listed {
            let is_due = kept + manifest.bytes > self.max_bytes
                || last_used.elapsed().is_ok_and(|age| age > LIFE);
            if is_due && self.remove_if_unused(&dir).await? {
                freed += manifest.bytes;
            } else {
                kept += manifest.bytes;
            }
        }
        self.look();
        Ok(freed)
    }

    /// Removes every entry that no run is using, and returns the bytes that were freed.
    pub async fn clear(self) -> io::Result<u64> {
        Self { max_bytes: 0, ..self }.sweep().await
    }

    /// Removes the entry that has gone unused for longest, if that is at least `idle`. Returns
    /// whether there was one.
    pub(crate) async fn evict(&self, idle: Duration) -> io::Result<bool> {
        let is_idle = |listed: &&Listed| listed.last_used.elapsed().unwrap_or_default() >= idle;
        for Listed { dir, .. } in self.look().iter().rev().filter(is_idle) {
            if self.remove_if_unused(dir).await? {
                self.look();
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.known.lock().iter().map(|listed| listed.manifest.bytes).sum()
    }

    pub(crate) fn listing(&self) -> Vec<CachedSetup> {
        let known = self.known.lock();
        known
            .iter()
            .filter_map(|listed| listed.manifest.describe(listed.last_used))
            .take(MAX_LISTED)
            .collect()
    }

    /// No run finds it from now on. If one is using it, a later sweep removes its files.
    async fn remove(&self, dir: &Path) -> io::Result<()> {
        let _ = std::fs::remove_file(dir.join(Manifest::FILE));
        self.remove_if_unused(dir).await.map(drop)
    }

    async fn remove_if_unused(&self, dir: &Path) -> io::Result<bool> {
        let Some(_lock) = File::open(dir).ok().filter(|folder| folder.try_lock().is_ok()) else {
            return Ok(false);
        };
        let _ = std::fs::remove_file(dir.join(Manifest::FILE));
        discard_tree(dir).await.map(|()| true)
    }

    fn look(&self) -> Vec<Listed> {
        let listed = |dir: PathBuf| {
            let last_used = dir.join(Manifest::FILE).metadata().ok()?.modified().ok()?;
            Some(Listed { manifest: Manifest::read(&dir).ok()?, dir, last_used })
        };
        let folders = std::fs::read_dir(self.entries_folder()).into_iter().flatten().flatten();
        let mut all: Vec<_> = folders.filter_map(|folder| listed(folder.path())).collect();
        all.sort_by_key(|listed| Reverse(listed.last_used));
        self.known.lock().clone_from(&all);
        all
    }
}
