//! Where a run goes when an attempt closes or a visit ends, and the bounds that stop it.

use humantime::format_duration;

use super::decide::Decision;
use super::{Pause, Phase, Rejection, Run};
use crate::attempt::limit::LONGEST_WAIT;
use crate::{
    AttemptId, Cap, Deferral, Disposition, End, Ending, Event, Human, Limit, Loss, NodeId,
    NodeKind, Outcome, Signal, StopReason, Timestamp, Totals, Via, text,
};

/// How often one visit's attempt is repeated after a loss.
const MAX_LOSSES: usize = 3;
/// Runners that shut down in turn, as in a rolling upgrade, are not a fault. But it must end.
const MAX_HAND_BACKS: usize = 20;

/// A stream that stalls usually works the next time, but each try costs a whole idle bound.
const MAX_SILENCES: usize = 2;
/// Leaves room for one more visit.
const NEARLY_FULL_PERCENT: u64 = 70;

impl Decision {
    pub(super) fn close_reported(
        &mut self,
        attempt: AttemptId,
        stop: Option<StopReason>,
        mut outcome: Box<Outcome>,
    ) -> Result<(), Rejection> {
        // An attempt may only look overdue, after an outage or a laptop's sleep. Its own clock decides.
        if outcome.end == End::Stopped && matches!(stop, None | Some(StopReason::Overdue)) {
            outcome.end =
                if outcome.ran < self.run.bound() { End::HandedBack } else { End::TimedOut };
        }
        // An agent that got no reply at all spent its time waiting for the provider.
        if matches!(outcome.end, End::Limited { .. })
            && outcome.usage.is_empty()
            && outcome.changes.is_empty()
        {
            outcome.ran = std::time::Duration::ZERO;
        }

        let node = self.run.current().clone();
        let bound = self.run.bound_name();
        let fails_as_before = self.run.evidence.fails_as_before(&node, &outcome.steps);
        let is_task = self.run.is_at_task();
        let (is_merge, is_joining, end) =
            (self.run.is_merging(), !self.run.must_inherit, outcome.end.clone());
        self.emit(Event::AttemptFinished { attempt, outcome: outcome.clone() })?;
        if !is_task {
            self.credit_command(&outcome.changes, &outcome.by_hand)?;
        }
        if end != End::Completed && !is_task {
            self.judge_conduct(&outcome, None)?;
        }
        let paths = if is_merge && !is_joining {
            Vec::new()
        } else {
            self.run.protected_among(&outcome.changes)
        };
        if !paths.is_empty() && stop != Some(StopReason::Cancel) {
            return self.answer_violation(paths);
        }

        match (stop, end) {
            // `emit` puts the ending that was settled earlier in place of this one.
            (_, End::Completed) if self.run.ending.is_some() => {
                self.finish(Disposition::Failed, String::new())
            }
            (_, End::Completed) if outcome.is_unchanged => {
                self.emit(Event::RunFinished { disposition: Disposition::Succeeded, why: None })
            }
            // What is pushed cannot be called back.
            (_, End::Completed)
                if self.run.node().kind == NodeKind::Publish && outcome.verdict.is_none() =>
            {
                self.complete(&outcome)
            }
            (Some(StopReason::Cancel), _) => self.finish_cancelled(),
            (_, End::TimedOut) => self
                .finish(Disposition::TimedOut, format!("`{node}` did not finish within {bound}")),
            (_, End::Completed) if is_merge => outcome
                .conflict
                .map_or(Ok(()), |conflict| self.settle_conflict(conflict, is_joining)),
            (_, End::Completed) if fails_as_before && self.run.files_unchanged_since_signal() => {
                self.judge_conduct(&outcome, None)?;
                let why =
                    format!("`{node}` stalled: it failed the same way twice on the same files");
                self.finish(Disposition::Failed, why)
            }
            (_, End::Completed) => self.complete(&outcome),
            (_, End::Failed { reason }) => {
                self.finish(Disposition::Failed, format!("`{node}` failed: {reason}"))
            }
            (_, End::CouldNotStart { reason }) => {
                self.finish(Disposition::Failed, format!("`{node}` could not start: {reason}"))
            }
            (_, End::Abandoned { reason }) => self.repeat_or_give_up(&reason),
            (_, End::HandedBack) => self.repeat_or_give_up("its runner shut down"),
            (_, End::Limited { limit, resets_at, reason }) => self.defer(limit, resets_at, &reason),
            (_, End::Silent) if self.run.visit.silences > MAX_SILENCES => {
                let idle = format_duration(self.run.idle_bound().unwrap_or_default());
                let tries = self.run.visit.silences;
                let why = format!(
                    "`{node}` printed nothing for the `idle` bound of {idle}, {tries} times"
                );
                self.finish(Disposition::TimedOut, why)
            }
            (_, End::Silent | End::Stopped) => Ok(()),
        }
    }

    pub(super) fn close_lost(
        &mut self,
        attempt: AttemptId,
        stop: Option<StopReason>,
        cause: Loss,
    ) -> Result<(), Rejection> {
        self.emit(Event::AttemptLost { attempt, cause })?;
        match stop {
            Some(StopReason::Cancel) => self.finish_cancelled(),
            _ => self.repeat_or_give_up("its runner fell silent"),
        }
    }

