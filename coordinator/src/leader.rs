//! The leader's lease: one key that lapses unless its holder renews it.

use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::{Store, StoreError, Stream};

/// The subject of the key `leader` in the bucket `hexfleet_leader`.
const KEY: &str = "$KV.hexfleet_leader.leader";
pub(crate) const TERM: Duration = Duration::from_secs(5);
/// We stop leading this long before NATS would let another replica start.
const MARGIN: Duration = Duration::from_secs(1);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Watchers are not told when a key lapses.
const TRY_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Leadership {
    store: Store,
    me: Bytes,
    held: Mutex<Option<Held>>,
    /// When some replica was last known to hold it.
    last_led: Mutex<Instant>,
}

#[derive(Clone, Copy)]
struct Held {
    revision: u64,
    until: Instant,
}

impl Leadership {
    pub(crate) fn new(store: Store) -> Self {
        let me = store.clock.random_id().to_string().into();
        Self { store, me, held: Mutex::default(), last_led: Mutex::new(Instant::now()) }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.held.lock().is_some_and(|held| Instant::now() < held.until)
    }

    /// Whether JetStream has, for a whole term, neither shown a leader nor let this replica be one.
    pub(crate) fn is_vacant(&self) -> bool {
        self.last_led.lock().elapsed() > TERM
    }

    pub(crate) async fn campaign(&self) {
        loop {
            // Taken before the request, so the lease ends here no later than in NATS.
            let until = Instant::now() + (TERM - MARGIN);
            let was_held = self.is_held();
            let claimed = self.claim().await;
            if claimed.is_ok() {
                *self.last_led.lock() = Instant::now();
            }
            let mut revision = claimed.ok().flatten();
            // A new leader must know every assignment that the last one made.
            if revision.is_some() && !self.is_held() && self.store.catch_up().await.is_err() {
                revision = None;
            }
            *self.held.lock() = revision.map(|revision| Held { revision, until });
            match (was_held, self.is_held()) {
                (false, true) => tracing::info!("this coordinator leads"),
                (true, false) => tracing::warn!("this coordinator no longer leads"),
                _ => {}
            }
            tokio::time::sleep(if self.is_held() { RENEW_EVERY } else { TRY_EVERY }).await;
        }
    }

    /// Reading first also recovers from a renewal whose answer was lost.
    async fn claim(&self) -> Result<Option<u64>, StoreError> {
        let known = self.held.lock().map(|held| held.revision);
        let revision = match known {
            Some(revision) => revision,
            None => match self.store.broker.last(Stream::Leader, KEY).await? {
                // A resignation leaves an empty message.
                Some(last) if last.payload.is_empty() || last.payload == self.me => last.sequence,
                Some(_) => return Ok(None),
                None => 0,
            },
        };
        let claim = PublishMessage::build().payload(self.me.clone());
        self.store.write(KEY, claim.expected_last_subject_sequence(revision)).await.map(Some)
    }

    /// Lets another replica lead at once, rather than after the term.
    pub(crate) async fn resign(&self) {
        let Some(Held { revision, .. }) = self.held.lock().take() else { return };
        let deletion = PublishMessage::build().header("KV-Operation", "DEL");
        let _ = self.store.write(KEY, deletion.expected_last_subject_sequence(revision)).await;
    }
}
