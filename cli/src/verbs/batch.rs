//! `batch`.

use std::path::Path;
use std::time::Duration;

use hexfleet_client::{Client, retry_read};
use hexfleet_ops::backend::Outage;
use hexfleet_ops::project::{UserFile, graph_argument};
use hexfleet_ops::{Backend, Fleet, batch};
use hexfleet_protocol::api::batches::{
    BatchCommand, BatchRequest, BatchState, BatchView, Rollout, TaskView,
};
use hexfleet_protocol::api::launches::{BatchLaunch, Bounds, TaskRow};
use hexfleet_protocol::api::retries::BatchRetryLaunch;
use hexfleet_protocol::api::{PageQuery, Slice};
use serde_json::json;

use super::Context;
use crate::args::{BatchArgs, BatchLimits, BatchVerb, StartArgs, TaskFormat};
use crate::console::{self, BOLD, Text};
use crate::error::{Exit, Result, refuse};
use crate::render::batch::{self as show, Bar};
use crate::render::{plural, table};
use crate::signals::Signals;
use crate::tasks::{self, MAX_FILE_BYTES, Tasks, Template};

const LOOK_EVERY: Duration = Duration::from_millis(300);

pub(super) async fn batch(context: &Context, mut args: BatchArgs) -> Result<Exit> {
    let view = match (args.verb.take(), args.tasks.as_ref().or(args.repos.as_ref())) {
        (Some(_), Some(_)) => {
            return refuse(
                "that is a verb of `batch`; to use a graph of that name, give its file's path",
            );
        }
        (Some(verb), None) => return control(context, verb).await,
        (None, Some(path)) => return start(context, path, &args).await,
        (None, None) if args.continues || args.fetch => return retry(context, args).await,
        (None, None) if args.retry_failed && args.start != StartArgs::default() => {
            return refuse(
                "a batch's tasks are frozen; to change --budget or --priority, repeat the first command with --retry-failed",
            );
        }
        (None, None) if args.retry_failed => {
            let batch = args.graph.as_deref().unwrap_or("last");
            let again = BatchCommand::Retry { work: None, continues: false };
            let view = command(&context.fleet()?, batch, again, &args.limits).await?;
            show::bases(&view);
            console::progress(
                "--continue would go on from where each run stopped, and --fetch start from each ref's newest commit",
            );
            view
        }
        (None, None) => {
            return refuse(
                "give the tasks, as in `hexfleet batch GRAPH --tasks FILE` or `--repos FILE -p PROMPT`; `hexfleet batch --help` says more",
            );
        }
    };
    attend(context, view, args.limits.detach).await
}

/// With --continue or --fetch, and no tasks.
async fn retry(context: &Context, mut args: BatchArgs) -> Result<Exit> {
    let budget = std::mem::take(&mut args.start.budget).bounds();
    if args.start != StartArgs::default() || args.limits.max_open.is_some() {
        return refuse(
            "of a batch's options, only --budget can change here; for the others, repeat the first command with --retry-failed",
        );
    }
    let request = BatchRetryLaunch {
        batch: args.graph.unwrap_or("last".to_owned()),
        continues: args.continues,
        budget,
        max: args.limits.max,
        batch_budget: Some(Bounds::Listed(args.limits.batch_budget)),
        ..BatchRetryLaunch::default()
    };
    let fleet = context.fleet()?;
    let start = async |id| batch::retry(&fleet, id, request).await;
    let Some(view) = context.unless_interrupted(&mut Signals::catch()?, start).await? else {
        return Ok(Exit::Interrupted);
    };
    if args.fetch {
        show::bases(&view);
    }
    attend(context, view, args.limits.detach).await
}

