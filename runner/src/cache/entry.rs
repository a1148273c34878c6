//! One entry: the ignored files and the HOME that a `setup` has left, and what is known of them.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hexfleet_kernel::sandbox::{CacheLine, CacheScope, Network};
use hexfleet_kernel::{BlobId, RunId, Timestamp};
use hexfleet_protocol::api::pool::CacheEntryView;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::dispatch::CachedSetup;
use hexfleet_protocol::to_json;
use hexfleet_snapshot::{Owner, Secret, in_background, make_folder, restore_rights};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::search::search;
use super::{Key, Shortfall};

const FILES: &str = "files";
const HOME: &str = "home";
const CONTENTS: &str = "contents.json";

/// Small, since every look at the cache reads it. Its file's time is that of the entry's last use.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) key: Key,
    /// Absent in an entry that is one run's alone.
    pub(crate) scope: Option<CacheScope>,
    pub(crate) line: Option<CacheLine>,
    pub(crate) renewal: Option<RunId>,
    pub(crate) image: Option<String>,
    /// What `setup` could reach.
    pub(crate) network: Network,
    /// `setup` ran on top of an earlier entry's files, so it may hold packages that its inputs have dropped.
    pub(crate) is_updated: bool,
    /// How long `setup` takes from nothing, as far as is known.
    pub(crate) cold_start: Duration,
    pub(crate) shortfall: Option<Shortfall>,
    pub(crate) made_at: SystemTime,
    pub(crate) bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    /// The ignored files, and the folders that hold nothing else.
    pub(super) tops: Vec<OsString>,
    has_home: bool,
    /// Without a container, the folder in which `setup` ran. It is gone.
    pub(super) made_in: Option<OsString>,
    /// The text files that name that folder.
    pub(super) mentions: Vec<OsString>,
    fingerprint: BlobId,
}

/// The folders in which a `setup` has just run. No process is left there.
pub(crate) struct Draft {
    pub(crate) root: PathBuf,
    pub(crate) ignored: Vec<PathBuf>,
    /// The HOME that it had, if that is to be kept.
    pub(crate) home: Option<PathBuf>,
    /// Its processes saw the folders under these very paths.
    pub(crate) is_unconfined: bool,
    pub(crate) owner: Option<Owner>,
}

/// It is not removed while this exists.
pub(crate) struct Entry {
    dir: PathBuf,
    pub(crate) manifest: Manifest,
    pub(super) contents: Contents,
    _lock: File,
}

impl Manifest {
    pub(super) const FILE: &str = "manifest.json";

    pub(super) fn read(dir: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs_err::read(dir.join(Self::FILE))?)?)
    }

    /// A `setup` may pass over what it cannot download, and others must not inherit such a gap.
    pub(super) fn serves(&self, network: &Network) -> bool {
        !matches!(self.scope, Some(CacheScope::Shared { .. })) || self.network.covers(network)
    }

    pub(super) fn describe(&self, last_used: SystemTime) -> Option<CachedSetup> {
        let (owner, repository) = match self.scope.clone()? {
            CacheScope::Shared { url } => (None, url),
            CacheScope::Own { owner, repository } => (owner, repository),
        };
        let view = CacheEntryView {
            key: format!("{:.12}", self.key.with(&self.scope)),
            repository,
            owner,
            image: self.image.clone(),
            bytes: self.bytes,
            cold_start_ms: self.cold_start.as_millis() as u64,
            last_used_ms: Timestamp(last_used.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64),
        };
        Some(CachedSetup { line: self.line?, view })
    }
}

