//! Runs: reading them from the journal, and adding decisions to it.

mod import;
pub(crate) mod index;
mod removal;

use std::sync::Arc;

use hexfleet_kernel::{Alias, BlobId, Event, Input, Place, Rejection, RunId};
use hexfleet_protocol::api::{BadName, NewRun};
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::{Cause, DecodeError, Entry};
use hexfleet_protocol::now;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::{LookupError, RunPage, RunState};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};

use crate::store::{Appended, Store, StoreError, Subject, unavailable};
use index::{Index, Live};

/// A larger decision is stored as a blob.
const INLINE_BYTES: usize = 16 * 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("its journal cannot be read: {0}")]
    Unreadable(String),
    #[error("its journal cannot be read: {0}")]
    Undecodable(#[from] DecodeError),
    #[error("it can still go on; cancel it first")]
    Unfinished,
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    BadName(#[from] BadName),
    #[error(transparent)]
    Transfer(#[from] TransferError),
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
        matches!(self, Self::Blob(BlobError::Unavailable(_) | BlobError::Full(_)))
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

    changed: mpsc::UnboundedSender<RunId>,
    /// Runs that were removed while the store was full.
    unannounced: Mutex<Vec<(RunId, Cause)>>,
}

impl Runs {
    /// `changed` is told of every run that may need something new of the dispatcher.
    pub(crate) fn new(store: Store, changed: mpsc::UnboundedSender<RunId>) -> Self {
        Self { store, index: Mutex::default(), changed, unannounced: Mutex::default() }
    }

    pub(crate) async fn take_entry(
        &self,
        run: RunId,
        position: u64,
        payload: &[u8],
    ) -> Result<(), StoreError> {
        let taken = async {
            let packed = decode(payload)?;
            if !self.index.lock().has_seen(run, packed.seq) {
                self.absorb(run, position, &self.unpack(packed).await?);
            }
            Ok(())
        };
        self.set_aside_unless_taken(run, taken.await)
    }

    fn set_aside_unless_taken(
        &self,
        run: RunId,
        taken: Result<(), RunError>,
    ) -> Result<(), StoreError> {
        let why = match taken {
            Ok(()) => return Ok(()),
            Err(error) if error.is_transient() => return Err(unavailable(error)),
            Err(RunError::Unreadable(why)) => why,
            Err(RunError::Undecodable(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        self.index.lock().set_aside(run, &why);
        let _ = self.changed.send(run);
        Ok(())
    }

    async fn pack<E>(&self, run: RunId, entry: Entry<E>) -> Result<Entry<Parcel<E>>, BlobError>
    where
        E: Serialize + DeserializeOwned,
    {
        let envelope = entry.with(());
        let parcel = Parcel::pack(entry.events, INLINE_BYTES, &self.store.blobs()).await?;
        if let Parcel::Blob(id) = &parcel {
            self.store.hold(id, run).await?;
        }
        Ok(envelope.with(parcel))
    }

    async fn unpack<E: DeserializeOwned>(
        &self,
        packed: Entry<Parcel<E>>,
    ) -> Result<Entry<E>, RunError> {
        let envelope = packed.with(());
        Ok(envelope.with(match packed.events {
            Parcel::Inline(events) => events,
            Parcel::Blob(id) => {
                let json: Box<RawValue> = self.store.blobs().get_json(&id).await?;
                serde_json::from_str(json.get()).map_err(DecodeError::from)?
            }
        }))
    }

    fn absorb(&self, run: RunId, position: u64, entry: &Entry) -> Option<Arc<Record>> {
        let record = self.index.lock().absorb(run, position, entry);
        let _ = self.changed.send(run);
        record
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
            self.store.catch_up().await?;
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

    /// For whatever will be acted on, where an earlier `last` or older files would not do.
    pub(crate) async fn find_afresh(&self, name: &str) -> Result<RunId, RunError> {
        self.store.catch_up().await?;
        Ok(self.index.lock().find(name)?)
    }

    /// For reading, so in an outage it makes do with what this replica knows.
    pub(crate) async fn find(&self, name: &str) -> Result<RunId, RunError> {
        let known = self.index.lock().find(name).ok();
        if let Some(run) = known.filter(|_| name != "last") {
            return Ok(run);
        }
        match self.find_afresh(name).await {
            Err(error) if error.is_transient() => known.ok_or(error),
            found => found,
        }
    }

    pub(crate) async fn entries(&self, run: RunId) -> Result<Vec<Entry>, RunError> {
        let known = self.index.lock().seq(run);
        let mut entries = self.imported_entries(run).await?;
        for payload in self.store.history(&Subject::Run(run)).await? {
            entries.push(self.unpack::<Vec<Event>>(decode(&payload)?).await?);
        }
        if known.is_some_and(|seq| (entries.len() as u64) < seq) {
            return Err(unavailable("a node is behind the journal").into());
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
        self.hold(run, spec.files.iter().flat_map(|files| files.blobs()).collect()).await?;

        spec.alias = self.claim(&wanted, run, &cause, |_| false).await?;
        match self.append(run, 0, &Record::create(spec, cause)?).await? {
            Some(record) => Ok(record),
            // An earlier try of the same request got there first.
            None => self.record(run).await,
        }
    }

    /// `may_take_over` says whether an alias's last holder has no more right to it.
    async fn claim(
        &self,
        wanted: &Alias,
        run: RunId,
        cause: &Cause,
        may_take_over: impl Fn(RunId) -> bool,
    ) -> Result<Alias, StoreError> {
        for alias in wanted.candidates() {
            let known = self.index.lock().id_of(alias.as_str());
            let (mut is_free, mut seq, mut after) =
                (known.is_none_or(|holder| holder == run), 1, 0);
            while is_free {
                let entry =
                    Entry::new(seq, now(), cause.clone(), Parcel::Inline([Mark::Claimed { run }]));
                let Appended::Lost(position, other) =
                    self.store.append(&Subject::Alias(alias.clone()), after, &entry).await?
                else {
                    return Ok(alias);
                };
                match decode::<[Mark; 1]>(&other).map(|other| other.events) {
                    Ok(Parcel::Inline([Mark::Claimed { run: holder }])) if holder == run => {
                        return Ok(alias);
                    }
                    Ok(Parcel::Inline([Mark::Claimed { run: holder }])) => {
                        is_free = may_take_over(holder)
                    }
                    _ => is_free = false,
                }
                (seq, after) = (seq + 1, position);
            }
        }
        Err(unavailable("every name is taken"))
    }

    /// Fails unless all of `blobs` are stored. They then stay, for `run` to name.
    pub(crate) async fn hold(&self, run: RunId, blobs: Vec<&BlobId>) -> Result<(), BlobError> {
        for id in blobs {
            self.store.hold(id, run).await?;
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
                _ if !caught_up => self.store.catch_up().await?,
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
        let packed = self.pack(run, entry.clone()).await?;
        match self.store.append(&Subject::Run(run), after, &packed).await? {
            Appended::Won(position) => match self.absorb(run, position, entry) {
                Some(record) => Ok(Some(record)),
                None => self.record(run).await.map(Some),
            },
            Appended::Lost(..) => {
                self.store.catch_up().await.map(|()| None).map_err(RunError::from)
            }
        }
    }
}

fn decode<E: DeserializeOwned>(payload: &[u8]) -> Result<Entry<Parcel<E>>, RunError> {
    Ok(Entry::decode(payload)?)
}
