//! People and service accounts: their tokens, sessions and groups.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hexfleet_kernel::{BlobId, Group, Person, Timestamp, TokenName};
use hexfleet_protocol::api::access::Principal;
use hexfleet_protocol::api::people::{Identity, Rank, TokenState, TokenView};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::now;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A person's oldest session makes way for one more.
const MAX_SESSIONS: usize = 50;
/// So many that have ended are kept, so that whoever uses one is told why it is refused.
const MAX_ENDED: usize = 50;

/// A token or a session, as the pool's journal holds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Issued {
    pub(crate) identity: Identity,
    pub(crate) token_name: TokenName,
    pub(crate) sha256: BlobId,
    pub(crate) kind: TokenKind,
    pub(crate) source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TokenKind {
    Token,
    /// A token that its person has approved for a terminal.
    Login,
    /// For the board.
    Session,
}

/// What a token rests on, and ends with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Source {
    /// The digest of the token that it was made with.
    pub(crate) parent: Option<BlobId>,
    /// The digest of the session in which it was approved. Revoking that ends it, and signing out does not.
    pub(crate) session: Option<BlobId>,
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
    /// After this, the provider's word on those groups no longer counts.
    pub(crate) expires_at: Timestamp,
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
    pub(crate) issued: Issued,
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
    pub(super) fn issue(&mut self, issued: Issued, entry: &Entry<()>) {
        let (person, name) = (issued.identity.name.clone(), issued.token_name.clone());
        self.revoke(&person, Some(&name));
        let account = self.accounts.entry(person.clone()).or_default();
        for gone in account.surplus(entry.at).iter().chain([&name]) {
            if let Some(token) = account.tokens.remove(gone) {
                self.by_digest.remove(&token.issued.sha256);
            }
        }
        self.by_digest.insert(issued.sha256.clone(), (person, name.clone()));
        let (request, created_by) = (entry.cause.request, entry.cause.actor.to_string());
        let token = Token { issued, request, is_revoked: false, created_at: entry.at, created_by };
        account.tokens.insert(name, token);
    }

    /// Ends the token `name` and all that was made with it, or else all that the person has.
    pub(super) fn revoke(&mut self, person: &Person, name: Option<&TokenName>) {
        let Some(account) = self.accounts.get_mut(person) else { return };
        let mut ended = BTreeSet::new();
        loop {
            let is_due = |token: &&mut Token| {
                let Issued { token_name, sha256, source, .. } = &token.issued;
                let has_lost_parent =
                    source.parent.iter().chain(&source.session).any(|from| ended.contains(from));
                !ended.contains(sha256)
                    && (has_lost_parent || name.is_none_or(|name| name == token_name))
            };
            let Some(token) = account.tokens.values_mut().find(is_due) else { return };
            token.is_revoked = true;
            ended.insert(token.issued.sha256.clone());
        }
    }

    /// Ends a login and what was made with it, or a session alone.
    pub(super) fn sign_out(&mut self, person: &Person, name: &TokenName) {
        match self.accounts.get_mut(person).and_then(|account| account.tokens.get_mut(name)) {
            Some(token) if token.issued.kind == TokenKind::Session => token.is_revoked = true,
            _ => self.revoke(person, Some(name)),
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

    /// Among the person's active tokens.
    pub(crate) fn highest_role(&self, person: &Person) -> Option<Rank> {
        let account = self.get(person)?;
        let active = account.tokens().filter(|token| token.state(now()) == TokenState::Active);
        active.filter_map(|token| account.role_of(token)).max()
    }

    /// When the last of the person's active tokens that may start runs expires, unless one never does.
    pub(crate) fn end_of_membership(&self, person: &Person) -> Option<Timestamp> {
        let account = self.get(person).filter(|_| *person != Person::admin())?;
        let may_start = |token: &&Token| {
            token.state(now()) == TokenState::Active && account.role_of(token) >= Some(Rank::Member)
        };
        let ends: Option<Vec<_>> = account
            .tokens()
            .filter(may_start)
            .map(|token| token.issued.identity.expires_at_ms)
            .collect();
        ends?.into_iter().max()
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
        let current = self.sign_on.iter().filter(|sign_on| now() < sign_on.expires_at);
        self.groups.iter().chain(current.flat_map(|sign_on| &sign_on.groups))
    }

    pub(super) fn set_groups(&mut self, groups: BTreeSet<Group>) {
        self.groups = groups;
    }

    /// Absent if the token rests on a single sign-on, and the person has since lost their role.
    pub(crate) fn role_of(&self, token: &Token) -> Option<Rank> {
        let Issued { identity, source, .. } = &token.issued;
        if source.is_signed_on {
            self.sign_on.as_ref()?.role.map(|role| role.min(identity.role))
        } else {
            Some(identity.role)
        }
    }

    pub(crate) fn view_of(&self, token: &Token, now: Timestamp) -> TokenView {
        let (identity, role) = (token.issued.identity.clone(), self.role_of(token));
        TokenView {
            identity: Identity { role: role.unwrap_or(identity.role), ..identity },
            state: if role.is_some() { token.state(now) } else { TokenState::Revoked },
            created_at_ms: token.created_at,
            created_by: token.created_by.clone(),
            token_name: token.issued.token_name.clone(),
            service: self.is_service,
            groups: self.groups().cloned().collect(),
        }
    }

    /// What makes way for one more: the oldest of those that have ended, and of the open sessions.
    fn surplus(&self, now: Timestamp) -> Vec<TokenName> {
        let (mut sessions, mut ended): (Vec<_>, Vec<_>) =
            self.tokens().partition(|token| token.state(now) == TokenState::Active);
        sessions.retain(|token| token.issued.kind == TokenKind::Session);
        for (tokens, most) in [(&mut sessions, MAX_SESSIONS), (&mut ended, MAX_ENDED)] {
            tokens.sort_by_key(|token| token.created_at);
            tokens.truncate((tokens.len() + 1).saturating_sub(most));
        }
        sessions.into_iter().chain(ended).map(|token| token.issued.token_name.clone()).collect()
    }
}

impl Token {
    pub(crate) fn state(&self, now: Timestamp) -> TokenState {
        match self.issued.identity.expires_at_ms {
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

    fn issue(people: &mut People, name: &str, kind: TokenKind, source: Source, at: u64) {
        let identity = Identity { name: ann(), role: Rank::Admin, expires_at_ms: None };
        let sha256 = Hasher::of(name.as_bytes());
        let issued = Issued { identity, token_name: name.parse().unwrap(), sha256, kind, source };
        let (cause, at) = (Actor::Driver.into(), Timestamp(at));
        people.issue(
            issued,
            &Entry { format: FORMAT, seq: 1, id: Uuid::nil(), at, cause, events: () },
        );
    }

    fn made_with(name: &str) -> Source {
        Source { parent: Some(Hasher::of(name.as_bytes())), ..Source::default() }
    }

    fn active(people: &People) -> Vec<&str> {
        let tokens = people.get(&ann()).unwrap().tokens();
        let active = tokens.filter(|token| token.state(Timestamp(0)) == TokenState::Active);
        active.map(|token| token.issued.token_name.as_str()).collect()
    }

    #[test]
    fn what_was_made_with_a_token_ends_with_it() {
        let mut people = People::default();
        issue(&mut people, "desk", TokenKind::Token, Source::default(), 0);
        issue(&mut people, "laptop", TokenKind::Token, Source::default(), 0);
        issue(&mut people, "script", TokenKind::Token, made_with("laptop"), 0);
        issue(&mut people, "a-session", TokenKind::Session, made_with("script"), 0);
        people.revoke(&ann(), Some(&"laptop".parse().unwrap()));
        assert_eq!(active(&people), ["desk"]);
        people.revoke(&ann(), None);
        assert!(active(&people).is_empty() && !people.is_admin(&ann()));
    }

    #[test]
    fn the_latest_sign_on_bounds_the_role_of_all_that_rests_on_one() {
        let mut people = People::default();
        issue(
            &mut people,
            "laptop",
            TokenKind::Login,
            Source { is_signed_on: true, ..Source::default() },
            0,
        );
        for role in [Some(Rank::Admin), Some(Rank::Viewer), None] {
            let (issuer, subject, groups) = (String::new(), String::new(), BTreeSet::new());
            people.account_mut(ann()).sign_on =
                Some(SignOn { issuer, subject, groups, role, expires_at: Timestamp(0) });
            let (account, token) = people.token_with(&Hasher::of(b"laptop")).unwrap();
            assert_eq!(account.role_of(token), role);
            assert_eq!(people.is_admin(&ann()), role == Some(Rank::Admin));
        }
    }

    #[test]
    fn a_login_outlasts_signing_out_of_its_session_but_not_revoking_that() {
        let mut people = People::default();
        for session in ["left", "stolen"] {
            issue(&mut people, session, TokenKind::Session, Source::default(), 0);
            let source =
                Source { session: Some(Hasher::of(session.as_bytes())), ..Source::default() };
            issue(&mut people, &format!("{session}-login"), TokenKind::Login, source, 0);
        }
        people.sign_out(&ann(), &"left".parse().unwrap());
        people.revoke(&ann(), Some(&"stolen".parse().unwrap()));
        assert_eq!(active(&people), ["left-login"]);
    }

    #[test]
    fn what_has_expired_gives_no_role_and_no_group_and_is_not_kept_for_ever() {
        let mut people = People::default();
        for n in 0..200 {
            issue(&mut people, &format!("t{n}"), TokenKind::Token, Source::default(), n);
            let tokens = people.account_mut(ann()).tokens.values_mut();
            tokens.for_each(|token| token.issued.identity.expires_at_ms = Some(Timestamp(0)));
        }
        let (issuer, subject, groups) =
            (String::new(), String::new(), ["devs".parse().unwrap()].into());
        let sign_on =
            SignOn { issuer, subject, groups, role: Some(Rank::Admin), expires_at: Timestamp(1) };
        people.account_mut(ann()).sign_on = Some(sign_on);
        assert!(!people.is_admin(&ann()));
        assert_eq!(people.principals_of(&ann()), [Principal::Person(ann())].into());
        assert_eq!(people.by_digest.len(), MAX_ENDED);
    }

    #[test]
    fn the_oldest_session_makes_way() {
        let mut people = People::default();
        for n in 0..=MAX_SESSIONS as u64 {
            issue(&mut people, &format!("s{n}"), TokenKind::Session, Source::default(), n);
        }
        assert_eq!(active(&people).len(), MAX_SESSIONS);
        assert!(people.token_with(&Hasher::of(b"s0")).is_none());
        assert!(people.token_with(&Hasher::of(b"s1")).is_some());
    }
}
