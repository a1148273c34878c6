//! Single sign-on with OpenID Connect: the code flow, with PKCE.
//!
//! A sign-on keeps no state on any replica. Its browser holds a signed ticket, from which the
//! `state`, the `nonce` and the PKCE verifier follow, so any replica can finish what another began.

mod claims;
mod provider;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hexfleet_kernel::{Group, Person, Timestamp, text};
use hexfleet_protocol::api::people::Rank;
use hexfleet_protocol::api::sign_in::{SignOnBegun, SignOnReturn};

pub(crate) use self::provider::IdentityProvider;
use crate::pool::{Settings, SignOn};
use crate::tokens::{Tokens, random_hex};

/// How long a person may take at the identity provider.
pub(crate) const TICKET_LIFE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct SignOnOptions {
    pub issuer: String,
    pub client_id: String,
    /// Absent for a public client.
    pub client_secret: Option<String>,
    /// Where the provider sends the browser back to.
    pub redirect_url: String,
    /// Asked for beside `openid`. By default they are `profile`, `email` and, if the provider has it, `groups`.
    pub scopes: Option<Vec<String>>,
    pub name_claim: Option<String>,
    pub groups_claim: String,
    /// The role that each group gives. The group `*` has everyone.
    pub roles: BTreeMap<Group, Rank>,
    /// How long a session lasts, and any login that is approved with it.
    pub lifetime: Duration,
    /// To trust besides the system's.
    pub authorities: Vec<reqwest::Certificate>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SignOnError {
    #[error("the identity provider cannot be used ({0}); try again later, or sign in with a token")]
    Provider(String),
    #[error(
        "this browser has no sign-in under way, so that one was used already, has expired or was begun elsewhere; sign in again"
    )]
    NoTicket,
    #[error("that is not a sign-in which this browser has begun; sign in again")]
    OtherState,
    #[error("the sign-in has expired, since it took more than 10 minutes; sign in again")]
    Expired,
    #[error("that sign-in has been used already; sign in again")]
    Replayed,
    #[error("the identity provider has refused the sign-in: {0}")]
    Declined(String),
    #[error("the identity provider's ID token is refused: {0}")]
    BadToken(String),
    #[error(
        "the identity provider gives no usable name: {0}. An admin can choose a claim with --oidc-name-claim"
    )]
    NoName(String),
    #[error(
        "{person} is in no group that has a role here; ask an admin. The provider gave these groups: {groups}"
    )]
    NoRole { person: Person, groups: String },
    #[error(
        "the identity provider has left your groups out, since you are in too many; an admin can have it list only those that are assigned to this application"
    )]
    TooManyGroups,
    #[error("the name {0} is kept for a token that is no person's; ask an admin")]
    Reserved(Person),
    #[error(
        "the name {0} belongs to another account here. If that is yours, sign in with its token, open the sign-in page again and choose single sign-on. Or ask an admin for `hexfleet token revoke {0} --unlink`"
    )]
    Taken(Person),
}

/// The secrets of one sign-on.
pub(crate) struct Ticket {
    /// It also names the sign-on in the journal.
    pub(crate) state: String,
    nonce: String,
    verifier: String,
}

/// Whom the identity provider has vouched for.
pub(crate) struct Vouched {
    pub(crate) name: Person,
    pub(crate) sign_on: SignOn,
}

impl Ticket {
    fn of(claim: &str, tokens: &Tokens) -> Self {
        let [mut state, nonce, verifier] =
            ["state", "nonce", "verifier"].map(|part| tokens.sign(part, claim));
        state.truncate(40);
        Self { state, nonce, verifier }
    }

    /// Checks all that can be known without the provider.
    pub(crate) fn redeem(
        back: &SignOnReturn,
        tokens: &Tokens,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Self, SignOnError> {
        let claim = back.ticket.as_deref().and_then(|ticket| tokens.verified("ticket", ticket));
        let claim = claim.ok_or(SignOnError::NoTicket)?;
        let began = claim.split('.').next().and_then(|at| at.parse().ok()).map(Timestamp);
        let ticket = Self::of(claim, tokens);
        if back.state.as_ref() != Some(&ticket.state) {
            Err(SignOnError::OtherState)
        } else if settings.used_tickets.contains_key(&ticket.state) {
            Err(SignOnError::Replayed)
        } else if began.is_none_or(|began| now.since(began) > TICKET_LIFE) {
            Err(SignOnError::Expired)
        } else {
            Ok(ticket)
        }
    }
}

impl IdentityProvider {
    pub(crate) async fn begin(
        &self,
        tokens: &Tokens,
        now: Timestamp,
    ) -> Result<SignOnBegun, SignOnError> {
        let claim = format!("{}.{}", now.0, random_hex());
        let ticket = Ticket::of(&claim, tokens);
        let state = ticket.state.clone();
        let url = self.page_for(ticket).await?;
        Ok(SignOnBegun { url, state, ticket: format!("{claim}.{}", tokens.sign("ticket", &claim)) })
    }

