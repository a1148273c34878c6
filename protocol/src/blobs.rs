//! Immutable values named by their SHA-256.

use std::io::{self, Cursor};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fs_err::tokio as fs;
use hexfleet_kernel::BlobId;
use ring::digest::{Context, SHA256};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use uuid::Uuid;

use crate::retry::retry;
use crate::{root_cause, to_json};

pub const MAX_BLOB_BYTES: u64 = 2 << 30;
/// The limit for blobs that are read into memory.
const MAX_VALUE_BYTES: u64 = 64 << 20;

pub type Reader = Pin<Box<dyn AsyncRead + Send>>;

#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
    /// Trying again helps only once someone has made room.
    #[error("{0}")]
    Full(String),
    #[error("the blob {0} is not in the store")]
    Missing(BlobId),
    #[error("the blob {0} is damaged")]
    Damaged(BlobId),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Something to store. It can be read again if a transfer fails.
pub enum Content<'a> {
    Bytes(Arc<[u8]>),
    File(&'a Path),
}

impl Content<'_> {
    pub async fn open(&self) -> io::Result<Reader> {
        Ok(match self {
            Self::Bytes(bytes) => Box::pin(Cursor::new(Arc::clone(bytes))),
            Self::File(path) => Box::pin(fs::File::open(path).await?),
        })
    }
}

#[async_trait]
pub trait BlobStore: Send + Sync {
    async fn contains(&self, id: &BlobId) -> Result<bool, BlobError>;
    /// A crash part-way leaves the blob absent. Storing it twice changes nothing.
    async fn store(&self, id: &BlobId, content: &Content<'_>) -> Result<(), BlobError>;
    async fn open(&self, id: &BlobId) -> Result<Reader, BlobError>;
}

/// A store, with hashing, checking and retries.
#[derive(Clone)]
pub struct Blobs {
    store: Arc<dyn BlobStore>,
    patience: Duration,
}

impl Blobs {
    /// `patience` is how long to keep trying while the store is unavailable.
    pub fn new(store: impl BlobStore + 'static, patience: Duration) -> Self {
        Self { store: Arc::new(store), patience }
    }

    pub async fn contains(&self, id: &BlobId) -> Result<bool, BlobError> {
        self.retrying(|| self.store.contains(id)).await
    }

    pub async fn put(&self, content: Content<'_>) -> Result<BlobId, BlobError> {
        let (id, len) = copy_hashing(content.open().await?, tokio::io::sink()).await?;
        if len > MAX_BLOB_BYTES {
            let why = format!("{} MiB is over the limit of 2 GiB", len >> 20);
            return Err(BlobError::Refused(why));
        }
        if !self.contains(&id).await? {
            self.retrying(|| self.store.store(&id, &content)).await?;
        }
        Ok(id)
    }

    pub async fn put_json<T: Serialize>(&self, value: &T) -> Result<BlobId, BlobError> {
        self.put(Content::Bytes(to_json(value).into())).await
    }

    /// For a blob that fits in memory.
    pub async fn get(&self, id: &BlobId) -> Result<Vec<u8>, BlobError> {
        let read = || async {
            let mut bytes = Vec::new();
            self.download(id, MAX_VALUE_BYTES, &mut bytes).await.map(|()| bytes)
        };
        self.retrying(read).await
    }

    pub async fn get_json<T: DeserializeOwned>(&self, id: &BlobId) -> Result<T, BlobError> {
        crate::from_json(&self.get(id).await?)
            .map_err(|error| BlobError::Refused(format!("blob {id}: {error}")))
    }

    pub async fn get_file(&self, id: &BlobId, path: &Path) -> Result<(), BlobError> {
        self.retrying(|| async {
            self.download(id, MAX_BLOB_BYTES, fs::File::create(path).await?).await
        })
        .await
    }

    /// Succeeds if the blob is there, and whole.
    pub async fn verify(&self, id: &BlobId) -> Result<(), BlobError> {
        self.retrying(|| self.download(id, MAX_BLOB_BYTES, tokio::io::sink())).await
    }

