//! An ACP agent's tool calls, of which it tells bit by bit, and its requests for permission.

use std::collections::BTreeMap;
use std::path::PathBuf;

use agent_client_protocol_schema::v1::{
    ContentBlock, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    SelectedPermissionOutcome, ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolKind,
};
use hexfleet_kernel::text::{MESSAGE_LIMIT, head_and_tail};
use serde_json::{Value, json};

use crate::edits::{self, Edit, PATH_KEYS};
use crate::events::MAX_NAME_BYTES;
use crate::gate::{Action, Gate};
use crate::{Events, Summary, items, output_of, text};

/// Of each text that is held while a call is open. It is far more than a transcript shows.
const HELD_BYTES: usize = 4 * MESSAGE_LIMIT;
const MAX_PATHS: usize = 100;
/// With the limits above, this bounds what is held to some tens of megabytes.
const MAX_OPEN_CALLS: usize = 64;

pub(super) struct Calls {
    gate: Gate,
    open: BTreeMap<String, Call>,
}

#[derive(Default)]
struct Call {
    kind: ToolKind,
    name: Option<String>,
    title: String,
    command: Option<String>,
    paths: Vec<PathBuf>,
    edits: Vec<Edit>,
    output: String,
    is_announced: bool,
    has_asked: bool,
}

impl Calls {
    pub(super) fn new(gate: Gate) -> Self {
        Self { gate, open: BTreeMap::new() }
    }

    pub(super) fn update(
        &mut self,
        update: &ToolCallUpdate,
        summary: &mut Summary,
        events: &mut Events,
    ) {
        let (id, status) = (&*update.tool_call_id.0, update.fields.status);
        let mut call = self.open.remove(id).unwrap_or_default();
        call.take(update);
        let has_failed = status == Some(ToolCallStatus::Failed);
        let has_ended = has_failed || status == Some(ToolCallStatus::Completed);
        // An empty input is that of a call whose arguments are still streaming.
        let is_known = match &update.fields.raw_input {
            Some(input) => has_arguments(input),
            None => status == Some(ToolCallStatus::InProgress),
        };
        if is_known || has_ended {
            call.announce(update, events);
        }
        if !has_ended {
            return self.keep(id, call);
        }
        if !has_failed
            && !call.has_asked
            && let Some(reason) = self.gate.refusal(call.action())
        {
            summary.note(format!(
                "it used {} without asking, which would have been refused: {reason}",
                call.tool()
            ));
        }
        events.tool_edits(Some(id), call.edits);
        events.tool_ended(Some(id), has_failed, call.output);
    }

    /// Only one call is allowed at a time, since "always" would let later ones past the gate.
    pub(super) fn decide(
        &mut self,
        request: &RequestPermissionRequest,
        events: &mut Events,
    ) -> RequestPermissionOutcome {
        let id = &*request.tool_call.tool_call_id.0;
        let mut call = self.open.remove(id).unwrap_or_default();
        call.take(&request.tool_call);
        call.has_asked = true;
        // OpenHands announces its calls, and then asks about them all under an id that is none of theirs.
        let is_vague = !call.is_announced && matches!(call.action(), Action::Other);
        let implied = Vec::from_iter(self.open.values().filter(|open| is_vague && !open.has_asked));
        if implied.is_empty() {
            call.announce(&request.tool_call, events);
        }

        let offered = |kind| request.options.iter().find(|option| option.kind == kind);
        let allowing = offered(PermissionOptionKind::AllowOnce)
            .or(offered(PermissionOptionKind::AllowAlways).filter(|_| !self.gate.has_rules()));
        let refused = implied
            .iter()
            .copied()
            .chain([&call])
            .find_map(|meant| Some((meant.tool(), self.gate.refusal(meant.action())?)));
        let is_stand_in = !implied.is_empty();
        let chosen = match (refused, allowing) {
            (None, Some(allowing)) => Some(allowing),
            (refused, _) => {
                let (tool, reason) = refused.unwrap_or_else(|| {
                    (call.tool(), "It offered no way to allow this one call.".to_owned())
                });
                // A stand-in's id may come again, for other calls.
                let id = if is_stand_in { &format!("{id} {}", events.sent) } else { id };
                events.denied(Some(id), Some(&tool), &reason);
                offered(PermissionOptionKind::RejectOnce)
            }
        };
        if !is_stand_in {
            self.keep(id, call);
        }
        chosen.map_or(RequestPermissionOutcome::Cancelled, |option| {
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            ))
        })
    }

    fn keep(&mut self, id: &str, call: Call) {
        if self.open.len() >= MAX_OPEN_CALLS {
            self.open.pop_first();
        }
        if id.len() <= MAX_NAME_BYTES {
            self.open.insert(id.to_owned(), call);
        }
    }
}

