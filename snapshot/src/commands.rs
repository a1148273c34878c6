//! The git commands that several modules need, each with its output parsed.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;

use crate::Result;
use crate::git::{Git, text_fields};

impl Git {
    /// The commit at HEAD. `None` before the first commit.
    pub(crate) async fn head(&self) -> Result<Option<GitId>> {
        self.call(&["rev-parse", "-q", "--verify", "HEAD"]).optional_id().await
    }

    /// The full name of the current branch. `None` if HEAD is detached.
    pub(crate) async fn branch(&self) -> Result<Option<String>> {
        self.call(&["symbolic-ref", "-q", "HEAD"]).optional().await
    }

    /// Whether `commit` descends from `ancestor`. It is false if either is unknown here.
    pub(crate) async fn descends(&self, commit: &GitId, ancestor: &GitId) -> Result<bool> {
        let ask = self.call(&["merge-base", "--is-ancestor", ancestor.as_str(), commit.as_str()]);
        Ok(ask.optional().await?.is_some())
    }

    /// The settings whose keys match the regular expression `keys`, as keys and values. The value
    /// is `None` for a boolean that is set by its key alone.
    pub(crate) async fn settings(&self, keys: &str) -> Result<Vec<(String, Option<String>)>> {
        let listed = self.call(&["config", "-z", "--get-regexp", keys]).output().await?;
        let split = |setting: String| match setting.split_once('\n') {
            Some((key, value)) => (key.to_owned(), Some(value.to_owned())),
            None => (setting, None),
        };
        Ok(text_fields(&listed.stdout).into_iter().map(split).collect())
    }

    /// A line in `format` for each of `objects`. That of an unknown one ends in "missing".
    pub(crate) async fn describe(
        &self,
        format: &str,
        objects: impl IntoIterator<Item = impl Display>,
    ) -> Result<String> {
        self.call(&["cat-file", &format!("--batch-check={format}")]).lines(objects).text().await
    }

    /// Replaces the index with `tree`, which may be a commit.
    pub(crate) async fn read_tree(&self, tree: &GitId) -> Result<()> {
        self.call(&["read-tree", tree.as_str()]).run().await.map(drop)
    }

    /// Each of `entries` is "MODE ID\tPATH". Mode 0 removes the path.
    pub(crate) async fn add_to_index(&self, entries: &[impl AsRef<Path>]) -> Result<()> {
        self.call(&["update-index", "-z", "--index-info"]).paths(entries).run().await.map(drop)
    }

    pub(crate) async fn remove_from_index(&self, paths: &[impl AsRef<Path>]) -> Result<()> {
        let remove = self.call(&["update-index", "--force-remove", "-z", "--stdin"]);
        remove.paths(paths).run().await.map(drop)
    }

    /// The submodules that are checked out, without those inside them.
    pub(crate) async fn submodule_paths(&self) -> Result<Vec<PathBuf>> {
        let print = r#"printf '%s\0' "$sm_path""#;
        self.call(&["submodule", "foreach", "--quiet", print]).path_list().await
    }
}
