//! `run`, `resume` and `wait`.

use std::time::{Duration, Instant};

use hexfleet_kernel::{Cap, Disposition, MAX_PROMPT_BYTES, Place, Plan, Remote, Roles};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::view::RunView;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::watch::watch;
use super::{Context, delivery, graphs, history, skill, transfer};
use crate::args::{LocalArgs, RunArgs, StartArgs, Watching};
use crate::backend::{Backend, Driver, Launch, Local, Started, WorktreeRequest};
use crate::console::{self, BOLD, Text};
use crate::error::{Error, Exit, Result, refuse};
use crate::follow::{Follower, first_view};
use crate::plan;
use crate::project::Project;
use crate::render::{self, ending};
use crate::signals::Signals;
use crate::user_file::UserFile;

/// How long `wait` gives someone to resume a run that has stopped.
const RESUME_GRACE: Duration = Duration::from_secs(5);

pub(super) async fn run(context: &Context, args: RunArgs) -> Result<Exit> {
    let Some(graph) = &args.graph else {
        graphs::list(context);
        return Ok(Exit::Success);
    };
    let StartArgs { repo, reference, priority, .. } = &args.start;
    let prompt = match &args.file {
        Some(path) => Some(UserFile::open(path, MAX_PROMPT_BYTES)?.text()?),
        None => args.prompt,
    };
    let cloned = repo.as_deref().map(|url| plan::remote(url, reference.as_deref())).transpose()?;
    let start = match (&cloned, args.worktree.as_deref()) {
        (Some(cloned), _) => delivery::Start::Clone(cloned),
        (None, Some("")) => delivery::Start::Commit("HEAD"),
        (None, Some(base)) => delivery::Start::Commit(base),
        (None, None) => delivery::Start::Files,
    };
    let delivery = delivery::asked_for(context, &args.start, start).await?;
    let prepare = |project: &Project| {
        let mut new = plan::resolve(project, graph, &args.start)?;
        (new.name, new.plan.prompt, new.metadata.priority) =
            (args.name.clone(), prompt.clone(), *priority);
        delivery.clone().map(|delivery| new.plan.deliver(delivery)).transpose()?;
        new.plan.check()?;
        if prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
            console::warning("the prompt is empty");
        }
        plan::warn_of_unpriced([&new.plan], Cap::default());
        Ok(new)
    };
    let worktree = args.worktree.map(|base| WorktreeRequest {
        base: if base.is_empty() { "HEAD".to_owned() } else { base },
        init: args.worktree_init.filter(|command| !command.trim().is_empty()),
        ..WorktreeRequest::default()
    });
    let from = match (cloned, reference) {
        (None, None) => Start::Checkout(Box::new(Launch {
            new: prepare(&context.project)?,
            local: args.local,
            worktree,
        })),
        (None, Some(_)) => {
            return refuse(
                "--ref needs --repo; to start from a commit of this checkout, give --worktree REF",
            );
        }
        (Some(_), _) if worktree.is_some() || args.local != LocalArgs::default() => {
            return refuse(
                "--repo uses no checkout and no executor of this machine, so leave out --worktree and --executor",
            );
        }
        (Some(remote), _) => Start::Clone(remote),
    };
    skill::refresh();
    let (backend, mut signals) = (context.backend()?, Signals::catch()?);
    let start = async {
        match from {
            Start::Checkout(launch) => backend.create(*launch).await,
            Start::Clone(remote) => {
                context.fleet()?.start_from_clone(remote, *priority, prepare).await
            }
        }
    };
    let started = tokio::select! {
        started = start => started?,
        () = signals.next() => return Ok(Exit::Interrupted),
    };
    let origin = started.view.origin.clone();
    attend(context, &*backend, started, &origin, args.watching, signals).await
}

enum Start {
    Checkout(Box<Launch>),
    Clone(Remote),
}

