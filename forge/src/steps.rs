//! The steps that are the same on every forge, made from the calls of [`Forge`]. Each is safe to repeat.

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{PullState, ReviewReply};

use crate::{Forge, LineComment, NewPull, NewReview, Page, Pull, Result, text};

impl dyn Forge + '_ {
    /// Does nothing if a comment on the page has `marker` already.
    pub async fn comment_once(&self, page: Page, marker: &str, body: &str) -> Result<()> {
        if self.comments(page).await?.iter().any(|comment| comment.body.contains(marker)) {
            return Ok(());
        }
        self.add_comment(page, &text::marked(body, marker)).await
    }

    /// One review that only comments, with each finding on its line of `commit`. A finding that has no
    /// line in the diff goes into the review's body. It does nothing if a review or a comment has
    /// `marker` already. `summary` and the findings are agents' words, and stay plain text.
    pub async fn review_once(
        &self,
        pull: u64,
        commit: &GitId,
        marker: &str,
        summary: &str,
        findings: &[LineComment],
    ) -> Result<()> {
        if self.reviews(pull).await?.iter().any(|review| review.body.contains(marker))
            || self.posts(Page::Pull(pull)).await?.iter().any(|post| post.body.contains(marker))
        {
            return Ok(());
        }
        self.add_review(pull, &NewReview { commit, marker, summary, findings }).await
    }

    /// Replies in a thread, or with a plain comment if that is gone.
    pub(crate) async fn reply_once(&self, pull: u64, reply: &ReviewReply) -> Result<()> {
        let (marker, body) = (text::reply_marker(reply), text::reply(reply));
        if let Some(id) = &reply.thread {
            let threads = self.threads(pull).await?;
            // A forge may file a reply in a thread of its own, once the lines have changed.
            if threads
                .iter()
                .flat_map(|thread| &thread.comments)
                .any(|comment| comment.body.contains(&marker))
            {
                return Ok(());
            } else if let Some(thread) = threads.iter().find(|thread| thread.id == *id) {
                return self.reply(pull, thread, &text::marked(&body, &marker)).await;
            }
        }
        self.comment_once(Page::Pull(pull), &marker, &body).await
    }

    /// The pull request of `branch` that is open, or has merged `tip`.
    pub async fn existing_pull(&self, branch: &str, tip: &GitId) -> Result<Option<Pull>> {
        let counts = |pull: &Pull| match pull.state {
            PullState::Open => true,
            PullState::Merged => pull.head.as_ref() == Some(tip),
            PullState::Closed => false,
        };
        Ok(self.pulls_from(branch).await?.into_iter().find(counts))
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
}
