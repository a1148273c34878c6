//! Follows one turn of an agent as it prints, and judges how it ended.

use std::time::Duration;

use hexfleet_kernel::text::head_and_tail;
use hexfleet_kernel::{AgentWork, End, WorkerKind};
use hexfleet_protocol::output::Stream;
use tokio::time::Instant;

use super::Early;
use super::processes::Listener;
use super::tools::Tools;
use super::trace::Trace;
use crate::adapter::{self, JsonLines, Refusal, Transcript};

/// How long a CLI may take to exit after its closing event.
const EXIT_GRACE: Duration = Duration::from_secs(10);

pub(super) struct Watch<'a> {
    work: &'a AgentWork,
    lines: JsonLines,
    transcript: Transcript,
    tools: Tools<'a>,
    last_output: Instant,
    last_event: Instant,
}

impl<'a> Watch<'a> {
    pub(super) fn new(work: &'a AgentWork, transcript: Transcript, tools: Tools<'a>) -> Self {
        let now = Instant::now();
        Self {
            work,
            lines: JsonLines::default(),
            transcript,
            tools,
            last_output: now,
            last_event: now,
        }
    }

    /// `ended` is how the process did. `login` says where the agent's credentials came from.
    pub(super) fn judge(
        self,
        trace: &Trace,
        ended: Result<(), Early>,
        login: &str,
        notes: &mut Vec<String>,
    ) -> (Transcript, Result<(), Early>) {
        let Self { work, lines, mut transcript, .. } = self;
        let kind = work.worker.kind;
        let is_torn =
            lines.finish(|line| adapter::for_kind(kind).read(work, line, &mut transcript));
        let program = work.worker.program().unwrap_or_default();
        let has_result = transcript.ended && kind != WorkerKind::Command;
        match ended {
            Err(End::Silent) if transcript.is_futile => {}
            Err(End::Silent | End::TimedOut) if has_result => {
                notes.push(format!("{program} did not exit after its result, and was stopped"));
            }
            Err(end) => return (transcript, Err(end)),
            Ok(()) => {}
        }
        if transcript.results > 1 {
            let count = transcript.results;
            notes.push(format!(
                "{program} gave {count} results, and the last verdict among them counts"
            ));
        }

        let stderr = match trace.stderr().trim() {
            "" => String::new(),
            stderr => format!(": {}", head_and_tail(stderr, 1000)),
        };
        let reason = match (&transcript.error, transcript.refusal, trace.exit) {
            (Some(error), Some(Refusal::Limit(limit)), _) => {
                let (resets_at, reason) =
                    (transcript.resets_at, format!("{program} reported: {error}"));
                return (transcript, Err(End::Limited { limit, resets_at, reason }));
            }
            (Some(error), Some(Refusal::Credentials), _) => {
                format!("{program}'s provider refused {login}. {program} reported: {error}")
            }
            (Some(error), None, _) => format!("{program} reported: {error}"),
            (None, _, Some(exit)) if !exit.is_success() => format!("{program} {exit}{stderr}"),
            _ if has_result || kind == WorkerKind::Command => return (transcript, Ok(())),
            _ if is_torn => {
                format!("{program} ended in the middle of a JSON value, without a result{stderr}")
            }
            _ => format!("{program} ended without a result{stderr}"),
        };
        (transcript, Err(End::Failed { reason }))
    }
}

impl Listener for Watch<'_> {
    fn hear(&mut self, stream: Stream, bytes: &[u8]) {
        self.last_output = Instant::now();
        let adapter = adapter::for_kind(self.work.worker.kind);
        if stream == Stream::Stdout && adapter.reads_json(self.work) {
            self.lines.push(bytes, |line| {
                self.last_event = self.last_output;
                adapter.read(self.work, line, &mut self.transcript);
                adapter.tool_uses(line).into_iter().for_each(|used| self.tools.note(used));
            });
        }
    }

    fn gives_up_at(&self) -> Option<Instant> {
        if self.transcript.is_futile {
            Some(self.last_event)
        } else if self.transcript.ended && adapter::for_kind(self.work.worker.kind).ends_for_good()
        {
            Some(self.last_event + EXIT_GRACE)
        } else {
            self.last_output.checked_add(self.work.idle?)
        }
    }
}
