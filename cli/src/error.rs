//! How a command ends: hex's exit codes.

use std::process::ExitCode;

use hexfleet_kernel::run::Disposition;
pub(crate) use hexfleet_ops::{Error, Result, refuse};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    Failed = 1,
    Refused = 2,
    TimedOut = 3,
    BudgetExhausted = 4,
    Cancelled = 5,
    Paused = 6,
    Interrupted = 130,
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        match error {
            Error::Files(hexfleet_snapshot::Error::Conflicts(_)) => Self::Failed,
            Error::Cannot { cause, .. } => cause.as_ref().into(),
            _ => Self::Refused,
        }
    }
}

/// A run with no disposition is paused.
impl From<Option<Disposition>> for Exit {
    fn from(disposition: Option<Disposition>) -> Self {
        match disposition {
            Some(Disposition::Succeeded) => Self::Success,
            Some(Disposition::Failed) => Self::Failed,
            Some(Disposition::TimedOut) => Self::TimedOut,
            Some(Disposition::BudgetExhausted) => Self::BudgetExhausted,
            Some(Disposition::Cancelled) => Self::Cancelled,
            None => Self::Paused,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
