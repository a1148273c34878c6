//! Sandboxes. An executor makes one for each attempt, with a shim in it.

mod docker;
mod process;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use hexfleet_kernel::Intent;
use hexfleet_snapshot::Owner;

use crate::session::Session;
pub use docker::{DockerExecutor, DockerSettings, Proxy};
pub use process::ProcessExecutor;

#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    /// What was asked for is wrong, and another runner would do no better.
    #[error("{0}")]
    Refused(String),
    /// This machine is at fault.
    #[error("{0}")]
    Trouble(String),
}

/// The runner's side of a sandbox's two folders.
///
/// The runner touches them only before [`Executor::open`] and after [`Sandbox::close`]. So an
/// executor may mount them, or copy them to another machine and back.
#[derive(Clone, Copy)]
pub struct Folders<'a> {
    pub workspace: &'a Path,
    /// Private to the attempt. A confined attempt has it as HOME.
    pub scratch: &'a Path,
}

/// A sandbox that is ready to run processes.
pub struct Opened {
    pub(crate) session: Session,
    pub(crate) sandbox: Box<dyn Sandbox>,
    /// The folders as its processes see them.
    pub(crate) workspace: PathBuf,
    pub(crate) scratch: PathBuf,
    /// Where programs have to be installed, such as "in the image debian".
    pub(crate) whereabouts: String,
    /// What its processes need, to find their way out.
    pub(crate) env: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Closed {
    /// What to tell the user, if a process was killed at the memory limit.
    pub(crate) out_of_memory: Option<String>,
    pub(crate) notes: Vec<String>,
}

#[async_trait]
pub trait Executor: Send + Sync {
    fn name(&self) -> &'static str;

    /// Whether attempts run in an image, walled off from this machine.
    fn confines(&self) -> bool;

    /// The image for runs that name none.
    fn default_image(&self) -> Option<&str> {
        None
    }

    /// Who must own the folders, if not the runner.
    fn owner(&self) -> Option<Owner> {
        None
    }

    /// Whether this machine can make sandboxes just now.
    async fn check(&self) -> Result<(), ExecutorError> {
        Ok(())
    }

    /// Gets whatever is slow to get, such as an image. It may be cancelled at any point.
    async fn prepare(&self, _intent: &Intent) -> Result<(), ExecutorError> {
        Ok(())
    }

    /// If the runner dies after this, the sandbox ends by itself.
    async fn open(&self, intent: &Intent, folders: Folders<'_>) -> Result<Opened, ExecutorError>;
}

#[async_trait]
pub(crate) trait Sandbox: Send {
    /// Waits for what was started beside the attempt. It may be cancelled at any point.
    async fn ready(&mut self) -> Result<(), ExecutorError> {
        Ok(())
    }

    /// Call this once the session is dropped. On success no process is left, the folders hold what
    /// the attempt made of them, and the sandbox is gone.
    async fn close(self: Box<Self>) -> Result<Closed, ExecutorError>;
}
