//! People's tokens and secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hexfleet_kernel::{Group, Person, SecretName, Timestamp, TokenName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const MAX_SECRET_BYTES: usize = 64 * 1024;
/// Masking a shorter value would garble ordinary text.
pub const MIN_SECRET_BYTES: usize = 6;

/// Each may do all that those before it may.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    /// Reads all that no access rule hides, but no secrets.
    Viewer,
    /// Starts runs, and controls their own.
    Member,
    /// Controls every run, the tokens and the pool.
    Admin,
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Viewer => "viewer",
            Self::Member => "member",
            Self::Admin => "admin",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub name: Person,
    pub role: Rank,
    /// Absent if the token never expires.
    pub expires_at_ms: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    pub name: Person,
    pub role: Rank,
    /// Absent for a token that never expires.
    pub lifetime_ms: Option<u64>,
    /// A request that repeats an earlier id replaces the token that the earlier one made.
    pub request: Option<Uuid>,
    /// Tells the person's tokens apart. It is `default` if it is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_name: Option<TokenName>,
    /// It is a program's, and no person's. Such an account cannot sign in, or make tokens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub service: bool,
    /// Replaces the groups that admins have put the person in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<BTreeSet<Group>>,
}

/// One more token for the caller. It gets no higher role and no longer life than the caller's login has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewOwnToken {
    pub token_name: TokenName,
    pub role: Rank,
    pub lifetime_ms: Option<u64>,
    /// A request that repeats an earlier id replaces the token that the earlier one made.
    pub request: Option<Uuid>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CreatedToken {
    #[serde(flatten)]
    pub identity: Identity,
    /// It is not stored, and cannot be shown again.
    pub token: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TokenView {
    #[serde(flatten)]
    pub identity: Identity,
    pub state: TokenState,
    pub created_at_ms: Timestamp,
    pub created_by: String,
    #[serde(default)]
    pub token_name: TokenName,
    /// Its owner is a service account.
    #[serde(default)]
    pub service: bool,
    /// Those of its owner.
    #[serde(default)]
    pub groups: BTreeSet<Group>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenState {
    Active,
    Expired,
    Revoked,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TokenList {
    pub tokens: Vec<TokenView>,
    /// The board's sessions that are open.
    #[serde(default)]
    pub sessions: Vec<TokenView>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Revocation {
    /// Also removes the person's secrets.
    pub secrets: bool,
    /// Only this token or session. Otherwise all of the person's end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_name: Option<TokenName>,
    /// Lets the next single sign-on under the person's name become that person.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unlink: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewSecret {
    pub value: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretList {
    pub secrets: Vec<SecretView>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretView {
    pub name: SecretName,
    pub set_at_ms: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AttemptSecretsQuery {
    /// Those that the runner has a gateway for, with commas between them.
    pub providers: String,
}

/// Those of its owner's secrets that one attempt uses.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttemptSecrets {
    pub values: BTreeMap<String, String>,
}

/// Why `value` cannot serve several attempts at once, and what to use instead.
///
/// An agent CLI's login file holds a refresh token that works once. The first attempt to use it
/// would log out the others, and its owner.
pub fn unshareable_login(value: &str) -> Option<&'static str> {
    let is_renewable = ["\"refresh_token\"", "\"refreshToken\"", "\"refresh\""]
        .iter()
        .any(|key| value.contains(key));
    if value.contains("\"claudeAiOauth\"") || value.trim().starts_with("sk-ant-ort") {
        Some(
            "it is claude's own login, whose refresh token works once, so one attempt would log the others out. Run `claude setup-token`, and give what that prints as CLAUDE_CODE_OAUTH_TOKEN",
        )
    } else if is_renewable && value.contains("\"id_token\"") && value.contains("\"tokens\"") {
        Some(
            "it is codex's own login, whose refresh token works once, so one attempt would log the others out. Give an API key as CODEX_API_KEY, or a workspace's access token as CODEX_ACCESS_TOKEN",
        )
    } else if is_renewable && value.contains("\"oauth\"") {
        Some(
            "it is an agent CLI's own login, whose refresh token works once, so one attempt would log the others out. Give an API key as ANTHROPIC_API_KEY or OPENAI_API_KEY",
        )
    } else {
        None
    }
}
