//! `trust show` and `trust award`.

use hexfleet_kernel::run::Rejection;
use hexfleet_ops::control;
use hexfleet_protocol::api::Command;
use serde_json::json;

use super::Context;
use crate::args::TrustVerb;
use crate::console;
use crate::error::{Error, Result};
use crate::render::{self, table};

pub(super) async fn trust(context: &Context, verb: TrustVerb) -> Result<()> {
    let backend = context.backend()?;
    let view = match verb {
        TrustVerb::Show(run) => backend.view(&run.name).await?,

        TrustVerb::Award { run, points, reason } => {
            control::command(&*backend, &run.name, Command::Award { points, reason }).await?
        }
    };
    let id = &view.run_id;
    let trust = view
        .trust
        .as_ref()
        .ok_or_else(|| Error::from(Rejection::NoLedger).doing("show the trust of", id))?;
    if context.json {
        console::json(&json!({ "run_id": id, "trust": trust }));
        return Ok(());
    }
    console::line(format!("{id}: {}", render::trust(trust)));
    let deducted = trust
        .deductions
        .iter()
        .map(|deduction| [format!("-{}", deduction.points), deduction.evidence.clone()]);
    let awarded = (trust.awarded > 0)
        .then(|| [format!("+{}", trust.awarded), "awarded by people".to_owned()]);
    if trust.awarded > 0 || !trust.deductions.is_empty() {
        table(["POINTS", "FOR"], deducted.chain(awarded));
    }
    if view.is_paused()
        && let Some(what) = &view.waiting_for
    {
        console::line(format!("It waits for {what}."));
    }
    Ok(())
}
