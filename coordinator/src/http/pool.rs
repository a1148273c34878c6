//! Routes about the fleet as a whole.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::StatusCode;
use hexfleet_kernel::{Person, RunnerName, text};
use hexfleet_protocol::api::people::{Rank, TokenState};
use hexfleet_protocol::api::pool::{
    Drain, PoolCommand, PoolLog, PoolView, QueueView, RunnerList, RunnerView, ShareView, Sweep,
};
use hexfleet_protocol::api::{Removed, Slice};
use hexfleet_protocol::models::AllowedModels;
use hexfleet_protocol::now;
use hexfleet_protocol::usage::{Account, Spent, UsageQuery, UsageReport};
use hexfleet_protocol::view::PAGE_SIZE;
use serde_json::{Value, json};

use super::access::{Admin, Member, User, Viewer};
use super::typed::{Given, Json, Path, Query};
use super::{Answer, ApiError, State};
use crate::pool::PoolEvent;
use crate::scheduler::{Hidden, Scheduler};
use crate::store::Subject;
use crate::{Shared, sweeper};

fn hidden_from(user: &User, shared: &Shared, scheduler: &Scheduler) -> Hidden {
    if !user.sight.is_limited() {
        return Hidden::new();
    }
    let index = shared.runs.index();
    scheduler.unfinished().filter(|&run| !index.is_visible(run, &user.sight)).collect()
}

fn may_see(user: &User, account: &Account) -> bool {
    user.sight.sees_work(account.metadata.owner.as_ref(), account.metadata.repositories())
}

/// What each person has spent today on the runs that `user` may see.
fn spent_in_sight(user: &User, shared: &Shared) -> BTreeMap<Person, Spent> {
    let (index, today, mut sums) = (shared.runs.index(), now().day(), BTreeMap::<_, Spent>::new());
    for account in index.spend.accounts() {
        for line in account.lines.iter().filter(|line| line.day == today && may_see(user, account))
        {
            sums.entry(account.metadata.owner()).or_default().add(&line.spent);
        }
    }
    sums
}

fn view(user: &User, shared: &Shared, scheduler: &Scheduler) -> PoolView {
    let (settings, runners) = (shared.pool.settings(), scheduler.connected());
    let shares = scheduler.shares(&hidden_from(user, shared, scheduler));
    let may_run = settings.people.all().filter(|(_, account)| {
        let mut tokens = account.tokens().map(|token| account.view_of(token, now()));
        tokens.any(|token| token.state == TokenState::Active && token.identity.role > Rank::Viewer)
    });
    // The admin's sessions do not make it someone who has a share.
    let may_run = may_run.map(|(person, _)| person).filter(|person| **person != Person::admin());
    let people: BTreeSet<_> = may_run.chain(shares.keys()).collect();
    let in_sight = user.sight.is_limited().then(|| spent_in_sight(user, shared));
    let share = |name: &Person| {
        let (running, waiting) = shares.get(name).copied().unwrap_or_default();
        let today = match &in_sight {
            Some(sums) => sums.get(name).copied().unwrap_or_default(),
            None => shared.runs.index().spend.spent_on(name, &now().day()),
        };
        ShareView {
            name: name.clone(),
            weight: settings.weight_of(name),
            running,
            waiting,
            daily_budget: settings.daily_budget_of(name),
            today,
        }
    };
    PoolView {
        paused_by: settings.paused_by.clone(),
        slots: runners.iter().map(|runner| runner.slots).fold(0, usize::saturating_add),
        busy: runners.iter().map(|runner| runner.busy).sum(),
        daily_budget: settings.daily_budget,
        models: settings.models.clone(),
        people: people.into_iter().map(share).collect(),
    }
}

pub(super) async fn status(user: Viewer, shared: State) -> Answer<Json<PoolView>> {
    shared.store.catch_up().await?;
    Ok(Json(view(&user, &shared, &shared.briefed_scheduler())))
}

pub(super) async fn queue(
    user: Viewer,
    shared: State,
    Query(slice): Query<Slice>,
) -> Answer<Json<QueueView>> {
    shared.store.catch_up().await?;
    let scheduler = shared.briefed_scheduler();
    let (queue, next) = scheduler.queue(slice, &hidden_from(&user, &shared, &scheduler));
    Ok(Json(QueueView { pool: view(&user, &shared, &scheduler), queue, next }))
}

