//! A run that waits for a runner gets one.

use crate::run::decide::{Decided, Decision};
use crate::run::{Activity, AttemptKind, Conclusion, Phase};
use crate::{
    Allowance, Assignee, AttemptId, Disposition, Event, OpenAttempt, Rejection, Run, RunnerName,
    Timestamp,
};

impl Decision {
    pub(crate) fn assign(
        &mut self,
        runner: RunnerName,
        assignee: Option<Assignee>,
        allowance: Allowance,
    ) -> Decided {
        self.run.wants_runner().ok_or(Rejection::NotWaiting)?;
        let attempt = if self.run.activity == Activity::CheckingAccess && !self.run.has_tried_access
        {
            AttemptId::ACCESS
        } else {
            AttemptId(self.run.attempts() + 1)
        };
        let keeps_steers = self.run.is_at_agent()
            && !self.run.guidance.steers.is_empty()
            && !self.run.may_edit(self.run.current());
        self.emit(Event::AttemptAssigned {
            attempt,
            runner,
            assignee,
            nonce: self.nonce,
            keeps_steers,
            allowance,
        })
    }

    /// Ends the run in place of an assignment, since its family has spent all that it may.
    pub(crate) fn refuse_assignment(&mut self, why: String) -> Decided {
        self.run.wants_runner().ok_or(Rejection::NotWaiting)?;
        self.finish(Conclusion::new(Disposition::BudgetExhausted, why))
    }
}

impl Run {
    /// Since when the run has waited for [`crate::Input::Assign`].
    pub fn wants_runner(&self) -> Option<Timestamp> {
        let Phase::Ready { since } = self.phase else { return None };
        let has_work = self.attempt_kind()? != AttemptKind::Join || self.wants_join();
        if has_work && self.pause.is_off() && !self.wants_scan() { Some(since) } else { None }
    }

    /// An attempt that begins with the guidance that the run has now.
    pub(crate) fn next_attempt(
        &self,
        id: AttemptId,
        runner: &RunnerName,
        at: Timestamp,
    ) -> OpenAttempt {
        OpenAttempt {
            id,
            runner: runner.clone(),
            assignee: None,
            assigned_at: at,
            stop: None,
            nonce: 0,
            keeps_steers: false,
            said: self.guidance.said.len(),
            steers: if self.is_at_agent() { self.guidance.steers.len() } else { 0 },
            live_steers: Vec::new(),
            allowance: Allowance::default(),
            usage: Vec::new(),
            grant: None,
            metered_at: at,
        }
    }

    pub(crate) fn record_assignment(&mut self, open: OpenAttempt) {
        if open.id == AttemptId::ACCESS {
            self.has_tried_access = true;
        } else {
            self.meter.attempts += 1;
        }
        if matches!(self.attempt_kind(), Some(AttemptKind::Publish | AttemptKind::Confirm)) {
            self.push.record_doubt();
        }
        self.phase = Phase::Attempting(Box::new(open));
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn only_a_run_that_waits_for_a_runner_gets_one_or_is_refused_one() {
        let mut busy = Driver::new(ONE_AGENT, "");
        let (mut waiting, mut paused) = (busy.clone(), busy.clone());
        busy.assign();
        paused.feed(Input::Pause);
        for mut driver in [busy, paused, Driver::new(QUESTION, "")] {
            let assign = Input::Assign { runner: RunnerName::local(), assignee: None };
            for input in [assign, Input::FamilySpent(String::new())] {
                assert_eq!(driver.try_feed(input), Err(Rejection::NotWaiting));
            }
        }
        assert_eq!(
            waiting.feed(Input::FamilySpent("no more".to_owned())).ending(),
            "budget_exhausted: no more"
        );
    }
}
