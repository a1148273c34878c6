//! Routes under `/v1/launches`.

use std::time::Duration;

use axum::http::StatusCode;
use hexfleet_kernel::Person;
use hexfleet_kernel::delivery::Remote;
use hexfleet_protocol::api::launches::{
    BatchLaunch, DriveLaunch, FollowUpLaunch, Launch, LaunchId, LaunchView, NewLaunch, RunLaunch,
};
use hexfleet_protocol::api::retries::{BatchRetryLaunch, RetryLaunch};
use uuid::Uuid;

use super::access::{Member, User, Viewer};
use super::lenient::Lenient;
use super::openapi::Api;
use super::typed::{Accepted, Json, Path};
use super::{Answer, ApiError, State};
use crate::Shared;
use crate::access::Sight;
use crate::store::unavailable;

/// A launch that has chosen its work ends within moments, if there is a leader.
const CANCEL_BOUND: Duration = Duration::from_secs(5);

type Launched = Answer<Accepted<LaunchView>>;

#[rustfmt::skip]
pub(super) fn routes(api: Api) -> Api {
    api
        .route("POST /v1/launches", run, "Clone a repository, and start a run on it")
        .route("POST /v1/launches/batch", batch, "Clone repositories, and start a batch")
        .route("POST /v1/launches/drive", drive, "Clone a repository, and drive its backlog")
        .route("POST /v1/launches/follow-up", follow_up, "Revise a run that has ended")
        .route("POST /v1/launches/retry", retry, "Go on from a run that has stopped, or fork one")
        .route("POST /v1/launches/batch-retry", batch_retry, "Continue a batch's failures, or start them from the newest commits")
        .route("GET /v1/launches/{launch}", status, "Show a launch")
        .route("DELETE /v1/launches/{launch}", cancel, "Have a launch start nothing")
}

async fn run(user: Member, shared: State, new: Lenient<RunLaunch>) -> Launched {
    accept(&user, &shared, new, Launch::Run).await
}

async fn batch(user: Member, shared: State, new: Lenient<BatchLaunch>) -> Launched {
    accept(&user, &shared, new, Launch::Batch).await
}

async fn drive(user: Member, shared: State, new: Lenient<DriveLaunch>) -> Launched {
    accept(&user, &shared, new, Launch::Drive).await
}

async fn follow_up(user: Member, shared: State, new: Lenient<FollowUpLaunch>) -> Launched {
    accept(&user, &shared, new, Launch::FollowUp).await
}

async fn retry(user: Member, shared: State, new: Lenient<RetryLaunch>) -> Launched {
    accept(&user, &shared, new, |launch| Launch::Retry(Box::new(launch))).await
}

async fn batch_retry(user: Member, shared: State, new: Lenient<BatchRetryLaunch>) -> Launched {
    accept(&user, &shared, new, Launch::BatchRetry).await
}

async fn accept<T>(
    user: &User,
    shared: &Shared,
    new: Lenient<T>,
    kind: fn(T) -> Launch,
) -> Launched {
    let Lenient { launch: NewLaunch { id, request }, warnings } = new;
    let id = match id.as_deref() {
        None | Some("") => LaunchId(Uuid::new_v4()),
        Some(route @ ("batch" | "drive" | "follow-up" | "retry" | "batch-retry")) => {
            let why = format!(
                "`{route}` is a route, so a launch with that id could not be looked up; choose another"
            );
            return Err(ApiError::new(StatusCode::BAD_REQUEST, why));
        }
        Some(id) => LaunchId::named(id, user.name()),
    };
    shared.store.catch_up().await?;
    if shared.launches.get(id).is_none() {
        let mut launch = kind(request);
        hexfleet_ops::launch::check(&launch)
            .map_err(|why| ApiError::new(StatusCode::BAD_REQUEST, why))?;
        user.check_may_name(&launch, shared).await?;
        let owner = pin(&mut launch, user, shared).await?;
        shared.launches.create(id, launch, owner, warnings, user.cause(None)).await?;
    }
    let owner = shared.launches.get(id).map(|launch| launch.view.owner);
    if !user.is_admin() && owner.is_some_and(|owner| owner != *user.name()) {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "that id is someone else's; choose another",
        ));
    }
    view(user, shared, id).map(Accepted)
}

