//! Blobs in JetStream: a message for each piece, and a last one that counts them.
//!
//! Each has a subject of its own and is written only if that is empty. So a put never overwrites,
//! two at once agree, and one that was cut short is completed by the next. The Object Store
//! offers none of that.

use std::io;

use async_nats::jetstream::message::PublishMessage;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use hexfleet_kernel::BlobId;
use hexfleet_protocol::blobs::{BlobError, BlobStore, Content, Reader};
use tokio::io::AsyncReadExt;
use tokio_util::io::StreamReader;

use super::{Store, StoreError, found, unavailable};

/// Part of the stored format, since two puts must cut a blob alike.
const PIECE_BYTES: u64 = 512 * 1024;
const IN_FLIGHT: usize = 4;
const COUNT: &str = "count";

impl From<StoreError> for BlobError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

fn subject(id: &BlobId, part: impl std::fmt::Display) -> String {
    format!("hexfleet.blob.{id}.{part}")
}

impl Store {
    async fn read_part(&self, subject: &str) -> Result<Option<Bytes>, StoreError> {
        self.check_connected()?;
        Ok(found(self.blobs.get_last_raw_message_by_subject(subject).await)?
            .map(|message| message.payload))
    }

    async fn write_part(&self, subject: String, payload: Vec<u8>) -> Result<(), BlobError> {
        self.check_connected()?;
        let message =
            PublishMessage::build().payload(payload.into()).expected_last_subject_sequence(0);
        match async { self.jetstream.send_publish(subject.clone(), message).await?.await }.await {
            Err(error) if self.read_part(&subject).await?.is_none() => {
                Err(unavailable(error).into())
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl BlobStore for Store {
    async fn contains(&self, id: &BlobId) -> Result<bool, BlobError> {
        Ok(self.read_part(&subject(id, COUNT)).await?.is_some())
    }

    async fn store(&self, id: &BlobId, content: &Content<'_>) -> Result<(), BlobError> {
        let pieces = stream::try_unfold(content.open().await?, |mut reader| async move {
            let mut piece = Vec::new();
            (&mut reader).take(PIECE_BYTES).read_to_end(&mut piece).await?;
            Ok::<_, BlobError>((!piece.is_empty()).then_some((piece, reader)))
        });
        let writes = pieces
            .boxed()
            .enumerate()
            .map(|(n, piece)| async move { self.write_part(subject(id, n), piece?).await })
            .boxed();
        let count = writes.buffered(IN_FLIGHT).try_collect::<Vec<()>>().await?.len();
        self.write_part(subject(id, COUNT), count.to_string().into_bytes()).await
    }

    async fn open(&self, id: &BlobId) -> Result<Reader, BlobError> {
        let count = self
            .read_part(&subject(id, COUNT))
            .await?
            .ok_or_else(|| BlobError::Missing(id.clone()))?;
        let count: usize =
            serde_json::from_slice(&count).map_err(|_| BlobError::Damaged(id.clone()))?;

        let (store, id) = (self.clone(), id.clone());
        let reads = stream::iter(0..count).map(move |n| {
            let (store, subject) = (store.clone(), subject(&id, n));
            // A missing piece reads as empty, and the reader's check of the hash reports the damage.
            async move {
                store
                    .read_part(&subject)
                    .await
                    .map(Option::unwrap_or_default)
                    .map_err(io::Error::other)
            }
        });
        Ok(Box::pin(StreamReader::new(reads.buffered(IN_FLIGHT))))
    }
}
