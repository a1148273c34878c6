//! Turns a graph's text into a [`Graph`], taking defaults and checks from config.

use serde_json::Value;

use super::syntax::{AgentFile, CommandFile, Defaults, GraphFile, HumanFile, NodeFile, SpawnFile};
use super::{Agent, Budget, Command, Graph, Human, Node, NodeKind, Step};
use crate::source::{Problem, Words};
use crate::{Alias, Cap, Config, Each, NodeId, Output, Source, SourceError, Spawn, Unit};

pub(crate) const DEFAULT_VISITS: u32 = 5;
const DEFAULT_MAX: u32 = 8;

impl Graph {
    /// The result is not validated yet.
    pub(crate) fn lower(source: &Source, config: &Config) -> Result<Self, SourceError> {
        let GraphFile {
            version,
            name,
            entry,
            defaults,
            nodes,
            accept,
            protect,
            pull_request,
            on_failure,
            ..
        } = parse(source)?;
        if let Some(version) = version.filter(|&version| version != 1) {
            let problem = Problem::at(&["version"], format!("version {version} is unknown"));
            return Err(source.error(&[problem.help("write `version: 1`")]));
        }

        let lowering = Lowering { source, config, defaults: &defaults };
        let nodes = nodes.into_iter().map(|(id, node)| Ok((id.clone(), lowering.node(&id, node)?)));
        let nodes = nodes.collect::<Result<_, _>>().map_err(|problem| source.error(&[problem]))?;
        let budget = Budget {
            elapsed: defaults.budget.elapsed.map(|span| span.0),
            attempt: defaults.budget.attempt.map_or(Budget::default().attempt, |span| span.0),
            output_tokens: defaults.budget.output_tokens,
            idle: defaults.budget.idle.map(|span| span.0),
            spend: Cap {
                micro_usd: defaults.budget.usd.map(|usd| usd.0),
                tokens: defaults.budget.tokens.map(Into::into),
            },
            ..Budget::default()
        };
        Self { name, entry, nodes, budget, accept, protect, pull_request, on_failure }
            .configured(source, config)
    }

    /// Adds what config sets for this graph: protected files, bounds and answers.
    pub(crate) fn configured(
        mut self,
        source: &Source,
        config: &Config,
    ) -> Result<Self, SourceError> {
        self.protect.extend(config.protect.iter().cloned());
        let wrong = |why| source.error(&[Problem::at(&[], format!("in config's `graphs`, {why}"))]);
        config.adjust(&mut self).map_err(wrong)?;
        Ok(self)
    }

    /// A graph's `description` and `example`, which need no config.
    pub fn blurb(source: &Source) -> Result<(Option<String>, Option<String>), SourceError> {
        parse(&source.with_dashes_quoted()).map(|file| (file.description, file.example))
    }
}

fn parse(source: &Source) -> Result<GraphFile, SourceError> {
    source.parse()?.ok_or_else(|| {
        let problem = Problem::at(&[], "the graph is empty");
        source.error(&[problem.help("it needs `name`, `entry` and `nodes`")])
    })
}

fn lower_output(id: &NodeId, kind: &str, text: Option<Value>) -> Result<Option<Output>, Problem> {
    let wrong = |why| Problem::at(&["nodes", id.as_str(), kind, "output"], why);
    text.map(Output::parse).transpose().map_err(wrong)
}

