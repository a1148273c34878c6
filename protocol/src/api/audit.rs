//! The audit log: who did what, and who was refused.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use hexfleet_kernel::access::RepositoryPattern;
use hexfleet_kernel::{Person, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A stored format: add to it, but change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditRecord {
    pub at_ms: Timestamp,
    /// A person, a runner or `hexfleet`. Absent for a caller who is unknown.
    pub actor: Option<String>,
    pub action: AuditAction,
    /// Whose run, batch, token, secret or budget it concerns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<Person>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// For a child, such as a delivery: the run that a person started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_run_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_id: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub repositories: BTreeSet<String>,
    /// For people to read. Its words may change between releases.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditAction {
    SignIn,
    SignOut,
    Refusal,
    Start,
    Answer,
    Waiver,
    /// A steer, a pause, a resume, a cancel or an award of trust.
    Control,
    Delivery,
    Export,
    /// Someone has read the files or the conversations of another's runs.
    Download,
    Import,
    Removal,
    Token,
    Secret,
    Access,
    Budget,
    /// Any other change to the pool or its runners.
    Pool,
    /// A trigger was changed, or has started work.
    Trigger,
    /// A newer release has recorded it.
    #[serde(other)]
    Unknown,
}

impl AuditAction {
    pub const ALL: [Self; 18] = [
        Self::SignIn,
        Self::SignOut,
        Self::Refusal,
        Self::Start,
        Self::Answer,
        Self::Waiver,
        Self::Control,
        Self::Delivery,
        Self::Export,
        Self::Download,
        Self::Import,
        Self::Removal,
        Self::Token,
        Self::Secret,
        Self::Access,
        Self::Budget,
        Self::Pool,
        Self::Trigger,
    ];
}

impl fmt::Display for AuditAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for AuditAction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named =
            Self::ALL.into_iter().find(|action| action.to_string() == text.replace('-', "_"));
        named.ok_or_else(|| {
            format!("give one of {}", Self::ALL.map(|action| action.to_string()).join(", "))
        })
    }
}

/// A record must meet all that is given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AuditQuery {
    pub since_ms: Option<u64>,
    /// Only what came before this.
    pub until_ms: Option<u64>,
    /// Its `actor` or its `person`.
    pub person: Option<Person>,
    pub action: Option<AuditAction>,
    /// A part of a run's or a batch's id.
    pub run: Option<String>,
    pub repository: Option<RepositoryPattern>,
    /// The `next` of the page before.
    pub after: Option<u64>,
}

/// Oldest first. A page may be empty and still have a `next`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    pub records: Vec<AuditRecord>,
    pub next: Option<u64>,
}

impl AuditQuery {
    pub fn admits(&self, record: &AuditRecord) -> bool {
        let concerns = |person: &Person| {
            record.person.as_ref() == Some(person)
                || record.actor.as_deref() == Some(person.as_str())
        };
        let is_about = |name: &String| {
            let ids = [&record.run_id, &record.root_run_id, &record.batch_id];
            ids.into_iter().flatten().any(|id| id.contains(name))
        };
        let touches = |pattern: &RepositoryPattern| {
            // The record of a rule has that rule's pattern in place of a name.
            let covers_it = |name: &String| {
                name.parse::<RepositoryPattern>()
                    .is_ok_and(|rule| rule.matches(&pattern.to_string()))
            };
            record.repositories.iter().any(|name| {
                pattern.matches(name) || (record.action == AuditAction::Access && covers_it(name))
            })
        };
        self.since_ms.is_none_or(|since| record.at_ms.0 >= since)
            && self.until_ms.is_none_or(|until| record.at_ms.0 < until)
            && self.action.is_none_or(|action| action == record.action)
            && self.person.as_ref().is_none_or(concerns)
            && self.run.as_ref().is_none_or(is_about)
            && self.repository.as_ref().is_none_or(touches)
    }
}
