//! Puts the files of a run that is at rest in a folder, where a person can take its work over.

use std::path::PathBuf;

use hexfleet_kernel::text;
use hexfleet_protocol::api::Command;
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::record::Record;
use hexfleet_snapshot::Opened;

use crate::backend::Snapshots;
use crate::project::state_folder;
use crate::retry::RetryError;
use crate::{Backend, Result, refuse};

pub struct OpenedRun {
    /// The root of its repository.
    pub folder: PathBuf,
    pub note: Opened,
    /// It was made before, and may have edits.
    pub is_reused: bool,
    pub record: Record,
    /// Has the run's conversations.
    pub blobs: Blobs,
}

/// Without `into`, the folder lies in the user's state directory. One that exists is never changed.
pub async fn open(
    backend: &(dyn Backend + 'static),
    run: &str,
    into: Option<PathBuf>,
) -> Result<OpenedRun> {
    let view = backend.summary(run).await?;
    let run = &view.run_id;
    let opened = async {
        if view.is_crashed() {
            // This records the edits of the attempt that was lost.
            backend.command(run, Command::Pause).await?;
        } else if view.is_live() && !view.needs_answer {
            Err(RetryError::Working(run.clone()))?;
        }
        let record = backend.record(run).await?;
        let Snapshots { start, latest, blobs, .. } = backend.snapshots(run).await?;
        let holds_it = |folder: &PathBuf| {
            Opened::read(folder).filter(|note| {
                note.runs.get(run).is_some_and(|shared| shared.of_run == latest.tree)
            })
        };
        let is_free = |folder: &PathBuf| {
            std::fs::read_dir(folder).map_or(!folder.exists(), |mut all| all.next().is_none())
        };
        let folder = match into {
            Some(folder) => std::path::absolute(folder)?,
            None => {
                let mut names = default_folders(run)?;
                names
                    .find(|folder| is_free(folder) || holds_it(folder).is_some())
                    .unwrap_or_default()
            }
        };
        if let Some(note) = holds_it(&folder) {
            return Ok(OpenedRun { folder, note, is_reused: true, record, blobs });
        } else if !is_free(&folder) {
            return refuse(format!(
                "{} is in use; name a folder that is empty, or does not exist",
                folder.display()
            ));
        }
        let there = backend.in_project_of(record.run()).await?;
        let project = there.as_ref().map(|there| there.project()).transpose()?;
        let checkout = match project {
            Some(project) => project.checkout().await.ok(),
            None => None,
        };
        let mut note =
            Opened { project: project.map(|project| project.root.clone()), ..Opened::default() };
        let inherited = record.run().work().map(|work| work.inherited).unwrap_or_default();
        note.create(&folder, run, [&start, &latest], &inherited, checkout.as_ref(), &blobs).await?;
        Ok(OpenedRun { folder, note, is_reused: false, record, blobs })
    };
    let opened: OpenedRun = opened.await.map_err(|error: crate::Error| error.doing("open", run))?;
    if !opened.note.held_back.is_empty() {
        let paths = text::some_of(opened.note.held_back.iter().map(|change| &change.path));
        backend.notices().warn(format!(
            "held back, since your own tools would obey them: the run's changes to {paths}. `hexfleet diff {run}` shows those" ));
    }
    if let Some(children) = text::listed(opened.record.run().unjoined_children()) {
        backend.notices().warn(format!("these files lack the work of {children}, which has passed and is not joined yet. A retry joins it"));
    }
    Ok(opened)
}

/// Where `run` is opened unless a folder is named. The list has no end, since its files may move on.
pub(crate) fn default_folders(run: &str) -> Result<impl Iterator<Item = PathBuf>> {
    let all = state_folder()?.join("opened");
    Ok((1..).map(move |n| all.join(if n == 1 { run.to_owned() } else { format!("{run}.{n}") })))
}
