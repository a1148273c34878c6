//! Runs each attempt in a fresh pod. It needs no privilege, and shares no disk with the runner.

mod pod;
mod spec;
mod status;
mod stream;

use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hexfleet_kernel::RunnerName;
use hexfleet_kernel::attempt::Intent;
use hexfleet_kernel::sandbox::{Memory, Network};
use hexfleet_protocol::limits::Limits;
use hexfleet_protocol::root_cause;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::watch;
use uuid::Uuid;

use self::pod::{Started, delete};
use super::sidecar::{Program, Sidecar};
use super::{
    Closed, Executor, ExecutorError, Folders, Layers, Opened, Proxy, Sandbox, Variables, image_for,
    memory_kill, proxy, resources,
};
use crate::session::Session;
use crate::shim::network::PROXY_PORT;

const CHECK_EVERY: Duration = Duration::from_secs(15);
const CALL_BOUND: Duration = Duration::from_secs(15);

pub struct KubernetesSettings {
    /// Tells this runner's pods from others'.
    pub runner: RunnerName,
    /// The image for runs that name none.
    pub image: Option<String>,
    /// The image whose agent CLIs and git go into every other.
    pub agents_image: Option<String>,
    /// The image of the containers that hexfleet adds to a pod. It is the runner's own.
    pub control_image: String,
    /// A part of a pod, on which every one is based.
    pub template: Value,
    /// The name and UID of the runner's own pod. Its pods are deleted with that.
    pub owner: Option<(String, String)>,
    /// How long a pod may wait for a node, or for room in a quota.
    pub schedule_timeout: Duration,
    pub proxy: Option<Proxy>,
    pub limits: Limits,
}

pub struct KubernetesExecutor {
    pods: Api<Pod>,
    settings: KubernetesSettings,
    last_answered: Mutex<Instant>,
}

impl KubernetesExecutor {
    /// It uses the service account, or else the current kubeconfig, and that one's namespace. Pods
    /// that an earlier runner of this name left behind are deleted, and those of any whose own pod has ended.
    pub fn connect(
        settings: KubernetesSettings,
    ) -> BoxFuture<'static, Result<Self, ExecutorError>> {
        Box::pin(Self::set_up(settings))
    }

    async fn set_up(settings: KubernetesSettings) -> Result<Self, ExecutorError> {
        spec::check_template(&settings.template).map_err(wrong_template)?;
        let pods = Api::default_namespaced(kube::Client::try_default().await.map_err(unreachable)?);
        let executor = Self { pods, settings, last_answered: Mutex::new(Instant::now()) };
        for pod in executor.own_pods().await?.into_iter().chain(executor.orphans().await?) {
            delete(&executor.pods, &pod.name_any()).await?;
        }
        Ok(executor)
    }

    async fn list(&self, which: ListParams) -> Result<Vec<Pod>, ExecutorError> {
        Ok(call(self.pods.list(&which)).await.map_err(unreachable)?.items)
    }

    async fn own_pods(&self) -> Result<Vec<Pod>, ExecutorError> {
        let label = format!("{}={}", spec::RUNNER_LABEL, spec::runner_label(&self.settings));
        self.list(ListParams::default().labels(&label)).await
    }

    /// An evicted runner's pod stays as a record, and so Kubernetes does not collect what it owns.
    async fn orphans(&self) -> Result<Vec<Pod>, ExecutorError> {
        let failed = self.list(ListParams::default().fields("status.phase=Failed")).await?;
        let has_failed = |owner: &OwnerReference| {
            failed.iter().any(|pod| pod.uid().as_ref() == Some(&owner.uid))
        };
        let mut pods = self.list(ListParams::default().labels(spec::RUNNER_LABEL)).await?;
        pods.retain(|pod| pod.owner_references().iter().any(has_failed));
        Ok(pods)
    }

    fn start(&self, pod: Value, folders: Folders<'_>) -> Result<(Started, Session), ExecutorError> {
        let pod = spec::parse(&pod).map_err(wrong_template)?;
        Ok(Started::start(self.pods.clone(), pod, folders, self.settings.schedule_timeout))
    }

    fn start_proxy(&self, intent: &Intent, hosts: &[String]) -> Result<ProxyPod, ExecutorError> {
        let empty = tempfile::tempdir().map_err(ExecutorError::trouble)?;
        let under = &Layers::default();
        let folders = Folders { workspace: empty.path(), scratch: empty.path(), under };
        let (pod, session) = self.start(spec::proxy_pod(intent, &self.settings), folders)?;
        // Every pod with a closed network can reach every proxy's pod, so each proxy has a login.
        let login = format!("attempt:{}", Uuid::new_v4().simple());
        let program = proxy::program(hosts, self.settings.proxy.as_ref(), Some(&login));
        let unstarted = Some((session, program));
        Ok(ProxyPod { pod, login, unstarted, sidecar: None, _empty: empty })
    }
}

