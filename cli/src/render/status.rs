//! `status` and `runs`, for people.

use hexfleet_kernel::{LeftOut, MemberState, Round, RunnerName, Totals, text};

use hexfleet_protocol::view::{AttemptView, RunPage, RunView, UsageView};

use super::{ago, cost, count, disposition_style, ending_of, indented, spend, table, time_taken};
use crate::console::{self, BOLD, DIM, Text};

pub(crate) fn run(view: &RunView, with_usage: bool) {
    let state = view.disposition.map_or(view.status.as_str(), |disposition| disposition.name());
    console::line(
        Text::styled(BOLD, &view.run_id)
            .plain(": ")
            .and(disposition_style(view.disposition), state),
    );

    let field = |name: &str, value: &str| {
        console::line(Text::styled(DIM, format!("{name:12}")).plain(value))
    };
    field("graph", &format!("{} ({})", view.graph, view.origin));
    field("node", view.current.as_str());
    let optional = [
        ("owner", view.metadata.owner.as_ref().map(ToString::to_string)),
        (
            "cloned",
            view.metadata
                .repository
                .as_ref()
                .zip(view.metadata.reference.as_ref())
                .map(|(name, at)| format!("{name} at {at}")),
        ),
        ("batch", view.metadata.batch.map(|position| position.id.to_string())),
        ("parent", view.parent.clone()),
        ("branch", view.branch.clone()),
        ("why", view.why.clone()),
        ("delivered", view.delivered.as_ref().map(ToString::to_string)),
        (
            "delivered",
            (view.push_in_doubt && !view.is_live())
                .then(|| "unknown: its push may have landed".to_owned()),
        ),
        ("unchanged", view.unchanged.then(|| "it changed nothing".to_owned())),
        ("rounds", Some(Round::trend(&view.rounds)).filter(|trend| !trend.is_empty())),
        ("waiting for", view.waiting_for.clone()),
        ("question", view.question.as_deref().map(|question| format!("\n{}", indented(question)))),
        (
            "outcomes",
            Some(text::some_of(&view.outcomes))
                .filter(|names| !names.is_empty() && view.question.is_some()),
        ),
        ("queued", (!view.queued.is_empty()).then(|| view.queued.join(", "))),
        ("spent", spend(&view.usage.total)),
        (
            "context",
            view.context.map(|context| {
                format!("{}% of {} tokens", context.percent(), count(context.limit.get()))
            }),
        ),
        ("trust", view.trust.as_ref().map(super::trust)),
        ("trace", Some(view.trace_id.clone()).filter(|id| !id.is_empty())),
    ];
    optional
        .iter()
        .filter_map(|(name, value)| Some((name, value.as_ref()?)))
        .for_each(|(name, value)| field(name, value));
    for line in LeftOut::describe(&view.left_out) {
        field("left out", line.trim_start_matches("left out: "));
    }
    view.pending_steer.iter().for_each(|steer| field("steer", steer));
    view.findings.iter().for_each(|finding| field("finding", &finding.to_string()));

    if !view.history.is_empty() {
        console::line("");
        let headings = ["ATTEMPT", "NODE", "WORKER", "RUNNER", "RESULT", "TIME", "TOKENS", "COST"];
        table(headings, view.history.iter().map(|attempt| attempt_row(attempt, view.is_crashed())));
    }
    for attempt in &view.history {
        let is_told = |error: &&String| view.why.as_ref().is_some_and(|why| why.contains(*error));
        for remark in attempt.error.iter().filter(|error| !is_told(error)).chain(&attempt.notes) {
            console::line(format!("{}: {remark}", attempt.attempt_id));
        }
    }
    if !view.children.is_empty() {
        console::line("");
        super::family::family(&view.children);
    }
    if with_usage && view.usage.total.tokens > 0 {
        console::line("");
        usage(&view.usage);
    }
}

