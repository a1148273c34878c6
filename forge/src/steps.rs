//! The steps that are the same on every forge, made from the calls of [`Forge`]. Each is safe to repeat.

use hexfleet_kernel::delivery::PullRequest;
use hexfleet_kernel::{GitId, text};

use crate::{FailedCheck, Forge, NewPull, Pull, Result};

const MAX_LOG_BYTES: usize = 4096;

impl dyn Forge + '_ {
    /// Does nothing if a comment on the issue has `marker` already.
    pub async fn comment_once(&self, issue: u64, marker: &str, body: &str) -> Result<()> {
        if self.comments(issue).await?.iter().any(|comment| comment.contains(marker)) {
            return Ok(());
        }
        self.add_comment(issue, &format!("{body}\n\n{marker}")).await
    }

    /// The pull request of `branch` that is open, or has merged `tip`.
    pub async fn existing_pull(&self, branch: &str, tip: &GitId) -> Result<Option<Pull>> {
        let has_merged_tip =
            |pull: &Pull| pull.is_merged && pull.head.as_deref() == Some(tip.as_str());
        let pulls = self.pulls_from(branch).await?;
        Ok(pulls.into_iter().find(|pull| pull.is_open || has_merged_tip(pull)))
    }

    /// Opens a pull request, unless its branch has one that is open, or has merged `tip`.
    pub async fn ensure_pull(&self, new: &NewPull<'_>, tip: &GitId) -> Result<Pull> {
        if let Some(pull) = self.existing_pull(new.branch, tip).await? {
            return Ok(pull);
        }
        match self.open_pull(new).await {
            // An attempt that was given up for lost may have got there first.
            Err(error) if error.is_conflict() => {
                self.existing_pull(new.branch, tip).await?.ok_or(error)
            }
            opened => opened,
        }
    }

    /// What trusted people have said in reviews, and the checks that failed on `tip`, for a prompt.
    pub async fn feedback(&self, pull: Option<&PullRequest>, tip: &GitId) -> Result<Vec<String>> {
        let mut feedback = Vec::new();
        if let Some(pull) = pull {
            for comment in self.review_comments(pull.number).await? {
                let body = comment.body.trim();
                if comment.is_trusted && !comment.is_outdated && !body.is_empty() {
                    let place = comment.place.map(|(path, line)| format!(" at {path}:{line}"));
                    let place = place.unwrap_or_default();
                    feedback.push(format!("{} says{place}: {body}", comment.author));
                }
            }
        }
        for FailedCheck { name, url, log } in self.failed_checks(tip).await? {
            let log = text::head_and_tail(&log, MAX_LOG_BYTES);
            feedback.push(format!("The CI check `{name}` failed ({url}): {log}"));
        }
        Ok(feedback)
    }
}
