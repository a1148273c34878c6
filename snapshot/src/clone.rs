//! Clones a repository, for a run that has no checkout. Nothing in the repository is executed.

use std::collections::BTreeSet;
use std::path::Path;

use hexfleet_kernel::access::Clearance;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::sandbox::CommitSource;
use hexfleet_protocol::limits::Limits;

use crate::contribution::{is_outside, leave_out_new_submodules};
use crate::git::{Git, text_fields};
use crate::reach::{cleared_names, within};
use crate::{Checkout, Error, Result};

/// Where a clone and its submodules may come from.
#[derive(Clone, Copy)]
pub struct CloneRules<'a> {
    /// The runner's.
    pub limits: &'a Limits,
    /// That of the run's owner.
    pub clearance: &'a Clearance,
    /// The branch that a commit from outside is meant for, or `HEAD`. It says which submodules that may have.
    pub target: &'a str,
}

impl Checkout {
    /// Clones into `scratch`, with this machine's git config. `logins` replace its credential helpers.
    /// Each of `rewrites` is the start of a submodule's URL, and what to put in its place.
    /// It also returns the names of all the repositories that it has fetched from.
    pub async fn clone_from(
        remote: &Remote,
        logins: Option<&str>,
        rewrites: &[(String, String)],
        rules: CloneRules<'_>,
        scratch: &Path,
    ) -> Result<(Self, BTreeSet<String>)> {
        let (root, url, reference) = (scratch.join("clone"), remote.url(), remote.reference());
        fs_err::create_dir_all(&root)?;
        let git = within(towards(remote, logins, &root, scratch)?, rules.clearance);
        let mut names = cleared_names(&git, &root, url, rules.clearance).await?;
        let clone = git.call(&["clone", "--quiet", "--no-local", "--no-checkout", "--", url, "."]);
        if let Err(error) = clone.run().await {
            return Err(Error::Uncloneable { url: url.to_owned(), cause: Box::new(error) });
        }
        let checkout = Self::discover(&root).await?.ok_or(Error::NoSnapshot)?;
        // A branch comes before a tag or a commit of the same name, since work is delivered to a branch.
        let branch = reference.strip_prefix("refs/heads/").unwrap_or(reference);
        let upstream = format!("refs/remotes/origin/{branch}");
        if checkout.branches_of_origin().await?.iter().any(|name| name == branch) {
            git.call(&["checkout", "--quiet", "--track", "-B", branch, &upstream, "--"])
                .run()
                .await?;
        } else if git.call(&["checkout", "--quiet", reference, "--"]).optional().await?.is_none() {
            if reference == "HEAD" {
                return Err(Error::NoDefaultRef(url.into()));
            }
            let fetch = git.call(&["fetch", "--quiet", "--", "origin", reference]);
            if fetch.optional().await?.is_none() {
                return Err(Error::NoSuchRef { url: url.into(), reference: reference.into() });
            }
            git.call(&["checkout", "--quiet", "--detach", "FETCH_HEAD"]).run().await?;
        }
        let rewrite = |git: Git, (from, to): &(String, String)| {
            git.config(&format!("url.{to}.insteadOf"), from)
        };
        let git = rewrites.iter().fold(git, rewrite);
        names.extend(clone_submodules(&git, &root, rules).await?);
        Ok((checkout, names))
    }

    /// Where HEAD comes from, in a clone that [`Self::clone_from`] has made.
    pub async fn commit_source(&self) -> Result<CommitSource> {
        let default = self.git.call(&["rev-parse", "--verify", "refs/remotes/origin/HEAD"]);
        if default.optional_id().await? == Some(self.commit("HEAD").await?) {
            return Ok(CommitSource::DefaultBranch);
        }
        Ok(if is_outside(&self.git).await? { CommitSource::Outside } else { CommitSource::Team })
    }

    pub(crate) async fn branches_of_origin(&self) -> Result<Vec<String>> {
        let list = ["for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes/origin/"];
        let names = self.git.call(&list).text().await?;
        Ok(names.lines().filter(|name| *name != "HEAD").map(str::to_owned).collect())
    }
}

/// git in `root`, for talking to `remote` with nobody at a terminal.
pub(crate) fn towards(
    remote: &Remote,
    logins: Option<&str>,
    root: &Path,
    scratch: &Path,
) -> Result<Git> {
    let protocols =
        if remote.is_local() { "https:http:ssh:git:file" } else { "https:http:ssh:git" };
    with_logins(
        unattended(Git::as_user(root)).env("GIT_ALLOW_PROTOCOL", protocols),
        logins,
        scratch,
    )
}

/// `logins` are lines of `git credential-store`. They are kept in the folder `scratch`.
pub(crate) fn with_logins(mut git: Git, logins: Option<&str>, scratch: &Path) -> Result<Git> {
    if let Some(logins) = logins {
        let file = scratch.join("logins");
        fs_err::write(&file, format!("{}\n", logins.trim()))?;
        // The empty value drops this machine's helpers, which would store the login.
        git = git.env("HEXFLEET_LOGINS", file).config("credential.helper", "");
        git = git.config("credential.helper", r#"store --file="$HEXFLEET_LOGINS""#);
    }
    Ok(git)
}

/// git runs in a process group of its own, where a prompt on the terminal would stop it for good.
pub(crate) fn unattended(git: Git) -> Git {
    git.env("GIT_TERMINAL_PROMPT", "0")
        .env("SSH_ASKPASS_REQUIRE", "force")
        .env("SSH_ASKPASS", "false")
        .without_hooks()
}

/// Clones one level of submodules at a time, so that each URL is checked before git goes there.
/// Returns their repositories' names.
async fn clone_submodules(
    git: &Git,
    root: &Path,
    rules: CloneRules<'_>,
) -> Result<BTreeSet<String>> {
    let (git, mut names) = (git.inside(root), BTreeSet::new());
    if !root.join(".gitmodules").exists() {
        return Ok(names);
    }
    git.call(&["submodule", "--quiet", "init"]).run().await?;
    if is_outside(&git).await? {
        leave_out_new_submodules(&git, rules.target).await?;
    }
    let list = git.call(&["config", "--local", "-z", "--get-regexp", r"^submodule\..*\.url$"]);
    for field in text_fields(&list.output().await?.stdout) {
        let url = field.split_once('\n').map_or("", |(_, url)| url);
        if !rules.limits.allows_repository(url) || url.split('/').any(|part| part == "..") {
            return Err(Error::ForbiddenSubmodule(url.to_owned()));
        }
        names.extend(cleared_names(&git, root, url, rules.clearance).await?);
    }
    git.call(&["submodule", "--quiet", "update", "--checkout"]).run().await?;
    for path in git.submodule_paths().await? {
        let rules = CloneRules { target: "HEAD", ..rules };
        names.extend(Box::pin(clone_submodules(&git, &root.join(path), rules)).await?);
    }
    Ok(names)
}
