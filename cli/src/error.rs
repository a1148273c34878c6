//! What can go wrong at the command line, and hex's exit codes.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use hexfleet_client::ClientError;
use hexfleet_client::nats::NatsError;
use hexfleet_coordinator::CoordinatorError;
use hexfleet_kernel::{Disposition, PlanError, Rejection, SourceError};
use hexfleet_protocol::api::BadName;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::LookupError;
use hexfleet_runner::{ExecutorError, RunnerError};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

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

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The message names the cause and the remedy.
    #[error("{0}")]
    Refused(String),
    #[error("the journal {} cannot be read: {why}", path.display())]
    Unreadable { path: PathBuf, why: String, is_newer: bool },
    #[error(transparent)]
    GitHub(#[from] hexfleet_forge::github::GitHubError),
    #[error("cannot {verb} {run}: {cause}")]
    Cannot { verb: &'static str, run: String, cause: Box<Error> },
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Name(#[from] BadName),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    Files(#[from] hexfleet_snapshot::Error),
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Executor(#[from] ExecutorError),
    #[error(transparent)]
    Runner(#[from] RunnerError),
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(crate) fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Refused(message.into()))
}

impl Error {
    pub(crate) fn exit(&self) -> Exit {
        match self {
            Self::Files(hexfleet_snapshot::Error::Conflicts(_)) => Exit::Failed,
            Self::Cannot { cause, .. } => cause.exit(),
            _ => Exit::Refused,
        }
    }

    /// Whether a fleet is out of reach for now.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Client(error) if error.is_transient())
    }

    /// Whether something that a server needs may only be starting too.
    pub(crate) fn is_absence(&self) -> bool {
        match self {
            Self::Runner(RunnerError::Nats(error))
            | Self::Coordinator(CoordinatorError::Nats(error)) => {
                matches!(error, NatsError::Unreachable(..))
            }
            Self::Coordinator(CoordinatorError::JetStream(..)) => true,
            other => other.is_transient(),
        }
    }

    pub(crate) fn doing(self, verb: &'static str, run: &str) -> Self {
        Self::Cannot { verb, run: run.to_owned(), cause: Box::new(self) }
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self, Self::Unreadable { .. } | Self::Client(ClientError::Unreadable(_)))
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
