//! HTTP as every forge speaks it: tokens, redirects, conditional reads, pages and logs.
//!
//! A route is relative to the repository, such as `pulls/7`, and the empty one is the repository
//! itself. A route that starts with `/` is relative to the API.

mod limits;
mod memory;
mod refusal;
mod transport;

use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_kernel::{Timestamp, text};
use hexfleet_protocol::now;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use self::memory::Memory;
use self::transport::Request;
use crate::{Error, Kind, Login, Result};

pub(crate) const MAX_PAGES: usize = 100;
/// The later pages of a long list would push what is polled out of the memory.
const REMEMBERED_PAGES: usize = 3;
/// A list of which only the newest items are wanted mostly ends within a short page.
const SHORT_PAGE: usize = 20;

/// Any JSON object. It shows that the API has answered, and not a page that stands before it.
pub(crate) type Object = Map<String, Value>;

/// A reply that can be remembered. It should hold only the fields that are used.
pub(crate) trait Reply: DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: DeserializeOwned + Clone + Send + Sync + 'static> Reply for T {}

/// How one forge's HTTP differs from another's.
pub(crate) struct Dialect {
    pub(crate) kind: &'static Kind,
    pub(crate) headers: &'static [(&'static str, &'static str)],
    /// The parameter that sets the length of a page, and the most that it may be.
    pub(crate) page_size: (&'static str, usize),
}

/// Where the token of each request comes from.
#[async_trait]
pub(crate) trait Tokens: Send + Sync {
    async fn token(&self) -> Result<String>;

    /// Drops a token that the forge has refused. True if the next one may be another.
    async fn discard(&self, _refused: &str) -> bool {
        false
    }
}

#[async_trait]
impl Tokens for String {
    async fn token(&self) -> Result<String> {
        Ok(self.clone())
    }
}

/// The token of a login that is nothing more than that.
pub(crate) fn plain_token(forge: &'static Kind, login: Login) -> Result<Arc<dyn Tokens>> {
    let why = match login {
        Login::Token(token) if token.trim().bytes().all(|byte| byte.is_ascii_graphic()) => {
            return Ok(Arc::new(token.trim().to_owned()));
        }
        Login::Token(_) => "the token has a space or another character that no token has",
        Login::App { .. } => "only GitHub has Apps",
    };
    Err(Error::BadLogin { forge, why: why.to_owned() })
}

/// One repository's API, as one login sees it.
pub(crate) struct Api {
    dialect: &'static Dialect,
    url: String,
    /// The repository's URL in the API. It changes when a redirect shows that it has moved.
    root: Mutex<String>,
    tokens: Arc<dyn Tokens>,
    memory: Mutex<Memory>,
    low_until: Mutex<Option<Timestamp>>,
}

/// What the headers of a page say about the rest of its list.
#[derive(Clone, Copy)]
struct Rest {
    has_next: bool,
    total: Option<usize>,
}

/// How much of a list is read, and whether that is remembered.
struct Paging<'a, T> {
    size: usize,
    remembered: usize,
    /// Whether the pages after one with these items may hold any that are wanted.
    goes_on: &'a (dyn Fn(&[T]) -> bool + Sync),
}

