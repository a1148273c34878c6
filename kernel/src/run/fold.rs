//! Which event may happen in which phase, and what records it. Nothing here decides, so a journal
//! means the same whatever the rules become.

use super::Phase::{Asking, Attempting, Deferred, Finished, Ready, Signalled};
use super::{Activity, Conclusion, OpenAttempt, Run};
use crate::{AttemptId, Event, NodeId, Timestamp};

/// A journal that this kernel did not write.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FoldError {
    #[error("the journal does not begin with the run's creation")]
    NotCreated,
    #[error("the journal names the node `{0}`, which its graph lacks")]
    UnknownNode(NodeId),
    #[error("the journal lacks the role `{0}`, which its graph uses")]
    UnknownRole(String),
    #[error("the journal has an event that cannot happen while the run is {0}")]
    OutOfPlace(&'static str),
    #[error("the journal has a bound that its plan cannot take: {0}")]
    BadBound(String),
}

impl Run {
    pub fn apply(&mut self, event: &Event, at: Timestamp) -> Result<(), FoldError> {
        let is_open = |id: &AttemptId| self.open_attempt().is_some_and(|open| open.id == *id);
        let is_between_attempts = self.open_attempt().is_none();
        match (&self.phase, event) {
            // A finished run keeps the time of its end.
            (Finished(_), Event::Moved(moved)) => {
                self.record_move(moved);
                return Ok(());
            }
            (Finished(_), _) => return Err(self.out_of_place()),
            (_, Event::Moved(moved)) if self.is_paused() => self.record_move(moved),

            (Ready { .. } | Signalled(_), Event::NodeEntered { node, via }) => {
                self.record_entry(node, via, at)?;
            }
            (Ready { .. }, Event::Continued { checkpoint }) if self.is_new() => {
                self.record_checkpoint(checkpoint, at)?;
            }
            (Ready { .. }, Event::ApprovalRequired) => {}
            (Ready { .. }, Event::CheckingAccess) => self.activity = Activity::CheckingAccess,
            (Ready { .. } | Asking { .. }, Event::PullRequest(step)) => {
                self.record_follow_event(step, at).ok_or_else(|| self.out_of_place())?;
            }
            (Ready { .. }, Event::Signalled { signal }) => self.record_signal(signal),
            (Ready { .. }, Event::Overruled { signal }) => self.record_overruling(signal),
            (Ready { .. }, Event::AgentAsked { question }) => self.record_question(question),
            (Ready { .. }, Event::Assumed { assumptions }) => {
                self.approval.record_assumptions(assumptions)
            }
            (Ready { .. }, Event::ApprovalRequested) => self.visit.is_at_last_look = true,
            (Ready { .. } | Asking { .. }, Event::Approved) => self.record_approval(at),
            (_, Event::BudgetChanged { budget }) if self.is_paused() => {
                self.record_budget(budget)?
            }

            (
                Ready { .. },
                Event::AttemptAssigned {
                    attempt,
                    runner,
                    assignee,
                    nonce,
                    keeps_steers,
                    allowance,
                },
            ) => {
                self.record_assignment(OpenAttempt {
                    assignee: assignee.clone(),
                    nonce: *nonce,
                    keeps_steers: *keeps_steers,
                    allowance: *allowance,
                    ..self.next_attempt(*attempt, runner, at)
                });
            }
            (_, Event::AttemptSpent { attempt, usage, grant }) if is_open(attempt) => {
                self.record_spend(usage, *grant, at)
            }
            (_, Event::StopOrdered { attempt, reason }) if is_open(attempt) => {
                self.record_stop_order(*reason);
            }
            (Attempting(open), Event::AttemptFinished { attempt, outcome }) if is_open(attempt) => {
                self.record_outcome(OpenAttempt::clone(open), outcome, at);
            }
            (Attempting(open), Event::AttemptLost { attempt, cause, usage })
                if is_open(attempt) =>
            {
                self.record_loss(open.runner.clone(), *cause, usage, at);
            }
            (Ready { .. }, Event::Produced { product, invented, round }) => {
                self.record_product(product, invented, round.as_ref());
            }
            (Ready { .. }, Event::SentBack { why }) => self.record_sending_back(why),
            (Ready { .. }, Event::OutputRefused { why }) => self.record_refused_output(why),

            (Ready { .. }, Event::AgentBlocked { reason }) => {
                self.visit.blocker = Some(reason.clone())
            }
            (Ready { .. }, Event::FoundDone { reason }) => {
                self.outputs.already_done = Some(reason.clone())
            }

            (Ready { .. }, Event::TrialBegan { trial }) => {
                self.activity = Activity::Trying(trial.clone())
            }
            (Ready { .. }, Event::TrialEnded) => self.record_trial_end(),
            (Ready { .. } | Signalled(_), Event::ChecksKept { counterexamples }) => {
                self.record_kept_checks(counterexamples)
            }
            (Ready { .. }, Event::ChecksWithdrawn { ids }) => self.record_withdrawal(ids),
            (Ready { .. }, Event::Rechecked { failures }) => self.record_recheck(failures),
            (Ready { .. }, Event::TestsLost { why }) => self.record_lost_tests(why),

            (Ready { .. }, Event::Deferred(deferral)) => self.record_deferral(*deferral, at),
            (Deferred { .. } | Asking { .. }, Event::Woken) => self.record_waking(at),
            (Ready { .. }, Event::QuestionAsked { nonce }) => {
                self.phase = Asking { since: at, nonce: *nonce };
            }
            (Ready { .. } | Asking { .. }, Event::Answered { text }) => {
                self.record_answer(text, at)
            }
            (_, Event::Steered { text, now, is_kept }) => self.record_steer(text, *now, *is_kept),

            (Ready { .. }, Event::FilesObserved { files, changes }) => {
                self.record_scan(files, changes)
            }
            (Ready { .. }, Event::FilesRecovered { files, changes, .. }) => {
                self.record_recovery(files, changes);
            }
            (Ready { .. }, Event::CommandEdited { paths }) => self.evidence.adopt(paths),
            (Ready { .. }, Event::ProtectedChanged { paths }) => self.record_violation(paths),
            (Ready { .. }, Event::ContextWarned) => self.record_context_warning(),
            (Ready { .. }, Event::StartedAfresh) => self.record_fresh_start(),
            (_, Event::TrustDeducted(deduction)) => self.record_deduction(deduction),
            (_, Event::TrustAwarded { points, .. }) => self.record_award(*points),

            (_, Event::Held) => self.pause.is_parents = true,
            (Attempting(_) | Ready { .. }, Event::PauseRequested) => self.pause.request(),
            (_, Event::Paused) if is_between_attempts => self.record_pause(at),
            (_, Event::Resumed { roles }) if self.is_paused() => {
                self.record_resume(roles.as_ref(), at)?;
            }

            (_, Event::EpilogueBegan { node, disposition, why }) if is_between_attempts => {
                self.record_epilogue(
                    node,
                    Conclusion { disposition: *disposition, why: why.clone() },
                    at,
                )?;
            }
            (_, Event::EpilogueEnded) if is_between_attempts => self.record_epilogue_end(at),
            (_, Event::Blocked { disposition, why }) if is_between_attempts => {
                self.record_last_word();
                let conclusion = Conclusion { disposition: *disposition, why: why.clone() };
                self.record_last_activity(Activity::Notifying(conclusion), at);
            }
            (_, Event::ConfirmingPush { disposition, why }) if is_between_attempts => {
                self.pause.lift();
                let conclusion = Conclusion { disposition: *disposition, why: why.clone() };
                self.record_last_activity(Activity::ConfirmingPush(conclusion), at);
            }
            (_, Event::RunFinished { disposition, why }) => {
                self.record_end(Conclusion { disposition: *disposition, why: why.clone() }, at);
            }

            (Ready { .. }, event) => {
                self.record_fork_event(event).ok_or_else(|| self.out_of_place())?;
            }
            _ => return Err(self.out_of_place()),
        }
        self.updated_at = at;
        Ok(())
    }

    fn is_new(&self) -> bool {
        self.checkpoint.is_none()
            && self.last_visit.is_none()
            && self.attempts() == 0
            && self.forks.is_empty()
    }

    fn out_of_place(&self) -> FoldError {
        FoldError::OutOfPlace(match self.phase {
            Ready { .. } => "between attempts",
            Attempting(_) => "in an attempt",
            Asking { .. } => "waiting for a person",
            Deferred { .. } => "waiting for a provider",
            Signalled(_) => "between nodes",
            Finished(_) => "finished",
        })
    }
}