pub(super) async fn resume(context: &Context, run: &str, watching: Watching) -> Result<Exit> {
    let backend = context.backend()?;
    let view = transfer::find_or_move(context, &*backend, run).await?;
    let origin = format!("resume:{}", view.run_id);
    if view.disposition.is_some() {
        return Ok(conclude(context, &view, &origin));
    }
    // The config of a clone, or of someone else's run, is not that of this folder.
    let is_own = match &context.server {
        Some(_) => context.fleet()?.name().await? == view.metadata.owner(),
        None => true,
    };
    let mut roles = None;
    if is_own && view.metadata.reference.is_none() {
        let record = backend.record(&view.run_id).await?;
        match context.in_project_of(record.run()).await? {
            Some(own) => roles = Some(current_roles(&own.project, record.run().plan())?),
            None => console::warning(
                "this folder is not in the run's project, so the run keeps the roles that it has",
            ),
        }
    }
    let signals = Signals::catch()?;
    let started = backend
        .resume(&view.run_id, roles)
        .await
        .map_err(|error| error.doing("resume", &view.run_id))?;
    attend(context, &*backend, started, &origin, watching, signals).await
}

/// The graph is frozen, but its roles and workers are read afresh.
fn current_roles(project: &Project, plan: &Plan) -> Result<Roles> {
    let config = project.config()?;
    let mut roles = plan.roles.clone();
    for (name, role) in &mut roles {
        match config.role(name) {
            Some(current) => *role = current,
            None if plan.used_role_names().any(|used| used == name) => {
                return refuse(format!(
                    "the run uses the role `{name}`, which config no longer has; {}",
                    config.unknown_role_help(name)
                ));
            }
            // A run that spawns has every role, in case a unit names it.
            None => {}
        }
    }
    Ok(roles)
}

/// Starts a run from the checkout, and sees it through as `run` does.
pub(super) async fn launch(context: &Context, launch: Launch, watching: Watching) -> Result<Exit> {
    see_through(context, context.backend()?.create(launch).await?, watching).await
}

/// Does with a run that has just been started what `run` does.
pub(super) async fn see_through(
    context: &Context,
    started: Started,
    watching: Watching,
) -> Result<Exit> {
    let origin = started.view.origin.clone();
    attend(context, &*context.backend()?, started, &origin, watching, Signals::catch()?).await
}

/// Drives a run if it is local, and shows it until it ends or pauses.
pub(super) async fn to_end(
    backend: &(dyn Backend + 'static),
    Started { view, driver }: Started,
    preview: bool,
) -> Result<RunView> {
    let run = view.run_id.clone();
    let drive = async {
        match driver {
            Some(driver) => driver.drive().await.map_err(|error| error.doing("go on with", &run)),
            None => Ok(()),
        }
    };
    Ok(tokio::try_join!(drive, watch(backend, view, preview))?.1)
}

async fn attend(
    context: &Context,
    backend: &(dyn Backend + 'static),
    Started { view, driver }: Started,
    origin: &str,
    watching: Watching,
    signals: Signals,
) -> Result<Exit> {
    if watching.detach {
        driver.map(Driver::detach).transpose()?;
        match context.json {
            true => console::json(&json!({ "run_id": view.run_id, "origin": origin })),
            false => console::line(&view.run_id),
        }
        return Ok(Exit::Success);
    }

    let place = match &view.place {
        Place::Checkout => "in this checkout",
        Place::Worktree { .. } => "in a worktree",
        Place::Copy => "on a copy",
    };
    console::progress(Text::from(format!("working {place}: run ")).and(BOLD, &view.run_id));
    let run = view.run_id.clone();
    tokio::select! {
        ended = to_end(backend, Started { view, driver }, !watching.no_preview) => {
            let view = ended?;
            if view.disposition.is_some() {
                history::note_run(context, &view);
            }
            Ok(conclude(context, &view, origin))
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

fn conclude(context: &Context, view: &RunView, origin: &str) -> Exit {
    if context.json {
        ending::json(view, origin)
    } else {
        ending::text(view)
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
        while view.disposition.is_none() && (view.is_live() || last_live.elapsed() < RESUME_GRACE) {
            let was_live = view.is_live();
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

    let state = view.disposition.map_or("interrupted", Disposition::name);
    if context.json {
        console::json(
            &json!({ "run_id": view.run_id, "state": state, "disposition": view.disposition, "why": view.why, "delivered": view.delivered, "unchanged": view.unchanged }),
        );
    } else {
        let why = view.why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        console::line(
            Text::styled(render::disposition_style(view.disposition), state)
                .plain(format!(" {}{why}", view.run_id)),
        );
        ending::whereabouts(&view).into_iter().for_each(console::line);
    }
    Ok(view.disposition.into())
}
