//! `logs --prompt`.

use hexfleet_ops::Backend;
use hexfleet_ops::backend::Span;
use hexfleet_protocol::view::AttemptDetail;
use hexfleet_runner::with_diff;
use hexfleet_snapshot::DiffStyle;
use serde_json::json;

use super::Context;
use crate::console::{self, BOLD, Text};
use crate::error::{Error, Result};

/// Prints the prompt of each agent's attempt, or of those at `node`.
pub(super) async fn prompts(context: &Context, run: &str, node: Option<&str>) -> Result<()> {
    let backend = context.backend()?;
    let run = backend.summary(run).await?.run_id;
    let mut attempts =
        AttemptDetail::all_in(&backend.events(&run).await?, |_| true).map_err(Error::other)?;
    attempts.retain(|attempt| {
        attempt.prompt.is_some() && node.is_none_or(|node| attempt.node_id.as_str() == node)
    });
    if attempts.is_empty() {
        console::warning("no agent has been given a prompt there so far");
    }
    let mut listed = Vec::new();
    for attempt in &attempts {
        let prompt = whole_prompt(context, &*backend, &run, attempt).await?;
        if context.json {
            listed.push(json!({ "attempt_id": attempt.attempt_id, "node_id": attempt.node_id, "prompt": prompt }));
        } else {
            console::line(
                Text::styled(BOLD, format!("== {} {}\n", attempt.attempt_id, attempt.node_id))
                    .plain(prompt),
            );
        }
    }
    if context.json {
        console::json(&json!({ "run_id": run, "attempts": listed }));
    }
    Ok(())
}

async fn whole_prompt(
    context: &Context,
    backend: &dyn Backend,
    run: &str,
    attempt: &AttemptDetail,
) -> Result<String> {
    let prompt = attempt.prompt.clone().unwrap_or_default();
    if attempt.diff_from.is_none() {
        return Ok(prompt);
    }
    let span = Span { from: attempt.diff_from.clone(), to: attempt.before.clone() };
    let results =
        backend.results(run, span, context.project.checkout().await.ok().as_ref()).await?;
    Ok(with_diff(&prompt, &String::from_utf8_lossy(&results.diff(DiffStyle::Text).await?)))
}
