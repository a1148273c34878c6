//! Clones a repository, for a run that has no checkout. Nothing in the repository is executed.

use std::collections::BTreeMap;
use std::path::Path;

use hexfleet_kernel::BlobId;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::plan::{Harness, MAX_SOURCE_BYTES};
use hexfleet_protocol::blobs::{Blobs, Content};
use hexfleet_protocol::limits::Limits;

use crate::git::{Git, text_fields};
use crate::{Checkout, Error, Result};

const MAX_SETTINGS: usize = 200;
const MAX_STORIES: usize = 1000;
/// A clone's settings have this file if they have all of its backlog, which may be empty.
pub const BACKLOG_MARK: &str = "backlog/.whole";

impl Checkout {
    /// Clones into `scratch`, with this machine's git config. `logins` replace its credential helpers.
    pub async fn clone_from(
        remote: &Remote,
        logins: Option<&str>,
        limits: &Limits,
        scratch: &Path,
    ) -> Result<Self> {
        let (root, url, reference) = (scratch.join("clone"), remote.url(), remote.reference());
        fs_err::create_dir_all(&root)?;
        let git = towards(remote, logins, &root, scratch)?;
        let clone = git.call(&["clone", "--quiet", "--no-local", "--no-checkout", "--", url, "."]);
        if let Err(error) = clone.run().await {
            return Err(Error::Uncloneable { url: url.to_owned(), cause: Box::new(error) });
        }
        let checkout = Self::discover(&root).await?.ok_or(Error::NoSnapshot)?;
        // `checkout` makes a local branch of a remote one, and takes a tag or a commit too.
        if git.call(&["checkout", "--quiet", reference, "--"]).optional().await?.is_none() {
            let fetch = git.call(&["fetch", "--quiet", "--", "origin", reference]);
            if fetch.optional().await?.is_none() {
                return Err(Error::NoSuchRef { url: url.into(), reference: reference.into() });
            }
            git.call(&["checkout", "--quiet", "--detach", "FETCH_HEAD"]).run().await?;
        }
        clone_submodules(&git, &root, limits).await?;
        Ok(checkout)
    }

    /// Stores the config, graphs, harness and backlog that HEAD has in `.hex/`. A link is followed
    /// only within HEAD.
    pub async fn store_settings(&self, blobs: &Blobs) -> Result<BTreeMap<String, BlobId>> {
        let list = || self.git.call(&["ls-tree", "-z", "--name-only"]);
        let mut paths = list().args(["HEAD", ".hex/", ".hex/graphs/"]).text_list().await?;
        paths.retain(|path| path.ends_with(".yaml") || path.ends_with(".yml"));
        paths.truncate(MAX_SETTINGS);
        let harness = list().args(["-r", "HEAD", ".hex/harness/"]).text_list().await?;
        paths.extend(harness.into_iter().take(Harness::MAX_FILES + 1));

        let mut settings = BTreeMap::new();
        let stories = list().args(["HEAD", ".hex/backlog/"]).text_list().await?;
        if stories.len() <= MAX_STORIES {
            paths.extend(stories.into_iter().filter(|path| path.to_lowercase().ends_with(".md")));
            settings.insert(BACKLOG_MARK.to_owned(), blobs.put(Content::Bytes([].into())).await?);
        }
        for path in paths {
            let format = "--batch-check=%(objecttype) %(objectname)";
            let ask = self.git.call(&["cat-file", format, "--follow-symlinks"]);
            let found = ask.input(format!("HEAD:{path}\n")).text().await?;
            let Some(id) = found.strip_prefix("blob ").and_then(|rest| rest.lines().next()) else {
                continue;
            };
            let mut text = self.git.call(&["cat-file", "blob", id]).run().await?;
            // One byte over the limit is enough for the parser to refuse the file.
            text.truncate(MAX_SOURCE_BYTES + 1);
            let blob = blobs.put(Content::Bytes(text.into())).await?;
            settings.insert(path[".hex/".len()..].to_owned(), blob);
        }
        Ok(settings)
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
    let mut git = unattended(Git::as_user(root)).env("GIT_ALLOW_PROTOCOL", protocols);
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
async fn clone_submodules(git: &Git, root: &Path, limits: &Limits) -> Result<()> {
    let git = git.inside(root);
    if !root.join(".gitmodules").exists() {
        return Ok(());
    }
    git.call(&["submodule", "--quiet", "init"]).run().await?;
    let list = git.call(&["config", "--local", "-z", "--get-regexp", r"^submodule\..*\.url$"]);
    for field in text_fields(&list.output().await?.stdout) {
        let url = field.split_once('\n').map_or("", |(_, url)| url);
        if !limits.allows_repository(url) || url.split('/').any(|part| part == "..") {
            return Err(Error::ForbiddenSubmodule(url.to_owned()));
        }
    }
    git.call(&["submodule", "--quiet", "update", "--checkout"]).run().await?;
    for path in git.submodule_paths().await? {
        Box::pin(clone_submodules(&git, &root.join(path), limits)).await?;
    }
    Ok(())
}
