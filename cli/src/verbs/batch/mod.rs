//! `batch`.

mod workload;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use hexfleet_client::Client;
use hexfleet_kernel::{Alias, BatchId, BlobId, Cap};
use hexfleet_protocol::api::batches::{
    BatchCommand, BatchRequest, BatchState, BatchView, NewBatch, TaskView,
};
use hexfleet_protocol::api::{PageQuery, Slice};
use serde_json::json;
use uuid::Uuid;

use self::workload::Checked;
use super::{Context, baseline};
use crate::args::{BatchArgs, BatchLimits, BatchVerb, StartArgs};
use crate::backend::{Started, retry_read, retry_write};
use crate::console::{self, BOLD, Text};
use crate::error::{Exit, Result, refuse};
use crate::follow::Outage;
use crate::plan;
use crate::render::batch::{self as show, Bar};
use crate::render::{plural, table};
use crate::signals::Signals;
use crate::tasks::Row;

const LOOK_EVERY: Duration = Duration::from_millis(300);

pub(super) async fn batch(context: &Context, mut args: BatchArgs) -> Result<Exit> {
    let view = match (args.verb.take(), &args.tasks) {
        (Some(_), Some(_)) => {
            return refuse(
                "that is a verb of `batch`; to use a graph of that name, give its file's path",
            );
        }
        (Some(verb), None) => return control(context, verb).await,
        (None, Some(path)) => {
            let checked =
                Checked::read(&context.project, path, args.graph.as_deref(), &args.start)?;
            if args.dry_run {
                list_rows(context, &checked.rows);
                return Ok(Exit::Success);
            }
            start(context, checked, path, &args).await?
        }
        (None, None) if args.retry_failed && args.start != StartArgs::default() => {
            return refuse(
                "a batch's tasks are frozen; to change --budget or --priority, repeat the first command with --retry-failed",
            );
        }
        (None, None) if args.retry_failed => {
            let batch = args.graph.as_deref().unwrap_or("last");
            command(
                &context.fleet()?.client,
                batch,
                "retry",
                BatchCommand::Retry { work: None },
                &args.limits,
            )
            .await?
        }
        (None, None) => {
            return refuse(
                "give the tasks, as in `hexfleet batch GRAPH --tasks FILE`; `hexfleet batch --help` says more",
            );
        }
    };
    attend(context, view, args.limits.detach).await
}

fn list_rows(context: &Context, rows: &[Row]) {
    if context.json {
        return console::json(&json!({ "tasks": rows }));
    }
    let cells = |row: &Row| {
        let [name, graph, repo, reference] = [&row.name, &row.graph, &row.repo, &row.reference]
            .map(|cell| cell.clone().unwrap_or_default());
        let priority = row.priority.map(|priority| priority.to_string()).unwrap_or_default();
        [
            row.row.to_string(),
            name,
            graph,
            repo,
            reference,
            priority,
            row.prompt.chars().take(80).collect(),
        ]
    };
    table(["ROW", "NAME", "GRAPH", "REPO", "REF", "PRIORITY", "PROMPT"], rows.iter().map(cells));
    console::line(format!("{} would start.", plural(rows.len(), "run")));
}

async fn start(
    context: &Context,
    checked: Checked<'_>,
    path: &Path,
    args: &BatchArgs,
) -> Result<BatchView> {
    let (fleet, digest, mut clones) = (context.fleet()?, checked.digest(), BTreeMap::new());
    fleet.check_may_start().await?;
    let earlier = if args.retry_failed {
        Some(latest_of(&fleet.client, &digest, args.name.as_deref()).await?)
    } else {
        None
    };
    let submit = async {
        let (work, budget) = (
            checked.furnish(context, &fleet, &mut clones).await?,
            Cap::default().with(&args.limits.batch_budget),
        );
        plan::warn_of_unpriced(work.plans(), budget);
        for new in work.templates.iter().filter(|_| args.baseline).flat_map(baseline::runs_for) {
            let started = Started { view: fleet.start(&new).await?, driver: None };
            baseline::must_pass(&fleet, started, "leave --baseline out").await?;
        }
        if let Some(batch) = earlier {
            return command(
                &fleet.client,
                &batch,
                "retry",
                BatchCommand::Retry { work: Some(Box::new(work)) },
                &args.limits,
            )
            .await;
        }
        let of_file = path
            .file_stem()
            .map(|stem| stem.to_string_lossy().into_owned())
            .filter(|stem| stem != "-");
        let name = args.name.clone().or(of_file).unwrap_or("batch".to_owned());
        let new = NewBatch {
            id: BatchId(Uuid::new_v4()),
            name,
            work,
            max: args.limits.max,
            budget,
            digest: Some(digest),
        };
        retry_write(|| fleet.client.create_batch(&new)).await
    };
    let view = submit.await;
    for cloned in clones.values() {
        fleet.release(cloned).await;
    }
    view
}

