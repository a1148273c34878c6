//! What GitHub says of repositories, issues and pull requests, cut down to the fields in use.

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::common::lenient;
use crate::{Author, Comment, Issue, IssueState, Pull};

#[derive(Clone, Deserialize)]
pub(super) struct RepositoryReply {
    pub(super) full_name: Option<String>,
    pub(super) private: Option<bool>,
    pub(super) archived: Option<bool>,
    pub(super) has_pull_requests: Option<bool>,
    /// The account's role. Its token may be allowed less.
    pub(super) permissions: Option<Role>,
    pub(super) allow_merge_commit: Option<bool>,
    pub(super) allow_squash_merge: Option<bool>,
    pub(super) allow_rebase_merge: Option<bool>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Role {
    pub(super) push: Option<bool>,
}

#[derive(Clone, Deserialize)]
pub(super) struct PermissionReply {
    pub(super) permission: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct BranchReply {
    pub(super) name: Option<String>,
    pub(super) commit: Commit,
}

#[derive(Clone, Deserialize)]
pub(super) struct Commit {
    pub(super) sha: GitId,
}

/// What a person wrote: an issue's text, a comment or a review.
#[derive(Clone, Deserialize)]
pub(super) struct Post {
    body: Option<String>,
    user: Option<User>,
    author_association: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
struct User {
    login: String,
    id: Option<u64>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Post {
    pub(super) fn into_comment(self, review: Option<String>) -> Comment {
        let user = self.user.unwrap_or_default();
        let is_member = |place: String| matches!(&*place, "OWNER" | "MEMBER" | "COLLABORATOR");
        let author = Author {
            login: user.login,
            id: user.id,
            is_bot: user.kind.as_deref() == Some("Bot"),
            is_member: self.author_association.map(is_member),
        };
        Comment { author, body: self.body.unwrap_or_default(), review }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct IssueReply {
    number: u64,
    title: Option<String>,
    state: Option<String>,
    state_reason: Option<String>,
    pull_request: Option<IgnoredAny>,
    #[serde(flatten)]
    post: Post,
}

impl IssueReply {
    /// `None` for a pull request, which GitHub lists among the issues.
    pub(super) fn into_issue(self) -> Option<Issue> {
        if self.pull_request.is_some() {
            return None;
        }
        let state = match (self.state.as_deref(), self.state_reason.as_deref()) {
            (_, Some("not_planned" | "duplicate")) => IssueState::NotPlanned,
            (Some("closed"), _) => IssueState::Closed,
            _ => IssueState::Open,
        };
        let Comment { author, body, .. } = self.post.into_comment(None);
        Some(Issue {
            number: self.number,
            title: self.title.unwrap_or_default(),
            body,
            state,
            is_trusted: author.is_member == Some(true),
        })
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct PullReply {
    number: u64,
    node_id: Option<String>,
    html_url: String,
    state: String,
    #[serde(default, deserialize_with = "lenient")]
    head: End,
    #[serde(default, deserialize_with = "lenient")]
    base: End,
    draft: Option<bool>,
    merged_at: Option<IgnoredAny>,
    mergeable_state: Option<String>,
    auto_merge: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
struct End {
    #[serde(rename = "ref")]
    branch: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    sha: Option<GitId>,
}

impl PullReply {
    /// GitHub lists every pull request when it cannot make sense of a filter.
    pub(super) fn is_from(&self, branch: &str) -> bool {
        self.head.branch.as_ref().is_none_or(|own| own == branch)
    }
}

impl From<PullReply> for Pull {
    fn from(pull: PullReply) -> Self {
        let state = if pull.merged_at.is_some() {
            PullState::Merged
        } else if pull.state == "open" {
            PullState::Open
        } else {
            PullState::Closed
        };
        let is_draft = pull.draft == Some(true);
        let mergeability = match pull.mergeable_state.as_deref() {
            Some("dirty") => Mergeability::Conflicts,
            _ if is_draft => Mergeability::Blocked,
            // An unstable one fails only checks that no rule requires.
            Some("clean" | "unstable" | "has_hooks") => Mergeability::Ready,
            Some("blocked" | "draft") => Mergeability::Blocked,
            Some("behind") => Mergeability::Behind,
            _ => Mergeability::Unknown,
        };
        Self {
            number: pull.number,
            global_id: pull.node_id,
            url: pull.html_url,
            head: pull.head.sha,
            base: pull.base.branch,
            state,
            is_draft,
            mergeability,
            auto_merge: pull.auto_merge.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pull(mut fields: Value) -> Pull {
        (fields["number"], fields["html_url"]) = (json!(7), json!("url"));
        fields["state"] = json!("open");
        serde_json::from_value::<PullReply>(fields).unwrap().into()
    }

    #[test]
    fn a_pull_request_needs_only_its_number_url_and_state() {
        let bare = pull(json!({ "base": "main", "head": { "sha": "short" }, "auto_merge": null }));
        assert_eq!((bare.head, bare.base, bare.auto_merge), (None, None, false));
        assert_eq!((bare.state, bare.mergeability), (PullState::Open, Mergeability::Unknown));
        assert!(serde_json::from_value::<PullReply>(json!({ "number": 7 })).is_err());
    }

    #[test]
    fn a_draft_is_never_ready_but_can_conflict() {
        let draft = |state| pull(json!({ "draft": true, "mergeable_state": state })).mergeability;
        assert_eq!(draft("clean"), Mergeability::Blocked);
        assert_eq!(draft("dirty"), Mergeability::Conflicts);
    }
}
