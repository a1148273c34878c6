//! Each held attempt's folder. A report and its blobs wait in it until they are stored, even
//! across a restart.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use hexfleet_client::Client;
use hexfleet_kernel::attempt::Outcome;
use hexfleet_kernel::{BlobId, RunnerName};
use hexfleet_protocol::blobs::{BlobError, BlobStore, Content, FolderStore, Reader};
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::to_json;
use hexfleet_snapshot::discard_tree;
use serde::{Deserialize, Serialize};

const REPORT: &str = "report.json";

/// A report, with all that it takes to send it.
#[derive(Serialize, Deserialize)]
pub(super) struct Parked {
    pub(super) id: AttemptRef,
    pub(super) runner: RunnerName,
    pub(super) token: String,
    pub(super) outcome: Outcome,
}

/// Reads from the coordinator, but writes to the outbox. So an attempt can end during an outage.
pub(super) struct Staging {
    pub(super) api: Client,
    pub(super) outbox: FolderStore,
}

#[async_trait]
impl BlobStore for Staging {
    async fn contains(&self, id: &BlobId) -> Result<bool, BlobError> {
        self.outbox.contains(id).await
    }

    async fn store(&self, id: &BlobId, content: &Content<'_>) -> Result<(), BlobError> {
        self.outbox.store(id, content).await
    }

    async fn open(&self, id: &BlobId) -> Result<Reader, BlobError> {
        self.api.open(id).await
    }
}

pub(super) struct Outbox(PathBuf);

impl Outbox {
    pub(super) fn open(dir: &Path) -> io::Result<Self> {
        fs_err::create_dir_all(dir).map(|()| Self(dir.to_owned()))
    }

    pub(super) fn folder(&self, id: AttemptRef) -> PathBuf {
        self.0.join(id.to_string())
    }

    pub(super) fn output(&self, id: AttemptRef) -> PathBuf {
        self.folder(id).join("output.jsonl")
    }

    /// Where the attempt's own blobs wait to be uploaded.
    pub(super) fn blobs(&self, id: AttemptRef) -> PathBuf {
        self.folder(id).join("blobs")
    }

    pub(super) fn park(&self, parked: &Parked) -> io::Result<()> {
        let mut file = fs_err::File::create(self.folder(parked.id).join(REPORT))?;
        file.write_all(&to_json(parked))?;
        file.sync_all()
    }

    /// The reports that an earlier incarnation left. Its unfinished attempts are removed.
    pub(super) async fn recover(&self) -> io::Result<Vec<Parked>> {
        let mut found = Vec::new();
        for entry in fs_err::read_dir(&self.0)? {
            let folder = entry?.path();
            match fs_err::read(folder.join(REPORT))
                .ok()
                .and_then(|json| serde_json::from_slice(&json).ok())
            {
                Some(parked) => found.push(parked),
                None => discard_tree(&folder).await?,
            }
        }
        Ok(found)
    }
}
