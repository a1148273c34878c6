//! Has runners clone repositories. Each clone is a run of its own, which no list shows.

use std::collections::BTreeMap;

use async_trait::async_trait;
use hexfleet_kernel::delivery::{Delivered, Delivery, Remote};
use hexfleet_kernel::files::Files;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::sandbox::{CommitSource, Fetched};
use hexfleet_kernel::{Plan, RunId, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::launches::StartOptions;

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
    files: Option<Files>,
    /// An older runner does not say.
    source: Option<CommitSource>,
    /// All that the runner has fetched from, with the submodules.
    repositories: Vec<String>,
}

impl<'a> Resolver<'a> {
    pub(super) fn clone_run(&self, remote: &Remote) -> NewRun {
        let mut new = NewRun::new("clone".to_owned(), Plan::cloning(remote.clone()));
        new.id = RunId(self.id.derive(&format!("clone {} {}", remote.reference(), remote.url())));
        new.plan.forges.clone_from(&self.forges);
        new.metadata.repository = Some(Remote::name_of(remote.url()));
        // A person is waiting for it.
        new.metadata.priority = self.priority.max(0).saturating_add(1);
        new
    }

    pub(super) async fn clone_repository(&'a self, remote: Remote) -> Result<Cloned<'a>> {
        let ended = self.host.run_to_end(vec![self.clone_run(&remote)]).await?.remove(0)?;
        self.open_clone(remote, &ended).await
    }

    pub(super) async fn open_clone(&'a self, remote: Remote, ended: &Ended) -> Result<Cloned<'a>> {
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
        let project = ClonedProject {
            label,
            remote: Some(remote.clone()),
            files,
            own: &self.own,
            notices: &self.notices,
        };
        let (files, source) = (outcome.files.clone(), outcome.commit_source);
        let repositories = outcome.repositories.clone();
        Ok(Cloned { resolver: self, project, remote, files, source, repositories })
    }
}

impl Cloned<'_> {
    /// A target that is missing should show now, and not after the work.
    pub(super) fn delivery(&self, options: &StartOptions) -> Result<Option<Delivery>> {
        let Some(delivery) = delivery::for_clone(&self.remote, options)? else { return Ok(None) };
        let target = delivery.remote.reference();
        // An older runner lists no branches.
        if let Some(branches) = self.project.files.get(hexfleet_snapshot::BRANCH_LIST)
            && target != "HEAD"
            && !String::from_utf8_lossy(branches).lines().any(|branch| branch == target)
        {
            let url = self.remote.url().to_owned();
            Err(DeliveryError::NoTarget { url, branch: target.to_owned() })?;
        }
        Ok(Some(Delivery { style: self.project.config()?.delivery, ..delivery }))
    }

    pub(super) fn give_files_to(&self, new: &mut NewRun) {
        new.files.clone_from(&self.files);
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
        *self =
            self.resolver.clone_repository(Remote::new(self.remote.url(), Some(branch))?).await?;
        Ok(true)
    }
}
