//! One attempt's leave to use the gateway: its stand-in token, and the keys behind that.

use std::collections::BTreeMap;
use std::sync::Arc;

use hexfleet_kernel::attempt::{End, Intent};
use hexfleet_kernel::config::{Cloud, Provider};
use hexfleet_kernel::sandbox::Network;
use hexfleet_kernel::spend::Prices;
use hexfleet_protocol::blobs::Hasher;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use uuid::Uuid;

use super::upstream::{Key, X_API_KEY};
use super::{Gateway, Meter, is_login_to};
use crate::Secrets;

pub(crate) struct Pass {
    pub(super) gateway: Arc<Gateway>,
    pub(super) token: String,
    pub(super) keys: BTreeMap<Provider, Key>,
    pub(super) is_network_closed: bool,
    pub(super) prices: Option<Prices>,
    pub(crate) meter: Meter,
}

impl Gateway {
    /// Replaces all logins to the gateway's providers among `secrets`, the attempt's own, with a
    /// stand-in token. There is no pass for an attempt that would have got no key.
    pub(crate) fn issue(
        self: &Arc<Self>,
        intent: &Intent,
        cloud: Option<&'static Cloud>,
        secrets: &mut Secrets,
        meter: &Meter,
    ) -> Result<Option<Arc<Pass>>, End> {
        let agent = intent.agent();
        let logins = agent.map(|agent| agent.worker.logins(cloud)).unwrap_or_default();
        let of_servers =
            agent.iter().flat_map(|agent| agent.mcp.values()).flat_map(|server| &server.secrets);
        let named: Vec<_> =
            intent.sandbox.secrets().iter().chain(of_servers).map(String::as_str).collect();
        // Nothing says which provider a `command` or an ACP worker uses.
        let may_use_any = agent.is_some_and(|agent| !agent.worker.kind.is_agent_cli());

        let token = format!("hexfleet-{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let (mut keys, mut is_agents_way) = (BTreeMap::new(), false);
        for (&provider, (_, runners_key)) in &self.providers {
            let variables = provider.key_variables();
            let own_key = Key::find(provider, |name| secrets.get(name).cloned())
                .map_err(|error| End::CouldNotStart { reason: format!("your secret {error}") })?;
            variables.iter().for_each(|name| secrets.withhold(name));
            // The keys are gone, so any login that is left is the owner's subscription.
            let subscriptions: Vec<_> = logins
                .iter()
                .filter(|name| is_login_to(provider, name) && secrets.get(name).is_some())
                .collect();
            let is_named = variables.iter().any(|name| named.contains(name));
            let logs_in = (may_use_any || variables.iter().any(|name| logins.contains(name)))
                && (own_key.is_some() || subscriptions.is_empty());
            if !is_named && !logs_in {
                continue;
            }
            subscriptions
                .into_iter()
                .filter(|name| !named.contains(name))
                .for_each(|name| secrets.withhold(name));
            let is_wanted =
                |name: &&str| named.contains(name) || token_variables(provider).contains(name);
            variables.into_iter().filter(is_wanted).for_each(|name| secrets.stand_in(name, &token));
            is_agents_way |= may_use_any || variables.iter().any(|name| logins.contains(name));
            keys.insert(provider, own_key.unwrap_or_else(|| runners_key.clone()));
        }
        if keys.is_empty() {
            return Ok(None);
        }
        meter.begin(agent.map(|agent| agent.allowance).unwrap_or_default(), is_agents_way);
        Ok(Some(Arc::new(Pass {
            gateway: Arc::clone(self),
            token,
            keys,
            is_network_closed: *intent.sandbox.network() != Network::Open,
            prices: agent.and_then(|agent| agent.prices.clone()),
            meter: meter.clone(),
        })))
    }
}

/// The variables in which an agent finds its token. claude complains if both of Anthropic's are set.
pub(super) fn token_variables(provider: Provider) -> Vec<&'static str> {
    let [first, second] = provider.key_variables();
    match provider {
        Provider::Anthropic => vec![first],
        Provider::OpenAi => vec![first, second],
    }
}

impl Pass {
    pub(super) fn is_shown_in(&self, headers: &HeaderMap) -> bool {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let bearer = text(AUTHORIZATION).and_then(|value| Some(value.split_once(' ')?.1));
        // How long it takes to compare digests tells nothing of the token.
        let own = Hasher::of(self.token.as_bytes());
        [text(X_API_KEY), bearer]
            .into_iter()
            .flatten()
            .any(|shown| Hasher::of(shown.as_bytes()) == own)
    }
}
