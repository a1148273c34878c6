//! `list`, `validate`, `graph` and `schema`.

use std::io::IsTerminal;

use hexfleet_kernel::graph::Graph;
use hexfleet_kernel::schema;
use hexfleet_ops::project::{Layer, NamedGraph, ProjectFiles, graph_argument};
use serde_json::json;

use super::Context;
use crate::args::{GraphFormat, SchemaOf};
use crate::console;
use crate::error::{Exit, Result, refuse};
use crate::render::{self, plural, table};

pub(super) async fn list(context: &Context) {
    let project = context.with_team_if_reached().await;
    let graphs = project.graphs();
    let origin = |graph: &NamedGraph| match project.path_in(graph.layer, &graph.path) {
        Some(path) => path.display().to_string(),
        None if graph.layer == Layer::Team => "team".to_owned(),
        None => "built-in".to_owned(),
    };
    // A broken graph is listed all the same. `validate` says what is wrong with it.
    let described = graphs.iter().map(|(name, graph)| {
        let blurb = project
            .graph_called(name)
            .and_then(|file| file.source())
            .ok()
            .and_then(|source| Graph::blurb(&source).ok());
        (name, graph, blurb)
    });
    if context.json {
        let rows = described.map(|(name, graph, blurb)| {
            let (description, example) = blurb.unwrap_or_default();
            json!({
                "name": name,
                "layer": graph.layer,
                "shadows": graph.shadows,
                "origin": origin(graph),
                "description": description,
                "example": example,
                "spawned_only": graph.is_spawned_only,
            })
        });
        console::json(&json!({ "graphs": rows.collect::<Vec<_>>() }));
        return;
    }
    let (mut for_people, mut spawned) = (Vec::new(), Vec::new());
    for (name, graph, blurb) in described {
        let description = blurb
            .map_or(Some(format!("(broken: see `hexfleet validate {name}`)")), |blurb| blurb.0);
        let rows = if graph.is_spawned_only { &mut spawned } else { &mut for_people };
        rows.push([
            name.clone(),
            hexfleet_ops::project::shown(origin(graph).as_ref()),
            description.unwrap_or_default(),
        ]);
    }
    table(["GRAPH", "FROM", "DESCRIPTION"], for_people);
    if !spawned.is_empty() {
        console::line("\nPresets that other presets spawn:");
        table(["GRAPH", "FROM", "DESCRIPTION"], spawned);
    }
}

pub(super) async fn validate(context: &Context, graph: &str) -> Result<Exit> {
    let project = context.with_team_if_reached().await;
    let resolve = || -> Result<Graph> {
        Ok(project
            .plan(&project.graph(&graph_argument(graph))?.source()?, &project.config()?)?
            .graph)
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

pub(super) async fn show(context: &Context, graph: &str, format: GraphFormat) -> Result<()> {
    if context.json {
        return refuse("a graph has no JSON form; `--format source` prints its YAML");
    }
    let project = context.with_team_if_reached().await;
    let file = project.graph(&graph_argument(graph))?;
    let source = file.source()?;
    let resolve = || project.plan(&source, &project.config()?);
    match format {
        GraphFormat::Source if std::io::stdout().is_terminal() => console::print(&source.text),
        GraphFormat::Source => console::raw(&file.bytes),
        GraphFormat::Mermaid => console::line(render::graph::mermaid(&resolve()?)),
        GraphFormat::Text => {
            render::graph::text(&resolve()?, &source.name, Graph::blurb(&source)?.0.as_deref())
        }
    }
    Ok(())
}

pub(super) fn print_schema(of: SchemaOf) {
    let schema = match of {
        SchemaOf::Graph => schema::graph(),
        SchemaOf::Config => schema::config(),
        SchemaOf::Trigger => schema::of::<hexfleet_protocol::api::triggers::TriggerSpec>(),
    };
    console::line(format!("{:#}", schema.as_value()));
}
