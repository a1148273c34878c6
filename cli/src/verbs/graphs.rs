//! `list` and `validate`.

use hexfleet_kernel::{Graph, Plan};
use serde_json::json;

use super::Context;
use crate::console;
use crate::error::{Exit, Result};
use crate::render::{plural, table};

pub(super) fn list(context: &Context) {
    let graphs = context.project.graphs();
    // A broken graph is listed all the same. `validate` says what is wrong with it.
    let described = graphs.iter().map(|(name, graph)| {
        let blurb = graph.source().ok().and_then(|source| Graph::blurb(&source).ok());
        (name, graph, blurb)
    });
    if context.json {
        let rows = described.map(|(name, graph, blurb)| {
            let (description, example) = blurb.unwrap_or_default();
            json!({
                "name": name,
                "layer": graph.layer,
                "shadows": graph.shadows,
                "origin": graph.origin(),
                "description": description,
                "example": example,
            })
        });
        return console::json(&json!({ "graphs": rows.collect::<Vec<_>>() }));
    }
    let rows = described.map(|(name, graph, blurb)| {
        let description = blurb
            .map_or(Some(format!("(broken: see `hexfleet validate {name}`)")), |blurb| blurb.0);
        [name.clone(), graph.origin(), description.unwrap_or_default()]
    });
    table(["GRAPH", "FROM", "DESCRIPTION"], rows);
}

pub(super) fn validate(context: &Context, graph: &str) -> Result<Exit> {
    let resolve = || -> Result<Graph> {
        Ok(Plan::resolve(&context.project.graph(graph)?, &context.project.config()?)?.graph)
    };
    match (resolve(), context.json) {
        (Ok(graph), true) => {
            console::json(&json!({ "ok": true, "name": graph.name, "nodes": graph.nodes.len() }))
        }
        (Ok(graph), false) => {
            console::line(format!("{} is valid: {}", graph.name, plural(graph.nodes.len(), "node")))
        }
        (Err(error), true) => {
            console::json(&json!({ "ok": false, "error": error.to_string() }));
            return Ok(Exit::Refused);
        }
        (Err(error), false) => return Err(error),
    }
    Ok(Exit::Success)
}
