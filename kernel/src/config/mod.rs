//! Workers, roles and checks, merged from layers of config.

mod cloud;
mod mcp;
mod prices;
mod provider;
mod worker;

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::cloud::Cloud;
pub(crate) use self::mcp::mcp_problems;
pub use self::mcp::{McpServer, McpServers};
use self::prices::{PricesFile, PricesSetting};
pub use self::provider::Provider;
pub use self::worker::{Capture, Profile, Worker, WorkerKind};
use crate::schema::{SwitchOr, Word, worker_means_role};
use crate::source::{Problem, or_empty};
use crate::{
    Context, DeliveryStyle, Forges, Glob, Graph, NodeId, Override, Prices, Sandbox, Signal, Source,
    SourceError, Template, TrustRules, text,
};

/// The merged layers.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub workers: BTreeMap<String, Worker>,
    pub checks: BTreeMap<String, Vec<String>>,
    roles: BTreeMap<String, RoleSettings>,
    pub(crate) default_role: Option<String>,
    pub(crate) default_context: Context,
    pub sandbox: Sandbox,
    budget: Vec<Override>,
    graph_budgets: BTreeMap<String, Vec<Override>>,
    answers: BTreeMap<String, BTreeMap<NodeId, Signal>>,
    pub(crate) trust: Option<TrustRules>,
    pub(crate) prices: Option<Prices>,
    /// A folder, relative to the project.
    pub harness: Option<String>,
    pub(crate) protect: Vec<Glob>,
    pub(crate) knowledge: Vec<String>,
    pub backlog: Backlog,
    /// Agents' questions wait for an answer, even where nobody attends the run.
    pub questions: bool,
    /// Reviewers' checks may run outside a container. Only the user's own layer can allow that.
    pub unconfined_checks: bool,
    /// Only those of the user's own layer may be given a token.
    pub forges: Forges,
    pub delivery: DeliveryStyle,
    /// For checking a graph apart from any project: a check that no layer declares counts as one that a project will.
    pub takes_any_check: bool,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backlog {
    /// Open issues of origin with this label are stories too.
    pub label: Option<String>,
    /// For stories that name none, in place of `story`.
    pub graph: Option<String>,
    /// A folder of the project. Each story's spec and walkthrough are delivered into it.
    pub documents: Option<String>,
}

/// A worker with all that a role adds to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Role {
    /// Carries the role's model, if it has one.
    pub worker: Worker,
    pub effort: Option<String>,
    pub read_only: bool,
    pub preamble: Template,
    pub sandbox: Sandbox,
    /// In tokens, in place of what the agent's CLI says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_limit: Option<NonZeroU64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: McpServers,
}

/// By the names that a graph uses.
pub type Roles = BTreeMap<String, Role>;

