//! One process of an agent. Its stdout goes in. Typed events, its stdin and a summary come out.

use std::collections::VecDeque;

use hexfleet_kernel::Timestamp;
use hexfleet_kernel::config::{Worker, WorkerKind};
use hexfleet_kernel::spend::{Tokens, Usage};
use serde_json::Value;

use super::lines::JsonLines;
use super::{Refusal, descriptor};
use crate::shim::frame::Input;

/// Models' names come from the agent's output, so their number needs a bound.
const MAX_MODELS: usize = 32;

/// Call [`Self::handle_output`] with each piece of stdout, and [`Self::finish`] once the process has ended.
pub(crate) struct Session {
    given: Given,
    lines: JsonLines,
    /// What is yet to be written to stdin. More may be added while the process runs.
    pub(crate) input: VecDeque<Input>,
    pub(crate) summary: Summary,
}

/// What a parser has to know that the stream does not say.
#[derive(Default)]
pub(crate) struct Given {
    pub(crate) worker: Worker,
    /// Whether the turn carries a conversation on.
    pub(crate) is_resumed: bool,
    pub(crate) zone: Zone,
}

/// The time zone in which a CLI gives times.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Zone {
    #[default]
    Utc,
    OfThisMachine,
    Unknown,
}

#[derive(Debug)]
pub(crate) enum Event<'a> {
    /// The agent's own words.
    Said(&'a str),
    /// What the agent or its CLI is doing, in a line for a person who watches.
    Activity(&'a str),
    /// A CLI may repeat this for one call, until the call has ended.
    ToolBegan {
        id: &'a str,
        tool: &'a str,
        input: &'a Value,
    },
    ToolEnded {
        id: &'a str,
        failed: bool,
        output: &'a Value,
    },
}

/// Where a parser puts events. One that lacks its text or its id is left out.
pub(super) struct Events<'a>(&'a mut dyn FnMut(Event<'_>));

/// What a turn's stdout has said so far.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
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
    /// Whether the CLI's closing event came.
    pub(crate) ended: bool,
    /// Whether stdout stopped in the middle of a JSON value.
    pub(crate) is_torn: bool,
    pub(crate) conversation: Option<String>,
    pub(crate) usage: Vec<Usage>,
    /// From a CLI that counts the whole conversation rather than the turn.
    pub(crate) running_total: Option<Tokens>,
    /// The tokens of the latest exchange with the model.
    pub(crate) context_used: Option<u64>,
    /// How many tokens the model takes.
    pub(crate) context_limit: Option<u64>,
    pub(crate) cli_version: Option<String>,
}

impl Session {
    pub(crate) fn new(given: Given) -> Self {
        Self {
            given,
            lines: JsonLines::default(),
            input: VecDeque::new(),
            summary: Summary::default(),
        }
    }

    /// Returns whether `bytes` completed a line of JSON.
    pub(crate) fn handle_output(&mut self, bytes: &[u8], mut take: impl FnMut(Event<'_>)) -> bool {
        let agent = descriptor(self.given.worker.kind);
        let mut has_read = false;
        if (agent.prints_json)(&self.given.worker) {
            self.lines.push(bytes, |line| {
                has_read = true;
                (agent.read)(line, &self.given, &mut self.summary, &mut Events(&mut take));
            });
        }
        has_read
    }

    pub(crate) fn finish(self) -> Summary {
        let Self { given, lines, mut summary, .. } = self;
        let read = descriptor(given.worker.kind).read;
        summary.is_torn =
            lines.finish(|line| read(line, &given, &mut summary, &mut Events(&mut |_| ())));
        summary
    }
}

impl Given {
    pub(super) fn of(kind: WorkerKind) -> Self {
        Self { worker: Worker { kind, ..Worker::default() }, ..Self::default() }
    }
}

impl Events<'_> {
    pub(super) fn said(&mut self, words: Option<&str>) {
        words.map(Event::Said).into_iter().for_each(&mut self.0);
    }

    pub(super) fn activity(&mut self, line: Option<&str>) {
        line.map(Event::Activity).into_iter().for_each(&mut self.0);
    }

    /// Tells of a call by the tool's name, with the one argument that says most.
    pub(super) fn tool_activity(&mut self, tool: Option<&str>, input: &Value) {
        let Some(tool) = tool else { return };
        let keys =
            ["command", "file_path", "filePath", "pattern", "path", "query", "url", "description"];
        let line = match keys.iter().find_map(|key| Some((*key, input[key].as_str()?))) {
            Some(("command", command)) => format!("$ {command}"),
            Some((_, argument)) => format!("{tool} {argument}"),
            None => tool.to_owned(),
        };
        self.0(Event::Activity(&line));
    }

    pub(super) fn tool_began(&mut self, id: &Value, tool: &Value, input: &Value) {
        if let (Some(id), Some(tool)) = (id.as_str(), tool.as_str()) {
            self.0(Event::ToolBegan { id, tool, input });
        }
    }

    pub(super) fn tool_ended(&mut self, id: &Value, failed: bool, output: &Value) {
        if let Some(id) = id.as_str() {
            self.0(Event::ToolEnded { id, failed, output });
        }
    }
}

impl Summary {
    /// Takes note of a retry that the CLI announces. A login that the CLI can renew is refused only once, so a
    /// second refusal is final.
    pub(super) fn retry(&mut self, refusal: Option<Refusal>, said: String, is_slow: bool) {
        let is_refused_again = refusal == Some(Refusal::Credentials) && self.refusal == refusal;
        self.refusal = refusal;
        if is_refused_again || (is_slow && refusal.is_some()) {
            self.error = Some(said);
            self.is_futile = true;
        }
    }

    /// For a CLI that reports each exchange with its model.
    pub(super) fn exchange(&mut self, used: Usage) {
        if used.tokens.sum() > 0 {
            self.context_used = Some(used.tokens.sum());
        }
        self.spend(used);
    }

    /// Keeps one report for each model, however many replies there are.
    pub(super) fn spend(&mut self, used: Usage) {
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

#[cfg(test)]
mod tests {
    use super::super::testing::recording;
    use super::*;

    #[test]
    fn every_cli_tells_where_a_tool_call_begins_and_ends() {
        for &kind in WorkerKind::AGENT_CLIS {
            let (mut began, mut ended) = (Vec::new(), Vec::new());
            let stream = recording(kind, "success");
            Session::new(Given::of(kind)).handle_output(stream.as_bytes(), |event| match event {
                Event::ToolBegan { id, input, .. } => {
                    began.push((id.to_owned(), input.to_string()))
                }
                Event::ToolEnded { id, failed, .. } => ended.push((id.to_owned(), failed)),
                Event::Said(_) | Event::Activity(_) => {}
            });
            assert!(began[0].1.contains("echo hello"), "{kind}");
            assert_eq!(ended, [(began[0].0.clone(), false)], "{kind}");
        }
    }
}
