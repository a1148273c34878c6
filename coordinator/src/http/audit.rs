//! The audit log's route, and the layer that records refusals in it.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use hexfleet_kernel::text;
use hexfleet_protocol::api::audit::{AuditPage, AuditQuery};

use super::access::{Admin, CallerName};
use super::typed::{Json, Query};
use super::{Answer, State};
use crate::Shared;
use crate::access::Sight;
use crate::audit::Refused;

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
    if let Some(mut refused) = response.extensions_mut().remove::<Refused>() {
        refused.why = format!("{method} {}: {}", text::gist(uri.path()), refused.why);
        // Only a known caller's refusal is worth a search among all runs.
        if caller.0.get().is_some() {
            add_run_in(uri.path(), &shared, &mut refused);
        }
        shared.audit.note_refusal(caller.0.get(), refused).await;
    }
    response
}

/// Says which run `path` is about, if any.
fn add_run_in(path: &str, shared: &Shared, refused: &mut Refused) {
    let name = path.strip_prefix("/v1/runs/").and_then(|rest| rest.split('/').next());
    let index = shared.runs.index();
    if let Some(name) = name.filter(|name| *name != "last")
        && let Ok(run) = index.find_named(name, &Sight::ALL)
        && let Some((row, scope)) = index.row(run).zip(index.scope_of(run))
    {
        refused.run_id = Some(row.run_id.clone());
        refused.person.clone_from(&scope.owner);
        refused.repositories.extend(scope.repositories().cloned());
    }
}
