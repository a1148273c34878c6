//! A sender of webhooks, as an alerting service would be.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac::{self, HMAC_SHA256, Key};
use serde_json::Value;

use super::{block_on, http, text};

#[derive(Clone)]
pub(crate) struct Hook {
    pub(crate) path: String,
    pub(crate) secret: String,
}

impl Hook {
    /// `trigger` is what `trigger set` has printed for a new trigger.
    pub(crate) fn of(trigger: &Value) -> Self {
        let path = format!("/v1/hooks/{}", text(&trigger["name"]));
        assert!(text(&trigger["webhook_url"]).ends_with(&path), "{trigger:#}");
        Self { path, secret: text(&trigger["webhook_secret"]).to_owned() }
    }

    /// It was signed `age` seconds ago.
    pub(crate) fn request(
        &self,
        server: &str,
        id: &str,
        age: u64,
        body: String,
    ) -> reqwest::RequestBuilder {
        let key = BASE64_STANDARD.decode(self.secret.strip_prefix("whsec_").unwrap()).unwrap();
        let time = hexfleet_protocol::now().0 / 1000 - age;
        let tag =
            hmac::sign(&Key::new(HMAC_SHA256, &key), format!("{id}.{time}.{body}").as_bytes());
        // A pooled connection would belong to a runtime that another thread may be ending.
        let post = http().post(format!("{server}{}", self.path)).header("webhook-id", id);
        post.header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag)))
            .body(body)
    }

    /// The answer's status and body. Absent if there was no answer.
    pub(crate) async fn answer_to(request: reqwest::RequestBuilder) -> Option<(u16, Value)> {
        let answer = request.send().await.ok()?;
        Some((answer.status().as_u16(), answer.json().await.ok()?))
    }

    /// Returns what has become of the event.
    #[track_caller]
    pub(crate) fn send(&self, server: &str, id: &str, body: &Value) -> Value {
        let (status, mut receipt) =
            block_on(Self::answer_to(self.request(server, id, 0, body.to_string()))).unwrap();
        assert_eq!(status, 202, "{receipt}");
        receipt["event"].take()
    }
}
