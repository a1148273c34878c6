//! Routes about access rules, limits on runners' credentials, and owners' leave for admins.

use std::collections::BTreeSet;

use axum::http::StatusCode;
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
    let mut seen = index.catalogue.scopes.all().flat_map(|scope| scope.repositories());
    if !seen.any(|name| rule.pattern.matches(name)) {
        warnings.insert(format!(
            "no run so far has a repository that {} matches; `hexfleet usage` has their names",
            rule.pattern
        ));
    }
    drop(seen);
    drop(index);
    Ok(list_with(&shared, warnings.into_iter().collect()))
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
    if !shared.runs.index().belongs_to(run, user.name()) {
        return Err(forbidden("only its owner can give that leave, or take it back"));
    }
    shared.delegate(run, is_given, user.cause(None)).await?;
    if shared.is_delegated(run) != is_given {
        let why = "the leave was given for its parent; take it back there";
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }
    Ok(Json(shared.view(&*shared.runs.record(run).await?, 0)))
}
