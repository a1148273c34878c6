//! Time passes: a wait for a provider begins or ends, or a question or an attempt runs out of time.

use humantime::format_duration;

use crate::attempt::limit::LONGEST_WAIT;
use crate::run::decide::{Decided, Decision};
use crate::run::{Activity, Conclusion, Phase};
use crate::{
    Deferral, Disposition, Event, Limit, PREPARE_BOUND, Run, Signal, StopReason, Timestamp,
};

impl Decision {
    pub(crate) fn tick(&mut self) -> Decided {
        let run = &self.run;
        if run.deadline().is_none_or(|deadline| self.now < deadline) {
            Ok(())
        } else if run.activity == Activity::Following {
            self.pass_end_of_following()
        } else if run.deferral().is_some() {
            self.emit(Event::Woken)
        } else if run.open_attempt().is_some() {
            self.order_stop(StopReason::Overdue)
        } else if run.has_inquiry() {
            let unanswered = match run.visit.open_question() {
                Some(question) => {
                    format!("answered `{}` within seven days: {question}", run.current())
                }
                None => "took its last look within seven days".to_owned(),
            };
            self.finish(Conclusion::new(Disposition::TimedOut, format!("nobody {unanswered}")))
        } else if run.question_timeout().is_some() && run.node().on.contains_key(Signal::TIMEOUT) {
            self.emit(Event::Woken)?;
            self.signal(Signal::TIMEOUT)
        } else {
            let why = format!("nobody answered `{}` within {}", run.current(), run.bound_name());
            self.finish(Conclusion::new(Disposition::TimedOut, why))
        }
    }

    /// Has the visit wait for a provider's limit to pass.
    pub(super) fn defer(
        &mut self,
        limit: Limit,
        resets_at: Option<Timestamp>,
        reason: &str,
    ) -> Decided {
        let run = &self.run;
        // A run that is about to pause or to end has nothing to wait for.
        if run.is_pausing() || (!run.is_ending() && run.exhausted_budget().is_some()) {
            return Ok(());
        }
        if let Some(until) = run.visit.setbacks.patience.wake_time(self.now, resets_at) {
            return self.emit(Event::Deferred(Deferral { limit, until }));
        }
        let node = run.current();
        let waited = format_duration(LONGEST_WAIT);
        let why = format!("`{node}` waited {waited} for its provider's {limit} to pass: {reason}");
        self.finish(Conclusion::new(Disposition::TimedOut, why))
    }
}

impl Run {
    /// When [`crate::Input::Tick`] will next have something to do.
    pub fn deadline(&self) -> Option<Timestamp> {
        match &self.phase {
            Phase::Asking { .. } | Phase::Ready { .. } if self.activity == Activity::Following => {
                self.end_of_following()
            }
            Phase::Asking { since, .. } => Some(*since + self.bound()),
            Phase::Deferred { deferral, .. } => Some(deferral.until),
            // Allows for preparing, and as long again for storing the results.
            Phase::Attempting(open) if open.stop.is_none() => {
                Some(open.assigned_at + self.bound() + PREPARE_BOUND * 2)
            }
            Phase::Attempting(_)
            | Phase::Ready { .. }
            | Phase::Signalled(_)
            | Phase::Finished(_) => None,
        }
    }

    pub fn deferral(&self) -> Option<Deferral> {
        if let Phase::Deferred { deferral, .. } = self.phase { Some(deferral) } else { None }
    }

    pub(crate) fn record_deferral(&mut self, deferral: Deferral, at: Timestamp) {
        self.visit.setbacks.patience.deferrals += 1;
        self.phase = Phase::Deferred { since: at, deferral };
    }

    /// The user may have edited the checkout during the wait.
    pub(crate) fn record_waking(&mut self, at: Timestamp) {
        self.stop_waiting(at);
        self.files.may_be_stale = true;
    }

    /// A wait for a person counts against `elapsed`, unless it has a `timeout` of its own. A wait
    /// for a provider counts against the visit's patience.
    pub(super) fn stop_waiting(&mut self, at: Timestamp) {
        match self.phase {
            Phase::Asking { .. } if self.question_timeout().is_some() => {}
            Phase::Asking { since, .. } => self.meter.record_time(at.since(since)),
            Phase::Deferred { since, .. } => {
                let waited = &mut self.visit.setbacks.patience.waited;
                *waited = waited.saturating_add(at.since(since));
            }
            Phase::Ready { .. }
            | Phase::Attempting(_)
            | Phase::Signalled(_)
            | Phase::Finished(_) => return,
        }
        self.phase = Phase::Ready { since: at };
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    impl Driver {
        fn wait_left(&self) -> Duration {
            self.run.deferral().unwrap().until.since(self.now)
        }
    }

    #[test]
    fn a_limit_spends_neither_a_visit_nor_time_and_ends_at_the_reset() {
        let mut driver = Driver::new(ONE_AGENT, "defaults: {budget: {elapsed: 1s}}");
        driver.report(limited(Some(Timestamp(0) + DAY)), &[]).pass(DAY - SECOND);
        assert_eq!((driver.wait_left(), driver.run.wants_runner()), (SECOND, None));
        assert_eq!(driver.pass(SECOND).report(said("ok"), &[]).ending(), "succeeded");
    }

    #[test]
    fn the_back_off_doubles_up_to_a_ceiling_and_ends_after_seven_days() {
        let (mut driver, mut waits) = (Driver::new(ONE_AGENT, ""), Vec::new());
        // A reset time that is long past must not make a busy loop.
        while driver.report(limited(Some(Timestamp(0))), &[]).run.disposition().is_none() {
            waits.push(driver.wait_left().as_secs());
            driver.pass(driver.wait_left());
        }
        assert_eq!(waits[..10], [5, 10, 20, 40, 80, 160, 320, 640, 900, 900]);
        assert_eq!(waits.iter().sum::<u64>(), 7 * DAY.as_secs());
        assert_eq!(
            driver.ending(),
            "timed_out: `a` waited 7days for its provider's spent quota to pass: no more"
        );
    }

    #[test]
    fn a_wait_can_be_cut_short_paused_or_cancelled() {
        let mut waiting = Driver::new(ONE_AGENT, "");
        waiting.report(limited(Some(Timestamp(u64::MAX))), &[]);
        assert_eq!(waiting.wait_left(), 7 * DAY);

        assert!(
            waiting
                .clone()
                .feed(Input::Resume { roles: None, budget: Vec::new() })
                .run
                .wants_runner()
                .is_some()
        );
        assert!(waiting.clone().feed(Input::Pause).pass(8 * DAY).run.is_paused());
        assert_eq!(waiting.feed(Input::Cancel).ending(), "cancelled: cancelled at `a`");
    }

    #[test]
    fn an_overdue_attempt_is_ordered_to_stop_but_judged_by_its_own_clock() {
        let mut driver = Driver::new(ONE_AGENT, "defaults: {budget: {attempt: 2s}}");
        driver.assign();
        assert_eq!(driver.pass(PREPARE_BOUND).run.open_attempt().unwrap().stop, None);
        assert_eq!(
            driver.pass(2 * PREPARE_BOUND).run.open_attempt().unwrap().stop,
            Some(StopReason::Overdue)
        );

        let ending =
            |end, ran| driver.clone().report(Outcome { end, ran, ..said("hi") }, &[]).ending();
        assert_eq!(ending(End::Completed, SECOND), "succeeded");
        assert_eq!(ending(End::Stopped, SECOND), "unfinished");
        assert_eq!(
            ending(End::Stopped, 2 * SECOND),
            "timed_out: `a` did not finish within the `attempt` bound of 2s"
        );
    }
}
