//! From what the user has named to a run that is ready for its files. `run` and `batch` share it.

use std::path::Path;

use hexfleet_kernel::{Cap, Override, Plan, Remote, WorkerKind};
use hexfleet_protocol::api::NewRun;

use crate::console;
use crate::error::{Error, Result};
use crate::project::Project;

/// It has no prompt yet.
pub(super) fn resolve(project: &Project, graph: &str, bounds: &[Override]) -> Result<NewRun> {
    let source = project.graph(graph)?;
    let mut plan = Plan::resolve(&source, &project.config()?)?;
    plan.graph
        .override_bounds(bounds)
        .map_err(|why| Error::Refused(format!("in --budget, {why}")))?;
    Ok(NewRun::new(source.name, plan))
}

/// A folder of this machine serves if the runners have it at the same path.
pub(super) fn remote(url: &str, reference: Option<&str>) -> Result<Remote> {
    let folder = Path::new(url).canonicalize().ok().map(|path| path.to_string_lossy().into_owned());
    Remote::new(folder.as_deref().unwrap_or(url), reference)
        .map_err(|error| Error::Refused(error.to_string()))
}

/// `shared` is the budget that the runs have together.
pub(super) fn warn_of_unpriced<'a>(plans: impl IntoIterator<Item = &'a Plan>, shared: Cap) {
    let has_only_dollars = |cap: Cap| cap.micro_usd.is_some() && cap.tokens.is_none();
    let is_exposed = |plan: &Plan| {
        (has_only_dollars(shared) || has_only_dollars(plan.graph.budget.spend))
            && plan.roles.values().any(|role| role.worker.kind == WorkerKind::Codex)
    };
    if plans.into_iter().any(is_exposed) {
        console::warning("codex gives no prices, so `usd` does not count its spend; `tokens` does");
    }
}
