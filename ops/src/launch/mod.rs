//! The coordinator's end of a launch: from the request to the work that it starts.
//!
//! [`resolve`] keeps no state. All that it makes has an id that follows from the launch's, so a new
//! leader simply calls it again, and finds the clones and the checks where the last one left them.

mod batch;
mod clone;
mod contribution;
mod request;
mod retry;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_forge::Keyring;
use hexfleet_kernel::Person;
use hexfleet_kernel::attempt::Outcome;
use hexfleet_kernel::delivery::{Forges, Remote, StoryState};
use hexfleet_kernel::plan::{MAX_PROMPT_BYTES, PlanError};
use hexfleet_kernel::spend::Override;
use hexfleet_kernel::{Run, RunId};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::{BatchRequest, NewBatch, Workload};
use hexfleet_protocol::api::launches::{
    BatchLaunch, Bounds, Deliver, DriveLaunch, FollowUpLaunch, Launch, LaunchId, OwnFiles,
    Repository, RunLaunch, StartOptions,
};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::view::{RunRow, RunView};
use serde::{Deserialize, Serialize};

pub use self::contribution::ContributionError;
use self::contribution::Wanted;
use crate::backlog::{Backlog, Entry};
use crate::drive::{self, DriveError, Selection};
use crate::project::{ClonedProject, TeamLayer};
use crate::resolve::{self, StartError};
use crate::retry::Journals;
use crate::revise::{self, FollowUp};
use crate::{Notices, ProjectFiles, Result, baseline, delivery, project, refuse};

/// What a launch needs of its coordinator. An outage is [`crate::Error::Blob`], after which the launch is
/// resolved again.
#[async_trait]
pub trait Host: Journals {
    /// Whose the launch's work will be.
    fn owner(&self) -> Person;

    /// Whoever has asked for the launch: its owner, or an admin who has that owner's leave.
    fn requester(&self) -> String {
        self.owner().to_string()
    }

    fn blobs(&self) -> Blobs;

    /// The team's config as it was when the launch was asked for, so that every leader finds the same.
    async fn team_layer(&self) -> Result<Arc<TeamLayer>>;

    /// Starts each of `runs` that does not exist yet, and waits until all have ended. The inner
    /// error says why one could not start.
    async fn run_to_end(&self, runs: Vec<NewRun>) -> Result<Vec<Result<Ended>>>;

    /// The readable id and the tasks of one of the owner's batches.
    async fn work_of_batch(&self, name: &str) -> Result<(String, Workload)>;

    /// The runs that have driven stories of `repository`.
    fn story_runs(&self, repository: &str) -> Vec<RunRow>;

    /// The owner's logins for the hosts in `forges`, and then the coordinator's own.
    async fn keyring(&self, forges: &Forges) -> Result<Keyring>;
}

pub struct Ended {
    pub view: RunView,
    /// That of its last attempt.
    pub outcome: Outcome,
}

/// What a launch starts. It is journaled, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Run(Box<NewRun>),
    Batch(Box<NewBatch>),
    Retry { batch: String, request: BatchRequest },
    Nothing,
}

/// Refuses what is wrong whatever the repositories hold.
pub fn check(launch: &Launch) -> Result<()> {
    let check_budget = |budget: &Option<Bounds>| -> Result<()> {
        budget.as_ref().map(Bounds::parse::<Override>).transpose().map_err(StartError::Budget)?;
        Ok(())
    };
    let check_options = |options: &StartOptions| -> Result<()> {
        check_budget(&options.budget)?;
        // A target is held to the rules for any ref, whatever its repository.
        Remote::new("/", options.target.as_deref())?;
        delivery::mode(options).map(drop)
    };
    match launch {
        Launch::Run(RunLaunch { from, start, .. }) => {
            if start.prompt.as_ref().is_some_and(|prompt| prompt.len() > MAX_PROMPT_BYTES) {
                Err(PlanError::PromptTooLarge)?;
            }
            check_options(&start.options)?;
            delivery::for_clone(&remote_of(from)?, &start.options).map(drop)
        }
        Launch::Drive(DriveLaunch { drive, .. }) if drive.all && drive.story.is_some() => {
            refuse("give `story` or `all`, and not both")
        }
        Launch::Drive(DriveLaunch { from, drive, .. }) => {
            remote_of(from)?;
            check_options(&drive.options)
        }
        Launch::Batch(launch) => {
            batch::check(launch)?;
            check_options(&launch.options)
        }
        Launch::FollowUp(follow_up) => check_budget(&follow_up.revise.budget),
        Launch::Retry(launch) => check_budget(&launch.retry.budget),
        Launch::BatchRetry(launch) => check_budget(&launch.budget),
    }
}

