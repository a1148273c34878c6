//! The files that a family began with, which no agent has touched. Images are built from them,
//! entries of the cache are made on them, and a delivery takes its kept files from them.

use super::Run;
use crate::{CacheAccess, CacheRules, CacheScope, Files, Plan, Purpose, Sandbox};

impl Run {
    fn first_files(&self) -> Option<&Files> {
        let of_earlier_run = self.plan.carried.as_ref().and_then(|carried| carried.start.as_ref());
        self.plan.first_files.as_ref().or(of_earlier_run).or(self.spec.files.as_ref())
    }

    /// Absent if an attempt in `sandbox` has no use for them.
    pub fn first_files_for(&self, sandbox: &Sandbox) -> Option<&Files> {
        let lays_kept_files = self.purpose == Purpose::Delivery && !sandbox.keep().is_empty();
        self.first_files().filter(|_| sandbox.reads_first_files() || lays_kept_files)
    }

    /// The rules for this run, and for any that goes on from it.
    pub fn cache_rules(&self) -> CacheRules {
        let has_lost_first_files = self.spec.lineage.is_some() && self.plan.first_files.is_none();

        let began_with_work = has_lost_first_files || self.plan.carried.is_some();
        CacheRules {
            is_read_only: self.plan.cache.is_read_only || began_with_work,
            ..self.plan.cache
        }
    }

    /// Absent unless `sandbox` has `cache: true`.
    pub fn cache_access(&self, sandbox: &Sandbox) -> Option<CacheAccess> {
        if !sandbox.is_cached() {
            return None;
        }
        let metadata = &self.spec.metadata;
        let fetched = metadata.fetched.as_ref();
        let default_branch = fetched.and_then(|fetched| fetched.default_branch_tree.as_ref());
        Some(CacheAccess {
            own: CacheScope::Own {
                owner: metadata.owner.clone(),
                repository: metadata.repository.clone().unwrap_or_default(),
            },
            shared: fetched.map(|fetched| CacheScope::Shared { url: fetched.url.clone() }),
            may_share: default_branch == Some(&self.first_files()?.tree),
            rules: self.cache_rules(),
        })
    }

    pub(super) fn hand_first_files_to(&self, child: &mut Plan) {
        child.cache = self.cache_rules();
        if child
            .sandboxes()
            .any(|sandbox| sandbox.reads_first_files() || !sandbox.keep().is_empty())
        {
            child.first_files = self.first_files().cloned();
        }
    }
}
