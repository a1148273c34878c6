//! The plans that the kernel builds itself: a clone, a drive, a baseline, a delivery and a replay.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::purpose::{BASELINE, DELIVER, END, FOLLOW, WAVE};
use crate::graph::lower::DEFAULT_VISITS;
use crate::{
    Agent, CacheRules, Cap, Command, Config, Context, Delivered, Delivery, DeliveryMode, Each,
    Ending, Graph, Intent, Join, Node, NodeId, NodeKind, Plan, PlanError, Purpose, Remote, Repair,
    Role, Roles, Sandbox, Signal, Source, SourceError, Spawn, Step, Story, Template, Unit, UnitId,
    Work,
};

/// How often a merge is made and checked anew, because others have pushed to its target.
const MERGE_TRIES: u32 = 10;

/// One story of a drive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DrivenStory {
    pub story: Story,
    /// The stories of the same drive whose work it starts from.
    pub needs: Vec<UnitId>,
    /// The name of the graph that works on it.
    pub graph: String,
}

impl Plan {
    /// A run whose one attempt clones `remote`. Its files and settings then start other runs.
    pub fn cloning(remote: Remote) -> Self {
        let on = [(Signal::DONE.into(), "end".into())].into();
        let nodes = [
            ("clone".into(), Node { on, ..Node::of(NodeKind::Clone(remote)) }),
            ("end".into(), Node::of(NodeKind::Terminal(Ending::Succeeded))),
        ];
        Self::of(Graph::new("clone", "clone".into(), nodes.into()))
    }

    /// A drive of `stories`, `max` at a time. `find` is as for [`Self::resolve_family`].
    pub fn driving(
        stories: Vec<DrivenStory>,
        max: u32,
        config: &Config,
        find: impl Fn(&str) -> Result<Source, String>,
    ) -> Result<Self, SourceError> {
        let first_graph = stories.first().map(|first| first.graph.clone()).unwrap_or_default();
        let mut units = Vec::new();
        let mut by_id = BTreeMap::new();
        for DrivenStory { story, needs, graph } in stories {
            units.push(Unit {
                needs,
                graph: Some(graph),
                ..Unit::new(story.id.as_str(), String::new())
            });
            by_id.insert(story.id.clone(), Arc::new(story));
        }
        let on =
            [(Signal::PASSED.into(), "done".into()), (Signal::FAILED.into(), "blocked".into())];
        let terminal =
            |ending| Node { visits: DEFAULT_VISITS, ..Node::of(NodeKind::Terminal(ending)) };
        let nodes = [
            ("stories".into(), Node { on: on.into(), ..spawn_node(first_graph, units, max) }),
            ("done".into(), terminal(Ending::Succeeded)),
            ("blocked".into(), terminal(Ending::Failed)),
        ];
        // No file holds this graph, so its errors have only a name to point at.
        let source = Source::new("drive", "");
        let graph =
            Graph::new("drive", "stories".into(), nodes.into()).configured(&source, config)?;
        let plan =
            Self::validated(graph, &source, config)?.with_descendants(&source, config, find)?;
        Ok(Self { stories: by_id, ..plan })
    }

    /// Plans that run only the required checks: one for each different set of those in the family.
    pub fn baselines(&self) -> Vec<Self> {
        let mut baselines = Vec::new();
        for baseline in self.family().filter_map(|plan| plan.baseline()) {
            // Only the family's root has these rules before its children begin.
            let baseline = Self { cache: self.cache.clone(), ..baseline };
            if !baselines.contains(&baseline) {
                baselines.push(baseline);
            }
        }
        baselines
    }

    fn baseline(&self) -> Option<Self> {
        let checks = self.graph.required_checks();
        if checks.is_empty() {
            return None;
        }
        Some(Self {
            sandbox: self.sandbox.clone(),
            harness: self.harness.clone(),
            is_kept_from_forge: true,
            contribution: self.contribution.clone(),
            ..Self::of(self.graph.chain(BASELINE, checks))
        })
    }

