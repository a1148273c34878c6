//! `login` and `logout`.

use std::time::{Duration, Instant};

use hexfleet_client::{Client, Server, retry_read};
use hexfleet_protocol::api::sign_in::{LoginRequest, TOKEN_PREFIX};
use hexfleet_protocol::blobs::Hasher;
use serde_json::json;

use super::Context;
use super::secrets::{ask_for_secret, given_secret};
use crate::args::LoginArgs;
use crate::console;
use crate::error::{Result, refuse};
use crate::login::{Endpoint, Login, Logins};
use crate::serve::random_token;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const APPROVAL_BOUND: Duration = Duration::from_secs(10 * 60);

pub(super) async fn login(context: &Context, args: LoginArgs) -> Result<()> {
    let ca = context.ca.as_ref().map(std::path::absolute).transpose()?;
    let client = Endpoint { server: args.url, ca: ca.clone() }.anonymous()?;
    let server = client.server().to_string();
    client.health().await?;
    let options = client.sign_in_options().await?;
    let given = if args.browser { None } else { given_secret("the token", "HEXFLEET_TOKEN")? };
    let is_approved =
        given.is_none() && (args.browser || (options.single_sign_on && !args.with_token));
    let token = match given {
        Some(token) => token,
        None if is_approved => {
            let signs_on = options.single_sign_on && !args.browser;
            approved_token(&client, options.public_url, signs_on).await?
        }
        None => ask_for_secret("the token", "HEXFLEET_TOKEN")?,
    };
    let me = client.with_token(&token)?.me().await?;
    if client.server().is_exposed() {
        console::warning("this address has no TLS, so the token crosses the network as plain text");
    }
    let mut logins = Logins::read()?;
    let ca = ca.or_else(|| logins.fleets.remove(&server)?.ca);
    logins.fleets.insert(server.clone(), Login { token, ca, is_approved });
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

/// Makes a token up, and waits until its person has approved its digest on the board. So the browser
/// may be on any machine, and never sees the token. With `signs_on`, the link leads through the identity
/// provider, so that the login has the person's present groups and a whole lifetime.
async fn approved_token(
    client: &Client,
    public_url: Option<String>,
    signs_on: bool,
) -> Result<String> {
    let token = format!("{TOKEN_PREFIX}{}", random_token());
    let host = rustix::system::uname().nodename().to_string_lossy().parse();
    let machine = host.or_else(|_| "terminal".parse()).unwrap_or_default();
    let request = LoginRequest { sha256: Hasher::of(token.as_bytes()), machine };
    let servers = client.server().to_string();
    let board = public_url.as_deref().or(servers.split(',').next()).unwrap_or_default();
    let mut page = format!("/login?machine={}&sha256={}", request.machine, request.sha256);
    if signs_on {
        let query =
            serde_urlencoded::to_string([("next", &page)]).expect("any text can be encoded");
        page = format!("/sign-in/begin?{query}");
    }
    console::progress(format!(
        "Open this link in a browser, and approve the login with the code {}:\n  {board}{page}",
        request.code(),
    ));
    let began = Instant::now();
    while !retry_read(|| client.login_state(&request)).await?.approved {
        if began.elapsed() > APPROVAL_BOUND {
            return refuse(
                "nobody has approved the login in 10 minutes; run `hexfleet login` again, or give --with-token",
            );
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(token)
}

pub(super) async fn logout(context: &Context, url: Option<String>) -> Result<()> {
    let mut logins = Logins::read()?;
    let named = url.or(context.server.as_ref().map(|endpoint| endpoint.server.clone()));
    let server = named.map(|url| url.parse::<Server>()).transpose()?;
    let forgotten =
        server.and_then(|server| Some((logins.fleets.remove(&server.to_string())?, server)));
    let (mut name, mut is_revoked) = (None, false);
    if let Some((login, server)) = forgotten {
        let server_name = name.insert(server.to_string());
        logins.default.take_if(|default| default == server_name);
        logins.write()?;
        // Nobody else has a copy of such a token, so it has no more use.
        if login.is_approved {
            let revoke = async {
                Client::trusting(server, login.ca.as_deref())?
                    .with_token(&login.token)?
                    .sign_out()
                    .await
            };
            is_revoked = revoke.await.inspect_err(|error| console::warning(error)).is_ok();
        }
    }
    match name {
        _ if context.json => console::json(&json!({ "server": name, "revoked": is_revoked })),
        Some(server) if is_revoked => {
            console::line(format!("Logged out of {server}, and revoked the token."))
        }
        Some(server) => console::line(format!(
            "Forgot the token for {server}. It stays valid until it expires or is revoked."
        )),
        None => console::line("You are not logged in there."),
    }
    Ok(())
}
