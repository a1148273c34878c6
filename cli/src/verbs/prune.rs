//! `prune`.

use std::collections::HashSet;
use std::time::Duration;

use hexfleet_protocol::api::PageQuery;
use hexfleet_protocol::api::pool::Sweep;
use hexfleet_protocol::now;
use hexfleet_protocol::view::{RunRow, RunState};
use serde_json::json;

use super::Context;
use crate::console;
use crate::error::{Result, refuse};
use crate::render::{count, plural};

const DEFAULT_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub(super) async fn by_name(context: &Context, runs: &[String]) -> Result<()> {
    let (backend, mut ids, mut bytes) = (context.backend()?, Vec::new(), 0);
    // All first, since a removal changes what `last` means.
    for run in runs {
        let view = backend.view(run).await?;
        if view.disposition.is_none() {
            return refuse(format!(
                "{} can still go on, so nothing was removed; `cancel` it first",
                view.run_id
            ));
        }
        if !ids.contains(&view.run_id) {
            ids.push(view.run_id);
        }
    }
    for id in &ids {
        bytes += backend.remove(id).await.map_err(|error| error.doing("remove", id))?;
    }
    bytes += backend.sweep(Sweep { all: false }).await?;
    report(context, &ids, &[], bytes);
    Ok(())
}

pub(super) async fn by_age(
    context: &Context,
    older_than: Option<Duration>,
    all: bool,
    everyone: bool,
) -> Result<()> {
    let backend = context.backend()?;
    let mut page = backend.runs(&PageQuery { after: None, everyone, stories: false }).await?;
    let mut rows = std::mem::take(&mut page.runs);
    while page.next.is_some() {
        page = backend.runs(&PageQuery { after: page.next, everyone, stories: false }).await?;
        rows.append(&mut page.runs);
    }

    let age = older_than.unwrap_or(if all { Duration::ZERO } else { DEFAULT_AGE });
    let is_due = |row: &RunRow| match row.state {
        // Nothing else may say that its story is done.
        RunState::Finished
            if !all
                && row.stories.iter().any(|story| {
                    story.delivered.as_ref().is_some_and(|delivered| !delivered.merged)
                }) =>
        {
            false
        }
        RunState::Finished => row.updated_at_ms.is_some_and(|at| now().since(at) >= age),
        RunState::Error => all,
        RunState::Live | RunState::Interrupted => false,
    };
    let (mut removed, mut kept, mut bytes) = (Vec::new(), Vec::new(), 0);
    // A child goes, or stays, with its parent.
    let listed: HashSet<_> = rows.iter().map(|row| row.run_id.clone()).collect();
    for row in rows
        .into_iter()
        .filter(|row| row.parent.as_ref().is_none_or(|parent| !listed.contains(parent)))
    {
        if !is_due(&row) {
            kept.push(row.run_id);
            continue;
        }
        match backend.remove(&row.run_id).await {
            Ok(freed) => {
                bytes += freed;
                removed.push(row.run_id);
            }
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                console::warning(error.doing("remove", &row.run_id));
                kept.push(row.run_id);
            }
        }
    }

    bytes += backend.sweep(Sweep { all }).await?;
    report(context, &removed, &kept, bytes);
    Ok(())
}

fn report(context: &Context, removed: &[String], kept: &[String], bytes: u64) {
    if context.json {
        return console::json(&json!({ "removed": removed, "kept": kept, "bytes": bytes }));
    }
    let kept = if kept.is_empty() { String::new() } else { format!(", and kept {}", kept.len()) };
    console::line(format!(
        "Removed {} ({} bytes){kept}.",
        plural(removed.len(), "run"),
        count(bytes)
    ));
}
