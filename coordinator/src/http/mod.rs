//! The HTTP API. `docs/api.md` describes it.

mod access;
mod blobs;
mod error;
mod health;
mod pool;
mod runs;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{get, post, put};

use crate::Shared;
use error::ApiError;

/// Room for the largest prompt and graph, with JSON's escapes.
const MAX_JSON_BYTES: usize = 32 << 20;

type State = axum::extract::State<Arc<Shared>>;
type Answer<T> = Result<T, ApiError>;

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .route("/metrics", get(health::metrics))
        .route("/v1/runners", get(pool::runners))
        .route("/v1/runners/{runner}/drain", put(pool::drain).delete(pool::undrain))
        .route("/v1/sweeps", post(pool::sweep))
        .route("/v1/imports", post(runs::import))
        .route("/v1/runs", get(runs::list).post(runs::create))
        .route("/v1/runs/{run}", get(runs::status).delete(runs::remove))
        .route("/v1/runs/{run}/commands", post(runs::command))
        .route("/v1/runs/{run}/files", get(runs::files))
        .route("/v1/runs/{run}/events", get(runs::events))
        .route("/v1/runs/{run}/attempts/{attempt}/output", get(runs::output))
        .route("/v1/intent", get(blobs::intent))
        .route("/v1/blobs/{id}", get(blobs::download).put(blobs::upload))
        .route("/v1/blobs/{id}/stored", get(blobs::is_stored))
        .fallback(|| async {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "no such route; check the server's address and version",
            )
        })
        .layer(DefaultBodyLimit::max(MAX_JSON_BYTES))
        .with_state(shared)
}
