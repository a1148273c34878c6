//! The verbs.

mod control;
mod doctor;
mod follow;
mod graphs;
mod history;
mod init;
mod inspect;
mod logs;
mod prune;
mod results;
mod run;
mod runners;
mod skill;
mod transfer;
mod watch;

use hexfleet_protocol::api::Command;

use crate::args::{self, Args, RunText, SkillVerb, Verb};
use crate::backend::{Backend, Fleet, Local};
use crate::error::{Exit, Result};
use crate::project::Project;
use crate::{console, serve};

/// What every verb may need.
struct Context {
    project: Project,
    server: Option<String>,
    json: bool,
}

impl Context {
    /// For verbs that make no sense locally.
    fn fleet(&self) -> Result<Fleet> {
        match &self.server {
            Some(server) => Fleet::new(server, self.project.clone()),
            None => {
                crate::error::refuse("that needs a fleet; give --server, or set HEXFLEET_SERVER")
            }
        }
    }

    fn backend(&self) -> Result<Box<dyn Backend>> {
        Ok(match &self.server {
            Some(server) => Box::new(Fleet::new(server, self.project.clone())?),
            None => Box::new(Local::new(self.project.clone())?),
        })
    }
}

/// `name` is the verb as `--help` spells it.
pub(crate) async fn dispatch(Args { verb, server, json, .. }: Args, name: &str) -> Result<Exit> {
    let server = server.filter(|server| !server.trim().is_empty());
    let context = &Context { project: Project::find()?, server, json };
    if !matches!(
        verb,
        Verb::Stats
            | Verb::Completions { .. }
            | Verb::Drive(_)
            | Verb::Up(_)
            | Verb::Coordinator(_)
            | Verb::Runner(_)
    ) {
        history::note_verb(context, name);
    }

    match verb {
        Verb::Run(args) => return run::run(context, args).await,
        Verb::Resume { run, watching } => return run::resume(context, &run.name, watching).await,
        Verb::Wait(run) => return run::wait(context, &run.name).await,
        Verb::Drive(run) => run::drive_detached(context, &run.name).await?,

        Verb::Runs { after } => inspect::runs(context, after).await?,
        Verb::Status { run, usage } => inspect::status(context, &run.name, usage).await?,
        Verb::Events(run) => inspect::events(context, &run.name).await?,
        Verb::Runners { verb } => runners::runners(context, verb).await?,
        Verb::Export { run, output } => transfer::export(context, &run.name, output).await?,
        Verb::Import { file, local } => transfer::import(context, &file, local).await?,
        Verb::Credential(args) => serve::credential(&args, json)?,
        Verb::Logs(args) => logs::logs(context, args).await?,

        Verb::Pause(run) => control::queue(context, &run.name, "pause", Command::Pause).await?,
        Verb::Steer(RunText { run, text }) => {
            control::queue(context, &run.name, "steer", Command::Steer { text }).await?
        }
        Verb::Respond(RunText { run, text }) => {
            control::queue(context, &run.name, "respond", Command::Respond { text }).await?
        }
        Verb::Cancel(run) => control::cancel(context, &run.name).await?,
        Verb::Prune { runs, older_than, all } if runs.is_empty() => {
            prune::by_age(context, older_than, all).await?
        }
        Verb::Prune { runs, .. } => prune::by_name(context, &runs).await?,

        Verb::Diff { run, stat } => results::diff(context, &run.name, stat).await?,
        Verb::Apply(run) => results::apply(context, &run.name).await?,
        Verb::Fetch { run, branch } => results::fetch(context, &run.name, branch).await?,

        Verb::List => graphs::list(context),
        Verb::Validate(graph) => return graphs::validate(context, &graph.graph),
        Verb::Graph { graph, format } => graphs::show(context, &graph.graph, format)?,
        Verb::Schema { of } => graphs::print_schema(of),

        Verb::Init { import_agents } => init::init(context, import_agents)?,
        Verb::Doctor(args) => return doctor::doctor(context, args).await,
        Verb::Skill(SkillVerb::Install { force }) => skill::install(context, force)?,
        Verb::Completions { shell } => console::raw(&args::completions(shell)),
        Verb::Stats => history::stats(context)?,
        Verb::Feedback { message, kind } => history::feedback(context, &message, kind)?,

        Verb::Up(args) => serve::up(args, json).await?,
        Verb::Coordinator(args) => serve::coordinator(args).await?,
        Verb::Runner(args) => serve::runner(args, context.server.as_deref()).await?,
    }
    Ok(Exit::Success)
}
