//! One attempt, from its intent to its outcome.

mod agent;
mod agent_job;
mod clone;
mod controls;
mod conversation;
mod forge;
mod harness;
mod in_place;
mod mutants;
mod new_entry;
mod outside;
mod prepare;
mod processes;
mod publish;
mod recap;
mod recorder;
mod setup;
mod shell;
mod shown_diff;
mod site;
mod steps;
#[cfg(test)]
pub(crate) mod testing;
mod trace;
mod trial;
mod turn;
mod warm;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use hexfleet_forge::Keyring;
use hexfleet_kernel::attempt::{Document, End, Intent, Outcome, StepResult, Work};
use hexfleet_kernel::delivery::Forges;
use hexfleet_kernel::family::Part;
use hexfleet_kernel::run::PREPARE_BOUND;
use hexfleet_kernel::sandbox::Network;

use hexfleet_snapshot::{FrozenLogin, remove_tree, write_inside};
use tokio::time::Instant;

use crate::cache::Cache;
use crate::environment::Environment;
use crate::executor::{Executor, ExecutorError, Folders};
use crate::gateway::{Gateway, Pass};
use crate::secrets::{Personal, Secrets};
use crate::spool::Spool;
use agent::Agent;
pub use conversation::{archive_conversation, take_over_conversation};
use hexfleet_protocol::limits::Limits;
use hexfleet_telemetry::Phase;
pub use shell::open_shell;
pub use shown_diff::with_diff;

pub use controls::Controls;
use controls::Steers;
pub(crate) use controls::Stop;
use harness::Laid;
pub use in_place::Undoing;
use prepare::Readied;
use processes::Processes;
pub use site::Site;
pub(crate) use trace::Trace;
use tracing::Span;

/// What a machine brings to every attempt.
#[derive(Clone)]
pub struct Host {
    pub executor: Arc<dyn Executor>,
    pub secrets: Secrets,
    pub cache: Cache,
    /// The user's own project, where attempts work in a worktree of it.
    pub project_root: Option<PathBuf>,
    pub limits: Limits,
    /// For a local run's delivery. A runner pushes with its machine's own git config.
    pub git_login: Option<FrozenLogin>,
    /// This machine's logins to forges, and before those an attempt's owner's.
    pub keyring: Keyring,
    pub gateway: Option<Arc<Gateway>>,
}

impl Host {
    pub fn new(executor: Arc<dyn Executor>, secrets: Secrets, cache: Cache) -> Self {
        Self {
            keyring: secrets.keyring(Forges::new()),
            executor,
            secrets,
            cache,
            project_root: None,
            limits: Limits::default(),
            git_login: None,
            gateway: None,
        }
    }

    /// Has its own tokens go to `forges`.
    pub fn with_forges(self, forges: Forges) -> Self {
        Self { keyring: self.secrets.keyring(forges), ..self }
    }

    /// For one attempt, which also has these secrets of its owner's.
    pub(crate) fn with_personal(&self, personal: &Personal, intent: &Intent) -> Self {
        let logins = intent
            .agent()
            .map(|agent| agent.worker.logins(agent_job::cloud_of(intent, &self.secrets)));
        let mut withheld = personal.replaces(&logins.unwrap_or_default());
        withheld.retain(|login| !intent.sandbox.secrets().iter().any(|named| named == login));
        let holders =
            [personal.holder(intent.forges.clone())].into_iter().chain(self.keyring.0.clone());
        let secrets = self.secrets.with_personal(personal, &withheld);
        Self { secrets, keyring: Keyring(holders.collect()), ..self.clone() }
    }
}

/// How an attempt ended before its time.
type Early = End;

struct Attempt<'a> {
    intent: &'a Intent,
    host: &'a Host,
    site: &'a mut Site,
    scratch: &'a Path,
    stop: &'a Stop,
    steers: &'a Steers,
    /// Present if its sandboxes have a way to the gateway.
    pass: Option<Arc<Pass>>,
    /// Pulling, building, restoring and `setup` share this bound.
    prepared_by: Instant,

    outcome: Outcome,
}

