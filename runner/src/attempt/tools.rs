//! A span for each tool that an agent calls.

use std::collections::HashMap;

use hexfleet_telemetry::{ToolSpan, captures_content};
use serde_json::Value;
use tracing::Span;

use crate::Secrets;
use crate::adapter::ToolUse;

/// An agent's output is not trusted to end the calls that it begins.
const MAX_OPEN: usize = 256;
/// Nor to leave room in the exporter's queue for other attempts.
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

    pub(super) fn note(&mut self, used: ToolUse<'_>) {
        let mask = |text: &str| self.secrets.mask(text);
        let content = |value: &Value| {
            captures_content()
                .then(|| value.as_str().map_or_else(|| mask(&value.to_string()), mask))
        };
        match used {
            ToolUse::Began { id, tool, input }
                if self.open.len() < MAX_OPEN
                    && self.calls < MAX_CALLS
                    && !self.open.contains_key(id) =>
            {
                let span = ToolSpan::begin(&self.parent, &mask(tool), &mask(id), content(input));
                self.open.insert(id.to_owned(), span);
                self.calls += 1;
            }
            ToolUse::Began { .. } => {}
            ToolUse::Ended { id, failed, output } => {
                self.open.remove(id).into_iter().for_each(|span| span.end(failed, content(output)));
            }
        }
    }
}
