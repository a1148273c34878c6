//! The audit log's route, and the layer that records refusals in it.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use hexfleet_kernel::text;
use hexfleet_protocol::api::audit::{AuditPage, AuditQuery};

use super::access::{Admin, CallerName};
use super::error::Refused;
use super::typed::{Json, Query};
use super::{Answer, State};

pub(super) async fn read(
    _: Admin,
    shared: State,
    Query(query): Query<AuditQuery>,
) -> Answer<Json<AuditPage>> {
    Ok(Json(shared.audit.page(&query).await?))
}

pub(super) async fn record_refusals(shared: State, mut request: Request, next: Next) -> Response {
    let (caller, method, uri) =
        (CallerName::default(), request.method().clone(), request.uri().clone());
    request.extensions_mut().insert(caller.clone());
    let mut response = next.run(request).await;
    if let Some(Refused(why)) = response.extensions_mut().remove() {
        let detail = format!("{method} {}: {why}", text::gist(uri.path()));
        shared.audit.note_refusal(caller.0.get(), detail).await;
    }
    response
}
