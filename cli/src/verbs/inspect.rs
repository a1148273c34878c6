//! `runs`, `status` and `events`.

use hexfleet_protocol::api::PageQuery;

use super::Context;
use crate::console;
use crate::error::Result;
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
    let view = context.backend()?.view(run).await?;
    if context.json {
        console::json(&view)
    } else {
        status::run(&view, with_usage)
    }
    Ok(())
}

pub(super) async fn events(context: &Context, run: &str) -> Result<()> {
    context.backend()?.events(run).await?.iter().for_each(console::json);
    Ok(())
}
