//! A graph with every default filled in and every check looked up.

pub(crate) mod lower;
mod node_rules;
pub(crate) mod syntax;
pub(crate) mod template;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::template::Template;
use crate::ids::millis;
use crate::source::or_empty;
use crate::{Cap, Each, Glob, NodeId, Output, Remote, Sandbox, Signal, Spawn};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Graph {
    pub name: String,
    pub entry: NodeId,
    pub nodes: BTreeMap<NodeId, Node>,
    pub budget: Budget,
    pub accept: Acceptance,
    /// The files that no attempt may change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<Glob>,
    /// The nodes whose results go into a pull request. Absent if the graph does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<Vec<NodeId>>,
    /// The agent that has one last visit when the work has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<NodeId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    #[serde(rename = "elapsed_ms", with = "millis::optional")]
    #[schemars(with = "Option<u64>")]
    pub elapsed: Option<Duration>,
    #[serde(rename = "attempt_ms", with = "millis")]
    #[schemars(with = "u64")]
    pub attempt: Duration,
    pub output_tokens: Option<u64>,
    #[serde(default, rename = "idle_ms", with = "millis::optional")]
    #[schemars(with = "Option<u64>")]
    pub idle: Option<Duration>,
    /// How often a followed pull request is repaired before a person is asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repairs: Option<u32>,
    /// How long it is followed.
    #[serde(
        default,
        rename = "follow_ms",
        with = "millis::optional",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<u64>")]
    pub follow: Option<Duration>,
    #[serde(flatten)]
    pub spend: Cap,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Acceptance {
    /// The signals that a success needs, each written `node.signal`.
    #[serde(deserialize_with = "or_empty")]
    pub require: Vec<Requirement>,
    /// Where to go when one is missing. Without it, the run fails.
    pub on_unmet: Option<NodeId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Requirement {
    pub node: NodeId,
    pub signal: Signal,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    #[serde(flatten)]
    pub kind: NodeKind,
    pub on: BTreeMap<Signal, NodeId>,
    pub visits: u32,
    /// How many failures in a row lead to its edge `exhausted`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failures: Option<u32>,
    /// The name under which it counts those failures together with other nodes, over the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<String>,
    /// How many reviews it gives, unless its blocking findings grow fewer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rounds: Option<u32>,
    pub evidence: Option<Evidence>,
    pub sandbox: Sandbox,
    /// Where in `.hex/` its result is written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save: Option<Template>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Agent(Agent),
    Command(Command),
    Human(Human),
    Spawn(Spawn),
    Terminal(Ending),
    /// No graph file can hold this. It is the one step of [`crate::Plan::cloning`].
    Clone(Remote),
    /// The first step of a delivery. No graph file can hold this or `Publish`, which is the last.
    Commit,
    Publish,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Agent {
    pub role: String,
    pub prompt: Template,
    /// The verdicts that it may give. With none, it ends with `done`.
    pub outcomes: Vec<Signal>,
    pub context: Context,
    pub read_only: bool,
    /// Its prompt ends with the run's diff so far.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub diff: bool,
    /// It may end its turn with a question for a person.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_ask: bool,
    /// It may say that its task is blocked, or was done already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_stop: bool,
    /// Other agents are to work from its message.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub instructs: bool,
    /// The argv of a check that runs before its attempt may end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_check: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: crate::McpServers,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Human {
    pub prompt: Template,
    /// The choices, if the person has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outcomes: Vec<Signal>,
    /// Takes the place of the graph's bounds on time.
    #[serde(
        default,
        rename = "timeout_ms",
        with = "millis::optional",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<u64>")]
    pub timeout: Option<Duration>,
    /// The outcome that was chosen before the run began, so that nobody is asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Signal>,
    /// It is entered only in a run whose questions wait for an answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub if_attended: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Command {
    pub steps: Vec<Step>,
    pub mode: Mode,
    /// A folder of patches. Each step is then run against the files, and against each of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mutants: Option<String>,
    /// The files that it adds are work, as a generator's are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub edits: bool,
    /// The command node at which the run's new tests failed. They must still demand the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeps_tests_of: Option<NodeId>,
    /// Read from the stdout of its last step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub label: String,
    pub argv: Vec<String>,
    /// The name of the check in config that it runs, if any. Absent in what earlier releases stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Context {
    #[default]
    Fresh,
    /// Later visits carry on the node's conversation.
    Continue,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Stops at the first step that fails.
    #[default]
    Ordered,
    Parallel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Succeeded,
    Failed,
}

/// How long a node's signal counts for acceptance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// While the files are those that it judged.
    Tree,
    /// Whatever happens to the files.
    Once,
}

impl Default for Budget {
    fn default() -> Self {
        let attempt = Duration::from_secs(30 * 60);
        Self {
            elapsed: None,
            attempt,
            output_tokens: None,
            idle: None,
            repairs: None,
            follow: None,
            spend: Cap::default(),
        }
    }
}

impl Graph {
    /// A graph with the default bounds, which requires and protects nothing.
    pub(crate) fn new(name: &str, entry: NodeId, nodes: BTreeMap<NodeId, Node>) -> Self {
        Self {
            name: name.to_owned(),
            entry,
            nodes,
            budget: Budget::default(),
            accept: Acceptance::default(),
            protect: Vec::new(),
            pull_request: None,
            on_failure: None,
        }
    }

    /// Whether `id` is a command node whose `passed` acceptance needs.
    pub(crate) fn is_required_check(&self, id: &NodeId) -> bool {
        matches!(self.nodes[id].kind, NodeKind::Command(_))
            && self
                .accept
                .require
                .contains(&Requirement { node: id.clone(), signal: Signal::PASSED.into() })
    }

    pub fn spawns(&self) -> impl Iterator<Item = (&NodeId, &Spawn)> {
        self.nodes.iter().filter_map(|(id, node)| {
            if let NodeKind::Spawn(spawn) = &node.kind { Some((id, spawn)) } else { None }
        })
    }

    /// The spawns that hand out the units of `planner`.
    pub(crate) fn spawns_of(&self, planner: &NodeId) -> impl Iterator<Item = &Spawn> {
        let spawns = self.spawns().map(|(_, spawn)| spawn);
        spawns.filter(move |spawn| matches!(&spawn.each, Each::Node(node) if node == planner))
    }

    /// The nodes that can be reached, from the entry outwards.
    pub fn in_order(&self) -> Vec<&NodeId> {
        let mut seen = BTreeSet::new();
        let mut order = Vec::new();
        let mut pending = VecDeque::from([&self.entry]);
        while let Some(id) = pending.pop_front() {
            if let Some(node) = self.nodes.get(id)
                && seen.insert(id)
            {
                order.push(id);
                pending.extend(self.ways_on(node));
            }
        }
        order
    }

    /// Every node that can follow `node`.
    pub fn ways_on<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a NodeId> {
        let delivery = if node.is_success() { self.delivery_node() } else { None };
        let delivers = self.delivery_node().is_some_and(|id| std::ptr::eq(&self.nodes[id], node));
        let following = if delivers { self.follow_node() } else { None };
        node.on.values().chain(self.unmet_from(node)).chain(delivery).chain(following)
    }

    /// Where `node` leads if evidence is missing.
    pub fn unmet_from(&self, node: &Node) -> Option<&NodeId> {
        if node.is_success() { self.accept.on_unmet.as_ref() } else { None }
    }

    /// Has the human node `id` take `outcome` without asking.
    pub(crate) fn answer(&mut self, id: &NodeId, outcome: &Signal) -> Result<(), String> {
        let Some(Node { kind: NodeKind::Human(human), on, .. }) = self.nodes.get_mut(id) else {
            return Err(format!("`{id}` is no human node of {}", self.name));
        };
        if !on.contains_key(outcome) {
            let help = crate::text::suggestion(outcome.as_str(), on.keys().map(Signal::as_str))
                .unwrap_or_default();
            return Err(format!("`{id}` has no outcome `{outcome}`; {help}"));
        }
        human.answer = Some(outcome.clone());
        Ok(())
    }

    /// Gives `role` to every agent that has the role of the graph's first agent.
    pub(crate) fn recast_first_role(&mut self, role: &str) {
        let role_of = |id: &NodeId| Some(self.nodes[id].agent()?.role.clone());
        let first = self.in_order().into_iter().find_map(role_of);
        for node in self.nodes.values_mut() {
            if let NodeKind::Agent(agent) = &mut node.kind
                && Some(&agent.role) == first.as_ref()
            {
                agent.role = role.to_owned();
            }
        }
    }

    pub fn agents(&self) -> impl Iterator<Item = (&NodeId, &Agent)> {
        self.nodes.iter().filter_map(|(id, node)| Some((id, node.agent()?)))
    }
}

impl Node {
    /// With one visit, and no edge.
    pub fn of(kind: NodeKind) -> Self {
        Self {
            kind,
            on: BTreeMap::new(),
            visits: 1,
            failures: None,
            counter: None,
            rounds: None,
            evidence: None,
            sandbox: Sandbox::default(),
            save: None,
        }
    }

    /// Whether its attempts run in a sandbox.
    pub fn is_sandboxed(&self) -> bool {
        matches!(self.kind, NodeKind::Agent(_) | NodeKind::Command(_))
    }

    pub(crate) fn agent(&self) -> Option<&Agent> {
        if let NodeKind::Agent(agent) = &self.kind { Some(agent) } else { None }
    }

    pub fn prompt(&self) -> Option<&Template> {
        match &self.kind {
            NodeKind::Agent(Agent { prompt, .. })
            | NodeKind::Human(Human { prompt, .. })
            | NodeKind::Spawn(Spawn { prompt, .. }) => Some(prompt),
            NodeKind::Command(_)
            | NodeKind::Terminal(_)
            | NodeKind::Clone(_)
            | NodeKind::Commit
            | NodeKind::Publish => None,
        }
    }

    /// Its prompt, and those of the units that it lists.
    pub(crate) fn templates(&self) -> impl Iterator<Item = Template> {
        let listed = if let NodeKind::Spawn(spawn) = &self.kind { spawn.listed() } else { &[] };
        let of_units = listed.iter().map(|unit| unit.prompt.clone().into());
        self.prompt().cloned().into_iter().chain(of_units)
    }

    pub fn output(&self) -> Option<&Output> {
        if let NodeKind::Command(command) = &self.kind {
            return command.output.as_ref();
        }
        self.agent()?.output.as_ref()
    }

    /// Whether it is an agent whose findings alone make it give `passed` or `failed`.
    pub(crate) fn is_review_gate(&self) -> bool {
        let only_finds =
            |agent: &Agent| agent.output == Some(Output::Findings) && agent.outcomes.is_empty();
        self.agent().is_some_and(only_finds) && !self.on.contains_key(Signal::DONE)
    }

    /// Whether it is an agent whose findings choose its signal.
    pub(crate) fn is_decided_by_findings(&self) -> bool {
        self.is_review_gate()
            || (self.output() == Some(&Output::Findings)
                && self.agent().is_some_and(Agent::reviews))
    }

    /// Whether its visits are attempts, which a runner executes.
    pub fn is_attempted(&self) -> bool {
        self.is_sandboxed()
            || matches!(self.kind, NodeKind::Clone(_) | NodeKind::Commit | NodeKind::Publish)
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.kind, NodeKind::Terminal(_))
    }

    pub(crate) fn is_success(&self) -> bool {
        self.kind == NodeKind::Terminal(Ending::Succeeded)
    }

    /// Whether `signal` stops counting as evidence once the files change.
    pub(crate) fn judges_files(&self, signal: &Signal) -> bool {
        match self.evidence {
            Some(evidence) => evidence == Evidence::Tree,
            None => {
                let only_judges = matches!(
                    self.kind,
                    NodeKind::Command(_) | NodeKind::Spawn(Spawn { merge: false, .. })
                );
                (only_judges || self.is_review_gate()) && signal.as_str() == Signal::PASSED
            }
        }
    }
}

impl NodeKind {
    /// What a graph calls it.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Agent(_) => "agent",
            Self::Command(_) => "command",
            Self::Human(_) => "human",
            Self::Spawn(_) => "spawn",
            Self::Terminal(_) => "terminal",
            Self::Clone(_) => "clone",
            Self::Commit => "commit",
            Self::Publish => "publish",
        }
    }
}

