//! A run's state, and what a driver may ask of it.
//!
//! A driver calls [`Run::handle`], stores the events, and only then applies them with
//! [`Run::apply`]. It learns what to do next from [`Run::wants_runner`], [`Run::wants_scan`],
//! [`Run::intent`], [`Run::deadline`] and [`Run::child_actions`].

mod conduct;
mod decide;
mod evidence;
mod fold;
mod fold_family;

mod fork;
mod handoff;
mod intent;
mod join;
mod judge;
mod metadata;
pub(crate) mod passage;
mod product;
mod prompt;
mod push;
mod rounds;
mod route;
mod shipping;
#[cfg(test)]
mod tests;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::attempt::limit::Patience;
pub use crate::event::{
    Assignee, Disposition, Loss, Missing, Move, Place, RunSpec, StopReason, Via, Worktree,
};
pub use crate::trust::{Breach, Deduction, Deductions, Levels, Trust, TrustRules};
use crate::{
    AttemptId, Change, ContextUsage, Conversation, Credential, Deferral, Delivered, Files, Human,
    LeftOut, Node, NodeId, NodeKind, Plan, RunnerName, Signal, Spend, StructuredOutput, Timestamp,
    WorkerKind,
};
pub use decide::{Input, Rejection};
use evidence::EvidenceTracker;
pub use fold::FoldError;
use fork::Fork;
pub use metadata::{BatchPosition, RunMetadata};
pub use passage::Passage;
use push::Push;
pub use rounds::Round;
use route::failed;
pub use work::RunWork;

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
    /// How often each node has given `failed` since it last gave anything else.
    failures: BTreeMap<NodeId, u32>,
    attempts: u32,
    elapsed: Duration,
    spend: Spend,

    /// What `{{node.result}}` gives.
    results: BTreeMap<NodeId, String>,
    conversations: BTreeMap<NodeId, Conversation>,
    /// Kept until an attempt that received them has run to its end.
    steers: Vec<String>,

    /// What people have answered or told it, oldest first.
    decisions: Vec<Arc<str>>,
    context_usages: BTreeMap<NodeId, ContextUsage>,
    /// The nodes whose conversations have had their last visit.
    warned: BTreeSet<NodeId>,

    /// What `{{node.output}}` gives.
    products: BTreeMap<NodeId, Arc<StructuredOutput>>,
    /// The last nodes to give a message, findings and a closeout.
    speaker: Option<NodeId>,
    reviewer: Option<NodeId>,
    accountant: Option<NodeId>,
    /// What that closeout claims falsely.
    invented: Vec<String>,
    /// The agent who said that the tests pass, until another works or it has paid for that.
    claimant: Option<NodeId>,
    trust: Option<Trust>,

    /// One for each visit to a spawn node that got as far, oldest first.
    forks: Vec<Arc<Fork>>,
    /// It has yet to merge the work of its needs.
    must_inherit: bool,
    /// What that merge has changed.
    inherited: Vec<Change>,
    is_held: bool,

    rounds: Vec<Round>,
    /// All that has sent its work back.
    trail: Vec<Arc<str>>,
    /// The protected files that attempts have changed.
    violated: BTreeSet<String>,
    /// In the child that delivers: the commit so far, and its files.
    committed: Option<(Delivered, Files)>,
    push: Push,
    /// What attempts have reported that they made, and that the files do not hold.
    left_out: BTreeSet<LeftOut>,
    /// How it ends, once it has said so on its story's issue, or has confirmed its push.
    ending: Option<(Disposition, Option<String>)>,

    files: Option<Files>,
    /// The user may have edited the checkout since `files` was taken.
    files_in_doubt: bool,
    /// An attempt was lost, and no scan has looked for its edits since.
    has_unseen_edits: bool,
    evidence: EvidenceTracker,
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
    /// That of the last attempt, in case its output is sent back.
    last_conversation: Option<Conversation>,
    sent_back: Option<String>,
    context: Option<ContextNote>,
    is_forked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ContextNote {
    Warned,
    Afresh,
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

impl AsRef<Self> for Run {
    fn as_ref(&self) -> &Self {
        self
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
        matches!(self.node().kind, NodeKind::Agent(_)) && !self.is_at_task()
    }

    /// Whether its attempt, now or next, is a merge.
    pub fn is_merging(&self) -> bool {
        self.ending.is_none()
            && (self.must_inherit || matches!(self.node().kind, NodeKind::Spawn(_)))
    }

    /// Whether that attempt is the runner's own work, whatever the node's may be.
    pub fn is_at_task(&self) -> bool {
        self.ending.is_some() || self.must_inherit || !self.node().is_sandboxed()
    }

    fn uses_forge(&self) -> bool {
        self.plan.is_kept_from_forge
            || self.plan.delivery.is_some()
            || !self.plan.stories.is_empty()
            || self.plan.story.is_some()
            || self.spec.lineage.as_ref().is_some_and(|lineage| lineage.uses_forge)
    }

    pub fn has_changes(&self) -> bool {
        self.files
            .as_ref()
            .zip(self.spec.files.as_ref())
            .is_some_and(|(now, start)| now.tree != start.tree)
    }

    /// That of the current node's conversation, or else of the last agent's.
    pub fn context_usage(&self) -> Option<ContextUsage> {
        self.context_usages
            .get(self.current())
            .or_else(|| self.context_usages.get(self.speaker.as_ref()?))
            .copied()
    }

    /// Whether its pause is its parent's.
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub(crate) fn stop_order(&self) -> Option<StopReason> {
        self.open_attempt()
            .and_then(|open| open.stop)
            .max(self.fork().and_then(|(fork, _)| fork.stop))
    }

    pub fn visits(&self, node: &NodeId) -> u32 {
        self.visits.get(node).copied().unwrap_or(0)
    }

    /// The requirements of acceptance that do not hold now.
    pub fn missing_evidence(&self) -> Vec<Missing> {
        self.evidence.missing(&self.plan.graph)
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
        self.stop_order() == Some(StopReason::Cancel) && self.disposition().is_none()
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
        let Human { prompt, answer: None, .. } = self.human()? else { return None };
        let nonce = match self.phase {
            Phase::Asking { nonce, .. } => nonce,
            // None has been drawn, but no agent could foresee the time either.
            Phase::Ready { since } if self.exhausted_budget().is_none() => since.0 as u32,
            _ => return None,
        };
        Some(self.expand(prompt, nonce))
    }

    /// The choices that go with the question.
    pub fn outcomes(&self) -> &[Signal] {
        self.human().map_or(&[], |human| &human.outcomes)
    }

    fn human(&self) -> Option<&Human> {
        if let NodeKind::Human(human) = &self.node().kind {
            Some(human).filter(|_| !self.must_inherit && self.ending.is_none())
        } else {
            None
        }
    }

    /// Since when the run has waited for [`Input::Assign`].
    pub fn wants_runner(&self) -> Option<Timestamp> {
        let has_work = || {
            self.must_inherit
                || self.ending.is_some()
                || self.node().is_attempted()
                || self.wants_join()
        };
        self.ready_since().filter(|_| has_work() && !self.wants_scan())
    }

    /// Whether the run waits for [`Input::Observed`].
    pub fn wants_scan(&self) -> bool {
        // A lost attempt's edits are looked for even in a pause, before the user's join them.
        let may_scan = matches!(self.phase, Phase::Ready { .. })
            && (self.pause == Pause::No || self.has_unseen_edits);
        self.files_in_doubt
            && self.spec.place != Place::Copy
            && self.files.is_some()
            && may_scan
            && !self.has_open_children()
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
        let own = self.ending.as_ref().map(|_| PREPARE_BOUND).or_else(|| self.human()?.timeout);
        own.unwrap_or(budget.attempt.min(left))
    }
}
