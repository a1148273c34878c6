//! Routes by which people manage their own tokens, without an admin.

use std::time::Duration;

use axum::http::StatusCode;
use hexfleet_kernel::{BlobId, Person, TokenName};
use hexfleet_protocol::api::people::{CreatedToken, Identity, NewOwnToken, Rank, TokenList};
use hexfleet_protocol::api::sign_in::TOKEN_PREFIX;
use hexfleet_protocol::now;

use super::access::{User, Viewer, forbidden};
use super::people::{check_has_room, revocation_of, token_list};
use super::typed::{Given, Json, Path};
use super::{Answer, ApiError, State};
use crate::pool::{Issued, PoolEvent, Source, TokenKind};
use crate::{Shared, tokens};

impl User {
    /// Something new for the user, which gives no more than what they have come with, and ends with that.
    pub(super) fn derive(
        &self,
        kind: TokenKind,
        token_name: TokenName,
        sha256: BlobId,
        role: Rank,
        lifetime: Option<Duration>,
        shared: &Shared,
    ) -> Answer<Issued> {
        if shared.pool.settings().people.get(self.name()).is_some_and(|account| account.is_service)
        {
            return Err(forbidden("a service account cannot sign in or make tokens; ask an admin"));
        }
        if *self.name() == Person::admin() && kind != TokenKind::Session {
            return Err(forbidden(
                "`admin` is the coordinator's own token, and has no others; make a person's with `hexfleet token create NAME`",
            ));
        }
        shared.throttle.admit_new_token(self.name())?;
        let source = match &self.issued {
            None => Source { parent: Some(shared.tokens.admin_digest()), ..Source::default() },
            Some(session) if session.kind == TokenKind::Session => {
                Source { session: Some(session.sha256.clone()), ..session.source.clone() }
            }
            Some(token) => Source { parent: Some(token.sha256.clone()), ..token.source.clone() },
        };
        let ends = lifetime.map(|life| now() + life).into_iter().chain(self.identity.expires_at_ms);
        let identity = Identity {
            name: self.name().clone(),
            role: role.min(self.identity.role),
            expires_at_ms: ends.min(),
        };
        Ok(Issued { identity, token_name, sha256, kind, source })
    }
}

pub(super) async fn list(user: Viewer, shared: State) -> Answer<Json<TokenList>> {
    token_list(&shared, Some(user.name())).await
}

pub(super) async fn create(
    user: Viewer,
    shared: State,
    Given(new): Given<NewOwnToken>,
) -> Answer<Json<CreatedToken>> {
    let (token, sha256) = tokens::personal(TOKEN_PREFIX);
    let lifetime = new.lifetime_ms.map(Duration::from_millis);
    let issued =
        user.derive(TokenKind::Token, new.token_name, sha256, new.role, lifetime, &shared)?;
    let decided = shared.pool.decide(user.cause(new.request), |settings| {
        check_has_room(settings, &issued, new.request)?;
        Answer::Ok(Some(PoolEvent::TokenIssued {
            issued: issued.clone(),
            is_service: false,
            groups: None,
        }))
    });
    decided.await.map(|()| Json(CreatedToken { identity: issued.identity, token }))
}

pub(super) async fn revoke(
    user: Viewer,
    shared: State,
    Path(name): Path<TokenName>,
) -> Answer<Json<TokenList>> {
    let decided = shared.pool.decide(user.cause(None), |settings| {
        let token = settings.people.get(user.name()).and_then(|account| account.token(&name));
        // A token that only reads is handed out more freely than the one that made it.
        if token.is_some_and(|token| token.issued.identity.role > user.identity.role) {
            let why = format!("{name} has a higher role than the token in use; revoke it with itself, or ask an admin");
            return Err(ApiError::new(StatusCode::FORBIDDEN, why));
        }
        revocation_of(settings, user.name(), Some(&name))
    });
    decided.await?;
    token_list(&shared, Some(user.name())).await
}
