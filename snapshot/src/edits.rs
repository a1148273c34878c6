//! Takes a person's edits of a run's files, from a folder or a branch, into a new snapshot.

use std::path::Path;

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::{Change, Files};
use hexfleet_protocol::blobs::Blobs;
use tempfile::TempDir;

use crate::opened;
use crate::scan::Forced;
use crate::state::State;
use crate::store::Store;
use crate::{Checkout, Error, PackCache, Result, Workspace};

/// A run's latest files, which a person's edits are laid onto. Neither their folder nor their
/// repository is changed.
pub struct Edits<'a> {
    latest: &'a Files,
    blobs: &'a Blobs,
    workspace: Workspace,
    _scratch: TempDir,
}

pub struct FolderEdits {
    pub files: Files,
    pub changes: Vec<Change>,
    /// The folder's own tree, which lacks what the run has done meanwhile.
    pub folder: GitId,
}

impl<'a> Edits<'a> {
    /// `root` is that of the person's repository.
    pub async fn onto(latest: &'a Files, root: &Path, blobs: &'a Blobs) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let cache = PackCache::open(&scratch.path().join("packs"))?;
        let workspace = Workspace::over(scratch.path(), root, cache, latest, blobs).await?;
        Ok(Self { latest, blobs, workspace, _scratch: scratch })
    }

    /// From an opened folder, with its commits. It had the tree `given` when it and the run were last
    /// in step. What the run has done since stays, and so does its version of each file that was
    /// `held_back`, unless the person has changed that. `start` has the run's first files.
    pub async fn of_opened_folder(
        mut self,
        given: &GitId,
        start: &Files,
        held_back: &[Change],
        prefix: &str,
        keep: &[String],
    ) -> Result<FolderEdits> {
        let (store, root) = (self.workspace.store()?, self.workspace.root());
        self.workspace.fetch_packs(&store, start, self.blobs).await?;
        store.borrow(&opened::kept_objects(&root))?;
        let (state, tracked) = self.workspace.read_git().await?;
        let theirs = self
            .workspace
            .scan_from(given, &Forced { files: tracked, ..Forced::keeping(prefix, keep) })
            .await?;
        let mut replaced = store.changes(given, &theirs).await?;
        replaced.retain(|change| held_back.iter().any(|held| held.path == change.path));
        let ours = store.amend(&self.latest.tree, &replaced).await?;
        let tree = merge(&store, given, &ours, &theirs).await?;
        opened::keep_tree(&root, &store, &theirs, &start.tree).await?;
        let (files, changes) = self.store(tree, Some(state)).await?;
        Ok(FolderEdits { files, changes, folder: theirs })
    }

    /// From any other checkout of the run's repository. Its files are taken just as they are.
    pub async fn of_checkout(
        mut self,
        checkout: &Checkout,
        prefix: &str,
        keep: &[String],
    ) -> Result<(Files, Vec<Change>)> {
        let store = self.workspace.store()?;
        self.check_related(&store, checkout).await?;
        // What the user ignores there is no edit, even if the run's starter does not ignore it.
        store.exclude(&checkout.settings().await?.excludes)?;
        let tree =
            self.workspace.scan_from(&self.latest.tree, &Forced::keeping(prefix, keep)).await?;
        self.store(tree, None).await
    }

    /// All that leads from the commit `base`, which had the run's work, to the commit `tip`. The commit
    /// `now` has the run's latest files, so the merge is of files as git stores them.
    pub async fn of_commits(
        self,
        checkout: &Checkout,
        [base, now, tip]: [&GitId; 3],
    ) -> Result<(Files, Vec<Change>)> {
        let store = self.workspace.store()?;
        store.borrow(&checkout.common_dir.join("objects"))?;
        store.cut_history(&checkout.settings().await?)?;
        let tree_of = async |commit: &GitId| {
            store.git.call(&["rev-parse", &format!("{commit}^{{tree}}")]).id().await
        };
        let (given, ours, index) = (tree_of(base).await?, tree_of(now).await?, tree_of(tip).await?);
        let mut edits = store.changes(&ours, &merge(&store, &given, &ours, &index).await?).await?;
        let converted = store.changes(&ours, &self.latest.tree).await?;
        for Change { path, new, .. } in &mut edits {
            if let Some(version) = new
                && version.mode.starts_with("100")
                && converted.iter().any(|other| other.path == *path)
            {
                version.id = as_checked_out(checkout, &store, path, &version.id).await?;
            }
        }
        let tree = store.amend(&self.latest.tree, &edits).await?;

        // A branch that has taken in its target keeps its history, or it would conflict with that again.
        let others =
            store.git.call(&["rev-list", "--count", "--merges", &format!("{base}..{tip}")]);
        let is_rebased = match self.latest.head() {
            Some(head) => {
                checkout.merge_base(base, tip).await?.is_some_and(|shared| shared == *head)
                    && head != base
            }
            None => false,
        };
        let mut state = None;
        if is_rebased || others.text().await? != "0" {
            state = Some(State {
                head: Some(tip.clone()),
                index,
                ..State::load(self.latest, self.blobs).await?
            });
        }
        self.store(tree, state).await
    }

    async fn check_related(&self, store: &Store, checkout: &Checkout) -> Result<()> {
        match self.latest.head() {
            Some(head) => store.check_shares_history(head, checkout).await,
            None => Ok(()),
        }
    }

    async fn store(self, tree: GitId, state: Option<State>) -> Result<(Files, Vec<Change>)> {
        let changes = self.workspace.store()?.changes(&self.latest.tree, &tree).await?;
        Ok((self.workspace.publish_as(tree, state, self.blobs).await?, changes))
    }
}

/// Stores the bytes that `checkout` would have at `path` for the blob `id`, which may be one of `store`.
async fn as_checked_out(
    checkout: &Checkout,
    store: &Store,
    path: &str,
    id: &GitId,
) -> Result<GitId> {
    let git = checkout.git.clone().env("GIT_ALTERNATE_OBJECT_DIRECTORIES", store.objects());
    let bytes =
        git.call(&["cat-file", "--filters", &format!("--path={path}"), id.as_str()]).run().await?;
    store.git.call(&["hash-object", "-w", "--stdin"]).input(bytes).id().await
}

async fn merge(store: &Store, base: &GitId, ours: &GitId, theirs: &GitId) -> Result<GitId> {
    match store.merge(base, ours, theirs).await {
        Err(Error::Conflicts(paths)) => Err(Error::StaleEdits(paths)),
        merged => merged,
    }
}

impl Checkout {
    /// The id that the file at `path` would have in a run's files. Absent if there is none.
    pub async fn version_of(&self, path: &str) -> Result<Option<GitId>> {
        self.git.call(&["hash-object", "--no-filters", "--", path]).optional_id().await
    }
}
