//! `login`, `logout`, `token` and `secret`.

use std::io::{self, IsTerminal};

use hexfleet_client::{Server, retry_read, retry_write};
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::{SecretName, Timestamp, text};
use hexfleet_ops::project::UserFile;
use hexfleet_protocol::api::people::{
    MAX_SECRET_BYTES, NewSecret, NewToken, Revocation, TokenState, TokenView,
};
use serde_json::json;
use uuid::Uuid;

use super::Context;
use crate::args::{SecretVerb, TokenVerb};
use crate::console;
use crate::error::{Error, Result, refuse};
use crate::login::{Endpoint, Login, Logins, variable};
use crate::render::{ago, table};

/// Reads from stdin, a variable or the terminal. It never takes an argument, which `ps` and the shell's history would show.
fn read_secret(what: &str, variable_name: &str) -> Result<String> {
    let is_terminal = io::stdin().is_terminal();
    let piped = if is_terminal {
        String::new()
    } else {
        UserFile::read(io::stdin(), "stdin", 16 * MAX_SECRET_BYTES)?.text()?
    };
    let value = match variable(variable_name) {
        _ if !piped.trim().is_empty() => piped,
        Some(value) => {
            console::progress(format!("Taking {what} from the variable {variable_name}."));
            value
        }
        None if is_terminal => rpassword::prompt_password(format!("Paste {what}: "))?,
        None => return refuse(format!("{what} is missing; pipe it in, or set {variable_name}")),
    };
    // A file of several lines, such as a key, may need its last line end.
    Ok(if value.trim().contains('\n') { value } else { value.trim().to_owned() })
}

fn expiry(at: Option<Timestamp>) -> String {
    at.map_or("never".to_owned(), |at| at.to_string())
}

pub(super) async fn login(context: &Context, url: String) -> Result<()> {
    let ca = context.ca.as_ref().map(std::path::absolute).transpose()?;
    let client = Endpoint { server: url, ca: ca.clone() }.anonymous()?;
    let server = client.server().to_string();
    client.health().await?;
    let token = read_secret("the token", "HEXFLEET_TOKEN")?;
    let me = client.with_token(&token)?.me().await?;
    if client.server().is_exposed() {
        console::warning("this address has no TLS, so the token crosses the network as plain text");
    }
    let mut logins = Logins::read()?;
    let ca = ca.or_else(|| logins.fleets.remove(&server)?.ca);
    logins.fleets.insert(server.clone(), Login { token, ca });
    logins.default = Some(server.clone());
    let path = logins.write()?;
    if context.json {
        console::json(
            &json!({ "server": server, "name": me.name, "role": me.role, "expires_at_ms": me.expires_at_ms }),
        );
    } else {
        let (name, role, path) = (me.name, me.role, path.display());
        console::line(format!("Logged in to {server} as {name} ({role}). The token is in {path}."));
        console::line("Verbs now use this fleet, unless you give --local or `hexfleet logout`.");
    }
    Ok(())
}

pub(super) fn logout(context: &Context, url: Option<String>) -> Result<()> {
    let mut logins = Logins::read()?;
    let named = url.or(context.server.as_ref().map(|endpoint| endpoint.server.clone()));
    let server =
        named.map(|url| url.parse::<Server>()).transpose()?.map(|server| server.to_string());
    let mut forgotten = None;
    if let Some(server) = server
        && logins.fleets.remove(&server).is_some()
    {
        logins.default.take_if(|default| *default == server);
        logins.write()?;
        forgotten = Some(server);
    }
    if context.json {
        console::json(&json!({ "server": forgotten }));
    } else if let Some(server) = forgotten {
        console::line(format!(
            "Forgot the token for {server}. It stays valid until it expires or is revoked."
        ));
    } else {
        console::line("You are not logged in there.");
    }
    Ok(())
}

