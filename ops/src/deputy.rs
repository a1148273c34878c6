//! What an agent may not do when it acts for a person: approve a delivery or waive a review, by any road.
//!
//! A door that serves such an agent puts each request to the function here, and then to the operation itself.

use std::collections::BTreeSet;

use hexfleet_kernel::delivery::DeliveryMode;
use hexfleet_kernel::graph::{Ending, Graph, NodeKind};
use hexfleet_kernel::run::{LookAnswer, Rejection};
use hexfleet_kernel::{NodeId, Plan, Run, Signal};
use hexfleet_protocol::api::launches::{Bounds, Deliver, ReviseRequest, StartRequest};
use hexfleet_protocol::api::retries::RetryRequest;

use crate::project::is_path;
use crate::{Error, Notices};

/// To reach one of these ends a run. The other bounds count visits, and may choose an edge that leads round a review.
const ENDING_BOUNDS: [&str; 6] = ["usd", "tokens", "output_tokens", "elapsed", "attempt", "idle"];

/// A decision that is the person's own.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Reserved {
    #[error(
        "that would approve a last look; the user does that, with `hexfleet respond {0} approved`"
    )]
    LastLook(String),
    #[error(
        "its graph asks a person to decide at `{node}`; the user does that, with `hexfleet respond {run}`"
    )]
    HumanNode { run: String, node: NodeId },
    #[error(
        "that answer alone would approve a last look, if one came up meanwhile; say it in a sentence"
    )]
    ReadsAsApproval,
    #[error("`answers` decides in advance what the graph asks of a person; leave it out")]
    Answers,
    #[error(
        "a graph from a file may lack the project's reviews and approvals; give a graph's name"
    )]
    GraphFile,
    #[error(
        "the bound `{0}` can change which steps run; give only usd, tokens, output_tokens, elapsed, attempt or idle"
    )]
    Bound(String),
    #[error("`waive` overrules a review; leave it out, and the agent gets the findings")]
    Waiver,
    #[error("`roles` can put another worker in a reviewer's place; leave it out")]
    Roles,
    #[error("`from` can start past a review or an approval; leave it out")]
    OtherStep,
    #[error(
        "the new run would merge work that no person has approved; retry with `deliver: pr`, or start a new run"
    )]
    Merge,
    #[error(
        "the follow-up would deliver new work, and not ask a person at `{0}` again; start a new run"
    )]
    SkipsPerson(NodeId),
    /// Whatever is asked next has not been judged, so no answer may be on its way then.
    #[error("{}", Error::from(Rejection::NoQuestion))]
    NoQuestion,
}

/// A run that is to merge gets a last look, so that the person approves its delivery.
pub fn limit_start(request: &mut StartRequest, notices: &Notices) -> Result<(), Reserved> {
    let options = &mut request.options;
    if !options.answers.is_empty() {
        return Err(Reserved::Answers);
    } else if is_path(&request.graph) {
        return Err(Reserved::GraphFile);
    }
    check_bounds(options.budget.as_ref())?;
    // A human node with `if_attended` is passed over in a run that does not wait for answers.
    options.questions = true;
    if options.deliver == Some(Deliver::Merge) && !options.approve {
        options.approve = true;
        notices.warn("it waits for the user's last look before it merges");
    }
    Ok(())
}

/// `earlier` is the plan of the run that is retried.
pub fn limit_retry(earlier: &Plan, request: &mut RetryRequest) -> Result<(), Reserved> {
    if !request.waive.is_empty() {
        return Err(Reserved::Waiver);
    } else if !request.roles.is_empty() {
        return Err(Reserved::Roles);
    } else if request.from.is_some() || request.files.is_some() {
        return Err(Reserved::OtherStep);
    }
    request.questions = true;
    check_bounds(request.budget.as_ref())?;
    check_merge(earlier, request.deliver)
}

pub fn limit_follow_up(earlier: &Run, request: &mut ReviseRequest) -> Result<(), Reserved> {
    if request.from.is_some() {
        return Err(Reserved::OtherStep);
    }
    request.questions = true;
    check_bounds(request.budget.as_ref())?;
    check_merge(earlier.plan(), None)?;
    match earlier.editing_step() {
        Some(start) => check_passes_people(earlier.plan(), start),
        None => Ok(()),
    }
}

