//! How this replica is doing.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use hexfleet_protocol::api::Health;
use hexfleet_protocol::dispatch::PROTOCOL;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::openapi::{Described, Operation};
use super::typed::Json;
use super::{Answer, State};
use crate::metrics;

#[derive(Serialize, JsonSchema)]
pub(super) struct Readiness {
    leader: bool,
}

pub(super) struct Metrics(String);

pub(super) async fn alive() -> Json<Health> {
    Json(Health { hexfleet: env!("CARGO_PKG_VERSION").to_owned(), protocol: PROTOCOL })
}

pub(super) async fn ready(shared: State) -> Answer<Json<Readiness>> {
    shared.store.catch_up().await?;
    Ok(Json(Readiness { leader: shared.leadership.is_held() }))
}

pub(super) async fn metrics(shared: State) -> Metrics {
    Metrics(metrics::render(&shared))
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], self.0).into_response()
    }
}

impl Described for Metrics {
    fn describe(operation: &mut Operation) {
        operation.succeeds(json!({ "application/openmetrics-text": {} }));
    }
}
