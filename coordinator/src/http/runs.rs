//! Routes under `/v1/runs`.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use hexfleet_agents::Pager;
use hexfleet_engine::{self as engine, Journal};
use hexfleet_kernel::AttemptId;
use hexfleet_protocol::api::{
    Command, CommandRequest, EventList, NewRun, PageQuery, Removed, Slice, StatusQuery,
};
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::now;
use hexfleet_protocol::output::{Cursor, Page};
use hexfleet_protocol::transcript::{TranscriptPage, TranscriptQuery};
use hexfleet_protocol::transfer::{History, Manifest};
use hexfleet_protocol::view::AttemptDetail;
use hexfleet_protocol::view::{LookupError, Overview, OverviewQuery, RunFiles, RunPage, RunView};

use super::access::{Member, Viewer};
use super::typed::{Dated, Freshness, Given, Json, Path, Query};
use super::{Answer, State};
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
    Ok(Json(shared.view(&*shared.start_run(new, user.cause(None)).await?, 0)))
}

pub(super) async fn import(
    user: Member,
    shared: State,
    Given(manifest): Given<Manifest>,
) -> Answer<Json<RunView>> {
    let history = History::load(&manifest, &shared.store.blobs()).await.map_err(RunError::from)?;
    if history.run().is_paused() {
        shared.check_takeable([history.run().plan()], user.name())?;
    }
    let record = shared.runs.import(history, &manifest, user.name(), user.cause(None)).await?;
    Ok(Json(shared.view(&record, 0)))
}

pub(super) async fn list(
    user: Viewer,
    shared: State,
    Query(query): Query<PageQuery>,
) -> Answer<Dated<RunPage>> {
    let freshness = Freshness::check(&shared).await;
    let owner = if query.everyone { None } else { user.scope() };
    let index = shared.runs.index();
    let page = if query.stories {
        RunPage::new(index.story_rows(owner), query.after.as_deref())
    } else {
        index.listing(owner).page(&query)
    };
    let mut page = page.map_err(RunError::from)?;
    page.runs.iter_mut().for_each(|row| index.spend.endings.update_row(row));
    Ok(freshness.of(page))
}

pub(super) async fn overview(
    _: Viewer,
    shared: State,
    Query(query): Query<OverviewQuery>,
) -> Answer<Dated<Overview>> {
    let (freshness, batches) = (Freshness::check(&shared).await, shared.batches.list(None));
    let index = shared.runs.index();
    let batches: Vec<_> = batches
        .iter()
        .filter(|batch| batch.is_among(&query))
        .map(|batch| batch.view(&index))
        .collect();
    if !query.is_filtered() {
        return Ok(freshness.of(index.catalogue.overview(&query, &batches, now())));
    }
    // A filter reads every row, and dispatch must not wait for that.
    let catalogue = index.catalogue.clone();
    drop(index);
    Ok(freshness.of(catalogue.overview(&query, &batches, now())))
}

pub(super) async fn status(
    user: Viewer,
    shared: State,
    Path(name): Path<String>,
    Query(query): Query<StatusQuery>,
) -> Answer<Dated<RunView>> {
    let freshness =
        if query.after.is_none() { Freshness::check(&shared).await } else { Freshness::ASSUMED };
    let run = shared.runs.find(&name, user.scope()).await?;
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
    Ok(freshness.of(shared.view(&record, query.skip)))
}

pub(super) async fn command(
    user: Member,
    shared: State,
    Path(name): Path<String>,
    Given(body): Given<CommandRequest>,
) -> Answer<Json<RunView>> {
    let run = shared.runs.find_afresh(&name, user.scope()).await?;
    let is_own = shared.runs.index().belongs_to(run, user.name());
    user.may_control(is_own)?;
    let command = match body.command {
        // An admin's own workers must not run with the owner's secrets.
        Command::Resume { budget, .. } if !is_own => Command::Resume { roles: None, budget },
        other => other,
    };
    let record = engine::command(&shared.runs, &run, command, user.cause(body.request)).await?;
    Ok(Json(shared.view(&record, 0)))
}

pub(super) async fn remove(
    user: Member,
    shared: State,
    Path(name): Path<String>,
) -> Answer<Json<Removed>> {
    shared.store.catch_up().await?;
    // Once a run is gone, its id may be a part of another's, so only a whole id will do.
    let run = shared.runs.index().id_of(&name).ok_or(RunError::from(LookupError::Unknown(name)))?;
    user.may_control(shared.runs.index().belongs_to(run, user.name()))?;
    Ok(Json(Removed { bytes: engine::remove(&shared.runs, run, &user.cause(None)).await? }))
}

pub(super) async fn files(
    user: Viewer,
    shared: State,
    Path(name): Path<String>,
) -> Answer<Json<RunFiles>> {
    let run = shared.runs.find_afresh(&name, user.scope()).await?;
    Ok(Json(RunFiles::new(shared.runs.record(run).await?.run())))
}

pub(super) async fn events(
    user: Viewer,
    shared: State,
    headers: HeaderMap,
    Path(name): Path<String>,
    Query(slice): Query<Slice>,
) -> Answer<Json<EventList>> {
    let run = shared.runs.find(&name, user.scope()).await?;
    let (mut entries, next) = slice.of(shared.runs.entries(&run).await?, usize::MAX);
    if let Some(protocol) = super::protocol_of(&headers) {
        entries.iter_mut().for_each(|entry| entry.adapt_to(protocol));
    }
    Ok(Json(EventList { entries, next }))
}

pub(super) async fn attempt(
    user: Viewer,
    shared: State,
    Path((name, attempt)): Path<(String, AttemptId)>,
) -> Answer<Json<AttemptDetail>> {
    let run = shared.runs.find_afresh(&name, user.scope()).await?;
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
    let run = shared.runs.find_afresh(&name, user.scope()).await?;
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
    let run = shared.runs.find(&name, user.scope()).await?;
    Ok(Json(shared.store.read_output(AttemptRef { run, attempt }, from).await?))
}