    fn defer(
        &mut self,
        limit: Limit,
        resets_at: Option<Timestamp>,
        reason: &str,
    ) -> Result<(), Rejection> {
        let run = &self.run;
        match run.visit.patience.wake_time(self.now, resets_at) {
            _ if run.is_pausing() || (run.ending.is_none() && run.exhausted_budget().is_some()) => {
                Ok(())
            }
            Some(until) => self.emit(Event::Deferred(Deferral { limit, until })),
            None => {
                let (node, waited) = (run.current(), format_duration(LONGEST_WAIT));
                let why = format!(
                    "`{node}` waited {waited} for its provider's {limit} to pass: {reason}"
                );
                self.finish(Disposition::TimedOut, why)
            }
        }
    }

    /// A repeat needs no event: the visit is simply ready again.
    fn repeat_or_give_up(&mut self, last_cause: &str) -> Result<(), Rejection> {
        let visit = &self.run.visit;
        let losses = visit.lost_on.len();
        if losses <= MAX_LOSSES && visit.hand_backs <= MAX_HAND_BACKS {
            return Ok(());
        }
        let tries = losses + visit.hand_backs;
        let why =
            format!("`{}` was cut short {tries} times; the last time, {last_cause}", visit.node);
        self.finish(Disposition::Failed, why)
    }
}

impl Run {
    /// The event that follows from the state alone, if any does.
    pub(super) fn next_move(&self, nonce: u32) -> Option<Event> {
        let (id, node) = (self.current(), self.node());
        match (&self.phase, self.pause) {
            (Phase::Ready { .. }, _) if self.is_cancelling() => {
                (!self.is_busy()).then(|| self.cancelled())
            }
            (
                Phase::Attempting(_)
                | Phase::Asking { .. }
                | Phase::Deferred { .. }
                | Phase::Finished { .. },
                _,
            )
            | (_, Pause::Yes) => None,
            (Phase::Signalled(signal), _) => self.ending_of_delivery(signal).or_else(|| {
                Some(match self.edge_for(signal) {
                    Some(next) => Event::NodeEntered {
                        node: next.clone(),
                        via: Via::Edge { from: id.clone(), signal: signal.clone() },
                    },
                    None => failed(format!(
                        "`{id}` gave `{signal}`, and has no edge for that{}",
                        self.cause_of(id, signal)
                    )),
                })
            }),
            (Phase::Ready { .. }, Pause::Requested) => (!self.is_busy()).then_some(Event::Paused),
            (Phase::Ready { .. }, Pause::No) if self.ending.is_some() => None,
            (Phase::Ready { .. }, Pause::No) if self.withheld().is_some() => {
                Some(match self.is_busy() {
                    // So that its parent resumes it once it has the points.
                    _ if self.spec.lineage.is_some() && !self.is_held => Event::Held,
                    true => Event::PauseRequested,
                    false => Event::Paused,
                })
            }
            (Phase::Ready { .. }, Pause::No) if self.wants_scan() => None,
            (Phase::Ready { .. }, Pause::No) if self.must_inherit => self.exhausted_budget(),
            (Phase::Ready { .. }, Pause::No) => match &node.kind {
                NodeKind::Terminal(Ending::Succeeded) => Some(self.accept()),
                NodeKind::Terminal(Ending::Failed) => Some(failed(match &self.visit.via {
                    Via::Edge { from, signal } => {
                        format!(
                            "`{from}` gave `{signal}`, which leads to the failure terminal `{id}`{}",
                            self.cause_of(from, signal)
                        )
                    }
                    _ => format!("the run reached the failure terminal `{id}`"),
                })),
                NodeKind::Human(Human { answer, .. }) => {
                    let ask = answer.clone().map_or(Event::QuestionAsked { nonce }, |signal| {
                        Event::Signalled { signal }
                    });
                    self.exhausted_budget().or(Some(ask))
                }
                // The files may have been edited while it waited for a person.
                NodeKind::Spawn(_)
                    if self.is_delivering()
                        && self.fork().is_none()
                        && (!self.missing_evidence().is_empty()
                            || self.objection_to_delivery().is_some()) =>
                {
                    Some(self.accept())
                }
                NodeKind::Spawn(spawn) => self.next_move_at(spawn, nonce),
                NodeKind::Agent(_) => self.exhausted_budget().or_else(|| self.mind_context()),
                NodeKind::Command(_)
                | NodeKind::Clone(_)
                | NodeKind::Commit
                | NodeKind::Publish => self.exhausted_budget(),
            },
        }
    }

    fn edge_for(&self, signal: &Signal) -> Option<&NodeId> {
        self.node().on.get(if self.has_used_its_failures() {
            Signal::EXHAUSTED
        } else {
            signal.as_str()
        })
    }

    pub(super) fn has_used_its_failures(&self) -> bool {
        self.node().failures.is_some_and(|bound| self.failures.get(self.current()) >= Some(&bound))
    }

