//! This machine as the host of a local run's attempts, and the checks that it can be one.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use hexfleet_agents::{probe, variables_of};
use hexfleet_kernel::sandbox::{ImageSource, Sandbox};
use hexfleet_kernel::{NodeId, Plan};
use hexfleet_ops::project::{Layer, Project};
use hexfleet_ops::{Notices, ProjectFiles, Result, refuse};
use hexfleet_runner::{Cache, Host, ProcessExecutor, Seal, Sealed, Secrets};

use crate::folder::RunFolder;

/// No run's name begins with a dot.
const CACHE_FOLDER: &str = ".cache";
const MAX_CACHE_BYTES: u64 = 20 << 30;

/// Where a run's own attempts work. Those of its children are always on copies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Working {
    InCheckout,
    InWorktree,
    OnCopy,
}

/// That of each node which a runner executes, in any of the family's graphs.
pub(crate) fn sandboxes(plan: &Plan) -> impl Iterator<Item = (NodeId, Sandbox)> {
    plan.family().flat_map(|plan| {
        let attempted = plan.graph.nodes.iter().filter(|(_, node)| node.is_sandboxed());
        attempted.map(|(id, _)| (id.clone(), plan.sandbox_of(id))).collect::<Vec<_>>()
    })
}

/// Refuses a plan whose programs or models this machine lacks. `folder` is the user's project.
pub(crate) async fn look_over(
    plan: &Plan,
    folder: &Path,
    seal: &Seal,
    working: Working,
    notices: &Notices,
) -> Result<()> {
    check_unconfined(plan)?;
    let sealed = seal.for_folder("/dev/null".as_ref());
    for (position, member) in plan.family().enumerate() {
        if position == 0 && working == Working::InCheckout {
            check_programs(&member, folder, &Sealed::default())?;
        } else {
            check_programs(&member, folder, &sealed)?;
        }
    }
    let starts_clean = working == Working::OnCopy || !plan.graphs.is_empty();
    if sandboxes(plan).any(|(_, sandbox)| {
        sandbox.image_source() != ImageSource::Default
            || sandbox.memory.is_some()
            || sandbox.cpus.is_some()
            || (sandbox.setup().is_some() && !starts_clean)
    }) {
        let uses_devcontainer = sandboxes(plan)
            .any(|(_, sandbox)| matches!(sandbox.image_source(), ImageSource::DevContainer(_)));
        let image = if uses_devcontainer { "dev container" } else { "image" };
        let unused = if starts_clean {
            format!("{image} and limits")
        } else {
            format!("{image}, limits and setup")
        };
        notices.warn(format!("this run is not confined, so `sandbox`'s {unused} do not apply; for those, use a fleet or --executor docker"));
    }
    if starts_clean
        && sandboxes(plan).all(|(_, sandbox)| sandbox.setup().is_none())
        && let Some(installed) =
            ["node_modules", ".venv", "venv"].iter().find(|name| folder.join(name).is_dir())
    {
        notices.warn(format!(
            "children and clean copies get no ignored files, such as {installed}; give `sandbox.setup` a command that makes them"
        ));
    }
    let mut asked = BTreeSet::new();
    for plan in plan.family() {
        for (id, agent) in plan.graph.agents() {
            let (worker, env) = (&plan.roles[&agent.role].worker, plan.sandbox_of(id).env);
            // A harness may give the CLI another provider, with models of its own.
            if plan.harness.is_none()
                && asked.insert((worker.kind.name(), worker.model.clone(), env.clone()))
                && let Some(Err(why)) = probe::model(worker, folder, &env).await
            {
                return refuse(format!("node `{id}` cannot start: {why}"));
            }
        }
    }
    Ok(())
}

/// The cache of the repository whose runs are in the folder `runs`.
pub(crate) fn cache_in(runs: &Path) -> std::io::Result<Cache> {
    Ok(Cache::new(fs_err::canonicalize(runs)?.join(CACHE_FOLDER), MAX_CACHE_BYTES))
}

