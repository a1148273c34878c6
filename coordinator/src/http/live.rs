//! Runs' entries as they are journaled. An event's id is its place in the journal, so a client
//! that reconnects with `Last-Event-ID`, to any replica, misses nothing.

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use bytes::Bytes;
use futures_util::FutureExt;
use hexfleet_kernel::RunId;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::access::{User, Viewer};
use super::openapi::{Described, Operation};
use super::typed::Query;
use super::{Answer, ApiError, State};
use crate::Shared;
use crate::store::{StoreError, Subject, unavailable};

#[derive(Deserialize, JsonSchema)]
pub(super) struct EventQuery {
    /// Only this run's.
    run: Option<String>,
    /// An event's id, to start after. `Last-Event-ID` wins over it. With neither, only news is sent.
    after: Option<u64>,
}

pub(super) struct Events(mpsc::Receiver<Event>, AbortOnDropHandle<()>);

pub(super) async fn events(
    user: Viewer,
    shared: State,
    headers: HeaderMap,
    Query(query): Query<EventQuery>,
) -> Answer<Events> {
    let busy =
        |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many streams are open; close one");
    let permit = Arc::clone(&shared.throttle.streams).try_acquire_owned().map_err(busy)?;
    let only = match &query.run {
        Some(name) => Some(shared.runs.find(name, &user.sight).await?),
        None => None,
    };
    let seen =
        headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok()).or(query.after);
    let start = shared.store.journal_end().await?.min(seen.unwrap_or(u64::MAX));
    let (sender, receiver) = mpsc::channel(16);
    let follow = async move {
        let _permit = permit;
        let teller = Teller { shared: &shared, user: &user, only, sender };
        let tell = |position, subject, payload| teller.tell(position, subject, payload).boxed();
        let _ = shared.store.broker.follow(start, None, &tell).await;
    };
    Ok(Events(receiver, AbortOnDropHandle::new(tokio::spawn(follow))))
}

struct Teller<'a> {
    shared: &'a Shared,
    user: &'a User,
    only: Option<RunId>,
    sender: mpsc::Sender<Event>,
}

impl Teller<'_> {
    /// An error ends the stream.
    async fn tell(
        &self,
        position: u64,
        subject: Option<Subject>,
        payload: Bytes,
    ) -> Result<(), StoreError> {
        let Self { shared, user, only, sender } = self;
        shared.store.await_position(position).await;
        let user =
            user.renewed(shared).ok_or_else(|| unavailable("the token is no longer valid"))?;
        let Some(Subject::Run(run)) = subject else { return Ok(()) };
        if only.is_some_and(|only| only != run) || !shared.runs.index().is_visible(run, &user.sight)
        {
            return Ok(());
        }
        let Some(row) = shared.runs.index().listed_row(run).cloned() else { return Ok(()) };
        let entry = match shared.store.unpack::<Value>(&payload).await {
            Err(error) if !error.is_transient() => return Ok(()),
            entry => entry.map_err(unavailable)?,
        };
        let data = json!({ "run_id": row.run_id, "uuid": run, "owner": row.owner, "entry": entry });
        let event = Event::default().id(position.to_string()).data(data.to_string());
        sender.send(event).await.map_err(unavailable)
    }
}

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        let events = futures_util::stream::unfold(self, |Self(mut receiver, task)| async {
            let event = receiver.recv().await?;
            Some((Ok::<_, Infallible>(event), Self(receiver, task)))
        });
        Sse::new(events).keep_alive(KeepAlive::default()).into_response()
    }
}

impl Described for Events {
    fn describe(operation: &mut Operation) {
        operation.succeeds(json!({ "text/event-stream": {} }));
    }
}

impl Described for HeaderMap {}
