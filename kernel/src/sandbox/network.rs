//! `sandbox.network`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const MAX_HOSTS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub enum Network {
    Open,
    None,
    /// Each is a name or `*.name`, in lower case, and may end in `:port`.
    Hosts(Vec<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected `open`, `none` or a list of host names")]
enum Written {
    Word(String),
    Hosts(Vec<String>),
}

impl TryFrom<Written> for Network {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Word(word) if word == "open" => Ok(Self::Open),
            Written::Word(word) if word == "none" => Ok(Self::None),
            Written::Word(word) => Err(format!(
                "{word:?} is not `open`, `none` or a list, such as [api.anthropic.com]"
            )),
            Written::Hosts(hosts) if hosts.len() > MAX_HOSTS => {
                Err(format!("there are more than {MAX_HOSTS} hosts; cover several with `*.name`"))
            }
            Written::Hosts(hosts) => match hosts.iter().find(|host| !is_host(host)) {
                Some(host) => Err(format!(
                    "{host:?} is not a host name; write it as pypi.org, \"*.pypi.org\" or pypi.org:443"
                )),
                None => {
                    Ok(Self::Hosts(hosts.iter().map(|host| host.to_ascii_lowercase()).collect()))
                }
            },
        }
    }
}

impl Network {
    /// Whether this reaches all that `other` does. Hosts count as they are written.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Open, _) | (_, Self::None) => true,
            (Self::Hosts(own), Self::Hosts(theirs)) => theirs.iter().all(|host| own.contains(host)),
            (Self::None, _) | (Self::Hosts(_), Self::Open) => false,
        }
    }
}

impl From<Network> for Written {
    fn from(network: Network) -> Self {
        match network {
            Network::Open => Self::Word("open".to_owned()),
            Network::None => Self::Word("none".to_owned()),
            Network::Hosts(hosts) => Self::Hosts(hosts),
        }
    }
}

impl JsonSchema for Network {
    fn schema_name() -> Cow<'static, str> {
        "Network".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "anyOf": [{ "enum": ["open", "none"] }, { "type": "array", "items": { "type": "string" } }]
        })
    }
}

fn is_host(text: &str) -> bool {
    let (name, port) = text.split_once(':').unwrap_or((text, "0"));
    port.parse::<u16>().is_ok() && name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label)
}

pub(super) fn is_label(text: &str) -> bool {
    (1..64).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
}
