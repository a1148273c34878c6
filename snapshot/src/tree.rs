//! Reads one recorded version of a run's files, without checking it out.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::Files;
use hexfleet_protocol::blobs::Blobs;

use crate::folders::{Owner, set_owner};
use crate::git::{Git, fields, parse_id};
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
    pub is_link: bool,
}

/// What a path leads to.
enum Target {
    File { id: GitId, bytes: u64 },
    Folder(GitId),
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
            let version = line.to_string_lossy().into_owned();
            Some(TreeFile { path, is_link: version.starts_with("120000 "), version })
        };
        Ok(fields(&listed).filter_map(file).collect())
    }

    /// Absent if there is no such file. It follows the links that stay inside the tree.
    pub async fn read(&self, path: &Path, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let Some(Target::File { id, bytes }) = self.target_of(path).await? else { return Ok(None) };
        if bytes > max_bytes {
            return Err(Error::FileTooLarge { path: path.to_owned(), max_bytes });
        }
        self.store.git.call(&["cat-file", "blob", id.as_str()]).run().await.map(Some)
    }

    /// The folder `path`, as a tree whose paths start there. It follows links as [`Self::read`] does.
    pub async fn folder(&self, path: &Path) -> Result<Option<Self>> {
        let id = match self.target_of(path).await? {
            Some(Target::Folder(id)) => id,
            _ if path.as_os_str().is_empty() => self.id.clone(),
            Some(Target::File { .. }) | None => return Ok(None),
        };
        Ok(Some(Self { store: self.store.clone(), id }))
    }

    /// The ids of the files and folders that a program reaches at or under `paths` by way of links.
    /// `listed` is what [`Self::list`] gives for them, which shows a link but not its target.
    pub async fn behind_links(&self, paths: &[PathBuf], listed: &[TreeFile]) -> Result<Vec<GitId>> {
        // A path that leads through a linked folder lists nothing at all.
        let may_cross_link = |path: &&PathBuf| {
            path.components().count() > 1 && !listed.iter().any(|file| file.path.starts_with(path))
        };
        let links = listed.iter().filter(|file| file.is_link).map(|file| &file.path);
        let mut pending = Vec::from_iter(paths.iter().filter(may_cross_link).chain(links).cloned());
        let (mut ids, mut seen_folders) = (Vec::new(), BTreeSet::new());
        while !pending.is_empty() {
            for (path, target) in self.targets_of(std::mem::take(&mut pending)).await? {
                let (Target::File { id, .. } | Target::Folder(id)) = &target;
                ids.push(id.clone());
                if let Target::Folder(id) = target
                    && seen_folders.insert(id.to_string())
                {
                    let inside = Self { store: self.store.clone(), id }.list(&["".into()]).await?;
                    let links = inside.into_iter().filter(|file| file.is_link);
                    pending.extend(links.map(|link| path.join(link.path)));
                }
            }
        }
        Ok(ids)
    }

    /// Those of `paths` that lead to nothing in this tree.
    pub async fn absent(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut paths =
            Vec::from_iter(paths.iter().filter(|path| path.file_name().is_some()).cloned());
        if !paths.is_empty() {
            let found = self.targets_of(paths.clone()).await?;
            paths.retain(|path| found.iter().all(|(present, _)| present != path));
        }
        Ok(paths)
    }

    async fn target_of(&self, path: &Path) -> Result<Option<Target>> {
        Ok(self.targets_of(vec![path.to_owned()]).await?.pop().map(|(_, target)| target))
    }

    /// Those of `paths` that lead to something in this tree.
    async fn targets_of(&self, mut paths: Vec<PathBuf>) -> Result<Vec<(PathBuf, Target)>> {
        // git takes one name on each line.
        paths.retain(|path| !path.as_os_str().as_encoded_bytes().contains(&b'\n'));
        let name = |path: &PathBuf| {
            [self.id.as_str().as_bytes(), b":", path.as_os_str().as_encoded_bytes(), b"\n"].concat()
        };
        let ask = self.store.git.call(&["cat-file", "--batch-check", "--follow-symlinks"]);
        let answers = ask.input(Vec::from_iter(paths.iter().flat_map(name))).run().await?;

        let (mut rest, mut targets) = (&answers[..], Vec::new());
        for path in paths {
            let line = rest.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let mut length = line.len() + 1;
            match String::from_utf8_lossy(line).split(' ').collect::<Vec<_>>()[..] {
                [.., "missing"] => {}
                [id, "tree", _] => targets.push((path, Target::Folder(parse_id(id)?))),
                [id, "blob", bytes] => {
                    let bytes = bytes.parse().unwrap_or(u64::MAX);
                    targets.push((path, Target::File { id: parse_id(id)?, bytes }));
                }
                // For a link that leads nowhere, out of the tree or in a circle, a name follows.
                ["dangling" | "symlink" | "loop" | "notdir", bytes] => {
                    length += bytes.parse().unwrap_or(0) + 1;
                }
                _ => {}
            }
            rest = rest.get(length..).unwrap_or_default();
        }
        Ok(targets)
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
