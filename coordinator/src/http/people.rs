//! Routes about people's tokens and secrets.

use std::time::Duration;

use axum::http::StatusCode;
use hexfleet_kernel::config::Provider;
use hexfleet_kernel::{Person, SecretName, TokenName};
use hexfleet_protocol::api::people::{
    AttemptSecrets, AttemptSecretsQuery, CreatedToken, Identity, MAX_SECRET_BYTES,
    MIN_SECRET_BYTES, NewSecret, NewToken, Revocation, SecretList, SecretView, TokenList,
    TokenState, unshareable_login,
};
use hexfleet_protocol::api::sign_in::TOKEN_PREFIX;
use hexfleet_protocol::now;
use uuid::Uuid;

use super::access::{Admin, Attempt, Member, User, Viewer};
use super::typed::{Given, Json, Path, Query};
use super::{Answer, ApiError, State};
use crate::pool::{Account, Issued, PoolEvent, Settings, Source, Token, TokenKind};
use crate::{Shared, tokens};

const MAX_SECRETS: usize = 100;
const MAX_TOKENS: usize = 100;
const MAX_GROUPS: usize = 100;

pub(super) async fn me(user: Viewer) -> Json<Identity> {
    Json(user.identity.clone())
}

/// Those of `only`, or everyone's.
pub(super) async fn token_list(shared: &Shared, only: Option<&Person>) -> Answer<Json<TokenList>> {
    shared.store.catch_up().await?;
    let (settings, mut list) = (shared.pool.settings(), TokenList::default());
    for (_, account) in
        settings.people.all().filter(|(person, _)| only.is_none_or(|only| only == *person))
    {
        for token in account.tokens() {
            let view = account.view_of(token, now());
            match token.issued.kind {
                TokenKind::Token | TokenKind::Login => list.tokens.push(view),
                TokenKind::Session if view.state == TokenState::Active => list.sessions.push(view),
                TokenKind::Session => {}
            }
        }
    }
    Ok(Json(list))
}

pub(super) async fn tokens(_: Admin, shared: State) -> Answer<Json<TokenList>> {
    token_list(&shared, None).await
}

/// Fails if its name is in use, unless the same `request` has made that, or if its person has too many.
pub(super) fn check_has_room(
    settings: &Settings,
    issued: &Issued,
    request: Option<Uuid>,
) -> Answer<()> {
    let (person, name) = (&issued.identity.name, &issued.token_name);
    let Some(account) = settings.people.get(person) else { return Ok(()) };
    let is_active = |token: &&Token| account.view_of(token, now()).state == TokenState::Active;
    let why = match account.token(name).filter(is_active) {
        Some(earlier) if request.is_some() && earlier.request == request => return Ok(()),
        Some(_) if *name == TokenName::default() => format!(
            "{person} has a token; to replace it, first `hexfleet token revoke {person}`, and for one more, give --name"
        ),
        Some(_) => format!(
            "{person} has a token called {name}; choose another --name, or first `hexfleet token revoke {person} --name {name}`"
        ),
        None => {
            let kept = account.tokens().filter(|token| token.issued.kind != TokenKind::Session);
            if kept.filter(is_active).count() < MAX_TOKENS {
                return Ok(());
            }
            format!("a person may have {MAX_TOKENS} tokens; revoke one")
        }
    };
    Err(ApiError::new(StatusCode::CONFLICT, why))
}

pub(super) async fn create_token(
    user: Admin,
    shared: State,
    Given(new): Given<NewToken>,
) -> Answer<Json<CreatedToken>> {
    let NewToken { name, role, lifetime_ms, request, token_name, service: is_service, groups } =
        new;
    let conflict = |why: String| Err(ApiError::new(StatusCode::CONFLICT, why));
    if name == Person::admin() {
        return conflict("`admin` is the coordinator's own token; choose another name".to_owned());
    }
    if groups.as_ref().is_some_and(|groups| groups.len() > MAX_GROUPS) {
        return conflict(format!("a person may be put in {MAX_GROUPS} groups; give fewer"));
    }
    let expires_at_ms = lifetime_ms.map(|life| now() + Duration::from_millis(life));
    let identity = Identity { name: name.clone(), role, expires_at_ms };
    let (token, sha256) = tokens::personal(TOKEN_PREFIX);
    let issued = Issued {
        identity: identity.clone(),
        token_name: token_name.unwrap_or_default(),
        sha256: sha256.clone(),
        kind: TokenKind::Token,
        source: Source::default(),
    };
    // An older replica knows only the plain event.
    let event = if issued.token_name == TokenName::default() && !is_service && groups.is_none() {
        PoolEvent::TokenCreated { identity: identity.clone(), sha256 }
    } else {
        PoolEvent::TokenIssued { issued: issued.clone(), is_service, groups }
    };
    let decided = shared.pool.decide(user.cause(request), |settings| {
        if is_service && settings.people.get(&name).is_some_and(|account| !account.is_service) {
            let why = format!("{name} is a person; choose another name for the service account");
            return Err(ApiError::new(StatusCode::CONFLICT, why));
        }
        check_has_room(settings, &issued, request).map(|()| Some(event.clone()))
    });
    decided.await.map(|()| Json(CreatedToken { identity, token }))
}

