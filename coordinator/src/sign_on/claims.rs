//! Reads a person's name and groups from claims, which each provider lays out in its own way.

use std::collections::BTreeSet;

use hexfleet_kernel::{Group, Person};
use serde_json::{Map, Value};

use super::SignOnError;

/// They are journaled with each sign-on.
const MAX_GROUPS: usize = 1000;

pub(super) struct Claims(pub(super) Map<String, Value>);

impl Claims {
    /// `name` is a claim's own, which may be a URL, or else a path such as `realm_access.roles`.
    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        let nested = || {
            let (first, rest) = name.split_once('.')?;
            rest.split('.').try_fold(self.0.get(first)?, |value, key| value.get(key))
        };
        self.0.get(name).or_else(nested).filter(|value| !value.is_null())
    }

    /// In lower case, as rules and roles name them. Some providers give a lone group with no list, and
    /// Zitadel an object with a key for each.
    pub(super) fn groups(&self, claim: &str) -> BTreeSet<Group> {
        let listed: Vec<_> = match self.get(claim) {
            Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).collect(),
            Some(Value::Object(groups)) => groups.keys().map(String::as_str).collect(),
            Some(Value::String(group)) => vec![group],
            _ => Vec::new(),
        };
        let names = listed.into_iter().take(MAX_GROUPS);
        names.filter_map(|name| name.trim().to_lowercase().parse().ok()).collect()
    }

    /// Whether the provider only says where `claim` could be fetched, as Entra ID does for many groups.
    pub(super) fn has_left_out(&self, claim: &str) -> bool {
        self.get(claim).is_none()
            && self.get("_claim_names").is_some_and(|names| names.get(claim).is_some())
    }

    /// From `claim`, or else from `preferred_username` or `email`.
    pub(super) fn name(&self, claim: Option<&str>) -> Result<Person, SignOnError> {
        let wanted = claim.map_or(vec!["preferred_username", "email"], |claim| vec![claim]);
        let mut fault = format!("it has no `{}`", wanted.join("` or `"));
        for claim in wanted {
            let Some(text) = self.get(claim).and_then(Value::as_str) else { continue };
            let is_unverified = claim == "email"
                && self
                    .get("email_verified")
                    .is_some_and(|said| *said == false || *said == "false");
            match spelling_of(text).parse() {
                _ if is_unverified => fault = "the email address is not verified".to_owned(),
                Ok(person) => return Ok(person),
                Err(error) => fault = format!("{error}"),
            }
        }
        Err(SignOnError::NoName(fault))
    }
}

/// An address may have characters that a name cannot, as `ada+work@example.com` does.
fn spelling_of(name: &str) -> String {
    // Lower case in ASCII alone, since the Kelvin sign would otherwise become a `k`.
    let name = name.to_ascii_lowercase();
    if name.contains('@') {
        name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-@".contains(c), "-")
    } else {
        name
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claims(json: Value) -> Claims {
        Claims(serde_json::from_value(json).unwrap())
    }

    #[test]
    fn groups_are_found_wherever_a_provider_puts_them() {
        let claims = claims(json!({
            "groups": ["Team:Devs", 7],
            "https://example.com/groups": "/ops",
            "realm_access": { "roles": ["Site Admins"] },
            "zitadel": { "Admin": { "123": "example.com" } },
            "_claim_names": { "groups": "src1", "roles": "src1" },
        }));
        let groups = |claim| Vec::from_iter(claims.groups(claim).iter().map(Group::to_string));
        assert_eq!(groups("groups"), ["team:devs"]);
        assert_eq!(groups("https://example.com/groups"), ["/ops"]);
        assert_eq!(groups("realm_access.roles"), ["site admins"]);
        assert_eq!(groups("zitadel"), ["admin"]);
        assert!(groups("roles").is_empty());
        assert_eq!(["groups", "roles"].map(|claim| claims.has_left_out(claim)), [false, true]);
    }

    #[test]
    fn a_name_is_the_username_or_else_an_address_that_is_not_known_to_be_unverified() {
        let name = |json| claims(json).name(None).map(|person| person.to_string()).ok();
        assert_eq!(
            name(json!({ "preferred_username": "Ada", "email": "a@x.test" })).unwrap(),
            "ada"
        );
        assert_eq!(
            name(json!({ "preferred_username": "Ada L", "email": "A@x.test" })).unwrap(),
            "a@x.test"
        );
        assert_eq!(name(json!({ "email": "o'neil+work@x.test" })).unwrap(), "o-neil-work@x.test");
        assert_eq!(name(json!({ "email": "a@x.test", "email_verified": false })), None);
        assert_eq!(name(json!({ "preferred_username": "\u{212a}im" })), None);
    }
}
