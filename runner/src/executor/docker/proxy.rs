//! Proxies for attempts: a team's own, and the variables that lead programs to one.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::shim::network::{UPSTREAM, UPSTREAM_HEADER};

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

    pub(super) fn url(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    /// For the shim's proxy, which passes allowed requests on to this one.
    pub(super) fn as_upstream(&self) -> Vec<(String, String)> {
        let url = &self.0;
        let address =
            format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
        let header = url.password().map(|password| {
            let login: Vec<_> =
                percent_decode_str(&format!("{}:{password}", url.username())).collect();
            (
                UPSTREAM_HEADER.to_owned(),
                format!("Proxy-Authorization: Basic {}", BASE64_STANDARD.encode(login)),
            )
        });
        [(UPSTREAM.to_owned(), address)].into_iter().chain(header).collect()
    }
}

/// In both cases, since programs differ in which they read.
pub(super) fn variables(proxy: &str, direct: &[&str]) -> Vec<(String, String)> {
    let settings = [("http_proxy", proxy), ("https_proxy", proxy), ("no_proxy", &direct.join(","))];
    let in_both = |(name, value): (&str, &str)| {
        [name.to_owned(), name.to_ascii_uppercase()].map(|name| (name, value.to_owned()))
    };
    settings.into_iter().flat_map(in_both).collect()
}
