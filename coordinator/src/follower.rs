//! Takes in the whole journal, and then whatever any replica adds, for ever.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;

use crate::store::{StoreError, Subject};
use crate::{Shared, runs};

const FOLLOW_AGAIN: Duration = Duration::from_millis(200);

pub(crate) async fn follow(shared: Arc<Shared>) {
    loop {
        let take = |position, subject, payload| take(&shared, position, subject, payload).boxed();
        if let Err(error) = shared.store.broker.follow(shared.store.followed(), None, &take).await {
            tracing::debug!("following the journal afresh: {error}");
        }
        tokio::time::sleep(FOLLOW_AGAIN).await;
    }
}

async fn take(
    shared: &Shared,
    position: u64,
    subject: Option<Subject>,
    payload: Bytes,
) -> Result<(), StoreError> {
    match subject {
        Some(Subject::Run(run)) => {
            shared.runs.take_entry(run, position, &payload).await?;
            runs::shelve_if_crowded(shared, run).await;
        }
        Some(Subject::Import(run)) => shared.runs.take_import(run, position, &payload).await?,
        Some(Subject::Removal(run)) => shared.runs.take_removal(run, position, &payload).await?,
        Some(Subject::Batch(batch)) => shared.batches.take_entry(batch, position, &payload).await?,
        Some(Subject::Launch(id)) => shared.launches.take_entry(id, position, &payload).await?,
        Some(Subject::Trigger(name)) => {
            shared.triggers.take_entry(name, position, &payload).await?
        }
        Some(Subject::Outcome(_)) => shared.take_ending(&payload).await,
        Some(Subject::Pool) => shared.pool.take_entry(position, &payload),
        Some(Subject::Channels) => shared.channels.take_entry(position, &payload),
        Some(Subject::Outbox(id)) => shared.outbox.take_entry(id, position, &payload),
        Some(Subject::Audit) => shared.audit.take_message(position, &payload).await,
        Some(Subject::Alias(_) | Subject::AuditNote) | None => {}
    }
    shared.store.note_followed(position);
    Ok(())
}
