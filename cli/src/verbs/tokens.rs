//! `token`.

use hexfleet_client::{Client, retry_read, retry_write};
use hexfleet_kernel::{Timestamp, text};
use hexfleet_protocol::api::people::{
    CreatedToken, NewOwnToken, NewToken, Rank, Revocation, TokenList, TokenState, TokenView,
};
use uuid::Uuid;

use super::Context;
use crate::args::TokenVerb;
use crate::console;
use crate::error::Result;
use crate::render::{ago, table};

pub(super) async fn token(context: &Context, verb: TokenVerb) -> Result<()> {
    let client = context.fleet()?.client;
    let me = retry_read(|| client.me()).await?;
    // Someone who is no admin may still write their own name.
    let is_own = |name: &Option<_>| {
        name.as_ref().is_none_or(|name| *name == me.name && me.role < Rank::Admin)
    };
    let (list, said) = match verb {
        TokenVerb::Create { name, token_name, role, expires, service, groups } => {
            let lifetime_ms = expires.0.map(|life| life.as_millis().try_into().unwrap_or(u64::MAX));
            let request = Some(Uuid::new_v4());
            let created = match token_name {
                Some(token_name) if is_own(&name) && !service && groups.is_none() => {
                    let new = NewOwnToken { token_name, role, lifetime_ms, request };
                    retry_write(|| client.create_own_token(&new)).await?
                }
                token_name => {
                    let (name, groups) = (
                        name.unwrap_or(me.name),
                        groups.map(|lists| lists.into_iter().flatten().collect()),
                    );
                    let new =
                        NewToken { name, role, lifetime_ms, request, token_name, service, groups };
                    retry_write(|| client.create_token(&new)).await?
                }
            };
            show_new(context, &client, &created);
            return Ok(());
        }
        TokenVerb::List if me.role == Rank::Admin => (retry_read(|| client.tokens()).await?, None),
        TokenVerb::List => (retry_read(|| client.own_tokens()).await?, None),
        TokenVerb::Revoke { name, token_name: Some(own), secrets: false, unlink: false }
            if is_own(&name) =>
        {
            let list = retry_write(|| client.revoke_own_token(&own)).await?;
            (list, Some(format!("Your token {own} is revoked, with all that were made with it.")))
        }
        TokenVerb::Revoke { name, token_name, secrets, unlink } => {
            let (name, revocation) =
                (name.unwrap_or(me.name), Revocation { secrets, token_name, unlink });
            let list = retry_write(|| client.revoke_token(&name, &revocation)).await?;
            let fate = if secrets { "are removed" } else { "stay, unless you add --secrets" };
            let what = match &revocation.token_name {
                Some(one) => {
                    format!("The token {one} of {name} is revoked, with all that were made with it")
                }
                None => format!("All tokens and sessions of {name} are revoked"),
            };
            let next = if unlink {
                " The next single sign-on under that name gets the account."
            } else {
                ""
            };
            (list, Some(format!("{what}. Their runs go on, and their secrets {fate}.{next}")))
        }
    };
    match said {
        _ if context.json => console::json(&list),
        Some(said) => console::line(said),
        None => show(&list),
    }
    Ok(())
}

fn expiry(at: Option<Timestamp>) -> String {
    at.map_or("never".to_owned(), |at| at.to_string())
}

fn show_new(context: &Context, client: &Client, created: &CreatedToken) {
    if context.json {
        console::json(created)
    } else {
        console::line(&created.token)
    }
    let (name, role, expiry) =
        (&created.identity.name, created.identity.role, expiry(created.identity.expires_at_ms));
    console::progress(format!(
        "That is the token of {name} ({role}, expires {expiry}), shown only now. To use it: hexfleet login {}",
        client.server()
    ));
}

fn show(list: &TokenList) {
    if list.tokens.is_empty() && list.sessions.is_empty() {
        return console::line("No tokens yet. Make one with `hexfleet token create NAME`.");
    }
    let row = |token: &TokenView| {
        let state = match token.state {
            TokenState::Active => "active",
            TokenState::Expired => "expired",
            TokenState::Revoked => "revoked",
        };
        [
            format!("{}{}", token.identity.name, if token.service { " (service)" } else { "" }),
            token.identity.role.to_string(),
            state.to_owned(),
            expiry(token.identity.expires_at_ms),
            format!("{} by {}", ago(token.created_at_ms), token.created_by),
            token.token_name.to_string(),
            text::some_of(&token.groups),
        ]
    };
    let rows = list.tokens.iter().chain(&list.sessions).map(row);
    table(["NAME", "ROLE", "STATE", "EXPIRES", "CREATED", "TOKEN", "GROUPS"], rows);
}
