//! One adapter for each kind of worker: how to start it, and how to read what it prints.

mod claude;
mod codex;
mod command;
#[cfg(test)]
mod fuzz;
mod hooks;
mod lines;
mod narrator;
mod opencode;
mod pi;
pub mod probe;
mod provider;

use std::collections::BTreeMap;
use std::path::Path;

use hexfleet_kernel::{AgentWork, Timestamp, Tokens, Usage, WorkerKind};
use serde_json::Value;

pub(crate) use lines::JsonLines;
pub use narrator::Narrator;
pub(crate) use provider::Refusal;

/// Their names come from the agent's output.
const MAX_MODELS: usize = 32;

/// One prompt, and so one process.
pub(crate) struct Turn<'a> {
    pub(crate) work: &'a AgentWork,
    pub(crate) prompt: &'a str,
    /// The conversation to carry on.
    pub(crate) resume: Option<&'a str>,
    /// A container confines the agent, so its own sandbox and approvals are bypassed.
    pub(crate) confined: bool,
    /// What the process will find in its environment, of the variables that adapters care about.
    pub(crate) env: &'a BTreeMap<String, String>,
    pub(crate) result_file: &'a str,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Invocation {
    pub(crate) argv: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) stdin: String,
}

/// What a turn's stdout has said so far.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Transcript {
    /// Given, and not read: whether the turn carries a conversation on.
    pub(crate) is_resumed: bool,
    /// Given too.
    pub(crate) zone: Zone,
    pub(crate) message: Option<String>,
    /// The CLI's own word that the turn failed.
    pub(crate) error: Option<String>,
    /// What `error` means, if it is the provider's doing.
    pub(crate) refusal: Option<Refusal>,
    pub(crate) resets_at: Option<Timestamp>,
    /// The CLI is retrying an `error` that is not worth holding a slot for.
    pub(crate) is_futile: bool,
    /// How many closing events came, from a CLI that may give several.
    pub(crate) results: usize,
    /// Whether its closing event came.
    pub(crate) ended: bool,
    pub(crate) conversation: Option<String>,
    pub(crate) usage: Vec<Usage>,
    /// From a CLI that counts the whole conversation rather than the turn.
    pub(crate) running_total: Option<Tokens>,
    pub(crate) context: Context,
    /// The CLI's own.
    pub(crate) version: Option<String>,
}

/// As far as the CLI says: the tokens of its latest exchange, and how many its model takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Context {
    pub(crate) used: Option<u64>,
    pub(crate) limit: Option<u64>,
}

/// A text that marks a line of a CLI's record, and how to read that line.
type ContextLine = (&'static str, fn(&Value) -> Context);

/// The time zone in which a CLI gives times.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Zone {
    #[default]
    Utc,
    OfThisMachine,
    Unknown,
}

pub(crate) enum ToolUse<'a> {
    Began { id: &'a str, tool: &'a str, input: &'a Value },
    Ended { id: &'a str, failed: bool, output: &'a Value },
}

impl<'a> ToolUse<'a> {
    fn began(id: &'a Value, tool: &'a Value, input: &'a Value) -> Option<Self> {
        Some(Self::Began { id: id.as_str()?, tool: tool.as_str()?, input })
    }

    fn ended(id: &'a Value, failed: bool, output: &'a Value) -> Option<Self> {
        Some(Self::Ended { id: id.as_str()?, failed, output })
    }
}

/// Where a CLI records its conversations.
pub(crate) enum Records {
    Files {
        /// Its folder in HOME, and the variable that can move it.
        folder: &'static str,
        variable: &'static str,
        subfolder: &'static str,
        /// Whether a path in the subfolder belongs to a conversation. Nothing else may travel.
        belongs: fn(&Path, &str) -> bool,
    },
    /// In a database that also holds logins. These shell commands copy the conversation `$1` to the
    /// file `$2`, and back.
    Database { export: &'static str, import: &'static str },
}

pub(crate) trait Adapter: Sync {
    /// An error says why this turn cannot start.
    fn invocation(&self, turn: &Turn<'_>) -> Result<Invocation, String>;

    fn reads_json(&self, _work: &AgentWork) -> bool {
        true
    }

    /// Takes in one line of stdout.
    fn read(&self, work: &AgentWork, line: &Value, transcript: &mut Transcript);

    /// Whether nothing follows its closing event, so that it should then exit at once.
    fn ends_for_good(&self) -> bool {
        true
    }

    /// What a line of stdout shows the agent doing, for a person who watches.
    fn narrate(&self, _line: &Value) -> Vec<String> {
        Vec::new()
    }

    /// The calls of tools that a line of stdout begins or ends.
    fn tool_uses<'a>(&self, _line: &'a Value) -> Vec<ToolUse<'a>> {
        Vec::new()
    }

    /// Variables, besides credentials, that the CLI gets if the runner offers them.
    fn settings(&self) -> &'static [&'static str] {
        &[]
    }

    /// For a CLI whose stdout does not say how full its context is.
    fn context_in_record(&self) -> Option<ContextLine> {
        None
    }

    /// Absent for a worker that has no conversations.
    fn records(&self) -> Option<Records> {
        None
    }
}

pub(crate) fn for_kind(kind: WorkerKind) -> &'static dyn Adapter {
    match kind {
        WorkerKind::Command => &command::CommandWorker,
        WorkerKind::Claude => &claude::Claude,
        WorkerKind::Codex => &codex::Codex,
        WorkerKind::Pi => &pi::Pi,
        WorkerKind::Opencode => &opencode::Opencode,
    }
}