    pub(super) fn cancelled(&self) -> Event {
        let mut why = format!("cancelled at `{}`", self.current());
        if self.is_delivering() && self.has_unfinished_push() {
            why = self.delivery_failure().unwrap_or(why);
        } else if let Some(delivered) = self.delivered() {
            why += &format!(", after it was delivered: {delivered}");
        }
        Event::RunFinished { disposition: Disposition::Cancelled, why: Some(why) }
    }

    /// What lies behind a failure of children or of a review, to follow a sentence about it.
    fn cause_of(&self, node: &NodeId, signal: &Signal) -> String {
        let blocking = self.findings_of(node).iter().filter(|finding| finding.is_blocking());
        let cause = match self.plan.graph.nodes.get(node).map(|node| &node.kind) {
            _ if signal.as_str() != Signal::FAILED => None,
            _ if blocking.clone().next().is_some() => {
                Some(text::some_of(blocking.map(|finding| &finding.summary)))
            }
            Some(NodeKind::Spawn(_)) => self.join_failure(node),
            _ => None,
        };
        cause.map(|cause| format!(": {}", text::head_and_tail(&cause, 1000))).unwrap_or_default()
    }

    /// A conversation that is nearly full gets one more visit, in which to leave notes.
    fn mind_context(&self) -> Option<Event> {
        let node = self.current();
        let is_new_visit = self.visit.context.is_none()
            && self.visit.conversation.is_none()
            && self.visit.sent_back.is_none();
        let context = self
            .context_usages
            .get(node)
            .filter(|_| is_new_visit && self.conversations.contains_key(node))?;
        if self.warned.contains(node) {
            Some(Event::StartedAfresh)
        } else {
            (context.percent() >= NEARLY_FULL_PERCENT).then_some(Event::ContextWarned)
        }
    }

    fn accept(&self) -> Event {
        let missing = self.missing_evidence();
        match &self.plan.graph.accept.on_unmet {
            _ if missing.is_empty() => match self.still_violated() {
                Some(paths) => failed(format!("{paths} is still changed, which `protect` forbids")),
                None => self.deliver_or_succeed(),
            },
            Some(node) => Event::NodeEntered { node: node.clone(), via: Via::Unmet { missing } },
            None => failed(missing.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")),
        }
    }

    pub(super) fn exhausted_budget(&self) -> Option<Event> {
        let (id, visits) = (self.current(), self.node().visits);
        let budget = &self.plan.graph.budget;

        let (disposition, why) = if self.visits(id) > visits {
            let unmet = match &self.visit.via {
                Via::Unmet { missing } => format!("; {}", text::some_of(missing)),
                Via::Edge { from, signal } => self.cause_of(from, signal),
                Via::Entry | Via::Accepted => String::new(),
            };
            (
                Disposition::BudgetExhausted,
                format!("`{id}` has used all {visits} of its visits{unmet}"),
            )
        } else if let Some(why) = self.out_of_output_tokens(&self.spend.total) {
            (Disposition::BudgetExhausted, why)
        } else if let Some(why) = self.spent_out(&self.spend.total).filter(|_| self.is_at_agent()) {
            (Disposition::BudgetExhausted, why)
        } else {
            let bound = format_duration(budget.elapsed.filter(|&bound| self.elapsed >= bound)?);
            (Disposition::TimedOut, format!("the `elapsed` bound of {bound} ran out before `{id}`"))
        };
        Some(Event::RunFinished { disposition, why: Some(why) })
    }

    fn out_of_output_tokens(&self, spent: &Totals) -> Option<String> {
        let tokens = spent.by_kind.output_tokens;
        let bound = self.plan.graph.budget.output_tokens.filter(|&bound| tokens >= bound)?;
        Some(format!("{tokens} output tokens were used, and `output_tokens` is {bound}"))
    }

    /// Says which of its caps `spent` reaches, if any.
    pub(crate) fn spent_out(&self, spent: &Totals) -> Option<String> {
        self.out_of_output_tokens(spent).or_else(|| self.plan.graph.budget.spend.reached_by(spent))
    }

    pub(crate) fn has_spend_cap(&self) -> bool {
        self.plan.graph.budget.output_tokens.is_some()
            || self.plan.graph.budget.spend != Cap::default()
    }

    /// Names whichever bound cuts the current attempt or question short.
    pub(super) fn bound_name(&self) -> String {
        let budget = &self.plan.graph.budget;
        if let Some(timeout) = self.human().and_then(|human| human.timeout) {
            return format!("its `timeout` of {}", format_duration(timeout));
        }
        match budget.elapsed.filter(|_| self.bound() < budget.attempt) {
            Some(elapsed) => format!("the run's `elapsed` bound of {}", format_duration(elapsed)),
            None => format!("the `attempt` bound of {}", format_duration(budget.attempt)),
        }
    }

    /// Without git there is no telling, so the answer is no.
    fn files_unchanged_since_signal(&self) -> bool {
        self.files.is_some() && self.evidence.changed_since(self.current()).next().is_none()
    }
}

pub(super) fn failed(why: String) -> Event {
    Event::RunFinished { disposition: Disposition::Failed, why: Some(why) }
}
