//! A run's state, and what a driver may ask of it.
//!
//! A driver calls [`Run::handle`], stores the events, and only then applies them with
//! [`Run::apply`]. It learns what to do next from [`Run::wants_runner`], [`Run::wants_scan`],
//! [`Run::intent`] and [`Run::deadline`].

mod decide;
mod evidence;
mod fold;
mod prompt;
mod route;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::limit::Patience;
use crate::{
    AgentWork, Assignee, AttemptId, Context, Conversation, Credential, Deferral, Disposition,
    Files, Intent, Node, NodeId, NodeKind, Place, Plan, RunSpec, RunnerName, Signal, Spend,
    StopReason, Timestamp, Via, Work, WorkerKind,
};
pub use decide::{Input, Rejection};
use evidence::Ledger;
pub use fold::FoldError;

/// Bounds pulling, restoring and `setup`, which an attempt's own bound leaves out.
pub const PREPARE_BOUND: Duration = Duration::from_secs(30 * 60);

/// Longer than the longest command that claude lets its model wait for.
const DEFAULT_IDLE: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    spec: Arc<RunSpec>,
    /// The spec's plan, with the roles of the latest resume.
    plan: Arc<Plan>,
    created_at: Timestamp,
    updated_at: Timestamp,

    visit: Visit,
    phase: Phase,
    pause: Pause,

    visits: BTreeMap<NodeId, u32>,
    attempts: u32,
    elapsed: Duration,
    spend: Spend,

    /// What `{{node.result}}` gives.
    results: BTreeMap<NodeId, String>,
    conversations: BTreeMap<NodeId, Conversation>,
    /// Kept until an attempt that received them has run to its end.
    steers: Vec<String>,

    files: Option<Files>,
    /// The user may have edited the checkout since `files` was taken.
    files_in_doubt: bool,
    ledger: Ledger,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Visit {
    node: NodeId,
    via: Via,
    /// The runner of each attempt that was lost.
    lost_on: Vec<RunnerName>,
    hand_backs: usize,
    silences: usize,
    patience: Patience,
    /// Of an attempt that was cut short, for its repeat.
    conversation: Option<Conversation>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Phase {
    /// Nothing is under way at the current node.
    Ready {
        since: Timestamp,
    },
    Attempting(OpenAttempt),
    Deferred {
        since: Timestamp,
        deferral: Deferral,
    },
    Asking {
        since: Timestamp,
        nonce: u32,
    },
    /// The visit is over, and its edge is not taken yet.
    Signalled(Signal),
    Finished {
        disposition: Disposition,
        why: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pause {
    No,
    Requested,
    Yes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenAttempt {
    pub id: AttemptId,
    pub runner: RunnerName,
    pub assignee: Option<Assignee>,
    pub assigned_at: Timestamp,
    pub stop: Option<StopReason>,
    nonce: u32,
    /// How many of the run's steers its prompt holds.
    steers: usize,
}

impl OpenAttempt {
    /// A runner chooses its own name, but NATS vouches for its credential.
    pub fn belongs_to(&self, runner: &RunnerName, credential: &Credential) -> bool {
        self.runner == *runner
            && self.assignee.as_ref().is_none_or(|own| own.credential == *credential)
    }
}

impl Run {
    pub fn spec(&self) -> &RunSpec {
        &self.spec
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn created_at(&self) -> Timestamp {
        self.created_at
    }

    pub fn updated_at(&self) -> Timestamp {
        self.updated_at
    }

    pub fn current(&self) -> &NodeId {
        &self.visit.node
    }

    pub fn node(&self) -> &Node {
        &self.plan.graph.nodes[self.current()]
    }

    /// Only agents spend, so a cap holds nothing else back.
    pub fn is_at_agent(&self) -> bool {
        matches!(self.node().kind, NodeKind::Agent(_))
    }

    pub fn visits(&self, node: &NodeId) -> u32 {
        self.visits.get(node).copied().unwrap_or(0)
    }

    /// The runners on which this visit's attempts were lost.
    pub fn lost_on(&self) -> &[RunnerName] {
        &self.visit.lost_on
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The time spent in finished attempts and in finished waits for a person.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub fn spend(&self) -> &Spend {
        &self.spend
    }

    pub fn files(&self) -> Option<&Files> {
        self.files.as_ref()
    }

    pub fn is_paused(&self) -> bool {
        self.pause == Pause::Yes
    }

    pub fn is_pausing(&self) -> bool {
        self.pause == Pause::Requested
    }

    pub fn is_cancelling(&self) -> bool {
        self.open_attempt().is_some_and(|open| open.stop == Some(StopReason::Cancel))
    }

    pub fn disposition(&self) -> Option<Disposition> {
        match self.phase {
            Phase::Finished { disposition, .. } => Some(disposition),
            _ => None,
        }
    }

    pub fn why(&self) -> Option<&str> {
        match &self.phase {
            Phase::Finished { why, .. } => why.as_deref(),
            _ => None,
        }
    }

    pub fn open_attempt(&self) -> Option<&OpenAttempt> {
        match &self.phase {
            Phase::Attempting(open) => Some(open),
            _ => None,
        }
    }

    pub fn deferral(&self) -> Option<Deferral> {
        match self.phase {
            Phase::Deferred { deferral, .. } => Some(deferral),
            _ => None,
        }
    }

    /// Those that later visits will carry on.
    pub fn conversations(&self) -> &BTreeMap<NodeId, Conversation> {
        &self.conversations
    }

    /// That of the current visit, if an attempt at it was cut short.
    pub fn unfinished_conversation(&self) -> Option<&Conversation> {
        self.visit.conversation.as_ref()
    }

    /// Those that no attempt in flight has received.
    pub fn pending_steers(&self) -> &[String] {
        &self.steers[self.open_attempt().map_or(0, |open| open.steers)..]
    }

    /// The question that `respond` would answer. A paused run may have one too.
    pub fn question(&self) -> Option<String> {
        let NodeKind::Human { prompt } = &self.node().kind else { return None };
        let nonce = match self.phase {
            Phase::Asking { nonce, .. } => nonce,
            // None has been drawn, but no agent could foresee the time either.
            Phase::Ready { since } if self.exhausted_budget().is_none() => since.0 as u32,
            _ => return None,
        };
        Some(self.expand(prompt, nonce))
    }

    /// Since when the run has waited for [`Input::Assign`].
    pub fn wants_runner(&self) -> Option<Timestamp> {
        self.ready_since().filter(|_| self.node().is_attempted() && !self.wants_scan())
    }

    /// Whether the run waits for [`Input::Observed`].
    pub fn wants_scan(&self) -> bool {
        self.files_in_doubt
            && self.spec.place != Place::Copy
            && self.files.is_some()
            && self.ready_since().is_some()
    }

    /// When [`Input::Tick`] will next have something to do.
    pub fn deadline(&self) -> Option<Timestamp> {
        match &self.phase {
            Phase::Asking { since, .. } => Some(*since + self.bound()),
            Phase::Deferred { deferral, .. } => Some(deferral.until),
            // Allows for preparing, and as long again for storing the results.
            Phase::Attempting(open) if open.stop.is_none() => {
                Some(open.assigned_at + self.bound() + PREPARE_BOUND * 2)
            }
            _ => None,
        }
    }

    /// What the open attempt is to do. It is the same however often it is asked for.
    pub fn intent(&self) -> Option<Intent> {
        let open = self.open_attempt()?;
        let node = self.current();
        let work = match &self.node().kind {
            NodeKind::Command(command) => Work::Command(command.clone()),
            NodeKind::Clone(remote) => Work::Clone(remote.clone()),
            NodeKind::Agent(agent) => {
                let role = &self.plan.roles[&agent.role];
                Work::Agent(Box::new(AgentWork {
                    worker: role.worker.clone(),
                    effort: role.effort.clone(),
                    read_only: agent.read_only || role.read_only,
                    prompt: self.agent_prompt(agent, role, open),
                    outcomes: agent.outcomes.clone(),
                    keep_conversation: agent.context == Context::Continue,
                    conversation: self
                        .visit
                        .conversation
                        .as_ref()
                        .or(self.conversations.get(node))
                        .cloned(),
                    idle: self.idle_bound(),
                }))
            }
            NodeKind::Human { .. } | NodeKind::Terminal(_) => return None,
        };
        let mut sandbox = self.plan.sandbox_of(node);
        sandbox.keep = Some(self.plan.kept_paths());
        Some(Intent {
            run: self.spec.id,
            alias: self.spec.alias.clone(),
            graph: self.plan.graph.name.clone(),
            node: node.clone(),
            attempt: open.id,
            work,
            sandbox,
            bound: self.bound(),
            files: self.files.clone(),
            prefix: self.spec.prefix.clone(),
            branch: self.spec.worktree.as_ref().map(|worktree| worktree.branch.clone()),
        })
    }

    fn ready_since(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Ready { since } if self.pause == Pause::No => Some(since),
            _ => None,
        }
    }

    /// A command worker may well print nothing until its end, so it has no default.
    fn idle_bound(&self) -> Option<Duration> {
        let streams = self.plan.role_of(self.current())?.worker.kind != WorkerKind::Command;
        self.plan
            .graph
            .budget
            .idle
            .or(streams.then_some(DEFAULT_IDLE))
            .filter(|idle| !idle.is_zero())
    }

    /// How long the current attempt or question may last.
    fn bound(&self) -> Duration {
        let budget = &self.plan.graph.budget;
        let left = budget.elapsed.map_or(Duration::MAX, |all| all.saturating_sub(self.elapsed));
        budget.attempt.min(left)
    }
}
