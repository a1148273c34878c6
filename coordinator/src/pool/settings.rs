//! What people have said of the fleet as a whole. Like a run, it is a fold of one subject.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use hexfleet_kernel::spend::{Cap, CapSetting};
use hexfleet_kernel::{BlobId, Person, RunnerName, SecretName, Timestamp};
use hexfleet_protocol::api::people::{Identity, Rank, TokenState, TokenView};
use hexfleet_protocol::api::pool::Drain;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::models::AllowedModels;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A stored format: add to it, but change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum PoolEvent {
    Drained {
        runner: RunnerName,
        drain: Drain,
    },
    Undrained {
        runner: RunnerName,
    },
    Paused,
    Resumed,
    /// With no `person`, the budget is for all who have none of their own.
    ShareSet {
        person: Option<Person>,
        reset: bool,
        weight: Option<NonZeroU16>,
        daily_budget: Vec<CapSetting>,
    },
    ModelsLimited {
        models: AllowedModels,
    },
    /// It replaces any earlier token of that name.
    TokenCreated {
        identity: Identity,
        sha256: BlobId,
    },
    TokenRevoked {
        person: Person,
    },
    /// The value is in the vault.
    SecretSet {
        person: Person,
        name: SecretName,
    },
    SecretRemoved {
        person: Person,
        name: SecretName,
    },
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) drained: BTreeMap<RunnerName, Drain>,
    pub(crate) paused_by: Option<String>,
    pub(crate) daily_budget: Cap,
    pub(crate) models: AllowedModels,
    pub(crate) people: BTreeMap<Person, Profile>,
    /// Of the last entry: its number, and where it is in the stream.
    pub(super) seq: u64,
    pub(super) position: u64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Profile {
    pub(crate) token: Option<Token>,
    pub(crate) secrets: BTreeMap<SecretName, Timestamp>,
    weight: Option<NonZeroU16>,
    /// Each replaces that bound of the pool's own daily budget.
    daily_budget: Vec<CapSetting>,
}

#[derive(Debug, Clone)]
pub(crate) struct Token {
    pub(crate) identity: Identity,
    pub(crate) request: Option<Uuid>,
    sha256: BlobId,
    is_revoked: bool,
    created_at: Timestamp,
    created_by: String,
}

impl Settings {
    pub(crate) fn apply(&mut self, event: PoolEvent, entry: &Entry<()>) {
        match event {
            PoolEvent::Drained { runner, drain } => drop(self.drained.insert(runner, drain)),
            PoolEvent::Undrained { runner } => drop(self.drained.remove(&runner)),
            PoolEvent::Paused => self.paused_by = Some(entry.cause.actor.to_string()),
            PoolEvent::Resumed => self.paused_by = None,
            PoolEvent::ModelsLimited { models } => self.models = models,
            PoolEvent::ShareSet { person: None, daily_budget, .. } => {
                self.daily_budget = self.daily_budget.with(&daily_budget)
            }
            PoolEvent::ShareSet { person: Some(person), reset, weight, daily_budget } => {
                let profile = self.profile(person);
                if reset {
                    profile.weight = None;
                    profile.daily_budget.clear();
                }
                profile.weight = weight.or(profile.weight);
                profile.daily_budget.extend(daily_budget);
            }
            PoolEvent::TokenCreated { identity, sha256 } => {
                let (person, created_by) = (identity.name.clone(), entry.cause.actor.to_string());
                let (request, created_at) = (entry.cause.request, entry.at);
                self.profile(person).token = Some(Token {
                    identity,
                    request,
                    sha256,
                    is_revoked: false,
                    created_at,
                    created_by,
                });
            }
            PoolEvent::TokenRevoked { person } => {
                self.profile(person).token.iter_mut().for_each(|token| token.is_revoked = true)
            }
            PoolEvent::SecretSet { person, name } => {
                _ = self.profile(person).secrets.insert(name, entry.at)
            }
            PoolEvent::SecretRemoved { person, name } => {
                _ = self.profile(person).secrets.remove(&name)
            }
        }
    }

    fn profile(&mut self, person: Person) -> &mut Profile {
        self.people.entry(person).or_default()
    }

    pub(crate) fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.people.values().filter_map(|profile| profile.token.as_ref())
    }

    pub(crate) fn token_of(&self, person: &Person) -> Option<&Token> {
        self.people.get(person)?.token.as_ref()
    }

    /// How long the comparison takes tells at most a digest's start, which leads to no token.
    pub(crate) fn token_with(&self, sha256: &BlobId) -> Option<&Token> {
        self.tokens().find(|token| token.sha256 == *sha256)
    }

    pub(crate) fn is_admin(&self, person: &Person) -> bool {
        *person == Person::admin()
            || self.token_of(person).is_some_and(|token| token.identity.role == Rank::Admin)
    }

    pub(crate) fn weight_of(&self, person: &Person) -> NonZeroU16 {
        self.people.get(person).and_then(|profile| profile.weight).unwrap_or(NonZeroU16::MIN)
    }

    pub(crate) fn daily_budget_of(&self, person: &Person) -> Cap {
        self.daily_budget.with(self.people.get(person).map_or(&[], |profile| &profile.daily_budget))
    }

    pub(crate) fn has_secret(&self, person: &Person, name: &str) -> bool {
        self.people.get(person).is_some_and(|profile| profile.secrets.contains_key(name))
    }
}

impl Token {
    pub(crate) fn state(&self, now: Timestamp) -> TokenState {
        match self.identity.expires_at_ms {
            _ if self.is_revoked => TokenState::Revoked,
            Some(expiry) if expiry <= now => TokenState::Expired,
            _ => TokenState::Active,
        }
    }

    pub(crate) fn view(&self, now: Timestamp) -> TokenView {
        TokenView {
            identity: self.identity.clone(),
            state: self.state(now),
            created_at_ms: self.created_at,
            created_by: self.created_by.clone(),
        }
    }
}