#[derive(Deserialize, Default, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "hexfleet config")]
pub(crate) struct Layer {
    #[serde(deserialize_with = "or_empty")]
    workers: BTreeMap<String, Option<Worker>>,
    #[serde(deserialize_with = "or_empty")]
    roles: BTreeMap<String, Option<RoleSettings>>,
    #[serde(deserialize_with = "or_empty")]
    #[schemars(with = "BTreeMap<String, Vec<Word>>")]
    checks: BTreeMap<String, Option<Vec<String>>>,
    #[serde(deserialize_with = "or_empty")]
    defaults: Defaults,
    #[serde(deserialize_with = "or_empty")]
    sandbox: Sandbox,
    /// Bounds that replace those of every graph, with the keys of `--budget`.
    #[serde(deserialize_with = "or_empty")]
    budget: Bounds,
    /// Settings for one graph, by the `name` in it.
    #[serde(deserialize_with = "or_empty")]
    graphs: BTreeMap<String, Option<GraphSettings>>,
    /// A folder that is laid into each attempt's HOME. An empty text means none.
    harness: Option<String>,
    /// Turns the trust ledger on, with these numbers.
    #[schemars(with = "Option<SwitchOr<TrustRules>>")]
    trust: Option<TrustSetting>,
    /// Models' prices, or `built-in`. With either, estimates of cost count against budgets.
    #[schemars(with = "Option<PricesFile>")]
    prices: Option<PricesSetting>,
    /// Files that no attempt of any graph may change. Layers add up.
    #[serde(deserialize_with = "or_empty")]
    protect: Vec<Glob>,
    /// The folders of the project's decision records and patterns.
    knowledge: Option<Vec<String>>,
    /// Have agents' questions wait for an answer, as `--questions` does.
    questions: Option<bool>,
    /// Let reviewers' checks run outside a container. It counts only in your own config.
    unconfined_checks: Option<bool>,
    #[serde(deserialize_with = "or_empty")]
    backlog: Backlog,
    /// The hosts that your tokens go to, each with its port if it has one. It counts only in your own config.
    #[serde(deserialize_with = "or_empty")]
    forges: Forges,
    /// How branches, commits and pull requests look.
    #[serde(deserialize_with = "or_empty")]
    delivery: DeliveryStyle,
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct GraphSettings {
    #[serde(deserialize_with = "or_empty")]
    budget: Bounds,
    /// The outcomes that its human nodes take without asking.
    #[serde(deserialize_with = "or_empty")]
    answers: BTreeMap<NodeId, Signal>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct TrustSetting(Option<TrustRules>);

impl TryFrom<Value> for TrustSetting {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let rules = match written {
            Value::Bool(true) => Some(TrustRules::default()),
            Value::Bool(false) => None,
            Value::String(word) => {
                return Err(format!("`trust` takes true, false or its numbers, and not {word:?}"));
            }
            numbers => Some(
                serde_json::from_value(numbers).map_err(|error| format!("in `trust`, {error}"))?,
            ),
        };
        rules.as_ref().and_then(TrustRules::problem).map_or(Ok(Self(rules)), Err)
    }
}

#[derive(Deserialize, Default, JsonSchema)]
struct Bounds(#[schemars(with = "BTreeMap<String, Word>")] BTreeMap<String, String>);

#[derive(Deserialize, Default, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(transform = worker_means_role)]
struct Defaults {
    #[serde(alias = "worker")]
    role: Option<String>,
    context: Option<Context>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct RoleSettings {
    worker: Option<String>,
    #[schemars(with = "Option<Word>")]
    model: Option<String>,
    effort: Option<String>,
    read_only: Option<bool>,
    /// The preamble. It replaces that of lower layers, with their appends.
    prompt: Option<String>,
    /// Added to the preamble.
    prompt_append: Option<String>,
    /// How many tokens its model's context holds, if its CLI does not say.
    context_limit: Option<NonZeroU64>,
    #[serde(deserialize_with = "or_empty")]
    sandbox: Sandbox,
    /// The MCP servers that its agent gets, by name.
    #[serde(deserialize_with = "or_empty")]
    mcp: McpServers,
}

impl Config {
    /// Merges `layers`, lowest first.
    pub fn merge<'a>(layers: impl IntoIterator<Item = &'a Source>) -> Result<Self, SourceError> {
        let mut config = Self::default();
        for source in layers.into_iter().map(Source::with_dashes_quoted) {
            let layer: Layer = source.parse()?.unwrap_or_default();
            let problems = layer.problems();
            if !problems.is_empty() {
                return Err(source.error(&problems));
            }
            config.overlay(layer);
        }
        Ok(config)
    }

    fn overlay(&mut self, layer: Layer) {
        // An entry whose body is commented out is empty, and an error only for a graph that uses it.
        self.workers.extend(
            layer.workers.into_iter().map(|(name, worker)| (name, worker.unwrap_or_default())),
        );
        self.checks
            .extend(layer.checks.into_iter().map(|(name, argv)| (name, argv.unwrap_or_default())));
        for (name, settings) in layer.roles {
            self.roles.entry(name).or_default().overlay(settings.unwrap_or_default());
        }
        self.default_role = layer.defaults.role.or(self.default_role.take());
        self.default_context = layer.defaults.context.unwrap_or(self.default_context);
        self.sandbox.overlay(&layer.sandbox);
        self.budget.extend(layer.budget.overrides());
        for (name, settings) in layer.graphs {
            let GraphSettings { budget, answers } = settings.unwrap_or_default();
            self.graph_budgets.entry(name.clone()).or_default().extend(budget.overrides());
            self.answers.entry(name).or_default().extend(answers);
        }
        self.protect.extend(layer.protect);
        self.forges.extend(layer.forges);
        self.delivery.overlay(layer.delivery);
        if let Some(PricesSetting(prices)) = layer.prices {
            self.prices.get_or_insert_default().0.extend(prices.0);
        }
        self.questions = layer.questions.unwrap_or(self.questions);
        self.unconfined_checks = layer.unconfined_checks.unwrap_or(self.unconfined_checks);
        self.backlog.documents = layer
            .backlog
            .documents
            .or(self.backlog.documents.take())
            .filter(|folder| !folder.is_empty());
        self.knowledge = layer.knowledge.unwrap_or(std::mem::take(&mut self.knowledge));
        self.backlog.label = layer.backlog.label.or(self.backlog.label.take());
        self.backlog.graph = layer.backlog.graph.or(self.backlog.graph.take());
        self.trust = layer.trust.map_or(self.trust, |setting| setting.0);
        self.harness = layer.harness.or(self.harness.take()).filter(|folder| !folder.is_empty());
    }

    /// Applies answers and bounds.
    pub(crate) fn adjust(&self, graph: &mut Graph) -> Result<(), String> {
        for (node, outcome) in self.answers.get(&graph.name).into_iter().flatten() {
            graph.answer(node, outcome)?;
        }
        self.adjust_bounds(graph)
    }

    /// A bound for every graph may name a node that this one lacks.
    pub(crate) fn adjust_bounds(&self, graph: &mut Graph) -> Result<(), String> {
        let mut general = self.budget.clone();
        general.retain(|one| one.node().is_none_or(|node| graph.nodes.contains_key(node)));
        graph.override_bounds(&general)?;
        graph.override_bounds(self.graph_budgets.get(&graph.name).map_or(&[], Vec::as_slice))
    }

    pub fn role_names(&self) -> impl Iterator<Item = &str> {
        self.roles.keys().map(String::as_str)
    }

    /// The name that config gives as the `worker` of `role`.
    pub fn worker_name_of(&self, role: &str) -> Option<&str> {
        self.roles.get(role)?.worker.as_deref()
    }

    /// A role hides a worker of the same name, unless it binds no worker itself.
    pub fn role(&self, name: &str) -> Option<Role> {
        let bound = self.roles.get(name).and_then(|settings| {
            let worker = self.workers.get(settings.worker.as_ref()?)?;
            Some(settings.bind(worker))
        });
        bound.or_else(|| Some(Role { worker: self.workers.get(name)?.clone(), ..Role::default() }))
    }

    /// What to do about a `name` for which [`Self::role`] finds nothing.
    pub fn unknown_role_help(&self, name: &str) -> String {
        let workers = self.workers.keys().map(String::as_str);
        match self.roles.get(name).map(|settings| &settings.worker) {
            Some(None) => format!("set `roles.{name}.worker` in .hex/config.yaml"),
            Some(Some(worker)) => format!(
                "`roles.{name}.worker` names `{worker}`, which is not a worker; {}",
                text::suggestion(worker, workers).unwrap_or_default()
            ),
            None => text::suggestion(name, self.role_names().chain(workers))
                .unwrap_or_else(|| "declare it in .hex/config.yaml".to_owned()),
        }
    }
}

impl Layer {
    fn problems(&self) -> Vec<Problem> {
        let mut problems = self.sandbox.problems(&[]);
        for (name, worker) in &self.workers {
            problems.extend(worker.iter().flat_map(|worker| worker.problems(&["workers", name])));
        }
        for (name, role) in &self.roles {
            problems.extend(role.iter().flat_map(|role| mcp_problems(&role.mcp, &["roles", name])));
            problems.extend(role.iter().flat_map(|role| role.sandbox.problems(&["roles", name])));
        }
        problems.extend(self.budget.problems(&[]));
        for (host, forge) in &self.forges {
            problems.extend(forge.problem(host).map(|why| Problem::at(&["forges", host], why)));
        }
        problems
            .extend(self.delivery.problem().map(|(key, why)| Problem::at(&["delivery", key], why)));
        let is_outside =
            |folder: &&String| !folder.is_empty() && !crate::sandbox::stays_inside(folder);
        if let Some(folder) = self.backlog.documents.as_ref().filter(is_outside) {
            let problem = Problem::at(
                &["backlog", "documents"],
                format!("{folder:?} is not a folder inside the project"),
            );
            problems.push(problem.help("name one such as docs/stories"));
        }
        for (name, graph) in &self.graphs {
            problems
                .extend(graph.iter().flat_map(|graph| graph.budget.problems(&["graphs", name])));
        }
        problems
    }
}

impl Bounds {
    fn overrides(&self) -> impl Iterator<Item = Override> {
        self.0.iter().filter_map(|(key, value)| Override::parse(key, value).ok())
    }

    fn problems(&self, owner: &[&str]) -> Vec<Problem> {
        let wrong = |(key, value): (&String, &String)| {
            let why = Override::parse(key, value).err()?;
            Some(Problem::at(&[owner, &["budget", key]].concat(), why))
        };
        self.0.iter().filter_map(wrong).collect()
    }
}

impl RoleSettings {
    /// Leaves the whole preamble in `prompt`.
    fn overlay(&mut self, higher: Self) {
        self.worker = higher.worker.or(self.worker.take());
        self.model = higher.model.or(self.model.take());
        self.effort = higher.effort.or(self.effort.take());
        self.read_only = higher.read_only.or(self.read_only);
        self.context_limit = higher.context_limit.or(self.context_limit);
        self.sandbox.overlay(&higher.sandbox);
        self.mcp.extend(higher.mcp);

        let parts = [higher.prompt.or(self.prompt.take()), higher.prompt_append];
        let parts = parts.iter().flatten().map(|part| part.trim_end()).filter(|p| !p.is_empty());
        self.prompt = Some(parts.collect::<Vec<_>>().join("\n\n"));
    }

    fn bind(&self, worker: &Worker) -> Role {
        Role {
            worker: Worker { model: self.model.clone().or(worker.model.clone()), ..worker.clone() },
            effort: self.effort.clone(),
            read_only: self.read_only.unwrap_or(false),
            preamble: self.prompt.clone().unwrap_or_default().into(),
            sandbox: self.sandbox.clone(),
            context_limit: self.context_limit,
            mcp: self.mcp.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(layers: &[&str]) -> Result<Config, SourceError> {
        Config::merge(&layers.iter().map(|text| Source::new("c.yaml", *text)).collect::<Vec<_>>())
    }

    const BASE: &str = "
workers: { w: { kind: claude, model: small } }
roles: { r: { worker: w, prompt: \"base \\n\", prompt_append: one, read_only: true } }";

    #[test]
    fn appends_accumulate_until_a_prompt_replaces_them() {
        let preamble = |top| merged(&[BASE, top]).unwrap().role("r").unwrap().preamble;
        assert_eq!(preamble("roles: { r: { prompt_append: two } }").as_str(), "base\n\none\n\ntwo");
        assert_eq!(preamble("roles: { r: { prompt: new } }").as_str(), "new");
    }

    #[test]
    fn roles_merge_by_key_and_workers_are_replaced_whole() {
        let config =
            merged(&[BASE, "{ workers: { w: { kind: codex } }, roles: { r: { effort: high } } }"]);
        let role = config.unwrap().role("r").unwrap();
        assert_eq!(role.worker, Worker { kind: WorkerKind::Codex, ..Worker::default() });
        assert_eq!((role.read_only, role.effort.as_deref()), (true, Some("high")));
    }

    #[test]
    fn a_layer_or_a_section_may_be_empty() {
        for empty in [
            "",
            "# nothing\n",
            "---\n",
            "{checks: {lint: , cat: [cat, -]}, workers: {u: , v: {kind: , command: }}}",
            "checks:\n  # test: [make]\nroles:\n  r:\ndefaults:\n",
        ] {
            assert!(merged(&[BASE, empty]).unwrap().role("r").is_some(), "{empty:?}");
        }
    }

    #[test]
    fn wrong_prices_and_workers_are_refused_with_the_remedy() {
        for (layer, said) in [
            ("prices: builtin", "takes `built-in` or models"),
            ("prices: {m: {input: 1}}", "in `prices.m`, missing field `output`"),
            ("prices: {m: {input: -1, output: 1}}", "-1 is no price"),
            ("workers: {w: {kind: acp, state: ['~/']}}", "not a path under HOME"),
            ("workers: {w: {kind: acp, command: [a, '{prompt}']}}", "through the protocol"),
            ("workers: {w: {kind: acp, state: [/etc]}}", "not a path under HOME"),
            ("workers: {w: {kind: claude, state: [.claude]}}", "only a worker of `kind: acp`"),
            ("workers: {w: {kind: acp, credentials: [KEY=value]}}", "give no value"),
        ] {
            let error = merged(&[layer]).unwrap_err().to_string();
            assert!(error.contains(said), "{layer}: {error}");
        }
    }

    #[test]
    fn a_misspelt_key_is_shown_in_place() {
        let error = merged(&["defaults:\n  contxet: fresh\n"]).unwrap_err();
        insta::assert_snapshot!(error, @r"
        c.yaml:2:3: unknown key `contxet`
            2 |   contxet: fresh
              |   ^
          help: did you mean `context`?
        ");
    }
}
