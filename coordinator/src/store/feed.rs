//! The journal as a list of things to tell the outside world.
//!
//! JetStream remembers which entries have been told, and offers each to one replica at a time. So
//! an entry is told at least once, whatever crashes.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::{AckKind, Message};
use futures_util::{Stream, StreamExt};
use tokio::time::sleep;

use super::jetstream::REQUEST_BOUND;
use super::{Broker, JetStream, StoreError, Subject, unavailable};

/// After this long with no word of an entry, it is offered again.
const PATIENCE: Duration = Duration::from_secs(15);
/// A feed that no coordinator is set up to read is dropped.
const UNREAD_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_UNTOLD: i64 = 10_000;
const HANDFUL: usize = 64;
const HANDFUL_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Feed {
    store: Arc<JetStream>,
    name: String,
    start: DeliverPolicy,
    consumer: PullConsumer,
}

pub(crate) struct Offered(Message);

impl JetStream {
    /// A new feed starts at the journal's end.
    pub(crate) async fn feed(self: &Arc<Self>, name: &str) -> Result<Feed, StoreError> {
        self.open_feed(name, DeliverPolicy::New).await
    }

    /// A new feed starts at `position`, however late it is made.
    pub(crate) async fn feed_from(
        self: &Arc<Self>,
        name: &str,
        position: u64,
    ) -> Result<Feed, StoreError> {
        self.open_feed(name, DeliverPolicy::ByStartSequence { start_sequence: position }).await
    }

    async fn open_feed(
        self: &Arc<Self>,
        name: &str,
        start: DeliverPolicy,
    ) -> Result<Feed, StoreError> {
        let config = pull::Config {
            durable_name: Some(name.to_owned()),
            deliver_policy: start,
            ack_policy: AckPolicy::Explicit,
            ack_wait: PATIENCE,
            max_ack_pending: MAX_UNTOLD,
            inactive_threshold: UNREAD_LIFE,
            ..pull::Config::default()
        };
        let journal = self.stream(super::Stream::Journal)?;
        let consumer = journal.get_or_create_consumer(name, config).await.map_err(unavailable)?;
        Ok(Feed { store: self.clone(), name: name.to_owned(), start, consumer })
    }
}

impl Feed {
    /// What comes within a second. In an outage that is nothing.
    pub(crate) async fn handful(&self) -> impl Stream<Item = Offered> + use<> {
        let asked = async {
            self.store.check_connected()?;
            let batch = self.consumer.batch().max_messages(HANDFUL).expires(HANDFUL_WAIT);
            batch.messages().await.map_err(unavailable)
        };
        let messages =
            asked.await.inspect_err(|error| tracing::debug!("the feed {}: {error}", self.name));
        let offered = futures_util::stream::iter(messages.ok())
            .flatten()
            .take_until(sleep(HANDFUL_WAIT + REQUEST_BOUND));
        // Keeps a failure that comes at once from making a busy loop.
        let pause =
            futures_util::stream::once(sleep(HANDFUL_WAIT / 20)).filter_map(async |()| None);
        let (store, name, start) = (self.store.clone(), self.name.clone(), self.start);
        let offered = offered.filter_map(move |message| {
            let (store, name) = (store.clone(), name.clone());
            async move {
                // An operator may have deleted the consumer.
                if message.is_err()
                    && let Err(error) = store.open_feed(&name, start).await
                {
                    tracing::debug!("the feed {name}: {error}");
                }
                message.ok().map(Offered)
            }
        });
        offered.chain(pause)
    }

    /// Has JetStream forget the feed now. If this fails, it does so once nobody has read it for long.
    pub(crate) async fn close(self) {
        if let Ok(journal) = self.store.stream(super::Stream::Journal) {
            let _ = journal.delete_consumer(&self.name).await;
        }
    }
}

impl Offered {
    pub(crate) fn subject(&self) -> Option<Subject> {
        Subject::parse(&self.0.subject)
    }

    pub(crate) fn payload(&self) -> &[u8] {
        &self.0.payload
    }

    /// Where it is in the journal.
    pub(crate) fn position(&self) -> u64 {
        self.0.info().map_or(0, |info| info.stream_sequence)
    }

    /// Counts from 1.
    pub(crate) fn tries(&self) -> u32 {
        self.0.info().ok().and_then(|info| info.delivered.try_into().ok()).unwrap_or(1)
    }

    /// If this word is lost, the entry is merely told again.
    pub(crate) async fn done(self) {
        let _ = self.0.ack().await;
    }

    pub(crate) async fn again_after(self, pause: Duration) {
        let _ = self.0.ack_with(AckKind::Nak(Some(pause))).await;
    }
}
