//! A fleet's runner: it polls for attempts, and holds each until its report is journaled.

mod delivery;
mod disk;
mod health;
pub mod holdings;
mod job;
mod link;
mod outbox;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use hexfleet_client::Client;
use hexfleet_client::nats::{NatsAddress, NatsError};
use hexfleet_kernel::{Incarnation, RunId, RunnerName};
use hexfleet_protocol::dispatch::{AttemptRef, Offer, Orders, PROTOCOL, Poll, Warmth};
use hexfleet_snapshot::{PackCache, Spare, discard_tree};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::attempt::{Controls, Host, Site, Stop};
use crate::gateway::Meter;
use crate::secrets::Personal;
use crate::service::holdings::{Holdings, RunnerAction};
use health::Health;
use link::Link;
use outbox::Outbox;

pub use disk::DiskLimits;

const ALIVE: &str = "alive";
/// How long a runner that is shutting down tries to hand its attempts back.
const HAND_BACK_BOUND: Duration = Duration::from_secs(60);

pub struct RunnerOptions {
    pub name: RunnerName,
    pub slots: usize,
    pub labels: BTreeMap<String, String>,
    /// Canonical, and this runner's alone.
    pub dir: PathBuf,
    pub disk: DiskLimits,
    /// How long attempts may take to finish at a shutdown, before they are handed back.
    pub grace: Duration,
    pub nats: NatsAddress,
    pub api: Client,
    pub host: Host,
}

#[derive(Debug, thiserror::Error)]
pub enum RunnerError {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Runner {
    offer: Offer,
    host: Host,
    link: Link,
    api: Client,
    dir: PathBuf,
    disk: DiskLimits,
    grace: Duration,
    cache: PackCache,
    spare: Spare,
    outbox: Outbox,
    state: Mutex<State>,
    /// Told when an attempt draws on a budget.
    drawn: Arc<Notify>,
}

#[derive(Default)]
struct State {
    holdings: Holdings,
    /// The attempts that are executing.
    working: BTreeMap<AttemptRef, Controls>,
    sites: BTreeMap<RunId, WarmSite>,
    health: Health,
}

#[derive(Clone)]
struct WarmSite {
    /// The lock keeps a run's next attempt out until a discarded one has gone. It is empty once the
    /// workspace has been removed.
    site: Arc<tokio::sync::Mutex<Option<Kept>>>,
    last_used: Instant,
    /// How long a runner without the workspace would need before an attempt.
    cold_start: Duration,
    /// As [`Site::cached_bytes`].
    cached_bytes: Arc<AtomicU64>,
}

/// A run's workspace, and the secrets that may lie in it.
struct Kept {
    site: Site,
    secrets: Personal,
}

impl Runner {
    pub async fn connect(options: RunnerOptions) -> Result<Arc<Self>, RunnerError> {
        let RunnerOptions { name, slots, labels, dir, disk, grace, nats, api, host } = options;
        let link = Link::connect(&nats, &name).await?;
        let _ = std::fs::remove_file(dir.join(ALIVE));
        // Nothing is known of what they hold.
        discard_tree(&dir.join("workspaces")).await?;
        let providers: Vec<_> =
            host.gateway.iter().flat_map(|gateway| gateway.providers()).collect();
        let keys =
            providers.iter().flat_map(|provider| provider.key_variables().map(str::to_owned));
        let offer = Offer {
            name,
            incarnation: Incarnation(Uuid::new_v4()),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            slots,
            executor: host.executor.name().to_owned(),
            confined: host.executor.confines(),
            image: host.executor.default_image().map(str::to_owned),
            labels,
            secrets: host.secrets.names().cloned().chain(keys).collect(),
            providers: providers.iter().map(ToString::to_string).collect(),
            protocol: PROTOCOL,
            knows_outside: true,
            limits: host.limits.clone(),
            forges: host.keyring.0.iter().flat_map(hexfleet_forge::Holder::hosts).collect(),
        };
        let (cache, outbox) =
            (PackCache::open(&dir.join("packs"))?, Outbox::open(&dir.join("attempts"))?);
        let (state, spare) = (Mutex::default(), Spare::among(dir.join("workspaces")));
        Ok(Arc::new(Self {
            offer,
            host,
            link,
            api,
            dir,
            disk,
            grace,
            cache,
            spare,
            outbox,
            state,
            drawn: Arc::default(),
        }))
    }

