//! Gives a span the id that other processes expect of it. The SDK takes ids only from a generator.

use std::cell::Cell;

use hexfleet_kernel::RunId;
use hexfleet_kernel::attempt::Intent;
use hexfleet_kernel::run::RunSpec;
use hexfleet_protocol::trace;
use opentelemetry::trace::{SpanContext, SpanKind, TraceContextExt, TraceState};
use opentelemetry::{Context, SpanId, TraceFlags, TraceId};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SamplingDecision};

use crate::export::exporter;

thread_local! {
    static CHOSEN: Cell<Option<Known>> = const { Cell::new(None) };
}

/// A span whose ids follow from its run.
#[derive(Clone, Copy)]
pub(crate) struct Known {
    trace: TraceId,
    span: SpanId,
}

/// A family is one trace, which is named for its root.
#[derive(Clone, Copy)]
pub(crate) struct Traced {
    pub(crate) root: RunId,
    pub(crate) run: RunId,
}

impl From<&Intent> for Traced {
    fn from(intent: &Intent) -> Self {
        Self { root: intent.root(), run: intent.run }
    }
}

impl From<&RunSpec> for Traced {
    fn from(spec: &RunSpec) -> Self {
        Self { root: spec.root(), run: spec.id }
    }
}

impl Known {
    pub(crate) fn new(Traced { root, run }: Traced, name: &str) -> Self {
        Self {
            trace: TraceId::from_hex(&trace::trace_id(root)).expect("32 hex digits"),
            span: SpanId::from_hex(&trace::span_id(run, name)).expect("16 hex digits"),
        }
    }

    /// The span that `start` starts gets these ids.
    pub(crate) fn give<T>(self, start: impl FnOnce() -> T) -> T {
        CHOSEN.set(Some(self));
        let started = start();
        CHOSEN.set(None);
        started
    }

    /// The root span is made last, so the sampler is asked now whether it will keep that span.
    fn flags(self) -> TraceFlags {
        let is_dropped = exporter().is_some_and(|exporter| {
            let verdict =
                exporter.sampler.should_sample(None, self.trace, "", &SpanKind::Server, &[], &[]);
            verdict.decision != SamplingDecision::RecordAndSample
        });
        TraceFlags::default().with_sampled(!is_dropped)
    }

    pub(crate) fn as_parent(self) -> Context {
        let parent = SpanContext::new(self.trace, self.span, self.flags(), true, TraceState::NONE);
        Context::new().with_remote_span_context(parent)
    }

    pub(crate) fn traceparent(self) -> String {
        format!("00-{}-{}-{:02x}", self.trace, self.span, self.flags())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Generator(RandomIdGenerator);

impl IdGenerator for Generator {
    fn new_trace_id(&self) -> TraceId {
        CHOSEN.get().map_or_else(|| self.0.new_trace_id(), |known| known.trace)
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN.get().map_or_else(|| self.0.new_span_id(), |known| known.span)
    }
}
