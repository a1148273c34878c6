//! The journal's stream: appending by compare-and-set, reading one subject, and following all.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::message::PublishMessage;
use bytes::Bytes;
use futures_util::StreamExt;
use hexfleet_kernel::{Alias, BatchId, RunId};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::to_json;
use serde::Serialize;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::{REQUEST_BOUND, Store, StoreError, unavailable};

const PREFIX: &str = "hexfleet.journal.";
/// Where replicas tell each other the position of each append. It is not stored.
const APPENDS: &str = "hexfleet.appends";
const APPEND_TRIES: usize = 3;
const CATCH_UP_BOUND: Duration = Duration::from_secs(5);
const BATCH: usize = 256;
const BATCH_WAIT: Duration = Duration::from_secs(1);

/// A thing that has a history.
pub(crate) enum Subject {
    Run(RunId),
    Batch(BatchId),
    Alias(Alias),
    /// Outlasts the run's own subject, so that every replica learns of the removal.
    Removal(RunId),
    /// All that a run did before it came here, in one entry.
    Import(RunId),
    /// What operators have said of the fleet as a whole.
    Pool,
}

/// How much of the stream to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// What this replica has not taken in yet, and all that is added, for ever.
    News,
    /// All that is stored now.
    Whole,
    /// All that follows this position, for ever.
    After(u64),
}

impl Subject {
    pub(super) fn parse(name: &str) -> Option<Self> {
        match name.strip_prefix(PREFIX)?.split_once('.')? {
            ("run", id) => id.parse().ok().map(Self::Run),
            ("alias", alias) => alias.parse().ok().map(Self::Alias),
            ("removal", id) => id.parse().ok().map(Self::Removal),
            ("import", id) => id.parse().ok().map(Self::Import),
            ("pool", "settings") => Some(Self::Pool),
            ("batch", id) => id.parse().ok().map(|id| Self::Batch(BatchId(id))),
            _ => None,
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Run(id) => format!("{PREFIX}run.{id}"),
            Self::Batch(id) => format!("{PREFIX}batch.{id}"),
            Self::Alias(alias) => format!("{PREFIX}alias.{alias}"),
            Self::Removal(id) => format!("{PREFIX}removal.{id}"),
            Self::Import(id) => format!("{PREFIX}import.{id}"),
            Self::Pool => format!("{PREFIX}pool.settings"),
        }
    }
}

pub(crate) enum Appended {
    /// At this position in the stream.
    Won(u64),
    /// To this other entry.
    Lost(u64, Bytes),
}

impl Store {
    /// Appends `entry` if the subject's last message is at `after`, or if it has none and that is 0.
    ///
    /// After an error the entry may still land, and then arrives like another replica's.
    pub(crate) async fn append<E: Serialize>(
        &self,
        subject: &Subject,
        after: u64,
        entry: &Entry<E>,
    ) -> Result<Appended, StoreError> {
        let (subject, payload) = (subject.name(), Bytes::from(to_json(entry)));
        let mut trouble = unavailable("an entry was acknowledged, and is not there");
        for _ in 0..APPEND_TRIES {
            self.check_connected()?;
            let message = PublishMessage::build()
                .payload(payload.clone())
                .message_id(entry.id.to_string())
                .expected_last_subject_sequence(after);
            match self.publish(&subject, message).await {
                Ok(ack) if !ack.duplicate => {
                    let _ = self.nats.publish(APPENDS, ack.sequence.to_string().into()).await;
                    return Ok(Appended::Won(ack.sequence));
                }
                Ok(_) => {}
                Err(error) => trouble = error,
            }
            // A timeout, a conflict and a duplicate each mean different things on different
            // servers. What is stored means one thing on all.
            if let Some(next) = self.next_after(&self.journal, &subject, after).await? {
                let is_ours = Entry::<IgnoredAny>::decode(&next.payload)
                    .is_ok_and(|stored| stored.id == entry.id);
                return Ok(if is_ours {
                    Appended::Won(next.sequence)
                } else {
                    Appended::Lost(next.sequence, next.payload)
                });
            }
        }
        Err(trouble)
    }

    pub(crate) async fn history(&self, subject: &Subject) -> Result<Vec<Bytes>, StoreError> {
        let (subject, mut payloads, mut position) = (subject.name(), Vec::new(), 0);
        while let Some(message) = self.next_after(&self.journal, &subject, position).await? {
            position = message.sequence;
            payloads.push(message.payload);
        }
        Ok(payloads)
    }