impl Api {
    /// `repository` is the repository's path below `url`, such as `repos/OWNER/NAME`.
    pub(crate) fn new(
        dialect: &'static Dialect,
        url: &str,
        repository: &str,
        tokens: Arc<dyn Tokens>,
    ) -> Self {
        Self {
            dialect,
            url: url.to_owned(),
            root: Mutex::new(format!("{url}/{repository}")),
            tokens,
            memory: Mutex::default(),
            low_until: Mutex::default(),
        }
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn root(&self) -> String {
        self.root.lock().clone()
    }

    pub(crate) async fn token(&self) -> Result<String> {
        self.tokens.token().await
    }

    pub(crate) fn is_low_until(&self) -> Option<Timestamp> {
        self.low_until.lock().filter(|until| *until > now())
    }

    /// A conditional request, if `route` has been read lately.
    pub(crate) async fn get<T: Reply>(&self, route: &str) -> Result<T> {
        Ok(self.read(route, true).await?.0)
    }

    /// `None` if the repository is there and `route` is not. A forge also answers 404 for a
    /// repository that the login may no longer see, which must not pass for a thing that is gone.
    pub(crate) async fn find<T: Reply>(&self, route: &str) -> Result<Option<T>> {
        match self.get(route).await {
            Err(Error::Refused { status: 404, .. }) => {
                self.get_with_headers::<Object>("").await.map(|_| None)
            }
            found => found.map(Some),
        }
    }

    /// Never conditional, since headers are not remembered.
    pub(crate) async fn get_with_headers<T: DeserializeOwned>(
        &self,
        route: &str,
    ) -> Result<(T, HeaderMap)> {
        let answer = self.exchange(&Request::get(route)).await?;
        Ok((self.parse(&answer.call, &answer.body)?, answer.headers))
    }

    /// Every page of a route that answers with an array.
    pub(crate) async fn list<T: Reply>(&self, route: &str) -> Result<Vec<T>> {
        self.list_in(route, |items: Vec<T>| items).await
    }

    /// Every page of a route whose answer has the list inside it.
    pub(crate) async fn list_in<P: Reply, T: Send>(
        &self,
        route: &str,
        items_of: fn(P) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let size = self.dialect.page_size.1;
        let paging = Paging { size, remembered: REMEMBERED_PAGES, goes_on: &|_| true };
        self.pages(route, items_of, paging).await
    }

    /// The items of a list that has its newest first, for as long as they are new.
    pub(crate) async fn newest<T: Reply>(
        &self,
        route: &str,
        is_new: impl Fn(&T) -> bool + Sync,
    ) -> Result<Vec<T>> {
        let goes_on = &|items: &[T]| items.last().is_none_or(&is_new);
        let paging = Paging { size: SHORT_PAGE, remembered: REMEMBERED_PAGES, goes_on };
        let mut items = self.pages(route, |items: Vec<T>| items, paging).await?;
        items.retain(is_new);
        Ok(items)
    }

    /// A list that is not polled, and so must push nothing out of the memory. It ends early with a page
    /// after which `goes_on` wants no more.
    pub(crate) async fn list_once<T: Reply>(
        &self,
        route: &str,
        goes_on: impl Fn(&[T]) -> bool + Sync,
    ) -> Result<Vec<T>> {
        let paging = Paging { size: self.dialect.page_size.1, remembered: 0, goes_on: &goes_on };
        self.pages(route, |items: Vec<T>| items, paging).await
    }

    /// As [`Self::get`], for what is not polled.
    pub(crate) async fn get_once<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        Ok(self.get_with_headers(route).await?.0)
    }

