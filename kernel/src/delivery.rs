//! Delivery, as a part of a plan. A run that is accepted spawns one more child, which makes the
//! commit, runs the required checks on a clean copy of it, and pushes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Acceptance, Budget, Cap, Each, Ending, GitId, Glob, Graph, Join, Node, NodeId, NodeKind, Plan,
    PlanError, Remote, Requirement, Signal, Spawn, Template, Timestamp, Unit,
};

/// The variables that hold a forge's token. No agent or check of a run that delivers gets them.
pub const FORGE_TOKENS: [&str; 2] = ["GITHUB_TOKEN", "GH_TOKEN"];
/// The node that is added to a graph which delivers.
pub(crate) const DELIVER: &str = "(deliver)";
/// The first node of the child that does it.
pub(crate) const COMMIT: &str = "(commit)";
/// How often a merge is made and checked anew, because others have pushed to its target.
const MERGE_TRIES: u32 = 10;
const GIT_BOUND: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryMode {
    Branch,
    Pr,
    Merge,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub mode: DeliveryMode,
    /// Where the push goes. Its ref is the target.
    pub remote: Remote,
    /// Other URLs of the same repository, by which its forge can be recognised: the one that
    /// `insteadOf` rewrote, and the one behind an ssh alias.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_as: Vec<Remote>,
    /// The newest commit under the run's base that the target had when the run began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<GitId>,
    /// `hex/RUN` by default.
    pub branch: Option<String>,
    /// The deliveries whose work the run began with.
    #[serde(default)]
    pub builds_on: Vec<Delivered>,
    /// Files that only the commit has, by their paths in the project.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
}

/// All that the child which delivers has to know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Shipment")]
pub struct DeliverySpec {
    pub delivery: Delivery,
    pub branch: String,
    pub title: String,
    pub commit_message: String,
    /// Of the pull request, in Markdown.
    pub body: String,
    /// The artefacts, by their paths in the repository.
    pub left_out: Vec<String>,
    /// A fixed time makes a repeat give the same commit.
    pub at: Timestamp,
    /// The commit that the run began at. Absent in what earlier releases stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<GitId>,
    /// The paths that the run's own work has changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// An older commit that the run has moved onto. Unless the target has it, it is someone else's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strayed_to: Option<GitId>,
    /// The graph's `protect`, for changes that only git's index has, and the files do not show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<Glob>,
    /// The names of the secrets that the run's attempts were given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Delivered {
    pub branch: String,
    /// The run's own work.
    pub commit: GitId,
    /// What was checked and pushed: that, or its merge with the target.
    pub tip: GitId,
    pub target: String,
    pub pull_request: Option<PullRequest>,
    pub merged: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub auto_merge: bool,
}

/// What a runner does at a forge. Each is safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ForgeTask {
    /// Its files become those of exactly the commit.
    Commit(Arc<DeliverySpec>),
    /// Its verdict is [`Signal::MOVED`] if the target is no longer the one that was merged.
    Publish(Arc<DeliverySpec>, Delivered),
    /// Only looks how far a `Publish` got that gave no answer, or failed.
    Confirm(Arc<DeliverySpec>, Delivered),
    /// `marker` tells it from the issue's other comments.
    Comment { remote: Remote, issue: u64, marker: String, body: String },
}

impl Delivery {
    pub fn new(mode: DeliveryMode, remote: Remote) -> Self {
        Self {
            mode,
            remote,
            known_as: Vec::new(),
            published: None,
            branch: None,
            builds_on: Vec::new(),
            files: BTreeMap::new(),
        }
    }

    /// Every URL by which the repository is known, that of the push first.
    pub fn urls(&self) -> impl Iterator<Item = &Remote> {
        [&self.remote].into_iter().chain(&self.known_as)
    }
}

impl ForgeTask {
    pub const LOGINS: [&str; 3] = [Remote::CREDENTIALS, FORGE_TOKENS[0], FORGE_TOKENS[1]];

    pub fn remote(&self) -> &Remote {
        match self {
            Self::Commit(delivery_spec)
            | Self::Publish(delivery_spec, _)
            | Self::Confirm(delivery_spec, _) => &delivery_spec.delivery.remote,
            Self::Comment { remote, .. } => remote,
        }
    }
}

impl std::fmt::Display for Delivered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.pull_request {
            _ if self.merged => write!(f, "merged into {} as {:.12}", self.target, self.tip),
            Some(PullRequest { url, auto_merge: true, .. }) => {
                write!(f, "{url}, which merges once its branch's rules are met")
            }
            Some(PullRequest { url, .. }) => f.write_str(url),
            None => write!(f, "the branch {}, at {:.12}", self.branch, self.tip),
        }
    }
}

