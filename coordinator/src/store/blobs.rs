//! Blobs in JetStream: a message for each piece, and a last one that counts them.
//!
//! Each has a subject of its own and is written only if that is empty. So a put never overwrites,
//! two at once agree, and one that was cut short is completed by the next. The Object Store
//! offers none of that.
//!
//! One more subject says who used the blob last. Both a run that is about to name it and a sweep
//! that is about to remove it write there by compare-and-set, so only one of them goes ahead.
//!
//! While access is limited, each who uploads the blob gets a subject too, as proof of having its content.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use hexfleet_kernel::{BatchId, BlobId, Person, RunId, Timestamp};
use hexfleet_protocol::blobs::{BlobError, BlobStore, Content, Reader};
use hexfleet_protocol::to_json;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;
use tokio_util::io::StreamReader;

use super::{Purge, Store, StoreError, Stream, unavailable};

/// Part of the stored format, since two puts must cut a blob alike.
const PIECE_BYTES: u64 = 512 * 1024;
const IN_FLIGHT: usize = 4;
const COUNT: &str = "count";

const USE: &str = "use";
const HOLD_TRIES: usize = 4;
const DENIALS: usize = 4;
const DENIAL_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Use {
    Run(RunId),
    Batch(BatchId),
    /// A version of the team's config, which is never removed.
    Team,
    Doomed,
}

#[derive(Clone, Copy)]
pub(crate) enum Uploader<'a> {
    Person(&'a Person),
    /// Any attempt of that run.
    Run(RunId),
}

impl Uploader<'_> {
    /// It must not end in a digit, as a piece's subject does.
    fn subject_for(self, id: &BlobId) -> String {
        match self {
            Self::Person(person) => subject(id, format!("{}-person", hex::encode(person.as_str()))),
            Self::Run(run) => subject(id, format!("{run}-run")),
        }
    }
}

/// What a sweep knows of a blob.
pub(crate) struct BlobState {
    /// Absent if it has only been uploaded.
    pub(crate) last_use: Option<Use>,
    pub(crate) touched: Timestamp,
    /// Where in the stream the last use and the last message of any kind are.
    use_position: u64,
    end: u64,
}

/// When the last hold of a blob that succeeded began.
type Turn = tokio::sync::Mutex<Option<Instant>>;

/// The blobs that this replica is about to hold.
#[derive(Default)]
pub(super) struct Holds(Mutex<HashMap<BlobId, Weak<Turn>>>);

impl Holds {
    fn turn_for(&self, id: &BlobId) -> Arc<Turn> {
        let mut turns = self.0.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(id).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(id.clone(), Arc::downgrade(&turn));
        turn
    }
}

impl From<StoreError> for BlobError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => Self::Unavailable(error.to_string()),
            StoreError::Full => Self::Full(error.to_string()),
        }
    }
}

fn subject(id: &BlobId, part: impl std::fmt::Display) -> String {
    format!("hexfleet.blob.{id}.{part}")
}

fn piece_count(id: &BlobId, count: &[u8]) -> Result<usize, BlobError> {
    serde_json::from_slice(count).map_err(|_| BlobError::Damaged(id.clone()))
}

impl Store {
    async fn read_part(&self, subject: &str) -> Result<Option<Bytes>, StoreError> {
        Ok(self.broker.last(Stream::Blobs, subject).await?.map(|message| message.payload))
    }

    /// For a part that should be there. A deposed leader may deny it; see [`super::Broker`].
    async fn read_expected(&self, subject: &str) -> Result<Option<Bytes>, StoreError> {
        for _ in 0..DENIALS {
            if let Some(part) = self.read_part(subject).await? {
                return Ok(Some(part));
            }
            tokio::time::sleep(DENIAL_PAUSE).await;
        }
        self.read_part(subject).await
    }

