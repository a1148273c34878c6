//! Reads one recorded version of a run's files, without checking it out.

use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::Files;
use hexfleet_protocol::blobs::Blobs;

use crate::folders::{Owner, set_owner};
use crate::git::{Git, fields};
use crate::kept::backdate;
use crate::store::Store;
use crate::{Error, Result, Tracker, Workspace};

/// Paths start at the repository's root.
pub struct Tree {
    store: Store,
    id: GitId,
}

pub struct TreeFile {
    pub path: PathBuf,
    /// Changes with its mode, its content and its path.
    pub version: String,
}

impl Workspace {
    /// The workspace's own files, or earlier ones of its family. Call this after [`Self::restore`].
    pub async fn tree(&self, files: &Files, blobs: &Blobs) -> Result<Tree> {
        let store = self.store()?;
        // A local child that goes on alone has no snapshot of its family's first files.
        if files.snapshot.is_some() {
            self.fetch_packs(&store, files, blobs).await?;
        }
        Ok(Tree { store, id: files.tree.clone() })
    }
}

impl Tracker {
    pub fn tree(&self, files: &Files) -> Tree {
        Tree { store: self.scanner.store.clone(), id: files.tree.clone() }
    }
}

impl Tree {
    pub async fn exists(&self) -> Result<bool> {
        let found = self.store.git.call(&["cat-file", "-e", self.id.as_str()]).optional().await?;
        Ok(found.is_some())
    }

    /// The files at and under `paths`. An empty path stands for the root.
    pub async fn list(&self, paths: &[PathBuf]) -> Result<Vec<TreeFile>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let list = self.store.git.call(&["ls-tree", "-r", "-z", self.id.as_str(), "--"]);
        let listed = list.args(paths.iter().map(|path| Path::new(".").join(path))).run().await?;
        let file = |line: &std::ffi::OsStr| {
            let (_, path) = line
                .as_encoded_bytes()
                .split_at(line.as_encoded_bytes().iter().position(|&byte| byte == b'\t')? + 1);
            let path = fields(path).next()?.into();
            Some(TreeFile { path, version: line.to_string_lossy().into_owned() })
        };
        Ok(fields(&listed).filter_map(file).collect())
    }

    /// Absent if there is no such file. It follows the links that stay inside the tree.
    pub async fn read(&self, path: &Path, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let ask = self.store.git.call(&["cat-file", "--batch-check", "--follow-symlinks"]);
        let found = ask.lines([format!("{}:{}", self.id, path.display())]).text().await?;
        let [id, "blob", size] = found.split(' ').collect::<Vec<_>>()[..] else { return Ok(None) };
        if !size.parse().is_ok_and(|size: u64| size <= max_bytes) {
            return Err(Error::FileTooLarge { path: path.to_owned(), max_bytes });
        }
        self.store.git.call(&["cat-file", "blob", id]).run().await.map(Some)
    }

    /// Writes the files `paths` into the folder `root`, each under its whole path.
    pub async fn write_out(&self, paths: &[PathBuf], root: &Path) -> Result<()> {
        let (git, _index) = self.checked_out_at(root).await?;
        git.call(&["checkout-index", "-z", "--stdin"]).paths(paths).run().await.map(drop)
    }

    /// Gives the working tree at `root` those files under `kept` that it lacks, and that it
    /// ignores. Returns their paths.
    pub async fn lay_ignored(
        &self,
        kept: &[PathBuf],
        root: &Path,
        owner: Option<Owner>,
    ) -> Result<Vec<PathBuf>> {
        let (git, _index) = self.checked_out_at(root).await?;
        let list = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard", "--"];
        let mut paths = git.call(&list).args(kept).path_list().await?;
        paths.retain(|path| root.join(path).symlink_metadata().is_err());
        // Without --force, git writes through no link, and leaves whatever is in its way.
        git.call(&["checkout-index", "-z", "--stdin"]).paths(&paths).run().await?;
        for path in paths.iter().flat_map(|path| path.ancestors()) {
            set_owner(&root.join(path), owner)?;
            backdate(&root.join(path))?;
        }
        Ok(paths)
    }

    /// A git whose index holds this tree, with the folder of that index.
    async fn checked_out_at(&self, root: &Path) -> Result<(Git, tempfile::TempDir)> {
        fs_err::create_dir_all(root)?;
        let folder = tempfile::tempdir()?;
        let git = self.store.git.in_work_tree(root).with_index(&folder.path().join("index"));
        git.read_tree(&self.id).await?;
        Ok((git, folder))
    }
}
