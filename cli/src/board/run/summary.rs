//! A run's first page: where it stands, how it got there, and what speaks for its work.

use axum::extract::Path;
use hexfleet_kernel::family::{Member, MemberState};
use hexfleet_kernel::files::LeftOut;
use hexfleet_kernel::output::{Confirmation, Finding, Readable};
use hexfleet_kernel::run::{Disposition, Missing, Passage, Round};
use hexfleet_kernel::{Run, text};
use hexfleet_protocol::view::RunView;
use maud::{Markup, html};

use super::{Shown, actions, drawing, question, timeline};
use crate::board::address::link;
use crate::board::problem::Answer;
use crate::board::session::Visitor;
use crate::board::widgets::{self, Tone, badge, sentence, verbatim};
use crate::board::{State, overview};
use crate::render::{cost, trust};
use crate::replay;

pub(in crate::board) async fn show(
    board: State,
    visitor: Visitor,
    Path(name): Path<String>,
) -> Answer {
    let shown = Shown::load(&visitor, &name).await?;
    let (view, run) = (&shown.view, shown.run());
    let body = html! {
        div #standing.region { (standing(view, run)) }
        div #question.region { (actions::question(&visitor, view)) }
        div #actions.region { (actions::controls(&visitor, &shown)) }
        div.columns {
            div {
                section #children.region {
                    @if !run.plan().stories.is_empty() { h2 { "Stories" } div.card.padded { (overview::stories(&view.stories, usize::MAX)) } }
                    @if !view.children.is_empty() { h2 { "Children" } div.card.padded { (family(&view.children)) } }
                }
                section #findings.region { (findings(&replay::reviews(&shown.entries))) }
                section #timeline.region { (timeline::attempts(&shown)) }
                section #words.region { (words(&shown)) }
            }
            aside {
                section #evidence.region { (evidence(run)) }
                section #graph.region { h2 { "Graph " span.quiet { (view.graph) } } (drawing::graph(run, &shown.entries)) }
                section #details.region { (details(view)) }
            }
        }
    };
    Ok(shown.page(&board, &visitor, "", view.disposition.is_none(), &body))
}

fn standing(view: &RunView, run: &Run) -> Markup {
    let tone = match view.disposition {
        Some(Disposition::Cancelled | Disposition::Succeeded) => Tone::Idle,
        _ => Tone::Bad,
    };
    html! {
        @if let Some(why) = view.why_in_words() {
            p.notice.(tone) { @for line in why.lines() { (sentence(line)) br; } }
            @if let Some(feedback) = run.last_feedback().filter(|_| tone == Tone::Bad) { (verbatim(&feedback)) }
        }
        @if let Some(delivered) = &view.delivered { p.notice.good { "Delivered: " (widgets::delivered(delivered)) } }
        @if view.unchanged { p.notice.(Tone::Idle) { "It changed nothing." } }
        @for line in LeftOut::describe(&view.left_out) { p.notice.(Tone::Attention) { "It " (line) } }
        @if let Some(what) = view.waiting_for.as_ref().filter(|_| view.question.is_none() || !view.is_live()) {
            p.notice.(if view.is_live() { Tone::Idle } else { Tone::Attention }) { "It waits for " (sentence(what)) }
        }
        @for verb in &view.queued { p.notice.idle { "It will " (verb) " once its attempt has stopped." } }
        @for steer in view.pending_steer.iter().filter(|_| view.disposition.is_none()) { p.notice.idle { "Its next agent will be told: " (text::gist(steer)) } }
    }
}

