//! The envelope of one decision, in JetStream and in a local journal alike.

use std::fmt;

use hexfleet_kernel::attempt::End;
use hexfleet_kernel::run::StopReason;
use hexfleet_kernel::{Event, RunnerName, Timestamp};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const FORMAT: u32 = 1;

/// `E` is a list of events, or a [`crate::blobs::Parcel`] of one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Entry<E = Vec<Event>> {
    pub format: u32,
    /// Counts from 1 within its subject, so that a gap shows.
    pub seq: u64,
    /// Lets a writer recognise its own entry after an uncertain append.
    pub id: Uuid,
    #[serde(rename = "at_ms")]
    pub at: Timestamp,
    #[serde(flatten)]
    pub cause: Cause,
    pub events: E,
}

/// Who brought a decision about.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub actor: Actor,
    /// The client's idempotency id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Uuid>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    User(String),
    Runner(RunnerName),
    /// A coordinator, or a local run's driver.
    Driver,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it is in format {0}, which needs a newer hexfleet")]
    TooNew(u32),
    #[error("an entry is damaged, or needs a newer hexfleet: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Entry {
    /// The protocol that brought spend within an attempt.
    const LIVE_SPEND_PROTOCOL: u32 = 9;
    const ACCESS_CHECK_PROTOCOL: u32 = 10;

    /// Leaves out, or says in older words, what an ordinary run has and a client of `protocol` could not read.
    pub fn adapt_to(&mut self, protocol: u32) {
        if protocol < Self::ACCESS_CHECK_PROTOCOL {
            self.events.retain(|event| !event.is_of_access_check());
        }
        if protocol >= Self::LIVE_SPEND_PROTOCOL {
            return;
        }
        self.events.retain(|event| !matches!(event, Event::AttemptSpent { .. }));
        for event in &mut self.events {
            match event {
                Event::StopOrdered { reason: reason @ StopReason::Budget, .. } => {
                    *reason = StopReason::Overdue
                }
                Event::AttemptFinished { outcome, .. } if outcome.end == End::OverBudget => {
                    outcome.end = End::HandedBack
                }
                _ => {}
            }
        }
    }
}

impl DecodeError {
    /// Such a run may be in good health, and even live.
    pub fn is_newer(&self) -> bool {
        match self {
            Self::TooNew(_) => true,
            // A format may gain events and settings. serde tells of those only in words.
            Self::Malformed(error) => error.is_data() && error.to_string().starts_with("unknown "),
        }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => f.pad(name),
            Self::Runner(name) => name.fmt(f),
            Self::Driver => f.pad("hexfleet"),
        }
    }
}

impl From<Actor> for Cause {
    fn from(actor: Actor) -> Self {
        Self { actor, request: None }
    }
}

impl<E> Entry<E> {
    /// The same envelope around other content.
    pub fn with<F>(&self, events: F) -> Entry<F> {
        let Self { format, seq, id, at, .. } = *self;
        Entry { format, seq, id, at, cause: self.cause.clone(), events }
    }
}

impl<E: DeserializeOwned> Entry<E> {
    pub fn decode(json: &[u8]) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let entry = crate::from_json::<Self>(json);
        // An entry in a later format may have another shape, and must not be taken for damage.
        let format = match &entry {
            Ok(entry) => entry.format,
            Err(_) => serde_json::from_slice::<Version>(json)?.format,
        };
        if format == FORMAT { Ok(entry?) } else { Err(DecodeError::TooNew(format)) }
    }
}
