//! Following a run up: its own plan again, from the step and the conversation that wrote its work,
//! with what has been said of that since.

use std::sync::Arc;

use hexfleet_forge::{self as forge, Keyring};
use hexfleet_kernel::delivery::{PullState, Remote};
use hexfleet_kernel::files::Carried;
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{Aim, Checkpoint};
use hexfleet_kernel::run::{RunMetadata, RunWork};
use hexfleet_kernel::sandbox::CacheRules;
use hexfleet_kernel::{GitId, Plan, Run, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::launches::{Bounds, ReviseRequest};
use hexfleet_protocol::api::launches::{FollowUpLaunch, Launch, LaunchId, Review};
use hexfleet_protocol::api::retries::HandEdits;
use hexfleet_snapshot::Checkout;

use crate::backend::{ExecutorOptions, Placement, Span, WorktreeRequest};
use crate::retry::handback;
use crate::{Backend, Fleet, Project, ProjectFiles, Result, Started, delivery, resolve};

#[derive(Debug, thiserror::Error)]
pub enum ReviseError {
    #[error("it has not ended; to guide it, use `steer`")]
    NotEnded,
    #[error("it did no work of its own; name a story's run, as `hexfleet backlog` shows it")]
    NoOwnWork,
    #[error(
        "there is no review comment and no failed CI check to go by; add a note that says what to change"
    )]
    NothingAsked,
    #[error("only a run in a git repository can be revised")]
    NotInGit,
    #[error("this folder is not in its project; go to the checkout that it was started from")]
    OtherProject,
    #[error("the fleet has its files but not their history; revise it from its checkout")]
    NoHistory,
}

pub struct ReviseOrder {
    pub run: String,
    pub request: ReviseRequest,
    pub executor: ExecutorOptions,
}

/// In the run's own project, the follow-up starts from the checkout. From anywhere else, the fleet
/// launches it as `id`.
pub async fn revise(
    backend: &(dyn Backend + 'static),
    id: LaunchId,
    ReviseOrder { run, request, executor }: ReviseOrder,
) -> Result<Started> {
    let view = backend.view(&run).await?;
    let run = view.run_id.clone();
    let record = backend.record(&run).await?;
    let earlier = record.run();
    let start = async {
        check_revisable(earlier)?;
        let has_note = request.note.as_ref().is_some_and(|note| !note.trim().is_empty());
        let in_project = match backend.fleet() {
            // Only the fleet can start a run in another's name.
            Ok(fleet) if fleet.acts_for_owner_of(&view).await? => None,
            // This checkout may be on that very pull request, whose harness must not be taken.
            Ok(_) if earlier.plan().is_outside() => None,
            _ => backend.in_project_of(earlier).await?,
        };
        // A coordinator's own board has no project, and its tokens are not its visitors'.
        let keyring = backend.project().map_or(Ok(Keyring::default()), Project::keyring)?;
        match (in_project, backend.fleet()) {
            (Some(own), _) => {
                let review = match review_of(earlier, has_note, &keyring).await {
                    // The fleet may have a login that this machine lacks.
                    Err(crate::Error::Forge(error))
                        if error.is_about_logins()
                            && let Ok(fleet) = backend.fleet() =>
                    {
                        return launch(fleet, id, &run, request, None).await;
                    }
                    review => review?,
                };
                FollowUp::new(earlier, &request, review)?.start_in(&*own, executor).await
            }
            (None, Ok(fleet)) if executor == ExecutorOptions::default() => {
                let review = match review_of(earlier, false, &keyring).await {
                    Err(crate::Error::Forge(error)) if error.is_about_logins() => None,
                    review => Some(review?),
                };
                launch(fleet, id, &run, request, review).await
            }
            (None, _) => Err(ReviseError::OtherProject)?,
        }
    };
    start.await.map_err(|error| error.doing("revise", &run))
}

async fn launch(
    fleet: &Fleet,
    id: LaunchId,
    run: &str,
    revise: ReviseRequest,
    review: Option<Review>,
) -> Result<Started> {
    let forges = fleet.project().ok().map(Project::own_forges).transpose()?;
    let request = FollowUpLaunch { run: run.to_owned(), revise, review, forges };
    fleet.started_by(fleet.launch(id, Launch::FollowUp(request)).await?).await
}

pub fn check_revisable(run: &Run) -> Result<(), ReviseError> {
    match run.plan().purpose() {
        _ if run.disposition().is_none() => Err(ReviseError::NotEnded),
        Purpose::Drive | Purpose::Delivery | Purpose::Repair | Purpose::Clone => {
            Err(ReviseError::NoOwnWork)
        }
        Purpose::Work | Purpose::Story | Purpose::Baseline => Ok(()),
    }
}

/// What the forge says of the delivery of `earlier`. With `may_lack_login`, no login means that it says nothing.
pub(crate) async fn review_of(
    earlier: &Run,
    may_lack_login: bool,
    keyring: &Keyring,
) -> Result<Review> {
    let Some((delivery, delivered)) = earlier.plan().delivery.as_ref().zip(earlier.delivered())
    else {
        return Ok(Review::default());
    };
    let forge = match keyring.connect(&delivery.urls()) {
        Err(forge::Error::UnknownHost(_)) if delivered.pull_request.is_none() => {
            return Ok(Review::default());
        }
        Err(error) if error.is_about_logins() && may_lack_login => return Ok(Review::default()),
        forge => forge?,
    };
    let feedback = forge.feedback(delivered.pull_request.as_ref(), &delivered.tip).await?;
    let merged = match &delivered.pull_request {
        Some(pull) => forge.pull(pull.number).await?.state == PullState::Merged,
        None => false,
    };
    Ok(Review { feedback, merged })
}

pub(crate) struct FollowUp<'a> {
    earlier: &'a Run,
    plan: Plan,
    checkpoint: Arc<Checkpoint>,
    /// The branch that has its work, if that was delivered.
    pub(crate) branch: Option<Remote>,
}

