//! `usage`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use hexfleet_kernel::spend::Usd;
use hexfleet_protocol::outcomes::{OutcomeReport, Outcomes};
use hexfleet_protocol::usage::{Spent, UsageQuery};

use super::Context;
use crate::args::UsageArgs;
use crate::console;
use crate::error::Result;
use crate::render::{count, duration, spent_cells, table};

pub(super) async fn usage(
    context: &Context,
    UsageArgs { since, until, person, repository }: UsageArgs,
) -> Result<()> {
    let backend = context.backend()?;
    backend.learn_outcomes(None).await;
    let report = backend.usage(&UsageQuery { since, until, person, repository }).await?;
    if context.json {
        console::json(&report);
    } else if report.total.attempts == 0 {
        console::line("No attempt has ended that this would count.");
    } else {
        section("PERSON", &report.by_person);
        section("REPOSITORY", &report.by_repository);
        section("MODEL", &report.by_model);
        section("DAY (UTC)", &report.by_day);
        table(headings(""), [row(&"total", &report.total)]);
        outcomes(&report.outcomes);
    }
    Ok(())
}

fn outcomes(OutcomeReport { total, by_graph, by_model }: &OutcomeReport) {
    if total.changes == 0 {
        return;
    }
    let row = |(name, outcomes): (&String, &Outcomes)| {
        let share = |part: u64, share: Option<f64>| {
            share.map(|share| format!("{part} ({:.0}%)", share * 100.0)).unwrap_or_default()
        };
        [
            name.clone(),
            count(outcomes.changes),
            count(outcomes.open),
            share(outcomes.merged, outcomes.merged_share),
            share(outcomes.untouched, outcomes.untouched_share),
            outcomes
                .cost_per_merged_micro_usd
                .map(|cost| Usd(cost).to_string())
                .unwrap_or_default(),
        ]
    };
    let all = BTreeMap::from([("total".to_owned(), total.clone())]);
    for (title, sums) in [("GRAPH", by_graph), ("MODEL", by_model), ("", &all)] {
        if !sums.is_empty() {
            console::line("");
            table(
                [title, "CHANGES", "OPEN", "MERGED", "MERGED UNTOUCHED", "COST PER MERGE"],
                sums.iter().map(row),
            );
        }
    }
}

fn section<K: Display>(title: &str, sums: &BTreeMap<K, Spent>) {
    if !sums.is_empty() {
        table(headings(title), sums.iter().map(|(name, spent)| row(name, spent)));
        console::line("");
    }
}

fn headings(title: &str) -> [&str; 6] {
    [title, "ATTEMPTS", "SLOT TIME", "TOKENS", "COST", "UNPRICED TOKENS"]
}

fn row(name: &dyn Display, spent: &Spent) -> [String; 6] {
    let unless_zero = |number: u64| Some(number).filter(|&number| number > 0);
    let [attempts, unpriced] =
        [spent.attempts, spent.unpriced_tokens.saturating_sub(spent.estimated_tokens)]
            .map(|number| unless_zero(number).map(count).unwrap_or_default());
    let time = unless_zero(spent.slot_ms).map(|millis| duration(Duration::from_millis(millis)));
    let [tokens, cost] = spent_cells(spent);
    [name.to_string(), attempts, time.unwrap_or_default(), tokens, cost, unpriced]
}