impl Call {
    fn take(&mut self, update: &ToolCallUpdate) {
        let (fields, held) = (&update.fields, |text: &str| head_and_tail(text, HELD_BYTES));
        self.kind = fields.kind.unwrap_or(self.kind);
        self.title = fields.title.as_deref().map_or(std::mem::take(&mut self.title), held);
        let name = fields.name.clone().or_else(|| text(update.meta.as_ref()?.get("tool_name")?));
        self.name = name.filter(|name| name.len() <= MAX_NAME_BYTES).or(self.name.take());

        if let Some(input) = &fields.raw_input {
            let words = items(&input["command"]).iter().filter_map(Value::as_str);
            let command = text(&input["command"])
                .or(words.map(str::to_owned).reduce(|line, word| line + " " + &word));
            self.command = command.as_deref().map(held);
            self.paths
                .extend(PATH_KEYS.iter().filter_map(|key| input[key].as_str()).map(PathBuf::from));
        }
        self.paths.extend(fields.locations.iter().flatten().map(|location| location.path.clone()));

        let (mut texts, mut edits) = (Vec::new(), Vec::new());
        for content in fields.content.iter().flatten() {
            match content {
                ToolCallContent::Content(block) => texts.extend(text_of(&block.content)),
                ToolCallContent::Diff(diff) if edits.len() < MAX_PATHS => {
                    let old = diff.old_text.as_deref().unwrap_or_default();
                    edits.push(Edit::between(&diff.path.to_string_lossy(), old, &diff.new_text));
                    self.paths.push(diff.path.clone());
                }
                _ => {}
            }
        }
        if !edits.is_empty() {
            self.edits = edits::bounded(edits);
        }
        if !texts.is_empty() {
            self.output = held(&texts.join("\n"));
        } else if let Some(raw) = fields.raw_output.as_ref().filter(|_| self.output.is_empty()) {
            self.output = held(&output_of(raw.get("output").unwrap_or(raw)));
        }
        self.paths.retain(|path| path.as_os_str().len() <= 4096);
        self.paths.dedup();
        self.paths.truncate(MAX_PATHS);
    }

    fn announce(&mut self, update: &ToolCallUpdate, events: &mut Events) {
        if !std::mem::replace(&mut self.is_announced, true) {
            let input = update
                .fields
                .raw_input
                .clone()
                .filter(has_arguments)
                .unwrap_or_else(|| json!({ "description": self.title }));
            events.tool_began(Some(&update.tool_call_id.0), Some(&self.tool()), &input);
        }
    }

    fn tool(&self) -> String {
        self.name.clone().or_else(|| text(&json!(self.kind))).unwrap_or_default()
    }

    fn action(&self) -> Action<'_> {
        match self.kind {
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => Action::Edit(&self.paths),
            ToolKind::Execute => Action::Run(self.command.as_deref().unwrap_or(&self.title)),
            _ if !self.edits.is_empty() => Action::Edit(&self.paths),
            ToolKind::Read | ToolKind::Search | ToolKind::Think => Action::Read,
            _ => self.command.as_deref().map_or(Action::Other, Action::Run),
        }
    }
}

fn has_arguments(input: &Value) -> bool {
    !input.is_null() && input.as_object().is_none_or(|arguments| !arguments.is_empty())
}

pub(super) fn text_of(block: &ContentBlock) -> Option<&str> {
    if let ContentBlock::Text(block) = block { Some(&block.text) } else { None }
}
