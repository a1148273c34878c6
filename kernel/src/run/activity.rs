//! What runs now, which is not always the current node.

use super::{Conclusion, Run, Trial};
use crate::{NodeId, NodeKind, Via};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Activity {
    /// The current node does its own work.
    Node,
    /// A runner finds out whether the delivery's logins will do, before the entry node runs.
    CheckingAccess,
    /// A repair fetches its pull request's branch, before any node runs.
    CatchingUp,
    /// A child merges the work of its needs, before its entry node runs.
    Inheriting,
    /// The work is accepted, and a child of this run delivers it.
    Delivering,
    /// The pull request is open. The run waits for its end, and has children repair it.
    Following,
    /// Commands run on a throwaway copy, and the current visit then goes on.
    Trying(Trial),
    /// The graph's `on_failure` agent works. The run then ends as given.
    Epilogue(Conclusion),
    /// A story tells its issue that it is blocked. The run then ends as given.
    Notifying(Conclusion),
    /// A delivery that was about to end as given first looks whether its push landed.
    ConfirmingPush(Conclusion),
}

/// What an attempt does. A runner does all but the first three itself, in no sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttemptKind {
    Agent,
    Command,
    Trial,
    Clone,
    /// Merges the work of the run's needs.
    Inherit,
    /// Merges the work of the run's children.
    Join,
    Commit,
    Publish,
    /// Looks whether a push landed.
    Confirm,
    /// Comments on a story's issue.
    Comment,
    CheckAccess,
    CatchUp,
}

impl Activity {
    /// That of a visit which was entered in this way.
    pub(super) fn of_visit(via: &Via) -> Self {
        match via {
            Via::Accepted => Self::Delivering,
            Via::Delivered => Self::Following,
            _ => Self::Node,
        }
    }
}

impl AttemptKind {
    pub fn is_sandboxed(self) -> bool {
        matches!(self, Self::Agent | Self::Command | Self::Trial)
    }

    pub fn is_merge(self) -> bool {
        matches!(self, Self::Inherit | Self::Join)
    }
}

impl Run {
    /// In a run that has ended, this is what it did last.
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    /// The kind of the open attempt, or of the next. Absent at a question and at a terminal.
    pub fn attempt_kind(&self) -> Option<AttemptKind> {
        Some(match self.activity {
            Activity::Node | Activity::Delivering | Activity::Epilogue(_) => match self.node().kind
            {
                NodeKind::Agent(_) => AttemptKind::Agent,
                NodeKind::Command(_) => AttemptKind::Command,
                NodeKind::Clone(_) => AttemptKind::Clone,
                NodeKind::Spawn(_) => AttemptKind::Join,
                NodeKind::Commit => AttemptKind::Commit,
                NodeKind::Publish => AttemptKind::Publish,
                NodeKind::Human(_) | NodeKind::Terminal(_) => return None,
            },
            Activity::Following => return None,
            Activity::CheckingAccess => AttemptKind::CheckAccess,
            Activity::CatchingUp => AttemptKind::CatchUp,
            Activity::Inheriting => AttemptKind::Inherit,
            Activity::Trying(_) => AttemptKind::Trial,
            Activity::Notifying(_) => AttemptKind::Comment,
            Activity::ConfirmingPush(_) => AttemptKind::Confirm,
        })
    }

    /// The step that the open attempt, or the next, is shown under. Two kinds belong to no node.
    pub fn attempt_node(&self) -> NodeId {
        match self.activity {
            Activity::CheckingAccess => "(access)".into(),
            Activity::CatchingUp => "(fetch)".into(),
            _ => self.current().clone(),
        }
    }

    /// Whether an agent works, now or next. Only agents spend, so a cap holds nothing else back.
    pub fn is_at_agent(&self) -> bool {
        self.attempt_kind() == Some(AttemptKind::Agent)
    }

    /// Whether all that is left of the run is to look whether its push landed.
    pub fn is_confirming_push(&self) -> bool {
        matches!(self.activity, Activity::ConfirmingPush(_)) && self.disposition().is_none()
    }

    /// Whether its ending is settled, and only one last activity comes before that.
    pub(super) fn is_ending(&self) -> bool {
        match self.activity {
            Activity::Node
            | Activity::CheckingAccess
            | Activity::CatchingUp
            | Activity::Inheriting
            | Activity::Delivering
            | Activity::Following
            | Activity::Trying(_) => false,
            Activity::Epilogue(_) | Activity::Notifying(_) | Activity::ConfirmingPush(_) => true,
        }
    }
}
