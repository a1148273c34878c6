//! What an attempt is asked to do, and what came of it.

pub(crate) mod limit;
mod preparation;
pub(crate) mod result;
mod trial;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::limit::{Deferral, Limit};
pub use self::preparation::{Preparation, PreparationKind, PreparationResult};
pub use self::trial::{CounterexampleChecks, KeptTests, TrialWork};
use crate::access::Clearance;
use crate::ids::millis;
use crate::{
    Alias, Allowance, AttemptId, BlobId, CacheAccess, CaughtUp, Change, Command, CommitSource,
    Comparison, Conflict, Delivered, Files, ForgeTask, Forges, Glob, LeftOut, McpServer, NodeId,
    Output, Part, Prices, Remote, RunId, Sandbox, Signal, Timestamp, Tokens, Usage, Worker,
    WorkerKind,
};

/// All that an attempt needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Intent {
    pub run: RunId,
    pub alias: Alias,
    pub graph: String,
    pub node: NodeId,
    pub attempt: AttemptId,
    pub work: Work,
    pub sandbox: Sandbox,
    /// Counts from the start of the agent's or check's process.
    #[serde(rename = "bound_ms", with = "millis")]
    #[schemars(with = "u64")]
    pub bound: Duration,
    /// Absent outside a git repository.
    pub files: Option<Files>,
    /// The project's folder in the repository: empty, or ending in `/`.
    pub prefix: String,
    /// The run's own branch, if it has one.
    pub branch: Option<String>,
    /// The first run of its family, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<RunId>,
    /// A tar to lay into HOME.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness: Option<BlobId>,
    /// Its family delivers, so it must not inherit the forge's token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_kept_from_forge: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub document: Option<Document>,
    /// The name of the repository that the files came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The files that its family began with, if its sandbox needs those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_files: Option<Files>,
    /// Present if its sandbox has `cache: true`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheAccess>,
    /// Its files are a delivery's commit. They get the kept files as those were in `first_files`,
    /// so that no agent's edit of one can make a check pass.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_on_commit: bool,
    /// For a runner's own work: the hosts that the run's owner has named for their own tokens.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub forges: Forges,
    /// For a runner's own work: where access rules let it go for the run's owner. A coordinator adds this.
    #[serde(default, skip_serializing_if = "Clearance::is_unlimited")]
    pub clearance: Clearance,
    /// Its files come from outside, so it gets no secret, and needs a container and a gateway.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outside: bool,
    /// For a clone: the branch to compare the cloned commit with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compared_with: Option<String>,
}

