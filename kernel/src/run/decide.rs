//! Hands each input to its transition, and collects the events that this decides.

use std::sync::Arc;

use super::transition::route::Next;
use super::{ChildWait, Conclusion, FoldError, Poll, Run, Shortfall};
use crate::text::MESSAGE_LIMIT;
use crate::{
    Allowance, Assignee, AttemptId, Balance, Disposition, Draw, Event, Loss, Move, Outcome,
    PlanError, Report, Roles, RunId, RunnerName, Scan, Signal, Timestamp, Usage,
};

const MAX_OPERATOR_TEXT: usize = 64 * MESSAGE_LIMIT;
/// Preset answers and refused plans take no time, so only `visits` would end a loop of them.
const MAX_EVENTS_AT_ONCE: usize = 2000;

/// Something that happened outside the kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    Assign {
        runner: RunnerName,
        assignee: Option<Assignee>,
    },
    /// The same, with what the budgets of the run's ancestors leave.
    AssignWithin {
        runner: RunnerName,
        assignee: Option<Assignee>,
        allowance: Allowance,
    },
    /// All that an open attempt has used so far.
    Spent {
        attempt: AttemptId,
        usage: Vec<Usage>,
        /// No later figure will come, so even a small step is worth an entry.
        is_last: bool,
    },
    /// An attempt's gateway wants more allowance, or gives some back.
    Draw {
        attempt: AttemptId,
        draw: Draw,
        /// Every budget that the attempt is under.
        balances: Vec<Balance>,
    },
    /// The family has spent all that it may, and this attempt is at work.
    StopForBudget(AttemptId),
    Report {
        attempt: AttemptId,
        runner: RunnerName,
        outcome: Box<Outcome>,
    },
    Lost {
        attempt: AttemptId,
        cause: Loss,
    },
    Observed(Box<Scan>),
    /// Time has passed.
    Tick,
    Steer(String),
    /// A steer that also reaches the agent at work, if there is one.
    SteerNow(String),
    Respond(String),
    /// An answer that picks one of the question's outcomes.
    Choose {
        outcome: Signal,
        text: String,
    },
    Award {
        points: u32,
        reason: Option<String>,
    },
    /// Lets the attempt in flight finish.
    Pause,
    /// Stops the attempt in flight, and pauses.
    Interrupt,
    Resume {
        roles: Option<Roles>,
        /// Each `KEY=VALUE` replaces a bound.
        budget: Vec<String>,
    },
    Cancel,
    /// Only for a run that has finished or is paused.
    Move(Box<Move>),
    /// Ends a paused run, which goes on at this fleet instead.
    Leave {
        fleet: String,
    },
    /// The parent pauses.
    Hold {
        interrupt: bool,
    },
    ChildEnded {
        child: RunId,
        report: Arc<Report>,
    },
    ChildWaits {
        child: RunId,
        wait: ChildWait,
    },
    /// What a poll of the followed pull request has done and found.
    Polled(Box<Poll>),
    ChildrenPaused,
    /// An ancestor's cap on spend is reached, with the figures.
    FamilySpent(String),
}

/// Why an input does not apply. Nothing is journaled.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("it has already ended ({0})")]
    Finished(Disposition),
    #[error("it does not wait for that")]
    NotWaiting,
    #[error("{0} is not open on that runner")]
    AttemptClosed(AttemptId),
    #[error("it has asked no question")]
    NoQuestion,
    #[error("it only follows its pull request, and its graph has no agent to tell")]
    NoAgent,
    #[error("it is still live")]
    NotPaused,
    #[error("the text is longer than 1 MiB; put it in a file, and name that")]
    TextTooLong,
    #[error("a steer with --now may have up to 16 KiB; put the text in a file, and name that")]
    SteerTooLong,
    #[error("its question needs one of the outcomes {0}")]
    NoSuchOutcome(String),
    #[error("its question has no outcomes to choose from")]
    NoOutcomes,
    #[error("the answer is empty")]
    EmptyAnswer,
    #[error("its last look takes `approved`, `abandon`, or a comment that says what to change")]
    UnclearLook,
    #[error("it has no agent to take a comment, so answer `approved` or `abandon`")]
    NoEditor,
    #[error("{0}")]
    BadBound(String),
    #[error("it keeps no trust ledger; `trust: true` in config gives later runs one")]
    NoLedger,
    #[error("{0}")]
    Withheld(Shortfall),
    #[error(
        "it is between a fork and its join, so it cannot leave its children; let it finish that, or cancel it"
    )]
    Forked,
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Inconsistent(#[from] FoldError),
}

/// Whether a step of a decision went through. Its events are in the [`Decision`].
pub(super) type Decided = Result<(), Rejection>;

