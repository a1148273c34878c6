//! Prometheus metrics. They need no token, so they hold counts and no names.
//!
//! Every replica gives the same gauges. Each counts only what it journals itself, so counters add up.

use std::sync::atomic::AtomicU64;

use hexfleet_kernel::Event;
use hexfleet_kernel::attempt::{Preparation, PreparationKind, PreparationResult};
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{Disposition, Loss};
use hexfleet_kernel::spend::Usage;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::now;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{AttemptState, RunState};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use serde::Serialize;

use crate::Shared;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const WAIT_BUCKETS: [f64; 11] =
    [0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];

const DURATION_BUCKETS: [f64; 11] =
    [0.1, 0.5, 1.0, 3.0, 10.0, 30.0, 60.0, 180.0, 600.0, 1800.0, 7200.0];

type Durations = Family<[(&'static str, String); 1], Histogram, fn() -> Histogram>;
type By<M> = Family<[(&'static str, String); 1], M>;

#[derive(Clone)]
pub(crate) struct Counters {
    runs: By<Counter>,
    attempts: By<Counter>,
    tokens: By<Counter>,
    lost_leases: Counter,
    dollars: Counter<f64, AtomicU64>,
    estimated_dollars: Counter<f64, AtomicU64>,
    unpriced_tokens: Counter,
    queue_wait: Histogram,
    attempt_durations: Durations,
    setups: Durations,
    builds: Durations,
    cache_hits: Counter,
    cache_lookups: Counter,
    pub(crate) undelivered_webhooks: Counter,
}

fn label(name: &'static str, value: impl Serialize) -> [(&'static str, String); 1] {
    [(name, serde_json::json!(value).as_str().unwrap_or_default().to_owned())]
}

impl Default for Counters {
    fn default() -> Self {
        let durations = || Durations::new_with_constructor(|| Histogram::new(DURATION_BUCKETS));
        let counters = Self {
            runs: By::default(),
            attempts: By::default(),
            tokens: By::default(),
            lost_leases: Counter::default(),
            dollars: Counter::default(),
            estimated_dollars: Counter::default(),
            unpriced_tokens: Counter::default(),
            queue_wait: Histogram::new(WAIT_BUCKETS),
            attempt_durations: durations(),
            setups: durations(),
            builds: durations(),
            cache_hits: Counter::default(),
            cache_lookups: Counter::default(),
            undelivered_webhooks: Counter::default(),
        };
        // A series that starts at 1 shows no increase.
        use {AttemptState as A, Disposition as D};
        for disposition in [D::Succeeded, D::Failed, D::TimedOut, D::BudgetExhausted, D::Cancelled]
        {
            counters.runs.get_or_create(&label("disposition", disposition)).inc_by(0);
        }
        for state in [A::Completed, A::Failed, A::CouldNotStart, A::TimedOut, A::Limited, A::Lost] {
            counters.attempts.get_or_create(&label("state", state)).inc_by(0);
        }
        counters
    }
}

impl Counters {
    /// `record` has taken `entry` in.
    pub(crate) fn note(&self, entry: &Entry, record: &Record) {
        let view = |id| record.history().rfind(|attempt| attempt.attempt_id == id);
        for event in &entry.events {
            match event {
                Event::AttemptAssigned { attempt, .. } => {
                    let queued_at = view(*attempt).and_then(|attempt| attempt.queued_at_ms);
                    self.queue_wait
                        .observe(entry.at.since(queued_at.unwrap_or(entry.at)).as_secs_f64());
                }
                Event::AttemptFinished { attempt, outcome } => {
                    self.attempts
                        .get_or_create(&label("state", view(*attempt).map(|attempt| attempt.state)))
                        .inc();
                    outcome.usage.iter().for_each(|used| self.note_usage(used));
                    outcome.preparations.iter().for_each(|done| self.note_preparation(done));
                    if let Some(view) = view(*attempt) {
                        let kind = if view.worker.is_some() {
                            "agent"
                        } else if view.steps.is_empty() {
                            "other"
                        } else {
                            "check"
                        };
                        let took = entry.at.since(view.started_at_ms).as_secs_f64();
                        self.attempt_durations.get_or_create(&label("kind", kind)).observe(took);
                    }
                }
                Event::AttemptLost { cause: Loss::LeaseLapsed, usage, .. } => {
                    usage.iter().for_each(|used| self.note_usage(used));
                    self.attempts.get_or_create(&label("state", AttemptState::Lost)).inc();
                    self.lost_leases.inc();
                }
                Event::RunFinished { disposition, .. }
                    if record.run().plan().purpose() != Purpose::Clone =>
                {
                    self.runs.get_or_create(&label("disposition", disposition)).inc();
                }
                _ => {}
            }
        }
    }

    fn note_preparation(&self, Preparation { kind, result, took }: &Preparation) {
        let durations = match kind {
            PreparationKind::Build => &self.builds,
            PreparationKind::Setup => &self.setups,
        };
        durations.get_or_create(&label("result", result)).observe(took.as_secs_f64());
        use PreparationResult::{Hit, Miss, Updated};
        if *kind == PreparationKind::Setup && matches!(result, Hit | Miss | Updated) {
            self.cache_lookups.inc();
            self.cache_hits.inc_by(u64::from(*result == Hit));
        }
    }

    fn note_usage(&self, Usage { tokens, cost_micro_usd, estimate, .. }: &Usage) {
        for (kind, count) in [
            ("input", tokens.input_tokens),
            ("output", tokens.output_tokens),
            ("cache_read", tokens.cache_read_tokens),
            ("cache_write", tokens.cache_write_tokens),
        ] {
            self.tokens.get_or_create(&label("kind", kind)).inc_by(count);
        }
        self.dollars.inc_by(cost_micro_usd.unwrap_or(0) as f64 / 1e6);
        self.estimated_dollars
            .inc_by(estimate.map_or(0, |estimate| estimate.micro_usd) as f64 / 1e6);
        self.unpriced_tokens.inc_by(if cost_micro_usd.is_some() { 0 } else { tokens.sum() });
    }

    fn register(self, registry: &mut Registry) {
        registry.register("runs_finished", "Runs that have ended", self.runs);
        registry.register("attempts", "Attempts that have ended", self.attempts);
        registry.register("leases_lost", "Attempts whose runner fell silent", self.lost_leases);
        registry.register(
            "queue_wait_seconds",
            "How long attempts waited for a runner",
            self.queue_wait,
        );
        registry.register(
            "attempt_seconds",
            "How long attempts held their runner",
            self.attempt_durations,
        );
        registry.register(
            "setup_seconds",
            "How long `setup` took, or the restoring of its entry",
            self.setups,
        );
        registry.register("build_seconds", "How long images took to build", self.builds);
        let (hits, lookups) = (self.cache_hits.get(), self.cache_lookups.get());
        registry.register(
            "cache_lookups",
            "Times that a workspace needed an entry of the cache",
            self.cache_lookups,
        );
        registry.register("cache_hits", "Times that its runner had that entry", self.cache_hits);
        let hit_rate = ConstGauge::new(hits as f64 / lookups.max(1) as f64);
        registry.register(
            "cache_hit_ratio",
            "The one over the other, since this replica started",
            hit_rate,
        );
        registry.register("tokens", "Tokens that agents have used", self.tokens);
        registry.register("spend_usd", "Their price, where the agent CLI gave one", self.dollars);
        registry.register(
            "estimated_spend_usd",
            "An estimate of their price, where it gave none",
            self.estimated_dollars,
        );
        registry.register("unpriced_tokens", "Tokens for which it gave none", self.unpriced_tokens);
        registry.register(
            "webhooks_undelivered",
            "Webhooks that were given up on",
            self.undelivered_webhooks,
        );
    }
}

pub(crate) fn render(shared: &Shared) -> String {
    let (runners, waits) = {
        let scheduler = shared.briefed_scheduler();
        (scheduler.connected(), scheduler.waits())
    };
    let oldest =
        waits.iter().filter(|(_, is_held)| !is_held).map(|(since, _)| now().since(*since)).max();
    let shelved = shared.runs.index().shelved_count();
    let mut registry = Registry::with_prefix("hexfleet");
    for (name, help, value) in [
        ("leader", "Whether this replica leads", usize::from(shared.leadership.is_held())),
        (
            "pool_paused",
            "Whether `pool pause` holds",
            usize::from(shared.pool.settings().paused_by.is_some()),
        ),
        (
            "store_full",
            "Whether JetStream has just refused a write",
            usize::from(shared.store.is_full()),
        ),
        ("runners", "Runners that are polling", runners.len()),
        (
            "slots",
            "Attempts that those runners can hold",
            runners.iter().map(|runner| runner.slots).fold(0, usize::saturating_add),
        ),
        (
            "slots_busy",
            "Attempts that those runners hold",
            runners.iter().map(|runner| runner.busy).sum(),
        ),
        ("runs_waiting", "Runs that wait for a runner", waits.len()),
        (
            "runs_held",
            "Those of them that a pause, a budget or --max holds back",
            waits.iter().filter(|(_, is_held)| *is_held).count(),
        ),
        (
            "queue_oldest_seconds",
            "The longest wait among the others",
            oldest.unwrap_or_default().as_secs() as usize,
        ),
        ("runs_shelved", "Runs that wait for their forge, and are not in memory", shelved),
    ] {
        registry.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    }
    let runs = By::<Gauge>::default();
    for state in [RunState::Live, RunState::Interrupted, RunState::Finished, RunState::Error] {
        let count =
            shared.runs.index().listing(None).rows().filter(|row| row.state == state).count();
        runs.get_or_create(&label("state", state)).set(count as i64);
    }
    registry.register("runs", "Runs in the journal", runs);
    shared.runs.counters.clone().register(&mut registry);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a string takes any text");
    text
}
