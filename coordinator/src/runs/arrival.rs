//! How a run comes to the fleet: it is created here, or imported with its past.

use std::sync::Arc;

use hexfleet_engine::{self as engine, Import, Journal};
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{Place, RunMetadata, RunSpec};
use hexfleet_kernel::{Person, RunId};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::journal::{Actor, Cause};
use hexfleet_protocol::output::Chunk;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::{History, Manifest};
use uuid::Uuid;

use super::{RunError, Runs};
use crate::store::{Subject, Use};

/// A run's repository and ref are kept in memory for ever, and journaled with its removal.
const MAX_LABEL_BYTES: usize = 1000;
const MAX_REPOSITORIES: usize = 500;
/// So many fit in one NATS message, however they are escaped.
const CHUNKS_AT_ONCE: usize = 4;

impl Runs {
    /// Safe to repeat. A crash part-way leaves at most an alias that names nothing.
    pub(crate) async fn create(&self, new: NewRun, cause: Cause) -> Result<Arc<Record>, RunError> {
        let mut spec = self.check(new.clone())?;
        self.check_waivers(&new, &cause.actor).await?;
        // A batch holds the files that its runs start from itself.
        if spec.metadata.batch.is_none() || new.checkpoint.is_some() {
            self.store.hold_all(new.blobs().into_iter().collect(), Use::Run(spec.id)).await?;
        }
        engine::claim_stories(self, &new, &cause).await?;
        self.name(&mut spec, &cause).await?;
        engine::create(self, spec, cause).await
    }

    /// A dry run, so that a refused run claims no name.
    pub(crate) fn check(&self, new: NewRun) -> Result<RunSpec, RunError> {
        let progress = new.checkpoint.as_ref().and_then(|checkpoint| checkpoint.progress.as_ref());
        let lacks_progress =
            progress.is_some_and(|own| own.start.snapshot.is_none() || own.end.snapshot.is_none());
        if (new.files.as_ref().is_none_or(|files| files.snapshot.is_none()) || lacks_progress)
            && new.plan.purpose() != Purpose::Clone
        {
            return Err(RunError::Refused("a fleet run needs a snapshot of its files".to_owned()));
        }
        check_labels(&new.metadata)?;
        let wanted = new.alias(self.clock().now())?;
        let spec = new.into_spec(wanted, Place::Copy);
        engine::first_entry(self.clock(), spec.clone(), Actor::Driver.into())?;
        Ok(spec)
    }

    /// Safe to repeat. The run's whole past is one entry, so nobody ever acts on a part of it.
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
        while self.index().was_removed(run) {
            run = RunId(Uuid::from_u128(run.0.as_u128().wrapping_add(1)));
        }
        let Import::New(_, entries) =
            engine::admit_import(self, &history, run, Some(owner.clone()), &cause).await?
        else {
            return self.record(run).await;
        };

        let stored = async {
            self.store.hold_all(history.blobs().into_iter().collect(), Use::Run(run)).await?;
            for (&attempt, output) in &manifest.output {
                let output: Vec<Chunk> = self.store.blobs().get_json(output).await?;
                for chunks in output.chunks(CHUNKS_AT_ONCE) {
                    self.store.append_output(AttemptRef { run, attempt }, chunks).await?;
                }
            }
            let entry = self.clock().entry(1, cause, entries);
            self.store.append(&Subject::Import(run), 0, &entry).await
        };
        let stored = stored.await;
        // After any other error the entry may still land, and a retry will find it.
        if let Err(BlobError::Full(_)) = stored {
            self.store.purge_run(run).await?;
        }
        stored?;
        self.store.catch_up().await?;
        // These blobs only carried the run here. Marked as the run's, they go with it at the latest.
        for id in manifest.output.values().chain([&manifest.journal]) {
            let _ = self.store.hold(id, Use::Run(run)).await;
        }
        self.record(run).await
    }
}

fn check_labels(metadata: &RunMetadata) -> Result<(), RunError> {
    if metadata.other_repositories.len() > MAX_REPOSITORIES {
        let why =
            format!("a run may touch {MAX_REPOSITORIES} repositories; `git submodule deinit` some");
        return Err(RunError::Refused(why));
    }
    let mut labels = metadata.repositories().chain(&metadata.reference);
    if labels.any(|label| label.len() > MAX_LABEL_BYTES) {
        let why = format!("`repository` and `ref` hold up to {MAX_LABEL_BYTES} bytes each");
        return Err(RunError::Refused(why));
    }
    Ok(())
}
