//! Reads the audit log, a page at a time.

use async_nats::jetstream::message::StreamMessage;
use hexfleet_protocol::api::audit::{AuditPage, AuditQuery};

use super::{Audit, Recorded};
use crate::runs::RunError;
use crate::store::{StoreError, Stream, Subject};

const PAGE_RECORDS: usize = 1000;
/// Bounds the time that a page takes, however few records match.
const PAGE_MESSAGES: usize = 2000;
/// NATS's clock, which dates a message, may be behind the one that dated its records.
const CLOCK_SKEW_MS: u64 = 24 * 60 * 60 * 1000;

impl Audit {
    pub(crate) async fn page(&self, query: &AuditQuery) -> Result<AuditPage, RunError> {
        self.store.catch_up().await?;
        // In a full store, the records that do not fit are given after the last page.
        let unstored = match self.flush().await {
            Ok(()) => Vec::new(),
            Err(_) => self.backlog.lock().records.values().flatten().cloned().collect(),
        };
        let mut position = match (query.after, query.since_ms) {
            (Some(after), _) => after,
            (None, Some(since)) => {
                self.position_before(since.saturating_sub(CLOCK_SKEW_MS)).await?
            }
            (None, None) => 0,
        };
        let mut records = Vec::new();
        for _ in 0..PAGE_MESSAGES {
            let Some(message) = self.message_after(position).await? else {
                records.extend(unstored.into_iter().filter(|record| query.admits(record)));
                return Ok(AuditPage { records, next: None });
            };
            position = message.sequence;
            let found = self.store.unpack::<Recorded>(&message.payload).await?.events.records;
            records.extend(found.into_iter().filter(|record| query.admits(record)));
            if records.len() >= PAGE_RECORDS {
                break;
            }
        }
        Ok(AuditPage { records, next: Some(position) })
    }

    async fn message_after(&self, position: u64) -> Result<Option<StreamMessage>, StoreError> {
        self.store.broker.next_after(Stream::Journal, Subject::AUDIT_LOG, position).await
    }

    /// A position up to which every message was stored before `time_ms`, and so has no later record.
    async fn position_before(&self, time_ms: u64) -> Result<u64, StoreError> {
        let (mut low, mut high) = (0, self.store.followed());
        while low < high {
            let middle = low.midpoint(high);
            match self.message_after(middle).await? {
                Some(message) if message.time.unix_timestamp().unsigned_abs() < time_ms / 1000 => {
                    low = message.sequence;
                }
                Some(_) | None => high = middle,
            }
        }
        Ok(low)
    }
}
