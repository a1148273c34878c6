//! The files that a family began with, which no agent has touched. Images are built from them,
//! entries of the cache are made on them, and a delivery takes its kept files from them.

use super::Run;
use crate::{CacheAccess, CacheRules, CacheScope, Files, Plan, Purpose, Sandbox};

impl Run {
    fn first_files(&self) -> Option<&Files> {
        let of_earlier_run = self.plan.carried.as_ref().and_then(|carried| carried.start.as_ref());
        let own = self.plan.first_files.as_ref().or(of_earlier_run).or(self.spec.files.as_ref());
        // Somebody from outside must have no more of a hand in an image than an agent has.
        self.plan.target_files().or(own)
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
            is_read_only: self.plan.cache.is_read_only || began_with_work || self.plan.is_outside(),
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
            may_share: self.first_files().is_some_and(|first| default_branch == Some(&first.tree)),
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

#[cfg(test)]
mod tests {
    use super::super::tests::*;
    use crate::{CacheScope, DeliveryMode, Fetched, Intent, Place, RunId, RunSpec};

    const NODES: &str =
        "a: {agent: {prompt: p}, on: {done: test}}, test: {command: {run: [t]}, on: {passed: end}}";

    /// A run that a runner has fetched, from the default branch if `tree` is that of its files.
    fn fetched(tree: Option<crate::GitId>) -> RunSpec {
        let mut plan = delivering(NODES, "accept: {require: [test.passed]}", DeliveryMode::Branch);
        plan.sandbox.cache = Some(true);
        let mut spec = RunSpec::new(RunId(uuid::Uuid::nil()), "run".parse().unwrap(), plan);
        spec.metadata.fetched = Some(Fetched { url: "url".to_owned(), default_branch_tree: tree });
        RunSpec { place: Place::Copy, files: Some(some_files()), ..spec }
    }

    /// Where it writes, and then where it reads.
    fn rights(intent: &Intent, has_personal_secret: bool) -> String {
        let access = intent.cache.as_ref().unwrap();
        let name = |scope: &CacheScope| {
            if matches!(scope, CacheScope::Shared { .. }) { "shared" } else { "own" }
        };
        let reads = Vec::from_iter(access.reads(has_personal_secret).into_iter().map(name));
        format!("{}; {}", access.writes(has_personal_secret).map_or("none", name), reads.join(" "))
    }

    #[test]
    fn only_the_default_branch_without_a_personal_secret_is_shared() {
        let of_default = Driver::begin(fetched(Some(some_files().tree))).assign();
        assert_eq!(
            [false, true].map(|is_personal| rights(&of_default, is_personal)),
            ["shared; shared", "own; own shared"]
        );
        for other in [None, "f".repeat(40).parse().ok()] {
            assert_eq!(rights(&Driver::begin(fetched(other)).assign(), false), "own; own shared");
        }
        let mut of_fork = fetched(None);
        of_fork.plan.cache.is_read_only = true;
        assert_eq!(rights(&Driver::begin(of_fork).assign(), false), "none; own shared");
        let mut from_checkout = fetched(None);
        from_checkout.metadata.fetched = None;
        assert_eq!(rights(&Driver::begin(from_checkout).assign(), false), "own; own");
    }

    #[test]
    fn a_child_has_its_familys_first_files_and_without_them_writes_nothing() {
        let mut parent = Driver::begin(fetched(Some(some_files().tree)));
        parent.report(said(""), &[("work", Some(1))]).report(exited(0, ""), &[]);
        let child = parent.child();
        let (run, sandbox) = (&child.run, &child.run.plan().sandbox);
        assert_ne!(run.spec().files, Some(some_files()));
        assert_eq!(run.first_files_for(sandbox), Some(&some_files()));
        assert!(run.cache_access(sandbox).unwrap().may_share && !run.cache_rules().is_read_only);

        let mut older = run.spec().clone();
        older.plan.first_files = None;
        assert!(Driver::begin(older).run.cache_rules().is_read_only);
    }
}
