//! Acting on a run that exists: steer, respond, pause, cancel and resume.

use hexfleet_kernel::Plan;
use hexfleet_kernel::config::{Config, Roles};
use hexfleet_kernel::family::{Member, MemberState};
use hexfleet_kernel::run::LookAnswer;
use hexfleet_protocol::api::Command;
use hexfleet_protocol::api::launches::Bounds;
use hexfleet_protocol::view::RunView;
use hexfleet_protocol::{ATTEMPT_VARIABLE, trace};

use crate::Error;
use crate::resolve::StartError;
use crate::retry::handback;
use crate::{Backend, ProjectFiles, Result, Started};

/// Returns once the command is journaled. A steer also reaches the run's live descendants, and an
/// answer goes to the descendant that asked, whose view it then is.
pub async fn command(
    backend: &(dyn Backend + 'static),
    run: &str,
    command: Command,
) -> Result<RunView> {
    if let Command::Award { .. } = command {
        check_is_person("award trust")?;
    }
    // Named first, so that a retry cannot find that `last` has come to mean another run.
    let named = backend.summary(run).await?;
    if let Command::Respond { .. } = command {
        return respond(backend, named, command).await;
    }
    let verb = match command {
        Command::Respond { .. } => "respond to",
        Command::Steer { .. } => "steer",
        Command::Award { .. } => "award trust to",
        Command::Pause | Command::Interrupt => "pause",
        Command::Resume { .. } => "resume",
        Command::Cancel => "cancel",
    };
    backend.command(&named.run_id, command).await.map_err(|error| error.doing(verb, &named.run_id))
}

/// A local run that waited without a process gets one, which outlives this.
async fn respond(
    backend: &(dyn Backend + 'static),
    mut asker: RunView,
    answer: Command,
) -> Result<RunView> {
    let mut child = asker.asked_by.clone();
    if asker.is_paused() && asker.question.is_none() {
        let family = backend.view(&asker.run_id).await?.children;
        let asking =
            Member::flatten(&family).into_iter().find(|(_, one)| one.state == MemberState::Asking);
        child = asking.and_then(|(_, one)| Some(one.run_id.as_ref()?.to_string()));
    }
    if let Some(child) = &child {
        asker = backend.summary(child).await?;
        if let Some(question) =
            asker.question.as_ref().filter(|_| asker.needs_answer && !asker.last_look)
        {
            backend.notices().progress(format!("that answers {child}, which asks: {question}"));
        }
    }
    let look = match &answer {
        Command::Respond { text, outcome } if asker.last_look => {
            Some(LookAnswer::of(outcome.as_ref(), text))
        }
        _ => None,
    };
    let id = &asker.run_id;
    let answered = async {
        let own_family = std::env::var(ATTEMPT_VARIABLE).ok().and_then(|root| root.parse().ok());
        if asker.last_look || own_family.is_some_and(|root| trace::trace_id(root) == asker.trace_id)
        {
            check_is_person("answer that")?;
        }
        if asker.needs_answer && look != Some(LookAnswer::Abandon) {
            handback::mind_edits_left_out(backend, &asker).await?;
        }
        backend.command(id, answer).await
    };
    let view = answered.await.map_err(|error| error.doing("respond to", id))?;
    if !asker.needs_answer {
        return Ok(view);
    }
    if look == Some(LookAnswer::Comment) {
        backend.notices().progress("that is a comment, so the work goes back to its agent");
    }
    let picked_up = async { backend.pick_up(id).await?.map(|driver| driver.detach()).transpose() };
    if let Err(error) = picked_up.await {
        backend
            .notices()
            .warn(format!("{id} has its answer, and cannot go on: {error}. Then `resume` it"));
    }
    backend.view(id).await
}

/// On a fleet, an attempt has no token for any of this. On this machine it has the user's rights, so
/// this only keeps an agent from deciding for its user in passing.
pub(crate) fn check_is_person(action: &'static str) -> Result<()> {
    if [ATTEMPT_VARIABLE, "HEX_ATTEMPT_ID"].iter().any(|name| std::env::var_os(name).is_some()) {
        Err(Error::NotAPerson(action))
    } else {
        Ok(())
    }
}

/// Carries a paused run on. Its graph is frozen, but its roles are read afresh from its project.
pub async fn resume(
    backend: &(dyn Backend + 'static),
    view: &RunView,
    budget: Option<Bounds>,
) -> Result<Started> {
    let is_own = match backend.fleet() {
        Ok(fleet) => fleet.name().await? == view.metadata.owner(),
        Err(_) => true,
    };
    let mut roles = None;
    // The config of a clone, or of someone else's run, is not that of this folder.
    if is_own && view.metadata.reference.is_none() {
        let record = backend.record(&view.run_id).await?;
        match backend.in_project_of(record.run()).await? {
            Some(own) => {
                roles = Some(current_roles(&own.settings().await?.config()?, record.run().plan())?)
            }
            None => backend.notices().warn(
                "this folder is not in the run's project, so the run keeps the roles that it has",
            ),
        }
    }
    backend
        .resume(&view.run_id, roles, budget)
        .await
        .map_err(|error| error.doing("resume", &view.run_id))
}

fn current_roles(config: &Config, plan: &Plan) -> Result<Roles> {
    let gone = |role: String| StartError::RoleGone { help: config.unknown_role_help(&role), role };
    Ok(plan.roles_in(config).map_err(gone)?)
}