/// Runs `intent` to its end. Every process that it started has ended by then.
///
/// `scratch` is made and removed here. What the attempt prints goes, masked, to the file `output`.
pub async fn execute(
    intent: &Intent,
    host: &Host,
    site: &mut Site,
    scratch: &Path,
    output: &Path,
    controls: &Controls,
) -> Outcome {
    let (mut host, mut pass) = (Cow::Borrowed(host), None);
    if intent.is_outside
        && let Err(end) = host.to_mut().guard_against_outside()
    {
        return Outcome::ended(end);
    }
    if let Some(gateway) = host.gateway.clone() {
        let cloud = agent_job::cloud_of(intent, &host.secrets);
        match gateway.issue(intent, cloud, &mut host.to_mut().secrets, &controls.meter) {
            Ok(issued) => pass = issued,
            Err(end) => return Outcome::ended(end),
        }
    }
    let mut attempt = Attempt { pass, ..Attempt::new(intent, &host, site, scratch, controls) };
    // Each kind's future is large, and together they would not fit on a thread's stack.
    let ended = match &intent.work {
        Work::Clone(remote) => attempt.clone_repository(remote).boxed().await,
        Work::Forge(task) => attempt.at_forge(task).boxed().await,
        Work::Merge(parts) => attempt.merge(parts).boxed().await,
        Work::Agent(_) | Work::Command(_) | Work::Trial(_) => {
            attempt.in_sandbox(output).boxed().await
        }
    };
    if let Err(end) = ended {
        attempt.outcome.end = end;
    }
    if let Err(error) = remove_tree(scratch).await {
        tracing::warn!("cannot clean up after {}: {error}", intent.attempt);
    }

    let mut outcome = attempt.outcome;
    if let Some(pass) = &attempt.pass {
        outcome.usage = pass.meter.usage();
        outcome.notes.extend(pass.meter.notes());
    }
    let reason = match &mut outcome.end {
        End::Failed { reason }
        | End::CouldNotStart { reason }
        | End::Limited { reason, .. }
        | End::Abandoned { reason } => Some(reason),
        End::Completed
        | End::TimedOut
        | End::Silent
        | End::Stopped
        | End::OverBudget
        | End::HandedBack => None,
    };
    let left_out = outcome.left_out.iter_mut().map(|left| &mut left.name);
    for text in reason.into_iter().chain(&mut outcome.notes).chain(left_out) {
        *text = hexfleet_kernel::text::head_and_tail(&host.secrets.mask(text), 4096);
    }
    outcome
}

impl<'a> Attempt<'a> {
    fn new(
        intent: &'a Intent,
        host: &'a Host,
        site: &'a mut Site,
        scratch: &'a Path,
        Controls { stop, steers, .. }: &'a Controls,
    ) -> Self {
        let (prepared_by, outcome) = (Instant::now() + PREPARE_BOUND, Outcome::default());
        Self { intent, host, site, scratch, stop, steers, pass: None, prepared_by, outcome }
    }

    /// Does the work of an attempt that has a sandbox, and keeps what that prints in `output`.
    async fn in_sandbox(&mut self, output: &Path) -> Result<(), Early> {
        // A missing secret should show before anything slow is done.
        self.variables()?;
        let mut spool = Spool::create(output).map_err(trouble)?;
        let ended = match &self.intent.work {
            Work::Trial(work) => self.try_on_copy(work, &mut spool).boxed().await,
            _ => self.run(&mut spool).boxed().await,
        };
        spool.finish().map_err(trouble).and(ended)
    }

