//! Chooses the status code of each failure. The body is always `{"error": TEXT}`.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use hexfleet_engine::Refusal;
use hexfleet_kernel::run::Rejection;
use hexfleet_protocol::api::ErrorBody;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::LookupError;

use crate::batches::BatchError;
use crate::pool::VaultError;
use crate::runs::RunError;
use crate::store::StoreError;

pub(super) struct ApiError(StatusCode, String);

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self(status, message.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let advice = match self.0 {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.0, advice, Json(ErrorBody { error: self.1 })).into_response()
    }
}

impl From<RunError> for ApiError {
    fn from(error: RunError) -> Self {
        let status = match error {
            RunError::Transfer(TransferError::Blob(error)) => return RunError::Blob(error).into(),
            RunError::Transfer(TransferError::OtherCopy(_))
            | RunError::Engine(Refusal::Unfinished) => StatusCode::CONFLICT,
            RunError::Transfer(_)
            | RunError::BadName(_)
            | RunError::Refused(_)
            | RunError::Engine(_) => StatusCode::BAD_REQUEST,
            RunError::Blob(BlobError::Missing(_)) => StatusCode::GONE,
            RunError::Blob(error) => return error.into(),
            RunError::Lookup(LookupError::Unknown(_)) => StatusCode::NOT_FOUND,
            RunError::Lookup(_)
            | RunError::Rejected(Rejection::Plan(_) | Rejection::TextTooLong) => {
                StatusCode::BAD_REQUEST
            }
            RunError::Rejected(_) => StatusCode::CONFLICT,
            RunError::Unreadable(_) | RunError::Undecodable(_) => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, error)
    }
}

impl From<BlobError> for ApiError {
    fn from(error: BlobError) -> Self {
        let status = match error {
            BlobError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            BlobError::Full(_) => StatusCode::INSUFFICIENT_STORAGE,
            BlobError::Missing(_) => StatusCode::NOT_FOUND,
            BlobError::Refused(_) => StatusCode::BAD_REQUEST,
            BlobError::Damaged(_) | BlobError::Io(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        BlobError::from(error).into()
    }
}

impl From<BatchError> for ApiError {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::Unknown(_) => Self::new(StatusCode::NOT_FOUND, error),
            BatchError::Ambiguous(..) => Self::new(StatusCode::BAD_REQUEST, error),
            BatchError::NotOwner => Self::new(StatusCode::FORBIDDEN, error),
            BatchError::Rejected(_) => Self::new(StatusCode::CONFLICT, error),
            BatchError::Run(error) => error.into(),
        }
    }
}

impl From<VaultError> for ApiError {
    fn from(error: VaultError) -> Self {
        match error {
            VaultError::Locked(..) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
            VaultError::Store(error) => error.into(),
        }
    }
}
