//! Who is looking. Their session stays in a cookie that no script can read, and goes with each call.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::ACCEPT;
use axum::http::request::Parts;
use axum::response::Response;
use hexfleet_client::Client;
use hexfleet_kernel::Person;
use hexfleet_ops::Backend;
use hexfleet_protocol::api::people::{Identity, Rank};
use hexfleet_protocol::api::sign_in::SESSION_PREFIX;

use super::Board;
use super::cookies::Jar;
use super::sign_in::signed_in;

pub(super) struct Visitor {
    pub(super) backend: Arc<dyn Backend>,
    /// Absent for local runs, where there is only one person.
    pub(super) identity: Option<Identity>,
}

impl Visitor {
    pub(super) fn backend(&self) -> &(dyn Backend + 'static) {
        &*self.backend
    }

    pub(super) fn fleet(&self) -> Option<&Client> {
        self.backend.fleet().ok().map(|fleet| &fleet.client)
    }

    pub(super) fn may_start(&self) -> bool {
        self.identity.as_ref().is_none_or(|identity| identity.role >= Rank::Member)
    }

    pub(super) fn owns(&self, owner: &Person) -> bool {
        self.may_start() && self.identity.as_ref().is_none_or(|identity| identity.name == *owner)
    }

    /// This decides only what is offered. The API decides what is done.
    pub(super) fn may_control(&self, owner: &Person) -> bool {
        self.owns(owner) || self.is_admin()
    }

    pub(super) fn is_admin(&self) -> bool {
        self.identity.as_ref().is_some_and(|identity| identity.role == Rank::Admin)
    }
}

impl FromRequestParts<Arc<Board>> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, board: &Arc<Board>) -> Result<Self, Response> {
        let next = match parts.uri.path_and_query() {
            Some(here) if parts.method.is_safe() => here.as_str(),
            Some(_) | None => "/",
        };
        let Some(secret) = Jar::Session.get(&parts.headers) else {
            return Err(board.sign_in_page("", next).await);
        };
        // An earlier release's cookie has the token itself. A browser swaps it at its next page.
        let accepted = parts.headers.get(ACCEPT).map(|kinds| kinds.as_bytes());
        if !secret.starts_with(SESSION_PREFIX)
            && parts.method.is_safe()
            && accepted.is_some_and(|kinds| kinds.starts_with(b"text/html"))
            && let Ok(session) = board.door.open_session(&secret).await
        {
            return Err(signed_in(&parts.headers, &session, next));
        }
        match board.door.admit(&secret).await {
            Ok(visitor) => Ok(visitor),
            Err(problem) => Err(board.turn_away(problem, next).await),
        }
    }
}
