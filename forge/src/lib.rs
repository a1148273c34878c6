//! Pull requests, checks and issues at a repository's forge.
//!
//! [`Kind::client`] gives the [`Forge`] that hosts a repository. To add a forge, write a module that
//! implements that trait, and list its [`Kind`] in [`KINDS`].

mod common;
mod error;
mod gitea;
mod github;
mod gitlab;
mod http;
mod interface;
pub mod text;

use std::sync::LazyLock;

use hexfleet_kernel::delivery::Remote;

pub use error::{Error, Result};
pub use interface::*;

/// Every forge that hexfleet can speak to.
pub static KINDS: &[&Kind] = &[&github::KIND, &gitlab::KIND, &gitea::KIND];

/// The secrets by which git or an API client logs in to a forge. No agent or check of a run that
/// delivers gets them.
pub fn logins() -> &'static [&'static str] {
    static LOGINS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let tokens = KINDS.iter().flat_map(|kind| kind.tokens).copied();
        [Remote::CREDENTIALS].into_iter().chain(tokens).collect()
    });
    &LOGINS
}
