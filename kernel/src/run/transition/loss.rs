//! An attempt is cut short through no fault of its work, and is repeated within bounds.
//!
//! A repeat needs no event: the visit is simply ready again.

use humantime::format_duration;

use crate::run::decide::{Decided, Decision};
use crate::run::{Conclusion, Phase, Setbacks};
use crate::{
    AttemptId, Disposition, End, Event, Loss, Place, Rejection, Run, RunnerName, StopReason,
    Timestamp, Usage,
};

/// How often one visit's attempt is repeated after a loss.
const MAX_LOSSES: usize = 3;
/// Runners that shut down in turn, as in a rolling upgrade, are not a fault. But it must end.
const MAX_HAND_BACKS: usize = 20;
/// A stream that stalls usually works the next time, but each try costs a whole idle bound.
const MAX_SILENCES: usize = 2;

impl Decision {
    pub(crate) fn lose(&mut self, attempt: AttemptId, cause: Loss) -> Decided {
        let open = self.run.open_attempt().filter(|open| open.id == attempt);
        let open = open.ok_or(Rejection::AttemptClosed(attempt))?;
        let (stop, usage) = (open.stop, open.usage_at_worst(open.usage.clone()));
        self.emit(Event::AttemptLost { attempt, cause, usage })?;
        if stop == Some(StopReason::Cancel) {
            return self.finish(self.run.cancellation());
        }
        self.repeat_or_give_up("its runner fell silent")
    }

    pub(super) fn repeat_or_give_up(&mut self, last_cause: &str) -> Decided {
        let Setbacks { lost_on, hand_backs, .. } = &self.run.visit.setbacks;
        if lost_on.len() <= MAX_LOSSES && *hand_backs <= MAX_HAND_BACKS {
            return Ok(());
        }
        let node = self.run.current();
        let tries = lost_on.len() + hand_backs;
        self.fail(format!("`{node}` was cut short {tries} times; the last time, {last_cause}"))
    }

    pub(super) fn repeat_after_silence(&mut self) -> Decided {
        let tries = self.run.visit.setbacks.silences;
        if tries <= MAX_SILENCES {
            return Ok(());
        }
        let node = self.run.current();
        let idle = format_duration(self.run.idle_bound().unwrap_or_default());
        let why = format!("`{node}` printed nothing for the `idle` bound of {idle}, {tries} times");
        self.finish(Conclusion::new(Disposition::TimedOut, why))
    }
}

impl Setbacks {
    pub(super) fn record(&mut self, end: &End, runner: RunnerName) {
        match end {
            End::HandedBack | End::OverBudget => self.hand_backs += 1,
            End::Silent => self.silences += 1,
            End::Abandoned { .. } => self.lost_on.push(runner),
            End::Completed
            | End::Failed { .. }
            | End::CouldNotStart { .. }
            | End::TimedOut
            | End::Limited { .. }
            | End::Stopped => {}
        }
    }
}

impl Run {
    /// The runners on which this visit's attempts were lost.
    pub fn lost_on(&self) -> &[RunnerName] {
        &self.visit.setbacks.lost_on
    }

    pub(crate) fn record_loss(
        &mut self,
        runner: RunnerName,
        cause: Loss,
        usage: &[Usage],
        at: Timestamp,
    ) {
        self.meter.record_usage(&self.visit.node, usage);
        if cause == Loss::LeaseLapsed {
            self.visit.setbacks.lost_on.push(runner);
        }
        self.files.may_be_stale = true;
        self.files.has_unseen_edits = self.spec.place != Place::Copy && self.trial().is_none();
        self.phase = Phase::Ready { since: at };
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_lost_attempt_is_repeated_three_times_and_spends_no_visit() {
        let mut survives = Driver::new(ONE_AGENT, "");
        survives.lose().lose().lose();
        let mut fails = survives.clone();

        assert_eq!(survives.assign().attempt, AttemptId(4));
        assert_eq!(survives.report(said("hi"), &[]).ending(), "succeeded");
        assert_eq!(
            fails.lose().ending(),
            "failed: `a` was cut short 4 times; the last time, its runner fell silent"
        );
    }

    #[test]
    fn an_attempt_that_is_handed_back_is_not_one_of_the_three() {
        let mut driver = Driver::new(ONE_AGENT, "");
        for _ in 0..10 {
            driver.report(Outcome::ended(End::Stopped), &[]);
        }
        assert_eq!(driver.lose().lose().lose().report(said("hi"), &[]).ending(), "succeeded");
    }

    #[test]
    fn silence_is_repeated_twice_and_then_named() {
        assert_eq!(Driver::new(ONE_AGENT, "").assign().agent().unwrap().idle, None);

        let mut driver = Driver::new(ONE_AGENT, "defaults: {budget: {idle: 90s}}");
        assert_eq!(driver.assign().agent().unwrap().idle, Some(90 * SECOND));
        let endings = [(); 3].map(|()| driver.report(Outcome::ended(End::Silent), &[]).ending());
        let named = "timed_out: `a` printed nothing for the `idle` bound of 1m 30s, 3 times";
        assert_eq!(endings, ["unfinished", "unfinished", named]);
    }
}
