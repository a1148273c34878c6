//! A GitHub App's login. The App's key signs a JWT, and that buys a token for one installation,
//! which lasts an hour.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use hexfleet_kernel::Timestamp;
use hexfleet_protocol::now;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde::Deserialize;
use serde_json::json;

use super::{DIALECT, KIND, route_of};
use crate::http::{Api, Tokens};
use crate::{Error, Repository, Result};

const TOKEN_LIFE: Duration = Duration::from_secs(3600);
/// A token that is handed to git must outlast a slow clone or push.
const MARGIN: Duration = Duration::from_secs(600);

/// The API's URL, the App's id, and a digest of its key. An id is no secret, so without the digest
/// anyone could be given the tokens that the real key has bought.
type Identity = (String, String, Vec<u8>);

static APPS: LazyLock<Mutex<HashMap<Identity, Arc<App>>>> = LazyLock::new(Mutex::default);

struct App {
    signer: Arc<Signer>,
    /// Held while a token is made, so that many callers at once make one.
    known: tokio::sync::Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// By the repository's path.
    installations: HashMap<String, u64>,
    /// By installation.
    grants: HashMap<u64, Grant>,
}

#[derive(Clone)]
struct Grant {
    token: String,
    permissions: BTreeMap<String, String>,
    expires: Timestamp,
}

/// An App, as it is installed on one repository.
pub(super) struct Installation {
    app: Arc<App>,
    repository: Repository,
}

impl Installation {
    pub(super) fn new(repository: &Repository, id: &str, private_key: &str) -> Result<Self> {
        let bad_key = |why| bad_login(format!("the App's private key {why}"));
        let der = der_of(private_key).ok_or_else(|| bad_key("is not in PEM".to_owned()))?;
        let id = id.trim().to_owned();
        let identity = (repository.api.clone(), id.clone(), digest(&SHA256, &der).as_ref().into());

        let mut apps = APPS.lock();
        let app = match apps.get(&identity) {
            Some(app) => Arc::clone(app),
            None => {
                let key = RsaKeyPair::from_der(&der).or_else(|_| RsaKeyPair::from_pkcs8(&der));
                let key =
                    key.map_err(|error| bad_key(format!("is no usable RSA key ({error})")))?;
                let signer = Arc::new(Signer { id, key });
                let app = Arc::new(App { signer, known: tokio::sync::Mutex::default() });
                apps.insert(identity, Arc::clone(&app));
                app
            }
        };
        Ok(Self { app, repository: repository.clone() })
    }

    /// Such as `write` for `contents`. A token keeps the permissions that it was made with, so one
    /// that falls short is replaced, in case someone has granted more since.
    pub(super) async fn permissions(&self) -> Result<BTreeMap<String, String>> {
        let grant = self.grant().await?;
        let may_write = |name| grant.permissions.get(name).is_some_and(|level| level == "write");
        if may_write("contents") && may_write("pull_requests") {
            return Ok(grant.permissions);
        }
        self.discard(&grant.token).await;
        Ok(self.grant().await?.permissions)
    }

    /// The login of the App's bot.
    pub(super) async fn bot(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Own {
            slug: String,
        }
        let Repository { api, path } = &self.repository;
        let api = Api::new(&DIALECT, api, &route_of(path), self.app.signer.clone());
        Ok(format!("{}[bot]", api.get_once::<Own>("/app").await?.slug))
    }

    async fn grant(&self) -> Result<Grant> {
        #[derive(Clone, Deserialize)]
        struct Found {
            id: u64,
        }
        let Repository { api, path } = &self.repository;
        let mut known = self.app.known.lock().await;
        if let Some(grant) = known.fresh_grant(path) {
            return Ok(grant);
        }
        // It is looked up for each new token, since a transfer or a new install changes it.
        let api = Api::new(&DIALECT, api, &route_of(path), self.app.signer.clone());
        let Found { id } = api.get("installation").await?;
        known.installations.insert(path.clone(), id);
        if let Some(grant) = known.fresh_grant(path) {
            return Ok(grant);
        }
        let route = format!("/app/installations/{id}/access_tokens");
        let grant = Grant::from(api.post::<GrantReply>(&route, &json!({})).await?);
        known.grants.insert(id, grant.clone());
        Ok(grant)
    }
}

#[async_trait]
impl Tokens for Installation {
    async fn token(&self) -> Result<String> {
        Ok(self.grant().await?.token)
    }

    async fn discard(&self, refused: &str) -> bool {
        self.app.known.lock().await.grants.retain(|_, grant| grant.token != refused);
        true
    }
}

impl Known {
    fn fresh_grant(&self, path: &str) -> Option<Grant> {
        let grant = self.grants.get(self.installations.get(path)?)?;
        (grant.expires > now() + MARGIN).then(|| grant.clone())
    }
}

#[derive(Deserialize)]
struct GrantReply {
    token: String,
    expires_at: Option<String>,
    #[serde(default)]
    permissions: BTreeMap<String, String>,
}

impl From<GrantReply> for Grant {
    fn from(reply: GrantReply) -> Self {
        let stated = reply.expires_at.and_then(|time| humantime::parse_rfc3339(&time).ok());
        let stated = stated.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        // Where our clock is slow, the stated time would seem further off than it is.
        let latest = now() + TOKEN_LIFE;
        let expires = stated.map_or(latest, |since_epoch| latest.min(Timestamp(0) + since_epoch));
        Self { token: reply.token, permissions: reply.permissions, expires }
    }
}

struct Signer {
    id: String,
    key: RsaKeyPair,
}

#[async_trait]
impl Tokens for Signer {
    async fn token(&self) -> Result<String> {
        // GitHub takes no JWT from the future, nor one that lasts over ten minutes by its clock.
        let seconds = now().0 / 1000;
        let claims =
            json!({ "iat": seconds.saturating_sub(60), "exp": seconds + 480, "iss": self.id });
        let header = URL_SAFE_NO_PAD.encode(r#"{"alg":"RS256","typ":"JWT"}"#);
        let signed = format!("{header}.{}", URL_SAFE_NO_PAD.encode(claims.to_string()));
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| bad_login("the App's private key cannot sign".to_owned()))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

/// A key that has passed through an environment variable may have `\n` or spaces for its newlines.
fn der_of(pem: &str) -> Option<Vec<u8>> {
    let (_, rest) = pem.split_once("PRIVATE KEY-----")?;
    let (body, _) = rest.split_once("-----END")?;
    let body = body.replace("\\n", "").replace("\\r", "");
    STANDARD.decode(body.split_whitespace().collect::<String>()).ok()
}

fn bad_login(why: String) -> Error {
    Error::BadLogin { forge: &KIND, why }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_however_its_lines_are_broken() {
        for joint in ["\n", "\r\n", "\\n", " "] {
            let lines = [
                "-----BEGIN RSA PRIVATE KEY-----",
                "AQID",
                "BA==",
                "-----END RSA PRIVATE KEY-----",
            ];
            assert_eq!(der_of(&lines.join(joint)), Some(vec![1, 2, 3, 4]), "{joint:?}");
        }
        assert_eq!(der_of("/path/to/key.pem"), None);
    }
}
