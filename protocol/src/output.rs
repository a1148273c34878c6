//! What attempts print. It is stored outside the journal, as numbered chunks.

use hexfleet_kernel::spend::Usage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::transcript::{Step, StepKind};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    /// Counts from 0 within the attempt, so that one stored twice is read once.
    pub n: u64,
    #[serde(flatten)]
    pub from: Origin,
    pub stream: Stream,
    pub text: String,
    /// A step of the agent's transcript. Such a chunk has no text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Box<Step>>,
}

/// The last figure among `chunks` of what their attempt has used.
pub fn last_usage(chunks: &[Chunk]) -> Option<&[Usage]> {
    chunks.iter().rev().find_map(|chunk| match &chunk.step.as_ref()?.kind {
        StepKind::Usage { usage } => Some(usage.as_slice()),
        _ => None,
    })
}

/// The process that printed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "from", rename_all = "snake_case")]
pub enum Origin {
    Setup,
    Agent,
    Step { label: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Where to read on from. The default is the start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cursor {
    /// Means something only to the store.
    pub position: u64,
    pub chunk: u64,
}

/// A page with no chunks is the end of what has been stored so far.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    pub chunks: Vec<Chunk>,
    pub next: Cursor,
}

impl Page {
    pub fn starting_at(next: Cursor) -> Self {
        Self { chunks: Vec::new(), next }
    }

    pub fn push(&mut self, chunk: Chunk) {
        if chunk.n >= self.next.chunk {
            self.next.chunk = chunk.n + 1;
            self.chunks.push(chunk);
        }
    }
}
