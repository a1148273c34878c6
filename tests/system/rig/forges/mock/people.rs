use hexfleet_forge::Page;
use serde_json::json;

use super::super::Server;
use super::super::people::{Fork, HostedComment, HostedReview, People};
use super::Mock;

/// Whether it is a pull request, and its number.
fn named(page: Page) -> (bool, u64) {
    match page {
        Page::Issue(number) => (false, number),
        Page::Pull(number) => (true, number),
    }
}

impl People for Mock {
    fn set_label(&self, path: &str, user: &str, issue: u64, label: &str, is_on: bool) {
        let change =
            json!({ "path": path, "number": issue, "user": user, "label": label, "is_on": is_on });
        self.ask("set_label", change)
    }

    fn edit_issue(&self, path: &str, user: &str, issue: u64, field: &str, text: &str) {
        let edit =
            json!({ "path": path, "number": issue, "user": user, "field": field, "text": text });
        self.ask("edit_issue", edit)
    }

    fn close_issue(&self, path: &str, issue: u64) {
        self.ask("close_issue", json!({ "path": path, "number": issue }))
    }

    fn comment_on(&self, path: &str, user: &str, page: Page, body: &str) -> u64 {
        let comment = json!({ "path": path, "page": named(page), "user": user, "body": body });
        self.ask("comment_on", comment)
    }

    fn edit_comment(&self, path: &str, _: &str, page: Page, id: u64, body: &str) {
        let edit = json!({ "path": path, "page": named(page), "id": id, "body": body });
        self.ask("edit_comment", edit)
    }

    fn comments_on(&self, path: &str, page: Page) -> Vec<HostedComment> {
        self.ask("comments_on", json!({ "path": path, "page": named(page) }))
    }

    fn reviews(&self, path: &str, pull: u64) -> Vec<HostedReview> {
        self.ask("reviews", json!({ "path": path, "number": pull }))
    }

    fn open_pull(&self, path: &str, user: &str, head: &str, title: &str, body: &str) -> u64 {
        let pull =
            json!({ "path": path, "user": user, "branch": head, "title": title, "body": body });
        self.ask("open_pull", pull)
    }

    /// The repository itself keeps the branch, and only the API calls it a fork's.
    fn fork(&self, path: &str, user: &str, branch: &str) -> Fork {
        let url = format!("http://owner:{}@{}/{path}.git", self.token("owner"), self.host);
        let branch = format!("forks/{user}/{branch}");
        Fork { url, head: branch.clone(), branch }
    }

    /// GitHub gives the role Triage as `read`, and at GitLab `outsider` is a Reporter already.
    fn let_outsider_label(&self, _: &str) {}

    fn delete_account(&self, user: &str) {
        self.ask("delete_account", json!({ "user": user }))
    }

    fn add_webhook(&self, _: &str, _: &str, _: &str) {
        panic!("only Gitea sends webhooks")
    }
}
