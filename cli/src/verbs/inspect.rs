//! `runs`, `status`, `handoff` and `events`.

use std::path::PathBuf;

use hexfleet_protocol::api::PageQuery;
use hexfleet_protocol::record::Record;
use serde_json::json;

use super::Context;
use crate::console;
use crate::error::{Error, Result};
use crate::render::status;

pub(super) async fn runs(context: &Context, query: PageQuery) -> Result<()> {
    let page = context.backend()?.runs(&query).await?;
    if context.json {
        console::json(&page)
    } else {
        status::page(&page, query.everyone)
    }
    Ok(())
}

pub(super) async fn status(context: &Context, run: &str, with_usage: bool) -> Result<()> {
    let backend = context.backend()?;
    backend.learn_outcomes(Some(run)).await;
    let view = backend.view(run).await?;
    if context.json {
        console::json(&view)
    } else {
        status::run(&view, with_usage)
    }
    Ok(())
}

/// A status bar has no use for an error where there is no run yet.
pub(super) async fn line(context: &Context, run: Option<&str>) -> Result<()> {
    let backend = context.backend()?;
    match backend.view(run.unwrap_or("last")).await {
        Ok(view) if context.json => {
            console::json(&json!({ "run_id": view.run_id, "line": status::line(&view) }))
        }
        Ok(view) => console::line(status::line(&view)),
        Err(_) if run.is_none() && backend.runs(&PageQuery::default()).await?.runs.is_empty() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

pub(super) async fn handoff(context: &Context, run: &str, output: Option<PathBuf>) -> Result<()> {
    let backend = context.backend()?;
    let view = backend.view(run).await?;
    let record = Record::replay(&backend.events(&view.run_id).await?)
        .map_err(|error| Error::Refused(error.to_string()))?;
    let (id, page) = (
        &view.run_id,
        record.run().handoff_page(&view.children, Some(hexfleet_protocol::view::remedy::command)),
    );
    if let Some(path) = &output {
        fs_err::write(path, &page)?;
    }
    match output {
        _ if context.json => console::json(&json!({ "run_id": id, "handoff": page })),
        Some(path) => console::line(format!("{} has the handoff of {id}.", path.display())),
        None => console::line(page.trim_end()),
    }
    Ok(())
}

pub(super) async fn events(context: &Context, run: &str) -> Result<()> {
    context.backend()?.events(run).await?.iter().for_each(console::json);
    Ok(())
}
