//! Blobs, and intents that are too large for NATS. An attempt may read only its own.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use futures_util::TryStreamExt;
use hexfleet_kernel::{BlobId, Intent};
use hexfleet_protocol::blobs::{BlobError, BlobStore, Content, MAX_BLOB_BYTES, copy_hashing};
use tokio::io::AsyncReadExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::access::{Caller, forbidden};
use super::{Answer, ApiError, State};

type Id = Result<Path<BlobId>, PathRejection>;

pub(super) async fn intent(caller: Caller) -> Answer<Json<Intent>> {
    let intent = if let Caller::Attempt(record) = caller { record.run().intent() } else { None };
    intent.map(Json).ok_or_else(|| forbidden("only an attempt's token has an intent"))
}

fn may_read(caller: &Caller, id: &BlobId) -> bool {
    let Caller::Attempt(record) = caller else { return true };
    record.run().intent().is_some_and(|intent| intent.blobs().any(|own| own == id))
}

/// An attempt does not learn what others have stored.
pub(super) async fn is_stored(caller: Caller, shared: State, id: Id) -> Answer<StatusCode> {
    let Path(id) = id?;
    if may_read(&caller, &id) && shared.store.contains(&id).await? {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(BlobError::Missing(id).into())
    }
}

pub(super) async fn download(caller: Caller, shared: State, id: Id) -> Answer<Body> {
    let Path(id) = id?;
    if !may_read(&caller, &id) {
        return Err(forbidden("that blob is not one of the attempt's"));
    }
    Ok(Body::from_stream(ReaderStream::with_capacity(shared.store.open(&id).await?, 128 * 1024)))
}

/// The body is checked whole before any of it is stored, or a wrong piece would stay for ever.
pub(super) async fn upload(_: Caller, shared: State, id: Id, body: Body) -> Answer<StatusCode> {
    let Path(id) = id?;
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
            Ok(StatusCode::NO_CONTENT)
        }
    }
}

/// Another replica may have the room, or this one later.
fn cannot_spool(error: io::Error) -> BlobError {
    BlobError::Unavailable(format!(
        "the coordinator cannot take the upload into its TMPDIR: {error}"
    ))
}