pub(super) async fn token(context: &Context, verb: TokenVerb) -> Result<()> {
    let client = context.fleet()?.client;
    let (list, said) = match verb {
        TokenVerb::Create { name, role, expires } => {
            let lifetime_ms = expires.0.map(|life| life.as_millis().try_into().unwrap_or(u64::MAX));
            let new = NewToken { name, role, lifetime_ms, request: Some(Uuid::new_v4()) };
            let created = retry_write(|| client.create_token(&new)).await?;
            if context.json {
                console::json(&created)
            } else {
                console::line(&created.token)
            }
            let (name, expiry, server) =
                (new.name, expiry(created.identity.expires_at_ms), client.server());
            console::progress(format!(
                "That is the token of {name} ({role}, expires {expiry}), shown only now. To use it: hexfleet login {server}"
            ));
            return Ok(());
        }
        TokenVerb::List => (retry_read(|| client.tokens()).await?, None),
        TokenVerb::Revoke { name, secrets } => {
            let list = retry_write(|| client.revoke_token(&name, Revocation { secrets })).await?;
            let fate = if secrets { "are removed" } else { "stay, unless you add --secrets" };
            let said = format!(
                "The token of {name} is revoked. Their runs go on, and their secrets {fate}."
            );
            (list, Some(said))
        }
    };
    let row = |TokenView { identity, state, created_at_ms, created_by }: &TokenView| {
        let state = match state {
            TokenState::Active => "active",
            TokenState::Expired => "expired",
            TokenState::Revoked => "revoked",
        };
        [
            identity.name.to_string(),
            identity.role.to_string(),
            state.to_owned(),
            expiry(identity.expires_at_ms),
            format!("{} by {created_by}", ago(*created_at_ms)),
        ]
    };
    match said {
        _ if context.json => console::json(&list),
        Some(said) => console::line(said),
        None if list.tokens.is_empty() => {
            console::line("No tokens yet. Make one with `hexfleet token create NAME`.")
        }
        None => table(["NAME", "ROLE", "STATE", "EXPIRES", "CREATED"], list.tokens.iter().map(row)),
    }
    Ok(())
}

pub(super) async fn secret(context: &Context, verb: SecretVerb) -> Result<()> {
    let client = context.fleet()?.client;
    let (list, said) = match verb {
        SecretVerb::List => (retry_read(|| client.secrets()).await?, None),
        SecretVerb::Set { name } => {
            if name.contains('=') {
                return refuse(
                    "give the name alone, and the value on stdin; the shell's history now holds that value",
                );
            }
            let name: SecretName = name.parse().or_else(|error| refuse(format!("{error}")))?;
            let new = NewSecret { value: read_secret("the value", name.as_str())? };
            let list = retry_write(|| client.set_secret(&name, &new))
                .await
                .map_err(|error| Error::from(error).doing("store", name.as_str()))?;
            let mut open = retry_read(|| client.runners()).await?.runners;
            open.retain(|runner| runner.executor == "process");
            if !open.is_empty() {
                let names = text::some_of(open.iter().map(|runner| &runner.name));
                console::warning(format!(
                    "attempts on {names} are not confined, so there others' can read what yours are given"
                ));
            }
            (list, Some(format!("Stored {name}. {}", who_gets(name.as_str()))))
        }
        SecretVerb::Remove { name } => {
            let own = retry_read(|| client.secrets()).await?.secrets;
            if !own.iter().any(|secret| secret.name == name) {
                return refuse(format!(
                    "you have no secret {name}; `hexfleet secret list` lists yours"
                ));
            }
            (retry_write(|| client.remove_secret(&name)).await?, Some(format!("Removed {name}.")))
        }
    };
    match said {
        _ if context.json => console::json(&list),
        Some(said) => console::line(said),
        None if list.secrets.is_empty() => {
            console::line("You have no secrets here. Store one with `hexfleet secret set NAME`.")
        }
        None => table(
            ["NAME", "SET"],
            list.secrets.iter().map(|secret| [secret.name.to_string(), ago(secret.set_at_ms)]),
        ),
    }
    Ok(())
}

fn who_gets(name: &str) -> String {
    let takes_it = |kind: &&WorkerKind| kind.credentials().contains(&name);
    let agents = text::some_of(WorkerKind::AGENT_CLIS.iter().filter(takes_it));
    if name == Remote::CREDENTIALS {
        "Your clones log in with it.".to_owned()
    } else if let Some(cloud) =
        WorkerKind::Claude.profile().clouds.iter().find(|cloud| cloud.credentials.contains(&name))
    {
        format!(
            "Your attempts with claude log in with it where {} is on, and others get it by name.",
            cloud.switch
        )
    } else if agents.is_empty() {
        "Your attempts get it where `secrets` or `credentials` names it.".to_owned()
    } else {
        format!("Your attempts with {agents} log in with it, and not with a runner's.")
    }
}
