//! A client of the coordinator's HTTP API. Each call is one try at each address; [`retry_read`]
//! and [`retry_write`] repeat a call through an outage.

mod access;
mod channels;
mod error;
mod launches;
pub mod nats;
mod retry;
mod sign_in;
mod team;
mod team_config;
mod transport;
mod triggers;

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream;
use hexfleet_kernel::attempt::Intent;
use hexfleet_kernel::{AttemptId, BlobId, RunnerName};
use hexfleet_protocol::api::issues::{IssueList, IssueQuery};
use hexfleet_protocol::api::people::{AttemptSecrets, AttemptSecretsQuery};
use hexfleet_protocol::api::pool::{Drain, RunnerList, Sweep};
use hexfleet_protocol::api::{
    CommandRequest, EventList, Health, NewRun, PageQuery, Removed, SnapshotList, SnapshotQuery,
    StatusQuery,
};
use hexfleet_protocol::blobs::{BlobError, BlobStore, Content, Reader};
use hexfleet_protocol::dispatch::PROTOCOL;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::output::{Cursor, Page};
use hexfleet_protocol::transfer::Manifest;
use hexfleet_protocol::view::{Overview, OverviewQuery, RunFiles, RunPage, RunView};
use reqwest::{Body, Method, RequestBuilder};
use tokio::time::timeout;
use tokio_util::io::{ReaderStream, StreamReader};

pub use error::ClientError;
pub use retry::{PATIENCE, retry_read, retry_write};
pub use transport::{Client, Server, authorities};

type Answer<T> = Result<T, ClientError>;

const TRANSFER_BOUND: Duration = Duration::from_secs(30 * 60);
const STALL_BOUND: Duration = Duration::from_secs(15);

/// rustls's errors reach us wrapped in those of three libraries, so only their words can tell.
fn is_distrust(error: &(dyn std::error::Error + 'static)) -> bool {
    hexfleet_protocol::root_cause(error).contains("peer certificate")
}

impl Client {
    /// The coordinator's version, if that fits this one. It needs no token.
    pub async fn health(&self) -> Answer<String> {
        let Health { hexfleet, protocol } =
            self.json(self.request(Method::GET, &["healthz"])).await?;
        if protocol < PROTOCOL {
            Err(ClientError::OldCoordinator(self.server().clone()))
        } else {
            Ok(hexfleet)
        }
    }

    /// Whether the coordinator can use its journal.
    pub async fn ready(&self) -> Answer<()> {
        self.send(self.request(Method::GET, &["readyz"])).await.map(drop)
    }

    pub async fn create(&self, run: &NewRun) -> Answer<RunView> {
        self.json(self.post(&["runs"]).json(run)).await
    }

    pub async fn runs(&self, query: &PageQuery) -> Answer<RunPage> {
        self.json(self.get(&["runs"]).query(query)).await
    }

    pub async fn overview(&self, query: &OverviewQuery) -> Answer<Overview> {
        self.json(self.get(&["overview"]).query(query)).await
    }

    pub async fn status(&self, run: &str, query: StatusQuery) -> Answer<RunView> {
        self.json(self.get(&["runs", run]).query(&query)).await
    }

    pub async fn command(&self, run: &str, command: &CommandRequest) -> Answer<RunView> {
        self.json(self.post(&["runs", run, "commands"]).json(command)).await
    }

    pub async fn remove(&self, run: &str) -> Answer<Removed> {
        self.json(self.delete(&["runs", run])).await
    }

    pub async fn files(&self, run: &str) -> Answer<RunFiles> {
        self.json(self.get(&["runs", run, "files"])).await
    }

    pub async fn events(&self, run: &str) -> Answer<Vec<Entry>> {
        self.json(self.get(&["runs", run, "events"])).await.map(|list: EventList| list.entries)
    }

    pub async fn output(&self, run: &str, attempt: AttemptId, from: Cursor) -> Answer<Page> {
        self.json(self.get(&["runs", run, "attempts", &attempt.to_string(), "output"]).query(&from))
            .await
    }

    pub async fn issues(&self, query: &IssueQuery) -> Answer<IssueList> {
        self.json(self.post(&["issues", "search"]).json(query)).await
    }

    pub async fn runners(&self) -> Answer<RunnerList> {
        self.json(self.get(&["runners"])).await
    }

    /// `None` lets the runner take work again.
    pub async fn drain(&self, runner: &RunnerName, drain: Option<Drain>) -> Answer<RunnerList> {
        let path = ["runners", runner.as_str(), "drain"];
        self.json(match drain {
            Some(drain) => self.put(&path).json(&drain),
            None => self.delete(&path),
        })
        .await
    }

    /// The manifest's blobs must be stored first.
    pub async fn import(&self, manifest: &Manifest) -> Answer<RunView> {
        self.json(self.post(&["imports"]).timeout(TRANSFER_BOUND).json(manifest)).await
    }

    /// Removes the blobs that no run names.
    pub async fn sweep(&self, sweep: Sweep) -> Answer<Removed> {
        self.json(self.post(&["sweeps"]).timeout(TRANSFER_BOUND).json(&sweep)).await
    }

    /// What an attempt is to do. Needs that attempt's token.
    pub async fn intent(&self) -> Answer<Intent> {
        self.json(self.get(&["intent"])).await
    }

    /// The secrets of the run's owner. Needs an attempt's token.
    pub async fn attempt_secrets(&self, query: &AttemptSecretsQuery) -> Answer<AttemptSecrets> {
        self.json(self.get(&["intent", "secrets"]).query(query)).await
    }

    pub async fn snapshots(&self, query: &SnapshotQuery) -> Answer<SnapshotList> {
        self.json(self.get(&["snapshots"]).query(query)).await
    }

    fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, &[&["v1"], path].concat())
    }

    fn post(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::POST, &[&["v1"], path].concat())
    }

    fn put(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::PUT, &[&["v1"], path].concat())
    }

    fn delete(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::DELETE, &[&["v1"], path].concat())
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
        let request = self.put(&["blobs", id.as_str()]);
        self.send(request.timeout(TRANSFER_BOUND).body(body)).await?;
        Ok(())
    }

    async fn open(&self, id: &BlobId) -> Result<Reader, BlobError> {
        match self.send(self.get(&["blobs", id.as_str()]).timeout(TRANSFER_BOUND)).await {
            Ok(response) => {
                let pieces = stream::try_unfold(response, |mut response| async {
                    let piece =
                        timeout(STALL_BOUND, response.chunk()).await.map_err(io::Error::other)?;
                    io::Result::Ok(piece.map_err(io::Error::other)?.map(|piece| (piece, response)))
                });
                Ok(Box::pin(StreamReader::new(pieces)))
            }
            Err(ClientError::NotFound(_)) => Err(BlobError::Missing(id.clone())),
            Err(error) => Err(error.into()),
        }
    }
}
