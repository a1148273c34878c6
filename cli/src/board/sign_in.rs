//! The ways in and out: a token, a link that works once, and single sign-on.

use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use hexfleet_protocol::api::sign_in::{SignOnBegun, SignOnReturn};
use hexfleet_protocol::blobs::Hasher;
use maud::html;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::address::link;
use super::cookies::Jar;
use super::door::is_same;
use super::problem::{Answer, Fields, Form, Problem};
use super::session::Visitor;
use super::widgets::with_query;
use super::{Board, Door, State, page};
use crate::serve::random_token;

/// Where an identity provider sends the browser back to.
pub(crate) const CALLBACK_PATH: &str = "/sign-in/callback";

impl Board {
    /// `address`, with a host of its own in place of plain loopback. Browsers send a host's cookies to all
    /// its ports, so any server that is opened at 127.0.0.1 would otherwise be handed the session.
    pub(crate) fn private_address(address: &str, token: &str) -> String {
        let digest = Hasher::of(format!("host of {token}").as_bytes());
        let host = format!("http://hexfleet-{}.localhost:", &digest.as_str()[..16]);
        address.replace("http://127.0.0.1:", &host)
    }

    /// A link that signs in once, with `token`.
    pub(crate) fn invite(&self, address: &str, token: &str) -> String {
        let code = random_token();
        let invitation =
            format!("{}{}?code={code}", Self::private_address(address, token), link("/sign-in"));
        *self.invitation.lock() = Some((code, token.to_owned()));
        invitation
    }

    /// It leads on to `next`.
    pub(super) async fn sign_in_page(&self, why: &str, next: &str) -> Response {
        let options = match &self.door {
            Door::Shared(client) => client.sign_in_options().await.unwrap_or_default(),
            Door::Private(_) => Default::default(),
        };
        // The provider sends the browser back to the public address, so its ticket must be kept for that.
        let sign_on = options.public_url.filter(|_| options.single_sign_on).map(|url| {
            with_query(&format!("{url}/sign-in/begin"), &Onward { next: next.to_owned() })
        });
        let body = html! {
            form.card.alone method="post" action=(link("/sign-in")) {
                h1 { "Sign in" }
                @if let Some(url) = &sign_on {
                    a.button.primary href=(url) autofocus { "Use single sign-on" }
                    p.hint { "Or sign in with a token:" }
                }
                input type="hidden" name="next" value=(next);
                label { "Token" input type="password" name="token" required autofocus[sign_on.is_none()] autocomplete="current-password"; }
                p.hint {
                    @match &self.door {
                        Door::Shared(_) => { "An admin makes one with " code { "hexfleet token create NAME --role member" } "." }
                        Door::Private(door) => { "It is in " code { (door.file.display()) } ". Each start of " code { "hexfleet board" } " also prints a link that signs in once." }
                    }
                }
                p #problem.problem role="alert" { (why) }
                button.primary[sign_on.is_none()] { "Sign in" }
            }
        };
        (StatusCode::UNAUTHORIZED, page::bare("Sign in", &body)).into_response()
    }

    pub(super) async fn turn_away(&self, problem: Problem, next: &str) -> Response {
        match problem.status {
            StatusCode::UNAUTHORIZED => self.sign_in_page(&problem.why, next).await,
            _ => problem.into_response(),
        }
    }

    async fn enter(&self, headers: &HeaderMap, token: &str, next: &str) -> Response {
        match self.door.open_session(token).await {
            Ok(session) => signed_in(headers, &session, next),
            Err(problem) => self.turn_away(problem, next).await,
        }
    }
}

/// Keeps `session`, and goes on to `next` if that is a page of ours.
pub(super) fn signed_in(headers: &HeaderMap, session: &str, next: &str) -> Response {
    // To a browser, `//host` and `/\host` are other sites.
    let is_ours = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let onward = Redirect::to(&link(if is_ours { next } else { "/" }));
    ([Jar::Session.set(headers, session)], onward).into_response()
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
    let Some(code) = code else { return board.sign_in_page("", "/").await };
    let invitation = board.invitation.lock().take_if(|(own, _)| is_same(&code, own));
    match invitation {
        Some((_, token)) => board.enter(&headers, &token, "/").await,
        None if visitor.is_ok() => Redirect::to(&link("/")).into_response(),
        None => {
            board.sign_in_page("That link has been used, or is from an earlier start.", "/").await
        }
    }
}

#[derive(Deserialize)]
pub(super) struct WithToken {
    #[serde(default)]
    token: String,
    #[serde(default)]
    next: String,
}

pub(super) async fn with_token(
    board: State,
    headers: HeaderMap,
    Form(form): Form<WithToken>,
) -> Response {
    board.enter(&headers, &form.token, &form.next).await
}

#[derive(Serialize, Deserialize)]
pub(super) struct Onward {
    #[serde(default)]
    next: String,
}

/// A sign-on that a browser has begun. Its cookie lists these, newest first, since each tab may have one.
#[derive(Serialize, Deserialize)]
struct UnderWay {
    state: String,
    ticket: String,
    next: String,
}

impl UnderWay {
    /// With their addresses, more might not fit in a cookie.
    const MAX_KEPT: usize = 4;

    fn all_in(headers: &HeaderMap) -> Vec<Self> {
        serde_json::from_str(&Jar::SignOn.get(headers).unwrap_or_default()).unwrap_or_default()
    }

    fn keep(all: &[Self], headers: &HeaderMap) -> (HeaderName, String) {
        let listed = if all.is_empty() { String::new() } else { json!(all).to_string() };
        Jar::SignOn.set(headers, &listed)
    }
}

pub(super) async fn begin_sign_on(
    board: State,
    headers: HeaderMap,
    Fields(Onward { next }): Fields<Onward>,
) -> Answer<Response> {
    Ok(match board.door.fleet()?.begin_sign_on().await {
        Ok(SignOnBegun { url, state, ticket }) => {
            let mut all = UnderWay::all_in(&headers);
            all.insert(0, UnderWay { state, ticket, next });
            all.truncate(UnderWay::MAX_KEPT);
            ([UnderWay::keep(&all, &headers)], Redirect::to(&url)).into_response()
        }
        Err(error) => board.sign_in_page(&error.to_string(), &next).await,
    })
}

pub(super) async fn finish_sign_on(
    board: State,
    headers: HeaderMap,
    Fields(back): Fields<SignOnReturn>,
) -> Answer<Response> {
    let (own, others): (Vec<_>, Vec<_>) = UnderWay::all_in(&headers)
        .into_iter()
        .partition(|begun| back.state.as_ref() == Some(&begun.state));
    let own = own.first().or(others.first());
    let signed_in_with = Jar::Session.get(&headers);
    let back =
        SignOnReturn { ticket: own.map(|begun| begun.ticket.clone()), signed_in_with, ..back };
    let next = own.map_or("/", |begun| &begun.next);
    Ok(match board.door.fleet()?.finish_sign_on(&back).await {
        Ok(session) => {
            let forgotten = AppendHeaders([UnderWay::keep(&others, &headers)]);
            (forgotten, signed_in(&headers, &session.token, next)).into_response()
        }
        Err(error) => board.sign_in_page(&error.to_string(), next).await,
    })
}

pub(super) async fn sign_out(board: State, headers: HeaderMap) -> Answer<Response> {
    if let Some(session) = Jar::Session.get(&headers) {
        board.door.close_session(&session).await?;
    }
    Ok(signed_in(&headers, "", "/"))
}
