//! Fetches a dev container's feature, from an OCI registry or as a tarball.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use hexfleet_kernel::text;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::root_cause;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde_json::Value;

use crate::executor::login_for;

/// A feature is a few scripts.
const MAX_BYTES: usize = 32 << 20;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
const REQUEST_BOUND: Duration = Duration::from_secs(120);
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const LAYER: &str = "application/vnd.devcontainers.layer.v1+tar";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, thiserror::Error)]
pub(super) enum FetchError {
    #[error("{}", root_cause(.0))]
    Http(#[from] reqwest::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Wrong(String),
}

impl FetchError {
    /// Whether another try may go better.
    pub(super) fn is_transient(&self) -> bool {
        let Self::Http(error) = self else { return false };
        error.status().is_none_or(|status| {
            status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
        })
    }
}

/// `reference` without its tag or digest, and that tag or digest.
pub(super) fn split_version(reference: &str) -> (&str, &str) {
    let (named, digest) = reference
        .split_once('@')
        .map_or((reference, None), |(named, digest)| (named, Some(digest)));
    let (name, tag) =
        named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, "latest"));
    (name, digest.unwrap_or(tag))
}

/// Unpacks the feature into the new folder `to`.
pub(super) async fn fetch(reference: &str, to: &Path) -> Result<(), FetchError> {
    let client = Client::builder().timeout(REQUEST_BOUND).user_agent("hexfleet").build()?;
    let archive = if reference.starts_with("https://") {
        body_of(client.get(reference).send().await?).await?
    } else {
        from_registry(&client, reference).await?
    };
    // The official tool writes a plain tar under the name of a compressed one.
    let tar: Box<dyn Read> = if archive.starts_with(&GZIP_MAGIC) {
        Box::new(flate2::read::GzDecoder::new(&archive[..]))
    } else {
        Box::new(&archive[..])
    };
    Ok(tar::Archive::new(tar.take(MAX_UNPACKED_BYTES)).unpack(to)?)
}

async fn from_registry(client: &Client, reference: &str) -> Result<Vec<u8>, FetchError> {
    let (name, version) = split_version(reference);
    let (host, repository) = name.split_once('/').unwrap_or((name, ""));
    let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
    // Docker too speaks plain HTTP to a registry on its own machine.
    let is_local = ["localhost", "127.0.0.1"].contains(&host.split(':').next().unwrap_or(host));
    let base = format!("{}://{host}/v2/{repository}", if is_local { "http" } else { "https" });

    let manifest = || client.get(format!("{base}/manifests/{version}")).header(ACCEPT, MANIFEST);
    let (mut answer, mut login) = (manifest().send().await?, Login::None);
    if answer.status() == StatusCode::UNAUTHORIZED {
        login = log_in(client, &answer, reference, repository).await?;
        answer = login.sign(manifest()).send().await?;
    }
    let manifest = body_of(answer).await?;
    if version.contains(':') {
        check(&manifest, version)?;
    }
    let manifest: Value = serde_json::from_slice(&manifest).map_err(io::Error::from)?;
    let mut layers = manifest["layers"].as_array().into_iter().flatten();
    let digest =
        layers.find(|layer| layer["mediaType"] == LAYER).and_then(|layer| layer["digest"].as_str());
    let digest =
        digest.ok_or_else(|| FetchError::Wrong("it is an image, and no feature".to_owned()))?;
    let layer =
        body_of(login.sign(client.get(format!("{base}/blobs/{digest}"))).send().await?).await?;
    check(&layer, digest).map(|()| layer)
}

enum Login {
    None,
    Basic(String, Option<String>),
    Bearer(String),
}

impl Login {
    fn sign(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => request,
            Self::Basic(user, password) => request.basic_auth(user, password.as_ref()),
            Self::Bearer(token) => request.bearer_auth(token),
        }
    }
}

/// Meets the challenge in `refusal`. Public registries give a token to those who have no login too.
async fn log_in(
    client: &Client,
    refusal: &Response,
    reference: &str,
    repository: &str,
) -> Result<Login, FetchError> {
    let stored = login_for(reference)
        .await
        .and_then(|login| Some(Login::Basic(login.username?, login.password)));
    let stored = stored.unwrap_or(Login::None);
    let challenge = refusal.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
    let (scheme, parameters) = challenge.and_then(|text| text.split_once(' ')).unwrap_or_default();
    let parameters: BTreeMap<_, _> =
        (parameters.split(',').filter_map(|parameter| parameter.trim().split_once('=')))
            .map(|(name, value)| (name, value.trim_matches('"')))
            .collect();
    let Some(&realm) = parameters.get("realm").filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    else {
        return Ok(stored);
    };
    let scope = format!("repository:{repository}:pull");
    let query =
        [("service", parameters.get("service").copied().unwrap_or_default()), ("scope", &scope)];
    let answer = body_of(stored.sign(client.get(realm).query(&query)).send().await?).await?;
    let answer: Value = serde_json::from_slice(&answer).map_err(io::Error::from)?;
    Ok(Login::Bearer(
        answer["token"].as_str().or(answer["access_token"].as_str()).unwrap_or_default().to_owned(),
    ))
}

async fn body_of(answer: Response) -> Result<Vec<u8>, FetchError> {
    let (mut answer, mut body) = (answer.error_for_status()?, Vec::new());
    while let Some(piece) = answer.chunk().await? {
        body.extend(piece);
        if body.len() > MAX_BYTES {
            return Err(FetchError::Wrong(format!(
                "it is larger than {}",
                text::size(MAX_BYTES as u64)
            )));
        }
    }
    Ok(body)
}

fn check(content: &[u8], digest: &str) -> Result<(), FetchError> {
    if digest.strip_prefix("sha256:") == Some(Hasher::of(content).as_str()) {
        return Ok(());
    }
    Err(FetchError::Wrong(format!("the registry sent something other than {digest}")))
}