fn step(position: usize, name: String, argv: Vec<String>, is_check: bool) -> Step {
    let label = format!("{position}-{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    Step { label, argv, check: if is_check { Some(name) } else { None } }
}

fn lower_spawn(id: &NodeId, file: SpawnFile, wave_check: Option<Step>) -> Result<Spawn, Problem> {
    let path = ["nodes", id.as_str(), "spawn", "each"];
    let wrong = |why: String| Problem::at(&path, format!("in `each` of node `{id}`, {why}"));
    let unit = |(n, item): (u32, Value)| match item {
        Value::String(prompt) => Ok(Unit::new(&n.to_string(), prompt)),
        other => serde_json::from_value(other)
            .map_err(|error| wrong(format!("unit {n} is wrong: {error}"))),
    };
    let default_prompt = if file.each.is_none() { "{{prompt}}" } else { "" };
    let each = match file.each {
        None => {
            let name = Alias::slug(id.as_str()).unwrap_or("1".to_owned());
            Each::List(vec![Unit::new(&name, String::new())])
        }
        Some(Value::String(node)) => Each::Node(node.as_str().into()),
        Some(Value::Array(items)) => {
            Each::List((1..).zip(items).map(unit).collect::<Result<_, _>>()?)
        }
        Some(_) => return Err(wrong("name a node, or give a list of units".to_owned())),
    };
    Ok(Spawn {
        graph: file.graph,
        graphs: file.graphs,
        each,
        prompt: file.prompt.unwrap_or(default_prompt.to_owned().into()),
        join: file.join,
        merge: file.merge.unwrap_or(true),
        max: file.max.map_or(DEFAULT_MAX, u32::from),
        wave_check,
    })
}

struct Lowering<'a> {
    source: &'a Source,
    config: &'a Config,
    defaults: &'a Defaults,
}

