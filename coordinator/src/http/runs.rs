//! Routes under `/v1/runs`.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use hexfleet_agents::Pager;
use hexfleet_engine::{self as engine, Journal};
use hexfleet_kernel::{AttemptId, RunId};
use hexfleet_protocol::api::{
    Command, CommandRequest, EventList, NewRun, PageQuery, Removed, Slice, StatusQuery,
};
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::now;
use hexfleet_protocol::output::{Cursor, Page};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transcript::{TranscriptPage, TranscriptQuery};
use hexfleet_protocol::transfer::{History, Manifest};
use hexfleet_protocol::view::AttemptDetail;
use hexfleet_protocol::view::{LookupError, Overview, OverviewQuery, RunFiles, RunPage, RunView};

use super::access::{Member, User, Viewer, forbidden};
use super::typed::{Dated, Freshness, Given, Json, Path, Query};
use super::{Answer, State};
use crate::Shared;
use crate::runs::RunError;
use crate::store::unavailable;

const STATUS_HOLD: Duration = Duration::from_secs(1);

pub(super) async fn create(
    user: Member,
    shared: State,
    Given(mut new): Given<NewRun>,
) -> Answer<Json<RunView>> {
    new.metadata.owner = Some(user.name().clone());
    new.drop_claims();

    shared.check_takeable([&new.plan], user.name())?;
    user.check_may_name(&new, &shared).await?;
    // An older client knows nothing of commits from outside, so its follow-up of one would get secrets.
    if let Some(checkpoint) = new.checkpoint.as_ref().filter(|_| !new.plan.is_outside())
        && shared.runs.index().is_visible(checkpoint.earlier.id, &user.sight)
        && let Ok(earlier) = shared.runs.record(checkpoint.earlier.id).await
        && earlier.run().plan().is_outside()
    {
        return Err(forbidden(
            "that run's commit comes from outside; upgrade hexfleet to go on from it",
        ));
    }
    made(&user, &shared, &*shared.start_run(new, user.cause(None)).await?)
}

/// A request that repeats a run's id is answered with that run, which need not be the caller's.
fn made(user: &User, shared: &Shared, record: &Record) -> Answer<Json<RunView>> {
    if !shared.runs.index().is_visible(record.run().spec().id, &user.sight) {
        return Err(forbidden("that id is someone else's run's"));
    }
    Ok(Json(shared.view(record, 0, &user.sight)))
}

pub(super) async fn import(
    user: Member,
    shared: State,
    Given(manifest): Given<Manifest>,
) -> Answer<Json<RunView>> {
    user.check_may_name(&manifest, &shared).await?;
    let history = History::load(&manifest, &shared.store.blobs()).await.map_err(RunError::from)?;
    user.check_may_name(&history.entries(), &shared).await?;
    if history.run().is_paused() {
        shared.check_takeable([history.run().plan()], user.name())?;
    }
    let record = shared.runs.import(history, &manifest, user.name(), user.cause(None)).await?;
    made(&user, &shared, &record)
}

pub(super) async fn list(
    user: Viewer,
    shared: State,
    Query(query): Query<PageQuery>,
) -> Answer<Dated<RunPage>> {
    let freshness = Freshness::check(&shared).await;
    let page = shared.runs.index().page(&query, &user.sight).map_err(RunError::from)?;
    Ok(freshness.of(page))
}

pub(super) async fn overview(
    user: Viewer,
    shared: State,
    Query(query): Query<OverviewQuery>,
) -> Answer<Dated<Overview>> {
    let (freshness, batches) =
        (Freshness::check(&shared).await, shared.batches.list_for(None, &user.sight));
    let index = shared.runs.index();
    let visible = user.sight.among(&index.catalogue.scopes);
    let batches: Vec<_> = batches
        .iter()
        .filter(|batch| batch.is_among(&query))
        .map(|batch| batch.view(&index))
        .collect();
    if !query.is_filtered() {
        return Ok(freshness.of(index.catalogue.overview(&query, &batches, now(), &visible)));
    }
    // A filter reads every row, and dispatch must not wait for that.
    let catalogue = index.catalogue.clone();
    drop(index);
    Ok(freshness.of(catalogue.overview(&query, &batches, now(), &visible)))
}

pub(super) async fn status(
    user: Viewer,
    shared: State,
    Path(name): Path<String>,
    Query(query): Query<StatusQuery>,
) -> Answer<Dated<RunView>> {
    let freshness =
        if query.after.is_none() { Freshness::check(&shared).await } else { Freshness::ASSUMED };
    let run = shared.runs.find(&name, &user.sight).await?;
    let live = shared.runs.watch(run).await?;
    let record = match query.after.zip(live) {
        Some((seen, mut live)) => {
            let news = live.wait_for(|live| live.record.seq() > seen);
            drop(tokio::time::timeout(STATUS_HOLD, news).await);
            // A follower is better off with a replica that still hears of changes.
            shared.store.broker.check_connected()?;
            if live.borrow().record.seq() < seen {
                return Err(unavailable("behind the journal").into());
            }
            Arc::clone(&live.borrow().record)
        }
        None => shared.runs.record(run).await?,
    };
    Ok(freshness.of(shared.view(&record, query.skip, &user.sight)))
}

