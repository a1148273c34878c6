//! A run follows its pull request until that is merged or closed.
//!
//! A poller asks [`Run::poll_order`] what to do at the forge, and hands what it finds to
//! [`crate::Input::Polled`]. `due.rs` says what that calls for, and `repair.rs` has the child that
//! mends it. `bound.rs` ends a wait that has lasted too long. This file has the state, and what
//! the fold does with each event.

mod bound;
mod due;
mod polling;
mod question;
mod repair;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::polling::{Poll, PollOrder};
pub use self::view::FollowView;
use super::Run;
use crate::{
    Checkpoint, ChecksState, Delivered, GitId, PullState, PullStatus, Repair, ReviewReply,
    Timestamp, Unit,
};

/// Its JSON is a stored format: add to it, but change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum FollowEvent {
    Seen {
        status: Arc<PullStatus>,
    },
    /// It cannot be looked at for now.
    Unseen {
        why: String,
    },
    /// The time to follow is over, so the next look is the last.
    TimeRanOut,
    /// A child is to carry `repair` out. `nonce` marks the fences in its prompt.
    RepairBegan {
        repair: Arc<Repair>,
        nonce: u32,
    },
    /// That child has ended. `failure` says why it has mended nothing, if so.
    RepairEnded {
        /// What it has pushed.
        tip: Option<GitId>,
        /// It counts against `repairs`.
        is_counted: bool,
        failure: Option<String>,
        replies: Vec<ReviewReply>,
        /// The steers that are left for another repair.
        steers: Vec<String>,
    },
    /// The oldest `count` of the replies that were due are at the forge.
    Replied {
        count: usize,
    },
    /// A person has to say how to go on.
    Asked {
        why: String,
    },
    /// The question has lost its cause.
    Withdrawn,
    /// A person allows one more repair.
    Granted,
    /// A person has said that people will see to these causes.
    LeftToPeople {
        causes: Vec<String>,
    },
}

/// Checkpoints hold it, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Following {
    pub(super) delivered: Delivered,
    /// The target that the run was given. Someone may point the pull request at another.
    given_target: String,
    since: Timestamp,
    /// When the run noticed that its time to follow was over.
    overdue_since: Option<Timestamp>,
    /// Absent until the first look, and from the end of a repair until the next.
    status: Option<Arc<PullStatus>>,
    /// When CI was last given cause to start: by a new commit, or by the end of a draft.
    head_since: Timestamp,
    has_had_checks: bool,
    /// The commit that the last repair has pushed over, and when. A forge may go on showing that.
    replaced: Option<(GitId, Timestamp)>,
    trouble: Option<String>,
    /// How many reasons have been journaled since the last look.
    #[serde(default)]
    troubles: u32,
    repair: Option<Arc<Repair>>,
    repairs: u32,
    /// How often the target was merged in with no agent.
    updates: u32,
    /// What the last repair that succeeded has left for the next.
    pub(super) checkpoint: Option<Arc<Checkpoint>>,
    /// The causes that a repair has failed at, and why the last one did.
    tried: BTreeSet<String>,
    failure: Option<String>,
    left_to_people: BTreeSet<String>,
    /// The ids of the reviews that have had their repair.
    answered: BTreeSet<String>,
    /// Those among them for which nothing was changed, or of which the agent has declined a point.
    disputed: BTreeSet<String>,
    replies: Vec<ReviewReply>,
    question: Option<String>,
    is_granted: bool,
    /// A person has done more to the pull request than to approve or merge it.
    is_touched: bool,
}

impl Following {
    pub(super) fn new(delivered: Delivered, at: Timestamp) -> Self {
        Self {
            given_target: delivered.target.clone(),
            delivered,
            since: at,
            overdue_since: None,
            status: None,
            head_since: at,
            has_had_checks: false,
            replaced: None,
            trouble: None,
            troubles: 0,
            repair: None,
            repairs: 0,
            updates: 0,
            checkpoint: None,
            tried: BTreeSet::new(),
            failure: None,
            left_to_people: BTreeSet::new(),
            answered: BTreeSet::new(),
            disputed: BTreeSet::new(),
            replies: Vec::new(),
            question: None,
            is_granted: false,
            is_touched: false,
        }
    }

    /// What a retry keeps. Its bounds start afresh, and it takes a new look.
    pub(super) fn to_carry_on(&self) -> Self {
        Self {
            given_target: self.given_target.clone(),
            has_had_checks: self.has_had_checks,
            checkpoint: self.checkpoint.clone(),
            answered: self.answered.clone(),
            disputed: self.disputed.clone(),
            replies: self.replies.clone(),
            is_touched: self.is_touched,
            ..Self::new(self.delivered.clone(), self.since)
        }
    }

