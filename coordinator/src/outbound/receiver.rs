//! Posts JSON to a URL, signed as Standard Webhooks lays down. No error quotes the URL, which is often a secret.

use std::path::Path;
use std::time::Duration;

use hexfleet_client::authorities;
use hexfleet_kernel::Timestamp;
use hexfleet_protocol::{now, root_cause};
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::RETRY_AFTER;
use reqwest::{ClientBuilder, StatusCode, Url};
use ring::rand::{SystemRandom, generate};
use uuid::Uuid;

use crate::signing::{self, Signer};

const CALL_BOUND: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);

#[derive(Clone)]
pub(super) struct Receiver {
    url: Url,
    signer: Signer,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadReceiver {
    #[error("a webhook's URL must start with https:// or http://")]
    Url,
    #[error("what follows `whsec_` in the webhook's secret must be base64")]
    Secret,
}

/// Why a post was not taken.
#[derive(Debug, thiserror::Error)]
pub(super) enum PostError {
    #[error("{0}")]
    NoAnswer(String),
    #[error("it answered {status}")]
    Answered { status: StatusCode, retry_after: Option<Duration> },
}

impl Receiver {
    /// `secret` is `whsec_` and a key in base64, or else the key itself.
    pub(super) fn new(url: &str, secret: &str) -> Result<Self, BadReceiver> {
        let url = web_url(url).ok_or(BadReceiver::Url)?;
        Ok(Self { url, signer: Signer::new(secret).ok_or(BadReceiver::Secret)? })
    }

    pub(super) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// A post that is sent again has the same `id`.
    pub(super) async fn post(
        &self,
        http: &reqwest::Client,
        id: Uuid,
        body: String,
    ) -> Result<(), PostError> {
        let time = now().0 / 1000;
        let signature = self.signer.sign(&id.to_string(), &time.to_string(), body.as_bytes());
        let request = http
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", id.to_string())
            .header("webhook-timestamp", time)
            .header("webhook-signature", signature);
        let answer = request.body(body).send().await;
        let answer =
            answer.map_err(|error| PostError::NoAnswer(root_cause(&error.without_url())))?;
        if answer.status().is_success() {
            return Ok(());
        }
        let asked = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let retry_after = asked.and_then(|asked| pause_asked_for(asked, now()));
        Err(PostError::Answered { status: answer.status(), retry_after })
    }
}

pub(super) fn web_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub(super) fn new_secret() -> String {
    let key: [u8; 32] = generate(&SystemRandom::new()).expect("the system has randomness").expose();
    signing::secret_of(&key)
}

/// A redirect would take a signed message to a place that nobody has chosen, so none is followed.
pub(super) fn client(authority: Option<&Path>) -> Result<ClientBuilder, String> {
    let http =
        reqwest::Client::builder().timeout(CALL_BOUND).redirect(reqwest::redirect::Policy::none());
    let trusted = authorities(authority).map_err(|error| error.to_string())?;
    Ok(trusted.into_iter().fold(http, ClientBuilder::add_root_certificate))
}

/// It doubles from a second to an hour.
pub(super) fn pause_after(tries: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(tries.saturating_sub(1))).min(LONGEST_PAUSE)
}

/// `Retry-After` holds seconds or a date.
fn pause_asked_for(value: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(Timestamp(date.as_millisecond().try_into().ok()?).since(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let seconds = |value| Some(pause_asked_for(value, Timestamp(60_000))?.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Thu, 01 Jan 1970 00:01:30 GMT"), Some(30));
        assert_eq!(seconds("Thu, 01 Jan 1970 00:00:30 GMT"), Some(0));
        assert_eq!(seconds("soon"), None);
    }

    #[test]
    fn pauses_double_up_to_an_hour() {
        assert_eq!([1, 2, 12, 13, 500].map(|n| pause_after(n).as_secs()), [1, 2, 2048, 3600, 3600]);
    }
}
