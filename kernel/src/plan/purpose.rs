//! Reads what a stored plan is for. A plan has no field that says so, so this file knows the
//! names that mark the graphs which the kernel builds. Those names are a stored format.

use crate::{Graph, Node, NodeId, NodeKind, Plan};

/// The spawn node that is added to a graph which delivers.
pub(super) const DELIVER: &str = "(deliver)";
/// The spawn node at which a run follows its pull request. Its children are repairs.
pub(super) const FOLLOW: &str = "(follow)";
/// The terminal of a graph that the kernel builds from another graph's nodes.
pub(super) const END: &str = "(end)";
/// The check that is added before the graph of a unit which needs several others.
pub(super) const WAVE: &str = "(wave)";
pub(super) const BASELINE: &str = "baseline";

/// What a run is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Runs a graph on a prompt. It may deliver the result.
    Work,
    /// Spawns a child for each of [`Plan::stories`], and does no work itself.
    Drive,
    /// Works on [`Plan::story`], as a drive's child or as a follow-up to one.
    Story,
    /// Commits, checks and pushes its parent's work, as [`Plan::delivery_spec`] says.
    Delivery,
    /// Mends the pull request that its parent follows, as [`Plan::repair`] says.
    Repair,
    /// Clones a repository, for other runs to start from.
    Clone,
    /// Runs another plan's required checks on untouched files.
    Baseline,
}

impl Plan {
    pub fn purpose(&self) -> Purpose {
        if self.delivery_spec.is_some() {
            Purpose::Delivery
        } else if self.repair.is_some() {
            Purpose::Repair
        } else if !self.stories.is_empty() {
            Purpose::Drive
        } else if self.story.is_some() {
            Purpose::Story
        } else if self.graph.only_clones() {
            Purpose::Clone
        } else if self.graph.name == BASELINE && self.graph.nodes.contains_key(END) {
            Purpose::Baseline
        } else {
            Purpose::Work
        }
    }
}

impl Graph {
    /// A clone needs no files and is in no list, so no other work may hide in one.
    fn only_clones(&self) -> bool {
        let clones = |node: &Node| matches!(node.kind, NodeKind::Clone(_));
        self.nodes.get(&self.entry).is_some_and(clones)
            && self.nodes.iter().all(|(id, node)| *id == self.entry || node.is_terminal())
    }

    /// The nodes whose results go into a pull request. Stored plans and users' graphs that have no
    /// `pull_request` keep the meaning that these two names had when they were written.
    pub(crate) fn pull_request_nodes(&self) -> Vec<NodeId> {
        self.pull_request.clone().unwrap_or_else(|| vec!["walkthrough".into(), "spec".into()])
    }

    /// Whether it is the graph of a child that delivers.
    pub(super) fn is_delivery(&self) -> bool {
        self.nodes.get(&self.entry).is_some_and(|entry| entry.kind == NodeKind::Commit)
    }

    pub(crate) fn is_wave_check(&self, id: &NodeId) -> bool {
        id.as_str() == WAVE
    }

    /// The node that an accepted run enters to deliver its work.
    pub(crate) fn delivery_node(&self) -> Option<&NodeId> {
        self.nodes.get_key_value(DELIVER).map(|(id, _)| id)
    }

    pub(crate) fn follow_node(&self) -> Option<&NodeId> {
        self.nodes.get_key_value(FOLLOW).map(|(id, _)| id)
    }

    /// Whether `id` was added to the graph to deliver its work, or to follow that.
    pub(crate) fn is_after_acceptance(&self, id: &NodeId) -> bool {
        matches!(id.as_str(), DELIVER | FOLLOW)
    }
}
