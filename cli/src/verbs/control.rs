//! `pause`, `steer`, `respond` and `cancel`. Each returns once it is journaled.

use hexfleet_kernel::family::{Member, MemberState};
use hexfleet_kernel::run::Disposition;
use hexfleet_ops::control;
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
    let is_steer = matches!(command, Command::Steer { .. });
    let is_now = matches!(command, Command::Steer { now: true, .. });
    let view = control::command(&*context.backend()?, run, command).await?;
    let id = &view.run_id;

    if context.json {
        console::json(&json!({ "run_id": id, "queued": verb }));
    } else if is_steer {
        match view.in_flight.as_ref().filter(|open| is_now && open.worker.is_some()) {
            Some(open) => console::line(format!(
                "The agent at `{}` of {id} will get that within its turn.",
                open.node_id
            )),
            None => console::line(format!("The next agent of {id} will get that.")),
        }
        for (_, child) in Member::flatten(&view.children) {
            let is_live = matches!(
                child.state,
                MemberState::Running | MemberState::Asking | MemberState::Paused
            );
            if is_live && let Some(child) = &child.run_id {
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
    let view = control::command(&*context.backend()?, run, Command::Cancel).await?;
    let id = &view.run_id;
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
