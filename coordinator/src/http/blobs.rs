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
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::access::{Attempt, Member, Reader, Writer, forbidden};
use super::openapi::{Described, Operation};
use super::typed::{Json, Path, Query};
use super::{Answer, ApiError, State};

const BYTES: &str = "application/octet-stream";

pub(super) struct Download(Body);

pub(super) async fn intent(Attempt(record): Attempt) -> Answer<Json<Intent>> {
    record.run().intent().map(Json).ok_or_else(|| forbidden("the attempt is closed"))
}

pub(super) async fn snapshots(
    _: Member,
    shared: State,
    Query(query): Query<SnapshotQuery>,
) -> Json<SnapshotList> {
    Json(SnapshotList { snapshots: shared.runs.index().starts_of(&query.repository) })
}

fn may_read(reader: &Reader, id: &BlobId) -> bool {
    let Some(Attempt(record)) = &reader.0 else { return true };
    record.run().intent().is_some_and(|intent| intent.blobs().any(|own| own == id))
}

/// An attempt does not learn what others have stored.
pub(super) async fn is_stored(
    reader: Reader,
    shared: State,
    Path(id): Path<BlobId>,
) -> Answer<NoContent> {
    if may_read(&reader, &id) && shared.store.contains(&id).await? {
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
    if !may_read(&reader, &id) {
        return Err(forbidden("that blob is not one of the attempt's"));
    }
    Ok(Download(Body::from_stream(ReaderStream::with_capacity(
        shared.store.open(&id).await?,
        128 * 1024,
    ))))
}

/// The body is checked whole before any of it is stored, or a wrong piece would stay for ever.
pub(super) async fn upload(
    _: Writer,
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
