//! Runs the required checks on untouched files, so that no agent is set to work on what is red already.

use hexfleet_kernel::{Disposition, Plan};
use hexfleet_protocol::api::NewRun;

use super::run;
use crate::backend::{Backend, Started};
use crate::console;
use crate::error::{Result, refuse};

/// One for each different set of checks in the family of `new`, on its files if it has any yet.
pub(super) fn runs_for(new: &NewRun) -> Vec<NewRun> {
    let mut plans: Vec<Plan> = Vec::new();
    for plan in new.plan.family().filter_map(|plan| plan.baseline()) {
        if !plans.contains(&plan) {
            plans.push(plan);
        }
    }
    let like = |plan| NewRun {
        files: new.files.clone(),
        prefix: new.prefix.clone(),
        metadata: new.metadata.clone(),
        attachments: new.attachments.clone(),
        ..NewRun::new("baseline".to_owned(), plan)
    };
    plans.into_iter().map(like).collect()
}

/// A red one is kept, for its logs. `way_out` says how to do without.
pub(super) async fn must_pass(
    backend: &(dyn Backend + 'static),
    started: Started,
    way_out: &str,
) -> Result<()> {
    console::progress("running the checks on the untouched base");
    let view = run::to_end(backend, started, false).await?;
    match view.disposition {
        Some(Disposition::Succeeded) => backend.remove(&view.run_id).await.map(drop),
        _ => {
            let why = view
                .why
                .filter(|_| view.failed_steps.is_empty())
                .map(|why| format!(" ({why})"))
                .unwrap_or_default();
            refuse(format!(
                "`{}` does not pass on the untouched base{why}, so nothing was started. `hexfleet logs {}` has its output. Mend that first, or {way_out}",
                view.current, view.run_id
            ))
        }
    }
}
