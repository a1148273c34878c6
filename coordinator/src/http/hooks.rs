//! A trigger's own URL. It takes no token, and a signature says who is calling.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode};
use hexfleet_forge::is_signed_by_forge;
use hexfleet_kernel::TriggerName;
use hexfleet_ops::triggers::{Occasion, When};
use hexfleet_protocol::api::triggers::{HookReceipt, MAX_EVENT_BYTES, event_in};
use hexfleet_protocol::journal::Actor;
use serde_json::json;

use super::openapi::{Described, Operation};
use super::typed::{Accepted, Path};
use super::{Answer, ApiError, State};
use crate::Shared;
use crate::triggers::hook::{Flaw, Signed};
use crate::triggers::{Arrival, Definition};

const BODY_BOUND: Duration = Duration::from_secs(10);

/// A request that claims to be signed, and is not too large.
pub(super) struct Hook {
    /// Absent if a forge has signed it in its own way.
    standard: Option<Signed>,
    headers: HeaderMap,
    body: Bytes,
}

pub(super) fn too_large() -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "an event holds up to 1 MiB; send less, or a link to the rest",
    )
}

fn unauthorized(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, why)
}

fn by_forge(headers: &HeaderMap, body: &[u8], secret: &str) -> Option<bool> {
    is_signed_by_forge(|name| Some(headers.get(name)?.to_str().ok()?.to_owned()), body, secret)
}

impl FromRequest<Arc<Shared>> for Hook {
    type Rejection = ApiError;

    async fn from_request(request: Request<Body>, shared: &Arc<Shared>) -> Answer<Self> {
        let (parts, body) = request.into_parts();
        if body.size_hint().lower() > MAX_EVENT_BYTES as u64 {
            return Err(too_large());
        }
        let standard = match Signed::in_headers(&parts.headers, shared.store.clock.now()) {
            Ok(signed) => Some(signed),
            Err(Flaw::Unsigned) if by_forge(&parts.headers, b"", "-").is_some() => None,
            Err(flaw) => return Err(unauthorized(flaw)),
        };
        let body = tokio::time::timeout(BODY_BOUND, to_bytes(body, MAX_EVENT_BYTES)).await;
        let body = body.map_err(|_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "its body did not come within 10 s")
        })?;
        Ok(Self { standard, headers: parts.headers, body: body.map_err(|_| too_large())? })
    }
}

impl Described for Hook {
    fn describe(operation: &mut Operation) {
        operation.needs_signature();
        operation.json["requestBody"] =
            json!({ "content": { "application/json": { "schema": {} } } });
    }
}

impl Hook {
    /// The trigger called `name`, if this is signed with its secret.
    fn signer(&self, shared: &Shared, name: &TriggerName) -> Option<Arc<Definition>> {
        let definition = shared.triggers.definition(name)?;
        let secret = shared.secret_of(&definition);
        let is_standard =
            self.standard.as_ref().is_some_and(|signed| signed.is_by(&secret, &self.body));
        (is_standard || by_forge(&self.headers, &self.body, &secret) == Some(true))
            .then_some(definition)
    }
}

pub(super) async fn receive(
    shared: State,
    Path(name): Path<TriggerName>,
    hook: Hook,
) -> Answer<Accepted<HookReceipt>> {
    // Another replica may have set it a moment ago.
    if hook.signer(&shared, &name).is_none() && shared.throttle.admit_hook(None).is_ok() {
        shared.store.catch_up().await?;
    }
    // A stranger does not learn which triggers there are.
    let wrong = "its signature is not that of a trigger of this name; `hexfleet trigger show NAME --secret` gives the secret";
    let definition = hook.signer(&shared, &name).ok_or_else(|| unauthorized(wrong))?;
    shared.throttle.admit_hook(Some(&name))?;
    match (&definition.rules.when, &hook.standard) {
        (When::Webhook, Some(signed))
            if signed.is_by(&shared.secret_of(&definition), &hook.body) =>
        {
            let id = definition.id_of(&format!("webhook {}", signed.id));
            let arrival = Arrival::new(
                id,
                Occasion::Webhook { body: event_in(&String::from_utf8_lossy(&hook.body)) },
            );
            let (event, repeated) =
                shared.offer(&definition, arrival, Actor::Driver.into()).await?;
            Ok(Accepted(HookReceipt { event: Some(event), repeated }))
        }
        // A forge's signature has no time in it, so whoever has seen one could send it for ever.
        (When::Webhook, _) => Err(unauthorized(Flaw::Unsigned)),
        (When::Time(_), _) => Err(ApiError::new(
            StatusCode::CONFLICT,
            "this trigger starts at its times, and takes no webhook",
        )),
        _ => {
            shared.ring(definition.repository().unwrap_or_default()).await;
            Ok(Accepted(HookReceipt { event: None, repeated: false }))
        }
    }
}
