//! Runs in the journal's stream: following them, finding them, and the engine's way to them.

mod arrival;
pub(crate) mod drawn;
mod families;
pub(crate) mod index;
mod journal;
mod listing;
mod lookup;
mod paged;
mod removal;
mod retries;
mod shelf;
pub(crate) mod spend;
mod starts;

use std::sync::Arc;

use hexfleet_engine::{Journal, Refusal};
use hexfleet_kernel::run::Rejection;
use hexfleet_kernel::{Person, RunId};
use hexfleet_protocol::api::BadName;
use hexfleet_protocol::api::audit::AuditAction;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::journal::{Cause, DecodeError, Entry};
use hexfleet_protocol::record::{Record, RecordError};
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::{LookupError, RunRow, remedy};
use parking_lot::{Mutex, MutexGuard};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use self::index::Index;
pub(crate) use self::retries::JournalsInSight;
pub(crate) use self::shelf::{keep_shelving, shelve_if_crowded};
use self::spend::Summary;
use crate::access::Sight;
use crate::audit::Audit;
use crate::audit::records::{self, Draft};
use crate::metrics::Counters;
use crate::store::{Store, StoreError, unavailable};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("its journal cannot be read: {0}")]
    Unreadable(String),
    #[error("its journal cannot be read: {0}")]
    Undecodable(#[from] DecodeError),
    /// The run is there, and the caller must not learn even that.
    #[error("{0}")]
    Hidden(LookupError),
    #[error(
        "an access rule keeps {person} from running on {repository}; an admin can name them with `hexfleet access set PATTERN --run NAMES`"
    )]
    Barred { person: Person, repository: String },
    #[error("{0}")]
    ForbiddenModel(String),
    /// The request is wrong.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Engine(#[from] Refusal),
    #[error("{}", remedy::rejection(.0))]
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

impl From<RecordError> for RunError {
    fn from(error: RecordError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl RunError {
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Blob(BlobError::Unavailable(_) | BlobError::Full(_)))
    }
}

/// The one event of an alias's or a removal's subject.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Mark {
    Claimed {
        run: RunId,
    },
    Removed {
        #[serde(default)]
        summary: Option<Box<Summary>>,
        /// What the run had made of its stories, if it had any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stories: Option<Box<RunRow>>,
        /// Its readable id. Absent for a clone, and in what earlier releases stored.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        alias: Option<String>,
    },
}

pub(crate) struct Runs {
    store: Store,
    audit: Arc<Audit>,
    index: Mutex<Index>,
    /// Is told of every run that may need something new of the dispatcher.
    changed: mpsc::UnboundedSender<RunId>,
    /// Runs that were removed while the store was full, with the ids that lists gave them.
    unannounced: Mutex<Vec<(RunId, Cause, Option<String>)>>,
    pub(crate) counters: Counters,
}

impl Runs {
    pub(crate) fn new(
        store: Store,
        audit: Arc<Audit>,
        changed: mpsc::UnboundedSender<RunId>,
    ) -> Self {
        let counters = Counters::default();
        Self {
            store,
            audit,
            index: Mutex::default(),
            changed,
            unannounced: Mutex::default(),
            counters,
        }
    }

    /// Hold it only for a moment.
    pub(crate) fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock()
    }

    pub(crate) async fn take_entry(
        &self,
        run: RunId,
        position: u64,
        payload: &[u8],
    ) -> Result<(), StoreError> {
        let seq = Entry::<IgnoredAny>::decode(payload).map(|entry| entry.seq);
        if seq.is_ok_and(|seq| self.index().has_seen(run, seq)) {
            return Ok(());
        }
        let _in_memory = self.watch(run).await?;
        match self.store.unpack(payload).await {
            Ok(entry) => _ = self.absorb(run, position, &entry),
            Err(error) => self.set_aside(run, error)?,
        }
        let _ = self.changed.send(run);
        Ok(())
    }

    /// As [`Index::absorb`].
    fn absorb(&self, run: RunId, position: u64, entry: &Entry) -> Option<Arc<Record>> {
        // Held throughout, so that the follower cannot pass the entry before the audit log has it.
        let mut index = self.index();
        let before = index.head(run).map(|head| head.record);
        let record = index.absorb(run, position, entry)?;
        let before = before.as_deref().map(Record::run);
        let spec = record.run().spec();
        let within = || records::Within {
            root_run_id: spec
                .lineage
                .as_ref()
                .and_then(|lineage| Some(index.row(lineage.root)?.run_id.clone())),
            batch_id: spec
                .metadata
                .batch
                .and_then(|position| self.audit.name_of_batch(position.id)),
        };
        self.audit.add(position, || records::of_run(entry, before, record.run(), within));
        Some(record)
    }

    pub(crate) async fn take_import(
        &self,
        run: RunId,
        position: u64,
        payload: &[u8],
    ) -> Result<(), StoreError> {
        let import = self.store.unpack::<Vec<Entry>>(payload).await;
        match import.and_then(|import| Ok((Record::replay(&import.events)?, import))) {
            Ok((record, import)) => {
                let draft = Draft::of(&import).about_run(record.run());
                self.audit.add(position, || vec![draft.record(AuditAction::Import, "imported it")]);
                self.index().adopt_import(run, record, &import);
            }
            Err(error) => self.set_aside(run, error)?,
        }
        let _ = self.changed.send(run);
        Ok(())
    }

    /// Gives up on a run whose entry cannot be read, unless another try may read it.
    fn set_aside(&self, run: RunId, error: RunError) -> Result<(), StoreError> {
        let why = match error {
            error if error.is_transient() => return Err(unavailable(error)),
            RunError::Unreadable(why) => why,
            RunError::Undecodable(error) => error.to_string(),
            error => error.to_string(),
        };
        self.index().set_aside(run, &why);
        Ok(())
    }

    /// The record of a run that is neither finished nor shelved, as far as this replica knows.
    pub(crate) fn current(&self, run: RunId) -> Option<Arc<Record>> {
        self.index().head(run).map(|head| head.record)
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

    /// The record of any run, finished or not.
    pub(crate) async fn record(&self, run: RunId) -> Result<Arc<Record>, RunError> {
        Ok(self.head(&run).await?.record)
    }

    /// For whatever will be acted on, where an earlier `last` or older files would not do.
    pub(crate) async fn find_afresh(&self, name: &str, sight: &Sight) -> Result<RunId, RunError> {
        self.store.catch_up().await?;
        self.index().find_named(name, sight)
    }

    /// For reading, so in an outage it makes do with what this replica knows.
    pub(crate) async fn find(&self, name: &str, sight: &Sight) -> Result<RunId, RunError> {
        let known = self.index().find_named(name, sight).ok();
        if let Some(run) = known
            && name != "last"
        {
            return Ok(run);
        }
        match self.find_afresh(name, sight).await {
            Err(error) if error.is_transient() => known.ok_or(error),
            found => found,
        }
    }
}