fn family(members: &[Member]) -> Markup {
    let tone = |state| match state {
        MemberState::Running => Tone::Busy,
        MemberState::Asking | MemberState::Paused => Tone::Attention,
        MemberState::Passed | MemberState::Reused => Tone::Good,
        MemberState::Refused | MemberState::Failed => Tone::Bad,
        MemberState::Waiting | MemberState::Cancelled | MemberState::Skipped => Tone::Idle,
    };
    html! {
        ul.stories {
            @for member in members {
                li {
                    (badge(tone(member.state), member.state.name()))
                    div {
                        @match &member.run_id {
                            Some(run) => a href=(link(&format!("/runs/{run}"))) { (member.unit) },
                            None => (member.unit),
                        }
                        " "
                        span.facts {
                            @if member.visit > 1 { span { "visit " (member.visit) } }
                            @if let Some(cost) = cost(&member.spend) { span { (cost) } }
                            @if let Some(detail) = &member.detail { span { (sentence(&text::gist(&Passage::for_people(detail)))) } }
                        }
                        @if !member.children.is_empty() { (family(&member.children)) }
                    }
                }
            }
        }
    }
}

fn evidence(run: &Run) -> Markup {
    let (required, missing) = (&run.plan().graph.accept.require, run.missing_evidence());
    html! {
        @if !required.is_empty() {
            h2 { "Evidence" }
            ul.card.padded.stories {
                @for requirement in required {
                    @let (mark, remark) = match missing.iter().find(|missing| missing.requirement == *requirement) {
                        None => (badge(Tone::Good, "fresh"), String::new()),
                        Some(Missing { found: None, .. }) => (badge(Tone::Idle, "not yet"), String::new()),
                        Some(Missing { found: Some(found), changed, .. }) if changed.is_empty() => (badge(Tone::Bad, "missing"), format!("it last gave {found}")),
                        Some(Missing { changed, .. }) => (badge(Tone::Attention, "stale"), format!("{} changed since", text::some_of(changed))),
                    };
                    li { (mark) div { code { (requirement) } " " span.quiet { (remark) } } }
                }
            }
        }
    }
}

/// The latest round is open, and comes first.
fn findings(reviews: &[(Round, Vec<Finding>)]) -> Markup {
    html! {
        @if !reviews.is_empty() {
            h2 { "Findings" }
            div.card {
                @for (n, (round, findings)) in reviews.iter().enumerate().rev() {
                    details.round id=(format!("round-{n}")) open[n + 1 == reviews.len()] {
                        summary { strong { "Round " (n + 1) } " " code { (round.node) } " " (round) }
                        ul.stories {
                            @for finding in findings {
                                li {
                                    @if finding.is_blocking() { (badge(Tone::Bad, "blocking")) } @else { (badge(Tone::Idle, "observation")) }
                                    div {
                                        (finding.summary) " " code { (finding.place) }
                                        @if !finding.reproduce.is_empty() { p.quiet { "To reproduce: " (finding.reproduce) } }
                                        @if let Some(check) = &finding.check {
                                            p.quiet {
                                                @match finding.confirmation {
                                                    Some(Confirmation::Confirmed) => "Confirmed by ",
                                                    Some(Confirmation::Refuted) => "Not confirmed, since this passes: ",
                                                    Some(Confirmation::NotRun) | None => "Its check was not run: ",
                                                }
                                                code { (check) }
                                            }
                                        }
                                    }
                                }
                            }
                            @if findings.is_empty() { li.quiet { "It found nothing." } }
                        }
                    }
                }
            }
        }
    }
}

fn words(shown: &Shown) -> Markup {
    html! {
        @if let Some(result) = &shown.view.result { h2 { "Last message" } div.card.padded { (question::message(&Readable::of(&Passage::unfenced(result)))) } }
        @if let Some(prompt) = shown.run().plan().prompt.as_ref().filter(|prompt| !prompt.is_empty()) { h2 { "Prompt" } (verbatim(&Passage::unfenced(prompt))) }
    }
}

fn details(view: &RunView) -> Markup {
    let facts = [
        ("Branch", view.branch.clone()),
        ("Context", view.context.map(|context| format!("{}% full", context.percent()))),
        ("Trust", view.trust.as_ref().map(trust)),
        ("Trace", Some(view.trace_id.clone())),
    ];
    html! {
        h2 { "Details" }
        dl.card.padded {
            @for (name, value) in facts { @if let Some(value) = value { dt { (name) } dd { (value) } } }
            @for (model, used) in &view.usage.by_model { dt { (model) } dd { (crate::render::spend(used).unwrap_or_default()) } }
        }
    }
}
