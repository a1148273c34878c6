//! Decides what an input adds to the journal.

use std::sync::Arc;

use super::{FoldError, Pause, Run};
use crate::sandbox::stays_inside;
use crate::text::{self, MESSAGE_LIMIT};
use crate::{
    Assignee, AttemptId, Disposition, Event, Loss, Move, Outcome, Plan, PlanError, Report, Roles,
    RunId, RunSpec, RunnerName, Scan, Signal, StopReason, Timestamp,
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
    #[error("it has asked no question; to guide its next agent, use `steer`")]
    NoQuestion,
    #[error("it is still live; to follow it, use `wait` or `logs --follow`")]
    NotPaused,
    #[error("the text is longer than 1 MiB; put it in a file, and name that")]
    TextTooLong,
    #[error("its question needs --outcome, with one of {0}")]
    NoSuchOutcome(String),
    #[error("its question has no outcomes to choose from; leave --outcome out")]
    NoOutcomes,
    #[error("it keeps no trust ledger; `trust: true` in config gives later runs one")]
    NoLedger,
    #[error("{0}")]
    Withheld(String),
    #[error(
        "it is between a fork and its join, so it cannot leave its children; let it finish that, or cancel it"
    )]
    Forked,
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Inconsistent(#[from] FoldError),
}

/// Events, and the state that they lead to. Each is applied as it is added, so that the next rule
/// sees its effect.
pub(super) struct Decision {
    pub(super) run: Run,
    pub(super) now: Timestamp,
    pub(super) nonce: u32,
    events: Vec<Event>,
}

impl Run {
    /// A journal's first decision. `nonce` is as for [`Self::handle`].
    pub fn create(spec: RunSpec, now: Timestamp, nonce: u32) -> Result<Vec<Event>, Rejection> {
        spec.plan.check()?;
        let is_folder = spec.prefix.ends_with('/') && stays_inside(&spec.prefix);
        if !spec.prefix.is_empty() && !is_folder {
            let problem =
                format!("the project's folder {:?} is not inside its repository", spec.prefix);
            return Err(PlanError::Invalid(problem).into());
        }
        let spec = Arc::new(spec);
        let run = Self::new(Arc::clone(&spec), now)?;
        Decision { run, now, nonce, events: vec![Event::RunCreated(spec)] }.settle()
    }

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
                Input::Report { attempt, .. } | Input::Lost { attempt, .. } => {
                    Err(Rejection::AttemptClosed(attempt))
                }
                _ => Err(Rejection::Finished(disposition)),
            };
        }
        let mut decision = Decision { run: self.clone(), now, nonce, events: Vec::new() };
        decision.handle(input)?;
        decision.settle()
    }
}

impl Decision {
    pub(super) fn emit(&mut self, event: Event) -> Result<(), Rejection> {
        let event = self.run.with_last_word(event);
        self.run.apply(&event, self.now)?;
        self.events.push(event);
        Ok(())
    }

    pub(super) fn finish(
        &mut self,
        disposition: Disposition,
        why: String,
    ) -> Result<(), Rejection> {
        self.emit(Event::RunFinished { disposition, why: Some(why) })
    }

    /// Routes on until the run must wait for something.
    fn settle(mut self) -> Result<Vec<Event>, Rejection> {
        while let Some(event) = self.run.next_move(self.nonce) {
            if self.events.len() > MAX_EVENTS_AT_ONCE && matches!(event, Event::NodeEntered { .. })
            {
                let why = format!(
                    "it goes round through `{}` with no attempt and no question",
                    self.run.current()
                );
                self.finish(Disposition::BudgetExhausted, why)?;
            } else {
                self.emit(event)?;
            }
        }
        Ok(self.events)
    }

