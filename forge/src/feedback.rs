//! What CI and people have said of a pull request. Only the words of those who may write ever count.

use std::collections::BTreeMap;

use hexfleet_kernel::delivery::{ChangeRequest, FailedCheck, PullRequest, ReviewThread};
use hexfleet_kernel::{GitId, text};

use crate::common::{is_writer, unless_withheld};
use crate::text::is_own_text;
use crate::{Author, Check, CheckState, Forge, Page, Result, Review, Thread, Verdict};

const LOG_BYTES: usize = 6 * 1024;
/// So many failed checks get their logs. In a matrix of jobs, the rest mostly say the same.
const MAX_LOGS: usize = 5;
const MAX_FAILED: usize = 30;
const MAX_THREADS: usize = 100;
/// Of one review's own text, or of one thread.
const SAID_BYTES: usize = 8 * 1024;

/// Asks the forge once about each author.
pub(crate) struct Writers<'a> {
    forge: &'a dyn Forge,
    known: BTreeMap<Author, bool>,
}

impl<'a> Writers<'a> {
    pub(crate) fn new(forge: &'a dyn Forge) -> Self {
        Self { forge, known: BTreeMap::new() }
    }

    async fn has(&mut self, author: &Author) -> Result<bool> {
        if let Some(known) = self.known.get(author) {
            return Ok(*known);
        }
        let may_write = is_writer(self.forge, author).await?;
        self.known.insert(author.clone(), may_write);
        Ok(may_write)
    }

    /// Absent if nobody who may write has said anything in `thread`.
    async fn words_in(&mut self, thread: &Thread) -> Result<Option<ReviewThread>> {
        let mut said = Vec::new();
        for comment in thread.comments.iter().filter(|comment| !is_own_text(&comment.body)) {
            if !comment.body.trim().is_empty() && self.has(&comment.author).await? {
                said.push(format!("{}: {}", comment.author.login, comment.body.trim()));
            }
        }
        let line = thread.line.map(|line| format!(":{line}")).unwrap_or_default();
        Ok((!said.is_empty()).then(|| ReviewThread {
            id: thread.id.clone(),
            place: thread.path.as_ref().map(|path| format!("{path}{line}")),
            text: text::head_and_tail(&text::paragraphs(said), SAID_BYTES),
        }))
    }
}

/// The requests for changes that their authors have not followed with an approval.
fn standing(reviews: &[Review]) -> impl Iterator<Item = &Review> {
    reviews.iter().enumerate().filter_map(|(place, review)| {
        let approves = |later: &Review| {
            later.verdict == Verdict::Approves && later.author.login == review.author.login
        };
        (review.verdict == Verdict::AsksForChanges && !reviews[place..].iter().any(approves))
            .then_some(review)
    })
}

