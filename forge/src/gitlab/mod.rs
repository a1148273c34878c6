//! GitLab's REST API. A pull request is a merge request there, and a repository is a project.

mod access;
mod activity;
mod checks;
mod findings;
mod labels;
mod logs;
mod merging;
mod replies;
mod reviews;

use std::sync::OnceLock;

use async_trait::async_trait;
use hexfleet_kernel::{GitId, Timestamp};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::replies::{BranchReply, IssueReply, Member, MergeRequest, Note, Project, User};
use crate::common::{Message, writers};
use crate::http::{Api, Dialect, Object, escape, plain_token};
use crate::labels::Labels;
use crate::{
    Access, Author, Branch, Check, Comment, Error, Forge, Issue, Kind, Labelling, Login, Merging,
    NewPull, NewReview, Page, Proposal, Pull, Repository, Result, Review, Thread, Topic,
};

pub(crate) static KIND: Kind = Kind { name: "GitLab", tokens: &["GITLAB_TOKEN"], connect };

static DIALECT: Dialect = Dialect { kind: &KIND, headers: &[], page_size: ("per_page", 100) };

/// The access level of the lowest role that may push.
const DEVELOPER: u8 = 30;

fn connect(repository: Repository, login: Login) -> Result<Box<dyn Forge>> {
    let route = format!("projects/{}", escape(&repository.path));
    let api = Api::new(&DIALECT, &repository.api, &route, plain_token(&KIND, login)?);
    Ok(Box::new(Client { labels: Labels::default(), web_url: OnceLock::new(), api }))
}

struct Client {
    api: Api,
    labels: Labels,
    /// A note does not tell its own address. After a rename, GitLab redirects from this one.
    web_url: OnceLock<String>,
}

#[async_trait]
impl Forge for Client {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    async fn git_login(&self) -> Result<(String, String)> {
        Ok(("oauth2".to_owned(), self.api.token().await?))
    }

    async fn access(&self) -> Result<Access> {
        access::of(self).await
    }

    fn is_low_until(&self) -> Option<Timestamp> {
        self.api.is_low_until()
    }

    async fn issues(&self, label: &str) -> Result<Vec<Issue>> {
        let route = format!("issues?labels={}&order_by=created_at&sort=asc", escape(label));
        let issues: Vec<IssueReply> = self.api.list(&route).await?;
        let writers = writers(self, issues.iter().map(IssueReply::author).collect()).await?;
        Ok(issues.into_iter().map(|issue| issue.into_issue(&writers)).collect())
    }

    async fn comments(&self, page: Page) -> Result<Vec<Comment>> {
        let route = format!("{}?order_by=created_at&sort=asc", notes_route(page));
        let mut notes: Vec<Note> = self.api.list(&route).await?;
        // The notes in a merge request's discussions are given by `threads`.
        let has_threads = matches!(page, Page::Pull(_));
        notes.retain(|note| !(note.system || has_threads && note.kind.is_some()));
        Ok(notes.into_iter().map(|note| note.into_comment(None)).collect())
    }

    async fn add_comment(&self, page: Page, body: &str) -> Result<()> {
        self.add_note(&notes_route(page), body).await
    }

    async fn branch(&self, name: &str) -> Result<Option<Branch>> {
        let found: Option<BranchReply> = self.api.find(&branch_route(name)).await?;
        Ok(found.map(|branch| Branch { tip: branch.commit.id }))
    }

    async fn is_protected(&self, branch: &str) -> Result<bool> {
        Ok(self.api.get::<BranchReply>(&branch_route(branch)).await?.protected)
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        self.merge_request(number).await.map(Pull::from)
    }

    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>> {
        let route = format!("merge_requests?source_branch={}&state=all", escape(branch));
        let requests: Vec<MergeRequest> = self.api.list(&route).await?;
        Ok(requests.into_iter().filter(|request| !request.is_from_fork()).map(Pull::from).collect())
    }

