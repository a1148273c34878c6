//! All that the coordinator keeps in NATS: the journal, blobs and output, over a [`Broker`].

mod blobs;
mod broker;
mod feed;
mod jetstream;
mod journal;
mod obstacle;
mod output;
pub(crate) mod server;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use hexfleet_engine::Clock;
use hexfleet_protocol::blobs::Blobs;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::blobs::{Uploader, Use};
pub(crate) use self::broker::{Broker, Purge, Stream, Subscription, Take};
pub(crate) use self::feed::{Feed, Offered};
pub(crate) use self::jetstream::JetStream;
pub(crate) use self::journal::Subject;
pub(crate) use self::obstacle::Obstacle;

/// Small writes may still fit, so one success does not show that there is room.
const FULL_FOR: Duration = Duration::from_secs(10);

/// JetStream did not do what was asked. It may later.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("the coordinator cannot use NATS just now ({0}); check that nats-server is running")]
    Unavailable(String),
    #[error(
        "the fleet's store is full; make room with `hexfleet prune --older-than DURATION`, or raise NATS's limit on storage"
    )]
    Full,
}

pub(crate) fn unavailable(cause: impl Display) -> StoreError {
    StoreError::Unavailable(cause.to_string())
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) broker: Arc<dyn Broker>,
    pub(crate) clock: Arc<dyn Clock>,
    progress: Arc<journal::Progress>,
    last_full: Arc<Mutex<Option<Instant>>>,
    holds: Arc<blobs::Holds>,
}

impl Store {
    pub(crate) fn new(broker: Arc<dyn Broker>, clock: Arc<dyn Clock>) -> Self {
        let progress = Arc::default();
        Self { broker, clock, progress, last_full: Arc::default(), holds: Arc::default() }
    }

    /// For use within a request, which its sender will retry.
    pub(crate) fn blobs(&self) -> Blobs {
        Blobs::new(self.clone(), Duration::ZERO)
    }

    /// Whether a write has lately been refused for lack of room.
    pub(crate) fn is_full(&self) -> bool {
        self.last_full.lock().is_some_and(|at| at.elapsed() < FULL_FOR)
    }

    /// [`Broker::write`], with a note of any lack of room.
    pub(crate) async fn write(
        &self,
        subject: &str,
        message: PublishMessage,
    ) -> Result<u64, StoreError> {
        let written = self.broker.write(subject, message).await;
        if let Err(StoreError::Full) = written {
            *self.last_full.lock() = Some(Instant::now());
        }
        written
    }
}