impl Entry {
    /// Moves the draft's files into the new folder `dir`. If any holds one of `secrets`, that is
    /// told too, and the entry has no scope.
    pub(crate) async fn make(
        dir: &Path,
        draft: Draft,
        mut manifest: Manifest,
        secrets: Vec<Secret>,
    ) -> io::Result<(Self, Option<String>)> {
        if let Some(home) = &draft.home {
            restore_rights(home).await?;
        }
        in_background(dir, move |dir| {
            let files = dir.join(FILES);
            fs_err::create_dir_all(&files)?;
            fs_err::set_permissions(dir, PermissionsExt::from_mode(0o700))?;
            for top in &draft.ignored {
                make_folder(&files, top.parent().unwrap_or(top), draft.owner)?;
                fs_err::rename(draft.root.join(top), files.join(top))?;
            }
            let mut has_home = false;
            if let Some(home) = &draft.home
                && fs_err::read_dir(home)?.next().is_some()
            {
                fs_err::rename(home, dir.join(HOME))?;
                has_home = true;
            }
            let made_in = draft.is_unconfined.then(|| OsString::from(draft.root));
            let places = Vec::from_iter(made_in.as_deref());
            let found = search(&files, &places, &secrets)?;
            let (fingerprint, bytes) = fingerprint(dir)?;
            let tops = draft.ignored.into_iter().map(Into::into).collect();
            let contents =
                Contents { tops, has_home, made_in, mentions: found.mentions, fingerprint };

            manifest.bytes = bytes;
            manifest.made_at = SystemTime::now();
            manifest.scope = manifest.scope.filter(|_| found.leak.is_none());
            fs_err::write(dir.join(CONTENTS), to_json(&contents))?;
            fs_err::write(dir.join(Manifest::FILE), to_json(&manifest))?;
            Ok((Self { dir: dir.to_owned(), manifest, contents, _lock: pin(dir)? }, found.leak))
        })
        .await
    }

    /// Fails unless the entry is as it was made.
    pub(super) async fn open(dir: &Path) -> io::Result<Self> {
        in_background(dir, |dir| {
            let _lock = pin(dir)?;
            let contents: Contents = serde_json::from_slice(&fs_err::read(dir.join(CONTENTS))?)?;
            if fingerprint(dir)?.0 != contents.fingerprint {
                return Err(io::Error::other(format!(
                    "the files in {} have changed",
                    dir.display()
                )));
            }
            fs_err::File::open(dir.join(Manifest::FILE))?.file().set_modified(SystemTime::now())?;
            Ok(Self { dir: dir.to_owned(), manifest: Manifest::read(dir)?, contents, _lock })
        })
        .await
    }

    pub(super) fn move_to(self, dir: PathBuf) -> io::Result<Self> {
        fs_err::rename(&self.dir, &dir)?;
        Ok(Self { dir, ..self })
    }

    pub(crate) fn files(&self) -> PathBuf {
        self.dir.join(FILES)
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.contents.has_home.then(|| self.dir.join(HOME))
    }
}

fn pin(dir: &Path) -> io::Result<File> {
    let folder = fs_err::File::open(dir)?.into_file();
    folder.try_lock_shared()?;
    Ok(folder)
}

/// A hash that changes whenever a file is added, removed, cut short or written to, and the bytes
/// that all of them take. A file's ctime would change too when uv or pnpm makes another link to it.
fn fingerprint(dir: &Path) -> io::Result<(BlobId, u64)> {
    let (mut sum, mut bytes) = ([0_u8; 32], 0);
    for part in [FILES, HOME].map(|part| dir.join(part)).into_iter().filter(|part| part.exists()) {
        for entry in WalkDir::new(part) {
            let (entry, mut hasher) = (entry?, Hasher::default());
            let found = entry.metadata()?;
            bytes += found.blocks() * 512;
            hasher.update(
                entry.path().strip_prefix(dir).unwrap_or(dir).as_os_str().as_encoded_bytes(),
            );
            if !found.is_dir() {
                for number in
                    [found.size() as i64, found.mtime(), found.mtime_nsec(), found.mode().into()]
                {
                    hasher.update(&number.to_be_bytes());
                }
            }
            // The order in which a folder is listed may change, and does not matter to an XOR.
            sum.iter_mut().zip(hasher.digest()).for_each(|(all, one)| *all ^= one);
        }
    }
    Ok((BlobId::from_digest(&sum), bytes))
}
