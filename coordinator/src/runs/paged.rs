//! Keeps the records of the few runs whose transcripts are being read page by page.
//!
//! The index drops a finished run's record, so each page would otherwise replay the whole journal.

use std::collections::VecDeque;
use std::sync::Arc;

use hexfleet_kernel::RunId;
use hexfleet_protocol::record::Record;

use super::{RunError, Runs};

const RECORDS_KEPT: usize = 8;

/// Each record with the length of its journal when it was read, oldest first.
#[derive(Default)]
pub(super) struct Paged(VecDeque<(RunId, Option<u64>, Arc<Record>)>);

impl Paged {
    pub(super) fn forget(&mut self, run: RunId) {
        self.0.retain(|(kept, ..)| *kept != run);
    }

    fn find(&self, run: RunId, seq: Option<u64>) -> Option<Arc<Record>> {
        let found = self.0.iter().find(|(kept, kept_at, _)| (*kept, *kept_at) == (run, seq));
        found.map(|(.., record)| Arc::clone(record))
    }

    fn keep(&mut self, run: RunId, seq: Option<u64>, record: Arc<Record>) {
        self.forget(run);
        self.0.push_back((run, seq, record));
        if self.0.len() > RECORDS_KEPT {
            self.0.pop_front();
        }
    }
}

impl Runs {
    /// As [`Self::record`], for a caller that will soon ask again.
    pub(crate) async fn record_for_paging(&self, run: RunId) -> Result<Arc<Record>, RunError> {
        let seq = self.index().seq(run);
        if let Some(record) = self.index().paged.find(run, seq) {
            return Ok(record);
        }
        let record = self.record(run).await?;
        if seq.is_some() && record.run().disposition().is_some() {
            self.index().paged.keep(run, seq, Arc::clone(&record));
        }
        Ok(record)
    }
}
