//! A client of the coordinator's HTTP API. Each call is one try; callers decide about retries.

use std::fmt;
use std::io;
use std::str::FromStr;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use hexfleet_kernel::{AttemptId, BlobId, Intent};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use tokio_util::io::{ReaderStream, StreamReader};
use url::{Host, Url};

use crate::api::{
    CommandRequest, ErrorBody, EventList, NewRun, PageQuery, Removed, RunnerList, StatusQuery,
};
use crate::blobs::{BlobError, BlobStore, Content, Reader};
use crate::journal::Entry;
use crate::output::{Cursor, Page};
use crate::root_cause;
use crate::view::{RunFiles, RunPage, RunView};

const CONNECT_BOUND: Duration = Duration::from_secs(5);
const CALL_BOUND: Duration = Duration::from_secs(30);
const TRANSFER_BOUND: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "the server address {0:?} must look like http://host:7420; check --server or HEXFLEET_SERVER"
    )]
    BadAddress(String),
    #[error(
        "cannot reach the coordinator at {server}: {cause}. Start it, or correct --server or HEXFLEET_SERVER"
    )]
    Unreachable {
        server: Server,
        cause: String,
        /// The request may have arrived.
        uncertain: bool,
    },
    #[error(
        "{server} does not answer as a hexfleet coordinator ({what}); check --server or HEXFLEET_SERVER"
    )]
    Stranger { server: Server, what: String },
    #[error("the coordinator at {0} refused the token; check HEXFLEET_TOKEN")]
    BadToken(Server),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    Refused(String),
}

impl ClientError {
    /// Whether the same call may work later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Unavailable(_))
    }
}

/// A coordinator's address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Server(Box<Url>);

impl FromStr for Server {
    type Err = ClientError;

    fn from_str(text: &str) -> Result<Self, ClientError> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(|url| Self(Box::new(url))).ok_or_else(|| ClientError::BadAddress(text.to_owned()))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            self.0.origin().ascii_serialization(),
            self.0.path().trim_end_matches('/')
        )
    }
}

impl Server {
    fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            Some(Host::Domain(name)) => name == "localhost",
            None => false,
        }
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    server: Server,
    authorization: Option<HeaderValue>,
}

impl Client {
    pub fn new(server: Server) -> Result<Self, ClientError> {
        let http = reqwest::Client::builder()
            .connect_timeout(CONNECT_BOUND)
            .tcp_keepalive(CALL_BOUND)
            .redirect(redirect::Policy::none())
            // Reading the system's certificates takes longer than a whole call.
            .tls_built_in_root_certs(server.0.scheme() == "https");
        let http = if server.is_loopback() { http.no_proxy() } else { http };
        let http = http.build().map_err(|error| ClientError::Refused(root_cause(&error)))?;
        Ok(Self { http, server, authorization: None })
    }

