//! The containers of one attempt, and the network between them.
//!
//! Services share the attempt's network namespace, as in a pod, so its limits are theirs too.

use std::collections::HashMap;
use std::path::Path;

use async_trait::async_trait;
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
};
use hexfleet_kernel::{Intent, Network, Service};
use hexfleet_snapshot::Owner;
use tempfile::TempDir;

use super::container::Container;
use super::sidecar::{Program, Sidecar};
use super::{DockerExecutor, OWNER_LABEL, SHIM_PATH, proxy, unreachable};
use crate::executor::{Closed, Executor, ExecutorError, Folders, Opened, Sandbox};
use crate::shim::frame::Launch;
use crate::shim::modes;
use crate::shim::network::{DENIED, PROXY_PORT};

const WORKSPACE: &str = "/workspace";
const HOME: &str = "/hexfleet/home";
const EGRESS: &str = "/hexfleet/egress";
const LOOPBACK: &str = "127.0.0.1";
const DEFAULT_MEMORY: u64 = 4 << 30;
const DEFAULT_MILLI_CPUS: u32 = 2000;
const MAX_PROCESSES: i64 = 4096;
/// Images of servers start as root, hand their files to a user, and become that one.
const SERVICE_CAPABILITIES: [&str; 6] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"];

/// Which network a container is on, and what it calls the services.
#[derive(Clone, Default)]
struct Link {
    mode: Option<String>,
    hosts: Option<Vec<String>>,
}

struct Containers {
    attempt: Container,
    services: Vec<Sidecar>,
    /// With the folder of its socket.
    proxy: Option<(Sidecar, TempDir)>,
    memory_limit: u64,
}

impl DockerExecutor {
    /// After an error, whatever was started ends by itself.
    pub(super) async fn lay_out(
        &self,
        intent: &Intent,
        image: &str,
        folders: Folders<'_>,
    ) -> Result<Opened, ExecutorError> {
        let (services, link) = self.start_services(intent).await?;
        let mut body = self.unprivileged(self.body(intent, image, link));
        body.working_dir = Some(WORKSPACE.to_owned());
        // All else goes over stdin, where `docker inspect` does not show it.
        body.env = Some(vec![format!("HOME={HOME}")]);
        self.mount(&mut body, folders.workspace, WORKSPACE, false);
        self.mount(&mut body, folders.scratch, HOME, false);

        let mut direct = vec!["localhost", LOOPBACK];
        direct.extend(intent.sandbox.services().map(|(name, _)| name));
        let (proxy, way_out) = match intent.sandbox.network() {
            Network::Open => {
                (None, self.settings.proxy.as_ref().map(|proxy| proxy.url().to_owned()))
            }
            Network::None => (None, None),
            Network::Hosts(hosts) => {
                let (proxy, folder) = self.start_proxy(intent, image, hosts).await?;
                self.mount(&mut body, folder.path(), EGRESS, true);
                body.cmd = Some(vec![modes::RELAY.to_owned()]);
                direct
                    .retain(|&name| !hosts.iter().any(|host| host.split(':').next() == Some(name)));
                (Some((proxy, folder)), Some(format!("http://{LOOPBACK}:{PROXY_PORT}")))
            }
        };
        let (attempt, session) = Container::run(&self.docker, body).await?;
        Ok(Opened {
            session,
            sandbox: Box::new(Containers {
                attempt,
                services,
                proxy,
                memory_limit: self.memory_limit(intent),
            }),
            workspace: WORKSPACE.into(),
            scratch: HOME.into(),
            whereabouts: format!("in the image {image}"),
            env: way_out.map(|url| proxy::variables(&url, &direct)).unwrap_or_default(),
        })
    }

