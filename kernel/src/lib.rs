//! The rules of a run, with no IO, clock, randomness or async.
//!
//! Texts are resolved into a frozen [`Plan`]. A [`Run`] is then a fold of [`Event`]s, and
//! [`Run::handle`] decides which events an [`Input`] adds. Storing them, and doing what they ask
//! for, is left to a driver.

mod attempt;
mod budget;
mod config;
mod delivery;
mod event;
mod family;
mod files;
#[cfg(test)]
mod fuzz;
mod glob;
mod graph;
mod ids;
mod left_out;
mod limit;
mod metadata;
mod output;
mod passage;
mod plan;
mod remote;
mod replay;
mod run;
mod sandbox;
pub mod schema;
mod source;
mod story;
mod template;
pub mod text;
mod trust;
mod usage;
pub mod verdict;

pub use attempt::{
    AgentWork, ContextUsage, Conversation, Document, End, Exit, Intent, Outcome, Setting,
    StepResult, Work,
};
pub use budget::{Cap, CapSetting, Override, Usd};
pub use config::{Backlog, Capture, Config, Role, Roles, Worker, WorkerKind};
pub use delivery::{
    Delivered, Delivery, DeliveryMode, DeliverySpec, FORGE_TOKENS, ForgeTask, PullRequest,
};
pub use event::{
    Assignee, Disposition, Event, Loss, Missing, Move, Place, RunSpec, StopReason, Via, Worktree,
};
pub use family::{
    ChildAction, Conflict, Each, Found, Join, Lineage, Member, MemberState, Part, Relative, Report,
    RunLookup, Spawn, Unit,
};
pub use files::{Carried, Change, FileVersion, Files, GitState, Scan, Snapshot};
pub use glob::Glob;
pub use graph::{
    Acceptance, Agent, Budget, Command, Context, Ending, Evidence, Graph, Human, Mode, Node,
    NodeKind, Requirement, Step,
};
pub use ids::{
    Alias, AttemptId, BatchId, BlobId, Credential, Day, GitId, Incarnation, InvalidId, NodeId,
    Person, RunId, RunnerName, SecretName, Signal, Timestamp, UnitId,
};
pub use left_out::{LeftOut, Omission};
pub use limit::{Deferral, Limit};
pub use metadata::{BatchPosition, RunMetadata};
pub use output::{
    Account, CheckResult, Closeout, Finding, MAX_OUTPUT_BYTES, Output, Severity, StructuredOutput,
    TestClaim, closing_json,
};
pub use passage::Passage;
pub use plan::{Harness, MAX_PROMPT_BYTES, Plan, PlanError};
pub use remote::{Remote, RemoteError};
pub use run::{FoldError, Input, OpenAttempt, PREPARE_BOUND, Rejection, Round, Run, RunWork};
pub use sandbox::{Cpus, Memory, Network, Sandbox, Service};
pub use source::{MAX_SOURCE_BYTES, Source, SourceError};
pub use story::{Home, Story, StoryRow, StoryState};
pub use template::Template;
pub use trust::{Breach, Deduction, Deductions, Levels, Trust, TrustRules};
pub use usage::{Spend, Tokens, Totals, Usage};
