//! Blobs, and intents that are too large for NATS. An attempt may read only its own.

use std::io;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, NoContent, Response};
use futures_util::TryStreamExt;
use hexfleet_kernel::BlobId;
use hexfleet_kernel::attempt::Intent;
use hexfleet_protocol::api::{SnapshotList, SnapshotQuery};
use hexfleet_protocol::blobs::{BlobError, BlobStore, Content, MAX_BLOB_BYTES, copy_hashing};
use hexfleet_protocol::view::Scope;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::access::{Attempt, Member, Reader, User, Writer, forbidden};
use super::openapi::{Described, Operation};
use super::typed::{Json, Path, Query};
use super::{Answer, ApiError, State};
use crate::Shared;
use crate::store::Uploader;

const BYTES: &str = "application/octet-stream";

pub(super) struct Download(Body);

pub(super) async fn intent(Attempt(record): Attempt, shared: State) -> Answer<Json<Intent>> {
    shared
        .intent_of(record.run())
        .map(Json)
        .ok_or_else(|| forbidden("the attempt is closed").unrecorded())
}

pub(super) async fn snapshots(
    user: Member,
    shared: State,
    Query(query): Query<SnapshotQuery>,
) -> Json<SnapshotList> {
    Json(shared.runs.index().starts_for(&query.repository, user.name(), &user.sight))
}

async fn may_read(reader: &Reader, id: &BlobId, shared: &Shared) -> Answer<bool> {
    Ok(match reader {
        Reader::User(user) => shared.has_right_to(id, user.name(), &user.sight).await?,
        Reader::Attempt(Attempt(record)) => {
            record.run().intent().is_some_and(|intent| intent.blobs().any(|own| own == id))
        }
    })
}

/// Nobody learns of a blob that they have no right to.
pub(super) async fn is_stored(
    reader: Reader,
    shared: State,
    Path(id): Path<BlobId>,
) -> Answer<NoContent> {
    if may_read(&reader, &id, &shared).await? && shared.store.contains(&id).await? {
        Ok(NoContent)
    } else {
        Err(BlobError::Missing(id).into())
    }
}

pub(super) async fn download(
    reader: Reader,
    shared: State,
    Path(id): Path<BlobId>,
) -> Answer<Download> {
    if !may_read(&reader, &id, &shared).await? {
        return Err(match reader {
            Reader::User(_) => ApiError::hidden(BlobError::Missing(id)),
            Reader::Attempt(_) => forbidden("that blob is not one of the attempt's"),
        });
    }
    let content = shared.store.open(&id).await?;
    if let Reader::User(user) = &reader
        && let Some(scope) = anothers_scope(user, &id, &shared)
    {
        shared.audit.note_download(user.name(), &scope).await;
    }
    Ok(Download(Body::from_stream(ReaderStream::with_capacity(content, 128 * 1024))))
}

/// Whose runs the blob belongs to, if they are one other person's. A blob that the runs of several people name, such
/// as a repository's own files, says nothing of whose run is being read.
fn anothers_scope(user: &User, id: &BlobId, shared: &Shared) -> Option<Scope> {
    let index = shared.runs.index();
    let mut scopes = index.scopes_naming(id);
    let scope = scopes.next().filter(|scope| scope.owner.as_ref() != Some(user.name()))?;
    if scopes.any(|other| other.owner != scope.owner) {
        return None;
    }
    let is_routine = scope.repository.as_ref().is_some_and(|name| index.describes_start(id, name));
    (!is_routine).then(|| scope.clone())
}

/// The body is checked whole before any of it is stored, or a wrong piece would stay for ever.
pub(super) async fn upload(
    writer: Writer,
    shared: State,
    Path(id): Path<BlobId>,
    body: Body,
) -> Answer<NoContent> {
    let spooled = tempfile::NamedTempFile::new().map_err(cannot_spool)?;
    let file = tokio::fs::File::from_std(spooled.reopen().map_err(cannot_spool)?);
    let body = StreamReader::new(body.into_data_stream().map_err(io::Error::other))
        .take(MAX_BLOB_BYTES + 1);

    match copy_hashing(body, file).await.map_err(cannot_spool)? {
        (_, len) if len > MAX_BLOB_BYTES => {
            Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "a blob holds up to 2 GiB"))
        }
        (found, _) if found != id => {
            Err(ApiError::new(StatusCode::BAD_REQUEST, format!("the body's SHA-256 is {found}")))
        }
        _ => {
            shared.store.store(&id, &Content::File(spooled.path())).await?;
            if shared.pool.settings().guards_blobs() {
                let uploader = match &writer {
                    Writer::User(user) => Uploader::Person(user.name()),
                    Writer::Attempt(Attempt(record)) => Uploader::Run(record.run().spec().id),
                };
                shared.store.note_upload(&id, uploader).await?;
            }
            Ok(NoContent)
        }
    }
}

/// Another replica may have the room, or this one later.
fn cannot_spool(error: io::Error) -> BlobError {
    BlobError::Unavailable(format!(
        "the coordinator cannot take the upload into its TMPDIR: {error}"
    ))
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, BYTES)], self.0).into_response()
    }
}

impl Described for Download {
    fn describe(operation: &mut Operation) {
        operation.succeeds(json!({ BYTES: {} }));
    }
}

impl Described for Body {
    fn describe(operation: &mut Operation) {
        let content = json!({ BYTES: { "schema": { "type": "string", "format": "binary" } } });
        operation.json["requestBody"] = json!({ "content": content });
    }
}