/// A file to write once the attempt has run to its end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Document {
    /// From the repository's root.
    pub path: String,
    /// Absent if it is to hold the attempt's own result.
    pub text: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Agent(Box<AgentWork>),
    Command(Command),
    /// The runner does this itself, in no sandbox.
    Clone(Remote),
    /// The runner merges these parts into the files, in order, or else none of them.
    Merge(Vec<Part>),
    Forge(Box<ForgeTask>),
    Trial(Box<TrialWork>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AgentWork {
    pub worker: Worker,
    pub effort: Option<String>,
    pub read_only: bool,
    pub prompt: String,
    pub outcomes: Vec<Signal>,
    /// Whether a later attempt may want this one's conversation.
    pub keep_conversation: bool,
    /// The run itself will not continue it, so a failure to keep it is not worth a note.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_lose_conversation: bool,
    /// The conversation to carry on.
    pub conversation: Option<Conversation>,
    /// A reply that ends with a question then needs no verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_ask: bool,
    /// Nor does one that says that the task is blocked, or was done already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_stop: bool,
    /// How long it may print nothing.
    #[serde(default, rename = "idle_ms", with = "millis::optional")]
    #[schemars(with = "Option<u64>")]
    pub idle: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
    /// The run's level of trust, if the trust ledger is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_limit: Option<NonZeroU64>,
    /// The files from which to show it a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff_from: Option<Files>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_check: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: BTreeMap<String, McpServer>,
    /// The files that it may not edit, from the project's folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<Glob>,
    /// Those among them that it has to put back, and so may edit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to_put_back: Vec<String>,
    /// What is left of the budgets of its run and of that run's ancestors.
    #[serde(default, skip_serializing_if = "Allowance::is_unbounded")]
    pub allowance: Allowance,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prices: Option<Prices>,
    /// Its CLI is to take no settings, hooks, servers or instructions from the project's files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_project_settings: bool,
}

/// How full a conversation's context is, in tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Gauge")]
pub struct ContextUsage {
    pub used: u64,
    pub limit: NonZeroU64,
}

impl ContextUsage {
    pub fn percent(self) -> u64 {
        (self.used.saturating_mul(100) / self.limit).min(100)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Conversation {
    pub kind: WorkerKind,
    pub id: String,
    /// A tar of the CLI's own record. Absent when only the user's home folder has that.
    pub archive: Option<BlobId>,
    /// The running total so far, for CLIs that report only that.
    pub tokens: Tokens,
    /// The same for its cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_micro_usd: Option<u64>,
    /// It is another run's. It goes on under a new id, so that the two never share a record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_borrowed: bool,
    /// Only for an agent whose sessions are tied to a folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recap: Option<Recap>,
}

/// What stands in for a session that cannot be loaded, as outside the folder in which it was held.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Recap {
    /// As the agent saw it.
    pub folder: String,
    /// The prompts and final messages so far, cut to [`crate::text::MESSAGE_LIMIT`].
    pub text: String,
}

impl Conversation {
    pub fn new(kind: WorkerKind, id: String) -> Self {
        let tokens = Tokens::default();
        Self {
            kind,
            id,
            archive: None,
            tokens,
            cost_micro_usd: None,
            is_borrowed: false,
            recap: None,
        }
    }
}

/// All that came of an attempt, as it is sent and stored. Each kind of work fills its own fields.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub end: End,
    /// How long the agent or check ran, leaving out preparation.
    #[serde(rename = "ran_ms", with = "millis")]
    #[schemars(with = "u64")]
    pub ran: Duration,
    /// The agent's final message, cut to [`crate::text::MESSAGE_LIMIT`].
    pub message: Option<String>,
    /// Read from the message before the cut.
    pub verdict: Option<String>,
    /// The steps that started, in declared order.
    #[serde(default)]
    pub steps: Vec<StepResult>,
    #[serde(default)]
    pub usage: Vec<Usage>,
    /// Absent if the run keeps the files that it had.
    pub files: Option<Files>,
    #[serde(default)]
    pub changes: Vec<Change>,
    pub conversation: Option<Conversation>,
    /// What the user should know, but which decides nothing.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Of a clone: the config and graphs in its `.hex/`, by their paths there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, BlobId>,
    /// Its closing JSON, unchecked, if it was asked for some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The commits that the agent's closeout names, and that the repository lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_commits: Vec<String>,
    /// The files that its closeout names, and that exist but are ignored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
    /// The files of the harness that it changed in HOME.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tampered: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<ContextUsage>,
    /// Of a merge: the part that does not fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict: Option<Conflict>,
    /// As far as a delivery has got.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered: Option<Delivered>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setting: Option<Setting>,
    /// The ignored files that an agent wrote, or what a delivery's commit does not hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// As [`crate::Scan::by_hand`], for an attempt in the user's checkout.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by_hand: Vec<String>,
    /// Of a delivery's commit: it would change nothing at origin, so none was made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unchanged: bool,
    /// Of a delivery's push: the target is no longer the one that was merged, so nothing was pushed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_target_moved: bool,
    /// Of an attempt in place: the project's config reads otherwise than it did, even if git sees no change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_changed_config: bool,
    /// The files that an agent's `stop_check` has added. They are artefacts, as those of any check are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made_by_check: Vec<String>,
    /// The builds and `setup`s that came before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preparations: Vec<Preparation>,
    /// Of a clone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_source: Option<CommitSource>,
    /// Of a clone that has a target, or is of a pull request or of a commit from outside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Box<Comparison>>,
    /// Of a clone: every repository that it has fetched from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<String>,
    /// The repository that an access rule has kept it from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub barred_from: Option<String>,
    /// How many of the steers that were sent to it while it worked have reached its agent.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub steers_heard: usize,
    /// Of the first attempt of a repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caught_up: Option<CaughtUp>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// How an attempt was started, as far as only its runner knows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Setting {
    pub image: Option<String>,
    /// Of an agent's first turn, with `{prompt}` and `{result}` in place of those.
    pub argv: Vec<String>,
    pub cli_version: Option<String>,
    /// The address that its CLI was given for its model, if any.
    pub endpoint: Option<String>,
    /// The cloud through which it reached its model, as traces name that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum End {
    /// The agent ended cleanly, or the steps ran, whether or not they passed.
    #[default]
    Completed,
    /// The agent, its provider or the set-up failed. That is never a verdict.
    Failed {
        reason: String,
    },
    CouldNotStart {
        reason: String,
    },
    TimedOut,
    /// The agent printed nothing for as long as it may.
    Silent,
    /// The provider turned the agent away for now.
    Limited {
        limit: Limit,
        #[serde(rename = "resets_at_ms")]
        resets_at: Option<Timestamp>,
        reason: String,
    },
    /// On an order to stop.
    Stopped,
    /// Its agent had used up its allowance, and was about to go on.
    OverBudget,
    /// The runner is shutting down. Another carries on from these files.
    HandedBack,
    /// The runner itself is in trouble. This counts as a loss.
    Abandoned {
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepResult {
    pub label: String,
    /// Absent if it was cut off.
    pub exit: Option<Exit>,
    /// The head and tail of its output.
    pub excerpt: String,
    /// Of its whole output, to tell one failure from another.
    pub digest: BlobId,
    /// The same without times, temporary paths and addresses. Absent for a step that printed very much.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_digest: Option<BlobId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Intent {
    /// The blobs that the attempt may read.
    pub fn blobs(&self) -> impl Iterator<Item = &BlobId> {
        let conversation = self.agent().and_then(|agent| agent.conversation.as_ref());

        let parts = if let Work::Merge(parts) = &self.work { &parts[..] } else { &[] };
        blobs(self.files.as_ref(), conversation)
            .chain(parts.iter().flat_map(Part::blobs))
            .chain(&self.harness)
            .chain(self.first_files.iter().flat_map(Files::blobs))
            .chain(self.earlier_files().into_iter().flat_map(|files| blobs(Some(files), None)))
    }

    /// The earlier files that the attempt compares its own with.
    pub fn earlier_files(&self) -> Vec<&Files> {
        match &self.work {
            Work::Agent(agent) => agent.diff_from.iter().collect(),
            Work::Trial(trial) => trial.earlier_files(),
            Work::Command(_) | Work::Clone(_) | Work::Merge(_) | Work::Forge(_) => Vec::new(),
        }
    }

    /// Whether it runs commands that a reviewer wrote.
    pub fn runs_counterexamples(&self) -> bool {
        matches!(&self.work, Work::Trial(trial) if matches!(**trial, TrialWork::Counterexamples(_)))
    }

    /// The run that its trace is named for.
    pub fn root(&self) -> RunId {
        self.root.unwrap_or(self.run)
    }

    pub fn agent(&self) -> Option<&AgentWork> {
        if let Work::Agent(agent) = &self.work { Some(agent) } else { None }
    }
}

impl Outcome {
    pub fn ended(end: End) -> Self {
        Self { end, ..Self::default() }
    }

    /// The blobs that must be stored before this is journaled.
    pub fn blobs(&self) -> impl Iterator<Item = &BlobId> {
        blobs(self.files.as_ref(), self.conversation.as_ref()).chain(self.settings.values())
    }
}

fn blobs<'a>(
    files: Option<&'a Files>,
    conversation: Option<&'a Conversation>,
) -> impl Iterator<Item = &'a BlobId> {
    files.into_iter().flat_map(Files::blobs).chain(conversation.and_then(|c| c.archive.as_ref()))
}

impl End {
    /// Whether a repeat would carry on from this attempt's files and conversation.
    pub fn is_carried_on(&self) -> bool {
        matches!(self, Self::Silent | Self::Limited { .. } | Self::HandedBack | Self::OverBudget)
    }
}

impl StepResult {
    /// A command node's result.
    pub fn describe_all(steps: &[Self]) -> String {
        let described = steps.iter().map(|Self { label, exit, excerpt, .. }| {
            let end = exit.map_or("was cut off".to_owned(), |exit| exit.to_string());
            format!("step {label} {end}\n{}", crate::text::without_colours(excerpt))
                .trim_end()
                .to_owned()
        });
        described.collect::<Vec<_>>().join("\n\n")
    }

    pub fn has_passed(&self) -> bool {
        self.exit.is_some_and(Exit::is_success)
    }

    /// Whether a shell has said that it cannot find or execute the program.
    pub(crate) fn could_not_run(&self) -> bool {
        matches!(self.exit, Some(Exit::Code(126 | 127)))
    }

    pub fn failed(&self) -> bool {
        self.exit.is_some_and(|exit| !exit.is_success())
    }
}

impl Exit {
    pub fn is_success(self) -> bool {
        self == Self::Code(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}
