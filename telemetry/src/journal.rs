//! Spans that are made from the journal. Making one twice gives the same span.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hexfleet_kernel::attempt::Outcome;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::spend::Totals;
use hexfleet_kernel::{AttemptId, Event, Run, Timestamp};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{AttemptState, AttemptView};
use opentelemetry::trace::{Span, SpanKind, Status, Tracer};
use opentelemetry::{Context, KeyValue, Value};

use crate::export::exporter;
use crate::ids::{Known, Traced};
use crate::live::{Phase, attempt_ids, captures_content, input_messages, output_messages};
use crate::names;

/// Whether a span ends with `entry`.
pub fn has_spans(entry: &Entry) -> bool {
    entry.events.iter().any(|event| {
        matches!(
            event,
            Event::AttemptFinished { .. } | Event::AttemptLost { .. } | Event::RunFinished { .. }
        )
    })
}

/// Exports the spans that end with `entry`. `record` has taken that in, and may have gone further.
pub fn export_entry(record: &Record, entry: &Entry) {
    if exporter().is_none() {
        return;
    }
    for event in &entry.events {
        match event {
            Event::AttemptFinished { attempt, outcome } => {
                export_attempt(record, *attempt, Some(outcome), entry.at)
            }
            Event::AttemptLost { attempt, .. } => export_attempt(record, *attempt, None, entry.at),
            Event::RunFinished { disposition, .. } => {
                export_run(record.run(), *disposition, entry.at)
            }
            _ => {}
        }
    }
}

fn root_ids(run: Traced) -> Known {
    Known::new(run, "run")
}

fn export_run(run: &Run, disposition: Disposition, end: Timestamp) {
    let spec = run.spec();
    let result = match disposition {
        Disposition::Succeeded => "success",
        Disposition::Failed | Disposition::BudgetExhausted => "failure",
        Disposition::TimedOut => "timeout",
        Disposition::Cancelled => "cancellation",
    };
    let start = spec.files.as_ref().and_then(|files| files.snapshot.as_ref());
    let branch = start.and_then(|start| start.branch.as_deref()?.strip_prefix("refs/heads/"));
    let mut span = Ended::new(format!("run {}", run.plan().graph.name), run.created_at(), end);
    span.of_run(run).set(names::PIPELINE_RESULT, result).cost(&run.spend().total);
    span.maybe(names::HEAD_NAME, spec.metadata.reference.as_deref().or(branch));
    span.maybe(names::HEAD_REVISION, start.and_then(|start| start.head.as_ref()));
    if !matches!(disposition, Disposition::Succeeded | Disposition::Cancelled) {
        span.fail(disposition.name(), run.why());
    }
    let parent = spec.parent().map(|run| root_ids(Traced { root: spec.root(), run }));
    span.export(root_ids(spec.into()), parent);
}

fn export_attempt(record: &Record, id: AttemptId, outcome: Option<&Outcome>, end: Timestamp) {
    let Some(attempt) = record.history().rfind(|attempt| attempt.attempt_id == id) else { return };
    let run = record.run();
    let traced = Traced::from(run.spec());
    let assigned = attempt.started_at_ms;
    let queued = attempt.queued_at_ms.unwrap_or(assigned);
    let name = match &attempt.worker {
        Some(role) => format!("invoke_agent {role}"),
        None => format!("task {}", attempt.node_id),
    };
    let mut span = Ended::new(name, queued, end);
    let result = result_of(attempt);
    span.of_run(run)
        .set(names::TASK_NAME, attempt.node_id.to_string())
        .set(names::TASK_RUN_ID, id.to_string())
        .set(names::TASK_RESULT, result)
        .set(names::WORKER_NAME, attempt.runner.to_string())
        .set(names::VISIT, i64::from(attempt.visit))
        .maybe(names::SIGNAL, attempt.signal.as_ref());
    if matches!(result, "failure" | "error" | "timeout") {
        span.fail(result, attempt.error.as_deref());
    }
    span.of_agent(run, attempt, outcome);

    let own = attempt_ids(traced, id);
    span.export(own, Some(root_ids(traced)));
    Ended::new("queue", queued, assigned)
        .export(Known::new(traced, &format!("{id} queue")), Some(own));
    // Its runner may have sent tool calls, and died before the span that holds them.
    if outcome.is_none() {
        let mut execute = Ended::new(Phase::Execute.name(), assigned, end);
        execute.fail("lost", None);
        execute.export(Phase::Execute.ids(traced, id), Some(own));
    }
}

fn result_of(attempt: &AttemptView) -> &'static str {
    match attempt.state {
        AttemptState::Completed if attempt.steps.iter().any(|step| step.failed) => "failure",
        AttemptState::Completed | AttemptState::Running => "success",
        AttemptState::Failed => "failure",
        AttemptState::CouldNotStart | AttemptState::Limited | AttemptState::Lost => "error",
        AttemptState::TimedOut | AttemptState::Silent => "timeout",
        AttemptState::Stopped | AttemptState::HandedBack => "cancellation",
    }
}