/// For a status bar.
pub(crate) fn line(view: &RunView) -> String {
    let state = match view.disposition {
        Some(disposition) => Some(disposition.name()),
        None if view.is_live() => view.question.as_ref().map(|_| "needs an answer"),
        None => Some(view.status.as_str()),
    };
    let latest: Vec<_> = view
        .children
        .iter()
        .filter(|child| {
            child.node == view.current && Some(&child.visit) == view.visits.get(&child.node)
        })
        .collect();
    let passed = latest
        .iter()
        .filter(|child| matches!(child.state, MemberState::Passed | MemberState::Reused))
        .count();
    let context = view.context.map(|context| {
        let full = (context.percent() as usize + 10) / 20;
        format!("{}{} {}%", "▓".repeat(full), "░".repeat(5 - full), context.percent())
    });
    let parts = [
        Some(view.current.to_string().replace(['\n', '\t'], " ")),
        state.map(str::to_owned),
        (!latest.is_empty()).then(|| format!("{passed}/{} units", latest.len())),
        context,
        spend(&view.usage.total),
        view.trust.as_ref().map(|trust| format!("trust {} L{}", trust.score, trust.level)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn attempt_row(attempt: &AttemptView, crashed: bool) -> [String; 8] {
    let orphaned = crashed && attempt.ended_at_ms.is_none();
    [
        attempt.attempt_id.to_string(),
        attempt.node_id.to_string(),
        attempt.worker.clone().unwrap_or_default(),
        if attempt.runner == RunnerName::local() {
            String::new()
        } else {
            attempt.runner.to_string()
        },
        if orphaned { "lost" } else { ending_of(attempt).1 }.to_owned(),
        if orphaned { String::new() } else { time_taken(attempt) },
        attempt.usage.map(|totals| count(totals.tokens)).unwrap_or_default(),
        attempt.usage.as_ref().and_then(cost).unwrap_or_default(),
    ]
}

fn usage(usage: &UsageView) {
    let row = |name: String, totals: &Totals| {
        let tokens = totals.by_kind;
        let [input, output, read, written] = [
            tokens.input_tokens,
            tokens.output_tokens,
            tokens.cache_read_tokens,
            tokens.cache_write_tokens,
        ]
        .map(count);
        [name, input, output, read, written, cost(totals).unwrap_or_default()]
    };
    let models = usage.by_model.iter().map(|(model, totals)| row(format!("model {model}"), totals));
    let nodes = usage.by_node.iter().map(|(node, used)| row(format!("node {node}"), &used.totals));
    let rows = models.chain(nodes).chain([row("total".to_owned(), &usage.total)]);
    table(["", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST"], rows);
}

pub(crate) fn page(page: &RunPage, everyone: bool) {
    if page.runs.is_empty() {
        return console::line("No runs yet. Start one with `hexfleet run`.");
    }
    let is_mixed = everyone || page.runs.iter().any(|row| row.owner != page.runs[0].owner);
    let rows = page.runs.iter().map(|row| {
        let status = row.status.as_deref().unwrap_or("unreadable").trim_start_matches("finished:");
        [
            row.run_id.clone(),
            row.owner.as_ref().filter(|_| is_mixed).map(ToString::to_string).unwrap_or_default(),
            if row.hung { "hung" } else { status }.to_owned(),
            row.current.as_ref().map(ToString::to_string).unwrap_or_default(),
            row.attempts.to_string(),
            row.updated_at_ms.map(ago).unwrap_or_default(),
            row.parent.clone().unwrap_or_default(),
            row.error.clone().unwrap_or_default(),
        ]
    });
    table(["RUN", "OWNER", "STATE", "NODE", "ATTEMPTS", "ACTIVE", "PARENT", "ERROR"], rows);
    if let Some(next) = &page.next {
        console::line(format!(
            "For more: hexfleet runs --after {next}{}",
            if everyone { " --everyone" } else { "" }
        ));
    }
}
