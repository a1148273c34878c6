//! `runner`: its flags, and starting a runner from them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_client::nats::NatsAddress;
use hexfleet_client::{Client, ClientError};
use hexfleet_forge::{Holder, Keyring};
use hexfleet_kernel::RunnerName;
use hexfleet_kernel::sandbox::{Cpus, Memory};
use hexfleet_ops::project::state_folder;
use hexfleet_protocol::limits::Limits;
use hexfleet_protocol::retry::retry;
use hexfleet_runner::{
    Cache, DiskLimits, DockerExecutor, DockerSettings, Executor, Gateway, Host, KubernetesExecutor,
    ProcessExecutor, Proxy, Runner, RunnerOptions, Secrets, Upstream,
};

use super::forges::ForgeArgs;
use super::pods::PodArgs;
use super::{OwnFolder, Patience, become_server};
use crate::error::{Error, Result, refuse};

/// A coordinator that was started at the same moment needs a little time.
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct RunnerArgs {
    /// The coordinator's NATS: nats://[user:password@]host:4222, or several with commas
    #[arg(long, env = "HEXFLEET_NATS", value_name = "URL", hide_env_values = true)]
    nats: String,
    /// What `status` calls this runner [default: the host's name]
    #[arg(long, env = "HEXFLEET_NAME")]
    name: Option<RunnerName>,
    /// Where to keep workspaces [default: ~/.local/state/hexfleet/runners/NAME]
    #[arg(long, env = "HEXFLEET_DIR")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    abilities: Abilities,
}

/// What `up` passes on to its runners.
#[derive(clap::Args)]
pub(super) struct Abilities {
    /// How many attempts a runner holds at once
    #[arg(long, env = "HEXFLEET_SLOTS", value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=1024))]
    slots: u16,
    /// `docker` gives each attempt a container, and `kubernetes` a pod. `process` confines nothing
    #[arg(long, env = "HEXFLEET_EXECUTOR", default_value = "docker")]
    executor: ExecutorKind,
    /// The image for runs that set no `sandbox.image`
    #[arg(long, env = "HEXFLEET_IMAGE")]
    image: Option<String>,
    /// The image whose agent CLIs and git go into every other [default: with Docker, --image, or else hexfleet-agent if that exists]
    #[arg(long, env = "HEXFLEET_AGENTS_IMAGE", value_name = "IMAGE")]
    agents_image: Option<String>,
    /// The Docker network for attempts
    #[arg(long, env = "HEXFLEET_NETWORK", value_name = "NET")]
    network: Option<String>,
    /// A label that `sandbox.labels` can ask for. May be repeated
    #[arg(long, env = "HEXFLEET_LABEL", value_name = "K=V", value_delimiter = ',', value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Offer this variable of the environment to attempts. May be repeated
    #[arg(
        long,
        env = "HEXFLEET_SECRET",
        value_name = "NAME",
        value_delimiter = ',',
        hide_env_values = true
    )]
    secret: Vec<String>,
    /// Keep this provider's key in the runner, and meter its replies: anthropic[=URL] or openai[=URL]. May be repeated
    #[arg(
        long,
        env = "HEXFLEET_PROVIDER",
        value_name = "NAME[=URL]",
        value_delimiter = ',',
        hide_env_values = true
    )]
    provider: Vec<String>,
    /// An HTTP proxy for attempts: http://[user:password@]host:port
    #[arg(long, env = "HEXFLEET_PROXY", value_name = "URL", hide_env_values = true)]
    proxy: Option<String>,
    /// The most that `sandbox.cpus` may ask for
    #[arg(long, env = "HEXFLEET_MAX_CPUS", value_name = "N", value_parser = |text: &str| Cpus::try_from(text.to_owned()))]
    max_cpus: Option<Cpus>,
    /// The most that `sandbox.memory` may ask for
    #[arg(long, env = "HEXFLEET_MAX_MEMORY", value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
    /// Take only these images, for attempts, services, builds and features. `*` stands for any text. May be repeated
    #[arg(long, env = "HEXFLEET_ALLOW_IMAGE", value_name = "PATTERN", value_delimiter = ',')]
    allow_image: Vec<String>,
    /// Build images from projects' Dockerfiles and dev containers, which runs their code as root. `up` always does
    #[arg(long, env = "HEXFLEET_ALLOW_BUILD")]
    allow_build: bool,
    /// Clone only these URLs. `*` stands for any text. May be repeated
    #[arg(long, env = "HEXFLEET_ALLOW_REPO", value_name = "PATTERN", value_delimiter = ',')]
    pub(super) allow_repo: Vec<String>,
    #[command(flatten)]
    forges: ForgeArgs,
    /// With `--executor process`, run the checks that reviewers write, though nothing confines them
    #[arg(long, env = "HEXFLEET_UNCONFINED_CHECKS")]
    unconfined_checks: bool,
    /// The most that a runner's folder may hold
    #[arg(long, env = "HEXFLEET_MAX_DISK", value_name = "SIZE", default_value = "50g", value_parser = parse_size)]
    max_disk: u64,
    /// A runner takes no work while its disk has less free
    #[arg(long, env = "HEXFLEET_MIN_FREE", value_name = "SIZE", default_value = "1g", value_parser = parse_size)]
    min_free: u64,
    /// After SIGTERM, how long attempts may take to finish before they are handed back
    #[arg(long, env = "HEXFLEET_GRACE", value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
    grace: Duration,
    #[command(flatten)]
    pods: PodArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum ExecutorKind {
    Docker,
    Kubernetes,
    Process,
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = Memory::try_from(text.to_owned());
    size.map(|size| size.bytes).map_err(|_| "give a size of 6m or more, such as 500m or 20g")
}

