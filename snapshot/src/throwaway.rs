//! A second copy of a run's files, for commands of which nothing may stay. It starts with no ignored files.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::{Change, Files};

use crate::folders::{Owner, make_folder, remove_fifos, restore_rights};
use crate::scan::{Forced, Purpose, Scanner};
use crate::store::Store;
use crate::{DiffStyle, Result, Tracker};

/// What commands have left in a copy.
pub struct Leavings {
    /// The paths that git would record as changed.
    pub edits: Vec<String>,
    /// The ignored files, and the folders that hold nothing else.
    pub ignored: Vec<PathBuf>,
}

/// It is never recorded. Whoever gave it its folder removes that.
pub struct Throwaway {
    pub(crate) scanner: Scanner,
    pub(crate) tree: GitId,
    pub(crate) owner: Option<Owner>,
}

impl Throwaway {
    pub fn root(&self) -> PathBuf {
        self.scanner.root.clone()
    }

    /// No process may still be running in it. The paths `keep` in the project `prefix` count as edits.
    pub async fn leavings(&mut self, prefix: &str, keep: &[String]) -> Result<Leavings> {
        restore_rights(&self.root()).await?;
        remove_fifos(&self.root()).await?;
        let now = self.scanner.scan(&Forced::keeping(prefix, keep)).await?;
        let changes = self.scanner.store.changes(&self.tree, &now).await?;
        Ok(Leavings {
            edits: changes.into_iter().map(|change| change.path).collect(),
            ignored: self.scanner.unscanned().await?,
        })
    }

    /// As [`Workspace::renew_times`](crate::Workspace::renew_times).
    pub async fn renew_times(&self, since: SystemTime) -> Result<()> {
        self.scanner.renew_times(since).await.map(drop)
    }

    /// How it differs from `earlier` files of the same run.
    pub async fn diff_from(&self, earlier: &Files) -> Result<Vec<u8>> {
        self.scanner.store.diff(&earlier.tree, &self.tree, DiffStyle::Text).await
    }

    /// Takes `changes` out again.
    pub async fn undo(&mut self, changes: &[Change]) -> Result<()> {
        if !changes.is_empty() {
            let reverse = |Change { path, old, new }: &Change| Change {
                path: path.clone(),
                old: new.clone(),
                new: old.clone(),
            };
            self.tree = self
                .scanner
                .store
                .amend(&self.tree, &Vec::from_iter(changes.iter().map(reverse)))
                .await?;
            self.scanner.reset_to(&self.tree).await?;
            self.scanner.give_to(self.owner).await?;
        }
        Ok(())
    }

    /// Git keeps no empty folder, and the project's may be one.
    pub fn make_folder(&self, prefix: &str) -> Result<()> {
        make_folder(&self.root(), prefix.as_ref(), self.owner)?;
        Ok(())
    }
}

impl Tracker {
    /// A copy in `dir` of `files`, which this tracker has recorded.
    pub async fn throwaway(&self, dir: &Path, files: &Files) -> Result<Throwaway> {
        let (own, root) = (&self.scanner.store, dir.join("work"));
        let store = Store::open(&dir.join("git"), own.format, Some(&own.objects()))?;
        self.checkout.make_private_copy(&root, &store.dir, files, "hex/trial").await?;
        Ok(Throwaway {
            scanner: Scanner::new(store, &root, Purpose::Track),
            tree: files.tree.clone(),
            owner: None,
        })
    }
}
