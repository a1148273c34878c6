//! Has the leader bring each batch's runs into line with its entries. Every step is safe to repeat.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hexfleet_kernel::{Input, RunId};
use hexfleet_protocol::api::batches::TaskState;
use hexfleet_protocol::journal::Actor;
use tokio::time::Instant;

use super::{Batch, BatchError, BatchEvent};
use crate::Shared;
use crate::store::{Purge, Subject};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A deposed leader may make a run in a batch that was done with.
const LOOK_AGAIN_EVERY: Duration = Duration::from_secs(30);
/// Batches take turns, so that a small one need not wait for a large one.
const PER_TURN: usize = 16;

enum BatchStep {
    Make(Vec<usize>),
    Cancel(Vec<RunId>, Actor),
    Journal(BatchEvent),
    Wait,
    /// Only a new entry could bring more to do.
    Done,
}

pub(crate) async fn keep(shared: Arc<Shared>) {
    let (mut done_at, mut since) = (HashMap::new(), Instant::now());
    loop {
        if since.elapsed() > LOOK_AGAIN_EVERY {
            done_at.clear();
            since = Instant::now();
        }
        let mut has_progressed = false;
        for batch in shared.batches.list(None) {
            if done_at.get(&batch.id) == Some(&batch.seq) || !shared.leadership.is_held() {
                continue;
            }
            let carried_out = match next_step(&shared, &batch) {
                BatchStep::Make(tasks) => make(&shared, &batch, tasks).await,
                BatchStep::Cancel(runs, actor) => cancel(&shared, runs, &actor).await,
                BatchStep::Journal(event) => journal(&shared, &batch, event).await,
                BatchStep::Wait => continue,
                BatchStep::Done => {
                    done_at.insert(batch.id, batch.seq);
                    continue;
                }
            };
            match carried_out {
                Ok(()) => has_progressed = true,
                Err(error) => tracing::debug!("the batch {}: {error}", batch.alias),
            }
        }
        if !has_progressed {
            let _ = tokio::time::timeout(LOOK_EVERY, shared.batches.changed.notified()).await;
        }
    }
}

fn next_step(shared: &Shared, batch: &Batch) -> BatchStep {
    let index = shared.runs.index();
    let is_open = |run: RunId| batch.standing(run, &index).0 != TaskState::Finished;
    if let Some(actor) = &batch.cancelled_by {
        let is_told = |run| index.head(run).is_some_and(|head| head.record.run().is_cancelling());
        let runs: Vec<_> = batch
            .runs()
            .filter(|&run| is_open(run) && !is_told(run) && !batch.spared.contains(&run))
            .take(PER_TURN)
            .collect();
        return if runs.is_empty() {
            BatchStep::Done
        } else {
            BatchStep::Cancel(runs, actor.clone())
        };
    }
    if batch.paused.is_some() || !batch.runs().any(is_open) {
        return BatchStep::Done;
    }
    if let Some(why) = batch.common_failure(&index) {
        return BatchStep::Journal(BatchEvent::Paused { why: Some(why) });
    }
    if let Some(why) = batch.reaches(batch.budget, &index)
        && !batch.is_known_spent
        && let counts = batch.counts(&index)
        && counts.waiting > counts.following
    {
        return BatchStep::Journal(BatchEvent::BudgetSpent { why });
    }
    let unmade = batch
        .runs()
        .enumerate()
        .filter(|&(_, run)| index.spend.summary(run).is_none() && is_open(run));
    let mut tasks: Vec<_> = unmade.map(|(task, _)| task).collect();
    tasks.sort_by_key(|&task| Reverse(batch.work.tasks[task].priority));
    let gate = batch.rollout_gate(&index);
    if let Some(why) = gate.canary_failure.filter(|_| !tasks.is_empty()) {
        return BatchStep::Journal(BatchEvent::Paused { why: Some(why) });
    }
    tasks.truncate(PER_TURN.min(gate.room));
    if tasks.is_empty() { BatchStep::Wait } else { BatchStep::Make(tasks) }
}

/// One after another, or a free slot would go to whichever was stored first.
async fn make(shared: &Shared, batch: &Batch, tasks: Vec<usize>) -> Result<(), BatchError> {
    for task in tasks {
        let mut new = super::retries::next_run(shared, batch, task).await?;
        shared.ask_for_access_check(&mut new);
        match shared.runs.create(new, batch.started_by.clone().into()).await {
            Ok(_) => {}
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) => {
                let why = Some(format!("a run could not be made: {error}"));
                return journal(shared, batch, BatchEvent::Paused { why }).await;
            }
        }
    }
    Ok(())
}

async fn cancel(shared: &Shared, runs: Vec<RunId>, actor: &Actor) -> Result<(), BatchError> {
    let cancel =
        |run| hexfleet_engine::decide(&shared.runs, run, Input::Cancel, actor.clone().into());
    for cancelled in join_all(runs.iter().map(cancel)).await {
        cancelled?;
    }
    Ok(())
}

/// Does nothing if someone has acted on the batch meanwhile.
async fn journal(shared: &Shared, seen: &Batch, event: BatchEvent) -> Result<(), BatchError> {
    let decide =
        |batch: &Batch| Ok(if batch.seq == seen.seq { vec![event.clone()] } else { Vec::new() });
    shared.batches.decide(seen.id, Actor::Driver.into(), decide).await
}

/// Removes each batch whose runs have all been pruned, so that its files can go too.
pub(crate) async fn remove_emptied(shared: &Shared) {
    let is_emptied = |batch: &Batch| {
        let index = shared.runs.index();
        let is_gone =
            |run| index.row(run).is_none() && batch.standing(run, &index).0 == TaskState::Finished;
        batch.runs().all(is_gone)
    };
    for batch in shared.batches.list(None).into_iter().filter(|batch| is_emptied(batch)) {
        let removal = async {
            let decide = |batch: &Batch| {
                Ok(if is_emptied(batch) { vec![BatchEvent::Removed] } else { Vec::new() })
            };
            shared.batches.decide(batch.id, Actor::Driver.into(), decide).await?;
            if shared.batches.was_removed(batch.id) {
                shared.audit.flush_for(batch.alias.as_str()).await?;
                // The last entry stays, and says that the rest is gone.
                shared.store.purge(&Subject::Batch(batch.id), Purge::AllButLast).await?;
            }
            Ok::<_, BatchError>(())
        };
        if let Err(error) = removal.await {
            tracing::warn!("the batch {} is not removed yet: {error}", batch.alias);
        }
    }
}
