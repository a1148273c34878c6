//! The real [`Broker`]: a connection to NATS, and hexfleet's streams and buckets in it.

use std::error::Error;
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{self, Config, RawMessageError, RawMessageErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode, kv};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    Broker, Obstacle, Purge, StoreError, Stream, Subject, Subscription, Take, unavailable,
};
use crate::leader::TERM;

pub(super) const REQUEST_BOUND: Duration = Duration::from_secs(3);
const MIN_PAYLOAD: usize = 1 << 20;
const BATCH: usize = 256;
const BATCH_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct JetStream {
    nats: Client,
    context: Context,
    journal: stream::Stream,
    blobs: stream::Stream,
    output: stream::Stream,
    leader: kv::Store,
    secrets: kv::Store,
    keys: kv::Store,
}

impl JetStream {
    /// `replicas` applies to what is made now. What exists is left as it is.
    pub(crate) async fn open(nats: Client, replicas: usize) -> Result<Self, Obstacle> {
        let server = nats.server_info();
        if !server.jetstream {
            return Err(Obstacle::Disabled);
        }
        if server.max_payload < MIN_PAYLOAD {
            return Err(Obstacle::SmallPayload);
        }
        let mut context = jetstream::new(nats.clone());
        context.set_timeout(REQUEST_BOUND);

        let open = async |name: &str, subjects: &str, max_messages_per_subject| {
            let config = Config {
                name: name.to_owned(),
                subjects: vec![subjects.to_owned()],
                num_replicas: replicas,
                max_messages_per_subject,
                ..Config::default()
            };
            match context.get_or_create_stream(config).await {
                Ok(stream) => Ok(stream),
                Err(error) => Err(Obstacle::behind(error, &nats, replicas).await),
            }
        };
        let journal = open("HEXFLEET_JOURNAL", "hexfleet.journal.>", -1).await?;
        let blobs = open("HEXFLEET_BLOBS", "hexfleet.blob.>", 1).await?;
        let output = open("HEXFLEET_OUTPUT", "hexfleet.output.>", -1).await?;
        let num_replicas = journal.cached_info().config.num_replicas;
        if num_replicas < replicas {
            tracing::warn!(
                "the journal was made with {num_replicas} replicas, not {replicas}; raise each stream's with `nats stream edit`"
            );
        }

        // A zero `max_age` keeps keys for ever.
        let bucket = async |name: &str, max_age| {
            if let Ok(existing) = context.get_key_value(name).await {
                return Ok(existing);
            }
            let bucket = name.to_owned();
            let config =
                kv::Config { bucket, history: 1, max_age, num_replicas, ..kv::Config::default() };
            context.create_key_value(config).await.map_err(unavailable)
        };
        let secrets = bucket("hexfleet_secrets", Duration::ZERO).await?;
        let leader = bucket("hexfleet_leader", TERM).await?;
        let keys = bucket("hexfleet_keys", Duration::ZERO).await?;
        Ok(Self { nats, context, journal, blobs, output, leader, secrets, keys })
    }

    /// The key that signs attempts' tokens. Whichever replica starts first makes it.
    pub(crate) async fn signing_key(&self) -> Result<Vec<u8>, StoreError> {
        let fresh = [Uuid::new_v4().into_bytes(), Uuid::new_v4().into_bytes()].concat();
        if self.keys.create("attempts", fresh.clone().into()).await.is_ok() {
            return Ok(fresh);
        }
        let stored = self.keys.get("attempts").await.map_err(unavailable)?;
        stored.map(Vec::from).ok_or_else(|| unavailable("the signing key cannot be stored"))
    }

    /// Fails while there is no connection.
    pub(super) fn stream(&self, stream: Stream) -> Result<&stream::Stream, StoreError> {
        self.check_connected()?;
        Ok(match stream {
            Stream::Journal => &self.journal,
            Stream::Blobs => &self.blobs,
            Stream::Output => &self.output,
            Stream::Leader => &self.leader.stream,
            Stream::Secrets => &self.secrets.stream,
        })
    }
}

#[async_trait]
impl Broker for JetStream {
    /// A request made while disconnected would wait out its bound, and then land late all the same.
    fn check_connected(&self) -> Result<(), StoreError> {
        match self.nats.connection_state() {
            State::Connected => Ok(()),
            State::Pending | State::Disconnected => Err(unavailable("not connected")),
        }
    }

    async fn send(&self, subject: String, payload: Bytes) {
        if self.check_connected().is_ok() {
            let _ = self.nats.publish(subject, payload).await;
        }
    }

