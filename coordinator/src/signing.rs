//! Signatures as Standard Webhooks lays them down, for the webhooks that hexfleet sends and those that it takes.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac::{self, HMAC_SHA256, Key};

const SECRET_PREFIX: &str = "whsec_";
/// A sender gives one for each secret while it changes over.
const MAX_SIGNATURES: usize = 4;

pub(crate) fn secret_of(key: &[u8]) -> String {
    format!("{SECRET_PREFIX}{}", BASE64_STANDARD.encode(key))
}

#[derive(Clone)]
pub(crate) struct Signer(Key);

impl Signer {
    /// `secret` is `whsec_` and a key in base64, or else the key itself. Absent if that is no base64.
    pub(crate) fn new(secret: &str) -> Option<Self> {
        let key = match secret.trim().strip_prefix(SECRET_PREFIX) {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok()?,
            None => secret.trim().into(),
        };
        Some(Self(Key::new(HMAC_SHA256, &key)))
    }

    /// The value of the header `webhook-signature`.
    pub(crate) fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> String {
        format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&self.0, &content(id, timestamp, body))))
    }

    /// Whether any signature in such a header is this key's.
    pub(crate) fn has_signed(&self, id: &str, timestamp: &str, body: &[u8], header: &str) -> bool {
        let content = content(id, timestamp, body);
        let tags = header
            .split(' ')
            .filter_map(|one| BASE64_STANDARD.decode(one.strip_prefix("v1,")?).ok());
        tags.take(MAX_SIGNATURES).any(|tag| hmac::verify(&self.0, &content, &tag).is_ok())
    }
}

fn content(id: &str, timestamp: &str, body: &[u8]) -> Vec<u8> {
    [format!("{id}.{timestamp}.").as_bytes(), body].concat()
}
