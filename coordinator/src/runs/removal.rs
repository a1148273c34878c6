//! Removing runs that have ended. Their blobs are left to the sweeper.

use std::collections::HashSet;
use std::time::Duration;

use hexfleet_kernel::{RunId, Timestamp};
use hexfleet_protocol::blobs::Parcel;
use hexfleet_protocol::journal::{Cause, Entry};
use hexfleet_protocol::now;
use hexfleet_protocol::view::{LookupError, RunRow, RunState};

use super::{Mark, RunError, Runs, decode};
use crate::store::{StoreError, Subject};

/// Whoever asked for a clone removes it. This is for those who could not.
const ERRAND_LIFE: Duration = Duration::from_secs(6 * 60 * 60);

impl Runs {
    /// Once a run is gone, its id may be a part of another's, so a repeated removal needs this.
    pub(crate) async fn find_exactly(&self, whole_id: &str) -> Result<RunId, RunError> {
        self.store.catch_up().await?;
        Ok(self
            .index
            .lock()
            .id_of(whole_id)
            .ok_or_else(|| LookupError::Unknown(whole_id.to_owned()))?)
    }

    /// Returns about how many bytes that freed. No new run ever gets the same alias.
    pub(crate) async fn remove(&self, run: RunId, cause: Cause) -> Result<u64, RunError> {
        let parent = {
            let index = self.index.lock();
            index.row(run).and_then(|row| Some(index.parent_of(row)?.run_id.clone()))
        };
        match parent {
            Some(parent) => {
                Err(RunError::Refused(format!("it goes with its parent; remove {parent}")))
            }
            None => self.remove_family(run, cause).await,
        }
    }

    /// Children go first, so that a removal which is cut short can be repeated.
    async fn remove_family(&self, run: RunId, cause: Cause) -> Result<u64, RunError> {
        if self.set_aside_for(run).is_some() {
            match self.entries(run).await {
                Err(RunError::Undecodable(error)) if error.is_newer() => return Err(error.into()),
                Err(error) if error.is_transient() => return Err(error),
                _damaged => {}
            }
        }
        if self.live(run).is_some() {
            return Err(RunError::Unfinished);
        }

        let before = self.store.stored_bytes().await?;
        let children = self.index.lock().children_of(run);
        for child in children {
            Box::pin(self.remove_family(child, cause.clone())).await?;
        }
        match self.announce_removal(run, cause.clone()).await {
            // Purging needs no room. The sweep that follows makes some for telling the others.
            Err(StoreError::Full) => {
                self.take_removal(run, &[]).await?;
                self.unannounced.lock().push((run, cause));
            }
            announced => announced?,
        }
        Ok(before.saturating_sub(self.store.stored_bytes().await?))
    }

    async fn announce_removal(&self, run: RunId, cause: Cause) -> Result<(), StoreError> {
        let summary = self.index.lock().spend.summary(run).cloned();
        let entry = Entry::new(1, now(), cause, Parcel::Inline([Mark::Removed { summary }]));
        self.store.append(&Subject::Removal(run), 0, &entry).await?;
        self.store.catch_up().await
    }

    /// Those for which there is still no room wait for the next call.
    pub(crate) async fn announce_removals(&self) {
        let waiting = std::mem::take(&mut *self.unannounced.lock());
        for (run, cause) in waiting {
            if self.announce_removal(run, cause.clone()).await.is_err() {
                self.unannounced.lock().push((run, cause));
            }
        }
    }

    /// Whoever still finds the run purges it, so a crash after the append leaves nothing behind.
    pub(crate) async fn take_removal(&self, run: RunId, payload: &[u8]) -> Result<(), StoreError> {
        if self.index.lock().row(run).is_some() {
            self.store.purge(run).await?;
        }
        let summary = match decode::<[Mark; 1]>(payload).map(|entry| entry.events) {
            Ok(Parcel::Inline([Mark::Removed { summary }])) => summary,
            _ => None,
        };
        self.index.lock().remove(run, summary);
        let _ = self.changed.send(run);
        Ok(())
    }

    pub(crate) fn removed(&self) -> HashSet<RunId> {
        self.index.lock().removed.clone()
    }

    pub(super) fn was_removed(&self, run: RunId) -> bool {
        self.index.lock().was_removed(run)
    }

    /// The finished runs that have been kept long enough.
    pub(crate) fn expired(&self, now: Timestamp, retention: Option<Duration>) -> Vec<String> {
        let index = self.index.lock();
        let lives = index.clone_runs().map(|row| (row, ERRAND_LIFE));
        let lives =
            lives.chain(index.listing(None).rows().filter_map(|row| Some((row, retention?))));
        let is_old = |(row, life): &(&RunRow, Duration)| {
            row.state == RunState::Finished
                && index.parent_of(row).is_none()
                && row.updated_at_ms.is_some_and(|at| now.since(at) >= *life)
        };
        lives.filter(is_old).map(|(row, _)| row.run_id.clone()).collect()
    }
}
