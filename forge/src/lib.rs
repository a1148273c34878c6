//! Pull requests, checks and issues at a repository's forge.
//!
//! A [`Keyring`] gives the [`Forge`] that hosts a repository, and a [`Poller`] follows a pull request
//! there. To add a forge, write a module that implements that trait, list its [`Kind`] in [`KINDS`],
//! and say in `hosts.rs` where it is found.

mod access;
mod common;
mod error;
mod feedback;
mod gitea;
mod github;
mod gitlab;
mod hosts;
mod http;
mod interface;
mod keyring;
mod poller;
mod steps;
pub mod text;

pub use error::{Error, Result};
pub use hosts::host_of;
pub use interface::*;
pub use keyring::{GitRoute, Holder, Keyring, logins, logins_for};
pub use poller::{Poller, pause_after};

/// Every forge that hexfleet can speak to.
pub static KINDS: &[&Kind] = &[&github::KIND, &gitlab::KIND, &gitea::KIND];
