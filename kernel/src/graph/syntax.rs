//! A graph as users write it.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Acceptance, Context, Ending, Evidence, Mode};
use crate::schema::{EachFile, OneOrList, OutputFile, Word, one_key_of, worker_means_role};
use crate::source::{Words, or_empty};
use crate::{Glob, Join, NodeId, Sandbox, Signal, Template, Usd};

const KINDS: &[&str] = &["agent", "command", "human", "spawn", "terminal"];
const COMMANDS: &[&str] = &["run", "check"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "hexfleet graph")]
pub(crate) struct GraphFile {
    #[schemars(range(min = 1, max = 1))]
    pub(super) version: Option<u32>,
    pub(super) name: String,
    /// One line about the graph, for `list`.
    pub(super) description: Option<String>,
    /// A sample prompt, for `list`.
    pub(super) example: Option<String>,
    /// The node to start at.
    pub(super) entry: NodeId,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) defaults: Defaults,
    #[serde(deserialize_with = "or_empty")]
    pub(super) nodes: BTreeMap<NodeId, NodeFile>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) accept: Acceptance,
    /// Files that no attempt may change. One that does fails the run, or takes its edge `protected`.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) protect: Vec<Glob>,
    /// The nodes whose results go into the pull request, in order, each under its name.
    pub(super) pull_request: Option<Vec<NodeId>>,
    /// An agent that has one last visit when the work has failed, as for a retrospective.
    pub(super) on_failure: Option<NodeId>,
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(transform = worker_means_role)]
pub(super) struct Defaults {
    #[serde(alias = "worker")]
    pub(super) role: Option<String>,
    pub(super) context: Option<Context>,
    #[serde(deserialize_with = "or_empty")]
    pub(super) budget: RunBudget,
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RunBudget {
    /// Bounds the whole run.
    pub(super) elapsed: Option<Span>,
    /// Bounds each attempt and each wait for a person.
    pub(super) attempt: Option<Span>,
    pub(super) output_tokens: Option<u64>,
    /// Dollars, as the agent CLIs price them.
    #[schemars(with = "Option<Word>")]
    pub(super) usd: Option<Usd>,
    /// Of every kind, cached ones included.
    pub(super) tokens: Option<NonZeroU64>,
    /// How long an agent may print nothing. 0 means for ever.
    pub(super) idle: Option<Span>,
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(transform = one_key_of(KINDS))]
pub(super) struct NodeFile {
    pub(super) agent: Option<AgentFile>,
    pub(super) command: Option<CommandFile>,
    pub(super) human: Option<HumanFile>,
    pub(super) spawn: Option<SpawnFile>,
    pub(super) terminal: Option<Ending>,
    /// The node that each signal leads to.
    #[serde(deserialize_with = "or_empty")]
    pub(super) on: BTreeMap<Signal, NodeId>,
    #[serde(deserialize_with = "or_empty")]
    pub(super) budget: NodeBudget,
    pub(super) evidence: Option<Evidence>,
    #[serde(deserialize_with = "or_empty")]
    pub(super) sandbox: Sandbox,
    /// The same as `agent.mcp`.
    #[serde(deserialize_with = "or_empty")]
    pub(super) mcp: crate::McpServers,
    /// A file in `.hex/` to write its result to.
    pub(super) save: Option<Template>,
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NodeBudget {
    pub(super) visits: Option<u32>,
    /// The failure that makes this many in a row takes the edge `exhausted`.
    pub(super) failures: Option<NonZeroU32>,
    /// Nodes with the same counter add up their `failures`, and a pass does not reset that.
    pub(super) counter: Option<String>,
    /// How many reviews in a row may send the work back. While their findings grow fewer, `visits` is the bound.
    pub(super) rounds: Option<NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = worker_means_role)]
pub(super) struct AgentFile {
    #[serde(deserialize_with = "or_empty")]
    pub(super) prompt: Template,
    #[serde(alias = "worker")]
    pub(super) role: Option<String>,
    /// The verdicts that the agent may give.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) may_propose: Vec<Signal>,
    pub(super) context: Option<Context>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) read_only: bool,
    /// End its prompt with the run's diff so far.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) diff: bool,
    /// Let it end its turn with a question for a person, up to three times in a visit.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) may_ask: bool,
    /// Let it say that its task is blocked, or with an edge `already_done` that there is nothing to do.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) may_stop: bool,
    /// Other agents are to work from its message, so prompts do not mark that as mere data.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) instructs: bool,
    /// The name of a check in config, whose failure the agent is told of before its attempt ends.
    pub(super) stop_check: Option<String>,
    /// MCP servers by name, on top of its role's.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) mcp: crate::McpServers,
    /// `units`, `findings`, `closeout`, or a JSON Schema.
    #[schemars(with = "Option<OutputFile>")]
    pub(super) output: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = one_key_of(COMMANDS))]
pub(super) struct CommandFile {
    /// An argv, or a list of them.
    #[schemars(with = "Option<Vec<OneOrList>>")]
    pub(super) run: Option<Words>,
    /// The name of a check in config, or a list of names.
    #[schemars(with = "Option<OneOrList>")]
    pub(super) check: Option<Words>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) mode: Mode,
    /// A folder of patches to try each step against. `check: "*"` then means every check in config.
    pub(super) mutants: Option<String>,
    /// The files that it adds are part of the run's work, as those of a generator or a codemod are.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) edits: bool,
    /// The command node at which new tests failed. This one fails if they no longer demand the work.
    pub(super) keeps_tests_of: Option<NodeId>,
    /// `units`, `findings`, `closeout`, or a JSON Schema.
    #[schemars(with = "Option<OutputFile>")]
    pub(super) output: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HumanFile {
    #[serde(deserialize_with = "or_empty")]
    pub(super) prompt: Template,
    /// The choices that an answer may pick from, each with an edge.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) outcomes: Vec<Signal>,
    /// How long to wait, whatever the graph's other bounds. An edge `timeout` is taken then.
    pub(super) timeout: Option<Span>,
    /// Ask only where agents' questions wait for an answer. Elsewhere the run fails before this node.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) if_attended: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SpawnFile {
    /// For units that name none.
    pub(super) graph: String,
    /// The others that a unit may name.
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) graphs: Vec<String>,
    /// A node with `output: units`, or a list of units. Without it there is one child.
    #[schemars(with = "Option<EachFile>")]
    pub(super) each: Option<Value>,
    /// Goes before each unit's own. For the one child, it is `{{prompt}}` by default.
    pub(super) prompt: Option<Template>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(super) join: Join,
    /// If false, only the children's results come back.
    pub(super) merge: Option<bool>,
    /// Children at a time.
    pub(super) max: Option<NonZeroU32>,
    /// The name of a check in config. A unit that needs several others starts only if their work passes it together.
    pub(super) wave_check: Option<String>,
}

/// A duration such as `90s` or `1h 30m`.
#[derive(Deserialize, Clone, Copy, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Span(pub(crate) Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match humantime::parse_duration(&text) {
            Ok(span) if span.is_zero() || span >= Duration::from_millis(1) => Ok(Self(span)),
            Ok(_) => Err(format!("the duration `{text}` is under 1ms")),
            Err(_) => Err(format!("`{text}` is not a duration with a unit, such as 90s or 1h 30m")),
        }
    }
}
