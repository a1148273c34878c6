//! All that is frozen before a run's first attempt. Resolving it is a pure function of texts.

mod builtin;
mod contribution;
mod equipment;
mod purpose;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::builtin::DrivenStory;
pub use self::contribution::{Comparison, Contribution};
pub use self::purpose::Purpose;
pub use self::settings::Provenance;
use crate::graph::template::{Part, Token};
use crate::source::Problem;
pub use crate::source::{MAX_SOURCE_BYTES, Source, SourceError};
use crate::{
    Agent, BlobId, CacheRules, Carried, Command, Config, Delivery, DeliverySpec, Files, Forges,
    Graph, NodeId, NodeKind, Override, Prices, Repair, Role, Roles, Sandbox, Signal, Spawn, Story,
    TrustRules, Unit, UnitId, text,
};

pub const MAX_PROMPT_BYTES: usize = 4 * 1024 * 1024;
const MAX_GRAPHS: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub graph: Graph,
    /// The roles that the graph names. If it spawns, all roles, since a unit may name any.
    pub roles: Roles,
    /// Config's own `sandbox:`, which roles and nodes refine.
    pub sandbox: Sandbox,
    pub prompt: Option<String>,
    /// The graphs that descendants may run, by the names that `spawn` gives them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub graphs: BTreeMap<String, Arc<Graph>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness: Option<Harness>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<TrustRules>,
    /// Present if config has `prices`, and estimates then count against budgets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prices: Option<Prices>,
    /// The folders that `{{hexfleet.knowledge}}` names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knowledge: Vec<String>,
    /// The files in which the user had uncommitted changes when the run began, if a prompt names those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncommitted: Vec<String>,
    /// What the retros of earlier sprints have taught, if a prompt gives that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lessons: Option<String>,
    /// In the child that delivers: the reviewers' checks that its commit must pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counterexamples: Vec<crate::Counterexample>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Box<Delivery>>,
    /// Present in the child that delivers.
    #[serde(rename = "shipment", default, skip_serializing_if = "Option::is_none")]
    pub delivery_spec: Option<Arc<DeliverySpec>>,
    /// The story that the run works on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub story: Option<Arc<Story>>,
    /// The stories that the run drives. Each is a unit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stories: BTreeMap<UnitId, Arc<Story>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried: Option<Arc<Carried>>,
    /// It repeats a part of a run that may deliver, so no attempt gets a forge's token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_kept_from_forge: bool,
    /// Someone can answer its agents' questions, so those wait. Otherwise one fails the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waits_for_answers: bool,
    /// A person takes a last look before the work is delivered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_approval: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waivers: Vec<crate::Waiver>,
    /// Absent in what earlier releases stored, and in a plan that no config went into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    #[serde(default, skip_serializing_if = "CacheRules::is_default")]
    pub cache: CacheRules,
    /// In a child: the files that its family began with, if some sandbox needs those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_files: Option<Files>,
    /// The hosts that its owner has named for their own tokens. They are never another person's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub forges: Forges,
    /// Before anything else, a runner finds out whether the delivery's logins will do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checks_access: bool,
    /// Present in a child that repairs a pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Arc<Repair>>,
    /// What lists, its commit and its pull request call it, in place of its prompt's first line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The number of an issue that its delivery closes, though it drives no story.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closes: Option<u64>,
    /// The pull request or the branch that its family was started on, if that has a target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contribution: Option<Arc<Contribution>>,
    /// In a clone: the branch to compare the cloned commit with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compared_with: Option<String>,
}

/// The files that each attempt finds in its HOME.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Harness {
    /// A tar of the files.
    pub archive: BlobId,
    /// Where they came from, ending in `/`, if that is inside the project.
    pub folder: Option<String>,
}

impl Harness {
    pub const MAX_FILES: usize = 1000;
    pub const MAX_BYTES: u64 = 16 << 20;
}