    /// Also returns the link that the attempt needs.
    async fn start_services(&self, intent: &Intent) -> Result<(Vec<Sidecar>, Link), ExecutorError> {
        let mode = match intent.sandbox.network() {
            Network::Open => self.settings.network.clone(),
            Network::None | Network::Hosts(_) => Some("none".to_owned()),
        };
        let names_at = |address: &str| {
            Some(intent.sandbox.services().map(|(name, _)| format!("{name}:{address}")).collect())
        };
        // There the services of two attempts would want the same port.
        let is_on_host = mode.as_deref() == Some("host");
        let mut link =
            Link { mode: mode.clone().filter(|_| !is_on_host), hosts: names_at(LOOPBACK) };
        let mut services = Vec::<Sidecar>::new();
        for (name, service) in intent.sandbox.services() {
            services.push(self.start_service(intent, name, service, link).await?);
            link =
                Link { mode: Some(format!("container:{}", services[0].container.id)), hosts: None };
        }
        let link = match services.first() {
            None => Link { mode, hosts: None },
            Some(first) if is_on_host => {
                Link { mode, hosts: first.container.address().await?.as_deref().and_then(names_at) }
            }
            Some(_) => link,
        };
        Ok((services, link))
    }

    async fn start_service(
        &self,
        intent: &Intent,
        name: &str,
        service: &Service,
        link: Link,
    ) -> Result<Sidecar, ExecutorError> {
        let image = self
            .docker
            .inspect_image(&service.image)
            .await
            .map_err(unreachable)?
            .config
            .unwrap_or_default();
        let command = if service.command.is_empty() {
            image.cmd.unwrap_or_default()
        } else {
            service.command.clone()
        };
        let ports = image
            .exposed_ports
            .into_iter()
            .flatten()
            .filter_map(|port| Some(port.strip_suffix("/tcp")?.to_owned()));
        let ports: Vec<_> = ports.collect();
        let program = Program {
            called: format!("the service `{name}`"),
            main: Launch {
                argv: [image.entrypoint.unwrap_or_default(), command].concat(),
                env: service.env.clone().into_iter().collect(),
                cwd: ".".to_owned(),
                stdin: String::new(),
            },
            probe: service.ready.clone(),
            // PostgreSQL's image, for one, passes `pg_isready` while it is still being set up.
            hint: if ports.is_empty() { ports } else { shim(modes::AWAIT_PORT, &ports) },
        };
        let mut body = self.body(intent, &service.image, link);
        body.host_config.get_or_insert_default().cap_add =
            Some(SERVICE_CAPABILITIES.map(str::to_owned).into());
        Ok(Sidecar::start(Container::run(&self.docker, body).await?, program))
    }

    /// It needs only the shim, so any image does.
    async fn start_proxy(
        &self,
        intent: &Intent,
        image: &str,
        hosts: &[String],
    ) -> Result<(Sidecar, TempDir), ExecutorError> {
        let trouble = |error: std::io::Error| ExecutorError::Trouble(error.to_string());
        let folder = TempDir::with_prefix_in("egress-", &self.dir).map_err(trouble)?;
        self.attempts_user().give(folder.path()).await.map_err(trouble)?;
        let link = Link { mode: self.settings.network.clone(), hosts: None };
        let mut body = self.unprivileged(self.body(intent, image, link));
        self.mount(&mut body, folder.path(), EGRESS, false);
        let env = self.settings.proxy.iter().flat_map(proxy::Proxy::as_upstream).collect();
        let program = Program {
            called: "the proxy for `sandbox.network`".to_owned(),
            main: Launch {
                argv: shim(modes::PROXY, hosts),
                env,
                cwd: "/".to_owned(),
                stdin: String::new(),
            },
            probe: shim(modes::AWAIT_PROXY, &[]),
            hint: Vec::new(),
        };
        Ok((Sidecar::start(Container::run(&self.docker, body).await?, program), folder))
    }

    fn attempts_user(&self) -> Owner {
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        self.owner().unwrap_or(Owner { uid, gid })
    }

    fn unprivileged(&self, body: ContainerCreateBody) -> ContainerCreateBody {
        let Owner { uid, gid } = self.attempts_user();
        ContainerCreateBody { user: Some(format!("{uid}:{gid}")), ..body }
    }

