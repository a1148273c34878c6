//! A fleet's runner: it polls for attempts, and holds each until its report is journaled.

mod job;
mod link;
mod outbox;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::{RunId, RunnerName};
use hexfleet_protocol::client::Client;
use hexfleet_protocol::dispatch::{AttemptRef, Held, Incarnation, Offer, Orders, Poll};
use hexfleet_protocol::nats::{NatsAddress, NatsError};
use hexfleet_snapshot::{PackCache, remove_tree};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::attempt::{Host, Site};
use link::Link;
use outbox::Outbox;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long a runner that is told to stop tries to hand its attempts back.
const HAND_BACK_BOUND: Duration = Duration::from_secs(20);
/// A repeated assignment follows its original within moments.
const REMEMBERED_ATTEMPTS: usize = 1024;

pub struct RunnerOptions {
    pub name: RunnerName,
    pub slots: usize,
    pub labels: BTreeMap<String, String>,
    /// Canonical, and this runner's alone.
    pub dir: PathBuf,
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
    cache: PackCache,
    outbox: Outbox,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With the token that stops each.
    held: BTreeMap<AttemptRef, CancellationToken>,
    seen: VecDeque<AttemptRef>,
    /// The lock keeps a run's next attempt out until a discarded one has gone.
    sites: BTreeMap<RunId, Arc<tokio::sync::Mutex<Site>>>,
}

impl Runner {
    pub async fn connect(options: RunnerOptions) -> Result<Arc<Self>, RunnerError> {
        let RunnerOptions { name, slots, labels, dir, nats, api, host } = options;
        let link = Link::connect(&nats, &name).await?;
        // Nothing is known of what they hold.
        remove_tree(&dir.join("workspaces")).await?;
        let offer = Offer {
            name,
            incarnation: Incarnation(Uuid::new_v4()),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            slots,
            executor: host.executor.name().to_owned(),
            confined: host.executor.confines(),
            image: host.executor.default_image().map(str::to_owned),
            labels,
            secrets: host.secrets.names().cloned().collect(),
        };
        let (cache, outbox) =
            (PackCache::open(&dir.join("packs"))?, Outbox::open(&dir.join("attempts"))?);
        Ok(Arc::new(Self { offer, host, link, api, dir, cache, outbox, state: Mutex::default() }))
    }

    /// Works until `shutdown`. Then it stops its attempts and reports them, so their work is kept.
    pub async fn serve(self: Arc<Self>, shutdown: CancellationToken) -> Result<(), RunnerError> {
        for parked in self.outbox.recover().await? {
            let stopped = CancellationToken::new();
            stopped.cancel();
            self.state.lock().held.insert(parked.id, stopped);
            tokio::spawn(Arc::clone(&self).deliver_parked(parked));
        }

        let mut in_touch = true;
        while let Some(answered) = shutdown.run_until_cancelled(self.poll(&shutdown)).await {
            match (answered, std::mem::replace(&mut in_touch, answered)) {
                (false, true) => tracing::warn!(
                    "no coordinator answers over NATS; carrying on, and trying again"
                ),
                (true, false) => tracing::info!("a coordinator answers"),
                _ => {}
            }
        }

        // At least one more poll, which tells the coordinator to send no more work.
        let hand_back = async {
            self.poll(&shutdown).await;
            while !self.state.lock().held.is_empty() {
                self.poll(&shutdown).await;
            }
        };
        if tokio::time::timeout(HAND_BACK_BOUND, hand_back).await.is_err() {
            tracing::warn!("some attempts could not be handed back; they will be repeated");
        }
        Ok(())
    }

    /// Returns whether a coordinator answered.
    async fn poll(self: &Arc<Self>, shutdown: &CancellationToken) -> bool {
        let poll = {
            let state = self.state.lock();
            let held =
                state.held.iter().map(|(&id, stop)| Held { id, stopping: stop.is_cancelled() });
            let warm = state.sites.keys().copied().collect();
            Poll {
                offer: self.offer.clone(),
                held: held.collect(),
                warm,
                draining: shutdown.is_cancelled(),
            }
        };
        let orders = self.link.poll(&poll).await;
        match orders {
            Some(orders) => self.obey(orders, shutdown),
            None => {
                tokio::time::sleep(RETRY_PAUSE).await;
                return false;
            }
        }
        true
    }

    fn obey(self: &Arc<Self>, orders: Orders, shutdown: &CancellationToken) {
        let mut state = self.state.lock();
        for assignment in orders.start {
            if state.seen.contains(&assignment.id) {
                continue;
            }
            state.seen.push_front(assignment.id);
            state.seen.truncate(REMEMBERED_ATTEMPTS);
            let stop = shutdown.child_token();
            state.held.insert(assignment.id, stop.clone());
            tokio::spawn(Arc::clone(self).work(assignment, stop));
        }
        // A discarded attempt ends like a stopped one, and then finds its report refused.
        for id in orders.stop.iter().chain(&orders.discard) {
            state.held.get(id).into_iter().for_each(CancellationToken::cancel);
        }
        for run in orders.forget {
            if let Some(site) = state.sites.remove(&run) {
                tokio::spawn(Arc::clone(self).forget(run, site));
            }
        }
    }

    async fn forget(self: Arc<Self>, run: RunId, site: Arc<tokio::sync::Mutex<Site>>) {
        let _unused = site.lock().await;
        let removed = remove_tree(&self.workspace_dir(run)).await;
        if let Err(error) = removed.and_then(|()| self.cache.sweep(hexfleet_protocol::now())) {
            tracing::warn!("cannot clean up after a run: {error}");
        }
    }

    fn workspace_dir(&self, run: RunId) -> PathBuf {
        self.dir.join("workspaces").join(run.to_string())
    }
}
