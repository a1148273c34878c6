//! Sandboxes. An executor makes one for each attempt, with a shim in it.
//!
//! The public functions here return boxed futures. An `async fn` is compiled again in each crate that
//! calls it, and these would take all of the Docker and Kubernetes clients' JSON code with them.

mod docker;
mod image;
mod kubernetes;
mod process;
mod proxy;
mod seal;
mod sidecar;
pub(crate) mod tools;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use hexfleet_kernel::attempt::Intent;
use hexfleet_kernel::sandbox::{Cpus, Memory};
use hexfleet_protocol::limits::Limits;
use hexfleet_snapshot::Owner;
use tokio::sync::watch;

use crate::session::Session;
pub(crate) use crate::shim::user::HOME;
pub(crate) use docker::login_for;
pub use docker::{DockerExecutor, DockerSettings};
pub(crate) use image::{Build, Builder, Image};
pub use kubernetes::{KubernetesExecutor, KubernetesSettings};
pub use process::ProcessExecutor;
pub use proxy::Proxy;
pub use seal::{Seal, Sealed};

// Where things are in a container.
pub(crate) const WORKSPACE: &str = "/workspace";
pub(crate) const SHIM_PATH: &str = "/hexfleet/shim";
const EGRESS: &str = "/hexfleet/egress";
/// By convention this user id belongs to nobody on the host.
const UNPRIVILEGED: Owner = Owner { uid: 65532, gid: 65532 };
const DEFAULT_MEMORY: Memory = Memory { bytes: 4 << 30 };
const DEFAULT_CPUS: Cpus = Cpus { thousandths: 2000 };

type Variables = Vec<(String, String)>;

#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    /// What was asked for is wrong, and another runner would do no better.
    #[error("{0}")]
    Refused(String),
    /// This machine is at fault.
    #[error("{0}")]
    Trouble(String),
}

impl ExecutorError {
    fn trouble(why: impl Display) -> Self {
        Self::Trouble(why.to_string())
    }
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
    pub under: &'a Layers,
}

/// Folders whose files show through a sandbox's own, and which it cannot change. They are empty
/// unless the executor [can do that](Executor::can_layer).
#[derive(Default)]
pub struct Layers {
    /// The uppermost comes first.
    pub(crate) workspace: Vec<PathBuf>,
    pub(crate) home: Option<PathBuf>,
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
    /// Why a tool that the user has may be missing here.
    pub(crate) missing_tools: Option<String>,
}

impl Opened {
    fn in_container(image: &str, session: Session, sandbox: impl Sandbox + 'static) -> Self {
        Self {
            session,
            sandbox: Box::new(sandbox),
            workspace: WORKSPACE.into(),
            scratch: HOME.into(),
            whereabouts: format!("in the image {image}"),
            missing_tools: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Closed {
    /// What to tell the user, if a process was killed at the memory limit.
    pub(crate) out_of_memory: Option<String>,
    pub(crate) notes: Vec<String>,
    /// Whether a process has asked for a host that `sandbox.network` does not list.
    pub(crate) has_refused_hosts: bool,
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

    /// Gets the image if need be.
    async fn image(&self, name: &str) -> Result<Image, ExecutorError> {
        Ok(Image { digest: name.to_owned(), ..Image::default() })
    }

    fn builder(&self) -> Option<&dyn Builder> {
        None
    }

    /// Whether it takes [`Layers`]. Ask this after [`Self::prepare`]. The answer never changes.
    async fn can_layer(&self, _intent: &Intent) -> bool {
        false
    }

    /// If the runner dies after this, the sandbox ends by itself.
    async fn open(&self, intent: &Intent, folders: Folders<'_>) -> Result<Opened, ExecutorError>;
}

#[async_trait]
pub(crate) trait Sandbox: Send {
    /// Waits until processes can start, and gives the proxy variables that they need.
    /// It may be cancelled at any point.
    async fn ready(&mut self) -> Result<Variables, ExecutorError> {
        Ok(Variables::new())
    }

    /// Docker's id of the container in which the processes run.
    fn container(&self) -> Option<&str> {
        None
    }

    /// Reports what [`Self::ready`] is waiting for, if the wait is long.
    fn delays(&self) -> Option<watch::Receiver<String>> {
        None
    }

    /// Call this once the session is dropped. On success no process is left, the folders hold what
    /// the attempt made of them, and the sandbox is gone.
    async fn close(self: Box<Self>) -> Result<Closed, ExecutorError>;
}

/// The most that each container of an attempt may use.
fn resources(intent: &Intent, limits: &Limits) -> (Cpus, Memory) {
    let cpus = intent.sandbox.cpus.unwrap_or(DEFAULT_CPUS);
    let memory = intent.sandbox.memory.unwrap_or(DEFAULT_MEMORY);
    (cpus.min(limits.max_cpus.unwrap_or(cpus)), memory.min(limits.max_memory.unwrap_or(memory)))
}

fn image_for<'a>(
    intent: &'a Intent,
    executor: &'a impl Executor,
) -> Result<&'a str, ExecutorError> {
    let missing = || {
        ExecutorError::Refused("no image is named; set `sandbox.image`, or give --image".to_owned())
    };
    intent.sandbox.image.as_deref().or(executor.default_image()).ok_or_else(missing)
}

fn memory_kill(limit: Memory) -> String {
    let mebibytes = limit.bytes >> 20;
    format!("a process was killed at the memory limit of {mebibytes}m; raise `sandbox.memory`")
}

/// The argv that runs the shim in another mode.
fn shim(mode: &str, arguments: &[String]) -> Vec<String> {
    [&[SHIM_PATH.to_owned(), mode.to_owned()], arguments].concat()
}
