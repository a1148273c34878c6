//! A repository that a runner is to clone. Both parts reach git's arguments and the journal.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const SCHEMES: [&str; 5] = ["https", "http", "ssh", "git", "file"];
const MAX_BYTES: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Unchecked")]
pub struct Remote {
    url: String,
    #[serde(rename = "ref")]
    reference: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct Unchecked {
    url: String,
    #[serde(rename = "ref")]
    reference: String,
}

impl TryFrom<Unchecked> for Remote {
    type Error = RemoteError;

    fn try_from(Unchecked { url, reference }: Unchecked) -> Result<Self, RemoteError> {
        Self::new(&url, Some(&reference))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RemoteError {
    #[error(
        "{0:?} is not a repository's URL, such as https://host/team/repo.git or git@host:team/repo.git"
    )]
    Url(String),
    #[error("the repository's URL holds a login, which would enter the journal")]
    Login,
    #[error("{0:?} is not a branch, a tag or a commit")]
    Reference(String),
}

impl Remote {
    /// The secret that holds logins, as lines of `git credential-store`.
    pub const CREDENTIALS: &str = "GIT_CREDENTIALS";

    /// With no `reference`, it is the default branch.
    pub fn new(url: &str, reference: Option<&str>) -> Result<Self, RemoteError> {
        let is_plain = |text: &str| {
            (1..=MAX_BYTES).contains(&text.len())
                && !text.starts_with('-')
                && !text.contains(char::is_control)
        };
        let url = &*without_user(url);
        let has_transport = match url.split_once("://") {
            Some((scheme, rest)) => {
                let login = rest.split('/').next().and_then(|host| host.rsplit_once('@'));
                if login.is_some_and(|(login, _)| scheme != "ssh" || login.contains(':')) {
                    return Err(RemoteError::Login);
                }
                SCHEMES.contains(&scheme)
            }
            None => url.starts_with('/') || is_scp_like(url),
        };
        if !has_transport || !is_plain(url) || url.split('/').any(|part| part == "..") {
            return Err(RemoteError::Url(url.to_owned()));
        }
        let reference = reference.unwrap_or("HEAD");
        if !is_plain(reference)
            || reference.starts_with('+')
            || reference.contains([' ', ':', '*', '\\'])
        {
            return Err(RemoteError::Reference(reference.to_owned()));
        }
        Ok(Self { url: url.to_owned(), reference: reference.to_owned() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn reference(&self) -> &str {
        &self.reference
    }

    /// Whether its ref is one that a forge keeps for a pull request. git also takes those without `refs/`.
    pub fn names_pull_request(&self) -> bool {
        match self.reference.trim_start_matches("refs/").split('/').collect::<Vec<_>>()[..] {
            ["pull" | "merge-requests", number, _] => number.parse::<u64>().is_ok(),
            _ => false,
        }
    }

    /// Whether its ref may name a commit that no branch or tag has. Only a clone can tell for sure.
    pub fn may_be_outside(&self) -> bool {
        let reference = &self.reference;
        let is_commit = reference.len() >= 40 && reference.bytes().all(|b| b.is_ascii_hexdigit());
        let is_other_ref = reference
            .strip_prefix("refs/")
            .is_some_and(|rest| !rest.starts_with("heads/") && !rest.starts_with("tags/"));
        is_commit || is_other_ref || self.names_pull_request()
    }

    /// Whether it is a folder on the runner's own disk.
    pub fn is_local(&self) -> bool {
        self.url.starts_with('/') || self.url.starts_with("file://")
    }

    /// The same for every way to write one repository's URL, and with no login.
    pub fn name_of(url: &str) -> String {
        let plain = url
            .split_once("://")
            .map_or_else(|| url.replacen(':', "/", 1), |(_, rest)| rest.to_owned());
        let (host, path) = plain.split_once('/').unwrap_or((&plain, ""));
        let host = host.rsplit('@').next().unwrap_or(host).to_ascii_lowercase();
        let path = path.split(['?', '#']).next().unwrap_or(path).trim_matches('/');
        format!("{host}/{}", path.trim_end_matches(".git")).trim_end_matches('/').to_owned()
    }
}

/// A user's name in an HTTP URL is no secret, and is dropped so that any login may be used. A
/// password stays, and so does a token in the name's place, and such a URL is then refused.
fn without_user(url: &str) -> Cow<'_, str> {
    /// Forges' tokens are longer, and people's names hardly ever.
    const MAX_NAME_BYTES: usize = 31;
    const TOKEN_PREFIXES: [&str; 6] = ["ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-"];
    let Some((scheme @ ("http" | "https"), rest)) = url.split_once("://") else {
        return url.into();
    };
    let Some((user, _)) = rest.split('/').next().and_then(|host| host.rsplit_once('@')) else {
        return url.into();
    };
    let is_token =
        user.len() > MAX_NAME_BYTES || TOKEN_PREFIXES.iter().any(|prefix| user.starts_with(prefix));
    if is_token || user.contains(':') {
        return url.into();
    }
    format!("{scheme}://{}", &rest[user.len() + 1..]).into()
}

/// `[user@]host:path`, and not `helper::address`, which names a program.
fn is_scp_like(url: &str) -> bool {
    url.split_once(':').is_some_and(|(host, path)| {
        !host.is_empty() && !host.contains('/') && !path.starts_with(':')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_repository_has_one_name() {
        for url in
            ["https://Host/team/app.git", "git@host:team/app.git", "ssh://git@host/team/app/"]
        {
            assert_eq!(Remote::name_of(Remote::new(url, None).unwrap().url()), "host/team/app");
        }
        assert_eq!(Remote::name_of("https://me:secret@host/team/app?token=x"), "host/team/app");
    }

    #[test]
    fn nothing_passes_that_git_would_take_for_an_option_a_program_or_a_refspec() {
        for url in
            ["--upload-pack=x", "ext::sh -c x", "ftp://host/a", "relative/path", "/a/../b", ""]
        {
            assert_eq!(Remote::new(url, None), Err(RemoteError::Url(url.to_owned())));
        }
        for url in
            ["https://ghp_token@host/a", "https://me:secret@host/a", "ssh://me:secret@host/a"]
        {
            assert_eq!(Remote::new(url, None), Err(RemoteError::Login));
        }
        assert_eq!(Remote::new("https://sam@host/a@b", None).unwrap().url(), "https://host/a@b");
        for reference in ["--all", "a:b", "+a", "refs/*", ""] {
            assert!(Remote::new("/a", Some(reference)).is_err(), "{reference}");
        }
    }
}
