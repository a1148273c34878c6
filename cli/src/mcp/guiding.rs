//! The tools that act on a run that exists: `steer`, `respond` and `cancel`.

use hexfleet_kernel::Signal;
use hexfleet_kernel::family::{Member, MemberState};
use hexfleet_ops::{Backend, control, deputy};
use hexfleet_protocol::api::Command;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::answers::brief;
use super::waiting::{launch_named, launch_status, launching};
use super::{Answer, Call};
use crate::error::Result;

/// Give guidance to a run that has not ended. It reaches its next agent, and those of its children.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Steer {
    run: String,
    text: String,
    /// Also reach the agent that is at work, within its turn.
    #[serde(default)]
    now: bool,
}

/// Answer the question of a run, or of its child. If you are not sure what the user wants, ask them first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Respond {
    run: String,
    text: Option<String>,
    /// One of the question's `outcomes`, if it has any.
    outcome: Option<Signal>,
}

/// End a run now. Its work so far is kept, and `retry` goes on from it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancel {
    run: String,
}

pub(super) async fn steer(call: &Call<'_>, Steer { run, text, now }: Steer) -> Answer {
    let view = control::command(call.backend, &run, Command::Steer { text, now }).await?;
    let is_at_agent = view.in_flight.is_some_and(|open| open.worker.is_some());
    let reaches = if now && is_at_agent { "the agent at work" } else { "the next agent" };
    Ok(json!({ "run_id": view.run_id, "reaches": reaches }))
}

pub(super) async fn respond(call: &Call<'_>, Respond { run, text, outcome }: Respond) -> Answer {
    let _turn = call.server.answering.lock().await;
    let (asker, text) = (asker_in(call.backend, &run).await?, text.unwrap_or_default());
    if !call.server.may_approve {
        deputy::check_answer(call.backend.record(&asker).await?.run(), outcome.as_ref(), &text)?;
    }
    let view = control::command(call.backend, &asker, Command::Respond { text, outcome }).await?;
    Ok(brief(&view))
}

/// The run whose own question `run` shows. The answer is sent to that one, so it cannot reach another that asks too.
async fn asker_in(backend: &(dyn Backend + 'static), run: &str) -> Result<String> {
    let view = backend.summary(run).await?;
    let members = Member::flatten(&view.children);
    let asking = members.iter().find(|(_, member)| member.state == MemberState::Asking);
    let child = asking.and_then(|(_, member)| member.run_id.as_ref());
    Ok(match (&view.asked_by, child) {
        (Some(child), _) => child.clone(),
        // A run that is paused does not show its children's questions.
        (None, Some(child)) if view.question.is_none() => child.to_string(),
        _ => view.run_id.clone(),
    })
}

pub(super) async fn cancel(call: &Call<'_>, Cancel { mut run }: Cancel) -> Answer {
    if let Some(id) = launch_named(&run) {
        let fleet = call.backend.fleet()?;
        if launch_status(fleet, id).await?.run_id.is_none() {
            fleet.withdraw(id).await?;
        }
        let launch = launch_status(fleet, id).await?;
        match launch.run_id {
            Some(started) => run = started,
            None => return Ok(launching(&launch)),
        }
    }
    let view = control::command(call.backend, &run, Command::Cancel).await?;
    let mut answer = brief(&view);
    if view.disposition.is_none() {
        answer["state"] = json!("cancelling");
    }
    if view.push_in_doubt {
        call.backend.notices().warn("a push may have landed; `status` says what is known");
    }
    Ok(answer)
}
