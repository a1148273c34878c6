//! Where `tracing` goes: log lines to stderr, and spans to an OpenTelemetry collector.

use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::console;
use crate::error::{Error, Result};

pub(crate) fn start_for_server() -> Result<()> {
    let targets = match std::env::var("HEXFLEET_LOG") {
        Ok(wanted) => wanted.parse().map_err(|_| {
            Error::Refused("HEXFLEET_LOG must look like `hexfleet=debug`".to_owned())
        })?,
        Err(_) => Targets::new().with_target("hexfleet", Level::INFO),
    };
    start(Some(targets))
}

/// A local run exports spans, but writes no log lines.
pub(crate) fn start_for_local_runs() -> Result<()> {
    start(None)
}

fn start(logged: Option<Targets>) -> Result<()> {
    hexfleet_telemetry::check_protocol().map_err(Error::Refused)?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // A trace that cannot be exported must not stop a run.
    let spans = hexfleet_telemetry::start().unwrap_or_else(|error| {
        console::warning(format!("no traces are exported: {error}; check the OTEL_* variables"));
        None
    });
    tracing_subscriber::registry()
        .with(spans)
        .with(logged.map(|targets| lines.with_filter(targets)))
        .init();
    Ok(())
}