/// The variables that a worker of this kind gets, if they are on offer.
pub fn variables_of(kind: WorkerKind) -> impl Iterator<Item = &'static str> {
    kind.credentials().iter().chain(for_kind(kind).settings()).copied()
}

impl Transcript {
    /// Takes note of a retry that the CLI announces. A login that it renews fails only once.
    fn retry(&mut self, refusal: Option<Refusal>, said: String, is_slow: bool) {
        let is_refused_again = refusal == Some(Refusal::Credentials) && self.refusal == refusal;
        self.refusal = refusal;
        if is_refused_again || (is_slow && refusal.is_some()) {
            (self.error, self.is_futile) = (Some(said), true);
        }
    }

    /// For a CLI that reports each exchange with its model.
    fn exchange(&mut self, used: Usage) {
        self.context.used =
            Some(used.tokens.sum()).filter(|&tokens| tokens > 0).or(self.context.used);
        self.spend(used);
    }

    /// Keeps one report for each model, however many replies there are.
    fn spend(&mut self, used: Usage) {
        let same = |known: &&mut Usage| {
            known.model == used.model
                && known.cost_micro_usd.is_some() == used.cost_micro_usd.is_some()
        };
        if let Some(known) = self.usage.iter_mut().find(same) {
            known.tokens = known.tokens.plus(used.tokens);
            known.cost_micro_usd =
                known.cost_micro_usd.zip(used.cost_micro_usd).map(|(a, b)| a.saturating_add(b));
        } else if used.tokens.sum() > 0 && self.usage.len() < MAX_MODELS {
            self.usage.push(used);
        }
    }
}

impl Invocation {
    /// Agent CLIs run a prompt that starts with a slash as one of their own commands.
    fn prompting(turn: &Turn<'_>) -> Self {
        let guard =
            if turn.prompt.trim_start().starts_with('/') { "Your instructions:\n\n" } else { "" };
        Self { stdin: format!("{guard}{}", turn.prompt), ..Self::default() }
    }

    fn args<'a>(&mut self, args: impl IntoIterator<Item = &'a str>) -> &mut Self {
        self.argv.extend(args.into_iter().map(str::to_owned));
        self
    }

    /// Joined by `=`, so that no value can be taken for a flag.
    fn option(&mut self, flag: &str, value: Option<&str>) -> &mut Self {
        self.argv.extend(value.map(|value| format!("{flag}={value}")));
        self
    }

    fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// A tool's name, with the one argument that says most.
fn tool_call(tool: &str, input: &Value) -> String {
    let keys =
        ["command", "file_path", "filePath", "pattern", "path", "query", "url", "description"];
    match keys.iter().find_map(|key| Some((*key, input[key].as_str()?))) {
        Some(("command", command)) => format!("$ {command}"),
        Some((_, argument)) => format!("{tool} {argument}"),
        None => tool.to_owned(),
    }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn micro_usd(dollars: &Value) -> Option<u64> {
    dollars.as_f64().map(|dollars| (dollars * 1e6).round() as u64)
}

#[cfg(test)]
mod testing {
    use hexfleet_kernel::Worker;

    use super::*;

    pub(super) fn work(worker: Worker) -> AgentWork {
        AgentWork {
            worker,
            effort: Some("high".to_owned()),
            read_only: false,
            prompt: String::new(),
            outcomes: Vec::new(),
            keep_conversation: false,
            conversation: None,
            idle: None,
            output: None,
            trust: None,
            context_limit: None,
            diff_from: None,
            stop_check: None,
        }
    }

    pub(super) fn turn<'a>(
        work: &'a AgentWork,
        prompt: &'a str,
        env: &'a BTreeMap<String, String>,
    ) -> Turn<'a> {
        Turn { work, prompt, resume: None, confined: true, env, result_file: "/result" }
    }

    /// What the real CLI printed.
    pub(super) fn recording(kind: WorkerKind, case: &str) -> String {
        fs_err::read_to_string(format!(
            "{}/../tests/transcripts/{kind}/{case}.jsonl",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    }

    /// Reads a recording in pieces that ignore its lines.
    pub(super) fn replay(kind: WorkerKind, case: &str) -> Transcript {
        let (adapter, work) = (for_kind(kind), work(Worker { kind, ..Worker::default() }));
        let (mut lines, mut transcript) = (JsonLines::default(), Transcript::default());
        for piece in recording(kind, case).as_bytes().chunks(100) {
            lines.push(piece, |line| adapter.read(&work, line, &mut transcript));
        }
        transcript
    }
}

#[cfg(test)]
mod tests {
    use super::testing::recording;
    use super::*;

    #[test]
    fn every_cli_tells_where_a_tool_call_begins_and_ends() {
        for kind in [WorkerKind::Claude, WorkerKind::Codex, WorkerKind::Pi, WorkerKind::Opencode] {
            let (mut began, mut ended) = (Vec::new(), Vec::new());
            JsonLines::default().push(recording(kind, "success").as_bytes(), |line| {
                for used in for_kind(kind).tool_uses(line) {
                    match used {
                        ToolUse::Began { id, input, .. } => {
                            began.push((id.to_owned(), input.to_string()))
                        }
                        ToolUse::Ended { id, failed, .. } => ended.push((id.to_owned(), failed)),
                    }
                }
            });
            assert!(began[0].1.contains("echo hello"), "{kind}");
            assert_eq!(ended, [(began[0].0.clone(), false)], "{kind}");
        }
    }
}