    /// Works until `shutdown`. Then it finishes or stops its attempts and reports them, so their
    /// work is kept.
    pub async fn serve(self: Arc<Self>, shutdown: CancellationToken) -> Result<(), RunnerError> {
        for parked in self.outbox.recover().await? {
            self.state.lock().holdings.handle_report(parked.id);
            tokio::spawn(Arc::clone(&self).deliver_parked(parked));
        }
        // Before the first poll, so that a runner in trouble gets no work at all.
        self.check_health().await;
        let _watching = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&self).watch_health()));

        let mut in_touch = true;
        while let Some(answered) = shutdown.run_until_cancelled(self.poll(false)).await {
            match (answered, std::mem::replace(&mut in_touch, answered)) {
                (false, true) => tracing::warn!(
                    "no coordinator answers over NATS; carrying on, and trying again"
                ),
                (true, false) => tracing::info!("a coordinator answers"),
                _ => {}
            }
        }

        if timeout(self.grace, self.drain(|_| ())).await.is_err()
            && timeout(HAND_BACK_BOUND, self.drain(Stop::order)).await.is_err()
        {
            tracing::warn!(
                "some reports are not delivered. They wait for this runner's next start"
            );
        }
        Ok(())
    }

    /// Polls until nothing is held, and at least once: that tells the coordinator to send no more.
    async fn drain(self: &Arc<Self>, treat: fn(&Stop)) {
        loop {
            self.state.lock().working.values().for_each(|controls| treat(&controls.stop));
            self.poll(true).await;
            if self.state.lock().holdings.held().is_empty() {
                return;
            }
        }
    }

    /// Returns whether a coordinator answered.
    async fn poll(self: &Arc<Self>, draining: bool) -> bool {
        let orders = loop {
            // For a container's health check, since a runner listens on no port.
            let _ = std::fs::File::create(self.dir.join(ALIVE));
            let poll = self.next_poll(draining);
            // A request waits for each draw, so a poll that is being held gives way to a new one.
            tokio::select! {
                biased;
                orders = self.link.poll(&poll) => break orders,
                () = self.drawn.notified() => {}
            }
        };
        match &orders {
            Some(orders) => self.obey(orders),
            None => sleep(hexfleet_protocol::retry::pause()).await,
        }
        orders.is_some()
    }

    fn next_poll(&self, draining: bool) -> Poll {
        let state = self.state.lock();
        let mut held = state.holdings.held();
        for held in &mut held {
            let controls = state.working.get(&held.id);
            held.steers = controls.map(|controls| controls.steers.count());
            held.draw = controls.and_then(|controls| controls.meter.draw());
        }
        Poll {
            offer: self.offer.clone(),
            held,
            warm: state.sites.keys().copied().collect(),
            draining,
            trouble: state.health.trouble(Instant::now()),
            warmth: Warmth {
                cold_starts: state
                    .sites
                    .iter()
                    .map(|(&run, warm)| (run, warm.cold_start))
                    .filter(|(_, took)| !took.is_zero())
                    .collect(),
                entries: self.host.cache.listing(),
            },
        }
    }

    fn obey(self: &Arc<Self>, orders: &Orders) {
        let mut state = self.state.lock();
        for action in state.holdings.handle_orders(orders) {
            match action {
                RunnerAction::Start(assignment) => {
                    let meter = Meter::telling(Arc::clone(&self.drawn));
                    let controls = Controls { meter, ..Controls::default() };
                    let controls = state.working.entry(assignment.id).or_insert(controls).clone();
                    tokio::spawn(Arc::clone(self).work(assignment, controls));
                }
                RunnerAction::Stop(id) => {
                    state.working.get(&id).into_iter().for_each(|controls| controls.stop.order())
                }
                RunnerAction::Discard(id) => {
                    state
                        .working
                        .get(&id)
                        .inspect(|controls| controls.stop.abandon("it was closed".to_owned()));
                }
            }
        }
        // A new attempt takes this lock before it runs, so it has its terms by then.
        for (id, terms) in &orders.terms {
            state.working.get(id).inspect(|controls| controls.meter.handle_terms(*terms));
        }
        if let Some(gateway) = self.host.gateway.as_ref().filter(|_| !orders.terms.is_empty()) {
            gateway.limit_models(&orders.models);
        }
        for steer in &orders.steer {
            state
                .working
                .get(&steer.id)
                .inspect(|controls| controls.steers.add(steer.number, &steer.text));
        }
        for &run in &orders.forget {
            if let Some(WarmSite { site, .. }) = state.sites.remove(&run) {
                let runner = Arc::clone(self);
                tokio::spawn(
                    async move { runner.remove_workspace(run, &mut *site.lock().await).await },
                );
            }
        }
    }

    async fn remove_workspace(&self, run: RunId, site: &mut Option<Kept>) {
        *site = None;
        if let Err(error) = discard_tree(&self.workspace_dir(run)).await {
            tracing::warn!("cannot clean up after a run: {error}");
        }
    }

    fn workspace_dir(&self, run: RunId) -> PathBuf {
        self.dir.join("workspaces").join(run.to_string())
    }
}
