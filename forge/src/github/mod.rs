//! GitHub and GitHub Enterprise: the REST API, and GraphQL for what that lacks.

mod access;
mod activity;
mod app;
mod checks;
mod findings;
mod labels;
mod merging;
mod replies;
mod reviews;

use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_kernel::{GitId, Timestamp};
use parking_lot::Mutex;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::app::Installation;
use self::checks::Withheld;
use self::replies::{BranchReply, IssueReply, PermissionReply, Post, PullReply, RepositoryReply};
use crate::common::{Message, people_and_teams, unless_withheld};
use crate::http::{Api, Dialect, Object, Tokens, escape, escape_path, plain_token};
use crate::labels::Labels;
use crate::{
    Access, Author, Branch, Check, Comment, Error, Forge, Issue, Kind, Labelling, Login, Merging,
    NewPull, NewReview, Page, Proposal, Pull, Repository, Result, Review, Thread, Topic,
};

pub(crate) static KIND: Kind =
    Kind { name: "GitHub", tokens: &["GITHUB_TOKEN", "GH_TOKEN"], connect };

static DIALECT: Dialect = Dialect {
    kind: &KIND,
    headers: &[("accept", "application/vnd.github+json"), ("x-github-api-version", "2022-11-28")],
    page_size: ("per_page", 100),
};

fn connect(repository: Repository, login: Login) -> Result<Box<dyn Forge>> {
    let (tokens, installation): (Arc<dyn Tokens>, _) = match login {
        Login::App { id, private_key } => {
            let installation = Arc::new(Installation::new(&repository, &id, &private_key)?);
            (installation.clone(), Some(installation))
        }
        token => (plain_token(&KIND, token)?, None),
    };
    let api = Api::new(&DIALECT, &repository.api, &route_of(&repository.path), tokens);
    Ok(Box::new(Client {
        labels: Labels::default(),
        api,
        path: repository.path,
        installation,
        withheld: Mutex::default(),
    }))
}

fn route_of(path: &str) -> String {
    format!("repos/{}", escape_path(path))
}

struct Client {
    api: Api,
    labels: Labels,
    /// `OWNER/NAME` as it was given. The repository may have moved since.
    path: String,
    installation: Option<Arc<Installation>>,
    withheld: Mutex<Withheld>,
}

#[async_trait]
impl Forge for Client {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    async fn git_login(&self) -> Result<(String, String)> {
        Ok(("x-access-token".to_owned(), self.api.token().await?))
    }

    async fn access(&self) -> Result<Access> {
        access::of(self).await
    }

    fn is_low_until(&self) -> Option<Timestamp> {
        self.api.is_low_until()
    }

    async fn issues(&self, label: &str) -> Result<Vec<Issue>> {
        let route = format!("issues?labels={}&state=all&direction=asc", escape(label));
        let issues: Vec<IssueReply> = self.api.list(&route).await?;
        Ok(issues.into_iter().filter_map(IssueReply::into_issue).collect())
    }

    async fn comments(&self, page: Page) -> Result<Vec<Comment>> {
        let posts: Vec<Post> = self.api.list(&comments_route(page)).await?;
        Ok(posts.into_iter().map(|post| post.into_comment(None)).collect())
    }

    async fn add_comment(&self, page: Page, body: &str) -> Result<()> {
        self.api.post::<Object>(&comments_route(page), &json!({ "body": body })).await.map(drop)
    }

    async fn branch(&self, name: &str) -> Result<Option<Branch>> {
        let route = format!("branches/{}", escape_path(name));
        let found: Option<BranchReply> = self.api.find(&route).await?;
        // The old name of a renamed branch redirects to the new one.
        let found = found.filter(|branch| branch.name.as_ref().is_none_or(|own| own == name));
        Ok(found.map(|branch| Branch { tip: branch.commit.sha }))
    }

    async fn is_protected(&self, branch: &str) -> Result<bool> {
        #[derive(Clone, serde::Deserialize)]
        struct Protection {
            protected: bool,
        }
        let branch = escape_path(branch);
        if self.api.get::<Protection>(&format!("branches/{branch}")).await?.protected {
            return Ok(true);
        }
        // Old servers have no rulesets, and nor has a private repository on the free plan.
        let rules = self.api.get::<Vec<IgnoredAny>>(&format!("rules/branches/{branch}")).await;
        Ok(unless_withheld(rules)?.is_some_and(|rules| !rules.is_empty()))
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        self.api.get::<PullReply>(&format!("pulls/{number}")).await.map(Pull::from)
    }

    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>> {
        let pulls = self.pulls_of(&self.path, branch).await?;
        if self.api.root().ends_with(&route_of(&self.path)) {
            return Ok(pulls);
        }
        // The repository has moved, and the filter finds nothing under a former owner.
        match self.api.get::<RepositoryReply>("").await?.full_name {
            Some(path) => self.pulls_of(&path, branch).await,
            None => Ok(pulls),
        }
    }

