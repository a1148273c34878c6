//! Runs each attempt in a fresh container. It uses nothing newer than Engine API 1.41.

use std::collections::HashMap;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error as DockerError;
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
};
use bollard::query_parameters::{CreateImageOptions, ListContainersOptions};
use futures_util::TryStreamExt;
use hexfleet_kernel::Intent;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::root_cause;
use hexfleet_snapshot::Owner;

use super::container::Container;
use super::{Executor, ExecutorError, Folders, Opened, sibling};

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim"));

const WORKSPACE: &str = "/workspace";
const HOME: &str = "/hexfleet/home";
const SHIM_PATH: &str = "/hexfleet/shim";
/// Tells one runner's containers from those of others on the same daemon.
const OWNER_LABEL: &str = "hexfleet.dir";

const DEFAULT_MEMORY: u64 = 4 << 30;
const DEFAULT_MILLI_CPUS: u32 = 2000;
const MAX_PROCESSES: i64 = 4096;
const CHECK_BOUND: Duration = Duration::from_secs(10);
/// A registry may fail for a moment.
const PULL_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// For a runner that is root. By convention it belongs to nobody on the host.
const UNPRIVILEGED: Owner = Owner { uid: 65532, gid: 65532 };

pub struct DockerExecutor {
    docker: Docker,
    dir: PathBuf,
    dir_for_daemon: PathBuf,
    image: Option<String>,
    network: Option<String>,
    host_cpus: i64,
}

impl DockerExecutor {
    /// Every folder of an attempt must lie in `dir`, which is canonical and this process's alone.
    /// Containers that an earlier user of `dir` left behind are removed.
    pub async fn connect(
        dir: &Path,
        image: Option<String>,
        network: Option<String>,
    ) -> Result<Self, ExecutorError> {
        if SHIM.is_empty() {
            return Err(ExecutorError::Refused(
                "the Docker executor needs Linux; use --executor process".to_owned(),
            ));
        }
        let docker = Docker::connect_with_defaults().map_err(unreachable)?;
        let host_cpus = docker.info().await.map_err(unreachable)?.ncpu.unwrap_or(1);
        let dir_for_daemon = sibling::path_for_daemon(&docker, dir).await?;
        let executor =
            Self { docker, dir: dir.to_owned(), dir_for_daemon, image, network, host_cpus };
        executor.check().await?;
        executor.remove_leftovers().await.map_err(unreachable)?;
        executor.install_shim().map_err(|error| ExecutorError::Trouble(error.to_string()))?;
        Ok(executor)
    }

    /// Pulls `image` unless the daemon has it.
    pub async fn ensure_image(&self, image: &str) -> Result<(), ExecutorError> {
        let wrong = |said| {
            format!(
                "cannot get the image {image} ({said}); correct its name, or build or `docker pull` it on the runner's machine"
            )
        };
        match self.docker.inspect_image(image).await {
            Err(DockerError::DockerResponseServerError { status_code: 404, .. }) => {}
            found => return found.map(drop).map_err(|error| blame(error, wrong)),
        }
        tracing::info!("pulling {image}");
        // With no tag at all, Docker would pull every tag.
        let has_version = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let tag = (!has_version).then(|| "latest".to_owned());
        let options =
            CreateImageOptions { from_image: Some(image.to_owned()), tag, ..Default::default() };
        let mut pauses = PULL_PAUSES.into_iter();
        loop {
            let progress = self.docker.create_image(Some(options.clone()), None, None);
            let Err(error) = progress.try_for_each(|_| async { Ok(()) }).await else {
                return Ok(());
            };
            let is_unknown = matches!(
                error,
                DockerError::DockerResponseServerError { status_code: 400..500, .. }
            );
            match (blame(error, wrong), pauses.next()) {
                (ExecutorError::Refused(why), _) if why.contains("no space left") => {
                    return Err(ExecutorError::Trouble(why));
                }
                (ExecutorError::Refused(_), Some(pause)) if !is_unknown => {
                    tokio::time::sleep(pause).await
                }
                (error, _) => return Err(error),
            }
        }
    }

