//! Sends one request, follows its redirects, and reads the answer within bounds.

use std::sync::LazyLock;
use std::time::Duration;

use hexfleet_kernel::text;
use hexfleet_protocol::root_cause;
use reqwest::header::{HeaderMap, IF_NONE_MATCH, LOCATION};
use reqwest::{Method, Response, StatusCode, redirect};
use serde_json::Value;
use url::{Position, Url};

use super::{Api, limits, refusal, without_query};
use crate::{Error, Result};

const CALL_BOUND: Duration = Duration::from_secs(30);
const LOG_BOUND: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 5;
const MAX_BODY_BYTES: usize = 32 << 20;
const LOG_TAIL_BYTES: usize = 64 << 10;

/// One for the process, since a client holds the root certificates and a pool of connections.
/// It follows no redirect, as it would make a GET of a POST.
static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    reqwest::Client::builder().user_agent("hexfleet").redirect(redirect::Policy::none()).build()
});

pub(super) struct Request<'a> {
    pub(super) method: Method,
    pub(super) route: &'a str,
    /// For what is not below the API's URL. `route` then only names the request.
    pub(super) url: Option<&'a str>,
    pub(super) body: Option<&'a Value>,
    pub(super) etag: Option<&'a str>,
    /// A log may be on another host, and only its end is kept.
    pub(super) is_log: bool,
}

impl<'a> Request<'a> {
    pub(super) fn get(route: &'a str) -> Self {
        Self { method: Method::GET, route, url: None, body: None, etag: None, is_log: false }
    }
}

pub(super) struct Answer {
    pub(super) call: String,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl Api {
    /// Any answer but a success or a 304 is an error.
    pub(super) async fn exchange(&self, request: &Request<'_>) -> Result<Answer> {
        let token = self.token().await?;
        let mut answer = self.follow(request, &token).await?;
        if answer.status == StatusCode::UNAUTHORIZED && self.tokens.discard(&token).await {
            answer = self.follow(request, &self.token().await?).await?;
        }
        if answer.status.is_success() || answer.status == StatusCode::NOT_MODIFIED {
            Ok(answer)
        } else {
            Err(refusal::error(self.dialect.kind, answer))
        }
    }

    async fn follow(&self, request: &Request<'_>, token: &str) -> Result<Answer> {
        let call = self.call(&request.method, request.route);
        let parse = |url: &str| Url::parse(url).map_err(|error| self.unreadable(&call, error));
        let api = parse(&format!("{}/", self.url))?;
        let mut url = parse(&request.url.map_or_else(|| self.url_of(request.route), Into::into))?;
        let mut token = Some(token);
        let mut moved_to = None;

        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(request, url.clone(), token).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            if let Some(budget) = limits::Budget::of(&headers) {
                *self.low_until.lock() = budget.is_low_until();
            }
            if !status.is_redirection() || status == StatusCode::NOT_MODIFIED {
                if let Some(root) = moved_to.filter(|_| !status.is_client_error()) {
                    *self.root.lock() = root;
                }
                let body = self.body_of(&call, response, request.is_log).await?;
                return Ok(Answer { call, status, headers, body });
            }

            let location = headers.get(LOCATION).and_then(|location| location.to_str().ok());
            let Some(next) = location.and_then(|location| url.join(location).ok()) else {
                return Err(self.unreadable(&call, "it redirects to nowhere"));
            };
            if status == StatusCode::SEE_OTHER && request.method != Method::GET {
                return Err(self.unreadable(&call, "it redirects a write to a page"));
            }
            if next.as_str().starts_with(api.as_str()) && token.is_some() {
                moved_to = new_root(request.route, &next);
            } else if request.is_log {
                token = None;
            } else {
                let place = format!("{}{}", next.origin().ascii_serialization(), next.path());
                return Err(self.unreadable(&call, format!("it redirects to {place}")));
            }
            url = next;
        }
        Err(self.unreadable(&call, "it redirects without end"))
    }

    async fn send(&self, request: &Request<'_>, url: Url, token: Option<&str>) -> Result<Response> {
        let client = CLIENT.as_ref().map_err(|error| self.unavailable(error))?;
        let bound = if request.is_log { LOG_BOUND } else { CALL_BOUND };
        let mut builder = client.request(request.method.clone(), url).timeout(bound);
        if let Some(token) = token {
            builder = builder.bearer_auth(token);
            for (name, value) in self.dialect.headers {
                builder = builder.header(*name, *value);
            }
        }
        if let Some(etag) = request.etag {
            builder = builder.header(IF_NONE_MATCH, etag);
        }
        if let Some(body) = request.body {
            builder = builder.json(body);
        }
        // A log's URL is signed, so it is a secret.
        builder.send().await.map_err(|error| self.unavailable(&error.without_url()))
    }

    async fn body_of(&self, call: &str, mut response: Response, is_log: bool) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) =
            response.chunk().await.map_err(|error| self.unavailable(&error.without_url()))?
        {
            body.extend_from_slice(&chunk);
            if is_log {
                body.drain(..body.len().saturating_sub(LOG_TAIL_BYTES));
            } else if body.len() > MAX_BODY_BYTES {
                let why = format!("it is longer than {}", text::size(MAX_BODY_BYTES as u64));
                return Err(self.unreadable(call, why));
            }
        }
        Ok(body)
    }

    fn unavailable(&self, error: &reqwest::Error) -> Error {
        Error::Unavailable { forge: self.dialect.kind, why: root_cause(error) }
    }
}

/// Where the repository is now, if a redirect of `route` to `next` shows that. To go there at once
/// halves the requests, and stays right if another repository takes the old name.
fn new_root(route: &str, next: &Url) -> Option<String> {
    let (route, next) = (without_query(route), &next[..Position::AfterPath]);
    // An issue can be transferred by itself, to a repository that is not ours.
    if route.starts_with('/') || route.starts_with("issues/") {
        None
    } else if route.is_empty() {
        Some(next.to_owned())
    } else {
        next.strip_suffix(route)?.strip_suffix('/').map(str::to_owned)
    }
}

/// The cut before a tail may have fallen inside a character.
pub(super) fn text_of_tail(tail: &[u8]) -> String {
    let is_continuation = |byte: &&u8| **byte & 0b1100_0000 == 0b1000_0000;
    let start = tail.iter().take_while(is_continuation).count();
    String::from_utf8_lossy(&tail[start..]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_redirect_that_keeps_the_route_moves_the_repository() {
        let root = |route, path: &str| {
            new_root(route, &Url::parse(&format!("https://api.test{path}")).unwrap())
        };
        let moved = Some("https://api.test/repositories/1".to_owned());
        assert_eq!(root("pulls?page=1", "/repositories/1/pulls?page=1"), moved);
        assert_eq!(root("", "/repositories/1"), moved);
        assert_eq!(root("branches/master", "/repositories/1/branches/main"), None);
        assert_eq!(root("issues/5/comments", "/repositories/2/issues/5/comments"), None);
    }

    #[test]
    fn a_tail_starts_with_a_whole_character() {
        assert_eq!(text_of_tail(&"€é".as_bytes()[1..]), "é");
    }
}
