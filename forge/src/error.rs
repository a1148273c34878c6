//! Why a call to a forge failed, in words that name the forge and the remedy.

use hexfleet_kernel::Timestamp;

use crate::Kind;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No holder of a login knows any of these URLs to be on a forge.
    #[error(
        "{0} is on no forge that is known here. For your own token, name its host in ~/.config/hex/config.yaml, as in \
         `forges: {{ HOST: {{ kind: gitea }} }}`. For a runner's or a coordinator's token, give that --forge HOST=KIND"
    )]
    UnknownHost(String),
    #[error(
        "{forge}'s API needs a token; set {token}, or on a fleet `hexfleet secret set {token}`. A token of yours goes to {host} \
         only if that is well known, or is among your own `forges`",
        token = forge.tokens[0]
    )]
    NoToken { forge: &'static Kind, host: String },
    #[error("{} is for {named}, and so does not go to {wanted}; name only the host that you use", forge.tokens[0])]
    NamedOther { forge: &'static Kind, named: String, wanted: String },
    #[error("{} would go to both {} and {}; name one host of each kind", forge.tokens[0], hosts[0], hosts[1])]
    TwoHosts { forge: &'static Kind, hosts: [String; 2] },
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
    /// Whether nothing was asked, since no login here is for the repository's host.
    pub fn is_about_logins(&self) -> bool {
        matches!(
            self,
            Self::UnknownHost(_)
                | Self::NoToken { .. }
                | Self::NamedOther { .. }
                | Self::TwoHosts { .. }
        )
    }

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
