//! Which forge a repository is on, by what the holder of a token has said. No repository has a say.

use hexfleet_kernel::delivery::{ForgeKind, ForgeSetting, Forges, Remote};
use url::Url;

use crate::{Error, Kind, Repository, Result, gitea, github, gitlab};

/// Names GitHub Enterprise's API, as CI systems do, for whatever token the machine has.
pub(crate) const GITHUB_API_VARIABLE: &str = "GITHUB_API_URL";

/// A repository's place at its forge.
#[derive(Debug, Clone)]
pub(crate) struct Site {
    pub(crate) kind: &'static Kind,
    pub(crate) repository: Repository,
    /// Where git may be given the token. An ssh URL is turned into the first. None ends in a slash.
    pub(crate) web: Vec<String>,
    /// The host as the repository's URL has it, with no port.
    pub(crate) host: String,
}

/// The parts of a repository's URL. A folder has no host.
struct Address {
    is_http: bool,
    host: String,
    /// Absent if it is the scheme's usual one.
    port: Option<u16>,
    path: String,
}

impl Address {
    fn of(remote: &Remote) -> Option<Self> {
        let written = remote.url();
        let url = match written.split_once(':') {
            _ if written.starts_with('/') => format!("file://{written}"),
            Some((server, path)) if !path.starts_with("//") => format!("ssh://{server}/{path}"),
            _ => written.to_owned(),
        };
        let url = Url::parse(&url).ok()?;
        let path = url.path().trim_matches('/');
        Some(Self {
            is_http: url.scheme().starts_with("http"),
            host: plain_host(url.host_str().unwrap_or_default()),
            port: url.port(),
            path: path.strip_suffix(".git").unwrap_or(path).to_owned(),
        })
    }
}

/// GitHub and GitLab also serve git under other names, such as on port 443 for ssh.
fn plain_host(host: &str) -> String {
    match host.to_ascii_lowercase().trim_end_matches('.') {
        "ssh.github.com" | "www.github.com" => "github.com".to_owned(),
        "altssh.gitlab.com" | "www.gitlab.com" => "gitlab.com".to_owned(),
        host => host.to_owned(),
    }
}

pub(crate) fn kind_of(kind: ForgeKind) -> &'static Kind {
    match kind {
        ForgeKind::Github => &github::KIND,
        ForgeKind::Gitlab => &gitlab::KIND,
        ForgeKind::Gitea | ForgeKind::Forgejo => &gitea::KIND,
    }
}

fn api_path(kind: ForgeKind) -> &'static str {
    match kind {
        ForgeKind::Github => "/api/v3",
        ForgeKind::Gitlab => "/api/v4",
        ForgeKind::Gitea | ForgeKind::Forgejo => "/api/v1",
    }
}

fn well_known(host: &str) -> Option<ForgeKind> {
    match host {
        "github.com" => Some(ForgeKind::Github),
        // GitHub Enterprise Cloud with data residency.
        _ if host.ends_with(".ghe.com") => Some(ForgeKind::Github),
        "gitlab.com" => Some(ForgeKind::Gitlab),
        "codeberg.org" | "gitea.com" => Some(ForgeKind::Gitea),
        _ => None,
    }
}

/// One host that a token may go to.
struct Host {
    kind: ForgeKind,
    name: String,
    port: Option<u16>,
    api: Url,
}

impl Host {
    /// `key` is a host, with its port if it has one.
    fn new(key: &str, setting: &ForgeSetting) -> Option<Self> {
        // A scheme that has no usual port keeps whichever is written.
        let parsed = Url::parse(&format!("forge://{key}")).ok()?;
        let (name, kind) = (plain_host(parsed.host_str()?), setting.kind);
        let api = match &setting.api {
            Some(api) => api.clone(),
            None if well_known(&name) == Some(ForgeKind::Github) => format!("https://api.{name}"),
            None => format!("https://{key}"),
        };
        let mut api = Url::parse(&api).ok()?;
        // People write the server's address and mean its API. GitHub's may be at a host's root.
        if api.path() == "/"
            && (kind != ForgeKind::Github || (setting.api.is_none() && well_known(&name).is_none()))
        {
            api.set_path(api_path(kind));
        }
        Some(Self { kind, name, port: parsed.port(), api })
    }

