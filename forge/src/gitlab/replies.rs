//! What GitLab says of projects, issues and merge requests, cut down to the fields in use.

use std::collections::BTreeMap;

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::common::lenient;
use crate::{Author, Comment, Issue, IssueState, Pull};

#[derive(Clone, Deserialize)]
pub(super) struct Project {
    pub(super) web_url: String,
    pub(super) archived: Option<bool>,
    pub(super) merge_requests_access_level: Option<String>,
    pub(super) merge_trains_enabled: Option<bool>,
    pub(super) squash_option: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    pub(super) permissions: Roles,
}

#[derive(Clone, Default, Deserialize)]
pub(super) struct Roles {
    project_access: Option<Member>,
    group_access: Option<Member>,
}

impl Roles {
    pub(super) fn highest(&self) -> Option<u8> {
        self.project_access.iter().chain(&self.group_access).map(|role| role.access_level).max()
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct Member {
    pub(super) access_level: u8,
    state: Option<String>,
    membership_state: Option<String>,
}

impl Member {
    /// A blocked user keeps a role, and so does one who awaits approval.
    pub(super) fn is_active(&self) -> bool {
        self.state.iter().chain(&self.membership_state).all(|state| state == "active")
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct BranchReply {
    pub(super) protected: bool,
    pub(super) commit: Commit,
}

#[derive(Clone, Deserialize)]
pub(super) struct Commit {
    pub(super) id: GitId,
    #[serde(default, deserialize_with = "lenient")]
    pub(super) parent_ids: Vec<GitId>,
}

#[derive(Clone, Deserialize)]
pub(super) struct User {
    pub(super) id: u64,
    username: String,
    bot: Option<bool>,
}

impl From<User> for Author {
    fn from(user: User) -> Self {
        // Few replies have `bot`, but the user of an access token has a name that tells.
        let name = &user.username;
        let is_tokens =
            (name.starts_with("project_") || name.starts_with("group_")) && name.contains("_bot");
        let is_bot = user.bot.unwrap_or(is_tokens);
        Self { login: user.username, id: Some(user.id), is_bot, is_member: None }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct IssueReply {
    iid: u64,
    title: Option<String>,
    description: Option<String>,
    state: String,
    author: Option<User>,
    moved_to_id: Option<u64>,
    #[serde(rename = "_links", default, deserialize_with = "lenient")]
    links: IssueLinks,
}

#[derive(Clone, Default, Deserialize)]
struct IssueLinks {
    closed_as_duplicate_of: Option<IgnoredAny>,
}

impl IssueReply {
    pub(super) fn author(&self) -> Author {
        self.author.clone().map(Author::from).unwrap_or_default()
    }

    pub(super) fn into_issue(self, writers: &BTreeMap<Author, bool>) -> Issue {
        let state = if self.state != "closed" {
            IssueState::Open
        } else if self.moved_to_id.is_some() || self.links.closed_as_duplicate_of.is_some() {
            IssueState::NotPlanned
        } else {
            IssueState::Closed
        };
        Issue {
            number: self.iid,
            is_trusted: writers.get(&self.author()) == Some(&true),
            title: self.title.unwrap_or_default(),
            body: self.description.unwrap_or_default(),
            state,
        }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct Note {
    pub(super) id: u64,
    /// Null for a comment that stands alone.
    #[serde(rename = "type")]
    pub(super) kind: Option<String>,
    pub(super) body: Option<String>,
    pub(super) author: Option<User>,
    /// Whether GitLab wrote it, to record what its author did.
    #[serde(default)]
    pub(super) system: bool,
    pub(super) resolved: Option<bool>,
    #[serde(default, deserialize_with = "lenient")]
    pub(super) position: Position,
}

#[derive(Clone, Default, Deserialize)]
pub(super) struct Position {
    pub(super) head_sha: Option<GitId>,
    pub(super) new_path: Option<String>,
    pub(super) new_line: Option<u64>,
    pub(super) old_line: Option<u64>,
}

impl Note {
    pub(super) fn is_by(&self, user: u64) -> bool {
        self.author.as_ref().is_some_and(|author| author.id == user)
    }

    pub(super) fn into_comment(self, review: Option<String>) -> Comment {
        let author = self.author.map(Author::from).unwrap_or_default();
        Comment { author, body: self.body.unwrap_or_default(), review }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct MergeRequest {
    pub(super) iid: u64,
    web_url: String,
    pub(super) state: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(super) sha: Option<GitId>,
    target_branch: Option<String>,
    source_project_id: Option<u64>,
    target_project_id: Option<u64>,
    draft: Option<bool>,
    has_conflicts: Option<bool>,
    pub(super) detailed_merge_status: Option<String>,
    /// All that versions before 15.6 say.
    merge_status: Option<String>,
    /// True for every kind of auto-merge, and on a merge train.
    merge_when_pipeline_succeeds: Option<bool>,
    #[serde(default, deserialize_with = "lenient")]
    pub(super) reviewers: Vec<User>,
    #[serde(default, deserialize_with = "lenient")]
    pub(super) head_pipeline: Option<Pipeline>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Pipeline {
    pub(super) sha: GitId,
    pub(super) status: String,
    pub(super) web_url: Option<String>,
    pub(super) yaml_errors: Option<String>,
}

impl MergeRequest {
    pub(super) fn is_from_fork(&self) -> bool {
        self.source_project_id != self.target_project_id
    }

    fn mergeability(&self) -> Mergeability {
        match self.detailed_merge_status.as_deref().or(self.merge_status.as_deref()) {
            None
            | Some(
                "unchecked"
                | "checking"
                | "preparing"
                | "approvals_syncing"
                | "cannot_be_merged_recheck",
            ) => Mergeability::Unknown,
            Some("conflict") => Mergeability::Conflicts,
            // Its branch is gone or has no commits, which also sets `has_conflicts`.
            Some("commits_status") => Mergeability::Blocked,
            // The status names only the first obstacle, so a conflict can hide behind another.
            _ if self.has_conflicts == Some(true) => Mergeability::Conflicts,
            _ if self.draft == Some(true) => Mergeability::Blocked,
            Some("mergeable" | "can_be_merged") => Mergeability::Ready,
            Some("need_rebase") => Mergeability::Behind,
            Some(_) => Mergeability::Blocked,
        }
    }
}

impl From<MergeRequest> for Pull {
    fn from(request: MergeRequest) -> Self {
        let state = match request.state.as_str() {
            "merged" => PullState::Merged,
            "closed" => PullState::Closed,
            // It is `locked` while it is being merged.
            _ => PullState::Open,
        };
        Self {
            number: request.iid,
            global_id: None,
            mergeability: request.mergeability(),
            url: request.web_url,
            head: request.sha,
            base: request.target_branch,
            state,
            is_draft: request.draft == Some(true),
            auto_merge: request.merge_when_pipeline_succeeds == Some(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_conflict_is_seen_behind_another_obstacle_but_not_while_gitlab_checks() {
        for (status, has_conflicts, expected) in [
            ("mergeable", false, Mergeability::Ready),
            ("need_rebase", false, Mergeability::Behind),
            ("ci_must_pass", false, Mergeability::Blocked),
            ("ci_must_pass", true, Mergeability::Conflicts),
            ("checking", true, Mergeability::Unknown),
            ("commits_status", true, Mergeability::Blocked),
            ("a_rule_of_a_later_version", false, Mergeability::Blocked),
        ] {
            let request = json!({
                "iid": 1, "web_url": "url", "state": "opened",
                "detailed_merge_status": status, "has_conflicts": has_conflicts,
            });
            let request: MergeRequest = serde_json::from_value(request).unwrap();
            assert_eq!(request.mergeability(), expected, "{status}");
        }
    }
}
