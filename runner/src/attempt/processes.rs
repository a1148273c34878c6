//! Runs processes in an open sandbox, under one time bound, and records what they print.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use hexfleet_kernel::attempt::{End, Exit};
use hexfleet_protocol::output::{Origin, Stream};
use hexfleet_protocol::transcript::{Step, StepKind};
use tokio::time::{Instant, sleep_until, timeout};

use super::trace::Trace;
use super::{Early, Stop, trouble};
use crate::executor::{Closed, Opened};
use crate::gateway::{Door, Pass};
use crate::secrets::Secrets;
use crate::shim::frame::{Input, Launch, Reply, Request};
use crate::spool::Spool;

/// The shim's own deadline is this much later, so it acts only if the runner does not.
const SHIM_SLACK: Duration = Duration::from_secs(10);
/// How long stopped processes get to say their last, before the sandbox is closed on them.
const STOP_BOUND: Duration = Duration::from_millis(1300);
/// How long a process that has been asked to end by itself gets for that, before it is stopped.
const WIND_DOWN_BOUND: Duration = Duration::from_secs(4);
/// Longer than any attempt, and short enough to add to an instant.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

pub(super) struct Job {
    pub(super) origin: Origin,
    pub(super) argv: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    /// Whether the listener feeds its stdin. Such a job runs alone.
    pub(super) takes_input: bool,
    /// How much of the end of stdout to keep.
    pub(super) stdout_bytes: usize,
}

impl Job {
    pub(super) fn plain(origin: Origin, argv: &[String]) -> Self {
        Self { origin, argv: argv.to_vec(), env: Vec::new(), takes_input: false, stdout_bytes: 0 }
    }
}

/// Hears what processes print, unmasked, and says how long they are worth waiting for.
pub(super) trait Listener {
    fn hear(&mut self, _stream: Stream, _bytes: &[u8]) {}

    /// Whether what has just come on stdout is to be stored.
    fn keeps_stdout(&self) -> bool {
        true
    }

    /// What to write to the process next. This is asked at the start, and after all that is heard.
    fn poll_input(&mut self) -> Option<Input> {
        None
    }

    /// The steps of a transcript to store, likewise.
    fn poll_steps(&mut self) -> Vec<Step> {
        Vec::new()
    }

    /// Why they are to be stopped at once, before any more input.
    fn cuts_short(&self) -> Option<End> {
        None
    }

    /// When they are to be stopped, with [`End::Silent`], unless more is heard.
    fn gives_up_at(&self) -> Option<Instant> {
        None
    }

    /// They are about to be stopped. Returns whether it has input that asks them to end by themselves.
    fn wind_down(&mut self) -> bool {
        false
    }

    /// Ends once it may have input, though nothing was heard. It must be safe to cancel.
    fn stir(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

impl Listener for () {}

pub(super) struct Processes<'a> {
    opened: Opened,
    /// The project's folder, as the processes see it.
    pub(super) cwd: PathBuf,
    pub(super) env: BTreeMap<String, String>,
    /// As [`Launch::templates`].
    pub(super) templates: BTreeMap<String, String>,
    /// For the door that is opened once the sandbox is ready, with whether that is a container.
    pub(super) pass: Option<(Arc<Pass>, bool)>,
    pub(super) door: Option<Door>,
    spool: &'a mut Spool,
    secrets: &'a Secrets,
    stop: &'a Stop,
    deadline: Instant,
    started: u32,
}

impl<'a> Processes<'a> {
    pub(super) fn new(
        opened: Opened,
        prefix: &str,
        env: BTreeMap<String, String>,
        spool: &'a mut Spool,
        secrets: &'a Secrets,
        stop: &'a Stop,
    ) -> Self {
        let cwd = opened.workspace.join(prefix).components().collect();

        let templates = BTreeMap::new();
        Self {
            opened,
            cwd,
            env,
            templates,
            pass: None,
            door: None,
            spool,
            secrets,
            stop,
            deadline: Instant::now(),
            started: 0,
        }
    }

    /// A path in the scratch folder, as the processes see it.
    pub(super) fn in_scratch(&self, name: &str) -> String {
        self.opened.scratch.join(name).to_string_lossy().into_owned()
    }

    pub(super) fn container(&self) -> Option<&str> {
        self.opened.sandbox.container()
    }

    /// Why a tool that the user has may be missing here.
    pub(super) fn missing_tools(&self) -> Option<&String> {
        self.opened.missing_tools.as_ref()
    }