    async fn write_part(&self, subject: String, payload: Vec<u8>) -> Result<(), BlobError> {
        let message =
            PublishMessage::build().payload(payload.into()).expected_last_subject_sequence(0);
        match self.write(&subject, message).await {
            Err(error) if self.read_part(&subject).await?.is_none() => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn write_pieces(&self, id: &BlobId, content: &Content<'_>) -> Result<(), BlobError> {
        let pieces = stream::try_unfold(content.open().await?, |mut reader| async move {
            let mut piece = Vec::new();
            (&mut reader).take(PIECE_BYTES).read_to_end(&mut piece).await?;
            Ok::<_, BlobError>(if piece.is_empty() { None } else { Some((piece, reader)) })
        });
        let writes = pieces
            .boxed()
            .enumerate()
            .map(|(n, piece)| async move { self.write_part(subject(id, n), piece?).await })
            .boxed();
        let count = writes.buffered(IN_FLIGHT).try_collect::<Vec<()>>().await?.len();
        self.write_part(subject(id, COUNT), count.to_string().into_bytes()).await
    }

    pub(crate) async fn note_upload(
        &self,
        id: &BlobId,
        by: Uploader<'_>,
    ) -> Result<(), StoreError> {
        self.write(&by.subject_for(id), PublishMessage::build()).await.map(drop)
    }

    pub(crate) async fn was_uploaded_by(
        &self,
        id: &BlobId,
        by: Uploader<'_>,
    ) -> Result<bool, StoreError> {
        Ok(self.read_part(&by.subject_for(id)).await?.is_some())
    }

    /// Those of which anything at all is stored.
    pub(crate) async fn blob_ids(&self) -> Result<BTreeSet<BlobId>, StoreError> {
        let subjects = self.broker.subjects(Stream::Blobs, "hexfleet.blob.>").await?;
        Ok(subjects.iter().filter_map(|subject| subject.split('.').nth(2)?.parse().ok()).collect())
    }

    async fn last_use(&self, id: &BlobId) -> Result<(Option<Use>, u64), StoreError> {
        let last = self.broker.last(Stream::Blobs, &subject(id, USE)).await?;
        Ok(last
            .map_or((None, 0), |last| (serde_json::from_slice(&last.payload).ok(), last.sequence)))
    }

    async fn record_use(&self, id: &BlobId, by: Use, after: u64) -> Result<u64, StoreError> {
        let message = PublishMessage::build()
            .payload(to_json(&by).into())
            .expected_last_subject_sequence(after);
        self.write(&subject(id, USE), message).await
    }

    /// What is uploaded later is safe from a sweep that was slow to get here.
    async fn purge_through(&self, id: &BlobId, position: u64) -> Result<(), StoreError> {
        self.broker.purge(Stream::Blobs, &subject(id, "*"), Purge::Through(position)).await
    }

    /// Call this before `user` names the blob in the journal. On success it is whole, and stays.
    pub(crate) async fn hold(&self, id: &BlobId, user: Use) -> Result<(), BlobError> {
        // Runs that start together share blobs. A hold that began after this call serves it too.
        let (called, turn) = (Instant::now(), self.holds.turn_for(id));
        let mut last_began = turn.lock().await;
        if last_began.is_none_or(|began| began <= called) {
            let began = Instant::now();
            self.hold_afresh(id, user).await?;
            *last_began = Some(began);
        }
        Ok(())
    }

    async fn hold_afresh(&self, id: &BlobId, user: Use) -> Result<(), BlobError> {
        let mut trouble = None;
        for _ in 0..HOLD_TRIES {
            let (last_use, position) = self.last_use(id).await?;
            let held = match last_use {
                Some(Use::Doomed) => self.purge_through(id, position).await.map(|()| false),
                // Another run has just got there first, which protects it as well.
                Some(_) if trouble.as_ref().is_some_and(|(tried, _)| *tried < position) => Ok(true),
                _ => self.record_use(id, user, position).await.map(|_| true),
            };
            match held {
                Ok(true) if self.contains(id).await? => return Ok(()),
                Ok(true) => return Err(BlobError::Missing(id.clone())),
                Ok(false) => {}
                Err(error) => trouble = Some((position, error)),
            }
        }
        Err(trouble
            .map_or_else(|| unavailable("a blob is being removed"), |(_, error)| error)
            .into())
    }

    pub(crate) async fn hold_all(&self, blobs: Vec<&BlobId>, user: Use) -> Result<(), BlobError> {
        let blobs = stream::iter(BTreeSet::from_iter(blobs)).map(Ok).boxed();
        blobs.try_for_each_concurrent(IN_FLIGHT, |id| self.hold(id, user)).await
    }

    pub(crate) async fn state(&self, id: &BlobId) -> Result<Option<BlobState>, StoreError> {
        let (last_use, use_position) = self.last_use(id).await?;
        Ok(self.broker.last(Stream::Blobs, &subject(id, "*")).await?.map(|last| BlobState {
            last_use,
            touched: Timestamp(last.time.unix_timestamp().unsigned_abs() * 1000),
            use_position,
            end: last.sequence,
        }))
    }

    /// Does nothing if the blob has been used since `state` was read.
    pub(crate) async fn remove_blob(
        &self,
        id: &BlobId,
        state: &BlobState,
    ) -> Result<(), StoreError> {
        match self.record_use(id, Use::Doomed, state.use_position).await {
            Ok(position) => self.purge_through(id, position).await,
            // Then no run can hold it either.
            Err(StoreError::Full) if self.last_use(id).await?.1 == state.use_position => {
                self.purge_through(id, state.end).await
            }
            Err(_) if self.last_use(id).await?.1 != state.use_position => Ok(()),
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl BlobStore for Store {
    /// A sweep during an upload can take some of the pieces, so they are counted.
    async fn contains(&self, id: &BlobId) -> Result<bool, BlobError> {
        let Some(count) = self.read_part(&subject(id, COUNT)).await? else { return Ok(false) };
        let parts = self.broker.subjects(Stream::Blobs, &subject(id, "*")).await?;
        Ok(parts.iter().filter(|part| part.ends_with(|c: char| c.is_ascii_digit())).count()
            == piece_count(id, &count)?)
    }

    async fn store(&self, id: &BlobId, content: &Content<'_>) -> Result<(), BlobError> {
        let stored = self.write_pieces(id, content).await;
        // One upload that is too large must not keep the store full for everyone.
        if let Err(BlobError::Full(_)) = stored
            && let Some(state @ BlobState { last_use: None, .. }) = self.state(id).await?
        {
            self.remove_blob(id, &state).await?;
            *self.last_full.lock() = None;
        }
        stored
    }

    async fn open(&self, id: &BlobId) -> Result<Reader, BlobError> {
        let count = self.read_expected(&subject(id, COUNT)).await?;
        let count = piece_count(id, &count.ok_or_else(|| BlobError::Missing(id.clone()))?)?;
        let (store, id) = (self.clone(), id.clone());
        let reads = stream::iter(0..count).map(move |n| {
            let (store, subject) = (store.clone(), subject(&id, n));
            // A missing piece reads as empty, and the reader's check of the hash reports the damage.
            async move {
                store
                    .read_expected(&subject)
                    .await
                    .map(Option::unwrap_or_default)
                    .map_err(io::Error::other)
            }
        });
        Ok(Box::pin(StreamReader::new(reads.buffered(IN_FLIGHT))))
    }
}
