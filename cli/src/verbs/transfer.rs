//! `export`, `import`, and moving a local run to a fleet.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hexfleet_client::ClientError;
use hexfleet_kernel::{AttemptId, text};
use hexfleet_local::Local;
use hexfleet_ops::Backend;
use hexfleet_protocol::api::StatusQuery;
use hexfleet_protocol::journal::FORMAT;
use hexfleet_protocol::output::Cursor;
use hexfleet_protocol::transfer::Manifest;
use hexfleet_protocol::view::RunView;
use serde_json::json;

use super::Context;
use crate::archive::Archive;
use crate::args::LocalArgs;
use crate::console;
use crate::error::{Error, Result, refuse};
use crate::login::Endpoint;

/// Puts all of a run into `archive`.
pub(super) async fn gather(
    backend: &(dyn Backend + 'static),
    run: &str,
    archive: &Archive,
) -> Result<Manifest> {
    let history = backend.export(run, &archive.blobs).await?;
    let mut output = BTreeMap::new();
    for attempt in (1..=history.run().attempts()).map(AttemptId) {
        let chunks = backend.new_output(run, attempt, &mut Cursor::default()).await?;
        if !chunks.is_empty() {
            output.insert(attempt, archive.blobs.put_json(&chunks).await?);
        }
    }
    Ok(Manifest {
        format: FORMAT,
        journal: archive.blobs.put_json(&history.entries()).await?,
        output,
    })
}

pub(super) async fn export(context: &Context, run: &str, output: Option<PathBuf>) -> Result<()> {
    let backend = context.backend()?;
    let id = backend.view(run).await?.run_id;
    let default = PathBuf::from(format!("{id}.hexrun"));
    let path = output.as_ref().unwrap_or(&default);
    let exported = async {
        if path == Path::new("-") {
            return refuse("an export cannot go to stdout; give --output a file");
        }
        if output.is_none() && path.exists() {
            return refuse(format!(
                "{} exists; name it with --output to replace it",
                path.display()
            ));
        }
        let archive = Archive::empty()?;
        Ok(archive.write(&gather(&*backend, &id, &archive).await?, path)?)
    };
    let bytes = exported.await.map_err(|error| error.doing("export", &id))?;

    if context.json {
        console::json(&json!({ "run_id": id, "path": path.to_string_lossy(), "bytes": bytes }));
    } else {
        console::line(format!(
            "Wrote {} ({}). It holds all that the run recorded: prompts, output and files.",
            path.display(),
            text::size(bytes)
        ));
    }
    Ok(())
}

pub(super) async fn import(context: &Context, path: &Path, options: LocalArgs) -> Result<()> {
    let imported = async {
        let (archive, manifest) = Archive::read(path).await?;

        context.backend()?.import(&manifest, &archive.blobs, &options.into()).await
    };
    let view =
        imported.await.map_err(|error| error.doing("import", &path.display().to_string()))?;

    let id = &view.run_id;
    if context.json {
        console::json(&json!({ "run_id": id, "status": view.status }));
    } else if view.is_paused() {
        console::line(format!("{id} is here, and paused. To carry on: hexfleet resume {id}"));
    } else {
        console::line(format!("{id} is here. To see it: hexfleet status {id}"));
    }
    Ok(())
}

/// The run to resume. If that is a local one and `backend` is a fleet, it moves there first.
pub(super) async fn find_or_move(
    context: &Context,
    backend: &(dyn Backend + 'static),
    run: &str,
) -> Result<RunView> {
    let found = backend.view(run).await;
    let (Some(endpoint), Ok(local)) = (&context.server, Local::new(context.project.clone())) else {
        return found;
    };
    let Ok(here) = local.status(run, StatusQuery::default()).await else { return found };
    let is_meant = match &found {
        _ if here.disposition.is_some() => false,
        Ok(there) if there.uuid == here.uuid => {
            retire_copy(&local, &here, backend, there, endpoint).await?;
            false
        }
        Ok(there) if run == "last" => there.created_at_ms < here.created_at_ms,
        Ok(there) => there.disposition.is_some(),
        Err(error) => matches!(error, Error::Client(ClientError::NotFound(_))),
    };
    if !is_meant {
        return found;
    }
    let (id, fleet) = (&here.run_id, endpoint.anonymous()?.server().to_string());
    let moved = async {
        context.fleet()?.check_may_start().await?;
        console::progress(format!("moving {id} to the fleet at {fleet}"));
        let archive = Archive::empty()?;
        let view = backend
            .import(&gather(&local, id, &archive).await?, &archive.blobs, &Default::default())
            .await?;
        local.hand_over(id, fleet).await.map(|()| view)
    };
    moved.await.map_err(|error| error.doing("move", id))
}

/// For a run that is both here and on the fleet, as after a move that was cut short.
async fn retire_copy(
    local: &Local,
    here: &RunView,
    fleet: &dyn Backend,
    there: &RunView,
    endpoint: &Endpoint,
) -> Result<()> {
    let (id, entries) = (&here.run_id, local.events(&here.run_id).await?);
    let fleet_has_all =
        fleet.events(&there.run_id).await?.get(entries.len() - 1).map(|entry| entry.id)
            == entries.last().map(|last| last.id);
    if fleet_has_all && here.is_paused() {
        return local.hand_over(id, endpoint.anonymous()?.server().to_string()).await;
    }
    console::warning(format!(
        "a local copy of {id} has gone further. This is the fleet's; --local resumes the other"
    ));
    Ok(())
}
