//! Who is calling, and how often. A handler's first argument says who may.

use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota};
use hexfleet_kernel::{BlobId, Person, TriggerName};
use hexfleet_protocol::api::people::{Identity, Rank, TokenState};
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::journal::{Actor, Cause};
use hexfleet_protocol::now;
use hexfleet_protocol::record::Record;
use serde::Serialize;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::openapi::{Described, Operation};
use super::{Answer, ApiError};
use crate::Shared;
use crate::access::Sight;
use crate::pool::{Issued, TokenKind};
use crate::runs::RunError;
use crate::tokens::{self, Bearer};

const RANKS: [Rank; 3] = [Rank::Viewer, Rank::Member, Rank::Admin];
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(5).expect("it is not zero");
const NEW_TOKENS: Quota = Quota::per_hour(NonZeroU32::new(120).expect("it is not zero"));
const MAX_STREAMS: usize = 256;

pub(crate) struct Throttle {
    rate: NonZeroU32,
    /// All unknown tokens count as one caller, who has no name.
    limiter: DefaultKeyedRateLimiter<Option<Person>>,
    /// For the routes that need no token. A flood of wrong tokens then holds up no sign-on.
    sign_ins: DefaultDirectRateLimiter,
    /// Each token and session is journaled for good.
    new_tokens: DefaultKeyedRateLimiter<Person>,
    /// All webhooks that are wrongly signed count as one trigger's, which has no name.
    hooks: DefaultKeyedRateLimiter<Option<TriggerName>>,
    pub(super) streams: Arc<Semaphore>,
}

impl Throttle {
    pub(crate) fn new(rate: NonZeroU32) -> Self {
        let quota = Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        Self {
            rate,
            limiter: DefaultKeyedRateLimiter::keyed(quota),
            sign_ins: DefaultDirectRateLimiter::direct(quota),
            new_tokens: DefaultKeyedRateLimiter::keyed(NEW_TOKENS),
            hooks: DefaultKeyedRateLimiter::keyed(quota),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        }
    }

    fn admit(&self, person: Option<&Person>) -> Answer<()> {
        self.limiter.check_key(&person.cloned()).map_err(|_| self.refusal())
    }

    pub(super) fn admit_hook(&self, trigger: Option<&TriggerName>) -> Answer<()> {
        self.hooks.check_key(&trigger.cloned()).map_err(|_| self.refusal())
    }

    fn refusal(&self) -> ApiError {
        let remedy = "slow down, or raise the coordinator's --rate-limit";
        let why = format!("that is more than {} requests a second; {remedy}", self.rate);
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, why)
    }

    pub(super) fn admit_new_token(&self, person: &Person) -> Answer<()> {
        let why =
            "you have made too many tokens and sessions in an hour; keep one, and use it again";
        self.new_tokens
            .check_key(person)
            .map_err(|_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, why))
    }
}

#[derive(Clone)]
pub(super) struct User {
    pub(super) identity: Identity,
    /// The token or the session that they have come with. Absent for the coordinator's own token.
    pub(super) issued: Option<Issued>,
    pub(super) sight: Sight,
}

/// Whoever a request's token belongs to, once that is known. It is among the request's extensions.
#[derive(Clone, Default)]
pub(super) struct CallerName(pub(super) Arc<OnceLock<Person>>);

/// Someone who needs no token. All such callers share one rate limit.
pub(super) struct Anyone;

/// A user with the role `RANKS[RANK]`, or a higher one.
pub(super) struct AtLeast<const RANK: usize>(User);
pub(super) type Viewer = AtLeast<0>;
pub(super) type Member = AtLeast<1>;
pub(super) type Admin = AtLeast<2>;

/// With its run, in which the attempt is still open.
pub(super) struct Attempt(pub(super) Arc<Record>);

/// Either a user of at least that role, or an attempt.
pub(super) enum UserOrAttempt<const RANK: usize> {
    User(Box<User>),
    Attempt(Attempt),
}
pub(super) type Reader = UserOrAttempt<0>;
pub(super) type Writer = UserOrAttempt<1>;

enum Caller {
    User(Box<User>),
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