/// `asker` is the run whose own question it is.
pub fn check_answer(asker: &Run, outcome: Option<&Signal>, text: &str) -> Result<(), Reserved> {
    asker.question().ok_or(Reserved::NoQuestion)?;
    let (run, node) = (asker.spec().alias.to_string(), asker.current());
    let graph = &asker.plan().graph;
    let approves = LookAnswer::of(outcome, text) == LookAnswer::Approved;
    if asker.is_at_last_look() {
        if approves { Err(Reserved::LastLook(run)) } else { Ok(()) }
    } else if is_decision(graph, node) {
        Err(Reserved::HumanNode { run, node: node.clone() })
    } else if approves {
        Err(Reserved::ReadsAsApproval)
    } else {
        Ok(())
    }
}

fn check_bounds(bounds: Option<&Bounds>) -> Result<(), Reserved> {
    for setting in bounds.map(Bounds::settings).unwrap_or_default() {
        let key = setting.rsplit_once('=').map_or(setting.as_str(), |(key, _)| key.trim());
        if !ENDING_BOUNDS.contains(&key) {
            return Err(Reserved::Bound(key.to_owned()));
        }
    }
    Ok(())
}

/// A person who had the earlier run merge unseen may have cancelled it since, and has not said so of a new run.
fn check_merge(earlier: &Plan, instead: Option<DeliveryMode>) -> Result<(), Reserved> {
    let before = earlier.delivery.as_ref().map(|delivery| delivery.mode);
    let is_looked_at = earlier.needs_approval && before == Some(DeliveryMode::Merge);
    if instead.or(before) == Some(DeliveryMode::Merge) && !is_looked_at {
        Err(Reserved::Merge)
    } else {
        Ok(())
    }
}

/// A run that begins at `start` must meet each person whom a run from the graph's entry would.
fn check_passes_people(plan: &Plan, start: &NodeId) -> Result<(), Reserved> {
    if plan.delivery.is_none() || plan.needs_approval {
        return Ok(());
    }
    let graph = &plan.graph;
    let is_skipped = |node: &&NodeId| {
        is_decision(graph, node)
            && !succeeds_without(graph, &graph.entry, node)
            && succeeds_without(graph, start, node)
    };
    match graph.nodes.keys().find(is_skipped) {
        Some(node) => Err(Reserved::SkipsPerson(node.clone())),
        None => Ok(()),
    }
}

/// Whether `id` asks a person, and the answer may let work through. That holds for every human node but an interview,
/// which offers no choice, and only hands the answer back to the agent that has asked.
fn is_decision(graph: &Graph, id: &NodeId) -> bool {
    let node = &graph.nodes[id];
    let NodeKind::Human(human) = &node.kind else { return false };
    let has_asked = |next: &NodeId| {
        let next = &graph.nodes[next];
        matches!(next.kind, NodeKind::Agent(_)) && next.on.values().any(|back| back == id)
    };
    let is_interview = human.outcomes.is_empty()
        && node.on.values().all(has_asked)
        && graph.accept.require.iter().all(|required| required.node != *id);
    human.answer.is_none() && !is_interview
}

