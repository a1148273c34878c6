//! The branch that runs merge into, and what must hold of their pushes to it.

use std::collections::BTreeMap;

use hexfleet_kernel::attempt::Outcome;
use hexfleet_kernel::delivery::{Delivered, ForgeTask};
use hexfleet_kernel::{GitId, Signal};
use hexfleet_protocol::dispatch::AttemptRef;

use super::promises::{Breach, Promise, require};
use super::world::World;

#[derive(Default)]
pub(super) struct Origin {
    /// It counts the pushes so far, a colleague's too.
    tip: usize,
    /// The tip that each commit was merged with.
    commits: BTreeMap<GitId, usize>,
    pushes: BTreeMap<GitId, Push>,
}

struct Push {
    by: AttemptRef,
    /// A runner that is cut off works on, and nobody hears of what it pushes then.
    was_open: bool,
}

/// Does what a runner does at the forge, and fills in the outcome that it would report.
pub(super) fn perform(world: &mut World, by: AttemptRef, task: &ForgeTask, outcome: &mut Outcome) {
    match task {
        ForgeTask::Commit(spec) => {
            let tip: GitId = format!("c{:039x}", world.origin.commits.len()).parse().unwrap();
            world.origin.commits.insert(tip.clone(), world.origin.tip);
            let (branch, target, commit) = (spec.branch.clone(), "main".to_owned(), tip.clone());
            outcome.delivered = Some(Delivered::new(branch, commit, tip, target));
            // A colleague pushes while the checks run.
            if !world.is_calm && world.rng.u8(..4) == 0 {
                world.origin.tip += 1;
            }
        }
        ForgeTask::Publish(_, committed) => {
            let (was_open, origin) = (world.is_open(by), &mut world.origin);
            if origin.commits[&committed.tip] == origin.tip {
                origin.tip += 1;
                origin.pushes.insert(committed.tip.clone(), Push { by, was_open });
            }
            let merged = origin.pushes.contains_key(&committed.tip);
            if !merged {
                world.met.insert("a push race");
                outcome.verdict = Some(Signal::MOVED.to_owned());
            }
            let state = merged.then_some(hexfleet_kernel::delivery::PullState::Merged);
            outcome.delivered = Some(Delivered { merged, state, ..committed.clone() });
        }
        ForgeTask::Confirm(_, committed) => {
            world.met.insert("a look for a push in doubt");
            if world.origin.pushes.contains_key(&committed.tip) {
                outcome.delivered = Some(Delivered { merged: true, ..committed.clone() });
            }
        }
        ForgeTask::CheckAccess { .. } => {}
        ForgeTask::CatchUp { .. } => panic!("no simulated run follows a pull request"),
        ForgeTask::Comment { .. } | ForgeTask::ReportBlocked { .. } => {
            panic!("no simulated run has an issue")
        }
    }
}

pub(super) fn check(world: &World) -> Result<(), Breach> {
    let has_raced = world.met.contains("a push race");
    require(!(world.is_calm && has_raced), Promise::MergesTakeTurns, || {
        "the fleet's own deliveries raced for their target".to_owned()
    })?;
    for (&id, record) in &world.records {
        let run = record.run();
        let holds = |holds, how| require(holds, Promise::APushIsKnown, || format!("{id} {how}"));
        let mut pushes = world.origin.pushes.values().filter(|push| push.by.run == id);
        let push = pushes.next();
        holds(pushes.next().is_none(), "was merged twice")?;
        let is_there = |delivered: &Delivered| world.origin.pushes.contains_key(&delivered.tip);
        holds(run.delivered().is_none_or(is_there), "claims a push that never landed")?;
        if push.is_some_and(|push| push.was_open) {
            holds(run.may_have_pushed(), "does not know of its push")?;
            let parent = world.records[&run.spec().parent().unwrap()].run();
            let has_heard = parent.disposition().is_none() || parent.may_have_pushed();
            holds(has_heard, "has a parent that ended without word of its push")?;
        }
    }
    Ok(())
}
