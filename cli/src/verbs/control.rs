//! `pause`, `steer`, `respond` and `cancel`. Each returns once it is journaled.

use hexfleet_kernel::{Disposition, Member, MemberState};
use hexfleet_protocol::api::Command;
use serde_json::json;

use super::Context;
use crate::console;
use crate::error::Result;

pub(super) async fn queue(
    context: &Context,
    run: &str,
    verb: &'static str,
    command: Command,
) -> Result<()> {
    let backend = context.backend()?;
    // Named first, so that a retry cannot find that `last` has come to mean another run.
    let named = backend.view(run).await?;
    let id = named
        .asked_by
        .filter(|_| matches!(command, Command::Respond { .. }))
        .unwrap_or(named.run_id);
    let is_steer = matches!(command, Command::Steer { .. });
    let action = if matches!(command, Command::Respond { .. }) { "respond to" } else { verb };
    let view = backend.command(&id, command).await.map_err(|error| error.doing(action, &id))?;

    if context.json {
        console::json(&json!({ "run_id": id, "queued": verb }));
    } else if is_steer {
        console::line(format!("The next agent of {id} will get that."));
        for (_, child) in Member::flatten(&view.children) {
            let is_live = matches!(
                child.state,
                MemberState::Running | MemberState::Asking | MemberState::Paused
            );
            if let Some(child) = child.run_id.as_ref().filter(|_| is_live) {
                console::line(format!("So will that of its child {child}."));
            }
        }
    } else if view.is_paused() {
        let answered = if verb == "respond" { " has its answer, and" } else { "" };
        console::line(format!("{id}{answered} is paused. To carry on: hexfleet resume {id}"));
    } else if view.queued.iter().any(|queued| queued == verb) {
        console::line(format!("{id} will pause when its attempt ends."));
    } else {
        console::line(format!("{id} has its answer."));
    }
    Ok(())
}

pub(super) async fn cancel(context: &Context, run: &str) -> Result<()> {
    let backend = context.backend()?;
    let id = backend.view(run).await?.run_id;
    let view =
        backend.command(&id, Command::Cancel).await.map_err(|error| error.doing("cancel", &id))?;
    let disposition = view.disposition;

    let (requested, cancelled) =
        (disposition.is_none(), disposition == Some(Disposition::Cancelled));
    match disposition {
        _ if context.json => {
            console::json(
                &json!({ "run_id": id, "requested": requested, "cancelled": cancelled, "disposition": disposition, "delivered": view.delivered }),
            );
        }
        None => console::line(format!("Stopping {id}. Its work so far is kept.")),
        Some(Disposition::Cancelled) => console::line(format!("{id} is cancelled.")),
        Some(other) => console::line(format!("{id} had already ended: {other}.")),
    }
    if !context.json {
        if let Some(delivered) = &view.delivered {
            console::line(format!("Its push had landed already: {delivered}."));
        } else if view.push_in_doubt {
            console::line(format!(
                "A push may have landed. `hexfleet status {id}` says what is known."
            ));
        }
    }
    Ok(())
}
