//! Finds what a person has changed in a run's files, in a folder or on a branch.

use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::run::Place;
use hexfleet_protocol::api::retries::HandEdits;
use hexfleet_protocol::view::RunView;
use hexfleet_snapshot::{Checkout, Edits, Opened, Results};

use super::RetryError;
use crate::backend::Snapshots;
use crate::{Backend, Result};

/// Where a person has worked.
pub(super) enum Source {
    Opened(PathBuf, Opened),
    Checkout(Checkout),
    Branch(Checkout, GitId),
}

impl Source {
    /// `named` is a folder, or else a branch or a commit of the project's checkout.
    pub(super) async fn find(backend: &dyn Backend, named: &str, run: &str) -> Result<Self> {
        let unknown = || RetryError::NoSuchFiles { named: named.to_owned(), run: run.to_owned() };
        if let Ok(folder) = Path::new(named).canonicalize()
            && folder.is_dir()
        {
            let root =
                folder.ancestors().find(|root| root.join(".git").exists()).ok_or_else(unknown)?;
            return Ok(match Opened::read(root) {
                Some(opened) => Self::Opened(root.to_owned(), opened),
                None => Self::Checkout(Checkout::discover(root).await?.ok_or_else(unknown)?),
            });
        }
        let checkout = backend.project()?.checkout().await.map_err(|_| unknown())?;
        let tip = checkout.commit(named).await.map_err(|_| unknown())?;
        Ok(Self::Branch(checkout, tip))
    }

    pub(super) async fn edits(
        &self,
        backend: &dyn Backend,
        earlier: &RunView,
    ) -> Result<HandEdits> {
        let run = &earlier.run_id;
        let snapshots = backend.snapshots(run).await?;
        let Snapshots { latest, blobs, keep, .. } = &snapshots;
        let taken = match self {
            Self::Opened(root, opened) => {
                let mut names = [run].into_iter().chain(&earlier.retry_of);
                let Some(tree) = names.find_map(|name| opened.runs.get(name)) else {
                    let other = opened.runs.keys().next().cloned().unwrap_or_default();
                    return Err(RetryError::OtherRunsFolder { other, run: run.clone() })?;
                };
                let edits = Edits::onto(latest, root, blobs).await?;
                edits.of_opened_folder(tree, &opened.held_back, &earlier.prefix, keep).await
            }
            Self::Checkout(checkout) => {
                let edits = Edits::onto(latest, checkout.root(), blobs).await?;
                edits.of_checkout(checkout, &earlier.prefix, keep).await
            }
            Self::Branch(checkout, tip) => {
                return of_branch(earlier, &snapshots, checkout, tip).await;
            }
        };
        let (files, changes) = match taken {
            Err(hexfleet_snapshot::Error::OtherRepository { root, .. }) => {
                return Err(RetryError::OtherRepository { folder: root, run: run.clone() })?;
            }
            taken => taken?,
        };
        Ok(HandEdits { from: latest.tree.clone(), files, changes })
    }

    /// Notes in an opened folder that the run `retry` has all that it holds now.
    pub(super) fn note_handed(self, retry: &str, edits: &HandEdits) -> Result<()> {
        let Self::Opened(root, mut opened) = self else { return Ok(()) };
        opened.runs.insert(retry.to_owned(), edits.files.tree.clone());
        Ok(opened.save(&root)?)
    }
}

/// What the commit `tip` adds to the work of `earlier`.
pub(crate) async fn of_branch(
    earlier: &RunView,
    Snapshots { start, latest, blobs, .. }: &Snapshots,
    checkout: &Checkout,
    tip: &GitId,
) -> Result<HandEdits> {
    let fetched = checkout.fetched(&earlier.run_id)?.map(|(_, commit)| commit);
    let delivered = earlier.delivered.iter().map(|delivered| delivered.tip.clone());
    // A worktree's own branch lacks whatever the run left uncommitted.
    let own_head = latest.head().filter(|_| matches!(earlier.place, Place::Worktree { .. }));
    let mut base = None;
    for known in delivered.chain(fetched.clone()).chain(own_head.cloned()) {
        if base.is_none() && checkout.descends(tip, &known).await? {
            base = Some(known);
        }
    }
    // A branch that was amended or rebased is compared with what `fetch` made, or would make.
    let base = match base.or(fetched) {
        Some(base) => base,
        None => {
            let results =
                Results::download(start.clone(), latest.clone(), Some(checkout), blobs).await?;
            results
                .commit_in(
                    checkout,
                    &format!("hex/{}", earlier.run_id),
                    &earlier.run_id,
                    earlier.updated_at_ms,
                )
                .await?
        }
    };
    if checkout.merge_base(&base, tip).await?.is_none() {
        Err(RetryError::OtherRepository {
            folder: tip.to_string().into(),
            run: earlier.run_id.clone(),
        })?;
    }
    let edits = Edits::onto(latest, checkout.root(), blobs).await?;
    let (files, changes) = edits.of_commits(checkout, &base, tip).await?;
    Ok(HandEdits { from: latest.tree.clone(), files, changes })
}
