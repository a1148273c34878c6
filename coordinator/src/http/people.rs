//! Routes about people's tokens and secrets.

use std::time::Duration;

use axum::http::StatusCode;
use hexfleet_kernel::{Person, SecretName};
use hexfleet_protocol::api::people::{
    AttemptSecrets, CreatedToken, Identity, MAX_SECRET_BYTES, MIN_SECRET_BYTES, NewSecret,
    NewToken, Revocation, SecretList, SecretView, TokenList, TokenState, unshareable_login,
};
use hexfleet_protocol::now;

use super::access::{Admin, Attempt, Member, User, Viewer};
use super::typed::{Given, Json, Path, Query};
use super::{Answer, ApiError, State};
use crate::pool::PoolEvent;
use crate::{Shared, tokens};

const MAX_SECRETS: usize = 100;

pub(super) async fn me(user: Viewer) -> Json<Identity> {
    Json(user.identity.clone())
}

async fn token_list(shared: &Shared) -> Answer<Json<TokenList>> {
    shared.store.catch_up().await?;
    Ok(Json(TokenList {
        tokens: shared.pool.settings().tokens().map(|token| token.view(now())).collect(),
    }))
}

pub(super) async fn tokens(_: Admin, shared: State) -> Answer<Json<TokenList>> {
    token_list(&shared).await
}

pub(super) async fn create_token(
    user: Admin,
    shared: State,
    Given(new): Given<NewToken>,
) -> Answer<Json<CreatedToken>> {
    let NewToken { name, role, lifetime_ms, request } = new;
    if name == Person::admin() {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "`admin` is the coordinator's own token; choose another name",
        ));
    }
    let identity = Identity {
        name,
        role,
        expires_at_ms: lifetime_ms.map(|life| now() + Duration::from_millis(life)),
    };
    let (token, sha256) = tokens::personal();
    let decided = shared.pool.decide(user.cause(request), |settings| {
        match settings.token_of(&identity.name) {
            Some(earlier)
                if earlier.state(now()) == TokenState::Active
                    && request.is_none_or(|id| earlier.request != Some(id)) =>
            {
                let why = format!(
                    "{0} has a token; to replace it, first `hexfleet token revoke {0}`",
                    identity.name
                );
                Err(ApiError::new(StatusCode::CONFLICT, why))
            }
            _ => Ok(Some(PoolEvent::TokenCreated {
                identity: identity.clone(),
                sha256: sha256.clone(),
            })),
        }
    });
    decided.await.map(|()| Json(CreatedToken { identity, token }))
}

pub(super) async fn revoke_token(
    user: Admin,
    shared: State,
    Path(person): Path<Person>,
    Query(revocation): Query<Revocation>,
) -> Answer<Json<TokenList>> {
    let decided =
        shared.pool.decide(user.cause(None), |settings| match settings.token_of(&person) {
            Some(token) if token.state(now()) == TokenState::Revoked => Ok(None),
            Some(_) => Ok(Some(PoolEvent::TokenRevoked { person: person.clone() })),
            None if person == Person::admin() => Err(ApiError::new(
                StatusCode::CONFLICT,
                "`admin` is the coordinator's own token; change HEXFLEET_ADMIN_TOKEN instead",
            )),
            None => Err(ApiError::new(
                StatusCode::NOT_FOUND,
                format!("{person} has no token; `hexfleet token list` lists them"),
            )),
        });
    decided.await?;
    if revocation.secrets {
        for secret in secret_list(&shared, &person).0.secrets {
            forget(&shared, &user, &person, &secret.name).await?;
        }
    }
    token_list(&shared).await
}

fn secret_list(shared: &Shared, person: &Person) -> Json<SecretList> {
    let settings = shared.pool.settings();
    let secrets = settings.people.get(person).into_iter().flat_map(|profile| &profile.secrets);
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
) -> Answer<Json<AttemptSecrets>> {
    shared.store.catch_up().await?;
    let (owner, mut secrets) = (record.run().spec().metadata.owner(), AttemptSecrets::default());
    for name in shared.personal_secrets(record.run()) {
        let value = shared.vault.get(&owner, &name).await?;
        secrets.values.insert(name, value);
    }
    Ok(Json(secrets))
}