fn remote_of(from: &Repository) -> Result<Remote> {
    delivery::to_clone(&from.repo, from.reference.as_deref())
}

/// `id` must be one that nobody else could foresee, or they could make its clone before it does.
/// All that the work's plans name is stored by the time that it is returned.
pub async fn resolve(
    host: &dyn Host,
    id: LaunchId,
    launch: &Launch,
    notices: &Notices,
) -> Result<Work> {
    let no_files = OwnFiles::default();
    let mut own = match launch {
        Launch::Run(RunLaunch { own, .. })
        | Launch::Batch(BatchLaunch { own, .. })
        | Launch::Drive(DriveLaunch { own, .. }) => own,
        Launch::Retry(launch) => &launch.own,
        Launch::BatchRetry(launch) => &launch.own,
        Launch::FollowUp(_) => &no_files,
    }
    .clone();
    if let Some(sent) = &own.harness {
        own.harness = Some(project::checked_harness(sent, &host.blobs(), notices).await?);
    }
    let sent = match &own.config {
        Some(_) => {
            Some(ClonedProject::new(String::new(), BTreeMap::new(), &own, notices).own_forges()?)
        }
        None => None,
    };
    // The hosts that one person has named must never be given another's tokens.
    let forges_of = |earlier: &Run| {
        let is_own = earlier.spec().metadata.owner() == host.owner();
        if is_own { earlier.plan().forges.clone() } else { Forges::new() }
    };
    let team = host.team_layer().await?;
    let resolver = |priority, forges| Resolver {
        host,
        id,
        own,
        team,
        priority,
        forges,
        notices: notices.clone(),
    };
    match launch {
        Launch::Run(run) => {
            resolver(run.start.options.priority, sent.unwrap_or_default()).run(run).await
        }
        Launch::Batch(batch) => {
            resolver(batch.options.priority, sent.unwrap_or_default()).batch(batch).await
        }
        Launch::Drive(drive) => {
            resolver(drive.drive.options.priority, sent.unwrap_or_default()).drive(drive).await
        }
        Launch::Retry(launch) => {
            let earlier = host.run_called(&launch.run).await?;
            let forges = sent.unwrap_or_else(|| forges_of(&earlier));
            resolver(earlier.spec().metadata.priority, forges).retry(&earlier, launch).await
        }
        Launch::BatchRetry(launch) => {
            let (batch, work) = host.work_of_batch(&launch.batch).await?;
            let forges = sent.or_else(|| Some(work.plans().next()?.forges.clone()));
            resolver(0, forges.unwrap_or_default()).retry_batch(batch, work, launch).await
        }
        Launch::FollowUp(follow_up) => {
            let earlier = host.run_called(&follow_up.run).await?;
            let forges = follow_up.forges.clone().unwrap_or_else(|| forges_of(&earlier));
            resolver(earlier.spec().metadata.priority, forges).follow_up(&earlier, follow_up).await
        }
    }
}

struct Resolver<'a> {
    host: &'a dyn Host,
    id: LaunchId,
    own: OwnFiles,
    team: Arc<TeamLayer>,
    priority: i32,
    /// The hosts that the owner's own tokens go to.
    forges: Forges,
    notices: Notices,
}

