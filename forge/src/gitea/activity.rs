//! Issues, comments and pull requests as triggers see them.

use hexfleet_kernel::{GitId, Timestamp};
use serde::Deserialize;

use super::{Client, comments_route, replies};
use crate::activity::{oldest_first, oldest_proposals_first, page_at};
use crate::common::{Named, lenient};
use crate::time::Time;
use crate::{Page, Post, Proposal, Result, Topic};

/// Forgejo's `flow` for a pull request that was pushed to `refs/for/`.
const AGIT: u8 = 1;

/// What issues and pull requests have in common.
#[derive(Clone, Deserialize)]
pub(super) struct Subject {
    pub(super) number: u64,
    html_url: String,
    title: String,
    state: String,
    created_at: Time,
    pub(super) updated_at: Time,
    pub(super) labels: Option<Vec<Named>>,
    #[serde(flatten)]
    post: replies::Post,
}

impl Subject {
    pub(super) fn into_topic(self, page: Page) -> Topic {
        Topic {
            page,
            url: self.html_url,
            title: self.title,
            author: self.post.author(),
            body: self.post.body.unwrap_or_default(),
            is_open: self.state == "open",
        }
    }
}

#[derive(Clone, Deserialize)]
struct CommentReply {
    id: u64,
    html_url: String,
    created_at: Time,
    updated_at: Time,
    #[serde(flatten)]
    post: replies::Post,
}

impl CommentReply {
    fn into_post(self, page: Page) -> Post {
        Post {
            id: self.id,
            page,
            url: self.html_url,
            at: self.created_at.0,
            author: self.post.author(),
            body: self.post.body.unwrap_or_default(),
            is_edited: self.updated_at > self.created_at,
        }
    }
}

#[derive(Clone, Deserialize)]
struct ProposalReply {
    #[serde(flatten)]
    subject: Subject,
    head: End,
    base: End,
    draft: Option<bool>,
    flow: Option<u8>,
}

#[derive(Clone, Deserialize)]
struct End {
    /// The branch's name. Empty for a pull request that was pushed to `refs/for/`.
    label: String,
    /// -1 once a fork is deleted.
    repo_id: i64,
    #[serde(default, deserialize_with = "lenient")]
    sha: Option<GitId>,
}

impl ProposalReply {
    fn into_proposal(self) -> Option<Proposal> {
        let Self { subject, head, base, draft, flow } = self;
        let number = subject.number;
        let head_ref = format!("refs/pull/{number}/head");
        // Any reader can push one of those, and it has the repository's own id.
        let is_agit = head.label.is_empty() || flow == Some(AGIT);
        Some(Proposal {
            number,
            at: subject.created_at.0,
            topic: subject.into_topic(Page::Pull(number)),
            base: base.label,
            branch: if is_agit { head_ref.clone() } else { head.label },
            head: head.sha?,
            head_ref,
            is_from_fork: is_agit || head.repo_id != base.repo_id,
            is_draft: draft == Some(true),
        })
    }
}

pub(super) async fn topic(client: &Client, page: Page) -> Result<Topic> {
    // To this route, a pull request is an issue too.
    let (Page::Issue(number) | Page::Pull(number)) = page;
    Ok(client.api.get_once::<Subject>(&format!("issues/{number}")).await?.into_topic(page))
}

pub(super) async fn posts_since(client: &Client, since: Timestamp) -> Result<Vec<Post>> {
    // Gitea's `since` is about the last change.
    let route = format!("issues/comments?since={since}");
    let mut posts = Vec::new();
    for comment in client.api.list::<CommentReply>(&route).await? {
        if comment.created_at.is_since(since) {
            let Some(page) = page_at(&comment.html_url) else {
                let why = format!("{} is no issue or pull request", comment.html_url);
                return Err(client.api.unreadable("GET issues/comments", why));
            };
            posts.push(comment.into_post(page));
        }
    }
    Ok(oldest_first(posts))
}

pub(super) async fn posts(client: &Client, page: Page) -> Result<Vec<Post>> {
    // This route has no pages.
    let comments: Vec<CommentReply> = client.api.get(&comments_route(page)).await?;
    Ok(oldest_first(comments.into_iter().map(|comment| comment.into_post(page)).collect()))
}

pub(super) async fn proposals_since(client: &Client, since: Timestamp) -> Result<Vec<Proposal>> {
    // This route has no `since`. With no `sort`, it has the newest first.
    let is_new = |pull: &ProposalReply| pull.subject.created_at.is_since(since);
    let pulls = client.api.newest("pulls?state=open", is_new).await?;
    Ok(oldest_proposals_first(pulls.into_iter().filter_map(ProposalReply::into_proposal).collect()))
}

pub(super) async fn proposal(client: &Client, number: u64) -> Result<Proposal> {
    let route = format!("pulls/{number}");
    let proposal = client.api.get_once::<ProposalReply>(&route).await?.into_proposal();
    proposal.ok_or_else(|| client.api.unreadable(&format!("GET {route}"), "it has no head"))
}
