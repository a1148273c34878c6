//! Runs: reading them from the journal, and adding decisions to it.

mod index;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hexfleet_kernel::{Alias, BlobId, Event, Input, Place, Rejection, RunId};
use hexfleet_protocol::api::{BadName, NewRun};
use hexfleet_protocol::blobs::{BlobError, BlobStore, Parcel};
use hexfleet_protocol::journal::{Cause, Entry};
use hexfleet_protocol::now;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{LookupError, RunPage, RunState};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use crate::store::{Appended, Store, StoreError, Subject, unavailable};
use index::Index;
pub(crate) use index::Live;

/// A larger decision is stored as a blob.
const INLINE_BYTES: usize = 16 * 1024;
const CATCH_UP_BOUND: Duration = Duration::from_secs(5);
const FOLLOW_AGAIN: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("its journal cannot be read: {0}")]
    Unreadable(String),
    #[error("it can still go on; cancel it first")]
    Unfinished,
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    BadName(#[from] BadName),
    #[error(transparent)]
    Blob(#[from] BlobError),
}

impl From<StoreError> for RunError {
    fn from(error: StoreError) -> Self {
        Self::Blob(error.into())
    }
}

impl RunError {
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Blob(BlobError::Unavailable(_)))
    }
}

/// The one event of an alias's or a removal's subject.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Mark {
    Claimed { run: RunId },
    Removed,
}

pub(crate) struct Runs {
    store: Store,
    index: Mutex<Index>,
    /// How far the stream has been followed.
    position: watch::Sender<u64>,
    changed: mpsc::UnboundedSender<RunId>,
}

impl Runs {
    /// `changed` is told of every run that may need something new of the dispatcher.
    pub(crate) fn new(store: Store, changed: mpsc::UnboundedSender<RunId>) -> Self {
        Self { store, index: Mutex::default(), position: watch::Sender::new(0), changed }
    }

    /// Takes in the whole journal, and then whatever any replica adds, for ever.
    pub(crate) async fn follow(&self) {
        loop {
            let from = *self.position.borrow();
            let take = |position, subject, payload| self.take(position, subject, payload);
            if let Err(error) = self.store.follow(from, take).await {
                tracing::debug!("following the journal afresh: {}", error.cause);
            }
            tokio::time::sleep(FOLLOW_AGAIN).await;
        }
    }

    async fn take(
        &self,
        position: u64,
        subject: Option<Subject>,
        payload: Bytes,
    ) -> Result<(), StoreError> {
        match subject {
            Some(Subject::Run(run)) => self.take_entry(run, position, &payload).await?,
            // Whoever still finds the run purges it, so a crash after the append leaves nothing behind.
            Some(Subject::Removal(run)) if self.index.lock().row(run).is_some() => {
                self.store.purge(run).await?;
                self.index.lock().remove(run);
                let _ = self.changed.send(run);
            }
            _ => {}
        }
        self.position.send_replace(position);
        Ok(())
    }

    async fn take_entry(
        &self,
        run: RunId,
        position: u64,
        payload: &[u8],
    ) -> Result<(), StoreError> {
        match self.unpack_if_new(run, payload).await {
            Ok(Some(entry)) => drop(self.absorb(run, position, &entry)),
            Ok(None) => {}
            Err(error) if error.is_transient() => return Err(unavailable(error)),
            Err(error) => {
                let why =
                    if let RunError::Unreadable(why) = error { why } else { error.to_string() };
                self.index.lock().set_aside(run, &why);
                let _ = self.changed.send(run);
            }
        }
        Ok(())
    }

    async fn unpack_if_new(&self, run: RunId, payload: &[u8]) -> Result<Option<Entry>, RunError> {
        let packed = decode(payload)?;
        let is_new = !self.index.lock().has_seen(run, packed.seq);
        Ok(if is_new { Some(self.unpack(packed).await?) } else { None })
    }

    async fn unpack(&self, packed: Entry<Parcel<Vec<Event>>>) -> Result<Entry, BlobError> {
        let envelope = packed.with(());
        Ok(envelope.with(packed.events.unpack(&self.store.blobs()).await?))
    }