impl Resolver<'_> {
    /// `files` are those of a `.hex/`, which messages call `label`.
    fn project(&self, label: String, files: BTreeMap<String, Vec<u8>>) -> ClonedProject<'_> {
        let project = ClonedProject::new(label, files, &self.own, &self.notices);
        ClonedProject { team: Some(&self.team), ..project }
    }

    async fn run(&self, RunLaunch { from, start, .. }: &RunLaunch) -> Result<Work> {
        let cloned = self.clone_repository(Wanted::new(remote_of(from)?, &start.options)).await?;
        let delivery = cloned.delivery(&start.options)?;
        let mut start = start.clone();
        if let Some(contribution) = &cloned.project.contribution
            && start.graph == project::REVIEW
        {
            let (reference, target) = (cloned.remote.reference(), &contribution.comparison.target);
            start
                .prompt
                .get_or_insert_with(|| format!("The changes of {reference} against {target}"));
        }
        let mut new = resolve::run(&cloned.project, &start, delivery)?;
        cloned.give_files_to(&mut new);
        self.work_of(new).await
    }

    async fn drive(&self, DriveLaunch { from, drive, .. }: &DriveLaunch) -> Result<Work> {
        let mut request = drive.clone();
        request.options.deliver.get_or_insert(Deliver::Branch);
        let reference = from.reference.as_deref().or(request.options.target.as_deref());
        let wanted = Wanted::new(Remote::new(&from.repo, reference)?, &request.options);
        let cloned = self.clone_repository(wanted).await?;
        if !cloned.project.files.contains_key(hexfleet_snapshot::BACKLOG_MARK) {
            Err(DriveError::NoBacklog)?;
        }
        let mut backlog = Backlog::of_files(&cloned.project)?;
        let label = cloned.project.config()?.backlog.label;
        if label.is_some() && cloned.is_outside() {
            self.notices.warn("a run from outside gets no login to comment on issues with, so it leaves those out");
        } else if let Some(label) = label {
            let origin = Remote::new(&from.repo, None)?;
            let forge =
                self.host.keyring(&self.forges).await?.connect(std::slice::from_ref(&origin))?;
            backlog.add_issues(forge.issues(&label).await?, &origin, &self.notices)?;
        }
        backlog.follow_runs(self.host.story_runs(&Remote::name_of(&from.repo)), "");

        // Config and stories stay those of the ref, even if the files come from a need's branch.
        let mut base = cloned.clone();
        let selection = Selection::choose(&backlog, &request, &mut base, &self.notices).await?;
        if selection.stories.is_empty() {
            // Without a checkout, `backlog` cannot say this.
            if backlog.entries.is_empty() {
                self.notices.warn(format!(
                    "{} has no stories in .hex/backlog or backlog/tasks",
                    cloned.project.label
                ));
            }
            for Entry { progress, .. } in &backlog.entries {
                if progress.state == StoryState::Blocked {
                    let run = progress
                        .run_id
                        .as_ref()
                        .map(|run| format!(" in {run}"))
                        .unwrap_or_default();
                    let why = progress.why.as_deref().unwrap_or("its run failed");
                    self.notices.warn(format!("`{}` is blocked{run}: {why}", progress.id));
                }
            }
            return Ok(Work::Nothing);
        }
        let delivery = cloned.delivery(&request.options)?;
        let (mut new, mut baselines) =
            drive::runs_for(&cloned.project, &selection, &request, delivery)?;
        baselines.iter_mut().chain([&mut new]).for_each(|run| base.give_files_to(run));
        self.pass_baselines(baselines, drive::WITHOUT_BASELINE).await?;
        self.work_of(new).await
    }

    /// It starts from a clone of the earlier run's branch, or else from the files that the fleet has.
    async fn follow_up(&self, earlier: &Run, request: &FollowUpLaunch) -> Result<Work> {
        revise::check_revisable(earlier)?;
        let has_note = request.revise.note.as_ref().is_some_and(|note| !note.trim().is_empty());
        let review = match request.review.clone() {
            Some(review) => review,
            None => {
                revise::review_of(earlier, has_note, &self.host.keyring(&self.forges).await?)
                    .await?
            }
        };
        let follow_up = FollowUp::new(earlier, &request.revise, review)?;
        let Some(branch) = follow_up.branch.clone() else {
            return self.work_of(follow_up.continuing(None)?).await;
        };
        let mut new = follow_up.as_run(None);
        self.clone_repository(Wanted::alone(branch)).await?.give_files_to(&mut new);
        self.work_of(new).await
    }

    async fn pass_baselines(&self, mut runs: Vec<NewRun>, way_out: &'static str) -> Result<()> {
        for (place, run) in runs.iter_mut().enumerate() {
            run.id = RunId(self.id.derive(&format!("baseline {place}")));
            run.store_attachments(&self.host.blobs()).await?;
        }
        for ended in self.host.run_to_end(runs).await? {
            baseline::judge(&ended?.view, way_out)?;
        }
        Ok(())
    }

    async fn work_of(&self, mut new: NewRun) -> Result<Work> {
        new.plan.forges.clone_from(&self.forges);
        new.store_attachments(&self.host.blobs()).await?;
        Ok(Work::Run(Box::new(NewRun { id: RunId(self.id.derive("run")), ..new })))
    }
}
