//! The long-running processes: `coordinator`, `runner`, `up`, which is both and NATS, and `board`.

mod board;
mod coordinator;
mod credential;
mod forges;
mod nats;
mod pods;
mod runner;
mod sign_on;
mod up;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hexfleet_client::nats::NatsError;
use hexfleet_coordinator::CoordinatorError;
use hexfleet_protocol::retry::retry;
use hexfleet_runner::RunnerError;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::error::{Error, Result, refuse};
use crate::signals::Signals;
pub(crate) use board::{BoardArgs, board};
pub(crate) use coordinator::{CoordinatorArgs, coordinator};
pub(crate) use credential::{CredentialArgs, credential};
pub(crate) use runner::{RunnerArgs, parse_label, runner};
pub(crate) use up::{UpArgs, up};

/// Starts logging to stderr, and returns the token that a signal cancels.
fn become_server() -> Result<CancellationToken> {
    crate::logging::start_for_server()?;
    Ok(Signals::catch()?.into_shutdown())
}

pub(crate) fn random_token() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

#[derive(clap::Args)]
struct Patience {
    /// How long to wait at the start for NATS, and a runner for its coordinator, before giving up
    #[arg(long, env = "HEXFLEET_PATIENCE", value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
    patience: Duration,
}

impl Patience {
    /// Tries `start` again for as long as what it needs is merely not there yet.
    async fn wait<T>(&self, start: impl AsyncFn() -> Result<T>) -> Result<T> {
        let mut told = String::new();
        let is_worth_waiting_for = |error: &Error| {
            if is_absence(error) && std::mem::replace(&mut told, error.to_string()) != told {
                tracing::info!("waiting: {error}");
            }
            is_absence(error)
        };
        retry(self.patience, is_worth_waiting_for, || start()).await
    }
}

/// Whether something that a server needs may only be starting too.
fn is_absence(error: &Error) -> bool {
    let Error::Other(cause) = error else { return error.is_transient() };
    matches!(cause.downcast_ref(), Some(RunnerError::Nats(NatsError::Unreachable(..))))
        || matches!(
            cause.downcast_ref(),
            Some(
                CoordinatorError::Nats(NatsError::Unreachable(..))
                    | CoordinatorError::JetStream(..)
            )
        )
}

/// A private folder that no other process is using.
struct OwnFolder {
    path: PathBuf,
    _lock: File,
}

impl OwnFolder {
    fn claim(path: &Path) -> Result<Self> {
        let shown = path.display();
        let cannot = |error| {
            Error::Refused(format!(
                "cannot use the folder {shown}: {error}; choose another with --dir"
            ))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(cannot)?;
        let lock = File::create(path.join("lock")).map_err(cannot)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().map_err(cannot)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => refuse(format!(
                "another hexfleet is using {shown}; stop it, or choose another --dir"
            )),
            Err(TryLockError::Error(error)) => Err(cannot(error)),
        }
    }
}
