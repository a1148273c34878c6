//! Single sign-on, the board's sessions, and the logins that people approve for their terminals.

use hexfleet_kernel::{BlobId, TokenName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lets a scanner for leaked secrets recognise a person's token.
pub const TOKEN_PREFIX: &str = "hexfleet_";
pub const SESSION_PREFIX: &str = "hexfleet_session_";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SignInOptions {
    pub single_sign_on: bool,
    /// Where browsers reach the board, if the coordinator has been told.
    pub public_url: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SignOnBegun {
    /// The identity provider's page, to send the browser to.
    pub url: String,
    /// The provider sends the browser back with this.
    pub state: String,
    /// That browser keeps this, and nobody else may learn it.
    pub ticket: String,
}

/// The ticket, with the query that the identity provider has sent the browser back with.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SignOnReturn {
    pub ticket: Option<String>,
    pub state: Option<String>,
    pub code: Option<String>,
    pub error: Option<String>,
    pub error_description: Option<String>,
    /// A token or a session that the browser has already. It proves a claim to that person's name.
    pub signed_in_with: Option<String>,
}

/// A token that a terminal has made up for itself. It counts once its person has approved it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoginRequest {
    pub sha256: BlobId,
    /// The start of the token's name, such as the machine's.
    pub machine: TokenName,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoginState {
    pub approved: bool,
}

impl LoginRequest {
    /// The terminal and the board both show this, so that a person can tell their own request.
    pub fn code(&self) -> String {
        let digits = self.sha256.as_str().to_uppercase();
        format!("{}-{}", &digits[..4], &digits[4..8])
    }
}
