//! Tells every replica that a run is removed, and purges it. Its blobs are left to the sweeper.

use hexfleet_engine::Journal;
use hexfleet_kernel::RunId;
use hexfleet_protocol::api::audit::{AuditAction, AuditRecord};
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::journal::Cause;

use super::spend::Summary;
use super::{Mark, Runs};
use crate::audit::records::Draft;
use crate::store::{StoreError, Subject};

impl Runs {
    pub(super) async fn remove_one(&self, run: RunId, cause: &Cause) -> Result<(), BlobError> {
        let alias = self.index().row(run).map(|row| row.run_id.clone()).unwrap_or_default();
        let removal = async {
            self.audit.flush_for(&alias).await?;
            self.announce_removal(run, cause, self.listed_as(run)).await
        };
        match removal.await {
            // Purging needs no room. The sweep that follows makes some for telling the others.
            Err(BlobError::Full(_)) => {
                let alias = self.listed_as(run);
                self.take_removal(run, 0, &[]).await?;
                self.unannounced.lock().push((run, cause.clone(), alias));
                Ok(())
            }
            announced => announced,
        }
    }

    fn listed_as(&self, run: RunId) -> Option<String> {
        self.index().listed_row(run).map(|row| row.run_id.clone())
    }

    async fn announce_removal(
        &self,
        run: RunId,
        cause: &Cause,
        alias: Option<String>,
    ) -> Result<(), BlobError> {
        let summary = self.index().spend.summary(run).cloned().map(Box::new);
        let stories = self.index().stories_once_pruned(run).map(Box::new);
        let entry =
            self.clock().entry(1, cause.clone(), [Mark::Removed { summary, stories, alias }]);
        self.store.append(&Subject::Removal(run), 0, &entry).await?;
        Ok(self.store.catch_up().await?)
    }

    /// Announces the removals for which there was no room. Any that fail wait for the next call.
    pub(crate) async fn announce_removals(&self) {
        let waiting = std::mem::take(&mut *self.unannounced.lock());
        for (run, cause, alias) in waiting {
            if self.announce_removal(run, &cause, alias.clone()).await.is_err() {
                self.unannounced.lock().push((run, cause, alias));
            }
        }
    }

    /// Whoever still finds the run purges it, so a crash after the append leaves nothing behind.
    pub(crate) async fn take_removal(
        &self,
        run: RunId,
        position: u64,
        payload: &[u8],
    ) -> Result<(), StoreError> {
        if self.index().row(run).is_some() {
            self.store.purge_run(run).await?;
        }
        let (summary, stories) = match self.store.unpack::<[Mark; 1]>(payload).await {
            Ok(entry) => {
                let draft = Draft::of(&entry);
                match entry.events {
                    [Mark::Removed { summary, stories, alias }] => {
                        let record =
                            alias.map(|alias| record_of(draft.called(alias), summary.as_deref()));
                        self.audit.add(position, || Vec::from_iter(record));
                        (summary, stories)
                    }
                    [Mark::Claimed { .. }] => (None, None),
                }
            }
            Err(_) => (None, None),
        };
        self.index().remove(run, summary.map(|summary| *summary), stories.map(|row| *row));
        let _ = self.changed.send(run);
        Ok(())
    }
}

fn record_of(mut draft: Draft, summary: Option<&Summary>) -> AuditRecord {
    if let Some(metadata) = summary.map(|summary| &summary.account.metadata) {
        draft = draft.about(metadata.owner.clone()).touching(metadata.repositories());
    }
    draft.record(AuditAction::Removal, "removed it")
}
