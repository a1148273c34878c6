//! What comes of reading an agent: steps for its transcript, and text for its stdin.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hexfleet_protocol::transcript::StepKind;
use serde_json::Value;

use crate::edits::{self, Edit};

/// An agent's output is not trusted to end the calls that it begins.
pub(crate) const MAX_OPEN_CALLS: usize = 256;
/// Ids and names are kept while a call is open.
pub(crate) const MAX_NAME_BYTES: usize = 512;

/// A step of the transcript, as yet unmasked and whole.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub subagent: Option<String>,
    pub kind: StepKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    Text(String),
    /// Closes stdin, after all earlier text.
    End,
}

/// Where a parser puts events. One that lacks its text or its id is left out.
#[derive(Default)]
pub(crate) struct Events {
    pub(crate) steps: Vec<Event>,
    pub(crate) input: VecDeque<Input>,
    /// How many messages have been put into `input`.
    pub(crate) sent: usize,
    /// Whose steps the current line has.
    pub(crate) subagent: Option<String>,
    /// Paths in it are shown without it.
    pub(crate) folder: String,
    open: BTreeMap<String, OpenCall>,
    denied: BTreeSet<String>,
}

struct OpenCall {
    tool: String,
    /// What it will have done, if it succeeds.
    edits: Vec<Edit>,
}

impl Events {
    pub(crate) fn push(&mut self, kind: StepKind) {
        self.steps.push(Event { subagent: self.subagent.clone(), kind });
    }

    /// Writes one line of JSON to the agent.
    pub(crate) fn send(&mut self, message: &Value) {
        self.sent += 1;
        self.input.push_back(Input::Text(format!("{message}\n")));
    }

    pub(crate) fn close_input(&mut self) {
        self.input.push_back(Input::End);
    }

    fn words(&mut self, words: Option<&str>, step: fn(String) -> StepKind) {
        if let Some(words) = words.filter(|words| !words.trim().is_empty()) {
            self.push(step(words.to_owned()));
        }
    }

    pub(crate) fn said(&mut self, words: Option<&str>) {
        self.words(words, |text| StepKind::Message { text });
    }

    pub(crate) fn reasoned(&mut self, words: Option<&str>) {
        self.words(words, |text| StepKind::Reasoning { text });
    }

    pub(crate) fn notice(&mut self, words: Option<&str>) {
        self.words(words, |text| StepKind::Notice { text });
    }

    pub(crate) fn subagent_began(&mut self, id: Option<&str>, task: Option<&str>) {
        if let Some(id) = id {
            self.push(StepKind::Subagent {
                id: id.to_owned(),
                task: task.unwrap_or_default().to_owned(),
            });
        }
    }

    /// An agent may repeat this for one call, until the call has ended.
    pub(crate) fn tool_began(&mut self, id: Option<&str>, tool: Option<&str>, input: &Value) {
        let Some((id, tool)) = id.zip(tool).filter(|(id, _)| !self.open.contains_key(*id)) else {
            return;
        };
        if self.open.len() < MAX_OPEN_CALLS && id.len().max(tool.len()) <= MAX_NAME_BYTES {
            let call = OpenCall { tool: tool.to_owned(), edits: edits::proposed_in(tool, input) };
            self.open.insert(id.to_owned(), call);
        }
        self.push(StepKind::ToolCall {
            id: id.to_owned(),
            tool: tool.to_owned(),
            input: input.clone(),
        });
    }

    /// Replaces what the call's input has suggested by the agent's own account of its edits.
    pub(crate) fn tool_edits(&mut self, id: Option<&str>, edits: Vec<Edit>) {
        if let Some(call) = id.and_then(|id| self.open.get_mut(id)).filter(|_| !edits.is_empty()) {
            call.edits = edits::bounded(edits);
        }
    }

    pub(crate) fn tool_ended(&mut self, id: Option<&str>, failed: bool, output: String) {
        let Some(id) = id else { return };
        let edits = self.open.remove(id).filter(|_| !failed).map(|call| call.edits);
        self.push(StepKind::ToolResult { id: id.to_owned(), failed, output, duration_ms: None });
        for Edit { path, diff } in edits.into_iter().flatten() {
            let inside = path.strip_prefix(&self.folder).and_then(|rest| rest.strip_prefix('/'));
            let path = inside.filter(|_| !self.folder.is_empty()).unwrap_or(&path).to_owned();
            self.push(StepKind::Edit { id: id.to_owned(), path, diff });
        }
    }

    /// An agent may tell of one refusal in several ways. Without `tool`, it is that of the open call `id`.
    pub(crate) fn denied(&mut self, id: Option<&str>, tool: Option<&str>, reason: &str) {
        let Some(id) = id.filter(|id| !self.denied.contains(*id)) else { return };
        if self.denied.len() < MAX_OPEN_CALLS && id.len() <= MAX_NAME_BYTES {
            self.denied.insert(id.to_owned());
        }
        let tool = tool.or(self.open.get(id).map(|call| call.tool.as_str())).unwrap_or("a tool");
        self.push(StepKind::Denial { tool: tool.to_owned(), reason: reason.to_owned() });
    }
}
