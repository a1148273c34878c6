//! Which repositories git really goes to, and whether access rules allow that.

use std::collections::BTreeSet;
use std::path::Path;

use hexfleet_kernel::access::Clearance;
use hexfleet_kernel::delivery::Remote;

use crate::git::Git;
use crate::origin::behind_ssh_alias;
use crate::{Checkout, Error, Result};

/// The names of the repository at `url`: as it is written, after `insteadOf`, and behind an ssh alias.
pub(crate) async fn cleared_names(
    git: &Git,
    folder: &Path,
    url: &str,
    clearance: &Clearance,
) -> Result<BTreeSet<String>> {
    let rewritten = git.call(&["ls-remote", "--get-url", "--", url]).text().await?;
    let mut names = BTreeSet::from([Remote::name_of(url), Remote::name_of(&rewritten)]);
    if let Ok(remote) = Remote::new(&rewritten, None)
        && let Some(real) = behind_ssh_alias(git, folder, &remote).await?
    {
        names.insert(Remote::name_of(real.url()));
    }
    match names.iter().find(|name| !clearance.allows(name)) {
        Some(barred) => Err(Error::Barred(barred.clone())),
        None => Ok(names),
    }
}

/// A forge redirects a renamed repository's old URL, which no rule may know.
pub(crate) fn within(git: Git, clearance: &Clearance) -> Git {
    if clearance.is_unlimited() { git } else { git.config("http.followRedirects", "false") }
}

impl Checkout {
    /// The names of its origin and of its submodules' origins, as `insteadOf` leaves those.
    pub async fn repositories(&self) -> Result<BTreeSet<String>> {
        let origin = self.git.call(&["remote", "get-url", "origin"]).optional().await?;
        let mut names = BTreeSet::from_iter(origin.as_deref().map(Remote::name_of));
        if self.root.join(".gitmodules").exists() {
            let staged = self.git.call(&["ls-files", "--stage", "-z"]).output().await?;
            for entry in crate::git::text_fields(&staged.stdout) {
                if entry.starts_with(crate::state::GITLINK)
                    && let Some((_, path)) = entry.split_once('\t')
                    && let Some(submodule) = self.submodule(path).await?
                    && submodule.root != self.root
                {
                    names.extend(Box::pin(submodule.repositories()).await?);
                }
            }
        }
        Ok(names)
    }
}
