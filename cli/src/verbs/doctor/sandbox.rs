//! `doctor --sandbox`: a real run in the project's real sandbox, `setup` included. It looks for each
//! role's and check's program there, and is then removed.

use std::time::{Duration, Instant};

use hexfleet_kernel::Plan;
use hexfleet_kernel::config::Config;
use hexfleet_kernel::plan::Source;
use hexfleet_kernel::sandbox::Sandbox;
use hexfleet_ops::backend::{Backend, Follower, Placement, Started};
use hexfleet_protocol::api::{Command, NewRun};
use hexfleet_protocol::view::RunView;
use serde_json::{Value, json};

use super::{Context, Finding, bound_roles};
use crate::args::{ExecutorKind, LocalArgs};
use crate::console;
use crate::error::{Result, refuse};
use crate::signals::Signals;

/// A busy fleet may need a while.
const RUNNER_PATIENCE: Duration = Duration::from_secs(30);

/// The programs to look for in one sandbox, each with who needs it.
struct Group {
    sandbox: Sandbox,
    needs: Vec<(String, String)>,
}

pub(super) async fn probe(
    context: &Context,
    config: &Config,
    image: Option<String>,
) -> Vec<Finding> {
    let groups = groups(config);
    let view = match try_out(context, config, &groups, image).await {
        Ok(view) => view,
        Err(error) => return vec![Finding::new("sandbox", "start", Err(error.to_string()))],
    };

    let passed = "the sandbox starts, and `setup` passes if there is one".to_owned();
    let started = view.why.map_or(Ok(passed), Err);
    let mut findings = vec![Finding::new("sandbox", "start", started)];
    for attempt in view.history.iter().filter(|attempt| attempt.signal.is_some()) {
        let index = attempt.node_id.as_str().parse::<usize>().ok();
        let Some(group) = index.and_then(|index| groups.get(index)) else { continue };
        for ((who, program), step) in group.needs.iter().zip(&attempt.steps) {
            let found = if step.failed {
                Err(format!(
                    "`{program}` is not in the sandbox; add it to the image, or for an agent CLI give --agents-image"
                ))
            } else {
                Ok(format!("has `{program}`"))
            };
            findings.push(Finding::new("sandbox", who, found).of(Some(program)));
        }
    }
    findings
}

fn groups(config: &Config) -> Vec<Group> {
    let roles = bound_roles(config).map(|(name, role)| {
        (format!("role {name}"), role.worker.program().map(str::to_owned), role.sandbox)
    });
    let checks = config
        .checks
        .iter()
        .map(|(name, argv)| (format!("check {name}"), argv.first().cloned(), Sandbox::default()));
    let mut groups: Vec<Group> = Vec::new();
    for (who, program, sandbox) in roles.chain(checks) {
        let need = program.map(|program| (who, program));
        match groups.iter_mut().find(|group| group.sandbox == sandbox) {
            Some(group) => group.needs.extend(need),
            None => groups.extend(need.map(|need| Group { sandbox, needs: vec![need] })),
        }
    }
    groups
}

/// A node for each group, named by its index.
fn graph(groups: &[Group]) -> Value {
    let mut graph = json!({ "name": "doctor", "entry": "0", "nodes": { groups.len().to_string(): { "terminal": "succeeded" } } });
    for (index, Group { sandbox, needs }) in groups.iter().enumerate() {
        let steps: Vec<_> =
            needs.iter().map(|(_, program)| ["sh", "-c", r#"command -v "$0""#, program]).collect();
        let next = (index + 1).to_string();
        graph["nodes"][index.to_string()] = json!({ "command": { "run": steps, "mode": "parallel" }, "sandbox": sandbox, "on": { "passed": next, "failed": next } });
    }
    graph
}

async fn try_out(
    context: &Context,
    config: &Config,
    groups: &[Group],
    image: Option<String>,
) -> Result<RunView> {
    let plan = Plan::resolve(&Source::new("doctor", graph(groups).to_string()), config)?;
    let executor = if context.server.is_none() { Some(ExecutorKind::Docker) } else { None };
    let local = LocalArgs { executor, image, ..LocalArgs::default() };
    let backend = context.backend()?;
    let Started { view, driver, .. } = backend
        .create(
            NewRun::new("doctor".to_owned(), plan),
            Placement { executor: local.into(), worktree: None },
        )
        .await?;

    let (run, mut signals) = (view.run_id.clone(), Signals::catch()?);
    let drive = async {
        match driver {
            Some(driver) => driver.drive(Default::default()).await,
            None => Ok(()),
        }
    };
    let tried = async { tokio::try_join!(drive, until_ended(&*backend, view)) };
    let ended = tokio::select! {
        ended = tried => ended.map(|((), view)| view),
        () = signals.next() => refuse("it was interrupted"),
    };
    let clean_up = async {
        until_ended(&*backend, backend.command(&run, Command::Cancel).await?).await?;
        backend.remove(&run).await
    };
    if let Err(error) = clean_up.await {
        console::warning(error.doing("remove", &run));
    }
    ended
}

async fn until_ended(backend: &(dyn Backend + 'static), mut view: RunView) -> Result<RunView> {
    let (mut follower, mut last_moved) = (Follower::after(backend, &view), Instant::now());
    while view.is_live() {
        view = follower.next().await?;
        match &view.waiting_for {
            Some(what) if last_moved.elapsed() > RUNNER_PATIENCE => {
                return refuse(format!("it could not be tried, since it still waits for {what}"));
            }
            Some(_) => {}
            None => last_moved = Instant::now(),
        }
    }
    backend.view(&view.run_id).await
}
