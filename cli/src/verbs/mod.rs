//! The verbs.

mod access;
mod ask;
mod batch;
mod capsule;
mod control;
pub(crate) mod diffstat;
mod doctor;
mod drive;
mod graphs;
mod history;
mod init;
mod inspect;
mod login;
mod logs;
mod mcp;
mod notify;
mod open;
mod pool;
mod prompts;
mod prune;
mod results;
mod run;
mod runners;
mod secrets;
mod skill;
mod team;
mod tokens;
mod transcript;
mod transfer;
mod triggers;
mod trust;
mod usage;
mod watch;

use std::path::PathBuf;

use hexfleet_local::Local;
use hexfleet_ops::{Backend, Fleet, Notice, Notices, Project};
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::api::{Command, PageQuery};
use uuid::Uuid;

use crate::args::{self, Args, RespondArgs, SkillVerb, SteerArgs, Verb};
use crate::error::{Error, Exit, Result};
use crate::login::{Endpoint, Logins};
use crate::signals::Signals;
use crate::{console, serve};

const COMMISSION: &str = include_str!("../../../presets/commission.md");

/// What every verb may need.
#[derive(Clone)]
struct Context {
    project: Project,
    /// Absent for local runs.
    server: Option<Endpoint>,
    ca: Option<PathBuf>,
    json: bool,
}

impl Context {
    /// For verbs that make no sense locally.
    fn fleet(&self) -> Result<Fleet> {
        let server = self.server.as_ref().ok_or(Error::NoFleet)?;
        Ok(Fleet::new(server.client()?, Some(self.project.clone())))
    }

    fn backend(&self) -> Result<Box<dyn Backend>> {
        Ok(match &self.server {
            Some(_) => Box::new(self.fleet()?),
            None => Box::new(Local::new(self.project.clone())?),
        })
    }

    /// Runs an operation that may launch work as the id that it is given. A signal before it has
    /// started anything withdraws that launch, and the result is then absent.
    async fn unless_interrupted<T>(
        &self,
        signals: &mut Signals,
        operation: impl AsyncFnOnce(LaunchId) -> Result<T>,
    ) -> Result<Option<T>> {
        let id = LaunchId(Uuid::new_v4());
        tokio::select! {
            done = operation(id) => return done.map(Some),
            () = signals.next() => {}
        }
        let Ok(fleet) = self.fleet() else { return Ok(None) };
        tokio::select! {
            withdrawn = fleet.withdraw(id) => withdrawn.unwrap_or_else(|error| console::error(&error)),
            () = signals.next() => {}
        }
        Ok(None)
    }
}

fn show(notice: Notice) {
    match notice {
        Notice::Warning(text) => console::warning(text),
        Notice::Progress(text) => console::progress(text),
    }
}

/// Whether the verb is about runs that exist. In an opened folder, it then acts on the run's own project.
fn names_a_run(verb: &Verb) -> bool {
    matches!(
        verb,
        Verb::Retry(_)
            | Verb::Open(_)
            | Verb::Revise(_)
            | Verb::Resume { .. }
            | Verb::Runs { .. }
            | Verb::Status { .. }
            | Verb::Logs(_)
            | Verb::Events(_)
            | Verb::Wait(_)
            | Verb::Pause(_)
            | Verb::Steer(_)
            | Verb::Respond(_)
            | Verb::Handoff { .. }
            | Verb::Cancel(_)
            | Verb::Diff { .. }
            | Verb::Apply { .. }
            | Verb::Fetch { .. }
            | Verb::Trust(_)
    )
}