impl Plan {
    /// Has the run deliver its work once that is accepted. If it drives stories, each of those does.
    pub fn deliver(&mut self, delivery: Delivery) -> Result<(), PlanError> {
        if let Some(token) =
            self.secret_names().into_iter().find(|name| ForgeTask::LOGINS.contains(&name.as_str()))
        {
            let why = format!(
                "`sandbox.secrets` names {token}, and no attempt of a run that delivers may hold the forge's token; give it one that only reads, under another name"
            );
            return Err(PlanError::Invalid(why));
        }
        let mut added = Vec::new();
        let drive = self
            .graph
            .spawns()
            .next()
            .filter(|_| !self.stories.is_empty())
            .map(|(_, spawn)| spawn.clone());
        match drive {
            Some(drive) => {
                for (name, graph) in
                    self.graphs.iter_mut().filter(|(name, _)| drive.graph_names().contains(name))
                {
                    added.push(Arc::make_mut(graph).add_delivery(name, delivery.mode)?);
                }
            }
            None => added.push(self.graph.add_delivery("the run", delivery.mode)?),
        }
        self.graphs.extend(added);
        self.delivery = Some(Box::new(delivery));
        Ok(())
    }

    /// All that `sandbox.secrets` names for any node of the family.
    pub fn secret_names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for plan in self.family() {
            for id in plan.graph.nodes.keys() {
                names.extend(plan.sandbox_of(id).secrets().iter().cloned());
            }
        }
        names
    }

    /// A plan that runs only the required checks, on the files as they are. Absent if there are none.
    pub fn baseline(&self) -> Option<Self> {
        let graph = self.graph.with_nodes("baseline", self.graph.required_checks().collect());
        (graph.nodes.len() > 1).then(|| Self {
            sandbox: self.sandbox.clone(),
            harness: self.harness.clone(),
            is_kept_from_forge: true,
            ..Self::of(graph)
        })
    }
}

impl Graph {
    /// Whether `id` is a command node whose `passed` acceptance needs.
    pub(crate) fn is_required_check(&self, id: &NodeId) -> bool {
        let needs_it = |required: &Requirement| {
            required.node == *id && required.signal.as_str() == Signal::PASSED
        };
        matches!(self.nodes[id].kind, NodeKind::Command(_))
            && self.accept.require.iter().any(needs_it)
    }

    /// In the order in which they are met.
    fn required_checks(&self) -> impl Iterator<Item = (NodeId, Node)> {
        let checks = self.in_order().into_iter().filter(|id| self.is_required_check(id));
        checks.map(|id| {
            (
                id.clone(),
                Node {
                    sandbox: self.nodes[id].sandbox.clone(),
                    ..Node::of(self.nodes[id].kind.clone())
                },
            )
        })
    }

    /// A graph that goes through `nodes` in a row, with this one's bound on each attempt.
    pub(crate) fn with_nodes(&self, name: &str, mut nodes: Vec<(NodeId, Node)>) -> Self {
        nodes.push(("(end)".into(), Node::of(NodeKind::Terminal(Ending::Succeeded))));
        for next in 1..nodes.len() {
            let (id, node) = (nodes[next].0.clone(), &mut nodes[next - 1].1);
            let signal = if matches!(node.kind, NodeKind::Command(_)) {
                Signal::PASSED
            } else {
                Signal::DONE
            };
            node.on.insert(signal.into(), id);
            node.visits = MERGE_TRIES;
        }
        let budget = Budget {
            elapsed: None,
            attempt: self.budget.attempt.max(GIT_BOUND),
            output_tokens: None,
            idle: None,
            spend: Cap::default(),
        };
        let (name, entry) = (name.to_owned(), nodes[0].0.clone());
        Self {
            name,
            entry,
            nodes: nodes.into_iter().collect(),
            budget,
            accept: Acceptance::default(),
            protect: Vec::new(),
        }
    }

    /// Returns the graph of the child that delivers, with its name.
    fn add_delivery(
        &mut self,
        own_name: &str,
        mode: DeliveryMode,
    ) -> Result<(String, Arc<Self>), PlanError> {
        if mode == DeliveryMode::Merge && self.required_checks().next().is_none() {
            return Err(PlanError::Invalid(format!(
                "`{}` requires no check, so nothing could try its merge; add a command node's `passed` to its `accept.require`, or give `--deliver pr`",
                self.name
            )));
        }
        let (commit, mut publish) = (NodeId::from(COMMIT), Node::of(NodeKind::Publish));
        publish.on.insert(Signal::MOVED.into(), commit.clone());
        let steps = [(commit, Node::of(NodeKind::Commit))]
            .into_iter()
            .chain(self.required_checks())
            .chain([("(publish)".into(), publish)]);
        let (child, name) =
            (self.with_nodes("delivery", steps.collect()), format!("(delivery of {own_name})"));
        let each = Each::List(vec![Unit::new("delivery", String::new())]);
        let spawn = Spawn {
            graph: name.clone(),
            graphs: Vec::new(),
            each,
            prompt: Template::default(),
            join: Join::All,
            merge: false,
            max: 1,
        };
        self.nodes.insert(DELIVER.into(), Node::of(NodeKind::Spawn(spawn)));
        Ok((name, Arc::new(child)))
    }
}
