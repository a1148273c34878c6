//! Which runners would spare a run a cold start, and how long such a start takes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hexfleet_kernel::sandbox::CacheLine;
use hexfleet_kernel::{Incarnation, RunId};
use hexfleet_protocol::dispatch::Poll;

/// A runner that is warmer is preferred.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Warm {
    Not,
    Entry,
    Workspace,
}

/// What the runners' latest polls have listed.
#[derive(Default)]
pub(super) struct WarmIndex {
    workspaces: BTreeMap<RunId, BTreeSet<Incarnation>>,
    entries: BTreeMap<CacheLine, BTreeSet<Incarnation>>,
}

impl WarmIndex {
    pub(super) fn add(&mut self, poll: &Poll) {
        let runner = poll.offer.incarnation;
        for &run in &poll.warm {
            self.workspaces.entry(run).or_default().insert(runner);
        }
        for entry in &poll.warmth.entries {
            self.entries.entry(entry.line).or_default().insert(runner);
        }
    }

    pub(super) fn remove(&mut self, poll: &Poll) {
        fn strike<K: Ord>(
            index: &mut BTreeMap<K, BTreeSet<Incarnation>>,
            key: &K,
            runner: Incarnation,
        ) {
            if index.get_mut(key).is_some_and(|warm| warm.remove(&runner) && warm.is_empty()) {
                index.remove(key);
            }
        }
        let runner = poll.offer.incarnation;
        poll.warm.iter().for_each(|run| strike(&mut self.workspaces, run, runner));
        poll.warmth.entries.iter().for_each(|entry| strike(&mut self.entries, &entry.line, runner));
    }

    pub(super) fn with_workspace(&self, run: RunId) -> impl Iterator<Item = Incarnation> {
        self.workspaces.get(&run).into_iter().flatten().copied()
    }

    /// A runner that has both comes twice.
    pub(super) fn warm_for(
        &self,
        run: RunId,
        lines: &[CacheLine],
    ) -> impl Iterator<Item = (Warm, Incarnation)> {
        let with_entry = lines.iter().filter_map(|line| self.entries.get(line)).flatten();
        let with_workspace = self.with_workspace(run).map(|runner| (Warm::Workspace, runner));
        with_workspace.chain(with_entry.map(|&runner| (Warm::Entry, runner)))
    }
}

/// How long it took the runner of `poll` to get warm for the run.
pub(super) fn cold_start(poll: &Poll, run: RunId, lines: &[CacheLine]) -> Duration {
    let entry = poll.warmth.entries.iter().find(|entry| lines.contains(&entry.line));
    let of_entry = entry.map(|entry| Duration::from_millis(entry.view.cold_start_ms));
    of_entry.max(poll.warmth.cold_starts.get(&run).copied()).unwrap_or_default()
}
