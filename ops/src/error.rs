//! Why an operation failed. Each message names the cause and the remedy.

use std::io;
use std::path::PathBuf;

use hexfleet_client::ClientError;
use hexfleet_kernel::delivery::RemoteError;
use hexfleet_kernel::plan::{PlanError, SourceError};
use hexfleet_kernel::run::Rejection;
use hexfleet_protocol::api::launches::LaunchFailure;
use hexfleet_protocol::api::{BadName, StoryTaken};
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::transfer::TransferError;
use hexfleet_protocol::view::{LookupError, remedy};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] crate::project::SettingsError),
    #[error(transparent)]
    Start(#[from] crate::resolve::StartError),
    #[error(transparent)]
    Delivery(#[from] crate::delivery::DeliveryError),
    #[error(transparent)]
    Contribution(#[from] crate::launch::ContributionError),
    #[error(transparent)]
    Team(#[from] crate::team::TeamError),
    #[error(transparent)]
    Baseline(#[from] crate::baseline::RedBaseline),
    #[error(transparent)]
    Tasks(#[from] crate::batch::Problems),
    #[error(transparent)]
    Backlog(#[from] crate::backlog::BacklogError),
    #[error(transparent)]
    Drive(#[from] crate::drive::DriveError),
    #[error(transparent)]
    Revise(#[from] crate::revise::ReviseError),
    #[error(transparent)]
    StoryTaken(#[from] StoryTaken),
    #[error(transparent)]
    Retry(#[from] crate::retry::RetryError),
    #[error(transparent)]
    Step(#[from] hexfleet_kernel::run::RetryError),
    #[error("this is an attempt of a run, and only a person may {0}")]
    NotAPerson(&'static str),
    #[error("this folder is in no git repository; go to the run's checkout")]
    NoCheckout,
    #[error(
        "that needs a fleet; give --server, set HEXFLEET_SERVER or `hexfleet login`. `hexfleet up` starts one here"
    )]
    NoFleet,
    /// What a coordinator says of a launch that has failed.
    #[error("{why}")]
    Launch { cause: Option<LaunchFailure>, why: String },
    /// A refusal that is already in words, from a backend, a runner or the caller itself.
    #[error("{0}")]
    Refused(String),
    #[error("the journal {} cannot be read: {why}", path.display())]
    Unreadable { path: PathBuf, why: String, is_newer: bool },
    #[error("cannot {verb} {run}: {cause}")]
    Cannot { verb: &'static str, run: String, cause: Box<Error> },
    #[error(transparent)]
    Forge(#[from] hexfleet_forge::Error),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("{}", remedy::plan_error(.0))]
    Plan(#[from] PlanError),
    #[error("{}", remedy::remote_error(.0))]
    Remote(#[from] RemoteError),
    #[error(transparent)]
    Name(#[from] BadName),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("{}", remedy::rejection(.0))]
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
    Nats(#[from] hexfleet_client::nats::NatsError),
    #[error(transparent)]
    Io(#[from] io::Error),
    /// That of a crate which this one does not know, such as an executor's.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

pub fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Refused(message.into()))
}

impl Error {
    pub fn other(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Other(Box::new(error))
    }

    /// Whether a fleet is out of reach for now.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Client(error) if error.is_transient())
    }

    /// The same whether the work was resolved here or by a launch.
    pub fn launch_failure(&self) -> Option<LaunchFailure> {
        match self {
            Self::Launch { cause, .. } => *cause,
            Self::Plan(PlanError::MissingPrompt(_)) => Some(LaunchFailure::MissingPrompt),
            Self::Settings(_) | Self::Source(_) => Some(LaunchFailure::Settings),
            Self::Baseline(_) => Some(LaunchFailure::Baseline),
            _ => None,
        }
    }

    pub fn doing(self, verb: &'static str, run: &str) -> Self {
        Self::Cannot { verb, run: run.to_owned(), cause: Box::new(self) }
    }

    pub fn is_unreadable(&self) -> bool {
        matches!(self, Self::Unreadable { .. } | Self::Client(ClientError::Unreadable(_)))
    }
}