    /// A request that names a blob to which the user has no right is told that this is not stored.
    pub(super) async fn check_may_name(
        &self,
        request: &impl Serialize,
        shared: &Shared,
    ) -> Answer<()> {
        let checked = shared.check_may_name(request, self.name(), &self.sight).await;
        Ok(checked.map_err(RunError::from)?)
    }

    pub(super) fn may_control(&self, is_own: bool) -> Answer<()> {
        if is_own || self.is_admin() {
            Ok(())
        } else {
            Err(forbidden("it is someone else's; ask its owner, or an admin"))
        }
    }

    /// The same user under the latest rules, for a request that lasts. Absent once their token has ended.
    pub(super) fn renewed(&self, shared: &Shared) -> Option<Self> {
        match &self.issued {
            Some(issued) => person_with(&issued.sha256, shared)?.1.ok(),
            None => Some(self.clone()),
        }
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

/// Whose token it is, and whether it is still good. `None` if this replica knows no such token.
pub(super) fn person_with(digest: &BlobId, shared: &Shared) -> Option<(Person, Answer<User>)> {
    let settings = shared.pool.settings();
    let (account, token) = settings.people.token_with(digest)?;
    let Issued { identity, kind, source, .. } = &token.issued;
    let has_old_admin_token =
        identity.name == Person::admin() && source.parent != Some(shared.tokens.admin_digest());
    let user = match (token.state(now()), account.role_of(token)) {
        (TokenState::Expired, _) if *kind == TokenKind::Token => {
            Err("it has expired, so ask an admin for a new one")
        }
        (TokenState::Expired, _) => Err("it has expired"),
        (TokenState::Revoked, _) => Err("it was revoked"),
        (TokenState::Active, _) if has_old_admin_token => Err("the admin token has changed"),
        (TokenState::Active, None) => Err("its owner's single sign-on no longer gives a role"),
        (TokenState::Active, Some(role)) => Ok(User {
            sight: Sight::of(&identity.name, role, &settings),
            identity: Identity { role, ..identity.clone() },
            issued: Some(token.issued.clone()),
        }),
    };
    Some((identity.name.clone(), user.map_err(unauthorized)))
}

async fn identify(parts: &Parts, shared: &Shared) -> Answer<Caller> {
    let header = parts
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| str::from_utf8(value.as_bytes()).ok()?.split_once(' '));
    let token = header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    let lacking = || unauthorized("give a token, as `Authorization: Bearer TOKEN`").unrecorded();
    let token = token.ok_or_else(lacking)?;
    let (name, user) = match shared.tokens.identify(token) {
        Some(Bearer::Attempt(id)) => return Ok(Caller::Attempt(id)),
        Some(Bearer::Admin) => {
            let identity =
                Identity { name: Person::admin(), role: Rank::Admin, expires_at_ms: None };
            let sight = Sight::of(&identity.name, identity.role, &shared.pool.settings());
            (Person::admin(), Ok(User { identity, issued: None, sight }))
        }
        None => {
            let unknown = || unauthorized("it is unknown here");
            let digest = tokens::digest_of(token).ok_or_else(unknown)?;
            // Another replica may have made it a moment ago.
            if person_with(&digest, shared).is_none() && shared.throttle.admit(None).is_ok() {
                shared.store.catch_up().await?;
            }
            person_with(&digest, shared).ok_or_else(unknown)?
        }
    };
    if let Some(CallerName(slot)) = parts.extensions.get() {
        slot.get_or_init(|| name);
    }
    let user = user?;
    shared.throttle.admit(Some(user.name()))?;
    Ok(Caller::User(Box::new(user)))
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
            .ok_or_else(|| forbidden("the attempt is closed").unrecorded())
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
            Caller::User(user) => user.at_least(RANKS[RANK]).map(|user| Self::User(Box::new(user))),
            Caller::Attempt(id) => Ok(Self::Attempt(Attempt::open(id, shared).await?)),
        }
    }
}

impl FromRequestParts<Arc<Shared>> for Anyone {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        shared.throttle.sign_ins.check().map(|()| Self).map_err(|_| shared.throttle.refusal())
    }
}

impl Described for Anyone {}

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
