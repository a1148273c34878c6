//! The step at which a run that continues another begins.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::RetryError;
use crate::Alias;
use crate::graph::{Graph, Node};
use crate::run::Disposition;
use crate::run::fork::Fork;
use crate::run::{Activity, Visit};
use crate::{Each, Ending, NodeId, NodeKind, Purpose, Run, Via, text};

/// Where a new run is to begin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Aim {
    /// At the step at which the run stopped. In a run that was rewound, that is its current one.
    Stop,
    /// At the first step that judges the work, since a person has edited that.
    Checks,
    /// At the step that edits.
    Edits,
    Node(NodeId),
}

pub(super) struct Step<'a> {
    pub(super) node: NodeId,
    pub(super) via: Via,
    /// The visit that the new run carries on or repeats, if any.
    pub(super) visit: Option<&'a Visit>,
}

impl<'a> Step<'a> {
    fn new(node: &NodeId, via: Via) -> Self {
        Self { node: node.clone(), via, visit: None }
    }

    fn of(visit: &'a Visit) -> Self {
        Self { node: visit.node.clone(), via: visit.via.clone(), visit: Some(visit) }
    }
}

impl Run {
    /// `waived` are the nodes that nothing blocks any more, now that a person has overruled them.
    pub(super) fn step_for(&self, aim: &Aim, waived: &[NodeId]) -> Result<Step<'_>, RetryError> {
        let graph = &self.plan.graph;
        Ok(match aim {
            Aim::Stop => self.waived_step(waived).unwrap_or_else(|| self.stopping_step()),
            // The files lack the work of the children that have passed, so a check would come too soon.
            Aim::Checks if !self.unjoined_children().is_empty() => self.stopping_step(),
            Aim::Checks => match self.checking_step() {
                Some(node) => Step::new(node, Via::Entry),
                None => Step { visit: None, ..self.stopping_step() },
            },
            Aim::Edits => Step::new(self.editing_step().unwrap_or(&graph.entry), Via::FollowUp),
            Aim::Node(node) => {
                let is_step = |id: &&NodeId| {
                    !graph.nodes[*id].is_terminal() && !graph.is_after_acceptance(id)
                };
                let steps: Vec<_> = graph.in_order().into_iter().filter(is_step).collect();
                if !steps.contains(&node) {
                    let choices = format!("it has {}", text::some_of(steps));
                    return Err(RetryError::NoSuchStep { wanted: node.to_string(), choices });
                }
                match self.stopping_step() {
                    step if step.node == *node && !self.unjoined_children().is_empty() => step,
                    _ => Step::new(node, Via::FollowUp),
                }
            }
        })
    }

    /// The children that have passed in a spawn which then failed, so that their work is not in the files.
    pub fn unjoined_children(&self) -> Vec<&Alias> {
        let is_unjoined = |fork: &&Arc<Fork>| {
            let merges = matches!(&self.plan.graph.nodes[&fork.node].kind, NodeKind::Spawn(spawn) if spawn.merge);
            merges && !fork.is_merged && self.disposition() != Some(Disposition::Succeeded)
        };
        let children =
            self.forks.last().filter(is_unjoined).into_iter().flat_map(|fork| &fork.children);
        children
            .filter(|child| child.has_passed())
            .filter_map(|child| child.report()?.run.as_ref())
            .collect()
    }

    /// The review whose verdict has led to where the run stopped.
    pub fn review_in_the_way(&self) -> Option<NodeId> {
        let objects = |id: &&NodeId| {
            let has_objected =
                |passing| self.evidence.signal_of(id).is_some_and(|last| *last != passing);
            *id != self.current() && self.passing_signal(id).is_ok_and(has_objected)
        };
        let reviews: Vec<_> = self.plan.graph.nodes.keys().filter(objects).cloned().collect();
        Some(self.waived_step(&reviews)?.node)
    }

    /// Whether the run has stopped at a command after which no agent comes.
    pub fn has_stopped_beyond_its_agents(&self) -> bool {
        let (graph, step) = (&self.plan.graph, self.stopping_step().node);
        let is_ahead = |id: &NodeId| !shortest_path(graph, &step, id).is_empty();
        matches!(graph.nodes[&step].kind, NodeKind::Command(_))
            && self.editing_step().is_some()
            && !graph.nodes.iter().any(|(id, node)| has_agents(node) && is_ahead(id))
    }

    pub(super) fn stopping_step(&self) -> Step<'_> {
        if self.has_reached_delivery()
            && self.following.is_none()
            && self.found_nothing_to_deliver()
            && let Some(editor) = self.editing_step()
        {
            let why = self.why().unwrap_or_default().to_owned();
            return Step::new(editor, Via::Objection { why });
        }
        let here = Step::of(&self.visit);
        match self.node().kind {
            NodeKind::Terminal(Ending::Failed) => self.last_visit.as_deref().map_or(here, Step::of),
            NodeKind::Terminal(Ending::Succeeded) => {
                self.first_without_evidence().map_or(here, |node| Step::new(node, Via::Entry))
            }
            _ => self.step_after_review().unwrap_or(here),
        }
    }

    /// The first node whose evidence acceptance lacks.
    pub(crate) fn first_without_evidence(&self) -> Option<&NodeId> {
        let missing = self.missing_evidence();
        let is_missing = |id: &&NodeId| missing.iter().any(|gap| gap.requirement.node == **id);
        self.plan.graph.in_order().into_iter().find(is_missing)
    }

    /// A review that ran out of rounds has given its findings, so the work goes back with those.
    fn step_after_review(&self) -> Option<Step<'_>> {
        let signal = self.unsent_signal()?;
        let next = self.node().on.get(&signal)?;
        if self.plan.graph.nodes[next].is_terminal() {
            return None;
        }
        Some(Step::new(next, Via::Edge { from: self.current().clone(), signal }))
    }

    /// The review that has held the run up, if that is waived. The run then goes on from there.
    fn waived_step(&self, waived: &[NodeId]) -> Option<Step<'_>> {
        if waived.contains(self.current()) {
            return Some(Step::of(&self.visit));
        }
        let is_untouched = self.visit.last_end.is_none() && !self.visit.is_forked;
        let blames = |node: &&NodeId| match &self.visit.via {
            Via::Edge { from, .. } => {
                from == *node && (is_untouched || self.evidence.is_fresh(node))
            }
            Via::Unmet { missing } => missing.iter().any(|gap| gap.requirement.node == **node),
            _ => false,
        };
        let node = waived.iter().find(blames)?;
        let last = self.last_visit.as_deref().filter(|last| last.node == *node);
        Some(last.map_or_else(|| Step::new(node, Via::Entry), Step::of))
    }

    /// The node that has written the work. For units that an agent planned, it is their planner.
    pub fn editing_step(&self) -> Option<&NodeId> {
        let graph = &self.plan.graph;
        let editors = &self.files.authorship.editors;
        let repairs = graph.accept.on_unmet.as_ref().filter(|node| self.may_edit(node));
        let has_had_its_turn =
            |node: &&NodeId| self.may_edit(node) && self.evidence.signal_of(node).is_some();
        let editor = repairs
            .filter(|node| editors.contains(node))
            .or(editors.last())
            .or(repairs.filter(|node| self.evidence.signal_of(node).is_some()))
            .or_else(|| self.outputs.speaker.as_ref().filter(|node| self.may_edit(node)))
            .or_else(|| graph.in_order().into_iter().rfind(has_had_its_turn))?;
        match &graph.nodes.get(editor)?.kind {
            NodeKind::Spawn(spawn) if let Each::Node(planner) = &spawn.each => Some(planner),
            _ => Some(editor),
        }
    }

    /// Whether `id` is an agent that is not read-only, and gives no findings.
    pub fn may_edit(&self, id: &NodeId) -> bool {
        let agent = self.plan.graph.nodes.get(id).and_then(|node| node.agent());
        agent.is_some_and(|agent| {
            !agent.read_only
                && !self.plan.roles[&agent.role].read_only
                && agent.output != Some(crate::Output::Findings)
        })
    }

    /// The node whose work a person's edits take the place of.
    fn edited_step(&self) -> &NodeId {
        self.files.authorship.editors.last().or(self.editing_step()).unwrap_or(self.current())
    }

    /// The agents and spawns that have yet to work, and that a start at `node` leaves out.
    pub fn passed_over_by(&self, node: &NodeId) -> Vec<&NodeId> {
        let graph = &self.plan.graph;
        let mut before = shortest_path(graph, self.edited_step(), node);
        before.retain(|id| {
            *id != node && has_agents(&graph.nodes[*id]) && self.evidence.signal_of(id).is_none()
        });
        before
    }

    /// [`Self::first_check`], unless the work meets a review or a person on its way there.
    pub(crate) fn checking_step(&self) -> Option<&NodeId> {
        let (graph, check) = (&self.plan.graph, self.first_check()?);
        let is_gate = |id: &&NodeId| {
            matches!(graph.nodes[*id].kind, NodeKind::Human(_)) || self.passing_signal(id).is_ok()
        };
        shortest_path(graph, self.edited_step(), check).into_iter().find(is_gate).or(Some(check))
    }

    /// The first required check or review that follows an edit. Failing that, it is any check.
    fn first_check(&self) -> Option<&NodeId> {
        let graph = &self.plan.graph;
        let editor = self.files.authorship.editors.last();
        let is_required_review = |id: &NodeId| {
            graph.accept.require.iter().any(|required| required.node == *id)
                && self.passing_signal(id).is_ok()
        };
        let mut seen = BTreeSet::new();
        let mut pending = VecDeque::from_iter(editor);
        while let Some(id) = pending.pop_front() {
            if graph.is_required_check(id) || (Some(id) != editor && is_required_review(id)) {
                return Some(id);
            } else if seen.insert(id) {
                pending.extend(graph.nodes[id].on.values());
            }
        }
        let first =
            |is_it: &dyn Fn(&NodeId) -> bool| graph.in_order().into_iter().find(|id| is_it(id));
        first(&|id| graph.is_required_check(id))
            .or_else(|| first(&is_required_review))
            .or_else(|| first(&|id| matches!(graph.nodes[id].kind, NodeKind::Command(_))))
            .or_else(|| first(&|id| graph.nodes[id].is_success()))
    }

    /// Whether a new child would gain anything by carrying this one on.
    pub fn is_worth_continuing(&self) -> bool {
        match self.purpose {
            // A delivery is cheap to make anew, unless its commit may be at origin already.
            Purpose::Delivery => self.may_have_pushed(),
            // The pull request may have moved on, so its parent looks at that first.
            Purpose::Repair => false,
            _ => {
                self.activity != Activity::Inheriting
                    && self.work().is_some_and(|work| work.can_be_continued())
            }
        }
    }
}

fn has_agents(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Agent(_) | NodeKind::Spawn(_))
}

/// The nodes after `from`, up to and with `to`. Empty if no edges lead there.
fn shortest_path<'a>(graph: &'a Graph, from: &NodeId, to: &NodeId) -> Vec<&'a NodeId> {
    let mut seen = BTreeSet::from([from]);
    let mut pending = VecDeque::from([(from, Vec::new())]);
    while let Some((id, path)) = pending.pop_front() {
        if id == to {
            return path;
        }
        for next in graph.nodes[id].on.values().filter(|next| seen.insert(next)) {
            pending.push_back((next, [&path[..], &[next]].concat()));
        }
    }
    Vec::new()
}
