//! The rules that make a graph safe to run. The kernel relies on them, and checks none again.

use std::collections::BTreeSet;

use super::{Agent, Command, Ending, Graph, Node, NodeKind};
use crate::source::Problem;
use crate::template::Part;
use crate::{NodeId, Signal, Template};

const MAX_STEPS: usize = 100;

fn coded(code: &str, path: &[&str], message: String) -> Problem {
    Problem::at(path, format!("{message} [{code}]"))
}

impl Graph {
    pub(crate) fn problems(&self) -> Vec<Problem> {
        if self.nodes.is_empty() {
            return vec![coded("E-empty", &["nodes"], "the graph has no nodes".into())];
        }
        let mut problems = Vec::new();
        self.check_routes(&mut problems);
        for (id, node) in &self.nodes {
            NodeCheck { graph: self, id, node, problems: &mut problems }.all();
        }
        self.check_acceptance(&mut problems);
        if self.budget.output_tokens == Some(0) {
            let path = ["defaults", "budget", "output_tokens"];
            problems.push(coded(
                "E-budget-zero",
                &path,
                "`output_tokens` must be 1 or more".into(),
            ));
        }
        problems
    }

    /// `whose` says where the template stands, and `path` where to point.
    pub(crate) fn check_template(
        &self,
        template: &Template,
        whose: &str,
        path: &[&str],
        problems: &mut Vec<Problem>,
    ) {
        let wrong = |what: String| coded("E-result-ref", path, format!("{whose} {what}"));
        problems.extend(template.parts().filter_map(|part| match part {
            Part::Unclosed(_) => Some(wrong("opens `{{` and never closes it".into())),
            Part::ResultOf(name) => match self.nodes.get(name) {
                None => Some(
                    self.no_such_node(wrong(format!("reads `{name}`, which is no node")), name),
                ),
                Some(node) if node.is_terminal() => {
                    Some(wrong(format!("reads `{name}`, but a terminal has no result")))
                }
                Some(_) => None,
            },
            Part::Text(_) | Part::Prompt => None,
        }));
    }

    fn no_such_node(&self, problem: Problem, name: &str) -> Problem {
        problem.suggest(name, self.nodes.keys().map(NodeId::as_str))
    }

    fn check_routes(&self, problems: &mut Vec<Problem>) {
        let entry = &self.entry;
        if !self.nodes.contains_key(entry) {
            let problem = coded("E-entry", &["entry"], format!("the entry `{entry}` is no node"));
            return problems.push(self.no_such_node(problem, entry.as_str()));
        }

        let reached = self.reachable();
        for id in self.nodes.keys().filter(|id| !reached.contains(id)) {
            let message = format!("node `{id}` cannot be reached from `{entry}`");
            let problem = coded("E-unreachable", &["nodes", id.as_str()], message);
            problems.push(problem.help("add an edge to it, or remove it"));
        }
        let reached = || reached.iter().map(|&id| &self.nodes[id]);
        let code = if !reached().any(Node::is_terminal) {
            "E-no-terminal"
        } else if !reached().any(is_success) {
            "E-no-happy-path"
        } else {
            return;
        };
        let problem = coded(code, &["nodes"], "the run could never succeed".into());
        problems.push(problem.help("add an edge to a node with `terminal: succeeded`"));
    }

    fn reachable(&self) -> BTreeSet<&NodeId> {
        let mut reached = BTreeSet::new();
        let mut pending = vec![&self.entry];
        while let Some(id) = pending.pop() {
            if let Some(node) = self.nodes.get(id)
                && reached.insert(id)
            {
                pending.extend(node.on.values());
                pending.extend(self.accept.on_unmet.iter().filter(|_| is_success(node)));
            }
        }
        reached
    }

    fn check_acceptance(&self, problems: &mut Vec<Problem>) {
        let path = ["accept", "require"];
        for required in &self.accept.require {
            let (id, signal) = (&required.node, required.signal.as_str());
            let Some(node) = self.nodes.get(id) else {
                let message = format!("`{required}` is required, but `{id}` is no node");
                problems
                    .push(self.no_such_node(coded("E-accept-node", &path, message), id.as_str()));
                continue;
            };
            if !signals(node).contains(&signal) {
                let message =
                    format!("`{required}` is required, but `{id}` never gives `{signal}`");
                problems.push(
                    coded("E-accept-unsatisfiable", &path, message).suggest(signal, signals(node)),
                );
            }
        }

        let path = ["accept", "on_unmet"];
        let Some(id) = &self.accept.on_unmet else { return };
        match self.nodes.get(id) {
            None => {
                let problem = coded(
                    "E-accept-unmet-node",
                    &path,
                    format!("`on_unmet` names `{id}`, which is no node"),
                );
                problems.push(self.no_such_node(problem, id.as_str()));
            }
            Some(node) if node.is_terminal() => {
                let message = format!("`on_unmet` names the terminal `{id}`");
                let problem = coded("E-accept-unmet-terminal", &path, message);
                problems.push(problem.help("name a node that can supply what is missing"));
            }
            Some(_) => {}
        }
    }
}

fn is_success(node: &Node) -> bool {
    node.kind == NodeKind::Terminal(Ending::Succeeded)
}

/// Every signal that `node` can give.
fn signals(node: &Node) -> Vec<&str> {
    match &node.kind {
        NodeKind::Clone(_) => vec![Signal::DONE],
        NodeKind::Agent(agent) if agent.outcomes.is_empty() => vec![Signal::DONE],
        NodeKind::Agent(agent) => {
            let unknown = node.on.contains_key(Signal::UNKNOWN).then_some(Signal::UNKNOWN);
            agent.outcomes.iter().map(Signal::as_str).chain(unknown).collect()
        }
        NodeKind::Command(_) => vec![Signal::PASSED, Signal::FAILED],
        NodeKind::Human { .. } => node.on.keys().map(Signal::as_str).collect(),
        NodeKind::Terminal(_) => Vec::new(),
    }
}

