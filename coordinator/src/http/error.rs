//! Chooses the status code of each failure. The body is always `{"error": TEXT}`.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hexfleet_kernel::Rejection;
use hexfleet_protocol::api::ErrorBody;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::LookupError;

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
        (self.0, Json(ErrorBody { error: self.1 })).into_response()
    }
}

impl From<RunError> for ApiError {
    fn from(error: RunError) -> Self {
        let status = match error {
            RunError::Transfer(TransferError::Blob(error)) => return RunError::Blob(error).into(),
            RunError::Transfer(TransferError::OtherCopy(_)) => StatusCode::CONFLICT,
            RunError::Transfer(_) | RunError::BadName(_) => StatusCode::BAD_REQUEST,
            RunError::Blob(BlobError::Missing(_)) => StatusCode::GONE,
            RunError::Blob(error) => return error.into(),
            RunError::Lookup(LookupError::Unknown(_)) => StatusCode::NOT_FOUND,
            RunError::Lookup(_)
            | RunError::Rejected(Rejection::Plan(_) | Rejection::TextTooLong) => {
                StatusCode::BAD_REQUEST
            }
            RunError::Rejected(_) | RunError::Unfinished => StatusCode::CONFLICT,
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

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for ApiError {
            fn from(rejection: $rejection) -> Self {
                Self(StatusCode::BAD_REQUEST, rejection.body_text())
            }
        }
    )*};
}

from_rejections!(JsonRejection, PathRejection, QueryRejection);
