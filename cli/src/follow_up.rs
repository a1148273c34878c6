//! A run's own plan again, from its work, with what has been said of that since.

use hexfleet_forge::github::{GitHub, GitHubError};
use hexfleet_kernel::{Carried, Delivery, GitId, Plan, Remote, Run, RunMetadata, RunWork, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_snapshot::Checkout;

use crate::args::LocalArgs;
use crate::backend::{Backend, Fleet, Launch, Span, Started, WorktreeRequest};
use crate::error::{Result, refuse};
use crate::plan;
use crate::project::Project;

pub(crate) struct FollowUp<'a> {
    earlier: &'a Run,
    plan: Plan,
    /// The branch that has its work, if that was delivered.
    branch: Option<Remote>,
}

impl<'a> FollowUp<'a> {
    /// Why `run` can have none.
    pub(crate) fn objection(run: &Run) -> Option<&'static str> {
        if run.disposition().is_none() {
            Some("it has not ended; to guide it, use `steer`")
        } else {
            (!run.plan().stories.is_empty() || run.plan().delivery_spec.is_some()).then_some(
                "it did no work of its own; name a story's run, as `hexfleet backlog` shows it",
            )
        }
    }

    /// `github` gives the way to reviews and CI checks.
    pub(crate) async fn new(
        earlier: &'a Run,
        note: Option<String>,
        github: fn(&Delivery) -> Result<GitHub, GitHubError>,
    ) -> Result<Self> {
        if let Some(why) = Self::objection(earlier) {
            return refuse(why);
        }
        let mut plan = earlier.plan_afresh();
        let (mut asks, mut branch) =
            (Vec::from_iter(note.filter(|note| !note.trim().is_empty())), None);
        if let Some((delivery, delivered)) = plan.delivery.as_deref_mut().zip(earlier.delivered()) {
            let mut has_merged = delivered.merged;
            match github(delivery) {
                Ok(github) => {
                    asks.extend(
                        github.feedback(delivered.pull_request.as_ref(), &delivered.tip).await?,
                    );
                    if let Some(pull) = &delivered.pull_request {
                        has_merged |= github.has_merged(pull).await?;
                    }
                }
                Err(GitHubError::NoToken) if asks.is_empty() => {
                    return Err(GitHubError::NoToken.into());
                }
                Err(_) => {}
            }
            // What has merged is followed up from its target, on a new branch.
            (delivery.branch, delivery.builds_on) =
                ((!has_merged).then(|| delivered.branch.clone()), Vec::new());
            branch = Some(plan::remote(
                delivery.remote.url(),
                Some(delivery.branch.as_ref().unwrap_or(&delivered.target)),
            )?);
        }
        if asks.is_empty() {
            return refuse(
                "there is no review comment and no failed CI check to go by; add a note that says what to change",
            );
        }
        let trail = Some(earlier.trail()).filter(|trail| !trail.is_empty() && branch.is_none());
        let added = [
            format!(
                "## Follow-up to {}\n\nIts work is in the files already. Change it as is asked here:",
                earlier.spec().alias
            ),
            text::paragraphs(asks),
            trail
                .map(|trail| format!("What sent that run's work back:\n\n{trail}"))
                .unwrap_or_default(),
        ];
        plan.prompt = Some(text::paragraphs(plan.prompt.into_iter().chain(added)));
        Ok(Self { earlier, plan, branch })
    }

    fn as_run(&self, carried: Option<Carried>) -> NewRun {
        let spec = self.earlier.spec();
        let plan = Plan { carried: carried.map(Into::into), ..self.plan.clone() };
        NewRun {
            prefix: spec.prefix.clone(),
            metadata: RunMetadata { batch: None, ..spec.metadata.clone() },
            ..NewRun::new(format!("revise:{}", spec.alias), plan)
        }
    }

    /// It starts from the earlier run's files, on the commit that those were recorded with.
    fn continuing(&self, work: RunWork) -> NewRun {
        let files = Some(work.end.clone());
        NewRun { files, ..self.as_run(work.base.clone().map(|base| work.carried(base))) }
    }

    fn work(&self) -> Result<RunWork> {
        self.earlier
            .work()
            .map_or_else(|| refuse("only a run in a git repository can be revised"), Ok)
    }

    /// `project` is the earlier run's, and `backend` works in that. The harness is the project's as it is now.
    pub(crate) async fn start_in(
        &self,
        backend: &dyn Backend,
        project: &Project,
        local: LocalArgs,
    ) -> Result<Started> {
        let (earlier, work) = (&self.earlier.spec().alias, self.work()?);
        // What an agent wrote in a container is not run outside one, unless the user says so.
        let local = match local.executor {
            Some(_) => local,
            None => backend.options_of(earlier)?,
        };
        if self.branch.is_none() && work.can_be_continued() {
            let new = plan::with_harness(project, self.continuing(work))?;
            return backend.continue_from(self.earlier, new, local).await;
        }

        let Some(checkout) = Checkout::discover(&project.root).await? else {
            return refuse("this folder is in no git repository; go to the run's checkout");
        };
        let (carried, copy) = match &self.branch {
            Some(branch) => {
                let latest = checkout.fetch_branch(branch, branch.reference()).await?;
                (None, WorktreeRequest::copy_of(&latest, Vec::new()))
            }
            // Only its files are known, so a three-way merge carries its work onto a commit.
            None => {
                let base = base_of(self.earlier, &checkout).await?;
                let results =
                    backend.results(earlier.as_str(), Span::default(), Some(&checkout)).await?;
                let copy =
                    WorktreeRequest::copy_of(&base, results.patch_for(&checkout, &base).await?);
                (Some(Carried { start: None, ..work.carried(base) }), copy)
            }
        };
        let new = plan::with_harness(project, self.as_run(carried))?;
        backend.create(Launch { new, local, worktree: Some(copy) }).await
    }

    /// With no checkout: from a clone of its branch, or from the files that the fleet has.
    pub(crate) async fn start_on(&self, fleet: &Fleet) -> Result<Started> {
        if let Some(branch) = &self.branch {
            fleet.check_has_runners().await?;
            let priority = self.earlier.spec().metadata.priority;
            return fleet
                .start_from_clone(branch.clone(), priority, |_| Ok(self.as_run(None)))
                .await;
        }
        let work = self.work()?;
        if !work.can_be_continued() {
            return refuse(
                "the fleet has its files but not their history; revise it from its checkout",
            );
        }
        fleet.continue_from(self.earlier, self.continuing(work), LocalArgs::default()).await
    }
}

/// A commit of `checkout` to lay the files of `run` on. It is the run's base, if that was recorded
/// and is still here.
pub(crate) async fn base_of(run: &Run, checkout: &Checkout) -> Result<GitId> {
    if let Some(base) = run.work().and_then(|work| work.base)
        && checkout.commit(base.as_str()).await.is_ok()
    {
        return Ok(base);
    }
    Ok(checkout.commit("HEAD").await?)
}
