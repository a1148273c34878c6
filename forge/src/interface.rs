//! What each forge implements, with the requests and replies that all forges share.

use std::fmt;

use async_trait::async_trait;
pub use hexfleet_kernel::delivery::Permission;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use hexfleet_kernel::{GitId, Timestamp};
pub use hexfleet_protocol::api::issues::{Issue, IssueState};

use crate::{Labelling, NewReview, Post, Proposal, Result, Topic};

/// One repository's API. A list is whole, or else an error, and so is an answer that cannot be read.
///
/// A client follows a repository that was renamed or transferred. It remembers what it has read, so
/// that a repeated read is a conditional request.
#[async_trait]
pub trait Forge: Send + Sync {
    fn kind(&self) -> &'static Kind;

    /// The user name and the password by which git reaches the repository over HTTP.
    async fn git_login(&self) -> Result<(String, String)>;

    /// Whether the login may push a branch and open a pull request. It changes nothing.
    async fn access(&self) -> Result<Access>;

    /// When the rate limit starts anew, if the last answer left less than a fifth of it.
    fn is_low_until(&self) -> Option<Timestamp>;

    /// The issues that have `label`, open and closed, oldest first.
    async fn issues(&self, label: &str) -> Result<Vec<Issue>>;

    /// What people and programs have written on a page, oldest first, without the forge's own notes.
    async fn comments(&self, page: Page) -> Result<Vec<Comment>>;

    /// A repeat adds a second comment. `comment_once` is safe to repeat.
    async fn add_comment(&self, page: Page, body: &str) -> Result<()>;

    /// `None` if there is no such branch.
    async fn branch(&self, name: &str) -> Result<Option<Branch>>;

    /// Whether a rule of the forge covers `branch`, even one that this login could get past.
    async fn is_protected(&self, branch: &str) -> Result<bool>;

    async fn pull(&self, number: u64) -> Result<Pull>;

    /// The pull requests that were made from `branch` of this repository, in any state. Their
    /// `mergeability` may be unknown.
    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>>;

    /// A repeat is refused as a [conflict](crate::Error::is_conflict), and so is a base that is
    /// gone. `ensure_pull` is safe to repeat.
    async fn open_pull(&self, new: &NewPull<'_>) -> Result<Pull>;

    /// Adds labels by their names, and keeps those that it has. It is safe to repeat.
    async fn add_labels(&self, pull: u64, labels: &[String]) -> Result<()>;

    /// Asks people, or teams as `ORG/TEAM`, for a review. It is safe to repeat.
    async fn request_reviews(&self, pull: u64, reviewers: &[String]) -> Result<()>;

    /// Merges `pull` now, unless its head is no longer `tip`. It never gets past a rule of the
    /// target, even with an admin's login. It is safe to repeat.
    async fn merge(&self, pull: &Pull, tip: &GitId) -> Result<Merging>;

    /// As `merge`, but where a rule is not met yet, it has the forge merge later if that can.
    async fn merge_when_ready(&self, pull: &Pull, tip: &GitId) -> Result<Merging>;

    /// The submitted reviews that stand, oldest first. Drafts and dismissed ones are left out.
    async fn reviews(&self, pull: u64) -> Result<Vec<Review>>;

    /// The discussions on a pull request's lines, without the comments of drafts.
    async fn threads(&self, pull: u64) -> Result<Vec<Thread>>;

    /// A repeat adds a second reply.
    async fn reply(&self, pull: u64, thread: &Thread, body: &str) -> Result<()>;

    /// Whether `author` may write to the repository. An answer that cannot be had is an error.
    async fn may_write(&self, author: &Author) -> Result<bool>;

    /// The latest result of each CI job and commit status on `commit`.
    async fn checks(&self, commit: &GitId) -> Result<Vec<Check>>;

    /// The last 64 KiB of the log of a check's job. `None` if the forge has none, or withholds it.
    async fn log_tail(&self, check: &Check) -> Result<Option<String>>;

    /// Each time that `label`, in any letter case, was put on an issue at or after `since`, oldest
    /// first. It has only the latest of each issue that is open and still has the label. One that was
    /// given as the issue was opened counts. A forge may show one up to a minute late.
    async fn labellings(&self, label: &str, since: Timestamp) -> Result<Vec<Labelling>>;

    async fn topic(&self, page: Page) -> Result<Topic>;

    /// The comments that were created at or after `since` on any issue or pull request, oldest first.
    /// Those on lines are left out, and so are the forge's own notes.
    async fn posts_since(&self, since: Timestamp) -> Result<Vec<Post>>;

    /// As `posts_since`, for one page from its beginning.
    async fn posts(&self, page: Page) -> Result<Vec<Post>>;

    /// Replaces all of a comment's text, so `body` needs its marker again. It is safe to repeat.
    async fn edit_post(&self, page: Page, id: u64, body: &str) -> Result<()>;

    /// The open pull requests that were created at or after `since`, oldest first. One whose head the
    /// forge does not know yet is left for a later call.
    async fn proposals_since(&self, since: Timestamp) -> Result<Vec<Proposal>>;

    async fn proposal(&self, number: u64) -> Result<Proposal>;

    /// The account behind the login. For a GitHub App, that is its bot.
    async fn own_account(&self) -> Result<Author>;

    /// Without the white space at its end.
    async fn commit_message(&self, commit: &GitId) -> Result<String>;

    /// Its body comes last, or at one stroke with the rest. A repeat after a failure adds only what is
    /// missing, but one after a success adds a second review. `review_once` is safe to repeat.
    async fn add_review(&self, pull: u64, review: &NewReview<'_>) -> Result<()>;
}

/// What is known of a forge before any repository is.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    /// The secrets that may hold its token. The first that is set counts.
    pub tokens: &'static [&'static str],
    pub(crate) connect: fn(Repository, Login) -> Result<Box<dyn Forge>>,
}

