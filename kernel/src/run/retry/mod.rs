//! How a new run continues an earlier one: from which step, and with what.
//!
//! [`Run::checkpoint`] gives what a run has gathered, and `transition/restore.rs` has a new run take
//! that over. [`rewind`] first takes a run back to an earlier step.

mod capture;
mod checkpoint;
mod obstacle;
mod rewind;
mod step;
#[cfg(test)]
mod tests;

pub use self::checkpoint::{Checkpoint, Progress, Relation, Superseded};
pub(crate) use self::checkpoint::{Fate, KeptFork, KeptUnit};
pub use self::obstacle::Obstacle;
pub use self::rewind::rewind;
pub use self::step::Aim;

/// Why a run cannot be continued as was asked. Each names the choices that exist.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RetryError {
    #[error("it never reached `{wanted}`; {choices}")]
    NeverReached { wanted: String, choices: String },
    #[error("its graph has no step `{wanted}`; {choices}")]
    NoSuchStep { wanted: String, choices: String },
    #[error("`{wanted}` cannot be waived, since {why}; {choices}")]
    NotWaivable { wanted: String, why: &'static str, choices: String },
    #[error("the edits change {0}, which `protect` forbids; put that back, and hand them in again")]
    Protected(String),
    #[error(transparent)]
    Unreadable(#[from] super::FoldError),
}
