//! What the open attempt is to do.

use super::{OpenAttempt, Run};
use crate::{Agent, AgentWork, Context, Document, ForgeTask, Intent, NodeKind, Sandbox, Work};

impl Run {
    /// It is the same however often it is asked for.
    pub fn intent(&self) -> Option<Intent> {
        let (open, node) = (self.open_attempt()?, self.current());
        let forge = self.forge_task();
        let files = match &forge {
            Some(ForgeTask::Commit(_)) => self.spec.files.clone(),
            Some(ForgeTask::Publish(..) | ForgeTask::Confirm(..)) => {
                self.committed.as_ref().map(|(_, files)| files.clone())
            }
            _ => self.files.clone(),
        };
        let (work, text) = match (&self.node().kind, &self.spec.lineage) {
            _ if forge.is_some() => (Work::Forge(Box::new(forge?)), None),
            (_, Some(lineage)) if self.must_inherit => {
                (Work::Merge(lineage.inherits.clone()), None)
            }
            (NodeKind::Spawn(_), _) => {
                let (fork, spawn) = self.fork()?;
                (Work::Merge(fork.parts_to_merge(spawn)), Some(self.describe_fork(fork, spawn)))
            }
            (NodeKind::Command(command), _) => (Work::Command(command.clone()), None),
            (NodeKind::Clone(remote), _) => (Work::Clone(remote.clone()), None),
            (NodeKind::Agent(agent), _) => {
                (Work::Agent(Box::new(self.agent_work(agent, open))), None)
            }
            _ => return None,
        };
        let save = self.node().save.as_ref().filter(|_| !self.must_inherit);
        let sandbox =
            if self.is_at_task() { Sandbox::default() } else { self.plan.sandbox_of(node) };
        Some(Intent {
            run: self.spec.id,
            alias: self.spec.alias.clone(),
            graph: self.plan.graph.name.clone(),
            node: node.clone(),
            attempt: open.id,
            work,
            sandbox: Sandbox { keep: Some(self.plan.kept_paths()), ..sandbox },
            bound: self.bound(),
            files,
            is_kept_from_forge: self.uses_forge(),
            repository: self.spec.metadata.repository.clone(),
            prefix: self.spec.prefix.clone(),
            branch: self.spec.worktree.as_ref().map(|worktree| worktree.branch.clone()),
            root: self.spec.lineage.as_ref().map(|lineage| lineage.root),
            harness: self.plan.harness.as_ref().map(|harness| harness.archive.clone()),
            document: save.map(|path| Document {
                path: self.spec.prefix.clone() + &self.expand(path, 0),
                text,
            }),
        })
    }

    fn agent_work(&self, agent: &Agent, open: &OpenAttempt) -> AgentWork {
        let role = &self.plan.roles[&agent.role];
        AgentWork {
            worker: role.worker.clone(),
            effort: role.effort.clone(),
            read_only: agent.read_only || role.read_only,
            prompt: self.agent_prompt(agent, role, open),
            outcomes: agent.outcomes.clone(),
            keep_conversation: agent.context == Context::Continue || agent.output.is_some(),
            conversation: self
                .visit
                .conversation
                .as_ref()
                .or(self.conversations.get(self.current()))
                .cloned(),
            idle: self.idle_bound(),
            output: agent.output.clone(),
            trust: self.trust.as_ref().map(|trust| trust.level),
            context_limit: role.context_limit,
            diff_from: if agent.diff { self.work().map(|work| work.start) } else { None },
            stop_check: agent.stop_check.clone(),
        }
    }
}
