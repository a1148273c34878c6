//! Executes attempts.
//!
//! [`execute`] runs one attempt at a [`Site`], for a fleet's [`Runner`] and for the local driver
//! alike. An [`Executor`] supplies the sandbox, and the shim supervises the processes in it.

mod attempt;
mod cache;
mod control;
mod environment;
mod executor;
mod gateway;
mod secrets;
mod service;
mod session;
mod shim;
mod spool;

pub use attempt::{
    Controls, Host, Site, Undoing, archive_conversation, execute, open_shell,
    take_over_conversation, with_diff,
};
pub use cache::Cache;
pub use control::{CONTROL_ARGUMENT, run_control};
pub use environment::find_devcontainer;
pub use environment::inputs::included_by_pip_list;
pub use executor::{
    DockerExecutor, DockerSettings, Executor, ExecutorError, KubernetesExecutor,
    KubernetesSettings, ProcessExecutor, Proxy, Seal, Sealed,
};
pub use gateway::{Gateway, GatewayError, Upstream};
pub use secrets::Secrets;
pub use service::{DiskLimits, Runner, RunnerError, RunnerOptions, holdings};
pub use session::Daemon;
pub use shim::{SHIM_ARGUMENT, run_shim};
pub use spool::read_output;

/// The shim as a static program. It is empty where there are no containers.
const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim"));
