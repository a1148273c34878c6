//! What decides who may see a run. Runs that are alike in that share a number, so that a list can
//! be filtered without a look at any rule.

use std::collections::{BTreeSet, HashMap};

use hexfleet_kernel::Person;
use hexfleet_kernel::run::RunMetadata;

use super::RunRow;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub owner: Option<Person>,
    pub repository: Option<String>,
    pub other_repositories: BTreeSet<String>,
    /// It may touch repositories that are not named here, so any rule at all hides it.
    pub is_uncertain: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScopeId(u32);

/// All scopes that have been seen. None is ever forgotten, so an id stays good.
#[derive(Clone, Default)]
pub struct Scopes {
    all: Vec<Scope>,
    ids: HashMap<Scope, ScopeId>,
}

/// The scopes that someone may see.
pub enum Visible {
    All,
    /// By each scope's id.
    Only(Vec<bool>),
}

impl Scope {
    pub fn of_row(row: &RunRow) -> Self {
        Self {
            owner: row.owner.clone(),
            repository: row.repository.clone(),
            other_repositories: row.other_repositories.clone(),
            is_uncertain: row.error.is_some() && row.repository.is_none(),
        }
    }

    pub fn of_metadata(metadata: &RunMetadata) -> Self {
        Self {
            owner: metadata.owner.clone(),
            repository: metadata.repository.clone(),
            other_repositories: metadata.other_repositories.clone(),
            is_uncertain: false,
        }
    }

    pub fn repositories(&self) -> impl Iterator<Item = &String> {
        self.repository.iter().chain(&self.other_repositories)
    }
}

impl ScopeId {
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(u32::MAX);

    pub(super) fn place(self) -> usize {
        self.0 as usize
    }
}

impl Scopes {
    pub fn id_of(&mut self, scope: Scope) -> ScopeId {
        *self.ids.entry(scope).or_insert_with_key(|scope| {
            self.all.push(scope.clone());
            ScopeId(self.all.len() as u32 - 1)
        })
    }

    pub fn get(&self, id: ScopeId) -> &Scope {
        &self.all[id.place()]
    }

    pub fn all(&self) -> impl Iterator<Item = &Scope> {
        self.all.iter()
    }

    pub fn only(&self, sees: impl Fn(&Scope) -> bool) -> Visible {
        Visible::Only(self.all.iter().map(sees).collect())
    }
}

impl Visible {
    pub fn has(&self, id: ScopeId) -> bool {
        match self {
            Self::All => true,
            Self::Only(seen) => seen.get(id.place()) == Some(&true),
        }
    }
}
