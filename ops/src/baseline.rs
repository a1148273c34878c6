//! Runs the required checks on untouched files, so that no agent is set to work on what is red already.

use hexfleet_kernel::NodeId;
use hexfleet_kernel::run::Disposition;
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::view::RunView;

pub(crate) const PROGRESS: &str = "running the checks on the untouched base";

/// Its run is kept, for its logs.
#[derive(Debug, thiserror::Error)]
#[error(
    "`{check}` does not pass on the untouched base{why}, so nothing was started. `hexfleet logs {run}` has its output. Mend that first, or {way_out}"
)]
pub struct RedBaseline {
    pub check: NodeId,
    pub run: String,
    why: String,
    way_out: &'static str,
}

/// One for each different set of checks in the family of `new`, on its files if it has any yet.
pub(crate) fn runs_for(new: &NewRun) -> Vec<NewRun> {
    let like = |plan| NewRun {
        files: new.files.clone(),
        prefix: new.prefix.clone(),
        metadata: new.metadata.clone(),
        attachments: new.attachments.clone(),
        ..NewRun::new("baseline".to_owned(), plan)
    };
    new.plan.baselines().into_iter().map(like).collect()
}

/// `ended` is one of those runs, and `way_out` says how to do without it.
pub(crate) fn judge(ended: &RunView, way_out: &'static str) -> Result<(), RedBaseline> {
    if ended.disposition == Some(Disposition::Succeeded) {
        return Ok(());
    }
    let why = match &ended.why {
        Some(why) if ended.failed_steps.is_empty() => format!(" ({why})"),
        Some(_) | None => String::new(),
    };
    Err(RedBaseline { check: ended.current.clone(), run: ended.run_id.clone(), why, way_out })
}