    /// Has the run deliver its work once that is accepted. In a drive, each story does.
    ///
    /// The run then spawns one more child, which makes the commit, runs the required checks on a
    /// clean copy of it, and pushes it. `logins` are the secrets by which a forge can be written to.
    pub fn deliver(&mut self, delivery: Delivery, logins: &[&str]) -> Result<(), PlanError> {
        if delivery.follows && delivery.mode == DeliveryMode::Branch {
            return Err(PlanError::NothingToFollow);
        } else if let Some((_, why)) = delivery.style.problem() {
            return Err(PlanError::Invalid(why));
        }
        let secrets = self.secret_names();
        if let Some(token) = secrets.iter().find(|name| logins.contains(&name.as_str())) {
            return Err(PlanError::Invalid(format!(
                "`secrets` or `credentials` names {token}, and no attempt of a run that delivers may hold the forge's token; give it one that only reads, under another name"
            )));
        }
        let mut added = Vec::new();
        if self.purpose() == Purpose::Drive {
            let of_stories: Vec<_> =
                self.graph.spawns().flat_map(|(_, spawn)| spawn.graph_names()).collect();
            for (name, graph) in
                self.graphs.iter_mut().filter(|(name, _)| of_stories.contains(name))
            {
                added.push(Arc::make_mut(graph).add_delivery(name, &delivery)?);
            }
        } else {
            added.push(self.graph.add_delivery("the run", &delivery)?);
        }
        self.graphs.extend(added);
        self.delivery = Some(Box::new(delivery));
        Ok(())
    }

    /// Undoes [`Self::deliver`], so that the delivery can be made anew from other checks.
    pub fn take_delivery(&mut self) -> Option<Delivery> {
        self.graphs.retain(|_, graph| !graph.is_delivery());
        self.graphs_mut().for_each(|graph| {
            graph.nodes.retain(|id, _| ![DELIVER, FOLLOW].contains(&id.as_str()))
        });
        self.delivery.take().map(|delivery| *delivery)
    }

    /// The plan of a child that repairs the pull request of `delivered`, and pushes to its branch.
    pub(crate) fn repairing(&self, repair: Arc<Repair>, delivered: &Delivered) -> Option<Self> {
        let earlier = self.delivery.as_deref()?;
        let to_target = |remote: &Remote| Remote::new(remote.url(), Some(&delivered.target)).ok();
        let delivery = Delivery {
            known_as: earlier.known_as.clone(),
            branch: Some(delivered.branch.clone()),
            style: earlier.style.clone(),
            repairs: delivered.pull_request.clone(),
            ..Delivery::new(earlier.mode, to_target(&earlier.remote)?)
        };
        let mut plan = Self {
            delivery: Some(Box::new(delivery)),
            repair: Some(repair),
            carried: None,
            uncommitted: Vec::new(),
            checks_access: false,
            ..self.clone()
        };
        plan.graph.nodes.remove(FOLLOW);
        // Its parent tells a person how it went, and its family's caps hold for it.
        plan.graph.on_failure = None;
        plan.graph.budget.spend = Cap::default();
        plan.graph.budget.output_tokens = None;
        Some(plan)
    }

    /// A plan that does the attempt `intent` again. Its agent gets the plan's `prompt` and nothing
    /// else. Absent for a runner's own work.
    pub fn replaying(&self, intent: &Intent) -> Option<Self> {
        let mut roles = Roles::new();
        let kind = match &intent.work {
            Work::Command(command) => {
                NodeKind::Command(Command { keeps_tests_of: None, ..command.clone() })
            }
            Work::Agent(work) => {
                let original = self.graph.nodes.get(&intent.node)?.agent()?;
                let role = self.roles.get(&original.role)?.clone();
                let bare =
                    Role { preamble: Template::default(), sandbox: Sandbox::default(), ..role };
                roles.insert(original.role.clone(), bare);
                NodeKind::Agent(Agent {
                    prompt: "{{prompt}}".to_owned().into(),
                    outcomes: Vec::new(),
                    context: Context::Fresh,
                    read_only: work.read_only,
                    diff: false,
                    may_ask: false,
                    may_stop: false,
                    output: None,
                    ..original.clone()
                })
            }
            Work::Clone(_) | Work::Merge(_) | Work::Forge(_) | Work::Trial(_) => return None,
        };
        let mut graph = self.graph.chain("replay", vec![(intent.node.clone(), Node::of(kind))]);
        graph.budget.attempt = self.graph.budget.attempt;
        Some(Self {
            roles,
            sandbox: intent.sandbox.clone(),
            is_kept_from_forge: intent.is_kept_from_forge,
            cache: CacheRules::READ_ONLY,
            ..Self::of(graph)
        })
    }
}

