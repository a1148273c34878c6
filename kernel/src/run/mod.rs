//! A run's state, and what a driver may ask of it.
//!
//! A driver calls [`Run::handle`], stores the events, and only then applies them with
//! [`Run::apply`]. It learns what to do next from [`Run::wants_runner`], [`Run::wants_scan`],
//! [`Run::intent`], [`Run::deadline`] and [`Run::family`].
//!
//! Each file in `transition/` decides the events for one kind of input, and records them. Each
//! file in `policy/` owns one set of rules that transitions consult, with the state for those.

mod activity;
mod contribution;
mod decide;
mod edited_settings;
mod explain;
mod first_files;
mod fold;
mod follow;
mod fork;
mod handoff;
mod intent;
mod legacy;
mod metadata;
mod outputs;
pub(crate) mod passage;
mod policy;
mod prompt;
mod retry;
#[cfg(test)]
pub(crate) mod tests;
mod tokens;
mod transition;
mod work;
pub use self::edited_settings::EditedSetting;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::activity::{Activity, AttemptKind};
pub use self::contribution::Reviewed;
pub use self::decide::{Input, Rejection};
pub use self::fold::FoldError;
pub use self::follow::{FollowEvent, FollowView, Poll, PollOrder};
pub use self::fork::ChildWait;
pub use self::handoff::{Remedy, Wording};
pub use self::metadata::{BatchPosition, RunMetadata};
pub use self::passage::Passage;
pub use self::policy::approval::LookAnswer;
pub use self::policy::bounds::PREPARE_BOUND;
pub use self::policy::counterexamples::Counterexample;
pub use self::policy::rounds::Round;
pub use self::policy::trust::Shortfall;
pub use self::policy::waivers::Waiver;
pub use self::retry::{
    Aim, Checkpoint, Obstacle, Progress, Relation, RetryError, Superseded, rewind,
};
pub use self::transition::finish::Conclusion;
pub use self::transition::trial::Trial;
pub use self::work::RunWork;
use crate::End;
use crate::attempt::limit::Patience;
pub use crate::event::{Assignee, Disposition, Loss, Missing, Move, StopReason, Via};
pub use crate::spec::{Place, RunSpec, Worktree};
pub use crate::trust::{Breach, Deduction, Deductions, Levels, Trust, TrustRules};
use crate::{
    Allowance, AttemptId, Conversation, Credential, Deferral, Node, NodeId, Plan, Purpose,
    RunnerName, Signal, Timestamp, Usage,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    spec: Arc<RunSpec>,
    /// The spec's plan, with the roles and bounds of the latest resume.
    plan: Arc<Plan>,
    purpose: Purpose,
    created_at: Timestamp,
    updated_at: Timestamp,
    /// What it took over from the run that it continues.
    checkpoint: Option<Arc<Checkpoint>>,

    // Where the run is.
    visit: Visit,
    /// The visit before that, which a retry repeats if it led to a failure terminal.
    last_visit: Option<Arc<Visit>>,
    /// During an epilogue, the visit at which the run has stopped.
    stopped_visit: Option<Arc<Visit>>,
    activity: Activity,
    phase: Phase,
    pause: transition::pause::Pause,

    // What it has gathered.
    files: work::FileState,
    outputs: outputs::Outputs,
    guidance: transition::steer::Guidance,
    /// One for each visit to a spawn node that handed out units, oldest first.
    forks: Vec<Arc<fork::Fork>>,
    /// Those of the run that it continues, whose units may be reused too.
    earlier_forks: Vec<Arc<fork::Fork>>,

    // The state of each policy.
    meter: policy::bounds::Meter,
    conversations: policy::context::Conversations,
    evidence: policy::evidence::EvidenceTracker,
    protection: policy::protect::Protection,
    push: policy::push::PushState,
    reviews: policy::rounds::Reviews,
    stalls: policy::stall::Stalls,
    approval: policy::approval::Approval,
    /// The nodes whose next visit a waiver takes the place of.
    skips: BTreeSet<NodeId>,
    /// Present from the time that its pull request is open, if it follows that.
    following: Option<Box<follow::Following>>,
    /// Present in a repair, once its first attempt has been to origin.
    caught_up: Option<Arc<crate::CaughtUp>>,
    /// [`crate::AttemptId::ACCESS`] has been used.
    has_tried_access: bool,
    /// In a repair: the final messages of the agents that may edit, which hold the replies to a review.
    repairers_words: Vec<Arc<str>>,
    /// Absent unless the plan has rules for trust.
    trust: Option<policy::trust::TrustLedger>,
}

