//! Reviews, and the threads that their comments make.

use serde::Deserialize;
use serde_json::json;

use super::Client;
use super::replies::Post;
use crate::{Comment, Result, Review, Thread, Verdict};

const RESOLVED: &str = "query($id: ID!) { node(id: $id) { ... on PullRequestReviewComment { pullRequest { reviewThreads(last: 100) { nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } } } } } } }";

#[derive(Clone, Deserialize)]
struct ReviewReply {
    id: Option<u64>,
    state: String,
    #[serde(flatten)]
    post: Post,
}

#[derive(Clone, Deserialize)]
struct LineComment {
    id: Option<u64>,
    node_id: Option<String>,
    /// Always the first comment of its thread.
    in_reply_to_id: Option<u64>,
    pull_request_review_id: Option<u64>,
    path: Option<String>,
    /// Null once later commits have changed that line.
    line: Option<u64>,
    original_line: Option<u64>,
    subject_type: Option<String>,
    #[serde(flatten)]
    post: Post,
}

pub(super) async fn standing(client: &Client, pull: u64) -> Result<Vec<Review>> {
    let mut reviews = Vec::new();
    for (index, reply) in all(client, pull).await?.into_iter().enumerate() {
        let verdict = match reply.state.as_str() {
            "APPROVED" => Verdict::Approves,
            "CHANGES_REQUESTED" => Verdict::AsksForChanges,
            "COMMENTED" => Verdict::Comments,
            _ => continue,
        };
        let Comment { author, body, .. } = reply.post.into_comment(None);
        reviews.push(Review { id: id_or_place(reply.id, index), author, verdict, body });
    }
    Ok(reviews)
}

pub(super) async fn threads(client: &Client, pull: u64) -> Result<Vec<Thread>> {
    let mut comments: Vec<LineComment> = client.api.list(&format!("pulls/{pull}/comments")).await?;
    // A login sees its own drafts, and the login may be a person's.
    for review in all(client, pull).await? {
        if review.state == "PENDING" && review.id.is_some() {
            comments.retain(|comment| comment.pull_request_review_id != review.id);
        }
    }
    let resolved = match comments.first().and_then(|comment| comment.node_id.as_deref()) {
        Some(comment) => resolved_beside(client, comment).await,
        None => Vec::new(),
    };
    Ok(group(comments, &resolved))
}

async fn all(client: &Client, pull: u64) -> Result<Vec<ReviewReply>> {
    client.api.list(&format!("pulls/{pull}/reviews")).await
}

/// The resolved threads of the pull request that has `comment`. Only GraphQL knows them. Where that
/// fails, the worst outcome is a reply to a thread that needed none.
async fn resolved_beside(client: &Client, comment: &str) -> Vec<String> {
    let data = client.graphql(RESOLVED, json!({ "id": comment })).await.unwrap_or_default();
    let mut resolved = Vec::new();
    let threads = data["node"]["pullRequest"]["reviewThreads"]["nodes"].as_array();
    for thread in threads.into_iter().flatten() {
        if thread["isResolved"] == true
            && let Some(id) = thread["comments"]["nodes"][0]["fullDatabaseId"].as_str()
        {
            resolved.push(id.to_owned());
        }
    }
    resolved
}

fn group(comments: Vec<LineComment>, resolved: &[String]) -> Vec<Thread> {
    let mut threads: Vec<Thread> = Vec::new();
    for (index, reply) in comments.into_iter().enumerate() {
        let id = id_or_place(reply.in_reply_to_id.or(reply.id), index);
        let review = reply.pull_request_review_id.map(|id| id.to_string());
        let comment = reply.post.into_comment(review);
        if let Some(thread) = threads.iter_mut().find(|thread| thread.id == id) {
            thread.comments.push(comment);
            continue;
        }
        let is_on_lines = reply.path.is_some() && reply.subject_type.as_deref() != Some("file");
        threads.push(Thread {
            is_resolved: resolved.contains(&id),
            id,
            path: reply.path,
            line: reply.line.or(reply.original_line).filter(|_| is_on_lines),
            is_outdated: is_on_lines && reply.line.is_none(),
            comments: vec![comment],
        });
    }
    threads
}

fn id_or_place(id: Option<u64>, index: usize) -> String {
    id.map_or_else(|| format!("at-{index}"), |id| id.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_join_their_thread_and_one_on_changed_lines_is_outdated() {
        let comments = json!([
            { "id": 1, "path": "a", "line": 7, "user": null, "body": null },
            { "id": 2, "path": "a", "line": null, "original_line": 9 },
            { "id": 3, "path": "a", "line": 7, "in_reply_to_id": 1 },
            { "path": "a", "line": 1, "subject_type": "file" },
        ]);
        let threads = group(serde_json::from_value(comments).unwrap(), &["2".to_owned()]);
        let seen: Vec<_> = threads
            .iter()
            .map(|it| (it.id.as_str(), it.line, it.is_outdated, it.is_resolved, it.comments.len()))
            .collect();
        assert_eq!(
            seen,
            [
                ("1", Some(7), false, false, 2),
                ("2", Some(9), true, true, 1),
                ("at-3", None, false, false, 1)
            ]
        );
    }
}
