//! Errors as pages, and the parts of a request, refused in the same way.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use hexfleet_client::ClientError;
use maud::html;
use serde::de::DeserializeOwned;

use super::address::link;
use super::page;
use crate::error::Error;

pub(super) type Answer<T = maud::Markup> = Result<T, Problem>;

pub(super) struct Problem {
    pub(super) status: StatusCode,
    pub(super) why: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, why: why.into() }
    }

    pub(super) fn not_found(why: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, why)
    }

    pub(super) fn refused(why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }
}

impl<E: Into<Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        match error.into() {
            Error::Client(ClientError::BadToken(_, why)) => {
                Self::new(StatusCode::UNAUTHORIZED, format!("the token was refused: {why}"))
            }
            error @ (Error::Client(ClientError::NotFound(_)) | Error::Lookup(_)) => {
                Self::not_found(error.to_string())
            }
            error if error.is_transient() => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
            }
            error => Self::refused(error.to_string()),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let title = match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::SERVICE_UNAVAILABLE => "Not available just now",
            _ => "That did not work",
        };
        let body = html! {
            section.card.alone {
                h1 { (title) }
                p #problem.problem role="alert" { (self.why) }
                a href=(link("/")) { "Back to the overview" }
            }
        };
        (self.status, page::bare(title, &body)).into_response()
    }
}

/// A query string or a form. A field that was left empty counts as absent.
pub(super) struct Fields<T>(pub(super) T);

impl<T: DeserializeOwned> Fields<T> {
    fn parse(encoded: &str) -> Answer<Self> {
        let filled: Vec<_> =
            encoded.split('&').filter(|pair| !pair.trim_end_matches('+').ends_with('=')).collect();
        // Browsers send a text area's line ends as CRLF.
        let fields = serde_urlencoded::from_str(&filled.join("&").replace("%0D%0A", "%0A"));
        fields.map(Self).map_err(|error| {
            Problem::refused(format!("the request is not as the board makes it: {error}"))
        })
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Fields<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Self::parse(parts.uri.query().unwrap_or_default())
    }
}

/// The same, from a request's body.
pub(super) struct Form<T>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Form<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let body = String::from_request(request, state).await.map_err(|rejection| {
            Problem::new(
                rejection.status(),
                "the text is too long; put it in a file of the repository, and name that",
            )
        })?;
        Fields::parse(&body).map(|Fields(fields)| Self(fields))
    }
}
