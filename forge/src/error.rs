//! Why a call to a forge failed, in words that name the forge and the remedy.

use hexfleet_kernel::Timestamp;

use crate::Kind;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The login is of no use as it is, so nothing was sent.
    #[error("cannot log in to {forge}: {why}")]
    BadLogin { forge: &'static Kind, why: String },
    #[error("{forge}'s rate limit is used up until {until}")]
    Limited { forge: &'static Kind, until: Timestamp },
    /// Another try may work.
    #[error("{forge} does not answer: {why}")]
    Unavailable { forge: &'static Kind, why: String },
    #[error("{forge} refuses {call} ({status}): {said}{}", remedy(forge, *status))]
    Refused { forge: &'static Kind, call: String, status: u16, said: String },
    #[error(
        "the answer to {call} is not what {forge}'s API promises ({why}). Check the API's URL, and that no proxy or sign-in page stands before it"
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

fn remedy(forge: &Kind, status: u16) -> String {
    match status {
        401 | 403 | 404 => format!(
            ". Check that {} is valid, and may write the repository's contents, issues and pull requests",
            forge.tokens[0]
        ),
        _ => String::new(),
    }
}
