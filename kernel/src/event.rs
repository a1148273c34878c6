//! The facts that a journal holds. Their JSON is a stored format: add to it, but change nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Allowance, AttemptId, BlobId, Change, Conversation, Credential, Deduction, Deferral, Files,
    Finding, Incarnation, NodeId, Outcome, Part, Relative, Report, Requirement, Roles, Round,
    RunSpec, RunnerName, Signal, StructuredOutput, Unit, UnitId, Usage, text,
};
use crate::{Checkpoint, Counterexample, Delivered, FollowEvent, Trial};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// Also enters the graph's entry node.
    RunCreated(Arc<RunSpec>),
    /// Follows `run_created` in a run that continues another. It enters the checkpoint's node in
    /// place of the entry node.
    Continued {
        checkpoint: Arc<Checkpoint>,
    },
    /// Follows `run_created` if the plan needs approval. A release that would deliver without a last
    /// look cannot read this, and so leaves the run alone.
    ApprovalRequired,
    /// Spends one of the node's visits.
    NodeEntered {
        node: NodeId,
        via: Via,
    },
    /// `nonce` marks the fences in the attempt's prompt.
    AttemptAssigned {
        attempt: AttemptId,
        runner: RunnerName,
        /// Absent in a local run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        assignee: Option<Assignee>,
        nonce: u32,
        /// Its agent may not edit, so the steers that it is shown stay for one that may.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_steers: bool,
        /// What the budgets of the run's ancestors leave for it.
        #[serde(default, skip_serializing_if = "Allowance::is_unbounded")]
        allowance: Allowance,
    },
    /// All that the open attempt has used so far. Its end replaces this.
    AttemptSpent {
        attempt: AttemptId,
        usage: Vec<Usage>,
        /// Present if its gateway has drawn on the budgets. It replaces any earlier grant.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        grant: Option<crate::Grant>,
    },
    StopOrdered {
        attempt: AttemptId,
        reason: StopReason,
    },
    AttemptFinished {
        attempt: AttemptId,
        outcome: Box<Outcome>,
    },
    AttemptLost {
        attempt: AttemptId,
        cause: Loss,
        /// What it is known to have used.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        usage: Vec<Usage>,
    },
    /// The visit waits for a provider's limit to pass.
    Deferred(Deferral),
    Woken,
    /// Ends the visit.
    Signalled {
        signal: Signal,
    },
    QuestionAsked {
        nonce: u32,
    },
    Answered {
        text: String,
    },
    /// The attempt has ended with a question, and the visit goes on once that is answered.
    AgentAsked {
        question: String,
    },
    /// The attempt's agent says that it cannot do its task, and the run ends.
    AgentBlocked {
        reason: String,
    },
    /// The attempt's agent says that its task needs no work.
    FoundDone {
        reason: String,
    },
    /// The visit's next attempt runs on a throwaway copy.
    TrialBegan {
        trial: Trial,
    },
    TrialEnded,
    /// These checks have confirmed their findings, and must pass from now on.
    ChecksKept {
        counterexamples: Vec<Counterexample>,
    },
    /// The review takes back the checks of these findings.
    ChecksWithdrawn {
        ids: Vec<String>,
    },
    /// The kept checks were run on the latest files. `failures` has the output of each that failed, by its finding's id.
    Rechecked {
        failures: BTreeMap<String, String>,
    },
    /// The run's tests no longer demand its work, so the current command fails without running.
    TestsLost {
        why: String,
    },
    /// The run will end as given, once the agent `node` has had a visit.
    EpilogueBegan {
        node: NodeId,
        disposition: Disposition,
        why: Option<String>,
    },
    EpilogueEnded,
    /// What the attempt's agent says that it has assumed.
    Assumed {
        assumptions: Vec<String>,
    },
    /// The work is accepted, and the question that follows is its last look.
    ApprovalRequested,
    /// For the files as they are now.
    Approved,
    /// Ends the visit without an attempt, since a person has waived the review.
    Overruled {
        signal: Signal,
    },
    /// Each `KEY=VALUE` replaces a bound.
    BudgetChanged {
        budget: Vec<String>,
    },
    Steered {
        text: String,
        /// It is also sent to the agent of the open attempt.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        now: bool,
        /// That agent may not edit, so the steer stays for one that may.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_kept: bool,
    },
    /// To take effect once the attempt in flight has ended.
    PauseRequested,
    Paused,
    /// With the caller's current roles, if it had any to give.
    Resumed {
        roles: Option<Roles>,
    },
    /// The user's checkout was scanned between attempts.
    FilesObserved {
        files: Files,
        changes: Vec<Change>,
    },
    RunFinished {
        disposition: Disposition,
        why: Option<String>,
    },
    /// The run has left the user's checkout. It may have finished.
    Moved(Box<Move>),

    /// The attempt's output is as asked. `invented` is what a closeout claims falsely.
    Produced {
        product: Arc<StructuredOutput>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        invented: Vec<String>,
        /// How findings compare with the node's last. Absent in what earlier releases stored.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        round: Option<Round>,
    },
    /// The output is not as asked, and the agent gets one more try.
    SentBack {
        why: String,
    },
    /// The output is not as asked, and there is no other try.
    OutputRefused {
        why: String,
    },
    /// This visit is the last in the node's conversation.
    ContextWarned,
    /// This visit begins a new conversation, from a handoff.
    StartedAfresh,
    TrustDeducted(Deduction),
    TrustAwarded {
        points: u32,
        reason: Option<String>,
    },

    /// With the units' whole prompts, whose fences `nonce` marks.
    Forked {
        units: Vec<Unit>,
        nonce: u32,
    },
    /// Comes before the child's own journal. `allowance` bounds the child's descendants.
    ChildStarted {
        unit: UnitId,
        run: Relative,
        allowance: u32,
    },
    ChildEnded {
        unit: UnitId,
        report: Arc<Report>,
    },
    ChildReused {
        unit: UnitId,
        report: Arc<Report>,
    },
    ChildRefused {
        unit: UnitId,
        why: String,
    },
    /// A child that needs an answer, or follows a pull request, does not count against its spawn's `max`.
    ChildWaits {
        unit: UnitId,
        needs_answer: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        follows: Option<Arc<Delivered>>,
    },
    /// The open children are to be interrupted or cancelled.
    Recalled {
        reason: StopReason,
    },
    /// The pause that follows is the parent's, and ends with that.
    Held,
    /// Ends the visit to a spawn node. `findings` are the children's, pooled.
    Joined {
        signal: Signal,
        result: String,
        findings: Vec<Finding>,
        /// As for `produced`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        round: Option<Round>,
    },
    /// The attempt has changed these files in `protect`.
    ProtectedChanged {
        paths: Vec<String>,
    },
    /// The files that a command has just added are work, and no artefacts.
    CommandEdited {
        paths: Vec<String>,
    },
    /// The first scan after an attempt was lost. The changes count as that attempt's.
    FilesRecovered {
        files: Files,
        changes: Vec<Change>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notes: Vec<String>,
    },
    /// The run will end as given, once a runner has looked whether its push landed.
    ConfirmingPush {
        disposition: Disposition,
        why: Option<String>,
    },
    /// The run will end as given, once its story's issue has been told.
    Blocked {
        disposition: Disposition,
        why: Option<String>,
    },
    /// The next attempt finds out whether the delivery's logins will do.
    CheckingAccess,
    /// A step in following the run's pull request.
    PullRequest(FollowEvent),
}

