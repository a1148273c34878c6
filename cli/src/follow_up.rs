//! A run's own plan again, from its work, with what has been said of that since.

use hexfleet_kernel::{Filing, GitId, Plan, Remote, Run, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::github::{GitHub, GitHubError};
use hexfleet_snapshot::{Checkout, DiffStyle};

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
            (!run.plan().stories.is_empty() || run.plan().shipment.is_some()).then_some(
                "it did no work of its own; name a story's run, as `hexfleet backlog` shows it",
            )
        }
    }

    /// `github` gives the way to reviews and CI checks.
    pub(crate) async fn new(
        earlier: &'a Run,
        note: Option<String>,
        github: fn(&Remote) -> Result<GitHub, GitHubError>,
    ) -> Result<Self> {
        if let Some(why) = Self::objection(earlier) {
            return refuse(why);
        }
        let mut plan = Plan { carried: None, ..earlier.plan().clone() };
        let (mut asks, mut branch) =
            (Vec::from_iter(note.filter(|note| !note.trim().is_empty())), None);
        if let Some((delivery, delivered)) = plan.delivery.as_deref_mut().zip(earlier.delivered()) {
            let mut has_merged = delivered.merged;
            match github(&delivery.remote) {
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

    /// `base` is the commit under work that was not delivered.
    fn as_run(&self, base: Option<GitId>) -> NewRun {
        let plan =
            Plan { carried: base.map(|base| self.earlier.carry(base).into()), ..self.plan.clone() };
        NewRun::new(format!("revise:{}", self.earlier.spec().alias), plan)
    }

    /// Its files come through `checkout`, and its harness is the project's as that is now.
    pub(crate) async fn by_checkout(
        &self,
        backend: &dyn Backend,
        checkout: &Checkout,
        project: &Project,
        local: LocalArgs,
    ) -> Result<Launch> {
        let (base, copy) = match &self.branch {
            Some(branch) => (
                None,
                WorktreeRequest::copy_of(
                    &checkout.fetch_branch(branch, branch.reference()).await?,
                    Vec::new(),
                ),
            ),
            None => {
                let base = base_of(self.earlier, checkout).await?;
                let work = backend
                    .results(self.earlier.spec().alias.as_str(), Span::default(), Some(checkout))
                    .await?;
                let copy = WorktreeRequest::copy_of(
                    &base,
                    work.diff_from(&base, DiffStyle::Binary).await?,
                );
                (Some(base), copy)
            }
        };
        // What an agent wrote in a container is not run outside one, unless the user says so.
        let local = match local.executor {
            Some(_) => local,
            None => backend.options_of(&self.earlier.spec().alias)?,
        };
        Ok(Launch {
            new: plan::with_harness(project, self.as_run(base))?,
            local,
            worktree: Some(copy),
        })
    }

    /// With no checkout: from a clone of its branch, or from the files that the fleet has.
    pub(crate) async fn start_on(&self, fleet: &Fleet) -> Result<Started> {
        let spec = self.earlier.spec();
        let filed = |new: NewRun| NewRun {
            prefix: spec.prefix.clone(),
            filing: Filing { batch: None, ..spec.filing.clone() },
            ..new
        };
        if let Some(branch) = &self.branch {
            fleet.check_has_runners().await?;
            return fleet
                .start_from_clone(branch.clone(), spec.filing.priority, |_| {
                    Ok(filed(self.as_run(None)))
                })
                .await;
        }
        let new = NewRun {
            files: self.earlier.files().cloned(),
            ..filed(self.as_run(first_commit(self.earlier).cloned()))
        };
        Ok(Started { view: fleet.start(&new).await?, driver: None })
    }
}

/// One that worked in the checkout has no record of it.
fn first_commit(run: &Run) -> Option<&GitId> {
    let spec = run.spec();
    let head = spec.files.as_ref().and_then(|files| files.snapshot.as_ref()?.head.as_ref());
    let carried = spec.plan.carried.as_ref().map(|carried| &carried.base);
    carried.or(head).or(spec.worktree.as_ref().map(|worktree| &worktree.base))
}

/// The commit that `run` began at, as far as can be told.
pub(crate) async fn base_of(run: &Run, checkout: &Checkout) -> Result<GitId> {
    Ok(checkout.commit(first_commit(run).map_or("HEAD", GitId::as_str)).await?)
}
