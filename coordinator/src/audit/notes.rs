//! Records of what leaves no entry in the journal: refusals, exports and downloads.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use hexfleet_kernel::{Person, Timestamp};
use hexfleet_protocol::api::audit::{AuditAction, AuditRecord};
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::to_json;
use hexfleet_protocol::view::Scope;

use super::records::Draft;
use super::{Audit, Recorded};
use crate::store::Subject;

/// The log is kept for ever, so one caller's refusals may fill it only so fast.
const REFUSAL_BURST: u32 = 200;
const REFUSAL_INTERVAL: Duration = Duration::from_secs(60);
/// A diff or an export reads many blobs, and one record stands for them all.
const DOWNLOAD_INTERVAL: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(super) struct Recent {
    /// All callers who are unknown count as one.
    refusals: HashMap<Option<Person>, Refusals>,
    downloads: HashMap<(Person, Scope), Timestamp>,
}

#[derive(Default)]
struct Refusals {
    /// Each record moves this on by an interval. It may run ahead of the clock by a burst.
    busy_until_ms: u64,
    last: Option<(Timestamp, String)>,
    unrecorded: u64,
}

impl Refusals {
    /// The words to record for this refusal, if it gets a record of its own.
    fn admit(&mut self, now: Timestamp, detail: String) -> Option<String> {
        let is_repeat = self
            .last
            .as_ref()
            .is_some_and(|(at, last)| *last == detail && now.since(*at) < REFUSAL_INTERVAL);
        let busy_until = Timestamp(self.busy_until_ms.max(now.0)) + REFUSAL_INTERVAL;
        if is_repeat || busy_until.since(now) > REFUSAL_INTERVAL * REFUSAL_BURST {
            self.unrecorded += 1;
            return None;
        }
        self.busy_until_ms = busy_until.0;
        self.last = Some((now, detail.clone()));
        Some(match std::mem::take(&mut self.unrecorded) {
            0 => detail,
            more => format!("{detail} (after {more} more that have no record)"),
        })
    }
}

impl Audit {
    pub(crate) fn draft(&self, actor: Option<&Person>) -> Draft {
        Draft::new(self.store.clock.now(), actor.map(Person::to_string))
    }

    pub(crate) async fn note(&self, record: AuditRecord) -> Result<(), BlobError> {
        // What came before it goes first, so that the log is in order.
        self.flush().await?;
        let recorded = Parcel::Inline(Recorded { through: 0, records: [record] });
        let entry = self.store.clock.entry(1, Actor::Driver.into(), recorded);
        let message = PublishMessage::build().payload(to_json(&entry).into());
        self.store.write(&Subject::AuditNote.name(), message).await?;
        Ok(())
    }

    /// For what must go on though the store is full or away. The record then goes to the coordinator's log.
    pub(crate) async fn note_or_log(&self, record: AuditRecord) {
        if let Err(error) = self.note(record.clone()).await {
            tracing::warn!("the audit log lacks {}: {error}", serde_json::json!(record));
        }
    }

    pub(crate) async fn note_refusal(&self, caller: Option<&Person>, detail: String) {
        let now = self.store.clock.now();
        let admitted =
            self.recent.lock().refusals.entry(caller.cloned()).or_default().admit(now, detail);
        if let Some(detail) = admitted {
            self.note_or_log(self.draft(caller).record(AuditAction::Refusal, detail)).await;
        }
    }

    /// `reader` has read a blob of another person's runs in `scope`.
    pub(crate) async fn note_download(&self, reader: &Person, scope: Scope) {
        let now = self.store.clock.now();
        let draft =
            self.draft(Some(reader)).about(scope.owner.clone()).touching(scope.repositories());
        {
            let (downloads, key) = (&mut self.recent.lock().downloads, (reader.clone(), scope));
            if downloads.get(&key).is_some_and(|at| now.since(*at) < DOWNLOAD_INTERVAL) {
                return;
            }
            downloads.retain(|_, at| now.since(*at) < DOWNLOAD_INTERVAL);
            downloads.insert(key, now);
        }
        let detail = "read the files or the conversations of another person's runs";
        self.note_or_log(draft.record(AuditAction::Download, detail)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_refusals_is_counted_and_not_stored() {
        let (mut refusals, start) = (Refusals::default(), Timestamp(1_000_000));
        assert_eq!(refusals.admit(start, "same".to_owned()).as_deref(), Some("same"));
        assert_eq!(refusals.admit(start, "same".to_owned()), None);
        let stored = (0..1000).filter_map(|n| refusals.admit(start, format!("try {n}"))).count();
        assert_eq!(stored, 199);
        let later = refusals.admit(start + REFUSAL_INTERVAL, "later".to_owned());
        assert_eq!(later.as_deref(), Some("later (after 801 more that have no record)"));
    }
}
