//! What each node's attempts are given: a sandbox, MCP servers, secrets and kept files.

use std::collections::{BTreeMap, BTreeSet};

use super::Plan;
use crate::source::Problem;
use crate::{Agent, McpServer, McpServers, Node, NodeId, Role, Sandbox, mcp_problems};

impl Plan {
    /// Config, then the role, then the node. A run from outside gets none of the secrets that they name.
    pub fn sandbox_of(&self, node: &NodeId) -> Sandbox {
        let of_role = self.role_of(node).map(|role| &role.sandbox);
        let of_node = self.graph.nodes.get(node).map(|node| &node.sandbox);
        let mut sandbox = self.sandbox.clone();
        of_role.into_iter().chain(of_node).for_each(|nearer| sandbox.overlay(nearer));
        if self.is_outside() {
            sandbox.secrets = None;
        }
        sandbox
    }

    /// That of each node of the family.
    pub fn sandboxes(&self) -> impl Iterator<Item = Sandbox> {
        self.family()
            .flat_map(|plan| Vec::from_iter(plan.graph.nodes.keys().map(|id| plan.sandbox_of(id))))
    }

    /// The role's servers, then the node's. A run from outside does without those that need a secret.
    pub fn mcp_of(&self, node: &NodeId) -> BTreeMap<String, McpServer> {
        let of_role = self.role_of(node).map(|role| &role.mcp);
        let of_node = self.graph.nodes.get(node).and_then(Node::agent).map(|agent| &agent.mcp);
        let all: McpServers = of_role.into_iter().chain(of_node).flat_map(Clone::clone).collect();
        let servers = all.into_iter().filter_map(|(name, server)| Some((name, server?)));
        servers.filter(|(_, server)| server.secrets.is_empty() || !self.is_outside()).collect()
    }

    /// The secrets without which the node's MCP servers cannot start.
    pub fn mcp_secrets_of(&self, node: &NodeId) -> Vec<String> {
        self.mcp_of(node).into_values().flat_map(|server| server.secrets).collect()
    }

    /// The secrets that some attempt of the family needs, for its sandbox or its MCP servers.
    pub fn required_secrets(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for plan in self.family() {
            for id in plan.graph.nodes.keys() {
                names.extend(plan.sandbox_of(id).secrets().iter().cloned());
                names.extend(plan.mcp_secrets_of(id));
            }
        }
        names
    }

    /// Those, and the `credentials` of its workers.
    pub fn secret_names(&self) -> BTreeSet<String> {
        let credentials = self.used_roles().flat_map(|role| role.worker.credentials.clone());
        self.required_secrets().into_iter().chain(credentials).collect()
    }

    pub(super) fn equipment_problems(
        &self,
        id: &NodeId,
        agent: &Agent,
        role: &Role,
    ) -> Vec<Problem> {
        let path = ["nodes", id.as_str(), "agent"];
        let mut problems = mcp_problems(&agent.mcp, &path);
        problems.extend(mcp_problems(&role.mcp, &path));
        problems.extend(role.worker.problems(&path));
        let kind = role.worker.kind;
        if !kind.profile().takes_mcp && !self.mcp_of(id).is_empty() {
            let message =
                format!("node `{id}` has MCP servers, which a {kind} worker cannot be given");
            problems.push(
                Problem::at(&path, message).help("only claude, codex and ACP agents take `mcp`"),
            );
        }
        problems
    }

    /// What `sandbox.keep` names anywhere in the family. Even a run that starts from a commit takes
    /// these from the checkout.
    pub fn kept_by_user(&self) -> Vec<String> {
        let kept = self.sandboxes().flat_map(|sandbox| sandbox.keep().to_vec());
        kept.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Every ignored path that some node keeps. All of them travel with every attempt.
    pub fn kept_paths(&self) -> Vec<String> {
        let of_nodes = self.graph.nodes.keys().flat_map(|id| self.sandbox_of(id).keep().to_vec());
        // A document travels even if `.hex/` is ignored.
        let saved =
            self.graph.nodes.values().filter_map(|node| node.save.as_ref()).filter_map(|path| {
                match path.as_str().split_once("{{") {
                    Some((fixed, _)) => Some(fixed.rsplit_once('/')?.0.to_owned()),
                    None => Some(path.as_str().to_owned()),
                }
            });
        of_nodes.chain(saved).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
