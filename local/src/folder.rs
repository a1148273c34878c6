//! One local run's folder, and the lock that says whether it has a driver.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hexfleet_kernel::AttemptId;
use hexfleet_kernel::spend::Usage;
use hexfleet_protocol::blobs::{Blobs, FolderStore};
use hexfleet_protocol::output::{Cursor, last_usage};
use hexfleet_protocol::view::Driving;

/// Others hold the lock for an instant, to see whether it is free.
const LOCK_PATIENCE: Duration = Duration::from_millis(300);
const HUNG_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct RunFolder(pub(crate) PathBuf);

/// The system releases it when its holder dies. Its file's time is the driver's heartbeat.
pub(crate) struct DriverLock(pub(crate) File);

impl RunFolder {
    pub(crate) fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.0.join("journal.jsonl")
    }

    /// The last figure of what `attempt` has used, in its output after `cursor`, which moves to the end.
    pub(crate) fn new_usage(&self, attempt: AttemptId, cursor: &mut Cursor) -> Option<Vec<Usage>> {
        let mut usage = None;
        while let Ok(page) = hexfleet_runner::read_output(&self.output(attempt), *cursor)
            && !page.chunks.is_empty()
        {
            usage = last_usage(&page.chunks).map(<[Usage]>::to_vec).or(usage);
            *cursor = page.next;
        }
        usage
    }

    pub(crate) fn output(&self, attempt: AttemptId) -> PathBuf {
        self.0.join(format!("{attempt}.jsonl"))
    }

    /// The patch of what was undone after the read-only `attempt` was lost.
    pub(crate) fn undone_edits(&self, attempt: AttemptId) -> PathBuf {
        self.0.join(format!("{attempt}-undone.patch"))
    }

    /// The trees of a run that works in place.
    pub(crate) fn trees(&self) -> PathBuf {
        self.0.join("git")
    }

    /// Its conversations, and the snapshots of a run that works on a copy.
    pub(crate) fn blobs(&self) -> io::Result<Blobs> {
        let folder = self.0.join("blobs");
        fs_err::create_dir_all(&folder)?;
        Ok(Blobs::new(FolderStore(folder), Duration::ZERO))
    }

    pub(crate) fn blob(&self, id: &hexfleet_kernel::BlobId) -> PathBuf {
        self.0.join("blobs").join(id.as_str())
    }

    /// Has a line for each run that retries this one.
    pub(crate) fn retries(&self) -> PathBuf {
        self.0.join("retried-as")
    }

    /// All that a finished run has no use for.
    pub(crate) fn working(&self) -> PathBuf {
        self.0.join("working")
    }

    /// Present if the run was started here on a copy, and so was not imported.
    pub(crate) fn own_copy_mark(&self) -> PathBuf {
        self.0.join("own-copy")
    }

    /// The git settings that its delivery logs in with. They may hold a token, so they go when it ends.
    pub(crate) fn git_login(&self) -> PathBuf {
        self.0.join("git-login")
    }

    /// The run's choice of image and network.
    pub(crate) fn docker_options(&self) -> PathBuf {
        self.0.join("docker.json")
    }

    /// Makes this the folder of a child. What it stores is then there for all its family to merge.
    pub(crate) fn share_with(&self, parent: &Self) -> io::Result<()> {
        std::fs::DirBuilder::new().mode(0o700).create(&self.0)?;
        parent.blobs()?;
        let above = Path::new("..").join(parent.name());
        symlink(above.join("blobs"), self.0.join("blobs"))?;
        if parent.git_login().exists() {
            symlink(above.join("git-login"), self.git_login())?;
        }
        if parent.trees().exists() {
            fs_err::create_dir(self.trees())?;
            symlink(Path::new("..").join(above).join("git/objects"), self.trees().join("objects"))?;
        }
        if parent.docker_options().exists() {
            fs_err::copy(parent.docker_options(), self.docker_options())?;
        }
        Ok(())
    }

    /// The same as [`Self::lock`], but it does not wait to see whether a driver is real.
    pub(crate) async fn lock_if_free(&self) -> io::Result<Option<DriverLock>> {
        if self.driving() == Driving::Crashed { self.lock().await } else { Ok(None) }
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("driver.lock")
    }

    /// `None` if the run has a driver.
    pub(crate) async fn lock(&self) -> io::Result<Option<DriverLock>> {
        let (file, start) = (fs_err::File::create(self.lock_file())?.into_file(), Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(DriverLock(file))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if start.elapsed() > LOCK_PATIENCE => {
                    return Ok(None);
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PATIENCE / 30).await,
            }
        }
    }

    pub(crate) fn driving(&self) -> Driving {
        match File::open(self.lock_file()).map(|file| file.try_lock_shared()) {
            Ok(Err(TryLockError::WouldBlock)) => Driving::Driven { held_up: None },
            _ => Driving::Crashed,
        }
    }

    pub(crate) fn heartbeat_is_late(&self) -> bool {
        let last = self.lock_file().metadata().and_then(|found| found.modified());
        last.is_ok_and(|last| last.elapsed().is_ok_and(|age| age > HUNG_AFTER))
    }
}
