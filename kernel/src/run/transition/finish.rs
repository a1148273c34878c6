//! A run ends. First a graph's `on_failure` agent works, a blocked story tells its issue, and a push
//! in doubt is looked for.

use crate::run::decide::{Decided, Decision};
use crate::run::{Activity, Phase, Visit};
use crate::{Disposition, Event, Run, Timestamp};

/// How a run ends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conclusion {
    pub disposition: Disposition,
    /// Absent for a success.
    pub why: Option<String>,
}

impl Conclusion {
    pub(crate) const SUCCESS: Self = Self { disposition: Disposition::Succeeded, why: None };

    pub(crate) fn new(disposition: Disposition, why: String) -> Self {
        Self { disposition, why: Some(why) }
    }

    pub(crate) fn failure(why: String) -> Self {
        Self::new(Disposition::Failed, why)
    }
}

impl Decision {
    /// Ends the run, or begins the last activity that must come before its end.
    pub(crate) fn finish(&mut self, Conclusion { disposition, why }: Conclusion) -> Decided {
        if self.run.is_ending() {
            // However the last activity went, it does not change why the run ends.
            self.finish_as_settled()
        } else if self.run.activity == Activity::CheckingAccess && !self.run.push.is_in_doubt() {
            // No agent is paid to look back on a run that has not begun, and its issue is out of reach.
            self.emit(Event::RunFinished { disposition, why })
        } else if self.run.push.is_in_doubt() {
            self.emit(Event::ConfirmingPush { disposition, why })
        } else if let Some(node) =
            self.run.epilogue_before(disposition).filter(|_| self.run.following.is_none())
        {
            self.emit(Event::EpilogueBegan { node: node.clone(), disposition, why })
        } else if self.run.must_tell_issue(disposition) {
            self.emit(Event::Blocked { disposition, why })
        } else {
            self.emit(Event::RunFinished { disposition, why })
        }
    }

    pub(crate) fn fail(&mut self, why: String) -> Decided {
        self.finish(Conclusion::failure(why))
    }

    /// Ends a run whose last activity is over. Any other run goes on.
    pub(super) fn finish_as_settled(&mut self) -> Decided {
        let Conclusion { disposition, why } = match &self.run.activity {
            Activity::Notifying(settled) => settled.clone(),
            Activity::ConfirmingPush(settled) => self.run.conclusion_after_look(settled),
            Activity::Epilogue(settled) => {
                let settled = settled.clone();
                self.emit(Event::EpilogueEnded)?;
                return self.finish(settled);
            }
            Activity::Node
            | Activity::CheckingAccess
            | Activity::CatchingUp
            | Activity::Inheriting
            | Activity::Delivering
            | Activity::Following
            | Activity::Trying(_) => {
                return Ok(());
            }
        };
        self.emit(Event::RunFinished { disposition, why })
    }
}

impl Run {
    pub fn disposition(&self) -> Option<Disposition> {
        if let Phase::Finished(conclusion) = &self.phase {
            Some(conclusion.disposition)
        } else {
            None
        }
    }

    pub fn why(&self) -> Option<&str> {
        if let Phase::Finished(conclusion) = &self.phase { conclusion.why.as_deref() } else { None }
    }

    /// The activity starts a visit of its own, so that it has its own bounds on repeats.
    pub(crate) fn record_last_activity(&mut self, activity: Activity, at: Timestamp) {
        self.activity = activity;
        self.phase = Phase::Ready { since: at };
        self.visit = Visit::new(self.visit.node.clone(), self.visit.via.clone());
    }

    pub(crate) fn record_end(&mut self, conclusion: Conclusion, at: Timestamp) {
        self.stop_waiting(at);
        if conclusion.disposition != Disposition::Succeeded && !self.is_ending() {
            self.record_last_word();
        }
        self.pause.lift();
        self.phase = Phase::Finished(conclusion);
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_run_that_has_ended_ignores_repeats_and_refuses_the_rest() {
        let mut driver = Driver::new(ONE_AGENT, "");
        let entries = driver.report(said("Done."), &[]).journal.len();
        driver
            .feed(Input::Cancel)
            .feed(Input::Tick)
            .feed(Input::Resume { roles: None, budget: Vec::new() });
        assert_eq!((driver.journal.len(), driver.ending()), (entries, "succeeded".to_owned()));
        assert_eq!(driver.try_feed(Input::Pause), Err(Rejection::Finished(Disposition::Succeeded)));
    }
}