#[async_trait]
impl Executor for KubernetesExecutor {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn confines(&self) -> bool {
        true
    }

    fn default_image(&self) -> Option<&str> {
        self.settings.image.as_deref()
    }

    async fn check(&self) -> Result<(), ExecutorError> {
        if self.last_answered.lock().elapsed() > CHECK_EVERY {
            self.own_pods().await?;
            *self.last_answered.lock() = Instant::now();
        }
        Ok(())
    }

    async fn open(&self, intent: &Intent, folders: Folders<'_>) -> Result<Opened, ExecutorError> {
        let image = image_for(intent, self)?;
        let proxy = match intent.sandbox.network() {
            Network::Hosts(hosts) => Some(self.start_proxy(intent, hosts)?),
            Network::Open | Network::None => None,
        };
        let (attempt, session) =
            self.start(spec::attempt_pod(intent, image, &self.settings), folders)?;
        let (_, memory) = resources(intent, &self.settings.limits);
        let (sandbox, upstream) = (intent.sandbox.clone(), self.settings.proxy.clone());
        Ok(Opened::in_container(image, session, Pods { attempt, proxy, upstream, sandbox, memory }))
    }
}

struct Pods {
    attempt: Started,
    proxy: Option<ProxyPod>,
    /// The team's proxy, which the attempt uses directly if it has none of its own.
    upstream: Option<Proxy>,
    sandbox: hexfleet_kernel::sandbox::Sandbox,
    memory: Memory,
}

struct ProxyPod {
    pod: Started,
    login: String,
    unstarted: Option<(Session, Program)>,
    sidecar: Option<Sidecar>,
    _empty: TempDir,
}

impl ProxyPod {
    /// Waits until the proxy serves, and gives its URL.
    async fn ready(&mut self) -> Result<String, ExecutorError> {
        self.pod.ready().await?;
        if let Some((session, program)) = self.unstarted.take() {
            self.sidecar.insert(Sidecar::start(session, program)).ready().await?;
        }
        let address = std::net::SocketAddr::new(self.pod.address().await?, PROXY_PORT);
        Ok(format!("http://{}@{address}", self.login))
    }
}

#[async_trait]
impl Sandbox for Pods {
    async fn ready(&mut self) -> Result<Variables, ExecutorError> {
        let Some(proxy) = &mut self.proxy else {
            self.attempt.ready().await?;
            return Ok(proxy::unlisted_variables(self.upstream.as_ref(), &self.sandbox));
        };
        let ((), url) = tokio::try_join!(self.attempt.ready(), proxy.ready())?;
        Ok(proxy::variables(&url, &self.sandbox))
    }

    fn delays(&self) -> Option<watch::Receiver<String>> {
        Some(self.attempt.delays())
    }

    async fn close(mut self: Box<Self>) -> Result<Closed, ExecutorError> {
        let ended = self.attempt.finish().await;
        let denials = self.proxy.as_ref().and_then(|pod| proxy::denials(pod.sidecar.as_ref()?));
        let is_cut_off = |proxy: &ProxyPod| proxy.sidecar.is_some() && proxy.pod.has_ended();
        let was_cut_off = self.proxy.as_ref().is_some_and(is_cut_off);
        self.attempt.delete().await;
        if let Some(proxy) = &mut self.proxy {
            proxy.pod.delete().await;
        }
        // Without its proxy, the attempt's failures say nothing of its work.
        if was_cut_off {
            return Err(ExecutorError::trouble("its proxy's pod was lost"));
        }
        let Some(pod) = ended? else { return Ok(Closed::default()) };
        Ok(Closed {
            out_of_memory: status::ran_out_of_memory(&pod).then(|| memory_kill(self.memory)),
            has_refused_hosts: denials.is_some(),
            notes: status::ended_services(&pod).chain(denials).collect(),
        })
    }
}

fn wrong_template(why: impl std::fmt::Display) -> ExecutorError {
    ExecutorError::Trouble(format!(
        "--pod-template, which is `attemptPod` in the chart, is not a part of a pod: {why}"
    ))
}

/// Bounds a request, since the client itself would wait for ever.
async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let answered = tokio::time::timeout(CALL_BOUND, request).await;
    answered.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())))
}

fn unreachable(error: kube::Error) -> ExecutorError {
    let said = match error {
        kube::Error::Api(status) => status.message,
        other => root_cause(&other),
    };
    ExecutorError::Trouble(format!(
        "cannot use Kubernetes: {said}. The runner needs a service account or a kubeconfig that may manage pods"
    ))
}
