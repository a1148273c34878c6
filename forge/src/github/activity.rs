//! Issues, comments and pull requests as triggers see them.

use std::time::Duration;

use hexfleet_kernel::{GitId, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Client, comments_route};
use crate::activity::{oldest_first, oldest_proposals_first, page_at};
use crate::common::Named;
use crate::http::escape;
use crate::time::{Time, earlier};
use crate::{Author, Page, Post, Proposal, Result, Topic};

/// The login that stands in for every deleted account.
const GHOST: &str = "ghost";

#[derive(Clone, Deserialize)]
pub(super) struct Account {
    pub(super) login: String,
    pub(super) id: Option<u64>,
    #[serde(rename = "type")]
    pub(super) kind: String,
}

/// It leaves out a post's `author_association`, which is the same for a reader as for a writer. So
/// `may_write` fails where the login may not ask, and lets no reader start a run.
pub(super) fn author(account: Option<Account>) -> Author {
    let Some(Account { login, id, kind }) = account.filter(|it| it.login != GHOST) else {
        return Author::default();
    };
    let is_bot = kind == "Bot";
    Author { login, id, is_bot, is_member: is_bot.then_some(false) }
}

/// What issues and pull requests have in common.
#[derive(Clone, Deserialize)]
pub(super) struct Subject {
    pub(super) number: u64,
    html_url: String,
    title: String,
    body: Option<String>,
    user: Option<Account>,
    state: String,
    created_at: Time,
    pub(super) updated_at: Time,
    pub(super) labels: Vec<Named>,
    /// A list of issues has the pull requests too.
    pub(super) pull_request: Option<IgnoredAny>,
}

impl Subject {
    pub(super) fn into_topic(self, page: Page) -> Topic {
        Topic {
            page,
            url: self.html_url,
            title: self.title,
            body: self.body.unwrap_or_default(),
            author: author(self.user),
            is_open: self.state == "open",
        }
    }
}

#[derive(Clone, Deserialize)]
struct CommentReply {
    id: u64,
    html_url: String,
    body: Option<String>,
    user: Option<Account>,
    created_at: Time,
    updated_at: Time,
}

impl CommentReply {
    fn into_post(self, page: Page) -> Post {
        Post {
            id: self.id,
            page,
            url: self.html_url,
            at: self.created_at.0,
            author: author(self.user),
            body: self.body.unwrap_or_default(),
            is_edited: self.updated_at > self.created_at,
        }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct ProposalReply {
    #[serde(flatten)]
    subject: Subject,
    head: End,
    pub(super) base: End,
    draft: Option<bool>,
}

#[derive(Clone, Deserialize)]
pub(super) struct End {
    #[serde(rename = "ref")]
    branch: String,
    pub(super) sha: GitId,
    /// Null once a fork is deleted.
    repo: Option<Home>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Home {
    id: u64,
}

impl From<ProposalReply> for Proposal {
    fn from(ProposalReply { subject, head, base, draft }: ProposalReply) -> Self {
        let number = subject.number;
        Self {
            number,
            at: subject.created_at.0,
            topic: subject.into_topic(Page::Pull(number)),
            is_from_fork: head.repo.is_none() || head.repo != base.repo,
            base: base.branch,
            branch: head.branch,
            head: head.sha,
            head_ref: format!("refs/pull/{number}/head"),
            is_draft: draft == Some(true),
        }
    }
}

/// GitHub's `since` is about the last change, and its docs leave the time itself out.
pub(super) fn since_query(since: Timestamp) -> String {
    format!("since={}", earlier(since, Duration::from_secs(1)))
}

pub(super) async fn topic(client: &Client, page: Page) -> Result<Topic> {
    let route = match page {
        Page::Issue(number) => format!("issues/{number}"),
        Page::Pull(number) => format!("pulls/{number}"),
    };
    Ok(client.api.get_once::<Subject>(&route).await?.into_topic(page))
}

pub(super) async fn posts_since(client: &Client, since: Timestamp) -> Result<Vec<Post>> {
    let route = format!("issues/comments?{}", since_query(since));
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
    let comments: Vec<CommentReply> = client.api.list(&comments_route(page)).await?;
    Ok(oldest_first(comments.into_iter().map(|comment| comment.into_post(page)).collect()))
}

pub(super) async fn proposals_since(client: &Client, since: Timestamp) -> Result<Vec<Proposal>> {
    // This route has no `since`.
    let is_new = |pull: &ProposalReply| pull.subject.created_at.is_since(since);
    let pulls = client.api.newest("pulls?state=open&sort=created&direction=desc", is_new).await?;
    Ok(oldest_proposals_first(pulls.into_iter().map(Proposal::from).collect()))
}

pub(super) async fn proposal(client: &Client, number: u64) -> Result<Proposal> {
    client.api.get_once::<ProposalReply>(&format!("pulls/{number}")).await.map(Proposal::from)
}

pub(super) async fn own_account(client: &Client) -> Result<Author> {
    let route = match &client.installation {
        Some(installation) => format!("/users/{}", escape(&installation.bot().await?)),
        None => "/user".to_owned(),
    };
    Ok(author(Some(client.api.get_once(&route).await?)))
}
