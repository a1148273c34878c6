//! Where a run goes with no further input: along an edge, through acceptance, or to its end.

use std::sync::Arc;

use crate::run::decide::{Decided, Decision};
use crate::run::follow::Following;
use crate::run::{Activity, Conclusion, Phase, Trial, Visit};
use crate::{
    Ending, Event, FoldError, Human, NodeId, NodeKind, Purpose, Run, Signal, Timestamp, Via, text,
};

/// What follows from a run's state alone.
pub(crate) enum Next {
    /// Nothing does, so the run needs an input.
    Wait,
    Emit(Event),
    Finish(Conclusion),
}

impl Next {
    pub(crate) fn fail(why: String) -> Self {
        Self::Finish(Conclusion::failure(why))
    }
}

impl Decision {
    /// Ends the visit.
    pub(crate) fn signal(&mut self, signal: &str) -> Decided {
        self.emit(Event::Signalled { signal: signal.into() })
    }
}

impl Run {
    pub(crate) fn next(&self, nonce: u32) -> Next {
        match &self.phase {
            Phase::Asking { .. } if self.activity == Activity::Following => {
                self.next_while_following(nonce)
            }
            Phase::Attempting(_)
            | Phase::Asking { .. }
            | Phase::Deferred { .. }
            | Phase::Finished(_) => Next::Wait,
            Phase::Signalled(_) if self.is_paused() => Next::Wait,
            Phase::Signalled(signal) => self.follow(signal),
            Phase::Ready { .. } => self.next_stop().unwrap_or_else(|| self.next_in_activity(nonce)),
        }
    }

    /// What a cancellation, a pause or a lack of trust has the run do. Absent if none holds it up.
    fn next_stop(&self) -> Option<Next> {
        let once_idle = |next| Some(if self.is_busy() { Next::Wait } else { next });
        if self.is_cancelling() {
            once_idle(Next::Finish(self.cancellation()))
        } else if self.is_paused() {
            Some(Next::Wait)
        } else if self.is_pausing() {
            once_idle(Next::Emit(Event::Paused))
        } else if self.shortfall().is_none() {
            None
        } else if self.spec.lineage.is_some() && !self.is_held() {
            // Its parent then resumes it once it has the points.
            Some(Next::Emit(Event::Held))
        } else {
            Some(Next::Emit(if self.is_busy() { Event::PauseRequested } else { Event::Paused }))
        }
    }

    fn next_in_activity(&self, nonce: u32) -> Next {
        if self.wants_scan() {
            return Next::Wait;
        }
        match self.activity {
            Activity::Inheriting => self.within_budget(Next::Wait),
            Activity::Following => self.next_while_following(nonce),
            // The files may have been edited while the run waited for a person.
            Activity::Delivering if !self.visit.is_forked && !self.is_fit_to_deliver() => {
                self.accept(nonce)
            }
            Activity::Node | Activity::Delivering => self.next_at_node(nonce),
            Activity::CheckingAccess
            | Activity::CatchingUp
            | Activity::Trying(_)
            | Activity::Epilogue(_)
            | Activity::Notifying(_)
            | Activity::ConfirmingPush(_) => Next::Wait,
        }
    }

    fn next_at_node(&self, nonce: u32) -> Next {
        if let Some(signal) = self.overruling() {
            return Next::Emit(Event::Overruled { signal });
        }
        // An answer would be of no use to a run that has nothing left to spend on it.
        if let Some(next) = self.next_for_question(nonce) {
            return if self.plan.waits_for_answers { self.within_budget(next) } else { next };
        }
        match &self.node().kind {
            NodeKind::Terminal(Ending::Succeeded) => self.accept(nonce),
            NodeKind::Terminal(Ending::Failed) => Next::fail(self.reason_for_failure_terminal()),
            NodeKind::Spawn(spawn) => self.next_at_spawn(spawn, nonce),
            NodeKind::Human(Human { answer: Some(signal), .. }) => {
                self.within_budget(Next::Emit(Event::Signalled { signal: signal.clone() }))
            }
            NodeKind::Human(_) => self.within_budget(Next::Emit(Event::QuestionAsked { nonce })),
            NodeKind::Agent(_) => {
                let first =
                    self.recheck_before_review().or_else(|| self.context_event().map(Next::Emit));
                self.within_budget(first.unwrap_or(Next::Wait))
            }
            NodeKind::Command(_) if !self.visit.has_had_trial && self.kept_tests().is_some() => {
                self.within_budget(Next::trial(Trial::KeptTests))
            }
            NodeKind::Publish
                if !self.may_have_pushed()
                    && let Some(next) = self.next_for_counterexamples() =>
            {
                next
            }
            NodeKind::Command(_) | NodeKind::Clone(_) | NodeKind::Commit | NodeKind::Publish => {
                self.within_budget(Next::Wait)
            }
        }
    }

