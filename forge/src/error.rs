//! Why a call to a forge failed, in words that name the forge and the remedy.

use hexfleet_kernel::Timestamp;

use crate::{KINDS, Kind};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}'s API needs a token; set {token}, or on a fleet `hexfleet secret set {token}`", token = .0.tokens[0])]
    NoToken(&'static Kind),
    /// No known forge hosts any of these URLs.
    #[error("{0} is not on {known} where this runs", known = known_forges())]
    UnknownHost(String),
    #[error("{forge}'s rate limit is used up until {until}")]
    Limited { forge: &'static Kind, until: Timestamp },
    /// Another try may work.
    #[error("{forge} does not answer: {why}")]
    Unavailable { forge: &'static Kind, why: String },
    #[error("{forge} refuses {call} ({status}): {said}{}", remedy(forge, *status))]
    Refused { forge: &'static Kind, call: String, status: u16, said: String },
    #[error(
        "the answer to {call} is not what {forge}'s API promises ({why}). Check {}, and that no proxy or sign-in page stands before it",
        forge.api_variable
    )]
    Unreadable { forge: &'static Kind, call: String, why: String },
}

impl Error {
    /// Whether the request does not fit the repository as it is now, as when a branch is gone, or
    /// has a pull request already.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { status: 409 | 422, .. })
    }
}

fn known_forges() -> String {
    let names: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
    let remedy = |kind: &&Kind| format!("for {}, set {}", kind.self_hosted, kind.api_variable);
    let remedies: Vec<_> = KINDS.iter().map(remedy).collect();
    format!("{}; {}", names.join(" or "), remedies.join(", and "))
}

fn remedy(forge: &Kind, status: u16) -> String {
    match status {
        401 | 403 | 404 => format!(
            ". Check that {} is valid, and may write the repository's contents, issues and pull requests",
            forge.tokens[0]
        ),
        _ => String::new(),
    }
}
