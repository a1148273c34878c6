//! The HTTP API. Its OpenAPI document is made from this table and the handlers' own types.

mod access;
mod audit;
mod batches;
mod blobs;
mod channels;
mod error;
mod health;
mod hooks;
mod issues;
mod launches;
mod lenient;
mod live;
mod openapi;
mod own_tokens;
mod people;
mod pool;
mod rules;
mod runs;
mod sign_in;
mod team;
mod triggers;
mod typed;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use hexfleet_client::{Client, ClientError};
use hexfleet_protocol::api::PROTOCOL_HEADER;
use hexfleet_protocol::dispatch::PROTOCOL;
use tower::ServiceExt;

pub(crate) use self::access::Throttle;
use self::error::ApiError;
use self::openapi::Api;
use crate::Shared;

/// Room for the largest prompt and graph, with JSON's escapes.
const MAX_JSON_BYTES: usize = 32 << 20;

type State = axum::extract::State<Arc<Shared>>;
type Answer<T> = Result<T, ApiError>;

#[rustfmt::skip]
fn table() -> Api {
    triggers::routes(channels::routes(launches::routes(Api::default())))
        .route("GET /healthz", health::alive, "Give the coordinator's version")
        .route("GET /readyz", health::ready, "Say whether it can use its journal")
        .route("GET /metrics", health::metrics, "Give Prometheus metrics")
        .route("GET /v1/overview", runs::overview, "Sort everyone's runs and batches by what they need")
        .route("GET /v1/runs", runs::list, "List runs, latest activity first")
        .route("POST /v1/runs", runs::create, "Start a run. Store its blobs first")
        .route("GET /v1/runs/{run}", runs::status, "Show a run")
        .route("DELETE /v1/runs/{run}", runs::remove, "Remove a finished run, by its whole id")
        .route("POST /v1/runs/{run}/commands", runs::command, "Control a run")
        .route("GET /v1/runs/{run}/files", runs::files, "Name a run's first and latest files")
        .route("GET /v1/runs/{run}/events", runs::events, "Read a run's journal")
        .route("GET /v1/runs/{run}/attempts/{attempt}", runs::attempt, "Give an attempt's prompt and files")
        .route("GET /v1/runs/{run}/attempts/{attempt}/output", runs::output, "Read output")
        .route("GET /v1/runs/{run}/attempts/{attempt}/transcript", runs::transcript, "Read what an agent did")
        .route("POST /v1/runs/{run}/exports", runs::export, "Read a run's journal for an export, which the audit log records")
        .route("PUT /v1/runs/{run}/delegation", rules::delegate, "Let admins retry or revise a run in its owner's name")
        .route("DELETE /v1/runs/{run}/delegation", rules::undelegate, "Take that leave back")
        .route("POST /v1/imports", runs::import, "Take in an exported run")
        .route("GET /v1/events", live::events, "Follow runs' journals, as server-sent events")
        .route("GET /v1/batches", batches::list, "List batches, latest first")
        .route("POST /v1/batches", batches::create, "Start a run for each task")
        .route("GET /v1/batches/{batch}", batches::status, "Show a batch")
        .route("GET /v1/batches/{batch}/tasks", batches::tasks, "List a batch's tasks")
        .route("POST /v1/batches/{batch}/commands", batches::command, "Control a batch")
        .route("POST /v1/issues/search", issues::search, "List a repository's issues that have a label")
        .route("GET /v1/me", people::me, "Say whose token this is")
        .route("GET /v1/me/tokens", own_tokens::list, "List the caller's tokens and sessions")
        .route("POST /v1/me/tokens", own_tokens::create, "Make one more token for the caller")
        .route("DELETE /v1/me/tokens/{token_name}", own_tokens::revoke, "Revoke a token or a session of the caller's")
        .route("GET /v1/sign-in", sign_in::options, "Say how people can sign in")
        .route("POST /v1/sign-in/begin", sign_in::begin, "Begin a single sign-on")
        .route("POST /v1/sign-in/finish", sign_in::finish, "Finish it, and give a session")
        .route("POST /v1/session", sign_in::open_session, "Give a session that stands for the caller's token")
        .route("DELETE /v1/session", sign_in::sign_out, "End the caller's session, or approved login")
        .route("POST /v1/logins", sign_in::approve_login, "Approve a terminal's login as the caller")
        .route("GET /v1/logins/{sha256}", sign_in::login_state, "Say whether a login is approved")
        .route("GET /v1/access", rules::list, "List access rules")
        .route("PUT /v1/access", rules::set, "Set the access rule for a pattern")
        .route("DELETE /v1/access", rules::remove, "Remove it")
        .route("GET /v1/team", team::show, "Give the team's config and graphs")
        .route("PUT /v1/team", team::push, "Check the team's config, and store it as its next version")
        .route("GET /v1/team/history", team::history, "List its versions, latest first")
        .route("GET /v1/audit", audit::read, "Read the audit log")
        .route("GET /v1/tokens", people::tokens, "List tokens")
        .route("POST /v1/tokens", people::create_token, "Make a person's token")
        .route("DELETE /v1/tokens/{name}", people::revoke_token, "Revoke a person's tokens, or one of them")
        .route("GET /v1/secrets", people::secrets, "List the names of the caller's secrets")
        .route("PUT /v1/secrets/{name}", people::set_secret, "Store a secret of the caller's")
        .route("DELETE /v1/secrets/{name}", people::remove_secret, "Remove one")
        .route("GET /v1/pool", pool::status, "Show each person's share and spend today")
        .route("POST /v1/pool/commands", pool::command, "Pause the pool, or set a share")
        .route("GET /v1/pool/events", pool::events, "Read the pool's own journal")
        .route("GET /v1/queue", pool::queue, "List waiting runs, with what each waits for")
        .route("GET /v1/usage", pool::usage, "Report tokens, cost and time")
        .route("GET /v1/runners", pool::runners, "List runners")
        .route("PUT /v1/runners/{runner}/drain", pool::drain, "Give a runner no more work")
        .route("DELETE /v1/runners/{runner}/drain", pool::undrain, "Give it work again")
        .route("PUT /v1/credentials/{credential}/limit", rules::limit_credential, "Limit the work that a credential's runners get")
        .route("POST /v1/sweeps", pool::sweep, "Remove the blobs that nothing names")
        .route("GET /v1/snapshots", blobs::snapshots, "List snapshots to build on")
        .route("GET /v1/blobs/{id}", blobs::download, "Read a blob")
        .route("PUT /v1/blobs/{id}", blobs::upload, "Store a blob under its SHA-256")
        .route("GET /v1/blobs/{id}/stored", blobs::is_stored, "Say whether a blob is stored")
        .route("GET /v1/intent", blobs::intent, "Give an attempt its intent")
        .route("GET /v1/intent/secrets", people::attempt_secrets, "Give it its owner's secrets")
}

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    table()
        .with_document_at("/v1/openapi.json")
        .fallback(|| async {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "no such route; check the server's address and version",
            )
        })
        .method_not_allowed_fallback(|| async {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method")
        })
        .layer(DefaultBodyLimit::max(MAX_JSON_BYTES))
        .layer(from_fn_with_state(Arc::clone(&shared), audit::record_refusals))
        .layer(from_fn(agree_on_protocol))
        .with_state(shared)
}