    async fn open_pull(&self, new: &NewPull<'_>) -> Result<Pull> {
        let NewPull { branch, base, title, body, is_draft } = new;
        let fields = json!({ "head": branch, "base": base, "title": title, "body": body, "draft": is_draft });
        self.api.post::<PullReply>("pulls", &fields).await.map(Pull::from)
    }

    async fn add_labels(&self, pull: u64, labels: &[String]) -> Result<()> {
        if labels.is_empty() {
            return Ok(());
        }
        let route = format!("issues/{pull}/labels");
        self.api.post::<Vec<IgnoredAny>>(&route, &json!({ "labels": labels })).await.map(drop)
    }

    async fn request_reviews(&self, pull: u64, reviewers: &[String]) -> Result<()> {
        if reviewers.is_empty() {
            return Ok(());
        }
        let (people, teams) = people_and_teams(reviewers);
        let fields = json!({ "reviewers": people, "team_reviewers": teams });
        let route = format!("pulls/{pull}/requested_reviewers");
        self.api.post::<Object>(&route, &fields).await.map(drop)
    }

    async fn merge(&self, pull: &Pull, tip: &GitId) -> Result<Merging> {
        merging::now(self, pull.number, tip).await
    }

    async fn merge_when_ready(&self, pull: &Pull, tip: &GitId) -> Result<Merging> {
        merging::when_ready(self, pull, tip).await
    }

    async fn reviews(&self, pull: u64) -> Result<Vec<Review>> {
        reviews::standing(self, pull).await
    }

    async fn threads(&self, pull: u64) -> Result<Vec<Thread>> {
        reviews::threads(self, pull).await
    }

    async fn reply(&self, pull: u64, thread: &Thread, body: &str) -> Result<()> {
        let route = format!("pulls/{pull}/comments/{}/replies", escape(&thread.id));
        self.api.post::<Object>(&route, &json!({ "body": body })).await.map(drop)
    }

    async fn may_write(&self, author: &Author) -> Result<bool> {
        if author.login.is_empty() {
            return Ok(false);
        }
        let route = format!("collaborators/{}/permission", escape(&author.login));
        match self.api.get::<PermissionReply>(&route).await {
            // The roles Maintain and Triage are given as `write` and `read`.
            Ok(reply) => Ok(matches!(reply.permission.as_str(), "admin" | "write")),
            // It is an App's bot, or its account has been deleted since.
            Err(Error::Refused { status: 404, said, .. }) if said.contains("is not a user") => {
                Ok(false)
            }
            // A member of the organisation may only be a reader here, so this is second best.
            Err(refusal @ Error::Refused { status: 403 | 404, .. }) => {
                author.is_member.ok_or(refusal)
            }
            Err(error) => Err(error),
        }
    }

    async fn checks(&self, commit: &GitId) -> Result<Vec<Check>> {
        checks::on(self, commit).await
    }

    async fn log_tail(&self, check: &Check) -> Result<Option<String>> {
        match check.job {
            Some(job) => self.api.log_tail(&format!("actions/jobs/{job}/logs")).await,
            None => Ok(None),
        }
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

    async fn edit_post(&self, _: Page, id: u64, body: &str) -> Result<()> {
        let (route, fields) = (format!("issues/comments/{id}"), json!({ "body": body }));
        self.api.write::<Object>(Method::PATCH, &route, &fields).await.map(drop)
    }

    async fn proposals_since(&self, since: Timestamp) -> Result<Vec<Proposal>> {
        activity::proposals_since(self, since).await
    }

    async fn proposal(&self, number: u64) -> Result<Proposal> {
        activity::proposal(self, number).await
    }

    async fn own_account(&self) -> Result<Author> {
        activity::own_account(self).await
    }

    async fn commit_message(&self, commit: &GitId) -> Result<String> {
        let Message { message } = self.api.get_once(&format!("git/commits/{commit}")).await?;
        Ok(message.trim_end().to_owned())
    }

    async fn add_review(&self, pull: u64, review: &NewReview<'_>) -> Result<()> {
        findings::submit(self, pull, review).await
    }
}

impl Client {
    async fn pulls_of(&self, path: &str, branch: &str) -> Result<Vec<Pull>> {
        let owner = path.split('/').next().unwrap_or_default();
        let route = format!("pulls?head={}&state=all", escape(&format!("{owner}:{branch}")));
        let pulls: Vec<PullReply> = self.api.list(&route).await?;
        Ok(pulls.into_iter().filter(|pull| pull.is_from(branch)).map(Pull::from).collect())
    }

    async fn graphql(&self, query: &str, variables: Value) -> Result<Value> {
        // GitHub Enterprise Server has REST at `/api/v3`, and GraphQL at `/api/graphql`.
        let url = format!("{}/graphql", self.api.url().trim_end_matches("/v3"));
        let body = json!({ "query": query, "variables": variables });
        self.api.graphql(&url, &body).await.map(Value::Object)
    }
}

/// To this route, a pull request is an issue too.
fn comments_route(page: Page) -> String {
    let (Page::Issue(number) | Page::Pull(number)) = page;
    format!("issues/{number}/comments")
}
