//! Where a channel may lead. A member must not be able to aim the coordinator at the network behind it.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hexfleet_protocol::root_cause;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::outbound::receiver;

#[derive(Clone, Default)]
pub struct NotifyOptions {
    /// Members' channels may lead to these names and addresses, though they are private.
    pub private_hosts: Vec<String>,
    /// A private authority's PEM certificate.
    pub authority: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the URL leads to a private address; give a public one, or ask an admin to name its host in the coordinator's --notify-host"
)]
pub(crate) struct PrivateAddress;

pub(crate) struct Reach {
    options: Arc<NotifyOptions>,
    /// Each is made when it is first needed, since that reads all of the system's certificates.
    anywhere: OnceLock<Result<reqwest::Client, String>>,
    public_only: OnceLock<Result<reqwest::Client, String>>,
}

impl NotifyOptions {
    fn allows(&self, host: &str) -> bool {
        self.private_hosts.iter().any(|named| bare(named.trim()).eq_ignore_ascii_case(bare(host)))
    }
}

impl Reach {
    pub(crate) fn new(options: NotifyOptions) -> Self {
        Self { options: Arc::new(options), anywhere: OnceLock::new(), public_only: OnceLock::new() }
    }

    /// For a member's URL. Only an address can be judged here. A name is judged each time that it is resolved.
    pub(super) fn check(&self, host: &str) -> Result<(), PrivateAddress> {
        match bare(host).parse() {
            Ok(address) if !is_public(address) && !self.options.allows(host) => Err(PrivateAddress),
            _ => Ok(()),
        }
    }

    pub(super) fn client(&self, is_trusted: bool) -> Result<reqwest::Client, String> {
        let build = || {
            let mut client = receiver::client(self.options.authority.as_deref())?;
            if !is_trusted {
                client = client.dns_resolver(Arc::new(PublicNames(Arc::clone(&self.options))));
            }
            client.build().map_err(|error| root_cause(&error))
        };
        let kept = if is_trusted { &self.anywhere } else { &self.public_only };
        kept.get_or_init(build).clone()
    }
}

/// The addresses that it has judged are the ones that are connected to, so a name cannot change in between.
struct PublicNames(Arc<NotifyOptions>);

impl Resolve for PublicNames {
    fn resolve(&self, name: Name) -> Resolving {
        let is_allowed = self.0.allows(name.as_str());
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let usable = Vec::from_iter(found.filter(|found| is_allowed || is_public(found.ip())));
            if usable.is_empty() {
                return Err(PrivateAddress.into());
            }
            Ok(Box::new(usable.into_iter()) as Addrs)
        })
    }
}

/// A URL has an IPv6 address in brackets.
fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address that they hold.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let is_reserved = matches!(
        address.octets(),
        [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
    );
    !(is_reserved || address.is_private() || address.is_loopback() || address.is_link_local())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_passes_only_if_an_admin_has_named_it() {
        let private_hosts = vec!["10.1.1.1".to_owned(), "fd00::7".to_owned()];
        let reach = Reach::new(NotifyOptions { private_hosts, authority: None });
        let passes = |host: &str| {
            let url = receiver::web_url(&format!("http://{host}/hook")).unwrap();
            reach.check(url.host_str().unwrap()).is_ok()
        };
        for host in
            ["203.0.113.9", "[2001:db8::9]", "[64:ff9b::cb00:7109]", "10.1.1.1", "[fd00::7]"]
        {
            assert!(passes(host), "{host}");
        }
        let private = "10.1.1.2 172.16.0.1 192.168.0.1 127.0.0.1 0x7f.1 2130706433 0.0.0.0 169.254.0.9 \
                       100.64.0.1 [::1] [::] [fe80::1] [fd00::8] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::]";
        for host in private.split_whitespace() {
            assert!(!passes(host), "{host}");
        }
    }
}