    /// ssh has a port of its own, which nobody should have to name.
    fn serves(&self, address: &Address) -> bool {
        let port = self.port.filter(|port| ![80, 443].contains(port));
        self.name == address.host && (!address.is_http || port == address.port)
    }

    fn web(&self) -> Vec<String> {
        let api = self.api.as_str().trim_end_matches('/');
        let is_beside_api = self.api.host_str().is_some_and(|host| plain_host(host) == self.name);
        let scheme = if is_beside_api { self.api.scheme() } else { "https" };
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        let of_key = Url::parse(&format!("{scheme}://{}{port}", self.name));
        let of_key = of_key.ok().map(|url| url.origin().ascii_serialization());
        let of_api = api.strip_suffix(api_path(self.kind)).filter(|_| is_beside_api);
        of_api.map(str::to_owned).into_iter().chain(of_key).collect()
    }

    fn site(&self, address: &Address) -> Option<Site> {
        let web = self.web();
        let parts: Vec<_> = address.path.split('/').collect();
        let parts = match self.kind {
            // Groups nest, so only the server's own folder is taken off the front.
            ForgeKind::Gitlab => {
                let root = Url::parse(web.first()?).ok()?;
                let folder =
                    root.path().split('/').filter(|part| !part.is_empty() && address.is_http);
                let depth = folder.clone().count();
                folder.eq(parts.iter().copied().take(depth)).then(|| &parts[depth..])?
            }
            ForgeKind::Github | ForgeKind::Gitea | ForgeKind::Forgejo => {
                &parts[parts.len().checked_sub(2)?..]
            }
        };
        let is_name = |part: &&str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if parts.len() < 2 || !parts.iter().all(is_name) {
            return None;
        }
        let api = self.api.as_str().trim_end_matches('/').to_owned();
        let repository = Repository { api, path: parts.join("/") };
        Some(Site { kind: kind_of(self.kind), repository, web, host: self.name.clone() })
    }
}

/// Where a holder's token for `remote` goes, if anywhere. Once `named` has a host of some kind, that
/// kind's token goes to no other. `github_api` is the value of [`GITHUB_API_VARIABLE`].
pub(crate) fn locate(
    remote: &Remote,
    named: &Forges,
    github_api: Option<&str>,
) -> Result<Option<Site>> {
    let Some(address) = Address::of(remote) else { return Ok(None) };
    let named: Vec<_> = named.iter().filter_map(|(key, setting)| Host::new(key, setting)).collect();
    let of_kind =
        |kind| named.iter().filter(move |host| kind_of(host.kind).name == kind_of(kind).name);
    if let Some(host) = named.iter().find(|host| host.serves(&address)) {
        return match of_kind(host.kind).find(|other| other.api.origin() != host.api.origin()) {
            Some(other) => Err(Error::TwoHosts {
                forge: kind_of(host.kind),
                hosts: [host, other].map(|host| host.api.origin().ascii_serialization()),
            }),
            None => Ok(host.site(&address)),
        };
    }
    let host = by_variable(&address, github_api).or_else(|| {
        Host::new(&address.host, &ForgeSetting { kind: well_known(&address.host)?, api: None })
    });
    let Some(host) = host else { return Ok(None) };
    match of_kind(host.kind).next() {
        Some(other) => Err(Error::NamedOther {
            forge: kind_of(host.kind),
            named: other.name.clone(),
            wanted: host.name,
        }),
        None => Ok(host.site(&address)),
    }
}

/// CI systems name an API whatever the origin is, and a namesake there is another repository.
fn by_variable(address: &Address, api: Option<&str>) -> Option<Host> {
    let api = Url::parse(api?).ok()?;
    let api_host = plain_host(api.host_str()?);
    let serves = address.host.is_empty() || api_host.trim_start_matches("api.") == address.host;
    let name = if address.host.is_empty() { api_host } else { address.host.clone() };
    serves.then(|| Host { kind: ForgeKind::Github, name, port: api.port(), api })
}

/// The host of `remote`, with no port, as a runner names those that it has a login for.
pub fn host_of(remote: &Remote) -> Option<String> {
    Some(Address::of(remote)?.host)
}

