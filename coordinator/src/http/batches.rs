//! Routes under `/v1/batches`.

use axum::http::StatusCode;
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::{
    BatchCommand, BatchPage, BatchRequest, BatchState, BatchView, NewBatch, TaskPage,
};
use hexfleet_protocol::api::{PageQuery, Slice};
use hexfleet_protocol::view::PAGE_SIZE;

use super::access::{Member, Viewer, forbidden};
use super::typed::{Given, Json, Path, Query};
use super::{Answer, ApiError, State};
use crate::Shared;
use crate::access::Sight;
use crate::batches::Batch;

const TASKS_PER_PAGE: usize = 1000;

fn view(shared: &Shared, batch: &Batch) -> Json<BatchView> {
    let mut view = batch.view(&shared.runs.index());
    if view.state == BatchState::Running && view.counts.running == 0 && view.waiting_for.is_none() {
        let next = batch.first_waiting(&shared.runs.index());
        let next = next.and_then(|run| shared.runs.current(run));
        view.waiting_for =
            next.and_then(|record| shared.view(&record, usize::MAX, &Sight::ALL).waiting_for);
    }
    Json(view)
}

pub(super) async fn create(
    user: Member,
    shared: State,
    Given(mut new): Given<NewBatch>,
) -> Answer<Json<BatchView>> {
    new.work.templates.iter_mut().for_each(NewRun::drop_claims);
    shared.check_takeable(new.work.plans(), user.name())?;
    user.check_may_name(&new, &shared).await?;
    let batch =
        shared.batches.create(new, user.name().clone(), &shared.runs, user.cause(None)).await?;
    if !batch.is_visible(&user.sight) {
        return Err(forbidden("that id is someone else's batch's"));
    }
    Ok(view(&shared, &batch))
}

pub(super) async fn list(
    user: Viewer,
    shared: State,
    Query(query): Query<PageQuery>,
) -> Answer<Json<BatchPage>> {
    shared.store.catch_up().await?;
    let all =
        shared.batches.list_for(if query.everyone { None } else { user.sight.own() }, &user.sight);
    let start = query.after.map_or(Some(0), |after| {
        Some(all.iter().position(|batch| batch.alias.as_str() == after)? + 1)
    });
    let rest = &all[start.ok_or_else(|| {
        ApiError::new(StatusCode::BAD_REQUEST, "`after` is not the `next` of a page of batches")
    })?..];
    let batches =
        rest.iter().take(PAGE_SIZE).map(|batch| batch.view(&shared.runs.index())).collect();
    let next =
        if rest.len() > PAGE_SIZE { Some(rest[PAGE_SIZE - 1].alias.to_string()) } else { None };
    Ok(Json(BatchPage { batches, next }))
}

pub(super) async fn status(
    user: Viewer,
    shared: State,
    Path(name): Path<String>,
) -> Answer<Json<BatchView>> {
    let batch = shared.batches.find(&name, &user.sight).await?;
    Ok(view(&shared, &batch))
}

pub(super) async fn tasks(
    user: Viewer,
    shared: State,
    Path(name): Path<String>,
    Query(slice): Query<Slice>,
) -> Answer<Json<TaskPage>> {
    let batch = shared.batches.find(&name, &user.sight).await?;
    let (tasks, next) = slice.of(batch.tasks(&shared.runs.index()), TASKS_PER_PAGE);
    Ok(Json(TaskPage { tasks, next }))
}

pub(super) async fn command(
    user: Member,
    shared: State,
    Path(name): Path<String>,
    Given(mut request): Given<BatchRequest>,
) -> Answer<Json<BatchView>> {
    let batch = shared.batches.find(&name, &user.sight).await?;
    user.may_control(batch.owner == *user.name())?;
    if let BatchCommand::Retry { work: Some(work), .. } = &mut request.command {
        work.templates.iter_mut().for_each(NewRun::drop_claims);
        batch.check_may_get_work_from(user.name())?;
        shared.check_takeable(work.plans(), user.name())?;
        user.check_may_name(work, &shared).await?;
    }
    let batch =
        shared.batches.command(&batch, &request, &shared.runs, user.cause(request.request)).await?;
    Ok(view(&shared, &batch))
}
