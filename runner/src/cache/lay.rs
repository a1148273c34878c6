//! Brings an entry's files into a working tree or a HOME, and takes them out again. No link is followed.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use hexfleet_snapshot::{Owner, in_background, make_folder, real_folder, remove_tree};
use uuid::Uuid;

use super::Entry;
use super::copy::{Move, Moves, Part, copy_under};

/// Where package managers keep what they have fetched. Nothing is installed by being there.
const DOWNLOADS: [&str; 12] = [
    ".cache/pip",
    ".cache/uv",
    ".cache/yarn",
    ".cache/pnpm",
    ".cache/go-build",
    ".cargo/git",
    ".cargo/registry",
    ".gradle/caches",
    ".local/share/pnpm/store",
    ".m2/repository",
    ".npm",
    "go/pkg/mod",
];

impl Entry {
    /// Gives the working tree `root` a copy of the files that it lacks, with their times.
    pub(crate) async fn copy_files(&self, root: &Path, owner: Option<Owner>) -> io::Result<()> {
        self.copy_part(Part::All, root, owner).await
    }

    async fn copy_part(&self, part: Part, root: &Path, owner: Option<Owner>) -> io::Result<()> {
        let moves = Moves {
            paths: Vec::from_iter(
                self.contents.made_in.clone().map(|from| Move { from, to: root.into() }),
            ),
            mentions: self.contents.mentions.iter().map(PathBuf::from).collect(),
        };
        let files = self.files();
        in_background(root, move |root| copy_under(&files, &part, root, owner, &moves)).await
    }

    pub(crate) async fn copy_home(&self, to: &Path, owner: Option<Owner>) -> io::Result<()> {
        self.copy_of_home(Part::All, to, owner).await
    }

    pub(crate) async fn copy_downloads(&self, home: &Path, owner: Option<Owner>) -> io::Result<()> {
        self.copy_of_home(Part::Only(DOWNLOADS.map(PathBuf::from).into()), home, owner).await
    }

    async fn copy_of_home(&self, part: Part, to: &Path, owner: Option<Owner>) -> io::Result<()> {
        let Some(home) = self.home() else { return Ok(()) };
        in_background(to, move |to| copy_under(&home, &part, to, owner, &Moves::default())).await
    }

    fn tops(&self) -> impl Iterator<Item = &Path> {
        self.contents.tops.iter().map(Path::new)
    }

    /// Whether both have files in one ignored folder.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.tops().any(|own| {
            other.tops().any(|theirs| own.starts_with(theirs) || theirs.starts_with(own))
        })
    }

    /// Removes from the working tree `root` whatever lies where this entry has files, unless it
    /// travels with the run. `recorded` are all the paths that do, with the folders above them.
    pub(crate) async fn clear_from(
        &self,
        root: &Path,
        recorded: &HashSet<&Path>,
    ) -> io::Result<()> {
        let mut pending = Vec::from_iter(self.tops().map(Path::to_owned));
        while let Some(path) = pending.pop() {
            if !recorded.contains(path.as_path()) {
                if let Some(found) = place_of(root, &path) {
                    remove_tree(&found).await?;
                }
            } else if let Some(folder) = real_folder(&self.files(), &path) {
                for inside in fs_err::read_dir(folder)? {
                    pending.push(path.join(inside?.file_name()));
                }
            }
        }
        Ok(())
    }

    /// Undoes the removal of a whole folder of this entry from `root`, as by `git clean` or
    /// `rm -r .venv`. On an overlay, a removed file is a character device in the upper folder.
    pub(crate) async fn put_back_removed(
        &self,
        root: &Path,
        is_overlay: bool,
        owner: Option<Owner>,
    ) -> io::Result<()> {
        let mut absent = Vec::new();
        for top in self.tops() {
            let Some(place) = place_of(root, top) else { continue };
            match place.symlink_metadata() {
                Ok(found) if found.file_type().is_char_device() => fs_err::remove_file(place)?,
                Err(_) if !is_overlay => absent.push(top.to_owned()),
                Ok(_) | Err(_) => {}
            }
        }
        if absent.is_empty() {
            return Ok(());
        }
        self.copy_part(Part::Only(absent), root, owner).await
    }

    /// An overlay marks a folder that an attempt has removed and made again, and shows nothing from
    /// below in it. Only root sees the mark, so each folder of `root` above this entry's files is made anew.
    pub(crate) async fn let_show_through(
        &self,
        root: &Path,
        owner: Option<Owner>,
    ) -> io::Result<()> {
        let above = self.tops().flat_map(|top| top.ancestors().skip(1));
        let above: HashSet<_> =
            above.filter(|folder| folder.file_name().is_some()).map(Path::to_owned).collect();
        in_background(root, move |root| {
            for path in above {
                let Some(folder) = real_folder(root, &path) else { continue };
                let old = folder.with_file_name(Uuid::new_v4().to_string());
                fs_err::rename(&folder, &old)?;
                make_folder(root, &path, owner)?;
                for inside in fs_err::read_dir(&old)? {
                    let inside = inside?;
                    fs_err::rename(inside.path(), folder.join(inside.file_name()))?;
                }
                fs_err::remove_dir(old)?;
            }
            Ok(())
        })
        .await
    }
}

/// `path` under `root`, if the folder that it belongs in is there.
fn place_of(root: &Path, path: &Path) -> Option<PathBuf> {
    Some(real_folder(root, path.parent()?)?.join(path.file_name()?))
}