impl<'a> FollowUp<'a> {
    pub(crate) fn new(earlier: &'a Run, request: &ReviseRequest, review: Review) -> Result<Self> {
        let note = request.note.clone().filter(|note| !note.trim().is_empty());
        let asks: Vec<_> = note.into_iter().chain(review.feedback).collect();
        if asks.is_empty() {
            Err(ReviseError::NothingAsked)?;
        }
        let mut plan = earlier.plan_afresh();
        plan.waits_for_answers = request.questions;
        let budget = request.budget.as_ref().map(Bounds::settings).unwrap_or_default();
        plan.set_budget(&budget).map_err(resolve::StartError::Budget)?;
        let mut checkpoint =
            earlier.checkpoint(&request.from.clone().map_or(Aim::Edits, Aim::Node), &[])?;
        checkpoint.make_follow_up(&plan);
        let mut added = vec![
            format!(
                "## Follow-up to {}\n\nIts work is in the files already. Change it as is asked here:",
                earlier.spec().alias
            ),
            text::paragraphs(asks),
        ];
        let mut branch = None;
        if let Some((delivery, delivered)) = plan.delivery.as_deref_mut().zip(earlier.delivered()) {
            // What has merged is followed up from its target, on a new branch.
            let has_merged = delivered.merged || review.merged;
            delivery.branch = if has_merged { None } else { Some(delivered.branch.clone()) };
            delivery.builds_on.clear();
            let name = delivery.branch.as_ref().unwrap_or(&delivered.target);
            branch = Some(Remote::new(delivery.remote.url(), Some(name))?);
        } else if !earlier.trail().is_empty() {
            added.push(format!("What sent that run's work back:\n\n{}", earlier.trail()));
        }
        // An agent that works from a plan or a spec may never be shown the prompt.
        if earlier.may_edit(&checkpoint.node) && !plan.shows_prompt_to(&checkpoint.node) {
            checkpoint.add_note(&text::paragraphs(added.clone()));
        }
        plan.prompt = Some(text::paragraphs(plan.prompt.into_iter().chain(added)));
        Ok(Self { earlier, plan, checkpoint: Arc::new(checkpoint), branch })
    }

    /// It has no files yet.
    pub(crate) fn as_run(&self, carried: Option<Carried>) -> NewRun {
        let spec = self.earlier.spec();
        let (carried, cache) = (carried.map(Into::into), CacheRules::READ_ONLY);
        let plan = Plan { carried, cache, ..self.plan.clone() };
        NewRun {
            prefix: spec.prefix.clone(),
            checkpoint: Some(Arc::clone(&self.checkpoint)),
            metadata: RunMetadata { batch: None, ..spec.metadata.clone() },
            ..NewRun::new(format!("revise:{}", spec.alias), plan)
        }
    }

