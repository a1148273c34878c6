//! Where `git push origin` goes from a checkout, with which login, and reading what is there.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{DeliveryMode, Remote};
use tempfile::TempDir;
use url::Url;

use crate::clone::{unattended, with_logins};
use crate::git::{Git, parse_id, text_fields};
use crate::{Checkout, Error, Result};

/// A fetch that brings objects and writes nothing else. FETCH_HEAD in particular belongs to whoever fetched
/// last, which may be the user's editor.
pub(crate) const FETCH: [&str; 8] = [
    "fetch",
    "--quiet",
    "--no-tags",
    "--no-prune",
    "--no-recurse-submodules",
    "--no-write-fetch-head",
    "--no-auto-maintenance",
    "--",
];
/// The settings by which git reaches a server and logs in. None says where to push, or what.
const LOGIN_KEYS: &str =
    r"^(credential\.|http\.|ssh\.|protocol\.version$|safe\.|core\.(sshcommand|askpass|gitproxy)$)";
/// `ssh -G` only reads its config, but `Match exec` there may run anything.
const SSH_BOUND: Duration = Duration::from_secs(20);

pub struct PushUrl {
    /// With `pushurl`, `insteadOf` and `pushInsteadOf` applied, and no login.
    pub url: String,
    /// As the config has it.
    pub written: String,
    /// The further URLs of a remote that pushes to several.
    pub others: Vec<String>,
    /// The same as `url`, with any login that a rewrite has put in.
    whole: String,
}

/// The git settings that a checkout had for logging in when a run began.
#[derive(Clone)]
pub struct FrozenLogin {
    /// Written by [`Checkout::freeze_login`].
    pub config: PathBuf,
    /// Where git runs, so that a relative path in a setting means what it does for the user.
    pub folder: PathBuf,
}

/// The branch that work is to be merged into, and its latest commit, whose objects are at hand.
pub struct Target {
    pub branch: String,
    pub commit: GitId,
}

impl Checkout {
    /// The URL that `origin` is fetched from, as the config has it. A folder's is absolute.
    pub async fn origin(&self) -> Result<Option<String>> {
        Ok(self.values_of("remote.origin.url").await?.first().map(|url| self.absolute(url)))
    }

    /// Where `origin` pushes. Of several URLs, it is the one that is also fetched from, or else the first.
    pub async fn push_url(&self) -> Result<Option<PushUrl>> {
        let ask = self.git.call(&["remote", "get-url", "--push", "--all", "origin"]);
        let Some(urls) = ask.optional().await? else { return Ok(None) };
        let fetched = self.values_of("remote.origin.url").await?;
        let mut written = self.values_of("remote.origin.pushurl").await?;
        if written.is_empty() {
            written.clone_from(&fetched);
        }
        let chosen = written.iter().position(|url| fetched.first() == Some(url)).unwrap_or(0);
        let mut urls: Vec<_> = urls.lines().map(|url| self.absolute(url)).collect();
        if chosen >= written.len().min(urls.len()) {
            return Ok(None);
        }
        let whole = urls.remove(chosen);
        Ok(Some(PushUrl {
            url: without_login(&whole),
            written: self.absolute(&written[chosen]),
            others: urls.iter().map(|url| without_login(url)).collect(),
            whole,
        }))
    }

    /// Writes the settings with which git logs in from here, `includeIf` and all, to a new `file`.
    pub async fn freeze_login(&self, file: &Path) -> Result<()> {
        let mut settings = self.git.settings(LOGIN_KEYS).await?;
        if let Some(PushUrl { url, whole, .. }) = self.push_url().await?
            && url != whole
        {
            settings.push((format!("url.{whole}.insteadOf"), Some(url)));
        }
        fs_err::write(file, "")?;
        for (key, value) in settings {
            let add = self.git.call(&["config", "--add", "--file"]).arg(file);
            add.args(["--", &key, value.as_deref().unwrap_or("true")]).run().await?;
        }
        Ok(())
    }

    /// The latest commit of `branch` in `remote`. Its objects are fetched. `logins` are lines of
    /// `git credential-store`, which replace the user's credential helpers.
    pub async fn fetch_branch(
        &self,
        remote: &Remote,
        branch: &str,
        logins: Option<&str>,
    ) -> Result<GitId> {
        let scratch = private_folder()?;
        fetch_branch(
            &with_logins(unattended(self.git.clone()), logins, scratch.path())?,
            remote,
            branch,
        )
        .await
    }

    pub async fn fetch_target(
        &self,
        remote: &Remote,
        mode: DeliveryMode,
        logins: Option<&str>,
    ) -> Result<Option<Target>> {
        let scratch = private_folder()?;
        fetch_target(
            &with_logins(unattended(self.git.clone()), logins, scratch.path())?,
            remote,
            mode,
        )
        .await
    }

    /// The same repository under its host's real name, if `remote` has an ssh alias for that.
    pub async fn behind_ssh_alias(&self, remote: &Remote) -> Result<Option<Remote>> {
        behind_ssh_alias(&self.git, &self.root, remote).await
    }

    async fn values_of(&self, key: &str) -> Result<Vec<String>> {
        Ok(text_fields(&self.git.call(&["config", "-z", "--get-all", key]).output().await?.stdout))
    }

    fn absolute(&self, url: &str) -> String {
        match self.root.join(url).canonicalize() {
            Ok(folder) => folder.to_string_lossy().into_owned(),
            Err(_) => url.to_owned(),
        }
    }
}

