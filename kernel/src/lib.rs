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

pub mod access;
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
pub mod priority;
pub mod run;
pub mod sandbox;
pub mod schema;
mod source;
mod spec;
pub mod spend;
pub mod text;
mod trust;

pub use event::Event;
pub use ids::*;
pub use plan::Plan;
pub use run::{Input, Run};

// The kernel's own files name these items flat.
use self::{
    attempt::*, config::*, delivery::*, family::*, files::*, graph::*, output::*, plan::*, run::*,
    sandbox::*, spend::*,
};