/// Events, and the state that they lead to. Each is applied as it is added, so that the next rule
/// sees its effect.
pub(super) struct Decision {
    pub(super) run: Run,
    pub(super) now: Timestamp,
    pub(super) nonce: u32,
    pub(super) events: Vec<Event>,
}

impl Run {
    /// The events to journal, all or none. `nonce` must be a number that no agent can foresee.
    pub fn handle(
        &self,
        input: Input,
        now: Timestamp,
        nonce: u32,
    ) -> Result<Vec<Event>, Rejection> {
        if let Some(disposition) = self.disposition() {
            return match input {
                Input::Cancel | Input::Resume { .. } | Input::Tick => Ok(Vec::new()),
                Input::Move(moved) => Ok(vec![Event::Moved(moved)]),
                Input::Report { attempt, .. }
                | Input::Lost { attempt, .. }
                | Input::Draw { attempt, .. }
                | Input::Spent { attempt, .. } => Err(Rejection::AttemptClosed(attempt)),
                _ => Err(Rejection::Finished(disposition)),
            };
        }
        let mut decision = Decision { run: self.clone(), now, nonce, events: Vec::new() };
        decision.handle(input)?;
        decision.settle()
    }
}

impl Decision {
    fn handle(&mut self, input: Input) -> Decided {
        match input {
            Input::Steer(text)
            | Input::Respond(text)
            | Input::Choose { text, .. }
            | Input::Award { reason: Some(text), .. }
                if text.len() > MAX_OPERATOR_TEXT =>
            {
                Err(Rejection::TextTooLong)
            }
            Input::Assign { runner, assignee } => {
                self.assign(runner, assignee, Allowance::default())
            }
            Input::AssignWithin { runner, assignee, allowance } => {
                self.assign(runner, assignee, allowance)
            }
            Input::Spent { attempt, usage, is_last } => self.note_spend(attempt, usage, is_last),
            Input::Draw { attempt, draw, balances } => self.draw(attempt, draw, &balances),
            Input::StopForBudget(attempt) => self.stop_for_budget(attempt),
            Input::FamilySpent(why) => self.refuse_assignment(why),
            Input::Report { attempt, runner, outcome } => self.report(attempt, &runner, *outcome),
            Input::Lost { attempt, cause } => self.lose(attempt, cause),
            Input::Observed(scan) => self.scan(*scan),
            Input::Tick => self.tick(),
            Input::Steer(_) | Input::SteerNow(_)
                if self.run.is_following() && self.run.repairing_step().is_none() =>
            {
                Err(Rejection::NoAgent)
            }
            Input::Steer(text) => self.emit(Event::Steered { text, now: false, is_kept: false }),
            Input::SteerNow(text) => self.steer_now(text),
            Input::Respond(text) => self.respond(None, text),
            Input::Choose { outcome, text } => self.respond(Some(outcome), text),
            Input::Award { points, reason } => self.award(points, reason),
            Input::Pause => self.pause(),
            Input::Interrupt => self.interrupt(),
            Input::Hold { interrupt } => self.hold(interrupt),
            Input::ChildrenPaused => self.pause_with_children(),
            Input::Resume { roles, budget } => self.resume(roles, budget),
            Input::ChildWaits { child, wait } => self.note_wait(child, wait),
            Input::Polled(poll) => self.take_poll(*poll),
            Input::Cancel => self.cancel(),
            Input::Move(moved) => self.move_to_copy(moved),
            Input::Leave { fleet } => self.leave(&fleet),
            Input::ChildEnded { child, report } => self.end_child(child, report),
        }
    }

    pub(super) fn emit(&mut self, event: Event) -> Decided {
        self.run.apply(&event, self.now)?;
        self.events.push(event);
        Ok(())
    }

    /// Routes on until the run must wait for something.
    pub(super) fn settle(mut self) -> Result<Vec<Event>, Rejection> {
        loop {
            match self.run.next(self.nonce) {
                Next::Wait => return Ok(self.events),
                Next::Emit(Event::NodeEntered { .. }) if self.events.len() > MAX_EVENTS_AT_ONCE => {
                    let node = self.run.current();
                    let why =
                        format!("it goes round through `{node}` with no attempt and no question");
                    self.finish(Conclusion::new(Disposition::BudgetExhausted, why))?;
                }
                Next::Emit(event) => self.emit(event)?,
                Next::Finish(conclusion) => self.finish(conclusion)?,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_loop_that_waits_for_nothing_ends() {
        let nodes = PLANNED.replace("failed: a}", "failed: b}, budget: {visits: 4000000000}");
        let mut driver = Driver::new(&nodes, "");
        driver.report(planned(&json!([])), &[]).report(planned(&json!([])), &[]);
        assert_eq!(
            driver.run.why(),
            Some("it goes round through `b` with no attempt and no question")
        );
    }
}
