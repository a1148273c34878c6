//! The few calls of GitHub's API that stories and delivery need.

use std::time::Duration;

use hexfleet_kernel::{FORGE_TOKENS, GitId, PullRequest, Remote, Timestamp, text};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use hexfleet_protocol::{now, root_cause};

/// The machine that holds the token names the API, so that no repository's config can redirect it.
const API_VARIABLE: &str = "GITHUB_API_URL";
const CALL_BOUND: Duration = Duration::from_secs(30);
/// What GitHub asks for after a secondary limit that names no time.
const LIMIT_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum GitHubError {
    #[error(
        "GitHub's API needs a token; set GITHUB_TOKEN, or on a fleet `hexfleet secret set GITHUB_TOKEN`"
    )]
    NoToken,
    #[error("{0} is not on GitHub; for GitHub Enterprise, set {API_VARIABLE} where this runs")]
    Elsewhere(String),
    #[error("GitHub's rate limit is used up until {0}")]
    Limited(Timestamp),
    /// Another try may work.
    #[error("GitHub does not answer: {0}")]
    Unavailable(String),
    #[error("GitHub refuses {call} ({status}): {said}{}", remedy(*status))]
    Refused { call: String, status: u16, said: String },
    #[error(
        "the answer to {call} is not what GitHub's API promises ({why}). Check {API_VARIABLE}, and that no proxy or sign-in page stands before it"
    )]
    Unreadable { call: String, why: String },
}

fn remedy(status: u16) -> &'static str {
    if matches!(status, 401 | 403 | 404) {
        ". Check that GITHUB_TOKEN is valid, and may write the repository's contents, issues and pull requests"
    } else {
        ""
    }
}

type Result<T> = std::result::Result<T, GitHubError>;

/// Any JSON object, for an answer that says nothing but that the call worked.
type Object = Map<String, Value>;

#[derive(Deserialize)]
pub struct Pull {
    pub number: u64,
    pub html_url: String,
    pub auto_merge: Option<Object>,
    state: Option<String>,
    node_id: Option<String>,
    merged_at: Option<String>,
    head: Option<Object>,
}

pub struct GitHub {
    http: reqwest::Client,
    api: String,
    /// `OWNER/NAME`.
    repository: String,
    token: String,
}

