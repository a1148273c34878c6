//! `pool` and `queue`.

use hexfleet_client::{retry_read, retry_write};
use hexfleet_kernel::spend::Cap;
use hexfleet_protocol::api::Slice;
use hexfleet_protocol::api::pool::{PoolCommand, PoolView, QueuedRun, ShareView};
use hexfleet_protocol::now;

use super::Context;
use crate::args::PoolVerb;
use crate::console::{self, NOTABLE, Text};
use crate::error::Result;
use crate::render::{duration, plural, spent_cells, table};

pub(super) async fn pool(context: &Context, verb: Option<PoolVerb>) -> Result<()> {
    let client = context.fleet()?.client;
    let command = async |command| retry_write(|| client.command_pool(&command)).await;
    let view = match verb {
        None => retry_read(|| client.pool()).await?,
        Some(PoolVerb::Pause) => command(PoolCommand::Pause).await?,
        Some(PoolVerb::Resume) => command(PoolCommand::Resume).await?,
        Some(PoolVerb::Set { models, .. }) if !models.is_empty() => {
            command(PoolCommand::LimitModels { patterns: models }).await?
        }
        Some(PoolVerb::Set { person, reset, weight, daily_budget, .. }) => {
            command(PoolCommand::Set { person, reset, weight, daily_budget }).await?
        }
        Some(PoolVerb::Events) => {
            let mut next = Some(0);
            while let Some(after) = next {
                let page = retry_read(|| client.pool_events(Slice { after, limit: None })).await?;
                page.entries.iter().for_each(console::json);
                next = page.next;
            }
            return Ok(());
        }
    };
    if context.json {
        console::json(&view)
    } else {
        show(&view)
    }
    Ok(())
}

pub(super) async fn queue(context: &Context, after: u32) -> Result<()> {
    let client = context.fleet()?.client;
    let view = retry_read(|| client.queue(Slice { after, limit: None })).await?;
    if context.json {
        console::json(&view);
        return Ok(());
    }
    show(&view.pool);
    console::line("");
    let row = |run: &QueuedRun| {
        let priority = Some(run.priority)
            .filter(|&priority| priority != 0)
            .map(|priority| priority.to_string());
        let waited = duration(now().since(run.since_ms));
        [
            run.run_id.clone(),
            run.owner.to_string(),
            priority.unwrap_or_default(),
            run.node.to_string(),
            waited,
            run.waiting_for.clone(),
        ]
    };
    match &view.queue[..] {
        [] => console::line("No run waits for a runner."),
        queue => table(
            ["RUN", "OWNER", "PRIORITY", "NODE", "WAITED", "WAITS FOR"],
            queue.iter().map(row),
        ),
    }
    view.next
        .iter()
        .for_each(|next| console::line(format!("For more: hexfleet queue --after {next}")));
    Ok(())
}

fn show(pool: &PoolView) {
    if let Some(who) = &pool.paused_by {
        console::line(
            Text::styled(NOTABLE, "paused")
                .plain(format!(" by {who}. To undo: hexfleet pool resume")),
        );
    }
    console::line(format!("{} of {} in use.", pool.busy, plural(pool.slots, "slot")));
    if pool.daily_budget != Cap::default() {
        console::line(format!(
            "The daily budget is {} a person, unless they have their own.",
            pool.daily_budget
        ));
    }
    if !pool.models.is_any() {
        console::line(format!("Only these models may be used: {}", pool.models));
    }
    let row = |share: &ShareView| {
        let [tokens, cost] = spent_cells(&share.today);
        let is_exempt = share.daily_budget == Cap::default() && pool.daily_budget != Cap::default();
        let budget =
            if is_exempt { "unlimited".to_owned() } else { share.daily_budget.to_string() };
        let [running, waiting] = [share.running, share.waiting].map(|number| number.to_string());
        [share.name.to_string(), share.weight.to_string(), running, waiting, tokens, cost, budget]
    };
    if !pool.people.is_empty() {
        table(
            [
                "PERSON",
                "WEIGHT",
                "RUNNING",
                "WAITING",
                "TOKENS TODAY",
                "COST TODAY",
                "DAILY BUDGET",
            ],
            pool.people.iter().map(row),
        );
    }
}
