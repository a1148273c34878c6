//! One Docker container, from its start to its removal.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error as DockerError;
use bollard::query_parameters::{
    AttachContainerOptions, EventsOptions, RemoveContainerOptions, WaitContainerOptions,
};
use futures_util::StreamExt;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::docker::unreachable;
use super::{Closed, ExecutorError, Sandbox};
use crate::session::Session;

/// The shim's own grace period, and a little more.
const EXIT_BOUND: Duration = Duration::from_millis(1500);

pub(super) struct Container {
    docker: Docker,
    id: String,
    memory_limit: u64,
}

impl Container {
    pub(super) fn new(docker: &Docker, id: String, memory_limit: u64) -> Self {
        Self { docker: docker.clone(), id, memory_limit }
    }

    pub(super) async fn start(&self) -> Result<Session, DockerError> {
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached = self.docker.attach_container(&self.id, Some(options)).await?;
        self.docker.start_container(&self.id, None).await?;

        let stdout = attached.output.map(|piece| match piece {
            Ok(LogOutput::StdOut { message }) => Ok(message),
            // Only the runtime writes here, when it cannot run the shim.
            Ok(other) => Err(io::Error::other(other.to_string())),
            Err(error) => Err(io::Error::other(error)),
        });
        Ok(Session::new(attached.input, Box::pin(StreamReader::new(stdout))))
    }

    async fn wait_until_removed(&self) -> Result<(), DockerError> {
        let options = WaitContainerOptions { condition: "removed".to_owned() };
        match self.docker.wait_container(&self.id, Some(options)).next().await {
            Some(Err(DockerError::DockerResponseServerError { status_code: 404, .. }))
            | Some(Err(DockerError::DockerContainerWaitError { .. }) | Ok(_))
            | None => Ok(()),
            Some(Err(error)) => Err(error),
        }
    }

    /// The container's own record is gone with it, but the daemon remembers recent events.
    async fn ran_out_of_memory(&self) -> bool {
        let filters = [("container", self.id.as_str()), ("event", "oom")]
            .map(|(key, value)| (key.to_owned(), vec![value.to_owned()]));
        let now = hexfleet_protocol::now().0;
        let until = format!("{}.{:03}", now / 1000, now % 1000);
        let options = EventsOptions {
            since: Some("1".to_owned()),
            until: Some(until),
            filters: Some(filters.into()),
        };
        matches!(
            timeout(EXIT_BOUND, self.docker.events(Some(options)).next()).await,
            Ok(Some(Ok(_)))
        )
    }

    pub(super) async fn remove(&self) -> Result<(), DockerError> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        match self.docker.remove_container(&self.id, Some(options)).await {
            Err(DockerError::DockerResponseServerError { status_code: 404, .. }) => Ok(()),
            // The daemon is removing it already.
            Err(DockerError::DockerResponseServerError { status_code: 409, .. }) => {
                self.wait_until_removed().await
            }
            result => result,
        }
    }
}

#[async_trait]
impl Sandbox for Container {
    async fn close(self: Box<Self>) -> Result<Closed, ExecutorError> {
        if !matches!(timeout(EXIT_BOUND, self.wait_until_removed()).await, Ok(Ok(()))) {
            self.remove().await.map_err(unreachable)?;
        }
        let remark = || {
            format!(
                "a process was killed at the memory limit of {}m; raise `sandbox.memory`",
                self.memory_limit >> 20
            )
        };
        Ok(Closed { out_of_memory: self.ran_out_of_memory().await.then(remark) })
    }
}
