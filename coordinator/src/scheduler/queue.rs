//! Every unfinished run, with the counts and orders that would otherwise take a look at them all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hexfleet_kernel::{BatchId, Incarnation, Person, RunId, Timestamp};
use uuid::Uuid;

use super::fairness::{Claim, Waiting};
use super::{Need, Tracked};

const FIRST: RunId = RunId(Uuid::nil());
const LAST: RunId = RunId(Uuid::max());

/// A run is changed by taking it out and putting it back, so nothing here can go stale.
#[derive(Default)]
pub(super) struct RunQueue {
    runs: BTreeMap<RunId, Tracked>,
    pub(super) people: BTreeMap<Person, Share>,
    pub(super) batches: BTreeMap<BatchId, Load>,
    held: BTreeSet<(Incarnation, RunId)>,
    /// Those that are under way to a merge, by repository and age.
    merging: BTreeSet<(String, Timestamp, RunId)>,
    /// These two leave out a run while an action for it is being journaled.
    renewals: BTreeSet<(Duration, RunId)>,
    deadlines: BTreeSet<(Timestamp, RunId)>,
}

#[derive(Default)]
pub(super) struct Share {
    unfinished: usize,
    pub(super) running: usize,
    lanes: Vec<Lane>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    unfinished: usize,
    pub(super) in_flight: usize,
    pub(super) under_way: usize,
}

/// Waiting runs that are so alike that if the first cannot start, none can. It is never empty.
type Lane = BTreeSet<(Reverse<i32>, Option<usize>, Timestamp, RunId)>;

impl Share {
    pub(super) fn waiting(&self) -> usize {
        self.lanes.iter().map(Lane::len).sum()
    }
}

impl RunQueue {
    pub(super) fn get(&self, id: RunId) -> Option<&Tracked> {
        self.runs.get(&id)
    }

    pub(super) fn held_by(&self, runner: Incarnation) -> impl Iterator<Item = (RunId, &Tracked)> {
        self.held.range((runner, FIRST)..=(runner, LAST)).map(|(_, id)| (*id, &self.runs[id]))
    }

    /// Oldest first.
    pub(super) fn merging_into(&self, repository: &str) -> impl Iterator<Item = &Tracked> {
        let [from, to] = [(0, FIRST), (u64::MAX, LAST)]
            .map(|(at, id)| (repository.to_owned(), Timestamp(at), id));
        self.merging.range(from..=to).map(|(.., id)| &self.runs[id])
    }

    pub(super) fn renewed_before(&self, time: Duration) -> impl Iterator<Item = RunId> {
        self.renewals.range(..(time, FIRST)).map(|(_, id)| *id)
    }

    pub(super) fn due_by(&self, now: Timestamp) -> impl Iterator<Item = RunId> {
        self.deadlines.range(..=(now, LAST)).map(|(_, id)| *id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = RunId> {
        self.runs.keys().copied()
    }

    pub(super) fn leased(&self) -> impl Iterator<Item = RunId> {
        self.runs.iter().filter(|(_, run)| matches!(run.need, Need::Lease(_))).map(|(id, _)| *id)
    }

    /// The first of each lane.
    fn heads<'a>(&'a self, share: &'a Share) -> impl Iterator<Item = Waiting<'a>> {
        share.lanes.iter().filter_map(|lane| self.waiting(lane.first()?.3))
    }

    pub(super) fn lanes<'a>(
        &'a self,
        share: &'a Share,
    ) -> impl Iterator<Item = impl Iterator<Item = Waiting<'a>>> {
        share.lanes.iter().map(|lane| lane.iter().filter_map(|(.., id)| self.waiting(*id)))
    }

    pub(super) fn all_waiting<'a>(&'a self, share: &'a Share) -> impl Iterator<Item = Waiting<'a>> {
        share.lanes.iter().flatten().filter_map(|(.., id)| self.waiting(*id))
    }

    fn waiting(&self, id: RunId) -> Option<Waiting<'_>> {
        self.runs.get(&id)?.waiting(id)
    }

    pub(super) fn take(&mut self, id: RunId) -> Option<Tracked> {
        self.runs.remove(&id).inspect(|tracked| self.enter(id, tracked, false))
    }

    pub(super) fn put(&mut self, id: RunId, tracked: Tracked) {
        self.enter(id, &tracked, true);
        self.runs.insert(id, tracked);
    }

    /// Adds it to everything but `runs`, or removes it from there.
    fn enter(&mut self, id: RunId, tracked: &Tracked, is_added: bool) {
        fn mark<T: Ord>(set: &mut BTreeSet<T>, item: Option<T>, is_added: bool) {
            item.map(|item| if is_added { set.insert(item) } else { set.remove(&item) });
        }
        let count = |sum: &mut usize, counts: bool| {
            *sum = if is_added { *sum + usize::from(counts) } else { *sum - usize::from(counts) };
        };
        mark(&mut self.held, tracked.holder.map(|runner| (runner, id)), is_added);
        if !tracked.acting {
            mark(&mut self.renewals, tracked.lease().map(|lease| (lease.renewed, id)), is_added);
            mark(&mut self.deadlines, tracked.deadline.map(|at| (at, id)), is_added);
        }
        let Some(claim @ Claim { owner, position, .. }) = &tracked.claim else { return };
        let (occupies, is_begun) = (tracked.occupies(), tracked.occupies() || claim.is_under_way);
        let merge = if is_begun { claim.merge.clone() } else { None };
        let merge = merge.map(|repository| (repository, claim.created_at, id));
        mark(&mut self.merging, merge, is_added);

        if let Some(position) = position {
            let load = self.batches.entry(position.id).or_default();
            count(&mut load.unfinished, true);
            count(&mut load.in_flight, occupies);
            count(&mut load.under_way, is_begun);
            if load.unfinished == 0 {
                self.batches.remove(&position.id);
            }
        }

        let mut share = self.people.remove(owner).unwrap_or_default();
        count(&mut share.unfinished, true);
        count(&mut share.running, occupies);
        if let Some(waiting) = tracked.waiting(id) {
            let place = (
                Reverse(claim.priority),
                position.map(|position| position.task),
                claim.created_at,
                id,
            );
            if is_added {
                let alike = self.heads(&share).position(|head| head.is_like(waiting));
                match alike {
                    Some(lane) => drop(share.lanes[lane].insert(place)),
                    None => share.lanes.push([place].into()),
                }
            } else {
                share.lanes.retain_mut(|lane| !(lane.remove(&place) && lane.is_empty()));
            }
        }
        if share.unfinished > 0 {
            self.people.insert(owner.clone(), share);
        }
    }
}
