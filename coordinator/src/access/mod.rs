//! Access rules: what each person may see, and where the fleet may go for them.

mod blobs;
mod delegation;
mod rules;

use std::collections::BTreeSet;
use std::sync::Arc;

use hexfleet_kernel::attempt::{Intent, Work};
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::sandbox::CacheScope;
use hexfleet_kernel::{Group, Person, Plan, Run};
use hexfleet_protocol::api::access::Principal;
use hexfleet_protocol::api::people::Rank;
use hexfleet_protocol::view::{Scope, Scopes, Visible};

pub(crate) use self::blobs::{BlobScopes, blob_ids_in};
pub(crate) use self::rules::Rules;
use crate::Shared;
use crate::pool::Settings;
use crate::runs::RunError;

/// What one caller may see. Every list and every lookup by name takes one.
#[derive(Clone)]
pub(crate) struct Sight {
    /// Whose runs a list and `last` cover. A viewer has none, and so gets all that they may see.
    own: Option<Person>,
    /// Absent if nothing is hidden.
    limit: Option<Limit>,
}

#[derive(Clone)]
struct Limit {
    /// Absent for a team's channel, which owns no runs.
    person: Option<Person>,
    rules: Arc<Rules>,
    /// Whether each rule lets the person read.
    may_read: Vec<bool>,
}

impl Sight {
    /// For the coordinator's own work.
    pub(crate) const ALL: Self = Self { own: None, limit: None };

    pub(crate) fn of(person: &Person, role: Rank, settings: &Settings) -> Self {
        let is_limited = role < Rank::Admin && !settings.rules.is_empty();
        let limit = is_limited.then(|| Limit {
            person: Some(person.clone()),
            rules: Arc::clone(&settings.rules),
            may_read: settings.rules.readable_by(&settings.people.principals_of(person)),
        });
        Self { own: (role > Rank::Viewer).then(|| person.clone()), limit }
    }

    /// For work that the fleet does for `owner`, with no token at hand.
    pub(crate) fn of_owner(owner: &Person, settings: &Settings) -> Self {
        let role = if settings.people.is_admin(owner) { Rank::Admin } else { Rank::Member };
        Self::of(owner, role, settings)
    }

    /// That of someone who owns no runs, and is in `groups`.
    pub(crate) fn of_groups(groups: &BTreeSet<Group>, settings: &Settings) -> Self {
        let names = groups.iter().cloned().map(Principal::Group).collect();
        let rules = Arc::clone(&settings.rules);
        let limit = Limit { person: None, may_read: rules.readable_by(&names), rules };
        Self { own: None, limit: Some(limit).filter(|limit| !limit.rules.is_empty()) }
    }

    pub(crate) fn own(&self) -> Option<&Person> {
        self.own.as_ref()
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// The same caller's, if there were no rules.
    pub(crate) fn unlimited(&self) -> Self {
        Self { own: self.own.clone(), limit: None }
    }

    pub(crate) fn may_read(&self, repository: &str) -> bool {
        self.limit.as_ref().is_none_or(|limit| limit.rules.allows(&limit.may_read, repository))
    }

    /// Whether it sees what belongs to `owner`, and touches `repositories`.
    pub(crate) fn sees_work<'a>(
        &self,
        owner: Option<&Person>,
        repositories: impl IntoIterator<Item = &'a String>,
    ) -> bool {
        self.sees_all_of(owner) || repositories.into_iter().all(|name| self.may_read(name))
    }

    pub(crate) fn sees_all_of(&self, owner: Option<&Person>) -> bool {
        self.limit.as_ref().is_none_or(|limit| owner.is_some() && owner == limit.person.as_ref())
    }

    pub(crate) fn sees(&self, scope: &Scope) -> bool {
        if scope.is_uncertain {
            self.sees_all_of(scope.owner.as_ref())
        } else {
            self.sees_work(scope.owner.as_ref(), scope.repositories())
        }
    }

    pub(crate) fn among(&self, scopes: &Scopes) -> Visible {
        if self.is_limited() { scopes.only(|scope| self.sees(scope)) } else { Visible::All }
    }
}

impl Shared {
    /// Fails unless the fleet may clone and deliver to each of `repositories` for `owner`.
    pub(crate) fn check_may_run_on(
        &self,
        repositories: impl IntoIterator<Item = String>,
        owner: &Person,
    ) -> Result<(), RunError> {
        let clearance = self.pool.settings().clearance_of(owner);
        match repositories.into_iter().find(|name| !clearance.allows(name)) {
            Some(repository) => Err(RunError::Barred { person: owner.clone(), repository }),
            None => Ok(()),
        }
    }

    pub(crate) fn check_may_run(&self, plan: &Plan, owner: &Person) -> Result<(), RunError> {
        self.check_may_run_on(plan.repositories(), owner)
    }

    /// That of the run's open attempt. Only its runner learns which submodules a clone has, and a
    /// rule may be newer than the run, so the runner gets the rules too.
    pub(crate) fn intent_of(&self, run: &Run) -> Option<Intent> {
        let mut intent = run.intent()?;
        let (settings, owner) = (self.pool.settings(), run.spec().metadata.owner());
        if matches!(intent.work, Work::Clone(_) | Work::Forge(_)) {
            intent.clearance = settings.clearance_of(&owner);
        }
        // A shared entry may have been made from commits that are newer than the owner's last right to them.
        if let Some(cache) = &mut intent.cache
            && let Some(CacheScope::Shared { url }) = &cache.shared
            && !Sight::of_owner(&owner, &settings).may_read(&Remote::name_of(url))
        {
            cache.shared = None;
        }
        Some(intent)
    }
}