impl dyn Forge + '_ {
    /// Whether `author` may write. Absent if the forge does not tell this login.
    pub async fn is_writer(&self, author: &Author) -> Result<Option<bool>> {
        unless_withheld(self.may_write(author).await)
    }

    /// One of `known` that still stands is not read again, so a run's own replies do not change it.
    pub(crate) async fn change_requests(
        &self,
        pull: u64,
        known: &[ChangeRequest],
    ) -> Result<Vec<ChangeRequest>> {
        let (mut writers, mut requests) = (Writers::new(self), Vec::new());
        for review in standing(&self.reviews(pull).await?) {
            if let Some(known) = known.iter().find(|known| known.id == review.id) {
                requests.push(known.clone());
                continue;
            } else if !writers.has(&review.author).await? {
                continue;
            }
            let is_its = |thread: &&Thread| {
                let mut reviews =
                    thread.comments.iter().filter_map(|comment| comment.review.as_ref());
                !thread.is_resolved && reviews.any(|id| *id == review.id)
            };
            let mut threads = Vec::new();
            for thread in self.threads(pull).await?.iter().filter(is_its).take(MAX_THREADS) {
                threads.extend(writers.words_in(thread).await?);
            }
            requests.push(ChangeRequest {
                id: review.id.clone(),
                author: review.author.login.clone(),
                body: text::head_and_tail(review.body.trim(), SAID_BYTES),
                threads,
            });
        }
        Ok(requests)
    }

    /// `checks` with their logs. Those of `known` are not fetched again.
    pub async fn with_logs(
        &self,
        checks: &[&Check],
        known: &[FailedCheck],
    ) -> Result<Vec<FailedCheck>> {
        let mut failed = Vec::new();
        for check in checks.iter().take(MAX_FAILED) {
            if let Some(known) =
                known.iter().find(|known| known.name == check.name && known.url == check.url)
            {
                failed.push(known.clone());
                continue;
            }
            let log = if failed.len() < MAX_LOGS { self.log_tail(check).await? } else { None };
            let log = text::without_colours(&log.unwrap_or_default()).replace(['\r', '\0'], "");
            // CI may hold the same token, and print it. A cut made first could leave a part of it.
            let token = self.git_login().await?.1;
            let masked = |text: &str| text.replace(&token, "[the forge's token]");
            let log = masked(&log);
            let end = &log[log.ceil_char_boundary(log.len().saturating_sub(LOG_BYTES))..];
            let log = text::paragraphs([
                text::head_and_tail(&masked(check.summary.trim()), LOG_BYTES / 3),
                end.trim().to_owned(),
            ]);
            failed.push(FailedCheck { name: check.name.clone(), url: check.url.clone(), log });
        }
        Ok(failed)
    }

    /// Whether a person has written on a pull request, other than to approve it.
    pub async fn is_discussed(&self, pull: u64) -> Result<bool> {
        let is_by_person = |author: &Author, body: &str| !author.is_bot && !is_own_text(body);
        let reviews = self.reviews(pull).await?;
        Ok(reviews.iter().any(|review| {
            review.verdict != Verdict::Approves && is_by_person(&review.author, &review.body)
        }) || self
            .comments(Page::Pull(pull))
            .await?
            .iter()
            .any(|comment| is_by_person(&comment.author, &comment.body)))
    }

    /// All that stands of reviews, and the checks that failed on `tip`, for a follow-up's prompt.
    pub async fn feedback(&self, pull: Option<&PullRequest>, tip: &GitId) -> Result<Vec<String>> {
        let (mut writers, mut feedback) = (Writers::new(self), Vec::new());
        if let Some(pull) = pull {
            for Review { author, body, .. } in self.reviews(pull.number).await? {
                if !body.trim().is_empty() && !is_own_text(&body) && writers.has(&author).await? {
                    feedback.push(format!("{} says: {}", author.login, body.trim()));
                }
            }
            for thread in self.threads(pull.number).await? {
                if !thread.is_outdated
                    && !thread.is_resolved
                    && let Some(ReviewThread { place, text, .. }) =
                        writers.words_in(&thread).await?
                {
                    feedback.push(
                        place.map(|place| format!("At {place}, ")).unwrap_or_default() + &text,
                    );
                }
            }
        }
        let checks = self.checks(tip).await?;
        let red: Vec<_> = checks.iter().filter(|check| check.state == CheckState::Failed).collect();
        for FailedCheck { name, url, log } in self.with_logs(&red, &[]).await? {
            feedback.push(format!("The CI check `{name}` failed ({url}): {log}"));
        }
        Ok(feedback)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_stands_until_its_own_author_approves() {
        let review = |(id, (login, verdict)): (usize, (&str, Verdict))| Review {
            id: id.to_string(),
            author: Author { login: login.to_owned(), ..Author::default() },
            verdict,
            body: String::new(),
        };
        let reviews = [
            ("ann", Verdict::AsksForChanges),
            ("bob", Verdict::AsksForChanges),
            ("ann", Verdict::Approves),
            ("bob", Verdict::Comments),
            ("ann", Verdict::AsksForChanges),
        ];
        let reviews: Vec<_> = reviews.into_iter().enumerate().map(review).collect();
        assert_eq!(Vec::from_iter(standing(&reviews).map(|review| &*review.id)), ["1", "4"]);
    }
}
