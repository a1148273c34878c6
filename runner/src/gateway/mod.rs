//! The gateway to providers of models. It holds the keys, so that no sandbox has to.
//!
//! An attempt gets a [`Pass`], and each of its sandboxes a [`Door`] that takes only that pass's token.
//! `request.rs` decides what may go on, the [`Meter`] decides when, and `relay.rs` adds the key and
//! has the reply charged.

mod account;
mod charge;
mod door;
mod meter;
mod pass;
mod reach;
mod reading;
mod refusal;
mod relay;
mod request;
mod route;
#[cfg(test)]
mod tests;
mod tunnel;
mod upstream;

use std::collections::BTreeMap;
use std::time::Duration;

use hexfleet_kernel::config::{Provider, WorkerKind};
use hexfleet_protocol::models::AllowedModels;
use hexfleet_protocol::root_cause;
use parking_lot::Mutex;
use reqwest::ClientBuilder;

pub(crate) use self::door::Door;
pub(crate) use self::meter::Meter;
pub(crate) use self::pass::Pass;
use self::upstream::Key;
pub use self::upstream::Upstream;
use crate::{Proxy, Secrets};

const CONNECT_BOUND: Duration = Duration::from_secs(30);
/// A reply that is no stream is silent until it is whole, and the providers give up on one after ten minutes.
const SILENCE_BOUND: Duration = Duration::from_secs(15 * 60);

/// What all attempts of a runner share.
pub struct Gateway {
    http: reqwest::Client,
    providers: BTreeMap<Provider, (Upstream, Key)>,
    models: Mutex<AllowedModels>,
}

#[derive(Debug, thiserror::Error)]
pub enum GatewayError {
    #[error("--provider {0} is given twice; a runner has one address for each provider")]
    Twice(Provider),
    #[error("--provider {0} needs its key; export {keys} first", keys = .0.key_variables().join(" or "))]
    NoKey(Provider),
    #[error("{0} has characters that no key has; copy the key again")]
    BadKey(&'static str),
    #[error("--secret {secret} would give attempts a way round --provider {provider}; drop it")]
    Bypass { secret: String, provider: Provider },
    #[error("the gateway cannot start: {0}")]
    Client(String),
}

impl Gateway {
    /// `variable` looks into the runner's environment, and `offered` are its `--secret`s.
    pub fn new(
        upstreams: &[Upstream],
        variable: impl Fn(&str) -> Option<String>,
        offered: &Secrets,
        proxy: Option<&Proxy>,
    ) -> Result<Self, GatewayError> {
        let mut providers = BTreeMap::new();
        for upstream in upstreams {
            let provider = upstream.provider;
            let key = Key::find(provider, &variable)?.ok_or(GatewayError::NoKey(provider))?;
            let is_bypass = |name: &&String| {
                is_login_to(provider, name)
                    || *name == provider.url_variable()
                    || offered.get(name).is_some_and(|value| value.trim() == key.value())
            };
            if let Some(secret) = offered.names().find(is_bypass) {
                return Err(GatewayError::Bypass { secret: secret.clone(), provider });
            }
            if providers.insert(provider, (upstream.clone(), key)).is_some() {
                return Err(GatewayError::Twice(provider));
            }
        }
        let http = client(proxy)
            .and_then(ClientBuilder::build)
            .map_err(|error| GatewayError::Client(root_cause(&error)))?;
        Ok(Self { http, providers, models: Mutex::default() })
    }

    pub(crate) fn providers(&self) -> impl Iterator<Item = Provider> {
        self.providers.keys().copied()
    }

    /// `secrets`, which then also masks the keys.
    pub fn masked_in(&self, secrets: Secrets) -> Secrets {
        let keys = self.providers.values().map(|(_, key)| key);
        keys.fold(secrets, |secrets, key| secrets.also_masking(key.variable, key.value()))
    }

    pub(crate) fn limit_models(&self, models: &AllowedModels) {
        self.models.lock().clone_from(models);
    }
}

/// Whether some agent CLI logs in to `provider` by the variable `name`.
fn is_login_to(provider: Provider, name: &str) -> bool {
    WorkerKind::AGENT_CLIS.iter().any(|kind| kind.credentials().contains(&name))
        && WorkerKind::provider_of(name) == provider.name()
}

fn client(proxy: Option<&Proxy>) -> reqwest::Result<ClientBuilder> {
    // A redirect would take the key with it.
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_BOUND)
        .read_timeout(SILENCE_BOUND);
    if let Some(proxy) = proxy {
        builder =
            builder.proxy(reqwest::Proxy::all(proxy.url())?.no_proxy(reqwest::NoProxy::from_env()));
    }
    Ok(builder)
}
