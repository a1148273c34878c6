//! Has runners clone repositories. Each clone is a run of its own, which no list shows.

use std::collections::BTreeMap;

use async_trait::async_trait;
use hexfleet_kernel::delivery::{Delivered, Delivery, Remote};
use hexfleet_kernel::files::Files;
use hexfleet_kernel::plan::PlanError;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::sandbox::{CommitSource, Fetched};
use hexfleet_kernel::{Plan, RunId, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::launches::StartOptions;

use super::contribution::Wanted;
use super::{Ended, Resolver};
use crate::backlog::{self, Entry};
use crate::delivery::{self, DeliveryError};
use crate::drive::Base;
use crate::project::ClonedProject;
use crate::{ProjectFiles, Result, refuse};

/// All of one clone's `.hex/` is held in the coordinator's memory.
const MAX_SETTINGS_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Cloned<'a> {
    resolver: &'a Resolver<'a>,
    pub(super) project: ClonedProject<'a>,
    pub(super) remote: Remote,
    pub(super) files: Option<Files>,
    /// An older runner does not say.
    source: Option<CommitSource>,
    /// All that the runner has fetched from, with the submodules.
    pub(super) repositories: Vec<String>,
}

impl<'a> Resolver<'a> {
    pub(super) fn clone_run(&self, Wanted { remote, target }: &Wanted) -> NewRun {
        let mut new = NewRun::new("clone".to_owned(), Plan::cloning(remote.clone()));
        let against =
            target.as_ref().map(|target| format!(" against {target}")).unwrap_or_default();
        let label = format!("clone {} {}{against}", remote.reference(), remote.url());
        new.id = RunId(self.id.derive(&label));
        new.plan.compared_with.clone_from(target);
        new.plan.forges.clone_from(&self.forges);
        new.metadata.repository = Some(Remote::name_of(remote.url()));
        // A person is waiting for it.
        new.metadata.priority = self.priority.max(0).saturating_add(1);
        new
    }

    pub(super) async fn clone_repository(&'a self, wanted: Wanted) -> Result<Cloned<'a>> {
        let ended = self.host.run_to_end(vec![self.clone_run(&wanted)]).await?.remove(0)?;
        self.open_clone(wanted, &ended).await
    }

    /// With the settings of that very commit, whoever has made it.
    pub(super) async fn read_clone(&'a self, remote: Remote, ended: &Ended) -> Result<Cloned<'a>> {
        let Ended { view, outcome } = ended;
        if view.disposition != Some(Disposition::Succeeded) {
            let error = view.history.last().and_then(|attempt| attempt.error.clone());
            return refuse(error.or(view.why.clone()).unwrap_or_default());
        }
        view.history
            .iter()
            .flat_map(|attempt| &attempt.notes)
            .for_each(|note| self.notices.warn(note));

        let label = format!("{}@{}", Remote::name_of(remote.url()), remote.reference());
        let mut files = BTreeMap::new();
        let mut bytes = 0;
        for (path, blob) in &outcome.settings {
            let content = self.host.blobs().get(blob).await?;
            bytes += content.len();
            if bytes > MAX_SETTINGS_BYTES {
                let limit = text::size(MAX_SETTINGS_BYTES as u64);
                return refuse(format!(
                    "the config, graphs, harness and backlog of {label} hold more than {limit}; move large files out of .hex/"
                ));
            }
            files.insert(path.clone(), content);
        }
        let project = ClonedProject { remote: Some(remote.clone()), ..self.project(label, files) };
        let (files, source) = (outcome.files.clone(), outcome.commit_source);
        let repositories = outcome.repositories.clone();
        Ok(Cloned { resolver: self, project, remote, files, source, repositories })
    }
}

impl Cloned<'_> {
    pub(super) fn is_outside(&self) -> bool {
        self.project.contribution.as_ref().is_some_and(|own| own.target_files.is_some())
    }

    /// An older runner lists no branches.
    pub(super) fn lacks_branch(&self, name: &str) -> bool {
        let branches = self.project.files.get(hexfleet_snapshot::BRANCH_LIST);
        let lacks = |list: &Vec<u8>| !String::from_utf8_lossy(list).lines().any(|one| one == name);
        name != "HEAD" && branches.is_some_and(lacks)
    }

    /// A target that is missing should show now, and not after the work.
    pub(super) fn delivery(&self, options: &StartOptions) -> Result<Option<Delivery>> {
        let Some(delivery) = delivery::for_clone(&self.remote, options)? else { return Ok(None) };
        let target = delivery.remote.reference();
        if self.is_outside() {
            Err(PlanError::DeliveryFromOutside)?;
        } else if self.lacks_branch(target) {
            let url = self.remote.url().to_owned();
            Err(DeliveryError::NoTarget { url, branch: target.to_owned() })?;
        }
        Ok(Some(Delivery { style: self.project.config()?.delivery, ..delivery }))
    }

    pub(super) fn give_files_to(&self, new: &mut NewRun) {
        new.files.clone_from(&self.files);
        if self.is_outside()
            && let Some(names) = text::listed(new.plan.required_secrets())
        {
            self.project.notices.warn(format!(
                "a run from outside does without {names}, and without the MCP servers that need a secret"
            ));
        }
        new.plan.contribution.clone_from(&self.project.contribution);
        // A follow-up holds work from the repository of its earlier run, which may be another.
        let earlier = new.metadata.repository.replace(Remote::name_of(self.remote.url()));
        new.metadata.add_repositories(earlier.into_iter().chain(self.repositories.clone()));
        new.metadata.reference = Some(self.remote.reference().to_owned());
        let is_default = self.source == Some(CommitSource::DefaultBranch);
        let default_branch_tree =
            self.files.as_ref().filter(|_| is_default).map(|files| files.tree.clone());
        new.metadata.fetched =
            Some(Fetched { url: self.remote.url().to_owned(), default_branch_tree });
        let is_delivered_work =
            self.remote.reference().trim_start_matches("refs/heads/").starts_with("hex/");
        new.plan.cache.is_read_only |=
            is_delivered_work || matches!(self.source, Some(CommitSource::Outside) | None);
    }
}

#[async_trait]
impl Base for Cloned<'_> {
    /// The coordinator has no git. A story's delivery marks its file as done, so the file tells.
    async fn has(&self, need: &Entry, delivered: &Delivered) -> Result<bool> {
        Ok(self.remote.reference() == delivered.branch
            || backlog::says_done(&self.project, &need.story)?)
    }

    async fn move_to(&mut self, branch: &str) -> Result<bool> {
        let wanted = Wanted::alone(Remote::new(self.remote.url(), Some(branch))?);
        *self = self.resolver.clone_repository(wanted).await?;
        Ok(true)
    }
}
