//! Chooses the status code of each failure. The body is always `{"error": TEXT}`.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hexfleet_engine::Refusal;
use hexfleet_kernel::run::Rejection;
use hexfleet_protocol::api::ErrorBody;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::LookupError;

use crate::audit::Refused;
use crate::batches::BatchError;
use crate::pool::VaultError;
use crate::runs::RunError;
use crate::sign_on::SignOnError;
use crate::store::StoreError;

pub(super) struct ApiError {
    status: StatusCode,
    message: String,
    /// Present if the audit log is to record the answer.
    refusal: Option<Box<Refused>>,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        let message = message.to_string();
        let is_refusal = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let refusal =
            is_refusal.then(|| Box::new(Refused { why: message.clone(), ..Refused::default() }));
        Self { status, message, refusal }
    }

    /// To the caller, it reads as if the thing were not there.
    pub(super) fn hidden(message: impl Display) -> Self {
        let why = "an access rule hides it".to_owned();
        Self::new(StatusCode::NOT_FOUND, message).recorded_as(Refused { why, ..Refused::default() })
    }

    fn recorded_as(self, refused: Refused) -> Self {
        Self { refusal: Some(Box::new(refused)), ..self }
    }

    /// For a refusal that is a part of ordinary work.
    pub(super) fn unrecorded(self) -> Self {
        Self { refusal: None, ..self }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (
            self.status,
            advice,
            self.refusal.map(|refused| Extension(*refused)),
            Json(ErrorBody { error: self.message }),
        )
            .into_response()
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
            RunError::Hidden(_) => return Self::hidden(error),
            RunError::Barred { .. } | RunError::ForbiddenModel(_) => {
                let refusal = Refused::by_rule(&error).map(Box::new);
                return Self { refusal, ..Self::new(StatusCode::FORBIDDEN, error) };
            }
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
            BatchError::Hidden(_) => Self::hidden(error),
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

impl From<SignOnError> for ApiError {
    fn from(error: SignOnError) -> Self {
        match error {
            SignOnError::Provider(_) => Self::new(StatusCode::BAD_GATEWAY, error),
            SignOnError::NoRole { ref person, .. }
            | SignOnError::Reserved(ref person)
            | SignOnError::Taken(ref person) => {
                let refused = Refused {
                    why: error.to_string(),
                    person: Some(person.clone()),
                    ..Refused::default()
                };
                Self::new(StatusCode::FORBIDDEN, error).recorded_as(refused)
            }
            _ => Self::new(StatusCode::FORBIDDEN, error),
        }
    }
}
