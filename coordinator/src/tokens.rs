//! Bearer tokens: the admin's, people's, and those that are good for one attempt.

use hexfleet_kernel::{AttemptId, BlobId};
use hexfleet_protocol::api::sign_in::TOKEN_PREFIX;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::dispatch::AttemptRef;
use ring::hmac::{self, HMAC_SHA256, Key, Tag};
use ring::rand::{SystemRandom, generate};

pub(crate) fn random_hex() -> String {
    hex::encode(
        generate::<[u8; 32]>(&SystemRandom::new()).expect("the system has randomness").expose(),
    )
}

/// A new token that begins with `prefix`, and the digest that is stored in its place.
pub(crate) fn personal(prefix: &str) -> (String, BlobId) {
    let token = format!("{prefix}{}", random_hex());
    let digest = Hasher::of(token.as_bytes());
    (token, digest)
}

/// `None` if it is not even in the form of a person's token.
pub(crate) fn digest_of(token: &str) -> Option<BlobId> {
    if token.starts_with(TOKEN_PREFIX) { Some(Hasher::of(token.as_bytes())) } else { None }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bearer {
    Admin,
    Attempt(AttemptRef),
}

pub(crate) struct Tokens {
    key: Key,
    /// Tags are compared in constant time, which texts are not.
    admin: Tag,
}

impl Tokens {
    pub(crate) fn new(admin_token: &str, signing_key: &[u8]) -> Self {
        let key = Key::new(HMAC_SHA256, signing_key);
        Self { admin: hmac::sign(&key, format!("admin {}", admin_token.trim()).as_bytes()), key }
    }

    /// Stands for the admin token in the sessions that were opened with it, so that a new one ends those.
    pub(crate) fn admin_digest(&self) -> BlobId {
        Hasher::of(self.admin.as_ref())
    }

    /// A tag that only this fleet's coordinators can make, for one `purpose`.
    pub(crate) fn sign(&self, purpose: &str, claim: &str) -> String {
        hex::encode(hmac::sign(&self.key, format!("{purpose} {claim}").as_bytes()))
    }

    /// The claim in `token`, which is `CLAIM.TAG`, if its tag is right.
    pub(crate) fn verified<'a>(&self, purpose: &str, token: &'a str) -> Option<&'a str> {
        let (claim, tag) = token.rsplit_once('.')?;
        let signed = format!("{purpose} {claim}");
        hmac::verify(&self.key, signed.as_bytes(), &hex::decode(tag).ok()?).ok().map(|()| claim)
    }

    pub(crate) fn for_attempt(&self, id: AttemptRef) -> String {
        format!("{id}.{}", self.sign("attempt", &id.to_string()))
    }

    pub(crate) fn identify(&self, token: &str) -> Option<Bearer> {
        if hmac::verify(&self.key, format!("admin {token}").as_bytes(), self.admin.as_ref()).is_ok()
        {
            return Some(Bearer::Admin);
        }
        let (run, attempt) = self.verified("attempt", token)?.split_once('.')?;
        let attempt = AttemptId::try_from(attempt.to_owned()).ok()?;
        Some(Bearer::Attempt(AttemptRef { run: run.parse().ok()?, attempt }))
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::RunId;

    use super::*;

    #[test]
    fn a_token_is_good_only_for_what_it_was_signed_for() {
        let tokens = Tokens::new("admin-token\n", b"key");
        let id = AttemptRef { run: RunId(uuid::Uuid::nil()), attempt: AttemptId(1) };
        let token = tokens.for_attempt(id);
        assert_eq!(tokens.identify(&token), Some(Bearer::Attempt(id)));
        assert_eq!(tokens.identify("admin-token"), Some(Bearer::Admin));

        let of_another_fleet = Tokens::new("admin-token", b"other key").for_attempt(id);
        for wrong in ["", "admin-toke", &token.replace("att_1", "att_2"), &of_another_fleet] {
            assert_eq!(tokens.identify(wrong), None, "{wrong}");
        }
    }
}
