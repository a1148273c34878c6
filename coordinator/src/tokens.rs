//! Bearer tokens: the admin's, people's, and those that are good for one attempt.

use hexfleet_kernel::{AttemptId, BlobId};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::dispatch::AttemptRef;
use ring::hmac::{self, HMAC_SHA256, Key, Tag};
use ring::rand::{SystemRandom, generate};

/// Lets a scanner for leaked secrets recognise a person's token.
const PREFIX: &str = "hexfleet_";

/// A new token for a person, and the digest that is stored in its place.
pub(crate) fn personal() -> (String, BlobId) {
    let random: [u8; 32] =
        generate(&SystemRandom::new()).expect("the system has randomness").expose();
    let token = format!("{PREFIX}{}", hex::encode(random));
    let digest = Hasher::of(token.as_bytes());
    (token, digest)
}

/// `None` if it is not even in the form of a person's token.
pub(crate) fn digest_of(token: &str) -> Option<BlobId> {
    if token.starts_with(PREFIX) { Some(Hasher::of(token.as_bytes())) } else { None }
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

    pub(crate) fn for_attempt(&self, id: AttemptRef) -> String {
        format!("{id}.{}", hex::encode(hmac::sign(&self.key, format!("attempt {id}").as_bytes())))
    }

    pub(crate) fn identify(&self, token: &str) -> Option<Bearer> {
        if hmac::verify(&self.key, format!("admin {token}").as_bytes(), self.admin.as_ref()).is_ok()
        {
            return Some(Bearer::Admin);
        }
        let (claim, tag) = token.rsplit_once('.')?;
        hmac::verify(&self.key, format!("attempt {claim}").as_bytes(), &hex::decode(tag).ok()?)
            .ok()?;
        let (run, attempt) = claim.split_once('.')?;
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