    /// An answer that is not JSON.
    pub(crate) async fn text(&self, route: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.exchange(&Request::get(route)).await?.body).into_owned())
    }

    /// Pages are asked for by number. The URLs in `Link` are never used, as behind a proxy they
    /// name another origin.
    async fn pages<P: Reply, T: Send>(
        &self,
        route: &str,
        items_of: fn(P) -> Vec<T>,
        Paging { size, remembered, goes_on }: Paging<'_, T>,
    ) -> Result<Vec<T>> {
        let parameter = self.dialect.page_size.0;
        let joint = if route.contains('?') { '&' } else { '?' };
        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let paged = format!("{route}{joint}{parameter}={size}&page={number}");
            let (page, rest) = self.read(&paged, number <= remembered).await?;
            let items = items_of(page);
            let (length, wants_more) = (items.len(), goes_on(&items));
            all.extend(items);
            // A full page keeps its ETag when a next one appears, so its headers may be stale.
            let is_full = length >= size;
            // Gitea's total counts items that it hides, so it may never be reached.
            let is_short = |total| all.len() < total && (length > 0 || number * size < total);
            if !wants_more || !(rest.has_next || is_full || rest.total.is_some_and(is_short)) {
                return Ok(all);
            }
        }
        let why = format!("it has more than {MAX_PAGES} pages");
        Err(self.unreadable(&self.call(&Method::GET, route), why))
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, route: &str, body: &Value) -> Result<T> {
        self.write(Method::POST, route, body).await
    }

    /// An empty answer is read as `null`.
    pub(crate) async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: &Value,
    ) -> Result<T> {
        let request = Request { method, body: Some(body), ..Request::get(route) };
        let answer = self.exchange(&request).await?;
        self.parse(&answer.call, if answer.body.is_empty() { b"null" } else { &answer.body })
    }

    /// The `data` of a GraphQL answer. `url` is the caller's to vouch for, as it gets the token.
    pub(crate) async fn graphql(&self, url: &str, body: &Value) -> Result<Object> {
        let request = Request {
            method: Method::POST,
            body: Some(body),
            url: Some(url),
            ..Request::get("/graphql")
        };
        let answer = self.exchange(&request).await?;
        let mut reply: Object = self.parse(&answer.call, &answer.body)?;
        // GraphQL refuses with the status 200.
        if reply.get("errors").is_some_and(Value::is_array) {
            return Err(refusal::error(self.dialect.kind, answer));
        }
        match reply.remove("data") {
            Some(Value::Object(data)) => Ok(data),
            _ => Err(self.unreadable(&answer.call, "it has no data")),
        }
    }

    /// The end of a log. `None` if there is none, it has expired, or the login may not read it.
    pub(crate) async fn log_tail(&self, route: &str) -> Result<Option<String>> {
        match self.exchange(&Request { is_log: true, ..Request::get(route) }).await {
            Ok(answer) => Ok(Some(text::without_colours(&transport::text_of_tail(&answer.body)))),
            Err(Error::Refused { status: 403 | 404 | 410, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn unreadable(&self, call: &str, why: impl ToString) -> Error {
        Error::Unreadable { forge: self.dialect.kind, call: call.to_owned(), why: why.to_string() }
    }

    /// A refusal that the forge implies, and does not give by itself.
    pub(crate) fn refused(&self, method: Method, route: &str, status: u16, said: String) -> Error {
        Error::Refused { forge: self.dialect.kind, call: self.call(&method, route), status, said }
    }

    async fn read<T: Reply>(&self, route: &str, remember: bool) -> Result<(T, Rest)> {
        let known = self.memory.lock().recall::<(T, Rest)>(route);
        let etag = known.as_ref().map(|(etag, _)| etag.as_str());
        let answer = self.exchange(&Request { etag, ..Request::get(route) }).await?;
        if answer.status == StatusCode::NOT_MODIFIED
            && let Some((_, reply)) = known
        {
            return Ok(reply);
        }
        let header = |name| answer.headers.get(name)?.to_str().ok();
        let rest = Rest {
            has_next: header("link").is_some_and(|links| links.contains(r#"rel="next""#)),
            total: header("x-total-count").and_then(|total| total.parse().ok()),
        };
        let reply: T = self.parse(&answer.call, &answer.body)?;
        if remember && let Some(etag) = header("etag") {
            self.memory.lock().keep(route, etag, (reply.clone(), rest));
        }
        Ok((reply, rest))
    }

    fn parse<T: DeserializeOwned>(&self, call: &str, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|error| self.unreadable(call, error))
    }

    fn url_of(&self, route: &str) -> String {
        if route.is_empty() {
            self.root()
        } else if route.starts_with('/') {
            format!("{}{route}", self.url)
        } else {
            format!("{}/{route}", self.root())
        }
    }

    /// A request's name in messages.
    fn call(&self, method: &Method, route: &str) -> String {
        let url = self.url_of(without_query(route));
        format!("{method} {}", url.strip_prefix(&self.url).unwrap_or(&url))
    }
}

fn without_query(route: &str) -> &str {
    route.split_once('?').map_or(route, |(path, _)| path)
}

/// `text` as one segment of a path, or as one value in a query.
pub(crate) fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// As [`escape`], but slashes stay.
pub(crate) fn escape_path(path: &str) -> String {
    path.split('/').map(escape).collect::<Vec<_>>().join("/")
}
