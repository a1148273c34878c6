//! Who is calling, and how often. A handler's first argument says who may.

use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use governor::{DefaultKeyedRateLimiter, Quota};
use hexfleet_kernel::{BlobId, Person};
use hexfleet_protocol::api::people::{Identity, Rank, TokenState};
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::journal::{Actor, Cause};
use hexfleet_protocol::now;
use hexfleet_protocol::record::Record;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::openapi::{Described, Operation};
use super::{Answer, ApiError};
use crate::Shared;
use crate::tokens::{self, Bearer};

const RANKS: [Rank; 3] = [Rank::Viewer, Rank::Member, Rank::Admin];
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(5).expect("it is not zero");
const MAX_STREAMS: usize = 256;

pub(crate) struct Throttle {
    rate: NonZeroU32,
    /// All unknown tokens count as one caller, who has no name.
    limiter: DefaultKeyedRateLimiter<Option<Person>>,
    pub(super) streams: Arc<Semaphore>,
}

impl Throttle {
    pub(crate) fn new(rate: NonZeroU32) -> Self {
        let quota = Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        Self {
            rate,
            limiter: DefaultKeyedRateLimiter::keyed(quota),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        }
    }

    fn admit(&self, person: Option<&Person>) -> Answer<()> {
        self.limiter.check_key(&person.cloned()).map_err(|_| {
            let remedy = "slow down, or raise the coordinator's --rate-limit";
            let why = format!("that is more than {} requests a second; {remedy}", self.rate);
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, why)
        })
    }
}

#[derive(Clone)]
pub(super) struct User {
    pub(super) identity: Identity,
    /// Absent for the coordinator's own token.
    digest: Option<BlobId>,
}

/// A user with the role `RANKS[RANK]`, or a higher one.
pub(super) struct AtLeast<const RANK: usize>(User);
pub(super) type Viewer = AtLeast<0>;
pub(super) type Member = AtLeast<1>;
pub(super) type Admin = AtLeast<2>;

/// With its run, in which the attempt is still open.
pub(super) struct Attempt(pub(super) Arc<Record>);

/// Either a user of at least that role, or this attempt.
pub(super) struct UserOrAttempt<const RANK: usize>(pub(super) Option<Attempt>);
pub(super) type Reader = UserOrAttempt<0>;
pub(super) type Writer = UserOrAttempt<1>;

enum Caller {
    User(User),
    Attempt(AttemptRef),
}

impl User {
    pub(super) fn name(&self) -> &Person {
        &self.identity.name
    }

    pub(super) fn is_admin(&self) -> bool {
        self.identity.role == Rank::Admin
    }

    pub(super) fn cause(&self, request: Option<Uuid>) -> Cause {
        Cause { actor: Actor::User(self.name().to_string()), request }
    }

    /// Whose runs a list and `last` cover. A viewer has none, and so gets everyone's.
    pub(super) fn scope(&self) -> Option<&Person> {
        if self.identity.role > Rank::Viewer { Some(self.name()) } else { None }
    }

    pub(super) fn may_control(&self, is_own: bool) -> Answer<()> {
        if is_own || self.is_admin() {
            Ok(())
        } else {
            Err(forbidden("it is someone else's; ask its owner, or an admin"))
        }
    }

    /// For a request that lasts.
    pub(super) fn is_still_valid(&self, shared: &Shared) -> bool {
        self.digest
            .as_ref()
            .is_none_or(|digest| person_with(digest, shared).is_some_and(|user| user.is_ok()))
    }

    fn at_least(self, rank: Rank) -> Answer<Self> {
        match self.identity.role {
            role if role < rank => Err(forbidden(&format!(
                "that needs the role {rank}, and {} is a {role}; ask an admin",
                self.name()
            ))),
            _ => Ok(self),
        }
    }
}

pub(super) fn forbidden(why: &str) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, why)
}

fn unauthorized(why: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, why)
}

/// `None` if this replica knows no such token.
fn person_with(digest: &BlobId, shared: &Shared) -> Option<Answer<User>> {
    let settings = shared.pool.settings();
    let token = settings.token_with(digest)?;
    Some(match token.state(now()) {
        TokenState::Active => {
            Ok(User { identity: token.identity.clone(), digest: Some(digest.clone()) })
        }
        TokenState::Expired => Err(unauthorized("it has expired, so ask an admin for a new one")),
        TokenState::Revoked => Err(unauthorized("it was revoked")),
    })
}

async fn identify(parts: &Parts, shared: &Shared) -> Answer<Caller> {
    let header = parts
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| str::from_utf8(value.as_bytes()).ok()?.split_once(' '));
    let token = header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    let token =
        token.ok_or_else(|| unauthorized("give a token, as `Authorization: Bearer TOKEN`"))?;
    let user = match shared.tokens.identify(token) {
        Some(Bearer::Attempt(id)) => return Ok(Caller::Attempt(id)),
        Some(Bearer::Admin) => User {
            identity: Identity { name: Person::admin(), role: Rank::Admin, expires_at_ms: None },
            digest: None,
        },
        None => {
            let unknown = || unauthorized("it is unknown here");
            let digest = tokens::digest_of(token).ok_or_else(unknown)?;
            // Another replica may have made it a moment ago.
            if person_with(&digest, shared).is_none() && shared.throttle.admit(None).is_ok() {
                shared.store.catch_up().await?;
            }
            person_with(&digest, shared).ok_or_else(unknown)??
        }
    };
    shared.throttle.admit(Some(user.name()))?;
    Ok(Caller::User(user))
}

impl Attempt {
    async fn open(id: AttemptRef, shared: &Shared) -> Answer<Self> {
        let is_open =
            |record: &Record| record.run().open_attempt().is_some_and(|open| open.id == id.attempt);
        shared
            .runs
            .current_if(id.run, is_open)
            .await?
            .map(Self)
            .ok_or_else(|| forbidden("the attempt is closed"))
    }
}

impl<const RANK: usize> Deref for AtLeast<RANK> {
    type Target = User;

    fn deref(&self) -> &User {
        &self.0
    }
}

impl<const RANK: usize> FromRequestParts<Arc<Shared>> for AtLeast<RANK> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        match identify(parts, shared).await? {
            Caller::User(user) => user.at_least(RANKS[RANK]).map(Self),
            Caller::Attempt(_) => {
                Err(forbidden("an attempt's token is good only for its intent and blobs"))
            }
        }
    }
}

impl FromRequestParts<Arc<Shared>> for Attempt {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        match identify(parts, shared).await? {
            Caller::User(_) => Err(forbidden("only an attempt's token has an intent")),
            Caller::Attempt(id) => Self::open(id, shared).await,
        }
    }
}

impl<const RANK: usize> FromRequestParts<Arc<Shared>> for UserOrAttempt<RANK> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        match identify(parts, shared).await? {
            Caller::User(user) => user.at_least(RANKS[RANK]).map(|_| Self(None)),
            Caller::Attempt(id) => Ok(Self(Some(Attempt::open(id, shared).await?))),
        }
    }
}

impl<const RANK: usize> Described for AtLeast<RANK> {
    fn describe(operation: &mut Operation) {
        operation.needs(RANKS[RANK]);
    }
}

impl<const RANK: usize> Described for UserOrAttempt<RANK> {
    fn describe(operation: &mut Operation) {
        operation.needs(format!("{} or attempt", RANKS[RANK]));
    }
}

impl Described for Attempt {
    fn describe(operation: &mut Operation) {
        operation.needs("attempt");
    }
}
