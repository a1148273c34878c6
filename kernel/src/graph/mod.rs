//! A graph with every default filled in and every check looked up.

mod lower;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::millis;
use crate::source::or_empty;
use crate::{Cap, NodeId, Remote, Sandbox, Signal, Template};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Graph {
    pub name: String,
    pub entry: NodeId,
    pub nodes: BTreeMap<NodeId, Node>,
    pub budget: Budget,
    pub accept: Acceptance,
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
    pub evidence: Option<Evidence>,
    pub sandbox: Sandbox,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Agent(Agent),
    Command(Command),
    Human {
        prompt: Template,
    },
    Terminal(Ending),
    /// No graph file can hold this. It is the one step of [`crate::Plan::cloning`].
    Clone(Remote),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Agent {
    pub role: String,
    pub prompt: Template,
    /// The verdicts that it may give. With none, it ends with `done`.
    pub outcomes: Vec<Signal>,
    pub context: Context,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Command {
    pub steps: Vec<Step>,
    pub mode: Mode,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub label: String,
    pub argv: Vec<String>,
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

impl Graph {
    pub fn agents(&self) -> impl Iterator<Item = (&NodeId, &Agent)> {
        self.nodes.iter().filter_map(|(id, node)| match &node.kind {
            NodeKind::Agent(agent) => Some((id, agent)),
            _ => None,
        })
    }
}

impl Node {
    pub fn prompt(&self) -> Option<&Template> {
        match &self.kind {
            NodeKind::Agent(Agent { prompt, .. }) | NodeKind::Human { prompt } => Some(prompt),
            NodeKind::Command(_) | NodeKind::Terminal(_) | NodeKind::Clone(_) => None,
        }
    }

    /// Whether its visits are attempts, which a runner executes.
    pub fn is_attempted(&self) -> bool {
        matches!(self.kind, NodeKind::Agent(_) | NodeKind::Command(_) | NodeKind::Clone(_))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.kind, NodeKind::Terminal(_))
    }

    /// Whether `signal` stops counting as evidence once the files change.
    pub fn judges_files(&self, signal: &Signal) -> bool {
        match self.evidence {
            Some(evidence) => evidence == Evidence::Tree,
            None => matches!(self.kind, NodeKind::Command(_)) && signal.as_str() == Signal::PASSED,
        }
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
