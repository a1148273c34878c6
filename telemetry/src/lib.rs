//! Exports one OpenTelemetry trace for each run.
//!
//! A run outlives any process, so no process can hold its spans open. The run's span, each
//! attempt's and its wait in the queue are made from the journal once they have ended
//! ([`export_entry`]). What an attempt does is timed live, with `tracing` ([`Phase`]). The two
//! halves meet because their ids follow from the run's.

mod export;
mod ids;
mod journal;
mod live;
mod names;

pub use export::{Delivery, SetupError, check_protocol, finish, is_exporting, start};
pub use journal::{export_entry, has_spans};
pub use live::{Phase, ToolSpan, captures_content, conclude, fail, traceparent};
