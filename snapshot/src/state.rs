//! All of a repository that travels, apart from its objects and its working tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::{Files, Snapshot};
use hexfleet_protocol::blobs::Blobs;
use serde::{Deserialize, Serialize};

use crate::folders::{read_optional, real_folder};
use crate::git::{Git, fields, parse_id};
use crate::store::Store;
use crate::{Error, Result};

/// The files in a git folder that mark an operation in progress.
const MARKERS: [&str; 5] =
    ["MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD"];

/// The folders in which git keeps the rest of a rebase, of `git am`, or of a series of picks.
pub(crate) const MARKER_FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
/// The mode of an index entry that is a submodule.
pub(crate) const GITLINK: &str = "160000";
pub(crate) const USER_ATTRIBUTES: &str = "info/user-attributes";
pub(crate) const SPARSE_PATTERNS: &str = "info/sparse-checkout";
pub(crate) const TEXTS: [&str; 3] = ["info/attributes", USER_ATTRIBUTES, SPARSE_PATTERNS];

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
    /// Paths that a sparse checkout leaves out, or whose edits git is told not to see.
    pub(crate) skip_worktree: Vec<String>,
    pub(crate) assume_unchanged: Vec<String>,
    /// The index's submodules that have a folder, if only an empty one.
    pub(crate) gitlinks: BTreeMap<String, GitId>,
    /// Those that are checked out. Their files and objects travel among this repository's own.
    pub(crate) submodules: BTreeMap<String, State>,
}

/// The parts of a repository that are fixed when the run begins.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub(crate) config: BTreeMap<String, String>,
    pub(crate) excludes: String,
    pub(crate) shallow: Option<String>,
    /// Files in the git folder that say how to read the working tree, by their names in [`TEXTS`].
    pub(crate) texts: BTreeMap<String, String>,
    /// What the user had named to detach HEAD.
    pub(crate) detached_at: Option<String>,
    /// Present if LFS is used: the run's first tree, which has the real content of those files.
    pub(crate) lfs_tree: Option<GitId>,
    /// What the first pack was made from.
    pub(crate) history: BTreeSet<GitId>,
    /// The same for each later pack of the run's first snapshot that holds only history.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) layers: Vec<BTreeSet<GitId>>,
    /// Present if `history` has commits of the run's own: the tips of what was there before it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) older_tips: BTreeSet<GitId>,
    /// What was there before the run and was no part of the repository, so that no delivery adds
    /// it. A path that ends in `/` stands for all that is in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) private: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) index: GitId,
    pub(crate) head: Option<GitId>,
    pub(crate) branch: Option<String>,
    pub(crate) repository: Repository,
}

/// A repository to read a [`State`] from.
pub(crate) struct Reading<'a> {
    /// The git that is asked about refs.
    pub(crate) git: &'a Git,
    pub(crate) git_dir: &'a Path,
    pub(crate) work_tree: &'a Path,
    /// Can read the repository's objects, and takes the staged tree.
    pub(crate) store: &'a Store,
}

/// A copy of a repository's index, which is safe to change.
pub(crate) struct IndexCopy {
    pub(crate) git: Git,
    folder: tempfile::TempDir,
}

impl State {
    pub(crate) async fn load(files: &Files, blobs: &Blobs) -> Result<Self> {
        let Snapshot { index, head, branch, repository, .. } = snapshot_of(files)?.clone();
        Ok(Self { index, head, branch, repository: blobs.get_json(&repository).await? })
    }

    /// This repository and then all its submodules, each with its path from here.
    pub(crate) fn family(&self) -> Vec<(PathBuf, &Self)> {
        let below = self.repository.submodules.iter().flat_map(|(path, submodule)| {
            let family = submodule.family().into_iter();
            family.map(move |(rest, state)| (Path::new(path).join(rest), state))
        });
        [(PathBuf::new(), self)].into_iter().chain(below).collect()
    }

    pub(crate) fn heads(&self) -> Vec<&GitId> {
        self.family().into_iter().filter_map(|(_, state)| state.head.as_ref()).collect()
    }

    /// Makes `store` see files and history as the whole family does.
    pub(crate) fn configure(&self, store: &Store) -> Result<()> {
        store.configure(&self.repository.settings)?;
        self.family()[1..]
            .iter()
            .try_for_each(|(_, state)| store.cut_history(&state.repository.settings))
    }

    pub(crate) fn commits(&self) -> BTreeSet<GitId> {
        let Repository { markers, refs, submodules, .. } = &self.repository;
        let markers = markers.iter().filter(|(name, _)| {
            ["_HEAD", "/onto", "/orig-head", "/head"].iter().any(|end| name.ends_with(end))
        });
        let marked = markers.flat_map(|(_, ids)| ids.lines()).filter_map(|id| id.parse().ok());
        let own = self.head.iter().chain(refs.values()).cloned().chain(marked);
        own.chain(submodules.values().flat_map(Self::commits)).collect()
    }