async fn latest_of(client: &Client, digest: &BlobId, name: Option<&str>) -> Result<String> {
    let slug = name.and_then(Alias::slug).unwrap_or_default();
    let is_it =
        |batch: &BatchView| batch.digest.as_ref() == Some(digest) && batch.batch_id.contains(&slug);
    let mut query = PageQuery::default();
    loop {
        let page = retry_read(|| client.batches(&query)).await?;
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

async fn command(
    client: &Client,
    batch: &str,
    verb: &'static str,
    command: BatchCommand,
    limits: &BatchLimits,
) -> Result<BatchView> {
    // Named first, so that a retry cannot find that `last` has come to mean another.
    let id = retry_read(|| client.batch(batch)).await?.batch_id;
    let request = BatchRequest {
        request: Some(Uuid::new_v4()),
        command,
        max: limits.max,
        budget: limits.batch_budget.clone(),
    };
    retry_write(|| client.command_batch(&id, &request))
        .await
        .map_err(|error| error.doing(verb, &id))
}

async fn control(context: &Context, verb: BatchVerb) -> Result<Exit> {
    let (client, unchanged) = (&context.fleet()?.client, &BatchLimits::default());
    let tell = |view: BatchView, what: &str| {
        if context.json {
            console::json(&view)
        } else {
            console::line(format!("{} {what}", view.batch_id))
        }
    };
    match verb {
        BatchVerb::List { after, everyone } => {
            let query = PageQuery { after, everyone, stories: false };
            let page = retry_read(|| client.batches(&query)).await?;
            if context.json { console::json(&page) } else { show::list(&page) }
        }
        BatchVerb::Status(batch) => {
            report(context, client, &retry_read(|| client.batch(&batch.name)).await?, show::status)
                .await?
        }
        BatchVerb::Wait(batch) => {
            return conclude(context, client, retry_read(|| client.batch(&batch.name)).await?)
                .await;
        }
        BatchVerb::Resume { batch, limits } => {
            let view =
                command(client, &batch.name, "resume", BatchCommand::Resume, &limits).await?;
            return attend(context, view, limits.detach).await;
        }
        BatchVerb::Pause(batch) => {
            tell(
                command(client, &batch.name, "pause", BatchCommand::Pause, unchanged).await?,
                "is paused. Its attempts in flight finish.",
            );
        }
        BatchVerb::Cancel(batch) => {
            match command(client, &batch.name, "cancel", BatchCommand::Cancel, unchanged).await? {
                view if view.state == BatchState::Finished => tell(view, "had already finished."),
                view => tell(view, "is cancelled. The work done so far is kept."),
            }
        }
    }
    Ok(Exit::Success)
}

/// The first Ctrl-C pauses the batch, and the second stops waiting for its attempts.
async fn attend(context: &Context, view: BatchView, detach: bool) -> Result<Exit> {
    if detach {
        if context.json {
            console::json(&view)
        } else {
            console::line(&view.batch_id)
        }
        return Ok(Exit::Success);
    }
    let (client, id, signals) =
        (&context.fleet()?.client, view.batch_id.clone(), Signals::catch()?);
    console::progress(
        Text::from("batch ")
            .and(BOLD, &id)
            .plain(format!(": {}", plural(view.counts.total, "task"))),
    );
    let pause = async {
        console::progress(
            "pausing once the attempts in flight have finished; Ctrl-C again leaves at once",
        );
        command(client, &id, "pause", BatchCommand::Pause, &BatchLimits::default()).await.map(drop)
    };
    tokio::select! {
        ended = conclude(context, client, view) => ended,
        () = signals.twice(pause) => Ok(Exit::Interrupted),
    }
}

async fn conclude(context: &Context, client: &Client, mut view: BatchView) -> Result<Exit> {
    let (mut bar, mut outage) = (Bar::default(), Outage::default());
    while !view.is_at_rest() {
        bar.show(&view);
        tokio::time::sleep(LOOK_EVERY).await;
        match client.batch(&view.batch_id).await {
            Ok(latest) => {
                outage.end();
                view = latest;
            }
            Err(error) => outage.endure(error.into()).await?,
        }
    }
    drop(bar);
    report(context, client, &view, show::closing).await?;
    Ok(match view.state {
        BatchState::Running | BatchState::Paused => Exit::Paused,
        BatchState::OutOfBudget => Exit::BudgetExhausted,
        BatchState::Finished if view.counts.failed > 0 => Exit::Failed,
        BatchState::Finished if view.counts.cancelled == 0 => Exit::Success,
        BatchState::Finished | BatchState::Cancelled => Exit::Cancelled,
    })
}

async fn report(
    context: &Context,
    client: &Client,
    view: &BatchView,
    for_people: fn(&BatchView, &[TaskView]),
) -> Result<()> {
    let (mut tasks, mut next) = (Vec::new(), Some(0));
    while let Some(after) = next {
        let page =
            retry_read(|| client.tasks(&view.batch_id, Slice { after, limit: None })).await?;
        tasks.extend(page.tasks);
        next = page.next;
    }
    if context.json {
        let mut whole = json!(view);
        whole["tasks"] = json!(tasks);
        console::json(&whole);
    } else {
        for_people(view, &tasks);
    }
    Ok(())
}