    fn within_budget(&self, next: Next) -> Next {
        self.exhausted_budget().map_or(next, Next::Finish)
    }

    /// Takes the edge for `signal`.
    fn follow(&self, signal: &Signal) -> Next {
        // The findings of a join come with its signal, so their checks are kept only now.
        if let Some(event) = self.checks_to_keep() {
            return Next::Emit(event);
        }
        if let Some(node) = self.node_that_follows(signal) {
            return Next::Emit(Event::NodeEntered { node: node.clone(), via: Via::Delivered });
        }
        let out_of_rounds = || self.out_of_rounds().filter(|_| self.node().output().is_none());
        let ending = self
            .conclusion_of_delivery(signal)
            .or_else(out_of_rounds)
            .or_else(|| self.dead_end(signal));
        match (ending, self.edge_for(signal)) {
            (None, Some(node)) => {
                let via = Via::Edge { from: self.current().clone(), signal: signal.clone() };
                Next::Emit(Event::NodeEntered { node: node.clone(), via })
            }
            (ending, _) => ending.map_or(Next::Wait, Next::Finish),
        }
    }

    fn edge_for(&self, signal: &Signal) -> Option<&NodeId> {
        self.node().on.get(if self.has_used_its_failures() {
            Signal::EXHAUSTED
        } else {
            signal.as_str()
        })
    }

    /// How the run ends, if `signal` has no edge or leads to a person who is not there.
    pub(crate) fn dead_end(&self, signal: &Signal) -> Option<Conclusion> {
        let from = self.current();
        let why = match self.edge_for(signal).map(|node| (node, &self.plan.graph.nodes[node].kind))
        {
            None if self.plan.graph.is_wave_check(from) => {
                let said = text::head_and_tail(self.outputs.results.get(from)?, 2048);
                format!(
                    "the units that it needs pass alone and fail together, so one of them has to need the other: {said}"
                )
            }
            None => format!(
                "`{from}` gave `{signal}`, and has no edge for that{}",
                self.cause_of(from, signal)
            ),
            Some((node, NodeKind::Human(Human { if_attended: true, answer: None, .. })))
                if !self.plan.waits_for_answers =>
            {
                format!(
                    "`{from}` gave `{signal}`, and nobody was there to answer `{node}`{}",
                    self.cause_of(from, signal)
                )
            }
            Some(_) => return None,
        };
        Some(Conclusion::failure(why))
    }

    fn accept(&self, nonce: u32) -> Next {
        let missing = self.missing_evidence();
        if !missing.is_empty() {
            let on_unmet = self.plan.graph.accept.on_unmet.as_ref();
            // A person's edit has come between, and a graph need not provide for that.
            let has_person_come =
                self.approval.is_given || self.is_retried_here() || self.purpose == Purpose::Repair;
            if on_unmet.is_none()
                && has_person_come
                && let Some(node) = self.first_without_evidence()
            {
                return Next::Emit(Event::NodeEntered { node: node.clone(), via: Via::Entry });
            }
            let Some(node) = on_unmet.cloned() else {
                return Next::fail(self.describe_missing_evidence());
            };
            return Next::Emit(Event::NodeEntered { node, via: Via::Unmet { missing } });
        }
        match self.still_violated() {
            Some(paths) => {
                self.object(format!("{paths} is still changed, which `protect` forbids"))
            }
            // The child that delivers has run its checks before it pushed.
            None if self.purpose == Purpose::Delivery => self.deliver_or_succeed(nonce),
            None => {
                self.next_for_counterexamples().unwrap_or_else(|| self.deliver_or_succeed(nonce))
            }
        }
    }