/// Why a plan cannot be run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("node `{0}` uses {{{{prompt}}}}, and none was given")]
    MissingPrompt(NodeId),
    #[error("the prompt is larger than 4 MiB: put the text in a file, and name that in the prompt")]
    PromptTooLarge,
    #[error(
        "`{graph}` requires no check, so nothing could try its merge; add a command node's `passed` to its `accept.require`"
    )]
    UncheckedMerge { graph: String },
    #[error("only a pull request can be followed")]
    NothingToFollow,
    #[error(
        "its commit is on no branch or tag, as with a pull request from a fork, so the run gets no login and cannot deliver. Give `--deliver none`, and `hexfleet fetch` its work; or push the commit to a branch once you have read it"
    )]
    DeliveryFromOutside,
    #[error("{0}")]
    Invalid(String),
}

impl Plan {
    /// A plan of `graph`, with no roles or prompt.
    pub fn of(graph: Graph) -> Self {
        Self {
            graph,
            roles: Roles::new(),
            sandbox: Sandbox::default(),
            prompt: None,
            graphs: BTreeMap::new(),
            harness: None,
            trust: None,
            prices: None,
            knowledge: Vec::new(),
            uncommitted: Vec::new(),
            lessons: None,
            counterexamples: Vec::new(),
            delivery: None,
            delivery_spec: None,
            story: None,
            stories: BTreeMap::new(),
            carried: None,
            is_kept_from_forge: false,
            waits_for_answers: false,
            needs_approval: false,
            waivers: Vec::new(),
            provenance: None,
            cache: CacheRules::default(),
            first_files: None,
            forges: Forges::new(),
            checks_access: false,
            repair: None,
            title: None,
            closes: None,
            contribution: None,
            compared_with: None,
        }
    }

    /// Resolves and validates a `graph` that spawns no other. The plan has no prompt yet.
    pub fn resolve(graph: &Source, config: &Config) -> Result<Self, SourceError> {
        Self::resolve_family(graph, config, |name| Err(format!("no graph is called `{name}`")))
    }

    /// The same for any graph. `find` gives the text of one that a `spawn` names, or says why not.
    pub fn resolve_family(
        graph: &Source,
        config: &Config,
        find: impl Fn(&str) -> Result<Source, String>,
    ) -> Result<Self, SourceError> {
        Self::resolve_alone(graph, config)?.with_descendants(graph, config, find)
    }

    /// Adds every graph that this plan's descendants may run. `root` is the text of its own.
    fn with_descendants(
        self,
        root: &Source,
        config: &Config,
        find: impl Fn(&str) -> Result<Source, String>,
    ) -> Result<Self, SourceError> {
        let mut plan = self;
        let mut pending = vec![(root.clone(), Arc::new(plan.graph.clone()))];
        while let Some((source, parent)) = pending.pop() {
            for (id, spawn) in parent.spawns() {
                let wrong = |why| {
                    source.error(&[Problem::at(
                        &["nodes", id.as_str(), "spawn", "graph"],
                        format!("node `{id}` cannot spawn: {why}"),
                    )])
                };
                for name in spawn.graph_names() {
                    if plan.graphs.len() > MAX_GRAPHS {
                        return Err(wrong(format!("a family may use up to {MAX_GRAPHS} graphs")));
                    } else if !plan.graphs.contains_key(name) {
                        let source = find(name).map_err(wrong)?;
                        let child = Arc::new(Self::resolve_alone(&source, config)?.graph);
                        plan.graphs.insert(name.clone(), Arc::clone(&child));
                        pending.push((source, child));
                    }
                }
            }
        }
        if !plan.graphs.is_empty() {
            let names = config.role_names().chain(config.workers.keys().map(String::as_str));
            plan.roles.extend(names.filter_map(|name| Some((name.to_owned(), config.role(name)?))));
        }
        match plan.family_problem() {
            Some(problem) => Err(root.error(&[problem])),
            None => Ok(plan),
        }
    }

