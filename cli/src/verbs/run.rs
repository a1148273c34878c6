//! `run`, `retry`, `revise`, `resume` and `wait`.

use std::time::{Duration, Instant};

use hexfleet_kernel::plan::MAX_PROMPT_BYTES;
use hexfleet_kernel::run::{Disposition, Place};
use hexfleet_local::Local;
use hexfleet_ops::backend::Attendance;
use hexfleet_ops::backend::{Follower, Placement, WorktreeRequest, first_view};
use hexfleet_ops::project::{UserFile, graph_argument};
use hexfleet_ops::retry::{self, RetryOrder};
use hexfleet_ops::revise::{self, ReviseOrder};
use hexfleet_ops::{Backend, Started, control, start};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::api::launches::{Bounds, ReviseRequest};
use hexfleet_protocol::api::launches::{Repository, StartRequest};
use hexfleet_protocol::api::retries::RetryRequest;
use hexfleet_protocol::view::RunView;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::ask;
use super::diffstat::Diffstat;
use super::watch::watch;
use super::{Context, graphs, history, skill, transfer};
use crate::args::RetryArgs;
use crate::args::{LocalArgs, ReviseArgs, RunArgs, StartArgs, Watching};
use crate::console::{self, BOLD, Text};
use crate::error::{Error, Exit, Result, refuse};
use crate::render::{self, ending};
use crate::signals::Signals;

/// How long `wait` gives someone to resume a run that has stopped, or to answer it.
const RESUME_GRACE: Duration = Duration::from_secs(5);

pub(super) async fn run(context: &Context, args: RunArgs) -> Result<Exit> {
    let Some(graph) = args.graph.as_deref().map(graph_argument) else {
        graphs::list(context).await;
        return Ok(Exit::Success);
    };
    let prompt = match &args.file {
        Some(path) => Some(UserFile::open(path, MAX_PROMPT_BYTES)?.text()?),
        None => args.prompt,
    };
    let mut options = args.start.options();
    options.questions |= ask::is_attended(context, args.watching);
    let request =
        StartRequest { graph, prompt, name: args.name, options, ..StartRequest::default() };
    let worktree = args.worktree.map(|base| WorktreeRequest {
        base: if base.is_empty() { "HEAD".to_owned() } else { base },
        init: args.worktree_init.filter(|command| !command.trim().is_empty()),
        ..WorktreeRequest::default()
    });
    let uses_this_machine = worktree.is_some() || args.local != LocalArgs::default();
    let repository = repository(&args.start, uses_this_machine, "--worktree")?;
    let placement = Placement { executor: args.local.into(), worktree };

    skill::refresh();
    let backend = context.backend()?;
    let mut signals = Signals::catch()?;
    let start = async |id| match repository {
        Some(from) => start::from_repository(backend.fleet()?, id, from, request).await,
        None => start::from_checkout(&*backend, &request, placement).await,
    };
    match context.unless_interrupted(&mut signals, start).await? {
        Some(started) => see_through(context, started, args.watching, signals).await,
        None => Ok(Exit::Interrupted),
    }
}

/// What --repo and --ref name. `commit_flag` is the verb's way to name a commit of the checkout.
pub(super) fn repository(
    args: &StartArgs,
    uses_this_machine: bool,
    commit_flag: &str,
) -> Result<Option<Repository>> {
    match (args.repo.clone(), args.reference.clone()) {
        (None, None) => Ok(None),
        (None, Some(_)) => refuse(format!(
            "--ref needs --repo; to start from a commit of this checkout, give {commit_flag} REF"
        )),
        (Some(_), _) if uses_this_machine => refuse(format!(
            "--repo uses no checkout and no executor of this machine, so leave out {commit_flag} and --executor"
        )),
        (Some(repo), reference) => Ok(Some(Repository { repo, reference })),
    }
}

