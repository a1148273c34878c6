//! A runner's side of the protocol: which attempts it holds, and what each answer means for them.
//! It is pure, so a simulation runs the very same logic.
//!
//! An attempt is held from its assignment until its report has a final [`Receipt`].

use std::collections::{BTreeMap, VecDeque};

use hexfleet_engine::Safeguard;
use hexfleet_protocol::dispatch::{Assignment, AttemptRef, Held, Orders, Receipt, Stage};

/// A repeated assignment follows its original within moments.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Holdings {
    held: BTreeMap<AttemptRef, Stage>,
    seen: VecDeque<AttemptRef>,
}

#[derive(Debug)]
pub enum RunnerAction {
    Start(Assignment),
    /// End it, and report what it has done.
    Stop(AttemptRef),
    /// End it. Its report will be refused, so its work need not be recorded.
    Discard(AttemptRef),
}

impl Holdings {
    /// For the next poll, which renews their leases.
    pub fn held(&self) -> Vec<Held> {
        self.held
            .iter()
            .map(|(&id, stage)| Held { id, stage: stage.clone(), steers: None, draw: None })
            .collect()
    }

    pub fn handle_orders(&mut self, orders: &Orders) -> Vec<RunnerAction> {
        let mut actions = Vec::new();
        for assignment in &orders.start {
            if self.take(assignment.id) || !Safeguard::IgnoringRepeatedAssignments.is_on() {
                actions.push(RunnerAction::Start(assignment.clone()));
            }
        }
        let stops = orders.stop.iter().map(|&id| (id, RunnerAction::Stop(id)));
        for (id, action) in
            stops.chain(orders.discard.iter().map(|&id| (id, RunnerAction::Discard(id))))
        {
            if let Some(stage @ Stage::Working) = self.held.get_mut(&id) {
                *stage = Stage::Stopping;
                actions.push(action);
            }
        }
        actions
    }

    /// A report is ready to send. It may be one that an earlier incarnation left on disk.
    pub fn handle_report(&mut self, id: AttemptRef) {
        self.take(id);
        self.held.insert(id, Stage::Reporting { obstacle: None });
    }

    pub fn handle_obstacle(&mut self, id: AttemptRef, why: String) {
        if let Some(Stage::Reporting { obstacle }) = self.held.get_mut(&id) {
            *obstacle = Some(why);
        }
    }

    /// Returns whether to send the report again.
    pub fn handle_receipt(&mut self, id: AttemptRef, receipt: Option<&Receipt>) -> bool {
        if receipt.is_some_and(Receipt::is_final) {
            self.held.remove(&id);
        }
        self.held.contains_key(&id) && Safeguard::ResendingReports.is_on()
    }

    /// Returns whether it is new.
    fn take(&mut self, id: AttemptRef) -> bool {
        if self.held.contains_key(&id) || self.seen.contains(&id) {
            return false;
        }
        self.seen.push_front(id);
        self.seen.truncate(REMEMBERED);
        self.held.insert(id, Stage::Working);
        true
    }
}