struct Ended {
    name: String,
    times: [SystemTime; 2],
    attributes: Vec<KeyValue>,
    status: Status,
}

impl Ended {
    /// Two machines' clocks may disagree about the order.
    fn new(name: impl Into<String>, start: Timestamp, end: Timestamp) -> Self {
        let times = [start, end.max(start)].map(|at| UNIX_EPOCH + Duration::from_millis(at.0));
        Self { name: name.into(), times, attributes: Vec::new(), status: Status::Unset }
    }

    fn set(&mut self, name: &'static str, value: impl Into<Value>) -> &mut Self {
        self.attributes.push(KeyValue::new(name, value));
        self
    }

    fn maybe(&mut self, name: &'static str, value: Option<impl ToString>) -> &mut Self {
        self.attributes.extend(value.map(|value| KeyValue::new(name, value.to_string())));
        self
    }

    /// `why` may quote output.
    fn fail(&mut self, kind: &'static str, why: Option<&str>) {
        let shown = if captures_content() { why } else { None };
        self.status = Status::error(shown.unwrap_or(kind).to_owned());
        self.set(names::ERROR_TYPE, kind);
    }

    fn of_run(&mut self, run: &Run) -> &mut Self {
        let metadata = &run.spec().metadata;
        self.set(names::PIPELINE_NAME, run.plan().graph.name.clone())
            .set(names::PIPELINE_RUN_ID, run.spec().alias.to_string())
            .maybe(names::USER, metadata.owner.as_ref())
            .maybe(names::REPOSITORY, metadata.repository.as_ref())
            .maybe(names::BATCH, metadata.batch.map(|position| position.id))
    }

    fn cost(&mut self, totals: &Totals) -> &mut Self {
        if totals.cost_micro_usd > 0 {
            self.set(names::COST, totals.cost_micro_usd as f64 / 1e6);
        }
        if totals.estimated_reports > 0 {
            self.set(names::ESTIMATED_COST, totals.estimated.estimated_cost_micro_usd as f64 / 1e6);
        }
        if totals.cost_is_partial { self.set(names::COST_IS_PARTIAL, true) } else { self }
    }

    fn of_agent(&mut self, run: &Run, attempt: &AttemptView, outcome: Option<&Outcome>) {
        let Some(role) = run.plan().role_of(&attempt.node_id) else { return };
        if attempt.worker.is_none() {
            return;
        }
        let cloud = outcome.and_then(|outcome| outcome.setting.as_ref()?.provider.as_deref());
        let provider =
            cloud.or(role.worker.kind.profile().provider).unwrap_or(role.worker.kind.name());
        let busiest =
            outcome.and_then(|outcome| outcome.usage.iter().max_by_key(|used| used.tokens.sum()));
        self.set(names::OPERATION, "invoke_agent")
            .set(names::PROVIDER, provider.to_owned())
            .maybe(names::AGENT_NAME, attempt.worker.as_ref())
            .maybe(names::REQUEST_MODEL, role.worker.model.as_ref())
            .maybe(names::RESPONSE_MODEL, busiest.map(|used| &used.model))
            .maybe(
                names::CONVERSATION,
                outcome.and_then(|outcome| Some(&outcome.conversation.as_ref()?.id)),
            );
        if let Some(totals @ Totals { by_kind: tokens, .. }) = &attempt.usage {
            for (name, count) in [
                // The convention counts cached input as input.
                (names::INPUT_TOKENS, tokens.sum() - tokens.output_tokens),
                (names::OUTPUT_TOKENS, tokens.output_tokens),
                (names::CACHE_READ_TOKENS, tokens.cache_read_tokens),
                (names::CACHE_WRITE_TOKENS, tokens.cache_write_tokens),
                (names::REASONING_TOKENS, tokens.reasoning_tokens),
            ] {
                self.set(name, i64::try_from(count).unwrap_or(i64::MAX));
            }
            self.cost(totals);
        }
        if captures_content() {
            let finish_reason =
                if attempt.state == AttemptState::Completed { "stop" } else { "error" };
            let prompt = run.plan().prompt.as_ref().map(|text| input_messages(text));
            let reply = attempt.result.as_ref().map(|text| output_messages(text, finish_reason));
            self.maybe(names::INPUT_MESSAGES, prompt).maybe(names::OUTPUT_MESSAGES, reply);
        }
    }

    fn export(self, ids: Known, parent: Option<Known>) {
        let Some(exporter) = exporter() else { return };
        let (tracer, [start, end]) = (&exporter.tracer, self.times);
        let kind = if parent.is_some() { SpanKind::Internal } else { SpanKind::Server };
        let builder = tracer
            .span_builder(self.name)
            .with_kind(kind)
            .with_start_time(start)
            .with_attributes(self.attributes);
        let parent = parent.map_or_else(Context::new, Known::as_parent);
        let mut span = ids.give(|| builder.start_with_context(tracer, &parent));
        span.set_status(self.status);
        span.end_with_timestamp(end);
    }
}
