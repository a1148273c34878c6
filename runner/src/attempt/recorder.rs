//! Takes down what an attempt's agent does: the steps of its transcript, a span for each tool call,
//! what it was denied and what it has used.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use hexfleet_agents::{Event, add_usage, shortened};
use hexfleet_kernel::attempt::AgentWork;
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::spend::{Prices, Totals, Usage};
use hexfleet_kernel::text::gist;
use hexfleet_protocol::transcript::{Step, StepKind};
use hexfleet_telemetry::{ToolSpan, captures_content};
use tracing::Span;

use crate::Secrets;
use crate::gateway::Meter;

/// An agent's output is not trusted to end the calls that it begins.
const MAX_OPEN: usize = 256;
/// One attempt must leave room in the exporter's queue for other attempts.
const MAX_SPANS: usize = 2000;
const MAX_DENIED_TOOLS: usize = 20;

pub(super) struct Recorder<'a> {
    work: &'a AgentWork,
    secrets: &'a Secrets,
    /// The parent of the spans of the agent's tool calls.
    pub(super) span: Span,
    open: HashMap<String, OpenCall>,
    spans: usize,
    /// Those that are yet to be stored.
    steps: Vec<Step>,
    /// For each tool: how often it was denied, and the first reason.
    denials: BTreeMap<String, (usize, String)>,
    pub(super) steers_heard: usize,
    /// Of the turns that have ended.
    settled: Vec<Usage>,
    /// With the turn under way.
    pub(super) usage: Vec<Usage>,
    /// The gateway's, if the attempt has a way to that. Its figure then counts, and is stored.
    meter: Option<Meter>,
}

struct OpenCall {
    began: Instant,
    span: Option<ToolSpan>,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(work: &'a AgentWork, secrets: &'a Secrets, meter: Option<Meter>) -> Self {
        Self {
            work,
            secrets,
            span: Span::none(),
            open: HashMap::new(),
            spans: 0,
            steps: Vec::new(),
            denials: BTreeMap::new(),
            steers_heard: 0,
            settled: Vec::new(),
            usage: Vec::new(),
            meter,
        }
    }

    /// For a step that no subagent took.
    pub(super) fn add(&mut self, kind: StepKind) {
        self.take(Event { subagent: None, kind });
    }

    pub(super) fn take(&mut self, event: Event) {
        let Event { subagent, mut kind } = shortened(event, &|text| self.secrets.mask(text));
        match &mut kind {
            StepKind::ToolCall { id, tool, input } if self.open.len() < MAX_OPEN => {
                let span = (self.spans < MAX_SPANS).then(|| {
                    // claude names a subagent by the call that has started it.
                    let caller = subagent.as_ref().and_then(|id| self.open.get(id)?.span.as_ref());
                    let parent = caller.map_or(&self.span, ToolSpan::as_span);
                    ToolSpan::begin(parent, tool, id, captures_content().then(|| input.to_string()))
                });
                self.spans += 1;
                self.open.insert(id.clone(), OpenCall { began: Instant::now(), span });
            }
            StepKind::ToolResult { id, failed, output, duration_ms } => {
                if let Some(OpenCall { began, span }) = self.open.remove(id) {
                    *duration_ms = began.elapsed().as_millis().try_into().ok();
                    span.into_iter().for_each(|span| {
                        span.end(*failed, captures_content().then(|| output.clone()))
                    });
                }
            }
            StepKind::Denial { tool, reason } => {
                let has_room =
                    self.denials.len() < MAX_DENIED_TOOLS || self.denials.contains_key(tool);
                let tool = if has_room { tool.clone() } else { "other tools".to_owned() };
                self.denials.entry(tool).or_insert_with(|| (0, gist(reason))).0 += 1;
            }
            StepKind::Steer { .. } => self.steers_heard += 1,
            _ => {}
        }
        // A command's transcript is what it prints.
        if self.work.worker.kind.is_agent() {
            self.steps.push(Step { n: 0, at_ms: Some(hexfleet_protocol::now()), subagent, kind });
        }
    }

    /// Returns whether `of_turn`, which is all that the turn has used so far, is news.
    pub(super) fn meter(&mut self, of_turn: Vec<Usage>) -> bool {
        let mut usage = self.settled.clone();
        for used in of_turn {
            let model = hexfleet_kernel::text::head_and_tail(&self.secrets.mask(&used.model), 200);
            add_usage(&mut usage, Usage { model, ..used });
        }
        Prices::estimate(self.work.prices.as_ref(), &mut usage);
        let is_news = usage != self.usage;
        if is_news {
            self.usage.clone_from(&usage);
            match &self.meter {
                Some(meter) => meter.handle_report(usage),
                None => self.add(StepKind::Usage { usage }),
            }
        }
        is_news
    }

    pub(super) fn is_over_budget(&self) -> bool {
        // A reply that is cut off would be charged at its cap.
        self.meter.as_ref().is_none_or(Meter::is_idle)
            && self.work.allowance.is_used_up_by(&Totals::of(&self.counted()))
    }

    fn counted(&self) -> Vec<Usage> {
        self.meter.as_ref().map_or_else(|| self.usage.clone(), Meter::usage)
    }

    /// A note if the run's budget has missed the work of an ACP agent. What the other agents report
    /// is known in advance, so a run warns of them when it starts.
    pub(super) fn why_unbounded(&self) -> Option<String> {
        let allowance = self.work.allowance;
        if self.work.worker.kind != WorkerKind::Acp || allowance.is_unbounded() {
            return None;
        }
        let usage = self.counted();
        let Some(used) = usage.first() else {
            return Some("it reported no usage, so no budget counts its spend".to_owned());
        };
        let is_missed = allowance.micro_usd.is_some()
            && allowance.tokens.is_none()
            && Totals::of(&usage).budgeted_micro_usd() == 0;
        is_missed.then(|| {
            format!(
                "it reported no cost in dollars, so `usd` does not count its spend; add `{}` to `prices` in config, or bound `tokens`",
                used.model
            )
        })
    }

    /// The process has ended, and any calls that it had open with it.
    pub(super) fn end_turn(&mut self) {
        self.settled.clone_from(&self.usage);
        self.open.clear();
    }

    pub(super) fn poll_steps(&mut self) -> Vec<Step> {
        std::mem::take(&mut self.steps)
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        self.denials.iter().map(|(tool, (count, reason))| match count {
            1 => format!("it was denied {tool}: {reason}"),
            _ => format!("it was denied {tool} {count} times: {reason}"),
        })
    }
}
