//! All that the coordinator keeps in JetStream.

mod blobs;
mod journal;
mod output;

use std::fmt::Display;
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Config, RawMessageError, RawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context, kv};
use hexfleet_protocol::blobs::Blobs;
use uuid::Uuid;

pub(crate) use journal::{Appended, Subject};

const REQUEST_BOUND: Duration = Duration::from_secs(3);
const MIN_PAYLOAD: usize = 1 << 20;

/// JetStream did not do what was asked. It may later.
#[derive(Debug, thiserror::Error)]
#[error("the coordinator cannot use NATS just now ({cause}); check that nats-server is running")]
pub(crate) struct StoreError {
    pub(crate) cause: String,
}

pub(crate) fn unavailable(cause: impl Display) -> StoreError {
    StoreError { cause: cause.to_string() }
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) nats: Client,
    jetstream: Context,
    journal: Stream,
    blobs: Stream,
    output: Stream,
}

impl Store {
    /// `replicas` applies to what is made now. What exists is left as it is.
    pub(crate) async fn open(nats: Client, replicas: usize) -> Result<Self, StoreError> {
        let server = nats.server_info();
        if !server.jetstream {
            return Err(unavailable("it is not enabled"));
        }
        if server.max_payload < MIN_PAYLOAD {
            return Err(unavailable("its max_payload is under 1 MB"));
        }
        let mut jetstream = jetstream::new(nats.clone());
        jetstream.set_timeout(REQUEST_BOUND);

        let open = async |name: &str, subjects: &str| {
            let config = Config {
                name: name.to_owned(),
                subjects: vec![subjects.to_owned()],
                num_replicas: replicas,
                ..Config::default()
            };
            jetstream.get_or_create_stream(config).await.map_err(unavailable)
        };
        let journal = open("HEXFLEET_JOURNAL", "hexfleet.journal.>").await?;
        let blobs = open("HEXFLEET_BLOBS", "hexfleet.blob.>").await?;
        let output = open("HEXFLEET_OUTPUT", "hexfleet.output.>").await?;
        let kept = journal.cached_info().config.num_replicas;
        if kept < replicas {
            tracing::warn!(
                "the journal was made with {kept} replicas, not {replicas}; raise each stream's with `nats stream edit`"
            );
        }
        Ok(Self { nats, jetstream, journal, blobs, output })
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

    /// The subject's first message after `position`. The stream's leader answers, so it is never stale.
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
