//! Ends a run whose time to follow is over. The pull request may have merged while the run was
//! paused or nobody polled, so it gets one more look first.

use std::time::Duration;

use humantime::format_duration;

use super::FollowEvent;
use crate::run::Conclusion;
use crate::run::decide::{Decided, Decision};
use crate::{Disposition, Event, Run, Timestamp};

const DEFAULT_WAIT: Duration = Duration::from_secs(14 * 24 * 60 * 60);
/// A forge that stays away must not keep the run open.
const WAIT_FOR_FINAL_POLL: Duration = Duration::from_secs(10 * 60);

impl Run {
    fn longest_wait(&self) -> Duration {
        self.plan.graph.budget.follow.unwrap_or(DEFAULT_WAIT)
    }

    /// When the wait ends, and after that the wait for its final poll. A repair that has begun is
    /// seen through.
    pub(crate) fn end_of_following(&self) -> Option<Timestamp> {
        let following =
            self.following.as_ref().filter(|_| self.pause.is_off() && !self.visit.is_forked)?;
        Some(match following.overdue_since {
            Some(since) => since + WAIT_FOR_FINAL_POLL,
            None => following.since + self.longest_wait(),
        })
    }

    /// Whether the next look at the pull request ends the run.
    pub fn wants_final_poll(&self) -> bool {
        self.only_waits_for_forge()
            && self.following.as_ref().is_some_and(|following| following.overdue_since.is_some())
    }
}

impl Decision {
    /// [`Run::end_of_following`] has come.
    pub(crate) fn pass_end_of_following(&mut self) -> Decided {
        if !self.run.wants_final_poll() {
            return self.emit(Event::PullRequest(FollowEvent::TimeRanOut));
        }
        let wait = format_duration(self.run.longest_wait());
        self.stop_following(&format!("was not seen to merge within {wait}"))
    }

    /// The final poll has found the pull request open.
    pub(super) fn leave_open(&mut self) -> Decided {
        let wait = format_duration(self.run.longest_wait());
        self.stop_following(&format!("is not merged after {wait}, and stays open"))
    }

    fn stop_following(&mut self, fate: &str) -> Decided {
        let url = self.run.following.as_ref().map_or("", |following| following.url());
        let awaited = self.run.awaited_at_forge().map(|what| format!("; it waited for {what}"));
        let why = format!("its pull request {url} {fate}{}", awaited.unwrap_or_default());
        self.finish(Conclusion::new(Disposition::TimedOut, why))
    }
}