    fn install_shim(&self) -> io::Result<()> {
        // A container that is still ending may have the old file open.
        let fresh = tempfile::NamedTempFile::new_in(&self.dir)?;
        fs_err::write(fresh.path(), SHIM)?;
        fs_err::set_permissions(fresh.path(), Permissions::from_mode(0o755))?;
        Ok(fresh.into_temp_path().persist(self.dir.join("shim"))?)
    }

    fn owner_label(&self) -> String {
        Hasher::of(self.dir_for_daemon.as_os_str().as_encoded_bytes()).to_string()
    }

    async fn remove_leftovers(&self) -> Result<(), DockerError> {
        let filters = HashMap::from([(
            "label".to_owned(),
            vec![format!("{OWNER_LABEL}={}", self.owner_label())],
        )]);
        let options =
            ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        for id in self
            .docker
            .list_containers(Some(options))
            .await?
            .into_iter()
            .filter_map(|found| found.id)
        {
            Container::new(&self.docker, id, DEFAULT_MEMORY).remove().await?;
        }
        Ok(())
    }

    fn image_for<'a>(&'a self, intent: &'a Intent) -> Result<&'a str, ExecutorError> {
        let missing = || {
            ExecutorError::Refused(
                "no image is named; set `sandbox.image`, or give --image".to_owned(),
            )
        };
        intent.sandbox.image.as_deref().or(self.default_image()).ok_or_else(missing)
    }

    fn bind(&self, source: &Path, target: &str, read_only: bool) -> Mount {
        let source = source
            .strip_prefix(&self.dir)
            .map_or(source.to_owned(), |rest| self.dir_for_daemon.join(rest));
        Mount {
            typ: Some(MountType::BIND),
            source: Some(source.to_string_lossy().into_owned()),
            target: Some(target.to_owned()),
            read_only: Some(read_only),
            ..Default::default()
        }
    }

    fn host_config(&self, intent: &Intent, folders: Folders<'_>) -> HostConfig {
        let memory = memory_limit(intent).try_into().ok();
        let milli_cpus = intent.sandbox.cpus.map_or(DEFAULT_MILLI_CPUS, |cpus| cpus.thousandths);
        HostConfig {
            mounts: Some(vec![
                self.bind(folders.workspace, WORKSPACE, false),
                self.bind(folders.scratch, HOME, false),
                self.bind(&self.dir.join("shim"), SHIM_PATH, true),
            ]),
            tmpfs: Some(HashMap::from([("/tmp".to_owned(), "rw,exec,mode=1777".to_owned())])),
            network_mode: self.network.clone(),
            // The shim is the init. As process 1 it cannot be stopped or killed from inside, and no
            // other process holds its pipes.
            init: Some(false),
            cap_drop: Some(vec!["ALL".to_owned()]),
            security_opt: Some(vec!["no-new-privileges".to_owned()]),
            memory,
            memory_swap: memory,
            // Docker refuses more CPUs than the machine has.
            nano_cpus: Some(i64::from(milli_cpus).min(self.host_cpus * 1000) * 1_000_000),
            pids_limit: Some(MAX_PROCESSES),
            auto_remove: Some(true),
            // The shim's stdout is not masked yet, and must not reach the daemon's disk.
            log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
            ..Default::default()
        }
    }

