//! Routes about access rules, limits on runners' credentials, and owners' leave for admins.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use hexfleet_kernel::access::RepositoryPattern;
use hexfleet_kernel::{Credential, Group};
use hexfleet_protocol::api::access::{AccessList, AccessRule, Principal, RuleQuery};
use hexfleet_protocol::api::pool::RunnerList;
use hexfleet_protocol::limits::CredentialLimit;
use hexfleet_protocol::view::RunView;

use super::access::{Admin, Member, User, forbidden};
use super::typed::{Given, Json, Path, Query};
use super::{Answer, ApiError, State};
use crate::Shared;
use crate::pool::{PoolEvent, Settings};

/// Each rule is checked for each caller, and travels with each clone and delivery.
const MAX_RULES: usize = 1000;
/// Of people and groups in one rule, and of labels or patterns in one limit.
const MAX_NAMES: usize = 500;

fn list_with(shared: &Shared, warnings: Vec<String>) -> Json<AccessList> {
    Json(AccessList { rules: shared.pool.settings().rules.all().to_vec(), warnings })
}

pub(super) async fn list(_: Admin, shared: State) -> Answer<Json<AccessList>> {
    shared.store.catch_up().await?;
    Ok(list_with(&shared, Vec::new()))
}

pub(super) async fn set(
    user: Admin,
    shared: State,
    Given(given): Given<AccessRule>,
) -> Answer<Json<AccessList>> {
    if given.read.len() + given.run.len() > MAX_NAMES {
        let why =
            format!("a rule names up to {MAX_NAMES} people and groups; put the people in a group");
        return Err(ApiError::new(StatusCode::BAD_REQUEST, why));
    }
    shared.store.catch_up().await?;
    let (settings, mut warnings) = (shared.pool.settings(), BTreeSet::new());
    let mut resolve = |names: BTreeSet<Principal>| {
        names.into_iter().map(|name| resolved(name, &shared, &settings, &mut warnings)).collect()
    };
    let rule =
        AccessRule { read: resolve(given.read), run: resolve(given.run), pattern: given.pattern };
    let decided = shared.pool.decide(user.cause(None), |settings| match settings.rules.all() {
        all if all.contains(&rule) => Ok(None),
        all if all.len() >= MAX_RULES && !settings.rules.has(&rule.pattern) => Err(ApiError::new(
            StatusCode::CONFLICT,
            format!("a fleet has up to {MAX_RULES} access rules; cover several repositories with one `*`"),
        )),
        _ => Ok(Some(PoolEvent::AccessSet { rule: rule.clone() })),
    });
    decided.await?;

    let index = shared.runs.index();
    let known = index.catalogue.scopes.all().flat_map(|scope| scope.repositories());
    warnings.extend(doubt_about(&rule.pattern, &known.map(String::as_str).collect()));
    drop(index);
    Ok(list_with(&shared, warnings.into_iter().collect()))
}

/// A rule that matches nothing protects nothing, so this looks for the usual slips in its pattern.
fn doubt_about(pattern: &RepositoryPattern, known: &BTreeSet<&str>) -> Option<String> {
    let matches_any = |pattern: &RepositoryPattern| known.iter().any(|name| pattern.matches(name));
    let written = pattern.to_string();
    if written == "*" || matches_any(pattern) {
        return None;
    }
    // It may be a page below a repository's, an organisation's page, or a path with no host.
    let shorter = written.rmatch_indices('/').map(|(at, _)| written[..at].to_owned());
    let guesses = shorter.chain([format!("{written}/*"), format!("*/{written}")]);
    let meant = guesses.filter_map(|guess| guess.parse().ok()).find(matches_any);
    let remedy = match meant {
        Some(meant) => format!("did you mean '{meant}'?"),
        None if written.contains('*') => {
            "a pattern must cover the whole name, which starts with the host".to_owned()
        }
        None => "it has no `*`, so it must be one repository's whole URL".to_owned(),
    };
    Some(format!("no run so far has a repository that {pattern} matches; {remedy}"))
}

