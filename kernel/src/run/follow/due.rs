//! What a followed pull request calls for: a repair, a question, a merge, or the run's end.

use std::sync::Arc;
use std::time::Duration;

use super::{FollowEvent, Following};
use crate::delivery::repair::{check_cause, commit_cause, merge_cause, review_cause, steer_cause};
use crate::run::transition::route::Next;
use crate::run::{Activity, Conclusion, Phase};
use crate::{
    ChangeRequest, ChecksState, DeliveryMode, Disposition, Event, Mergeability, NodeId, PullState,
    PullStatus, Repair, Run, Signal, Timestamp,
};

const DEFAULT_REPAIRS: u32 = 3;
/// A target that never stands still must not have the checks and reviews run for ever.
const MAX_UPDATES: u32 = 10;
/// CI takes a moment to announce its jobs, and may announce them one by one.
const BEFORE_MERGE: Duration = Duration::from_secs(10);
/// The same for a commit that has no check yet, though its target has some.
const BEFORE_UNCHECKED_MERGE: Duration = Duration::from_secs(120);
/// The same where an earlier commit of the pull request has had checks.
const BEFORE_MERGE_WITHOUT_ITS_CI: Duration = Duration::from_secs(30 * 60);

pub(super) enum Due {
    Nothing,
    Repair(Repair),
    /// Only a person can allow this repair, for this reason.
    Question(Repair, String),
}

impl Run {
    /// The node to enter, if `signal` says that a pull request is open which the run is to follow.
    pub(crate) fn node_that_follows(&self, signal: &Signal) -> Option<&NodeId> {
        if self.activity != Activity::Delivering || signal.as_str() != Signal::PASSED {
            return None;
        }
        self.delivered()?.open_pull().and(self.plan.graph.follow_node())
    }

    pub(crate) fn next_while_following(&self, nonce: u32) -> Next {
        let emit = |event| Next::Emit(Event::PullRequest(event));
        let Some(following) = &self.following else { return Next::Wait };
        if let Some((fork, spawn)) = self.fork() {
            return match fork.waiting().next() {
                Some(child) => Next::Emit(self.start_child(fork, spawn, &child.unit)),
                None => self.end_of_repair().map_or(Next::Wait, emit),
            };
        }
        if let Some(conclusion) =
            following.status.as_deref().and_then(|status| following.conclusion(status))
        {
            return Next::Finish(conclusion);
        }
        let is_asking = matches!(self.phase, Phase::Asking { .. });
        match (self.due(), &following.question) {
            (Due::Nothing, None) => Next::Wait,
            (Due::Question(_, why), None) => emit(FollowEvent::Asked { why }),
            (Due::Question(_, why), Some(asked)) if why == *asked => {
                if is_asking {
                    Next::Wait
                } else {
                    Next::Emit(Event::QuestionAsked { nonce })
                }
            }
            (_, Some(_)) => emit(FollowEvent::Withdrawn),
            (Due::Repair(repair), None) => match self.budget_against_repair() {
                Some(Conclusion { disposition, why }) => Next::Finish(Conclusion {
                    disposition,
                    why: why.map(|why| format!("its pull request needs a repair, but {why}")),
                }),
                None => emit(FollowEvent::RepairBegan { repair: Arc::new(repair), nonce }),
            },
        }
    }

    pub(super) fn budget_against_repair(&self) -> Option<Conclusion> {
        let spent = self.spent_out(&self.spend().total);
        let spent = spent.map(|why| Conclusion::new(Disposition::BudgetExhausted, why));
        spent.or_else(|| self.exhausted_budget())
    }

    pub(super) fn due(&self) -> Due {
        let Some((following, status)) = self.open_status() else { return Due::Nothing };
        let has_editor = self.repairing_step().is_some();
        let steers = &self.guidance.steers;
        let Some(repair) = following.repair_for(status, steers, self.is_to_merge()) else {
            return Due::Nothing;
        };
        let is_steered = steers.iter().any(|steer| !following.tried.contains(&steer_cause(steer)));
        let is_update = !repair.needs_agent() && status.mergeability != Mergeability::Conflicts;
        let bound = self.plan.graph.budget.repairs.unwrap_or(DEFAULT_REPAIRS);
        let why = if !has_editor && repair.needs_agent() {
            "its graph has no agent that could mend that".to_owned()
        } else if following.is_granted || is_steered {
            return Due::Repair(repair);
        } else if repair.causes().iter().any(|cause| following.tried.contains(cause)) {
            format!(
                "its last repair did not mend that: {}",
                following.failure.as_deref().unwrap_or_default()
            )
        } else if following.updates >= MAX_UPDATES && !repair.needs_agent() {
            format!("it has been brought up to date {} times already", following.updates)
        } else if following.repairs >= bound && !is_update {
            let noun = if following.repairs == 1 { "repair" } else { "repairs" };
            format!("it has had {} {noun}, and `repairs` allows {bound}", following.repairs)
        } else {
            return Due::Repair(repair);
        };
        let why = format!("{}, and {why}", repair.describe());
        Due::Question(repair, why)
    }