    pub fn with_token(&self, token: &str) -> Result<Self, ClientError> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| ClientError::BadToken(self.server.clone()))?;
        header.set_sensitive(true);
        Ok(Self { authorization: Some(header), ..self.clone() })
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// The coordinator's version. It needs no token.
    pub async fn health(&self) -> Result<String, ClientError> {
        #[derive(serde::Deserialize)]
        struct Health {
            hexfleet: String,
        }
        self.json::<Health>(self.request(Method::GET, &["healthz"]))
            .await
            .map(|health| health.hexfleet)
    }

    /// Whether the coordinator can use its journal.
    pub async fn ready(&self) -> Result<(), ClientError> {
        self.send(self.request(Method::GET, &["readyz"])).await.map(drop)
    }

    pub async fn create(&self, run: &NewRun) -> Result<RunView, ClientError> {
        self.json(self.request(Method::POST, &["v1", "runs"]).json(run)).await
    }

    pub async fn runs(&self, query: &PageQuery) -> Result<RunPage, ClientError> {
        self.json(self.get(&["runs"]).query(query)).await
    }

    pub async fn status(&self, run: &str, query: StatusQuery) -> Result<RunView, ClientError> {
        self.json(self.get(&["runs", run]).query(&query)).await
    }

    pub async fn command(
        &self,
        run: &str,
        command: &CommandRequest,
    ) -> Result<RunView, ClientError> {
        self.json(self.request(Method::POST, &["v1", "runs", run, "commands"]).json(command)).await
    }

    pub async fn remove(&self, run: &str) -> Result<Removed, ClientError> {
        self.json(self.request(Method::DELETE, &["v1", "runs", run])).await
    }

    pub async fn files(&self, run: &str) -> Result<RunFiles, ClientError> {
        self.json(self.get(&["runs", run, "files"])).await
    }

    pub async fn events(&self, run: &str) -> Result<Vec<Entry>, ClientError> {
        self.json(self.get(&["runs", run, "events"])).await.map(|list: EventList| list.entries)
    }

    pub async fn output(
        &self,
        run: &str,
        attempt: AttemptId,
        from: Cursor,
    ) -> Result<Page, ClientError> {
        self.json(self.get(&["runs", run, "attempts", &attempt.to_string(), "output"]).query(&from))
            .await
    }

    pub async fn runners(&self) -> Result<RunnerList, ClientError> {
        self.json(self.get(&["runners"])).await
    }

    /// Needs an attempt's token.
    pub async fn intent(&self) -> Result<Intent, ClientError> {
        self.json(self.get(&["intent"])).await
    }

    fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, &[&["v1"], path].concat())
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = Url::clone(&self.server.0);
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        let request = self.http.request(method, url).timeout(CALL_BOUND);
        self.authorization
            .iter()
            .fold(request, |request, value| request.header(AUTHORIZATION, value))
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        let body = self.send(request).await?.bytes().await.map_err(|e| self.unreachable(&e))?;
        serde_json::from_slice(&body).map_err(|error| self.stranger(error.to_string()))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let said = response.json::<ErrorBody>().await.ok().map(|body| body.error);
        Err(match (status, said) {
            (StatusCode::UNAUTHORIZED, Some(_)) => ClientError::BadToken(self.server.clone()),
            (StatusCode::NOT_FOUND, Some(error)) => ClientError::NotFound(error),
            (
                StatusCode::BAD_GATEWAY
                | StatusCode::SERVICE_UNAVAILABLE
                | StatusCode::GATEWAY_TIMEOUT,
                said,
            ) => ClientError::Unavailable(said.unwrap_or(format!("{} says {status}", self.server))),
            (StatusCode::UNPROCESSABLE_ENTITY, Some(error)) => ClientError::Unreadable(error),
            (_, Some(error)) => ClientError::Refused(error),
            (_, None) => self.stranger(status.to_string()),
        })
    }

    fn unreachable(&self, error: &reqwest::Error) -> ClientError {
        let (server, cause) = (self.server.clone(), root_cause(error));
        ClientError::Unreachable { server, cause, uncertain: !error.is_connect() }
    }

    fn stranger(&self, what: String) -> ClientError {
        ClientError::Stranger { server: self.server.clone(), what }
    }
}

impl From<ClientError> for BlobError {
    fn from(error: ClientError) -> Self {
        match error {
            // A user's token has been accepted by the time that blobs move, so this is an attempt's.
            ClientError::BadToken(server) => Self::Refused(format!(
                "{server} refused the attempt's token; the runner's --server and --nats must be of one fleet"
            )),
            _ if error.is_transient() => Self::Unavailable(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

#[async_trait]
impl BlobStore for Client {
    async fn contains(&self, id: &BlobId) -> Result<bool, BlobError> {
        match self.send(self.get(&["blobs", id.as_str(), "stored"])).await {
            Ok(_) => Ok(true),
            Err(ClientError::NotFound(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn store(&self, id: &BlobId, content: &Content<'_>) -> Result<(), BlobError> {
        let body =
            Body::wrap_stream(ReaderStream::with_capacity(content.open().await?, 128 * 1024));
        let request = self.request(Method::PUT, &["v1", "blobs", id.as_str()]);
        self.send(request.timeout(TRANSFER_BOUND).body(body)).await?;
        Ok(())
    }

    async fn open(&self, id: &BlobId) -> Result<Reader, BlobError> {
        match self.send(self.get(&["blobs", id.as_str()]).timeout(TRANSFER_BOUND)).await {
            Ok(response) => {
                Ok(Box::pin(StreamReader::new(response.bytes_stream().map_err(io::Error::other))))
            }
            Err(ClientError::NotFound(_)) => Err(BlobError::Missing(id.clone())),
            Err(error) => Err(error.into()),
        }
    }
}