    /// The objects from which all that a snapshot needs can be reached.
    pub(crate) fn roots(&self, tree: &GitId) -> BTreeSet<GitId> {
        let mut roots = self.commits();
        roots.insert(tree.clone());
        for (_, Self { index, repository, .. }) in self.family() {
            let unmerged = repository.unmerged.iter().filter(|line| !line.starts_with(GITLINK));
            roots.extend(unmerged.filter_map(|line| line.split(' ').nth(1)?.parse().ok()));
            roots.extend(repository.settings.lfs_tree.iter().chain([index]).cloned());
        }
        roots
    }
}

impl Repository {
    /// `entry` is from `git ls-files -v --stage`: "TAG MODE ID STAGE\tPATH".
    fn note(&mut self, entry: &str) -> Option<()> {
        let (tag, staged) = entry.split_once(' ')?;
        let (facts, path) = staged.split_once('\t')?;
        if !facts.ends_with(" 0") {
            self.unmerged.push(staged.to_owned());
            return None;
        }
        if matches!(tag, "S" | "s") {
            self.skip_worktree.push(path.to_owned());
        }
        if matches!(tag, "h" | "s") {
            self.assume_unchanged.push(path.to_owned());
        }
        let commit = facts.strip_prefix(GITLINK)?.split(' ').nth(1)?.parse().ok()?;
        self.gitlinks.insert(path.to_owned(), commit).map(drop)
    }

    /// Sets the index's flags, in the index that `git` uses.
    pub(crate) async fn flag_paths(&self, git: &Git) -> Result<()> {
        for (flag, paths) in [
            ("--skip-worktree", &self.skip_worktree),
            ("--assume-unchanged", &self.assume_unchanged),
        ] {
            if !paths.is_empty() {
                git.call(&["update-index", flag, "-z", "--stdin"]).paths(paths).run().await?;
            }
        }
        Ok(())
    }

    pub(crate) fn forget_absent_gitlinks(&mut self, work_tree: &Path) {
        self.gitlinks.retain(|path, _| real_folder(work_tree, path.as_ref()).is_some());
    }
}

/// Whether `name`, a path in a git folder, is that of a file which marks an operation in progress.
pub(crate) fn is_marker(name: &str) -> bool {
    match name.split_once('/') {
        Some((folder, file)) => {
            MARKER_FOLDERS.contains(&folder)
                && !file.contains('/')
                && !matches!(file, "" | "." | "..")
        }
        None => MARKERS.contains(&name),
    }
}

fn read_markers(git_dir: &Path) -> Result<BTreeMap<String, String>> {
    let mut names = Vec::from(MARKERS.map(str::to_owned));
    for folder in MARKER_FOLDERS {
        let entries = std::fs::read_dir(git_dir.join(folder)).into_iter().flatten().flatten();
        let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        names.extend(files.map(|file| format!("{folder}/{}", file.file_name().display())));
    }
    let mut markers = BTreeMap::new();
    for name in names {
        if let Some(content) = read_optional(&git_dir.join(&name))? {
            markers.insert(name, content);
        }
    }
    Ok(markers)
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
        repository.markers = read_markers(self.git_dir)?;

        let git = &index.git;
        // A name that is not UTF-8 could not be given back to git.
        for entry in fields(&git.call(&["ls-files", "-z", "-v", "--stage"]).run().await?) {
            entry.to_str().and_then(|entry| repository.note(entry));
        }
        if !repository.unmerged.is_empty() {
            let paths =
                repository.unmerged.iter().filter_map(|line| Some(line.split_once('\t')?.1));
            git.remove_from_index(&Vec::from_iter(paths)).await?;
        }
        // A sparse, partial clone lacks the files that it has never checked out.
        let index = git.call(&["write-tree", "--missing-ok"]).id().await?;
        let left_out = ["diff-index", "--cached", "--ita-visible-in-index", "--name-only", "-z"];
        repository.intent_to_add = git.call(&left_out).arg(index.as_str()).text_list().await?;
        Ok(State {
            index,
            head: self.git.head().await?,
            branch: self.git.branch().await?,
            repository,
        })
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
        Ok(IndexCopy { git: git.for_private_index(), folder })
    }
}

impl IndexCopy {
    pub(crate) fn path(&self) -> PathBuf {
        self.folder.path().join("index")
    }

    pub(crate) async fn tracked(&self) -> Result<Vec<PathBuf>> {
        self.git.call(&["ls-files", "-z"]).path_list().await
    }

    /// These files belong to the work, though a scan would pass over them.
    pub(crate) async fn tracked_but_ignored(&self) -> Result<Vec<PathBuf>> {
        let list = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
        self.git.call(&list).path_list().await
    }
}
