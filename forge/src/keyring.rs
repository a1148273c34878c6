//! Logins, each with the hosts that its holder has named. A login goes to no host that another named.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use hexfleet_kernel::delivery::{Delivery, DeliveryStyle, Forges, Remote};
use hexfleet_kernel::text::some_of;
use url::Url;

use crate::hosts::{self, GITHUB_API_VARIABLE, Site};
use crate::{Error, Forge, KINDS, Kind, Login, Result, github};

const APP_ID: &str = "GITHUB_APP_ID";
const APP_KEY: &str = "GITHUB_APP_PRIVATE_KEY";

/// The secrets by which git or an API client logs in to some forge, or signs a commit. No agent or
/// check of a run that delivers inherits them.
pub fn logins() -> &'static [&'static str] {
    static LOGINS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let tokens = KINDS.iter().flat_map(|kind| kind.tokens).copied();
        [Remote::CREDENTIALS, APP_ID, APP_KEY, DeliveryStyle::SIGNING_KEY]
            .into_iter()
            .chain(tokens)
            .collect()
    });
    &LOGINS
}

/// The logins that go to one of `forges`.
pub fn logins_for(forges: &Forges) -> Vec<&'static str> {
    let of_kind = |kind: &Kind| {
        let app: &[_] = if kind.name == github::KIND.name { &[APP_ID, APP_KEY] } else { &[] };
        [kind.tokens, app].concat()
    };
    forges.values().flat_map(|setting| of_kind(hosts::kind_of(setting.kind))).collect()
}

/// A person, a runner or a coordinator.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Holder {
    forges: Forges,
    secrets: BTreeMap<&'static str, String>,
    github_api: Option<String>,
    /// Patterns of the URLs that its logins serve. With none, they serve all.
    repositories: Vec<String>,
}

impl Holder {
    /// `secret` looks each of [`logins`] up by its name.
    pub fn new(forges: Forges, secret: impl Fn(&str) -> Option<String>) -> Self {
        let value = |name| Some(secret(name)?.trim().to_owned()).filter(|value| !value.is_empty());
        let secrets = logins().iter().filter_map(|&name| Some((name, value(name)?))).collect();
        let github_api = std::env::var(GITHUB_API_VARIABLE).ok();
        Self { forges, secrets, github_api, repositories: Vec::new() }
    }

    /// With the logins in this process's environment.
    pub fn from_env(forges: Forges) -> Self {
        Self::new(forges, |name| std::env::var(name).ok())
    }

    pub fn only_for(self, repositories: Vec<String>) -> Self {
        Self { repositories, ..self }
    }

    /// The hosts that it can log in to, with no ports.
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        let kinds = KINDS.iter().filter(|kind| self.login(kind).is_some());
        kinds.flat_map(|kind| hosts::hosts_of(kind, &self.forges))
    }

    fn login(&self, kind: &Kind) -> Option<Login> {
        if let Some(token) = kind.tokens.iter().find_map(|name| self.secrets.get(name)) {
            return Some(Login::Token(token.clone()));
        }
        let (id, key) = self.secrets.get(APP_ID).zip(self.secrets.get(APP_KEY))?;
        (kind.name == github::KIND.name)
            .then(|| Login::App { id: id.clone(), private_key: key.clone() })
    }

    fn locate(&self, remote: &Remote) -> Result<Option<Site>> {
        if !hexfleet_protocol::limits::allows(&self.repositories, remote.url()) {
            return Ok(None);
        }
        hosts::locate(remote, &self.forges, self.github_api.as_deref())
    }
}

/// The first holder with a login for a repository's host is used.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Keyring(pub Vec<Holder>);

/// How git reaches a repository.
pub struct GitRoute {
    pub remote: Remote,
    /// Lines of `git credential-store`. Absent if git is to use its own config and keys.
    pub logins: Option<String>,
    /// Each start of an ssh URL of the same host, with what stands for that over HTTP.
    pub rewrites: Vec<(String, String)>,
    /// The forge's token is the only login that git has.
    pub is_by_token: bool,
}

