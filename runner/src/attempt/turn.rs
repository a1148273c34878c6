//! Follows one turn of an agent as it prints, and judges how it ended.

use std::time::Duration;

use hexfleet_agents::{self as agents, Refusal, Session, Summary, descriptor};
use hexfleet_kernel::attempt::{AgentWork, End, Limit};
use hexfleet_kernel::text::head_and_tail;
use hexfleet_protocol::output::Stream;
use hexfleet_protocol::transcript::{Step, StepKind};
use tokio::time::{Instant, sleep_until};

use super::processes::Listener;
use super::recorder::Recorder;
use super::trace::Trace;
use super::{Early, Steers};
use crate::shim::frame::Input;

/// How long a CLI may take to exit after its closing event.
const EXIT_GRACE: Duration = Duration::from_secs(10);

pub(super) struct Watch<'a, 'r> {
    work: &'a AgentWork,
    session: Session,
    recorder: &'r mut Recorder<'a>,
    steers: &'a Steers,
    /// How many of the attempt's steers it has noticed, and how many it has passed on.
    steers_seen: usize,
    steers_sent: usize,
    /// Whether the agent will ask its model for another reply than those that are counted.
    is_going_on: bool,
    /// How often its usage has grown to beyond its allowance.
    overdrafts: usize,
    last_output: Instant,
    last_event: Instant,
}

impl<'a, 'r> Watch<'a, 'r> {
    pub(super) fn new(
        work: &'a AgentWork,
        session: Session,
        recorder: &'r mut Recorder<'a>,
        steers: &'a Steers,
    ) -> Self {
        let (now, heard) = (Instant::now(), recorder.steers_heard);
        Self {
            work,
            session,
            recorder,
            steers,
            steers_seen: heard,
            steers_sent: heard,
            is_going_on: false,
            overdrafts: 0,
            last_output: now,
            last_event: now,
        }
    }

    /// Whether a steer waits that the agent can hear only by being started again.
    pub(super) fn needs_restart(&self) -> bool {
        self.steers_seen > self.steers_sent && !self.session.takes_steers()
    }

    /// Records what the session has made of the latest output, and passes steers on once it takes them.
    fn catch_up(&mut self) {
        let counts_after_tools = descriptor(self.work.worker.kind).counts_after_tools;
        for event in self.session.poll_events() {
            self.is_going_on = match event.kind {
                StepKind::ToolCall { .. } => true,
                StepKind::ToolResult { .. } => counts_after_tools,
                StepKind::Message { .. } if event.subagent.is_none() => false,
                _ => self.is_going_on,
            };
            self.recorder.take(event);
        }
        if self.recorder.meter(self.session.summary().spent()) && self.recorder.is_over_budget() {
            self.overdrafts += 1;
        }
        for steer in
            self.steers.after(self.steers_sent).iter().take(self.steers_seen - self.steers_sent)
        {
            if !self.session.steer(steer) {
                break;
            }
            self.steers_sent += 1;
        }
    }

