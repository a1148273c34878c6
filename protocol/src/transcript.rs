//! What an agent did, step by step, in one form for all agents. Steps are stored among its output.

use std::fmt;
use std::num::NonZeroU32;

use hexfleet_kernel::Timestamp;
use hexfleet_kernel::spend::Usage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::output::Cursor;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TranscriptStep")]
pub struct Step {
    /// Rises within the attempt, with gaps.
    pub n: u64,
    /// By its runner's clock. Absent where the step was read from raw output.
    pub at_ms: Option<Timestamp>,
    /// The `id` of the subagent whose step it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent: Option<String>,
    #[serde(flatten)]
    pub kind: StepKind,
}

/// Each text has its secrets masked, and a long one keeps only its head and tail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StepKind {
    /// The agent's program was started.
    Start,
    Message {
        text: String,
    },
    Reasoning {
        text: String,
    },
    ToolCall {
        id: String,
        tool: String,
        input: Value,
    },
    /// Ends the call with the same `id`.
    ToolResult {
        id: String,
        failed: bool,
        output: String,
        duration_ms: Option<u64>,
    },
    /// What the call `id` did to a file, as the hunks of a unified diff.
    Edit {
        id: String,
        path: String,
        diff: String,
    },
    /// A subagent was given a task.
    Subagent {
        id: String,
        task: String,
    },
    /// A call was refused, by hexfleet or by the agent's own rules.
    Denial {
        tool: String,
        reason: String,
    },
    /// All that the attempt has used so far, with its subagents.
    Usage {
        usage: Vec<Usage>,
    },
    /// A person's steer has reached the agent.
    Steer {
        text: String,
    },
    /// A remark of the agent's program or of hexfleet, such as on a retry.
    Notice {
        text: String,
    },
    /// Stands for a type that a later release has added.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TranscriptQuery {
    /// The `next` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", regex(pattern = r"^\d{1,18}-\d{1,18}-\d{1,18}$"))]
    pub after: Option<Bookmark>,
    /// The most steps to give. The default is 100, and a page never has over 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TranscriptPage {
    pub steps: Vec<Step>,
    /// Absent once the attempt has ended and this is its last page. While it works, a page may be empty.
    #[schemars(with = "Option<String>")]
    pub next: Option<Bookmark>,
}

/// Where a transcript goes on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Bookmark {
    pub cursor: Cursor,
    /// How many steps to leave out after that. Raw output can be read only from its start.
    pub skip: u64,
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.cursor.position, self.cursor.chunk, self.skip)
    }
}

impl From<Bookmark> for String {
    fn from(bookmark: Bookmark) -> Self {
        bookmark.to_string()
    }
}

impl TryFrom<String> for Bookmark {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match Vec::from_iter(text.split('-').map(str::parse))[..] {
            [Ok(position), Ok(chunk), Ok(skip)] => {
                Ok(Self { cursor: Cursor { position, chunk }, skip })
            }
            _ => Err("it is not the `next` of a page of a transcript"),
        }
    }
}
