//! Records of what leaves no entry in the journal: refusals, exports and downloads.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use hexfleet_kernel::{Person, Run, Timestamp};
use hexfleet_protocol::api::audit::{AuditAction, AuditRecord};
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::to_json;
use hexfleet_protocol::view::Scope;

use super::records::Draft;
use super::{Audit, Recorded};
use crate::runs::RunError;
use crate::store::Subject;

/// The log is kept for ever, so one caller's refusals may fill it only so fast.
const REFUSAL_BURST: u32 = 200;
const REFUSAL_INTERVAL: Duration = Duration::from_secs(60);
/// A diff or an export reads many blobs, and one record stands for them all.
const DOWNLOAD_INTERVAL: Duration = Duration::from_secs(60 * 60);
const EXPORT_INTERVAL: Duration = Duration::from_secs(60);
/// How long a request waits for its record.
const NOTE_BOUND: Duration = Duration::from_secs(2);

/// A refusal, with its true reason and with what is known of its subject.
#[derive(Clone, Default)]
pub(crate) struct Refused {
    pub(crate) why: String,
    pub(crate) person: Option<Person>,
    pub(crate) run_id: Option<String>,
    pub(crate) repositories: Vec<String>,
}

impl Refused {
    /// Absent unless an admin's rule is the cause of `error`.
    pub(crate) fn by_rule(error: &RunError) -> Option<Self> {
        let refused = Self { why: error.to_string(), ..Self::default() };
        match error {
            RunError::Barred { person, repository } => Some(Self {
                person: Some(person.clone()),
                repositories: vec![repository.clone()],
                ..refused
            }),
            RunError::ForbiddenModel(_) => Some(refused),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Recent {
    /// All callers who are unknown count as one.
    refusals: HashMap<Option<Person>, Refusals>,
    /// By a record's JSON, without its time.
    quiet_until: HashMap<Vec<u8>, Timestamp>,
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
    fn draft(&self, actor: Option<&Person>) -> Draft {
        Draft::new(self.store.clock.now(), actor.map(Person::to_string))
    }

    async fn store_note(&self, record: &AuditRecord) -> Result<(), BlobError> {
        // What came before it goes first, so that the log is in order.
        self.flush().await?;
        let recorded = Parcel::Inline(Recorded { through: 0, records: [record] });
        let entry = self.store.clock.entry(1, Actor::Driver.into(), recorded);
        let message = PublishMessage::build().payload(to_json(&entry).into());
        self.store.write(&Subject::AuditNote.name(), message).await?;
        Ok(())
    }

    /// Reading must go on though the store is full or away, so the record then goes to the coordinator's log.
    async fn note(&self, record: AuditRecord) {
        match tokio::time::timeout(NOTE_BOUND, self.store_note(&record)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => log_unstored(&record, &error),
            Err(slow) => log_unstored(&record, &slow),
        }
    }

    pub(crate) async fn note_refusal(&self, caller: Option<&Person>, refused: Refused) {
        let Refused { why, person, run_id, repositories } = refused;
        let now = self.store.clock.now();
        let admitted =
            self.recent.lock().refusals.entry(caller.cloned()).or_default().admit(now, why);
        if let Some(detail) = admitted {
            let draft = self.draft(caller).about(person).touching(&repositories);
            self.note(
                run_id.into_iter().fold(draft, Draft::called).record(AuditAction::Refusal, detail),
            )
            .await;
        }
    }

    /// Records it, unless the same was recorded within `interval`.
    async fn note_once(&self, record: AuditRecord, interval: Duration) {
        let now = record.at_ms;
        let same = to_json(&AuditRecord { at_ms: Timestamp(0), ..record.clone() });
        {
            let quiet_until = &mut self.recent.lock().quiet_until;
            if quiet_until.get(&same).is_some_and(|until| now < *until) {
                return;
            }
            quiet_until.retain(|_, until| now < *until);
            quiet_until.insert(same, now + interval);
        }
        self.note(record).await;
    }

    pub(crate) async fn note_export(&self, person: &Person, run: &Run) {
        let record =
            self.draft(Some(person)).about_run(run).record(AuditAction::Export, "exported it");
        self.note_once(record, EXPORT_INTERVAL).await;
    }

    /// `reader` has read the journal, the output or a blob of another person's run in `scope`.
    pub(crate) async fn note_download(&self, reader: &Person, scope: &Scope) {
        let draft =
            self.draft(Some(reader)).about(scope.owner.clone()).touching(scope.repositories());
        let detail = "read the journal, the output or the files of another person's run";
        self.note_once(draft.record(AuditAction::Download, detail), DOWNLOAD_INTERVAL).await;
    }
}

pub(super) fn log_unstored(record: &AuditRecord, why: &dyn Display) {
    tracing::warn!("the audit log may lack {}: {why}", serde_json::json!(record));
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
