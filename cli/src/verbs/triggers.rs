//! `trigger`.

use std::io;
use std::path::Path;

use hexfleet_client::{Client, retry_read, retry_write};
use hexfleet_kernel::plan::MAX_SOURCE_BYTES;
use hexfleet_ops::project::UserFile;
use hexfleet_ops::{Fleet, triggers};
use hexfleet_protocol::api::triggers::{
    EventState, Fire, MAX_EVENT_BYTES, TriggerQuery, TriggerView, event_in,
};
use uuid::Uuid;

use super::Context;
use crate::args::{FireArgs, TriggerVerb};
use crate::console;
use crate::error::{Result, refuse};
use crate::render::triggers as render;

fn open(path: &Path, limit: usize) -> Result<UserFile> {
    Ok(if path == Path::new("-") {
        UserFile::read(io::stdin(), "stdin", limit)?
    } else {
        UserFile::open(path, limit)?
    })
}

/// A coordinator that has no public URL gives only the webhook's path.
fn with_whole_url(mut view: TriggerView, client: &Client) -> TriggerView {
    if let Some(path) = view.webhook_url.as_mut().filter(|url| url.starts_with('/')) {
        path.insert_str(0, client.server().to_string().split(',').next().unwrap_or_default());
    }
    view
}

pub(super) async fn trigger(context: &Context, verb: TriggerVerb) -> Result<()> {
    let fleet = context.fleet()?;
    let client = &fleet.client;
    let (view, show): (_, fn(&TriggerView)) = match verb {
        TriggerVerb::Set { name, file, new_secret } => {
            let spec = triggers::read(&open(&file, MAX_SOURCE_BYTES)?.source()?)?;
            let view = triggers::set(&fleet, &name, spec, new_secret).await;
            (view.map_err(|error| error.doing("set", name.as_str()))?, render::stored)
        }
        TriggerVerb::Show { name, secret } => {
            (retry_read(|| client.trigger(&name, TriggerQuery { secret })).await?, render::whole)
        }
        TriggerVerb::Pause { name } => {
            (retry_read(|| client.pause_trigger(&name, true)).await?, render::paused)
        }
        TriggerVerb::Resume { name } => {
            (retry_read(|| client.pause_trigger(&name, false)).await?, render::resumed)
        }
        TriggerVerb::Remove { name } => {
            (retry_write(|| client.remove_trigger(&name)).await?, render::removed)
        }
        TriggerVerb::Fire(args) => return fire(context, &fleet, args).await,
        TriggerVerb::List => {
            let mut list = retry_read(|| client.triggers()).await?;
            list.triggers =
                list.triggers.into_iter().map(|view| with_whole_url(view, client)).collect();
            if context.json {
                console::json(&list)
            } else {
                render::list(&list.triggers)
            }
            return Ok(());
        }
    };
    let view = with_whole_url(view, client);
    view.warnings.iter().for_each(console::warning);
    if context.json {
        console::json(&view)
    } else {
        show(&view)
    }
    Ok(())
}

async fn fire(context: &Context, fleet: &Fleet, args: FireArgs) -> Result<()> {
    let FireArgs { name, dry_run, event, issue, pull, text, id } = args;
    let event = match event {
        Some(path) => Some(event_in(&open(&path, MAX_EVENT_BYTES)?.text()?)),
        None => None,
    };
    let id = Some(id.unwrap_or_else(|| Uuid::new_v4().to_string()));
    let fire = Fire { id, event, issue, pull, text, dry_run };
    let mut fired = retry_write(|| fleet.client.fire_trigger(&name, &fire)).await?;
    let result = &mut fired.event.result;
    if dry_run || result.state != EventState::Started {
        fired.warnings.iter().for_each(console::warning);
    } else {
        let launch = triggers::launch_of(fleet, fired.event.id).await;
        let launch = launch.map_err(|error| error.doing("fire", name.as_str()))?;
        (result.run_id, result.batch_id) = (launch.run_id, launch.batch_id);
        if result.run_id.is_none() && result.batch_id.is_none() {
            result.state = EventState::NothingToDo;
        }
    }
    if !dry_run && matches!(result.state, EventState::Skipped | EventState::Failed) {
        let why = result.why.as_deref().unwrap_or("the same event has come before");
        return refuse(format!(
            "{name} has started nothing, since {why}; see `hexfleet trigger show {name}`"
        ));
    }
    if context.json {
        console::json(&fired)
    } else {
        render::fired(&name, &fired)
    }
    Ok(())
}
