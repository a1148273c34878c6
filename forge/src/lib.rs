//! Pull requests, checks and issues at a repository's forge.
//!
//! A [`Keyring`] gives the [`Forge`] that hosts a repository, and a [`Poller`] follows a pull request
//! there. To add a forge, write a module that implements that trait, list its [`Kind`] in [`KINDS`],
//! and say in `hosts.rs` where it is found.

mod access;
mod activity;
mod common;
mod diff;
mod error;
mod feedback;
mod gitea;
mod github;
mod gitlab;
pub mod hook;
mod hosts;
mod http;
mod interface;
mod keyring;
mod labels;
mod poller;
mod review;
mod steps;
pub mod text;
mod time;

pub use activity::{Labelling, LineComment, Post, Proposal, Topic};
pub use error::{Error, Result};
pub use hook::is_signed_by_forge;
pub use hosts::host_of;
pub use interface::*;
pub use keyring::{GitRoute, Holder, Keyring, logins, logins_for};
pub use poller::{Poller, pause_after};
pub use review::NewReview;
pub use text::is_own_text;

/// Every forge that hexfleet can speak to.
pub static KINDS: &[&Kind] = &[&github::KIND, &gitlab::KIND, &gitea::KIND];
