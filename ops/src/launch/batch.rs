//! The launch of a batch: each repository is cloned once, and every task is checked before any starts.

use std::collections::BTreeMap;

use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::spend::{Cap, CapSetting};
use hexfleet_kernel::{BatchId, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::{
    BatchCommand, BatchRequest, BrokenTask, MAX_TASKS, NewBatch, Rollout, Task, Workload,
};
use hexfleet_protocol::api::launches::{BatchLaunch, Bounds};

use super::clone::Cloned;
use super::contribution::Wanted;
use super::{Resolver, Work};
use crate::batch::{Group, Grouped, Source};
use crate::{Error, ProjectFiles, Result, baseline, delivery, refuse, resolve};

const WHY_BYTES: usize = 1000;

/// Refuses what is wrong whatever the repositories hold.
pub(super) fn check(batch: &BatchLaunch) -> Result<()> {
    if !(1..=MAX_TASKS).contains(&batch.tasks.len()) {
        return refuse(format!("a batch has 1 to {MAX_TASKS} tasks"));
    }
    crate::batch::check_rollout(batch)?;
    Grouped::new(batch).problems.check()?;
    caps_of(batch).map(drop)
}

fn caps_of(batch: &BatchLaunch) -> Result<Vec<CapSetting>> {
    let caps = batch.batch_budget.as_ref().map_or(Ok(Vec::new()), Bounds::parse);
    caps.or_else(|why| refuse(format!("in `batch_budget`, {why}")))
}

/// By each group's place: its template, or why it has none.
type Templates = BTreeMap<usize, Result<NewRun, String>>;

impl Resolver<'_> {
    pub(super) async fn batch(&self, batch: &BatchLaunch) -> Result<Work> {
        let grouped = Grouped::new(batch);
        let digest = Some(grouped.digest());
        let Grouped { tasks, groups, mut problems } = grouped;
        let mut templates = Templates::new();
        let mut uploaded = batch.uploaded.iter();
        for (place, group) in groups
            .iter()
            .enumerate()
            .filter(|(_, group)| matches!(group.source, Source::Checkout(_)))
        {
            match uploaded.next().cloned() {
                Some(mut new) => {
                    new.drop_claims();
                    templates.insert(place, Ok(new));
                }
                None => {
                    problems.add(group.row, "it has no `repo`; give it one, or give one for all")
                }
            }
        }
        problems.check()?;
        if uploaded.next().is_some() {
            return refuse("`uploaded` has more runs than the tasks without a `repo` need");
        }
        // A batch's tasks keep their places, so what it has left out once stays out.
        if let Some(earlier) = &batch.retry {
            for BrokenTask { row, why, .. } in self.host.work_of_batch(earlier).await?.1.left_out {
                templates.extend(
                    tasks.iter().find(|task| task.row == row).map(|task| (task.template, Err(why))),
                );
            }
        }
        let left_out_before: Vec<_> = templates.keys().copied().collect();
        self.add_cloned(&mut templates, &groups, batch).await?;

        let may_leave_out = batch.leave_out_broken
            && batch.retry.is_none()
            && templates.values().any(Result::is_ok);
        for (place, template) in &templates {
            match template {
                Err(why) if may_leave_out => {
                    self.notices.warn(format!(
                        "row {} is left out: {}",
                        groups[*place].row,
                        text::gist_of_all([&**why])
                    ));
                }
                Err(why) if !left_out_before.contains(place) => {
                    problems.add(groups[*place].row, why)
                }
                Ok(_) | Err(_) => {}
            }
        }
        problems.check()?;

        let work = workload(templates, tasks, &groups);
        let caps = caps_of(batch)?;
        let budget = Cap::default().with(&caps);
        work.plans().for_each(|plan| resolve::warn_of_unpriced(plan, budget, &self.notices));
        if batch.rollout != Rollout::default() {
            self.warn_if_blind(&work).await?;
        }
        if batch.baseline {
            let baselines = work.templates.iter().flat_map(baseline::runs_for).collect();
            self.pass_baselines(baselines, "leave --baseline out").await?;
        }
        let id = self.id.derive("batch");
        let (max, rollout) = (batch.max, batch.rollout);
        if let Some(earlier) = batch.retry.clone() {
            let command =
                BatchCommand::Retry { work: Some(Box::new(work)), continues: batch.continues };
            let request = BatchRequest {
                request: Some(id),
                command,
                max,
                budget: caps,
                max_open: rollout.max_open,
            };
            return Ok(Work::Retry { batch: earlier, request });
        }
        let name = batch.name.clone().unwrap_or("batch".to_owned());
        Ok(Work::Batch(Box::new(NewBatch {
            id: BatchId(id),
            name,
            work,
            max,
            budget,
            digest,
            rollout,
        })))
    }

    /// A canary or a cap moves on only when the coordinator sees pull requests end.
    async fn warn_if_blind(&self, work: &Workload) -> Result<()> {
        // All of a batch's plans have the hosts that its owner has named.
        let Some(first) = work.plans().next() else { return Ok(()) };
        let keyring = self.host.keyring(&first.forges).await?;
        let mut deliveries = work.plans().filter_map(|plan| plan.delivery.as_ref());
        if let Some(why) =
            deliveries.find_map(|delivery| keyring.check_login(&delivery.urls()).err())
        {
            self.notices.warn(format!(
                "the coordinator will not learn that a pull request has ended, so --canary and --max-open may hold the rest for good: {why}"
            ));
        }
        Ok(())
    }

    /// Clones the repository of each of `groups` that `templates` lacks.
    async fn add_cloned(
        &self,
        templates: &mut Templates,
        groups: &[Group],
        batch: &BatchLaunch,
    ) -> Result<()> {
        let mut by_remote = BTreeMap::<_, Vec<_>>::new();
        for (place, group) in
            groups.iter().enumerate().filter(|(place, _)| !templates.contains_key(place))
        {
            if let Source::Remote(remote) = &group.source {
                by_remote
                    .entry(Wanted::new(remote.clone(), &batch.options))
                    .or_default()
                    .push((place, group));
            }
        }
        let clones = by_remote.keys().map(|wanted| self.clone_run(wanted)).collect();
        for (ended, (wanted, groups)) in
            self.host.run_to_end(clones).await?.into_iter().zip(by_remote)
        {
            let cloned = match async { self.open_clone(wanted, &ended?).await }.await {
                Err(outage @ Error::Blob(_)) => return Err(outage),
                cloned => cloned.map_err(|error| error.to_string()),
            };
            for (place, group) in groups {
                let mut template = match &cloned {
                    Ok(cloned) => {
                        template_of(cloned, group, batch).map_err(|error| error.to_string())
                    }
                    Err(why) => Err(why.clone()),
                };
                if let Ok(new) = &mut template {
                    new.store_attachments(&self.host.blobs()).await?;
                    new.attachments.clear();
                }
                templates.insert(place, template);
            }
        }
        Ok(())
    }
}

