//! Pull requests, checks and issues at a repository's forge.
//!
//! [`connect`] gives the [`Forge`] that hosts a repository. To add a forge, write a module that
//! implements that trait, and list its [`Kind`] in [`KINDS`].

mod error;
mod github;
mod interface;
mod steps;
pub mod text;

use std::sync::LazyLock;

use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::text::some_of;

pub use error::{Error, Result};
pub use interface::{
    FailedCheck, Forge, Issue, IssueState, Kind, NewPull, Pull, Repository, ReviewComment,
};

/// Every forge that hexfleet can speak to.
pub static KINDS: &[&Kind] = &[&github::KIND];

/// The secrets by which git or an API client logs in to a forge. No agent or check of a run that
/// delivers gets them.
pub fn logins() -> &'static [&'static str] {
    static LOGINS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let tokens = KINDS.iter().flat_map(|kind| kind.tokens).copied();
        [Remote::CREDENTIALS].into_iter().chain(tokens).collect()
    });
    &LOGINS
}

/// The forge that hosts `remote`, and the repository's place there.
pub fn locate(remote: &Remote) -> Option<(&'static Kind, Repository)> {
    KINDS.iter().find_map(|&kind| {
        let named_api = std::env::var(kind.api_variable).ok().filter(|api| !api.is_empty());
        Some((kind, (kind.locate)(remote, named_api.as_deref())?))
    })
}

/// `urls` are those of one repository, and the first that is on a known forge counts. `secret` looks
/// a token up by its name.
pub fn connect<'a>(
    urls: impl IntoIterator<Item = &'a Remote>,
    secret: impl Fn(&str) -> Option<String>,
) -> Result<Box<dyn Forge>> {
    let urls: Vec<_> = urls.into_iter().collect();
    let Some((kind, repository)) = urls.iter().copied().find_map(locate) else {
        return Err(Error::UnknownHost(some_of(urls.iter().map(|remote| remote.url()))));
    };
    let token = kind.token(&secret).ok_or(Error::NoToken(kind))?;
    (kind.connect)(repository, token)
}

/// The logins that git gets for `remote`, as lines of `git credential-store`: those that `secret`
/// has for git itself, or else one made from the forge's token.
pub fn git_logins(remote: &Remote, secret: impl Fn(&str) -> Option<String>) -> Option<String> {
    secret(Remote::CREDENTIALS)
        .or_else(|| KINDS.iter().find_map(|kind| (kind.git_login)(remote, &kind.token(&secret)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(url: &str) -> Remote {
        Remote::new(url, None).unwrap()
    }

    #[test]
    fn a_token_becomes_a_git_login_only_for_its_own_forge() {
        let token = |name: &str| (name == "GH_TOKEN").then(|| "dummy\n".to_owned());
        assert_eq!(
            git_logins(&remote("https://github.com/team/app"), token).unwrap(),
            "https://x-access-token:dummy@github.com"
        );
        assert_eq!(git_logins(&remote("https://github.com.example.org/team/app"), token), None);
        let every = |name: &str| Some(name.to_owned());
        assert_eq!(
            git_logins(&remote("https://github.com/team/app"), every).unwrap(),
            Remote::CREDENTIALS
        );
    }

    #[test]
    fn an_unknown_host_is_told_apart_from_a_missing_token() {
        let (unknown, known) = (remote("git@work:team/app"), remote("git@github.com:team/app"));
        let refusal =
            |urls: &[&Remote]| connect(urls.to_vec(), |_| None).err().unwrap().to_string();
        assert_eq!(
            refusal(&[&unknown]),
            "git@work:team/app is not on GitHub; for GitHub Enterprise, set GITHUB_API_URL where this runs"
        );
        assert_eq!(
            refusal(&[&unknown, &known]),
            "GitHub's API needs a token; set GITHUB_TOKEN, or on a fleet `hexfleet secret set GITHUB_TOKEN`"
        );
    }
}
