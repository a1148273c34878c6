//! The arguments of the verbs about who may do what on a fleet.

use std::time::Duration;

use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hexfleet_kernel::access::RepositoryPattern;
use hexfleet_kernel::{Group, InvalidId, Person, SecretName, Timestamp, TokenName};
use hexfleet_protocol::api::access::Principal;
use hexfleet_protocol::api::audit::AuditAction;
use hexfleet_protocol::api::people::Rank;
use hexfleet_protocol::limits::CredentialLimit;

use crate::serve::parse_label;

#[derive(clap::Args)]
pub(crate) struct LoginArgs {
    /// The coordinator's. The token comes from stdin, HEXFLEET_TOKEN or a prompt, unless the fleet has single sign-on
    pub(crate) url: String,
    /// Approve the login in a browser, even if a token is at hand
    #[arg(long)]
    pub(crate) browser: bool,
    /// Ask for a token, even if the fleet has single sign-on
    #[arg(long, conflicts_with = "browser")]
    pub(crate) with_token: bool,
}

#[derive(Subcommand)]
pub(crate) enum TokenVerb {
    /// Make a token, and show it this once
    Create {
        /// The person's, or the service account's. Their runs, secrets and budget go by it. Without it, the token is your own
        #[arg(required_unless_present = "token_name")]
        name: Option<Person>,
        /// Tells one person's tokens apart, such as `laptop` and `ci`
        #[arg(long = "name", value_name = "TOKEN")]
        token_name: Option<TokenName>,
        /// A viewer reads. A member also starts runs, and controls their own. An admin does everything
        #[arg(long, default_value = "member", value_parser = roles())]
        role: Rank,
        /// How long it lasts, or `never`
        #[arg(long, value_name = "DURATION", default_value = "90days", value_parser = parse_lifetime)]
        expires: Lifetime,
        /// Make a service account, for CI or a trigger. It cannot sign in, or make tokens
        #[arg(long, requires = "name")]
        service: bool,
        /// Put them in these groups, for access rules, in place of any given before
        #[arg(long, value_name = "GROUPS", requires = "name", num_args = 0..=1, value_parser = parse_groups)]
        groups: Option<Vec<Names<Group>>>,
    },
    /// List tokens and the board's sessions, without their secrets. An admin gets everyone's
    List,
    /// End all of a person's tokens and sessions, or one. Their runs go on
    Revoke {
        /// The person whose token it is. Without it, the token is your own
        #[arg(required_unless_present = "token_name")]
        name: Option<Person>,
        /// Only this token or session, and those that were made with it
        #[arg(long = "name", value_name = "TOKEN")]
        token_name: Option<TokenName>,
        /// Also remove their secrets
        #[arg(long, requires = "name")]
        secrets: bool,
        /// Let the next single sign-on under their name take the account over
        #[arg(long, requires = "name")]
        unlink: bool,
    },
}

fn roles() -> impl TypedValueParser<Value = Rank> {
    PossibleValuesParser::new(["admin", "member", "viewer"])
        .try_map(|role| serde_json::from_value(role.into()))
}

/// `None` for ever.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime(pub(crate) Option<Duration>);

fn parse_lifetime(text: &str) -> Result<Lifetime, &'static str> {
    let span = || humantime::parse_duration(text).ok().filter(|span| !span.is_zero());
    let given =
        (text != "never").then(|| span().ok_or("give a duration such as 30days, or `never`"));
    given.transpose().map(Lifetime)
}

#[derive(Subcommand)]
pub(crate) enum SecretVerb {
    /// Store or replace one. The value comes from stdin, the variable NAME or a prompt
    Set {
        /// The variable that attempts find it in
        // Checked later, since clap would repeat a NAME=value that was pasted.
        name: String,
    },
    /// List the names of yours
    List,
    /// Remove one
    #[command(visible_alias = "rm")]
    Remove {
        /// The secret, as `secret list` names it
        name: SecretName,
    },
}

/// One flag's list of people or groups. It may be empty, as in `--run ''`.
#[derive(Clone)]
pub(crate) struct Names<T>(Vec<T>);

impl<T> IntoIterator for Names<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Commas or semicolons stand between names. An LDAP name such as `cn=devs,dc=corp` has commas of its
/// own, and a piece of it must not become a group, so only a semicolon ends one.
fn split_names(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split(';').flat_map(|part| {
        let is_ldap_name = part.contains('=');
        part.split(move |c| c == ',' && !is_ldap_name)
    });
    names.map(str::trim).filter(|name| !name.is_empty())
}