/// One entry into a node.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Visit {
    node: NodeId,
    via: Via,
    setbacks: Setbacks,
    /// The conversation of an attempt that was cut short or sent back, which its repeat carries on.
    conversation: Option<Conversation>,
    /// The conversation of the last attempt, in case its output is sent back.
    last_conversation: Option<Conversation>,
    /// Why the agent's output was sent back, if it was.
    sent_back: Option<String>,
    context: Option<policy::context::ContextNote>,
    /// The last of the run's forks belongs to this visit.
    is_forked: bool,
    /// How its last attempt ended.
    last_end: Option<End>,
    /// That attempt's build or `setup` failed, so its agent or check never started.
    was_unprepared: bool,
    /// The attempt that has changed a protected file.
    violated_in: Option<AttemptId>,
    /// The steers that its last attempt has used up.
    steers_given: Vec<String>,
    /// What its agent has asked, also in the run that this one continues.
    exchanges: Vec<policy::questions::Exchange>,
    /// How many of those it has asked in this run.
    questions_asked: usize,
    /// No attempt has had the last answer yet.
    is_answered: bool,
    is_at_last_look: bool,
    /// What its agent has named as the reason why it cannot go on.
    blocker: Option<String>,

    has_had_trial: bool,
    /// How the tests that its command keeps have been edited, as its trial has found.
    test_edits: String,
}

/// What has made a visit repeat its attempt. Each has a bound.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Setbacks {
    /// The runner of each attempt that was lost.
    lost_on: Vec<RunnerName>,
    hand_backs: usize,
    silences: usize,
    patience: Patience,
}

/// How far the current [`Activity`] has got.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Phase {
    /// No attempt, question or wait is under way.
    Ready {
        since: Timestamp,
    },
    Attempting(Box<OpenAttempt>),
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
    Finished(Conclusion),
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
    /// They stay for a later agent, since this one may not edit.
    keeps_steers: bool,
    /// How much of all that the owner has said its prompt holds.
    said: usize,
    /// The places, among the run's steers, of those that are sent to it while it works.
    live_steers: Vec<usize>,
    /// What the budgets of the run's ancestors left when it began.
    allowance: Allowance,
    /// What it has used so far, and when that was journaled.
    pub usage: Vec<Usage>,
    metered_at: Timestamp,
    /// Present once its gateway has drawn on a budget.
    pub grant: Option<crate::Grant>,
}

impl OpenAttempt {
    /// A runner chooses its own name, but NATS vouches for its credential.
    pub fn belongs_to(&self, runner: &RunnerName, credential: &Credential) -> bool {
        self.runner == *runner
            && self.assignee.as_ref().is_none_or(|own| own.credential == *credential)
    }
}

impl Visit {
    fn new(node: NodeId, via: Via) -> Self {
        Self {
            node,
            via,
            setbacks: Setbacks::default(),
            conversation: None,
            last_conversation: None,
            sent_back: None,
            context: None,
            is_forked: false,
            last_end: None,
            was_unprepared: false,
            violated_in: None,
            steers_given: Vec::new(),
            exchanges: Vec::new(),
            questions_asked: 0,
            is_answered: false,
            is_at_last_look: false,
            blocker: None,
            has_had_trial: false,
            test_edits: String::new(),
        }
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

    pub fn open_attempt(&self) -> Option<&OpenAttempt> {
        if let Phase::Attempting(open) = &self.phase { Some(open) } else { None }
    }
}
