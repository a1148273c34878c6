//! `drive` and `backlog`.

use hexfleet_kernel::delivery::Story;
use hexfleet_ops::backlog::{self, Entry};
use hexfleet_ops::drive;
use hexfleet_protocol::api::launches::DriveRequest;
use serde_json::json;

use super::{Context, run};
use crate::args::{DriveArgs, LocalArgs};
use crate::console;
use crate::error::{Exit, Result};
use crate::render::stories;
use crate::signals::Signals;

pub(super) async fn backlog(context: &Context) -> Result<()> {
    let backlog = backlog::read(&*context.backend()?).await?;
    if context.json {
        let as_json = |entry: &Entry| {
            let mut object = json!(entry.progress);
            object["title"] = json!(entry.story.title);
            object["alias"] = json!(entry.alias);
            object["needs"] = json!(entry.needs);
            object
        };
        console::json(
            &json!({ "stories": backlog.entries.iter().map(as_json).collect::<Vec<_>>() }),
        );
    } else if backlog.entries.is_empty() {
        console::line(format!(
            "No stories. Write one in {}/NAME.md, or keep Backlog.md's tasks in backlog/tasks, or set `backlog.label` for origin's issues.",
            Story::FOLDER
        ));
    } else {
        stories::backlog(&backlog);
    }
    Ok(())
}

pub(super) async fn drive(context: &Context, args: DriveArgs) -> Result<Exit> {
    let DriveArgs { story, all, again, no_baseline, base, max, start, watching, local } = args;
    let repository = run::repository(&start, local != LocalArgs::default(), "--base")?;
    let is_cloned = repository.is_some();
    let mut options = start.options();
    options.questions |= super::ask::is_attended(context, watching);
    let request = DriveRequest { story, all, again, no_baseline, max, options };
    let backend = context.backend()?;
    let attend = async |baseline| run::to_end(&*backend, baseline, false, Default::default()).await;
    let start = async |id| match repository {
        Some(from) => drive::from_repository(backend.fleet()?, id, from, request).await,
        None => {
            drive::from_checkout(&*backend, request, base.as_deref(), local.into(), attend).await
        }
    };
    let mut signals = Signals::catch()?;
    match context.unless_interrupted(&mut signals, start).await? {
        None => return Ok(Exit::Interrupted),
        Some(Some(started)) => return run::see_through(context, started, watching, signals).await,
        Some(None) if context.json => console::json(&json!({ "run_id": null, "stories": [] })),
        Some(None) if is_cloned => console::line("No story is planned and ready."),
        Some(None) => console::line(
            "No story is planned and ready. `hexfleet backlog` says where each stands.",
        ),
    }
    Ok(Exit::Success)
}
