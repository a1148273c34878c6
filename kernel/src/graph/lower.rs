//! Turns a graph's text into a [`Graph`], taking defaults and checks from config.

use std::time::Duration;

use super::syntax::{AgentFile, CommandFile, Defaults, GraphFile, NodeFile};
use super::{Agent, Budget, Command, Graph, Node, NodeKind, Step};
use crate::source::{Problem, Words};
use crate::{Cap, Config, NodeId, Source, SourceError};

const DEFAULT_VISITS: u32 = 5;
const DEFAULT_ATTEMPT_BOUND: Duration = Duration::from_secs(30 * 60);

impl Graph {
    /// The result is not validated yet.
    pub(crate) fn lower(source: &Source, config: &Config) -> Result<Self, SourceError> {
        let GraphFile { version, name, entry, defaults, nodes, accept, .. } = parse(source)?;
        if let Some(version) = version.filter(|&version| version != 1) {
            let problem = Problem::at(&["version"], format!("version {version} is unknown"));
            return Err(source.error(&[problem.help("write `version: 1`")]));
        }

        let lowering = Lowering { source, config, defaults: &defaults };
        let nodes = nodes.into_iter().map(|(id, node)| Ok((id.clone(), lowering.node(&id, node)?)));
        let nodes = nodes.collect::<Result<_, _>>().map_err(|problem| source.error(&[problem]))?;
        let budget = Budget {
            elapsed: defaults.budget.elapsed.map(|span| span.0),
            attempt: defaults.budget.attempt.map_or(DEFAULT_ATTEMPT_BOUND, |span| span.0),
            output_tokens: defaults.budget.output_tokens,
            idle: defaults.budget.idle.map(|span| span.0),
            spend: Cap {
                micro_usd: defaults.budget.usd.map(|usd| usd.0),
                tokens: defaults.budget.tokens.map(Into::into),
            },
        };
        let mut graph = Self { name, entry, nodes, budget, accept };
        let wrong = |why| source.error(&[Problem::at(&[], format!("in config's `graphs`, {why}"))]);
        config.override_bounds(&mut graph).map_err(wrong)?;
        Ok(graph)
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

struct Lowering<'a> {
    source: &'a Source,
    config: &'a Config,
    defaults: &'a Defaults,
}

impl Lowering<'_> {
    fn node(&self, id: &NodeId, node: NodeFile) -> Result<Node, Problem> {
        let kind = match (node.agent, node.command, node.human, node.terminal) {
            (Some(agent), None, None, None) => NodeKind::Agent(self.agent(id, agent)?),
            (None, Some(command), None, None) => NodeKind::Command(self.command(id, &command)?),
            (None, None, Some(human), None) => NodeKind::Human { prompt: human.prompt },
            (None, None, None, Some(ending)) => NodeKind::Terminal(ending),
            _ => {
                let kinds = "`agent`, `command`, `human` and `terminal`";
                let message = format!("node `{id}` needs exactly one of {kinds}");
                return Err(Problem::at(&["nodes", id.as_str()], message));
            }
        };
        let visits = node.budget.visits.unwrap_or(DEFAULT_VISITS);
        Ok(Node { kind, on: node.on, visits, evidence: node.evidence, sandbox: node.sandbox })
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
        })
    }

    fn command(&self, id: &NodeId, command: &CommandFile) -> Result<Command, Problem> {
        let named = match (&command.run, &command.check) {
            (Some(run), None) => self.argvs(id, run)?,
            (None, Some(check)) => self.checks(id, check)?,
            _ => {
                let message = format!("node `{id}` needs exactly one of `run` and `check`");
                return Err(Problem::at(&["nodes", id.as_str(), "command"], message));
            }
        };
        let steps = (1..).zip(named).map(|(position, (name, argv))| {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            Step { label: format!("{position}-{name}"), argv }
        });
        Ok(Command { steps: steps.collect(), mode: command.mode })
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

        let look_up = |name: String| match self.config.checks.get(&name) {
            Some(argv) => Ok((name, argv.clone())),
            None => {
                let declared = self.config.checks.keys().map(String::as_str);
                let other = crate::text::suggestion(&name, declared);
                Err(at(format!("node `{id}` runs the check `{name}`, which no config declares"))
                    .help(format!(
                        "add `checks: {{ {name}: [program, argument] }}` to .hex/config.yaml{}",
                        other.map(|other| format!("; or {other}")).unwrap_or_default()
                    )))
            }
        };
        names.into_iter().map(look_up).collect()
    }
}
