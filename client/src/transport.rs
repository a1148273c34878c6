//! Gets a request to one of a fleet's coordinators. It stays with one until that fails.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hexfleet_protocol::api::{ErrorBody, PROTOCOL_HEADER, STALE_HEADER};
use hexfleet_protocol::dispatch::PROTOCOL;
use hexfleet_protocol::root_cause;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{
    Certificate, ClientBuilder, Method, Request, RequestBuilder, Response, StatusCode, redirect,
};
use serde::de::DeserializeOwned;
use url::{Host, Url};

use super::ClientError;
use crate::is_distrust;

const CONNECT_BOUND: Duration = Duration::from_secs(5);
const CALL_BOUND: Duration = Duration::from_secs(30);
/// A frozen or cut-off coordinator keeps its connections open, so a slow call probes `/healthz`.
const PROBE_BOUND: Duration = Duration::from_secs(2);

/// A coordinator's address, or those of several with commas between them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Server(Arc<[Url]>);

impl FromStr for Server {
    type Err = ClientError;

    fn from_str(text: &str) -> Result<Self, ClientError> {
        let parse = |one: &str| {
            Url::parse(one.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
        };
        let urls: Option<_> = text.split(',').map(parse).collect();
        urls.map(Self).ok_or_else(|| ClientError::BadAddress(text.to_owned()))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain =
            |url: &Url| url.origin().ascii_serialization() + url.path().trim_end_matches('/');
        f.write_str(&self.0.iter().map(plain).collect::<Vec<_>>().join(","))
    }
}

impl Server {
    /// Whether what is sent there crosses a network without TLS.
    pub fn is_exposed(&self) -> bool {
        self.0.iter().any(|url| url.scheme() == "http" && !is_loopback(url))
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

/// The certificates in a PEM file.
pub fn authorities(path: Option<&Path>) -> Result<Vec<Certificate>, ClientError> {
    let Some(path) = path else { return Ok(Vec::new()) };
    let bad = |why: String| ClientError::BadAuthority { path: path.to_owned(), why };
    let pem = std::fs::read(path).map_err(|error| bad(error.to_string()))?;
    let found = Certificate::from_pem_bundle(&pem).map_err(|error| bad(root_cause(&error)))?;
    if found.is_empty() { Err(bad("it holds no certificate".to_owned())) } else { Ok(found) }
}

/// Answers a request with no network, for a client in its coordinator's own process.
type Shortcut = Arc<dyn Fn(Request) -> BoxFuture<'static, reqwest::Result<Response>> + Send + Sync>;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    server: Server,
    /// Which of its addresses is in use.
    current: Arc<AtomicUsize>,
    authorization: Option<HeaderValue>,
    shortcut: Option<Shortcut>,
}

impl Client {
    pub fn new(server: Server) -> Result<Self, ClientError> {
        Self::trusting(server, None)
    }

    /// `authority` is a file of PEM certificates, to trust besides the system's.
    pub fn trusting(server: Server, authority: Option<&Path>) -> Result<Self, ClientError> {
        let http = reqwest::Client::builder()
            .connect_timeout(CONNECT_BOUND)
            .tcp_keepalive(CALL_BOUND)
            .redirect(redirect::Policy::none())
            // Reading the system's certificates takes longer than a whole call.
            .tls_built_in_root_certs(server.0.iter().any(|url| url.scheme() == "https"));
        let http = if server.0.iter().all(is_loopback) { http.no_proxy() } else { http };
        let http =
            authorities(authority)?.into_iter().fold(http, ClientBuilder::add_root_certificate);
        let http = http.build().map_err(|error| ClientError::Refused(root_cause(&error)))?;
        Ok(Self { http, server, current: Arc::default(), authorization: None, shortcut: None })
    }

    pub fn with_token(&self, token: &str) -> Result<Self, ClientError> {
        let mut header =
            HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(|_| {
                ClientError::BadToken(self.server.clone(), "it is not one line".to_owned())
            })?;
        header.set_sensitive(true);
        Ok(Self { authorization: Some(header), ..self.clone() })
    }

