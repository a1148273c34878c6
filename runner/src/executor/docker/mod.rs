//! Runs each attempt in a fresh container. It uses nothing newer than Engine API 1.41.

mod additions;
mod build;
mod container;
mod daemon;
mod images;
mod layout;
mod overlay;
mod sibling;

use std::collections::HashMap;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error as DockerError;
use bollard::query_parameters::ListContainersOptions;
use futures_util::future::BoxFuture;
use hexfleet_kernel::attempt::Intent;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::limits::Limits;
use hexfleet_protocol::root_cause;
use hexfleet_snapshot::Owner;
use tokio::sync::{Mutex, OnceCell};

use self::additions::Gathered;
use self::container::Container;
use self::daemon::{Daemon, Users};
pub(crate) use self::images::login_for;
use self::sibling::Paths;
use super::{
    Builder, Executor, ExecutorError, Folders, Image, Opened, Proxy, UNPRIVILEGED, WORKSPACE,
    image_for, tools,
};
use crate::SHIM;

/// The label that tells one runner's containers from those of others on the same daemon.
const OWNER_LABEL: &str = "hexfleet.dir";
const CHECK_BOUND: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct DockerSettings {
    /// The image for runs that name none.
    pub image: Option<String>,
    /// The image whose agent CLIs and git go into every other. It is `image` by default, or else
    /// `hexfleet-agent` if Docker has that.
    pub agents_image: Option<String>,
    pub network: Option<String>,
    pub proxy: Option<Proxy>,
    pub limits: Limits,
    /// The paths in the workspace that a sandbox cannot change.
    pub read_only: Vec<String>,
}

pub struct DockerExecutor {
    docker: Docker,
    dir: PathBuf,
    paths: Paths,
    settings: DockerSettings,
    users: Users,
    host_cpus: i64,
    enforces_limits: bool,
    gathered: Mutex<Option<Gathered>>,
    has_overlays: OnceCell<bool>,
}