/// A bare name is a person's, unless only a group has it. That is settled now, so that nobody can
/// later get a group's rights by taking its name.
fn resolved(
    name: Principal,
    shared: &Shared,
    settings: &Settings,
    warnings: &mut BTreeSet<String>,
) -> Principal {
    let with_roles =
        shared.identity_provider.iter().flat_map(|provider| provider.options.roles.keys());
    let mut groups =
        settings.people.all().flat_map(|(_, account)| account.groups()).chain(with_roles);
    let group: Option<Group> = match &name {
        Principal::Person(person) if settings.knows(person) => return name,
        Principal::Person(person) => person.as_str().parse().ok(),
        Principal::Group(group) => Some(group.clone()),
    };
    match group.filter(|group| groups.any(|known| known == group)) {
        Some(group) => Principal::Group(group),
        None => {
            warnings.insert(match &name {
                Principal::Person(person) => {
                    format!("nobody is called {person} yet; for a group, write @{person}")
                }
                Principal::Group(_) => format!("nobody is known to be in {name} yet"),
            });
            name
        }
    }
}

/// Removing one that is not there is no error, so this is safe to repeat.
pub(super) async fn remove(
    user: Admin,
    shared: State,
    Query(RuleQuery { pattern }): Query<RuleQuery>,
) -> Answer<Json<AccessList>> {
    let decided = shared.pool.decide(user.cause(None), |settings| {
        Answer::Ok(
            settings
                .rules
                .has(&pattern)
                .then(|| PoolEvent::AccessRemoved { pattern: pattern.clone() }),
        )
    });
    decided.await.map(|()| list_with(&shared, Vec::new()))
}

pub(super) async fn limit_credential(
    user: Admin,
    shared: State,
    Path(credential): Path<Credential>,
    Given(limit): Given<CredentialLimit>,
) -> Answer<Json<RunnerList>> {
    let is_long = |(name, value): (&String, &String)| name.len() + value.len() > MAX_NAMES;
    if limit.labels.len() + limit.repositories.len() > MAX_NAMES || limit.labels.iter().any(is_long)
    {
        let why = format!(
            "a limit has up to {MAX_NAMES} labels and patterns, each of up to {MAX_NAMES} bytes"
        );
        return Err(ApiError::new(StatusCode::BAD_REQUEST, why));
    }
    let event =
        PoolEvent::CredentialLimited { credential: credential.clone(), limit: limit.clone() };
    let decided = shared.pool.decide(user.cause(None), |settings| {
        let is_new =
            settings.credential_limits.get(&credential).cloned().unwrap_or_default() != limit;
        Answer::Ok(is_new.then(|| event.clone()))
    });
    decided.await.map(|()| super::pool::list(&shared, &user))
}

pub(super) async fn delegate(
    user: Member,
    shared: State,
    Path(name): Path<String>,
) -> Answer<Json<RunView>> {
    set_delegation(&user, &shared, &name, true).await
}

pub(super) async fn undelegate(
    user: Member,
    shared: State,
    Path(name): Path<String>,
) -> Answer<Json<RunView>> {
    set_delegation(&user, &shared, &name, false).await
}

async fn set_delegation(
    user: &User,
    shared: &Shared,
    name: &str,
    is_given: bool,
) -> Answer<Json<RunView>> {
    let run = shared.runs.find_afresh(name, &user.sight).await?;
    let is_own = shared.runs.index().belongs_to(run, user.name());
    if is_given && !is_own {
        return Err(forbidden("only its owner can give that leave"));
    }
    user.may_control(is_own)?;
    shared.delegate(run, is_given, user.cause(None)).await?;
    if shared.is_delegated(run) != is_given {
        let why = "the leave was given for its parent; take it back there";
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }
    Ok(Json(shared.view(&*shared.runs.record(run).await?, 0, &user.sight)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_matches_nothing_gets_the_one_that_was_meant() {
        let doubt = |pattern: &str| {
            doubt_about(&pattern.parse().unwrap(), &BTreeSet::from(["git.test/web/site"]))
        };
        for (written, meant) in [
            ("https://git.test/web", "git.test/web/*"),
            ("web/*", "*/web/*"),
            ("https://git.test/web/site/src/branch/main", "git.test/web/site"),
        ] {
            assert!(doubt(written).unwrap().ends_with(&format!("'{meant}'?")), "{written}");
        }
        assert!(doubt("git.test/payments").unwrap().contains("has no `*`"));
        assert_eq!([doubt("*"), doubt("git.test/web/*")], [None, None]);
    }
}