    /// Waits for the sandbox itself, and for its services.
    pub(super) async fn await_sandbox(&mut self) -> Result<(), Early> {
        let delays = self.opened.sandbox.delays();
        let spool = &mut self.spool;
        let tell_of_delays = async {
            if let Some(mut delays) = delays {
                while delays.changed().await.is_ok() {
                    let line = format!("waiting: {}\n", *delays.borrow());
                    let _ = spool.write(&Origin::Setup, Stream::Stderr, &line);
                }
            }
            std::future::pending().await
        };
        let way_out = tokio::select! {
            biased;
            never = tell_of_delays => never,
            end = self.stop.given() => return Err(end),
            ready = self.opened.sandbox.ready() => ready?,
        };
        self.env = way_out.into_iter().chain(std::mem::take(&mut self.env)).collect();
        let Some((pass, is_confined)) = self.pass.take() else { return Ok(()) };
        let door = tokio::select! {
            biased;
            end = self.stop.given() => return Err(end),
            door = Door::open(pass, &mut self.opened.session, is_confined) => door,
        };
        let door = door.map_err(|error| End::Abandoned {
            reason: format!("its sandbox has no way to the gateway ({error})"),
        })?;
        self.door.insert(door).add_variables(&mut self.env);
        Ok(())
    }

    /// Bounds all that is run from now on.
    pub(super) async fn limit(&mut self, bound: Duration) -> Result<(), Early> {
        let bound = bound.min(LONGEST);
        self.deadline = Instant::now() + bound;
        self.send(Request::Deadline(bound + SHIM_SLACK)).await
    }

    pub(super) async fn run_one(
        &mut self,
        job: Job,
        listener: &mut impl Listener,
    ) -> (Trace, Result<(), Early>) {
        let (mut traces, ended) = self.run(vec![job], listener).await;
        (traces.remove(0), ended)
    }

    /// Runs `jobs` side by side, and gives a trace for each.
    pub(super) async fn run(
        &mut self,
        jobs: Vec<Job>,
        listener: &mut impl Listener,
    ) -> (Vec<Trace>, Result<(), Early>) {
        let mut traces: Vec<_> =
            jobs.iter().map(|job| Trace::new(job.origin.clone(), job.stdout_bytes)).collect();
        let mut running = BTreeMap::new();
        let ended = match self.start(jobs, &mut running).await {
            Ok(()) => self.follow(&mut running, &mut traces, listener).await,
            Err(end) => Err(end),
        };

        let cut_off: Vec<_> = running.values().map(|(index, _)| *index).collect();
        if !running.is_empty() && listener.wind_down() {
            let _ =
                timeout(WIND_DOWN_BOUND, self.hear_out(&mut running, &mut traces, listener, true))
                    .await;
        }
        if !cut_off.is_empty() && self.send(Request::Stop).await.is_ok() {
            let _ = timeout(STOP_BOUND, self.hear_out(&mut running, &mut traces, listener, false))
                .await;
        }
        // A refusal that came as these processes were ending must not stop the next.
        if let Some(door) = &self.door {
            door.meter().poll_stop();
        }
        cut_off.into_iter().for_each(|index| traces[index].exit = None);
        let flushed =
            traces.iter_mut().try_for_each(|trace| trace.finish(self.secrets, self.spool));
        (traces, ended.and(flushed.map_err(trouble)))
    }

    pub(super) fn record(&mut self, steps: Vec<Step>) -> Result<(), Early> {
        steps.into_iter().try_for_each(|step| self.spool.record(step)).map_err(trouble)
    }

    /// Ends every process, and the sandbox.
    pub(super) async fn close(mut self) -> Result<Closed, Early> {
        if let Some(door) = &self.door {
            door.close().await;
        }
        let recorded = self.record_usage();
        drop(self.opened.session);
        let closed = self.opened.sandbox.close().await?;
        recorded.map(|()| closed)
    }

    /// Stores the gateway's figure as a step, so that it counts also if the runner is lost.
    fn record_usage(&mut self) -> Result<(), Early> {
        let Some(usage) = self.door.as_mut().and_then(Door::poll_usage) else { return Ok(()) };
        let (at_ms, kind) = (Some(hexfleet_protocol::now()), StepKind::Usage { usage });
        self.record(vec![Step { n: 0, at_ms, subagent: None, kind }])
    }

    async fn start(&mut self, jobs: Vec<Job>, running: &mut Running) -> Result<(), Early> {
        self.stop.check()?;
        for (index, Job { argv, env, takes_input, .. }) in jobs.into_iter().enumerate() {
            self.started += 1;
            running.insert(self.started, (index, argv.first().cloned().unwrap_or_default()));
            let cwd = self.cwd.to_string_lossy().into_owned();
            let env = [("PWD".to_owned(), cwd.clone())]
                .into_iter()
                .chain(self.env.clone())
                .chain(env)
                .collect();
            let launch = Launch {
                argv,
                env,
                templates: Vec::from_iter(self.templates.clone()),
                cwd,
                takes_input,
            };
            self.send(Request::Spawn(self.started, launch)).await?;
        }
        Ok(())
    }