impl GitHub {
    /// `urls` are those of one repository, and the first that is on GitHub counts. `secret` looks a
    /// variable up.
    pub fn of<'a>(
        urls: impl IntoIterator<Item = &'a Remote>,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let urls: Vec<_> = urls.into_iter().collect();
        let named_api = std::env::var(API_VARIABLE).ok().filter(|api| !api.is_empty());
        let Some((api, repository)) =
            urls.iter().find_map(|remote| locate(remote, named_api.as_deref()))
        else {
            return Err(GitHubError::Elsewhere(text::some_of(
                urls.iter().map(|remote| remote.url()),
            )));
        };
        let token = FORGE_TOKENS
            .into_iter()
            .find_map(secret)
            .ok_or(GitHubError::NoToken)?
            .trim()
            .to_owned();
        let http = reqwest::Client::builder().user_agent("hexfleet").timeout(CALL_BOUND).build();
        let http = http.map_err(|error| GitHubError::Unavailable(root_cause(&error)))?;
        Ok(Self { http, api: api.trim_end_matches('/').to_owned(), repository, token })
    }

    fn url(&self, path: &str) -> String {
        format!("{}/repos/{}/{path}", self.api, self.repository)
    }

    /// Also returns the next page's URL.
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &str,
        query: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<(T, Option<String>)> {
        let call = format!("{method} {}", url.strip_prefix(&self.api).unwrap_or(url));
        let request = self.http.request(method, url).query(query).bearer_auth(&self.token);
        let request = request
            .header("accept", "application/vnd.github+json")
            .header("x-github-api-version", "2022-11-28");
        let unavailable = |error: reqwest::Error| GitHubError::Unavailable(root_cause(&error));
        let response = body
            .iter()
            .fold(request, |request, body| request.json(body))
            .send()
            .await
            .map_err(unavailable)?;

        let (status, headers) = (response.status(), response.headers().clone());
        let header = |name| headers.get(name)?.to_str().ok();
        let number = |name| header(name)?.parse::<u64>().ok();
        let bytes = response.bytes().await.map_err(unavailable)?;
        // A refusal need not be JSON.
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let errors = answer["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|error| error["message"].as_str().or(error.as_str()));
        let said = text::some_of(answer["message"].as_str().into_iter().chain(errors));

        // GraphQL says so with a 200.
        let may_be_limit =
            matches!(status.as_u16(), 403 | 429) || answer["errors"][0]["type"] == "RATE_LIMITED";
        let until = (number("retry-after").map(|seconds| now() + Duration::from_secs(seconds)))
            .or_else(|| {
                number("x-ratelimit-reset")
                    .filter(|_| number("x-ratelimit-remaining") == Some(0))
                    .map(|at| Timestamp(at.saturating_mul(1000)))
            })
            .or_else(|| {
                (status == StatusCode::TOO_MANY_REQUESTS || said.contains("rate limit"))
                    .then(|| now() + LIMIT_PAUSE)
            });
        match until.filter(|_| may_be_limit) {
            Some(until) => Err(GitHubError::Limited(until)),
            None if status.is_server_error() => {
                Err(GitHubError::Unavailable(format!("{call} gave {status}")))
            }
            None if !status.is_success() || answer["errors"].is_array() => {
                Err(GitHubError::Refused { call, status: status.as_u16(), said })
            }
            None => {
                let next = header("link")
                    .and_then(|links| links.split(',').find(|link| link.contains(r#"rel="next""#)));
                let next = next.and_then(|link| Some(link.split_once('<')?.1.split_once('>')?.0));
                let unreadable = |why: String| GitHubError::Unreadable { call: call.clone(), why };
                // The token goes to no other host, and a list that is cut short must not pass for whole.
                if next.is_some_and(|next| !next.starts_with(&format!("{}/", self.api))) {
                    return Err(unreadable("its next page is on another host".to_owned()));
                }
                let promised = serde_json::from_slice(&bytes)
                    .map_err(|error| unreadable(error.to_string()))?;
                Ok((promised, next.map(str::to_owned)))
            }
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        Ok(self.call(method, &self.url(path), &[], body).await?.0)
    }

    /// Every page of a list. Some answers have it under a key.
    async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        key: &str,
    ) -> Result<Vec<T>> {
        let (mut items, mut url, mut query) =
            (Vec::new(), self.url(path), [query, &[("per_page", "100")]].concat());
        for _ in 0..MAX_PAGES {
            let (page, next): (Value, _) =
                self.call(Method::GET, &url, &std::mem::take(&mut query), None).await?;
            let listed = Vec::<T>::deserialize(page.get(key).unwrap_or(&page));
            items.extend(listed.map_err(|error| GitHubError::Unreadable {
                call: format!("GET {path}"),
                why: error.to_string(),
            })?);
            let Some(next) = next else { return Ok(items) };
            url = next;
        }
        Err(GitHubError::Unavailable(format!("{path} has more than {MAX_PAGES} pages")))
    }

    /// Oldest first, open and closed.
    pub async fn issues(&self, label: &str) -> Result<Vec<Value>> {
        let mut issues: Vec<Value> = self
            .list("issues", &[("labels", label), ("state", "all"), ("direction", "asc")], "")
            .await?;
        // To this route, a pull request is an issue too.
        issues.retain(|issue| issue.get("pull_request").is_none());
        if !issues.iter().all(|issue| issue["number"].is_u64()) {
            let why = "an issue has no number".to_owned();
            return Err(GitHubError::Unreadable { call: "GET issues".to_owned(), why });
        }
        Ok(issues)
    }

    /// Does nothing if a comment has `marker` already.
    pub async fn comment_once(&self, issue: u64, marker: &str, body: &str) -> Result<()> {
        let path = format!("issues/{issue}/comments");
        if !self
            .list::<Value>(&path, &[], "")
            .await?
            .iter()
            .any(|comment| words(&comment["body"]).contains(marker))
        {
            self.send::<Object>(
                Method::POST,
                &path,
                Some(json!({ "body": format!("{body}\n\n{marker}") })),
            )
            .await?;
        }
        Ok(())
    }

    pub async fn is_protected(&self, branch: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Branch {
            protected: bool,
        }
        let path = format!("branches/{}", branch.replace('%', "%25").replace('#', "%23"));
        Ok(self.send::<Branch>(Method::GET, &path, None).await?.protected)
    }

    pub async fn has_merged(&self, pull: &PullRequest) -> Result<bool> {
        let pull: Pull = self.send(Method::GET, &format!("pulls/{}", pull.number), None).await?;
        Ok(pull.merged_at.is_some())
    }

    /// The pull request of `branch` that is open, or has merged `tip`.
    pub async fn existing_pull_request(&self, branch: &str, tip: &GitId) -> Result<Option<Pull>> {
        let head = format!("{}:{branch}", self.repository.split('/').next().unwrap_or_default());
        let all: Vec<Pull> = self.list("pulls", &[("head", &head), ("state", "all")], "").await?;
        Ok(all.into_iter().find(|pull| {
            let has_tip = pull
                .head
                .as_ref()
                .and_then(|head| head.get("sha"))
                .is_some_and(|sha| sha == tip.as_str());
            pull.state.as_deref() == Some("open") || (pull.merged_at.is_some() && has_tip)
        }))
    }

    /// The pull request of `branch`, which is opened unless one is open, or has merged `tip`. `fields` has `base`, `title` and `body`.
    pub async fn pull_request(&self, branch: &str, tip: &GitId, mut fields: Value) -> Result<Pull> {
        let existing = || self.existing_pull_request(branch, tip);
        if let Some(pull) = existing().await? {
            return Ok(pull);
        }
        fields["head"] = branch.into();
        match self.send(Method::POST, "pulls", Some(fields)).await {
            // An attempt that was given up for lost may have got there first.
            Err(refused @ GitHubError::Refused { status: 422, .. }) => {
                existing().await?.ok_or(refused)
            }
            opened => opened,
        }
    }

    /// Has `pull` merge once its branch's rules are met, unless its head is no longer `tip`. Returns whether it has merged.
    pub async fn merge_when_ready(&self, pull: &Pull, tip: &GitId) -> Result<bool> {
        if pull.merged_at.is_some() || pull.auto_merge.is_some() {
            return Ok(pull.merged_at.is_some());
        }
        let settings: Object =
            self.call(Method::GET, self.url("").trim_end_matches('/'), &[], None).await?.0;
        let allowed = [
            ("merge", "allow_merge_commit"),
            ("squash", "allow_squash_merge"),
            ("rebase", "allow_rebase_merge"),
        ];
        // A branch's rules may forbid a method that the repository allows, and only a try tells.
        let mut refusal = None;
        for (method, _) in allowed
            .into_iter()
            .filter(|(_, setting)| settings.get(*setting) != Some(&Value::Bool(false)))
        {
            match self.merge_by(method, pull, tip).await {
                Err(refused @ GitHubError::Refused { .. }) => refusal = refusal.or(Some(refused)),
                merged => return merged,
            }
        }
        refusal.map_or(Ok(false), Err)
    }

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
        let input = json!({ "pullRequestId": pull.node_id, "expectedHeadOid": tip, "mergeMethod": method.to_uppercase() });
        let url = format!("{}/graphql", self.api.trim_end_matches("/v3"));
        match self
            .call::<Enabled>(
                Method::POST,
                &url,
                &[],
                Some(json!({ "query": query, "variables": { "input": input } })),
            )
            .await
        {
            // Auto-merge is only for one that still waits for something.
            Err(GitHubError::Refused { said, .. }) if said.contains("clean status") => {
                let body = json!({ "sha": tip, "merge_method": method });
                let path = format!("pulls/{}/merge", pull.number);
                if self.send::<Merge>(Method::PUT, &path, Some(body)).await?.merged {
                    return Ok(true);
                }
                Err(GitHubError::Refused {
                    call: format!("PUT {path}"),
                    status: 200,
                    said: "it did not merge".to_owned(),
                })
            }
            Ok((Enabled { data }, _)) if data.values().any(Value::is_null) => {
                Err(GitHubError::Refused {
                    call: "POST /graphql".to_owned(),
                    status: 200,
                    said: "it did not enable auto-merge".to_owned(),
                })
            }
            enabled => enabled.map(|_| false),
        }
    }

    /// What [trusted](is_trusted) people have said in reviews, and the checks that failed on `tip`.
    pub async fn feedback(&self, pull: Option<&PullRequest>, tip: &GitId) -> Result<Vec<String>> {
        let mut feedback = Vec::new();
        for part in pull.iter().flat_map(|pull| {
            ["reviews", "comments"].map(|part| format!("pulls/{}/{part}", pull.number))
        }) {
            for said in self.list::<Value>(&part, &[], "").await? {
                let is_outdated = said["path"].is_string()
                    && said["line"].is_null()
                    && said["subject_type"] != "file";
                let place = said["path"]
                    .as_str()
                    .map(|path| format!(" at {path}:{}", said["line"].as_u64().unwrap_or(1)))
                    .unwrap_or_default();
                let body = Some(words(&said["body"]).trim())
                    .filter(|body| is_trusted(&said) && !is_outdated && !body.is_empty());
                feedback.extend(
                    body.map(|body| {
                        format!("{} says{place}: {body}", words(&said["user"]["login"]))
                    }),
                );
            }
        }
        let checks =
            match self.list::<Value>(&format!("commits/{tip}/check-runs"), &[], "check_runs").await
            {
                Err(GitHubError::Refused { status: 403, .. }) => {
                    tracing::warn!("this token may not read CI checks, as no fine-grained one may");
                    Vec::new()
                }
                checks => checks?,
            };
        for check in checks {
            if matches!(words(&check["conclusion"]), "failure" | "timed_out") {
                let output = text::paragraphs(
                    ["title", "summary", "text"].map(|key| words(&check["output"][key]).to_owned()),
                );
                feedback.push(format!(
                    "The CI check `{}` failed ({}): {}",
                    words(&check["name"]),
                    words(&check["html_url"]),
                    text::head_and_tail(&output, 4096)
                ));
            }
        }
        Ok(feedback)
    }
}

/// The API that serves `remote`, and the repository's `OWNER/NAME` there.
fn locate(remote: &Remote, named_api: Option<&str>) -> Option<(String, String)> {
    let host = host_of(remote.url());
    // CI systems name an API whatever the origin is, and a namesake there is another repository.
    let serves = |api: &&str| remote.is_local() || host_of(api).trim_start_matches("api.") == host;
    let api = match named_api.filter(serves) {
        Some(api) => api.to_owned(),
        // The second is GitHub Enterprise Cloud with data residency.
        None if host == "github.com" || host.ends_with(".ghe.com") => format!("https://api.{host}"),
        None => return None,
    };
    let is_name = |part: &&str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let name = Remote::name_of(remote.url());
    let [repository, owner] = name.rsplit('/').take(2).filter(is_name).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some((api, format!("{owner}/{repository}")))
}

/// GitHub also serves git from `ssh.github.com`, on port 443, and from `www.github.com`.
fn host_of(url: &str) -> String {
    let name = Remote::name_of(url);
    match name.split(['/', ':']).next().unwrap_or_default().trim_end_matches('.') {
        "ssh.github.com" | "www.github.com" => "github.com".to_owned(),
        host => host.to_owned(),
    }
}

/// Whether its author is an owner, a member or a collaborator.
pub fn is_trusted(said: &Value) -> bool {
    matches!(words(&said["author_association"]), "OWNER" | "MEMBER" | "COLLABORATOR")
}

/// Empty if it is no text.
pub fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_githubs_hosts_is_known_and_no_other() {
        let api_of = |url, named| {
            locate(&Remote::new(url, None).unwrap(), named)
                .map(|(api, name)| format!("{api} {name}"))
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
}
