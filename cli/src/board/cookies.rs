//! The board's cookies. No script can read them.

use axum::http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};

use super::address::public_url;

#[derive(Clone, Copy)]
pub(super) enum Jar {
    Session,
    /// The single sign-ons that are under way.
    SignOn,
}

impl Jar {
    /// Browsers share cookies between ports, so each board on a host has its own.
    fn name(self, headers: &HeaderMap) -> String {
        let start = match self {
            Self::Session => "hexfleet",
            Self::SignOn => "hexfleet-sign-on",
        };
        let port = host(headers).and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
        port.map_or(start.to_owned(), |port| format!("{start}-{port}"))
    }

    pub(super) fn get(self, headers: &HeaderMap) -> Option<String> {
        let name = self.name(headers);
        let lines = headers.get_all(COOKIE).into_iter().filter_map(|line| line.to_str().ok());
        let mut cookies = lines.flat_map(Cookie::split_parse_encoded).flatten();
        cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// The header that stores `value`. An empty one removes the cookie.
    pub(super) fn set(self, headers: &HeaderMap, value: &str) -> (HeaderName, String) {
        let life = match self {
            _ if value.is_empty() => Duration::ZERO,
            Self::Session => Duration::days(30),
            // Longer than its ticket, so that a slow person is told what has happened.
            Self::SignOn => Duration::days(1),
        };
        let origin = headers.get(ORIGIN).and_then(|origin| origin.to_str().ok().map(str::to_owned));
        let origin = origin.or(public_url().map(|url| url.origin()));
        let prefix = public_url().map(|url| url.prefix()).filter(|prefix| !prefix.is_empty());
        // Strict would sign out whoever follows a link from a pull request or a chat.
        let cookie = Cookie::build((self.name(headers), value))
            .path(prefix.unwrap_or("/"))
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(origin.is_some_and(|origin| origin.starts_with("https:")))
            .max_age(life);
        (SET_COOKIE, cookie.build().encoded().to_string())
    }
}

fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(HOST)?.to_str().ok()
}
