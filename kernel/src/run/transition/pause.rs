//! A run pauses, at a person's word or with its parent, and is resumed.

use super::create::with_every_role;
use crate::run::Phase;
use crate::run::decide::{Decided, Decision};
use crate::{Event, FoldError, Plan, Rejection, Roles, Run, StopReason, Timestamp};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Pause {
    stage: Stage,
    /// The pause is that of the run's parent, and ends with that.
    pub(crate) is_parents: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Off,
    /// The attempt in flight, or the open children, have to stop first.
    Requested,
    On,
}

impl Pause {
    pub(crate) fn is_off(self) -> bool {
        self.stage == Stage::Off
    }

    pub(crate) fn request(&mut self) {
        self.stage = Stage::Requested;
    }

    pub(crate) fn lift(&mut self) {
        self.stage = Stage::Off;
    }
}

impl Decision {
    pub(crate) fn pause(&mut self) -> Decided {
        if !self.run.may_pause() {
            Ok(())
        } else if !self.run.is_busy() {
            self.emit(Event::Paused)
        } else if self.run.pause.is_off() {
            self.emit(Event::PauseRequested)
        } else {
            Ok(())
        }
    }

    pub(crate) fn interrupt(&mut self) -> Decided {
        self.pause()?;
        if self.run.is_pausing() { self.order_stop(StopReason::Interrupt) } else { Ok(()) }
    }

    pub(crate) fn hold(&mut self, interrupt: bool) -> Decided {
        // A pause that a person has asked of this run outlasts its parent's.
        if self.run.may_pause() && !self.run.is_pausing() {
            self.emit(Event::Held)?;
        }
        if interrupt { self.interrupt() } else { self.pause() }
    }

    pub(crate) fn pause_with_children(&mut self) -> Decided {
        if !self.run.is_pausing() || !self.run.has_open_children() {
            return Err(Rejection::NotWaiting);
        }
        self.emit(Event::Paused)
    }

    pub(crate) fn resume(&mut self, roles: Option<Roles>, budget: Vec<String>) -> Decided {
        // Whoever has topped a quota up need not wait for its reset.
        if self.run.deferral().is_some() {
            self.emit(Event::Paused)?;
        }
        if !self.run.is_paused() {
            return Err(Rejection::NotPaused);
        }
        let roles = roles.filter(|roles| *roles != self.run.plan.roles);
        if let Some(roles) = &roles {
            let plan = Plan { roles: roles.clone(), ..self.run.plan().clone() };
            plan.family()
                .try_for_each(|plan| Plan { prompt: Some(String::new()), ..plan }.check())?;
        }
        if !budget.is_empty() {
            self.run.plan().clone().set_budget(&budget).map_err(Rejection::BadBound)?;
            self.emit(Event::BudgetChanged { budget })?;
            self.run
                .plan()
                .graph
                .problems()
                .into_iter()
                .try_for_each(|problem| Err(Rejection::BadBound(problem.message)))?;
        }
        self.emit(Event::Resumed { roles })?;
        self.run.shortfall().map_or(Ok(()), |shortfall| Err(Rejection::Withheld(shortfall)))
    }
}

impl Run {
    pub fn is_paused(&self) -> bool {
        self.pause.stage == Stage::On
    }

    pub fn is_pausing(&self) -> bool {
        self.pause.stage == Stage::Requested
    }

    /// Whether the run's pause is its parent's.
    pub fn is_held(&self) -> bool {
        self.pause.is_parents
    }

    /// A look at origin is not put off, or the run could not say what it has delivered.
    fn may_pause(&self) -> bool {
        !self.is_paused() && !self.is_confirming_push()
    }

    pub(crate) fn record_pause(&mut self, at: Timestamp) {
        self.stop_waiting(at);
        self.pause.stage = Stage::On;
    }

    pub(crate) fn record_resume(
        &mut self,
        roles: Option<&Roles>,
        at: Timestamp,
    ) -> Result<(), FoldError> {
        if let Some(roles) = roles {
            self.plan = with_every_role(Plan { roles: roles.clone(), ..self.plan().clone() })?;
        }
        if let Phase::Ready { since } = &mut self.phase {
            *since = at;
        }
        self.pause = Pause::default();
        self.files.may_be_stale = true;
        if let Some(fork) = self.fork_mut() {
            fork.stop.take_if(|stop| *stop == StopReason::Interrupt);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn resume_takes_new_roles_only_if_the_graph_can_use_them() {
        let mut driver = Driver::new(ENDLESS, "");
        let mut roles = driver.feed(Input::Pause).run.plan().roles.clone();
        assert!(
            driver
                .try_feed(Input::Resume { roles: Some(Roles::new()), budget: Vec::new() })
                .is_err()
        );

        roles.get_mut("w").unwrap().worker.model = Some("large".to_owned());
        let intent = driver.feed(Input::Resume { roles: Some(roles), budget: Vec::new() }).assign();
        assert_eq!(intent.agent().unwrap().worker.model.as_deref(), Some("large"));
    }

    #[test]
    fn a_pause_that_a_person_asked_for_is_not_taken_over_by_the_parent() {
        for (first, is_held) in [(Input::Pause, false), (Input::Tick, true)] {
            let mut driver = Driver::new(ENDLESS, "");
            driver.assign();
            driver
                .feed(first)
                .feed(Input::Hold { interrupt: false })
                .report(said("VERDICT: again"), &[]);
            assert_eq!((driver.run.is_paused(), driver.run.is_held()), (true, is_held));
        }
    }
}
