//! Where a run's work has gone, and what has become of it there.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GitId, PullState};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Stored")]
#[schemars(!from)]
pub struct Delivered {
    pub branch: String,
    /// The run's own work.
    pub commit: GitId,
    /// What was checked and pushed last: that, its merge with the target, or a repair.
    pub tip: GitId,
    pub target: String,
    pub pull_request: Option<PullRequest>,
    pub merged: bool,
    /// Absent for a branch that has no pull request, and is not merged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<PullState>,
}

/// Earlier releases stored no `state`.
#[derive(Deserialize)]
struct Stored {
    branch: String,
    commit: GitId,
    tip: GitId,
    target: String,
    pull_request: Option<PullRequest>,
    merged: bool,
    state: Option<PullState>,
}

impl From<Stored> for Delivered {
    fn from(stored: Stored) -> Self {
        let Stored { branch, commit, tip, target, pull_request, merged, state } = stored;
        let state = match state {
            _ if merged => Some(PullState::Merged),
            None if pull_request.is_some() => Some(PullState::Open),
            state => state,
        };
        Self { branch, commit, tip, target, pull_request, merged, state }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub auto_merge: bool,
    /// Why it was not merged, though that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_merged: Option<String>,
    /// The labels and reviewers that the forge has refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl PullRequest {
    pub fn new(number: u64, url: String) -> Self {
        Self { number, url, auto_merge: false, not_merged: None, notes: Vec::new() }
    }
}

impl Delivered {
    /// A commit that has no pull request, and is not merged.
    pub fn new(branch: String, commit: GitId, tip: GitId, target: String) -> Self {
        Self { branch, commit, tip, target, pull_request: None, merged: false, state: None }
    }

    pub fn set_state(&mut self, state: PullState) {
        self.state = Some(state);
        self.merged = state == PullState::Merged;
    }

    pub fn notes(&self) -> &[String] {
        self.pull_request.as_ref().map_or(&[], |pull| &pull.notes)
    }

    /// Its pull request, for as long as that is not known to have ended.
    pub fn open_pull(&self) -> Option<&PullRequest> {
        self.pull_request.as_ref().filter(|_| self.state == Some(PullState::Open))
    }
}

impl fmt::Display for Delivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { branch, tip, target, .. } = self;
        let Some(PullRequest { url, auto_merge, not_merged, .. }) = &self.pull_request else {
            return if self.merged {
                write!(f, "merged into {target} as {tip:.12}")
            } else {
                write!(f, "the branch {branch}, at {tip:.12}")
            };
        };
        match (self.state, not_merged) {
            (Some(PullState::Merged), _) => write!(f, "{url}, merged into {target}"),
            (Some(PullState::Closed), _) => write!(f, "{url}, closed without being merged"),
            (_, Some(why)) => {
                write!(f, "{url}, which is not merged, so someone must merge it: {why}")
            }
            _ if *auto_merge => write!(f, "{url}, which merges once its branch's rules are met"),
            _ => f.write_str(url),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_an_earlier_release_stored_gets_its_state() {
        let pull = json!({ "number": 1, "url": "u", "auto_merge": false });
        for (pull, merged, state) in [
            (json!(null), false, json!(null)),
            (json!(null), true, json!("merged")),
            (pull.clone(), false, json!("open")),
            (pull, true, json!("merged")),
        ] {
            let id = "1".repeat(40);
            let stored = json!({
                "branch": "b", "commit": id, "tip": id, "target": "main", "pull_request": pull, "merged": merged,
            });
            assert_eq!(json!(serde_json::from_value::<Delivered>(stored).unwrap())["state"], state);
        }
    }
}
