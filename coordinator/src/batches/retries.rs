//! A batch's task follows its run's retry, whether a person or the batch has asked for that.

use std::sync::Arc;

use hexfleet_kernel::run::{BatchPosition, Relation};
use hexfleet_ops::{Error, retry};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::journal::Cause;
use hexfleet_protocol::record::Record;

use super::{Batch, BatchError, BatchEvent};
use crate::access::Sight;
use crate::runs::JournalsInSight;
use crate::shared::Shared;

impl Shared {
    /// Starts a run that someone has asked for. It is safe to repeat.
    pub(crate) async fn start_run(
        &self,
        mut new: NewRun,
        cause: Cause,
    ) -> Result<Arc<Record>, BatchError> {
        let retried =
            new.checkpoint.as_ref().filter(|checkpoint| checkpoint.relation == Relation::Retry);
        let earlier = retried.map(|checkpoint| checkpoint.earlier.id);
        // Someone else's retry is their own affair, or the batch could cancel it.
        let batches = if earlier.is_some() {
            self.batches.list(Some(&new.metadata.owner()))
        } else {
            Vec::new()
        };
        let task_in = |batch: &Batch| batch.runs().position(|run| Some(run) == earlier);
        let position = batches
            .iter()
            .find_map(|batch| Some(BatchPosition { id: batch.id, task: task_in(batch)? }));
        // A batch that has stopped must not hold back the retry by which someone tries a remedy.
        let is_open = |position: &BatchPosition| {
            self.batches
                .gate(position.id, &self.runs)
                .is_some_and(|gate| gate.closed.is_none() && gate.spent.is_none())
        };
        new.metadata.batch = position.filter(is_open);
        self.ask_for_access_check(&mut new);

        let run = new.id;
        let exists = self.runs.index().row(run).is_some();
        let record = if exists {
            self.runs.record(run).await?
        } else {
            let sight = Sight::of_owner(&new.metadata.owner(), &self.pool.settings());
            let created = self.runs.create(new, cause.clone()).await;
            created.map_err(|error| self.runs.index().without_hidden_names(error, &sight))?
        };
        if let Some(position) = position {
            let follow = |batch: &Batch| {
                Ok(Vec::from_iter(task_in(batch).map(|task| BatchEvent::Followed { task, run })))
            };
            self.batches.decide(position.id, cause, follow).await?;
        }
        Ok(record)
    }
}

/// The next run of `task`. If its earlier run was to go on and is gone, the task starts over.
pub(super) async fn next_run(
    shared: &Shared,
    batch: &Batch,
    task: usize,
) -> Result<NewRun, BatchError> {
    let fresh = batch.new_run(task);
    let mut before = batch.continued.get(&task).into_iter().flatten();
    let Some(earlier) = before.rfind(|&&run| shared.runs.index().row(run).is_some()) else {
        return Ok(fresh);
    };
    let sight = Sight::of_owner(&batch.owner, &shared.pool.settings());
    let journals = JournalsInSight { runs: &shared.runs, sight };
    match retry::continuations_of_task(&journals, &earlier.to_string(), &fresh).await {
        Ok(mut runs) => {
            let fit = runs.iter().position(|run| shared.runs.check(run.clone()).is_ok());
            Ok(runs.swap_remove(fit.unwrap_or(runs.len() - 1)))
        }
        Err(Error::Blob(outage)) => Err(outage.into()),
        Err(error) => {
            tracing::info!("a task of {} starts over: {error}", batch.alias);
            Ok(fresh)
        }
    }
}