    async fn open_pull(&self, new: &NewPull<'_>) -> Result<Pull> {
        // Some versions open a merge request into a branch that is not there.
        if self.branch(new.base).await?.is_none() {
            let said = format!("there is no branch {}", new.base);
            return Err(self.api.refused(Method::POST, "merge_requests", 422, said));
        }
        let fields = json!({
            "source_branch": new.branch,
            "target_branch": new.base,
            "title": format!("{}{}", if new.is_draft { "Draft: " } else { "" }, new.title),
            "description": without_quick_actions(new.body),
        });
        self.write::<MergeRequest>(Method::POST, "merge_requests", &fields).await.map(Pull::from)
    }

    async fn add_labels(&self, pull: u64, labels: &[String]) -> Result<()> {
        if labels.is_empty() {
            return Ok(());
        }
        self.update(pull, &json!({ "add_labels": labels.join(",") })).await
    }

    async fn request_reviews(&self, pull: u64, reviewers: &[String]) -> Result<()> {
        if reviewers.is_empty() {
            return Ok(());
        }
        // The list that is sent replaces the one that is there.
        let present = self.merge_request(pull).await?.reviewers;
        let mut ids: Vec<_> = present.iter().map(|user| user.id).collect();
        for reviewer in reviewers {
            for user in self.users_named(reviewer).await? {
                if !ids.contains(&user.id) {
                    ids.push(user.id);
                }
            }
        }
        self.update(pull, &json!({ "reviewer_ids": ids })).await
    }

    async fn merge(&self, pull: &Pull, tip: &GitId) -> Result<Merging> {
        merging::merge(self, pull.number, tip, merging::When::Now).await
    }

    async fn merge_when_ready(&self, pull: &Pull, tip: &GitId) -> Result<Merging> {
        merging::merge(self, pull.number, tip, merging::When::Ready).await
    }

    async fn reviews(&self, pull: u64) -> Result<Vec<Review>> {
        reviews::standing(self, pull).await
    }

    async fn threads(&self, pull: u64) -> Result<Vec<Thread>> {
        reviews::threads(self, pull).await
    }

    async fn reply(&self, pull: u64, thread: &Thread, body: &str) -> Result<()> {
        let route = format!("merge_requests/{pull}/discussions/{}/notes", escape(&thread.id));
        self.add_note(&route, body).await
    }

    async fn may_write(&self, author: &Author) -> Result<bool> {
        let id = match author.id {
            Some(id) => id,
            None if author.login.is_empty() => return Ok(false),
            None => match self.user(&author.login).await? {
                Some(user) => user.id,
                None => return Ok(false),
            },
        };
        Ok(self.access_level(id).await?.is_some_and(|level| level >= DEVELOPER))
    }

    async fn checks(&self, commit: &GitId) -> Result<Vec<Check>> {
        checks::on(self, commit).await
    }

    async fn log_tail(&self, check: &Check) -> Result<Option<String>> {
        let Some(job) = check.job else { return Ok(None) };
        Ok(self.api.log_tail(&format!("jobs/{job}/trace")).await?.as_deref().map(logs::as_printed))
    }

    async fn labellings(&self, label: &str, since: Timestamp) -> Result<Vec<Labelling>> {
        self.labels.among(labels::changed_since(self, since).await?, label, since, self).await
    }

    async fn topic(&self, page: Page) -> Result<Topic> {
        activity::topic(self, page).await
    }

    async fn posts_since(&self, since: Timestamp) -> Result<Vec<crate::Post>> {
        activity::posts_since(self, since).await
    }

    async fn posts(&self, page: Page) -> Result<Vec<crate::Post>> {
        activity::posts(self, page).await
    }

    async fn edit_post(&self, page: Page, id: u64, body: &str) -> Result<()> {
        let route = format!("{}/{id}", notes_route(page));
        let fields = json!({ "body": without_quick_actions(body) });
        self.write::<Object>(Method::PUT, &route, &fields).await.map(drop)
    }

    async fn proposals_since(&self, since: Timestamp) -> Result<Vec<Proposal>> {
        activity::proposals_since(self, since).await
    }

    async fn proposal(&self, number: u64) -> Result<Proposal> {
        activity::proposal(self, number).await
    }

    async fn own_account(&self) -> Result<Author> {
        self.api.get_once::<User>("/user").await.map(Author::from)
    }

