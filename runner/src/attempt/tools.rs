//! A span for each tool that an agent calls.

use std::collections::HashMap;

use hexfleet_telemetry::{ToolSpan, captures_content};
use serde_json::Value;
use tracing::Span;

use crate::Secrets;
use crate::agents::Event;

/// An agent's output is not trusted to end the calls that it begins.
const MAX_OPEN: usize = 256;
/// One attempt must leave room in the exporter's queue for other attempts.
const MAX_CALLS: usize = 2000;

pub(super) struct Tools<'a> {
    parent: Span,
    secrets: &'a Secrets,
    open: HashMap<String, ToolSpan>,
    calls: usize,
}

impl<'a> Tools<'a> {
    pub(super) fn new(parent: Span, secrets: &'a Secrets) -> Self {
        Self { parent, secrets, open: HashMap::new(), calls: 0 }
    }

    pub(super) fn note(&mut self, event: Event<'_>) {
        match event {
            Event::ToolBegan { id, tool, input } => {
                let has_room = self.open.len() < MAX_OPEN && self.calls < MAX_CALLS;
                if has_room && !self.open.contains_key(id) {
                    let (tool, masked_id) = (self.secrets.mask(tool), self.secrets.mask(id));
                    let span =
                        ToolSpan::begin(&self.parent, &tool, &masked_id, self.content(input));
                    self.open.insert(id.to_owned(), span);
                    self.calls += 1;
                }
            }
            Event::ToolEnded { id, failed, output } => {
                if let Some(span) = self.open.remove(id) {
                    span.end(failed, self.content(output));
                }
            }
            Event::Said(_) | Event::Activity(_) => {}
        }
    }

    fn content(&self, value: &Value) -> Option<String> {
        match value {
            _ if !captures_content() => None,
            Value::String(text) => Some(self.secrets.mask(text)),
            json => Some(self.secrets.mask(&json.to_string())),
        }
    }
}
