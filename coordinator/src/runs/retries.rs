//! What a retry needs of the runs that have ended: their records at once, and who has retried them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_engine::Journal;
use hexfleet_kernel::run::{Disposition, Relation};
use hexfleet_kernel::{Run, RunId};
use hexfleet_ops::retry::Journals;
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::journal::{Actor, Entry};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::LookupError;

use super::{RunError, Runs};
use crate::access::Sight;

/// Any older run is read from the journal, in a time that grows with its length.
const RECORDS_KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Retries {
    /// The latest runs that have ended without success, oldest first.
    stopped: VecDeque<Arc<Record>>,
    by_earlier: HashMap<RunId, Vec<RunId>>,
}

impl Retries {
    pub(super) fn note(&mut self, record: &Arc<Record>, is_new: bool) {
        let run = record.run();
        if is_new && let Some((Relation::Retry | Relation::Fork, earlier)) = run.continues() {
            self.by_earlier.entry(earlier.id).or_default().push(run.spec().id);
        }
        if run.disposition().is_some_and(|ended| ended != Disposition::Succeeded) {
            self.stopped.push_back(Arc::clone(record));
            if self.stopped.len() > RECORDS_KEPT {
                self.stopped.pop_front();
            }
        }
    }

    pub(super) fn forget(&mut self, run: RunId) {
        self.stopped.retain(|record| record.run().spec().id != run);
        self.by_earlier.remove(&run);
    }

    pub(super) fn record(&self, run: RunId) -> Option<Arc<Record>> {
        self.stopped.iter().rfind(|record| record.run().spec().id == run).cloned()
    }

    pub(super) fn of(&self, earlier: RunId) -> &[RunId] {
        self.by_earlier.get(&earlier).map_or(&[], Vec::as_slice)
    }
}

impl Runs {
    /// A client may send any plan, but it may not put a waiver in someone else's name.
    pub(super) async fn check_waivers(&self, new: &NewRun, actor: &Actor) -> Result<(), RunError> {
        let own = [new.metadata.owner().to_string(), actor.to_string()];
        let others: Vec<_> =
            new.plan.waivers.iter().filter(|waiver| !own.contains(&waiver.by)).collect();
        if others.is_empty() {
            return Ok(());
        }
        let earlier = new.checkpoint.as_ref().map(|checkpoint| checkpoint.earlier.id);
        let given = match earlier.filter(|&earlier| self.index().row(earlier).is_some()) {
            Some(earlier) => self.record(earlier).await?.run().plan().waivers.clone(),
            None => Vec::new(),
        };
        match others.iter().find(|waiver| !given.contains(waiver)) {
            Some(forged) => {
                Err(RunError::Refused(format!("{} has given no such waiver", forged.by)))
            }
            None => Ok(()),
        }
    }
}

/// The runs that one person's retry may draw on. An imported journal can name any run as its own or
/// as its child's, so even the coordinator's own lookups need a sight.
pub(crate) struct JournalsInSight<'a> {
    pub(crate) runs: &'a Runs,
    pub(crate) sight: Sight,
}

impl JournalsInSight<'_> {
    /// `name` is a whole id, and never `last` or a part of one.
    async fn exactly(&self, name: &str) -> Result<RunId, RunError> {
        if self.runs.index().find_exactly(name, &self.sight).is_none() {
            self.runs.store.catch_up().await?;
        }
        let found = self.runs.index().find_exactly(name, &self.sight);
        Ok(found.ok_or_else(|| LookupError::Unknown(name.to_owned()))?)
    }
}

#[async_trait]
impl Journals for JournalsInSight<'_> {
    async fn run_called(&self, name: &str) -> hexfleet_ops::Result<Run> {
        Ok(self.runs.record(self.exactly(name).await?).await?.run().clone())
    }

    async fn entries_of(&self, name: &str) -> hexfleet_ops::Result<Vec<Entry>> {
        Ok(self.runs.entries(&self.exactly(name).await?).await?)
    }

    async fn retries_of(&self, name: &str) -> hexfleet_ops::Result<Vec<String>> {
        let run = self.exactly(name).await?;
        Ok(self.runs.index().retries_of(run, &self.sight))
    }
}