/// The event that ends the token `name`, or all of the person's. Absent if they have ended already.
pub(super) fn revocation_of(
    settings: &Settings,
    person: &Person,
    name: Option<&TokenName>,
) -> Answer<Option<PoolEvent>> {
    if *person == Person::admin() && name.is_none() {
        let why = "`admin` is the coordinator's own token; change HEXFLEET_ADMIN_TOKEN instead";
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }
    let all = settings.people.get(person).into_iter().flat_map(Account::tokens);
    let meant: Vec<_> =
        all.filter(|token| name.is_none_or(|name| *name == token.issued.token_name)).collect();
    if meant.is_empty() && (name.is_some() || !settings.knows(person)) {
        let called = name.map(|name| format!(" called {name}")).unwrap_or_default();
        let why = format!("{person} has no token{called}; `hexfleet token list` lists them");
        return Err(ApiError::new(StatusCode::NOT_FOUND, why));
    }
    let person = person.clone();
    Ok(match name.cloned() {
        _ if meant.iter().all(|token| token.state(now()) == TokenState::Revoked) => None,
        Some(token_name) => Some(PoolEvent::OneTokenRevoked { person, token_name }),
        None => Some(PoolEvent::TokenRevoked { person }),
    })
}

pub(super) async fn revoke_token(
    user: Admin,
    shared: State,
    Path(person): Path<Person>,
    Query(revocation): Query<Revocation>,
) -> Answer<Json<TokenList>> {
    let name = revocation.token_name.as_ref();
    shared.pool.decide(user.cause(None), |settings| revocation_of(settings, &person, name)).await?;
    if revocation.unlink {
        let event = PoolEvent::Unlinked { person: person.clone() };
        shared.pool.decide(user.cause(None), |_| Answer::Ok(Some(event.clone()))).await?;
    }
    if revocation.secrets {
        for secret in secret_list(&shared, &person).0.secrets {
            forget(&shared, &user, &person, &secret.name).await?;
        }
    }
    token_list(&shared, None).await
}

fn secret_list(shared: &Shared, person: &Person) -> Json<SecretList> {
    let settings = shared.pool.settings();
    let secrets = settings.profiles.get(person).into_iter().flat_map(|profile| &profile.secrets);
    Json(SecretList {
        secrets: secrets
            .map(|(name, &set_at_ms)| SecretView { name: name.clone(), set_at_ms })
            .collect(),
    })
}

pub(super) async fn secrets(user: Member, shared: State) -> Answer<Json<SecretList>> {
    shared.store.catch_up().await?;
    Ok(secret_list(&shared, user.name()))
}

pub(super) async fn set_secret(
    user: Member,
    shared: State,
    Path(name): Path<SecretName>,
    Given(NewSecret { value }): Given<NewSecret>,
) -> Answer<Json<SecretList>> {
    let others =
        secret_list(&shared, user.name()).0.secrets.into_iter().filter(|other| other.name != name);
    let fault = match value.trim().len() {
        ..MIN_SECRET_BYTES => Some(format!(
            "a value of under {MIN_SECRET_BYTES} bytes cannot be masked; put it in `sandbox.env`"
        )),
        _ if value.len() > MAX_SECRET_BYTES => {
            Some(format!("a secret holds up to {} KiB", MAX_SECRET_BYTES >> 10))
        }
        _ if value.contains('\0') => {
            Some("a variable cannot hold a NUL; encode the value in base64".to_owned())
        }
        _ if others.count() >= MAX_SECRETS => {
            Some(format!("a person may have {MAX_SECRETS} secrets; remove one"))
        }
        _ => unshareable_login(&value).map(str::to_owned),
    };
    if let Some(why) = fault {
        return Err(ApiError::new(StatusCode::BAD_REQUEST, why));
    }
    // First, so that the journal never names a secret which is not there.
    shared.vault.put(user.name(), name.as_str(), &value).await?;
    let event = PoolEvent::SecretSet { person: user.name().clone(), name };
    shared.pool.decide(user.cause(None), |_| Answer::Ok(Some(event.clone()))).await?;
    Ok(secret_list(&shared, user.name()))
}

/// Removing one that is not there is no error, so this is safe to repeat.
pub(super) async fn remove_secret(
    user: Member,
    shared: State,
    Path(name): Path<SecretName>,
) -> Answer<Json<SecretList>> {
    forget(&shared, &user, user.name(), &name).await.map(|()| secret_list(&shared, user.name()))
}

async fn forget(shared: &Shared, actor: &User, person: &Person, name: &SecretName) -> Answer<()> {
    let removed = || PoolEvent::SecretRemoved { person: person.clone(), name: name.clone() };
    let decided = shared.pool.decide(actor.cause(None), |settings| {
        Answer::Ok(if settings.has_secret(person, name.as_str()) { Some(removed()) } else { None })
    });
    decided.await?;
    Ok(shared.vault.remove(person, name.as_str()).await?)
}

pub(super) async fn attempt_secrets(
    Attempt(record): Attempt,
    shared: State,
    Query(query): Query<AttemptSecretsQuery>,
) -> Answer<Json<AttemptSecrets>> {
    let gateways: Vec<_> = query.providers.split(',').filter_map(Provider::named).collect();
    shared.store.catch_up().await?;
    let (owner, mut secrets) = (record.run().spec().metadata.owner(), AttemptSecrets::default());
    for name in shared.personal_secrets(record.run(), &gateways) {
        let value = shared.vault.get(&owner, &name).await?;
        secrets.values.insert(name, value);
    }
    Ok(Json(secrets))
}
