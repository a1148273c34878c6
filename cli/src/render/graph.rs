//! A graph as text, or as a Mermaid flowchart.

use std::time::Duration;

use hexfleet_kernel::{
    Context, Each, Ending, Graph, Human, Join, Mode, Node, NodeId, NodeKind, Plan, text,
};

use crate::console::{self, BOLD, DIM, Text};

/// From the entry outwards, with the terminals last.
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
                Each::List(units) => super::plural(units.len(), "unit"),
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
    description.into_iter().for_each(|description| console::line(description.trim()));

    let span = |span: Duration| humantime::format_duration(span);
    let bounds = [
        budget.elapsed.map(|elapsed| format!("{} in all", span(elapsed))),
        Some(format!("{} for each attempt", span(budget.attempt))),
        budget.output_tokens.map(|tokens| format!("{} output tokens", super::count(tokens))),
        Some(budget.spend.to_string()).filter(|cap| !cap.is_empty()),
    ];
    console::line(
        Text::styled(DIM, "\nbounds    ").plain(text::some_of(bounds.into_iter().flatten())),
    );
    if !graph.accept.require.is_empty() {
        let required: Vec<_> = graph.accept.require.iter().map(ToString::to_string).collect();
        console::line(Text::styled(DIM, "requires  ").plain(required.join(", ")));
    }

    console::line("");
    for (id, node) in in_order(graph) {
        let visits = if node.is_terminal() {
            String::new()
        } else {
            format!(", up to {}", super::plural(node.visits as usize, "visit"))
        };
        console::line(
            Text::styled(BOLD, id).plain(format!(": {}", summary(plan, node))).and(DIM, visits),
        );
        node.on.iter().for_each(|(signal, to)| console::line(format!("  {signal} -> {to}")));
        graph
            .unmet_from(node)
            .into_iter()
            .for_each(|to| console::line(format!("  (evidence missing) -> {to}")));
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
        lines.push(format!(
            "  n{n}{open}\"{}<br>{}\"{close}",
            escaped(id.as_str()),
            escaped(&summary(plan, node))
        ));
    }
    for (n, (_, node)) in nodes.iter().enumerate() {
        lines.extend(
            node.on.iter().map(|(signal, to)| format!("  n{n} -->|\"{signal}\"| n{}", number(to))),
        );
        lines.extend(
            plan.graph
                .unmet_from(node)
                .map(|to| format!("  n{n} -.->|\"evidence missing\"| n{}", number(to))),
        );
    }
    lines.join("\n")
}

fn escaped(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.,()/".contains(c);
    text.chars()
        .map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) })
        .collect()
}
