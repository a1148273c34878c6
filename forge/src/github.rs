//! GitHub and GitHub Enterprise: the REST API, and GraphQL for auto-merge.

use std::time::Duration;

use async_trait::async_trait;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::{GitId, Timestamp, text};
use hexfleet_protocol::{now, root_cause};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{
    Error, FailedCheck, Forge, Issue, IssueState, Kind, NewPull, Pull, Repository, Result,
    ReviewComment,
};

pub(crate) static KIND: Kind = Kind {
    name: "GitHub",
    self_hosted: "GitHub Enterprise",
    api_variable: "GITHUB_API_URL",
    tokens: &["GITHUB_TOKEN", "GH_TOKEN"],
    locate,
    connect,
    git_login,
};

const CALL_BOUND: Duration = Duration::from_secs(30);
/// What GitHub asks for after a secondary limit that names no time.
const LIMIT_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 100;
/// The ways to merge, in order of preference, each with the repository's setting that allows it.
const MERGE_METHODS: [(&str, &str); 3] = [
    ("merge", "allow_merge_commit"),
    ("squash", "allow_squash_merge"),
    ("rebase", "allow_rebase_merge"),
];

fn locate(remote: &Remote, named_api: Option<&str>) -> Option<Repository> {
    let host = host_of(remote.url());
    // CI systems name an API whatever the origin is, and a namesake there is another repository.
    let serves = |api: &&str| remote.is_local() || host_of(api).trim_start_matches("api.") == host;
    let api = match named_api.filter(serves) {
        Some(api) => api.trim_end_matches('/').to_owned(),
        // The second is GitHub Enterprise Cloud with data residency.
        None if host == "github.com" || host.ends_with(".ghe.com") => format!("https://api.{host}"),
        None => return None,
    };
    let is_name = |part: &&str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let whole = Remote::name_of(remote.url());
    let mut parts = whole.rsplit('/');
    let name = parts.next().filter(is_name)?;
    let owner = parts.next().filter(is_name)?;
    Some(Repository { api, path: format!("{owner}/{name}") })
}

/// GitHub also serves git from `ssh.github.com`, on port 443, and from `www.github.com`.
fn host_of(url: &str) -> String {
    let name = Remote::name_of(url);
    match name.split(['/', ':']).next().unwrap_or_default().trim_end_matches('.') {
        "ssh.github.com" | "www.github.com" => "github.com".to_owned(),
        host => host.to_owned(),
    }
}

fn connect(repository: Repository, token: String) -> Result<Box<dyn Forge>> {
    let http = reqwest::Client::builder().user_agent("hexfleet").timeout(CALL_BOUND).build();
    Ok(Box::new(Client { http: http.map_err(unavailable)?, repository, token }))
}

fn git_login(remote: &Remote, token: &str) -> Option<String> {
    let is_https = remote.url().starts_with("https://github.com/");
    is_https.then(|| format!("https://x-access-token:{token}@github.com"))
}

struct Client {
    http: reqwest::Client,
    repository: Repository,
    token: String,
}

#[async_trait]
impl Forge for Client {
    async fn issues(&self, label: &str) -> Result<Vec<Issue>> {
        let query = [("labels", label), ("state", "all"), ("direction", "asc")];
        let issues: Vec<IssueReply> = self.list("issues", &query).await?;
        // To this route, a pull request is an issue too.
        Ok(issues
            .into_iter()
            .filter(|issue| issue.pull_request.is_none())
            .map(Issue::from)
            .collect())
    }

    async fn comments(&self, issue: u64) -> Result<Vec<String>> {
        let comments: Vec<Post> = self.list(&format!("issues/{issue}/comments"), &[]).await?;
        Ok(comments.into_iter().filter_map(|comment| comment.body).collect())
    }

    async fn add_comment(&self, issue: u64, body: &str) -> Result<()> {
        let request = self.request(Method::POST, &format!("issues/{issue}/comments"));
        self.send::<Object>(request.json(&json!({ "body": body }))).await.map(drop)
    }

    async fn is_protected(&self, branch: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Branch {
            protected: bool,
        }
        let path = format!("branches/{}", branch.replace('%', "%25").replace('#', "%23"));
        Ok(self.send::<Branch>(self.request(Method::GET, &path)).await?.protected)
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        let request = self.request(Method::GET, &format!("pulls/{number}"));
        self.send::<PullReply>(request).await.map(Pull::from)
    }

    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>> {
        let owner = self.repository.path.split('/').next().unwrap_or_default();
        let head = format!("{owner}:{branch}");
        let pulls: Vec<PullReply> =
            self.list("pulls", &[("head", &head), ("state", "all")]).await?;
        Ok(pulls.into_iter().map(Pull::from).collect())
    }

