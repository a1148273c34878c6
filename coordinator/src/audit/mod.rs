//! The audit log. It has subjects of its own in the journal's stream, which nothing purges.
//!
//! Most records follow from entries. Every replica works those out as it takes the entries in, and
//! keeps them until some replica has appended them. Each such message says up to which position it
//! covers the journal, and is appended by compare-and-set, so a crash loses none and repeats none.

mod notes;
mod reading;
pub(crate) mod records;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::{Alias, BatchId};
use hexfleet_protocol::api::audit::AuditRecord;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::to_json;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub(crate) use self::notes::Refused;
use crate::Shared;
use crate::store::{Store, StoreError, Stream, Subject};

const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// A message is closed once it has this much, which is well under NATS's limit.
const MESSAGE_BYTES: usize = 128 * 1024;

/// The one event of a message. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Recorded<R = Vec<AuditRecord>> {
    /// The position of the last entry that it covers. It is 0 in a note.
    through: u64,
    records: R,
}

pub(crate) struct Audit {
    store: Store,
    backlog: Mutex<Backlog>,
    flushing: tokio::sync::Mutex<()>,
    recent: Mutex<notes::Recent>,
    /// A run knows its batch only by UUID.
    batch_names: Mutex<HashMap<BatchId, Alias>>,
}

#[derive(Default)]
struct Backlog {
    /// The records that are not stored yet, by their entries' positions.
    records: BTreeMap<u64, Vec<AuditRecord>>,
    /// Of the last message that is stored: what it covers, and where it is itself.
    through: u64,
    position: u64,
}

impl Audit {
    pub(crate) async fn open(store: Store) -> Result<Arc<Self>, StoreError> {
        let last = store.broker.last(Stream::Journal, &Subject::Audit.name()).await?;
        let audit = Self {
            store,
            backlog: Mutex::default(),
            flushing: tokio::sync::Mutex::default(),
            recent: Mutex::default(),
            batch_names: Mutex::default(),
        };
        if let Some(last) = last {
            audit.take_message(last.sequence, &last.payload).await;
        }
        Ok(Arc::new(audit))
    }

    pub(crate) fn learn_batch(&self, batch: BatchId, alias: &Alias) {
        self.batch_names.lock().entry(batch).or_insert_with(|| alias.clone());
    }

    pub(crate) fn name_of_batch(&self, batch: BatchId) -> Option<String> {
        self.batch_names.lock().get(&batch).map(Alias::to_string)
    }

    /// Keeps the records of the entry at `position`. Call it before the follower can pass that.
    pub(crate) fn add(&self, position: u64, records: impl FnOnce() -> Vec<AuditRecord>) {
        let mut backlog = self.backlog.lock();
        if position > backlog.through
            && let records = records()
            && !records.is_empty()
        {
            backlog.records.insert(position, records);
        }
    }

    pub(crate) async fn take_message(&self, position: u64, payload: &[u8]) {
        if position <= self.backlog.lock().position {
            return;
        }
        let read = self.store.unpack::<Recorded<IgnoredAny>>(payload).await;
        let mut backlog = self.backlog.lock();
        backlog.position = position;
        backlog.through = read.map_or(0, |entry| entry.events.through).max(backlog.through);
        let first_unstored = backlog.through + 1;
        backlog.records = backlog.records.split_off(&first_unstored);
    }

    /// Stores the records of all that this replica has taken in.
    pub(crate) async fn flush(&self) -> Result<(), BlobError> {
        let _turn = self.flushing.lock().await;
        let end = self.store.followed();
        while let Some((message, after)) = self.next_message(end) {
            // Each message stands alone, so they are not numbered.
            let last = Some((0, after));
            self.store.append_next(&Subject::Audit, last, Actor::Driver.into(), message).await?;
        }
        Ok(())
    }

    /// Call this before the entries of a run or a batch are purged, since no replica could work its
    /// records out again. Purging is how a full store gets room, so there they go to the coordinator's log.
    pub(crate) async fn flush_for(&self, alias: &str) -> Result<(), BlobError> {
        let is_its = |record: &&AuditRecord| {
            record.run_id.iter().chain(&record.batch_id).any(|id| id == alias)
        };
        let due: Vec<_> =
            self.backlog.lock().records.values().flatten().filter(is_its).cloned().collect();
        if due.is_empty() {
            return Ok(());
        }
        self.store.catch_up().await?;
        match self.flush().await {
            Err(error @ BlobError::Full(_)) => {
                due.iter().for_each(|record| notes::log_unstored(record, &error));
                Ok(())
            }
            flushed => flushed,
        }
    }

    /// With the position of the message that it follows.
    fn next_message(&self, end: u64) -> Option<(Recorded, u64)> {
        let backlog = self.backlog.lock();
        let (mut message, mut bytes) = (Recorded { through: 0, records: Vec::new() }, 0);
        for (&position, records) in backlog.records.range(..=end) {
            message.through = position;
            message.records.extend(records.iter().cloned());
            bytes += to_json(records).len();
            if bytes >= MESSAGE_BYTES {
                break;
            }
        }
        (!message.records.is_empty()).then_some((message, backlog.position))
    }
}

pub(crate) async fn keep_flushing(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(FLUSH_EVERY).await;
        if shared.leadership.is_held()
            && let Err(error) = shared.audit.flush().await
        {
            tracing::debug!("the audit log is behind: {error}");
        }
    }
}
