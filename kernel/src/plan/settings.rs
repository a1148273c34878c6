//! Gives a frozen plan today's config, and the bounds and roles that a retry asks for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::{Config, Glob, Graph, NodeKind, Override, Remote, Roles, Worker, WorkerKind, text};

/// Where a plan's settings came from, so that config can be read afresh and flags still win.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Provenance {
    /// Each `KEY=VALUE` that has replaced a bound, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub budget: Vec<String>,
    /// Each role that was given another `WORKER` or `WORKER:MODEL`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub roles: BTreeMap<String, String>,
    /// The protected files that config added to each graph's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) protect: Vec<Glob>,
    /// The repository and ref whose config it has, if a runner cloned that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clone: Option<Remote>,
    /// Its starter's own config lay under that of the clone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_own_config: bool,
}

impl Plan {
    /// Replaces bounds by each `KEY=VALUE` of `budget`, and remembers those.
    pub fn set_budget(&mut self, budget: &[String]) -> Result<(), String> {
        let overrides: Vec<_> = budget.iter().map(|one| one.parse()).collect::<Result<_, _>>()?;
        self.override_bounds(&overrides)?;
        self.provenance.iter_mut().for_each(|given| given.budget.extend_from_slice(budget));
        Ok(())
    }

    /// Gives `role` the `WORKER` or `WORKER:MODEL` in `choice`. Its preamble and sandbox stay.
    pub fn set_role(
        &mut self,
        role: &str,
        choice: &str,
        config: Option<&Config>,
    ) -> Result<(), String> {
        if !self.used_role_names().any(|used| used == role) {
            let used = std::collections::BTreeSet::from_iter(self.used_role_names());
            return Err(format!("the run has no role `{role}`; it has {}", text::some_of(used)));
        }
        recast(&mut self.roles, role, choice, config)?;
        self.provenance
            .iter_mut()
            .for_each(|given| _ = given.roles.insert(role.to_owned(), choice.to_owned()));
        Ok(())
    }

    /// The plan's roles as `config` has them now. An error names a role that it uses and config lacks.
    pub fn roles_in(&self, config: &Config) -> Result<Roles, String> {
        let mut roles = self.roles.clone();
        let recasts = self.provenance.as_ref().map(|given| &given.roles);
        for name in self.roles.keys() {
            let choice = recasts.and_then(|recasts| recasts.get(name));
            match config.role(name) {
                Some(current) => _ = roles.insert(name.clone(), current),
                None if choice.is_none() && self.used_role_names().any(|used| used == name) => {
                    return Err(name.clone());
                }
                // A run that spawns has every role, in case a unit names it.
                None => {}
            }
            if let Some(choice) = choice
                && recast(&mut roles, name, choice, Some(config)).is_err()
            {
                roles.insert(name.clone(), self.roles[name].clone());
            }
        }
        Ok(roles)
    }

    /// The argv of each of config's checks that the family runs.
    pub fn checks(&self) -> BTreeMap<String, Vec<String>> {
        let mut checks = BTreeMap::new();
        for node in self
            .graphs
            .values()
            .flat_map(|graph| graph.nodes.values())
            .chain(self.graph.nodes.values())
        {
            if let NodeKind::Command(command) = &node.kind {
                checks.extend(
                    command
                        .steps
                        .iter()
                        .filter_map(|step| Some((step.check.clone()?, step.argv.clone()))),
                );
            }
        }
        checks
    }

    /// Takes all but roles and the harness from `config`. The graphs' nodes and edges stay. A plan
    /// without [`Provenance`] also keeps its checks, its bounds and what it protects.
    pub fn reconfigure(&mut self, config: &Config) -> Result<(), String> {
        self.sandbox = config.sandbox.clone();
        self.trust = config.trust;
        self.prices.clone_from(&config.prices);
        self.knowledge.clone_from(&config.knowledge);
        let Some(mut given) = self.provenance.clone() else { return Ok(()) };
        for graph in self.graphs_mut() {
            for glob in &given.protect {
                if let Some(position) = graph.protect.iter().rposition(|own| own == glob) {
                    graph.protect.remove(position);
                }
            }
            graph.protect.extend(config.protect.iter().cloned());
            config.adjust_bounds(graph)?;
            graph.take_checks(config);
        }
        // A child that goes on alone has its family's settings, which may name other graphs' nodes.
        let mut overrides: Vec<Override> =
            given.budget.iter().filter_map(|one| one.parse().ok()).collect();
        overrides.retain(|one| {
            one.node()
                .is_none_or(|node| self.family().any(|plan| plan.graph.nodes.contains_key(node)))
        });
        given.protect.clone_from(&config.protect);
        self.provenance = Some(given);
        self.override_bounds(&overrides)
    }
}

fn recast(
    roles: &mut Roles,
    role: &str,
    choice: &str,
    config: Option<&Config>,
) -> Result<(), String> {
    let (name, model) =
        choice.split_once(':').map_or((choice, None), |(name, model)| (name, Some(model)));
    let built_in = WorkerKind::AGENT_CLIS
        .iter()
        .map(|&kind| (kind.name(), Worker { kind, ..Worker::default() }));
    let mut workers = BTreeMap::from_iter(built_in);
    workers.extend(roles.iter().map(|(name, role)| (name.as_str(), role.worker.clone())));
    workers.extend(
        config
            .iter()
            .flat_map(|config| &config.workers)
            .map(|(name, worker)| (name.as_str(), worker.clone())),
    );
    let Some(mut worker) = workers.get(name).cloned() else {
        return Err(format!("`{name}` is no worker; there are {}", text::some_of(workers.keys())));
    };
    worker.model = model.filter(|model| !model.is_empty()).map(str::to_owned).or(worker.model);
    if let Some(role) = roles.get_mut(role) {
        // Each CLI has its own words for effort.
        role.effort = role.effort.take().filter(|_| role.worker.kind == worker.kind);
        role.context_limit = role.context_limit.filter(|_| role.worker.model == worker.model);
        role.worker = worker;
    }
    Ok(())
}

impl Graph {
    /// Gives each step that runs a check of config's the argv which that has now.
    fn take_checks(&mut self, config: &Config) {
        let mut replaced = BTreeMap::new();
        for node in self.nodes.values_mut() {
            let NodeKind::Command(command) = &mut node.kind else { continue };
            for step in &mut command.steps {
                if let Some(argv) = step.check.as_ref().and_then(|name| config.checks.get(name)) {
                    replaced.insert(std::mem::replace(&mut step.argv, argv.clone()), argv);
                }
            }
        }
        for node in self.nodes.values_mut() {
            if let NodeKind::Agent(agent) = &mut node.kind
                && let Some(argv) = agent.stop_check.as_ref().and_then(|old| replaced.get(old))
            {
                agent.stop_check = Some((*argv).clone());
            } else if let NodeKind::Spawn(spawn) = &mut node.kind
                && let Some(step) = &mut spawn.wave_check
                && let Some(argv) = step.check.as_ref().and_then(|name| config.checks.get(name))
            {
                step.argv.clone_from(argv);
            }
        }
    }
}
