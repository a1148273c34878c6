//! Spans of what an attempt does, timed as it happens.

use hexfleet_kernel::AttemptId;
use hexfleet_kernel::attempt::{Intent, PreparationResult};
use hexfleet_kernel::text::{MESSAGE_LIMIT, head_and_tail};
use opentelemetry::trace::Status;
use serde_json::json;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::export::{exporter, is_exporting};
use crate::ids::{Known, Traced};
use crate::names;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Pulling images and restoring files.
    Restore,
    /// Of an image.
    Build,
    /// Running `setup`, or finding its entry in the cache.
    Setup,
    /// From the sandbox's start to its end.
    Execute,
    Snapshot,
}

impl Phase {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Restore => "restore",
            Self::Build => "build",
            Self::Setup => "setup",
            Self::Execute => "execute",
            Self::Snapshot => "snapshot",
        }
    }

    pub(crate) fn ids(self, run: Traced, attempt: AttemptId) -> Known {
        Known::new(run, &format!("{attempt} {}", self.name()))
    }

    /// The span ends when it is dropped.
    pub fn begin(self, intent: &Intent) -> Span {
        let (run, attempt) = (intent.into(), intent.attempt);
        let span = info_span!(parent: None, "phase", otel.name = self.name());
        // An attempt may have several builds and `setup`s, so those get random ids.
        let is_only_one = !matches!(self, Self::Build | Self::Setup);
        if span.set_parent(attempt_ids(run, attempt).as_parent()).is_ok() && is_only_one {
            // Asking for its context starts it.
            self.ids(run, attempt).give(|| span.context());
        }
        span
    }
}

pub(crate) fn attempt_ids(run: Traced, attempt: AttemptId) -> Known {
    Known::new(run, &attempt.to_string())
}

/// The `TRACEPARENT` of an attempt's processes.
pub fn traceparent(intent: &Intent) -> String {
    let (run, attempt) = (intent.into(), intent.attempt);
    if is_exporting() { Phase::Execute.ids(run, attempt) } else { attempt_ids(run, attempt) }
        .traceparent()
}

/// Whether spans are to hold prompts and output.
pub fn captures_content() -> bool {
    exporter().is_some_and(|exporter| exporter.captures_content)
}

/// Says on the span of a build or a `setup` what came of it.
pub fn conclude(span: &Span, result: PreparationResult) {
    span.set_attribute(
        names::PREPARATION_RESULT,
        json!(result).as_str().unwrap_or_default().to_owned(),
    );
    if result == PreparationResult::Failed {
        fail(span, "failed");
    }
}

/// `kind` must be one of a few fixed words.
pub fn fail(span: &Span, kind: &'static str) {
    span.set_attribute(names::ERROR_TYPE, kind);
    span.set_status(Status::error(kind));
}

/// In the conventions' schema of input messages.
pub(crate) fn input_messages(text: &str) -> String {
    json!([{ "role": "user", "parts": parts(text) }]).to_string()
}

/// That of output messages also demands why the reply ended.
pub(crate) fn output_messages(text: &str, finish_reason: &str) -> String {
    json!([{ "role": "assistant", "parts": parts(text), "finish_reason": finish_reason }])
        .to_string()
}

fn parts(text: &str) -> serde_json::Value {
    json!([{ "type": "text", "content": head_and_tail(text, MESSAGE_LIMIT) }])
}

/// An agent's call of a tool. Every text given to it must be masked and shortened already.
pub struct ToolSpan(Span);

impl ToolSpan {
    pub fn begin(parent: &Span, tool: &str, id: &str, arguments: Option<String>) -> Self {
        let span = info_span!(parent: parent, "tool", otel.name = format!("execute_tool {tool}"));
        span.set_attribute(names::OPERATION, "execute_tool");
        span.set_attribute(names::TOOL_NAME, tool.to_owned());
        span.set_attribute(names::TOOL_TYPE, "function");
        span.set_attribute(names::TOOL_CALL_ID, id.to_owned());
        let call = Self(span);
        call.add_content(names::TOOL_ARGUMENTS, arguments);
        call
    }

    pub fn as_span(&self) -> &Span {
        &self.0
    }

    pub fn end(self, failed: bool, result: Option<String>) {
        self.add_content(names::TOOL_RESULT, result);
        if failed {
            fail(&self.0, "tool_error");
        }
    }

    fn add_content(&self, name: &'static str, text: Option<String>) {
        text.into_iter().for_each(|text| self.0.set_attribute(name, text));
    }
}