    fn container(&self, intent: &Intent, image: &str, folders: Folders<'_>) -> ContainerCreateBody {
        let own = Owner {
            uid: rustix::process::getuid().as_raw(),
            gid: rustix::process::getgid().as_raw(),
        };
        let user = self.owner().unwrap_or(own);
        let labels = [
            (OWNER_LABEL, self.owner_label()),
            ("hexfleet.run", intent.run.to_string()),
            ("hexfleet.run_id", intent.alias.to_string()),
            ("hexfleet.attempt", intent.attempt.to_string()),
        ];
        ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec![SHIM_PATH.to_owned()]),
            user: Some(format!("{}:{}", user.uid, user.gid)),
            // All else goes over stdin, where `docker inspect` does not show it.
            env: Some(vec![format!("HOME={HOME}")]),
            working_dir: Some(WORKSPACE.to_owned()),
            labels: Some(labels.map(|(name, value)| (name.to_owned(), value)).into()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..Default::default()
            }),
            // Together these close the shim's stdin when we go, even by kill -9.
            open_stdin: Some(true),
            attach_stdin: Some(true),
            stdin_once: Some(true),
            host_config: Some(self.host_config(intent, folders)),
            ..Default::default()
        }
    }
}

#[async_trait]
impl Executor for DockerExecutor {
    fn name(&self) -> &'static str {
        "docker"
    }

    fn confines(&self) -> bool {
        true
    }

    fn default_image(&self) -> Option<&str> {
        self.image.as_deref()
    }

    fn owner(&self) -> Option<Owner> {
        rustix::process::getuid().is_root().then_some(UNPRIVILEGED)
    }

    async fn check(&self) -> Result<(), ExecutorError> {
        let docker = self.docker.clone().with_timeout(CHECK_BOUND);
        let Some(network) = &self.network else {
            return docker.ping().await.map(drop).map_err(unreachable);
        };
        let wrong = |said| {
            format!("cannot use the network {network:?} ({said}); create it, or correct --network")
        };
        docker.inspect_network(network, None).await.map(drop).map_err(|error| blame(error, wrong))
    }

    async fn prepare(&self, intent: &Intent) -> Result<(), ExecutorError> {
        let pulled = self.ensure_image(self.image_for(intent)?).await;
        // The runner's own choice of image is not the run's mistake.
        pulled.map_err(|error| match &intent.sandbox.image {
            Some(_) => error,
            None => ExecutorError::Trouble(error.to_string()),
        })
    }

    async fn open(&self, intent: &Intent, folders: Folders<'_>) -> Result<Opened, ExecutorError> {
        let image = self.image_for(intent)?;
        // Only a bad request would be as bad on another machine.
        let judge = |error| {
            let is_bad_request =
                matches!(error, DockerError::DockerResponseServerError { status_code: 400, .. });
            match blame(error, |said| {
                format!("Docker cannot start a container from {image}: {said}")
            }) {
                ExecutorError::Refused(why) if !is_bad_request => ExecutorError::Trouble(why),
                other => other,
            }
        };
        let created =
            self.docker.create_container(None, self.container(intent, image, folders)).await;
        let container =
            Container::new(&self.docker, created.map_err(judge)?.id, memory_limit(intent));

        match container.start().await {
            Ok(session) => Ok(Opened {
                session,
                sandbox: Box::new(container),
                workspace: WORKSPACE.into(),
                scratch: HOME.into(),
                whereabouts: format!("in the image {image}"),
            }),
            Err(error) => {
                let _ = container.remove().await;
                Err(judge(error))
            }
        }
    }
}

fn memory_limit(intent: &Intent) -> u64 {
    intent.sandbox.memory.map_or(DEFAULT_MEMORY, |memory| memory.bytes)
}

/// If the daemon answered, the request was wrong. If not, this machine is in trouble.
fn blame(error: DockerError, describe: impl FnOnce(String) -> String) -> ExecutorError {
    match error {
        DockerError::DockerResponseServerError { message: said, .. }
        | DockerError::DockerStreamError { error: said } => ExecutorError::Refused(describe(said)),
        other => unreachable(other),
    }
}

pub(super) fn unreachable(error: DockerError) -> ExecutorError {
    ExecutorError::Trouble(format!(
        "cannot use Docker: {}. Start it and let this user reach its socket (or set DOCKER_HOST), \
         or use --executor process",
        root_cause(&error)
    ))
}
