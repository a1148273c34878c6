//! `status` and `runs`, for people.

use std::fmt::Display;

use hexfleet_kernel::delivery::ChecksState;
use hexfleet_kernel::family::MemberState::{Passed, Reused};
use hexfleet_kernel::family::{Member, MemberState};
use hexfleet_kernel::files::LeftOut;
use hexfleet_kernel::run::Round;
use hexfleet_kernel::spend::Totals;
use hexfleet_kernel::{RunnerName, text};
use hexfleet_protocol::view::{AttemptView, RunPage, RunView, UsageView};
use hexfleet_protocol::view::{RunRow, remedy};
use hexfleet_protocol::view::{RunState, Standing};

use super::{ago, cell, cost, count, disposition_style, ending_of, spend, table, time_taken};
use crate::console::{self, BOLD, DIM, Text};

pub(crate) fn run(view: &RunView, with_usage: bool) {
    let unfinished = if view.needs_answer {
        "needs an answer"
    } else {
        waiting_state(view).unwrap_or(&view.status)
    };
    let state = view.disposition.map_or(unfinished, |disposition| disposition.name());
    let heading = Text::styled(BOLD, &view.run_id).plain(": ");
    console::line(heading.and(disposition_style(view.disposition), state));
    fields(view);

    if !view.history.is_empty() {
        console::line("");
        let headings = ["ATTEMPT", "NODE", "WORKER", "RUNNER", "RESULT", "TIME", "TOKENS", "COST"];
        table(headings, view.history.iter().map(|attempt| attempt_row(attempt, view.is_crashed())));
    }
    for attempt in &view.history {
        super::preparations(attempt)
            .for_each(|line| console::line(format!("{}: {line}", attempt.attempt_id)));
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

/// What a live run reads as while it, or a child of it, waits for a person.
fn waiting_state(view: &RunView) -> Option<&'static str> {
    let is_held_up = |(_, child): &(usize, &Member)| child.state == MemberState::Paused;
    if !view.is_live() {
        None
    } else if view.question.is_some() {
        Some("needs an answer")
    } else if view.queued.is_empty() && Member::flatten(&view.children).iter().any(is_held_up) {
        Some("needs a person")
    } else {
        None
    }
}

/// Prints a line for each of `values`, so an `Option` gives one line or none.
fn field(name: &str, values: impl IntoIterator<Item = impl Display>) {
    for value in values {
        console::line(Text::styled(DIM, format!("{name:12}")).plain(value));
    }
}

fn fields(view: &RunView) {
    let metadata = &view.metadata;
    let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    field("graph", [format!("{} ({})", view.graph, view.origin)]);
    field("node", [&view.current]);
    field("owner", &metadata.owner);
    if let (Some(name), Some(at)) = (&metadata.repository, &metadata.reference) {
        field("cloned", [format!("{name} at {at}")]);
    }
    field("batch", metadata.batch.map(|position| position.id));
    field("parent", &view.parent);
    field("retry of", &view.retry_of);
    field("retried as", &view.retried_as);
    field(
        "branch",
        view.delivered
            .as_ref()
            .filter(|_| view.following.is_some())
            .map(|delivered| &delivered.branch)
            .or(view.branch.as_ref()),
    );
    field("why", view.why_in_words().map(|why| why.replace('\n', &format!("\n{:12}", ""))));
    field("delivered", &view.delivered);
    field("note", view.delivered.iter().flat_map(|delivered| delivered.notes()));
    if view.push_in_doubt && !view.is_live() {
        field("delivered", ["unknown: its push may have landed"]);
    }
    if view.unchanged {
        field("unchanged", ["it changed nothing"]);
    }
    field("rounds", unless_empty(Round::trend(&view.rounds)));
    if let Some(following) = &view.following {
        field("checks", following.checks.map(ChecksState::name));
        field("repairs", Some(following.repairs).filter(|&repairs| repairs > 0));
    }
    field("waiting for", &view.waiting_for);
    if let Some(question) = &view.question {
        field("question", [format!("\n{}", super::question(question))]);
        field("outcomes", unless_empty(text::some_of(&view.outcomes)));
    }
    field("queued", unless_empty(view.queued.join(", ")));
    field("spent", spend(&view.usage.total));
    if let Some(context) = view.context {
        field(
            "context",
            [format!("{}% of {} tokens", context.percent(), count(context.limit.get()))],
        );
    }
    field("trust", view.trust.as_ref().map(super::trust));
    field("trace", unless_empty(view.trace_id.clone()));
    let left_out = LeftOut::describe(&view.left_out);
    field("left out", left_out.iter().map(|line| line.trim_start_matches("left out: ")));
    field("steer", &view.pending_steer);
    field("finding", &view.findings);
    field(
        "must pass",
        view.counterexamples
            .iter()
            .map(|found| format!("{}: {}", cell(&found.id), cell(&found.check))),
    );
    field("waived", &view.waivers);
    // The outcomes of a child's question are the child's, whose own status has them.
    let is_own_question = view.question.is_some() && view.asked_by.is_none();
    let answers = if is_own_question {
        remedy::ways_to_answer(&view.run_id, &view.outcomes)
    } else {
        Vec::new()
    };
    field(
        "next",
        view.asked_by.iter().map(|child| {
            format!("hexfleet respond {child} \"ANSWER\"  # or give --outcome, if it has outcomes")
        }),
    );
    field(
        "next",
        view.next
            .iter()
            .filter(|_| view.retried_as.is_empty())
            .chain(&answers)
            .map(|way| format!("{}  # {}", way.command, way.purpose)),
    );
}

/// The run in one line, for a status bar.
pub(crate) fn line(view: &RunView) -> String {
    let state = match view.disposition {
        Some(disposition) => Some(disposition.name()),
        None if view.is_live() => waiting_state(view),
        None => Some(view.status.as_str()),
    };
    let mut parts = vec![view.current.as_str().replace(['\n', '\t'], " ")];
    parts.extend(state.map(str::to_owned));
    let is_latest = |child: &&Member| {
        child.node == view.current && Some(&child.visit) == view.visits.get(&child.node)
    };
    let latest: Vec<_> = view.children.iter().filter(is_latest).map(|child| child.state).collect();
    if !latest.is_empty() {
        let passed = latest.iter().filter(|state| matches!(state, Passed | Reused)).count();
        parts.push(format!("{passed}/{} units", latest.len()));
    }
    if let Some(context) = view.context {
        let full = (context.percent() as usize + 10) / 20;
        parts.push(format!("{}{} {}%", "▓".repeat(full), "░".repeat(5 - full), context.percent()));
    }
    parts.extend(spend(&view.usage.total));
    parts
        .extend(view.trust.as_ref().map(|trust| format!("trust {} L{}", trust.score, trust.level)));
    parts.join(" · ")
}

fn attempt_row(attempt: &AttemptView, crashed: bool) -> [String; 8] {
    let orphaned = crashed && attempt.ended_at_ms.is_none();
    let is_local = attempt.runner == RunnerName::local();
    [
        attempt.attempt_id.to_string(),
        attempt.node_id.to_string(),
        cell(&attempt.worker),
        if is_local { String::new() } else { attempt.runner.to_string() },
        if orphaned { "lost" } else { ending_of(attempt).1 }.to_owned(),
        if orphaned { String::new() } else { time_taken(attempt) },
        cell(&attempt.usage.map(|totals| count(totals.tokens))),
        cell(&attempt.usage.as_ref().and_then(cost)),
    ]
}

fn usage(usage: &UsageView) {
    let row = |name: String, totals: &Totals| {
        let tokens = totals.by_kind;
        let [input, output] = [tokens.input_tokens, tokens.output_tokens].map(count);
        let [read, written] = [tokens.cache_read_tokens, tokens.cache_write_tokens].map(count);
        [name, input, output, read, written, cell(&cost(totals))]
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
    // A run waits for a person if one of its descendants does.
    let asks = |row: &&RunRow| (row.state, row.standing) == (RunState::Live, Standing::NeedsYou);
    let parent_of =
        |row: &&RunRow| page.runs.iter().find(|other| row.parent.as_ref() == Some(&other.run_id));
    let lines = page
        .runs
        .iter()
        .filter(asks)
        .flat_map(|row| std::iter::successors(Some(row), parent_of).take(page.runs.len()));
    let waiting: Vec<_> = lines.map(|row| &row.run_id).collect();
    let rows = page.runs.iter().map(|row| {
        let status = row.status.as_deref().unwrap_or("unreadable").trim_start_matches("finished:");
        let status = match row.state {
            _ if row.hung => "hung",
            RunState::Live if waiting.contains(&&row.run_id) => "needs an answer",
            _ => status,
        };
        [
            row.run_id.clone(),
            if is_mixed { cell(&row.owner) } else { String::new() },
            status.to_owned(),
            cell(&row.current),
            row.attempts.to_string(),
            cell(&row.updated_at_ms.map(ago)),
            cell(&row.parent),
            cell(&row.error),
        ]
    });
    table(["RUN", "OWNER", "STATE", "NODE", "ATTEMPTS", "ACTIVE", "PARENT", "ERROR"], rows);
    if let Some(next) = &page.next {
        let flag = if everyone { " --everyone" } else { "" };
        console::line(format!("For more: hexfleet runs --after {next}{flag}"));
    }
}