    pub(super) fn carried_on_at(self, at: Timestamp) -> Self {
        Self { since: at, ..self }
    }

    fn record_status(&mut self, status: &Arc<PullStatus>, at: Timestamp) {
        if self.status.as_ref().is_none_or(|last| last.head != status.head || last.is_draft) {
            self.head_since = at;
        }
        self.has_had_checks |= !matches!(status.checks, ChecksState::None | ChecksState::Expected);
        // A repair that is under way may just have pushed.
        let has_other_commits = status.head != self.delivered.tip && self.repair.is_none();
        self.is_touched |= has_other_commits || status.is_discussed || !status.requests.is_empty();
        let is_lost = status.is_branch_gone && status.state == PullState::Open;
        self.delivered.set_state(if is_lost { PullState::Closed } else { status.state });
        self.delivered.target.clone_from(&status.target);
        self.delivered.pull_request.iter_mut().for_each(|pull| pull.url.clone_from(&status.url));
        self.status = Some(Arc::clone(status));
        (self.trouble, self.troubles) = (None, 0);
    }
}

impl Run {
    /// `None` if `event` cannot happen now.
    pub(super) fn record_follow_event(&mut self, event: &FollowEvent, at: Timestamp) -> Option<()> {
        let following = self.following.as_deref_mut()?;
        match event {
            FollowEvent::Seen { status } => following.record_status(status, at),
            FollowEvent::Unseen { why } => {
                following.trouble = Some(why.clone());
                following.troubles += 1;
            }
            FollowEvent::TimeRanOut => following.overdue_since = Some(at),
            FollowEvent::RepairBegan { repair, nonce } => {
                following.repair = Some(Arc::clone(repair));
                (following.is_granted, following.overdue_since) = (false, None);
                following.is_touched |= !self.guidance.steers.is_empty();
                let earlier = self.forks.iter().filter(|fork| fork.node == self.visit.node).count();
                let unit = Unit::new(&format!("repair-{}", earlier + 1), String::new());
                self.record_fork(&[unit], *nonce);
            }
            FollowEvent::RepairEnded { tip, is_counted, failure, replies, steers } => {
                let repair = following.repair.take()?;
                let report = self.forks.last()?.children.first()?.report()?;
                let checkpoint = report.repair.as_ref().and_then(|told| told.checkpoint.clone());
                following.checkpoint = checkpoint.or(following.checkpoint.take());
                *(if *is_counted { &mut following.repairs } else { &mut following.updates }) += 1;
                following.failure.clone_from(failure);
                following.record_repair(&repair, tip.as_ref(), replies, at);
                self.guidance.steers.clone_from(steers);
                self.visit.is_forked = false;
            }
            FollowEvent::Replied { count } => {
                following.replies.drain(..following.replies.len().min(*count));
            }
            FollowEvent::Asked { why } => following.question = Some(why.clone()),
            FollowEvent::Withdrawn => self.record_end_of_question(at),
            FollowEvent::Granted => {
                (following.is_granted, following.is_touched) = (true, true);
                self.record_end_of_question(at);
            }
            FollowEvent::LeftToPeople { causes } => {
                following.left_to_people.extend(causes.iter().cloned());
                following.is_touched = true;
                self.guidance.steers.clear();
                self.record_end_of_question(at);
            }
        }
        Some(())
    }

    fn record_end_of_question(&mut self, at: Timestamp) {
        self.record_waking(at);
        self.following.iter_mut().for_each(|following| following.question = None);
    }

    /// Whether the run is at the node that follows, or has ended there.
    pub fn is_following(&self) -> bool {
        self.following.is_some()
    }

    pub(super) fn has_pull_request_ended(&self) -> bool {
        let status = self.following.as_ref().and_then(|following| following.status.as_ref());
        status.is_some_and(|status| status.has_ended())
    }
}

impl Following {
    fn record_repair(
        &mut self,
        repair: &Repair,
        tip: Option<&GitId>,
        replies: &[ReviewReply],
        at: Timestamp,
    ) {
        let disputes = replies.iter().filter(|reply| reply.commit.is_none() || reply.declines());
        self.disputed.extend(disputes.map(|reply| reply.review.clone()));
        self.answered.extend(replies.iter().map(|reply| reply.review.clone()));
        self.replies.extend_from_slice(replies);
        match tip {
            Some(tip) => {
                self.delivered.tip = tip.clone();
                self.replaced = Some((repair.head.clone(), at));
                self.tried.clear();
            }
            None if self.failure.is_none() => self.delivered.tip = repair.head.clone(),
            None => self.tried.extend(repair.causes()),
        }
        self.status.take_if(|status| !status.has_ended());
    }
}