/// Groups are told apart without regard to case, and `@` marks one in an access rule.
pub(crate) fn parse_groups(text: &str) -> Result<Names<Group>, InvalidId> {
    let parse = |name: &str| name.trim_start_matches('@').to_lowercase().parse();
    split_names(text).map(parse).collect::<Result<_, _>>().map(Names)
}

#[derive(Subcommand)]
pub(crate) enum AccessVerb {
    /// Limit the repositories that a pattern matches to these people and groups. It replaces that pattern's earlier rule
    Set {
        /// A repository's URL, with `*` for any text
        pattern: RepositoryPattern,
        /// Who may see their runs: people and @groups, with commas between them
        #[arg(long, value_name = "NAMES", value_parser = parse_names)]
        read: Vec<Names<Principal>>,
        /// Who may also have a runner clone them, or deliver to them
        #[arg(long, value_name = "NAMES", value_parser = parse_names)]
        run: Vec<Names<Principal>>,
    },
    /// List the rules
    List {
        /// Only those that decide on the repository with this URL
        repository: Option<RepositoryPattern>,
    },
    /// Remove a rule
    #[command(visible_alias = "rm")]
    Remove {
        /// The rule's pattern
        pattern: RepositoryPattern,
    },
}

fn parse_names(text: &str) -> Result<Names<Principal>, InvalidId> {
    split_names(text).map(str::parse).collect::<Result<_, _>>().map(Names)
}

#[derive(clap::Args)]
pub(crate) struct AuditArgs {
    /// Only from this time on, in UTC: a date, a time such as 2026-12-25T09:00:00Z, or a duration back from now
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    pub(crate) since: Option<Timestamp>,
    /// Only up to this time. A date counts whole
    #[arg(long, value_name = "WHEN", value_parser = parse_end)]
    pub(crate) until: Option<Timestamp>,
    /// Only what this person did, and what concerns their runs, tokens, secrets or budget
    #[arg(long, value_name = "NAME")]
    pub(crate) person: Option<Person>,
    /// Only this kind, such as sign_in, refusal, start, answer, waiver, delivery, export or removal
    #[arg(long, value_name = "KIND")]
    pub(crate) action: Option<AuditAction>,
    /// Only the runs and batches that have this in their id
    #[arg(long, value_name = "RUN")]
    pub(crate) run: Option<String>,
    /// Only these repositories: a URL, with `*` for any text
    #[arg(long, value_name = "PATTERN")]
    pub(crate) repository: Option<RepositoryPattern>,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let since_epoch = |at: std::time::SystemTime| at.duration_since(std::time::UNIX_EPOCH).ok();
    let at = [text.to_owned(), format!("{text} 00:00:00")]
        .iter()
        .find_map(|text| since_epoch(humantime::parse_rfc3339_weak(text).ok()?));
    let ago = || {
        Some(hexfleet_protocol::now().since(Timestamp(0) + humantime::parse_duration(text).ok()?))
    };
    let at = at.or_else(ago).map(|at| Timestamp(0) + at);
    at.ok_or("give a date such as 2026-12-25, a time such as 2026-12-25T09:00:00Z, or a duration such as 7days")
}

fn parse_end(text: &str) -> Result<Timestamp, &'static str> {
    let is_date = text.parse::<hexfleet_kernel::Day>().is_ok();
    parse_time(text).map(|at| if is_date { at + Duration::from_secs(24 * 60 * 60) } else { at })
}

#[derive(clap::Args)]
pub(crate) struct LimitArgs {
    /// Give its runners only attempts that ask for such labels. May be repeated
    #[arg(long, value_name = "K=V", value_delimiter = ',', value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Give its runners only work on these repositories: a URL, with `*` for any text. May be repeated
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    repo: Vec<RepositoryPattern>,
}

impl LimitArgs {
    /// Absent if neither flag is given.
    pub(crate) fn limit(&self) -> Option<CredentialLimit> {
        let limit = CredentialLimit {
            labels: self.label.iter().cloned().collect(),
            repositories: self.repo.clone(),
        };
        (limit != CredentialLimit::default()).then_some(limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ldap_name_keeps_its_commas() {
        let names = parse_names("al, @devs;CN=Fleet Admins,DC=corp; ;").unwrap();
        let names: Vec<_> = names.into_iter().map(String::from).collect();
        assert_eq!(names, ["al", "@devs", "@cn=fleet admins,dc=corp"]);
    }
}
