//! Following a run up: its own plan again, from its work, with what has been said of that since.

use hexfleet_forge as forge;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::files::Carried;
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{RunMetadata, RunWork};
use hexfleet_kernel::{GitId, Plan, Run, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::launches::{FollowUpLaunch, Launch, LaunchId, Review};
use hexfleet_snapshot::Checkout;

use crate::backend::{ExecutorOptions, Placement, Span, WorktreeRequest};
use crate::{Backend, ProjectFiles, Result, Started, delivery, resolve};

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

pub struct ReviseRequest {
    pub run: String,
    pub note: Option<String>,
    pub executor: ExecutorOptions,
}

/// In the run's own project, the follow-up starts from the checkout. From anywhere else, the fleet
/// launches it as `id`.
pub async fn revise(
    backend: &(dyn Backend + 'static),
    id: LaunchId,
    ReviseRequest { run, note, executor }: ReviseRequest,
) -> Result<Started> {
    let run = backend.view(&run).await?.run_id;
    let record = backend.record(&run).await?;
    let earlier = record.run();
    let start = async {
        check_revisable(earlier)?;
        let note = note.filter(|note| !note.trim().is_empty());
        let in_project = backend.in_project_of(earlier).await?;
        // A coordinator's own board has no project, and its tokens are not its visitors'.
        let is_users_machine = backend.project().is_ok();
        let token = |name: &str| if is_users_machine { delivery::own_token(name) } else { None };
        match (in_project, backend.fleet()) {
            (Some(own), _) => {
                let review = review_of(earlier, note.is_some(), token).await?;
                FollowUp::new(earlier, note, review)?.start_in(&*own, executor).await
            }
            (None, Ok(fleet)) if executor == ExecutorOptions::default() => {
                let review = match review_of(earlier, false, token).await {
                    Err(crate::Error::Forge(forge::Error::NoToken(_))) => None,
                    review => Some(review?),
                };
                let request = FollowUpLaunch { run: run.clone(), note, review };
                fleet.started_by(fleet.launch(id, Launch::FollowUp(request)).await?).await
            }
            (None, _) => Err(ReviseError::OtherProject)?,
        }
    };
    start.await.map_err(|error| error.doing("revise", &run))
}

pub fn check_revisable(run: &Run) -> Result<(), ReviseError> {
    match run.plan().purpose() {
        _ if run.disposition().is_none() => Err(ReviseError::NotEnded),
        Purpose::Drive | Purpose::Delivery | Purpose::Clone => Err(ReviseError::NoOwnWork),
        Purpose::Work | Purpose::Story | Purpose::Baseline => Ok(()),
    }
}

/// What the forge says of the delivery of `earlier`. A follow-up that has a note can do without a token.
pub(crate) async fn review_of(
    earlier: &Run,
    has_note: bool,
    secret: impl Fn(&str) -> Option<String>,
) -> Result<Review> {
    let Some((delivery, delivered)) = earlier.plan().delivery.as_ref().zip(earlier.delivered())
    else {
        return Ok(Review::default());
    };
    let forge = match forge::connect(delivery.urls(), secret) {
        Ok(forge) => forge,
        Err(error @ forge::Error::NoToken(_)) if !has_note => return Err(error.into()),
        Err(_) => return Ok(Review::default()),
    };
    let feedback = forge.feedback(delivered.pull_request.as_ref(), &delivered.tip).await?;
    let merged = match &delivered.pull_request {
        Some(pull) => forge.pull(pull.number).await?.is_merged,
        None => false,
    };
    Ok(Review { feedback, merged })
}

pub(crate) struct FollowUp<'a> {
    earlier: &'a Run,
    plan: Plan,
    /// The branch that has its work, if that was delivered.
    pub(crate) branch: Option<Remote>,
}

impl<'a> FollowUp<'a> {
    pub(crate) fn new(earlier: &'a Run, note: Option<String>, review: Review) -> Result<Self> {
        let asks: Vec<_> = note.into_iter().chain(review.feedback).collect();
        if asks.is_empty() {
            Err(ReviseError::NothingAsked)?;
        }
        let mut plan = earlier.plan_afresh();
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
        plan.prompt = Some(text::paragraphs(plan.prompt.into_iter().chain(added)));
        Ok(Self { earlier, plan, branch })
    }

    /// It has no files yet.
    pub(crate) fn as_run(&self, carried: Option<Carried>) -> NewRun {
        let spec = self.earlier.spec();
        let plan = Plan { carried: carried.map(Into::into), ..self.plan.clone() };
        NewRun {
            prefix: spec.prefix.clone(),
            metadata: RunMetadata { batch: None, ..spec.metadata.clone() },
            ..NewRun::new(format!("revise:{}", spec.alias), plan)
        }
    }

    /// It starts from the earlier run's files, on the commit that those were recorded with.
    pub(crate) fn continuing(&self) -> Result<NewRun> {
        let work = self.work()?;
        if !work.can_be_continued() {
            Err(ReviseError::NoHistory)?;
        }
        let files = Some(work.end.clone());
        let carried = work.base.clone().map(|base| work.carried(base));
        Ok(NewRun { files, ..self.as_run(carried) })
    }

    fn work(&self) -> Result<RunWork> {
        Ok(self.earlier.work().ok_or(ReviseError::NotInGit)?)
    }

    /// `backend` is in the earlier run's project, whose harness is taken as it is now.
    async fn start_in(
        &self,
        backend: &dyn Backend,
        mut executor: ExecutorOptions,
    ) -> Result<Started> {
        let alias = &self.earlier.spec().alias;
        let project = backend.project()?;
        let work = self.work()?;
        let with_harness = |new| resolve::with_harness(project, &project.config()?, new);
        // What an agent wrote in a container is not run outside one, unless the user says so.
        if executor.executor.is_none() {
            executor = backend.options_of(alias)?;
        }
        if self.branch.is_none() && work.can_be_continued() {
            let new = with_harness(self.continuing()?)?;
            return backend.continue_from(self.earlier, new, executor).await;
        }

        let checkout = project.checkout().await?;
        let (carried, copy) = match &self.branch {
            Some(branch) => {
                let latest = checkout.fetch_branch(branch, branch.reference()).await?;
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
