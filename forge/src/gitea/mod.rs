//! Gitea's API, which Forgejo has too. It sends no ETags, and has no rate limit of its own.

mod access;
mod activity;
mod checks;
mod findings;
mod labels;
mod merging;
mod replies;
mod reviews;

use async_trait::async_trait;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use hexfleet_kernel::{GitId, Timestamp};
use parking_lot::Mutex;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use self::replies::{BranchReply, IssueReply, Label, Post, PullReply, RepositoryReply, User};
use crate::common::{Message, SETTLING, people_and_teams, unless_withheld, writers};
use crate::http::{Api, Dialect, Object, escape, escape_path, plain_token};
use crate::labels::Labels;
use crate::{
    Access, Author, Branch, Check, Comment, Error, Forge, Issue, Kind, Labelling, Login, Merging,
    NewPull, NewReview, Page, Proposal, Pull, Repository, Result, Review, Thread, Topic,
};

pub(crate) static KIND: Kind = Kind { name: "Gitea", tokens: &["GITEA_TOKEN"], connect };

static DIALECT: Dialect = Dialect { kind: &KIND, headers: &[], page_size: ("limit", 50) };

const NEW_LABELS_COLOUR: &str = "#ededed";

fn connect(repository: Repository, login: Login) -> Result<Box<dyn Forge>> {
    let route = format!("repos/{}", escape_path(&repository.path));
    let api = Api::new(&DIALECT, &repository.api, &route, plain_token(&KIND, login)?);
    Ok(Box::new(Client { labels: Labels::default(), api, conflict: Mutex::default() }))
}

struct Client {
    api: Api,
    labels: Labels,
    /// The head and the target's tip that were last found to conflict.
    conflict: Mutex<Option<(GitId, GitId)>>,
}

#[async_trait]
impl Forge for Client {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    async fn git_login(&self) -> Result<(String, String)> {
        // Beside a token, any user name will do.
        Ok(("x-access-token".to_owned(), self.api.token().await?))
    }

    async fn access(&self) -> Result<Access> {
        access::of(self).await
    }

    fn is_low_until(&self) -> Option<Timestamp> {
        self.api.is_low_until()
    }

    async fn issues(&self, label: &str) -> Result<Vec<Issue>> {
        let route = format!("issues?labels={}&state=all&type=issues", escape(label));
        let mut issues: Vec<IssueReply> = self.api.list(&route).await?;
        // For a label that does not exist, Gitea lists every issue.
        issues.retain(|issue| issue.labels.iter().any(|own| own.name == label));
        issues.sort_by_key(|issue| issue.number);
        // An issue that is opened between two pages pushes another onto both.
        issues.dedup_by_key(|issue| issue.number);
        let writers = writers(self, issues.iter().map(IssueReply::author).collect()).await?;
        Ok(issues.into_iter().map(|issue| issue.into_issue(&writers)).collect())
    }

    async fn comments(&self, page: Page) -> Result<Vec<Comment>> {
        // This route has no pages.
        let posts: Vec<Post> = self.api.get(&comments_route(page)).await?;
        Ok(posts.into_iter().map(|post| post.into_comment(None)).collect())
    }

    async fn add_comment(&self, page: Page, body: &str) -> Result<()> {
        self.api.post::<Object>(&comments_route(page), &json!({ "body": body })).await.map(drop)
    }

    async fn branch(&self, name: &str) -> Result<Option<Branch>> {
        let found: Option<BranchReply> = self.api.find(&branch_route(name)).await?;
        Ok(found.map(|branch| Branch { tip: branch.commit.id }))
    }

    async fn is_protected(&self, branch: &str) -> Result<bool> {
        Ok(self.api.get::<BranchReply>(&branch_route(branch)).await?.protected)
    }

    /// Gitea says only that a pull request is not mergeable, both for a conflict and while it looks
    /// for one. So it is taken for a conflict once Gitea has said so for a few seconds.
    async fn pull(&self, number: u64) -> Result<Pull> {
        let route = format!("pulls/{number}");
        let mut pauses = SETTLING.into_iter();
        loop {
            let reply: PullReply = self.api.get(&route).await?;
            let ends = reply.diverged_ends();
            let mut pull = Pull::from(reply);
            let is_in_doubt =
                pull.state == PullState::Open && pull.mergeability == Mergeability::Unknown;
            if !is_in_doubt || ends.is_none() {
                *self.conflict.lock() = None;
                return Ok(pull);
            }
            let is_known = *self.conflict.lock() == ends;
            match pauses.next() {
                Some(pause) if !is_known => tokio::time::sleep(pause).await,
                _ => {
                    *self.conflict.lock() = ends;
                    pull.mergeability = Mergeability::Conflicts;
                    return Ok(pull);
                }
            }
        }
    }