    async fn subscribe(
        &self,
        filter: String,
        group: Option<&str>,
    ) -> Result<Subscription, StoreError> {
        let subscriber = match group {
            Some(group) => self.nats.queue_subscribe(filter, group.to_owned()).await,
            None => self.nats.subscribe(filter).await,
        };
        Ok(subscriber.map_err(unavailable)?.boxed())
    }

    async fn write(&self, subject: &str, message: PublishMessage) -> Result<u64, StoreError> {
        self.check_connected()?;
        let stored = async { self.context.send_publish(subject.to_owned(), message).await?.await };
        match stored.await {
            Ok(ack) if ack.duplicate => {
                Err(unavailable("an entry was acknowledged, and is not there"))
            }
            Ok(ack) => Ok(ack.sequence),
            Err(error) if is_for_lack_of_room(&error) => Err(StoreError::Full),
            Err(error) => Err(unavailable(error)),
        }
    }

    async fn next_after(
        &self,
        stream: Stream,
        filter: &str,
        position: u64,
    ) -> Result<Option<StreamMessage>, StoreError> {
        let request = self.stream(stream)?.raw_message_builder();
        found(request.sequence(position.saturating_add(1)).next_by_subject(filter).send().await)
    }

    async fn last(
        &self,
        stream: Stream,
        filter: &str,
    ) -> Result<Option<StreamMessage>, StoreError> {
        found(self.stream(stream)?.get_last_raw_message_by_subject(filter).await)
    }

    async fn subjects(&self, stream: Stream, filter: &str) -> Result<Vec<String>, StoreError> {
        let listed = self.stream(stream)?.info_with_subjects(filter).await.map_err(unavailable)?;
        listed.map_ok(|(subject, _)| subject).try_collect().await.map_err(unavailable)
    }

    async fn purge(&self, stream: Stream, filter: &str, which: Purge) -> Result<(), StoreError> {
        let purge = self.stream(stream)?.purge().filter(filter);
        let purged = match which {
            Purge::All => purge.await,
            Purge::AllButLast => purge.keep(1).await,
            Purge::Through(position) => purge.sequence(position + 1).await,
        };
        purged.map(drop).map_err(unavailable)
    }

    async fn stored_bytes(&self) -> Result<u64, StoreError> {
        let infos = [&self.journal, &self.output, &self.blobs].map(|stream| stream.get_info());
        let infos = futures_util::future::try_join_all(infos).await.map_err(unavailable)?;
        Ok(infos.iter().map(|info| info.state.bytes).sum())
    }

    async fn follow<'a>(
        &self,
        after: u64,
        end: Option<u64>,
        take: &Take<'a>,
    ) -> Result<(), StoreError> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(60),
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let journal = self.stream(Stream::Journal)?;
        let mut consumer = journal.create_consumer(config).await.map_err(unavailable)?;
        let mut delivered = 0;
        loop {
            let before = delivered;
            let batch = consumer.batch().max_messages(BATCH).expires(BATCH_WAIT);
            let mut batch = batch.messages().await.map_err(unavailable)?;
            // A consumer can fall silent after a reconnect.
            while let Some(message) =
                timeout(REQUEST_BOUND, batch.next()).await.map_err(unavailable)?
            {
                let message = message.map_err(unavailable)?;
                let info = message.info().map_err(unavailable)?;
                delivered += 1;
                if info.consumer_sequence != delivered {
                    return Err(unavailable("a delivery was lost"));
                }
                let subject = Subject::parse(&message.subject);
                take(info.stream_sequence, subject, message.payload.clone()).await?;
                if end.is_some_and(|end| info.stream_sequence >= end) {
                    return Ok(());
                }
            }
            if delivered == before {
                let info = consumer.info().await.map_err(unavailable)?;
                if info.delivered.consumer_sequence != delivered {
                    return Err(unavailable("a delivery was lost"));
                }
                if end.is_some() && info.num_pending == 0 {
                    return Err(unavailable("a node is behind the journal"));
                }
            }
        }
    }
}

fn is_for_lack_of_room(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let Some(said) = causes.find_map(|cause| cause.downcast_ref::<jetstream::Error>()) else {
        return false;
    };
    match said.error_code() {
        ErrorCode::INSUFFICIENT_RESOURCES
        | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
        | ErrorCode::STORAGE_RESOURCES_EXCEEDED => true,
        ErrorCode::STREAM_STORE_FAILED => {
            ["maximum bytes", "no space"].iter().any(|sign| said.to_string().contains(sign))
        }
        _ => false,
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