    async fn open_pull(&self, new: &NewPull<'_>) -> Result<Pull> {
        let NewPull { branch, base, title, body } = new;
        let fields = json!({ "head": branch, "base": base, "title": title, "body": body });
        let request = self.request(Method::POST, "pulls").json(&fields);
        self.send::<PullReply>(request).await.map(Pull::from)
    }

    async fn merge_when_ready(&self, pull: &Pull, tip: &GitId) -> Result<bool> {
        if pull.is_merged || pull.auto_merge {
            return Ok(pull.is_merged);
        }
        let settings: Object = self.send(self.http.get(self.root())).await?;
        // A branch's rules may forbid a method that the repository allows, and only a try tells.
        let mut refusal = None;
        for (method, setting) in MERGE_METHODS {
            if settings.get(setting) != Some(&Value::Bool(false)) {
                match self.merge_by(method, pull, tip).await {
                    Err(refused @ Error::Refused { .. }) => refusal = refusal.or(Some(refused)),
                    merged => return merged,
                }
            }
        }
        refusal.map_or(Ok(false), Err)
    }

    async fn review_comments(&self, pull: u64) -> Result<Vec<ReviewComment>> {
        let mut posts: Vec<Post> = self.list(&format!("pulls/{pull}/reviews"), &[]).await?;
        posts.extend(self.list(&format!("pulls/{pull}/comments"), &[]).await?);
        Ok(posts.into_iter().map(ReviewComment::from).collect())
    }

    async fn failed_checks(&self, commit: &GitId) -> Result<Vec<FailedCheck>> {
        #[derive(Deserialize)]
        struct Page {
            check_runs: Vec<CheckRun>,
        }
        let pages: Vec<Page> = match self.pages(&format!("commits/{commit}/check-runs"), &[]).await
        {
            Err(Error::Refused { status: 403, .. }) => {
                tracing::warn!("this token may not read CI checks, as no fine-grained one may");
                Vec::new()
            }
            pages => pages?,
        };
        Ok(pages
            .into_iter()
            .flat_map(|page| page.check_runs)
            .filter_map(CheckRun::failure)
            .collect())
    }
}

impl Client {
    async fn merge_by(&self, method: &str, pull: &Pull, tip: &GitId) -> Result<bool> {
        #[derive(Deserialize)]
        struct Enabled {
            data: Object,
        }
        #[derive(Deserialize)]
        struct Merge {
            merged: bool,
        }
        let query = "mutation($input: EnablePullRequestAutoMergeInput!) { enablePullRequestAutoMerge(input: $input) { clientMutationId } }";
        let input = json!({ "pullRequestId": pull.global_id, "expectedHeadOid": tip, "mergeMethod": method.to_uppercase() });
        let url = format!("{}/graphql", self.repository.api.trim_end_matches("/v3"));
        let request =
            self.http.post(url).json(&json!({ "query": query, "variables": { "input": input } }));
        let (call, said) = match self.send(request).await {
            // Auto-merge is only for a pull request that still waits for something.
            Err(Error::Refused { said, .. }) if said.contains("clean status") => {
                let path = format!("pulls/{}/merge", pull.number);
                let fields = json!({ "sha": tip, "merge_method": method });
                if self.send::<Merge>(self.request(Method::PUT, &path).json(&fields)).await?.merged
                {
                    return Ok(true);
                }
                (format!("PUT {path}"), "it did not merge")
            }
            Ok(Enabled { data }) if data.values().any(Value::is_null) => {
                ("POST /graphql".to_owned(), "it did not enable auto-merge")
            }
            enabled => return enabled.map(|_| false),
        };
        Err(Error::Refused { forge: &KIND, call, status: 200, said: said.to_owned() })
    }

    fn root(&self) -> String {
        format!("{}/repos/{}", self.repository.api, self.repository.path)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/{path}", self.root()))
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        Ok(self.exchange(request).await?.0)
    }