    /// No route filters by branch, and a repository may have very many closed pull requests. Of
    /// those, this looks at the 50 that changed last, and asks for one into the default branch.
    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>> {
        let mut pulls: Vec<PullReply> = self.api.list("pulls?state=open&sort=oldest").await?;
        let route = "pulls?state=closed&sort=recentupdate&limit=50&page=1";
        pulls.extend(self.api.get::<Vec<PullReply>>(route).await?);
        pulls.retain(|pull| pull.is_from(branch));
        if pulls.is_empty() {
            let base = self.repository().await?.default_branch;
            let route = format!("pulls/{}/{}", escape(&base), escape_path(branch));
            let old = unless_withheld(self.api.get::<PullReply>(&route).await)?;
            pulls.extend(old.filter(|pull| pull.is_from(branch)));
        }
        let mut pulls: Vec<_> = pulls.into_iter().rev().map(Pull::from).collect();
        // One that closed between the two lists is in both, and the later word on it counts.
        pulls.sort_by_key(|pull| pull.number);
        pulls.dedup_by_key(|pull| pull.number);
        Ok(pulls)
    }

    async fn open_pull(&self, new: &NewPull<'_>) -> Result<Pull> {
        let title = format!("{}{}", if new.is_draft { "WIP: " } else { "" }, new.title);
        let fields =
            json!({ "head": new.branch, "base": new.base, "title": title, "body": new.body });
        let refusal = match self.api.post::<PullReply>("pulls", &fields).await {
            Err(refusal @ Error::Refused { status: 404, .. }) => refusal,
            opened => return opened.map(Pull::from),
        };
        // Gitea does not say what it has not found.
        for name in [new.base, new.branch] {
            if self.branch(name).await?.is_none() {
                let said = format!("there is no branch {name}");
                return Err(self.api.refused(Method::POST, "pulls", 422, said));
            }
        }
        Err(refusal)
    }

    async fn add_labels(&self, pull: u64, labels: &[String]) -> Result<()> {
        if labels.is_empty() {
            return Ok(());
        }
        let route = format!("issues/{pull}/labels");
        let mut present: Vec<Label> = self.api.post(&route, &json!({ "labels": labels })).await?;
        // Gitea skips a name that it does not know, where the other forges make the label.
        for name in labels {
            if !present.iter().any(|label| label.name == *name) {
                let fields = json!({ "name": name, "color": NEW_LABELS_COLOUR });
                let made: Label = self.api.post("labels", &fields).await?;
                present = self.api.post(&route, &json!({ "labels": [made.id] })).await?;
            }
        }
        Ok(())
    }

    async fn request_reviews(&self, pull: u64, reviewers: &[String]) -> Result<()> {
        if reviewers.is_empty() {
            return Ok(());
        }
        let (people, teams) = people_and_teams(reviewers);
        let fields = json!({ "reviewers": people, "team_reviewers": teams });
        let route = format!("pulls/{pull}/requested_reviewers");
        self.api.post::<Vec<IgnoredAny>>(&route, &fields).await.map(drop)
    }

    async fn merge(&self, pull: &Pull, tip: &GitId) -> Result<Merging> {
        merging::now(self, pull.number, tip).await
    }

    async fn merge_when_ready(&self, pull: &Pull, tip: &GitId) -> Result<Merging> {
        merging::when_ready(self, pull.number, tip).await
    }

    async fn reviews(&self, pull: u64) -> Result<Vec<Review>> {
        reviews::standing(self, pull).await
    }

    async fn threads(&self, pull: u64) -> Result<Vec<Thread>> {
        reviews::threads(self, pull).await
    }

    async fn reply(&self, pull: u64, thread: &Thread, body: &str) -> Result<()> {
        reviews::reply(self, pull, thread, body).await
    }

    async fn may_write(&self, author: &Author) -> Result<bool> {
        access::may_write(self, author).await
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
        Ok(self.api.get_once::<User>("/user").await?.author())
    }

    async fn commit_message(&self, commit: &GitId) -> Result<String> {
        #[derive(serde::Deserialize)]
        struct Reply {
            commit: Message,
        }
        let route = format!("git/commits/{commit}?stat=false&files=false&verification=false");
        Ok(self.api.get_once::<Reply>(&route).await?.commit.message.trim_end().to_owned())
    }

    async fn add_review(&self, pull: u64, review: &NewReview<'_>) -> Result<()> {
        findings::submit(self, pull, review).await
    }
}

impl Client {
    async fn repository(&self) -> Result<RepositoryReply> {
        self.api.get("").await
    }
}

fn branch_route(name: &str) -> String {
    format!("branches/{}", escape_path(name))
}

/// To this route, a pull request is an issue too.
fn comments_route(page: Page) -> String {
    let (Page::Issue(number) | Page::Pull(number)) = page;
    format!("issues/{number}/comments")
}