    /// Removes a run's entries and output. Its blobs stay, since other runs may name them.
    pub(crate) async fn purge(&self, run: RunId) -> Result<(), StoreError> {
        self.check_connected()?;
        self.output
            .purge()
            .filter(format!("hexfleet.output.{run}.>"))
            .await
            .map_err(unavailable)?;
        for subject in [Subject::Run(run), Subject::Import(run)] {
            self.journal.purge().filter(subject.name()).await.map_err(unavailable)?;
        }
        Ok(())
    }

    /// Leaves only the last entry, which says that the rest is gone.
    pub(crate) async fn purge_batch(&self, batch: BatchId) -> Result<(), StoreError> {
        self.journal
            .purge()
            .filter(Subject::Batch(batch).name())
            .keep(1)
            .await
            .map(drop)
            .map_err(unavailable)
    }

    /// Waits, however long it takes, until all that is in the journal now has been taken in.
    pub(crate) async fn recover(&self) -> Result<(), StoreError> {
        let end = self.journal_end().await?.max(self.heard_end.load(Ordering::Relaxed));
        self.await_position(end).await
    }

    pub(crate) async fn await_position(&self, end: u64) -> Result<(), StoreError> {
        self.followed
            .subscribe()
            .wait_for(|&position| position >= end)
            .await
            .map(drop)
            .map_err(unavailable)
    }

    pub(crate) async fn catch_up(&self) -> Result<(), StoreError> {
        timeout(CATCH_UP_BOUND, self.recover())
            .await
            .map_err(|_| unavailable("behind the journal"))?
    }

    /// Returns the task that hears of every replica's appends, which a deposed leader would deny.
    pub(crate) async fn listen_for_appends(
        &self,
    ) -> Result<impl Future<Output = ()> + use<>, StoreError> {
        let mut appends = self.nats.subscribe(APPENDS).await.map_err(unavailable)?;
        let heard_end = Arc::clone(&self.heard_end);
        Ok(async move {
            while let Some(message) = appends.next().await {
                heard_end.fetch_max(
                    serde_json::from_slice(&message.payload).unwrap_or(0),
                    Ordering::Relaxed,
                );
            }
        })
    }

    /// The position of the last message that is still stored, or 0.
    pub(crate) async fn journal_end(&self) -> Result<u64, StoreError> {
        self.check_connected()?;
        // The server answers `>` at once, but with nothing if the very last message was purged.
        // Any other wildcard makes it go through every subject.
        for subjects in [">", &format!("{PREFIX}>")] {
            let last = self.journal.get_last_raw_message_by_subject(subjects).await;
            if let Some(last) = super::found(last)? {
                return Ok(last.sequence);
            }
        }
        Ok(0)
    }

    /// Gives `take` each message, in order, with its position, and its subject if we know that.
    pub(crate) async fn follow<F>(
        &self,
        extent: Extent,
        mut take: impl FnMut(u64, Option<Subject>, Bytes) -> F,
    ) -> Result<(), StoreError>
    where
        F: Future<Output = Result<(), StoreError>>,
    {
        self.check_connected()?;
        // The consumer may be on a node that is behind, so the stream's leader says where the end is.
        let (position, end) = match extent {
            Extent::News => (*self.followed.borrow(), u64::MAX),
            Extent::Whole => (0, self.journal_end().await?),
            Extent::After(position) => (position, u64::MAX),
        };
        if end == 0 {
            return Ok(());
        }
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: position + 1 },
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(60),
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let mut consumer = self.journal.create_consumer(config).await.map_err(unavailable)?;
        let mut delivered = 0;
        loop {
            let before = delivered;
            let mut batch = consumer
                .batch()
                .max_messages(BATCH)
                .expires(BATCH_WAIT)
                .messages()
                .await
                .map_err(unavailable)?;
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
                take(
                    info.stream_sequence,
                    Subject::parse(&message.subject),
                    message.payload.clone(),
                )
                .await?;
                match extent {
                    Extent::News => drop(self.followed.send_replace(info.stream_sequence)),
                    Extent::Whole if info.stream_sequence >= end => return Ok(()),
                    Extent::Whole | Extent::After(_) => {}
                }
            }
            if delivered == before {
                let info = consumer.info().await.map_err(unavailable)?;
                if info.delivered.consumer_sequence != delivered {
                    return Err(unavailable("a delivery was lost"));
                }
                if extent == Extent::Whole && info.num_pending == 0 {
                    return Err(unavailable("a node is behind the journal"));
                }
            }
        }
    }
}
