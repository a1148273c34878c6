//! All of a repository that travels, apart from its objects and its working tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hexfleet_kernel::{Files, GitId, Snapshot};
use hexfleet_protocol::blobs::Blobs;
use serde::{Deserialize, Serialize};

use crate::folders::read_optional;
use crate::git::{Git, fields, parse_id, text_fields};
use crate::store::Store;
use crate::{Error, Result};

/// The files in a git folder that mark an operation in progress.
pub(crate) const MARKERS: [&str; 5] =
    ["MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD"];

/// Stored as a blob, so this is a format: add to it, but change nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Repository {
    pub(crate) settings: Settings,
    pub(crate) refs: BTreeMap<String, GitId>,
    /// Such as `refs/remotes/origin/HEAD`.
    pub(crate) symbolic_refs: BTreeMap<String, String>,
    pub(crate) markers: BTreeMap<String, String>,
    /// Lines of `git ls-files --unmerged`.
    pub(crate) unmerged: Vec<String>,
    pub(crate) intent_to_add: Vec<String>,
}

/// Fixed when the run begins.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub(crate) config: BTreeMap<String, String>,
    pub(crate) excludes: String,
    pub(crate) shallow: Option<String>,
    /// What the first pack was made from.
    pub(crate) history: BTreeSet<GitId>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) index: GitId,
    pub(crate) head: Option<GitId>,
    pub(crate) branch: Option<String>,
    pub(crate) repository: Repository,
}

/// A repository to read a [`State`] from.
pub(crate) struct Reading<'a> {
    /// Asked about refs.
    pub(crate) git: &'a Git,
    pub(crate) git_dir: &'a Path,
    pub(crate) work_tree: &'a Path,
    /// Can read the repository's objects, and takes the staged tree.
    pub(crate) store: &'a Store,
}

/// A copy of a repository's index, which is safe to change.
pub(crate) struct IndexCopy {
    git: Git,
    _folder: tempfile::TempDir,
}

impl Settings {
    /// Makes git in `git_dir` see files and history as the user's does.
    pub(crate) fn write(&self, git_dir: &Path) -> Result<()> {
        fs_err::write(git_dir.join("info/exclude"), &self.excludes)?;
        if let Some(shallow) = &self.shallow {
            fs_err::write(git_dir.join("shallow"), shallow)?;
        }
        Ok(())
    }
}

impl State {
    pub(crate) async fn load(files: &Files, blobs: &Blobs) -> Result<Self> {
        let Snapshot { index, head, branch, repository, .. } = snapshot_of(files)?.clone();
        Ok(Self { index, head, branch, repository: blobs.get_json(&repository).await? })
    }

    pub(crate) fn commits(&self) -> BTreeSet<GitId> {
        let markers = self.repository.markers.iter().filter(|(name, _)| name.ends_with("_HEAD"));
        let marked = markers.flat_map(|(_, ids)| ids.lines()).filter_map(|id| id.parse().ok());
        self.head.iter().chain(self.repository.refs.values()).cloned().chain(marked).collect()
    }

    /// The objects from which all that a snapshot needs can be reached.
    pub(crate) fn roots(&self, tree: &GitId) -> BTreeSet<GitId> {
        let unmerged = self.repository.unmerged.iter().filter(|line| !line.starts_with("160000"));
        let sides = unmerged.filter_map(|line| line.split(' ').nth(1)?.parse().ok());
        self.commits().into_iter().chain(sides).chain([tree.clone(), self.index.clone()]).collect()
    }
}

pub(crate) fn snapshot_of(files: &Files) -> Result<&Snapshot> {
    files.snapshot.as_ref().ok_or(Error::NoSnapshot)
}

impl Reading<'_> {
    /// `ref_queries` are argument lists for `git for-each-ref`. They pick the refs that travel.
    pub(crate) async fn state(
        &self,
        index: &IndexCopy,
        ref_queries: &[Vec<String>],
        settings: Settings,
    ) -> Result<State> {
        let mut repository = Repository { settings, ..Repository::default() };
        for query in ref_queries {
            let list =
                self.git.call(&["for-each-ref", "--format=%(refname) %(objectname) %(symref)"]);
            for line in list.args(query).text().await?.lines() {
                match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                    [name, id] => drop(repository.refs.insert(name.to_owned(), parse_id(id)?)),
                    [name, _, to] => {
                        drop(repository.symbolic_refs.insert(name.to_owned(), to.to_owned()))
                    }
                    _ => {}
                }
            }
        }
        for name in MARKERS {
            let content = read_optional(&self.git_dir.join(name))?;
            repository.markers.extend(content.map(|content| (name.to_owned(), content)));
        }

        let git = &index.git;
        repository.unmerged =
            text_fields(&git.call(&["ls-files", "-z", "--unmerged"]).run().await?);
        if !repository.unmerged.is_empty() {
            let paths =
                repository.unmerged.iter().filter_map(|line| Some(line.split_once('\t')?.1));
            git.call(&["update-index", "--force-remove", "-z", "--stdin"])
                .paths(paths)
                .run()
                .await?;
        }
        let index = git.call(&["write-tree"]).id().await?;
        let left_out = [
            "diff-index",
            "--cached",
            "--ita-visible-in-index",
            "--name-only",
            "-z",
            index.as_str(),
        ];
        repository.intent_to_add = text_fields(&git.call(&left_out).run().await?);

        let head = self.git.call(&["rev-parse", "-q", "--verify", "HEAD"]).optional().await?;
        let head = head.as_deref().map(parse_id).transpose()?;
        let branch = self.git.call(&["symbolic-ref", "-q", "HEAD"]).optional().await?;
        Ok(State { index, head, branch, repository })
    }

    pub(crate) fn copy_index(&self) -> Result<IndexCopy> {
        let folder = tempfile::tempdir_in(&self.store.dir)?;
        for entry in fs_err::read_dir(self.git_dir)? {
            let name = entry?.file_name();
            if name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex.") {
                fs_err::copy(self.git_dir.join(&name), folder.path().join(&name))?;
            }
        }
        let git =
            self.store.git.in_work_tree(self.work_tree).with_index(&folder.path().join("index"));
        Ok(IndexCopy { git, _folder: folder })
    }
}

impl IndexCopy {
    /// They belong to the work, though a scan would pass over them.
    pub(crate) async fn tracked_but_ignored(&self) -> Result<Vec<PathBuf>> {
        let list = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
        Ok(fields(&self.git.call(&list).run().await?).map(PathBuf::from).collect())
    }
}