pub(super) async fn revise(context: &Context, args: ReviseArgs) -> Result<Exit> {
    let request = ReviseRequest {
        note: args.note,
        from: args.from.as_deref().map(Into::into),
        budget: args.budget.bounds(),
        questions: args.questions || ask::is_attended(context, args.watching),
    };
    let order = ReviseOrder { run: args.run.name, request, executor: args.local.into() };
    let backend = context.backend()?;
    let mut signals = Signals::catch()?;
    let start = async |id| revise::revise(&*backend, id, order).await;
    match context.unless_interrupted(&mut signals, start).await? {
        Some(started) => see_through(context, started, args.watching, signals).await,
        None => Ok(Exit::Interrupted),
    }
}

pub(super) async fn retry(context: &Context, args: RetryArgs) -> Result<Exit> {
    let request = RetryRequest {
        note: args.note,
        from: args.from,
        budget: args.budget.bounds(),
        roles: args.role.into_iter().collect(),
        waive: args.waive,
        questions: args.questions || ask::is_attended(context, args.watching),
        deliver: args.deliver.map(Into::into),
        files: None,
        no_cache: args.no_cache,
    };
    let order =
        RetryOrder { run: args.run.name, request, files: args.files, executor: args.local.into() };
    let backend = context.backend()?;
    let mut signals = Signals::catch()?;
    let start = async |id| retry::retry(&*backend, id, order).await;
    match context.unless_interrupted(&mut signals, start).await? {
        Some(started) => see_through(context, started, args.watching, signals).await,
        None => Ok(Exit::Interrupted),
    }
}

pub(super) async fn resume(
    context: &Context,
    run: &str,
    budget: Option<Bounds>,
    watching: Watching,
) -> Result<Exit> {
    let backend = context.backend()?;
    let view = transfer::find_or_move(context, &*backend, run).await?;
    let origin = format!("resume:{}", view.run_id);
    if view.disposition.is_some() && budget.is_some() {
        return refuse(format!(
            "{0} has ended, so its bounds cannot change; `hexfleet retry {0}` takes --budget too",
            view.run_id
        ));
    } else if view.disposition.is_some() {
        return Ok(conclude(context, &*backend, &view, &origin).await);
    } else if view.needs_answer && backend.fleet().is_ok() {
        // Only a paused run can be resumed, and it then asks again.
        backend.command(&view.run_id, Command::Pause).await?;
        let mut follower = Follower::after(&*backend, &view);
        while follower.next().await?.is_live() {}
    }
    let signals = Signals::catch()?;
    let started = control::resume(&*backend, &view, budget).await?;
    attend(context, &*backend, started, &origin, watching, signals).await
}

/// Shows a run that has just been started until it ends or pauses, unless it is to be detached.
pub(super) async fn see_through(
    context: &Context,
    started: Started,
    watching: Watching,
    signals: Signals,
) -> Result<Exit> {
    let origin = started.view.origin.clone();
    attend(context, &*context.backend()?, started, &origin, watching, signals).await
}

