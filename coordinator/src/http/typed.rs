//! Handlers' arguments and results. Each describes itself, and is refused with the API's own error.

use axum::body::{Body, Bytes};
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, NoContent, Response};
use hexfleet_protocol::api::STALE_HEADER;
use hexfleet_protocol::to_json;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::openapi::{Described, Operation};
use super::{Answer, ApiError, MAX_JSON_BYTES, State};
use crate::Shared;

pub(super) struct Path<T>(pub(super) T);
pub(super) struct Query<T>(pub(super) T);
/// A request's JSON.
pub(super) struct Given<T>(pub(super) T);
/// An answer's JSON.
pub(super) struct Json<T>(pub(super) T);

/// An answer's JSON, for a request that is journaled and will be carried out later.
pub(super) struct Accepted<T>(pub(super) T);

/// Whether this replica has caught up with the journal. In an outage it still answers, and marks
/// the answer as stale so that a client can try another replica.
pub(super) struct Freshness {
    is_stale: bool,
}

impl Freshness {
    pub(super) const ASSUMED: Self = Self { is_stale: false };

    pub(super) async fn check(shared: &Shared) -> Self {
        Self { is_stale: shared.store.catch_up().await.is_err() }
    }

    pub(super) fn of<T>(self, value: T) -> Dated<T> {
        Dated(self, Json(value))
    }
}

pub(super) struct Dated<T>(Freshness, Json<T>);

fn malformed(why: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, why)
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let read = axum::extract::Path::from_request_parts(parts, state).await;
        read.map(|path| Self(path.0)).map_err(|why| malformed(why.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let read = axum::extract::Query::from_request_parts(parts, state).await;
        read.map(|query| Self(query.0)).map_err(|why| malformed(why.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Given<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let (parts, body) = request.into_parts();
        let with = |body: Body| Request::from_parts(parts.clone(), body);
        let read = async {
            let mut json = Bytes::from_request(with(body), state).await?;
            // `curl -d @FILE` sends the byte order mark that Windows' editors put in the file.
            if let Some(rest) = json.strip_prefix("\u{feff}".as_bytes()) {
                json = json.slice_ref(rest);
            }
            axum::Json::from_request(with(json.into()), state).await
        };
        read.await.map(|json| Self(json.0)).map_err(|why: JsonRejection| match why.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(
                status,
                format!("a request holds up to {} MiB; send less at a time", MAX_JSON_BYTES >> 20),
            ),
            _ => malformed(why.body_text()),
        })
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], to_json(&self.0)).into_response()
    }
}

impl<T: Serialize> IntoResponse for Accepted<T> {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self.0)).into_response()
    }
}

impl<T: Serialize> IntoResponse for Dated<T> {
    fn into_response(self) -> Response {
        (self.0.is_stale.then_some([(STALE_HEADER, "true")]), self.1).into_response()
    }
}

impl Described for State {}

impl<T> Described for Path<T> {}

impl<T: JsonSchema> Described for Query<T> {
    fn describe(operation: &mut Operation) {
        operation.add_query::<T>();
    }
}

impl<T: JsonSchema> Described for Given<T> {
    fn describe(operation: &mut Operation) {
        operation.json["requestBody"] =
            json!({ "required": true, "content": operation.json_content::<T>() });
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Operation) {
        let content = operation.json_content::<T>();
        operation.succeeds(content);
    }
}

impl<T: JsonSchema> Described for Accepted<T> {
    fn describe(operation: &mut Operation) {
        let content = operation.json_content::<T>();
        operation.json["responses"]["202"] =
            json!({ "description": "Accepted", "content": content });
    }
}

impl<T: JsonSchema> Described for Dated<T> {
    fn describe(operation: &mut Operation) {
        Json::<T>::describe(operation);
    }
}

impl<T: Described> Described for Answer<T> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl Described for NoContent {
    fn describe(operation: &mut Operation) {
        operation.json["responses"]["204"] = json!({ "description": "Success" });
    }
}
