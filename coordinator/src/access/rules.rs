//! The access rules as they stand, with a memo of which ones decide on each repository.

use std::collections::{BTreeSet, HashMap};

use hexfleet_kernel::access::{Clearance, RepositoryPattern, deciding};
use hexfleet_protocol::api::access::{AccessRule, Principal};
use parking_lot::Mutex;

/// Callers choose the names, so the memo must not grow without end.
const MEMO_NAMES: usize = 1_000_000;

#[derive(Debug, Default)]
pub(crate) struct Rules {
    /// In the order of their patterns.
    all: Vec<AccessRule>,
    /// For each repository, the places of the rules that decide on it.
    memo: Mutex<HashMap<String, Vec<usize>>>,
}

impl Rules {
    pub(crate) fn all(&self) -> &[AccessRule] {
        &self.all
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn has(&self, pattern: &RepositoryPattern) -> bool {
        self.all.iter().any(|rule| rule.pattern == *pattern)
    }

    pub(crate) fn without(&self, pattern: &RepositoryPattern) -> Self {
        let others = self.all.iter().filter(|rule| rule.pattern != *pattern);
        Self { all: others.cloned().collect(), memo: Mutex::default() }
    }

    pub(crate) fn with(&self, rule: AccessRule) -> Self {
        let mut rules = self.without(&rule.pattern);
        rules.all.insert(rules.all.partition_point(|other| other.pattern < rule.pattern), rule);
        rules
    }

    /// Whether each rule lets someone read who goes by any of `names`.
    pub(super) fn readable_by(&self, names: &BTreeSet<Principal>) -> Vec<bool> {
        let lets_read =
            |rule: &AccessRule| !rule.read.is_disjoint(names) || !rule.run.is_disjoint(names);
        self.all.iter().map(lets_read).collect()
    }

    pub(crate) fn clearance(&self, names: &BTreeSet<Principal>) -> Clearance {
        let verdict = |rule: &AccessRule| (rule.pattern.clone(), !rule.run.is_disjoint(names));
        Clearance(self.all.iter().map(verdict).collect())
    }

    /// `is_named` is what [`Self::readable_by`] has given.
    pub(super) fn allows(&self, is_named: &[bool], repository: &str) -> bool {
        let allow = |places: &[usize]| places.iter().all(|&place| is_named[place]);
        let mut memo = self.memo.lock();
        if let Some(places) = memo.get(repository) {
            return allow(places);
        }
        if memo.len() >= MEMO_NAMES {
            memo.clear();
        }
        let places = deciding(self.all.iter().map(|rule| &rule.pattern), repository);
        allow(memo.entry(repository.to_owned()).or_insert(places))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &[&str]) -> BTreeSet<Principal> {
        list.iter().map(|name| name.parse().unwrap()).collect()
    }

    #[test]
    fn whoever_may_run_may_read_and_a_group_is_not_the_person_of_its_name() {
        let rule = AccessRule {
            pattern: "host/secret".parse().unwrap(),
            read: names(&["ann", "@auditors"]),
            run: names(&["Org:Devs"]),
        };
        let rules = Rules::default().with(rule);
        let rights = |who: &[&str]| {
            let who = names(who);
            let reads = rules.allows(&rules.readable_by(&who), "host/secret");
            (reads, rules.clearance(&who).allows("host/secret"))
        };
        assert_eq!(rights(&["ann"]), (true, false));
        assert_eq!(rights(&["bob", "@auditors"]), (true, false));
        assert_eq!(rights(&["cy", "@org:devs"]), (true, true));
        assert_eq!(rights(&["auditors", "@ann"]), (false, false));
        assert!(rules.allows(&rules.readable_by(&names(&[])), "host/open"));
    }
}