impl Kind {
    /// Sends nothing yet.
    pub fn client(&self, repository: Repository, login: Login) -> Result<Box<dyn Forge>> {
        (self.connect)(repository, login)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    /// The API's URL, with no slash at its end.
    pub api: String,
    /// Such as `OWNER/NAME`. GitLab's groups nest.
    pub path: String,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Login {
    Token(String),
    /// A GitHub App, with its key in PEM. Its tokens are made as they are needed.
    App {
        id: String,
        private_key: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Access {
    pub push: Permission,
    pub open_pull: Permission,
}

/// GitLab numbers issues and merge requests apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Page {
    Issue(u64),
    Pull(u64),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Author {
    /// Empty for an account that was deleted.
    pub login: String,
    pub id: Option<u64>,
    pub is_bot: bool,
    /// What the post itself says of its author's place in the team, on a forge whose posts do.
    pub is_member: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comment {
    pub author: Author,
    pub body: String,
    /// The id of the review that it was submitted with, if it is in a thread.
    pub review: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Branch {
    pub tip: GitId,
}

pub struct NewPull<'a> {
    pub branch: &'a str,
    /// The branch that it merges into.
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
    pub is_draft: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pull {
    pub number: u64,
    /// Its id across the whole forge, for an API that does not go by `number`.
    pub global_id: Option<String>,
    pub url: String,
    /// Its newest commit.
    pub head: Option<GitId>,
    /// The branch that it merges into.
    pub base: Option<String>,
    pub state: PullState,
    pub is_draft: bool,
    pub mergeability: Mergeability,
    /// Whether the forge is known to merge it once its target's rules are met.
    pub auto_merge: bool,
}

/// What has come of a request to merge.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Merging {
    Merged,
    /// The forge will merge it by itself, as with auto-merge or a merge queue.
    Scheduled,
    /// The target's rules want the branch to have the target's latest commit.
    Behind,
    /// With the reason, which is the same for as long as nothing changes.
    Refused(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Review {
    /// It stays the same until its author submits another.
    pub id: String,
    pub author: Author,
    pub verdict: Verdict,
    pub body: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Approves,
    AsksForChanges,
    Comments,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Thread {
    /// It stays the same as the pull request gains commits and replies.
    pub id: String,
    pub path: Option<String>,
    pub line: Option<u64>,
    /// Whether later commits have changed the lines that it is about.
    pub is_outdated: bool,
    /// False where the forge does not say.
    pub is_resolved: bool,
    /// Oldest first.
    pub comments: Vec<Comment>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Check {
    /// The same job has the same name on a pull request and on its target.
    pub name: String,
    pub state: CheckState,
    pub url: String,
    /// What the check says of itself.
    pub summary: String,
    /// The forge's own CI job behind it, which has a log.
    pub job: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckState {
    Pending,
    /// It has passed, was skipped, or is allowed to fail.
    Passed,
    Failed,
    /// It was cancelled, or waits for a person. No change to the code would mend that.
    Stopped,
}
