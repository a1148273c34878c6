//! The workers, checks, logins and models of this machine.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use hexfleet_agents::probe;
use hexfleet_kernel::config::{Config, Worker};
use hexfleet_ops::project::{Layer, Project, ProjectFiles};

use super::{Finding, bound_roles};

pub(super) async fn probe(project: &Project, config: &Config) -> Vec<Finding> {
    let locate = |program: Option<&str>| {
        let program = program.ok_or("it names no program")?;
        match which::which_in(program, std::env::var_os("PATH"), &project.root) {
            Ok(path) => Ok(path.display().to_string()),
            Err(_) => Err(format!("`{program}` is not on PATH")),
        }
    };
    let names = config.workers.keys().map(String::as_str).chain(config.role_names());
    let workers: BTreeMap<_, _> =
        names.map(|name| (name, config.role(name).map(|role| role.worker))).collect();
    let used = used_workers(project, config);
    let is_used = |program: Option<&str>| used.iter().any(|worker| worker.program() == program);

    let mut findings = Vec::new();
    for (&name, worker) in &workers {
        let Some(worker) = worker else {
            findings.push(Finding::new("worker", name, Err(config.unknown_role_help(name))));
            continue;
        };
        let found = locate(worker.program()).map_err(|why| {
            if !is_used(worker.program()) {
                format!("{why}, though no role uses it")
            } else if worker.kind.is_agent_cli() {
                format!("{why}; install it, or run `hexfleet init` to use the CLIs that you have")
            } else {
                why
            }
        });
        let finding = Finding::new("worker", name, found).of(worker.program());
        // The built-in config has a worker for each CLI, and most people have only some of the programs.
        findings.push(finding.required_if(is_used(worker.program())));
    }
    for (name, argv) in &config.checks {
        let program = argv.first().map(String::as_str);
        findings.push(Finding::new("check", name, locate(program)).of(program));
    }
    for (name, role) in bound_roles(config) {
        for (server_name, server) in &role.mcp {
            let Some(server) = server else { continue };
            let program = server.command.first().map(String::as_str);
            let is_unset =
                |secret: &&String| std::env::var_os(secret).is_none_or(|value| value.is_empty());
            let found = if !role.worker.kind.profile().takes_mcp {
                Err("only claude, codex and ACP agents take `mcp`".to_owned())
            } else if let Some(secret) = server.secrets.iter().find(is_unset) {
                Err(format!("its secret {secret} is not set; export it"))
            } else if server.url.is_some() {
                Ok("its address is tried when a run starts it".to_owned())
            } else {
                locate(program)
            };
            findings.push(Finding::new("mcp", format!("{name}/{server_name}"), found).of(program));
        }
    }

    let installed = workers.iter().filter_map(|(&name, worker)| Some((name, worker.as_ref()?)));
    let installed: Vec<_> =
        installed.filter(|(_, worker)| locate(worker.program()).is_ok()).collect();
    let env_of = |name: &str| {
        let of_role = config.role(name).into_iter().flat_map(|role| role.sandbox.env);
        config.sandbox.env.clone().into_iter().chain(of_role).collect()
    };
    // A role's `env` may send its CLI to another provider, so roles come last, and win.
    let mut by_role = installed.clone();
    by_role.sort_by_key(|(name, _)| config.worker_name_of(name).is_some());
    let programs: BTreeMap<_, _> =
        by_role.into_iter().map(|(name, worker)| (worker.program(), (name, worker))).collect();
    let logins = programs.into_iter().map(async |(program, (name, worker))| {
        let finding =
            Finding::new("auth", program?, probe::login(worker, &env_of(name)).await?).of(program);
        // Only an agent CLI can be asked whether it has a login of its own, beside its variables.
        Some(finding.required_if(is_used(program) && worker.kind.is_agent_cli()))
    });
    let models = installed.iter().map(async |(name, worker)| {
        let found = probe::model(worker, &project.root, &env_of(name)).await?;
        let finding = Finding::new("model", *name, found).of(worker.program());
        Some(finding.required_if(used.contains(worker)))
    });
    let (logins, models) = tokio::join!(join_all(logins), join_all(models));
    findings.extend(logins.into_iter().chain(models).flatten());
    findings
}

/// The workers of all roles, and those that the user's own graphs name in place of a role.
fn used_workers(project: &Project, config: &Config) -> Vec<Worker> {
    let mut used: Vec<_> = bound_roles(config).map(|(_, role)| role.worker).collect();
    for (name, graph) in project.graphs() {
        if graph.layer == Layer::BuiltIn {
            continue;
        }
        // A broken graph cannot run, and `validate` says why.
        let source = project.graph_called(&name).and_then(|file| file.source());
        if let Ok(plan) = source.and_then(|source| project.plan(&source, config)) {
            let roles = plan.graph.agents().filter_map(|(node, _)| plan.role_of(node));
            used.extend(roles.map(|role| role.worker.clone()));
        }
    }
    used
}