    fn absorb(&self, run: RunId, position: u64, entry: &Entry) -> Option<Arc<Record>> {
        let record = self.index.lock().absorb(run, position, entry);
        let _ = self.changed.send(run);
        record
    }

    /// Waits, however long it takes, until all that is in the journal now has been taken in.
    pub(crate) async fn recover(&self) -> Result<(), StoreError> {
        let end = self.store.journal_end().await?;
        self.position
            .subscribe()
            .wait_for(|&position| position >= end)
            .await
            .map(drop)
            .map_err(unavailable)
    }

    pub(crate) async fn catch_up(&self) -> Result<(), StoreError> {
        tokio::time::timeout(CATCH_UP_BOUND, self.recover())
            .await
            .map_err(|_| unavailable("behind the journal"))?
    }

    pub(crate) fn live(&self, run: RunId) -> Option<watch::Receiver<Live>> {
        self.index.lock().live(run)
    }

    /// The record of an unfinished run, as far as this replica knows.
    pub(crate) fn current(&self, run: RunId) -> Option<Arc<Record>> {
        self.live(run).map(|live| Arc::clone(&live.borrow().record))
    }

    /// The same, if it satisfies `test`. Before it says no, it catches up with the journal.
    pub(crate) async fn current_if(
        &self,
        run: RunId,
        test: impl Fn(&Record) -> bool,
    ) -> Result<Option<Arc<Record>>, StoreError> {
        let passing = || self.current(run).filter(|record| test(record));
        if passing().is_none() {
            self.catch_up().await?;
        }
        Ok(passing())
    }

    /// Why the run is set aside, if it is.
    pub(crate) fn set_aside_for(&self, run: RunId) -> Option<String> {
        self.index.lock().row(run)?.error.clone()
    }

    pub(crate) fn page(&self, after: Option<&str>) -> Result<RunPage, LookupError> {
        RunPage::new(self.index.lock().rows(), after)
    }

    pub(crate) fn count(&self, state: RunState) -> usize {
        self.index.lock().rows().filter(|row| row.state == state).count()
    }

    pub(crate) async fn find(&self, name: &str) -> Result<RunId, RunError> {
        if self.index.lock().find(name).is_err() {
            // Another replica may have just created it.
            self.catch_up().await?;
        }
        Ok(self.index.lock().find(name)?)
    }

    pub(crate) async fn entries(&self, run: RunId) -> Result<Vec<Entry>, RunError> {
        let mut entries = Vec::new();
        for payload in self.store.history(&Subject::Run(run)).await? {
            entries.push(self.unpack(decode(&payload)?).await?);
        }
        Ok(entries)
    }

    pub(crate) async fn record(&self, run: RunId) -> Result<Arc<Record>, RunError> {
        if let Some(record) = self.current(run) {
            return Ok(record);
        }
        if let Some(why) = self.set_aside_for(run) {
            return Err(RunError::Unreadable(why));
        }
        Record::replay(&self.entries(run).await?)
            .map(Arc::new)
            .map_err(|error| RunError::Unreadable(error.to_string()))
    }

    /// A crash part-way leaves at most an alias that names nothing.
    pub(crate) async fn create(&self, new: NewRun, cause: Cause) -> Result<Arc<Record>, RunError> {
        let run = new.id;
        let wanted = new.alias(now())?;
        let mut spec = new.into_spec(wanted.clone(), Place::Copy);
        // A dry run first, so that a refused run claims no name.
        Record::create(spec.clone(), cause.clone())?;
        self.check_stored(spec.files.iter().flat_map(|files| files.blobs()).collect()).await?;

        spec.alias = self.claim(&wanted, run, &cause).await?;
        match self.append(run, 0, &Record::create(spec, cause)?).await? {
            Some(record) => Ok(record),
            // An earlier try of the same request got there first.
            None => self.record(run).await,
        }
    }

