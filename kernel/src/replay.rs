//! A plan that does one earlier attempt again.

use crate::{Agent, Context, Intent, Node, NodeKind, Plan, Role, Roles, Sandbox, Template, Work};

impl Plan {
    /// It gives an agent the plan's `prompt` and nothing else. Absent for a runner's own work.
    pub fn replaying(&self, intent: &Intent) -> Option<Self> {
        let mut roles = Roles::new();
        let kind = match &intent.work {
            Work::Command(command) => NodeKind::Command(command.clone()),
            Work::Agent(work) => {
                let (name, role) = self.roles.get_key_value(
                    &self.graph.agents().find(|(id, _)| **id == intent.node)?.1.role,
                )?;
                roles.insert(
                    name.clone(),
                    Role {
                        preamble: Template::default(),
                        sandbox: Sandbox::default(),
                        ..role.clone()
                    },
                );
                let agent = Agent {
                    role: name.clone(),
                    prompt: "{{prompt}}".to_owned().into(),
                    outcomes: Vec::new(),
                    context: Context::Fresh,
                    read_only: work.read_only,
                    diff: false,
                    stop_check: work.stop_check.clone(),
                    output: None,
                };
                NodeKind::Agent(agent)
            }
            Work::Clone(_) | Work::Merge(_) | Work::Forge(_) => return None,
        };
        let mut graph =
            self.graph.with_nodes("replay", vec![(intent.node.clone(), Node::of(kind))]);
        graph.budget.attempt = self.graph.budget.attempt;
        Some(Self {
            roles,
            sandbox: intent.sandbox.clone(),
            is_kept_from_forge: intent.is_kept_from_forge,
            ..Self::of(graph)
        })
    }
}
