//! A batch's canary, and its cap on open pull requests. Both hold tasks back before their runs are made.

use hexfleet_kernel::delivery::PullState;
use hexfleet_protocol::api::batches::Rollout;

use super::Batch;
use crate::runs::index::Index;

/// Where a task stands whose run has been made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Its pull request is open, or it may yet open one.
    Open,
    Merged,
    Unchanged,
    /// It has ended, and nothing of it will merge.
    Lost,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct RolloutGate {
    /// How many more runs may be made now.
    pub(super) room: usize,
    /// What the other tasks wait for, if there is no room.
    pub(super) waits_for: Option<String>,
    pub(super) is_canary_on: bool,
    /// Why the canary can no longer pass by itself.
    pub(super) canary_failure: Option<String>,
}

impl Batch {
    pub(super) fn rollout_gate(&self, index: &Index) -> RolloutGate {
        let stage = |run| {
            let summary = index.spend.summary(run)?;
            let change = summary.account.change.as_ref();
            let state = change.and_then(|change| change.delivered_now(&index.spend.endings)?.state);
            Some(match (state, summary.disposition) {
                (Some(PullState::Merged), _) => Stage::Merged,
                (Some(PullState::Open), _) | (_, None) => Stage::Open,
                _ if summary.is_unchanged => Stage::Unchanged,
                _ => Stage::Lost,
            })
        };
        let stages = self.runs().filter(|_| self.rollout != Rollout::default()).filter_map(stage);
        gate(self.rollout, &Vec::from_iter(stages), self.alias.as_str())
    }
}

/// A task that needed no change proves nothing, so the next takes its place in the canary.
fn gate(rollout: Rollout, stages: &[Stage], batch: &str) -> RolloutGate {
    let count = |stage| stages.iter().filter(|other| **other == stage).count();
    let (open, merged, lost) = (count(Stage::Open), count(Stage::Merged), count(Stage::Lost));
    let canary = rollout.canary.map(|size| size.get() as usize).filter(|&size| merged < size);
    let of_canary = canary.map(|size| size.saturating_sub(open + merged + lost));
    let of_cap = rollout.max_open.map(|cap| (cap.get() as usize).saturating_sub(open));
    let waits_for = match (canary, of_canary, of_cap) {
        (Some(size), Some(0), _) => Some(format!(
            "its canary, of which {merged} of {size} have merged; `batch resume {batch}` goes on without that"
        )),
        (_, _, Some(0)) => {
            Some(format!("one of its {open} open pull requests to end, as --max-open has it"))
        }
        _ => None,
    };
    RolloutGate {
        room: of_canary.into_iter().chain(of_cap).min().unwrap_or(usize::MAX),
        waits_for,
        is_canary_on: canary.is_some(),
        canary_failure: canary
            .filter(|_| of_canary == Some(0) && open == 0)
            .map(|size| format!("only {merged} of the {size} tasks of its canary have merged")),
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::Stage::{Lost, Merged, Open, Unchanged};
    use super::*;

    #[test]
    fn a_canary_holds_the_rest_and_a_cap_counts_what_may_yet_open() {
        let rollout = Rollout { canary: NonZeroU32::new(2), max_open: NonZeroU32::new(3) };
        for (stages, room, has_failed) in [
            (&[][..], 2, false),
            (&[Open, Merged], 0, false),
            (&[Unchanged, Merged], 1, false),
            (&[Lost, Open], 0, false),
            (&[Lost, Merged], 0, true),
            (&[Merged, Merged], 3, false),
            (&[Merged, Merged, Open, Lost, Open, Unchanged], 1, false),
            (&[Merged, Merged, Open, Open, Open], 0, false),
        ] {
            let gate = gate(rollout, stages, "b");
            assert_eq!(
                (gate.room, gate.canary_failure.is_some(), gate.waits_for.is_some()),
                (room, has_failed, room == 0),
                "{stages:?}"
            );
        }
    }
}
