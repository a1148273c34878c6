//! One Docker container, from its start to its removal.

use std::io;
use std::time::Duration;

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error as DockerError;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{
    AttachContainerOptions, EventsOptions, RemoveContainerOptions, WaitContainerOptions,
};
use futures_util::StreamExt;
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::{blame, status_of, unreachable};
use crate::executor::ExecutorError;
use crate::session::Session;

/// The shim's own grace period, and a little more.
const EXIT_BOUND: Duration = Duration::from_millis(1500);

pub(super) struct Container {
    docker: Docker,
    pub(super) id: String,
    /// This task ends only if a process is killed for memory.
    memory_watch: Option<AbortOnDropHandle<()>>,
}

impl Container {
    pub(super) fn new(docker: &Docker, id: String) -> Self {
        Self { docker: docker.clone(), id, memory_watch: None }
    }

    pub(super) async fn create(
        docker: &Docker,
        body: ContainerCreateBody,
    ) -> Result<Self, ExecutorError> {
        let image = body.image.clone().unwrap_or_default();
        let created = docker.create_container(None, body).await;
        Ok(Self::new(docker, created.map_err(|error| not_started(error, &image))?.id))
    }

    /// Runs one program, which has to succeed, in a container of its own.
    pub(super) async fn run_once(
        docker: &Docker,
        body: ContainerCreateBody,
        argv: Vec<String>,
    ) -> Result<(), ExecutorError> {
        let (container, session) = Self::run(docker, body).await?;
        let ended = session.run_once(argv).await;
        container.close().await?;
        ended.map_err(ExecutorError::trouble)
    }

    /// The container ends, and is removed, once the session is dropped.
    pub(super) async fn run(
        docker: &Docker,
        body: ContainerCreateBody,
    ) -> Result<(Self, Session), ExecutorError> {
        let image = body.image.clone().unwrap_or_default();
        let mut container = Self::create(docker, body).await?;
        let kill = container.first_memory_kill(None);
        container.memory_watch = Some(AbortOnDropHandle::new(tokio::spawn(async {
            if !kill.await {
                std::future::pending().await
            }
        })));
        match container.start().await {
            Ok(session) => Ok((container, session)),
            Err(error) => {
                let _ = container.remove().await;
                Err(not_started(error, &image))
            }
        }
    }

    /// Its address on the first network that gives it one.
    pub(super) async fn address(&self) -> Result<Option<String>, ExecutorError> {
        let found = self.docker.inspect_container(&self.id, None).await.map_err(unreachable)?;
        let networks = found.network_settings.and_then(|settings| settings.networks);
        let mut addresses = networks.into_iter().flatten().filter_map(|(_, link)| link.ip_address);
        Ok(addresses.find(|address| !address.is_empty()))
    }

    async fn start(&self) -> Result<Session, DockerError> {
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
            Some(Err(DockerError::DockerContainerWaitError { .. }) | Ok(_)) | None => Ok(()),
            Some(Err(error)) if status_of(&error) == Some(404) => Ok(()),
            Some(Err(error)) => Err(error),
        }
    }

    /// The container's own record is gone with it. The daemon remembers only its last 256 events, so
    /// an early kill has to be watched for, and a late one may not have reached the watch yet.
    pub(super) async fn ran_out_of_memory(&self) -> bool {
        let now = hexfleet_protocol::now().0;
        let remembered = self.first_memory_kill(Some(format!("{}.{:03}", now / 1000, now % 1000)));
        self.memory_watch.as_ref().is_some_and(AbortOnDropHandle::is_finished)
            || timeout(EXIT_BOUND, remembered).await == Ok(true)
    }

    /// Whether a process is killed for memory before `until`.
    fn first_memory_kill(&self, until: Option<String>) -> impl Future<Output = bool> + use<> {
        let filters = [("container", self.id.as_str()), ("event", "oom")]
            .map(|(key, value)| (key.to_owned(), vec![value.to_owned()]));
        let options =
            EventsOptions { since: Some("1".to_owned()), until, filters: Some(filters.into()) };
        let docker = self.docker.clone();
        async move { matches!(docker.events(Some(options)).next().await, Some(Ok(_))) }
    }

    pub(super) async fn remove(&self) -> Result<(), DockerError> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        match self.docker.remove_container(&self.id, Some(options)).await {
            Err(error) if status_of(&error) == Some(404) => Ok(()),
            // The daemon is removing it already.
            Err(error) if status_of(&error) == Some(409) => self.wait_until_removed().await,
            result => result,
        }
    }

    /// Call this once its session is dropped.
    pub(super) async fn close(&self) -> Result<(), ExecutorError> {
        match timeout(EXIT_BOUND, self.wait_until_removed()).await {
            Ok(Ok(())) => Ok(()),
            _ => self.remove().await.map_err(unreachable),
        }
    }
}

/// Only a bad request would be as bad on another machine.
fn not_started(error: DockerError, image: &str) -> ExecutorError {
    let is_bad_request = status_of(&error) == Some(400);
    let describe = |said| format!("Docker cannot start a container from {image}: {said}");
    match blame(error, describe) {
        ExecutorError::Refused(why) if !is_bad_request => ExecutorError::Trouble(why),
        other => other,
    }
}