    fn memory_limit(&self, intent: &Intent) -> u64 {
        let wanted = intent.sandbox.memory.map_or(DEFAULT_MEMORY, |memory| memory.bytes);
        self.settings.limits.max_memory.map_or(wanted, |max| wanted.min(max.bytes))
    }

    fn mount(&self, body: &mut ContainerCreateBody, source: &Path, target: &str, read_only: bool) {
        let source = source
            .strip_prefix(&self.dir)
            .map_or(source.to_owned(), |rest| self.dir_for_daemon.join(rest));
        body.host_config.get_or_insert_default().mounts.get_or_insert_default().push(Mount {
            typ: Some(MountType::BIND),
            source: Some(source.to_string_lossy().into_owned()),
            target: Some(target.to_owned()),
            read_only: Some(read_only),
            ..Default::default()
        });
    }

    /// What all of an attempt's containers have in common.
    fn body(&self, intent: &Intent, image: &str, link: Link) -> ContainerCreateBody {
        let labels = [
            (OWNER_LABEL, self.owner_label()),
            ("hexfleet.run", intent.run.to_string()),
            ("hexfleet.run_id", intent.alias.to_string()),
            ("hexfleet.attempt", intent.attempt.to_string()),
        ];
        let mut body = ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec![SHIM_PATH.to_owned()]),
            labels: Some(labels.map(|(name, value)| (name.to_owned(), value)).into()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..Default::default()
            }),
            // Together these close the shim's stdin when we go, even by kill -9.
            open_stdin: Some(true),
            attach_stdin: Some(true),
            stdin_once: Some(true),
            host_config: Some(self.host_config(intent, link)),
            ..Default::default()
        };
        self.mount(&mut body, &self.dir.join("shim"), SHIM_PATH, true);
        body
    }

    fn host_config(&self, intent: &Intent, link: Link) -> HostConfig {
        let memory = self.memory_limit(intent).try_into().ok();
        let wanted = intent.sandbox.cpus.map_or(DEFAULT_MILLI_CPUS, |cpus| cpus.thousandths);
        let milli_cpus =
            self.settings.limits.max_cpus.map_or(wanted, |max| wanted.min(max.thousandths));
        HostConfig {
            tmpfs: Some(HashMap::from([("/tmp".to_owned(), "rw,exec,mode=1777".to_owned())])),
            network_mode: link.mode,
            extra_hosts: link.hosts,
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
}

fn shim(mode: &str, arguments: &[String]) -> Vec<String> {
    [&[SHIM_PATH.to_owned(), mode.to_owned()], arguments].concat()
}

#[async_trait]
impl Sandbox for Containers {
    async fn ready(&mut self) -> Result<(), ExecutorError> {
        let sidecars = self.services.iter_mut().chain(self.proxy.as_mut().map(|(proxy, _)| proxy));
        futures_util::future::try_join_all(sidecars.map(Sidecar::ready)).await.map(drop)
    }

    async fn close(self: Box<Self>) -> Result<Closed, ExecutorError> {
        let Self { attempt, mut services, proxy, memory_limit } = *self;
        attempt.close().await?;
        let mut notes: Vec<_> = services
            .iter()
            .filter(|service| service.was_ready())
            .filter_map(Sidecar::trouble)
            .collect();
        let (proxy, _folder) = proxy.unzip();
        if let Some(proxy) = proxy {
            let output = proxy.output();
            let denied = output
                .lines()
                .filter_map(|line| line.strip_prefix(DENIED))
                .collect::<Vec<_>>()
                .join(", ");
            notes
                .extend((!denied.is_empty()).then(|| format!("`sandbox.network` denied {denied}")));
            services.push(proxy);
        }
        futures_util::future::try_join_all(services.into_iter().map(Sidecar::remove)).await?;

        let remark = || {
            format!(
                "a process was killed at the memory limit of {}m; raise `sandbox.memory`",
                memory_limit >> 20
            )
        };
        Ok(Closed { out_of_memory: attempt.ran_out_of_memory().await.then(remark), notes })
    }
}