    fn resolve_alone(source: &Source, config: &Config) -> Result<Self, SourceError> {
        let source = &source.with_dashes_quoted();
        Self::validated(Graph::lower(source, config)?, source, config)
    }

    /// The plan of `graph` alone, with the roles and settings that config gives it.
    fn validated(graph: Graph, source: &Source, config: &Config) -> Result<Self, SourceError> {
        let roles = graph
            .agents()
            .filter_map(|(_, agent)| Some((agent.role.clone(), config.role(&agent.role)?)))
            .collect();
        let plan = Self {
            roles,
            sandbox: config.sandbox.clone(),
            trust: config.trust,
            prices: config.prices.clone(),
            knowledge: config.knowledge.clone(),
            waits_for_answers: config.questions,
            provenance: Some(Provenance {
                protect: config.protect.clone(),
                ..Provenance::default()
            }),
            ..Self::of(graph)
        };
        match plan.problems(|role| config.unknown_role_help(role)).as_slice() {
            [] => Ok(plan),
            problems => Err(source.error(problems)),
        }
    }

    /// The plan of the child that works on `unit`.
    pub(crate) fn for_unit(&self, spawn: &Spawn, unit: &Unit) -> Result<Self, String> {
        let name = unit.graph.as_ref().unwrap_or(&spawn.graph);
        let graph =
            self.graphs.get(name).ok_or_else(|| format!("the plan lacks the graph `{name}`"));
        let mut graph = Graph::clone(graph?);
        if let Some(role) = &unit.role {
            if !self.roles.contains_key(role) {
                let help = text::suggestion(role, self.roles.keys().map(String::as_str));
                return Err(format!("`{role}` is no role or worker; {}", help.unwrap_or_default()));
            }
            graph.recast_first_role(role);
        }
        let own = graph.protect.clone();
        graph.protect.extend(self.graph.protect.iter().filter(|glob| !own.contains(glob)).cloned());
        let mut plan = Self { prompt: Some(unit.prompt.clone()), ..self.with_graph(graph) };
        if let Some(story) = self.stories.get(&unit.id) {
            plan.prompt = Some(story.text.clone());
            plan.story = Some(Arc::clone(story));
            plan.delivery.clone_from(&self.delivery);
            plan.delivery.iter_mut().for_each(|delivery| delivery.files.extend(story.done_file()));
        }
        Ok(plan)
    }

    fn with_graph(&self, graph: Graph) -> Self {
        let spawns = graph.spawns().next().is_some();
        Self {
            roles: self.roles.clone(),
            sandbox: self.sandbox.clone(),
            graphs: if spawns { self.graphs.clone() } else { BTreeMap::new() },
            harness: self.harness.clone(),
            trust: self.trust,
            prices: self.prices.clone(),
            knowledge: self.knowledge.clone(),
            uncommitted: self.uncommitted.clone(),
            lessons: self.lessons.clone(),
            waits_for_answers: self.waits_for_answers,
            needs_approval: self.needs_approval,
            provenance: self.provenance.clone(),
            forges: self.forges.clone(),
            contribution: self.contribution.clone(),
            ..Self::of(graph)
        }
    }

    /// This plan, and one like it for each graph that a descendant may run.
    pub fn family(&self) -> impl Iterator<Item = Self> {
        [self.clone()]
            .into_iter()
            .chain(self.graphs.values().map(|graph| self.with_graph(Graph::clone(graph))))
    }

    /// The roles that the family's graphs name.
    pub fn used_roles(&self) -> impl Iterator<Item = &Role> {
        self.used_role_names().filter_map(|name| self.roles.get(name))
    }

    pub fn used_role_names(&self) -> impl Iterator<Item = &String> {
        let graphs = [&self.graph].into_iter().chain(self.graphs.values().map(Arc::as_ref));
        graphs.flat_map(Graph::agents).map(|(_, agent)| &agent.role)
    }