    async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>> {
        Ok(self.pages::<Vec<T>>(path, query).await?.into_iter().flatten().collect())
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>> {
        let mut pages = Vec::new();
        let mut request = self.request(Method::GET, path).query(query).query(&[("per_page", 100)]);
        while pages.len() < MAX_PAGES {
            let (page, next) = self.exchange(request).await?;
            pages.push(page);
            let Some(next) = next else { return Ok(pages) };
            request = self.http.get(next);
        }
        Err(Error::Unavailable {
            forge: &KIND,
            why: format!("{path} has more than {MAX_PAGES} pages"),
        })
    }

    /// Returns the answer, and the URL of its next page.
    async fn exchange<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<(T, Option<String>)> {
        let request = request
            .bearer_auth(&self.token)
            .header("accept", "application/vnd.github+json")
            .header("x-github-api-version", "2022-11-28")
            .build()
            .map_err(unavailable)?;
        let (api, url) = (&self.repository.api, &request.url()[..url::Position::AfterPath]);
        let call = format!("{} {}", request.method(), url.strip_prefix(api).unwrap_or(url));

        let response = self.http.execute(request).await.map_err(unavailable)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = response.bytes().await.map_err(unavailable)?;
        check(&call, status, &headers, &body)?;

        let unreadable = |why| Error::Unreadable { forge: &KIND, call, why };
        let next = next_page(&headers);
        // The token goes to no other host, and a list that is cut short must not pass for whole.
        if next.is_some_and(|next| !next.starts_with(&format!("{api}/"))) {
            return Err(unreadable("its next page is on another host".to_owned()));
        }
        let answer =
            serde_json::from_slice(&body).map_err(|error| unreadable(error.to_string()))?;
        Ok((answer, next.map(str::to_owned)))
    }
}

/// Fails if an answer is a refusal. GraphQL refuses with the status 200.
fn check(call: &str, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Result<()> {
    // A refusal need not be JSON.
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    let errors = answer["errors"].as_array().into_iter().flatten();
    let errors = errors.filter_map(|error| error["message"].as_str().or(error.as_str()));
    let said = text::some_of(answer["message"].as_str().into_iter().chain(errors));

    let may_be_limit =
        matches!(status.as_u16(), 403 | 429) || answer["errors"][0]["type"] == "RATE_LIMITED";
    if may_be_limit && let Some(until) = limit_end(status, headers, &said) {
        Err(Error::Limited { forge: &KIND, until })
    } else if status.is_server_error() {
        Err(Error::Unavailable { forge: &KIND, why: format!("{call} gave {status}") })
    } else if !status.is_success() || answer["errors"].is_array() {
        Err(Error::Refused { forge: &KIND, call: call.to_owned(), status: status.as_u16(), said })
    } else {
        Ok(())
    }
}

/// When the rate limit ends, if a refusal is for one.
fn limit_end(status: StatusCode, headers: &HeaderMap, said: &str) -> Option<Timestamp> {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    if let Some(seconds) = number("retry-after") {
        Some(now() + Duration::from_secs(seconds))
    } else if number("x-ratelimit-remaining") == Some(0)
        && let Some(seconds) = number("x-ratelimit-reset")
    {
        Some(Timestamp(seconds.saturating_mul(1000)))
    } else if status == StatusCode::TOO_MANY_REQUESTS || said.contains("rate limit") {
        Some(now() + LIMIT_PAUSE)
    } else {
        None
    }
}

fn next_page(headers: &HeaderMap) -> Option<&str> {
    let links = headers.get("link")?.to_str().ok()?;
    let link = links.split(',').find(|link| link.contains(r#"rel="next""#))?;
    Some(link.split_once('<')?.1.split_once('>')?.0)
}

fn unavailable(error: reqwest::Error) -> Error {
    Error::Unavailable { forge: &KIND, why: root_cause(&error) }
}

type Object = Map<String, Value>;

#[derive(Deserialize)]
struct IssueReply {
    number: u64,
    title: Option<String>,
    state: Option<String>,
    state_reason: Option<String>,
    pull_request: Option<Object>,
    #[serde(flatten)]
    post: Post,
}

impl From<IssueReply> for Issue {
    fn from(issue: IssueReply) -> Self {
        let state = match (issue.state.as_deref(), issue.state_reason.as_deref()) {
            (_, Some("not_planned" | "duplicate")) => IssueState::NotPlanned,
            (Some("closed"), _) => IssueState::Closed,
            _ => IssueState::Open,
        };
        Self {
            number: issue.number,
            is_trusted: issue.post.is_trusted(),
            title: issue.title.unwrap_or_default(),
            body: issue.post.body.unwrap_or_default(),
            state,
        }
    }
}

/// What a person wrote: an issue's text, a comment or a review.
#[derive(Deserialize)]
struct Post {
    body: Option<String>,
    user: Option<User>,
    author_association: Option<String>,
    path: Option<String>,
    line: Option<u64>,
    subject_type: Option<String>,
}

#[derive(Deserialize)]
struct User {
    login: String,
}

impl Post {
    fn is_trusted(&self) -> bool {
        matches!(self.author_association.as_deref(), Some("OWNER" | "MEMBER" | "COLLABORATOR"))
    }
}

impl From<Post> for ReviewComment {
    fn from(post: Post) -> Self {
        let is_on_lines = post.path.is_some() && post.subject_type.as_deref() != Some("file");
        Self {
            is_trusted: post.is_trusted(),
            is_outdated: is_on_lines && post.line.is_none(),
            author: post.user.map(|user| user.login).unwrap_or_default(),
            place: post.path.map(|path| (path, post.line.unwrap_or(1))),
            body: post.body.unwrap_or_default(),
        }
    }
}

#[derive(Deserialize)]
struct PullReply {
    number: u64,
    node_id: Option<String>,
    html_url: String,
    head: Option<Head>,
    state: Option<String>,
    merged_at: Option<String>,
    auto_merge: Option<Object>,
}

#[derive(Deserialize)]
struct Head {
    sha: Option<String>,
}

impl From<PullReply> for Pull {
    fn from(pull: PullReply) -> Self {
        Self {
            number: pull.number,
            global_id: pull.node_id,
            url: pull.html_url,
            head: pull.head.and_then(|head| head.sha),
            is_open: pull.state.as_deref() == Some("open"),
            is_merged: pull.merged_at.is_some(),
            auto_merge: pull.auto_merge.is_some(),
        }
    }
}

#[derive(Deserialize)]
struct CheckRun {
    name: String,
    html_url: Option<String>,
    conclusion: Option<String>,
    output: Option<CheckOutput>,
}

#[derive(Default, Deserialize)]
struct CheckOutput {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

impl CheckRun {
    fn failure(self) -> Option<FailedCheck> {
        if !matches!(self.conclusion.as_deref(), Some("failure" | "timed_out")) {
            return None;
        }
        let CheckOutput { title, summary, text } = self.output.unwrap_or_default();
        let log = text::paragraphs([title, summary, text].into_iter().flatten());
        Some(FailedCheck { name: self.name, url: self.html_url.unwrap_or_default(), log })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_githubs_hosts_is_known_and_no_other() {
        let api_of = |url, named| {
            locate(&Remote::new(url, None).unwrap(), named)
                .map(|Repository { api, path }| format!("{api} {path}"))
        };
        for url in [
            "https://github.com/team/app.git",
            "https://WWW.github.com/team/app",
            "https://github.com.:443/team/app",
            "git@github.com:team/app.git",
            "ssh://git@github.com:22/team/app.git",
            "ssh://git@ssh.github.com:443/team/app.git",
        ] {
            assert_eq!(api_of(url, None).unwrap(), "https://api.github.com team/app", "{url}");
        }
        assert_eq!(
            api_of("acme@acme.ghe.com:team/app.git", None).unwrap(),
            "https://api.acme.ghe.com team/app"
        );
        assert_eq!(api_of("https://github.com.example.org/team/app", None), None);
        assert_eq!(
            api_of("https://git.example.org/team/app", Some("https://api.github.com")),
            None
        );
    }

    #[test]
    fn a_comment_on_lines_that_have_changed_is_outdated() {
        let read = |written| {
            let comment = ReviewComment::from(serde_json::from_value::<Post>(written).unwrap());
            (comment.is_outdated, comment.place.map(|(_, line)| line))
        };
        assert_eq!(read(json!({ "body": null, "user": null })), (false, None));
        assert_eq!(read(json!({ "path": "a", "line": 7 })), (false, Some(7)));
        assert_eq!(read(json!({ "path": "a", "line": null })), (true, Some(1)));
        assert_eq!(read(json!({ "path": "a", "subject_type": "file" })), (false, Some(1)));
    }

    #[test]
    fn a_rate_limit_is_known_by_its_headers_or_its_words() {
        let end = |status, headers: &[(&'static str, &str)], said| {
            let headers =
                headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            limit_end(StatusCode::from_u16(status).unwrap(), &headers.collect(), said)
        };
        let left = |left| [("x-ratelimit-reset", "1900000000"), ("x-ratelimit-remaining", left)];
        assert_eq!(end(403, &left("0"), ""), Some(Timestamp(1_900_000_000_000)));
        assert_eq!(end(403, &left("9"), "Resource not accessible"), None);
        assert!(end(403, &left("9"), "a secondary rate limit").is_some());
        assert!(end(429, &[], "").is_some());
    }
}