    async fn run(&mut self, spool: &mut Spool) -> Result<(), Early> {
        let Self { intent, host, .. } = *self;
        let meter = self.pass.as_ref().map(|pass| pass.meter.clone());
        let mut agent = intent
            .agent()
            .map(|work| Agent::new(intent, work, host, self.scratch, self.steers, meter));
        let restoring = Phase::Restore.begin(intent);
        let in_time = self.deadline("getting the image and restoring the files");
        let (environment, harness) = in_time.bound(self.prepare(agent.as_mut(), spool)).await?;
        drop(restoring);
        let Readied { setup, under, broken } = self.find_setup(&environment, spool).await?;
        if let Some(laid) = harness.as_ref().filter(|_| !host.executor.confines()) {
            laid.link_to_real_home().map_err(trouble)?;
        }

        let executing = Phase::Execute.begin(intent);
        let folders =
            Folders { workspace: &self.site.root(), scratch: self.scratch, under: &under };
        let mut processes = self.open(&environment, folders, harness.as_ref(), spool).await?;
        let mut set_up = processes.await_sandbox().await;
        if set_up.is_ok() && setup.is_some() {
            set_up = self.set_up(&mut processes, &environment).await;
        }
        let (began, config) =
            (file_clock(!environment.setup.is_empty()).await, self.site.config(intent));
        let mut worked = match (&set_up, broken) {
            (Ok(()), Some(step)) => {
                self.outcome.steps.push(step);
                Ok(())
            }
            (Ok(()), None) => self.work(&mut processes, agent.as_mut(), &executing).await,
            (Err(end), _) => Err(end.clone()),
        };
        // With a `setup`, the user has seen to the tools already.
        if self.outcome.steps.iter().any(StepResult::failed) && intent.sandbox.setup().is_none() {
            self.outcome.notes.extend(processes.missing_tools().cloned());
        }
        // If the sandbox cannot be closed, nothing else is kept of the attempt.
        self.outcome.usage = agent.as_ref().map(Agent::usage).unwrap_or_default();
        let closed = processes.close().await?;
        self.outcome.notes.extend(closed.notes);
        // No wait would open the sandbox's own walls.
        if let Err(End::Limited { reason, .. }) = &worked
            && agent.as_ref().is_some_and(Agent::never_reached_its_provider)
            && (*intent.sandbox.network() == Network::None || closed.has_refused_hosts)
        {
            worked = Err(End::Failed { reason: reason.clone() });
        }
        if let Some(remark) = closed.out_of_memory {
            worked = self.after_memory_kill(worked, remark);
        }
        if matches!(worked, Err(End::Failed { .. } | End::Silent))
            && *intent.sandbox.network() == Network::None
            && self.pass.is_none()
        {
            self.outcome
                .notes
                .push("it had no network, since `sandbox.network` is `none`".to_owned());
        }
        if worked.is_err() {
            hexfleet_telemetry::fail(&executing, "cut_short");
        }
        drop(executing);

        let _recording = Phase::Snapshot.begin(intent);

        let result = match agent {
            Some(agent) if set_up.is_ok() => {
                self.outcome.tampered.extend(harness.iter().flat_map(Laid::tampered));
                agent.conclude(worked.as_ref().err(), self.site, &mut self.outcome).await
            }
            _ => StepResult::describe_all(&self.outcome.steps),
        };
        worked = worked.and_then(|()| self.save(&result));
        // Half a `setup` is no work, and a repeat after trouble starts from the same files as this.
        if set_up.is_ok() && !matches!(worked, Err(End::Abandoned { .. })) {
            self.site
                .capture(intent, setup, &under.workspace, &host.secrets, &mut self.outcome)
                .boxed()
                .await?;
            self.outcome.has_changed_config = self.site.config(intent) != config;
            if intent.agent().is_some_and(|agent| !agent.read_only) {
                self.outcome.left_out = self.site.ignored_since(began).await;
            }
        }
        worked
    }

    /// It runs only git, so it needs no sandbox. It is soon over, and is not stopped half-way.
    async fn merge(&mut self, parts: &[Part]) -> Result<(), Early> {
        self.stop.check()?;
        let _merging = Phase::Snapshot.begin(self.intent);
        self.outcome.conflict = self.site.merge(self.intent, parts).await?;
        if self.outcome.conflict.is_none() {
            self.save("")?;
        }
        self.site.capture(self.intent, None, &[], &self.host.secrets, &mut self.outcome).await
    }