/// A spawn whose children all have to pass, and whose work is not merged.
fn spawn_node(graph: String, units: Vec<Unit>, max: u32) -> Node {
    Node::of(NodeKind::Spawn(Spawn {
        graph,
        graphs: Vec::new(),
        each: Each::List(units),
        prompt: Template::default(),
        join: Join::All,
        merge: false,
        max,
        wave_check: None,
    }))
}

impl Graph {
    /// The required checks, without their edges, in the order in which a run meets them.
    fn required_checks(&self) -> Vec<(NodeId, Node)> {
        let bare = |id: &NodeId| {
            let Node { mut kind, sandbox, .. } = self.nodes[id].clone();
            if let NodeKind::Command(command) = &mut kind {
                command.keeps_tests_of = None;
            }
            (id.clone(), Node { sandbox, ..Node::of(kind) })
        };
        self.in_order().into_iter().filter(|id| self.is_required_check(id)).map(bare).collect()
    }

    /// Has a unit's graph begin with `check`, which judges the work of its needs together.
    pub(crate) fn add_wave_check(&mut self, check: &Step) {
        let on = [(Signal::PASSED.into(), std::mem::replace(&mut self.entry, WAVE.into()))].into();
        let node = Node::of(NodeKind::Command(Command::of(vec![check.clone()])));
        self.nodes.insert(WAVE.into(), Node { on, ..node });
    }

    /// A graph that goes through `steps` in a row. Its attempts get at least this graph's time.
    fn chain(&self, name: &str, steps: Vec<(NodeId, Node)>) -> Self {
        let end = Node::of(NodeKind::Terminal(Ending::Succeeded));
        let mut graph = Self::new(name, END.into(), [(END.into(), end)].into());
        for (id, mut node) in steps.into_iter().rev() {
            let is_check = matches!(node.kind, NodeKind::Command(_));
            let signal = if is_check { Signal::PASSED } else { Signal::DONE };
            node.on.insert(signal.into(), std::mem::replace(&mut graph.entry, id.clone()));
            graph.nodes.insert(id, Node { visits: MERGE_TRIES, ..node });
        }
        graph.budget.attempt = graph.budget.attempt.max(self.budget.attempt);
        graph
    }

