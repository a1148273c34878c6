//! A person overrules a review, or one of its findings.
//!
//! A review's waiver takes the place of its next visit, and is then evidence like any other, so
//! later edits are reviewed again. A finding's waiver lasts, however often that is found anew.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::Graph;
use crate::{Counterexample, Spawn};
use crate::{
    Ending, Finding, NodeId, NodeKind, Output, Purpose, RetryError, Run, Signal, StructuredOutput,
    UnitId, text,
};

const MAX_REASON_BYTES: usize = 2048;

/// A plan holds it, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    /// The review.
    pub node: NodeId,
    /// Absent if the whole review is waived.
    pub finding: Option<Finding>,
    pub reason: String,
    /// The person who gave it.
    pub by: String,
    /// The parent's waiver of what this child has found. `node` is then the parent's spawn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inherited: bool,
}

impl fmt::Display for Waiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, by, reason, .. } = self;
        match &self.finding {
            Some(Finding { id, summary, .. }) => {
                let id = id.as_deref().unwrap_or("a finding");
                write!(f, "{id} of `{node}` ({summary}), by {by}: {reason}")
            }
            None => write!(f, "`{node}`, by {by}: {reason}"),
        }
    }
}

impl Run {
    /// The waiver of the node or the finding that is called `name`.
    pub fn waiver(&self, name: &str, reason: &str, by: &str) -> Result<Waiver, RetryError> {
        let is_named =
            |found: &Finding| found.id.as_deref().is_some_and(|id| id.eq_ignore_ascii_case(name));
        // A check that passes here may still fail on the commit that is delivered.
        let kept = self.counterexamples().iter().map(|kept| (&kept.node, &kept.finding));
        let target = match self.plan.graph.nodes.get_key_value(name) {
            Some((node, _)) => self.passing_signal(node).map(|_| (node, None)),
            None => match self.open_findings().chain(kept).find(|(_, found)| is_named(found)) {
                Some((node, _)) if self.is_required_command(node) => Err(REQUIRED_COMMAND),
                Some((node, found)) => Ok((node, Some(found.clone()))),
                None => Err("it is no node, and no finding that blocks the work"),
            },
        };
        let (node, finding) = target.map_err(|why| {
            let choices = match text::listed(self.waivable()) {
                Some(all) => format!("these can be: {all}"),
                None => "this run has no review to waive".to_owned(),
            };
            RetryError::NotWaivable { wanted: name.to_owned(), why, choices }
        })?;
        let reason = text::head_and_tail(reason.trim(), MAX_REASON_BYTES);
        Ok(Waiver { node: node.clone(), finding, reason, by: by.to_owned(), is_inherited: false })
    }

    /// The findings that block the work now, each with its review.
    pub fn open_findings(&self) -> impl Iterator<Item = (&NodeId, &Finding)> {
        let nodes = self.plan.graph.nodes.keys();
        let listed = nodes.flat_map(|node| {
            self.outputs.blocking_of(node).into_iter().map(move |found| (node, found))
        });
        let is_unlisted = |kept: &&Counterexample| {
            self.outputs.blocking_of(&kept.node).iter().all(|found| found.id != kept.finding.id)
        };
        listed.chain(
            self.counterexamples_in_the_way()
                .filter(is_unlisted)
                .map(|kept| (&kept.node, &kept.finding)),
        )
    }

    /// The ids of the findings that can be waived, and then the names of the reviews.
    pub fn waivable(&self) -> Vec<String> {
        let findings = self.open_findings().filter(|(node, _)| !self.is_required_command(node));
        let reviews =
            self.plan.graph.in_order().into_iter().filter(|node| self.passing_signal(node).is_ok());
        findings
            .filter_map(|(_, found)| found.id.clone())
            .chain(reviews.map(ToString::to_string))
            .collect()
    }

    fn is_required_command(&self, id: &NodeId) -> bool {
        requires_command(&self.plan.graph, id)
    }

    /// Whether a child of `spawn`, or any descendant of that, must pass a command.
    fn spawns_required_commands(&self, spawn: &Spawn) -> bool {
        let mut seen = BTreeSet::new();
        let mut pending = Vec::from_iter(spawn.graph_names());
        while let Some(name) = pending.pop() {
            let Some(graph) = self.plan.graphs.get(name).filter(|_| seen.insert(name)) else {
                continue;
            };
            if graph.nodes.keys().any(|id| requires_command(graph, id)) {
                return true;
            }
            pending.extend(graph.spawns().flat_map(|(_, spawn)| spawn.graph_names()));
        }
        false
    }

