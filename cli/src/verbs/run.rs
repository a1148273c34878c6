//! `run`, `resume` and `wait`.

use std::time::{Duration, Instant};

use hexfleet_kernel::{Disposition, MAX_PROMPT_BYTES, Place, Plan, Roles};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::view::RunView;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::follow::{Follower, first_view};
use super::watch::watch;
use super::{Context, graphs, history, skill};
use crate::args::{RunArgs, Watching};
use crate::backend::{Backend, Driver, Launch, Local, Started, WorktreeRequest};
use crate::console::{self, BOLD, Text};
use crate::error::{Error, Exit, Result, refuse};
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
    let source = context.project.graph(graph)?;
    let mut plan = Plan::resolve(&source, &context.project.config()?)?;
    plan.prompt = match &args.file {
        Some(path) => Some(UserFile::open(path, MAX_PROMPT_BYTES)?.text()?),
        None => args.prompt,
    };
    plan.check()?;
    if plan.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        console::warning("the prompt is empty");
    }
    let worktree = args.worktree.map(|base| WorktreeRequest {
        base: if base.is_empty() { "HEAD".to_owned() } else { base },
        init: args.worktree_init.filter(|command| !command.trim().is_empty()),
    });
    skill::refresh();

    let (backend, mut signals) = (context.backend()?, Signals::catch()?);
    let launch =
        Launch { name: args.name, origin: source.name.clone(), plan, local: args.local, worktree };
    let started = tokio::select! {
        started = backend.create(launch) => started?,
        () = signals.next() => return Ok(Exit::Interrupted),
    };
    attend(context, &*backend, started, &source.name, args.watching, signals).await
}

pub(super) async fn resume(context: &Context, run: &str, watching: Watching) -> Result<Exit> {
    let backend = context.backend()?;
    let view = backend.view(run).await?;
    let origin = format!("resume:{}", view.run_id);
    if view.disposition.is_some() {
        return Ok(conclude(context, &view, &origin));
    }
    let (roles, signals) = (current_roles(context, &view)?, Signals::catch()?);
    let started = backend
        .resume(&view.run_id, roles)
        .await
        .map_err(|error| error.doing("resume", &view.run_id))?;
    attend(context, &*backend, started, &origin, watching, signals).await
}

/// The graph is frozen, but its roles and workers are read afresh.
fn current_roles(context: &Context, view: &RunView) -> Result<Roles> {
    let config = context.project.config()?;
    let look_up = |name: &String| match config.role(name) {
        Some(role) => Ok((name.clone(), role)),
        None => refuse(format!(
            "the run uses the role `{name}`, which config no longer has; {}",
            config.unknown_role_help(name)
        )),
    };
    view.roles.iter().map(look_up).collect()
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
    let drive = async {
        match driver {
            Some(driver) => driver.drive().await.map_err(|error| error.doing("go on with", &run)),
            None => Ok(()),
        }
    };
    tokio::select! {
        ended = async { tokio::try_join!(drive, watch(backend, view, !watching.no_preview)) } => {
            let ((), view) = ended?;
            if view.disposition.is_some() {
                history::note_run(context, &view);
            }
            Ok(conclude(context, &view, origin))
        }
        () = interrupt(backend, &run, signals) => Ok(Exit::Interrupted),
    }
}

/// The first signal stops the attempt and pauses the run. This returns at the second.
async fn interrupt(backend: &dyn Backend, run: &str, mut signals: Signals) {
    signals.next().await;
    console::progress("stopping any attempt, and pausing; Ctrl-C again leaves at once");
    let ask = async {
        if let Err(error) = backend.command(run, Command::Interrupt).await {
            console::error(&error.doing("pause", run));
        }
        std::future::pending().await
    };
    tokio::select! {
        () = signals.next() => {}
        () = ask => {}
    }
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
            &json!({ "run_id": view.run_id, "state": state, "disposition": view.disposition, "why": view.why }),
        );
    } else {
        let why = view.why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        console::line(
            Text::styled(render::disposition_style(view.disposition), state)
                .plain(format!(" {}{why}", view.run_id)),
        );
    }
    Ok(view.disposition.into())
}
