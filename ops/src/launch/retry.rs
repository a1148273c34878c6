//! The launches that go on from runs which have stopped: one run's retry, and a batch's.

use std::collections::BTreeMap;

use hexfleet_kernel::Run;
use hexfleet_kernel::delivery::Remote;
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::{BatchCommand, BatchRequest, Workload};
use hexfleet_protocol::api::launches::Bounds;
use hexfleet_protocol::api::retries::{
    BatchRetryLaunch, CheckoutSettings, RetryLaunch, RetryRequest,
};

use super::clone::Cloned;
use super::contribution::{ContributionError, Wanted};
use super::{Resolver, Work};
use crate::retry::{self, RetryError, Settings};
use crate::{ProjectFiles, Result, refuse};

impl Resolver<'_> {
    pub(super) async fn retry(&self, earlier: &Run, launch: &RetryLaunch) -> Result<Work> {
        let request = &launch.retry;
        retry::check_retryable(earlier, request, false)?;
        let by = self.host.requester();
        let new = retry::draft(self.host, earlier, request, false, &by, &self.notices).await?;
        let progress = new.checkpoint.as_ref().and_then(|checkpoint| checkpoint.progress.as_ref());
        if progress.is_none_or(|progress| {
            progress.start.snapshot.is_none() || progress.end.snapshot.is_none()
        }) || !earlier.work().is_some_and(|work| work.can_be_continued())
        {
            Err(RetryError::NoHistory)?;
        }
        // The ref is cloned again only for its config, so a retry can do without that.
        let cloned = match settings_origin_of(&new) {
            Some(remote) => match self.clone_repository(Wanted::alone(remote)).await {
                Err(outage @ crate::Error::Blob(_)) => return Err(outage),
                cloned => cloned.inspect_err(|error| self.notices.warn(error)).ok(),
            },
            None => None,
        };
        if let Some(cloned) = &cloned {
            check_guarded(&new, cloned)?;
        }
        let settings = self.settings_for(&new, cloned.as_ref(), launch.checkout.as_ref())?;
        self.work_of(retry::complete(new, settings, request, &self.notices)?).await
    }

    pub(super) async fn retry_batch(
        &self,
        batch: String,
        mut work: Workload,
        launch: &BatchRetryLaunch,
    ) -> Result<Work> {
        let wanted_for = |template: &NewRun| {
            if launch.continues {
                return settings_origin_of(template).map(Wanted::alone);
            }
            let contribution = template.plan.contribution.as_ref();
            let target = contribution.map(|own| own.comparison.target.clone());
            Some(Wanted { remote: origin_of(template)?, target })
        };
        let mut remotes = BTreeMap::new();
        for template in &work.templates {
            match wanted_for(template) {
                Some(wanted) => _ = remotes.insert(wanted.clone(), self.clone_run(&wanted)),
                None if launch.continues => {}
                None => {
                    return refuse(
                        "it has tasks whose files no runner can fetch; repeat its first command with --retry-failed, which takes them afresh",
                    );
                }
            }
        }
        let mut clones = BTreeMap::new();
        let ended = self.host.run_to_end(remotes.values().cloned().collect()).await?;
        for (wanted, ended) in remotes.into_keys().zip(ended) {
            clones.insert(wanted.clone(), self.open_clone(wanted, &ended?).await?);
        }
        let request = RetryRequest { budget: launch.budget.clone(), ..RetryRequest::default() };
        for template in &mut work.templates {
            let cloned = wanted_for(template).and_then(|wanted| clones.get(&wanted));
            if let Some(cloned) = cloned.filter(|_| launch.continues) {
                check_guarded(template, cloned)?;
            }
            let settings = self.settings_for(template, cloned, launch.checkout.as_ref())?;
            template.plan.forges.clone_from(&self.forges);
            // Each task brings its own.
            template.plan.prompt.get_or_insert_default();
            retry::settle(&mut template.plan, settings.as_ref(), &request, &self.notices)?;
            template.attachments =
                settings.map(|settings| settings.attachments).unwrap_or_default();
            template.store_attachments(&self.host.blobs()).await?;
            template.attachments.clear();
            if let Some(cloned) = cloned.filter(|_| !launch.continues) {
                cloned.give_files_to(template);
            }
        }
        let caps = launch.batch_budget.as_ref().map_or(Ok(Vec::new()), Bounds::parse);
        let request = BatchRequest {
            request: Some(self.id.derive("batch")),
            command: BatchCommand::Retry {
                work: Some(Box::new(work)),
                continues: launch.continues,
            },
            max: launch.max,
            max_open: None,
            budget: caps.or_else(|why| refuse(format!("in `batch_budget`, {why}")))?,
        };
        Ok(Work::Retry { batch, request })
    }

    /// Today's settings of the project that `run` is in. Absent, with a warning, if they cannot be had.
    fn settings_for(
        &self,
        run: &NewRun,
        cloned: Option<&Cloned<'_>>,
        checkout: Option<&CheckoutSettings>,
    ) -> Result<Option<Settings>> {
        let is_its_project = |checkout: &&CheckoutSettings| {
            run.metadata.reference.is_none()
                && run.metadata.repository.as_ref() == Some(&checkout.repository)
                && run.prefix == checkout.prefix
        };
        let lacks_own = self.own.config.is_none()
            && run.plan.provenance.as_ref().is_some_and(|given| given.has_own_config);
        let why = match (cloned, checkout.filter(is_its_project)) {
            (Some(_), _) if lacks_own => {
                "the request lacks the user's config that it was started with"
            }
            (Some(Cloned { project, .. }), _) => return retry::settings::read(project).map(Some),
            (None, Some(CheckoutSettings { repository, config, harness, .. })) => {
                let files =
                    config.iter().map(|text| ("config.yaml".to_owned(), text.clone().into_bytes()));
                let project = self.project(repository.clone(), files.collect());
                return Ok(Some(Settings {
                    config: project.config()?,
                    harness: harness.clone(),
                    attachments: Vec::new(),
                }));
            }
            (None, None) if run.metadata.reference.is_some() => {
                "its repository could not be cloned again"
            }
            (None, None) => "the request has none from the run's checkout",
        };
        self.notices.warn(format!("the run keeps its config, since {why}"));
        Ok(None)
    }
}

/// An earlier release ran a pull request from outside as it ran any other ref.
fn check_guarded(run: &NewRun, cloned: &Cloned<'_>) -> Result<(), ContributionError> {
    if cloned.is_outside() && cloned.remote.names_pull_request() && !run.plan.is_outside() {
        return Err(ContributionError::NotGuarded(cloned.remote.reference().to_owned()));
    }
    Ok(())
}

/// Where `run` has its config from. For one from outside, that is its target, wherever its own ref has moved since.
fn settings_origin_of(run: &NewRun) -> Option<Remote> {
    let origin = origin_of(run)?;
    match &run.plan.contribution {
        Some(own) if run.plan.is_outside() => {
            Remote::new(origin.url(), Some(&own.comparison.target)).ok()
        }
        Some(_) | None => Some(origin),
    }
}

/// The repository and ref that `run` was started on, if a runner cloned that.
fn origin_of(run: &NewRun) -> Option<Remote> {
    let reference = run.metadata.reference.as_deref()?;
    match &run.plan.provenance {
        Some(given) => given.clone.clone(),
        // An earlier release kept the URL only for a delivery. Its follow-ups cloned the run's own branch.
        None if reference.starts_with("hex/") => None,
        None => Remote::new(run.plan.delivery.as_ref()?.remote.url(), Some(reference)).ok(),
    }
}