    /// `ended` is how the process did. `login` says where the agent's credentials came from.
    pub(super) fn judge(
        self,
        trace: &Trace,
        ended: Result<(), Early>,
        login: &str,
        notes: &mut Vec<String>,
    ) -> (Summary, Result<(), Early>) {
        let (summary, events) = self.session.finish();
        events.into_iter().for_each(|event| self.recorder.take(event));
        self.recorder.meter(summary.spent());
        self.recorder.end_turn();
        if !matches!(ended, Err(End::CouldNotStart { .. })) {
            let new = summary.notes.iter().filter(|note| !notes.contains(note));
            notes.extend(Vec::from_iter(new.cloned()));
        }
        let program = self.work.worker.program().unwrap_or_default();
        let owes_result = self.work.worker.kind.is_agent();
        let has_result = owes_result && summary.ended;
        match ended {
            Err(End::Silent) if summary.is_futile => {}
            Err(End::Silent | End::TimedOut) if has_result => {
                notes.push(format!("{program} did not exit after its result, and was stopped"));
            }
            // It had ended its turn by the time that the stop reached it.
            Err(End::OverBudget | End::Stopped) if has_result && summary.error.is_none() => {}
            Err(end) => return (summary, Err(end)),
            Ok(()) => {}
        }
        if summary.results > 1 {
            let count = summary.results;
            notes.push(format!(
                "{program} gave {count} results, and the last verdict among them counts"
            ));
        }

        let stderr = match trace.stderr().trim() {
            "" => String::new(),
            stderr => format!(": {}", head_and_tail(stderr, 1000)),
        };
        let exit_code_counts = descriptor(self.work.worker.kind).exit_code_counts;
        let reason = match (&summary.error, summary.refusal, trace.exit) {
            (Some(error), Some(Refusal::Limit(limit)), _) => {
                let reason = format!("{program} reported: {error}");
                let end = End::Limited { limit, resets_at: summary.resets_at, reason };
                return (summary, Err(end));
            }
            (Some(error), Some(Refusal::Unreachable), _) => {
                let reason = format!("{program} cannot reach its provider, and reported: {error}");
                return (
                    summary,
                    Err(End::Limited { limit: Limit::Overload, resets_at: None, reason }),
                );
            }
            (Some(error), Some(Refusal::Credentials), _) => {
                format!("{program}'s provider refused {login}. {program} reported: {error}")
            }
            (Some(error), None, _) => format!("{program} reported: {error}"),
            (None, _, Some(exit)) if !exit.is_success() && (exit_code_counts || !has_result) => {
                format!("{program} {exit}{stderr}")
            }
            _ if has_result || !owes_result => return (summary, Ok(())),
            _ if summary.is_torn => {
                format!("{program} ended in the middle of a JSON value, without a result{stderr}")
            }
            _ => format!("{program} ended without a result{stderr}"),
        };
        (summary, Err(End::Failed { reason }))
    }
}

impl Listener for Watch<'_, '_> {
    fn hear(&mut self, stream: Stream, bytes: &[u8]) {
        self.last_output = Instant::now();
        self.steers_seen = self.steers.count();
        if stream == Stream::Stdout && self.session.handle_output(bytes) {
            self.last_event = self.last_output;
        }
        self.catch_up();
    }

    fn keeps_stdout(&self) -> bool {
        !(descriptor(self.work.worker.kind).streams_tokens && self.session.summary().has_events)
    }

    fn poll_input(&mut self) -> Option<Input> {
        self.session.poll_input().map(|input| match input {
            agents::Input::Text(text) => Input::Text(text),
            agents::Input::End => Input::End,
        })
    }

    fn poll_steps(&mut self) -> Vec<Step> {
        self.recorder.poll_steps()
    }

    fn cuts_short(&self) -> Option<End> {
        // A last reply may go over the budget, since stopping it would save nothing.
        let is_overspending =
            self.overdrafts > 1 || (self.is_going_on && self.recorder.is_over_budget());
        if self.session.summary().ended {
            None
        } else if is_overspending {
            Some(End::OverBudget)
        } else {
            self.needs_restart().then_some(End::Stopped)
        }
    }

    fn wind_down(&mut self) -> bool {
        self.session.wind_down()
    }

    async fn stir(&mut self) {
        let wakes_at = self.session.wakes_at();
        let due = async {
            match wakes_at {
                Some(at) => sleep_until(at.into()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = due => self.session.wake(),
            () = self.steers.exceed(self.steers_seen) => self.steers_seen = self.steers.count(),
        }
        self.catch_up();
    }

    fn gives_up_at(&self) -> Option<Instant> {
        let summary = self.session.summary();
        if summary.is_futile {
            Some(self.last_event)
        } else if summary.ended && descriptor(self.work.worker.kind).exits_after_result {
            Some(self.last_event + EXIT_GRACE)
        } else {
            self.last_output.checked_add(self.work.idle?)
        }
    }
}
