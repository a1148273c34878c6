//! Names and instants, each a type of its own.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Add;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct InvalidId {
    text: String,
    expected: &'static str,
}

macro_rules! text_id {
    ($(#[$attribute:meta])* $name:ident) => {
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        $(#[$attribute])*
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

/// An id that may be any text.
macro_rules! free_id {
    ($(#[$attribute:meta])* $name:ident) => {
        text_id!($(#[$attribute])* #[derive(JsonSchema)] #[schemars(inline)] $name);

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }
    };
}

/// An id that ends up in paths, subjects or argument lists, so its form is checked on the way in.
macro_rules! checked_id {
    ($(#[$attribute:meta])* $name:ident, $expected:literal, $is_valid:expr) => {
        text_id!($(#[$attribute])* #[derive(JsonSchema)] #[serde(try_from = "String")] $name);

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if is_valid(&text) { Ok(Self(text)) } else { Err(InvalidId { text, expected: $expected }) }
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                text.to_owned().try_into()
            }
        }
    };
}

free_id!(NodeId);
free_id!(UnitId);
free_id!(
    /// What a node ends with. It picks the edge to take.
    Signal
);
checked_id!(
    /// The SHA-256 of a blob's content.
    BlobId,
    "a SHA-256 digest",
    |text| text.len() == 64 && is_hex(text)
);
checked_id!(
    /// A git object id.
    GitId,
    "a git object id",
    |text| matches!(text.len(), 40 | 64) && is_hex(text)
);
checked_id!(
    /// The id by which people know a run, such as `2026-12-25-critique-loop-1a2b3c4d`.
    Alias,
    "a run id",
    |text| (1..=Alias::MAX_LEN).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
);
checked_id!(RunnerName, "a runner name: use up to 100 letters, digits, '.', '_' and '-'", |text| {
    is_name(text, "._-")
});
checked_id!(
    /// A NATS user's name, as it stands in subjects.
    Credential,
    "a credential's name: use up to 100 letters, digits, '_' and '-'",
    |text| is_name(text, "_-")
);

checked_id!(
    /// Someone who uses a fleet, or a service account.
    Person,
    "a person's name: use up to 100 lower-case letters, digits, '.', '_', '-' and '@'",
    |text| (1..=100).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-' | b'@'))
);
checked_id!(
    /// Tells one person's tokens apart.
    TokenName,
    "a token's name: use up to 100 letters, digits, '.', '_' and '-', and start with a letter or a digit",
    |text| is_name(text, "._-") && text.starts_with(|c: char| c.is_ascii_alphanumeric())
);
checked_id!(
    /// It stands in subjects, in URLs and in the ids of the trigger's runs.
    TriggerName,
    "a trigger's name: use up to 100 lower-case letters, digits, '_' and '-', and start with a letter or a digit",
    |text| is_name(text, "_-")
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.contains(|c: char| c.is_ascii_uppercase())
);
checked_id!(
    /// A group of people, as an identity provider or an admin names it.
    Group,
    "a group's name: use up to 200 characters in lower case, and no space at either end",
    |text| (1..=200).contains(&text.len()) && text.trim().to_lowercase() == text && !text.contains(char::is_control)
);
checked_id!(
    /// The variable in which an attempt finds a person's secret.
    SecretName,
    "a secret's name: use up to 100 letters, digits and '_', and do not start with a digit or HEXFLEET_",
    |text| text.len() <= 100 && crate::sandbox::is_variable_name(text) && !text.starts_with("HEXFLEET_")
);
checked_id!(
    /// A date in UTC.
    Day,
    "a date such as 2026-12-25",
    |text| text.len() == 10 && humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).is_ok()
);

fn is_name(text: &str, punctuation: &str) -> bool {
    (1..=100).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

impl Signal {
    pub const DONE: &str = "done";
    pub(crate) const UNKNOWN: &str = "unknown";
    pub const PASSED: &str = "passed";
    pub const FAILED: &str = "failed";
    /// Given by a human node whose own `timeout` has run out.
    pub const TIMEOUT: &str = "timeout";
    /// Takes the place of `failed`, from a gate that has used up its `budget.failures`.
    pub(crate) const EXHAUSTED: &str = "exhausted";
    /// Takes the place of any other signal, if the attempt changed a file in `protect`.
    pub(crate) const PROTECTED: &str = "protected";
    /// Given by an agent with `may_stop`, which has found that its task needs no work.
    pub const ALREADY_DONE: &str = "already_done";
    /// Takes the place of an agent's own signal, if its unit has changed a file that it does not own.
    pub(crate) const STRAYED: &str = "strayed";
    pub(crate) const TESTS_EDITED: &str = "tests_edited";
    /// If an agent has exactly this verdict and the next, it is a review.
    pub(crate) const APPROVED: &str = "approved";
    pub(crate) const CHANGES_REQUESTED: &str = "changes_requested";
    /// Given by a delivery whose target has moved on.
    pub const MOVED: &str = "moved";

    pub(crate) fn of_gate(has_passed: bool) -> Self {
        if has_passed { Self::PASSED } else { Self::FAILED }.into()
    }
}

impl BlobId {
    pub fn from_digest(digest: &[u8; 32]) -> Self {
        Self(digest.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

impl RunnerName {
    /// Stands for the runner in a run that needs none.
    pub fn local() -> Self {
        Self("local".to_owned())
    }
}

impl Person {
    /// Whoever has the coordinator's own token.
    pub fn admin() -> Self {
        Self("admin".to_owned())
    }
}

impl Default for TokenName {
    /// That of a token which was given none.
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl Alias {
    const MAX_LEN: usize = 160;
    const MAX_SLUG_LEN: usize = 120;

    /// The id of a run that was given no name.
    pub fn generated(graph_name: &str, run: RunId, now: Timestamp) -> Self {
        let slug = Self::slug(graph_name).unwrap_or_else(|| "run".to_owned());
        Self(format!("{}-{slug}-{:08x}", now.day(), run.0.as_fields().0))
    }

    /// The id of a named run, unless the name has no ASCII letter or digit.
    pub fn named(name: &str, now: Timestamp) -> Option<Self> {
        Some(Self(format!("{}-{}", now.day(), Self::slug(name)?)))
    }

    /// This id, and then those to try when it is taken.
    pub fn candidates(&self) -> impl Iterator<Item = Self> + Send + use<> {
        let first = self.clone();
        std::iter::once(first.clone()).chain((2u32..).map(move |n| Self(format!("{first}-{n}"))))
    }

    /// How `text` appears in an id, if it can.
    pub fn slug(text: &str) -> Option<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty());
        let mut slug = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
        slug.truncate(Self::MAX_SLUG_LEN);
        if slug.is_empty() { None } else { Some(slug.trim_end_matches('-').to_owned()) }
    }
}

macro_rules! uuid_id {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        pub struct $name(pub Uuid);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

uuid_id! {
    /// A run's identity in subjects, tokens and labels.
    RunId
}
uuid_id!(BatchId);
uuid_id! {
    /// New at each start of a runner.
    Incarnation
}

impl FromStr for RunId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        text.parse().map(Self).map_err(|_| InvalidId { text: text.to_owned(), expected: "a UUID" })
    }
}

/// Counts from 1 across a run, and is written `att_1`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct AttemptId(pub u32);

impl AttemptId {
    /// The first try at the check of a delivery's logins. It is counted and listed nowhere, so a
    /// graph's attempts have the same numbers on a fleet as locally.
    pub const ACCESS: Self = Self(0);
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("att_{}", self.0))
    }
}

impl From<AttemptId> for String {
    fn from(id: AttemptId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for AttemptId {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        let number = text.strip_prefix("att_").and_then(|digits| digits.parse().ok());
        number.map(Self).ok_or(InvalidId { text, expected: "an attempt id such as att_1" })
    }
}

/// Milliseconds since the Unix epoch.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Zero if clocks disagree about the order.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn day(self) -> Day {
        Day(self.to_string()[.."YYYY-MM-DD".len()].to_owned())
    }
}

/// In UTC, to the second.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END_OF_YEAR_9999: u64 = 253_402_300_799_000;
        let instant = UNIX_EPOCH + Duration::from_millis(self.0.min(END_OF_YEAR_9999));
        humantime::format_rfc3339_seconds(instant).fmt(f)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis::count(duration)))
    }
}

/// Stores a duration as whole milliseconds.
pub(crate) mod millis {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn count(duration: Duration) -> u64 {
        duration.as_millis().try_into().unwrap_or(u64::MAX)
    }

    pub(crate) fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(count(*duration))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_millis)
    }

    pub(crate) mod optional {
        use serde::Serialize;

        use super::*;

        pub(crate) fn serialize<S: Serializer>(
            duration: &Option<Duration>,
            to: S,
        ) -> Result<S::Ok, S::Error> {
            duration.map(count).serialize(to)
        }

        pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
            from: D,
        ) -> Result<Option<Duration>, D::Error> {
            Ok(Option::deserialize(from)?.map(Duration::from_millis))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHRISTMAS: Timestamp = Timestamp(1_798_200_000_000);

    #[test]
    fn aliases_follow_the_graph_or_the_name() {
        let run = RunId(Uuid::from_u128(0x0a1b_2c3d << 96));
        assert_eq!(
            Alias::generated("My  Graph!", run, CHRISTMAS).0,
            "2026-12-25-my-graph-0a1b2c3d"
        );
        assert_eq!(Alias::generated("循环", run, CHRISTMAS).0, "2026-12-25-run-0a1b2c3d");
        assert_eq!(Alias::named("--", CHRISTMAS), None);

        let named = Alias::named("Fix ../it", CHRISTMAS).unwrap();
        let first_three: Vec<_> = named.candidates().take(3).map(|alias| alias.0).collect();
        assert_eq!(
            first_three,
            ["2026-12-25-fix-it", "2026-12-25-fix-it-2", "2026-12-25-fix-it-3"]
        );
    }

    #[test]
    fn a_long_name_still_gives_a_valid_alias() {
        let alias = Alias::named(&"word ".repeat(100), CHRISTMAS).unwrap();
        assert_eq!(alias.as_str().parse(), Ok(alias));
    }

    #[test]
    fn ids_that_reach_paths_and_subjects_refuse_other_text() {
        for text in ["", "../x", "a.>", "a b", "--upload-pack=x"] {
            assert!(text.parse::<Alias>().is_err(), "{text}");
            assert!(text.parse::<BlobId>().is_err(), "{text}");
            assert!(text.parse::<GitId>().is_err(), "{text}");
            assert!(text.parse::<RunnerName>().is_err(), "{text}");
        }
    }
}
