//! Why a call failed, and whether it may work later.

use std::path::PathBuf;

use hexfleet_protocol::blobs::BlobError;

use super::Server;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "the server address {0:?} must look like http://host:7420; check --server or HEXFLEET_SERVER"
    )]
    BadAddress(String),
    #[error(
        "cannot reach the coordinator at {server}: {cause}. Start it, or correct --server or HEXFLEET_SERVER"
    )]
    Unreachable {
        server: Server,
        cause: String,
        /// The request may have arrived.
        uncertain: bool,
    },
    #[error(
        "{server} does not answer as a hexfleet coordinator ({what}); check --server or HEXFLEET_SERVER"
    )]
    Stranger { server: Server, what: String },
    #[error(
        "the coordinator at {0} refused the token ({1}); check HEXFLEET_TOKEN, or `hexfleet login` again"
    )]
    BadToken(Server, String),
    #[error(
        "{0} has a certificate that is not trusted ({1}); give its authority's with --ca, and use a host name that it covers"
    )]
    Untrusted(Server, String),
    #[error("cannot use {} as --ca: {why}; give a file of PEM certificates", path.display())]
    BadAuthority { path: PathBuf, why: String },
    #[error("the coordinator at {0} is older than this hexfleet {version}, and would ignore some of what it asks; upgrade coordinators first", version = env!("CARGO_PKG_VERSION"))]
    OldCoordinator(Server),
    /// An outage outlasted the retries of a request that changes something.
    #[error(
        "{0}. The request may still take effect, so look at `hexfleet runs` before you repeat it"
    )]
    InDoubt(Box<ClientError>),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unreadable(String),
    /// A blob that the request names is not stored, as after a clean-up.
    #[error("{0}")]
    Incomplete(String),
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Refused(String),
}

impl ClientError {
    /// Whether the request is known not to have arrived.
    pub fn never_left(&self) -> bool {
        matches!(self, Self::Unreachable { uncertain: false, .. })
    }

    /// Whether the same call may work later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Unavailable(_))
    }
}

impl From<ClientError> for BlobError {
    fn from(error: ClientError) -> Self {
        match error {
            // A user's token has been accepted by the time that blobs move, so this is an attempt's.
            ClientError::BadToken(server, _) => Self::Refused(format!(
                "{server} refused the attempt's token; the runner's --server and --nats must be of one fleet"
            )),
            ClientError::Full(why) => Self::Full(why),
            _ if error.is_transient() => Self::Unavailable(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}
