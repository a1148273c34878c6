//! Finds the Docker that its user has selected, and learns what kind it is.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bollard::Docker;
use bollard::models::SystemInfoCgroupVersionEnum;
use hexfleet_protocol::blobs::Hasher;
use serde_json::Value;

use super::unreachable;
use crate::executor::ExecutorError;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";

/// How the users in a container map to those of this machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Users {
    Same,
    /// The daemon's own user is root in a container, and no other id there can open its files.
    RootlessDocker,
    /// The same, unless a container asks to keep the user's id.
    RootlessPodman,
}

pub(super) struct Daemon {
    pub(super) docker: Docker,
    pub(super) users: Users,
    pub(super) cpus: i64,
    pub(super) enforces_limits: bool,
}

impl Daemon {
    pub(super) async fn connect() -> Result<Self, ExecutorError> {
        let host = selected_host().map_err(ExecutorError::Trouble)?;
        if host.starts_with("ssh://") {
            return Err(ExecutorError::Trouble(format!(
                "the selected Docker is on another machine ({host}), which cannot mount this one's folders; start a runner there, or `docker context use default`"
            )));
        }
        let docker = Docker::connect_with_host(&host).map_err(unreachable)?;
        let (info, version) =
            tokio::try_join!(docker.info(), docker.version()).map_err(unreachable)?;
        let is_podman =
            version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let has_option = |name| info.security_options.iter().flatten().any(|option| option == name);
        // Podman 4 does not say that it is rootless, but its socket is then a user's.
        let socket = host.strip_prefix("unix://").and_then(|path| std::fs::metadata(path).ok());
        let users = if is_podman && socket.is_some_and(|socket| socket.uid() != 0) {
            Users::RootlessPodman
        } else if !is_podman && has_option("name=rootless") {
            Users::RootlessDocker
        } else {
            Users::Same
        };
        // Podman says that it can, even where it is rootless on cgroup v1.
        let is_v1 = info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_1);
        let enforces_limits = info.memory_limit != Some(false) && (users == Users::Same || !is_v1);
        Ok(Self { docker, users, cpus: info.ncpu.unwrap_or(1), enforces_limits })
    }
}

/// In the order of Docker's own client: `DOCKER_HOST`, `DOCKER_CONTEXT`, and then its config.
fn selected_host() -> Result<String, String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(host) = variable("DOCKER_HOST") {
        return Ok(host);
    }
    let folder = variable("DOCKER_CONFIG").map(PathBuf::from);
    let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".docker"))).unwrap_or_default();
    let text_at = |file: &str, pointer: &str| {
        let json: Value = serde_json::from_slice(&std::fs::read(folder.join(file)).ok()?).ok()?;
        Some(json.pointer(pointer)?.as_str()?.to_owned())
    };
    let context = variable("DOCKER_CONTEXT").or_else(|| text_at("config.json", "/currentContext"));
    match context.as_deref() {
        None | Some("" | "default") => Ok(usual_host(variable("XDG_RUNTIME_DIR"))),
        Some(name) => {
            let file = format!("contexts/meta/{}/meta.json", Hasher::of(name.as_bytes()));
            text_at(&file, "/Endpoints/docker/Host").ok_or_else(|| {
                format!("the selected Docker context {name:?} does not exist; choose one of `docker context ls`")
            })
        }
    }
}

/// A machine without Docker's own socket may have that of a rootless Docker, or Podman's.
fn usual_host(runtime_dir: Option<String>) -> String {
    let of_user = runtime_dir.into_iter().flat_map(|folder| {
        ["docker.sock", "podman/podman.sock"].map(|socket| format!("unix://{folder}/{socket}"))
    });
    let mut hosts = [DEFAULT_HOST.to_owned()]
        .into_iter()
        .chain(of_user)
        .chain(["unix:///run/podman/podman.sock".to_owned()]);
    let exists = |host: &String| std::fs::metadata(host.trim_start_matches("unix://")).is_ok();
    hosts.find(exists).unwrap_or(DEFAULT_HOST.to_owned())
}
