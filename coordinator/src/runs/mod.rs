//! Runs: reading them from the journal, and adding decisions to it.

mod families;
mod import;
pub(crate) mod index;
mod listing;
mod removal;
pub(crate) mod spend;
mod stories;

use std::sync::Arc;

use hexfleet_kernel::{
    Alias, ChildAction, Event, Input, Person, Place, Rejection, Report, RunId, RunMetadata,
    RunSpec, Timestamp,
};
use hexfleet_protocol::api::{BadName, NewRun, PageQuery};
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::{Actor, Cause, DecodeError, Entry};
use hexfleet_protocol::now;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::{LookupError, RunPage, RunState};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use tokio::sync::{mpsc, watch};

use self::spend::Summary;
use crate::metrics::Counters;
use crate::store::{Appended, Store, StoreError, Subject, Use, unavailable};
use index::{Index, Live};

const MAX_LABEL_BYTES: usize = 1000;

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
    /// The request is wrong.
    #[error("{0}")]
    Refused(String),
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
    Claimed {
        run: RunId,
    },
    Removed {
        #[serde(default)]
        summary: Option<Summary>,
    },
}

pub(crate) struct Runs {
    store: Store,
    index: Mutex<Index>,

    changed: mpsc::UnboundedSender<RunId>,
    /// Runs that were removed while the store was full.
    unannounced: Mutex<Vec<(RunId, Cause)>>,
    pub(crate) counters: Counters,
}

