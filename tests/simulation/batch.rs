//! What must hold between a batch and its runs.

use hexfleet_kernel::{BatchId, Event, Run};
use hexfleet_protocol::api::batches::{BatchState, BatchView};

use super::promises::{Breach, Promise, require};
use super::world::World;
use crate::Shared;

pub(super) const TASKS: usize = 3;
/// How many of a batch's runs may have an attempt open at a time.
pub(super) const MAX: u32 = 2;

fn view(shared: &Shared, id: BatchId) -> Option<BatchView> {
    Some(shared.batches.get(id)?.view(&shared.runs.index()))
}

pub(super) fn is_at_rest(shared: &Shared, id: BatchId) -> bool {
    view(shared, id).is_some_and(|view| {
        view.state == BatchState::Paused || view.counts.ended() == view.counts.total
    })
}

pub(super) fn check(world: &World) -> Result<(), Breach> {
    let Some(id) = world.batch else { return Ok(()) };
    let holds = |holds, how: &str| require(holds, Promise::ABatchKeepsItsWord, || how.to_owned());
    holds(is_at_rest(world.shared(), id), "the batch is lost, or never comes to rest")?;

    let state = view(world.shared(), id).map(|view| view.state);
    let roots = world.records.values().map(|record| record.run().spec());
    let roots = roots.filter(|spec| spec.lineage.is_none());
    let mut runs_of_task = [0; TASKS];
    for position in roots.filter_map(|spec| spec.metadata.batch) {
        runs_of_task[position.task] += 1;
    }
    holds(runs_of_task.iter().all(|&runs| runs <= 1), "a task has two runs")?;
    holds(state != Some(BatchState::Finished) || runs_of_task == [1; TASKS], "a task has no run")?;

    // A leader cannot count an assignment that its deposed predecessor is still storing.
    if world.is_calm {
        let is_in_batch = |run: &Run| run.spec().metadata.batch.is_some();
        let entries = world.entries.iter().filter(|(run, _)| is_in_batch(world.records[run].run()));
        let mut open = 0;
        for event in entries.flat_map(|(_, entry)| &entry.events) {
            open += u32::from(matches!(event, Event::AttemptAssigned { .. }));
            open -= u32::from(matches!(
                event,
                Event::AttemptFinished { .. } | Event::AttemptLost { .. }
            ));
            holds(open <= MAX, "more of its runs work at once than --max allows")?;
        }
    }
    Ok(())
}
