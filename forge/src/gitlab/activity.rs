//! Issues, notes and merge requests as triggers see them.

use std::time::Duration;

use hexfleet_kernel::{GitId, Timestamp};
use serde::Deserialize;

use super::replies::User;
use super::{Client, notes_route};
use crate::activity::{oldest_first, oldest_proposals_first};
use crate::common::lenient;
use crate::time::{Time, earlier};
use crate::{Author, Page, Post, Proposal, Result, Topic};

/// What issues and merge requests have in common.
#[derive(Clone, Deserialize)]
pub(super) struct Subject {
    pub(super) iid: u64,
    web_url: String,
    title: String,
    description: Option<String>,
    author: Option<User>,
    state: String,
    created_at: Time,
    pub(super) updated_at: Time,
    pub(super) labels: Vec<String>,
}

impl Subject {
    pub(super) fn into_topic(self, page: Page) -> Topic {
        Topic {
            page,
            url: self.web_url,
            title: self.title,
            body: self.description.unwrap_or_default(),
            author: self.author.map(Author::from).unwrap_or_default(),
            // A merge request is `locked` while it is being merged.
            is_open: matches!(self.state.as_str(), "opened" | "locked"),
        }
    }
}

#[derive(Clone, Deserialize)]
struct Event {
    created_at: Time,
    note: Option<NoteReply>,
}

#[derive(Clone, Deserialize)]
pub(super) struct NoteReply {
    id: u64,
    #[serde(rename = "type")]
    kind: Option<String>,
    pub(super) body: Option<String>,
    author: Option<User>,
    pub(super) system: bool,
    pub(super) created_at: Time,
    updated_at: Time,
    noteable_type: String,
    noteable_iid: Option<u64>,
}

impl NoteReply {
    /// `None` for GitLab's own note, for one on a line, and for one on a commit or a snippet. A reply
    /// in any other thread counts, as that is how people answer a comment there.
    fn into_post(self, project: &str) -> Option<Post> {
        if self.system || matches!(self.kind.as_deref(), Some("DiffNote" | "LegacyDiffNote")) {
            return None;
        }
        let page = match self.noteable_type.as_str() {
            "Issue" => Page::Issue(self.noteable_iid?),
            "MergeRequest" => Page::Pull(self.noteable_iid?),
            _ => return None,
        };
        Some(Post {
            id: self.id,
            page,
            url: format!("{project}/-/{}#note_{}", route_of(page), self.id),
            at: self.created_at.0,
            author: self.author.map(Author::from).unwrap_or_default(),
            body: self.body.unwrap_or_default(),
            is_edited: self.updated_at > self.created_at,
        })
    }
}

#[derive(Clone, Deserialize)]
struct ProposalReply {
    #[serde(flatten)]
    subject: Subject,
    /// Null until GitLab has prepared a new merge request.
    #[serde(default, deserialize_with = "lenient")]
    sha: Option<GitId>,
    source_branch: String,
    target_branch: String,
    /// Null once a fork is deleted.
    source_project_id: Option<u64>,
    target_project_id: u64,
    draft: Option<bool>,
}

impl ProposalReply {
    fn into_proposal(self) -> Option<Proposal> {
        let number = self.subject.iid;
        Some(Proposal {
            number,
            at: self.subject.created_at.0,
            topic: self.subject.into_topic(Page::Pull(number)),
            base: self.target_branch,
            branch: self.source_branch,
            head: self.sha?,
            head_ref: format!("refs/merge-requests/{number}/head"),
            is_from_fork: self.source_project_id != Some(self.target_project_id),
            is_draft: self.draft == Some(true),
        })
    }
}

/// It is the same in the API and on the web.
pub(super) fn route_of(page: Page) -> String {
    match page {
        Page::Issue(number) => format!("issues/{number}"),
        Page::Pull(number) => format!("merge_requests/{number}"),
    }
}

pub(super) async fn topic(client: &Client, page: Page) -> Result<Topic> {
    Ok(client.api.get_once::<Subject>(&route_of(page)).await?.into_topic(page))
}

/// No route lists a project's notes, but its events have them.
pub(super) async fn posts_since(client: &Client, since: Timestamp) -> Result<Vec<Post>> {
    // `after` leaves out all of its own day, which is a day in the server's zone.
    let day = earlier(since, Duration::from_hours(48)).day();
    // The filter `target_type=note` would miss the notes in threads, which are of another type.
    let route = format!("events?action=commented&sort=desc&after={day}");
    let events =
        client.api.newest(&route, |event: &Event| event.created_at.is_since(since)).await?;
    let notes = events.into_iter().filter_map(|event| event.note);
    into_posts(client, notes.filter(|note| note.created_at.is_since(since)).collect()).await
}

pub(super) async fn posts(client: &Client, page: Page) -> Result<Vec<Post>> {
    let route = format!("{}?order_by=created_at&sort=asc", notes_route(page));
    into_posts(client, client.api.list(&route).await?).await
}

async fn into_posts(client: &Client, notes: Vec<NoteReply>) -> Result<Vec<Post>> {
    let project = match client.web_url.get() {
        Some(url) => url,
        None => {
            let url = client.project().await?.web_url;
            client.web_url.get_or_init(|| url)
        }
    };
    Ok(oldest_first(notes.into_iter().filter_map(|note| note.into_post(project)).collect()))
}

pub(super) async fn proposals_since(client: &Client, since: Timestamp) -> Result<Vec<Proposal>> {
    let route = format!("merge_requests?state=opened&created_after={since}");
    let requests: Vec<ProposalReply> = client.api.list(&route).await?;
    let proposals = requests.into_iter().filter_map(ProposalReply::into_proposal);
    Ok(oldest_proposals_first(proposals.collect()))
}

pub(super) async fn proposal(client: &Client, number: u64) -> Result<Proposal> {
    let route = route_of(Page::Pull(number));
    let proposal = client.api.get_once::<ProposalReply>(&route).await?.into_proposal();
    proposal.ok_or_else(|| client.api.unreadable(&format!("GET {route}"), "it has no head yet"))
}