    async fn follow(
        &mut self,
        running: &mut Running,
        traces: &mut [Trace],
        listener: &mut impl Listener,
    ) -> Result<(), Early> {
        let mut ended = Ok(());
        while !running.is_empty() {
            self.record(listener.poll_steps())?;
            self.record_usage()?;
            if self.door.as_ref().is_some_and(|door| door.meter().poll_stop()) {
                return Err(End::OverBudget);
            } else if let Some(end) = listener.cuts_short() {
                return Err(end);
            }
            while let Some(input) = listener.poll_input() {
                self.send(Request::Input(self.started, input)).await?;
            }
            let (until, end) = match listener.gives_up_at() {
                Some(at) if at < self.deadline => (at, End::Silent),
                _ => (self.deadline, End::TimedOut),
            };
            let reply = tokio::select! {
                biased;
                end = self.stop.given() => return Err(end),
                () = sleep_until(until) => return Err(end),
                // Before the replies, or a process that fails for the gateway's refusal would seem to have failed.
                Some(()) = OptionFuture::from(self.door.as_mut().map(Door::changed)) => continue,
                // Before `stir`, or output that waits to be read would pass for quiet.
                reply = self.opened.session.next() => reply.map_err(|error| vanished(&error))?,
                () = listener.stir() => continue,
            };
            match self.take(reply, running, traces, listener) {
                // The others still have something to say.
                failed @ Err(End::CouldNotStart { .. }) => ended = ended.and(failed),
                taken => taken?,
            }
        }
        ended
    }

    /// Takes the last words of processes that are ending. `answers` if the listener may still speak to them.
    async fn hear_out(
        &mut self,
        running: &mut Running,
        traces: &mut [Trace],
        listener: &mut impl Listener,
        answers: bool,
    ) -> Result<(), Early> {
        while !running.is_empty() {
            self.record(listener.poll_steps())?;
            while answers && let Some(input) = listener.poll_input() {
                self.send(Request::Input(self.started, input)).await?;
            }
            let reply = self.opened.session.next().await.map_err(|error| vanished(&error))?;
            let _ = self.take(reply, running, traces, listener);
        }
        Ok(())
    }

    fn take(
        &mut self,
        reply: Reply,
        running: &mut Running,
        traces: &mut [Trace],
        listener: &mut impl Listener,
    ) -> Result<(), Early> {
        let (id, stream, bytes) = match reply {
            Reply::Stdout(id, bytes) => (id, Stream::Stdout, bytes),
            Reply::Stderr(id, bytes) => (id, Stream::Stderr, bytes),
            Reply::Listening(_) | Reply::Tunnel(..) => return Ok(()),
            Reply::Exited(id, status) => {
                let status = ExitStatus::from_raw(status);
                if let Some((index, _)) = running.remove(&id) {
                    let killed = Exit::Signal(status.signal().unwrap_or(0));
                    traces[index].exit = Some(status.code().map_or(killed, Exit::Code));
                }
                return Ok(());
            }
            Reply::CouldNotStart(id, why) => {
                let (_, program) = running.remove(&id).unwrap_or_default();
                let remedy = match self.missing_tools() {
                    Some(explanation) => format!("Note that {explanation}"),
                    None => format!("Install it {}, or correct its name", self.opened.whereabouts),
                };
                let reason = format!("cannot run `{program}`: {why}. {remedy}");
                return Err(End::CouldNotStart { reason });
            }
        };
        let Some(&(index, _)) = running.get(&id) else { return Ok(()) };
        listener.hear(stream, &bytes);
        if stream == Stream::Stdout && !listener.keeps_stdout() {
            return Ok(());
        }
        traces[index].push(stream, &bytes, self.secrets, self.spool).map_err(trouble)
    }

    /// An attempt can stop its shim, which then reads nothing, so this has bounds too.
    async fn send(&mut self, request: Request) -> Result<(), Early> {
        match timeout(SHIM_SLACK, self.opened.session.send(&request)).await {
            Ok(sent) => sent.map_err(|error| vanished(&error)),
            Err(elapsed) => Err(vanished(&elapsed.into())),
        }
    }
}

/// For each process's id: the index of its job, and its program.
type Running = BTreeMap<u32, (usize, String)>;

fn vanished(error: &std::io::Error) -> End {
    End::Abandoned { reason: format!("its sandbox ended without warning ({error})") }
}
