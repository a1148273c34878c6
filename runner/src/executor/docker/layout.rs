//! The containers of one attempt, and the network between them.
//!
//! Services share the attempt's network namespace, as in a pod, so its limits are theirs too.

use std::collections::HashMap;
use std::path::Path;

use async_trait::async_trait;
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
};
use futures_util::future::try_join_all;
use hexfleet_kernel::attempt::Intent;
use hexfleet_kernel::sandbox::{Memory, Network, Service};
use hexfleet_snapshot::Owner;
use tempfile::TempDir;

use super::container::Container;
use super::daemon::Users;
use super::overlay::WorkFolder;
use super::{DockerExecutor, OWNER_LABEL, unreachable};
use crate::executor::sidecar::{Program, Sidecar};
use crate::executor::{
    Closed, EGRESS, Executor, ExecutorError, Folders, HOME, Opened, SHIM_PATH, Sandbox, Variables,
    WORKSPACE, memory_kill, proxy, resources, shim,
};
use crate::shim::frame::Launch;
use crate::shim::modes;
use crate::shim::network::PROXY_PORT;
use crate::shim::user::USER;

const LOOPBACK: &str = "127.0.0.1";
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
    services: Vec<(Container, Sidecar)>,
    /// The proxy, with the folder of its socket.
    proxy: Option<(Container, Sidecar, TempDir)>,
    proxy_variables: Variables,
    memory: Memory,
    _overlays: [Option<WorkFolder>; 2],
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
        let env = body.env.insert(vec![
            format!("HOME={HOME}"),
            format!("USER={USER}"),
            format!("LOGNAME={USER}"),
        ]);
        if self.users == Users::RootlessDocker {
            // Without this, claude refuses to work unasked for a user whose id is 0.
            env.push("IS_SANDBOX=1".to_owned());
        }
        self.add_to(&mut body, image).await?;
        let _overlays = [
            self.mount_over(&mut body, folders.workspace, &folders.under.workspace, WORKSPACE)?,
            self.mount_over(&mut body, folders.scratch, folders.under.home.as_slice(), HOME)?,
        ];
        for path in &self.settings.read_only {
            self.mount(
                &mut body,
                &folders.workspace.join(path),
                &format!("{WORKSPACE}/{path}"),
                true,
            );
        }

        let mut proxy = None;
        let proxy_variables = if let Network::Hosts(hosts) = intent.sandbox.network() {
            let (_, _, socket_folder) = proxy.insert(self.start_proxy(intent, image, hosts).await?);
            self.mount(&mut body, socket_folder.path(), EGRESS, true);
            body.cmd = Some(vec![modes::RELAY.to_owned()]);
            proxy::variables(&format!("http://{LOOPBACK}:{PROXY_PORT}"), &intent.sandbox)
        } else {
            proxy::unlisted_variables(self.settings.proxy.as_ref(), &intent.sandbox)
        };
        let (attempt, session) = Container::run(&self.docker, body).await?;
        let (_, memory) = resources(intent, &self.settings.limits);
        let containers =
            Containers { attempt, services, proxy, proxy_variables, memory, _overlays };
        Ok(Opened::in_container(image, session, containers))
    }

    /// Also returns the link that the attempt needs.
    async fn start_services(
        &self,
        intent: &Intent,
    ) -> Result<(Vec<(Container, Sidecar)>, Link), ExecutorError> {
        let mode = match intent.sandbox.network() {
            Network::Open => self.settings.network.clone(),
            Network::None | Network::Hosts(_) => Some("none".to_owned()),
        };
        let names_at = |address: &str| {
            Some(intent.sandbox.services().map(|(name, _)| format!("{name}:{address}")).collect())
        };
        // On the host's network, the services of two attempts would want the same port.
        let is_on_host = mode.as_deref() == Some("host");
        let services_mode = if is_on_host { None } else { mode.clone() };
        let mut link = Link { mode: services_mode, hosts: names_at(LOOPBACK) };
        let mut services = Vec::new();
        for (name, service) in intent.sandbox.services() {
            services.push(self.start_service(intent, name, service, link).await?);
            link = Link { mode: Some(format!("container:{}", services[0].0.id)), hosts: None };
        }
        let link = match services.first() {
            None => Link { mode, hosts: None },
            Some((first, _)) if is_on_host => {
                Link { mode, hosts: first.address().await?.as_deref().and_then(names_at) }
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
    ) -> Result<(Container, Sidecar), ExecutorError> {
        let found = self.docker.inspect_image(&service.image).await.map_err(unreachable)?;
        let image = found.config.unwrap_or_default();
        let command = if service.command.is_empty() {
            image.cmd.unwrap_or_default()
        } else {
            service.command.clone()
        };
        let exposed = image.exposed_ports.into_iter().flatten();
        let ports: Vec<_> =
            exposed.filter_map(|port| Some(port.strip_suffix("/tcp")?.to_owned())).collect();
        let program = Program {
            called: format!("the service `{name}`"),
            main: Launch {
                argv: [image.entrypoint.unwrap_or_default(), command].concat(),
                env: service.env.clone().into_iter().collect(),
                cwd: ".".to_owned(),
                ..Launch::default()
            },
            probe: service.ready.clone(),
            // PostgreSQL's image, for one, passes `pg_isready` while it is still being set up.
            hint: if ports.is_empty() { ports } else { shim(modes::AWAIT_PORT, &ports) },
        };
        let mut body = self.body(intent, &service.image, link);
        body.host_config.get_or_insert_default().cap_add =
            Some(SERVICE_CAPABILITIES.map(str::to_owned).into());
        body.user = service.user.map(|uid| uid.to_string());
        let (container, session) = Container::run(&self.docker, body).await?;
        Ok((container, Sidecar::start(session, program)))
    }

    /// The proxy needs only the shim, so any image does.
    async fn start_proxy(
        &self,
        intent: &Intent,
        image: &str,
        hosts: &[String],
    ) -> Result<(Container, Sidecar, TempDir), ExecutorError> {
        let folder =
            TempDir::with_prefix_in("egress-", &self.dir).map_err(ExecutorError::trouble)?;
        self.attempts_user().give(folder.path()).await.map_err(ExecutorError::trouble)?;
        let link = Link { mode: self.settings.network.clone(), hosts: None };
        let mut body = self.unprivileged(self.body(intent, image, link));
        self.mount(&mut body, folder.path(), EGRESS, false);
        let (container, session) = Container::run(&self.docker, body).await?;
        let program = proxy::program(hosts, self.settings.proxy.as_ref(), None);
        Ok((container, Sidecar::start(session, program), folder))
    }

    fn attempts_user(&self) -> Owner {
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        self.owner().unwrap_or(Owner { uid, gid })
    }

    /// The same user, as a container sees it.
    pub(super) fn containers_user(&self) -> Owner {
        match self.users {
            Users::RootlessDocker => Owner { uid: 0, gid: 0 },
            Users::Same | Users::RootlessPodman => self.attempts_user(),
        }
    }

    fn unprivileged(&self, mut body: ContainerCreateBody) -> ContainerCreateBody {
        let Owner { uid, gid } = self.containers_user();
        if self.users == Users::RootlessPodman {
            body.host_config.get_or_insert_default().userns_mode = Some("keep-id".to_owned());
        }
        ContainerCreateBody { user: Some(format!("{uid}:{gid}")), ..body }
    }

    /// For a container that does a chore of the runner's own, as root and with no network.
    pub(super) fn offline_body(&self, intent: &Intent, image: &str) -> ContainerCreateBody {
        let link = Link { mode: Some("none".to_owned()), hosts: None };
        let intent = Intent { sandbox: Default::default(), ..intent.clone() };
        ContainerCreateBody { user: Some("0:0".to_owned()), ..self.body(&intent, image, link) }
    }

    pub(super) fn mount(
        &self,
        body: &mut ContainerCreateBody,
        source: &Path,
        target: &str,
        read_only: bool,
    ) {
        let source = self.paths.for_daemon(source);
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
        let (cpus, memory) = resources(intent, &self.settings.limits);
        let memory = memory.bytes.try_into().ok();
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
            nano_cpus: Some(i64::from(cpus.thousandths).min(self.host_cpus * 1000) * 1_000_000),
            pids_limit: Some(MAX_PROCESSES),
            auto_remove: Some(true),
            // The shim's stdout is not masked yet, and must not reach the daemon's disk.
            log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
            ..Default::default()
        }
    }
}

