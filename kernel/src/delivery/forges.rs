//! The hosts that the holder of a token has named as its forges.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

/// By host, with its port if it has one.
pub type Forges = BTreeMap<String, ForgeSetting>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForgeSetting {
    pub kind: ForgeKind,
    /// The URL of its API, if that is not the usual one on this host over HTTPS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ForgeKind {
    Github,
    Gitlab,
    Gitea,
    /// It has Gitea's API, and takes the same token.
    Forgejo,
}

impl ForgeSetting {
    /// What is wrong with it as the setting for `host`.
    pub fn problem(&self, host: &str) -> Option<String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
        if host.is_empty() || !host.chars().all(is_plain) {
            return Some(format!(
                "{host:?} is not a host; write it with no scheme or path, as git.example.com or git.example.com:3000"
            ));
        }
        let api = self.api.as_ref()?;
        let rest = api.strip_prefix("https://").or(api.strip_prefix("http://")).unwrap_or_default();
        if rest.is_empty() || rest.starts_with('/') || rest.contains(['@', '?', '#', ' ']) {
            return Some(format!(
                "the API of {host} must be a URL with no login or query, such as https://{host}/api/v1"
            ));
        }
        None
    }
}

/// What a forge, or git, says of a login.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Permission {
    Granted,
    /// A definite no. The text names what the login lacks.
    Denied(String),
    /// The text tells why it cannot be known, and what the login would need.
    Unknown(String),
}

impl Permission {
    /// For what takes two permissions: a no outweighs a doubt, and a doubt a yes.
    pub fn and(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Granted, _) | (Self::Unknown(_), Self::Denied(_)) => other,
            _ => self,
        }
    }
}

/// One `--forge`: `HOST=KIND`, or `HOST=KIND=API`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedForge(pub String, pub ForgeSetting);

impl FromStr for NamedForge {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let mut parts = written.splitn(3, '=').map(str::trim);
        let (Some(host), Some(kind)) = (parts.next(), parts.next()) else {
            return Err(
                "write HOST=KIND or HOST=KIND=API, such as git.example.com=gitea".to_owned()
            );
        };
        let kind = serde_json::from_value(kind.to_lowercase().into()).map_err(|_| {
            let help = text::suggestion(kind, ["github", "gitlab", "gitea", "forgejo"]);
            format!("`{kind}` is no kind of forge; {}", help.unwrap_or_default())
        })?;
        let setting = ForgeSetting { kind, api: parts.next().map(str::to_owned) };
        setting.problem(host).map_or(Ok(Self(host.to_owned(), setting)), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_no_outweighs_a_doubt_in_either_order() {
        let (no, doubt) = (Permission::Denied("no".into()), Permission::Unknown("doubt".into()));
        assert_eq!(no.clone().and(doubt.clone()), no);
        assert_eq!(doubt.clone().and(no.clone()), no);
        assert_eq!(doubt.clone().and(Permission::Granted), doubt);
        assert_eq!(Permission::Granted.and(doubt.clone()), doubt);
    }

    #[test]
    fn a_flag_names_a_host_a_kind_and_perhaps_an_api() {
        let NamedForge(host, setting) = "git:3000=Gitea=http://git:3000/api/v1".parse().unwrap();
        assert_eq!((&*host, setting.kind), ("git:3000", ForgeKind::Gitea));
        assert_eq!(setting.api.unwrap(), "http://git:3000/api/v1");
        for (written, why) in [
            ("git", "HOST=KIND"),
            ("git=gitee", "did you mean `gitea`?"),
            ("https://git=gitea", "no scheme"),
            ("git=gitea=git/api/v1", "must be a URL"),
            ("git=gitea=https://me:secret@git", "no login"),
        ] {
            assert!(written.parse::<NamedForge>().unwrap_err().contains(why), "{written}");
        }
    }
}