    pub async fn copy_to(&self, other: &Self, id: &BlobId) -> Result<(), BlobError> {
        if !other.contains(id).await? {
            let file = tempfile::NamedTempFile::new()?;
            self.get_file(id, file.path()).await?;
            other.put(Content::File(file.path())).await?;
        }
        Ok(())
    }

    async fn download(
        &self,
        id: &BlobId,
        limit: u64,
        to: impl AsyncWrite + Unpin,
    ) -> Result<(), BlobError> {
        let reader = self.store.open(id).await?.take(limit);
        match copy_hashing(reader, to).await {
            Ok((found, _)) if found == *id => Ok(()),
            Ok(_) => Err(BlobError::Damaged(id.clone())),
            // Stores wrap a broken transfer as `Other`, which no file operation gives.
            Err(error) if error.kind() == io::ErrorKind::Other => {
                Err(BlobError::Unavailable(root_cause(&error)))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn retrying<T, F>(&self, try_once: impl Fn() -> F) -> Result<T, BlobError>
    where
        F: Future<Output = Result<T, BlobError>>,
    {
        retry(self.patience, |error| matches!(error, BlobError::Unavailable(_)), try_once).await
    }
}

pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn of(bytes: &[u8]) -> BlobId {
        let mut hasher = Self::default();
        hasher.update(bytes);
        hasher.finish()
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> BlobId {
        BlobId::from_digest(&self.digest())
    }

    pub fn digest(self) -> [u8; 32] {
        self.0.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }
}

/// Returns the id and length of what was copied.
pub async fn copy_hashing(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<(BlobId, u64)> {
    let (mut hasher, mut total) = (Hasher::default(), 0);
    let mut buffer = vec![0; 128 * 1024];
    while let len @ 1.. = from.read(&mut buffer).await? {
        hasher.update(&buffer[..len]);
        to.write_all(&buffer[..len]).await?;
        total += len as u64;
    }
    to.flush().await?;
    Ok((hasher.finish(), total))
}

/// A value, or the name of the blob that holds it if it is too large for its message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parcel<T> {
    Inline(T),
    Blob(BlobId),
}

impl<T: Serialize + DeserializeOwned> Parcel<T> {
    pub async fn pack(value: T, inline_limit: usize, blobs: &Blobs) -> Result<Self, BlobError> {
        let json = to_json(&value);
        match json.len() {
            len if len <= inline_limit => Ok(Self::Inline(value)),
            len if len as u64 <= MAX_VALUE_BYTES => {
                blobs.put(Content::Bytes(json.into())).await.map(Self::Blob)
            }
            len => Err(BlobError::Refused(format!(
                "a record of {} MiB is over the limit of 64 MiB",
                len >> 20
            ))),
        }
    }

    pub async fn unpack(self, blobs: &Blobs) -> Result<T, BlobError> {
        match self {
            Self::Inline(value) => Ok(value),
            Self::Blob(id) => blobs.get_json(&id).await,
        }
    }
}

/// Keeps each blob as a file in a folder that exists.
pub struct FolderStore(pub PathBuf);

#[async_trait]
impl BlobStore for FolderStore {
    async fn contains(&self, id: &BlobId) -> Result<bool, BlobError> {
        Ok(tokio::fs::try_exists(self.0.join(id.as_str())).await?)
    }

    async fn store(&self, id: &BlobId, content: &Content<'_>) -> Result<(), BlobError> {
        let partial = self.0.join(format!("{}.partial", Uuid::new_v4()));
        let mut file = fs::File::create(&partial).await?;
        tokio::io::copy(&mut content.open().await?, &mut file).await?;
        file.sync_all().await?;
        Ok(fs::rename(partial, self.0.join(id.as_str())).await?)
    }

    async fn open(&self, id: &BlobId) -> Result<Reader, BlobError> {
        match Content::File(&self.0.join(id.as_str())).open().await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(BlobError::Missing(id.clone()))
            }
            opened => Ok(opened?),
        }
    }
}
