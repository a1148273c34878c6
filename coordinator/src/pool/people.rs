//! People and service accounts: their tokens, sessions and groups.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hexfleet_kernel::{BlobId, Group, Person, Timestamp, TokenName};
use hexfleet_protocol::api::access::Principal;
use hexfleet_protocol::api::people::{Identity, Rank, TokenState, TokenView};
use hexfleet_protocol::journal::Entry;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A person's oldest session makes way for one more.
const MAX_SESSIONS: usize = 50;

/// A token or a session, as the pool's journal holds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) identity: Identity,
    pub(crate) token_name: TokenName,
    pub(crate) sha256: BlobId,
    pub(crate) kind: GrantKind,
    pub(crate) source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GrantKind {
    Token,
    /// A token that its person has approved for a terminal.
    Login,
    /// For the board.
    Session,
}

/// What a grant rests on, and ends with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Source {
    /// The digest of the token that it was made with.
    pub(crate) parent: Option<BlobId>,
    /// It has no higher role than its person's latest single sign-on gave.
    pub(crate) is_signed_on: bool,
}

/// What the identity provider last said of a person. It is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SignOn {
    pub(crate) issuer: String,
    /// The provider's own id for them, which no change of name affects.
    pub(crate) subject: String,
    pub(crate) groups: BTreeSet<Group>,
    /// Absent if none of those groups has one.
    pub(crate) role: Option<Rank>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct People {
    accounts: BTreeMap<Person, Account>,
    by_digest: HashMap<BlobId, (Person, TokenName)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    tokens: BTreeMap<TokenName, Token>,
    pub(crate) is_service: bool,
    /// Those that admins have put them in.
    groups: BTreeSet<Group>,
    pub(crate) sign_on: Option<SignOn>,
    /// An admin has said that the next single sign-on under this name is this person.
    pub(crate) is_unlinked: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Token {
    pub(crate) grant: Grant,
    pub(crate) request: Option<Uuid>,
    is_revoked: bool,
    created_at: Timestamp,
    created_by: String,
}

impl People {
    pub(super) fn account_mut(&mut self, person: Person) -> &mut Account {
        self.accounts.entry(person).or_default()
    }

    /// It replaces the person's earlier token of that name.
    pub(super) fn grant(&mut self, grant: Grant, entry: &Entry<()>) {
        let (person, name) = (grant.identity.name.clone(), grant.token_name.clone());
        self.revoke(&person, Some(&name));
        let account = self.accounts.entry(person.clone()).or_default();
        for gone in account.spent_grants(entry.at).iter().chain([&name]) {
            if let Some(token) = account.tokens.remove(gone) {
                self.by_digest.remove(&token.grant.sha256);
            }
        }
        self.by_digest.insert(grant.sha256.clone(), (person, name.clone()));
        let (request, created_by) = (entry.cause.request, entry.cause.actor.to_string());
        let token = Token { grant, request, is_revoked: false, created_at: entry.at, created_by };
        account.tokens.insert(name, token);
    }

    /// Ends the token `name` and all that was made with it, or else all that the person has.
    pub(super) fn revoke(&mut self, person: &Person, name: Option<&TokenName>) {
        let Some(account) = self.accounts.get_mut(person) else { return };
        let mut ended = BTreeSet::new();
        loop {
            let is_due = |token: &&mut Token| {
                let Grant { token_name, sha256, source, .. } = &token.grant;
                let has_lost_parent =
                    source.parent.as_ref().is_some_and(|parent| ended.contains(parent));
                !ended.contains(sha256)
                    && (has_lost_parent || name.is_none_or(|name| name == token_name))
            };
            let Some(token) = account.tokens.values_mut().find(is_due) else { return };
            token.is_revoked = true;
            ended.insert(token.grant.sha256.clone());
        }
    }

    pub(crate) fn get(&self, person: &Person) -> Option<&Account> {
        self.accounts.get(person)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&Person, &Account)> {
        self.accounts.iter()
    }

    /// How long the lookup takes tells at most a digest's start, which leads to no token.
    pub(crate) fn token_with(&self, sha256: &BlobId) -> Option<(&Account, &Token)> {
        let (person, name) = self.by_digest.get(sha256)?;
        let account = self.accounts.get(person)?;
        Some((account, account.tokens.get(name)?))
    }

    /// Among the person's tokens that are not revoked. Their runs keep its rights once those have expired.
    pub(crate) fn highest_role(&self, person: &Person) -> Option<Rank> {
        let account = self.get(person)?;
        account
            .tokens()
            .filter(|token| !token.is_revoked)
            .filter_map(|token| account.role_of(token))
            .max()
    }

    pub(crate) fn is_admin(&self, person: &Person) -> bool {
        *person == Person::admin() || self.highest_role(person) == Some(Rank::Admin)
    }

    /// All the names by which a rule may mean `person`.
    pub(crate) fn principals_of(&self, person: &Person) -> BTreeSet<Principal> {
        let groups = self.get(person).into_iter().flat_map(Account::groups).cloned();
        groups.map(Principal::Group).chain([Principal::Person(person.clone())]).collect()
    }
}

impl Account {
    pub(crate) fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values()
    }

    pub(crate) fn token(&self, name: &TokenName) -> Option<&Token> {
        self.tokens.get(name)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().chain(self.sign_on.iter().flat_map(|sign_on| &sign_on.groups))
    }

    pub(super) fn set_groups(&mut self, groups: BTreeSet<Group>) {
        self.groups = groups;
    }

    /// Absent if the token rests on a single sign-on, and the person has since lost their role.
    pub(crate) fn role_of(&self, token: &Token) -> Option<Rank> {
        let Grant { identity, source, .. } = &token.grant;
        if source.is_signed_on {
            self.sign_on.as_ref()?.role.map(|role| role.min(identity.role))
        } else {
            Some(identity.role)
        }
    }

    pub(crate) fn view_of(&self, token: &Token, now: Timestamp) -> TokenView {
        let (identity, role) = (token.grant.identity.clone(), self.role_of(token));
        TokenView {
            identity: Identity { role: role.unwrap_or(identity.role), ..identity },
            state: if role.is_some() { token.state(now) } else { TokenState::Revoked },
            created_at_ms: token.created_at,
            created_by: token.created_by.clone(),
            token_name: token.grant.token_name.clone(),
            service: self.is_service,
            groups: self.groups().cloned().collect(),
        }
    }

    /// The sessions and logins that have expired, and the sessions for which there is no more room.
    fn spent_grants(&self, now: Timestamp) -> Vec<TokenName> {
        let has_expired =
            |token: &Token| token.grant.identity.expires_at_ms.is_some_and(|at| at <= now);
        let (expired, mut sessions): (Vec<_>, Vec<_>) = self
            .tokens()
            .filter(|token| token.grant.kind != GrantKind::Token)
            .partition(|token| has_expired(token));
        sessions.retain(|token| token.grant.kind == GrantKind::Session);
        sessions.sort_by_key(|token| (!token.is_revoked, token.created_at));
        sessions.truncate((sessions.len() + 1).saturating_sub(MAX_SESSIONS));
        expired.into_iter().chain(sessions).map(|token| token.grant.token_name.clone()).collect()
    }
}

