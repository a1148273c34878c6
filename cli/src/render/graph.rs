//! A graph as text, or as a Mermaid flowchart.

use hexfleet_kernel::family::{Each, Join};
use hexfleet_kernel::graph::{Context, Ending, Graph, Human, Mode, Node, NodeKind};
use hexfleet_kernel::{NodeId, Plan, text};
use humantime::format_duration;

use super::{count, plural};
use crate::console::{self, BOLD, DIM, Text};

/// The nodes from the entry outwards, with the terminals last.
fn in_order(graph: &Graph) -> Vec<(&NodeId, &Node)> {
    let mut ids = graph.in_order();
    ids.sort_by_key(|&id| graph.nodes[id].is_terminal());
    ids.into_iter().map(|id| (id, &graph.nodes[id])).collect()
}

fn summary(plan: &Plan, node: &Node) -> String {
    match &node.kind {
        NodeKind::Agent(agent) => {
            let role = &plan.roles[&agent.role];
            let worker: Vec<_> =
                role.worker.program().into_iter().chain(role.worker.model.as_deref()).collect();
            let read_only = if agent.read_only || role.read_only { ", read-only" } else { "" };
            let continues = if agent.context == Context::Continue { ", continues" } else { "" };
            format!("{} ({}){read_only}{continues}", agent.role, worker.join(", "))
        }
        NodeKind::Command(command) => {
            let steps: Vec<_> =
                command.steps.iter().map(|step| step.argv.join(" ").replace('\n', " ")).collect();
            format!("$ {}", steps.join(if command.mode == Mode::Parallel { " & " } else { " && " }))
        }
        NodeKind::Commit | NodeKind::Publish => node.kind.key().to_owned(),
        NodeKind::Clone(remote) => format!("clones {}", remote.url()),
        NodeKind::Human(Human { answer: Some(answer), .. }) => format!("is answered {answer}"),
        NodeKind::Human(_) => "asks a person".to_owned(),
        NodeKind::Spawn(spawn) => {
            let each = match &spawn.each {
                Each::Node(planner) => format!("each unit of {planner}"),
                Each::List(units) => plural(units.len(), "unit"),
            };
            let first = if spawn.join == Join::First { ", first to pass" } else { "" };
            format!("spawns {} for {each}{first}", text::some_of(spawn.graph_names()))
        }
        NodeKind::Terminal(Ending::Succeeded) => "succeeds".to_owned(),
        NodeKind::Terminal(Ending::Failed) => "fails".to_owned(),
    }
}

pub(crate) fn text(plan: &Plan, origin: &str, description: Option<&str>) {
    let (graph, budget) = (&plan.graph, &plan.graph.budget);
    console::line(Text::styled(BOLD, &graph.name).and(DIM, format!(" ({origin})")));
    if let Some(description) = description {
        console::line(description.trim());
    }

    let bounds = [
        budget.elapsed.map(|elapsed| format!("{} in all", format_duration(elapsed))),
        Some(format!("{} for each attempt", format_duration(budget.attempt))),
        budget.output_tokens.map(|tokens| format!("{} output tokens", count(tokens))),
        Some(budget.spend.to_string()).filter(|cap| !cap.is_empty()),
    ];
    let bounds = text::some_of(bounds.into_iter().flatten());
    console::line(Text::styled(DIM, "\nbounds    ").plain(bounds));
    if !graph.accept.require.is_empty() {
        let required: Vec<_> = graph.accept.require.iter().map(ToString::to_string).collect();
        console::line(Text::styled(DIM, "requires  ").plain(required.join(", ")));
    }

    console::line("");
    for (id, node) in in_order(graph) {
        let mut heading = Text::styled(BOLD, id).plain(format!(": {}", summary(plan, node)));
        if !node.is_terminal() {
            heading =
                heading.and(DIM, format!(", up to {}", plural(node.visits as usize, "visit")));
        }
        console::line(heading);
        for (signal, to) in &node.on {
            console::line(format!("  {signal} -> {to}"));
        }
        if let Some(to) = graph.unmet_from(node) {
            console::line(format!("  (evidence missing) -> {to}"));
        }
    }
}

/// Nodes are numbered, since their ids may be any text, or words that Mermaid reserves such as `end`.
pub(crate) fn mermaid(plan: &Plan) -> String {
    let nodes = in_order(&plan.graph);
    let number = |id: &NodeId| nodes.iter().position(|(other, _)| *other == id).unwrap_or_default();
    let mut lines = vec!["flowchart TD".to_owned()];
    for (n, (id, node)) in nodes.iter().enumerate() {
        let (open, close) = match node.kind {
            NodeKind::Agent(_) => ("[", "]"),
            NodeKind::Command(_) | NodeKind::Clone(_) | NodeKind::Commit | NodeKind::Publish => {
                ("[[", "]]")
            }
            NodeKind::Human(_) => ("{{", "}}"),
            NodeKind::Spawn(_) => ("[/", "/]"),
            NodeKind::Terminal(_) => ("([", "])"),
        };
        let label = [id.as_str(), &summary(plan, node)].map(escaped).join("<br>");
        lines.push(format!("  n{n}{open}\"{label}\"{close}"));
    }
    for (n, (_, node)) in nodes.iter().enumerate() {
        for (signal, to) in &node.on {
            lines.push(format!("  n{n} -->|\"{signal}\"| n{}", number(to)));
        }
        if let Some(to) = plan.graph.unmet_from(node) {
            lines.push(format!("  n{n} -.->|\"evidence missing\"| n{}", number(to)));
        }
    }
    lines.join("\n")
}

fn escaped(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.,()/".contains(c);
    text.chars()
        .map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) })
        .collect()
}
