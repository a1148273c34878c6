//! Starting and controlling batches. The client resolves and uploads what is in its checkout, once
//! for all tasks. The batch's launch does the rest.

mod tasks;

use std::collections::BTreeMap;

use hexfleet_client::{retry_read, retry_write};
use hexfleet_kernel::delivery::DeliveryMode;
use hexfleet_kernel::{Alias, BlobId};
use hexfleet_protocol::api::batches::{BatchCommand, BatchRequest, BatchView, Rollout};
use hexfleet_protocol::api::launches::{BatchLaunch, Launch, LaunchId};
use hexfleet_protocol::api::retries::BatchRetryLaunch;
use hexfleet_protocol::api::{NewRun, PageQuery};

pub use self::tasks::Problems;
pub(crate) use self::tasks::{Group, Grouped, Source};
use crate::backend::WorktreeRequest;
use crate::delivery::{self, Base};
use crate::{Backend, Fleet, Project, ProjectFiles, Result, refuse, resolve};

/// A batch whose tasks are in order, as far as can be told without a fleet.
pub struct Checked {
    batch: BatchLaunch,
    grouped: Grouped,
    /// One for each group that works on the checkout.
    templates: Vec<NewRun>,
}

/// `project` is what [`Backend::settings`] gives.
pub fn check(project: &Project, mut batch: BatchLaunch) -> Result<Checked> {
    let repos = batch.tasks.iter_mut().map(|task| &mut task.repo).chain([&mut batch.repo]);
    repos.flatten().for_each(|repo| *repo = delivery::absolute(repo));
    check_rollout(&batch)?;
    let mut grouped = Grouped::new(&batch);
    let mut templates = Vec::new();
    for group in grouped.groups.iter().filter(|group| matches!(group.source, Source::Checkout(_))) {
        let graph = project.graph(&group.graph).and_then(|file| file.source());
        match graph.and_then(|graph| resolve::template(project, &graph, &batch.options)) {
            Ok(template) => templates.push(template),
            Err(error) => grouped.problems.add(group.row, error),
        }
    }
    grouped.problems.check()?;
    Ok(Checked { batch, grouped, templates })
}

pub(crate) fn check_rollout(batch: &BatchLaunch) -> Result<()> {
    let opens_pulls =
        matches!(delivery::mode(&batch.options)?, Some(DeliveryMode::Pr | DeliveryMode::Merge));
    if batch.rollout != Rollout::default() && !opens_pulls {
        return refuse(
            "--canary and --max-open count pull requests, so they need `--deliver pr` or `--deliver merge`",
        );
    }
    Ok(())
}

impl Checked {
    /// Has it start the failures of the caller's latest batch of the same tasks again, and no new
    /// batch. Only a batch whose id has `name` in it counts.
    pub async fn retry_failed(&mut self, fleet: &Fleet, name: Option<&str>) -> Result<()> {
        self.batch.retry = Some(latest_of(fleet, &self.grouped.digest(), name).await?);
        Ok(())
    }
}

pub async fn start(fleet: &Fleet, id: LaunchId, checked: Checked) -> Result<BatchView> {
    let Checked { mut batch, grouped: Grouped { groups, mut problems, .. }, templates } = checked;
    fleet.check_may_start().await?;
    let in_checkout = groups.iter().filter_map(|group| match &group.source {
        Source::Checkout(base) => Some((base, group.row)),
        Source::Remote(_) => None,
    });
    let mut first_with = BTreeMap::new();
    for ((base, row), mut new) in in_checkout.zip(templates) {
        let start = base.as_deref().map_or(Base::Files, Base::Commit);
        if let Some(delivery) = delivery::for_checkout(fleet, &batch.options, start).await? {
            delivery::add_to(&mut new.plan, delivery)?;
        }
        new.store_attachments(&fleet.blobs()).await?;
        let first = *first_with
            .entry((base, new.plan.kept_paths(), new.plan.kept_by_user()))
            .or_insert(batch.uploaded.len());
        if let Some(same_files) = batch.uploaded.get(first) {
            new = NewRun { origin: new.origin, plan: new.plan, ..same_files.clone() };
        } else {
            let worktree =
                base.clone().map(|base| WorktreeRequest { base, ..WorktreeRequest::default() });
            let upload =
                async { fleet.upload(&fleet.checkout().await?, &mut new, worktree.as_ref()).await };
            upload.await.unwrap_or_else(|error| problems.add(row, error));
        }
        batch.uploaded.push(new);
    }
    problems.check()?;

    if batch.uploaded.len() < groups.len() {
        let graphs: Vec<_> = groups
            .iter()
            .filter(|group| matches!(group.source, Source::Remote(_)))
            .map(|group| &group.graph)
            .collect();
        batch.own = fleet.own_files(&graphs).await?;
        fleet.notices().progress("waiting for the clones, so that every task is checked first");
    }
    let id = fleet.launch(id, Launch::Batch(batch)).await?.batch_id.unwrap_or_default();
    Ok(retry_read(|| fleet.client.batch(&id)).await?)
}

/// Starts the failures of a batch again, with its config read afresh. It is launched as `id`.
pub async fn retry(
    fleet: &Fleet,
    id: LaunchId,
    mut request: BatchRetryLaunch,
) -> Result<BatchView> {
    let earlier = retry_read(|| fleet.client.batch(&request.batch)).await?;
    request.batch = earlier.batch_id;
    request.own = fleet.own_files(&[]).await?;
    let project = &fleet.settings().await?;
    if earlier.bases.iter().any(|base| base.reference.is_none())
        && project.checkout().await.is_ok()
        && hexfleet_snapshot::Opened::read(&project.identity).is_none()
    {
        request.checkout = Some(crate::retry::settings::to_send(project, fleet).await?.0);
    }
    let batch = request.batch.clone();
    fleet
        .launch(id, Launch::BatchRetry(request))
        .await
        .map_err(|error| error.doing("retry", &batch))?;
    Ok(retry_read(|| fleet.client.batch(&batch)).await?)
}

async fn latest_of(fleet: &Fleet, digest: &BlobId, name: Option<&str>) -> Result<String> {
    let slug = name.and_then(Alias::slug).unwrap_or_default();
    let is_it =
        |batch: &BatchView| batch.digest.as_ref() == Some(digest) && batch.batch_id.contains(&slug);
    let mut query = PageQuery::default();
    loop {
        let page = retry_read(|| fleet.client.batches(&query)).await?;
        if let Some(batch) = page.batches.into_iter().find(is_it) {
            return Ok(batch.batch_id);
        }
        query.after = page.next;
        if query.after.is_none() {
            return refuse(
                "you have no batch of these tasks in this order; leave out --retry-failed to start one",
            );
        }
    }
}

pub async fn command(fleet: &Fleet, batch: &str, request: BatchRequest) -> Result<BatchView> {
    let verb = match request.command {
        BatchCommand::Pause => "pause",
        BatchCommand::Resume => "resume",
        BatchCommand::Cancel => "cancel",
        BatchCommand::Retry { .. } => "retry",
    };
    // Named first, so that a retry cannot find that `last` has come to mean another batch.
    let id = retry_read(|| fleet.client.batch(batch)).await?.batch_id;
    let request = BatchRequest { request: Some(uuid::Uuid::new_v4()), ..request };
    let sent = retry_write(|| fleet.client.command_batch(&id, &request)).await;
    sent.map_err(|error| crate::Error::from(error).doing(verb, &id))
}