impl Token {
    pub(crate) fn state(&self, now: Timestamp) -> TokenState {
        match self.grant.identity.expires_at_ms {
            _ if self.is_revoked => TokenState::Revoked,
            Some(expiry) if expiry <= now => TokenState::Expired,
            _ => TokenState::Active,
        }
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_protocol::blobs::Hasher;
    use hexfleet_protocol::journal::{Actor, FORMAT};

    use super::*;

    fn ann() -> Person {
        "ann".parse().unwrap()
    }

    fn grant(people: &mut People, name: &str, kind: GrantKind, source: Source, at: u64) {
        let identity = Identity { name: ann(), role: Rank::Admin, expires_at_ms: None };
        let sha256 = Hasher::of(name.as_bytes());
        let grant = Grant { identity, token_name: name.parse().unwrap(), sha256, kind, source };
        let (cause, at) = (Actor::Driver.into(), Timestamp(at));
        people.grant(
            grant,
            &Entry { format: FORMAT, seq: 1, id: Uuid::nil(), at, cause, events: () },
        );
    }

    fn made_with(name: &str) -> Source {
        Source { parent: Some(Hasher::of(name.as_bytes())), is_signed_on: false }
    }

    fn active(people: &People) -> Vec<&str> {
        let tokens = people.get(&ann()).unwrap().tokens();
        let active = tokens.filter(|token| token.state(Timestamp(0)) == TokenState::Active);
        active.map(|token| token.grant.token_name.as_str()).collect()
    }

    #[test]
    fn what_was_made_with_a_token_ends_with_it() {
        let mut people = People::default();
        grant(&mut people, "desk", GrantKind::Token, Source::default(), 0);
        grant(&mut people, "laptop", GrantKind::Token, Source::default(), 0);
        grant(&mut people, "script", GrantKind::Token, made_with("laptop"), 0);
        grant(&mut people, "a-session", GrantKind::Session, made_with("script"), 0);
        people.revoke(&ann(), Some(&"laptop".parse().unwrap()));
        assert_eq!(active(&people), ["desk"]);
        people.revoke(&ann(), None);
        assert!(active(&people).is_empty() && !people.is_admin(&ann()));
    }

    #[test]
    fn the_latest_sign_on_bounds_the_role_of_all_that_rests_on_one() {
        let mut people = People::default();
        grant(
            &mut people,
            "laptop",
            GrantKind::Login,
            Source { parent: None, is_signed_on: true },
            0,
        );
        for role in [Some(Rank::Admin), Some(Rank::Viewer), None] {
            let (issuer, subject, groups) = (String::new(), String::new(), BTreeSet::new());
            people.account_mut(ann()).sign_on = Some(SignOn { issuer, subject, groups, role });
            let (account, token) = people.token_with(&Hasher::of(b"laptop")).unwrap();
            assert_eq!(account.role_of(token), role);
            assert_eq!(people.is_admin(&ann()), role == Some(Rank::Admin));
        }
    }

    #[test]
    fn the_oldest_session_makes_way() {
        let mut people = People::default();
        for n in 0..=MAX_SESSIONS as u64 {
            grant(&mut people, &format!("s{n}"), GrantKind::Session, Source::default(), n);
        }
        assert_eq!(active(&people).len(), MAX_SESSIONS);
        assert!(people.token_with(&Hasher::of(b"s0")).is_none());
        assert!(people.token_with(&Hasher::of(b"s1")).is_some());
    }
}