    pub(crate) async fn finish(
        &self,
        ticket: &Ticket,
        back: &SignOnReturn,
    ) -> Result<Vouched, SignOnError> {
        let Some(code) = back.code.clone().filter(|_| back.error.is_none()) else {
            let said = back.error.iter().chain(&back.error_description).map(String::as_str);
            return Err(SignOnError::Declined(text::gist_of_all(said)));
        };
        let (subject, claims) = self.exchange(ticket, code).await?;
        if claims.has_left_out(&self.options.groups_claim) {
            return Err(SignOnError::TooManyGroups);
        }
        let groups = claims.groups(&self.options.groups_claim);
        let (issuer, role) =
            (self.options.issuer.trim_end_matches('/').to_owned(), self.role_of(&groups));
        let expires_at = hexfleet_protocol::now() + self.options.lifetime;
        let name = claims.name(self.options.name_claim.as_deref())?;
        Ok(Vouched { name, sign_on: SignOn { issuer, subject, groups, role, expires_at } })
    }

    fn role_of(&self, groups: &BTreeSet<Group>) -> Option<Rank> {
        let has = |group: &Group| group.as_str() == "*" || groups.contains(group);
        self.options.roles.iter().filter(|(group, _)| has(group)).map(|(_, role)| *role).max()
    }
}

impl Vouched {
    /// Who that is on this fleet. People often choose their own names at a provider, so a name alone
    /// never takes an account over. `proven` is whoever the browser was signed in as already.
    pub(crate) fn person(
        &self,
        settings: &Settings,
        proven: Option<&Person>,
    ) -> Result<Person, SignOnError> {
        let is_same = |known: &SignOn| {
            (&known.issuer, &known.subject) == (&self.sign_on.issuer, &self.sign_on.subject)
        };
        let mut people = settings.people.all();
        if let Some((person, _)) =
            people.find(|(_, account)| account.sign_on.as_ref().is_some_and(is_same))
        {
            return Ok(person.clone());
        }
        let name = self.name.clone();
        match settings.people.get(&name) {
            _ if name == Person::admin() => Err(SignOnError::Reserved(name)),
            Some(account) if account.is_service => Err(SignOnError::Reserved(name)),
            Some(account) if !account.is_unlinked && proven != Some(&name) => {
                Err(SignOnError::Taken(name))
            }
            Some(_) | None => Ok(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_good_once_for_ten_minutes_and_only_with_its_own_state() {
        let (tokens, began) = (Tokens::new("admin", b"key"), Timestamp(5000));
        let (claim, mut settings) = ("5000.random", Settings::default());
        let back = SignOnReturn {
            ticket: Some(format!("{claim}.{}", tokens.sign("ticket", claim))),
            state: Some(Ticket::of(claim, &tokens).state),
            ..SignOnReturn::default()
        };
        let redeem = |back: &SignOnReturn, settings: &Settings, at| {
            Ticket::redeem(back, &tokens, settings, at).map(|ticket| ticket.state)
        };
        let state = redeem(&back, &settings, began + TICKET_LIFE).unwrap();

        let late = began + TICKET_LIFE + Duration::from_millis(1);
        assert!(matches!(redeem(&back, &settings, late), Err(SignOnError::Expired)));
        let prolonged = back.ticket.as_ref().map(|ticket| ticket.replacen("5000", "9000", 1));
        let prolonged = SignOnReturn { ticket: prolonged, ..back.clone() };
        assert!(matches!(redeem(&prolonged, &settings, late), Err(SignOnError::NoTicket)));
        let other = SignOnReturn { state: Some("other".to_owned()), ..back.clone() };
        assert!(matches!(redeem(&other, &settings, began), Err(SignOnError::OtherState)));
        settings.used_tickets.insert(state, began);
        assert!(matches!(redeem(&back, &settings, began), Err(SignOnError::Replayed)));
    }
}
