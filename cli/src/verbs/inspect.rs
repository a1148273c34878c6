//! `runs`, `status`, `events` and `runners`.

use super::Context;
use crate::backend::Fleet;
use crate::console;
use crate::error::{Result, refuse};
use crate::render::{status, table};

pub(super) async fn runs(context: &Context, after: Option<String>) -> Result<()> {
    let page = context.backend()?.runs(after).await?;
    if context.json {
        console::json(&page)
    } else {
        status::page(&page)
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

pub(super) async fn runners(context: &Context) -> Result<()> {
    let Some(server) = &context.server else {
        return refuse("only a fleet has runners; give --server, or set HEXFLEET_SERVER");
    };
    let list = Fleet::new(server, context.project.clone())?.client.runners().await?;
    if context.json {
        console::json(&list);
    } else if list.runners.is_empty() {
        console::line("No runner is connected. Start one with `hexfleet runner`.");
    } else {
        let rows = list.runners.into_iter().map(|runner| {
            let labels: Vec<_> =
                runner.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
            [
                runner.name.to_string(),
                format!(
                    "{}/{}{}",
                    runner.busy,
                    runner.slots,
                    if runner.draining { " draining" } else { "" }
                ),
                runner.executor,
                runner.image.unwrap_or_default(),
                labels.join(","),
                Vec::from_iter(runner.secrets).join(","),
            ]
        });
        table(["RUNNER", "BUSY", "EXECUTOR", "IMAGE", "LABELS", "SECRETS"], rows);
    }
    Ok(())
}
