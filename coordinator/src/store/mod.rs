//! All that the coordinator keeps in JetStream.

mod blobs;
mod feed;
mod journal;
mod obstacle;
mod output;
mod parcels;
pub(crate) mod server;

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::stream::{Config, RawMessageError, RawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context, ErrorCode, kv};
use bytes::Bytes;
use hexfleet_protocol::blobs::Blobs;
use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

pub(crate) use blobs::Use;
pub(crate) use feed::{Feed, Offered};
pub(crate) use journal::{Appended, Extent, Subject};
pub(crate) use obstacle::Obstacle;

const REQUEST_BOUND: Duration = Duration::from_secs(3);
const MIN_PAYLOAD: usize = 1 << 20;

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
    pub(crate) nats: Client,
    jetstream: Context,
    journal: Stream,
    blobs: Stream,
    output: Stream,
    /// How far this replica has taken the journal in.
    followed: watch::Sender<u64>,
    /// How far it goes, by what replicas say of their appends.
    heard_end: Arc<AtomicU64>,
    last_full: Arc<Mutex<Option<Instant>>>,
    holds: Arc<blobs::Holds>,
}

impl Store {
    /// `replicas` applies to what is made now. What exists is left as it is.
    pub(crate) async fn open(nats: Client, replicas: usize) -> Result<Self, Obstacle> {
        let server = nats.server_info();
        if !server.jetstream {
            return Err(Obstacle::Disabled);
        }
        if server.max_payload < MIN_PAYLOAD {
            return Err(Obstacle::SmallPayload);
        }
        let mut jetstream = jetstream::new(nats.clone());
        jetstream.set_timeout(REQUEST_BOUND);

        let open = async |name: &str, subjects: &str, max_messages_per_subject| {
            let config = Config {
                name: name.to_owned(),
                subjects: vec![subjects.to_owned()],
                num_replicas: replicas,
                max_messages_per_subject,
                ..Config::default()
            };
            match jetstream.get_or_create_stream(config).await {
                Ok(stream) => Ok(stream),
                Err(error) => Err(Obstacle::behind(error, &nats, replicas).await),
            }
        };
        let journal = open("HEXFLEET_JOURNAL", "hexfleet.journal.>", -1).await?;
        let blobs = open("HEXFLEET_BLOBS", "hexfleet.blob.>", 1).await?;
        let output = open("HEXFLEET_OUTPUT", "hexfleet.output.>", -1).await?;
        let kept = journal.cached_info().config.num_replicas;
        if kept < replicas {
            tracing::warn!(
                "the journal was made with {kept} replicas, not {replicas}; raise each stream's with `nats stream edit`"
            );
        }
        Ok(Self {
            nats,
            jetstream,
            journal,
            blobs,
            output,
            followed: watch::Sender::new(0),
            heard_end: Arc::default(),
            last_full: Arc::default(),
            holds: Arc::default(),
        })
    }

    /// For use within a request, which its sender will retry.
    pub(crate) fn blobs(&self) -> Blobs {
        Blobs::new(self.clone(), Duration::ZERO)
    }

    /// A zero `max_age` keeps keys for ever.
    pub(crate) async fn bucket(
        &self,
        name: &str,
        max_age: Duration,
    ) -> Result<kv::Store, StoreError> {
        if let Ok(existing) = self.jetstream.get_key_value(name).await {
            return Ok(existing);
        }
        let config = kv::Config {
            bucket: name.to_owned(),
            history: 1,
            max_age,
            num_replicas: self.journal.cached_info().config.num_replicas,
            ..kv::Config::default()
        };
        self.jetstream.create_key_value(config).await.map_err(unavailable)
    }

    /// Asks the bucket's leader. A plain `get` may be answered by a node that is behind.
    pub(crate) async fn read_key(
        &self,
        bucket: &kv::Store,
        key: &str,
    ) -> Result<Option<Bytes>, StoreError> {
        self.check_connected()?;
        let last =
            bucket.stream.get_last_raw_message_by_subject(&format!("{}{key}", bucket.prefix)).await;
        Ok(found(last)?.map(|message| message.payload))
    }

    /// Made by whichever replica starts first.
    pub(crate) async fn signing_key(&self) -> Result<Vec<u8>, StoreError> {
        let keys = self.bucket("hexfleet_keys", Duration::ZERO).await?;
        let fresh = [Uuid::new_v4().into_bytes(), Uuid::new_v4().into_bytes()].concat();
        if keys.create("attempts", fresh.clone().into()).await.is_ok() {
            return Ok(fresh);
        }
        let stored = keys.get("attempts").await.map_err(unavailable)?;
        stored.map(Vec::from).ok_or_else(|| unavailable("the signing key cannot be stored"))
    }

    /// A request made while disconnected would wait out its bound, and then land late all the same.
    pub(crate) fn check_connected(&self) -> Result<(), StoreError> {
        if self.nats.connection_state() == State::Connected {
            Ok(())
        } else {
            Err(unavailable("not connected"))
        }
    }

    /// Whether a write has lately been refused for lack of room.
    pub(crate) fn is_full(&self) -> bool {
        self.last_full.lock().is_some_and(|at| at.elapsed() < FULL_FOR)
    }

    /// After [`StoreError::Unavailable`] the message may still land.
    async fn publish(
        &self,
        subject: &str,
        message: PublishMessage,
    ) -> Result<PublishAck, StoreError> {
        self.check_connected()?;
        let stored =
            async { self.jetstream.send_publish(subject.to_owned(), message).await?.await };
        stored.await.map_err(|error| self.blame(&error))
    }

    pub(crate) fn blame(&self, error: &(dyn Error + 'static)) -> StoreError {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        let is_full = causes
            .find_map(|cause| cause.downcast_ref::<jetstream::Error>())
            .is_some_and(|said| match said.error_code() {
                ErrorCode::INSUFFICIENT_RESOURCES
                | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
                | ErrorCode::STORAGE_RESOURCES_EXCEEDED => true,
                ErrorCode::STREAM_STORE_FAILED => {
                    ["maximum bytes", "no space"].iter().any(|sign| said.to_string().contains(sign))
                }
                _ => false,
            });
        if !is_full {
            return unavailable(error);
        }
        *self.last_full.lock() = Some(Instant::now());
        StoreError::Full
    }

    /// Of all three streams.
    pub(crate) async fn stored_bytes(&self) -> Result<u64, StoreError> {
        let infos = tokio::try_join!(
            self.journal.get_info(),
            self.output.get_info(),
            self.blobs.get_info()
        );
        let (journal, output, blobs) = infos.map_err(unavailable)?;
        Ok(journal.state.bytes + output.state.bytes + blobs.state.bytes)
    }

    /// The subject's first message after `position`. The stream's leader answers, and what it finds
    /// is true. But a deposed leader answers too for a moment after a partition, so `None` may be stale.
    async fn next_after(
        &self,
        stream: &Stream,
        subject: &str,
        position: u64,
    ) -> Result<Option<StreamMessage>, StoreError> {
        self.check_connected()?;
        found(
            stream
                .raw_message_builder()
                .sequence(position.saturating_add(1))
                .next_by_subject(subject)
                .send()
                .await,
        )
    }
}

fn found(
    message: Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>, StoreError> {
    match message {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        other => other.map(Some).map_err(unavailable),
    }
}
