//! Removes runs that have been kept long enough, and the blobs that nothing names.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use hexfleet_kernel::BlobId;
use hexfleet_protocol::api::pool::Sweep;
use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::Actor;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::access::blob_ids_in;
use crate::runs::RunError;
use crate::store::{StoreError, Use, unavailable};
use crate::{Shared, batches};

const SWEEP_EVERY: Duration = Duration::from_secs(60 * 60);
const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);
/// How long a blob is spared for an entry that may be about to name it.
const GRACE: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) async fn keep_tidy(shared: Arc<Shared>, retention: Option<Duration>) {
    let pause = retention.map_or(SWEEP_EVERY, |retention| {
        (retention / 2).clamp(Duration::from_secs(1), SWEEP_EVERY)
    });
    loop {
        tokio::time::sleep(pause).await;
        // In a full store nobody can renew the lease.
        if (shared.leadership.is_held() || shared.store.is_full())
            && let Err(error) = tidy(&shared, retention).await
        {
            tracing::warn!("cleaning up will be tried again: {error}");
        }
    }
}

/// A cluster notices a moment late that a sweep has made room.
pub(crate) async fn keep_announcing(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(ANNOUNCE_EVERY).await;
        shared.runs.announce_removals().await;
    }
}

async fn tidy(shared: &Shared, retention: Option<Duration>) -> Result<(), RunError> {
    shared.store.catch_up().await?;
    let expired = shared.runs.index().expired(shared.store.clock.now(), retention);
    for (run, alias) in expired.into_iter().filter(|(run, _)| !shared.launches.needs(*run)) {
        hexfleet_engine::remove(&shared.runs, run, &Actor::Driver.into()).await?;
        tracing::info!("removed {alias}, which had been kept long enough");
    }
    Ok(sweep(shared, Sweep::default()).await.map(drop)?)
}

/// Returns about how many bytes that freed.
pub(crate) async fn sweep(shared: &Shared, Sweep { all }: Sweep) -> Result<u64, StoreError> {
    let store = &shared.store;
    store.catch_up().await?;
    batches::remove_emptied(shared).await;
    let removed = shared.runs.index().removed.clone();
    let (before, unnamed) =
        (store.broker.stored_bytes().await?, Mutex::new(store.blob_ids().await?));
    // The follower may read from a node that is behind, so the stream's leader says where the end is.
    let end = store.journal_end().await?;
    if end > 0 {
        let strike = |_, _, payload| strike_named(shared, payload, &unnamed).boxed();
        store.broker.follow(0, Some(end), &strike).await?;
    }

    for id in unnamed.into_inner() {
        let Some(state) = store.state(&id).await? else { continue };
        let is_due = match state.last_use {
            Some(Use::Run(run)) => removed.contains(&run),
            Some(Use::Batch(batch)) => shared.batches.was_removed(batch),
            Some(Use::Team) => false,
            Some(Use::Doomed) => true,
            None => all,
        };
        if is_due || store.clock.now().since(state.touched) > GRACE {
            store.remove_blob(&id, &state).await?;
        }
    }
    shared.runs.announce_removals().await;
    Ok(before.saturating_sub(store.broker.stored_bytes().await?))
}

/// Whatever looks like a blob's id counts as one. So an entry that is damaged, or too new to be
/// understood here, keeps its blobs too.
async fn strike_named(
    shared: &Shared,
    entry: Bytes,
    unnamed: &Mutex<BTreeSet<BlobId>>,
) -> Result<(), StoreError> {
    #[derive(Deserialize)]
    struct Envelope {
        events: Parcel<IgnoredAny>,
    }
    let strike = |json: &str| {
        let mut unnamed = unnamed.lock();
        blob_ids_in(json).for_each(|id| _ = unnamed.remove(&id));
    };

    strike(&String::from_utf8_lossy(&entry));
    if let Ok(Envelope { events: Parcel::Blob(id) }) = serde_json::from_slice(&entry) {
        match shared.store.blobs().get_json::<Box<RawValue>>(&id).await {
            Ok(spilled) => strike(spilled.get()),
            Err(BlobError::Unavailable(why)) => return Err(unavailable(why)),
            Err(_gone) => {}
        }
    }
    Ok(())
}
