//! A run's graph as SVG, with the path that it took.

use std::collections::{BTreeMap, BTreeSet};

use dagre::graph::{Graph as Layout, GraphOptions};
use dagre::layout::types::LabelPos;
use dagre::{EdgeLabel, GraphLabel, LayoutOptions, NodeLabel, Point};
use hexfleet_kernel::graph::{Ending, NodeKind};
use hexfleet_kernel::{Event, NodeId, Run};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::view::Standing;
use maud::{Markup, html};

use crate::board::widgets::{Tone, empty};

/// Laying out more would take long, and show little.
const MAX_NODES: usize = 80;
const MAX_EDGES: usize = 200;
const LONGEST_LABEL: usize = 22;
/// Of the monospace type in the style sheet.
const CHAR_WIDTH: f64 = 7.4;
const NODE_HEIGHT: f64 = 44.0;

/// Each pair of nodes that has a way between them, with the signals that take it.
type Edges<'a> = BTreeMap<(&'a NodeId, &'a NodeId), Vec<&'a str>>;

pub(super) fn graph(run: &Run, entries: &[Entry]) -> Markup {
    let (nodes, edges) = (run.plan().graph.in_order(), edges(run));
    if nodes.len() > MAX_NODES || edges.len() > MAX_EDGES {
        return empty(
            "It is too large to draw here. To see it:",
            "hexfleet graph GRAPH --format mermaid",
        );
    }
    let (layout, taken) = (lay_out(run, &nodes, &edges), path_taken(run, entries));
    let (width, height) =
        layout.graph_label::<GraphLabel>().map_or((0.0, 0.0), |all| (all.width, all.height));
    html! {
        div.card.drawing tabindex="0" {
            svg width=(width) height=(height) viewBox=(format!("0 0 {width} {height}")) role="img" aria-label=(format!("The graph, at {}", run.current())) {
                defs {
                    @for id in ["arrow", "arrow-taken"] {
                        marker id=(id) viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto" { path d="M0 0L8 4L0 8z" {} }
                    }
                }
                @for (&(from, to), signals) in &edges {
                    @if let Some(edge) = layout.edge(from.as_str(), to.as_str(), None) {
                        g.edge.taken[taken.contains(&(from, to))] {
                            path d=(curve(&edge.points)) {}
                            text x=[edge.x] y=[edge.y] { (short(&signals.join(", "))) }
                        }
                    }
                }
                @for id in nodes { @if let Some(place) = layout.node(id.as_str()) { (node(run, id, place)) } }
            }
        }
    }
}

fn edges(run: &Run) -> Edges<'_> {
    let (graph, mut edges) = (&run.plan().graph, Edges::new());
    for from in graph.in_order() {
        let node = &graph.nodes[from];
        for to in graph.ways_on(node) {
            let mut signals: Vec<_> = node
                .on
                .iter()
                .filter(|(_, next)| *next == to)
                .map(|(signal, _)| signal.as_str())
                .collect();
            signals.extend(
                signals
                    .is_empty()
                    .then(|| if graph.unmet_from(node) == Some(to) { "unmet" } else { "accepted" }),
            );
            edges.insert((from, to), signals);
        }
    }
    edges
}

fn path_taken<'a>(run: &'a Run, entries: &'a [Entry]) -> BTreeSet<(&'a NodeId, &'a NodeId)> {
    let events = entries.iter().flat_map(|entry| &entry.events);
    let entered = events.filter_map(|event| {
        if let Event::NodeEntered { node, .. } = event { Some(node) } else { None }
    });
    entered
        .scan(&run.plan().graph.entry, |at, next| Some((std::mem::replace(at, next), next)))
        .collect()
}

fn lay_out(run: &Run, nodes: &[&NodeId], edges: &Edges) -> Layout<NodeLabel, EdgeLabel> {
    let width = |text: &str| short(text).chars().count() as f64 * CHAR_WIDTH;
    let mut layout =
        Layout::with_options(GraphOptions { directed: true, multigraph: true, compound: false });
    for id in nodes {
        let width = width(id.as_str()).max(width(&caption(run, id))) + 28.0;
        layout.set_node(
            id.as_str(),
            Some(NodeLabel { width, height: NODE_HEIGHT, ..NodeLabel::default() }),
        );
    }
    for ((from, to), signals) in edges {
        let label = EdgeLabel {
            width: width(&signals.join(", ")),
            height: 14.0,
            labelpos: LabelPos::Center,
            ..EdgeLabel::default()
        };
        layout.set_edge(from.as_str(), to.as_str(), Some(label), None);
    }
    let spacing = LayoutOptions {
        nodesep: 24.0,
        edgesep: 14.0,
        ranksep: 34.0,
        marginx: 16.0,
        marginy: 16.0,
        ..LayoutOptions::default()
    };
    dagre::layout(&mut layout, Some(spacing));
    layout
}

fn short(text: &str) -> String {
    match text.char_indices().nth(LONGEST_LABEL) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}

fn caption(run: &Run, id: &NodeId) -> String {
    match (&run.plan().graph.nodes[id].kind, run.visits(id)) {
        (NodeKind::Terminal(Ending::Succeeded), _) => "success".to_owned(),
        (NodeKind::Terminal(Ending::Failed), _) => "failure".to_owned(),
        (kind, 0) => kind.key().to_owned(),
        (kind, visits) => format!("{} ×{visits}", kind.key()),
    }
}

fn node(run: &Run, id: &NodeId, place: &NodeLabel) -> Markup {
    let (x, y, is_current) = (place.x.unwrap_or(0.0), place.y.unwrap_or(0.0), id == run.current());
    let tone: Tone = match run.disposition() {
        _ if !is_current => Tone::Idle,
        Some(ended) => Standing::after(ended).into(),
        None if run.is_paused() || run.question().is_some() => Tone::Attention,
        None => Tone::Busy,
    };
    let radius = if run.plan().graph.nodes[id].is_terminal() { NODE_HEIGHT / 2.0 } else { 7.0 };
    html! {
        g.node.(tone).visited[run.visits(id) > 0].current[is_current] transform=(format!("translate({x} {y})")) {
            title { (id) }
            rect x=(-place.width / 2.0) y=(-NODE_HEIGHT / 2.0) width=(place.width) height=(NODE_HEIGHT) rx=(radius) {}
            text.name y="-7" { (short(id.as_str())) }
            text y="9" { (caption(run, id)) }
        }
    }
}

/// Rounds the corners of a line through `points`.
fn curve(points: &[Point]) -> String {
    let ([first, ..], [.., last]) = (points, points) else { return String::new() };
    let bends = points[1..].windows(2).map(|pair| {
        let (corner, next) = (&pair[0], &pair[1]);
        format!(
            "Q{} {} {} {}",
            corner.x,
            corner.y,
            corner.x.midpoint(next.x),
            corner.y.midpoint(next.y)
        )
    });
    format!("M{} {}{}L{} {}", first.x, first.y, bends.collect::<String>(), last.x, last.y)
}
