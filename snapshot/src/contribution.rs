//! In a fresh clone: how its commit differs from a target, and what a commit from outside may not fetch.

use hexfleet_kernel::plan::Comparison;

use crate::git::{Git, text_fields};
use crate::{Checkout, Result};

impl Checkout {
    /// Compares HEAD with the branch `target` of origin, which may be `HEAD`. The diff is whole.
    /// Absent if origin has no such branch.
    pub async fn compare_with(&self, target: &str) -> Result<Option<Comparison>> {
        let upstream = format!("refs/remotes/origin/{target}");
        let Some(tip) = self.git.call(&["rev-parse", "--verify", &upstream]).optional_id().await?
        else {
            return Ok(None);
        };
        let name = self.git.call(&["symbolic-ref", &upstream]).optional().await?;
        let name = name.as_ref().and_then(|name| name.strip_prefix("refs/remotes/origin/"));
        let head = self.commit("HEAD").await?;
        let merge_base = self.merge_base(&head, &tip).await?.unwrap_or(tip.clone());
        // With attributes of its own, a commit could call a file binary, and so hide its changes.
        let git = self.git.clone().env("GIT_ATTR_SOURCE", tip.as_str());
        let diff = git.config("core.quotePath", "false").call(&[
            "diff-tree",
            "--patch",
            "--find-renames",
            "--no-ext-diff",
            "--no-textconv",
            merge_base.as_str(),
            head.as_str(),
        ]);
        let diff = String::from_utf8_lossy(&diff.run().await?).into_owned();
        Ok(Some(Comparison { target: name.unwrap_or(target).to_owned(), head, merge_base, diff }))
    }
}

/// Whether no branch or tag of origin has HEAD.
pub(crate) async fn is_outside(git: &Git) -> Result<bool> {
    let unknown = ["rev-list", "--max-count=1", "HEAD", "--not", "--remotes", "--tags", "--"];
    Ok(!git.call(&unknown).text().await?.is_empty())
}

/// Switches off each submodule whose URL the branch `target` lacks. Somebody from outside could
/// otherwise have any repository cloned with our logins, and laid where their code reads it.
pub(crate) async fn leave_out_new_submodules(git: &Git, target: &str) -> Result<()> {
    let of_target = format!("--blob=refs/remotes/origin/{target}:.gitmodules");
    let known = submodule_urls(git, &of_target).await?;
    let written = submodule_urls(git, "--file=.gitmodules").await?;
    let is_known = |url: &String| known.iter().any(|(_, known)| known == url);
    // `submodule init` has made a relative URL whole, so what was written is compared, and not its result.
    for (name, _) in submodule_urls(git, "--local").await? {
        let urls = Vec::from_iter(written.iter().filter(|(own, _)| *own == name));
        if urls.is_empty() || !urls.iter().all(|(_, url)| is_known(url)) {
            git.call(&["config", "--local", "--unset-all", &format!("{name}.url")]).run().await?;
            git.call(&["config", "--local", &format!("{name}.active"), "false"]).run().await?;
        }
    }
    Ok(())
}

/// Each section, such as `submodule.lib`, with its URL. There are none if `source` does not exist.
async fn submodule_urls(git: &Git, source: &str) -> Result<Vec<(String, String)>> {
    let list = git.call(&["config", source, "-z", "--get-regexp", r"^submodule\..*\.url$"]);
    let mut urls = Vec::new();
    for field in text_fields(&list.output().await?.stdout) {
        if let Some((key, url)) = field.split_once('\n') {
            urls.push((key.strip_suffix(".url").unwrap_or(key).to_owned(), url.to_owned()));
        }
    }
    Ok(urls)
}
