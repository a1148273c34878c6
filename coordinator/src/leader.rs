//! The leader's lease: one key that lapses unless its holder renews it.

use std::time::{Duration, Instant};

use async_nats::jetstream::kv;
use bytes::Bytes;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::store::{Store, StoreError, unavailable};

const KEY: &str = "leader";
const TERM: Duration = Duration::from_secs(5);
/// We stop leading this long before NATS would let another replica start.
const MARGIN: Duration = Duration::from_secs(1);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Watchers are not told when a key lapses.
const TRY_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Leadership {
    store: Store,
    bucket: kv::Store,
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
    pub(crate) async fn open(store: &Store) -> Result<Self, StoreError> {
        let bucket = store.bucket("hexfleet_leader", TERM).await?;
        Ok(Self {
            store: store.clone(),
            bucket,
            me: Uuid::new_v4().to_string().into(),
            held: Mutex::default(),
            last_led: Mutex::new(Instant::now()),
        })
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
        self.store.check_connected()?;
        let known = self.held.lock().map(|held| held.revision);
        let revision = match known {
            Some(revision) => revision,
            None => match self.bucket.entry(KEY).await.map_err(unavailable)? {
                Some(entry) if entry.operation == kv::Operation::Put && entry.value != self.me => {
                    return Ok(None);
                }
                entry => entry.map_or(0, |entry| entry.revision),
            },
        };
        self.bucket
            .update(KEY, self.me.clone(), revision)
            .await
            .map(Some)
            .map_err(|error| self.store.blame(&error))
    }

    /// Lets another replica lead at once, rather than after the term.
    pub(crate) async fn resign(&self) {
        let held = self.held.lock().take();
        if let Some(held) = held.filter(|_| self.store.check_connected().is_ok()) {
            let _ = self.bucket.delete_expect_revision(KEY, Some(held.revision)).await;
        }
    }
}