/// Whether edges lead from `start` to a success, and not through `avoided`.
fn succeeds_without(graph: &Graph, start: &NodeId, avoided: &NodeId) -> bool {
    let (mut seen, mut pending) = (BTreeSet::from([avoided]), vec![start]);
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            if graph.nodes[id].kind == NodeKind::Terminal(Ending::Succeeded) {
                return true;
            }
            pending.extend(graph.nodes[id].on.values());
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::Config;
    use hexfleet_kernel::delivery::{Delivery, Remote};
    use hexfleet_kernel::plan::Source;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    const GRAPH: &str = "{name: g, entry: probe, nodes: {
        probe: {agent: {role: sh, prompt: x, may_propose: [unclear, clear]}, on: {unclear: ask, clear: sign}},
        ask: {human: {prompt: x}, on: {answered: probe}},
        sign: {human: {prompt: x}, on: {signed: build}},
        build: {agent: {role: sh, prompt: x}, on: {done: ship}},
        ship: {human: {prompt: x, outcomes: [go, again]}, on: {go: end, again: build}},
        end: {terminal: succeeded}}}";

    fn from<T: DeserializeOwned>(json: Value) -> T {
        serde_json::from_value(json).unwrap()
    }

    fn plan(mode: Option<DeliveryMode>, needs_approval: bool) -> Plan {
        let config =
            Config::merge(&[Source::new("config", "workers: {sh: {command: [sh], result: text}}")])
                .unwrap();
        let plan = Plan::resolve(&Source::new("g", GRAPH), &config).unwrap();
        let remote = Remote::new("https://git.example.com/app.git", None).unwrap();
        Plan {
            delivery: mode.map(|mode| Delivery::new(mode, remote).into()),
            needs_approval,
            ..plan
        }
    }

    #[test]
    fn a_start_decides_nothing_in_advance_and_merges_only_after_a_last_look() {
        let limited = |request: Value| {
            let mut request: StartRequest = from(request);
            let limited = limit_start(&mut request, &Notices::default());
            limited.map(|()| (request.options.approve, request.options.questions))
        };
        assert_eq!(
            limited(json!({ "graph": "g", "deliver": "pr", "budget": { "usd": 5 } })),
            Ok((false, true))
        );
        assert_eq!(limited(json!({ "graph": "g", "deliver": "merge" })), Ok((true, true)));
        assert_eq!(
            limited(json!({ "graph": "g", "answers": { "ship": "go" } })),
            Err(Reserved::Answers)
        );
        for graph in ["-", "mine.yaml", "../g"] {
            assert_eq!(limited(json!({ "graph": graph })), Err(Reserved::GraphFile));
        }
        for key in ["rounds", "visits", "review.visits"] {
            let refusal = limited(json!({ "graph": "g", "budget": { key: 1 } }));
            assert_eq!(refusal, Err(Reserved::Bound(key.to_owned())));
        }
    }

    #[test]
    fn a_retry_overrules_nothing_and_merges_nothing_unseen() {
        use DeliveryMode::{Merge, Pr};
        for (mode, needs_approval, request, expected) in [
            (Pr, false, json!({ "note": "x", "budget": { "elapsed": "2h" } }), Ok(())),
            (Pr, false, json!({ "waive": ["F1"] }), Err(Reserved::Waiver)),
            (Pr, false, json!({ "roles": { "reviewer": "sh" } }), Err(Reserved::Roles)),
            (Pr, false, json!({ "from": "build" }), Err(Reserved::OtherStep)),
            (Pr, true, json!({ "deliver": "merge" }), Err(Reserved::Merge)),
            (Merge, false, json!({}), Err(Reserved::Merge)),
            (Merge, false, json!({ "deliver": "pr" }), Ok(())),
            (Merge, true, json!({}), Ok(())),
        ] {
            let limited =
                limit_retry(&plan(Some(mode), needs_approval), &mut from(request.clone()));
            assert_eq!(limited, expected, "{request}");
        }
    }

    #[test]
    fn every_human_node_but_an_interview_is_a_decision() {
        let graph = plan(None, false).graph;
        let decisions = graph.nodes.keys().filter(|node| is_decision(&graph, node));
        assert_eq!(Vec::from_iter(decisions.map(NodeId::as_str)), ["ship", "sign"]);
    }

    #[test]
    fn a_follow_up_that_delivers_meets_every_person_again_or_has_a_last_look() {
        let check = |mode, needs_approval, start: &str| {
            check_passes_people(&plan(mode, needs_approval), &start.into())
        };
        let pr = Some(DeliveryMode::Pr);
        assert_eq!(check(pr, false, "build"), Err(Reserved::SkipsPerson("sign".into())));
        assert_eq!(check(pr, false, "probe"), Ok(()));
        assert_eq!(check(pr, true, "build"), Ok(()));
        assert_eq!(check(None, false, "build"), Ok(()));
    }
}