impl Lowering<'_> {
    fn node(&self, id: &NodeId, node: NodeFile) -> Result<Node, Problem> {
        let mut kind = match (node.agent, node.command, node.human, node.spawn, node.terminal) {
            (Some(agent), None, None, None, None) => NodeKind::Agent(self.agent(id, agent)?),
            (None, Some(command), None, None, None) => {
                NodeKind::Command(self.command(id, &command)?)
            }
            (
                None,
                None,
                Some(HumanFile { prompt, outcomes, timeout, if_attended }),
                None,
                None,
            ) => {
                let timeout = timeout.map(|span| span.0);
                NodeKind::Human(Human { prompt, outcomes, timeout, if_attended, answer: None })
            }
            (None, None, None, Some(spawn), None) => {
                let check = spawn
                    .wave_check
                    .clone()
                    .map(|name| self.check(id, name, &["spawn", "wave_check"]));
                let check = check.transpose()?.map(|(name, argv)| step(1, name, argv, true));
                NodeKind::Spawn(lower_spawn(id, spawn, check)?)
            }
            (None, None, None, None, Some(ending)) => NodeKind::Terminal(ending),
            _ => {
                let kinds = "`agent`, `command`, `human`, `spawn` and `terminal`";
                let message = format!("node `{id}` needs exactly one of {kinds}");
                return Err(Problem::at(&["nodes", id.as_str()], message));
            }
        };
        if let NodeKind::Agent(agent) = &mut kind {
            agent.mcp.extend(node.mcp);
        } else if !node.mcp.is_empty() {
            let message = format!("node `{id}` has `mcp`, and no agent");
            return Err(Problem::at(&["nodes", id.as_str(), "mcp"], message).help("remove it"));
        }
        let visits = node.budget.visits.unwrap_or(DEFAULT_VISITS);
        Ok(Node {
            kind,
            on: node.on,
            visits,
            failures: node.budget.failures.map(u32::from),
            counter: node.budget.counter,
            rounds: node.budget.rounds.map(u32::from),
            evidence: node.evidence,
            sandbox: node.sandbox,
            save: node.save,
        })
    }

    fn agent(&self, id: &NodeId, agent: AgentFile) -> Result<Agent, Problem> {
        let default_role = self.defaults.role.as_ref().or(self.config.default_role.as_ref());
        let role = agent.role.or(default_role.cloned()).ok_or_else(|| {
            Problem::at(&["nodes", id.as_str(), "agent"], format!("node `{id}` has no role"))
                .help("set `role` here, or `defaults.role`")
        })?;
        Ok(Agent {
            role,
            prompt: agent.prompt,
            outcomes: agent.may_propose,
            context: agent.context.or(self.defaults.context).unwrap_or(self.config.default_context),
            read_only: agent.read_only,
            diff: agent.diff,
            may_ask: agent.may_ask,
            may_stop: agent.may_stop,
            instructs: agent.instructs,
            mcp: agent.mcp,
            stop_check: agent
                .stop_check
                .map(|name| self.check(id, name, &["agent", "stop_check"]).map(|(_, argv)| argv))
                .transpose()?,
            output: lower_output(id, "agent", agent.output)?,
        })
    }

    fn command(&self, id: &NodeId, command: &CommandFile) -> Result<Command, Problem> {
        let named = match (&command.run, &command.check) {
            (Some(run), None) => self.argvs(id, run)?,
            (None, Some(check))
                if command.mutants.is_some() && check.word(self.source).as_deref() == Some("*") =>
            {
                // The script of the preset `codemod` changes the code, and judges nothing.
                self.config
                    .checks
                    .clone()
                    .into_iter()
                    .filter(|(name, _)| name != "codemod")
                    .collect()
            }
            (None, Some(check)) => self.checks(id, check)?,
            _ => {
                let message = format!("node `{id}` needs exactly one of `run` and `check`");
                return Err(Problem::at(&["nodes", id.as_str(), "command"], message));
            }
        };
        let steps = (1..)
            .zip(named)
            .map(|(position, (name, argv))| step(position, name, argv, command.check.is_some()));
        Ok(Command {
            steps: steps.collect(),
            mode: command.mode,
            mutants: command.mutants.clone(),
            edits: command.edits,
            keeps_tests_of: command.keeps_tests_of.clone(),
            output: lower_output(id, "command", command.output.clone())?,
        })
    }

    fn argvs(&self, id: &NodeId, run: &Words) -> Result<Vec<(String, Vec<String>)>, Problem> {
        let one = run.flat_list(self.source).map(|argv| vec![argv]);
        let several = || run.items()?.iter().map(|step| step.flat_list(self.source)).collect();
        let argvs = one.or_else(several).ok_or_else(|| {
            let message = format!("`run` of node `{id}` must be an argv, or a list of them");
            Problem::at(&["nodes", id.as_str(), "command", "run"], message)
                .help("write [make, test], or [sh, -c, \"make test\"] for a shell")
        })?;
        Ok(argvs
            .into_iter()
            .map(|argv| (argv.first().cloned().unwrap_or_default(), argv))
            .collect())
    }

    fn checks(&self, id: &NodeId, check: &Words) -> Result<Vec<(String, Vec<String>)>, Problem> {
        let at = |message| Problem::at(&["nodes", id.as_str(), "command", "check"], message);
        let one = check.word(self.source).map(|name| vec![name]);
        let names = one.or_else(|| check.flat_list(self.source)).ok_or_else(|| {
            at(format!("`check` of node `{id}` must be a name, or a list of them"))
        })?;

        names.into_iter().map(|name| self.check(id, name, &["command", "check"])).collect()
    }

    /// `keys` lead from the node to where it is named.
    fn check(
        &self,
        id: &NodeId,
        name: String,
        keys: &[&str],
    ) -> Result<(String, Vec<String>), Problem> {
        if let Some(argv) = self.config.checks.get(&name) {
            return Ok((name, argv.clone()));
        } else if self.config.takes_any_check {
            return Ok((name.clone(), vec![name]));
        }
        let other = crate::text::suggestion(&name, self.config.checks.keys().map(String::as_str));
        let other = other.map(|other| format!("; or {other}")).unwrap_or_default();
        let message = format!("node `{id}` runs the check `{name}`, which no config declares");
        let help =
            format!("add `checks: {{ {name}: [program, argument] }}` to .hex/config.yaml{other}");
        Err(Problem::at(&[&["nodes", id.as_str()], keys].concat(), message).help(help))
    }
}
