//! Parents and children: the leader's tending of them, and what must hold between their journals.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use hexfleet_kernel::{ChildAction, Disposition, Event, Run, RunId, Signal};
use hexfleet_protocol::journal::{Actor, Entry};
use hexfleet_protocol::record::Record;

use super::promises::{Breach, Promise, require};
use super::replica;
use super::world::World;

/// As `Dispatcher::tend` does.
pub(super) fn tend(world: &mut World, n: usize) {
    for (parent, actions) in world.replicas[n].index.poll_child_actions() {
        carry_out(world, n, parent, actions.into());
    }
}

fn carry_out(world: &mut World, n: usize, parent: RunId, mut actions: VecDeque<ChildAction>) {
    let Some(action) = actions.pop_front() else {
        return world.replicas[n].index.handle_tended(parent);
    };
    let then = move |world: &mut World, _| carry_out(world, n, parent, actions);
    match action {
        ChildAction::Tell(run, input) => {
            replica::decide(world, n, (run.id, input, Actor::Driver.into()), Box::new(then))
        }
        ChildAction::Create(spec) => {
            let (child, events) = (spec.id, Run::create(*spec, world.now, 0).unwrap());
            let is_there = world.journal.of(child).next().is_some();
            world.met.extend(is_there.then_some("a child that was made twice"));
            replica::append(
                world,
                n,
                (child, 0, Rc::new(Entry::new(1, world.now, Actor::Driver.into(), events))),
                then,
            );
        }
    }
}

/// It goes through the whole stream, since each promise holds at every moment.
pub(super) fn check(world: &World) -> Result<(), Breach> {
    let mut records = BTreeMap::<RunId, Record>::new();
    let mut units = BTreeMap::new();
    for (id, entry) in &world.journal.messages {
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
        Some((hexfleet_kernel::Join::All, hexfleet_kernel::Each::List(units))) => units.len(),
        _ => 1,
    }
}