/// The process of a fleet that an attempt is given to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Assignee {
    /// Only this NATS user may speak for the attempt.
    pub credential: Credential,
    /// Only this start of the runner may begin the attempt. A later one cannot know whether it has begun.
    pub incarnation: Incarnation,
}

/// What a run needs to go on as a copy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    /// The files that it began with, now with a snapshot.
    pub start: Files,
    pub files: Files,
    /// Since the files were last observed.
    pub changes: Vec<Change>,
    pub conversations: BTreeMap<NodeId, Conversation>,
    /// The conversation of a visit which was cut short, and is to be carried on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Conversation>,
}

impl Event {
    /// The blobs that must be kept for as long as this is.
    pub fn blobs(&self) -> Vec<&BlobId> {
        match self {
            Self::RunCreated(spec) => {
                let inherited =
                    spec.lineage.iter().flat_map(|lineage| &lineage.inherits).flat_map(Part::blobs);
                spec.plan.blobs(spec.files.as_ref()).chain(inherited).collect()
            }
            Self::Continued { checkpoint } => checkpoint.blobs(),
            Self::ChildEnded { report, .. } | Self::ChildReused { report, .. } => report.blobs(),
            Self::AttemptFinished { outcome, .. } => outcome.blobs().collect(),
            Self::Moved(moved) => {
                let conversations = moved.conversations.values().chain(&moved.unfinished);
                let archives = conversations.filter_map(|c| c.archive.as_ref());
                moved.start.blobs().chain(moved.files.blobs()).chain(archives).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// How a node was reached.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Via {
    Entry,
    Edge {
        from: NodeId,
        signal: Signal,
    },
    Unmet {
        missing: Vec<Missing>,
    },
    /// Its work is to be delivered.
    Accepted,
    /// Its pull request is open, and is to be followed.
    Delivered,
    /// It is to repair a pull request.
    Repair,
    /// A person has sent the run here, to change work that exists.
    FollowUp,
    /// A person has sent the work back from its last look.
    Comment {
        text: String,
    },
    /// The earlier run's work had its evidence, and still could not go on.
    Objection {
        why: String,
    },
}

/// A requirement that does not hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Missing {
    pub requirement: Requirement,
    /// The node's latest signal.
    pub found: Option<Signal>,
    /// The paths that changed since, if that is the trouble.
    pub changed: Vec<String>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    // In rising order of finality: a later order replaces an earlier one only if it is greater.
    Interrupt,
    /// The runner should have ended the attempt at its bound, and has not.
    Overdue,
    /// Its family has spent all that it may.
    Budget,
    Cancel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    LeaseLapsed,
    /// A local run's driver died. Only a person can repeat the attempt, so this is not counted.
    DriverDied,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Disposition {
    Succeeded,
    Failed,
    TimedOut,
    BudgetExhausted,
    Cancelled,
}

impl Disposition {
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::BudgetExhausted => "budget_exhausted",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Disposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requirement, found, changed } = self;
        let node = &requirement.node;
        match found {
            None => write!(f, "{requirement} is required, but `{node}` never ran"),
            Some(found) if changed.is_empty() => {
                write!(f, "{requirement} is required, but `{node}` last gave `{found}`")
            }
            Some(_) => write!(
                f,
                "{requirement} is stale: {} changed after `{node}` ran",
                text::some_of(changed)
            ),
        }
    }
}

impl Event {
    /// Whether it belongs to [`AttemptId::ACCESS`].
    pub fn is_of_access_check(&self) -> bool {
        match self {
            Self::CheckingAccess => true,
            Self::AttemptAssigned { attempt, .. }
            | Self::StopOrdered { attempt, .. }
            | Self::AttemptFinished { attempt, .. }
            | Self::AttemptLost { attempt, .. } => *attempt == AttemptId::ACCESS,
            _ => false,
        }
    }
}
