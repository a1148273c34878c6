//! Who is looking. Their token stays in a cookie that no script can read, and goes with each call.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use hexfleet_client::Client;
use hexfleet_kernel::Person;
use hexfleet_ops::{Backend, Fleet};
use hexfleet_protocol::api::people::{Identity, Rank};
use hexfleet_protocol::blobs::Hasher;
use maud::html;
use serde::Deserialize;

use super::problem::{Answer, Fields, Form, Problem};
use super::{Board, State, page};
use crate::serve::random_token;

const SESSION: Duration = Duration::days(30);

/// How a token is checked.
pub(crate) enum Door {
    /// By a fleet, whose people each bring their own.
    Shared(Client),
    /// Against the board's own, which is kept in `file`. Whoever has it acts as the user who serves it.
    Private { token: String, file: String, backend: Arc<dyn Backend> },
}

pub(super) struct Visitor {
    backend: Arc<dyn Backend>,
    /// Absent for local runs, where there is only one person.
    pub(super) identity: Option<Identity>,
}

impl Visitor {
    pub(super) fn backend(&self) -> &(dyn Backend + 'static) {
        &*self.backend
    }

    pub(super) fn fleet(&self) -> Option<&Client> {
        self.backend.fleet().ok().map(|fleet| &fleet.client)
    }

    pub(super) fn may_start(&self) -> bool {
        self.identity.as_ref().is_none_or(|identity| identity.role >= Rank::Member)
    }

    pub(super) fn owns(&self, owner: &Person) -> bool {
        self.may_start() && self.identity.as_ref().is_none_or(|identity| identity.name == *owner)
    }

    /// This decides only what is offered. The API decides what is done.
    pub(super) fn may_control(&self, owner: &Person) -> bool {
        self.owns(owner)
            || self.identity.as_ref().is_some_and(|identity| identity.role == Rank::Admin)
    }
}

impl Board {
    /// `address`, with a host of its own in place of plain loopback. Browsers send a host's cookies to all
    /// its ports, so any server that is opened at 127.0.0.1 would otherwise be handed the token.
    pub(crate) fn private_address(address: &str, token: &str) -> String {
        let digest = Hasher::of(format!("host of {token}").as_bytes());
        let host = format!("http://hexfleet-{}.localhost:", &digest.as_str()[..16]);
        address.replace("http://127.0.0.1:", &host)
    }

    /// A link that signs in once, with `token`.
    pub(crate) fn invite(&self, address: &str, token: &str) -> String {
        let code = random_token();
        let link = format!("{}/sign-in?code={code}", Self::private_address(address, token));
        *self.invitation.lock() = Some((code, token.to_owned()));
        link
    }

    async fn admit(&self, token: &str) -> Answer<Visitor> {
        let backend: Arc<dyn Backend> = match &self.door {
            Door::Shared(client) => Arc::new(Fleet::new(client.with_token(token)?, None)),
            Door::Private { token: own, backend, .. } if is_same(token.trim(), own) => {
                Arc::clone(backend)
            }
            Door::Private { .. } => {
                return Err(Problem::new(
                    StatusCode::UNAUTHORIZED,
                    "that is not this board's token",
                ));
            }
        };
        let identity = match backend.fleet() {
            Ok(fleet) => Some(fleet.client.me().await?),
            Err(_) => None,
        };
        Ok(Visitor { backend, identity })
    }

    /// It leads on to `next`.
    fn sign_in_page(&self, why: &str, next: &str) -> Response {
        let body = html! {
            form.card.alone method="post" action="/sign-in" {
                h1 { "Sign in" }
                input type="hidden" name="next" value=(next);
                label { "Token" input type="password" name="token" required autofocus autocomplete="current-password"; }
                p.hint {
                    @match &self.door {
                        Door::Shared(_) => { "An admin makes one with " code { "hexfleet token create NAME --role member" } "." }
                        Door::Private { file, .. } => { "It is in " code { (file) } ". Each start of " code { "hexfleet board" } " also prints a link that signs in once." }
                    }
                }
                p #problem.problem role="alert" { (why) }
                button.primary { "Sign in" }
            }
        };
        (StatusCode::UNAUTHORIZED, page::bare("Sign in", &body)).into_response()
    }

    fn turn_away(&self, problem: Problem, next: &str) -> Response {
        match problem.status {
            StatusCode::UNAUTHORIZED => self.sign_in_page(&problem.why, next),
            _ => problem.into_response(),
        }
    }
}

/// By digests, so that the time taken says nothing of the secret.
fn is_same(given: &str, secret: &str) -> bool {
    Hasher::of(given.as_bytes()) == Hasher::of(secret.as_bytes())
}

/// Browsers share cookies between ports, so each board on a host has its own.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok()?.rsplit_once(':')?.1.parse::<u16>().ok());
    port.map_or("hexfleet".to_owned(), |port| format!("hexfleet-{port}"))
}

fn with_cookie(headers: &HeaderMap, token: &str, life: Duration, next: &str) -> Response {
    let is_secure =
        headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    // Strict would sign out whoever follows a link from a pull request or a chat.
    let cookie = Cookie::build((cookie_name(headers), token))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_secure)
        .max_age(life);
    ([(SET_COOKIE, cookie.build().encoded().to_string())], Redirect::to(next)).into_response()
}

impl FromRequestParts<Arc<Board>> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, board: &Arc<Board>) -> Result<Self, Response> {
        let next = match parts.uri.path_and_query() {
            Some(here) if parts.method.is_safe() => here.as_str(),
            Some(_) | None => "/",
        };
        let name = cookie_name(&parts.headers);
        let lines = parts.headers.get_all(COOKIE).into_iter().filter_map(|line| line.to_str().ok());
        let cookie = lines
            .flat_map(Cookie::split_parse_encoded)
            .flatten()
            .find(|cookie| cookie.name() == name);
        let token = cookie.ok_or_else(|| board.sign_in_page("", next))?.value().to_owned();
        board.admit(&token).await.map_err(|problem| board.turn_away(problem, next))
    }
}

#[derive(Deserialize)]
pub(super) struct Invitation {
    code: Option<String>,
}

pub(super) async fn accept_invitation(
    board: State,
    headers: HeaderMap,
    visitor: Result<Visitor, Response>,
    Fields(Invitation { code }): Fields<Invitation>,
) -> Response {
    let Some(code) = code else { return board.sign_in_page("", "/") };
    match board.invitation.lock().take_if(|(own, _)| is_same(&code, own)) {
        Some((_, token)) => with_cookie(&headers, &token, SESSION, "/"),
        None if visitor.is_ok() => Redirect::to("/").into_response(),
        None => board.sign_in_page("That link has been used, or is from an earlier start.", "/"),
    }
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    #[serde(default)]
    token: String,
    #[serde(default)]
    next: String,
}

pub(super) async fn sign_in(
    board: State,
    headers: HeaderMap,
    Form(SignIn { token, next }): Form<SignIn>,
) -> Response {
    // To a browser, `//host` and `/\host` are other sites.
    let is_ours = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let next = if is_ours { &next } else { "/" };
    match board.admit(&token).await {
        Ok(_) => with_cookie(&headers, token.trim(), SESSION, next),
        Err(problem) => board.turn_away(problem, next),
    }
}

pub(super) async fn sign_out(headers: HeaderMap) -> Response {
    with_cookie(&headers, "", Duration::ZERO, "/")
}