/// Drives a run if it is local, and shows it until it ends, pauses, or needs an answer that nobody is
/// there to give.
pub(super) async fn to_end(
    backend: &(dyn Backend + 'static),
    Started { view, driver, .. }: Started,
    preview: bool,
    attendance: Attendance,
) -> Result<RunView> {
    let run = view.run_id.clone();
    let drive = async {
        match driver {
            Some(driver) => driver
                .drive(attendance.clone())
                .await
                .map_err(|error| error.doing("go on with", &run)),
            None => Ok(()),
        }
    };
    let ((), last) = tokio::try_join!(drive, watch(backend, view, preview, attendance.clone()))?;
    if last.disposition.is_some() || last.is_paused() {
        return Ok(last);
    }
    // An answer may have come so soon that the driver has gone on.
    let now = backend.view(&run).await?;
    Ok(if now.is_live() && !now.needs_answer { last } else { now })
}

async fn attend(
    context: &Context,
    backend: &(dyn Backend + 'static),
    started: Started,
    origin: &str,
    watching: Watching,
    signals: Signals,
) -> Result<Exit> {
    let run = started.view.run_id.clone();
    if watching.detach {
        started.driver.map(|driver| driver.detach()).transpose()?;
        if context.json {
            console::json(&json!({ "run_id": run, "origin": origin }));
        } else {
            console::line(&run);
        }
        return Ok(Exit::Success);
    }

    let place = match &started.view.place {
        Place::Checkout => "in this checkout",
        Place::Worktree { .. } => "in a worktree",
        Place::Copy => "on a copy",
    };
    console::progress(Text::from(format!("working {place}: run ")).and(BOLD, &run));
    if let Some(earlier) = &started.view.retry_of {
        console::progress(format!("it goes on from {earlier}, at `{}`", started.view.current));
    }
    let attendance = Attendance::new(ask::is_attended(context, watching));
    tokio::select! {
        ended = to_end(backend, started, !watching.no_preview, attendance) => {
            let view = ended?;
            if view.disposition.is_some() {
                history::note_run(context, &view);
            }
            Ok(conclude(context, backend, &view, origin).await)
        }
        () = interrupt(backend, &run, signals) => Ok(Exit::Interrupted),
    }
}

/// The first signal stops the attempt and pauses the run. This returns at the second.
async fn interrupt(backend: &dyn Backend, run: &str, signals: Signals) {
    let pause = async {
        console::progress("stopping any attempt, and pausing; Ctrl-C again leaves at once");
        backend
            .command(run, Command::Interrupt)
            .await
            .map(drop)
            .map_err(|error| error.doing("pause", run))
    };
    signals.twice(pause).await;
}

async fn conclude(
    context: &Context,
    backend: &(dyn Backend + 'static),
    view: &RunView,
    origin: &str,
) -> Exit {
    let diffstat = Diffstat::of(backend, view).await;
    if context.json {
        ending::json(view, origin, &diffstat)
    } else {
        ending::text(view, &diffstat)
    }
    view.disposition.into()
}

pub(super) async fn drive_detached(context: &Context, run: &str) -> Result<()> {
    let (signals, _outlives_its_terminal) = (Signals::catch()?, signal(SignalKind::hangup())?);
    let local = Local::new(context.project.clone())?;
    tokio::select! {
        driven = local.adopt(run).await?.drive() => driven?,
        () = interrupt(&local, run, signals) => return Ok(()),
    }
    let view = local.status(run, Default::default()).await?;
    if view.disposition.is_some() {
        history::note_run(context, &view);
    }
    Ok(())
}

pub(super) async fn wait(context: &Context, run: &str) -> Result<Exit> {
    let backend = context.backend()?;
    let waited = async {
        let mut view = first_view(&*backend, run).await?;
        let (mut follower, mut last_live) = (Follower::after(&*backend, &view), Instant::now());
        let moves = |view: &RunView| view.is_live() && !view.needs_answer;
        while view.disposition.is_none() && (moves(&view) || last_live.elapsed() < RESUME_GRACE) {
            let was_live = moves(&view);
            view = follower.next().await?;
            if was_live {
                last_live = Instant::now();
            }
        }
        Ok(view)
    };
    let view = match waited.await {
        Err(error) if Error::is_unreadable(&error) => {
            console::error(&error);
            return Ok(Exit::Failed);
        }
        view => view?,
    };

    let state = view
        .disposition
        .map_or(if view.needs_answer { "asking" } else { "interrupted" }, Disposition::name);
    let diffstat = Diffstat::of(&*backend, &view).await;
    if context.json {
        console::json(
            &json!({ "run_id": view.run_id, "state": state, "disposition": view.disposition, "why": view.why, "explanation": view.explanation, "delivered": view.delivered, "unchanged": view.unchanged,
                "question": view.question, "next": view.next, "diffstat": diffstat.json() }),
        );
    } else {
        let why = view.why_in_words().map(|why| format!(": {why}")).unwrap_or_default();
        console::line(
            Text::styled(render::disposition_style(view.disposition), state)
                .plain(format!(" {}{why}", view.run_id)),
        );
        ending::whereabouts(&view).into_iter().for_each(console::line);
        diffstat.lines().for_each(console::line);
        ending::all_ways_on(&view);
    }
    Ok(view.disposition.into())
}
