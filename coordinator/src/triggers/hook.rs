//! Whether a request to a trigger's URL is signed with its secret, as Standard Webhooks lays down.

use std::time::Duration;

use axum::http::HeaderMap;
use hexfleet_kernel::Timestamp;

use super::Definition;
use crate::Shared;
use crate::signing::{self, Signer};

const TOLERANCE: Duration = Duration::from_secs(5 * 60);
const MAX_ID_BYTES: usize = 256;

impl Shared {
    /// It is stored nowhere, and every replica works out the same.
    pub(crate) fn secret_of(&self, definition: &Definition) -> String {
        let tag = self.tokens.sign("trigger", &definition.settings.secret_seed.to_string());
        signing::secret_of(&tag.as_bytes()[..48])
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error(
        "it is not signed; give the headers webhook-id, webhook-timestamp and webhook-signature, as Standard Webhooks lays down"
    )]
    Unsigned,
    #[error(
        "its webhook-timestamp, in seconds, is not within five minutes of now; check the sender's clock, and sign it afresh"
    )]
    Stale,
}

/// The headers of a signed request.
pub(crate) struct Signed {
    /// A sender repeats it when it sends the same event again.
    pub(crate) id: String,
    timestamp: String,
    signatures: String,
}

impl Signed {
    /// It needs no body, so a request that fails here is refused before that is read.
    pub(crate) fn in_headers(headers: &HeaderMap, now: Timestamp) -> Result<Self, Flaw> {
        let header = |name: &str| {
            let value = headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .filter(|value| !value.is_empty());
            value.map(str::to_owned).ok_or(Flaw::Unsigned)
        };
        let (id, timestamp) = (header("webhook-id")?, header("webhook-timestamp")?);
        let signatures = header("webhook-signature")?;
        let sent: u64 = timestamp.parse().map_err(|_| Flaw::Stale)?;
        if id.len() > MAX_ID_BYTES {
            Err(Flaw::Unsigned)
        } else if sent.abs_diff(now.0 / 1000) > TOLERANCE.as_secs() {
            Err(Flaw::Stale)
        } else {
            Ok(Self { id, timestamp, signatures })
        }
    }

    pub(crate) fn is_by(&self, secret: &str, body: &[u8]) -> bool {
        Signer::new(secret).is_some_and(|signer| {
            signer.has_signed(&self.id, &self.timestamp, body, &self.signatures)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example that the standard's own libraries are tested with.
    #[test]
    fn the_standards_example_holds_for_its_own_body_and_time_alone() {
        let headers = HeaderMap::from_iter(
            [
                ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
                ("webhook-timestamp", "1614265330"),
                ("webhook-signature", "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
            ]
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
        );
        let at = |seconds: u64| Signed::in_headers(&headers, Timestamp(seconds * 1000));
        let (signed, secret) =
            (at(1_614_265_630).unwrap(), "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw");
        assert!(signed.is_by(secret, br#"{"test": 2432232314}"#));
        assert!(!signed.is_by(secret, br#"{"test": 2432232315}"#));
        assert_eq!(
            [at(1_614_265_631).err(), at(1_614_265_029).err()],
            [Some(Flaw::Stale), Some(Flaw::Stale)]
        );
    }
}
