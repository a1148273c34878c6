//! Runs that began elsewhere. All their past is one entry, so nobody ever acts on a part of it.

use std::sync::Arc;

use hexfleet_kernel::{Person, RunId};
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::journal::{Cause, Entry};
use hexfleet_protocol::now;
use hexfleet_protocol::output::Chunk;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::{History, Manifest};
use uuid::Uuid;

use super::{RunError, Runs, check_labels};
use crate::store::{StoreError, Subject, Use};

/// So many fit in one NATS message, however they are escaped.
const CHUNKS_AT_ONCE: usize = 4;

impl Runs {
    /// Safe to repeat.
    pub(crate) async fn import(
        &self,
        history: History,
        manifest: &Manifest,
        owner: &Person,
        cause: Cause,
    ) -> Result<Arc<Record>, RunError> {
        check_labels(&history.run().spec().metadata)?;
        self.store.catch_up().await?;
        // A removal is for good, so a run that comes back is a new one.
        let mut run = history.run().spec().id;
        while self.was_removed(run) {
            run = RunId(Uuid::from_u128(run.0.as_u128().wrapping_add(1)));
        }
        if self.index.lock().row(run).is_some() {
            let record = self.record(run).await?;
            history.check_within(&self.entries(run).await?, &record.run().spec().alias)?;
            return Ok(record);
        }

        let stored = self.store_import(run, history, manifest, owner, cause).await;
        // After any other error the entry may still land, and a retry will find it.
        if let Err(RunError::Blob(BlobError::Full(_))) = stored {
            self.store.purge(run).await?;
        }
        stored?;
        self.store.catch_up().await?;
        // These were only its wrapping. Marked as the run's, they go with it at the latest.
        for id in manifest.output.values().chain([&manifest.journal]) {
            let _ = self.store.hold(id, Use::Run(run)).await;
        }
        self.record(run).await
    }

    async fn store_import(
        &self,
        run: RunId,
        history: History,
        manifest: &Manifest,
        owner: &Person,
        cause: Cause,
    ) -> Result<(), RunError> {
        self.store.hold_all(history.blobs().into_iter().collect(), Use::Run(run)).await?;
        for (&attempt, output) in &manifest.output {
            for chunks in
                self.store.blobs().get_json::<Vec<Chunk>>(output).await?.chunks(CHUNKS_AT_ONCE)
            {
                self.store.append_output(AttemptRef { run, attempt }, chunks).await?;
            }
        }
        let alias = self
            .claim(&history.run().spec().alias, run, &cause, |holder| self.was_removed(holder))
            .await?;
        let entry = Entry::new(1, now(), cause, history.renamed(run, alias, Some(owner.clone())));
        let entry = self.store.pack(entry, Use::Run(run)).await?;
        Ok(self.store.append(&Subject::Import(run), 0, &entry).await.map(drop)?)
    }

    pub(crate) async fn take_import(&self, run: RunId, payload: &[u8]) -> Result<(), StoreError> {
        let taken = async {
            let Entry { events: entries, at, .. } = self.unpack::<Vec<Entry>>(payload).await?;
            let record = Record::replay(&entries)
                .map_err(|error| RunError::Unreadable(error.to_string()))?;
            self.index.lock().adopt_import(run, record, at);
            let _ = self.changed.send(run);
            Ok(())
        };
        self.set_aside_unless_taken(run, taken.await)
    }

    pub(super) async fn imported_entries(&self, run: RunId) -> Result<Vec<Entry>, RunError> {
        match self.store.history(&Subject::Import(run)).await?.first() {
            Some(payload) => Ok(self.unpack(payload).await?.events),
            None => Ok(Vec::new()),
        }
    }
}
