//! Routes about the fleet as a whole.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::http::StatusCode;
use hexfleet_kernel::{RunnerName, text};
use hexfleet_protocol::api::{Drain, Removed, RunnerList, Sweep};

use super::access::User;
use super::{Answer, ApiError, State};
use crate::pool::PoolEvent;
use crate::{Shared, sweeper};

type Name = Result<Path<RunnerName>, PathRejection>;

fn list(shared: &Shared) -> Json<RunnerList> {
    let mut scheduler = shared.scheduler.lock();
    scheduler.handle_settings(shared.pool.settings());
    Json(RunnerList { runners: scheduler.runners() })
}

pub(super) async fn runners(_: User, shared: State) -> Answer<Json<RunnerList>> {
    // Without NATS no runner is heard, which is not to say that there is none.
    shared.store.check_connected()?;
    Ok(list(&shared))
}

pub(super) async fn drain(
    user: User,
    shared: State,
    name: Name,
    drain: Result<Json<Drain>, JsonRejection>,
) -> Answer<Json<RunnerList>> {
    let (Path(runner), Json(drain)) = (name?, drain?);
    change(&user, &shared, &runner, PoolEvent::Drained { runner: runner.clone(), drain }).await
}

pub(super) async fn undrain(user: User, shared: State, name: Name) -> Answer<Json<RunnerList>> {
    let Path(runner) = name?;
    change(&user, &shared, &runner, PoolEvent::Undrained { runner: runner.clone() }).await
}

async fn change(
    user: &User,
    shared: &Shared,
    runner: &RunnerName,
    event: PoolEvent,
) -> Answer<Json<RunnerList>> {
    let connected = list(shared).0.runners;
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
    decided.await.map(|()| list(shared))
}

pub(super) async fn sweep(
    _: User,
    shared: State,
    sweep: Result<Json<Sweep>, JsonRejection>,
) -> Answer<Json<Removed>> {
    Ok(Json(Removed { bytes: sweeper::sweep(&shared, sweep?.0).await? }))
}
