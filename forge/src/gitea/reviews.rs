//! Reviews and threads. Gitea has no thread as such: the comments on one line of one file make a
//! conversation, whichever reviews they came with.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Client;
use super::replies::Post;
use crate::http::Object;
use crate::{Author, Comment, Result, Review, Thread, Verdict};

/// Ends the id of a thread on a removed line, as a reply must name the side of the diff.
const OLD_SIDE: &str = "-old";

#[derive(Clone, Deserialize)]
struct ReviewReply {
    id: u64,
    state: String,
    /// Also set once its author has approved or asked for changes again.
    dismissed: Option<bool>,
    /// Whether it counts for the target's rules, as by default a writer's latest verdict does.
    official: Option<bool>,
    comments_count: Option<u64>,
    #[serde(flatten)]
    post: Post,
}

impl ReviewReply {
    /// `None` for a draft, and for a request for a review, which Gitea lists too.
    fn verdict(&self) -> Option<Verdict> {
        match self.state.as_str() {
            "APPROVED" => Some(Verdict::Approves),
            "REQUEST_CHANGES" => Some(Verdict::AsksForChanges),
            "COMMENT" => Some(Verdict::Comments),
            _ => None,
        }
    }
}

#[derive(Clone, Deserialize)]
struct LineComment {
    id: u64,
    pull_request_review_id: u64,
    path: String,
    /// The line in the new file. Zero if the comment is on the old one.
    #[serde(default)]
    position: u64,
    #[serde(default)]
    original_position: u64,
    resolver: Option<IgnoredAny>,
    #[serde(flatten)]
    post: Post,
}

pub(super) async fn standing(client: &Client, pull: u64) -> Result<Vec<Review>> {
    let replies = all(client, pull).await?;
    let mut reviews = Vec::new();
    for reply in &replies {
        let Some(verdict) = reply.verdict().filter(|_| reply.dismissed != Some(true)) else {
            continue;
        };
        let Comment { mut author, body, .. } = reply.post.clone().into_comment(None);
        author.is_member = is_official(&author, &replies);
        reviews.push(Review { id: reply.id.to_string(), author, verdict, body });
    }
    Ok(reviews)
}

pub(super) async fn threads(client: &Client, pull: u64) -> Result<Vec<Thread>> {
    let reviews = all(client, pull).await?;
    let (mut comments, mut demands) = (Vec::new(), Vec::new());
    for review in &reviews {
        if review.verdict().is_some() && review.comments_count != Some(0) {
            // This route has no pages.
            let route = format!("pulls/{pull}/reviews/{}/comments", review.id);
            comments.extend(client.api.get::<Vec<LineComment>>(&route).await?);
        }
        if review.verdict() == Some(Verdict::AsksForChanges) {
            demands.push(review.id);
        }
    }
    let mut threads = group(comments, &demands);
    for comment in threads.iter_mut().flat_map(|thread| &mut thread.comments) {
        comment.author.is_member = is_official(&comment.author, &reviews);
    }
    Ok(threads)
}

/// Gitea marks only one of a person's reviews, which may be a new request for one. It marks no
/// review that only comments, so of someone who has given no verdict it says nothing.
fn is_official(author: &Author, reviews: &[ReviewReply]) -> Option<bool> {
    let is_theirs = |review: &&ReviewReply| review.post.author().login == author.login;
    let mut theirs = reviews.iter().filter(is_theirs);
    if theirs.clone().any(|review| review.official == Some(true)) {
        return Some(true);
    }
    let has_verdict = theirs.any(|it| it.verdict().is_some_and(|it| it != Verdict::Comments));
    has_verdict.then_some(false)
}

/// No route replies to a comment, so this submits a review with one comment on the same line.
pub(super) async fn reply(client: &Client, pull: u64, thread: &Thread, body: &str) -> Result<()> {
    let side = if thread.id.ends_with(OLD_SIDE) { "old_position" } else { "new_position" };
    let comment = json!({ "path": thread.path, side: thread.line, "body": body });
    let fields = json!({ "event": "COMMENT", "comments": [comment] });
    client.api.post::<Object>(&format!("pulls/{pull}/reviews"), &fields).await.map(drop)
}

async fn all(client: &Client, pull: u64) -> Result<Vec<ReviewReply>> {
    client.api.list(&format!("pulls/{pull}/reviews")).await
}

/// `demands` are the reviews that ask for changes.
fn group(mut comments: Vec<LineComment>, demands: &[u64]) -> Vec<Thread> {
    comments.sort_by_key(|comment| comment.id);
    let mut threads: Vec<Thread> = Vec::new();
    for reply in comments {
        let is_old = reply.position == 0;
        let line = Some(if is_old { reply.original_position } else { reply.position });
        let (path, review) = (Some(reply.path), reply.pull_request_review_id);
        let comment = reply.post.into_comment(Some(review.to_string()));
        let is_here = |thread: &&mut Thread| {
            thread.path == path && thread.line == line && thread.id.ends_with(OLD_SIDE) == is_old
        };
        if let Some(thread) = threads.iter_mut().find(is_here) {
            // A new demand on the same line is not settled by what settled an earlier one.
            let is_new = thread.comments.iter().all(|earlier| earlier.review != comment.review);
            if reply.resolver.is_some() || (is_new && demands.contains(&review)) {
                thread.is_resolved = reply.resolver.is_some();
            }
            thread.comments.push(comment);
        } else {
            threads.push(Thread {
                id: format!("{}{}", reply.id, if is_old { OLD_SIDE } else { "" }),
                path,
                line,
                // Gitea knows that, and its API does not tell.
                is_outdated: false,
                is_resolved: reply.resolver.is_some(),
                comments: vec![comment],
            });
        }
    }
    threads
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_one_thread_for_each_side_and_a_new_demand_opens_it_again() {
        let comments = json!([
            { "id": 1, "pull_request_review_id": 1, "path": "a", "position": 2, "resolver": {} },
            { "id": 2, "pull_request_review_id": 1, "path": "a", "original_position": 2 },
            { "id": 3, "pull_request_review_id": 2, "path": "a", "position": 2, "resolver": null },
        ]);
        let seen = |demands: &[u64]| -> Vec<_> {
            let threads = group(serde_json::from_value(comments.clone()).unwrap(), demands);
            threads.into_iter().map(|it| (it.id, it.comments.len(), it.is_resolved)).collect()
        };
        assert_eq!(seen(&[1]), [("1".to_owned(), 2, true), ("2-old".to_owned(), 1, false)]);
        assert_eq!(seen(&[1, 2])[0], ("1".to_owned(), 2, false));
    }
}
