//! What the open attempt is to do.

use super::{Activity, AttemptKind, OpenAttempt, Run};
use crate::{
    Agent, AgentWork, Context, Document, ForgeTask, Forges, Intent, NodeKind, Purpose, Sandbox,
    Work,
};

impl Run {
    /// The intent of the open attempt. It is the same however often it is asked for.
    pub fn intent(&self) -> Option<Intent> {
        let open = self.open_attempt()?;
        let kind = self.attempt_kind()?;
        let work = match self.activity {
            Activity::Node | Activity::Delivering | Activity::Epilogue(_) => {
                self.work_of_node(open)?
            }
            Activity::Trying(_) => Work::Trial(Box::new(self.trial_work()?.0)),
            Activity::Inheriting => Work::Merge(self.spec.lineage.as_ref()?.inherits.clone()),
            Activity::Following => return None,
            Activity::CheckingAccess
            | Activity::CatchingUp
            | Activity::Notifying(_)
            | Activity::ConfirmingPush(_) => Work::Forge(Box::new(self.forge_task()?)),
        };
        let files = if kind == AttemptKind::Commit {
            // A commit that is made anew starts from the work, and not from the last merge.
            self.spec.files.as_ref()
        } else if matches!(kind, AttemptKind::Publish | AttemptKind::Confirm) {
            self.push.commit.as_ref().map(|(_, files)| files)
        } else {
            self.files()
        };
        let sandbox = match self.trial_work() {
            Some((_, sandbox)) => sandbox,
            None if kind.is_sandboxed() => self.plan.sandbox_of(self.current()),
            None => Sandbox::default(),
        };
        let sandbox = Sandbox { keep: Some(self.plan.kept_paths()), ..sandbox };
        Some(Intent {
            run: self.spec.id,
            alias: self.spec.alias.clone(),
            graph: self.plan.graph.name.clone(),
            node: self.attempt_node(),
            attempt: open.id,
            work,
            first_files: self.first_files_for(&sandbox).filter(|_| kind.is_sandboxed()).cloned(),
            cache: self.cache_access(&sandbox),
            is_on_commit: self.purpose == Purpose::Delivery,
            forges: if kind.is_sandboxed() { Forges::new() } else { self.plan.forges.clone() },
            clearance: Default::default(),
            is_outside: self.plan.is_outside(),
            compared_with: self.plan.compared_with.clone(),
            sandbox,
            bound: self.bound(),
            files: files.cloned(),
            is_kept_from_forge: self.uses_forge(),
            repository: self.spec.metadata.repository.clone(),
            prefix: self.spec.prefix.clone(),
            branch: self.spec.worktree.as_ref().map(|worktree| worktree.branch.clone()),
            root: self.spec.lineage.as_ref().map(|lineage| lineage.root),
            harness: self.plan.harness.as_ref().map(|harness| harness.archive.clone()),
            document: if matches!(self.activity, Activity::Node | Activity::Epilogue(_)) {
                self.document()
            } else {
                None
            },
        })
    }

    fn work_of_node(&self, open: &OpenAttempt) -> Option<Work> {
        Some(match &self.node().kind {
            NodeKind::Agent(agent) => Work::Agent(Box::new(self.agent_work(agent, open))),
            NodeKind::Command(command) => Work::Command(command.clone()),
            NodeKind::Clone(remote) => Work::Clone(remote.clone()),
            NodeKind::Spawn(spawn) => Work::Merge(self.fork()?.0.parts_to_merge(spawn)),
            NodeKind::Commit | NodeKind::Publish => Work::Forge(Box::new(self.forge_task()?)),
            NodeKind::Human(_) | NodeKind::Terminal(_) => return None,
        })
    }

    /// What a runner is to do at a forge, now or next.
    pub fn forge_task(&self) -> Option<ForgeTask> {
        let spec = self.plan.delivery_spec.clone();
        let commit = || Some(self.push.commit.as_ref()?.0.clone());
        match self.attempt_kind()? {
            AttemptKind::Commit => Some(ForgeTask::Commit(spec?)),
            AttemptKind::Publish => Some(ForgeTask::Publish(spec?, commit()?)),
            AttemptKind::Confirm => Some(ForgeTask::Confirm(spec?, commit()?)),
            AttemptKind::Comment => self.comment_task(),
            AttemptKind::CheckAccess => Some(ForgeTask::CheckAccess {
                delivery: self.plan.delivery.clone()?,
                secrets: self.plan.secret_names().into_iter().collect(),
            }),
            AttemptKind::CatchUp => Some(ForgeTask::CatchUp {
                delivery: self.plan.delivery.clone()?,
                merges_target: self.plan.repair.as_ref().is_some_and(|repair| repair.merges_target),
            }),
            AttemptKind::Agent
            | AttemptKind::Command
            | AttemptKind::Trial
            | AttemptKind::Clone
            | AttemptKind::Inherit
            | AttemptKind::Join => None,
        }
    }

    /// Whether this run or an ancestor speaks to a forge, whose token no sandbox may then get.
    pub(super) fn uses_forge(&self) -> bool {
        self.plan.is_kept_from_forge
            || self.plan.delivery.is_some()
            || matches!(self.purpose, Purpose::Drive | Purpose::Story)
            || self.spec.lineage.as_ref().is_some_and(|lineage| lineage.uses_forge)
    }

    /// What the node's `save` asks for. A spawn saves its children's results.
    fn document(&self) -> Option<Document> {
        let path = self.spec.prefix.clone() + &self.expand(self.node().save.as_ref()?, 0);
        Some(Document { path, text: self.fork().map(|(fork, spawn)| fork.describe(spawn)) })
    }

    fn agent_work(&self, agent: &Agent, open: &OpenAttempt) -> AgentWork {
        let role = &self.plan.roles[&agent.role];

        let needs_conversation =
            agent.context == Context::Continue || agent.output.is_some() || agent.may_ask;
        AgentWork {
            worker: role.worker.clone(),
            effort: role.effort.clone(),
            read_only: self.is_at_reader(),
            prompt: self.agent_prompt(agent, role, open),
            outcomes: agent.outcomes.clone(),
            // A person may come back to whoever wrote the work.
            keep_conversation: needs_conversation || !self.is_at_reader(),
            may_lose_conversation: !needs_conversation,
            conversation: self.conversation_to_continue().cloned(),
            may_ask: agent.may_ask,
            may_stop: agent.may_stop,
            idle: self.idle_bound(),
            output: agent.output.clone(),
            trust: self.trust().map(|trust| trust.level),
            context_limit: role.context_limit,
            diff_from: if agent.diff { self.work().map(|work| work.start) } else { None },
            stop_check: agent.stop_check.clone(),
            mcp: self.plan.mcp_of(self.current()),
            protect: self.plan.graph.protect.clone(),
            to_put_back: self.to_put_back(),
            allowance: self.allowance_of(open),
            prices: self.plan.prices.clone(),
            ignores_project_settings: self.plan.is_outside(),
        }
    }

    /// Whether an agent that is read-only works, now or next.
    pub fn is_at_reader(&self) -> bool {
        let Some(agent) = self.node().agent() else { return false };
        self.is_at_agent() && (agent.read_only || self.plan.roles[&agent.role].read_only)
    }
}
