//! What people ask of hexfleet: start, batch, drive, revise, resume, steer and so on.
//!
//! Each operation takes a [`Backend`] and a typed request, and returns a typed result or an
//! [`Error`]. None prints. The CLI, the board and the coordinator's launches only parse and render.

pub mod backend;
pub mod backlog;
pub mod baseline;
pub mod batch;
pub mod branch;
pub mod control;
mod delivery;
pub mod deputy;
pub mod drive;
mod error;
pub mod launch;
mod notices;
pub mod open;
pub mod project;
pub mod resolve;
pub mod retry;
pub mod revise;
pub mod start;
pub mod team;
pub mod triggers;

pub use backend::{Backend, Fleet, Started};
pub use error::{Error, Result, refuse};
pub use notices::{Notice, Notices};
pub use project::{Project, ProjectFiles};

/// Whom a local run's journal names for what this process does.
pub fn local_user() -> String {
    std::env::var("USER").unwrap_or_else(|_| "local".to_owned())
}