pub(crate) fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

impl Abilities {
    /// For `up`, whose runners work for the one who starts them.
    pub(super) fn allow_builds(&mut self) {
        self.allow_build |= self.executor == ExecutorKind::Docker;
    }

    /// The variables that it takes: each `--secret`, and the logins for the hosts that `--forge` names.
    fn variables(&self) -> Vec<String> {
        let logins =
            hexfleet_forge::logins_for(&self.forges.named()).into_iter().map(str::to_owned);
        self.secret.iter().cloned().chain(logins).collect()
    }

    fn upstreams(&self) -> Result<Vec<Upstream>> {
        let given = self.provider.iter().filter(|text| !text.is_empty());
        given.map(|text| text.parse().or_else(refuse)).collect()
    }

    fn gateway(&self, secrets: &Secrets, proxy: Option<&Proxy>) -> Result<Option<Arc<Gateway>>> {
        let upstreams = self.upstreams()?;
        if upstreams.is_empty() {
            return Ok(None);
        }
        match Gateway::new(&upstreams, |name| std::env::var(name).ok(), secrets, proxy) {
            Ok(gateway) => Ok(Some(Arc::new(gateway))),
            Err(error) => refuse(error.to_string()),
        }
    }

    /// The coordinator of `up` has the same.
    pub(super) fn forge_logins(&self) -> Holder {
        let variables = self.variables();
        let secret = |name: &str| {
            std::env::var(name).ok().filter(|_| variables.iter().any(|own| own == name))
        };
        Holder::new(self.forges.named(), secret)
    }

    /// Says what is doubtful, and refuses what cannot work.
    pub(super) fn check(&self) -> Result<()> {
        let secrets = Secrets::from_env(&self.secret);
        for name in &self.secret {
            if let Some((name, _value)) = name.split_once('=') {
                return refuse(format!(
                    "--secret takes a name alone; export {name}, and give --secret {name}"
                ));
            }
            if !secrets.names().any(|set| set == name) {
                return refuse(format!(
                    "--secret {name}: that variable is empty or not set; export it first"
                ));
            }
        }
        if let Some((name, why)) = secrets.unshareable() {
            return refuse(format!("--secret {name} cannot be shared between attempts: {why}"));
        }
        let needs_containers = self.max_cpus.is_some()
            || self.max_memory.is_some()
            || !self.allow_image.is_empty()
            || self.proxy.is_some();
        if needs_containers && self.executor == ExecutorKind::Process {
            return refuse(
                "the process executor cannot enforce --max-cpus, --max-memory, --allow-image or --proxy; use --executor docker",
            );
        }
        if self.allow_build && self.executor != ExecutorKind::Docker {
            return refuse(
                "only Docker can build images; drop --allow-build, or use --executor docker",
            );
        }
        if self.agents_image.is_some() && self.executor == ExecutorKind::Process {
            return refuse(
                "the process executor uses this machine's own agent CLIs; drop --agents-image, or use --executor docker",
            );
        }
        if self.network.is_some() && self.executor == ExecutorKind::Kubernetes {
            return refuse("--network is Docker's; for pods, use NetworkPolicies");
        }
        for name in secrets.unguarded() {
            tracing::warn!("the secret {name} is too short to be masked");
        }
        if self.executor == ExecutorKind::Process {
            tracing::warn!(
                "the process executor confines nothing: attempts can do all that this user can"
            );
            if !self.upstreams()?.is_empty() {
                tracing::warn!(
                    "the process executor cannot hide the key of --provider: an attempt can read it from this process; use --executor docker"
                );
            }
        } else if self.image.is_none() {
            tracing::warn!("with no --image, only runs that say what their image is are taken");
        }
        Ok(())
    }