pub(crate) fn cache_beside(run: &RunFolder) -> std::io::Result<Cache> {
    cache_in(run.0.parent().unwrap_or(&run.0))
}

pub(crate) fn host(
    project: &Project,
    folder: &RunFolder,
    plan: &Plan,
    seal: Seal,
    working: Working,
) -> Result<Host> {
    check_unconfined(plan)?;
    let executor = match working {
        Working::InCheckout => ProcessExecutor::in_checkout(seal),
        Working::InWorktree | Working::OnCopy => ProcessExecutor::sealed(seal),
    };
    let mut host = Host::new(Arc::new(executor), secrets(plan)?, cache_beside(folder)?);
    // A repository must not grant its own reviewers the user's machine. A run goes on even if the
    // user's config has been broken since it began.
    host.limits.unconfined_checks =
        project.config_of(&[Layer::User]).is_ok_and(|own| own.unconfined_checks);
    Ok(host)
}

fn check_unconfined(plan: &Plan) -> Result<()> {
    match sandboxes(plan).find_map(|(id, sandbox)| Some((id, sandbox.needs_containers()?))) {
        Some((id, key)) => refuse(format!(
            "node `{id}` has `{key}`, which the process executor cannot enforce; use --executor docker, or a fleet"
        )),
        None => Ok(()),
    }
}

fn check_programs(plan: &Plan, folder: &Path, sealed: &Sealed) -> Result<()> {
    for (id, agent) in plan.graph.agents() {
        let program = plan.role_of(id).and_then(|role| role.worker.program()).unwrap_or_default();
        let path = plan.sandbox_of(id).env.remove("PATH").map(Into::into).or_else(|| sealed.path());
        if which::which_in(program, path, folder).is_err() {
            let role = &agent.role;
            let dropped =
                sealed.explanation().map(|why| format!(". Note that {why}")).unwrap_or_default();
            let is_agent_cli = plan.role_of(id).is_some_and(|role| role.worker.kind.is_agent_cli());
            let or_init = if is_agent_cli {
                "run `hexfleet init` to use the CLIs that you have, "
            } else {
                ""
            };
            return refuse(format!(
                "node `{id}` needs the program `{program}`, which is not on PATH; \
                 install it, {or_init}or give `{role}` another worker in .hex/config.yaml{dropped}"
            ));
        }
    }
    Ok(())
}

/// Here the user's environment stands in for a runner's `--secret`s.
pub(crate) fn secrets_at_hand(plan: &Plan) -> Secrets {
    let mut of_agents = Vec::new();
    for role in plan.roles.values() {
        of_agents.extend(variables_of(&role.worker, None));
        let is_named = |switch: &str| {
            std::env::var_os(switch).is_some()
                || plan.sandboxes().any(|sandbox| sandbox.env.contains_key(switch))
        };
        let clouds =
            role.worker.kind.profile().clouds.iter().filter(|cloud| is_named(cloud.switch));
        clouds.for_each(|cloud| of_agents.extend(variables_of(&role.worker, Some(cloud))));
    }
    // A delivery searches its commit for those that the run's attempts had.
    let searched =
        plan.delivery_spec.iter().flat_map(|delivery_spec| delivery_spec.secrets.clone());
    let logins =
        of_agents.into_iter().chain(hexfleet_forge::logins().iter().copied()).map(str::to_owned);
    Secrets::from_env(named_secrets(plan).chain(searched).chain(logins))
}

fn named_secrets(plan: &Plan) -> impl Iterator<Item = String> {
    plan.required_secrets().into_iter()
}

pub(crate) fn secrets(plan: &Plan) -> Result<Secrets> {
    let secrets = secrets_at_hand(plan);
    match named_secrets(plan).find(|name| !secrets.names().any(|set| set == name)) {
        Some(name) => {
            let is_for_sandbox = plan.sandboxes().any(|sandbox| sandbox.secrets().contains(&name));
            let key =
                if is_for_sandbox { "`sandbox.secrets`" } else { "an MCP server's `secrets`" };
            refuse(format!("{key} names {name}, which is not set; export it first"))
        }
        None => Ok(secrets),
    }
}