    /// The latest look, if that shows a pull request which is still open.
    pub(super) fn open_status(&self) -> Option<(&Following, &Arc<PullStatus>)> {
        let following = self.following.as_deref()?;
        Some((following, following.status.as_ref().filter(|status| !status.has_ended())?))
    }

    pub(super) fn is_to_merge(&self) -> bool {
        self.plan.delivery.as_ref().is_some_and(|delivery| delivery.mode == DeliveryMode::Merge)
    }

    /// The look on which the pull request may be merged. A poller merges only if its own is the same.
    pub(super) fn status_to_merge(&self, now: Timestamp) -> Option<&Arc<PullStatus>> {
        let (following, status) = self.open_status()?;
        let settling = match status.checks {
            ChecksState::Pending | ChecksState::Failed => return None,
            ChecksState::None | ChecksState::Expected if following.has_had_checks => {
                BEFORE_MERGE_WITHOUT_ITS_CI
            }
            ChecksState::Expected => BEFORE_UNCHECKED_MERGE,
            ChecksState::None | ChecksState::Passed | ChecksState::FailedOnTarget => BEFORE_MERGE,
        };
        let is_ready = self.is_to_merge()
            && !self.visit.is_forked
            && matches!(self.due(), Due::Nothing)
            && status.mergeability == Mergeability::Ready
            && !status.is_draft
            && status.head == following.delivered.tip
            && status.target == following.given_target
            && following.unmet_requests(status).next().is_none()
            && now.since(following.head_since) >= settling;
        if is_ready { Some(status) } else { None }
    }
}

impl Following {
    pub(super) fn url(&self) -> &str {
        self.delivered.pull_request.as_ref().map_or("", |pull| &pull.url)
    }

    fn conclusion(&self, status: &PullStatus) -> Option<Conclusion> {
        let (url, branch) = (self.url(), &self.delivered.branch);
        match status.state {
            PullState::Merged => Some(Conclusion::SUCCESS),
            _ if status.is_branch_gone => Some(Conclusion::failure(format!(
                "its branch {branch} was deleted, so its pull request {url} was not merged"
            ))),
            PullState::Closed => Some(Conclusion::failure(format!(
                "its pull request {url} was closed without being merged"
            ))),
            PullState::Open => None,
        }
    }

    /// The requests that no repair has met in full.
    pub(super) fn unmet_requests<'a>(
        &self,
        status: &'a PullStatus,
    ) -> impl Iterator<Item = &'a ChangeRequest> {
        let is_unmet = |request: &&ChangeRequest| {
            !self.answered.contains(&request.id) || self.disputed.contains(&request.id)
        };
        status.requests.iter().filter(is_unmet)
    }

    /// A conflict comes first, since the checks of a branch that cannot merge say little.
    fn repair_for(
        &self,
        status: &PullStatus,
        steers: &[String],
        is_to_merge: bool,
    ) -> Option<Repair> {
        let head = &status.head;
        let is_ours = |cause: String| !self.left_to_people.contains(&cause);
        let merge = Repair {
            head: head.clone(),
            merges_target: true,
            checks: Vec::new(),
            requests: Vec::new(),
            steers: steers.to_vec(),
            last_failure: self.failure.clone(),
        };
        if status.mergeability == Mergeability::Conflicts && is_ours(merge_cause(head)) {
            return Some(merge);
        }
        let mut checks = status.failed.clone();
        checks.retain(|check| is_ours(check_cause(head, check)));
        let mut requests = status.requests.clone();
        requests.retain(|request| {
            !self.answered.contains(&request.id) && is_ours(review_cause(request))
        });
        if !steers.is_empty() || !checks.is_empty() || !requests.is_empty() {
            return Some(Repair { merges_target: false, checks, requests, ..merge });
        }
        // To catch up any sooner would only have the checks start again.
        let is_all_that_is_left = is_to_merge
            && !matches!(status.checks, ChecksState::Pending | ChecksState::Failed)
            && self.unmet_requests(status).next().is_none();
        if !is_all_that_is_left {
            None
        } else if status.mergeability == Mergeability::Behind {
            is_ours(merge_cause(head)).then_some(merge)
        } else {
            let is_unchecked = *head != self.delivered.tip && is_ours(commit_cause(head));
            is_unchecked.then_some(Repair { merges_target: false, ..merge })
        }
    }
}
