//! A clone that is of a pull request, or has a target. If its commit comes from outside, its settings
//! are those of a second clone, of that target.

use std::sync::Arc;

use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::plan::Contribution;
use hexfleet_kernel::sandbox::CommitSource;
use hexfleet_protocol::api::launches::{Deliver, StartOptions};

use super::clone::Cloned;
use super::{Ended, Resolver};
use crate::Result;
use crate::project::ClonedProject;

#[derive(Debug, thiserror::Error)]
pub enum ContributionError {
    #[error("{url} has no branch {branch:?} to compare with; name one with --target")]
    NoTarget { url: String, branch: String },
    #[error(
        "the runner that has cloned {0} is too old to compare that with its target, or to guard against a commit from outside; upgrade it"
    )]
    OldRunner(String),
    #[error(
        "no branch has the commit of {0} now, and the run was not started as one from outside, so it would get secrets; start a new run"
    )]
    NotGuarded(String),
}

/// What a runner is to clone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wanted {
    pub(super) remote: Remote,
    /// The branch to compare it with. A pull request that has none is compared with the default branch.
    pub(super) target: Option<String>,
}

impl Wanted {
    pub(super) fn alone(remote: Remote) -> Self {
        Self { remote, target: None }
    }

    /// The target of a run that delivers is where its own work goes, and asks for no comparison.
    pub(super) fn new(remote: Remote, options: &StartOptions) -> Self {
        let delivers = options.deliver.and_then(Deliver::mode).is_some();
        let target = options.target.as_deref().filter(|_| !delivers).map(branch_name);
        let target = target.filter(|target| *target != branch_name(remote.reference()));
        Self { target: target.map(str::to_owned), remote }
    }
}

fn branch_name(reference: &str) -> &str {
    reference.strip_prefix("refs/heads/").unwrap_or(reference)
}

impl<'a> Resolver<'a> {
    /// `ended` is the run that has cloned `wanted`.
    pub(super) async fn open_clone(&'a self, wanted: Wanted, ended: &Ended) -> Result<Cloned<'a>> {
        let Wanted { remote, target } = wanted;
        let mut cloned = self.read_clone(remote.clone(), ended).await?;
        if let Some(branch) = target.clone().filter(|branch| cloned.lacks_branch(branch)) {
            Err(ContributionError::NoTarget { url: remote.url().to_owned(), branch })?;
        }
        let is_outside = match ended.outcome.commit_source {
            Some(source) => source == CommitSource::Outside,
            // An older runner does not say, so only the ref's name can tell.
            None => remote.names_pull_request(),
        };
        let Some(comparison) = ended.outcome.comparison.as_deref().cloned() else {
            if is_outside && target.is_none() {
                // This says so, if the reason is that there is no default branch.
                self.clone_branch(Remote::new(remote.url(), None)?).await?;
            }
            if is_outside || target.is_some() {
                Err(ContributionError::OldRunner(cloned.project.label.clone()))?;
            } else if ended.outcome.commit_source.is_none() && remote.may_be_outside() {
                self.notices.warn(format!(
                    "its runner is too old to say whether a branch has {}, so that is taken for the team's own work; upgrade the runner",
                    remote.reference()
                ));
            }
            return Ok(cloned);
        };

        let mut target_files = None;
        if is_outside {
            let branch = &comparison.target;
            let trusted = self.clone_branch(Remote::new(remote.url(), Some(branch))?).await?;
            self.notices.warn(format!(
                "no branch or tag has the commit of {}, so the run takes its settings and its image from {branch}, and gets no secrets",
                remote.reference()
            ));
            target_files = Some(trusted.files.ok_or(hexfleet_snapshot::Error::NoSnapshot)?);
            cloned.project = ClonedProject { remote: Some(remote), ..trusted.project };
            cloned.repositories.extend(trusted.repositories);
        }
        cloned.project.contribution = Some(Arc::new(Contribution { comparison, target_files }));
        Ok(cloned)
    }

    /// Whatever a branch holds, somebody who may push has put it there.
    async fn clone_branch(&'a self, branch: Remote) -> Result<Cloned<'a>> {
        let clone = self.clone_run(&Wanted::alone(branch.clone()));
        let ended = self.host.run_to_end(vec![clone]).await?.remove(0)?;
        // The branch may have been deleted since, and git may then have found another ref by its name.
        if ended.outcome.commit_source == Some(CommitSource::Outside) {
            let (url, branch) = (branch.url().to_owned(), branch.reference().to_owned());
            return Err(ContributionError::NoTarget { url, branch }.into());
        }
        self.read_clone(branch, &ended).await
    }
}