    /// Writes the node's document, if it has one.
    fn save(&self, result: &str) -> Result<(), Early> {
        let Some(Document { path, text }) = &self.intent.document else { return Ok(()) };
        let text = format!("{}\n", text.as_deref().unwrap_or(result).trim_end());
        write_inside(&self.site.root(), path.as_ref(), &text, self.host.executor.owner()).map_err(
            |error| End::Failed {
                reason: format!("its result cannot be saved as {path}: {error}"),
            },
        )
    }

    /// The kill may have hit a child alone, whose parent then carried on.
    fn after_memory_kill(
        &mut self,
        worked: Result<(), Early>,
        remark: String,
    ) -> Result<(), Early> {
        let failed_step = self.outcome.steps.iter_mut().find(|step| step.failed());
        match (&worked, failed_step) {
            // The work may be what takes the memory, so this is a counterexample like any other.
            (Ok(()), Some(step)) => step.excerpt += &format!("\n[{remark}]"),
            // A check that passes without a part of itself proves nothing.
            (Ok(()), None) if self.intent.agent().is_none() => {
                return Err(End::Failed { reason: remark });
            }
            // A repeat would only run out again.
            (Err(End::Abandoned { .. }), _) if self.stop.check().is_ok() => {
                return Err(End::Failed { reason: remark });
            }
            (Err(End::Failed { reason }), _) => {
                return Err(End::Failed { reason: format!("{reason}; {remark}") });
            }
            _ => {}
        }
        self.outcome.notes.push(remark);
        worked
    }

    async fn prepare(
        &mut self,
        agent: Option<&mut Agent<'_>>,
        spool: &mut Spool,
    ) -> Result<(Environment, Option<Laid>), Early> {
        let environment = self.get_environment(spool).boxed().await?;
        if let Some(agent) = agent {
            agent.prepare(self.site).await?;
            self.site.diff(self.intent).await?.into_iter().for_each(|diff| agent.show(&diff));
        }
        Ok((environment, self.lay_harness(self.scratch).await?))
    }

    async fn work(
        &mut self,
        processes: &mut Processes<'_>,
        agent: Option<&mut Agent<'_>>,
        span: &Span,
    ) -> Result<(), Early> {
        processes.limit(self.intent.bound).await?;
        let started = Instant::now();
        let worked = match (&self.intent.work, agent) {
            (Work::Command(command), _) => match &command.mutants {
                Some(folder) => mutants::run(command, folder, processes, &mut self.outcome).await,
                None => steps::run(command, processes, &mut self.outcome).await,
            },
            (Work::Agent(_), Some(agent)) => {
                agent.converse(processes, self.site.blobs().is_some(), span).await
            }
            _ => unreachable!("only agents and commands run in a sandbox"),
        };
        self.outcome.ran = started.elapsed();
        worked
    }
}

/// The time that a file would get now. That clock ticks only every few milliseconds, so after
/// `setup` it waits for a tick, or the last files of that would seem to be the agent's.
async fn file_clock(is_after_setup: bool) -> SystemTime {
    if is_after_setup {
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    tempfile::tempfile()
        .and_then(|file| file.metadata()?.modified())
        .unwrap_or_else(|_| SystemTime::now())
}

fn slow(what: &str) -> String {
    format!("{what} took more than {} minutes", PREPARE_BOUND.as_secs() / 60)
}

pub(crate) fn trouble(error: io::Error) -> End {
    End::Abandoned { reason: error.to_string() }
}

impl From<ExecutorError> for End {
    fn from(error: ExecutorError) -> Self {
        match error {
            ExecutorError::Refused(reason) => Self::CouldNotStart { reason },
            ExecutorError::Trouble(reason) => Self::Abandoned { reason },
        }
    }
}
