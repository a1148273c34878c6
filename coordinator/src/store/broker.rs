//! All that a replica asks of NATS. The simulation puts a model in its place.

use async_nats::Message;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::{StoreError, Subject};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Journal,
    Blobs,
    Output,
    /// The streams behind the buckets `hexfleet_leader` and `hexfleet_secrets`.
    Leader,
    Secrets,
}

/// Which of the messages under a filter to remove.
pub(crate) enum Purge {
    All,
    AllButLast,
    Through(u64),
}

pub(crate) type Subscription = BoxStream<'static, Message>;

/// Takes a message of the journal: its position, its subject if we know that, and its payload.
pub(crate) type Take<'a> =
    dyn Fn(u64, Option<Subject>, Bytes) -> BoxFuture<'a, Result<(), StoreError>> + Sync + 'a;

/// A stream's leader answers each read, and what it finds is true. But a deposed leader answers
/// too for a moment after a partition, so an answer may lack the latest messages.
#[async_trait]
pub(crate) trait Broker: Send + Sync {
    fn check_connected(&self) -> Result<(), StoreError>;

    /// Sends a message that is not stored, and may be lost.
    async fn send(&self, subject: String, payload: Bytes);

    /// Each message goes to only one of the subscribers that name the same `group`.
    async fn subscribe(
        &self,
        filter: String,
        group: Option<&str>,
    ) -> Result<Subscription, StoreError>;

    /// Stores a message, and returns its position. On success it outlasts a crash. After a crash or
    /// [`StoreError::Unavailable`] it may be stored all the same, or land later.
    /// A conflict and a duplicate are that error too.
    async fn write(&self, subject: &str, message: PublishMessage) -> Result<u64, StoreError>;

    /// The first message under `filter` that follows `position`.
    async fn next_after(
        &self,
        stream: Stream,
        filter: &str,
        position: u64,
    ) -> Result<Option<StreamMessage>, StoreError>;

    async fn last(&self, stream: Stream, filter: &str)
    -> Result<Option<StreamMessage>, StoreError>;

    async fn subjects(&self, stream: Stream, filter: &str) -> Result<Vec<String>, StoreError>;

    async fn purge(&self, stream: Stream, filter: &str, which: Purge) -> Result<(), StoreError>;

    /// The size of the journal, the blobs and the output together.
    async fn stored_bytes(&self) -> Result<u64, StoreError>;

    /// Gives `take` each of the journal's messages that follow `after`, in order and with no gap.
    /// It returns once it reaches `end`, or at the first error.
    async fn follow<'a>(
        &self,
        after: u64,
        end: Option<u64>,
        take: &Take<'a>,
    ) -> Result<(), StoreError>;
}
