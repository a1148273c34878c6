use hexfleet_forge::Page;
use reqwest::Method;
use serde_json::{Value, json};

use super::super::people::{Fork, HostedComment, HostedReview, People};
use super::{Gitea, eventually, text};

const EVENTS: [&str; 5] = ["issues", "issue_comment", "pull_request", "push", "status"];

fn comments_route(path: &str, page: Page) -> String {
    let (Page::Issue(number) | Page::Pull(number)) = page;
    format!("repos/{path}/issues/{number}/comments")
}

impl Gitea {
    /// Nobody may set a label that has not been made.
    pub(super) fn label_id(&self, path: &str, name: &str) -> Value {
        let route = format!("repos/{path}/labels");
        let known = self.items(&route).into_iter().find(|label| label["name"] == name);
        let fields = json!({ "name": name, "color": "#ededed" });
        known.unwrap_or_else(|| self.call("owner", Method::POST, &route, fields))["id"].take()
    }
}

impl People for Gitea {
    fn set_label(&self, path: &str, user: &str, issue: u64, label: &str, is_on: bool) {
        let (route, id) =
            (format!("repos/{path}/issues/{issue}/labels"), self.label_id(path, label));
        if is_on {
            self.call(user, Method::POST, &route, json!({ "labels": [id] }));
        } else {
            self.call(user, Method::DELETE, &format!("{route}/{id}"), Value::Null);
        }
    }

    fn edit_issue(&self, path: &str, user: &str, issue: u64, field: &str, text: &str) {
        let route = format!("repos/{path}/issues/{issue}");
        self.call(user, Method::PATCH, &route, json!({ field: text }));
    }

    fn close_issue(&self, path: &str, issue: u64) {
        self.edit_issue(path, "owner", issue, "state", "closed");
    }

    fn comment_on(&self, path: &str, user: &str, page: Page, body: &str) -> u64 {
        let route = comments_route(path, page);
        self.call(user, Method::POST, &route, json!({ "body": body }))["id"].as_u64().unwrap()
    }

    fn edit_comment(&self, path: &str, user: &str, _: Page, id: u64, body: &str) {
        let route = format!("repos/{path}/issues/comments/{id}");
        self.call(user, Method::PATCH, &route, json!({ "body": body }));
    }

    fn comments_on(&self, path: &str, page: Page) -> Vec<HostedComment> {
        let read = |comment: &Value| HostedComment {
            id: comment["id"].as_u64().unwrap(),
            user: text(&comment["user"]["login"]).to_owned(),
            body: text(&comment["body"]).to_owned(),
        };
        self.items(&comments_route(path, page)).iter().map(read).collect()
    }

    fn reviews(&self, path: &str, pull: u64) -> Vec<HostedReview> {
        let route = format!("repos/{path}/pulls/{pull}/reviews");
        let line = |comment: &Value| {
            let [file, body] = ["path", "body"].map(|field| text(&comment[field]).to_owned());
            (file, comment["position"].as_u64().unwrap(), body)
        };
        let read = |review: &Value| {
            let mut comments = self.items(&format!("{route}/{}/comments", review["id"]));
            comments.sort_by_key(|comment| comment["id"].as_u64());
            HostedReview {
                user: text(&review["user"]["login"]).to_owned(),
                body: text(&review["body"]).to_owned(),
                lines: comments.iter().map(line).collect(),
            }
        };
        let mut reviews = self.pages(&format!("{route}?"));
        reviews.retain(|review| !matches!(text(&review["state"]), "PENDING" | "REQUEST_REVIEW"));
        reviews.iter().map(read).collect()
    }

    fn open_pull(&self, path: &str, user: &str, head: &str, title: &str, body: &str) -> u64 {
        let route = format!("repos/{path}/pulls");
        eventually("Gitea to take in the branch", || {
            let fields = json!({ "head": head, "base": "main", "title": title, "body": body });
            let (status, reply) = self.attempt(user, Method::POST, &route, fields);
            assert!(matches!(status, 201 | 404), "{route} gave {status}: {reply}");
            reply["number"].as_u64()
        })
    }

    fn fork(&self, path: &str, user: &str, branch: &str) -> Fork {
        let (status, reply) =
            self.attempt(user, Method::POST, &format!("repos/{path}/forks"), json!({}));
        // The fork may be there already.
        assert!(matches!(status, 202 | 409), "{status}: {reply}");
        let (_, name) = path.split_once('/').unwrap();
        Fork {
            url: format!("http://{user}:{}@{}/{user}/{name}.git", self.tokens[user], self.host),
            branch: branch.to_owned(),
            head: format!("{user}:{branch}"),
        }
    }

    fn let_outsider_label(&self, path: &str) {
        let (owner, _) = path.split_once('/').unwrap();
        let units = json!({ "repo.code": "read", "repo.issues": "write", "repo.pulls": "write" });
        let team =
            json!({ "name": "triage", "includes_all_repositories": true, "units_map": units });
        let team = self.call("owner", Method::POST, &format!("orgs/{owner}/teams"), team);
        let route = format!("teams/{}/members/outsider", team["id"]);
        self.call("owner", Method::PUT, &route, Value::Null);
    }

    /// Gitea deletes nobody who has a repository or a team, and a purge would delete their comments.
    fn delete_account(&self, user: &str) {
        for fork in self.items(&format!("users/{user}/repos")) {
            if fork["owner"]["login"] == user {
                let route = format!("repos/{}", text(&fork["full_name"]));
                self.call("owner", Method::DELETE, &route, Value::Null);
            }
        }
        self.attempt("owner", Method::DELETE, &format!("orgs/team/members/{user}"), Value::Null);
        self.call("owner", Method::DELETE, &format!("admin/users/{user}"), Value::Null);
    }

    fn add_webhook(&self, path: &str, url: &str, secret: &str) {
        let config = json!({ "url": url, "content_type": "json", "secret": secret });
        let hook = json!({ "type": "gitea", "active": true, "events": EVENTS, "config": config });
        self.call("owner", Method::POST, &format!("repos/{path}/hooks"), hook);
    }
}
