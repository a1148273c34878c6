//! Rules that say who may see a repository's runs, and who may have the fleet work on it.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use hexfleet_kernel::access::RepositoryPattern;
use hexfleet_kernel::{Group, InvalidId, Person};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A person's name, or `@` and a group's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub enum Principal {
    Person(Person),
    Group(Group),
}

impl FromStr for Principal {
    type Err = InvalidId;

    /// A name such as `org:team` or `/org/team` can be no person's, so it needs no `@`.
    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let text = text.trim().to_lowercase();
        match text.strip_prefix('@').or(text.strip_prefix("group:")) {
            Some(group) => group.parse().map(Self::Group),
            None if text.contains([':', '/', '=']) => text.parse().map(Self::Group),
            None => text.parse().map(Self::Person),
        }
    }
}

impl TryFrom<String> for Principal {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        text.parse()
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Person(person) => person.fmt(f),
            Self::Group(group) => write!(f, "@{group}"),
        }
    }
}

impl From<Principal> for String {
    fn from(principal: Principal) -> Self {
        principal.to_string()
    }
}

/// The pool's journal holds it, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AccessRule {
    pub pattern: RepositoryPattern,
    /// Those who may see the repository's runs.
    #[serde(default)]
    pub read: BTreeSet<Principal>,
    /// Those who may also have a runner clone it, or deliver to it.
    #[serde(default)]
    pub run: BTreeSet<Principal>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AccessList {
    pub rules: Vec<AccessRule>,
    /// What may be amiss with the rule that was just set.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RuleQuery {
    pub pattern: RepositoryPattern,
}