#[async_trait]
impl Sandbox for Containers {
    fn container(&self) -> Option<&str> {
        Some(&self.attempt.id)
    }

    async fn ready(&mut self) -> Result<Variables, ExecutorError> {
        let proxy = self.proxy.as_mut().map(|(_, proxy, _)| proxy);
        let sidecars = self.services.iter_mut().map(|(_, service)| service).chain(proxy);
        try_join_all(sidecars.map(Sidecar::ready)).await?;
        Ok(self.proxy_variables.clone())
    }

    async fn close(self: Box<Self>) -> Result<Closed, ExecutorError> {
        let Self { attempt, services, proxy, memory, .. } = &*self;
        attempt.close().await?;
        let (mut notes, mut removals) = (Vec::new(), Vec::new());
        // Nothing in a sidecar is kept, so it gets no time to shut down.
        for (container, service) in services {
            if service.was_ready() {
                notes.extend(service.trouble());
            }
            removals.push(container.remove());
        }
        let denials = proxy.as_ref().and_then(|(_, proxy, _)| proxy::denials(proxy));
        let has_refused_hosts = denials.is_some();
        notes.extend(denials);
        removals.extend(proxy.as_ref().map(|(container, ..)| container.remove()));
        try_join_all(removals).await.map_err(unreachable)?;
        let out_of_memory = attempt.ran_out_of_memory().await.then(|| memory_kill(*memory));
        Ok(Closed { out_of_memory, notes, has_refused_hosts })
    }
}
