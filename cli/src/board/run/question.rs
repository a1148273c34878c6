//! A question for a person: the graph's own words, and apart from them what it quotes.

use hexfleet_kernel::family::Unit;
use hexfleet_kernel::run::Passage;
use hexfleet_kernel::text;
use maud::{Markup, html};
use serde::Deserialize;

use crate::board::markdown;
use crate::board::widgets::{cell, table};

#[derive(Deserialize)]
struct DispatchPlan {
    units: Vec<Unit>,
}

pub(super) fn render(question: &str) -> Markup {
    html! {
        @for passage in Passage::all_in(question) {
            @match passage {
                Passage::Own(words) => (markdown::render(words)),
                Passage::Quoted { node, text } => figure.quote { figcaption.quiet { "From " code { (node) } } (quotation(text)) },
            }
        }
    }
}

fn quotation(said: &str) -> Markup {
    match serde_json::from_str(said) {
        Ok(DispatchPlan { units }) if !units.is_empty() => {
            table(["Unit", "Does", "May change", "Needs", "With"], units.iter().map(unit))
        }

        _ => markdown::render(said),
    }
}

/// All of it, since a person is about to approve it.
fn unit(unit: &Unit) -> [Markup; 5] {
    let owns = match &unit.owns {
        Some(globs) => {
            html! { @for glob in globs { code { (glob) } " " } @if globs.is_empty() { "nothing" } }
        }
        None => cell("anything"),
    };
    let needs: Vec<_> = unit.needs.iter().map(ToString::to_string).collect();
    [
        html! { strong { (unit.id) } },
        html! { span.detail { (unit.prompt) } },
        owns,
        cell(needs.join(", ")),
        cell(text::some_of(unit.graph.iter().chain(&unit.role))),
    ]
}