    async fn commit_message(&self, commit: &GitId) -> Result<String> {
        let route = format!("repository/commits/{commit}?stats=false");
        Ok(self.api.get_once::<Message>(&route).await?.message.trim_end().to_owned())
    }

    async fn add_review(&self, pull: u64, review: &NewReview<'_>) -> Result<()> {
        findings::submit(self, pull, review).await
    }
}

impl Client {
    async fn project(&self) -> Result<Project> {
        self.api.get("").await
    }

    async fn merge_request(&self, number: u64) -> Result<MergeRequest> {
        self.api.get(&format!("merge_requests/{number}")).await
    }

    /// It counts what a user inherits from groups. `None` for one who is no member.
    async fn access_level(&self, user: u64) -> Result<Option<u8>> {
        let member: Option<Member> = self.api.find(&format!("members/all/{user}")).await?;
        Ok(member.filter(Member::is_active).map(|member| member.access_level))
    }

    async fn user(&self, name: &str) -> Result<Option<User>> {
        let users: Vec<User> = self.api.get(&format!("/users?username={}", escape(name))).await?;
        Ok(users.into_iter().next())
    }

    /// Only people can be reviewers, so a group stands for its direct members.
    async fn users_named(&self, name: &str) -> Result<Vec<User>> {
        if name.contains('/') {
            return self.api.list(&format!("/groups/{}/members", escape(name))).await;
        }
        match self.user(name).await? {
            Some(user) => Ok(vec![user]),
            None => Err(self.api.refused(Method::GET, "/users", 422, format!("{name} is no user"))),
        }
    }

    async fn update(&self, pull: u64, fields: &Value) -> Result<()> {
        self.write::<Object>(Method::PUT, &format!("merge_requests/{pull}"), fields).await.map(drop)
    }

    async fn add_note(&self, route: &str, body: &str) -> Result<()> {
        let fields = json!({ "body": without_quick_actions(body) });
        self.write::<Object>(Method::POST, route, &fields).await.map(drop)
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        fields: &Value,
    ) -> Result<T> {
        match self.api.write(method.clone(), route, fields).await {
            // GitLab redirects only reads, so one of those must find where the project is now.
            Err(Error::Refused { status: 405, said, .. }) if said.contains("moved project") => {}
            answer => return answer,
        }
        self.project().await?;
        self.api.write(method, route, fields).await
    }
}

fn branch_route(name: &str) -> String {
    format!("repository/branches/{}", escape(name))
}

fn notes_route(page: Page) -> String {
    format!("{}/notes", activity::route_of(page))
}

/// GitLab carries out a line such as `/merge` or `/close` with the login's rights, and its idea of a
/// code fence differs between versions. An invisible character before the slash makes it plain text.
fn without_quick_actions(body: &str) -> String {
    const WORD_JOINER: char = '\u{2060}';
    let mut safe = String::with_capacity(body.len());
    // GitLab drops carriage returns before it looks, which could join the parts of a command.
    for line in body.replace('\r', "").split_inclusive('\n') {
        let words = line.trim_start();
        safe.push_str(&line[..line.len() - words.len()]);
        let first = words.split_whitespace().next().unwrap_or_default();
        // A path with a second slash is no command, and people copy those out of logs.
        if first.strip_prefix('/').is_some_and(|name| !name.is_empty() && !name.contains('/')) {
            safe.push(WORD_JOINER);
        }
        safe.push_str(words);
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_can_be_a_quick_action() {
        let safe = |body| without_quick_actions(body).replace('\u{2060}', "^");
        assert_eq!(safe("/merge"), "^/merge");
        assert_eq!(
            safe("```\n/Close now\n```\n  /approve\n"),
            "```\n^/Close now\n```\n  ^/approve\n"
        );
        assert_eq!(safe("a\r\n\r/cl\rose\r\n"), "a\n^/close\n");
        assert_eq!(safe("/target_branch a/b"), "^/target_branch a/b");
        let harmless = "/usr/bin/cc failed\n// a comment\n\nuse /merge\n";
        assert_eq!(safe(harmless), harmless);
    }
}
