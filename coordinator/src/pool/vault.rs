//! The values of people's secrets, encrypted with a key that NATS never sees.
//!
//! They are kept out of the journal, so that a value which is replaced or removed is gone.

use async_nats::jetstream::message::PublishMessage;
use hexfleet_kernel::Person;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SystemRandom, generate};

use crate::store::{Store, StoreError, Stream};

/// A key of the bucket `hexfleet_secrets` follows this in a subject.
const BUCKET: &str = "$KV.hexfleet_secrets.";
/// Starts every stored value. A nonce and AES-256-GCM's output follow.
const FORMAT: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub(crate) enum VaultError {
    #[error(
        "the secret {1} of {0} cannot be decrypted; `hexfleet secret set` it again, or give coordinators the earlier key in HEXFLEET_SECRETS_KEY"
    )]
    Locked(Person, String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) struct Vault {
    store: Store,
    keys: Keys,
}

/// The first encrypts. Any may decrypt, so that a key can be replaced.
struct Keys(Vec<LessSafeKey>);

impl Vault {
    pub(crate) fn new<'a>(store: Store, passphrases: impl Iterator<Item = &'a str>) -> Self {
        Self { store, keys: Keys::new(passphrases) }
    }

    pub(crate) async fn put(
        &self,
        person: &Person,
        name: &str,
        value: &str,
    ) -> Result<(), StoreError> {
        let place = place(person, name);
        let sealed = PublishMessage::build().payload(self.keys.seal(&place, value).into());
        self.store.write(&format!("{BUCKET}{place}"), sealed).await.map(drop)
    }

    /// For a secret that the journal names.
    pub(crate) async fn get(&self, person: &Person, name: &str) -> Result<String, VaultError> {
        let place = place(person, name);
        let sealed = self.store.broker.last(Stream::Secrets, &format!("{BUCKET}{place}")).await?;
        let value = sealed.and_then(|sealed| self.keys.open(&place, &sealed.payload));
        value.ok_or_else(|| VaultError::Locked(person.clone(), name.to_owned()))
    }

    pub(crate) async fn remove(&self, person: &Person, name: &str) -> Result<(), StoreError> {
        let purge =
            PublishMessage::build().header("KV-Operation", "PURGE").header("Nats-Rollup", "sub");
        self.store.write(&format!("{BUCKET}{}", place(person, name)), purge).await.map(drop)
    }
}

/// A person's name may hold what a key may not.
fn place(person: &Person, name: &str) -> String {
    format!("{}.{name}", hex::encode(person.as_str()))
}

impl Keys {
    fn new<'a>(passphrases: impl Iterator<Item = &'a str>) -> Self {
        let derive = |passphrase: &str| {
            let material =
                Salt::new(HKDF_SHA256, b"hexfleet secrets").extract(passphrase.trim().as_bytes());
            LessSafeKey::new(
                material.expand(&[], &AES_256_GCM).expect("a key is short enough").into(),
            )
        };
        Self(passphrases.map(derive).collect())
    }

    /// The value is bound to its `place`, so it cannot be moved to another person's.
    fn seal(&self, place: &str, value: &str) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] =
            generate(&SystemRandom::new()).expect("the system has randomness").expose();
        let mut sealed = value.as_bytes().to_vec();
        let done = self.0[0].seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(place),
            &mut sealed,
        );
        done.expect("a secret is short enough");
        [&[FORMAT], &nonce[..], &sealed].concat()
    }

    fn open(&self, place: &str, stored: &[u8]) -> Option<String> {
        let (nonce, sealed) = stored.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        self.0.iter().find_map(|key| {
            let mut sealed = sealed.to_vec();
            let plain = key.open_in_place(
                Nonce::assume_unique_for_key(*nonce),
                Aad::from(place),
                &mut sealed,
            );
            String::from_utf8(plain.ok()?.to_vec()).ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_in_its_place_and_with_its_key() {
        let sealed = Keys::new(["old"].into_iter()).seal("here", "value");
        let rotated = Keys::new(["new", "old"].into_iter());
        assert_eq!(rotated.open("here", &sealed).as_deref(), Some("value"));
        assert_eq!(rotated.open("there", &sealed), None);
        assert_eq!(Keys::new(["new"].into_iter()).open("here", &sealed), None);
    }
}
