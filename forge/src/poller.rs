//! Polls one followed pull request, for the local driver and the coordinator alike. The kernel says
//! what is due, and decides what each look leads to.

use std::time::Duration;

use hexfleet_kernel::delivery::{ChecksState, Mergeability, PullState, PullStatus};
use hexfleet_kernel::run::{Poll, PollOrder};
use hexfleet_kernel::{GitId, Timestamp};
use hexfleet_protocol::outcomes::{OpenPull, PullEnding};

use crate::{Check, CheckState, Error, Forge, Merging, Pull, Result, github};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
const QUEUED: &str = "it was put into the merge queue, which hexfleet does once for each commit";

/// How long to wait between two polls of a pull request that has not changed for `quiet`.
pub fn pause_after(quiet: Duration) -> Duration {
    (quiet / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

pub struct Poller {
    forge: Box<dyn Forge>,
    /// The commit that the last look has found in conflict.
    conflicting: Option<GitId>,
    /// The commit that the forge has refused to merge because it lacks the target's latest.
    behind: Option<GitId>,
    limited_until: Option<Timestamp>,
}

impl Poller {
    pub fn new(forge: Box<dyn Forge>) -> Self {
        Self { forge, conflicting: None, behind: None, limited_until: None }
    }

    /// Until when no poll should use this login. What is left of a low rate limit is for deliveries.
    pub fn rests_until(&self) -> Option<Timestamp> {
        self.limited_until.max(self.forge.is_low_until())
    }

    /// Posts the replies that are due, looks, and merges if the order allows that. Those steps take
    /// time, so `may_still_merge` is asked just before the merge.
    pub async fn poll(&mut self, order: &PollOrder, may_still_merge: impl Fn() -> bool) -> Poll {
        let mut replied = Vec::new();
        let status = async {
            let Some(pull) = &order.delivered.pull_request else { return Ok(None) };
            for reply in &order.replies {
                match self.forge.reply_once(pull.number, reply).await {
                    Ok(()) => replied.push(reply.clone()),
                    // A locked conversation must not keep the run from seeing the merge.
                    Err(error @ Error::Refused { .. }) => {
                        tracing::warn!("a reply on {} is not posted yet: {error}", pull.url)
                    }
                    Err(error) => return Err(error),
                }
            }
            self.look_and_merge(pull.number, order, may_still_merge).await.map(Some)
        };
        let status = match status.await {
            Ok(status) => status.ok_or_else(|| "it has no pull request".to_owned()),
            Err(error) => Err(self.explain(&error)),
        };
        Poll { replied, status }
    }

    /// How a pull request that nobody follows has ended. Absent while it is open.
    pub async fn ending_of(
        &mut self,
        open: &OpenPull,
    ) -> std::result::Result<Option<PullEnding>, String> {
        let ending = async {
            let Pull { state, head, .. } = self.forge.pull(open.number).await?;
            if state == PullState::Open {
                return Ok(None);
            }
            let is_discussed = self.forge.is_discussed(open.number).await?;
            Ok(Some(PullEnding { url: open.url.clone(), state, head, is_discussed }))
        };
        ending.await.map_err(|error| self.explain(&error))
    }

    fn explain(&mut self, error: &Error) -> String {
        if let Error::Limited { until, .. } = error {
            self.limited_until = Some(*until);
        }
        error.to_string()
    }

    async fn look_and_merge(
        &mut self,
        number: u64,
        order: &PollOrder,
        may_still_merge: impl Fn() -> bool,
    ) -> Result<PullStatus> {
        let (pull, mut status) = self.look(number, order).await?;
        let Some(known) = order.known.as_deref() else { return Ok(status) };
        // Whatever has thrown it out of a queue, a failed check or a person, would do so again.
        if known.refusal.as_deref() == Some(QUEUED)
            && known.head == status.head
            && !status.has_ended()
        {
            return Ok(PullStatus { refusal: known.refusal.clone(), ..status });
        } else if (PullStatus { refusal: None, ..known.clone() }) != status {
            return Ok(status);
        } else if !order.may_merge || !may_still_merge() {
            return Ok(known.clone());
        }
        let merging = match self.forge.merge(&pull, &status.head).await {
            Err(refusal @ Error::Refused { .. }) => Merging::Refused(refusal.to_string()),
            merging => merging?,
        };
        match merging {
            Merging::Merged => return Ok(self.look(number, order).await?.1),
            Merging::Scheduled => status.refusal = Some(QUEUED.to_owned()),
            Merging::Behind => {
                self.behind = Some(status.head.clone());
                status.mergeability = Mergeability::Behind;
            }
            Merging::Refused(why) => status.refusal = Some(why),
        }
        Ok(status)
    }

    async fn look(&mut self, number: u64, order: &PollOrder) -> Result<(Pull, PullStatus)> {
        let (forge, delivered) = (&*self.forge, &order.delivered);
        let mut pull = forge.pull(number).await?;
        // GitHub closes a pull request with its branch, so a quiet poll there saves this request.
        let may_lack_branch = match pull.state {
            PullState::Open => forge.kind().name != github::KIND.name,
            PullState::Closed => true,
            PullState::Merged => false,
        };
        let is_branch_gone = may_lack_branch && forge.branch(&delivered.branch).await?.is_none();
        if is_branch_gone {
            // A merge may have deleted it just now.
            pull = forge.pull(number).await?;
        }
        let head = pull.head.clone().unwrap_or_else(|| delivered.tip.clone());
        let target = pull.base.clone().unwrap_or_else(|| delivered.target.clone());
        let known = order.known.as_deref();
        let of_head = known.filter(|known| known.head == head);
        let mut status = PullStatus {
            state: pull.state,
            is_branch_gone: is_branch_gone && pull.state != PullState::Merged,
            is_draft: pull.is_draft,
            ..PullStatus::new(pull.url.clone(), head, target)
        };
        if status.has_ended() {
            status.checks = of_head.map_or(ChecksState::None, |known| known.checks);
            status.is_discussed = forge.is_discussed(number).await?;
        } else if !order.is_under_repair {
            status.requests =
                forge.change_requests(number, known.map_or(&[], |known| &known.requests)).await?;
            status.mergeability = self.mergeability(&pull, &status.head);
            self.add_checks(&mut status, of_head).await?;
        }
        Ok((pull, status))
    }

    /// A forge may call a pull request unmergeable while it works that out, so a conflict counts at
    /// its second sight.
    fn mergeability(&mut self, pull: &Pull, head: &GitId) -> Mergeability {
        let conflicting = (pull.mergeability == Mergeability::Conflicts).then(|| head.clone());
        let was_conflicting =
            std::mem::replace(&mut self.conflicting, conflicting).as_ref() == Some(head);
        match pull.mergeability {
            Mergeability::Conflicts if !was_conflicting => Mergeability::Unknown,
            Mergeability::Ready if self.behind.as_ref() == Some(head) => Mergeability::Behind,
            other => other,
        }
    }

    /// `known` is the last look at the same commit.
    async fn add_checks(&self, status: &mut PullStatus, known: Option<&PullStatus>) -> Result<()> {
        let checks = self.forge.checks(&status.head).await?;
        if checks.is_empty() {
            status.checks = match known.map(|known| known.checks) {
                Some(same @ (ChecksState::None | ChecksState::Expected)) => same,
                _ if self.checks_of(&status.target).await?.is_empty() => ChecksState::None,
                _ => ChecksState::Expected,
            };
            return Ok(());
        }
        let mut red: Vec<_> =
            checks.iter().filter(|check| check.state == CheckState::Failed).collect();
        red.sort_by_key(|check| &check.name);
        let of_target =
            if red.is_empty() { Vec::new() } else { self.checks_of(&status.target).await? };
        let on_target = |check: &Check, state| {
            of_target.iter().any(|other| other.name == check.name && other.state == state)
        };
        // A failure that the branch has from its target does not become ours when the target is mended.
        let was_targets =
            |check: &Check| known.is_some_and(|known| known.failed_on_target.contains(&check.name));
        let (theirs, ours): (Vec<_>, Vec<_>) = red
            .into_iter()
            .partition(|check| on_target(check, CheckState::Failed) || was_targets(check));
        let is_mended = theirs.iter().any(|check| on_target(check, CheckState::Passed));
        if is_mended && matches!(status.mergeability, Mergeability::Ready | Mergeability::Blocked) {
            status.mergeability = Mergeability::Behind;
        }
        status.failed =
            self.forge.with_logs(&ours, known.map_or(&[], |known| &known.failed)).await?;
        status.failed_on_target = theirs.iter().map(|check| check.name.clone()).collect();
        let stopped = checks.iter().filter(|check| check.state == CheckState::Stopped);
        status.stopped = stopped.map(|check| check.name.clone()).collect();
        status.checks = if !ours.is_empty() {
            ChecksState::Failed
        } else if checks
            .iter()
            .any(|check| matches!(check.state, CheckState::Pending | CheckState::Stopped))
        {
            ChecksState::Pending
        } else if theirs.is_empty() {
            ChecksState::Passed
        } else {
            ChecksState::FailedOnTarget
        };
        Ok(())
    }

    async fn checks_of(&self, branch: &str) -> Result<Vec<Check>> {
        match self.forge.branch(branch).await? {
            Some(branch) => self.forge.checks(&branch.tip).await,
            None => Ok(Vec::new()),
        }
    }
}