fn is_signal_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
}

struct NodeCheck<'a> {
    graph: &'a Graph,
    id: &'a NodeId,
    node: &'a Node,
    problems: &'a mut Vec<Problem>,
}

impl NodeCheck<'_> {
    fn problem(&self, code: &str, keys: &[&str], what: &str) -> Problem {
        let path = [&["nodes", self.id.as_str()], keys].concat();
        coded(code, &path, format!("node `{}` {what}", self.id))
    }

    fn report(&mut self, code: &str, keys: &[&str], what: &str, help: &str) {
        self.problems.push(self.problem(code, keys, what).help(help));
    }

    fn all(mut self) {
        let (id, node) = (self.id.as_str(), self.node);
        for (signal, target) in &node.on {
            let keys = ["on", signal.as_str()];
            self.signal_name(signal, &keys);
            if !self.graph.nodes.contains_key(target) {
                let what = format!("has an edge to `{target}`, which is no node");
                let problem = self.problem("E-edge-to", &keys, &what);
                self.problems.push(self.graph.no_such_node(problem, target.as_str()));
            }
        }
        if node.visits == 0 && !node.is_terminal() {
            self.report(
                "E-budget-zero",
                &["budget"],
                "allows no visits",
                "set `visits` to 1 or more",
            );
        }
        if let Some(prompt) = node.prompt() {
            let kind = if matches!(node.kind, NodeKind::Agent(_)) { "agent" } else { "human" };
            let whose = format!("the prompt of node `{id}`");
            self.graph.check_template(
                prompt,
                &whose,
                &["nodes", id, kind, "prompt"],
                self.problems,
            );
        }
        self.problems.extend(node.sandbox.problems(&["nodes", id]));

        match (&node.kind, node.on.len()) {
            (NodeKind::Agent(agent), _) => self.agent(agent),
            (NodeKind::Command(command), _) => self.command(command),
            (NodeKind::Human { .. }, 1) | (NodeKind::Terminal(_), 0) | (NodeKind::Clone(_), _) => {}
            (NodeKind::Human { .. }, 0) => {
                self.report("E-human-no-edge", &[], "has no edge", "add `on: { done: NODE }`");
            }
            (NodeKind::Human { .. }, _) => {
                let help = "an answer takes the one edge; let an agent choose from there";
                self.report("E-human-multi-edge", &["on"], "has several edges", help);
            }
            (NodeKind::Terminal(_), _) => {
                self.report(
                    "E-terminal-edge",
                    &["on"],
                    "is a terminal with an edge",
                    "remove `on`",
                );
            }
        }
    }

    fn signal_name(&mut self, signal: &Signal, keys: &[&str]) {
        if !is_signal_name(signal.as_str()) {
            let help = "start with a-z, and go on with a-z, 0-9 or `_`";
            self.report("E-bad-signal-name", keys, &format!("has the signal `{signal}`"), help);
        }
    }

    fn agent(&mut self, agent: &Agent) {
        let edges = &self.node.on;
        let keys = ["agent", "may_propose"];
        for outcome in &agent.outcomes {
            let reserved = format!("may propose `{outcome}`, which is reserved");
            match outcome.as_str() {
                Signal::DONE => self.report("E-done-reserved", &keys, &reserved, "rename it"),
                Signal::UNKNOWN => self.report("E-unknown-reserved", &keys, &reserved, "rename it"),
                _ if edges.contains_key(outcome) => {}
                _ => {
                    self.signal_name(outcome, &keys);
                    let what = format!("may propose `{outcome}`, which has no edge");
                    self.report("E-proposal-no-edge", &keys, &what, "add it under `on`");
                }
            }
        }
        for signal in edges.keys().filter(|signal| !agent.outcomes.contains(signal)) {
            let keys = ["on", signal.as_str()];
            match signal.as_str() {
                Signal::DONE if !agent.outcomes.is_empty() => {
                    let help = "an agent that gives verdicts never gives `done`";
                    self.report("E-mixed-done-and-proposals", &keys, "has a `done` edge", help);
                }
                Signal::DONE | Signal::UNKNOWN => {}
                _ => {
                    let what = format!("has an edge for `{signal}`, which it may not propose");
                    self.report("E-edge-not-proposable", &keys, &what, "add it to `may_propose`");
                }
            }
        }
        if agent.outcomes.is_empty() && !edges.contains_key(Signal::DONE) {
            let help = "add `on: { done: NODE }`, or list verdicts in `may_propose`";
            self.report("E-agent-no-edge", &[], "has nowhere to go when it is done", help);
        }
    }

    fn command(&mut self, command: &Command) {
        let node = self.node;
        for signal in node.on.keys().filter(|signal| !signals(node).contains(&signal.as_str())) {
            let what = format!("has an edge for `{signal}`");
            let help = "a command gives `passed` or `failed`";
            self.report("E-gate-signal", &["on", signal.as_str()], &what, help);
        }
        if command.steps.is_empty() || command.steps.iter().any(|step| step.argv.is_empty()) {
            self.report("E-command-empty", &["command"], "has an empty command", "name a program");
        }
        if command.steps.len() > MAX_STEPS {
            let what = format!("has more than {MAX_STEPS} steps");
            self.report("E-command-steps", &["command"], &what, "put them in a script");
        }
    }
}