    /// Whether the run is a retry, and has yet to leave the step that it started at.
    fn is_retried_here(&self) -> bool {
        self.checkpoint.is_some() && self.last_visit.is_none()
    }

    /// Fails the run for `why`. A retry that meets an objection at once has its agent see to that,
    /// unless it is about a person's own edit of a protected file.
    pub(crate) fn object(&self, why: String) -> Next {
        let edited =
            self.work().map(|work| self.protected_among(&work.changes)).unwrap_or_default();
        match self.editing_step() {
            Some(node)
                if self.is_retried_here()
                    && (edited.is_empty() || self.still_violated().is_some()) =>
            {
                Next::Emit(Event::NodeEntered { node: node.clone(), via: Via::Objection { why } })
            }
            _ => Next::fail(why),
        }
    }

    pub(crate) fn reason_for_failure_terminal(&self) -> String {
        let id = self.current();
        let Via::Edge { from, signal } = &self.visit.via else {
            return format!("the run reached the failure terminal `{id}`");
        };
        let cause = self.cause_of(from, signal);
        format!("`{from}` gave `{signal}`, which leads to the failure terminal `{id}`{cause}")
    }

    /// What lies behind a failure of children or of a review, to follow a sentence about it.
    pub(crate) fn cause_of(&self, node: &NodeId, signal: &Signal) -> String {
        if signal.as_str() != Signal::FAILED {
            return String::new();
        }
        let mut cause =
            text::listed(self.outputs.blocking_of(node).iter().map(|found| &found.summary));
        if cause.is_none() && self.plan.graph.spawns().any(|(id, _)| id == node) {
            cause = self.join_failure(node);
        }
        cause.map(|cause| format!(": {}", text::head_and_tail(&cause, 1000))).unwrap_or_default()
    }

    pub(crate) fn record_entry(
        &mut self,
        id: &NodeId,
        via: &Via,
        at: Timestamp,
    ) -> Result<(), FoldError> {
        let graph = &self.plan.graph;
        let node = graph.nodes.get(id).ok_or_else(|| FoldError::UnknownNode(id.clone()))?;
        // Acceptance must judge the files as they are now.
        self.files.may_be_stale |= node.is_success() && !graph.accept.require.is_empty();
        self.record_visit(id);
        if *via == Via::Delivered && self.following.is_none() {
            let delivered = self.delivered().ok_or(FoldError::OutOfPlace("undelivered"))?;
            self.following = Some(Box::new(Following::new(delivered.clone(), at)));
        }
        if matches!(self.activity, Activity::Node | Activity::Delivering) {
            self.activity = Activity::of_visit(via);
        }
        let visit = Visit::new(id.clone(), via.clone());
        self.last_visit = Some(Arc::new(std::mem::replace(&mut self.visit, visit)));
        // A person bounds this loop.
        if let Via::Comment { .. } = via {
            self.start_bounds_afresh();
        }
        self.phase = Phase::Ready { since: at };
        Ok(())
    }

    pub(crate) fn record_signal(&mut self, signal: &Signal) {
        self.evidence.record_signal(&self.visit.node, signal);
        self.record_files_of_new_tests();
        self.record_failure_count(signal);
        self.record_signal_in_thread(signal);
        self.phase = Phase::Signalled(signal.clone());
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_dead_end_names_the_signal_and_the_findings_behind_it() {
        let review = "a: {agent: {prompt: p, output: findings}, on: {passed: end";
        for (rest, why) in [
            ("}}", "and has no edge for that"),
            (", failed: b}}, b: {terminal: failed}", "which leads to the failure terminal `b`"),
        ] {
            let ending = Driver::new(&format!("{review}{rest}"), "")
                .report(found(&["It leaks"]), &[])
                .ending();
            assert_eq!(ending, format!("failed: `a` gave `failed`, {why}: It leaks"));
        }
    }
}
