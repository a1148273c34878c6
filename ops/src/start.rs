//! Starting one run.

use hexfleet_protocol::api::launches::{Launch, LaunchId, Repository, RunLaunch, StartRequest};

use crate::backend::Placement;
use crate::delivery::{self, Base};
use crate::{Backend, Fleet, Result, Started, resolve};

pub async fn from_checkout(
    backend: &dyn Backend,
    request: &StartRequest,
    placement: Placement,
) -> Result<Started> {
    let base = placement.worktree.as_ref().map_or(Base::Files, |copy| Base::Commit(&copy.base));
    let delivery = delivery::for_checkout(backend, &request.options, base).await?;
    let project = backend.settings().await;
    if let (Err(_), Ok(fleet)) = (&project, backend.fleet()) {
        // A folder that is in no repository needs another remedy than to wait for the fleet.
        fleet.checkout().await?;
    }
    backend.create(resolve::run(&project?, request, delivery)?, placement).await
}

/// Has the fleet clone a repository, and waits for that.
pub async fn from_repository(
    fleet: &Fleet,
    id: LaunchId,
    mut from: Repository,
    start: StartRequest,
) -> Result<Started> {
    from.repo = delivery::absolute(&from.repo);
    let own = fleet.own_files(&[&start.graph]).await?;
    let launched = fleet.launch(id, Launch::Run(RunLaunch { from, start, own })).await?;
    fleet.started_by(launched).await
}