impl Runs {
    /// `changed` is told of every run that may need something new of the dispatcher.
    pub(crate) fn new(store: Store, changed: mpsc::UnboundedSender<RunId>) -> Self {
        Self {
            store,
            index: Mutex::default(),
            changed,
            unannounced: Mutex::default(),
            counters: Counters::default(),
        }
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
                self.absorb(run, position, &self.store.unpack::<_, RunError>(packed).await?);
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

    pub(crate) async fn unpack<E: DeserializeOwned>(
        &self,
        payload: &[u8],
    ) -> Result<Entry<E>, RunError> {
        self.store.unpack(decode(payload)?).await
    }

    /// Hold it only for a moment.
    pub(crate) fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock()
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
        self.index.lock().current(run)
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

    pub(crate) fn page(
        &self,
        query: &PageQuery,
        owner: Option<&Person>,
    ) -> Result<RunPage, LookupError> {
        self.index.lock().listing(owner).page(query)
    }

    pub(crate) fn count(&self, state: RunState) -> usize {
        self.index.lock().listing(None).rows().filter(|row| row.state == state).count()
    }

    pub(crate) fn belongs_to(&self, run: RunId, person: &Person) -> bool {
        self.index.lock().row(run).is_some_and(|row| index::is_owner(person, row))
    }

    /// For whatever will be acted on, where an earlier `last` or older files would not do.
    pub(crate) async fn find_afresh(
        &self,
        name: &str,
        caller: Option<&Person>,
    ) -> Result<RunId, RunError> {
        self.store.catch_up().await?;
        Ok(self.index.lock().find_named(name, caller)?)
    }

    /// For reading, so in an outage it makes do with what this replica knows.
    pub(crate) async fn find(
        &self,
        name: &str,
        caller: Option<&Person>,
    ) -> Result<RunId, RunError> {
        let known = self.index.lock().find_named(name, caller).ok();
        if let Some(run) = known.filter(|_| name != "last") {
            return Ok(run);
        }
        match self.find_afresh(name, caller).await {
            Err(error) if error.is_transient() => known.ok_or(error),
            found => found,
        }
    }

    pub(crate) async fn entries(&self, run: RunId) -> Result<Vec<Entry>, RunError> {
        let known = self.index.lock().seq(run);
        let mut entries = self.imported_entries(run).await?;
        for payload in self.store.history(&Subject::Run(run)).await? {
            entries.push(self.unpack::<Vec<Event>>(&payload).await?);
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
        let spec = Self::check(new.clone())?;
        // A batch holds its runs' files itself.
        if spec.metadata.batch.is_none() {
            self.store
                .hold_all(spec.plan.blobs(spec.files.as_ref()).collect(), Use::Run(spec.id))
                .await?;
        }
        self.claim_stories(&new, &cause).await?;
        self.begin(spec, cause).await
    }

    async fn begin(&self, mut spec: RunSpec, cause: Cause) -> Result<Arc<Record>, RunError> {
        let run = spec.id;
        spec.alias = self.claim(&spec.alias, run, &cause, |_| false).await?;
        match self.append(run, 0, &Record::create(spec, cause)?).await? {
            Some(record) => Ok(record),
            // An earlier try of the same request got there first.
            None => self.record(run).await,
        }
    }

    /// It is safe to repeat. A child's blobs are its parent's, so they are held already.
    pub(crate) async fn carry_out(
        &self,
        parent: RunId,
        action: ChildAction,
    ) -> Result<(), RunError> {
        let (run, input) = match action {
            ChildAction::Tell(run, input) => (run.id, input),
            ChildAction::Create(spec) => {
                match (spec.id, self.begin(*spec, Actor::Driver.into()).await) {
                    (child, Err(error)) if !error.is_transient() => (
                        parent,
                        Input::child_ended(
                            child,
                            Report::lost(format!("it could not be made: {error}")),
                        ),
                    ),
                    (_, made) => return made.map(drop),
                }
            }
        };
        self.decide(run, input, Actor::Driver.into()).await.map(drop)
    }

    /// Guides the run and its live descendants. Repeated with the same request id, it reaches
    /// only those that it had missed.
    pub(crate) async fn steer(
        &self,
        run: RunId,
        text: String,
        cause: Cause,
    ) -> Result<Arc<Record>, RunError> {
        let record = self.decide(run, Input::Steer(text.clone()), cause.clone()).await?;
        let descendants = record.run().live_descendants(&*self.index.lock());
        for descendant in descendants {
            match self.decide(descendant.id, Input::Steer(text.clone()), cause.clone()).await {
                Ok(_) | Err(RunError::Rejected(Rejection::Finished(_))) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(record)
    }

    /// A dry run, so that a refused run claims no name.
    pub(crate) fn check(new: NewRun) -> Result<RunSpec, RunError> {
        if new.files.as_ref().is_none_or(|files| files.snapshot.is_none()) && !new.plan.is_cloning()
        {
            return Err(RunError::Refused("a fleet run needs a snapshot of its files".to_owned()));
        }
        check_labels(&new.metadata)?;
        let wanted = new.alias(now())?;
        let spec = new.into_spec(wanted, Place::Copy);
        Record::create(spec.clone(), Actor::Driver.into())?;
        Ok(spec)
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
            if known.is_none_or(|holder| holder == run)
                && self.claim_exactly(&alias, run, cause, |holder, _| may_take_over(holder)).await?
            {
                return Ok(alias);
            }
        }
        Err(unavailable("every name is taken"))
    }

    /// `may_take_over` also gets the time of the holder's claim.
    async fn claim_exactly(
        &self,
        name: &Alias,
        run: RunId,
        cause: &Cause,
        may_take_over: impl Fn(RunId, Timestamp) -> bool,
    ) -> Result<bool, StoreError> {
        let (mut seq, mut after) = (1, 0);
        loop {
            let entry =
                Entry::new(seq, now(), cause.clone(), Parcel::Inline([Mark::Claimed { run }]));
            let Appended::Lost(position, other) =
                self.store.append(&Subject::Alias(name.clone()), after, &entry).await?
            else {
                return Ok(true);
            };
            match decode::<[Mark; 1]>(&other).map(|other| (other.events, other.at)) {
                Ok((Parcel::Inline([Mark::Claimed { run: holder }]), _)) if holder == run => {
                    return Ok(true);
                }
                Ok((Parcel::Inline([Mark::Claimed { run: holder }]), at))
                    if may_take_over(holder, at) =>
                {
                    (seq, after) = (seq + 1, position)
                }
                _ => return Ok(false),
            }
        }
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
        let packed = self.store.pack(entry.clone(), Use::Run(run)).await?;
        match self.store.append(&Subject::Run(run), after, &packed).await? {
            Appended::Won(position) => {
                let record = match self.absorb(run, position, entry) {
                    Some(record) => record,
                    None => self.record(run).await?,
                };
                self.counters.note(entry, &record);
                Ok(Some(record))
            }
            Appended::Lost(..) => {
                self.store.catch_up().await.map(|()| None).map_err(RunError::from)
            }
        }
    }
}

/// They are kept in memory for ever, and journaled with the run's removal.
fn check_labels(metadata: &RunMetadata) -> Result<(), RunError> {
    match metadata
        .repository
        .iter()
        .chain(&metadata.reference)
        .any(|label| label.len() > MAX_LABEL_BYTES)
    {
        true => Err(RunError::Refused(format!(
            "`repository` and `ref` hold up to {MAX_LABEL_BYTES} bytes each"
        ))),
        false => Ok(()),
    }
}

fn decode<E: DeserializeOwned>(payload: &[u8]) -> Result<Entry<Parcel<E>>, RunError> {
    Ok(Entry::decode(payload)?)
}
