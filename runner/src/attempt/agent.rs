//! An agent node's turns: its prompt, and then any late steer, failed `stop_check` or missing verdict.

use std::io::Read;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use hexfleet_agents::{Refusal, Summary, descriptor, steering, stop_check};
use hexfleet_kernel::attempt::{
    AgentWork, ContextUsage, Conversation, End, Exit, Intent, Outcome, Recap, Setting,
};
use hexfleet_kernel::config::Capture;
use hexfleet_kernel::output::{closing_json, question, verdict, way_out};
use hexfleet_kernel::spend::Usage;
use hexfleet_kernel::text::{MESSAGE_LIMIT, head_and_tail};
use hexfleet_protocol::output::Origin;
use hexfleet_protocol::transcript::StepKind;
use tracing::Span;

use super::agent_job::{AgentJob, CAPTURE_BYTES, LAST_OUTPUT_BYTES, RESULT_FILE};
use super::conversation::{Direction, RecordFolder};
use super::processes::{Job, Processes};
use super::recap;
use super::recorder::Recorder;
use super::shown_diff::with_diff;
use super::site::Site;
use super::trace::Trace;
use super::turn::Watch;
use super::{Early, Host, Steers};
use crate::gateway::Meter;

/// A hook that runs a `stop_check` lists the files which that has added, in the result file's name with this ending.
const MADE_BY_CHECK: &str = ".made";
const MAX_MADE_BY_CHECK: usize = 5000;

pub(super) struct Agent<'a> {
    job: AgentJob<'a>,
    work: &'a AgentWork,
    host: &'a Host,
    scratch: &'a Path,
    steers: &'a Steers,
    records: Option<RecordFolder>,
    recorder: Recorder<'a>,

    conversation: Option<Conversation>,
    /// The project's folder, as the agent sees it.
    folder: PathBuf,
    last_output: Option<String>,
    /// With the steers that have come since, so that an agent which starts afresh has them.
    prompt: String,
    steers_in_prompt: usize,
    setting: Setting,
    /// Of the latest turn.
    summary: Summary,
    notes: Vec<String>,
}

impl<'a> Agent<'a> {
    pub(super) fn new(
        intent: &'a Intent,
        work: &'a AgentWork,
        host: &'a Host,
        scratch: &'a Path,
        steers: &'a Steers,
        meter: Option<Meter>,
    ) -> Self {
        Self {
            job: AgentJob { intent, work, host },
            work,
            host,
            scratch,
            steers,
            records: RecordFolder::of(&work.worker, scratch, host.executor.confines()),
            recorder: Recorder::new(work, &host.secrets, meter),
            conversation: work.conversation.clone(),
            folder: PathBuf::new(),
            last_output: None,
            prompt: work.prompt.clone(),
            steers_in_prompt: 0,
            setting: Setting::default(),
            summary: Summary::default(),
            notes: Vec::new(),
        }
    }

    /// Call this before the sandbox is opened.
    pub(super) async fn prepare(&mut self, site: &Site) -> Result<(), Early> {
        self.recall(site).await;
        self.job.prepare(self.scratch)
    }

    /// Puts the conversation to be continued where the CLI will look for it.
    async fn recall(&mut self, site: &Site) {
        // A harness's HOME links only to what exists.
        if self.job.intent.harness.is_some() {
            self.records.iter().for_each(RecordFolder::make);
        }
        // The record must not be laid out then, since that could replace another run's in HOME.
        if !self.host.executor.confines() {
            self.leave_session_of_another_folder(&site.root().join(&self.job.intent.prefix));
        }
        let Some(Conversation { kind, id, archive, is_borrowed, .. }) = &mut self.conversation
        else {
            return;
        };
        if *kind != self.work.worker.kind
            || !self.records.as_ref().is_some_and(|records| records.takes(id))
        {
            let why = format!("it was with {kind}");
            return self.start_afresh(&why);
        }
        // In place, the CLI's own record of this run's conversation is where it left that.
        let blobs = if std::mem::take(is_borrowed) { site.store() } else { site.blobs() };
        let Some((records, (archive, blobs))) =
            self.records.as_ref().zip(archive.as_ref().zip(blobs))
        else {
            return;
        };
        let is_renamed = self.work.conversation.as_ref().is_some_and(|given| given.is_borrowed);
        let new_id = if is_renamed { records.new_id_for(id) } else { id.clone() };
        match records.restore(id, &new_id, None, archive, blobs).await {
            Ok(()) => *id = new_id,
            Err(error) => self.start_afresh(&error.to_string()),
        }
    }