impl Agent {
    /// Whether its verdicts are exactly those of a review.
    pub(crate) fn reviews(&self) -> bool {
        let may = |verdict: &str| self.outcomes.iter().any(|own| own.as_str() == verdict);
        self.outcomes.len() == 2 && may(Signal::APPROVED) && may(Signal::CHANGES_REQUESTED)
    }
}

impl Command {
    /// It runs `steps` in order, and does nothing else.
    pub fn of(steps: Vec<Step>) -> Self {
        Self {
            steps,
            mode: Mode::Ordered,
            mutants: None,
            edits: false,
            keeps_tests_of: None,
            output: None,
        }
    }
}

impl Step {
    /// As a person or an agent would type it.
    pub fn command_line(&self) -> String {
        shlex::try_join(self.argv.iter().map(String::as_str)).unwrap_or_default()
    }
}

impl Human {
    /// The edges of `node` that an answer can take.
    pub(crate) fn choices<'a>(&self, node: &'a Node) -> impl Iterator<Item = &'a Signal> + use<'a> {
        let is_timed = self.timeout.is_some();
        node.on.keys().filter(move |signal| !is_timed || signal.as_str() != Signal::TIMEOUT)
    }
}

impl TryFrom<String> for Requirement {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (node, signal) = text.split_once('.').ok_or_else(|| {
            format!("the requirement `{text}` needs the form node.signal, such as test.passed")
        })?;
        Ok(Self { node: node.into(), signal: signal.into() })
    }
}

impl From<Requirement> for String {
    fn from(requirement: Requirement) -> Self {
        requirement.to_string()
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.node, self.signal)
    }
}