pub(super) async fn command(
    user: Member,
    shared: State,
    Path(name): Path<String>,
    Given(body): Given<CommandRequest>,
) -> Answer<Json<RunView>> {
    let run = shared.runs.find_afresh(&name, &user.sight).await?;
    let is_own = shared.runs.index().belongs_to(run, user.name());
    user.may_control(is_own)?;
    let command = match body.command {
        // An admin's own workers must not run with the owner's secrets.
        Command::Resume { budget, .. } if !is_own => Command::Resume { roles: None, budget },
        other => other,
    };
    let record = engine::command(&shared.runs, &run, command, user.cause(body.request)).await?;
    Ok(Json(shared.view(&record, 0, &user.sight)))
}

pub(super) async fn remove(
    user: Member,
    shared: State,
    Path(name): Path<String>,
) -> Answer<Json<Removed>> {
    shared.store.catch_up().await?;
    // Once a run is gone, its id may be a part of another's, so only a whole id will do.
    let unknown = LookupError::Unknown(name.clone());
    let run = shared.runs.index().id_of(&name).ok_or(RunError::from(unknown.clone()))?;
    if !shared.runs.index().is_visible(run, &user.sight) {
        return Err(RunError::Hidden(unknown).into());
    }
    user.may_control(shared.runs.index().belongs_to(run, user.name()))?;
    Ok(Json(Removed { bytes: engine::remove(&shared.runs, run, &user.cause(None)).await? }))
}

pub(super) async fn files(
    user: Viewer,
    shared: State,
    Path(name): Path<String>,
) -> Answer<Json<RunFiles>> {
    let run = shared.runs.find_afresh(&name, &user.sight).await?;
    note_reading(&user, run, &shared).await;
    Ok(Json(RunFiles::new(shared.runs.record(run).await?.run())))
}

async fn note_reading(user: &User, run: RunId, shared: &Shared) {
    let scope = shared.runs.index().scope_of(run).cloned();
    if let Some(scope) = scope.filter(|scope| scope.owner.as_ref() != Some(user.name())) {
        shared.audit.note_download(user.name(), &scope).await;
    }
}

pub(super) async fn events(
    user: Viewer,
    shared: State,
    headers: HeaderMap,
    Path(name): Path<String>,
    Query(slice): Query<Slice>,
) -> Answer<Json<EventList>> {
    let run = shared.runs.find(&name, &user.sight).await?;
    note_reading(&user, run, &shared).await;
    let (mut entries, next) = slice.of(shared.runs.entries(&run).await?, usize::MAX);
    if let Some(protocol) = super::protocol_of(&headers) {
        entries.iter_mut().for_each(|entry| entry.adapt_to(protocol));
    }
    Ok(Json(EventList { entries, next }))
}

pub(super) async fn export(
    user: Viewer,
    shared: State,
    Path(name): Path<String>,
) -> Answer<Json<EventList>> {
    let run = shared.runs.find_afresh(&name, &user.sight).await?;
    let entries = shared.runs.entries(&run).await?;
    shared.audit.note_export(user.name(), shared.runs.record(run).await?.run()).await;
    Ok(Json(EventList { entries, next: None }))
}

pub(super) async fn attempt(
    user: Viewer,
    shared: State,
    Path((name, attempt)): Path<(String, AttemptId)>,
) -> Answer<Json<AttemptDetail>> {
    let run = shared.runs.find_afresh(&name, &user.sight).await?;
    note_reading(&user, run, &shared).await;
    let found = AttemptDetail::all_in(&shared.runs.entries(&run).await?, |id| id == attempt);
    let found = found.map_err(|error| RunError::Unreadable(error.to_string()))?.pop();
    found.map(Json).ok_or_else(|| no_such(attempt))
}

fn no_such(attempt: AttemptId) -> super::ApiError {
    let why = format!("the run has no {attempt}; its `history` lists its attempts");
    super::ApiError::new(axum::http::StatusCode::NOT_FOUND, why)
}

pub(super) async fn transcript(
    user: Viewer,
    shared: State,
    Path((name, attempt)): Path<(String, AttemptId)>,
    Query(query): Query<TranscriptQuery>,
) -> Answer<Json<TranscriptPage>> {
    let run = shared.runs.find_afresh(&name, &user.sight).await?;
    note_reading(&user, run, &shared).await;
    let record = shared.runs.record_for_paging(run).await?;
    let view =
        record.history().find(|view| view.attempt_id == attempt).ok_or_else(|| no_such(attempt))?;
    let Some(kind) = view.worker_kind else { return Ok(Json(TranscriptPage::default())) };
    let mut pager = Pager::new(kind, query);
    shared.store.fill(&mut pager, AttemptRef { run, attempt }).await?;
    Ok(Json(pager.finish(view.ended_at_ms.is_some())))
}

pub(super) async fn output(
    user: Viewer,
    shared: State,
    Path((name, attempt)): Path<(String, AttemptId)>,
    Query(from): Query<Cursor>,
) -> Answer<Json<Page>> {
    let run = shared.runs.find(&name, &user.sight).await?;
    note_reading(&user, run, &shared).await;
    Ok(Json(shared.store.read_output(AttemptRef { run, attempt }, from).await?))
}
