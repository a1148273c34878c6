//! What each forge implements, with the requests and replies that all forges share.

use std::fmt;

use async_trait::async_trait;
use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::Remote;

use crate::Result;

/// One repository's API. A list is whole, or else an error, and so is an answer that cannot be read.
#[async_trait]
pub trait Forge: Send + Sync {
    /// The issues that have `label`, open and closed, oldest first.
    async fn issues(&self, label: &str) -> Result<Vec<Issue>>;

    /// The text of each comment on an issue.
    async fn comments(&self, issue: u64) -> Result<Vec<String>>;

    /// A repeat adds a second comment. `comment_once` is safe to repeat.
    async fn add_comment(&self, issue: u64, body: &str) -> Result<()>;

    async fn is_protected(&self, branch: &str) -> Result<bool>;

    async fn pull(&self, number: u64) -> Result<Pull>;

    /// The pull requests that were made from `branch`, in any state.
    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>>;

    /// A repeat is refused as a [conflict](crate::Error::is_conflict). `ensure_pull` is safe to repeat.
    async fn open_pull(&self, new: &NewPull<'_>) -> Result<Pull>;

    /// Has `pull` merge once its target's rules are met, unless its head is no longer `tip`. Returns
    /// whether it has merged. It is safe to repeat.
    async fn merge_when_ready(&self, pull: &Pull, tip: &GitId) -> Result<bool>;

    /// The summaries of a pull request's reviews, and the comments on its lines.
    async fn review_comments(&self, pull: u64) -> Result<Vec<ReviewComment>>;

    async fn failed_checks(&self, commit: &GitId) -> Result<Vec<FailedCheck>>;
}

/// What is known of a forge before any repository is: its names, its hosts and its tokens.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    /// The name of its edition for an organisation's own host.
    pub self_hosted: &'static str,
    /// The variable that names such a host's API. The machine that holds the token sets it, so that
    /// no repository's config can redirect the token.
    pub api_variable: &'static str,
    /// The secrets that may hold its token. The first that is set counts.
    pub tokens: &'static [&'static str],
    /// Finds a remote on this forge, given the value of `api_variable`.
    pub(crate) locate: fn(&Remote, named_api: Option<&str>) -> Option<Repository>,
    pub(crate) connect: fn(Repository, token: String) -> Result<Box<dyn Forge>>,
    /// A line of `git credential-store`, if git can reach the remote with the token.
    pub(crate) git_login: fn(&Remote, token: &str) -> Option<String>,
}

impl Kind {
    pub(crate) fn token(&self, secret: &impl Fn(&str) -> Option<String>) -> Option<String> {
        Some(self.tokens.iter().copied().find_map(secret)?.trim().to_owned())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

pub struct Repository {
    /// The API's URL, with no slash at its end.
    pub api: String,
    /// Such as `OWNER/NAME`.
    pub path: String,
}

pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub state: IssueState,
    /// Whether its author is an owner, a member or a collaborator of the repository.
    pub is_trusted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IssueState {
    Open,
    Closed,
    /// Closed without being done, as a duplicate is.
    NotPlanned,
}

pub struct NewPull<'a> {
    pub branch: &'a str,
    /// The branch that it merges into.
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

pub struct Pull {
    pub number: u64,
    /// Its id across the whole forge, for an API that does not go by `number`.
    pub global_id: Option<String>,
    pub url: String,
    /// The hash of its newest commit.
    pub head: Option<String>,
    pub is_open: bool,
    pub is_merged: bool,
    /// Whether the forge will merge it once its target's rules are met.
    pub auto_merge: bool,
}

pub struct ReviewComment {
    pub author: String,
    /// As for an [`Issue`].
    pub is_trusted: bool,
    /// Whether later commits have changed the lines that it is about.
    pub is_outdated: bool,
    /// The file and the line that it is about.
    pub place: Option<(String, u64)>,
    pub body: String,
}

pub struct FailedCheck {
    pub name: String,
    pub url: String,
    pub log: String,
}
