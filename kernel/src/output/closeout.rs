//! How a piece of work is handed over: the agent's account of it, and the journal's facts.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::source::or_empty;
use crate::{NodeId, text};

pub(super) const SHAPE: &str = r#"of the form {"summary": "...", "files": ["src/a.rs"], "commits": [], "tests": "passed", "blockers": [], "next_owner": "..."}.
`files` are those that you changed, and `commits` the ids of any that you made. `tests` is "passed", "failed" or "not_run".
`blockers` is what kept you from finishing, and `next_owner` who should act next. All of it is compared with what really happened."#;

/// An agent's word.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    pub summary: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub files: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub commits: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub tests: TestClaim,
    #[serde(default, deserialize_with = "or_empty")]
    pub blockers: Vec<String>,
    #[serde(default)]
    pub next_owner: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TestClaim {
    Passed,
    Failed,
    #[default]
    NotRun,
}

/// `summary`, `next_owner` and some `blockers` are an agent's word. The rest is from the journal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Closeout {
    pub summary: Option<String>,
    pub branch: Option<String>,
    pub pull_request: Option<String>,
    pub files: Vec<String>,
    pub tests: Vec<CheckResult>,
    pub blockers: Vec<String>,
    pub next_owner: Option<String>,
}

/// A command node's latest result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    pub node: NodeId,
    pub passed: bool,
    /// The files are still those that it judged.
    pub fresh: bool,
}

impl fmt::Display for CheckResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = if self.passed { "passed" } else { "failed" };
        let age = if self.fresh { "" } else { " on earlier files" };
        write!(f, "`{}` {result}{age}", self.node)
    }
}

/// A line for each fact that there is, and then the summary.
impl fmt::Display for Closeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts = [
            ("branch", text::some_of(&self.branch)),
            ("pull request", text::some_of(&self.pull_request)),
            ("files", text::some_of(&self.files)),
            ("tests", text::some_of(&self.tests)),
            ("blockers", self.blockers.join("; ")),
            ("next owner", text::some_of(&self.next_owner)),
        ];
        facts
            .iter()
            .filter(|(_, fact)| !fact.is_empty())
            .try_for_each(|(name, fact)| writeln!(f, "{name}: {fact}"))?;
        self.summary.iter().try_for_each(|summary| writeln!(f, "{summary}"))
    }
}