    /// It starts from the earlier run's files, on the commit that those were recorded with.
    pub(crate) fn continuing(&self, edits: Option<HandEdits>) -> Result<NewRun> {
        let mut work = self.work()?;
        if !work.can_be_continued() {
            Err(ReviseError::NoHistory)?;
        }
        if let Some(HandEdits { files, changes, .. }) = edits {
            work.end = files;
            work.changes.extend(changes);
        }
        let files = Some(work.end.clone());
        let carried = work.base.clone().map(|base| work.carried(base));
        Ok(NewRun { files, ..self.as_run(carried) })
    }

    fn work(&self) -> Result<RunWork> {
        Ok(self.earlier.work().ok_or(ReviseError::NotInGit)?)
    }

    /// The branch that `fetch` or --worktree made of the earlier run, and its tip, if that is not
    /// known to be the run's own work alone.
    async fn moved_branch(&self, checkout: &Checkout) -> Result<Option<(String, GitId)>> {
        let run = self.earlier.spec().alias.as_str();
        let (branch, fetched) = checkout.fetched(run)?.unzip();
        let branch = branch.unwrap_or_else(|| format!("hex/{run}"));
        let Ok(tip) = checkout.commit(&format!("refs/heads/{branch}")).await else {
            return Ok(None);
        };
        let is_the_runs = [fetched.as_ref(), self.work()?.end.head()].contains(&Some(&tip));
        Ok(if is_the_runs { None } else { Some((branch, tip)) })
    }

    /// `backend` is in the earlier run's project, whose harness is taken as it is now.
    async fn start_in(
        &self,
        backend: &(dyn Backend + 'static),
        mut executor: ExecutorOptions,
    ) -> Result<Started> {
        let alias = &self.earlier.spec().alias;
        let project = &backend.settings().await?;
        let work = self.work()?;
        let with_harness = |mut new: NewRun| {
            let config = project.config()?;
            new.plan.waits_for_answers |= config.questions;
            new.plan.forges = project.own_forges()?;
            resolve::with_harness(project, &config, new)
        };
        let checkout = project.checkout().await?;
        let moved = self.moved_branch(&checkout).await?;
        // What an agent wrote in a container is not run outside one, unless the user says so.
        if executor.executor.is_none() {
            executor = backend.options_of(alias)?;
        }
        if self.branch.is_none() && work.can_be_continued() {
            let mut edits = None;
            if let Some((branch, tip)) = &moved {
                let (view, snapshots) = (
                    backend.summary(alias.as_str()).await?,
                    backend.snapshots(alias.as_str()).await?,
                );
                let found =
                    edits.insert(handback::of_branch(&view, &snapshots, &checkout, tip).await?);
                if !found.changes.is_empty() {
                    let paths = text::some_of(found.changes.iter().map(|change| &change.path));
                    backend.notices().warn(format!(
                        "it also takes your commits on {branch}, which change {paths}"
                    ));
                }
            }
            let new = with_harness(self.continuing(edits)?)?;
            return backend.continue_from(self.earlier, new, executor).await;
        }

        let (carried, copy) = match &self.branch {
            Some(branch) => {
                let logins = delivery::git_route(&project.keyring()?, branch).await.logins;
                let latest =
                    checkout.fetch_branch(branch, branch.reference(), logins.as_deref()).await?;
                (None, WorktreeRequest::copy_of(&latest, Vec::new()))
            }
            // Only its files are known, so a three-way merge carries its work onto a commit.
            None => {
                let base = base_of(self.earlier, &checkout).await?;
                let results =
                    backend.results(alias.as_str(), Span::default(), Some(&checkout)).await?;
                let copy =
                    WorktreeRequest::copy_of(&base, results.patch_for(&checkout, &base).await?);
                (Some(Carried { start: None, ..work.carried(base) }), copy)
            }
        };
        if let Some((branch, tip)) = moved
            && !checkout.descends(&checkout.commit(&copy.base).await?, &tip).await?
        {
            let remedy = match &self.branch {
                Some(remote) => format!("push them to {} first", remote.reference()),
                None => "merge them with its result".to_owned(),
            };
            backend.notices().warn(format!(
                "{branch} has commits that this follow-up starts without; to keep them, {remedy}"
            ));
        }
        let new = with_harness(self.as_run(carried))?;
        backend.create(new, Placement { executor, worktree: Some(copy) }).await
    }
}

/// A commit of `checkout` to lay the files of `run` on. It is the run's base, if that was recorded
/// and is still here.
pub async fn base_of(run: &Run, checkout: &Checkout) -> Result<GitId> {
    if let Some(base) = run.work().and_then(|work| work.base)
        && checkout.commit(base.as_str()).await.is_ok()
    {
        return Ok(base);
    }
    Ok(checkout.commit("HEAD").await?)
}
