//! The workers, checks, logins and models of this machine.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use hexfleet_kernel::config::{Config, Worker};
use hexfleet_ops::project::Project;
use hexfleet_runner::probe;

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
    let is_used = |worker: &Worker| {
        bound_roles(config).any(|(_, role)| role.worker.program() == worker.program())
    };

    let mut findings = Vec::new();
    for (&name, worker) in &workers {
        let found = match worker {
            Some(worker) if is_used(worker) => locate(worker.program()),
            Some(worker) => {
                locate(worker.program()).map_err(|why| format!("{why}, though no role uses it"))
            }
            None => Err(config.unknown_role_help(name)),
        };
        let finding =
            Finding::new("worker", name, found).of(worker.as_ref().and_then(Worker::program));
        // The built-in config has a worker for each CLI, and most people have only some of the programs.
        let is_spare = worker.as_ref().is_some_and(|worker| {
            worker.kind.name() == name && !worker.kind.profile().is_expected && !is_used(worker)
        });
        findings.push(if is_spare { finding.advisory() } else { finding });
    }
    for (name, argv) in &config.checks {
        let program = argv.first().map(String::as_str);
        findings.push(Finding::new("check", name, locate(program)).of(program));
    }

    let installed = workers.iter().filter_map(|(&name, worker)| Some((name, worker.as_ref()?)));
    let installed: Vec<_> =
        installed.filter(|(_, worker)| locate(worker.program()).is_ok()).collect();
    let kinds: BTreeMap<_, _> =
        installed.iter().map(|(_, worker)| (worker.kind.name(), worker.kind)).collect();
    let logins = kinds.into_iter().map(async |(name, kind)| {
        Some(Finding::new("auth", name, probe::login(kind).await?).of(Some(name)))
    });
    let env_of = |name: &str| {
        let of_role = config.role(name).into_iter().flat_map(|role| role.sandbox.env);
        config.sandbox.env.clone().into_iter().chain(of_role).collect()
    };
    let models = installed.iter().map(async |(name, worker)| {
        let found = probe::model(worker, &project.root, &env_of(name)).await?;
        Some(Finding::new("model", *name, found).of(worker.program()))
    });
    let (logins, models) = tokio::join!(join_all(logins), join_all(models));
    findings.extend(logins.into_iter().chain(models).flatten());
    findings
}
