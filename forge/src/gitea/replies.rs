//! What Gitea says of repositories, issues and pull requests, cut down to the fields in use.

use std::collections::BTreeMap;

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use serde::Deserialize;

use crate::common::lenient;
use crate::{Author, Comment, Issue, IssueState, Pull};

/// The id of the user that stands in for every deleted account.
const GHOST: i64 = -1;

#[derive(Clone, Deserialize)]
pub(super) struct RepositoryReply {
    pub(super) default_branch: String,
    pub(super) archived: Option<bool>,
    pub(super) mirror: Option<bool>,
    pub(super) has_pull_requests: Option<bool>,
    /// The account's role. Its token may be allowed less.
    pub(super) permissions: Option<Role>,
    pub(super) default_merge_style: Option<String>,
    pub(super) allow_merge_commits: Option<bool>,
    pub(super) allow_squash_merge: Option<bool>,
    pub(super) allow_rebase: Option<bool>,
    pub(super) allow_rebase_explicit: Option<bool>,
    pub(super) allow_fast_forward_only_merge: Option<bool>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Role {
    pub(super) push: bool,
}

#[derive(Clone, Deserialize)]
pub(super) struct BranchReply {
    pub(super) protected: bool,
    pub(super) commit: Commit,
}

#[derive(Clone, Deserialize)]
pub(super) struct Commit {
    pub(super) id: GitId,
}

#[derive(Clone, Deserialize)]
pub(super) struct Label {
    pub(super) id: u64,
    pub(super) name: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct User {
    /// Negative for Gitea's own users, such as that of Actions.
    id: i64,
    pub(super) login: String,
}

/// What a person wrote: an issue's text, a comment or a review.
#[derive(Clone, Deserialize)]
pub(super) struct Post {
    pub(super) body: Option<String>,
    user: Option<User>,
}

impl User {
    pub(super) fn author(&self) -> Author {
        if self.id == GHOST {
            return Author::default();
        }
        let (login, id) = (self.login.clone(), self.id.try_into().ok());
        Author { login, id, is_bot: self.id < 0, is_member: None }
    }
}

impl Post {
    pub(super) fn author(&self) -> Author {
        self.user.as_ref().map(User::author).unwrap_or_default()
    }

    pub(super) fn into_comment(self, review: Option<String>) -> Comment {
        Comment { author: self.author(), body: self.body.unwrap_or_default(), review }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct IssueReply {
    pub(super) number: u64,
    title: Option<String>,
    state: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(super) labels: Vec<Label>,
    #[serde(flatten)]
    post: Post,
}

impl IssueReply {
    pub(super) fn author(&self) -> Author {
        self.post.author()
    }

    pub(super) fn into_issue(self, writers: &BTreeMap<Author, bool>) -> Issue {
        Issue {
            number: self.number,
            is_trusted: writers.get(&self.author()) == Some(&true),
            title: self.title.unwrap_or_default(),
            body: self.post.body.unwrap_or_default(),
            state: if self.state == "closed" { IssueState::Closed } else { IssueState::Open },
        }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct PullReply {
    number: u64,
    html_url: String,
    state: String,
    merged: bool,
    mergeable: Option<bool>,
    draft: Option<bool>,
    #[serde(default, deserialize_with = "lenient")]
    head: End,
    #[serde(default, deserialize_with = "lenient")]
    base: End,
    #[serde(default, deserialize_with = "lenient")]
    merge_base: Option<GitId>,
}

#[derive(Clone, Default, Deserialize)]
struct End {
    /// The branch's name. Unlike `ref`, it stays when the branch is deleted.
    label: Option<String>,
    repo_id: Option<i64>,
    #[serde(default, deserialize_with = "lenient")]
    sha: Option<GitId>,
}

impl PullReply {
    pub(super) fn is_from(&self, branch: &str) -> bool {
        self.head.label.as_deref() == Some(branch) && self.head.repo_id == self.base.repo_id
    }

    /// Its head and its target's tip, unless the head has that tip and so cannot conflict.
    pub(super) fn diverged_ends(&self) -> Option<(GitId, GitId)> {
        let base = self.base.sha.clone().filter(|tip| self.merge_base.as_ref() != Some(tip))?;
        Some((self.head.sha.clone()?, base))
    }
}

impl From<PullReply> for Pull {
    fn from(pull: PullReply) -> Self {
        let state = if pull.merged {
            PullState::Merged
        } else if pull.state == "open" {
            PullState::Open
        } else {
            PullState::Closed
        };
        let is_draft = pull.draft == Some(true);
        // `mergeable` knows nothing of the target's rules, but Gitea holds a merge to them.
        let mergeability = if is_draft {
            Mergeability::Blocked
        } else if pull.mergeable == Some(true) {
            Mergeability::Ready
        } else {
            Mergeability::Unknown
        };
        Self {
            number: pull.number,
            global_id: None,
            url: pull.html_url,
            head: pull.head.sha,
            base: pull.base.label,
            state,
            is_draft,
            mergeability,
            // No reply tells whether a merge is scheduled.
            auto_merge: false,
        }
    }
}