    fn family_problem(&self) -> Option<Problem> {
        self.graph.spawns().find_map(|(id, spawn)| {
            let running =
                |name: &String| Unit { graph: Some(name.clone()), ..Unit::new("", String::new()) };
            let mut units =
                spawn.graph_names().into_iter().map(running).chain(spawn.listed().to_vec());
            let why = units.find_map(|unit| self.for_unit(spawn, &unit).err())?;
            let message = format!("node `{id}` cannot spawn: {why}");
            Some(Problem::at(&["nodes", id.as_str(), "spawn"], message))
        })
    }

    fn graphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        [&mut self.graph].into_iter().chain(self.graphs.values_mut().map(Arc::make_mut))
    }

    /// Bounds on the whole run are the root's, and cover its family. The others hold in every graph.
    pub fn override_bounds(&mut self, overrides: &[Override]) -> Result<(), String> {
        let is_in = |graph: &Graph, one: &Override| {
            one.node().is_some_and(|node| graph.nodes.contains_key(node))
        };
        let mut own = overrides.to_vec();
        own.retain(|one| {
            is_in(&self.graph, one) || !self.graphs.values().any(|graph| is_in(graph, one))
        });
        self.graph.override_bounds(&own)?;
        self.graphs_mut().skip(1).filter(|graph| !graph.is_delivery()).try_for_each(|graph| {
            let mut shared = overrides.to_vec();
            shared.retain(|one| is_in(graph, one) || one.holds_in_every_graph());
            graph.override_bounds(&shared)
        })
    }

    /// Has each human node that is called `node`, in any of its graphs, take `outcome` without asking.
    pub fn answer(&mut self, node: &NodeId, outcome: &Signal) -> Result<(), String> {
        let asks = |graph: &&mut Graph| {
            graph.nodes.get(node).is_some_and(|node| matches!(node.kind, NodeKind::Human(_)))
        };
        let answered: Vec<_> =
            self.graphs_mut().filter(asks).map(|graph| graph.answer(node, outcome)).collect();
        if answered.is_empty() {
            self.graph.answer(node, outcome)
        } else {
            answered.into_iter().collect()
        }
    }

    /// Whether it needs anything that came with families, of which older runners know nothing.
    pub fn needs_family_protocol(&self, node: &NodeId) -> bool {
        let node = &self.graph.nodes[node];
        self.harness.is_some()
            || self.trust.is_some()
            || node.output().is_some()
            || node.save.is_some()
            || self.delivery.is_some()
            || matches!(
                &node.kind,
                NodeKind::Agent(Agent { diff: true, .. } | Agent { stop_check: Some(_), .. })
                    | NodeKind::Command(Command { mutants: Some(_), .. })
            )
    }

    /// Whether the node's agent may ask, of which older runners know nothing.
    pub fn may_ask(&self, node: &NodeId) -> bool {
        self.graph.nodes[node].agent().is_some_and(|agent| agent.may_ask)
    }

    /// Whether some prompt of the family names the user's uncommitted files.
    pub fn shows_uncommitted(&self) -> bool {
        self.family().any(|plan| {
            plan.has_token(Token::Uncommitted) || plan.graph.agents().any(|(_, agent)| agent.diff)
        })
    }

    pub fn shows_lessons(&self) -> bool {
        self.family().any(|plan| plan.has_token(Token::Lessons))
    }

    pub(crate) fn has_token(&self, token: Token) -> bool {
        self.graph.nodes.keys().any(|node| self.uses(node, |part| part == Part::Token(token)))
    }

    /// Whether the node is given the run's prompt.
    pub fn shows_prompt_to(&self, node: &NodeId) -> bool {
        self.uses(node, |part| part == Part::Prompt)
    }

    /// The blobs that a run of this plan needs, if it starts from `files`.
    pub fn blobs<'a>(&'a self, files: Option<&'a Files>) -> impl Iterator<Item = &'a BlobId> {
        let carried = self.carried.as_ref().and_then(|carried| carried.start.as_ref());
        files
            .into_iter()
            .chain(carried)
            .chain(&self.first_files)
            .chain(self.target_files())
            .flat_map(Files::blobs)
            .chain(self.harness.as_ref().map(|harness| &harness.archive))
    }

    /// Whether a run may start from this plan, wherever it came from.
    pub fn check(&self) -> Result<(), PlanError> {
        if self.is_outside() && self.delivery.is_some() {
            return Err(PlanError::DeliveryFromOutside);
        }
        let problems = self.problems(|_| "declare it in .hex/config.yaml".to_owned());
        let of_trust =
            self.trust.as_ref().and_then(TrustRules::problem).map(|why| Problem::at(&[], why));
        if let Some(Problem { message, help, .. }) =
            problems.into_iter().next().or(of_trust).or_else(|| self.family_problem())
        {
            let help = help.map(|help| format!(": {help}")).unwrap_or_default();
            return Err(PlanError::Invalid(message + &help));
        }
        let needs_prompt = |id: &&NodeId| self.uses(id, |part| part == Part::Prompt);
        match &self.prompt {
            Some(prompt) if prompt.len() > MAX_PROMPT_BYTES => Err(PlanError::PromptTooLarge),
            None if let Some(id) = self.graph.nodes.keys().find(needs_prompt) => {
                Err(PlanError::MissingPrompt(id.clone()))
            }
            Some(_) | None => Ok(()),
        }
    }

    /// What people would call it.
    pub fn title(&self) -> Option<String> {
        if self.purpose() == Purpose::Drive {
            return Some(format!("Driving {}", text::some_of(self.stories.keys())));
        }
        let told = self.story.as_ref().map(|story| &story.title);
        let told = told.or(self.title.as_ref()).or(self.prompt.as_ref());
        told.map(|told| text::gist(&crate::Passage::unfenced(told)))
            .filter(|title| !title.is_empty())
    }

    pub fn role_of(&self, node: &NodeId) -> Option<&Role> {
        self.roles.get(&self.graph.nodes.get(node)?.agent()?.role)
    }

    /// Whether the node's prompt or its role's preamble holds `part`.
    pub(crate) fn uses(&self, node: &NodeId, is_it: impl Fn(Part<'_>) -> bool) -> bool {
        let preamble = self.role_of(node).map(|role| &role.preamble);
        self.graph.nodes[node].templates().chain(preamble.cloned()).any(|t| t.parts().any(&is_it))
    }

    fn problems(&self, unknown_role_help: impl Fn(&str) -> String) -> Vec<Problem> {
        let mut problems = self.graph.problems();
        problems.extend(self.sandbox.problems(&[]));
        for (id, agent) in self.graph.agents() {
            let name = &agent.role;
            let path = ["nodes", id.as_str(), "agent", "role"];
            let at = |what: &str| Problem::at(&path, format!("node `{id}` uses `{name}`, {what}"));
            let Some(role) = self.roles.get(name) else {
                problems.push(at("which is no role or worker").help(unknown_role_help(name)));
                continue;
            };
            if role.worker.program().is_none() {
                let help = if role.worker.kind.is_agent() {
                    "give the worker a `command` in config"
                } else {
                    "set its `command` or `kind`"
                };
                problems.push(at("whose worker has no program").help(help));
            }
            let wanted = if agent.output.is_some() { "output" } else { "a verdict" };
            // A judge that the run can do without must not keep such a worker from the whole graph.
            let is_optional =
                agent.read_only && self.graph.nodes[id].on.contains_key(Signal::UNKNOWN);
            let needs_verdict = !agent.outcomes.is_empty() && !is_optional;
            if (agent.output.is_some() || needs_verdict) && !role.worker.gives_a_message() {
                let problem = at(&format!("whose worker has no message to read {wanted} from"));
                problems.push(problem.help("add `result: text` to the worker"));
            }
            let whose = format!("the preamble of role `{name}`");
            self.graph.check_template(&role.preamble, &whose, &path, &mut problems);
            problems.extend(role.sandbox.problems(&path));
            problems.extend(self.equipment_problems(id, agent, role));
        }
        problems
    }
}
