//! Adds to the kernel's facts the command or flag that goes on from each. The CLI and the API share it.

use hexfleet_kernel::Run;
use hexfleet_kernel::run::Remedy;

/// The command that carries `remedy` out, in backticks.
pub fn command(remedy: Remedy<'_>) -> String {
    match remedy {
        Remedy::Apply(run) => format!("`hexfleet apply {run}`"),
        Remedy::Award { run, points } => format!("`hexfleet trust award {run} {points}`"),
        Remedy::Respond(run) => format!("`hexfleet respond {run}`"),
        Remedy::Resume(run) => format!("`hexfleet resume {run}`"),
    }
}

/// Why only a person can let `run` go on, and how.
pub fn withheld(run: &Run) -> Option<String> {
    Some(run.shortfall()?.explain(command))
}
