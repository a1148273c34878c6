//! Tells a forge's webhook from a stranger's. What a webhook says is never read, as polls find the events.

use ring::hmac::{self, HMAC_SHA256, Key};

/// Each header that has an HMAC of the body in hex, and what stands before that.
const SIGNATURES: [(&str, &str); 3] =
    [("x-hub-signature-256", "sha256="), ("x-gitea-signature", ""), ("x-forgejo-signature", "")];
/// GitLab sends the secret itself.
const TOKEN: &str = "x-gitlab-token";

/// Whether a forge's webhook is signed with `secret`, in constant time. `None` if it has no forge's
/// header for that. `header` is asked for names in lower case. An empty secret signs nothing.
pub fn is_signed_by_forge(
    header: impl Fn(&str) -> Option<String>,
    body: &[u8],
    secret: &str,
) -> Option<bool> {
    let key = Key::new(HMAC_SHA256, secret.as_bytes());
    let is_right = if let Some((value, prefix)) =
        SIGNATURES.iter().find_map(|(name, prefix)| Some((header(name)?, *prefix)))
    {
        let signature = value.trim().strip_prefix(prefix).and_then(from_hex);
        signature.is_some_and(|signature| hmac::verify(&key, body, &signature).is_ok())
    } else {
        // To compare their HMACs shows neither the secret's length nor where the two differ.
        let expected = hmac::sign(&key, secret.as_bytes());
        hmac::verify(&key, header(TOKEN)?.as_bytes(), expected.as_ref()).is_ok()
    };
    Some(is_right && !secret.is_empty())
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| u8::try_from(char::from(byte).to_digit(16)?).ok();
    let byte = |pair: &[u8]| Some(digit(pair[0])? * 16 + digit(*pair.get(1)?)?);
    text.as_bytes().chunks(2).map(byte).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second case of RFC 4231.
    const SECRET: &str = "Jefe";
    const BODY: &[u8] = b"what do ya want for nothing?";
    const HMAC: &str = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";

    fn check(name: &str, value: &str, body: &[u8], secret: &str) -> Option<bool> {
        is_signed_by_forge(|asked| (asked == name).then(|| value.to_owned()), body, secret)
    }

    #[test]
    fn a_signature_holds_only_for_its_own_body_and_secret() {
        for (name, prefix) in SIGNATURES {
            let value = format!("{prefix}{HMAC}");
            assert_eq!(check(name, &value, BODY, SECRET), Some(true));
            assert_eq!(check(name, &value, b"another", SECRET), Some(false));
            assert_eq!(check(name, &value, BODY, "another"), Some(false));
            for wrong in ["", prefix, &value[..value.len() - 1], &value[..value.len() - 2], "é"] {
                assert_eq!(check(name, wrong, BODY, SECRET), Some(false), "{wrong}");
            }
        }
    }

    #[test]
    fn gitlabs_token_must_be_the_whole_secret() {
        assert_eq!(check(TOKEN, SECRET, BODY, SECRET), Some(true));
        assert_eq!(check(TOKEN, "Jef", BODY, SECRET), Some(false));
        assert_eq!(check(TOKEN, "", BODY, ""), Some(false));
        assert_eq!(check("x-hub-signature", HMAC, BODY, SECRET), None);
    }
}
