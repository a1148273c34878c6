//! What people have said of the fleet as a whole. Like a run, it is a fold of one subject.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;
use std::sync::Arc;

use hexfleet_kernel::access::{Clearance, RepositoryPattern};
use hexfleet_kernel::spend::{Cap, CapSetting};
use hexfleet_kernel::{
    BlobId, Credential, Group, Person, RunId, RunnerName, SecretName, Timestamp, TokenName,
};
use hexfleet_protocol::api::access::AccessRule;
use hexfleet_protocol::api::people::Identity;
use hexfleet_protocol::api::pool::Drain;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::limits::CredentialLimit;
use hexfleet_protocol::models::AllowedModels;
use serde::{Deserialize, Serialize};

use super::people::{Issued, People, SignOn, TokenKind};
use super::team::{TeamConfigSet, TeamVersions};
use crate::access::Rules;
use crate::sign_on::TICKET_LIFE;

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
    /// It replaces the person's earlier token `default`.
    TokenCreated {
        identity: Identity,
        sha256: BlobId,
    },
    /// Any other token, or a session. `groups` replace those that admins had given the person.
    TokenIssued {
        issued: Issued,
        is_service: bool,
        groups: Option<BTreeSet<Group>>,
    },
    /// It has no `session` if the person has lost their role. `ticket` tells it from a replay.
    SignedOn {
        person: Person,
        sign_on: SignOn,
        session: Option<Issued>,
        ticket: String,
    },
    /// It ends all the person's tokens and sessions.
    TokenRevoked {
        person: Person,
    },
    OneTokenRevoked {
        person: Person,
        token_name: TokenName,
    },
    SignedOut {
        person: Person,
        token_name: TokenName,
    },
    Unlinked {
        person: Person,
    },
    /// It replaces any rule that has the same pattern.
    AccessSet {
        rule: AccessRule,
    },
    AccessRemoved {
        pattern: RepositoryPattern,
    },
    CredentialLimited {
        credential: Credential,
        limit: CredentialLimit,
    },
    Delegated {
        run: RunId,
        alias: String,
        owner: Person,
        is_given: bool,
    },
    TeamConfigSet(TeamConfigSet),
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
    pub(crate) profiles: BTreeMap<Person, Profile>,
    pub(crate) people: People,
    pub(crate) rules: Arc<Rules>,
    pub(crate) team: Arc<TeamVersions>,
    pub(crate) credential_limits: BTreeMap<Credential, CredentialLimit>,
    /// The runs that admins may retry or revise in their owners' names.
    pub(crate) delegated: BTreeMap<RunId, Person>,
    /// The single sign-ons that have been completed, for as long as one could be sent again.
    pub(crate) used_tickets: BTreeMap<String, Timestamp>,
    /// Of the last entry: its number, and where it is in the stream.
    pub(super) seq: u64,
    pub(super) position: u64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Profile {
    pub(crate) secrets: BTreeMap<SecretName, Timestamp>,
    weight: Option<NonZeroU16>,
    /// Each replaces that bound of the pool's own daily budget.
    daily_budget: Vec<CapSetting>,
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
                let (token_name, source) = Default::default();
                let issued =
                    Issued { identity, token_name, sha256, kind: TokenKind::Token, source };
                self.people.issue(issued, entry);
            }
            PoolEvent::TokenIssued { issued, is_service, groups } => {
                let account = self.people.account_mut(issued.identity.name.clone());
                account.is_service |= is_service;
                if let Some(groups) = groups {
                    account.set_groups(groups);
                }
                self.people.issue(issued, entry);
            }
            PoolEvent::SignedOn { person, sign_on, session, ticket } => {
                self.used_tickets.retain(|_, at| entry.at.since(*at) <= 2 * TICKET_LIFE);
                self.used_tickets.insert(ticket, entry.at);
                let account = self.people.account_mut(person);
                account.sign_on = Some(sign_on);
                account.is_unlinked = false;
                if let Some(session) = session {
                    self.people.issue(session, entry);
                }
            }
            PoolEvent::TokenRevoked { person } => {
                self.people.revoke(&person, None);
                self.delegated.retain(|_, owner| *owner != person);
                if let Some(sign_on) = &mut self.people.account_mut(person).sign_on {
                    sign_on.expires_at = entry.at;
                }
            }
            PoolEvent::OneTokenRevoked { person, token_name } => {
                self.people.revoke(&person, Some(&token_name))
            }
            PoolEvent::SignedOut { person, token_name } => {
                self.people.sign_out(&person, &token_name)
            }
            PoolEvent::Unlinked { person } => {
                let account = self.people.account_mut(person);
                account.sign_on = None;
                account.is_unlinked = true;
            }
            PoolEvent::AccessSet { rule } => self.rules = Arc::new(self.rules.with(rule)),
            PoolEvent::AccessRemoved { pattern } => {
                self.rules = Arc::new(self.rules.without(&pattern))
            }
            PoolEvent::CredentialLimited { credential, limit }
                if limit == CredentialLimit::default() =>
            {
                self.credential_limits.remove(&credential);
            }
            PoolEvent::CredentialLimited { credential, limit } => {
                self.credential_limits.insert(credential, limit);
            }
            PoolEvent::Delegated { run, owner, is_given: true, .. } => {
                _ = self.delegated.insert(run, owner)
            }
            PoolEvent::Delegated { run, is_given: false, .. } => _ = self.delegated.remove(&run),
            PoolEvent::TeamConfigSet(set) => {
                Arc::make_mut(&mut self.team).apply(set, entry, self.position)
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
        self.profiles.entry(person).or_default()
    }

    /// Whether anyone has ever been given a token of that name, or has signed on under it.
    pub(crate) fn knows(&self, person: &Person) -> bool {
        *person == Person::admin() || self.people.get(person).is_some()
    }

    pub(crate) fn clearance_of(&self, person: &Person) -> Clearance {
        if self.rules.is_empty() || self.people.is_admin(person) {
            return Clearance::default();
        }
        self.rules.clearance(&self.people.principals_of(person))
    }

    /// Whether some person or runner is trusted with less than all runs.
    pub(crate) fn guards_blobs(&self) -> bool {
        !self.rules.is_empty() || !self.credential_limits.is_empty()
    }

    pub(crate) fn weight_of(&self, person: &Person) -> NonZeroU16 {
        self.profiles.get(person).and_then(|profile| profile.weight).unwrap_or(NonZeroU16::MIN)
    }

    pub(crate) fn daily_budget_of(&self, person: &Person) -> Cap {
        self.daily_budget
            .with(self.profiles.get(person).map_or(&[], |profile| &profile.daily_budget))
    }

    pub(crate) fn has_secret(&self, person: &Person, name: &str) -> bool {
        self.profiles.get(person).is_some_and(|profile| profile.secrets.contains_key(name))
    }
}