    pub(super) async fn host(&self, name: &RunnerName, dir: &Path) -> Result<Host> {
        let proxy = self.proxy.as_deref().filter(|url| !url.is_empty());
        let proxy = proxy.map(str::parse::<Proxy>).transpose().or_else(refuse)?;
        let mut secrets = Secrets::from_env(&self.secret);
        if let Some(password) = proxy.as_ref().and_then(Proxy::password) {
            secrets = secrets.also_masking("--proxy", password);
        }
        for name in self.variables().iter().filter(|name| !self.secret.contains(name)) {
            secrets = secrets.also_masking(name, std::env::var(name).unwrap_or_default().trim());
        }
        let gateway = self.gateway(&secrets, proxy.as_ref())?;
        if let Some(gateway) = &gateway {
            secrets = gateway.masked_in(secrets);
        }
        let limits = Limits {
            credential_limit: None,
            max_cpus: self.max_cpus,
            max_memory: self.max_memory.map(|bytes| Memory { bytes }),
            allowed_images: self.allow_image.clone(),
            allowed_repositories: self.allow_repo.clone(),
            unconfined_checks: self.unconfined_checks,
            allow_build: self.allow_build,
        };
        let executor: Arc<dyn Executor> = match self.executor {
            ExecutorKind::Process => {
                let mut withheld = self.variables();
                for Upstream { provider, .. } in self.upstreams()? {
                    withheld.extend(provider.key_variables().map(str::to_owned));
                }
                Arc::new(ProcessExecutor::for_runner(dir, withheld).await)
            }
            ExecutorKind::Kubernetes => {
                let (image, agents_image) = (self.image.clone(), self.agents_image.clone());
                let settings =
                    self.pods.settings(name.clone(), image, agents_image, proxy, limits.clone())?;
                Arc::new(KubernetesExecutor::connect(settings).await.map_err(Error::other)?)
            }
            ExecutorKind::Docker => {
                let (image, network) = (self.image.clone(), self.network.clone());
                let settings = DockerSettings {
                    image,
                    network,
                    proxy,
                    limits: limits.clone(),
                    read_only: Vec::new(),
                    agents_image: self.agents_image.clone(),
                };
                let docker = DockerExecutor::connect(dir, settings).await.map_err(Error::other)?;
                for image in self.image.iter().chain(&self.agents_image) {
                    docker.ensure_image(image).await.map_err(Error::other)?;
                }
                Arc::new(docker)
            }
        };
        let cache = Cache::new(dir.join("cache"), self.max_disk);
        let keyring = Keyring::of(self.forge_logins());
        Ok(Host { limits, keyring, gateway, ..Host::new(executor, secrets, cache) })
    }

    pub(super) fn options(
        &self,
        name: RunnerName,
        dir: PathBuf,
        host: Host,
        nats: NatsAddress,
        api: Client,
    ) -> RunnerOptions {
        RunnerOptions {
            name,
            slots: self.slots.into(),
            labels: self.label.iter().cloned().collect(),
            disk: DiskLimits { max_used: self.max_disk, min_free: self.min_free },
            grace: self.grace,
            dir,
            nats,
            api,
            host,
        }
    }
}

pub(crate) async fn runner(
    args: RunnerArgs,
    server: Option<&str>,
    ca: Option<&Path>,
) -> Result<()> {
    let Some(server) = server else {
        return refuse(
            "a runner needs its coordinator's address; give --server, or set HEXFLEET_SERVER",
        );
    };
    let nats = args.nats.parse::<NatsAddress>()?.trusting(ca);
    let api = Client::trusting(server.parse()?, ca)?;
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = match args.name {
        Some(name) => name,
        None => host_name.parse().or_else(|error| refuse(format!("{error}; give --name")))?,
    };
    let shutdown = become_server()?;
    args.abilities.check()?;
    let dir = OwnFolder::claim(&match args.dir {
        Some(dir) => dir,
        None => state_folder()?.join("runners").join(name.as_str()),
    })?;

    let start = async {
        let host = args.abilities.host(&name, &dir.path).await?;
        let options = || {
            let (name, dir) = (name.clone(), dir.path.clone());
            args.abilities.options(name, dir, host.clone(), nats.clone(), api.clone())
        };
        let runner = args
            .patience
            .wait(async || Runner::connect(options()).await.map_err(Error::other))
            .await?;
        args.patience.wait(async || find_coordinator(&api).await).await.map(|()| runner)
    };
    let Some(runner) = shutdown.run_until_cancelled(start).await.transpose()? else {
        return Ok(());
    };
    tracing::info!("runner {name} is ready");
    runner.serve(shutdown).await.map_err(Error::other)
}

/// Work arrives over NATS, so a wrong address would otherwise show only in the first attempt.
async fn find_coordinator(api: &Client) -> Result<()> {
    retry(COORDINATOR_PATIENCE, ClientError::is_transient, || api.health()).await?;
    Ok(())
}