fn list_rows(context: &Context, rows: &[TaskRow]) {
    if context.json {
        return console::json(&json!({ "tasks": rows }));
    }
    let cells = |row: &TaskRow| {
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

async fn start(context: &Context, path: &Path, args: &BatchArgs) -> Result<Exit> {
    tasks::check_kind(path)?;
    let (file, stem) = if path == "-" {
        (UserFile::read(std::io::stdin(), "stdin", MAX_FILE_BYTES)?, None)
    } else {
        (UserFile::open(path, MAX_FILE_BYTES)?, path.file_stem())
    };
    let name = file.name.clone();
    let Tasks { rows, warnings, notes, .. } = match (&args.repos, args.prompt.as_deref()) {
        (Some(_), prompt) => {
            tasks::repos::parse(&name, &file.into_text()?, prompt.unwrap_or_default())?
        }
        (None, prompt) => {
            let template = prompt
                .map(str::parse::<Template>)
                .transpose()
                .or_else(|why| refuse(format!("in --prompt, {why}")))?;
            let options = tasks::Options { template: template.as_ref(), skip_done: args.skip_done };
            tasks::parse(&name, &file.into_text()?, options)?
        }
    };
    warnings.into_iter().for_each(console::warning);
    notes.into_iter().for_each(console::progress);
    let request = BatchLaunch {
        tasks: rows
            .iter()
            .map(|row| TaskRow { graph: row.graph.as_deref().map(graph_argument), ..row.clone() })
            .collect(),
        graph: args.graph.as_deref().map(graph_argument),
        repo: args.start.repo.clone(),
        reference: args.start.reference.clone(),
        name: args.name.clone().or(stem.map(|stem| stem.to_string_lossy().into_owned())),
        file: Some(name),
        max: args.limits.max,
        batch_budget: Some(Bounds::Listed(args.limits.batch_budget.clone())),
        rollout: Rollout { canary: args.canary, max_open: args.limits.max_open },
        leave_out_broken: args.repos.is_some(),
        baseline: args.baseline,
        continues: args.continues,
        options: args.start.options(),
        ..BatchLaunch::default()
    };
    let project = match context.fleet() {
        Ok(fleet) if !args.dry_run => fleet.settings().await?,
        Ok(_) | Err(_) => context.with_team_if_reached().await,
    };
    let mut checked = batch::check(&project, request)?;
    if args.dry_run {
        if args.start.repo.is_some() || rows.iter().any(|row| row.repo.is_some()) {
            console::warning(
                "no repository was cloned, so the refs and graphs of those tasks are not checked",
            );
        }
        list_rows(context, &rows);
        return Ok(Exit::Success);
    }
    let fleet = context.fleet()?;
    if args.retry_failed {
        checked.retry_failed(&fleet, args.name.as_deref()).await?;
    }
    let start = async |id| batch::start(&fleet, id, checked).await;
    match context.unless_interrupted(&mut Signals::catch()?, start).await? {
        Some(view) => {
            if args.retry_failed && !args.continues {
                show::bases(&view);
            }
            attend(context, view, args.limits.detach).await
        }
        None => Ok(Exit::Interrupted),
    }
}

async fn command(
    fleet: &Fleet,
    name: &str,
    command: BatchCommand,
    limits: &BatchLimits,
) -> Result<BatchView> {
    let budget = Bounds::Listed(limits.batch_budget.clone()).parse().or_else(refuse)?;
    batch::command(
        fleet,
        name,
        BatchRequest { request: None, command, max: limits.max, max_open: limits.max_open, budget },
    )
    .await
}

async fn control(context: &Context, verb: BatchVerb) -> Result<Exit> {
    let fleet = &context.fleet()?;
    let client = &fleet.client;
    let unchanged = &BatchLimits::default();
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
        BatchVerb::Status { format: TaskFormat::Csv, .. } if context.json => {
            return refuse("give --json or `--format csv`, and not both");
        }
        BatchVerb::Status { batch, format } => {
            let show =
                if format == TaskFormat::Csv { crate::render::csv::tasks } else { show::status };
            report(context, client, &retry_read(|| client.batch(&batch.name)).await?, show).await?
        }
        BatchVerb::Wait(batch) => {
            return conclude(context, client, retry_read(|| client.batch(&batch.name)).await?)
                .await;
        }
        BatchVerb::Resume { batch, limits } => {
            let view = command(fleet, &batch.name, BatchCommand::Resume, &limits).await?;
            return attend(context, view, limits.detach).await;
        }
        BatchVerb::Pause(batch) => {
            tell(
                command(fleet, &batch.name, BatchCommand::Pause, unchanged).await?,
                "is paused. Its attempts in flight finish.",
            );
        }
        BatchVerb::Cancel(batch) => {
            match command(fleet, &batch.name, BatchCommand::Cancel, unchanged).await? {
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
    let fleet = &context.fleet()?;
    let id = view.batch_id.clone();
    let signals = Signals::catch()?;
    console::progress(
        Text::from("batch ")
            .and(BOLD, &id)
            .plain(format!(": {}", plural(view.counts.total, "task"))),
    );
    let pause = async {
        console::progress(
            "pausing once the attempts in flight have finished; Ctrl-C again leaves at once",
        );
        command(fleet, &id, BatchCommand::Pause, &BatchLimits::default()).await.map(drop)
    };
    tokio::select! {
        ended = conclude(context, &fleet.client, view) => ended,
        () = signals.twice(pause) => Ok(Exit::Interrupted),
    }
}

async fn conclude(context: &Context, client: &Client, mut view: BatchView) -> Result<Exit> {
    let mut bar = Bar::default();
    let mut outage = Outage::new(&context.project.notices);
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
    tasks.sort_by_key(|task| task.row);
    if context.json {
        let mut whole = json!(view);
        whole["tasks"] = json!(tasks);
        console::json(&whole);
    } else {
        for_people(view, &tasks);
    }
    Ok(())
}
