//! What an attempt gave, by the kind of its work. An [`Outcome`] has the fields of all kinds side
//! by side, since it is a stored format, and the kernel reads those only through here.

use crate::run::AttemptKind;
use crate::{
    CaughtUp, Conflict, ContextUsage, Conversation, Delivered, End, Files, Outcome, Signal,
    StepResult,
};

pub(crate) enum AttemptResult<'a> {
    Agent(Reply<'a>),
    Command(Checks<'a>),
    Trial(&'a [StepResult]),
    Merge(Option<&'a Conflict>),
    /// The logins of the delivery will do, or may.
    AccessChecked,
    CaughtUp(&'a CaughtUp),
    /// The commit to deliver, and its files.
    Committed(&'a Delivered, &'a Files),
    /// The commit would change nothing at origin, so none was made.
    NothingToCommit,
    Pushed(&'a Delivered),
    /// Someone else pushed to the target first, so the merge has to be made anew.
    TargetMoved,
    /// A look at origin has shown that the push did not land.
    NotPushed,
    /// A clone and a comment give nothing of their own, and nor does a delivery's step that was cut short.
    Nothing,
}

/// What an agent said, and what its runner found out about that. See [`Outcome`] for each field.
#[derive(Default)]
pub(crate) struct Reply<'a> {
    pub(crate) message: Option<&'a str>,
    pub(crate) verdict: Option<&'a str>,
    pub(crate) output: Option<&'a str>,
    pub(crate) conversation: Option<&'a Conversation>,
    pub(crate) context: Option<ContextUsage>,
    pub(crate) tampered: &'a [String],
    pub(crate) unknown_commits: &'a [String],
    pub(crate) ignored: &'a [String],
}

/// How a command's steps went.
pub(crate) struct Checks<'a> {
    pub(crate) steps: &'a [StepResult],
    pub(crate) output: Option<&'a str>,
    pub(crate) by_hand: &'a [String],
    /// A command that tries mutants gives its table as a message.
    pub(crate) has_message: bool,
}

impl Checks<'_> {
    pub(crate) fn has_failed(&self) -> bool {
        self.steps.iter().any(StepResult::failed)
    }
}

impl Outcome {
    pub(crate) fn result(&self, kind: AttemptKind) -> AttemptResult<'_> {
        match kind {
            AttemptKind::Agent => AttemptResult::Agent(Reply {
                message: self.message.as_deref(),
                verdict: self.verdict.as_deref(),
                output: self.output.as_deref(),
                conversation: self.conversation.as_ref(),
                context: self.context,
                tampered: &self.tampered,
                unknown_commits: &self.unknown_commits,
                ignored: &self.ignored,
            }),
            AttemptKind::Command => AttemptResult::Command(Checks {
                steps: &self.steps,
                output: self.output.as_deref(),
                by_hand: &self.by_hand,
                has_message: self.message.is_some(),
            }),
            AttemptKind::Inherit | AttemptKind::Join => {
                AttemptResult::Merge(self.conflict.as_ref())
            }
            AttemptKind::Trial => AttemptResult::Trial(&self.steps),
            AttemptKind::Clone | AttemptKind::Comment => AttemptResult::Nothing,
            _ if self.end != End::Completed => AttemptResult::Nothing,
            AttemptKind::CheckAccess => AttemptResult::AccessChecked,
            AttemptKind::CatchUp => {
                self.caught_up.as_ref().map_or(AttemptResult::Nothing, AttemptResult::CaughtUp)
            }
            AttemptKind::Commit => match (&self.delivered, &self.files) {
                _ if self.is_unchanged => AttemptResult::NothingToCommit,
                (Some(commit), Some(files)) => AttemptResult::Committed(commit, files),
                _ => AttemptResult::Nothing,
            },
            // Runners before protocol 5 told of a moved target as a verdict.
            _ if self.has_target_moved || self.verdict.as_deref() == Some(Signal::MOVED) => {
                AttemptResult::TargetMoved
            }
            AttemptKind::Publish | AttemptKind::Confirm => {
                self.delivered.as_ref().map_or(AttemptResult::NotPushed, AttemptResult::Pushed)
            }
        }
    }
}
