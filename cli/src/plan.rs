//! From what the user has named to a run that is ready for its files. All that starts one shares it.

use std::path::Path;

use hexfleet_kernel::{Cap, Plan, Remote, Source, WorkerKind};
use hexfleet_protocol::api::NewRun;

use crate::args::StartArgs;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::{console, harness};

/// It has no prompt yet.
pub(crate) fn resolve(project: &Project, graph: &str, args: &StartArgs) -> Result<NewRun> {
    resolve_source(project, project.graph(graph)?, args)
}

pub(crate) fn resolve_source(
    project: &Project,
    source: Source,
    args: &StartArgs,
) -> Result<NewRun> {
    let config = project.config()?;
    let mut plan = project.resolve(&source, &config)?;
    plan.override_bounds(&args.budget)
        .map_err(|why| Error::Refused(format!("in --budget, {why}")))?;
    for (node, outcome) in &args.answer {
        plan.answer(node, outcome).map_err(|why| Error::Refused(format!("in --answer, {why}")))?;
    }
    with_harness(project, NewRun::new(source.name, plan))
}

/// Freezes the project's harness, as it is now, into `new`.
pub(crate) fn with_harness(project: &Project, mut new: NewRun) -> Result<NewRun> {
    new.plan.harness = None;
    if let Some(named) = &project.config()?.harness {
        let (frozen, archive) = harness::freeze(&project.harness_folder(named)?, &project.root)?;
        (new.plan.harness, new.attachments) = (Some(frozen), vec![archive.into()]);
    }
    Ok(new)
}

/// A folder of this machine serves if the runners have it at the same path.
pub(crate) fn remote(url: &str, reference: Option<&str>) -> Result<Remote> {
    let folder = Path::new(url).canonicalize().ok().map(|path| path.to_string_lossy().into_owned());
    Remote::new(folder.as_deref().unwrap_or(url), reference)
        .map_err(|error| Error::Refused(error.to_string()))
}

/// `shared` is the budget that the runs have together.
pub(crate) fn warn_of_unpriced<'a>(plans: impl IntoIterator<Item = &'a Plan>, shared: Cap) {
    let has_only_dollars = |cap: Cap| cap.micro_usd.is_some() && cap.tokens.is_none();
    let is_exposed = |plan: &Plan| {
        (has_only_dollars(shared) || has_only_dollars(plan.graph.budget.spend))
            && plan.used_roles().any(|role| role.worker.kind == WorkerKind::Codex)
    };
    if plans.into_iter().any(is_exposed) {
        console::warning("codex gives no prices, so `usd` does not count its spend; `tokens` does");
    }
}