/// The names of the hosts that `named` has for `kind`, or else of that kind's well-known ones.
pub(crate) fn hosts_of(kind: &Kind, named: &Forges) -> Vec<String> {
    let is_its = |other| kind_of(other).name == kind.name;
    let own = named.iter().filter_map(|(key, setting)| Host::new(key, setting));
    let own: Vec<_> = own.filter(|host| is_its(host.kind)).map(|host| host.name).collect();
    if !own.is_empty() {
        return own;
    }
    let usual = ["github.com", "gitlab.com", "codeberg.org", "gitea.com"].into_iter();
    usual.filter(|host| well_known(host).is_some_and(is_its)).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::delivery::NamedForge;

    use super::*;

    /// The API, the repository's path, and where git goes over HTTP.
    fn found(url: &str, named: &[&str], github_api: Option<&str>) -> String {
        let named = named
            .iter()
            .map(|flag| flag.parse().unwrap())
            .map(|NamedForge(host, setting)| (host, setting));
        match locate(&Remote::new(url, None).unwrap(), &named.collect(), github_api) {
            Ok(Some(Site { repository, web, .. })) => {
                format!("{} {} {}", repository.api, repository.path, web[0])
            }
            Ok(None) => "none".to_owned(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn well_known_hosts_need_no_config() {
        for url in [
            "https://github.com/team/app.git",
            "https://sam@WWW.github.com/team/app",
            "https://github.com.:443/team/app",
            "git@github.com:team/app.git",
            "ssh://git@github.com:22/team/app.git",
            "ssh://git@ssh.github.com:443/team/app.git",
        ] {
            assert_eq!(
                found(url, &[], None),
                "https://api.github.com team/app https://github.com",
                "{url}"
            );
        }
        for (url, site) in [
            (
                "acme@acme.ghe.com:team/app.git",
                "https://api.acme.ghe.com team/app https://acme.ghe.com",
            ),
            ("git@gitlab.com:a/b/app.git", "https://gitlab.com/api/v4 a/b/app https://gitlab.com"),
            (
                "https://codeberg.org/team/app/",
                "https://codeberg.org/api/v1 team/app https://codeberg.org",
            ),
            ("https://github.com.example.org/team/app", "none"),
            ("https://github.com/team", "none"),
            ("/srv/team/app.git", "none"),
        ] {
            assert_eq!(found(url, &[], None), site);
        }
    }

    #[test]
    fn a_named_host_is_found_by_its_port_and_by_any_port_of_ssh() {
        let named = ["git.example:3000=gitea=http://git.example:3000/git/api/v1/"];
        let site = "http://git.example:3000/git/api/v1 team/app http://git.example:3000/git";
        for url in [
            "http://git.example:3000/git/team/app.git",
            "ssh://git@git.example:2222/team/app",
            "git@git.example:team/app",
        ] {
            assert_eq!(found(url, &named, None), site, "{url}");
        }
        assert_eq!(found("http://git.example:4000/team/app", &named, None), "none");
        for (url, named, site) in [
            (
                "https://g.example/lab/a/b/c",
                "g.example=gitlab=https://g.example/lab/api/v4",
                "https://g.example/lab/api/v4 a/b/c https://g.example/lab",
            ),
            (
                "git@g.example:a/b",
                "g.example=github",
                "https://g.example/api/v3 a/b https://g.example",
            ),
            (
                "git@g.example:a/b",
                "G.example:443=forgejo=https://g.example",
                "https://g.example/api/v1 a/b https://g.example",
            ),
        ] {
            assert_eq!(found(url, &[named], None), site);
        }
    }

    #[test]
    fn a_token_goes_to_one_host() {
        assert!(
            found("https://gitlab.com/a/b", &["own=gitlab"], None)
                .contains("GITLAB_TOKEN is for own")
        );
        assert!(
            found("https://one/a/b", &["one=gitea", "two=forgejo"], None)
                .contains("both https://one and https://two")
        );
        assert_eq!(found("https://git.example/a/b", &[], Some("https://api.github.com")), "none");
        assert_eq!(
            found("https://git.example/a/b", &[], Some("https://git.example/api/v3")),
            "https://git.example/api/v3 a/b https://git.example"
        );
    }
}