pub(super) async fn command(
    user: Admin,
    shared: State,
    Given(command): Given<PoolCommand>,
) -> Answer<Json<PoolView>> {
    let decided = shared.pool.decide(user.cause(None), |settings| match command.clone() {
        PoolCommand::Pause if settings.paused_by.is_none() => Ok(Some(PoolEvent::Paused)),
        PoolCommand::Resume if settings.paused_by.is_some() => Ok(Some(PoolEvent::Resumed)),
        PoolCommand::Pause | PoolCommand::Resume => Ok(None),
        PoolCommand::LimitModels { patterns } => match AllowedModels::new(patterns) {
            Ok(models) => Ok(Some(PoolEvent::ModelsLimited { models })),
            Err(why) => Err(ApiError::new(StatusCode::BAD_REQUEST, why)),
        },
        PoolCommand::Set { person: None, weight: Some(_), .. } => {
            Err(ApiError::new(StatusCode::BAD_REQUEST, "a weight is one person's; name them"))
        }
        PoolCommand::Set { daily_budget, .. } if daily_budget.len() > 2 => Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "a daily budget has two bounds; give each once",
        )),
        PoolCommand::Set { person: Some(person), .. } if !settings.knows(&person) => {
            Err(ApiError::new(
                StatusCode::NOT_FOUND,
                format!("nobody is called {person}; `hexfleet token list` lists people"),
            ))
        }
        PoolCommand::Set { person, reset, weight, daily_budget } => {
            Ok(Some(PoolEvent::ShareSet { person, reset, weight, daily_budget }))
        }
    });
    decided.await?;
    Ok(Json(view(&user, &shared, &shared.briefed_scheduler())))
}

pub(super) async fn events(
    _: Admin,
    shared: State,
    Query(slice): Query<Slice>,
) -> Answer<Json<PoolLog>> {
    let entries = shared.store.history::<Value>(&Subject::Pool).await?;
    let (entries, next) = slice.of(entries.iter().map(|entry| json!(entry)), PAGE_SIZE);
    Ok(Json(PoolLog { entries, next }))
}

pub(super) async fn usage(
    user: Viewer,
    shared: State,
    Query(query): Query<UsageQuery>,
) -> Answer<Json<UsageReport>> {
    shared.store.catch_up().await?;
    let spend = &shared.runs.index().spend;
    Ok(Json(UsageReport::new(
        spend.accounts().filter(|account| may_see(&user, account)),
        &spend.endings,
        &query,
    )))
}

pub(super) fn list(shared: &Shared, user: &User) -> Json<RunnerList> {
    let (settings, scheduler) = (shared.pool.settings(), shared.briefed_scheduler());
    let mut list = RunnerList {
        runners: scheduler.runners(&hidden_from(user, shared, &scheduler)),
        paused: settings.paused_by.is_some(),
        credential_limits: settings.credential_limits.clone(),
    };
    if user.sight.is_limited() {
        // Patterns name repositories too.
        list.credential_limits.clear();
        for RunnerView { cache, limits, .. } in &mut list.runners {
            cache.retain(|entry| user.sight.sees_work(entry.owner.as_ref(), [&entry.repository]));
            limits.credential_limit = None;
        }
    }
    Json(list)
}

pub(super) async fn runners(user: Viewer, shared: State) -> Answer<Json<RunnerList>> {
    // Without NATS no runner is heard, which is not to say that there is none.
    shared.store.broker.check_connected()?;
    Ok(list(&shared, &user))
}

pub(super) async fn drain(
    user: Admin,
    shared: State,
    Path(runner): Path<RunnerName>,
    Given(drain): Given<Drain>,
) -> Answer<Json<RunnerList>> {
    change(&user, &shared, &runner, PoolEvent::Drained { runner: runner.clone(), drain }).await
}

pub(super) async fn undrain(
    user: Admin,
    shared: State,
    Path(runner): Path<RunnerName>,
) -> Answer<Json<RunnerList>> {
    change(&user, &shared, &runner, PoolEvent::Undrained { runner: runner.clone() }).await
}

async fn change(
    user: &User,
    shared: &Shared,
    runner: &RunnerName,
    event: PoolEvent,
) -> Answer<Json<RunnerList>> {
    let connected = list(shared, user).0.runners;
    let decided = shared.pool.decide(user.cause(None), |settings| {
        let mut known = connected.iter().map(|view| &view.name).chain(settings.drained.keys());
        if known.any(|name| name == runner) {
            return Ok(Some(event.clone()));
        }
        let others = match &connected[..] {
            [] => "none is".to_owned(),
            all => format!("these are: {}", text::some_of(all.iter().map(|view| &view.name))),
        };
        Err(ApiError::new(
            StatusCode::NOT_FOUND,
            format!("no runner called `{runner}` is connected; {others}"),
        ))
    });
    decided.await.map(|()| list(shared, user))
}

/// Only an admin's sweep may take others' recent uploads.
pub(super) async fn sweep(
    user: Member,
    shared: State,
    Given(Sweep { all }): Given<Sweep>,
) -> Answer<Json<Removed>> {
    Ok(Json(Removed {
        bytes: sweeper::sweep(&shared, Sweep { all: all && user.is_admin() }).await?,
    }))
}