    fn leave_session_of_another_folder(&mut self, folder: &Path) {
        let is_elsewhere = |conversation: &mut Conversation| {
            conversation.recap.as_ref().is_some_and(|recap| Path::new(&recap.folder) != folder)
        };
        if self.conversation.take_if(is_elsewhere).is_some() {
            self.note("its session was in another folder, so a new one got a recap of that");
        }
    }

    /// Of the attempts before this one.
    fn recap(&self) -> &'a str {
        let recap = self.work.conversation.as_ref().and_then(|given| given.recap.as_ref());
        recap.map_or("", |recap| &recap.text)
    }

    pub(super) fn show(&mut self, diff: &str) {
        self.prompt = with_diff(&self.prompt, diff);
    }

    /// `travels` if the next attempt may be on another machine.
    pub(super) async fn converse(
        &mut self,
        processes: &mut Processes<'_>,
        travels: bool,
        span: &Span,
    ) -> Result<(), Early> {
        self.folder.clone_from(&processes.cwd);
        self.leave_session_of_another_folder(&processes.cwd);
        if travels {
            self.transfer(processes, Direction::Import).await?;
        }
        self.recorder.span = span.clone();
        let asked = self.ask(processes).await;
        // A handle that is kept would hold the span open.
        self.recorder.span = Span::none();
        let is_wanted =
            asked.as_ref().map_or_else(End::is_carried_on, |()| self.work.keep_conversation);
        // The work is done by now, so nothing that goes wrong here fails it.
        if travels && is_wanted && self.transfer(processes, Direction::Export).await != Ok(true) {
            self.note("its conversation could not be exported, so the next visit lacks this turn");
        }
        asked
    }

    /// Returns whether it worked, or was not needed. If an import fails, the CLI will not find the
    /// conversation, and the turn starts afresh.
    async fn transfer(
        &self,
        processes: &mut Processes<'_>,
        direction: Direction,
    ) -> Result<bool, Early> {
        let (Some(records), Some(Conversation { id, .. })) = (&self.records, &self.conversation)
        else {
            return Ok(true);
        };
        let Some(argv) = records.transfer(direction, id, |file| processes.in_scratch(file)) else {
            return Ok(true);
        };
        let (trace, ended) = processes.run_one(Job::plain(Origin::Setup, &argv), &mut ()).await;
        ended.map(|()| trace.exit.is_some_and(Exit::is_success))
    }

    async fn ask(&mut self, processes: &mut Processes<'_>) -> Result<(), Early> {
        let work = self.work;
        let mut asked = self.turn(processes, None).await;
        // A CLI that cannot find the conversation fails before it has opened one.
        if let Err(End::Failed { reason }) = &asked
            && self.conversation.is_some()
            && self.summary.conversation.is_none()
        {
            self.start_afresh(reason);
            asked = self.turn(processes, None).await;
        }
        asked?;
        self.hand_back_failed_check(processes).await?;

        let given = self.summary.message.as_deref().and_then(verdict::read);
        let usable = work.outcomes.is_empty()
            || work.outcomes.iter().any(|outcome| Some(outcome.as_str()) == given.as_deref());
        if usable || self.has_taken_a_way_out() || self.conversation.is_none() {
            return Ok(());
        }
        self.note("it gave no usable verdict, and was asked once more");
        let (first, steers_heard) = (self.summary.message.take(), self.recorder.steers_heard);
        let asked = self.turn(processes, Some(verdict::reminder(&work.outcomes))).await;
        // The first message holds the substance, which later nodes may read.
        let messages = first.into_iter().chain(self.summary.message.take());
        self.summary.message = messages.reduce(|a, b| format!("{a}\n\n{b}"));
        match asked {
            // The work itself went well, so the node's `unknown` edge still applies.
            Err(End::Failed { reason }) => {
                self.note(format!("asking again failed: {reason}"));
                self.recorder.steers_heard = steers_heard;
            }
            other => other?,
        }
        Ok(())
    }

    fn has_taken_a_way_out(&self) -> bool {
        let message = self.summary.message.as_deref().unwrap_or_default();
        let has_asked = self.work.may_ask && question::read(message).is_some();
        let has_stopped = self.work.may_stop
            && way_out::blocker(message).or_else(|| way_out::already_done(message)).is_some();
        has_asked || has_stopped
    }

    /// Runs the `stop_check` of an agent that has not done so itself, and gives it one more turn if that fails.
    async fn hand_back_failed_check(&mut self, processes: &mut Processes<'_>) -> Result<(), Early> {
        let is_ours = !descriptor(self.work.worker.kind).runs_stop_check;
        let Some(check) = self.work.stop_check.as_ref().filter(|_| is_ours) else { return Ok(()) };
        if self.conversation.is_none() {
            // An agent whose prompt has the command can run that itself, so it lacks little.
            let line = shlex::try_join(check.iter().map(String::as_str));
            if line.is_ok_and(|line| !self.work.prompt.contains(&line)) {
                self.note(
                    "`stop_check` did not run, since it has no conversation in which to be told",
                );
            }
            return Ok(());
        } else if self.has_taken_a_way_out() {
            return Ok(());
        } else if self.recorder.is_over_budget() {
            self.note(
                "`stop_check` did not run, since the budget leaves no turn to mend a failure",
            );
            return Ok(());
        }
        let mut env = self.job.identity(processes);
        // The script goes there, and a claude that has started this run has left its own.
        env.push(("CLAUDE_PROJECT_DIR".to_owned(), ".".to_owned()));
        let job = Job { env, ..Job::plain(Origin::Agent, &stop_check::argv(check)) };
        let (trace, ended) = processes.run_one(job, &mut ()).await;
        ended?;
        if trace.exit != Some(Exit::Code(stop_check::FAILS)) {
            return Ok(());
        }
        self.recorder
            .add(StepKind::Notice { text: "its `stop_check` fails, and it is told so".to_owned() });
        self.turn(processes, Some(trace.excerpt(MESSAGE_LIMIT))).await
    }

    pub(super) fn usage(&self) -> Vec<Usage> {
        self.recorder.usage.clone()
    }

    pub(super) fn never_reached_its_provider(&self) -> bool {
        self.summary.refusal == Some(Refusal::Unreachable) && self.recorder.usage.is_empty()
    }

    /// Call this once the sandbox is closed. Returns the agent's whole message.
    pub(super) async fn conclude(
        mut self,
        cut_short: Option<&End>,
        site: &Site,
        outcome: &mut Outcome,
    ) -> String {
        let (work, secrets) = (self.work, &self.host.secrets);
        if self.capture() == Some(Capture::File) {
            let file = self.scratch.join(RESULT_FILE);
            self.summary.message = read_result_file(&file, self.host.executor.confines());
        }
        let mut message =
            self.summary.message.as_deref().map(str::trim).filter(|text| !text.is_empty());
        // An agent that its budget has stopped was in no trouble, which its last output could explain.
        if cut_short.is_some_and(|end| *end != End::OverBudget) {
            message = message.or(self.last_output.as_deref());
        }
        let message = message.map(|text| secrets.mask(text));
        outcome.verdict = message.as_deref().and_then(verdict::read);
        if work.output.is_some() {
            outcome.output = message.as_deref().and_then(closing_json).map(str::to_owned);
        }
        outcome.message = message.as_ref().map(|message| head_and_tail(message, MESSAGE_LIMIT));

        let limit = work.context_limit.or(self.summary.context_limit.and_then(NonZeroU64::new));
        outcome.context =
            self.summary.context_used.zip(limit).map(|(used, limit)| ContextUsage { used, limit });
        outcome.setting = Some(Setting {
            image: outcome.setting.take().and_then(|setting| setting.image),
            cli_version: self.summary.cli_version.as_ref().map(|text| head_and_tail(text, 100)),
            ..self.setting.clone()
        });
        if work.stop_check.is_some() {
            let made = read_result_file(
                &self.scratch.join(format!("{RESULT_FILE}{MADE_BY_CHECK}")),
                self.host.executor.confines(),
            );
            let paths = made.iter().flat_map(|made| made.lines()).filter(|path| !path.is_empty());
            outcome.made_by_check =
                paths.take(MAX_MADE_BY_CHECK).map(|path| secrets.mask(path)).collect();
        }

        // Only the kernel knows whether an order to stop hands the attempt on.
        let may_be_repeated =
            cut_short.is_some_and(|end| end.is_carried_on() || *end == End::Stopped);
        if self.work.keep_conversation || may_be_repeated {
            let said = self.summary.message.as_deref().map(|text| secrets.mask(text));
            let recap = descriptor(work.worker.kind).ties_sessions_to_folders.then(|| Recap {
                folder: self.folder.to_string_lossy().into_owned(),
                text: recap::extended(self.recap(), &secrets.mask(&self.prompt), said.as_deref()),
            });
            let conversation = self.remember(site).await;
            outcome.conversation = conversation.map(|kept| match recap {
                // No process has started, so the conversation is as it was given.
                Some(_) if self.folder.as_os_str().is_empty() => kept,
                recap => Conversation { recap, ..kept },
            });
        }
        outcome.steers_heard = self.recorder.steers_heard;
        outcome.notes.extend(self.recorder.notes());
        if cut_short.is_none() {
            outcome.notes.extend(self.recorder.why_unbounded());
        }
        outcome.notes.append(&mut self.notes);
        message.unwrap_or_default()
    }

    /// Where a `command` worker leaves its message. An agent CLI's is in its stream.
    fn capture(&self) -> Option<Capture> {
        let worker = &self.work.worker;
        if worker.kind.is_agent() { None } else { worker.result }
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    async fn remember(&mut self, site: &Site) -> Option<Conversation> {
        let conversation = self.conversation.take()?;
        let Some((records, blobs)) = self.records.as_ref().zip(site.store()) else {
            return Some(conversation);
        };
        match records.save(&conversation.id, &self.host.secrets, blobs).await {
            Ok(archive) => Some(Conversation { archive: Some(archive), ..conversation }),
            // In place, the archive is only for a later fork.
            Err(_) if site.blobs().is_none() => {
                Some(Conversation { archive: None, ..conversation })
            }
            Err(_) if self.work.may_lose_conversation => None,
            Err(error) => {
                self.note(format!("its conversation could not be saved: {error}"));
                None
            }
        }
    }

    fn start_afresh(&mut self, why: &str) {
        self.conversation = None;
        self.note(format!("it started afresh, since its conversation could not be resumed: {why}"));
    }

    /// Has the agent answer `remark` in its conversation, or else its prompt. A steer that it cannot
    /// take within its turn, or that comes too late for that, starts it again.
    async fn turn(
        &mut self,
        processes: &mut Processes<'_>,
        mut remark: Option<String>,
    ) -> Result<(), Early> {
        let mut before_steer = None;
        loop {
            for (number, text) in
                (self.steers_in_prompt..).zip(self.steers.after(self.steers_in_prompt))
            {
                let told = format!("\n\n{}", steering(&text));
                self.prompt += &told;
                self.steers_in_prompt += 1;
                if number >= self.recorder.steers_heard {
                    remark.iter_mut().for_each(|remark| *remark += &told);
                    self.recorder.add(StepKind::Steer { text });
                }
            }
            let prompt = match (&remark, &self.conversation) {
                (Some(remark), _) => remark.clone(),
                (None, Some(_)) => self.prompt.clone(),
                (None, None) => recap::before(&self.prompt, self.recap()),
            };
            let was_cut_off = self.run_process(processes, &prompt).await?;
            if let Some(reply) = before_steer.take().filter(|_| self.summary.tool_calls == 0) {
                self.summary.keep_unless_answered(reply);
            }
            let has_steers = self.steers.count() > self.recorder.steers_heard;
            if !was_cut_off && (!has_steers || self.recorder.is_over_budget()) {
                return Ok(());
            }
            // One that was cut off may not have recorded its prompt yet, so it gets that again.
            remark = match self.conversation {
                Some(_) if !was_cut_off => {
                    before_steer.clone_from(&self.summary.message);
                    Some("More has come since you ended your reply.".to_owned())
                }
                Some(_) => remark,
                None => None,
            };
        }
    }

    /// Returns whether it was cut off for a steer.
    async fn run_process(
        &mut self,
        processes: &mut Processes<'_>,
        prompt: &str,
    ) -> Result<bool, Early> {
        let started = self.job.for_turn(processes, prompt, self.conversation.as_ref());
        let (job, session) = started.map_err(|reason| End::CouldNotStart { reason })?;
        if self.setting.argv.is_empty() {
            self.setting = self.job.setting(&job, prompt, &processes.in_scratch(RESULT_FILE));
        }
        self.recorder.add(StepKind::Start);
        let mut watch = Watch::new(self.work, session, &mut self.recorder, self.steers);
        let (trace, ended) = processes.run_one(job, &mut watch).await;
        // After a real order to stop, no other process will start.
        let was_cut_off = ended == Err(End::Stopped) && watch.needs_restart();
        let (summary, ended) =
            watch.judge(&trace, ended, &self.job.login(processes), &mut self.notes);
        self.absorb(summary, &trace);
        processes.record(self.recorder.poll_steps())?;
        if was_cut_off { Ok(true) } else { ended.map(|()| false) }
    }

    fn absorb(&mut self, mut summary: Summary, trace: &Trace) {
        if self.capture() == Some(Capture::Text) {
            summary.message = Some(trace.stdout().to_owned());
        }
        // What a provider's refusal printed would be mistaken for the agent's words.
        self.last_output = if summary.refusal.is_some() {
            None
        } else {
            last_output(trace, summary.has_events && self.work.worker.kind.is_agent())
        };
        self.summary = summary;

        let is_usable =
            |id: &String| self.records.as_ref().is_some_and(|records| records.takes(id));
        let Some(id) = self.summary.conversation.clone().filter(is_usable) else { return };
        if self.conversation.as_ref().is_some_and(|earlier| earlier.id != id) {
            self.start_afresh("the agent began a new one");
        }
        let conversation =
            self.conversation.get_or_insert(Conversation::new(self.work.worker.kind, id));
        conversation.tokens = self.summary.running_total.unwrap_or(conversation.tokens);
        conversation.cost_micro_usd = self.summary.running_cost.or(conversation.cost_micro_usd);
    }
}

/// A stdout that `has_events` is no use to a reader, who has the transcript for that.
fn last_output(trace: &Trace, has_events: bool) -> Option<String> {
    let streams = [
        ("stdout", if has_events { "" } else { trace.stdout().trim() }),
        ("stderr", trace.stderr().trim()),
    ];
    let marked = streams.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| {
        let start = text.ceil_char_boundary(text.len().saturating_sub(LAST_OUTPUT_BYTES));
        format!("[no final message; the end of {name} follows]\n{}", &text[start..])
    });
    marked.reduce(|stdout, stderr| format!("{stdout}\n{stderr}"))
}

/// A confined attempt's link could name any file of the runner's, and a FIFO would block.
fn read_result_file(path: &Path, confined: bool) -> Option<String> {
    let found = if confined { path.symlink_metadata() } else { path.metadata() };
    found.ok().filter(std::fs::Metadata::is_file)?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(CAPTURE_BYTES as u64).read_to_end(&mut bytes).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