/// Settles which run or batch the launch means, since `last` may be another by the time that a leader
/// looks. Returns whose its work will be.
async fn pin(launch: &mut Launch, user: &User, shared: &Shared) -> Answer<Person> {
    // For an admin who has its owner's leave, it also gives that owner.
    let pin_run = async |name: &mut String| {
        let run = shared.runs.find_afresh(name, &user.sight).await?;
        *name = run.to_string();
        let owner = shared.runs.index().row(run).and_then(|row| row.owner.clone());
        let delegator = owner
            .filter(|owner| user.is_admin() && owner != user.name() && shared.is_delegated(run));
        // A follow-up asks the forge before it has a plan of its own to check.
        let earlier = shared.runs.record(run).await?;
        shared.check_may_run(earlier.run().plan(), delegator.as_ref().unwrap_or(user.name()))?;
        Answer::Ok(delegator)
    };
    // An admin's own workers and forges must not get the owner's secrets.
    let delegator = match launch {
        Launch::FollowUp(request) => {
            pin_run(&mut request.run).await?.inspect(|_| request.forges = None)
        }
        Launch::Retry(request) => pin_run(&mut request.run).await?.inspect(|_| {
            (request.checkout, request.own) = Default::default();
        }),
        Launch::BatchRetry(request) => {
            let batch = shared.batches.find(&request.batch, &user.sight).await?;
            batch.check_may_get_work_from(user.name())?;
            request.batch = batch.id.to_string();
            None
        }
        Launch::Run(RunLaunch { from, .. }) | Launch::Drive(DriveLaunch { from, .. }) => {
            shared.check_may_run_on([Remote::name_of(&from.repo)], user.name())?;
            None
        }
        Launch::Batch(_) => None,
    };
    Ok(delegator.unwrap_or_else(|| user.name().clone()))
}

async fn status(user: Viewer, shared: State, Path(id): Path<String>) -> Answer<Json<LaunchView>> {
    shared.store.catch_up().await?;
    view(&user, &shared, LaunchId::named(&id, user.name())).map(Json)
}

async fn cancel(user: Member, shared: State, Path(id): Path<String>) -> Answer<Json<LaunchView>> {
    shared.store.catch_up().await?;
    let id = LaunchId::named(&id, user.name());
    user.may_control(view(&user, &shared, id)?.owner == *user.name())?;
    let cancel = tokio::time::timeout(CANCEL_BOUND, shared.launches.cancel(id, user.cause(None)));
    cancel.await.map_err(|_| unavailable("the launch is starting its work"))??;
    view(&user, &shared, id).map(Json)
}

/// Until it has started something, a launch may tell of any repository, so any rule hides it from others.
fn is_visible(launch: &LaunchView, sight: &Sight, shared: &Shared) -> bool {
    let sees_run = |alias: &String| {
        let index = shared.runs.index();
        index.id_of(alias).is_some_and(|run| index.is_visible(run, sight))
    };
    let sees_batch = |alias: &String| {
        shared.batches.list_for(None, sight).iter().any(|batch| batch.alias.as_str() == alias)
    };
    sight.sees_all_of(Some(&launch.owner))
        || launch.run_id.as_ref().is_some_and(sees_run)
        || launch.batch_id.as_ref().is_some_and(sees_batch)
}

fn view(user: &User, shared: &Shared, id: LaunchId) -> Answer<LaunchView> {
    let unknown = "there is no such launch; give its `launch_id`";
    let launch =
        shared.launches.get(id).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, unknown))?;
    if !is_visible(&launch.view, &user.sight, shared) {
        return Err(ApiError::hidden(unknown));
    }
    let unfinished = launch.preparations.iter().find_map(|&run| shared.runs.current(run));
    let waiting_for = match unfinished {
        Some(record) if !launch.has_ended() => {
            shared.view(&record, usize::MAX, &user.sight).waiting_for
        }
        Some(_) | None => None,
    };
    Ok(LaunchView { waiting_for, ..launch.view })
}
