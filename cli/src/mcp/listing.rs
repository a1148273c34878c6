//! The tool `list`.

use std::cmp::Reverse;

use hexfleet_kernel::graph::Graph;
use hexfleet_kernel::text;
use hexfleet_ops::ProjectFiles;
use hexfleet_protocol::api::PageQuery;
use hexfleet_protocol::view::{OverviewQuery, RunRow, Standing};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::status::offset;
use super::{Answer, Call};
use crate::render;

const RUNS_PER_PAGE: usize = 20;
const GRAPHS_PER_PAGE: usize = 50;
/// One call looks through so many of the backend's pages, and then gives what it has found.
const MAX_PAGES_READ: usize = 10;

/// List runs, latest activity first, or with `graphs` the graphs that `start` can run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    #[serde(default)]
    graphs: bool,
    /// `blocked` is failed, timed out or out of budget. A child is listed only while it needs a person.
    #[schemars(extend("enum" = ["needs_you", "running", "blocked", "done", null]))]
    #[schemars(with = "Option<String>")]
    state: Option<Standing>,
    /// Words that must all be in a run's id, graph, title or detail.
    search: Option<String>,
    /// On a fleet: not only the user's own.
    #[serde(default)]
    everyone: bool,
    /// The `next` of the answer before.
    after: Option<String>,
}

pub(super) async fn list(call: &Call<'_>, arguments: List) -> Answer {
    let List { graphs, state, search, everyone, after } = arguments;
    if graphs {
        return list_graphs(call, offset(after.as_deref())?);
    }
    let search = OverviewQuery { search, ..OverviewQuery::default() };
    let is_wanted = |row: &RunRow| {
        let texts =
            [&row.graph, &row.title, &row.detail].into_iter().flatten().chain([&row.run_id]);
        (row.parent.is_none() || row.standing == Standing::NeedsYou)
            && state.is_none_or(|state| row.standing == state)
            && search.finds(texts.map(String::as_str))
    };
    let (mut rows, mut query) = (Vec::new(), PageQuery { after, everyone, stories: false });
    for _ in 0..MAX_PAGES_READ {
        let page = call.backend.runs(&query).await?;
        rows.extend(page.runs.into_iter().filter(is_wanted));
        query.after = page.next;
        if rows.len() > RUNS_PER_PAGE || query.after.is_none() {
            break;
        }
    }
    if rows.len() > RUNS_PER_PAGE {
        rows.truncate(RUNS_PER_PAGE);
        // As `RunPage::position_after` reads it.
        let (Reverse(at), id) = rows[RUNS_PER_PAGE - 1].position();
        query.after = Some(format!("{at}.{id}"));
    }
    let runs = Vec::from_iter(rows.iter().map(|row| describe(row, everyone)));
    Ok(json!({ "runs": runs, "next": query.after }))
}

fn describe(row: &RunRow, with_owner: bool) -> Value {
    let state = match (row.disposition, row.status.as_deref()) {
        (Some(disposition), _) => disposition.name(),
        (None, Some("running")) if row.standing == Standing::NeedsYou => "asking",
        (None, status) => status.unwrap_or("unreadable"),
    };
    let detail = row.explanation.as_ref().or(row.detail.as_ref()).or(row.error.as_ref());
    json!({
        "run_id": row.run_id,
        "state": state,
        "title": row.title,
        "detail": detail.map(|detail| text::gist(detail)),
        "parent": row.parent,
        "owner": row.owner.as_ref().filter(|_| with_owner),
        "updated": row.updated_at_ms.map(render::ago),
    })
}

fn list_graphs(call: &Call<'_>, skipped: usize) -> Answer {
    let project = call.backend.project()?;
    let graphs = project.graphs();
    let names = Vec::from_iter(
        graphs.iter().filter(|(_, graph)| !graph.is_spawned_only).map(|(name, _)| name),
    );
    let describe = |name: &&String| {
        let source = project.graph_called(name).and_then(|file| file.source()).ok();
        let about = source.and_then(|source| Graph::blurb(&source).ok()?.0);
        json!({ "name": name, "description": about.map(|about| text::gist(&about)) })
    };
    let shown = Vec::from_iter(names.iter().skip(skipped).take(GRAPHS_PER_PAGE).map(describe));
    let end = skipped.saturating_add(GRAPHS_PER_PAGE);
    Ok(json!({ "graphs": shown, "next": (end < names.len()).then(|| end.to_string()) }))
}