impl GitRoute {
    pub fn plain(remote: Remote, logins: Option<String>) -> Self {
        Self { remote, logins, rewrites: Vec::new(), is_by_token: false }
    }
}

impl Keyring {
    pub fn of(holder: Holder) -> Self {
        Self(vec![holder])
    }

    /// The forge behind any of `urls`, which are those of one repository.
    pub fn connect(&self, urls: &[Remote]) -> Result<Box<dyn Forge>> {
        let (site, login) = self.find(urls)?;
        site.kind.client(site.repository, login)
    }

    /// Fails as [`Self::connect`] does where there is no login, whatever that login is worth.
    pub fn check_login(&self, urls: &[Remote]) -> Result<()> {
        self.find(urls).map(drop)
    }

    /// The kind of forge that some holder knows the repository to be on, whether or not it has a login.
    pub fn kind_at(&self, urls: &[Remote]) -> Option<&'static Kind> {
        let sites = self.0.iter().flat_map(|holder| urls.iter().map(|url| holder.locate(url)));
        sites.flatten().flatten().next().map(|site| site.kind)
    }

    fn find(&self, urls: &[Remote]) -> Result<(Site, Login)> {
        let mut obstacle = None;
        for (holder, url) in
            self.0.iter().flat_map(|holder| urls.iter().map(move |url| (holder, url)))
        {
            match holder.locate(url) {
                Ok(Some(site)) => match holder.login(site.kind) {
                    Some(login) => return Ok((site, login)),
                    None => {
                        _ = obstacle
                            .get_or_insert(Error::NoToken { forge: site.kind, host: site.host })
                    }
                },
                Ok(None) => {}
                Err(error) => _ = obstacle.get_or_insert(error),
            }
        }
        Err(obstacle.unwrap_or_else(|| Error::UnknownHost(some_of(urls.iter().map(Remote::url)))))
    }

    pub fn secret(&self, name: &str) -> Option<&String> {
        self.0.iter().find_map(|holder| holder.secrets.get(name))
    }

    /// The secrets that no attempt of a run with `delivery` may be given. A token of another kind of
    /// forge may be, as for a registry of packages.
    pub fn guarded_for(&self, delivery: &Delivery) -> Vec<&'static str> {
        let mut names = [&[Remote::CREDENTIALS, APP_KEY], github::KIND.tokens].concat();
        names.extend(self.kind_at(&delivery.urls()).iter().flat_map(|kind| kind.tokens));
        names.extend(delivery.style.signs().then_some(DeliveryStyle::SIGNING_KEY));
        names
    }

    /// The way to the first of `urls`. With `leaves_ssh`, a token takes the place of ssh and its keys.
    pub async fn git_route(&self, urls: &[Remote], leaves_ssh: bool) -> Result<GitRoute> {
        let own_logins = self.secret(Remote::CREDENTIALS).cloned();
        let mut route = GitRoute::plain(urls[0].clone(), own_logins);
        let Ok((site, login)) = self.find(urls) else { return Ok(route) };
        let written = route.remote.url();
        let is_ssh = !route.remote.is_local() && !written.starts_with("http");
        let web = match Url::parse(written) {
            _ if is_ssh && leaves_ssh => site.web.first(),
            Ok(url) if !is_ssh => site
                .web
                .iter()
                .find(|web| Url::parse(web).is_ok_and(|web| web.origin() == url.origin())),
            Ok(_) | Err(_) => None,
        };
        let Some((web, mut line)) = web.and_then(|web| Some((web, Url::parse(web).ok()?))) else {
            return Ok(route);
        };
        if is_ssh {
            let url = format!("{web}/{}.git", site.repository.path);
            route.remote =
                Remote::new(&url, Some(route.remote.reference())).unwrap_or(route.remote);
        }
        if leaves_ssh {
            let starts = [format!("git@{}:", site.host), format!("ssh://git@{}/", site.host)];
            route.rewrites = starts.map(|start| (start, format!("{web}/"))).into();
        }
        let (user, password) = site.kind.client(site.repository, login)?.git_login().await?;
        line.set_path("");
        // Only a URL with no host takes no login.
        let _ = (line.set_username(&user), line.set_password(Some(&password)));
        // git takes the first line that fits, so a login that was given for git itself comes first.
        let lines: Vec<_> = route
            .logins
            .into_iter()
            .chain([line.as_str().trim_end_matches('/').to_owned()])
            .collect();
        Ok(GitRoute { logins: Some(lines.join("\n")), is_by_token: lines.len() == 1, ..route })
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::delivery::NamedForge;

    use super::*;

    fn holder(named: &[&str], secrets: &[(&str, &str)]) -> Holder {
        let named = named
            .iter()
            .map(|flag| flag.parse().unwrap())
            .map(|NamedForge(host, setting)| (host, setting));
        let secret = |name: &str| Some(secrets.iter().find(|(own, _)| *own == name)?.1.to_owned());
        Holder { github_api: None, ..Holder::new(named.collect(), secret) }
    }

    fn urls(url: &str) -> [Remote; 1] {
        [Remote::new(url, None).unwrap()]
    }

    fn token_for(keyring: &Keyring, url: &str) -> String {
        match keyring.find(&urls(url)) {
            Ok((_, Login::Token(token))) => token,
            Ok((_, Login::App { id, .. })) => format!("app {id}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_token_goes_only_where_its_own_holder_says() {
        let person = holder(&["mine=gitea"], &[("GITEA_TOKEN", "person")]);
        let runner =
            holder(&["ours=gitea"], &[("GITEA_TOKEN", "runner"), (APP_ID, "7"), (APP_KEY, "key")]);
        let both = Keyring(vec![person.clone(), runner.clone()]);
        let found = ["mine", "ours", "github.com"]
            .map(|host| token_for(&both, &format!("https://{host}/a/b")));
        assert_eq!(found, ["person", "runner", "app 7"]);

        let bounded = Keyring::of(runner.clone().only_for(vec!["https://ours/a/*".to_owned()]));
        assert_eq!(token_for(&bounded, "https://ours/a/b"), "runner");
        assert!(token_for(&bounded, "https://ours/c/b").contains("is on no forge"));

        let names_only = Keyring(vec![holder(&["mine=gitea"], &[]), runner]);
        assert!(token_for(&names_only, "https://mine/a/b").contains("needs a token"));
        let token_only = Keyring(vec![person, holder(&["ours=gitea"], &[])]);
        assert!(token_for(&token_only, "https://ours/a/b").contains("needs a token"));
        assert!(token_for(&token_only, "https://other/a/b").contains("is on no forge"));
    }

    #[tokio::test]
    async fn git_gets_a_token_only_at_its_host_and_a_fleet_leaves_ssh() {
        let keyring = Keyring::of(holder(&[], &[("GH_TOKEN", "dummy\n")]));
        let login = Some("https://x-access-token:dummy@github.com".to_owned());
        for (url, leaves_ssh, goes_to, logins) in [
            ("https://github.com/team/app", false, "https://github.com/team/app", &login),
            ("git@github.com:team/app", true, "https://github.com/team/app.git", &login),
            ("git@github.com:team/app", false, "git@github.com:team/app", &None),
            ("http://github.com/team/app", true, "http://github.com/team/app", &None),
            (
                "git@github.com.example.org:team/app",
                true,
                "git@github.com.example.org:team/app",
                &None,
            ),
        ] {
            let route = keyring.git_route(&urls(url), leaves_ssh).await.unwrap();
            assert_eq!((route.remote.url(), &route.logins), (goes_to, logins));
        }
    }
}
