//! The issues of a forge that are a backlog's stories.

use hexfleet_kernel::delivery::Forges;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The coordinator asks the forge with the caller's secret, or else with its own login.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IssueQuery {
    /// The repository's URL.
    pub repo: String,
    pub label: String,
    /// The hosts that the caller's own secrets may go to.
    #[serde(default)]
    pub forges: Forges,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IssueList {
    /// Open and closed, oldest first.
    pub issues: Vec<Issue>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub state: IssueState,
    /// Whether its author belongs to the repository's team.
    pub is_trusted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IssueState {
    Open,
    Closed,
    /// Closed without being done, as a duplicate is.
    NotPlanned,
}
