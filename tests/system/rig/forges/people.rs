//! What people do at a forge to start a run, and what they then see there.

use std::path::Path;
use std::time::Duration;

use hexfleet_forge::Page;
use hexfleet_protocol::now;
use serde::Deserialize;

use super::Hosted;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct HostedComment {
    pub(crate) id: u64,
    pub(crate) user: String,
    pub(crate) body: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct HostedReview {
    pub(crate) user: String,
    pub(crate) body: String,
    /// The file, the line and the text of each comment, oldest first.
    pub(crate) lines: Vec<(String, u64, String)>,
}

/// What [`Hosted`] passes on, with `path` as `OWNER/NAME`. That says what each does.
pub(super) trait People {
    fn set_label(&self, path: &str, user: &str, issue: u64, label: &str, is_on: bool);
    /// `field` is `title` or `body`.
    fn edit_issue(&self, path: &str, user: &str, issue: u64, field: &str, text: &str);
    fn close_issue(&self, path: &str, issue: u64);
    fn comment_on(&self, path: &str, user: &str, page: Page, body: &str) -> u64;
    fn edit_comment(&self, path: &str, user: &str, page: Page, id: u64, body: &str);
    fn comments_on(&self, path: &str, page: Page) -> Vec<HostedComment>;
    fn reviews(&self, path: &str, pull: u64) -> Vec<HostedReview>;
    fn open_pull(&self, path: &str, user: &str, head: &str, title: &str, body: &str) -> u64;
    fn fork(&self, path: &str, user: &str, branch: &str) -> Fork;
    fn let_outsider_label(&self, path: &str);
    fn delete_account(&self, user: &str);
    fn add_webhook(&self, path: &str, url: &str, secret: &str);
}

/// Where a branch of a fork is pushed to.
pub(super) struct Fork {
    pub(super) url: String,
    pub(super) branch: String,
    /// What a pull request calls that branch.
    pub(super) head: String,
}

impl Hosted {
    /// Forges tell times to the second, and an edit in a label's second counts as after it.
    pub(crate) fn next_second(&self) {
        std::thread::sleep(Duration::from_millis(1010 - now().0 % 1000));
    }

    /// The label is made if the repository lacks it.
    pub(crate) fn label(&self, user: &str, issue: u64, label: &str) {
        self.server().set_label(&self.now(), user, issue, label, true);
    }

    pub(crate) fn unlabel(&self, user: &str, issue: u64, label: &str) {
        self.server().set_label(&self.now(), user, issue, label, false);
    }

    pub(crate) fn edit_title(&self, user: &str, issue: u64, title: &str) {
        self.server().edit_issue(&self.now(), user, issue, "title", title);
    }

    /// It waits for the next second, as Gitea shows no edit in the second of another change.
    pub(crate) fn edit_body(&self, user: &str, issue: u64, body: &str) {
        self.next_second();
        self.server().edit_issue(&self.now(), user, issue, "body", body);
    }

    pub(crate) fn close_issue(&self, issue: u64) {
        self.server().close_issue(&self.now(), issue);
    }

    /// Returns the comment's id.
    pub(crate) fn comment_on(&self, user: &str, page: Page, body: &str) -> u64 {
        self.server().comment_on(&self.now(), user, page, body)
    }

    /// It waits for the next second, so that the edit shows.
    pub(crate) fn edit_comment(&self, user: &str, page: Page, id: u64, body: &str) {
        self.next_second();
        self.server().edit_comment(&self.now(), user, page, id, body);
    }

    /// The plain comments, oldest first. At GitLab, the body of hexfleet's review is among them.
    pub(crate) fn comments_on(&self, page: Page) -> Vec<HostedComment> {
        self.server().comments_on(&self.now(), page)
    }

    /// Those that are submitted, oldest first.
    pub(crate) fn reviews(&self, pull: u64) -> Vec<HostedReview> {
        self.server().reviews(&self.now(), pull)
    }

    /// Into `main`, from a branch that has been pushed.
    pub(crate) fn open_pull(&self, user: &str, branch: &str, title: &str, body: &str) -> u64 {
        self.server().open_pull(&self.now(), user, branch, title, body)
    }

    /// Pushes `branch` of the repository in `from` to `user`'s fork, and opens its pull request.
    pub(crate) fn open_pull_from_fork(
        &self,
        user: &str,
        from: &Path,
        branch: &str,
        title: &str,
        body: &str,
    ) -> u64 {
        let fork = self.server().fork(&self.now(), user, branch);
        self.push(from, &fork.url, &format!("{branch}:refs/heads/{}", fork.branch));
        self.open_pull(user, &fork.head, title, body)
    }

    /// `outsider` may now label issues, as with GitHub's role Triage, and still may not push.
    pub(crate) fn let_outsider_label(&self) {
        self.server().let_outsider_label(&self.now());
    }

    /// What the user has written stays, and their fork goes.
    pub(crate) fn delete_account(&self, user: &str) {
        self.server().delete_account(user);
    }

    /// Gitea then posts each event to `url`, which is on loopback. The scripted forges cannot.
    pub(crate) fn add_webhook(&self, url: &str, secret: &str) {
        self.server().add_webhook(&self.now(), url, secret);
    }
}
