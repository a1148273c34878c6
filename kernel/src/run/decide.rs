//! Decides what an input adds to the journal.

use std::sync::Arc;

use super::{FoldError, Pause, Run};
use crate::sandbox::stays_inside;
use crate::{
    Assignee, AttemptId, Change, Disposition, Event, Files, Loss, Move, Outcome, Plan, PlanError,
    Roles, RunSpec, RunnerName, StopReason, Timestamp, text::MESSAGE_LIMIT,
};

const MAX_OPERATOR_TEXT: usize = 64 * MESSAGE_LIMIT;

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
    Observed {
        files: Files,
        changes: Vec<Change>,
    },
    /// Time has passed.
    Tick,
    Steer(String),
    Respond(String),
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
            self.emit(event)?;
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
            Input::Observed { files, changes } if run.wants_scan() => {
                self.emit(Event::FilesObserved { files, changes })
            }
            Input::Assign { .. } | Input::Observed { .. } => Err(Rejection::NotWaiting),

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
            Input::Tick => {
                let why =
                    format!("nobody answered `{}` within {}", run.current(), run.bound_name());
                self.finish(Disposition::TimedOut, why)
            }

            Input::Steer(text) | Input::Respond(text) if text.len() > MAX_OPERATOR_TEXT => {
                Err(Rejection::TextTooLong)
            }
            Input::Steer(text) => self.emit(Event::Steered { text }),
            Input::Respond(text) => self.respond(text),

            Input::Pause | Input::Interrupt if run.is_paused() => Ok(()),
            Input::Pause | Input::Interrupt if open.is_none() => self.emit(Event::Paused),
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
            Input::Leave { fleet } => {
                self.finish(Disposition::Cancelled, format!("it has moved to the fleet at {fleet}"))
            }
            Input::Move(moved) => self.emit(Event::Moved(moved)),
            Input::Resume { roles } => {
                let roles = roles.filter(|roles| *roles != run.plan.roles);
                if let Some(roles) = &roles {
                    Plan { roles: roles.clone(), ..Plan::clone(&run.plan) }.check()?;
                }
                self.emit(Event::Resumed { roles })
            }

            // Only the runner's report closes the attempt, so the work done so far is kept.
            Input::Cancel if open.is_some() => self.order_stop(StopReason::Cancel),
            Input::Cancel => self.finish_cancelled(),
        }
    }

    pub(super) fn finish_cancelled(&mut self) -> Result<(), Rejection> {
        self.finish(Disposition::Cancelled, format!("cancelled at `{}`", self.run.current()))
    }

    fn request_pause(&mut self) -> Result<(), Rejection> {
        if self.run.pause == Pause::No { self.emit(Event::PauseRequested) } else { Ok(()) }
    }

    fn order_stop(&mut self, reason: StopReason) -> Result<(), Rejection> {
        match self.run.open_attempt().filter(|open| open.stop < Some(reason)) {
            Some(open) => self.emit(Event::StopOrdered { attempt: open.id, reason }),
            None => Ok(()),
        }
    }

    /// A run that is paused at a question takes the answer too, and routes once it is resumed.
    fn respond(&mut self, text: String) -> Result<(), Rejection> {
        let run = &self.run;
        match run.question().and(run.node().on.keys().next().cloned()) {
            Some(signal) => {
                self.emit(Event::Answered { text })?;
                self.emit(Event::Signalled { signal })
            }
            None => Err(Rejection::NoQuestion),
        }
    }
}
