//! Between runner and coordinator. The runner always asks, and the coordinator answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use hexfleet_kernel::attempt::Outcome;
use hexfleet_kernel::sandbox::CacheLine;
use hexfleet_kernel::spend::{Draw, Grant};
use hexfleet_kernel::{AttemptId, Credential, Incarnation, RunId, RunnerName};
use serde::{Deserialize, Serialize};

use crate::api::pool::CacheEntryView;
use crate::blobs::Parcel;
use crate::limits::Limits;
use crate::models::AllowedModels;
use crate::output::Chunk;

/// Rises when a request or a report gains something that an older coordinator would lose. A
/// coordinator serves every protocol up to its own.
pub const PROTOCOL: u32 = 11;

/// The protocol of a process that names none.
pub(crate) fn first_protocol() -> u32 {
    1
}

/// The longest that a coordinator holds a poll, and so the time between heartbeats.
pub const POLL_HOLD: Duration = Duration::from_secs(1);

/// The kinds of request. Each has a subject per credential, so NATS can tell senders apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// [`Poll`], answered with [`Orders`].
    Poll,
    /// [`Output`], answered with a [`Receipt`].
    Output,
    /// [`Report`], answered with a [`Receipt`].
    Report,
}

impl Topic {
    pub fn subject(self, credential: &str) -> String {
        let name = match self {
            Self::Poll => "poll",
            Self::Output => "output",
            Self::Report => "report",
        };
        format!("hexfleet.runner.{credential}.{name}")
    }
}

pub fn inbox_prefix(credential: &str) -> String {
    format!("hexfleet.inbox.{credential}")
}

/// The credential that a request came from, if it is to be answered in that one's own inbox.
///
/// NATS does not check a reply subject against its sender's rights. Answering elsewhere would let
/// a runner write to the journal with the coordinator's.
pub fn sender_of(subject: &str, reply: &str) -> Option<Credential> {
    let credential = subject.split('.').nth(2)?;
    reply.strip_prefix(&inbox_prefix(credential))?.strip_prefix('.')?;
    credential.parse().ok()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptRef {
    pub run: RunId,
    pub attempt: AttemptId,
}

impl fmt::Display for AttemptRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.run, self.attempt)
    }
}

/// What a runner can do. It does not change within an incarnation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub name: RunnerName,
    pub incarnation: Incarnation,
    pub version: String,
    pub slots: usize,
    pub executor: String,
    /// Whether attempts run in an image.
    pub confined: bool,
    /// For runs that name none.
    pub image: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Names only.
    pub secrets: BTreeSet<String>,
    #[serde(default = "first_protocol")]
    pub protocol: u32,
    #[serde(default)]
    pub limits: Limits,
    /// The hosts of the forges that it has a login for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub forges: BTreeSet<String>,
    /// Those for which it has a gateway. The variables of their keys are among `secrets`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub providers: BTreeSet<String>,
    /// It keeps secrets from a commit that comes from outside, and compares a clone with its target.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub knows_outside: bool,
}

/// A request for work, and the heartbeat that renews the leases of the attempts held.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Poll {
    pub offer: Offer,
    pub held: Vec<Held>,
    /// The runs whose workspace it has.
    pub warm: BTreeSet<RunId>,
    /// It is shutting down.
    pub draining: bool,
    /// Why it takes no work for now.
    #[serde(default)]
    pub trouble: Option<String>,
    #[serde(default)]
    pub warmth: Warmth,
}

/// What a runner has that would spare an attempt a cold start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warmth {
    /// How long the builds and `setup`s of each warm workspace took, if it had any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cold_starts: BTreeMap<RunId, Duration>,
    /// The entries of its cache that were used last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<CachedSetup>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CachedSetup {
    pub line: CacheLine,
    pub view: CacheEntryView,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub id: AttemptRef,
    pub stage: Stage,
    /// How many steers it has been sent. Absent from a runner that takes none.
    #[serde(default)]
    pub steers: Option<usize>,
    /// What its gateway asks of the budgets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draw: Option<Draw>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Working,
    Stopping,
    /// It has ended, and its report is on its way.
    Reporting {
        /// Why that is not stored yet.
        obstacle: Option<String>,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    pub start: Vec<Assignment>,
    /// End these, and report what they have done.
    pub stop: Vec<AttemptRef>,
    /// These are closed. No report is wanted.
    pub discard: Vec<AttemptRef>,
    /// These runs have ended, so their workspaces can go.
    pub forget: Vec<RunId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steer: Vec<Steer>,
    /// For a runner with a gateway: those of each attempt that it holds or is to start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub terms: Vec<(AttemptRef, Terms)>,
    /// For a runner with a gateway.
    #[serde(skip_serializing_if = "AllowedModels::is_any")]
    pub models: AllowedModels,
}

/// What an attempt's gateway may let it spend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Its limit is unbounded if the attempt is under no budget.
    pub grant: Grant,
    /// A budget is used up, so the attempt is to stop. Only a draw is answered so.
    pub is_spent: bool,
    /// Another attempt waits, so this one is to give back what it is not using.
    pub is_recalled: bool,
}

impl Terms {
    pub fn answer(&self, draw: &Draw) -> bool {
        self.is_spent || self.grant.answers(draw)
    }
}

/// Guidance for an agent at work. It is sent again until a poll counts it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Steer {
    pub id: AttemptRef,
    /// How many have come before it.
    pub number: usize,
    pub text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AttemptRef,
    /// Good for this attempt's intent and blobs, while it is open.
    pub token: String,
    /// Absent when large, and then to be fetched over HTTP. It stays JSON here, so that one which is
    /// too new for the runner costs it no other order.
    pub intent: Option<Box<serde_json::value::RawValue>>,
    /// Whether some of its owner's secrets are to be fetched over HTTP.
    #[serde(default)]
    pub has_secrets: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub id: AttemptRef,
    pub runner: RunnerName,
    pub chunks: Vec<Chunk>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub protocol: u32,
    pub id: AttemptRef,
    pub runner: RunnerName,
    pub outcome: Parcel<Outcome>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    Stored,
    /// The attempt is closed, perhaps by an earlier copy of this very report. Send no more.
    Closed,
    TryAgain(String),
    /// A blob that the report names is not stored, as after a clean-up. Upload it, and try again.
    Incomplete(String),
}

impl Receipt {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Stored | Self::Closed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_must_stay_in_the_senders_inbox() {
        let subject = Topic::Poll.subject("ci");
        assert_eq!(sender_of(&subject, "hexfleet.inbox.ci.abc.1"), "ci".parse().ok());
        for other in
            ["hexfleet.inbox.ci2.abc", "hexfleet.inbox.ci", "hexfleet.journal.run.x", "_INBOX.x"]
        {
            assert_eq!(sender_of(&subject, other), None, "{other}");
        }
    }
}