impl DockerExecutor {
    /// Every folder of an attempt must lie in `dir`, which is canonical and this process's alone,
    /// but for entries of the cache.
    /// Containers that an earlier user of `dir` left behind are removed.
    pub fn connect(
        dir: &Path,
        settings: DockerSettings,
    ) -> BoxFuture<'static, Result<Self, ExecutorError>> {
        Box::pin(Self::set_up(dir.to_owned(), settings))
    }

    /// Pulls `image` unless the daemon has it.
    pub fn ensure_image<'a>(&'a self, image: &'a str) -> BoxFuture<'a, Result<(), ExecutorError>> {
        Box::pin(self.pull_if_absent(image))
    }

    async fn set_up(dir: PathBuf, settings: DockerSettings) -> Result<Self, ExecutorError> {
        if SHIM.is_empty() {
            return Err(ExecutorError::Refused(
                "the Docker executor needs Linux; use --executor process".to_owned(),
            ));
        }
        let Daemon { docker, users, cpus, enforces_limits } = Daemon::connect().await?;
        let paths = Paths::around(&docker, &dir).await?;
        // A runner in a container has the same ids as its siblings, whatever those are outside.
        let users = if paths.are_in_container() { Users::Same } else { users };
        if users != Users::Same && rustix::process::getuid().is_root() {
            return Err(ExecutorError::trouble(
                "the selected Docker is rootless, and cannot open root's files; run hexfleet as the user that it belongs to",
            ));
        }
        if !enforces_limits {
            tracing::warn!(
                "this Docker cannot limit CPUs or memory; a rootless one needs cgroup v2 for that"
            );
        }
        let (gathered, has_overlays) = (Mutex::default(), OnceCell::new());
        let executor = Self {
            docker,
            dir,
            paths,
            settings,
            users,
            host_cpus: cpus,
            enforces_limits,
            gathered,
            has_overlays,
        };
        executor.check().await?;
        executor.remove_leftovers().await.map_err(unreachable)?;
        executor.remove_old_overlays();
        for (name, content) in [("shim", SHIM), ("profile", tools::profile().as_bytes())] {
            write_readable(&executor.dir.join(name), content).map_err(ExecutorError::trouble)?;
        }
        Ok(executor)
    }

    fn owner_label(&self) -> String {
        Hasher::of(self.paths.for_daemon(&self.dir).as_os_str().as_encoded_bytes()).to_string()
    }

    async fn remove_leftovers(&self) -> Result<(), DockerError> {
        let label = format!("{OWNER_LABEL}={}", self.owner_label());
        let filters = Some(HashMap::from([("label".to_owned(), vec![label])]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let leftovers = self.docker.list_containers(Some(options)).await?;
        for id in leftovers.into_iter().filter_map(|found| found.id) {
            Container::new(&self.docker, id).remove().await?;
        }
        Ok(())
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
        self.settings.image.as_deref()
    }

    fn owner(&self) -> Option<Owner> {
        rustix::process::getuid().is_root().then_some(UNPRIVILEGED)
    }

    async fn check(&self) -> Result<(), ExecutorError> {
        let docker = self.docker.clone().with_timeout(CHECK_BOUND);
        // Docker lists these two among its networks. Podman has them too, but does not.
        let is_built_in = |name: &&str| matches!(*name, "host" | "none");
        let Some(network) = self.settings.network.as_deref().filter(|name| !is_built_in(name))
        else {
            return docker.ping().await.map(drop).map_err(unreachable);
        };
        let wrong = |said| {
            format!("cannot use the network {network:?} ({said}); create it, or correct --network")
        };
        docker.inspect_network(network, None).await.map(drop).map_err(|error| blame(error, wrong))
    }

    async fn prepare(&self, intent: &Intent) -> Result<(), ExecutorError> {
        // The runner's own choice of image is not the run's mistake.
        if intent.sandbox.image.is_none() {
            self.ensure_image(image_for(intent, self)?).await.map_err(ExecutorError::trouble)?;
        }
        for image in intent.sandbox.images() {
            self.ensure_image(image).await?;
        }
        let image = self.image(image_for(intent, self)?).await?;
        refuse_volumes_in_workspace(&image)?;
        self.prepare_additions(intent, &image.digest).await
    }

    async fn image(&self, name: &str) -> Result<Image, ExecutorError> {
        if let Some(image) = self.find(name).await? {
            return Ok(image);
        }
        self.pull_if_absent(name).await?;
        self.find(name)
            .await?
            .ok_or_else(|| ExecutorError::Trouble(format!("the image {name} is gone")))
    }

    fn builder(&self) -> Option<&dyn Builder> {
        Some(self)
    }

    async fn can_layer(&self, intent: &Intent) -> bool {
        let try_one = async || {
            let tried = async { self.try_overlay(intent, image_for(intent, self)?).await }.await;
            tried
                .inspect_err(|why| tracing::debug!("entries of the cache will be copied: {why}"))
                .is_ok()
        };
        // A rootless daemon can mount one, but no folder in that can be replaced.
        self.users == Users::Same && *self.has_overlays.get_or_init(try_one).await
    }

    async fn open(&self, intent: &Intent, folders: Folders<'_>) -> Result<Opened, ExecutorError> {
        self.lay_out(intent, image_for(intent, self)?, folders).await
    }
}

/// Docker lays an empty volume over such a folder, and drops whatever an attempt writes there.
fn refuse_volumes_in_workspace(image: &Image) -> Result<(), ExecutorError> {
    let is_inside = |volume: &&String| {
        let whole = Path::new("/").join(volume);
        whole.parent().is_some_and(|parent| parent.starts_with(WORKSPACE))
    };
    match image.volumes.iter().find(is_inside) {
        Some(volume) => Err(ExecutorError::Refused(format!(
            "the image has `VOLUME {volume}`, which would hide that folder of the project; build it without that instruction"
        ))),
        None => Ok(()),
    }
}

/// Writes a file that containers mount, whoever their user is.
fn write_readable(path: &Path, content: &[u8]) -> io::Result<()> {
    // A container that is still ending may have the old file open.
    let fresh = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    fs_err::write(fresh.path(), content)?;
    fs_err::set_permissions(fresh.path(), Permissions::from_mode(0o755))?;
    Ok(fresh.into_temp_path().persist(path)?)
}

/// The HTTP status of the daemon's answer, if it answered.
fn status_of(error: &DockerError) -> Option<u16> {
    match error {
        DockerError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The daemon's own words, if it answered.
fn daemon_said(error: &DockerError) -> Option<&str> {
    match error {
        DockerError::DockerResponseServerError { message: said, .. }
        | DockerError::DockerStreamError { error: said } => Some(said),
        _ => None,
    }
}

/// If the daemon answered, the request was wrong. If not, this machine is in trouble.
fn blame(error: DockerError, describe: impl FnOnce(String) -> String) -> ExecutorError {
    match daemon_said(&error) {
        Some(said) => ExecutorError::Refused(describe(said.to_owned())),
        None => unreachable(error),
    }
}

fn unreachable(error: DockerError) -> ExecutorError {
    ExecutorError::Trouble(format!(
        "cannot use Docker: {}. Start it and let this user reach its socket (or set DOCKER_HOST), \
         or use --executor process",
        root_cause(&error)
    ))
}
