//! Journals runs in JetStream, hands their attempts to runners, and serves the HTTP API.
//!
//! Every replica follows the journal and may append to it, since compare-and-set keeps each run
//! consistent. Only the leader assigns attempts and acts on timers.

mod access;
mod allowances;
mod audit;
mod batches;
mod dispatcher;
mod follower;
mod http;
mod intake;
mod launches;
mod leader;
mod listener;
mod metrics;
mod outbound;
mod pool;
mod public_url;
mod pulls;
mod runs;
mod scheduler;
mod shared;
mod sign_on;
mod signing;
mod store;
mod sweeper;
mod tokens;
mod triggers;

#[cfg(test)]
#[path = "../../tests/simulation/mod.rs"]
mod simulation;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hexfleet_client::nats::{NatsAddress, NatsError};
use hexfleet_client::{Client, ClientError};
use hexfleet_engine::SystemClock;
use hexfleet_forge::Holder;
use hexfleet_protocol::retry::retry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::listener::Listener;
use crate::outbound::{notify, traces, webhook};
use crate::shared::Shared;
use crate::store::{JetStream, Obstacle, Store, server};

pub use crate::listener::Tls;
pub use crate::outbound::notify::NotifyOptions;
pub use crate::outbound::webhook::Webhook;
pub use crate::public_url::PublicUrl;
pub use crate::sign_on::SignOnOptions;

/// A runner may miss a poll and retry, so a shorter lease would lapse in good health.
pub const MIN_LEASE: Duration = Duration::from_secs(3);

const ELECTION_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct CoordinatorOptions {
    pub nats: NatsAddress,
    pub listen: SocketAddr,
    pub admin_token: String,
    /// How long a runner may be silent before its attempts are repeated elsewhere.
    pub lease: Duration,
    /// How many NATS nodes keep a copy of all that is stored.
    pub replicas: usize,
    /// How long finished runs are kept, if not for ever.
    pub retention: Option<Duration>,
    pub tls: Option<Tls>,
    /// The first encrypts people's secrets, and any decrypts them. The admin token comes last.
    pub secrets_keys: Vec<String>,
    /// Requests a second, for each person.
    pub rate_limit: NonZeroU32,
    pub webhook: Option<Webhook>,
    pub notify: NotifyOptions,
    /// Its own logins to forges, for the runs of people who have none.
    pub forges: Holder,
    pub public_url: Option<PublicUrl>,
    pub sign_on: Option<SignOnOptions>,
}

#[derive(Debug, thiserror::Error)]
pub enum CoordinatorError {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error("cannot use JetStream at {0}: {1}")]
    JetStream(String, String),
    #[error(
        "NATS at {0} is version {1}, which can lose or mix up writes; upgrade it to 2.10.27 or later"
    )]
    OldNats(String, String),
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error(
        "cannot use --tls-cert and --tls-key: {0}; give PEM files of a certificate and its unencrypted key"
    )]
    Tls(io::Error),
    #[error("a part of the coordinator has stopped: {0}")]
    Stopped(String),
}

type Parts = (Arc<Shared>, JoinSet<()>);

/// A replica that has read the journal, and is ready to serve.
pub struct Coordinator {
    shared: Arc<Shared>,
    listener: Listener,
    public_url: Option<PublicUrl>,
    pages: Router,
    tasks: JoinSet<()>,
}

impl Coordinator {
    pub async fn start(options: CoordinatorOptions) -> Result<Self, CoordinatorError> {
        let listener = Listener::bind(options.listen, options.tls.clone()).await?;
        let nats = options.nats.connect("hexfleet coordinator", None).await?;
        let version = nats.server_info().version;
        if !server::is_safe(&version) {
            return Err(CoordinatorError::OldNats(options.nats.to_string(), version));
        }
        Self::assemble_through_elections(&nats, &options)
            .await
            .map(|(shared, tasks)| Self {
                shared,
                listener,
                public_url: options.public_url.clone(),
                pages: Router::new(),
                tasks,
            })
            .map_err(|obstacle| {
                CoordinatorError::JetStream(options.nats.to_string(), obstacle.to_string())
            })
    }

    /// A cluster answers nothing while it elects a leader, as when it has just started or lost a node.
    async fn assemble_through_elections(
        nats: &async_nats::Client,
        options: &CoordinatorOptions,
    ) -> Result<Parts, Obstacle> {
        let mut told = String::new();
        let may_be_electing = |error: &Obstacle| {
            let is_cluster = nats.server_info().cluster.is_some();
            if is_cluster && std::mem::replace(&mut told, error.to_string()) != told {
                tracing::info!("waiting for JetStream: {error}");
            }
            is_cluster
        };
        retry(ELECTION_PATIENCE, may_be_electing, || Self::assemble(nats.clone(), options)).await
    }

    async fn assemble(
        nats: async_nats::Client,
        options: &CoordinatorOptions,
    ) -> Result<Parts, Obstacle> {
        let jetstream = Arc::new(JetStream::open(nats.clone(), options.replicas).await?);
        // A new feed starts at the journal's end, so feeds are made before this replica adds to it.
        let mut trace_feed = None;
        if hexfleet_telemetry::is_exporting() {
            trace_feed = Some(jetstream.feed("traces").await?);
        }
        let webhook = match options.webhook.clone() {
            Some(webhook) => Some((jetstream.feed("webhook").await?, webhook)),
            None => None,
        };
        let store = Store::new(jetstream.clone(), Arc::new(SystemClock));
        let (shared, mut tasks) =
            Shared::start(store, options, &jetstream.signing_key().await?).await?;
        if let Some(feed) = trace_feed {
            tasks.spawn(traces::export(Arc::clone(&shared), feed));
        }
        if let Some((feed, webhook)) = webhook {
            tasks.spawn(webhook::deliver(Arc::clone(&shared), feed, webhook));
        }
        tasks.spawn(notify::gather(Arc::clone(&shared), jetstream));
        tasks.spawn(notify::deliver(Arc::clone(&shared)));
        tokio::spawn(server::warn_of_settings(nats.clone()));
        tokio::spawn(server::warn_unless_limited(nats));
        Ok((shared, tasks))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.address()
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", self.listener.scheme(), self.address()?))
    }

    /// Of its own API, with no token yet.
    pub fn client(&self) -> Result<Client, ClientError> {
        http::own_client(http::routes(Arc::clone(&self.shared)))
    }

    /// Has it serve `pages` beside its API.
    pub fn with_pages(self, pages: Router) -> Self {
        Self { pages, ..self }
    }

    pub async fn serve(mut self, shutdown: CancellationToken) -> Result<(), CoordinatorError> {
        let routes = http::routes(Arc::clone(&self.shared)).merge(self.pages);
        let api = self.listener.serve(match &self.public_url {
            Some(url) => url.serve_under_prefix(routes),
            None => routes,
        });
        // Requests in flight are dropped: clients must survive a kill anyway.
        let stopped = tokio::select! {
            () = shutdown.cancelled() => None,
            ended = api => Some(format!("{ended:?}")),
            ended = self.tasks.join_next() => Some(format!("{ended:?}")),
        };
        self.tasks.shutdown().await;
        self.shared.leadership.resign().await;
        stopped.map_or(Ok(()), |why| Err(CoordinatorError::Stopped(why)))
    }
}
