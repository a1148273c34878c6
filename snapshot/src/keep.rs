//! Gives a local run its own hold on a repository's objects, so that neither `git gc` nor a move of
//! the repository takes them away. They are hard links, as in `git clone --local`, so the user's
//! repository needs no ref of ours, and they take no room until git drops its own.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::folders::{in_background, read_optional};
use crate::quarantine::is_object_file;
use crate::store::Store;
use crate::{Checkout, Result};

/// A `git gc` that runs meanwhile moves objects into a pack that the next pass finds.
const PASSES: usize = 5;

impl Store {
    /// Takes a hold on all the objects that `checkout` has now. Across file systems they must be
    /// copied, unless the git folder `earlier`, which is another run's, has done that already.
    pub(crate) async fn keep_objects_of(
        &self,
        checkout: &Checkout,
        earlier: Option<&Path>,
    ) -> Result<()> {
        let objects = checkout.common_dir.join("objects");
        let mut borrowed = self.borrowed()?;
        borrowed.push(fs_err::canonicalize(self.objects())?);
        let lenders = read_optional(&objects.join("info/alternates"))?.unwrap_or_default();
        for lender in lenders.lines().filter_map(|line| objects.join(line).canonicalize().ok()) {
            if !borrowed.contains(&lender) {
                self.borrow(&lender)?;
            }
        }

        let (into, earlier) = (self.dir.clone(), earlier.map(Path::to_owned));
        let kept = in_background(&checkout.common_dir, move |git_dir| {
            let mut passes = 1;
            loop {
                match link_all(git_dir, earlier.as_deref(), &into) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound && passes < PASSES => {
                        passes += 1;
                    }
                    ended => return ended,
                }
            }
        });
        Ok(kept.await?)
    }
}

fn link_all(git_dir: &Path, earlier: Option<&Path>, into: &Path) -> io::Result<()> {
    // Packs come last, so that an object which is packed meanwhile is not missed in both places.
    for folder in entries(&git_dir.join("objects"))? {
        if !git_dir.join("objects").join(&folder).is_dir() {
            continue;
        }
        let folder = Path::new("objects").join(folder);
        let mut names: Vec<_> =
            entries(&git_dir.join(&folder))?.into_iter().map(|name| folder.join(name)).collect();
        names.retain(|name| name.to_str().is_some_and(is_object_file) && !into.join(name).exists());
        // git finds a pack by its index, so that goes last.
        names.sort_by_key(|name| name.extension().is_some_and(|end| end == "idx"));
        if !names.is_empty() {
            fs_err::create_dir_all(into.join(&folder))?;
        }
        for name in names {
            let to = into.join(&name);
            let mut sources = [git_dir].into_iter().chain(earlier);
            if !sources.any(|source| std::fs::hard_link(source.join(&name), &to).is_ok()) {
                let copy = NamedTempFile::new_in(into.join(&folder))?;
                fs_err::copy(git_dir.join(&name), copy.path())?;
                copy.persist(to)?;
            }
        }
    }
    Ok(())
}

/// In order, and without git's temporary files.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let name = entry?.file_name();
        if !name.as_encoded_bytes().starts_with(b".") {
            names.push(PathBuf::from(name));
        }
    }
    names.sort();
    Ok(names)
}
