//! Whether a delivery's push has landed. Once a push may have begun, the child that delivers does
//! not end until a runner has looked at origin, however else it is stopped.

use super::Run;
use crate::{Delivered, DeliveryMode, Disposition, Event, NodeKind, Outcome};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Push {
    /// None has begun, or the last is known not to have landed.
    NotLanded,
    /// The commit would have changed nothing.
    Needless,
    /// A runner was told to push, and has not said that it did.
    InDoubt,
    Landed,
}

impl Run {
    /// Whether all that is left of it is to look whether its push landed.
    pub fn is_confirming_push(&self) -> bool {
        self.plan.delivery_spec.is_some() && self.ending.is_some() && self.disposition().is_none()
    }

    /// What has reached origin, whatever the run's own end.
    pub fn delivered(&self) -> Option<&Delivered> {
        match self.push {
            Push::Landed => self.committed.as_ref().map(|(delivered, _)| delivered),
            _ => self.delivering_child()?.report()?.delivered.as_ref(),
        }
    }

    /// Whether to do its task again could deliver that twice.
    pub fn may_have_pushed(&self) -> bool {
        self.delivered().is_some() || self.is_push_in_doubt()
    }

    /// Whether it, or a child that has ended, began a push whose fate it does not know.
    pub fn is_push_in_doubt(&self) -> bool {
        let children = self.forks.iter().flat_map(|fork| &fork.children);
        self.push == Push::InDoubt
            || children.filter_map(|child| child.report()).any(|report| report.is_push_in_doubt)
    }

    /// Whether its push is in doubt, or has landed without the pull request that was to follow.
    pub(super) fn has_unfinished_push(&self) -> bool {
        self.is_push_in_doubt()
            || self.delivered().is_some_and(|delivered| !self.is_whole(delivered))
    }

    /// Whether `delivered` is all that this run's delivery, or that of its stories, was to do.
    pub(super) fn is_whole(&self, delivered: &Delivered) -> bool {
        let of_child =
            self.plan.delivery_spec.as_ref().map(|delivery_spec| &delivery_spec.delivery);
        let mode = of_child.or(self.plan.delivery.as_deref()).map(|delivery| delivery.mode);
        delivered.merged || delivered.pull_request.is_some() || mode == Some(DeliveryMode::Branch)
    }

    pub(super) fn found_nothing_to_deliver(&self) -> bool {
        let report = self.delivering_child().and_then(|child| child.report());
        self.push == Push::Needless || report.is_some_and(|report| report.is_unchanged)
    }

    pub(crate) fn doubt_about_push(&self) -> Option<String> {
        (self.push == Push::InDoubt).then(|| "its push may have landed".to_owned())
    }

    /// The fold's part, for an attempt that has run to its end.
    pub(super) fn note_push(&mut self, outcome: &Outcome) {
        match self.node().kind {
            NodeKind::Commit if outcome.is_unchanged => self.push = Push::Needless,
            NodeKind::Publish if outcome.verdict.is_none() && outcome.delivered.is_some() => {
                self.push = Push::Landed;
            }
            NodeKind::Publish => self.push = Push::NotLanded,
            _ => {}
        }
    }

    /// How the child that delivers ends, after its look at origin. It was about to end as given.
    pub(super) fn ending_after_look(&self, disposition: Disposition, why: Option<String>) -> Event {
        let remark = match (self.push, &self.committed) {
            (Push::Landed, Some((delivered, _))) => {
                if self.is_whole(delivered) {
                    return Event::RunFinished { disposition: Disposition::Succeeded, why: None };
                }
                format!("The branch {} was pushed, and has no pull request", delivered.branch)
            }
            (Push::InDoubt, Some((delivered, _))) => format!(
                "Whether its push landed is unknown; look for {:.12} on the branch {} at origin",
                delivered.tip, delivered.branch
            ),
            _ => return Event::RunFinished { disposition, why },
        };
        let why = why.map(|why| format!("{}. ", why.trim_end_matches('.'))).unwrap_or_default();
        Event::RunFinished { disposition, why: Some(why + &remark) }
    }
}