    /// The signal by which the review `id` lets the work through, or else why it is no such review.
    pub(crate) fn passing_signal(&self, id: &NodeId) -> Result<Signal, &'static str> {
        let graph = &self.plan.graph;
        let node = &graph.nodes[id];
        let required = graph.accept.require.iter().find(|required| required.node == *id);
        let agent = match &node.kind {
            NodeKind::Command(_) if required.is_some() => return Err(REQUIRED_COMMAND),
            NodeKind::Command(command) if command.output == Some(Output::Findings) => {
                return Ok(Signal::PASSED.into());
            }
            NodeKind::Spawn(spawn)
                if !spawn.merge
                    && self.purpose != Purpose::Drive
                    && !graph.is_after_acceptance(id) =>
            {
                if self.spawns_required_commands(spawn) {
                    return Err("its children run required commands, which no one can overrule");
                }
                return Ok(Signal::PASSED.into());
            }
            NodeKind::Agent(agent) => agent,
            _ => return Err(NO_REVIEW),
        };
        if node.is_review_gate() {
            return Ok(Signal::PASSED.into());
        }
        let approved = agent.outcomes.iter().find(|outcome| outcome.as_str() == Signal::APPROVED);
        let has_written = self.files.authorship.editors.contains(id);
        if agent.outcomes.is_empty()
            || (approved.is_none() && self.may_edit(id) && (required.is_none() || has_written))
        {
            return Err(NO_REVIEW);
        }
        let goes_on = |outcome: &&Signal| {
            graph.nodes[&node.on[*outcome]].kind != NodeKind::Terminal(Ending::Failed)
        };
        let ways_on: Vec<_> = agent.outcomes.iter().filter(goes_on).collect();
        let only_way = if let [only] = ways_on[..] { Some(only) } else { None };
        let signal = required.map(|required| &required.signal).or(approved).or(only_way);
        signal.cloned().ok_or("its graph does not say which of its verdicts lets the work through")
    }

    /// The reviews that would block nothing, once `waivers` hold.
    pub(crate) fn cleared_by(&self, waivers: &[Waiver]) -> Vec<NodeId> {
        let is_waived =
            |found: &&Finding| waivers.iter().any(|one| one.finding.as_ref() == Some(*found));
        let is_cleared = |waiver: &&Waiver| {
            waiver.finding.is_none() || self.outputs.blocking_of(&waiver.node).iter().all(is_waived)
        };
        waivers.iter().filter(is_cleared).map(|waiver| waiver.node.clone()).collect()
    }

    /// The signal that the current node gives without running, since a person has overruled it.
    pub(crate) fn overruling(&self) -> Option<Signal> {
        if self.plan.waivers.is_empty() || self.visit.last_end.is_some() || self.visit.is_forked {
            return None;
        }
        let id = self.current();
        let signal = self.passing_signal(id).ok()?;
        // The agent has reviewed just these files, and all that it held against them is waived.
        let is_settled = self.node().agent().is_some()
            && self.outputs.findings_of(id).iter().any(|found| found.is_waived)
            && self.outputs.blocking_of(id).is_empty()
            && self.evidence.signal_of(id).is_some_and(|last| *last != signal)
            && self.evidence.is_fresh(id);
        if self.skips.contains(id) || is_settled { Some(signal) } else { None }
    }

    /// The findings of the node `id` that are waived, each with its waiver.
    pub(crate) fn waived_findings(&self, id: &NodeId) -> impl Iterator<Item = (&Waiver, &Finding)> {
        let applies = move |waiver: &&Waiver| {
            (waiver.is_inherited || waiver.node == *id) && !self.is_required_command(id)
        };
        self.plan
            .waivers
            .iter()
            .filter(applies)
            .filter_map(|waiver| Some((waiver, waiver.finding.as_ref()?)))
    }

    /// The waivers of what the child for `unit` has found.
    pub(crate) fn waivers_for(&self, unit: &UnitId) -> Vec<Waiver> {
        let is_its_own = |waiver: &&Waiver| {
            waiver.finding.as_ref().is_some_and(|found| found.unit.as_ref() == Some(unit))
        };
        // The child numbers its own findings.
        let inherited = |waiver: &Waiver| Waiver {
            finding: waiver.finding.clone().map(|found| Finding { id: None, unit: None, ..found }),
            is_inherited: true,
            ..waiver.clone()
        };
        self.plan.waivers.iter().filter(is_its_own).map(inherited).collect()
    }

    /// What a reviewer is told of its findings that are waived.
    pub(crate) fn waiver_note(&self) -> Option<String> {
        let line = |(waiver, found): (&Waiver, &Finding)| {
            format!("\n- {}: {} (their reason: {})", found.place, found.summary, waiver.reason)
        };
        let lines: String = self.waived_findings(self.current()).map(line).collect();
        if lines.is_empty() || self.node().output() != Some(&Output::Findings) {
            return None;
        }
        Some(format!(
            "A person has overruled these findings, so they no longer block the work:{lines}"
        ))
    }

    /// Applies the plan's waivers to the findings that came with a checkpoint.
    pub(crate) fn mark_waived_findings(&mut self) {
        for id in self.plan.graph.nodes.keys() {
            let is_waived = |found: &Finding| {
                self.waived_findings(id).any(|(_, waived)| match waived.id {
                    Some(_) => waived.id == found.id,
                    None => (&waived.place, &waived.summary) == (&found.place, &found.summary),
                })
            };
            let marked = |found: &Finding| Finding { is_waived: is_waived(found), ..found.clone() };
            let findings: Vec<_> = self.outputs.findings_of(id).iter().map(marked).collect();
            if !findings.is_empty() {
                self.outputs
                    .products
                    .insert(id.clone(), Arc::new(StructuredOutput::Findings(findings)));
            }
        }
    }

    pub(crate) fn record_overruling(&mut self, signal: &Signal) {
        let id = self.visit.node.clone();
        self.skips.remove(&id);
        let waived = |found: &Finding| Finding {
            is_waived: found.is_waived || found.is_blocking(),
            ..found.clone()
        };
        let findings: Vec<_> = self.outputs.findings_of(&id).iter().map(waived).collect();
        if !findings.is_empty() {
            self.outputs.products.insert(id, Arc::new(StructuredOutput::Findings(findings)));
        }
        self.record_signal(signal);
    }
}

fn requires_command(graph: &Graph, id: &NodeId) -> bool {
    matches!(graph.nodes[id].kind, NodeKind::Command(_))
        && graph.accept.require.iter().any(|required| required.node == *id)
}

const REQUIRED_COMMAND: &str = "acceptance requires that command, and no one can overrule it";
const NO_REVIEW: &str = "it is no review";
