//! Adds to the kernel's facts the command or flag that goes on from each. The CLI and the API share it.

use hexfleet_kernel::Run;
use hexfleet_kernel::delivery::RemoteError;
use hexfleet_kernel::plan::PlanError;
use hexfleet_kernel::run::{Rejection, Remedy};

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

pub fn rejection(rejection: &Rejection) -> String {
    match rejection {
        Rejection::NoQuestion => {
            format!("{rejection}; to guide its next agent, use `steer`")
        }
        Rejection::NotPaused => {
            format!("{rejection}; to follow it, use `wait` or `logs --follow`")
        }
        Rejection::NoSuchOutcome(all) => format!("its question needs --outcome, with one of {all}"),
        Rejection::NoOutcomes => {
            format!("{rejection}; leave --outcome out")
        }
        Rejection::Withheld(shortfall) => shortfall.explain(command),
        Rejection::Plan(error) => plan_error(error),
        needs_no_command => needs_no_command.to_string(),
    }
}

pub fn plan_error(error: &PlanError) -> String {
    match error {
        PlanError::MissingPrompt(_) => {
            format!("{error}: add -p TEXT or -f FILE")
        }
        PlanError::UncheckedMerge { .. } => format!("{error}, or give `--deliver pr`"),
        PlanError::PromptTooLarge | PlanError::Invalid(_) => error.to_string(),
    }
}

pub fn remote_error(error: &RemoteError) -> String {
    match error {
        RemoteError::Login => {
            format!("{error}; leave that out, and `hexfleet secret set GIT_CREDENTIALS`")
        }
        RemoteError::Url(_) | RemoteError::Reference(_) => error.to_string(),
    }
}
