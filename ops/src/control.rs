//! Acting on a run that exists: steer, respond, pause, cancel and resume.

use hexfleet_kernel::Plan;
use hexfleet_kernel::config::{Config, Roles};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::view::RunView;

use crate::resolve::StartError;
use crate::{Backend, ProjectFiles, Result, Started};

/// Returns once the command is journaled. A steer also reaches the run's live descendants, and an
/// answer goes to the descendant that asked, whose view it then is.
pub async fn command(
    backend: &(dyn Backend + 'static),
    run: &str,
    command: Command,
) -> Result<RunView> {
    // Named first, so that a retry cannot find that `last` has come to mean another run.
    let named = backend.view(run).await?;
    let (verb, id) = match command {
        Command::Respond { .. } => ("respond to", named.asked_by.unwrap_or(named.run_id)),
        Command::Steer { .. } => ("steer", named.run_id),
        Command::Award { .. } => ("award points to", named.run_id),
        Command::Pause | Command::Interrupt => ("pause", named.run_id),
        Command::Resume { .. } => ("resume", named.run_id),
        Command::Cancel => ("cancel", named.run_id),
    };
    backend.command(&id, command).await.map_err(|error| error.doing(verb, &id))
}

/// Carries a paused run on. Its graph is frozen, but its roles are read afresh from its project.
pub async fn resume(backend: &(dyn Backend + 'static), view: &RunView) -> Result<Started> {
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
                roles = Some(current_roles(&own.project()?.config()?, record.run().plan())?)
            }
            None => backend.notices().warn(
                "this folder is not in the run's project, so the run keeps the roles that it has",
            ),
        }
    }
    backend.resume(&view.run_id, roles).await.map_err(|error| error.doing("resume", &view.run_id))
}

fn current_roles(config: &Config, plan: &Plan) -> Result<Roles> {
    let mut roles = plan.roles.clone();
    for (name, role) in &mut roles {
        match config.role(name) {
            Some(current) => *role = current,
            None if plan.used_role_names().any(|used| used == name) => Err(StartError::RoleGone {
                role: name.clone(),
                help: config.unknown_role_help(name),
            })?,
            // A run that spawns has every role, in case a unit names it.
            None => {}
        }
    }
    Ok(roles)
}
