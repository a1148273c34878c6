//! The journal's stream: appending by compare-and-set, reading one subject, and catching up.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use futures_util::StreamExt;
use hexfleet_engine::{Appended, Safeguard, append_once};
use hexfleet_kernel::{Alias, BatchId, RunId, TriggerName};
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::{Cause, DecodeError, Entry};
use hexfleet_protocol::{from_json, to_json, to_raw_json};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Purge, Store, StoreError, Stream, Use, unavailable};
use crate::runs::RunError;

const PREFIX: &str = "hexfleet.journal.";
/// Where replicas tell each other the position of each append. It is not stored.
const APPENDS: &str = "hexfleet.appends";
const CATCH_UP_BOUND: Duration = Duration::from_secs(5);
/// The events of a larger entry go into a blob.
const INLINE_BYTES: usize = 16 * 1024;

/// A thing that has a history.
pub(crate) enum Subject {
    Run(RunId),
    Batch(BatchId),
    Launch(LaunchId),
    Trigger(TriggerName),
    Alias(Alias),
    /// Outlasts the run's own subject, so that every replica learns of the removal.
    Removal(RunId),
    /// All that a run did before it came here, in one entry.
    Import(RunId),
    /// How the pull request of a finished run has ended. It outlasts the run.
    Outcome(RunId),
    /// What operators have said of the fleet as a whole.
    Pool,
    /// The audit log's records of the journal's own entries.
    Audit,
    /// Its records of what leaves no entry, such as a refusal.
    AuditNote,
    /// The channels at which people hear of runs.
    Channels,
    /// One message to one of those, and what became of it.
    Outbox(uuid::Uuid),
}

impl Subject {
    /// Matches both of the audit log's subjects.
    pub(crate) const AUDIT_LOG: &str = "hexfleet.journal.audit.*";