/// One that only this user can read, and that goes when it is dropped.
pub fn private_folder() -> std::io::Result<TempDir> {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()
}

pub fn without_login(url: &str) -> String {
    match Url::parse(url) {
        Ok(mut parsed)
            if parsed.scheme().starts_with("http") && parsed.authority().contains('@') =>
        {
            let _ = parsed.set_username("");
            let _ = parsed.set_password(None);
            parsed.into()
        }
        _ => url.to_owned(),
    }
}

/// Each ref of `remote` that `pattern` matches, with its commit or, for a symbolic one, `ref: NAME`.
async fn list(git: &Git, remote: &Remote, pattern: &str) -> Result<Vec<(String, String)>> {
    let listed = git.call(&["ls-remote", "--symref", "--", remote.url(), pattern]).text().await?;
    let refs = listed.lines().filter_map(|line| line.split_once('\t'));
    Ok(refs.map(|(value, name)| (name.to_owned(), value.to_owned())).collect())
}

/// `None` if the remote has no such ref.
pub(crate) async fn fetch_ref(git: &Git, remote: &Remote, name: &str) -> Result<Option<GitId>> {
    let listed = list(git, remote, name).await?;
    let found = listed.iter().find(|(own, value)| own == name && !value.starts_with("ref:"));
    let Some((_, commit)) = found else { return Ok(None) };
    git.call(&FETCH).args([remote.url(), name]).run().await?;
    // The ref may have been forced elsewhere between the two calls.
    git.call(&["cat-file", "-e", commit]).run().await?;
    parse_id(commit).map(Some)
}

pub(crate) async fn fetch_branch(git: &Git, remote: &Remote, branch: &str) -> Result<GitId> {
    fetch_ref(git, remote, &format!("refs/heads/{branch}")).await?.ok_or_else(|| {
        Error::NoSuchBranch { url: remote.url().to_owned(), branch: branch.to_owned() }
    })
}

/// `None` only for the delivery of a branch, which can do without a target.
pub(crate) async fn fetch_target(
    git: &Git,
    remote: &Remote,
    mode: DeliveryMode,
) -> Result<Option<Target>> {
    let mut branch = Some(remote.reference().to_owned());
    if remote.reference() == "HEAD" {
        let listed = list(git, remote, "HEAD").await?;
        let head = listed.iter().find(|(name, _)| name == "HEAD");
        branch = head.and_then(|(_, to)| to.strip_prefix("ref: refs/heads/")).map(str::to_owned);
    }
    if branch.is_none() {
        if mode != DeliveryMode::Branch {
            return Err(Error::NoDefaultBranch(remote.url().to_owned()));
        }
        // After a plain `git init --bare`, HEAD may name a branch that was never pushed.
        let listed = list(git, remote, "refs/heads/*").await?;
        let mut names: Vec<_> =
            listed.iter().filter_map(|(name, _)| name.strip_prefix("refs/heads/")).collect();
        names.retain(|name| !name.starts_with("hex/"));
        let usual = ["main", "master"].into_iter().find(|name| names.contains(name));
        let only = if let [only] = names[..] { Some(only) } else { None };
        branch = usual.or(only).map(str::to_owned);
    }
    let Some(branch) = branch else { return Ok(None) };
    Ok(Some(Target { commit: fetch_branch(git, remote, &branch).await?, branch }))
}

/// Asks the ssh that git would use. One that is not OpenSSH has no `-G`, and knows no aliases.
pub(crate) async fn behind_ssh_alias(
    git: &Git,
    folder: &Path,
    remote: &Remote,
) -> Result<Option<Remote>> {
    let url = remote.url();
    let parts = match url.split_once("://") {
        Some(("ssh", rest)) => rest.split_once('/'),
        None if !remote.is_local() => url.split_once(':'),
        _ => None,
    };
    let Some((server, path)) = parts.filter(|(server, _)| !server.starts_with('-')) else {
        return Ok(None);
    };
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let setting = |key: &str| git.call(&["config", key]).optional();
    let variant = variable("GIT_SSH_VARIANT").or(setting("ssh.variant").await?);
    if !matches!(variant.as_deref(), None | Some("auto" | "ssh")) {
        return Ok(None);
    }
    let command = variable("GIT_SSH_COMMAND").or(setting("core.sshCommand").await?);
    let command = command.unwrap_or_else(|| r#""${GIT_SSH:-ssh}""#.to_owned());

    let mut ssh = tokio::process::Command::new("sh");
    ssh.args(["-c", &format!(r#"{command} "$@""#), "sh", "-G"]);
    match server.rsplit_once(':') {
        Some((host, port)) => ssh.args(["-p", port, host]),
        None => ssh.arg(server),
    };
    ssh.current_dir(folder).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    let answer = tokio::time::timeout(SSH_BOUND, ssh.output()).await.map_err(|_| {
        Error::Undeliverable(format!("`ssh -G {server}` does not say which host that is"))
    })??;
    let answer = String::from_utf8_lossy(&answer.stdout);
    let host = answer.lines().find_map(|line| line.strip_prefix("hostname "));
    let real = host.map(|host| format!("ssh://{}/{}", host.trim(), path.trim_start_matches('/')));
    let real = real.filter(|real| Remote::name_of(real) != Remote::name_of(url));
    Ok(real.and_then(|real| Remote::new(&real, Some(remote.reference())).ok()))
}
