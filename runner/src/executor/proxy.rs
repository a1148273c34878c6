//! Proxies for attempts: a team's own, the one that keeps to a list of hosts, and the variables
//! that lead programs to either.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hexfleet_kernel::sandbox::{Network, Sandbox};
use percent_encoding::percent_decode_str;
use url::Url;

use super::sidecar::{Program, Sidecar};
use super::{Variables, shim};
use crate::shim::frame::Launch;
use crate::shim::modes;
use crate::shim::network::{DENIED, LOGIN_HEADER, UPSTREAM, UPSTREAM_HEADER};

/// An HTTP proxy through which attempts reach the outside.
#[derive(Clone)]
pub struct Proxy(Url);

impl FromStr for Proxy {
    // The text is left out, since it may hold a password.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| url.scheme() == "http" && url.has_host());
        url.map(Self).ok_or("--proxy must look like http://[user:password@]host:3128")
    }
}

impl Proxy {
    pub fn password(&self) -> Option<&str> {
        self.0.password()
    }

    pub(crate) fn url(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    /// For the shim's proxy, which passes allowed requests on to this one.
    fn as_upstream(&self) -> Vec<(String, String)> {
        let url = &self.0;
        let address =
            format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
        let header = url.password().map(|password| {
            let login: Vec<_> =
                percent_decode_str(&format!("{}:{password}", url.username())).collect();
            (UPSTREAM_HEADER.to_owned(), login_header(&login))
        });
        [(UPSTREAM.to_owned(), address)].into_iter().chain(header).collect()
    }
}

fn login_header(login: &[u8]) -> String {
    format!("Proxy-Authorization: Basic {}", BASE64_STANDARD.encode(login))
}

/// The proxy for `hosts`. With a `login`, it serves only those who give that.
pub(super) fn program(hosts: &[String], upstream: Option<&Proxy>, login: Option<&str>) -> Program {
    let login = login.map(|login| (LOGIN_HEADER.to_owned(), login_header(login.as_bytes())));
    let env = upstream.into_iter().flat_map(Proxy::as_upstream).chain(login).collect();
    let argv = shim(modes::PROXY, hosts);
    Program {
        called: "the proxy for `sandbox.network`".to_owned(),
        main: Launch { argv, env, cwd: "/".to_owned(), ..Launch::default() },
        probe: shim(modes::AWAIT_PROXY, &[]),
        hint: Vec::new(),
    }
}

/// What to tell the user, if `proxy` has turned any host away.
pub(super) fn denials(proxy: &Sidecar) -> Option<String> {
    let output = proxy.output();
    let denied: Vec<_> = output.lines().filter_map(|line| line.strip_prefix(DENIED)).collect();
    (!denied.is_empty()).then(|| format!("`sandbox.network` denied {}", denied.join(", ")))
}

/// Each variable is set in lower and upper case, since programs differ in which they read.
pub(super) fn variables(proxy: &str, sandbox: &Sandbox) -> Variables {
    let mut direct = vec!["localhost", "127.0.0.1"];
    direct.extend(sandbox.services().map(|(name, _)| name));
    if let Network::Hosts(hosts) = sandbox.network() {
        direct.retain(|&name| !hosts.iter().any(|host| host.split(':').next() == Some(name)));
    }
    let settings = [("http_proxy", proxy), ("https_proxy", proxy), ("no_proxy", &direct.join(","))];
    let in_both = |(name, value): (&str, &str)| {
        [name.to_owned(), name.to_ascii_uppercase()].map(|name| (name, value.to_owned()))
    };
    settings.into_iter().flat_map(in_both).collect()
}

/// The proxy variables of an attempt whose network is open or off, and so has no list of hosts.
pub(super) fn unlisted_variables(upstream: Option<&Proxy>, sandbox: &Sandbox) -> Variables {
    match upstream {
        Some(proxy) if *sandbox.network() == Network::Open => variables(proxy.url(), sandbox),
        _ => Variables::new(),
    }
}
