//! Who is calling. A handler's first argument says who may.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use hexfleet_protocol::journal::{Actor, Cause};
use hexfleet_protocol::record::Record;
use uuid::Uuid;

use super::{Answer, ApiError};
use crate::Shared;
use crate::tokens::Bearer;

pub(super) struct User;

pub(super) enum Caller {
    User,
    /// With its run, in which the attempt is still open.
    Attempt(Arc<Record>),
}

impl User {
    pub(super) fn cause(&self, request: Option<Uuid>) -> Cause {
        Cause { actor: Actor::User("admin".to_owned()), request }
    }
}

pub(super) fn forbidden(why: &str) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, why)
}

fn bearer(parts: &Parts, shared: &Shared) -> Answer<Bearer> {
    let header = parts
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| str::from_utf8(value.as_bytes()).ok()?.split_once(' '));
    let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    token.and_then(|(_, token)| shared.tokens.identify(token.trim())).ok_or_else(|| {
        ApiError::new(
            StatusCode::UNAUTHORIZED,
            "give a valid token, as `Authorization: Bearer TOKEN`",
        )
    })
}

impl FromRequestParts<Arc<Shared>> for User {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        match bearer(parts, shared)? {
            Bearer::Admin => Ok(Self),
            Bearer::Attempt(_) => {
                Err(forbidden("an attempt's token is good only for its intent and blobs"))
            }
        }
    }
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let Bearer::Attempt(id) = bearer(parts, shared)? else { return Ok(Self::User) };
        let is_open =
            |record: &Record| record.run().open_attempt().is_some_and(|open| open.id == id.attempt);
        let record = shared.runs.current_if(id.run, is_open).await?;
        record.map(Self::Attempt).ok_or_else(|| forbidden("the attempt is closed"))
    }
}
