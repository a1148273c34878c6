//! Finds what a person has changed in a run's files, in a folder or on a branch.

use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::run::Place;
use hexfleet_kernel::text;
use hexfleet_protocol::api::retries::HandEdits;
use hexfleet_protocol::view::RunView;
use hexfleet_snapshot::Shared;
use hexfleet_snapshot::{Checkout, Edits, Opened, Results};

use super::RetryError;
use crate::backend::Snapshots;
use crate::open;
use crate::{Backend, Result};

/// Where a person has worked.
pub(super) enum Source {
    Opened { root: PathBuf, note: Opened, scanned: Option<GitId> },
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
                Some(note) => Self::Opened { root: root.to_owned(), note, scanned: None },
                None => Self::Checkout(Checkout::discover(root).await?.ok_or_else(unknown)?),
            });
        }
        let checkout = backend.project()?.checkout().await.map_err(|_| unknown())?;
        let tip = checkout.commit(named).await.map_err(|_| unknown())?;
        Ok(Self::Branch(checkout, tip))
    }

    pub(super) async fn edits(
        &mut self,
        backend: &dyn Backend,
        earlier: &RunView,
    ) -> Result<HandEdits> {
        let run = &earlier.run_id;
        let snapshots = backend.snapshots(run).await?;
        let Snapshots { start, latest, blobs, keep } = &snapshots;
        let taken = match self {
            Self::Opened { root, note, scanned } => {
                let mut names = [run].into_iter().chain(&earlier.retry_of);
                let Some(shared) = names.find_map(|name| note.runs.get(name)) else {
                    let other = note.runs.keys().next().cloned().unwrap_or_default();
                    return Err(RetryError::OtherRunsFolder { other, run: run.clone() })?;
                };
                let edits = Edits::onto(latest, root, blobs).await?;
                let edits = edits
                    .of_opened_folder(
                        &shared.of_folder,
                        start,
                        &note.held_back,
                        &earlier.prefix,
                        keep,
                    )
                    .await?;
                *scanned = Some(edits.folder);
                Ok((edits.files, edits.changes))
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
        let Self::Opened { root, mut note, scanned: Some(of_folder) } = self else { return Ok(()) };
        note.runs.insert(retry.to_owned(), Shared { of_run: edits.files.tree.clone(), of_folder });
        Ok(note.save(&root)?)
    }
}

/// For a command that goes on with the run's own files. It is refused in an opened folder that has
/// edits, and warns of edits in the other places where they are usually made.
pub(crate) async fn mind_edits_left_out(backend: &dyn Backend, view: &RunView) -> Result<()> {
    let (Ok(project), run) = (backend.project(), &view.run_id) else { return Ok(()) };
    let edited_in = async |named: &str| {
        let edits =
            Source::find(backend, named, run).await.ok()?.edits(backend, view).await.ok()?;
        text::listed(edits.changes.iter().map(|change| &change.path))
    };
    if let Ok(Source::Opened { .. }) = Source::find(backend, ".", run).await
        && let Some(paths) = edited_in(".").await
    {
        Err(RetryError::EditsLeftOut { paths, run: run.clone() })?;
    }
    let folders = open::default_folders(run)?.take_while(|folder| folder.exists());
    let mut places: Vec<_> = folders.map(|folder| folder.display().to_string()).collect();
    if let Ok(checkout) = project.checkout().await
        && let Some((branch, fetched)) = checkout.fetched(run)?
        && checkout.commit(&branch).await.is_ok_and(|tip| tip != fetched)
    {
        places.push(branch);
    }
    for place in places {
        if let Some(paths) = edited_in(&place).await {
            backend.notices().warn(format!(
                "this goes on without your edits of {paths} in {place}; `retry --files` takes those"
            ));
        }
    }
    Ok(())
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
    let results = Results::download(start.clone(), latest.clone(), Some(checkout), blobs).await?;
    let run = &earlier.run_id;
    let now =
        results.commit_in(checkout, &format!("hex/{run}"), run, earlier.updated_at_ms).await?;
    // A branch that was amended or rebased is compared with what `fetch` made, or would make.
    let base = match base.or(fetched) {
        Some(base) => base,
        None => checkout.fetched_under(tip, start.head()).await?.unwrap_or(now.clone()),
    };
    if checkout.merge_base(&base, tip).await?.is_none() {
        Err(RetryError::OtherRepository {
            folder: tip.to_string().into(),
            run: earlier.run_id.clone(),
        })?;
    }
    let edits = Edits::onto(latest, checkout.root(), blobs).await?;
    let (files, changes) = edits.of_commits(checkout, [&base, &now, tip]).await?;
    Ok(HandEdits { from: latest.tree.clone(), files, changes })
}