/// A client whose calls reach `routes` with no socket, and so whatever its certificate is for.
pub(crate) fn own_client(routes: Router) -> Result<Client, ClientError> {
    let answer = move |request: reqwest::Request| {
        let routes = routes.clone();
        async move {
            let Ok(response) = routes.oneshot(axum::http::Request::try_from(request)?).await;
            Ok(response.map(|body| reqwest::Body::wrap_stream(body.into_data_stream())).into())
        }
    };
    Ok(Client::new("http://localhost".parse()?)?.through(answer))
}

/// Only hexfleet's own clients name one.
fn protocol_of(headers: &axum::http::HeaderMap) -> Option<u32> {
    headers.get(PROTOCOL_HEADER)?.to_str().ok()?.parse().ok()
}

/// A newer client may ask for a bound that this coordinator would not even see.
async fn agree_on_protocol(request: Request, next: Next) -> Response {
    let mut response = if protocol_of(request.headers()) > Some(PROTOCOL) {
        let why = concat!(
            "the coordinator is hexfleet ",
            env!("CARGO_PKG_VERSION"),
            ", which is too old for this client; upgrade coordinators first"
        );
        ApiError::new(StatusCode::UPGRADE_REQUIRED, why).into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().insert(PROTOCOL_HEADER, PROTOCOL.into());
    response
}