    async fn claim(&self, wanted: &Alias, run: RunId, cause: &Cause) -> Result<Alias, StoreError> {
        let claim = Parcel::Inline([Mark::Claimed { run }]);
        for alias in wanted.candidates() {
            let known = self.index.lock().id_of(alias.as_str());
            if known.is_some_and(|holder| holder != run) {
                continue;
            }
            let entry = Entry::new(1, now(), cause.clone(), &claim);
            match self.store.append(&Subject::Alias(alias.clone()), 0, &entry).await? {
                Appended::Lost(other)
                    if !Entry::decode(&other)
                        .is_ok_and(|other: Entry<Parcel<_>>| other.events == claim) => {}
                Appended::Won(_) | Appended::Lost(_) => return Ok(alias),
            }
        }
        Err(unavailable("every name is taken"))
    }

    /// Returns about how many bytes that freed. The run's alias is never used again.
    pub(crate) async fn remove(&self, whole_id: &str, cause: Cause) -> Result<u64, RunError> {
        self.catch_up().await?;
        let run = self
            .index
            .lock()
            .id_of(whole_id)
            .ok_or_else(|| LookupError::Unknown(whole_id.to_owned()))?;
        if let Some(why) = self.set_aside_for(run) {
            let entries = self.store.history(&Subject::Run(run)).await?;
            if entries
                .iter()
                .any(|json| Entry::<IgnoredAny>::decode(json).is_err_and(|error| error.is_newer()))
            {
                return Err(RunError::Unreadable(why));
            }
        }
        if self.live(run).is_some() {
            return Err(RunError::Unfinished);
        }
        let before = self.store.stored_bytes().await?;
        let entry = Entry::new(1, now(), cause, Parcel::Inline([Mark::Removed]));
        self.store.append(&Subject::Removal(run), 0, &entry).await?;
        self.catch_up().await?;
        Ok(before.saturating_sub(self.store.stored_bytes().await?))
    }

    pub(crate) async fn check_stored(&self, blobs: Vec<&BlobId>) -> Result<(), BlobError> {
        for id in blobs {
            if !self.store.contains(id).await? {
                return Err(BlobError::Missing(id.clone()));
            }
        }
        Ok(())
    }

    /// Journals what `input` leads to, and returns the run as it then is, or later.
    pub(crate) async fn decide(
        &self,
        run: RunId,
        input: Input,
        cause: Cause,
    ) -> Result<Arc<Record>, RunError> {
        let mut caught_up = false;
        loop {
            let live = self.live(run).map(|live| live.borrow().clone());
            let Live { record, position } = match live {
                Some(live) => live,
                // A finished run adds no entry, so its position does not matter.
                None => Live { record: self.record(run).await?, position: 0 },
            };
            match record.decide(input.clone(), cause.clone()) {
                Ok(Some(entry)) => {
                    if let Some(record) = self.append(run, position, &entry).await? {
                        return Ok(record);
                    }
                }
                // Only an append is checked against the stream. Any other answer must be made sure of.
                _ if !caught_up => self.catch_up().await?,
                answer => return Ok(answer.map(|_| record)?),
            }
            caught_up = true;
        }
    }

    /// `None` if another entry came first. That one has been taken in by then.
    async fn append(
        &self,
        run: RunId,
        after: u64,
        entry: &Entry,
    ) -> Result<Option<Arc<Record>>, RunError> {
        let packed = entry
            .with(Parcel::pack(entry.events.clone(), INLINE_BYTES, &self.store.blobs()).await?);
        match self.store.append(&Subject::Run(run), after, &packed).await? {
            Appended::Won(position) => match self.absorb(run, position, entry) {
                Some(record) => Ok(Some(record)),
                None => self.record(run).await.map(Some),
            },
            Appended::Lost(_) => self.catch_up().await.map(|()| None).map_err(RunError::from),
        }
    }
}

fn decode(payload: &[u8]) -> Result<Entry<Parcel<Vec<Event>>>, RunError> {
    Entry::decode(payload).map_err(|error| RunError::Unreadable(error.to_string()))
}
