//! A run is cancelled, and what it has under way is ordered to stop.

use crate::run::decide::{Decided, Decision};
use crate::run::{Conclusion, Phase};
use crate::{Disposition, Event, Run, StopReason};

impl Decision {
    /// Only the runner's report closes an attempt, so the work done so far is kept.
    pub(crate) fn cancel(&mut self) -> Decided {
        if self.run.is_busy() {
            self.order_stop(StopReason::Cancel)
        } else {
            self.finish(self.run.cancellation())
        }
    }

    /// Orders the open attempt to stop, or else the open children.
    pub(super) fn order_stop(&mut self, reason: StopReason) -> Decided {
        if self.run.stop_order() >= Some(reason) {
            return Ok(());
        }
        match self.run.open_attempt() {
            Some(open) => self.emit(Event::StopOrdered { attempt: open.id, reason }),
            None => self.emit(Event::Recalled { reason }),
        }
    }
}

impl Run {
    pub fn is_cancelling(&self) -> bool {
        self.stop_order() == Some(StopReason::Cancel) && self.disposition().is_none()
    }

    /// Whether something is under way that has to stop before the run can.
    pub(super) fn is_busy(&self) -> bool {
        self.open_attempt().is_some() || self.has_open_children()
    }

    pub(crate) fn stop_order(&self) -> Option<StopReason> {
        let for_children = self.fork().and_then(|(fork, _)| fork.stop);
        self.open_attempt().and_then(|open| open.stop).max(for_children)
    }

    /// How the run ends if it is cancelled now. That may have come too late for its push.
    pub(super) fn cancellation(&self) -> Conclusion {
        let mut why = format!("cancelled at `{}`", self.current());
        if self.has_reached_delivery() && self.following.is_none() && self.has_unfinished_push() {
            why = self.delivery_failure().unwrap_or(why);
        } else if let Some(delivered) = self.delivered() {
            why += &format!(", after it was delivered: {delivered}");
        }
        Conclusion::new(Disposition::Cancelled, why)
    }

    pub(crate) fn record_stop_order(&mut self, reason: StopReason) {
        if let Phase::Attempting(open) = &mut self.phase {
            open.stop = Some(reason);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn cancel_waits_for_the_report_and_then_wins() {
        let mut driver = Driver::new(ONE_AGENT, "");
        driver.assign();
        driver.feed(Input::Cancel).feed(Input::Interrupt);
        assert_eq!(driver.run.open_attempt().unwrap().stop, Some(StopReason::Cancel));
        assert_eq!(
            driver.report(said("finished anyway"), &[]).ending(),
            "cancelled: cancelled at `a`"
        );
    }
}
