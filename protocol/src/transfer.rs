//! A whole run as blobs, on its way from one journal to another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hexfleet_kernel::family::Relative;
use hexfleet_kernel::run::Place;
use hexfleet_kernel::{Alias, AttemptId, BlobId, Event, Person, Run};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::blobs::{BlobError, Blobs};
use crate::journal::{DecodeError, Entry, FORMAT};
use crate::record::Record;

/// Names all the rest. It is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    /// That of the journal.
    pub format: u32,
    /// A list of entries.
    pub journal: BlobId,
    /// Lists of chunks.
    pub output: BTreeMap<AttemptId, BlobId>,
}

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("its journal cannot be read: {0}")]
    Unreadable(String),
    #[error("it is still going; `pause` it first")]
    Live,
    #[error(
        "it works outside a git repository, so its files cannot travel; `resume` it where it began, or `cancel` it first"
    )]
    NoFiles,
    #[error(
        "it has a parent or children that it cannot leave; let it get past their join, or `cancel` it first"
    )]
    Family,
    #[error(
        "another copy of it is here, as {0}; `cancel` that, and remove it with `hexfleet prune {0}`"
    )]
    OtherCopy(Alias),
    #[error(transparent)]
    Blob(#[from] BlobError),
}

/// The journal of a run that is at rest. It has been checked as a new run's would be.
pub struct History {
    entries: Vec<Entry>,
    record: Record,
}

impl History {
    pub fn new(entries: Vec<Entry>) -> Result<Self, TransferError> {
        let unreadable = |why: &dyn ToString| TransferError::Unreadable(why.to_string());
        // First, since the fold relies on a valid graph.
        if let Some(Event::RunCreated(spec)) =
            entries.first().and_then(|first| first.events.first())
        {
            Run::create((**spec).clone(), entries[0].at, 0).map_err(|error| unreadable(&error))?;
        }
        let record = Record::replay(&entries).map_err(|error| unreadable(&error))?;
        record.run().plan().check().map_err(|error| unreadable(&error))?;
        let run = record.run();
        if run.disposition().is_none() && !run.is_paused() {
            return Err(TransferError::Live);
        }
        if run.is_forked()
            || run.open_children().next().is_some()
            || (run.is_paused() && run.spec().lineage.is_some())
        {
            return Err(TransferError::Family);
        }
        let has_copy = run.spec().place == Place::Copy
            && run.files().is_some_and(|files| files.snapshot.is_some());
        if run.is_paused() && !has_copy {
            return Err(TransferError::NoFiles);
        }
        Ok(Self { entries, record })
    }

    pub async fn load(manifest: &Manifest, blobs: &Blobs) -> Result<Self, TransferError> {
        if manifest.format != FORMAT {
            return Err(TransferError::Unreadable(
                DecodeError::TooNew(manifest.format).to_string(),
            ));
        }
        Self::new(blobs.get_json(&manifest.journal).await?)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn run(&self) -> &Run {
        self.record.run()
    }

    pub fn blobs(&self) -> BTreeSet<&BlobId> {
        self.entries.iter().flat_map(|entry| &entry.events).flat_map(Event::blobs).collect()
    }

    /// Succeeds if `here`, which is a copy of the same run, has all of this already.
    pub fn check_within(&self, here: &[Entry], called: &Alias) -> Result<(), TransferError> {
        let has_all = here.get(self.entries.len() - 1).map(|entry| entry.id)
            == self.entries.last().map(|last| last.id);
        if has_all { Ok(()) } else { Err(TransferError::OtherCopy(called.clone())) }
    }

    /// The entries for another journal, in which the run has other names and its batch is unknown.
    pub fn renamed(&self, run: Relative, owner: Option<Person>) -> Vec<Entry> {
        let mut entries = self.entries.clone();
        if let Event::RunCreated(spec) = &mut entries[0].events[0] {
            let spec = Arc::make_mut(spec);
            spec.id = run.id;
            spec.alias = run.alias;
            spec.metadata.owner = owner.or(spec.metadata.owner.take());
            spec.metadata.batch = None;
            // Its new owner's tokens must not go to the hosts that another has named.
            spec.plan.forges.clear();
            // Nobody here can vouch for where its files are from, so it makes no entry of the cache.
            spec.metadata.fetched = None;
            if spec.plan.sandboxes().any(|sandbox| sandbox.is_cached()) {
                spec.plan.cache.is_read_only = true;
            }
        }
        entries
    }
}
