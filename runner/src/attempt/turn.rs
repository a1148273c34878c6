//! Follows one turn of an agent as it prints, and judges how it ended.

use std::time::Duration;

use hexfleet_kernel::attempt::{AgentWork, End};
use hexfleet_kernel::text::head_and_tail;
use hexfleet_protocol::output::Stream;
use tokio::time::Instant;

use super::Early;
use super::processes::Listener;
use super::tools::Tools;
use super::trace::Trace;
use crate::agents::{Refusal, Session, Summary, descriptor};
use crate::shim::frame::Input;

/// How long a CLI may take to exit after its closing event.
const EXIT_GRACE: Duration = Duration::from_secs(10);

pub(super) struct Watch<'a> {
    work: &'a AgentWork,
    session: Session,
    tools: Tools<'a>,
    last_output: Instant,
    last_event: Instant,
}

impl<'a> Watch<'a> {
    pub(super) fn new(work: &'a AgentWork, session: Session, tools: Tools<'a>) -> Self {
        let now = Instant::now();
        Self { work, session, tools, last_output: now, last_event: now }
    }

    /// `ended` is how the process did. `login` says where the agent's credentials came from.
    pub(super) fn judge(
        self,
        trace: &Trace,
        ended: Result<(), Early>,
        login: &str,
        notes: &mut Vec<String>,
    ) -> (Summary, Result<(), Early>) {
        let summary = self.session.finish();
        let program = self.work.worker.program().unwrap_or_default();
        let owes_result = self.work.worker.kind.is_agent_cli();
        let has_result = owes_result && summary.ended;
        match ended {
            Err(End::Silent) if summary.is_futile => {}
            Err(End::Silent | End::TimedOut) if has_result => {
                notes.push(format!("{program} did not exit after its result, and was stopped"));
            }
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
        let reason = match (&summary.error, summary.refusal, trace.exit) {
            (Some(error), Some(Refusal::Limit(limit)), _) => {
                let reason = format!("{program} reported: {error}");
                let end = End::Limited { limit, resets_at: summary.resets_at, reason };
                return (summary, Err(end));
            }
            (Some(error), Some(Refusal::Credentials), _) => {
                format!("{program}'s provider refused {login}. {program} reported: {error}")
            }
            (Some(error), None, _) => format!("{program} reported: {error}"),
            (None, _, Some(exit)) if !exit.is_success() => format!("{program} {exit}{stderr}"),
            _ if has_result || !owes_result => return (summary, Ok(())),
            _ if summary.is_torn => {
                format!("{program} ended in the middle of a JSON value, without a result{stderr}")
            }
            _ => format!("{program} ended without a result{stderr}"),
        };
        (summary, Err(End::Failed { reason }))
    }
}

impl Listener for Watch<'_> {
    fn hear(&mut self, stream: Stream, bytes: &[u8]) {
        self.last_output = Instant::now();
        if stream == Stream::Stdout
            && self.session.handle_output(bytes, |event| self.tools.note(event))
        {
            self.last_event = self.last_output;
        }
    }

    fn poll_input(&mut self) -> Option<Input> {
        self.session.input.pop_front()
    }

    fn gives_up_at(&self) -> Option<Instant> {
        let summary = &self.session.summary;
        if summary.is_futile {
            Some(self.last_event)
        } else if summary.ended && descriptor(self.work.worker.kind).exits_after_result {
            Some(self.last_event + EXIT_GRACE)
        } else {
            self.last_output.checked_add(self.work.idle?)
        }
    }
}