    /// Adds the node that delivers. Returns the graph of that node's child, with its name.
    fn add_delivery(
        &mut self,
        own_name: &str,
        delivery: &Delivery,
    ) -> Result<(String, Arc<Self>), PlanError> {
        let mut steps = self.required_checks();
        if delivery.mode == DeliveryMode::Merge && steps.is_empty() {
            return Err(PlanError::UncheckedMerge { graph: self.name.clone() });
        }
        let commit = NodeId::from("(commit)");
        let on = [(Signal::MOVED.into(), commit.clone())].into();
        steps.insert(0, (commit, Node::of(NodeKind::Commit)));
        steps.push(("(publish)".into(), Node { on, ..Node::of(NodeKind::Publish) }));

        let name = format!("(delivery of {own_name})");
        let unit = Unit::new("delivery", String::new());
        self.nodes.insert(DELIVER.into(), spawn_node(name.clone(), vec![unit], 1));
        if delivery.follows {
            // A repair runs its parent's own graph, whatever a unit names.
            let unit = Unit::new("repair", String::new());
            self.nodes.insert(FOLLOW.into(), spawn_node(name.clone(), vec![unit], 1));
        }
        Ok((name, Arc::new(self.chain("delivery", steps))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Home;

    const CHECKED: &str = "{name: checked, entry: a, accept: {require: [a.passed]},
        nodes: {a: {command: {run: [t]}, on: {passed: end}}, end: {terminal: succeeded}}}";

    fn config() -> Config {
        let text = "{protect: [x], budget: {attempt: 1m}, graphs: {drive: {budget: {usd: 3}}}}";
        Config::merge([&Source::new("config", text)]).unwrap()
    }

    fn find(name: &str) -> Result<Source, String> {
        if name == "absent" {
            Err("no such graph".to_owned())
        } else {
            Ok(Source::new(name, CHECKED))
        }
    }

    fn driven(id: &str, needs: &[&str], graph: &str) -> DrivenStory {
        let home = Home::File { path: format!("{id}.md"), done: String::new() };
        let story = Story { id: id.into(), title: id.to_owned(), text: "Go.".to_owned(), home };
        DrivenStory {
            story,
            needs: needs.iter().map(|&need| need.into()).collect(),
            graph: graph.to_owned(),
        }
    }

    fn drive() -> Plan {
        let stories = vec![driven("y", &[], "one"), driven("x", &["y"], "two")];
        Plan::driving(stories, 2, &config(), find).unwrap()
    }

    #[test]
    fn a_drive_is_the_plan_that_its_graph_would_give_if_written_out() {
        let written = "{name: drive, entry: stories, nodes: {
            stories: {spawn: {graph: one, merge: false, max: 2,
                              each: [{id: y, graph: one}, {id: x, needs: [y], graph: two}]},
                      on: {passed: done, failed: blocked}, budget: {visits: 1}},
            done: {terminal: succeeded}, blocked: {terminal: failed}}}";
        let resolved = Plan::resolve_family(&Source::new("drive", written), &config(), find);
        assert_eq!(Plan { stories: BTreeMap::new(), ..drive() }, resolved.unwrap());
    }

    #[test]
    fn a_drive_with_no_story_or_an_unknown_graph_is_refused() {
        let refusal = |stories| Plan::driving(stories, 1, &config(), find).unwrap_err().to_string();
        assert!(refusal(Vec::new()).contains("1 to 64 units"));
        assert!(refusal(vec![driven("x", &[], "absent")]).contains("no such graph"));
    }

    #[test]
    fn each_plan_has_the_purpose_that_it_was_built_for() {
        let drive = drive();
        let (_, spawn) = drive.graph.spawns().next().unwrap();
        let story = drive.for_unit(spawn, &Unit::new("x", String::new())).unwrap();
        let [baseline] = &drive.baselines()[..] else { panic!("both graphs have the same checks") };
        let clone = Plan::cloning(Remote::new("/origin", None).unwrap());
        assert_eq!(
            [&drive, &story, baseline, &clone].map(Plan::purpose),
            [Purpose::Drive, Purpose::Story, Purpose::Baseline, Purpose::Clone]
        );
    }

    #[test]
    fn a_drives_baseline_has_its_rules_for_the_cache() {
        let cache = crate::CacheRules {
            renewal: Some(crate::RunId(uuid::Uuid::nil())),
            is_read_only: true,
        };
        assert_eq!(Plan { cache: cache.clone(), ..drive() }.baselines()[0].cache, cache);
    }

    #[test]
    fn work_cannot_pass_for_a_baseline_or_a_clone() {
        let source = Source::new("g", CHECKED.replace("checked", "baseline"));
        let named = Plan::resolve(&source, &config()).unwrap();
        let mut smuggled = Plan::cloning(Remote::new("/origin", None).unwrap());
        smuggled.graph.nodes.insert("a".into(), named.graph.nodes["a"].clone());
        assert_eq!([named.purpose(), smuggled.purpose()], [Purpose::Work; 2]);
    }
}
