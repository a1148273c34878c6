//! What must hold between the journals of parents and children.

use std::collections::BTreeMap;
use std::time::Duration;

use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::spend::Totals;
use hexfleet_kernel::{Event, Run, RunId, Signal};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;

use super::promises::{Breach, Promise, require};
use super::world::World;

/// In a calm world, the leader has heard of an entry this long after it was made.
const NEWS_TRAVELS: Duration = Duration::from_millis(500);

/// No child starts an agent once the leader must know that the family's cap is reached.
pub(super) fn check_budgets(world: &World) -> Result<(), Breach> {
    let root_of = |run: &RunId| world.records[run].run().spec().root();
    for (run, entry) in &world.entries {
        let root = world.records[&root_of(run)].run();
        let Some(cap) = root.plan().graph.budget.spend.tokens else { continue };
        let is_assignment = |event: &Event| matches!(event, Event::AttemptAssigned { .. });
        if !world.is_calm || *run == root.spec().id || !entry.events.iter().any(is_assignment) {
            continue;
        }
        let is_known = |(other, earlier): &&(RunId, Entry)| {
            root_of(other) == root_of(run) && earlier.at + NEWS_TRAVELS < entry.at
        };
        let mut spent = 0;
        for event in world.entries.iter().filter(is_known).flat_map(|(_, known)| &known.events) {
            if let Event::AttemptFinished { outcome, .. } = event {
                spent += Totals::of(&outcome.usage).tokens;
            }
        }
        require(spent < cap, Promise::NoBoundIsExceeded, || {
            format!("{run} started an agent after its family had spent {spent} tokens of {cap}")
        })?;
    }
    Ok(())
}

/// It goes through the whole stream, since each promise holds at every moment.
pub(super) fn check(world: &World) -> Result<(), Breach> {
    let mut records = BTreeMap::<RunId, Record>::new();
    let mut units = BTreeMap::new();
    for (id, entry) in &world.entries {
        let holds = |holds, how: &str| {
            require(holds, Promise::AFamilyKeepsTogether, || format!("{id} {how}"))
        };
        let record = match records.remove(id) {
            Some(mut record) => record.apply(entry).map(|()| record),
            None => Record::first(entry),
        };
        let record =
            record.map_err(|error| (Promise::NothingAcknowledgedIsLost, error.to_string()))?;
        let run = record.run();
        let children =
            || records.values().map(Record::run).filter(|child| child.spec().parent() == Some(*id));
        for event in &entry.events {
            match (event, run.spec().parent().and_then(|parent| records.get(&parent))) {
                (Event::RunCreated(spec), parent) if spec.lineage.is_some() => {
                    let parent = parent
                        .map(Record::run)
                        .filter(|parent| parent.open_children().any(|child| child.id == *id));
                    holds(parent.is_some(), "began before its parent had journaled it")?;
                    let place = parent.map(|parent| {
                        (
                            parent.spec().id,
                            parent.visits(parent.current()),
                            spec.lineage.as_ref().unwrap().unit.clone(),
                        )
                    });
                    holds(units.insert(place, *id).is_none(), "is a second child for one unit")?;
                }
                (Event::RunFinished { .. }, _) => holds(
                    children().all(|child| child.disposition().is_some()),
                    "ended before its children",
                )?,
                (Event::Joined { signal, .. }, _) if signal.as_str() == Signal::PASSED => {
                    let passed = |child: &Run| child.disposition() == Some(Disposition::Succeeded);
                    let passed = children().filter(|child| passed(child)).count();
                    holds(passed >= needed_to_pass(run), "passed without its children")?;
                }
                _ => {}
            }
        }
        records.insert(*id, record);
    }
    let is_adrift = |run: &Run| {
        run.spec().parent().is_some_and(|parent| records[&parent].run().is_paused())
            && run.disposition().is_none()
            && !run.is_paused()
    };
    require(
        !records.values().map(Record::run).any(is_adrift),
        Promise::AFamilyKeepsTogether,
        || "a paused parent's child goes on".to_owned(),
    )
}

fn needed_to_pass(parent: &Run) -> usize {
    match parent.plan().graph.spawns().next().map(|(_, spawn)| (spawn.join, &spawn.each)) {
        Some((hexfleet_kernel::family::Join::All, hexfleet_kernel::family::Each::List(units))) => {
            units.len()
        }
        _ => 1,
    }
}
