//! The rules of a run, with no IO, clock, randomness or async.
//!
//! Texts are resolved into a frozen [`Plan`]. A [`Run`] is then a fold of [`Event`]s, and
//! [`Run::handle`] decides which events an [`Input`] adds. A driver stores those events, applies
//! them, and does what the run then waits for:
//!
//! ```
//! use hexfleet_kernel::attempt::Outcome;
//! use hexfleet_kernel::config::Config;
//! use hexfleet_kernel::plan::Source;
//! use hexfleet_kernel::run::{Disposition, RunSpec};
//! use hexfleet_kernel::{Input, Plan, Run, RunId, RunnerName, Timestamp};
//!
//! let config = Config::merge([&Source::new("config", "workers: {cat: {command: [cat]}}")])?;
//! let graph = "{name: greet, entry: hello, nodes: {
//!     hello: {agent: {role: cat, prompt: Say hello.}, on: {done: end}},
//!     end: {terminal: succeeded}}}";
//! let plan = Plan::resolve(&Source::new("graph", graph), &config)?;
//! let spec = RunSpec::new(RunId(uuid::Uuid::nil()), "greet".parse()?, plan);
//!
//! // A real driver reads its clock, and draws a random nonce, for each input.
//! let (now, nonce, runner) = (Timestamp(0), 7, RunnerName::local());
//! let mut journal = Run::create(spec, now, nonce)?;
//! let mut run = Run::from_events(&journal, now)?;
//! while run.disposition().is_none() {
//!     let input = match run.intent() {
//!         None => Input::Assign { runner: runner.clone(), assignee: None },
//!         Some(intent) => {
//!             let outcome = Box::new(Outcome::default());
//!             Input::Report { attempt: intent.attempt, runner: runner.clone(), outcome }
//!         }
//!     };
//!     let events = run.handle(input, now, nonce)?;
//!     journal.extend(events.clone());
//!     events.iter().try_for_each(|event| run.apply(event, now))?;
//! }
//! assert_eq!(run.disposition(), Some(Disposition::Succeeded));
//! assert_eq!(Run::from_events(&journal, now)?, run);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod attempt;
pub mod config;
pub mod delivery;
mod event;
pub mod family;
pub mod files;
#[cfg(test)]
mod fuzz;
pub mod graph;
mod ids;
pub mod output;
pub mod plan;
pub mod run;
pub mod sandbox;
pub mod schema;
mod source;
pub mod spend;
pub mod text;
mod transitional;
mod trust;

pub use event::Event;
pub use ids::*;
pub use plan::Plan;
pub use run::{Input, Run};

// TRANSITIONAL: callers should name each of these by its module. The kernel's own files use the
// flat names, so when this block goes, put this line in its place:
// use self::{attempt::*, config::*, delivery::*, family::*, files::*, graph::*, output::*, plan::*, run::*, sandbox::*, spend::*};
pub use self::{
    attempt::{
        AgentWork, ContextUsage, Conversation, Deferral, Document, End, Exit, Intent, Limit,
        Outcome, Setting, StepResult, Work,
    },
    config::{Backlog, Capture, Config, Role, Roles, Worker, WorkerKind},
    delivery::{
        Delivered, Delivery, DeliveryMode, DeliverySpec, FORGE_TOKENS, ForgeTask, Home,
        PullRequest, Remote, RemoteError, Story, StoryRow, StoryState,
    },
    family::{
        ChildAction, Conflict, Each, Found, Join, Lineage, Member, MemberState, Part, Relative,
        Report, RunLookup, Spawn, Unit,
    },
    files::{
        Carried, Change, FileVersion, Files, GitState, Glob, LeftOut, Omission, Scan, Snapshot,
    },
    graph::{
        Acceptance, Agent, Budget, Command, Context, Ending, Evidence, Graph, Human, Mode, Node,
        NodeKind, Requirement, Step, Template,
    },
    output::{
        Account, CheckResult, Closeout, Finding, MAX_OUTPUT_BYTES, Output, Severity,
        StructuredOutput, TestClaim, closing_json, verdict,
    },
    plan::{Harness, MAX_PROMPT_BYTES, MAX_SOURCE_BYTES, PlanError, Purpose, Source, SourceError},
    run::{
        Assignee, BatchPosition, Breach, Deduction, Deductions, Disposition, FoldError, Levels,
        Loss, Missing, Move, OpenAttempt, PREPARE_BOUND, Passage, Place, Rejection, Round,
        RunMetadata, RunSpec, RunWork, StopReason, Trust, TrustRules, Via, Worktree,
    },
    sandbox::{Cpus, Memory, Network, Sandbox, Service},
    spend::{Cap, CapSetting, Override, Spend, Tokens, Totals, Usage, Usd},
};
