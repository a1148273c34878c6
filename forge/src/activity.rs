//! What people do at a forge that can start a run: they label issues, comment, and open pull requests.
//!
//! GitHub and Gitea tell times to the second. So each `since` counts from the start of its second,
//! and an `at` may be up to a second before it.

use hexfleet_kernel::{GitId, Timestamp};
use url::Url;

use crate::{Author, Page};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Labelling {
    /// It stays the same, and no other labelling in the repository has it.
    pub id: String,
    pub at: Timestamp,
    pub by: Author,
    pub issue: Topic,
    /// Whether the issue's title or body has changed since, or within the same second. Gitea keeps no
    /// record of a change to a body, so there it is also true if an outsider may have hidden one.
    pub is_edited_since: bool,
}

/// An issue or a pull request, as it reads now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topic {
    pub page: Page,
    pub url: String,
    pub title: String,
    pub body: String,
    pub author: Author,
    pub is_open: bool,
}

/// A comment that is on no line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Post {
    pub id: u64,
    pub page: Page,
    pub url: String,
    /// When it was created.
    pub at: Timestamp,
    pub author: Author,
    pub body: String,
    /// At GitLab, it may also be true once its thread has been replied to or resolved.
    pub is_edited: bool,
}

/// A pull request, as one who is to review it needs it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proposal {
    pub number: u64,
    /// When it was created.
    pub at: Timestamp,
    pub topic: Topic,
    /// The branch that it merges into.
    pub base: String,
    /// A fork's branch may have the name of one of the repository's own.
    pub branch: String,
    pub head: GitId,
    /// The ref by which the repository itself has `head`.
    pub head_ref: String,
    /// Also true if the fork is gone, and for one that was pushed to Gitea with no branch.
    pub is_from_fork: bool,
    pub is_draft: bool,
}

/// A finding of a review. Its text is an agent's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LineComment {
    pub path: Option<String>,
    /// In the file as the reviewed commit has it.
    pub line: Option<u64>,
    pub text: String,
}

/// A comment that is written between two pages of a list pushes another onto both.
pub(crate) fn oldest_first(mut posts: Vec<Post>) -> Vec<Post> {
    posts.sort_by_key(|post| (post.at, post.id));
    posts.dedup_by_key(|post| post.id);
    posts
}

/// As [`oldest_first`].
pub(crate) fn oldest_proposals_first(mut proposals: Vec<Proposal>) -> Vec<Proposal> {
    proposals.sort_by_key(|proposal| (proposal.at, proposal.number));
    proposals.dedup_by_key(|proposal| proposal.number);
    proposals
}

/// The page that a comment's web address leads to. At GitHub and Gitea, nothing else in a comment
/// says both its number and its kind.
pub(crate) fn page_at(url: &str) -> Option<Page> {
    let url = Url::parse(url).ok()?;
    let mut segments = url.path_segments()?;
    let number = segments.next_back()?.parse().ok()?;
    match segments.next_back()? {
        "issues" => Some(Page::Issue(number)),
        "pull" | "pulls" => Some(Page::Pull(number)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repositorys_name_does_not_pass_for_the_kind_of_a_page() {
        let page = |path| page_at(&format!("https://forge.test/{path}#issuecomment-9"));
        assert_eq!(page("team/pull/issues/7"), Some(Page::Issue(7)));
        assert_eq!(page("issues/3/pulls/7"), Some(Page::Pull(7)));
        assert_eq!(page("team/app/commit/7"), None);
    }
}