    fn handle(&mut self, input: Input) -> Result<(), Rejection> {
        let run = &self.run;
        let open = run.open_attempt();
        match input {
            Input::Assign { runner, assignee } if run.wants_runner().is_some() => {
                let attempt = AttemptId(run.attempts + 1);
                self.emit(Event::AttemptAssigned { attempt, runner, assignee, nonce: self.nonce })
            }
            Input::Observed(scan) if run.wants_scan() => self.take_scan(*scan),
            Input::Assign { .. } | Input::Observed(_) => Err(Rejection::NotWaiting),

            // A runner that was cut off keeps working, so it may report after its lease lapsed.
            Input::Report { attempt, runner, outcome } => {
                match open.filter(|open| open.id == attempt && open.runner == runner) {
                    Some(open) => self.close_reported(attempt, open.stop, outcome),
                    None => Err(Rejection::AttemptClosed(attempt)),
                }
            }
            Input::Lost { attempt, cause } => match open.filter(|open| open.id == attempt) {
                Some(open) => self.close_lost(attempt, open.stop, cause),
                None => Err(Rejection::AttemptClosed(attempt)),
            },

            Input::Tick if run.deadline().is_none_or(|deadline| self.now < deadline) => Ok(()),
            Input::Tick if run.deferral().is_some() => self.emit(Event::Woken),
            Input::Tick if open.is_some() => self.order_stop(StopReason::Overdue),
            Input::Tick
                if run.human().is_some_and(|human| human.timeout.is_some())
                    && run.node().on.contains_key(Signal::TIMEOUT) =>
            {
                self.emit(Event::Woken)
                    .and_then(|()| self.emit(Event::Signalled { signal: Signal::TIMEOUT.into() }))
            }
            Input::Tick => {
                let why =
                    format!("nobody answered `{}` within {}", run.current(), run.bound_name());
                self.finish(Disposition::TimedOut, why)
            }

            Input::Steer(text)
            | Input::Respond(text)
            | Input::Choose { text, .. }
            | Input::Award { reason: Some(text), .. }
                if text.len() > MAX_OPERATOR_TEXT =>
            {
                Err(Rejection::TextTooLong)
            }
            Input::Steer(text) => self.emit(Event::Steered { text }),
            Input::Respond(text) => self.respond(None, text),
            Input::Choose { outcome, text } => self.respond(Some(outcome), text),
            Input::Award { .. } if run.trust.is_none() => Err(Rejection::NoLedger),
            Input::Award { points, reason } => self.emit(Event::TrustAwarded { points, reason }),

            Input::ChildEnded { child, report } => self.hear_of(child, report),
            Input::ChildrenPaused if run.is_pausing() && run.has_open_children() => {
                self.emit(Event::Paused)
            }
            Input::FamilySpent(why) if run.wants_runner().is_some() => {
                self.finish(Disposition::BudgetExhausted, why)
            }
            Input::ChildrenPaused | Input::FamilySpent(_) => Err(Rejection::NotWaiting),

            Input::Pause | Input::Interrupt | Input::Hold { .. }
                if run.is_paused() || run.is_confirming_push() =>
            {
                Ok(())
            }
            Input::Hold { interrupt } => {
                // A pause that a person has asked of this run outlasts its parent's.
                if !run.is_pausing() {
                    self.emit(Event::Held)?;
                }
                self.handle(if interrupt { Input::Interrupt } else { Input::Pause })
            }
            Input::Pause | Input::Interrupt if !run.is_busy() => self.emit(Event::Paused),
            Input::Pause => self.request_pause(),
            Input::Interrupt => {
                self.request_pause().and_then(|()| self.order_stop(StopReason::Interrupt))
            }

            // Whoever has topped a quota up need not wait for its reset.
            Input::Resume { .. } if run.deferral().is_some() => {
                self.emit(Event::Paused).and_then(|()| self.handle(input))
            }
            Input::Resume { .. } | Input::Move(_) | Input::Leave { .. } if !run.is_paused() => {
                Err(Rejection::NotPaused)
            }
            Input::Move(_) | Input::Leave { .. } if run.is_forked() => Err(Rejection::Forked),
            Input::Leave { fleet } => {
                self.finish(Disposition::Cancelled, format!("it has moved to the fleet at {fleet}"))
            }
            Input::Move(moved) => self.emit(Event::Moved(moved)),
            Input::Resume { roles } => {
                let roles = roles.filter(|roles| *roles != run.plan.roles);
                if let Some(roles) = &roles {
                    let plan = Plan { roles: roles.clone(), ..Plan::clone(&run.plan) };
                    plan.family().try_for_each(|plan| {
                        Plan { prompt: Some(String::new()), ..plan }.check()
                    })?;
                }
                self.emit(Event::Resumed { roles })?;
                self.run.withheld().map_or(Ok(()), |why| Err(Rejection::Withheld(why)))
            }

            // Only the runner's report closes the attempt, so the work done so far is kept.
            Input::Cancel if run.is_busy() => self.order_stop(StopReason::Cancel),
            Input::Cancel => self.finish_cancelled(),
        }
    }

    pub(super) fn finish_cancelled(&mut self) -> Result<(), Rejection> {
        self.emit(self.run.cancelled())
    }

    fn request_pause(&mut self) -> Result<(), Rejection> {
        if self.run.pause == Pause::No { self.emit(Event::PauseRequested) } else { Ok(()) }
    }

    fn order_stop(&mut self, reason: StopReason) -> Result<(), Rejection> {
        match self.run.open_attempt() {
            _ if self.run.stop_order() >= Some(reason) => Ok(()),
            Some(open) => self.emit(Event::StopOrdered { attempt: open.id, reason }),
            None => self.emit(Event::Recalled { reason }),
        }
    }

    /// A run that is paused at a question takes the answer too, and routes once it is resumed.
    fn respond(&mut self, chosen: Option<Signal>, text: String) -> Result<(), Rejection> {
        let human = self.run.question().and(self.run.human()).ok_or(Rejection::NoQuestion)?;
        let signal = match (&human.outcomes[..], &chosen) {
            ([], None) => human.choices(self.run.node()).next().ok_or(Rejection::NoQuestion)?,
            ([], Some(_)) => return Err(Rejection::NoOutcomes),
            (outcomes, _) => {
                let name = chosen.as_ref().map_or(text.trim(), Signal::as_str);
                let found =
                    outcomes.iter().find(|outcome| outcome.as_str().eq_ignore_ascii_case(name));
                found.ok_or_else(|| Rejection::NoSuchOutcome(text::some_of(outcomes)))?
            }
        };
        let (signal, text) =
            (signal.clone(), text::paragraphs([text::some_of(chosen.map(|_| signal)), text]));
        self.emit(Event::Answered { text })?;
        self.emit(Event::Signalled { signal })
    }
}

impl Run {
    /// Whether something is under way that has to stop before the run can.
    pub(super) fn is_busy(&self) -> bool {
        self.open_attempt().is_some() || self.has_open_children()
    }
}