    /// Has `answer` take the place of the network.
    pub fn through<F>(self, answer: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = reqwest::Result<Response>> + Send + 'static,
    {
        Self { shortcut: Some(Arc::new(move |request| Box::pin(answer(request)))), ..self }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// [`Self::send`] fills in the address.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = Url::parse("http://coordinator").expect("a valid URL");
        url.path_segments_mut().expect("an HTTP URL has a path").clear().extend(path);
        let request =
            self.http.request(method, url).timeout(CALL_BOUND).header(PROTOCOL_HEADER, PROTOCOL);
        match &self.authorization {
            Some(token) => request.header(AUTHORIZATION, token),
            None => request,
        }
    }

    pub(super) async fn json<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, ClientError> {
        let body = self.send(request).await?.bytes().await.map_err(|e| self.unreachable(&e))?;
        hexfleet_protocol::from_json(&body).map_err(|error| self.stranger(error.to_string()))
    }

    /// Tries each address once, unless the body is a stream. Every request is safe to repeat.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let mut next =
            Some(request.build().map_err(|error| ClientError::Refused(root_cause(&error)))?);
        let (addresses, first) = (&self.server.0, self.current.load(Ordering::Relaxed));
        let (mut stale, mut failures) = (None, Vec::new());
        for index in (0..addresses.len()).cycle().skip(first).take(addresses.len()) {
            let Some(request) = next.take() else { break };
            next = request.try_clone();
            match self.send_to(&addresses[index], request).await {
                Err(error) if error.is_transient() => failures.push(error),
                Ok(answer) if answer.headers().contains_key(STALE_HEADER) => stale = Some(answer),
                answer => return answer,
            }
            self.current.store((index + 1) % addresses.len(), Ordering::Relaxed);
        }
        stale.ok_or_else(|| {
            failures.into_iter().min_by_key(ClientError::never_left).expect("there is an address")
        })
    }

    async fn send_to(&self, address: &Url, mut request: Request) -> Result<Response, ClientError> {
        let at = |path: &str| {
            let mut url = address.clone();
            url.set_path(&format!("{}{path}", address.path().trim_end_matches('/')));
            url
        };
        let mut url = at(request.url().path());
        url.set_query(request.url().query());
        *request.url_mut() = url;

        let find_frozen = async {
            loop {
                tokio::time::sleep(PROBE_BOUND).await;
                self.http.get(at("/healthz")).timeout(PROBE_BOUND).send().await?;
            }
        };
        let answer = match &self.shortcut {
            Some(answer) => answer(request),
            None => Box::pin(self.http.execute(request)),
        };
        let response: reqwest::Result<_> = tokio::select! {
            response = answer => response,
            frozen = find_frozen, if self.server.0.len() > 1 => frozen,
        };
        self.check(response.map_err(|error| self.unreachable(&error))?).await
    }

    async fn check(&self, response: Response) -> Result<Response, ClientError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let is_current = response.headers().contains_key(PROTOCOL_HEADER);
        let said = response.json::<ErrorBody>().await.ok().map(|body| body.error);
        Err(match (status, said) {
            (StatusCode::UNAUTHORIZED, Some(why)) => {
                ClientError::BadToken(self.server.clone(), why)
            }
            (StatusCode::NOT_FOUND, Some(_)) if !is_current => {
                ClientError::OldCoordinator(self.server.clone())
            }
            (StatusCode::NOT_FOUND, Some(error)) => ClientError::NotFound(error),
            (
                StatusCode::TOO_MANY_REQUESTS
                | StatusCode::BAD_GATEWAY
                | StatusCode::SERVICE_UNAVAILABLE
                | StatusCode::GATEWAY_TIMEOUT,
                said,
            ) => ClientError::Unavailable(said.unwrap_or(format!("{} says {status}", self.server))),
            (StatusCode::UNPROCESSABLE_ENTITY, Some(error)) => ClientError::Unreadable(error),
            (StatusCode::GONE, Some(error)) => ClientError::Incomplete(error),
            (StatusCode::INSUFFICIENT_STORAGE, Some(error)) => ClientError::Full(error),
            (_, Some(error)) => ClientError::Refused(error),
            (_, None) => self.stranger(status.to_string()),
        })
    }

    fn unreachable(&self, error: &reqwest::Error) -> ClientError {
        let (server, cause) = (self.server.clone(), root_cause(error));
        if cause.contains("invalid HTTP version") {
            return self.stranger("it may want https://".to_owned());
        }
        if is_distrust(error) {
            return ClientError::Untrusted(server, cause);
        }
        ClientError::Unreachable { server, cause, uncertain: !error.is_connect() }
    }

    fn stranger(&self, what: String) -> ClientError {
        ClientError::Stranger { server: self.server.clone(), what }
    }
}
