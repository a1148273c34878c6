//! Runs attempts as plain processes. It confines nothing.

use async_trait::async_trait;
use hexfleet_kernel::Intent;
use tokio::process::Child;

use super::{Closed, Executor, ExecutorError, Folders, Opened, Sandbox};
use crate::session::Session;

#[derive(Default)]
pub struct ProcessExecutor {
    /// Variables that an attempt does not inherit, besides `HEXFLEET_*`.
    pub withheld: Vec<String>,
}

#[async_trait]
impl Executor for ProcessExecutor {
    fn name(&self) -> &'static str {
        "process"
    }

    fn confines(&self) -> bool {
        false
    }

    async fn open(&self, _intent: &Intent, folders: Folders<'_>) -> Result<Opened, ExecutorError> {
        let (session, shim) = Session::on_this_machine(&self.withheld)
            .map_err(|error| ExecutorError::Trouble(format!("cannot start a process: {error}")))?;
        Ok(Opened {
            session,
            sandbox: Box::new(Shim(shim)),
            workspace: folders.workspace.to_owned(),
            scratch: folders.scratch.to_owned(),
            whereabouts: "on the machine where attempts run".to_owned(),
        })
    }
}

struct Shim(Child);

#[async_trait]
impl Sandbox for Shim {
    async fn close(mut self: Box<Self>) -> Result<Closed, ExecutorError> {
        self.0
            .wait()
            .await
            .map(|_| Closed::default())
            .map_err(|error| ExecutorError::Trouble(error.to_string()))
    }
}
