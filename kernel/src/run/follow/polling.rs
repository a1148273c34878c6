//! What a poller is to do at the forge, and what the run makes of that.

use std::sync::Arc;
use std::time::Duration;

use super::FollowEvent;
use crate::run::Activity;
use crate::run::decide::{Decided, Decision};
use crate::{Delivered, Event, PullStatus, Rejection, ReviewReply, Run, Timestamp};

/// How long after a push a forge may still show the commit before it.
const FORGE_LAG: Duration = Duration::from_secs(60);
/// An outage may read otherwise at each try, so only a few of its reasons are journaled, and those apart.
const MAX_TROUBLES: u32 = 10;
const BETWEEN_TROUBLES: Duration = Duration::from_secs(10);

/// One round of a poller's work. Each part is safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PollOrder {
    pub delivered: Delivered,
    /// To post before anything else, in order.
    pub replies: Vec<ReviewReply>,
    /// The last look that the run knows of.
    pub known: Option<Arc<PullStatus>>,
    /// Merge the pull request, if it is still as `known` has it.
    pub may_merge: bool,
    /// A repair is under way, so all that matters is whether the pull request has ended.
    pub is_under_repair: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Poll {
    /// The replies that are at the forge now.
    pub replied: Vec<ReviewReply>,
    /// What it has seen, or else why it could not look.
    pub status: Result<PullStatus, String>,
}

impl Run {
    /// Absent unless the run follows a pull request, and is not paused or ending.
    pub fn poll_order(&self, now: Timestamp) -> Option<PollOrder> {
        let following = self.following.as_ref().filter(|_| self.wants_poll())?;
        Some(PollOrder {
            delivered: following.delivered.clone(),
            replies: following.replies.clone(),
            known: following.status.clone(),
            may_merge: self.status_to_merge(now).is_some(),
            is_under_repair: following.repair.is_some(),
        })
    }

    /// Whether the run follows its pull request, and no repair is under way.
    pub fn only_waits_for_forge(&self) -> bool {
        self.wants_poll() && !self.visit.is_forked
    }

    pub fn wants_poll(&self) -> bool {
        self.activity == Activity::Following
            && self.disposition().is_none()
            && !self.is_paused()
            && !self.has_pull_request_ended()
    }
}

impl Decision {
    pub(crate) fn take_poll(&mut self, Poll { replied, status }: Poll) -> Decided {
        let following = self.run.following.as_ref().filter(|_| self.run.wants_poll());
        let following = following.ok_or(Rejection::NotWaiting)?;
        let count = following.replies.iter().take_while(|reply| replied.contains(reply)).count();
        let has_looked = status.is_ok();
        let news = match status {
            Err(why) => {
                let is_news = following.trouble.as_ref().is_none_or(|known| {
                    *known != why
                        && following.troubles < MAX_TROUBLES
                        && self.now.since(self.run.updated_at()) >= BETWEEN_TROUBLES
                });
                is_news.then_some(FollowEvent::Unseen { why })
            }
            Ok(status) => {
                let is_stale = following.replaced.as_ref().is_some_and(|(head, at)| {
                    *head == status.head && self.now.since(*at) < FORGE_LAG
                });
                let is_known =
                    following.status.as_deref() == Some(&status) && following.trouble.is_none();
                let matters =
                    status.has_ended() || (following.repair.is_none() && !is_stale && !is_known);
                matters.then(|| FollowEvent::Seen { status: Arc::new(status) })
            }
        };
        let replied = (count > 0).then_some(FollowEvent::Replied { count });
        for event in replied.into_iter().chain(news) {
            self.emit(Event::PullRequest(event))?;
        }
        if has_looked && self.run.wants_final_poll() { self.leave_open() } else { Ok(()) }
    }
}
