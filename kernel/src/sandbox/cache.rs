//! `sandbox.cache`: whose entries a run may read, and where it may put its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Sandbox;
use crate::{GitId, Person, RunId};

/// What a plan says of the cache, for all its family.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CacheRules {
    /// From `--no-cache`. Only an entry that was made with the same id will do, so the runs of one
    /// request share their new entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewal: Option<RunId>,
    /// Its first files are a stranger's or an agent's, so it makes no entry.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_read_only: bool,
}

impl CacheRules {
    pub const READ_ONLY: Self = Self { renewal: None, is_read_only: true };

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Where the commit of a clone comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CommitSource {
    /// It is the tip of the default branch.
    DefaultBranch,
    /// Some branch or tag has it, so someone who may push has put it there.
    Team,
    /// Only another ref has it, as that of a fork's pull request.
    Outside,
}

/// That a runner has cloned a run's first files. Only a coordinator sets this, and never a client.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fetched {
    pub url: String,
    /// The files that it got, if they were those of the default branch.
    pub default_branch_tree: Option<GitId>,
}

/// Those for whom an entry is kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CacheScope {
    /// Everyone for whom a runner has fetched this URL.
    Shared { url: String },
    /// A local run has no `owner`.
    Own { owner: Option<Person>, repository: String },
}

/// Names the entries of one scope, project, image source and `setup`. A coordinator cannot work
/// out an entry's whole key, so it takes a runner with one of the right line to be warm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CacheLine(Uuid);

impl CacheScope {
    pub fn line(&self, prefix: &str, sandbox: &Sandbox) -> CacheLine {
        let name = serde_json::json!([self, prefix, sandbox.image_source(), sandbox.setup()]);
        CacheLine(Uuid::new_v5(&Uuid::NAMESPACE_OID, name.to_string().as_bytes()))
    }
}

/// What one attempt may do with its runner's cache.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CacheAccess {
    pub own: CacheScope,
    /// Present if a runner has fetched the run's repository.
    pub shared: Option<CacheScope>,
    /// The run began from the default branch, so its entries may be shared.
    pub may_share: bool,
    #[serde(flatten)]
    pub rules: CacheRules,
}

impl CacheAccess {
    /// Where a new entry goes.
    pub fn writes(&self, has_personal_secret: bool) -> Option<&CacheScope> {
        match &self.shared {
            _ if self.rules.is_read_only => None,
            Some(shared) if self.may_share && !has_personal_secret => Some(shared),
            Some(_) | None => Some(&self.own),
        }
    }

    /// Where to look, best first. One who makes shared entries looks at no others, so a shared entry
    /// descends only from shared ones.
    pub fn reads(&self, has_personal_secret: bool) -> Vec<&CacheScope> {
        match self.writes(has_personal_secret) {
            Some(shared @ CacheScope::Shared { .. }) => vec![shared],
            Some(CacheScope::Own { .. }) | None => {
                [&self.own].into_iter().chain(&self.shared).collect()
            }
        }
    }
}
