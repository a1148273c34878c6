//! All that is frozen before a run's first attempt. Resolving it is a pure function of texts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::source::Problem;
use crate::template::Part;
use crate::{
    Config, Graph, NodeId, NodeKind, Role, Roles, Sandbox, Source, SourceError, WorkerKind,
};

pub const MAX_PROMPT_BYTES: usize = 4 * 1024 * 1024;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub graph: Graph,
    /// Only those that the graph names.
    pub roles: Roles,
    /// Config's own `sandbox:`, which roles and nodes refine.
    pub sandbox: Sandbox,
    pub prompt: Option<String>,
}

/// Why a plan cannot be run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("node `{0}` uses {{{{prompt}}}}, and none was given: add -p TEXT or -f FILE")]
    MissingPrompt(NodeId),
    #[error("the prompt is larger than 4 MiB: put the text in a file, and name that in the prompt")]
    PromptTooLarge,
    #[error("{0}")]
    Invalid(String),
}

impl Plan {
    /// Resolves and validates `graph`. The plan has no prompt yet.
    pub fn resolve(graph: &Source, config: &Config) -> Result<Self, SourceError> {
        let graph = &graph.with_dashes_quoted();
        let lowered = Graph::lower(graph, config)?;
        let roles = lowered
            .agents()
            .filter_map(|(_, agent)| Some((agent.role.clone(), config.role(&agent.role)?)));
        let roles = roles.collect();
        let plan = Self { graph: lowered, roles, sandbox: config.sandbox.clone(), prompt: None };

        match plan.problems(|role| config.unknown_role_help(role)).as_slice() {
            [] => Ok(plan),
            problems => Err(graph.error(problems)),
        }
    }

    /// Whether a run may start from this plan, wherever it came from.
    pub fn check(&self) -> Result<(), PlanError> {
        let problems = self.problems(|_| "declare it in .hex/config.yaml".to_owned());
        if let Some(Problem { message, help, .. }) = problems.into_iter().next() {
            let help = help.map(|help| format!(": {help}")).unwrap_or_default();
            return Err(PlanError::Invalid(message + &help));
        }
        match &self.prompt {
            Some(prompt) if prompt.len() > MAX_PROMPT_BYTES => Err(PlanError::PromptTooLarge),
            Some(_) => Ok(()),
            None => match self.graph.nodes.keys().find(|id| self.uses(id, Part::Prompt)) {
                Some(id) => Err(PlanError::MissingPrompt(id.clone())),
                None => Ok(()),
            },
        }
    }

    pub fn role_of(&self, node: &NodeId) -> Option<&Role> {
        match &self.graph.nodes.get(node)?.kind {
            NodeKind::Agent(agent) => self.roles.get(&agent.role),
            _ => None,
        }
    }

    /// Config, then the role, then the node.
    pub fn sandbox_of(&self, node: &NodeId) -> Sandbox {
        let of_role = self.role_of(node).map(|role| &role.sandbox);
        let of_node = self.graph.nodes.get(node).map(|node| &node.sandbox);
        let mut sandbox = self.sandbox.clone();
        of_role.into_iter().chain(of_node).for_each(|nearer| sandbox.overlay(nearer));
        sandbox
    }

    /// Every ignored path that some node keeps. All of them travel with every attempt.
    pub fn kept_paths(&self) -> Vec<String> {
        let of_nodes = self.graph.nodes.keys().flat_map(|id| self.sandbox_of(id).keep().to_vec());
        of_nodes.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// Whether the node's prompt or its role's preamble holds `part`.
    pub(crate) fn uses(&self, node: &NodeId, part: Part<'_>) -> bool {
        let preamble = self.role_of(node).map(|role| &role.preamble);
        self.graph.nodes[node].prompt().into_iter().chain(preamble).any(|t| t.uses(part))
    }

    fn problems(&self, unknown_role_help: impl Fn(&str) -> String) -> Vec<Problem> {
        let mut problems = self.graph.problems();
        problems.extend(self.sandbox.problems(&[]));
        for (id, agent) in self.graph.agents() {
            let (name, path) = (&agent.role, ["nodes", id.as_str(), "agent", "role"]);
            let at = |what: &str| Problem::at(&path, format!("node `{id}` uses `{name}`, {what}"));
            let Some(role) = self.roles.get(name) else {
                problems.push(at("which is no role or worker").help(unknown_role_help(name)));
                continue;
            };
            if role.worker.kind == WorkerKind::Command && role.worker.command.is_empty() {
                problems
                    .push(at("whose worker has no program").help("set its `command` or `kind`"));
            }
            if !agent.outcomes.is_empty() && !role.worker.gives_a_message() {
                let problem = at("whose worker has no message to read a verdict from");
                problems.push(problem.help("add `result: text` to the worker"));
            }
            let whose = format!("the preamble of role `{name}`");
            self.graph.check_template(&role.preamble, &whose, &path, &mut problems);
            problems.extend(role.sandbox.problems(&path));
        }
        problems
    }
}