fn template_of(cloned: &Cloned<'_>, group: &Group, batch: &BatchLaunch) -> Result<NewRun> {
    let graph = cloned.project.graph(&group.graph)?.source()?;
    let mut new = resolve::template(&cloned.project, &graph, &batch.options)?;
    if let Some(delivery) = cloned.delivery(&batch.options)? {
        delivery::add_to(&mut new.plan, delivery)?;
    }
    cloned.give_files_to(&mut new);
    Ok(new)
}

/// Sets the tasks that have no template apart, and numbers the others' anew.
fn workload(templates: Templates, tasks: Vec<Task>, groups: &[Group]) -> Workload {
    let mut work = Workload { templates: Vec::new(), tasks: Vec::new(), left_out: Vec::new() };
    let mut places = Vec::new();
    for template in templates.into_values() {
        places.push(template.map(|new| {
            work.templates.push(new);
            work.templates.len() - 1
        }));
    }
    for task in tasks {
        match (&places[task.template], &groups[task.template].source) {
            (Ok(template), _) => work.tasks.push(Task { template: *template, ..task }),
            (Err(why), source) => work.left_out.push(BrokenTask {
                row: task.row,
                name: task.name,
                repository: match source {
                    Source::Remote(remote) => Remote::name_of(remote.url()),
                    Source::Checkout(_) => String::new(),
                },
                why: text::head_and_tail(why, WHY_BYTES),
            }),
        }
    }
    work
}