/// `name` is the verb as `--help` spells it.
pub(crate) async fn dispatch(
    Args { verb, server, local, ca, json, .. }: Args,
    name: &str,
) -> Result<Exit> {
    let is_server = matches!(verb, Verb::Up(_) | Verb::Coordinator(_) | Verb::Runner(_));
    let server = match server.filter(|server| !server.trim().is_empty()) {
        _ if local || matches!(verb, Verb::DriveDetached(_)) => None,
        None if !is_server => Logins::read()?.default,
        named => named,
    };
    let server = server.map(|server| Endpoint { server, ca: ca.clone() });
    let mut project = Project::find(Notices::heard_by(show))?;
    if names_a_run(&verb) {
        project = project.or_opener();
    }
    let context = &Context { project, server, ca, json };
    if !is_server && context.server.is_none() {
        crate::logging::start_for_local_runs()?;
    }
    if !is_server
        && !matches!(
            verb,
            Verb::Stats
                | Verb::Completions { .. }
                | Verb::DriveDetached(_)
                | Verb::Status { line: true, .. }
        )
    {
        history::note_verb(context, name);
    }
    match verb {
        Verb::Run(args) => return run::run(context, args).await,
        Verb::Resume { run, budget, watching } => {
            return run::resume(context, &run.name, budget.bounds(), watching).await;
        }
        Verb::Retry(args) => return run::retry(context, args).await,
        Verb::Open(args) => open::open(context, args).await?,
        Verb::Wait(run) => return run::wait(context, &run.name).await,
        Verb::DriveDetached(run) => run::drive_detached(context, &run.name).await?,

        Verb::Batch(args) => return batch::batch(context, args).await,
        Verb::Drive(args) => return drive::drive(context, args).await,
        Verb::Backlog => drive::backlog(context).await?,
        Verb::Revise(args) => return run::revise(context, args).await,
        Verb::Capsule(args) => return capsule::capsule(context, args).await,
        Verb::Queue { after } => pool::queue(context, after).await?,
        Verb::Pool { verb } => pool::pool(context, verb).await?,
        Verb::Usage(args) => usage::usage(context, args).await?,
        Verb::Login(args) => login::login(context, args).await?,
        Verb::Logout { url } => login::logout(context, url).await?,
        Verb::Token(verb) => tokens::token(context, verb).await?,
        Verb::Secret(verb) => secrets::secret(context, verb).await?,
        Verb::Trigger(verb) => triggers::trigger(context, verb).await?,
        Verb::Notify(verb) => return notify::notify(context, verb).await,
        Verb::Access(verb) => access::access(context, verb).await?,
        Verb::Team(verb) => team::team(context, verb).await?,
        Verb::Audit(args) => access::audit(context, args).await?,
        Verb::Delegate { run, revoke } => access::delegate(context, &run.name, !revoke).await?,
        Verb::Runs { after, everyone } => {
            inspect::runs(context, PageQuery { after, everyone, stories: false }).await?
        }
        Verb::Status { run: Some(run), line: false, usage } => {
            inspect::status(context, &run, usage).await?
        }
        Verb::Status { run, .. } => inspect::line(context, run.as_deref()).await?,
        Verb::Handoff { run, output } => inspect::handoff(context, &run.name, output).await?,
        Verb::Trust(verb) => trust::trust(context, verb).await?,
        Verb::Commission if context.json => {
            console::json(&serde_json::json!({ "commission": COMMISSION }))
        }
        Verb::Commission => console::raw(COMMISSION.as_bytes()),
        Verb::Events(run) => inspect::events(context, &run.name).await?,
        Verb::Runners { verb } => runners::runners(context, verb).await?,
        Verb::Export { run, output } => transfer::export(context, &run.name, output).await?,
        Verb::Import { file, local } => transfer::import(context, &file, local).await?,
        Verb::Credential(args) => serve::credential(&args, || context.fleet(), json).await?,
        Verb::Logs(args) if args.prompt => {
            prompts::prompts(context, &args.run.name, args.node.as_deref()).await?
        }
        Verb::Logs(args) if args.transcript => transcript::logs(context, &args).await?,
        Verb::Logs(args) => logs::logs(context, args).await?,

        Verb::Pause(run) => control::queue(context, &run.name, "pause", Command::Pause).await?,
        Verb::Steer(SteerArgs { run, text, now }) => {
            control::queue(context, &run.name, "steer", Command::Steer { text, now }).await?
        }
        Verb::Respond(RespondArgs { run, text, outcome }) => {
            let answer = Command::Respond {
                text: text.unwrap_or_default(),
                outcome: outcome.as_deref().map(Into::into),
            };
            control::queue(context, &run.name, "respond", answer).await?
        }
        Verb::Cancel(run) => control::cancel(context, &run.name).await?,
        Verb::Prune { runs, older_than, all, everyone } if runs.is_empty() => {
            prune::by_age(context, older_than, all, everyone).await?
        }
        Verb::Prune { runs, .. } => prune::by_name(context, &runs).await?,

        Verb::Diff { run, stat, attempt } => {
            results::diff(context, &run.name, stat, attempt).await?
        }
        Verb::Apply(run) => results::apply(context, &run.name).await?,
        Verb::Fetch { run, branch } => results::fetch(context, &run.name, branch).await?,

        Verb::List => graphs::list(context).await,
        Verb::Validate(graph) => return graphs::validate(context, &graph.graph).await,
        Verb::Graph { graph, format } => graphs::show(context, &graph.graph, format).await?,
        Verb::Schema { of } => graphs::print_schema(of),

        Verb::Init { import_agents } => init::init(context, import_agents)?,
        Verb::Doctor(args) => return doctor::doctor(context, args).await,
        Verb::Skill(SkillVerb::Install { force, register }) => {
            skill::install(context, force, register)?
        }
        Verb::Mcp(args) => mcp::mcp(context, args).await?,
        Verb::Completions { shell } => console::raw(&args::completions(shell)),
        Verb::Stats => history::stats(context)?,
        Verb::Feedback { message, kind } => history::feedback(context, &message, kind)?,

        Verb::Board(args) => serve::board(args, context.backend()?.into(), json).await?,
        Verb::Up(args) => serve::up(*args, json).await?,
        Verb::Coordinator(args) => serve::coordinator(*args, context.ca.as_deref()).await?,
        Verb::Runner(args) => {
            let server = context.server.as_ref().map(|endpoint| endpoint.server.as_str());
            serve::runner(args, server, context.ca.as_deref()).await?
        }
    }
    Ok(Exit::Success)
}
