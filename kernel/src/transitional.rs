//! TRANSITIONAL: each item here says what its callers should use. Then delete the file.

use crate::run::{AttemptKind, Remedy};
use crate::{ChildAction, Input, Member, Relative, Run, RunLookup};

// TRANSITIONAL: `hexfleet_protocol::view::remedy::command`
pub(crate) fn command(remedy: Remedy<'_>) -> String {
    match remedy {
        Remedy::Apply(run) => format!("`hexfleet apply {run}`"),
        Remedy::Award { run, points } => format!("`hexfleet trust award {run} {points}`"),
        Remedy::Respond(run) => format!("`hexfleet respond {run}`"),
        Remedy::Resume(run) => format!("`hexfleet resume {run}`"),
    }
}

impl Run {
    // TRANSITIONAL: `run.handoff_page(children, Some(remedy::command))`
    pub fn handoff(&self, children: &[Member]) -> String {
        self.handoff_page(children, Some(command))
    }

    // TRANSITIONAL: `remedy::withheld(run)`
    pub fn withheld(&self) -> Option<String> {
        Some(self.shortfall()?.explain(command))
    }

    // TRANSITIONAL: `run.attempt_kind().is_some_and(AttemptKind::is_merge)`
    pub fn is_merging(&self) -> bool {
        self.attempt_kind().is_some_and(AttemptKind::is_merge)
    }

    // TRANSITIONAL: `!run.attempt_kind().is_some_and(AttemptKind::is_sandboxed)`
    pub fn is_at_task(&self) -> bool {
        !self.attempt_kind().is_some_and(AttemptKind::is_sandboxed)
    }

    // TRANSITIONAL: `run.family(lookup).child_actions()`
    pub fn child_actions(&self, lookup: &impl RunLookup) -> Vec<ChildAction> {
        self.family(lookup).child_actions()
    }

    // TRANSITIONAL: `run.family(lookup).within_budget(input)`
    pub fn within_family_budget(&self, input: Input, lookup: &impl RunLookup) -> Input {
        self.family(lookup).within_budget(input)
    }

    // TRANSITIONAL: `run.family(lookup).live_descendants()`
    pub fn live_descendants(&self, lookup: &impl RunLookup) -> Vec<Relative> {
        self.family(lookup).live_descendants()
    }

    // TRANSITIONAL: `run.family(lookup).members(remedy::command)`
    pub fn members(&self, lookup: &impl RunLookup) -> Vec<Member> {
        self.family(lookup).members(command)
    }
}