    pub(crate) fn parse(name: &str) -> Option<Self> {
        match name.strip_prefix(PREFIX)?.split_once('.')? {
            ("run", id) => id.parse().ok().map(Self::Run),
            ("alias", alias) => alias.parse().ok().map(Self::Alias),
            ("removal", id) => id.parse().ok().map(Self::Removal),
            ("outcome", id) => id.parse().ok().map(Self::Outcome),
            ("import", id) => id.parse().ok().map(Self::Import),
            ("trigger", name) => name.parse().ok().map(Self::Trigger),
            ("pool", "settings") => Some(Self::Pool),
            ("audit", "entries") => Some(Self::Audit),
            ("audit", "notes") => Some(Self::AuditNote),
            ("notify", "settings") => Some(Self::Channels),
            ("outbox", id) => id.parse().ok().map(Self::Outbox),
            ("batch", id) => id.parse().ok().map(|id| Self::Batch(BatchId(id))),
            ("launch", id) => id.parse().ok().map(|id| Self::Launch(LaunchId(id))),
            _ => None,
        }
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Run(id) => format!("{PREFIX}run.{id}"),
            Self::Batch(id) => format!("{PREFIX}batch.{id}"),
            Self::Launch(id) => format!("{PREFIX}launch.{}", id.0),
            Self::Trigger(name) => format!("{PREFIX}trigger.{name}"),
            Self::Alias(alias) => format!("{PREFIX}alias.{alias}"),
            Self::Removal(id) => format!("{PREFIX}removal.{id}"),
            Self::Outcome(id) => format!("{PREFIX}outcome.{id}"),
            Self::Import(id) => format!("{PREFIX}import.{id}"),
            Self::Pool => format!("{PREFIX}pool.settings"),
            Self::Audit => format!("{PREFIX}audit.entries"),
            Self::AuditNote => format!("{PREFIX}audit.notes"),
            Self::Channels => format!("{PREFIX}notify.settings"),
            Self::Outbox(id) => format!("{PREFIX}outbox.{id}"),
        }
    }

    /// Who holds the blob of a large entry. `None` for a subject whose entries are always inline.
    fn holder(&self) -> Option<Use> {
        match self {
            Self::Run(id) | Self::Import(id) => Some(Use::Run(*id)),
            Self::Batch(id) => Some(Use::Batch(*id)),
            Self::Launch(id) => Some(Use::Run(RunId(id.0))),
            // No run has this id, so the blob stays for as long as an entry names it.
            Self::Trigger(_) => Some(Use::Run(RunId(uuid::Uuid::nil()))),
            Self::Alias(_)
            | Self::Removal(_)
            | Self::Outcome(_)
            | Self::Pool
            | Self::Channels
            | Self::Outbox(_)
            | Self::Audit
            | Self::AuditNote => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Progress {
    /// The position up to which this replica has taken the journal in.
    followed: AtomicU64,
    /// A `watch` would wake its waiters in a random order, which the simulation could not repeat.
    has_followed: Notify,
    /// The journal's end, by what replicas say of their appends.
    heard_end: AtomicU64,
}

impl Store {
    /// Appends `entry` if the subject's last message is at `after`, or if it has none and that is 0.
    ///
    /// After an error the entry may still land, and then arrives like another replica's.
    pub(crate) async fn append(
        &self,
        subject: &Subject,
        after: u64,
        entry: &Entry<impl Serialize>,
    ) -> Result<Appended, BlobError> {
        let events = to_raw_json(&entry.events);
        self.append_json(subject, after, entry.with(()), events).await
    }

    /// Appends the entry that follows `last`, which is a `seq` and its position. It returns whether
    /// this entry was the first to follow that. Either way, this replica has taken in the winner.
    pub(crate) async fn append_next(
        &self,
        subject: &Subject,
        last: Option<(u64, u64)>,
        cause: Cause,
        events: impl Serialize,
    ) -> Result<bool, BlobError> {
        let (seq, after) = last.unwrap_or_default();
        let entry = self.clock.entry(seq + 1, cause, events);
        let appended = self.append(subject, after, &entry).await?;
        self.catch_up().await?;
        Ok(matches!(appended, Appended::Won(_)))
    }

    async fn append_json(
        &self,
        subject: &Subject,
        after: u64,
        envelope: Entry<()>,
        events: Box<RawValue>,
    ) -> Result<Appended, BlobError> {
        let parcel = match subject.holder() {
            Some(_) => Parcel::pack(events, INLINE_BYTES, &self.blobs()).await?,
            None => Parcel::Inline(events),
        };
        if let (Parcel::Blob(id), Some(holder)) = (&parcel, subject.holder()) {
            self.hold(id, holder).await?;
        }
        let mut message = PublishMessage::build()
            .payload(to_json(&envelope.with(parcel)).into())
            .message_id(envelope.id.to_string());
        if Safeguard::CompareAndSet.is_on() {
            message = message.expected_last_subject_sequence(after);
        }

        let subject = subject.name();
        let write = || async {
            let position = self.write(&subject, message.clone()).await?;
            self.broker.send(APPENDS.to_owned(), position.to_string().into()).await;
            Ok::<_, StoreError>(position)
        };
        let read_back = || async {
            let next = self.broker.next_after(Stream::Journal, &subject, after).await?;
            Ok(next.map(|next| (next.sequence, next.payload.into())))
        };
        Ok(append_once(envelope.id, write, read_back).await?)
    }

    /// Reads a stored entry, whose events may be in a blob.
    pub(crate) async fn unpack<E: DeserializeOwned>(
        &self,
        payload: &[u8],
    ) -> Result<Entry<E>, RunError> {
        let packed = Entry::<Parcel<E>>::decode(payload)?;
        Ok(packed.with(()).with(match packed.events {
            Parcel::Inline(events) => events,
            Parcel::Blob(id) => {
                let json: Box<RawValue> = self.blobs().get_json(&id).await?;
                from_json(json.get().as_bytes()).map_err(DecodeError::from)?
            }
        }))
    }

    pub(crate) async fn history<E: DeserializeOwned>(
        &self,
        subject: &Subject,
    ) -> Result<Vec<Entry<E>>, RunError> {
        let (subject, mut entries, mut position) = (subject.name(), Vec::new(), 0);
        while let Some(next) = self.broker.next_after(Stream::Journal, &subject, position).await? {
            position = next.sequence;
            entries.push(self.unpack(&next.payload).await?);
        }
        Ok(entries)
    }

    /// The position of the last message on `subject`, or 0.
    pub(crate) async fn last_position(&self, subject: &Subject) -> Result<u64, StoreError> {
        let last = self.broker.last(Stream::Journal, &subject.name()).await?;
        Ok(last.map_or(0, |last| last.sequence))
    }

    /// Removes a run's entries and output. Its blobs stay, since other runs may name them.
    pub(crate) async fn purge_run(&self, run: RunId) -> Result<(), StoreError> {
        self.broker.purge(Stream::Output, &format!("hexfleet.output.{run}.>"), Purge::All).await?;
        self.purge(&Subject::Run(run), Purge::All).await?;
        self.purge(&Subject::Import(run), Purge::All).await
    }

    pub(crate) async fn purge(&self, subject: &Subject, which: Purge) -> Result<(), StoreError> {
        self.broker.purge(Stream::Journal, &subject.name(), which).await
    }

    pub(crate) fn followed(&self) -> u64 {
        self.progress.followed.load(SeqCst)
    }

    pub(crate) fn note_followed(&self, position: u64) {
        self.progress.followed.store(position, SeqCst);
        self.progress.has_followed.notify_waiters();
    }

    pub(crate) async fn await_position(&self, position: u64) {
        loop {
            // Made before the check, so that no step in between is missed.
            let step = self.progress.has_followed.notified();
            if self.followed() >= position {
                return;
            }
            step.await;
        }
    }

    /// Waits, however long it takes, until all that is in the journal now has been taken in.
    pub(crate) async fn recover(&self) -> Result<(), StoreError> {
        let end = self.journal_end().await?.max(self.progress.heard_end.load(SeqCst));
        self.await_position(end).await;
        Ok(())
    }

    pub(crate) async fn catch_up(&self) -> Result<(), StoreError> {
        let recovered = timeout(CATCH_UP_BOUND, self.recover()).await;
        recovered.map_err(|_| unavailable("behind the journal"))?
    }

    /// Returns the task that hears of every replica's appends, which a deposed leader would deny.
    pub(crate) async fn listen_for_appends(
        &self,
    ) -> Result<impl Future<Output = ()> + use<>, StoreError> {
        let mut appends = self.broker.subscribe(APPENDS.to_owned(), None).await?;
        let progress = Arc::clone(&self.progress);
        Ok(async move {
            while let Some(message) = appends.next().await {
                let position = serde_json::from_slice(&message.payload).unwrap_or(0);
                progress.heard_end.fetch_max(position, SeqCst);
            }
        })
    }

    /// The position of the last message that is still stored, or 0.
    pub(crate) async fn journal_end(&self) -> Result<u64, StoreError> {
        // The server answers `>` at once, but with nothing if the very last message was purged.
        // Any other wildcard makes it go through every subject.
        for filter in [">", &format!("{PREFIX}>")] {
            if let Some(last) = self.broker.last(Stream::Journal, filter).await? {
                return Ok(last.sequence);
            }
        }
        Ok(0)
    }
}
