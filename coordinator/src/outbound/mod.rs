//! What the coordinator tells the outside world. Nothing in a run waits for it.

mod facts;
pub(crate) mod notify;
mod receiver;
pub(crate) mod traces;
pub(crate) mod webhook;

use std::sync::Arc;

use hexfleet_kernel::plan::Purpose;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;

use crate::Shared;
use crate::runs::RunError;
use crate::store::{Offered, Subject};

/// An entry of a run that `is_wanted`, and that run as it is now. `None` too if the run is gone,
/// cannot be read, or only clones. An error means that it may work later.
async fn run_entry(
    shared: &Shared,
    offered: &Offered,
    is_wanted: fn(&Entry) -> bool,
) -> Result<Option<(Entry, Arc<Record>)>, RunError> {
    let Some(Subject::Run(run)) = offered.subject() else { return Ok(None) };
    let read = async {
        let entry = shared.store.unpack(offered.payload()).await?;
        if !is_wanted(&entry) {
            return Ok(None);
        }
        shared.store.catch_up().await?;
        let record = shared.runs.record(run).await?;
        Ok::<_, RunError>(if record.run().plan().purpose() == Purpose::Clone {
            None
        } else {
            Some((entry, record))
        })
    };
    read.await.or_else(|error| if error.is_transient() { Err(error) } else { Ok(None) })
}
