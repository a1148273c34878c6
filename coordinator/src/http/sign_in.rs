//! Routes that begin and end the board's sessions and terminals' logins.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::NoContent;
use hexfleet_kernel::{BlobId, TokenName, text};
use hexfleet_protocol::api::people::{CreatedToken, Identity, TokenView};
use hexfleet_protocol::api::sign_in::{
    LoginRequest, LoginState, SESSION_PREFIX, SignInOptions, SignOnBegun, SignOnReturn,
};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::now;

use super::access::{Anyone, Viewer, forbidden, person_with};
use super::people::check_has_room;
use super::typed::{Given, Json, Path};
use super::{Answer, ApiError, State};
use crate::pool::{Issued, PoolEvent, Source, TokenKind};
use crate::sign_on::{IdentityProvider, SignOnError, Ticket};
use crate::{Shared, tokens};

/// Of a session that was opened with a token.
const SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(super) async fn options(shared: State) -> Json<SignInOptions> {
    let single_sign_on = shared.identity_provider.is_some();
    Json(SignInOptions { single_sign_on, public_url: shared.public_url.clone() })
}

fn provider(shared: &Shared) -> Answer<&IdentityProvider> {
    let why = "this fleet has no single sign-on; sign in with a token, or give the coordinator --oidc-issuer";
    shared.identity_provider.as_ref().ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, why))
}

/// `start`, and enough of the digest to tell it from the person's others.
fn name_for(start: &str, sha256: &BlobId) -> TokenName {
    let name = format!("{start:.50}-{:.8}", sha256.as_str());
    name.parse().expect("a token's name may end in hex digits")
}

pub(super) async fn begin(_: Anyone, shared: State) -> Answer<Json<SignOnBegun>> {
    Ok(Json(provider(&shared)?.begin(&shared.tokens, now()).await?))
}

pub(super) async fn finish(
    _: Anyone,
    shared: State,
    Given(back): Given<SignOnReturn>,
) -> Answer<Json<CreatedToken>> {
    let provider = provider(&shared)?;
    shared.store.catch_up().await?;
    let ticket = Ticket::redeem(&back, &shared.tokens, &shared.pool.settings(), now())?;
    let vouched = provider.finish(&ticket, &back).await?;
    let proof = back.signed_in_with.as_deref().and_then(tokens::digest_of);
    let proven = proof.and_then(|digest| person_with(&digest, &shared)?.1.ok());
    // A token that only reads must not be enough to take over an account that may do more.
    let proven = proven.filter(|user| {
        shared.pool.settings().people.highest_role(user.name()) <= Some(user.identity.role)
    });
    let proven = proven.as_ref().map(|user| user.name());
    let person = vouched.person(&shared.pool.settings(), proven)?;

    shared.throttle.admit_new_token(&person)?;

    let (token, sha256) = tokens::personal(SESSION_PREFIX);
    let session = vouched.sign_on.role.map(|role| Issued {
        identity: Identity {
            name: person.clone(),
            role,
            expires_at_ms: Some(vouched.sign_on.expires_at),
        },
        token_name: name_for("session", &sha256),
        sha256,
        kind: TokenKind::Session,
        source: Source { is_signed_on: true, ..Source::default() },
    });
    let decided = shared.pool.decide(Actor::User(person.to_string()).into(), |settings| {
        Ticket::redeem(&back, &shared.tokens, settings, now())?;
        let is_known =
            settings.people.get(&person).is_some_and(|account| account.sign_on.is_some());
        if vouched.person(settings, proven)? != person {
            return Err(ApiError::from(SignOnError::Taken(person.clone())));
        }
        // Someone who has lost their role loses their logins too, and a stranger leaves no account.
        Ok((session.is_some() || is_known).then(|| PoolEvent::SignedOn {
            person: person.clone(),
            sign_on: vouched.sign_on.clone(),
            session: session.clone(),
            ticket: ticket.state.clone(),
        }))
    });
    decided.await?;
    let groups = || text::listed(&vouched.sign_on.groups).unwrap_or("none".to_owned());
    let session = session.ok_or_else(|| SignOnError::NoRole { person, groups: groups() })?;
    Ok(Json(CreatedToken { identity: session.identity, token }))
}

pub(super) async fn open_session(user: Viewer, shared: State) -> Answer<Json<CreatedToken>> {
    if user.issued.as_ref().is_some_and(|issued| issued.kind == TokenKind::Session) {
        return Err(forbidden("that is a session already; sign in with a token"));
    }
    let (token, sha256) = tokens::personal(SESSION_PREFIX);
    let (name, role) = (name_for("session", &sha256), user.identity.role);
    let issued =
        user.derive(TokenKind::Session, name, sha256, role, Some(SESSION_LIFE), &shared)?;
    let event = PoolEvent::TokenIssued { issued: issued.clone(), is_service: false, groups: None };
    shared.pool.decide(user.cause(None), |_| Answer::Ok(Some(event.clone()))).await?;
    Ok(Json(CreatedToken { identity: issued.identity, token }))
}

pub(super) async fn sign_out(user: Viewer, shared: State) -> Answer<NoContent> {
    let ended =
        user.issued.as_ref().filter(|issued| issued.kind != TokenKind::Token).map(|issued| {
            PoolEvent::SignedOut {
                person: user.name().clone(),
                token_name: issued.token_name.clone(),
            }
        });
    shared.pool.decide(user.cause(None), |_| Answer::Ok(ended.clone())).await.map(|()| NoContent)
}

pub(super) async fn approve_login(
    user: Viewer,
    shared: State,
    Given(LoginRequest { sha256, machine }): Given<LoginRequest>,
) -> Answer<Json<TokenView>> {
    let name = name_for(machine.as_str(), &sha256);
    let issued = user.derive(TokenKind::Login, name, sha256, user.identity.role, None, &shared)?;
    let decided = shared.pool.decide(user.cause(None), |settings| {
        if settings.people.token_with(&issued.sha256).is_some() {
            let why =
                "that login has been approved already; for another, run `hexfleet login` again";
            return Err(ApiError::new(StatusCode::CONFLICT, why));
        }
        check_has_room(settings, &issued, None)?;
        Ok(Some(PoolEvent::TokenIssued { issued: issued.clone(), is_service: false, groups: None }))
    });
    decided.await?;
    let settings = shared.pool.settings();
    let made = settings
        .people
        .token_with(&issued.sha256)
        .map(|(account, token)| account.view_of(token, now()));
    made.map(Json).ok_or_else(|| forbidden("the login has expired already; sign in again"))
}

pub(super) async fn login_state(
    _: Anyone,
    shared: State,
    Path(sha256): Path<BlobId>,
) -> Json<LoginState> {
    let settings = shared.pool.settings();
    let is_login = settings
        .people
        .token_with(&sha256)
        .is_some_and(|(_, token)| token.issued.kind == TokenKind::Login);
    Json(LoginState { approved: is_login })
}
