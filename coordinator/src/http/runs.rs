//! Routes under `/v1/runs`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use hexfleet_kernel::AttemptId;
use hexfleet_protocol::api::{
    CommandRequest, EventList, NewRun, PageQuery, Removed, STALE_HEADER, StatusQuery,
};
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::now;
use hexfleet_protocol::output::{Cursor, Page};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::Manifest;
use hexfleet_protocol::view::{Driving, RunFiles, RunPage, RunView};

use super::access::User;
use super::{Answer, ApiError, State};
use crate::Shared;
use crate::runs::RunError;
use crate::store::{StoreError, unavailable};

const STATUS_HOLD: Duration = Duration::from_secs(1);

type Name = Result<Path<String>, PathRejection>;

type Freshness = Option<[(&'static str, &'static str); 1]>;

/// In an outage, what this replica knows is better than nothing, but another may know more.
async fn freshness(shared: &Shared) -> Freshness {
    shared.store.catch_up().await.err().map(|_| [(STALE_HEADER, "true")])
}

fn view(shared: &Shared, record: &Record, skip: usize) -> Json<RunView> {
    let held_up = if shared.store.check_connected().is_err() {
        Some("NATS, which the coordinator cannot reach".to_owned())
    } else if shared.store.is_full() {
        Some(format!("room: {}", StoreError::Full))
    } else if shared.leadership.is_vacant() {
        Some("JetStream, which takes no writes; see whether its nodes are down or full".to_owned())
    } else {
        shared.scheduler.lock().held_up(record.run())
    };
    Json(RunView::new(record, &Driving::Driven { held_up }, skip, now()))
}

pub(super) async fn create(
    user: User,
    shared: State,
    new: Result<Json<NewRun>, JsonRejection>,
) -> Answer<Json<RunView>> {
    let Json(new) = new?;
    if new.files.as_ref().is_none_or(|files| files.snapshot.is_none()) {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "a fleet run needs a snapshot of its files",
        ));
    }
    let record = shared.runs.create(new, user.cause(None)).await?;
    Ok(view(&shared, &record, 0))
}

pub(super) async fn import(
    user: User,
    shared: State,
    manifest: Result<Json<Manifest>, JsonRejection>,
) -> Answer<Json<RunView>> {
    Ok(view(&shared, &*shared.runs.import(&manifest?.0, user.cause(None)).await?, 0))
}

pub(super) async fn list(
    _: User,
    shared: State,
    query: Result<Query<PageQuery>, QueryRejection>,
) -> Answer<(Freshness, Json<RunPage>)> {
    let freshness = freshness(&shared).await;
    Ok((freshness, Json(shared.runs.page(query?.after.as_deref()).map_err(RunError::from)?)))
}

pub(super) async fn status(
    _: User,
    shared: State,
    name: Name,
    query: Result<Query<StatusQuery>, QueryRejection>,
) -> Answer<(Freshness, Json<RunView>)> {
    let (name, Query(query)) = (name?, query?);
    let freshness = if query.after.is_none() { freshness(&shared).await } else { None };
    let run = shared.runs.find(&name).await?;
    let record = match query.after.zip(shared.runs.live(run)) {
        Some((seen, mut live)) => {
            let news = live.wait_for(|live| live.record.seq() > seen);
            drop(tokio::time::timeout(STATUS_HOLD, news).await);
            // A follower is better off with a replica that still hears of changes.
            shared.store.check_connected()?;
            if live.borrow().record.seq() < seen {
                return Err(unavailable("behind the journal").into());
            }
            Arc::clone(&live.borrow().record)
        }
        None => shared.runs.record(run).await?,
    };
    Ok((freshness, view(&shared, &record, query.skip)))
}

pub(super) async fn command(
    user: User,
    shared: State,
    name: Name,
    body: Result<Json<CommandRequest>, JsonRejection>,
) -> Answer<Json<RunView>> {
    let (run, Json(body)) = (shared.runs.find_afresh(&name?).await?, body?);
    let record = shared.runs.decide(run, body.command.into(), user.cause(body.request)).await?;
    Ok(view(&shared, &record, 0))
}

pub(super) async fn remove(user: User, shared: State, name: Name) -> Answer<Json<Removed>> {
    Ok(Json(Removed { bytes: shared.runs.remove(&name?, user.cause(None)).await? }))
}

pub(super) async fn files(_: User, shared: State, name: Name) -> Answer<Json<RunFiles>> {
    let run = shared.runs.find_afresh(&name?).await?;
    Ok(Json(RunFiles::new(shared.runs.record(run).await?.run())))
}

pub(super) async fn events(_: User, shared: State, name: Name) -> Answer<Json<EventList>> {
    let run = shared.runs.find(&name?).await?;
    Ok(Json(EventList { entries: shared.runs.entries(run).await? }))
}

pub(super) async fn output(
    _: User,
    shared: State,
    path: Result<Path<(String, AttemptId)>, PathRejection>,
    from: Result<Query<Cursor>, QueryRejection>,
) -> Answer<Json<Page>> {
    let (Path((name, attempt)), Query(from)) = (path?, from?);
    let run = shared.runs.find(&name).await?;
    Ok(Json(shared.store.read_output(AttemptRef { run, attempt }, from).await?))
}
